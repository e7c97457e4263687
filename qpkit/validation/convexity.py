"""Checks that a symmetric G is positive semidefinite, up to the rounding error of its entries.

Diagonal dominance (Gershgorin's theorem) is tried first. Otherwise G plus a small diagonal shift must have a
Cholesky or LDL' factorisation with positive pivots. If a sparse factor is too large, the conjugate gradient
method searches for a direction of negative curvature instead, which can miss one.

The shift of a row depends only on that row of G at unit diagonal, so it is independent of the units of the
variables and of all other blocks.
"""

import math
from collections.abc import Callable

import numpy as np

from qpkit.errors import NotConvexError, TooLargeError
from qpkit.jit.decorators import compiled
from qpkit.linalg.rows import get_row_entry, get_row_span, multiply_rows
from qpkit.linalg.sparse.analysis import analyse_pattern
from qpkit.linalg.sparse.ldl import allocate_factor, factorise_ldl
from qpkit.linalg.types import Csr, Floats, Rows
from qpkit.validation.cancellation import estimate_cancellation_errors

# The largest relative error of an entry that is rounded to six digits, as in some problem files.
_RELATIVE_TOLERANCE = 5e-6
# Keeps the shift positive where a diagonal entry is zero.
_MIN_SHIFT = 1e-300
# A sparse factor with this many nonzeros takes a few seconds, which is the most that validation may add.
_MAX_FACTOR_NONZEROS = 5e7
# Bounds the time of the search for negative curvature. Each iteration is one product with G.
_MAX_CG_ITERATIONS = 500
# Conjugate gradients have converged when the squared residual norm has decreased by this factor.
_CG_TOLERANCE = 1e-24


@compiled(simd=True, allocates=False)
def _compute_shift(G: Rows, diagonal: Floats, scale: Floats, shift: Floats) -> bool:
    """Fill `shift` with a diagonal that bounds the error of G. Return whether G is diagonally dominant.

    The bound is Gershgorin's, for the errors of G at unit diagonal. `scale` is scratch.
    """
    n = len(diagonal)
    for j in range(n):
        scale[j] = 1 / math.sqrt(abs(diagonal[j]) + _MIN_SHIFT)
    is_dominant = True
    for i in range(n):
        start, count = get_row_span(G, i)
        row_sum = 0.0
        scaled_row_sum = 0.0
        for k in range(count):
            j, value = get_row_entry(G, i, start + k)
            row_sum += abs(value)
            scaled_row_sum += min(abs(value) * scale[j] * scale[i], 1.0)  # at most 1 in a convex G
        shift[i] = _RELATIVE_TOLERANCE * scaled_row_sum * abs(diagonal[i]) + _MIN_SHIFT
        is_dominant &= row_sum - diagonal[i] <= (1 + _RELATIVE_TOLERANCE) * diagonal[i]
    return is_dominant


def _require_convex(name: str, G: Rows, shift: Floats, is_definite: Callable[[Floats], bool]) -> None:
    """Raise NotConvexError unless `is_definite` holds for `shift`, or for it plus the cancellation errors."""
    if is_definite(shift):
        return
    if (errors := estimate_cancellation_errors(G)).any() and is_definite(shift + errors):
        return
    from qpkit.validation.eigenvalue import bound_min_eigenvalue  # importing scipy.linalg is slow

    bound = bound_min_eigenvalue(G)
    estimate = f" of {bound:.3g} or less" if bound < 0 else ""
    raise NotConvexError(
        f"the problem is not convex: {name} has a negative eigenvalue{estimate}. Check the signs, and negate "
        f"a maximised objective. If {name} is an estimate, set its negative eigenvalues to zero or add a "
        "multiple of the identity"
    )


def require_convex_dense(G: Floats, name: str = "G") -> None:
    """Raise NotConvexError unless the dense `G`, which is the argument `name`, is positive semidefinite."""
    shift = np.empty(len(G))
    if _compute_shift(G, G.diagonal().copy(), np.empty(len(G)), shift):
        return
    from qpkit.linalg.shifted_cholesky import factorise_with_shift  # importing scipy.linalg is slow

    _require_convex(name, G, shift, lambda weights: factorise_with_shift(G.copy, [1.0], weights) is not None)


def _detect_negative_curvature(G: Csr, shift: Floats, preconditioner: Floats) -> bool:
    """Return whether Jacobi-preconditioned conjugate gradients find a p with p'(G + diag(shift))p <= 0."""
    residual = np.random.default_rng(0).standard_normal(len(shift)) * np.sqrt(preconditioner)
    direction = residual / preconditioner
    product = np.empty(len(shift))
    squared_norm = initial_squared_norm = (residual * direction).sum()
    for _ in range(_MAX_CG_ITERATIONS):
        multiply_rows(G, direction, product)
        product += shift * direction
        if (curvature := (direction * product).sum()) <= 0:
            return True
        residual -= squared_norm / curvature * product
        previous_squared_norm = squared_norm
        squared_norm = (residual * residual / preconditioner).sum()
        if squared_norm < _CG_TOLERANCE * initial_squared_norm:
            break
        direction = residual / preconditioner + squared_norm / previous_squared_norm * direction
    return False


def require_convex_sparse(G: Csr, diagonal: Floats) -> None:
    """Raise NotConvexError if the sparse `G`, with both triangles stored, is found to be indefinite."""
    n = len(diagonal)
    shift = np.empty(n)
    if _compute_shift(G, diagonal, np.empty(n), shift):
        return
    try:
        symbolic, _ = analyse_pattern(G, factorisation_count=1, max_nonzeros=_MAX_FACTOR_NONZEROS)
    except TooLargeError:
        symbolic = None

    def is_definite(shift: Floats) -> bool:
        shifted_diagonal = diagonal + shift
        if (shifted_diagonal <= 0).any():
            return False
        if symbolic is None:
            return not _detect_negative_curvature(G, shift, shifted_diagonal)
        return not factorise_ldl(symbolic, allocate_factor(symbolic), G.data, shifted_diagonal, n)

    _require_convex("G", G, shift, is_definite)
