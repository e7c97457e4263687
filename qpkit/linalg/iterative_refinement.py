"""Iterative refinement around a factorisation (Wilkinson; Higham, Accuracy and Stability, chapter 12)."""

from collections.abc import Callable

from qpkit.linalg.norms import compute_max_norm
from qpkit.linalg.types import Floats

_MAX_STEPS = 10
_MIN_REDUCTION = 0.5  # a step that reduces the residual by less has reached the rounding error


def refine_iteratively(
    solve: Callable[[Floats], Floats],
    compute_residual: Callable[[Floats], Floats],
    solution: Floats,
    tolerance: float = 0.0,
) -> Floats:
    """Add `solve(compute_residual(solution))` to `solution` until the residual stops decreasing.

    `solve` applies an approximate inverse, such as a regularised factorisation. The first correction is
    always applied, so `solution` may be zero. Stops early at a residual of `tolerance` in the maximum norm.
    """
    solution = solution + solve(compute_residual(solution))
    error = compute_max_norm(residual := compute_residual(solution))
    for _ in range(_MAX_STEPS):
        if not error > tolerance:
            break
        corrected = solution + solve(residual)
        previous_error = error
        error = compute_max_norm(residual := compute_residual(corrected))
        if error < previous_error:
            solution = corrected
        if not error < _MIN_REDUCTION * previous_error:
            break
    return solution
