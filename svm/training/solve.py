"""One solve of a QP under an estimator's options."""

from typing import Any, NamedTuple

import numpy as np

import qpkit
from qpkit.runtime.clock import SharedDeadline
from svm.problems.lifting import LiftedDual, LiftedSolution, needs_lifting

UNIT_ROUNDOFF = 1e-16
"""The relative rounding error of float64, to the nearest power of ten."""

# The smallest rtol that the backends reach reliably in float64.
_MIN_RTOL = 1e-13
# A dual residual below this is accepted at any tol.
_NEGLIGIBLE_RESIDUAL = 1e-9
# The part of tol that is left to qpkit's relative tolerance when a solve is repeated.
_RELATIVE_TOL_FRACTION = 0.1
# qpkit requires a positive time limit, even after the deadline.
_MIN_TIME_LIMIT = 1e-9


class SolverOptions(NamedTuple):
    """The solver settings of a fit.

    `tol` is LIBSVM's.
    """

    backend: Any = "auto"
    tol: float = 1e-3
    max_iter: int | None = None
    deadline: SharedDeadline | None = None
    verbose: bool = False
    rtol: float | None = None

    def is_past_deadline(self) -> bool:
        """Whether the fit has reached its time limit."""
        return self.deadline is not None and self.deadline.get_remaining_seconds() <= 0


def build_solver_arguments(options: SolverOptions) -> dict[str, Any]:
    """Convert `options` to keyword arguments of `qpkit.solve` and `qpkit.Solver`."""
    deadline = options.deadline
    time_limit = None if deadline is None else max(deadline.get_remaining_seconds(), _MIN_TIME_LIMIT)
    return {
        "backend": options.backend,
        "rtol": options.rtol,
        "dual_tol": options.tol / 2,  # LIBSVM's tol bounds the violation of a pair of variables
        "max_iter": options.max_iter,
        "time_limit": time_limit,
        "verbose": options.verbose,
    }


def compute_product_magnitude(qp: qpkit.QP, solution: Any) -> float:
    """Return the largest absolute sum of the terms in an entry of Gx, which determines its rounding error."""
    return float(qp.hessian.magnitude(solution.x).max())


def solve_qp(qp: qpkit.QP, options: SolverOptions, warm_start: Any = None) -> Any:
    """Return the `qpkit.Solution` of `qp` to the absolute tolerance `options.tol`."""
    solution: Any = qpkit.solve(qp, warm_start=warm_start, **build_solver_arguments(options))
    if solution.status != "optimal" or solution.kkt.dual <= max(options.tol / 2, _NEGLIGIBLE_RESIDUAL):
        return solution
    # qpkit's tolerance includes rtol times the terms that cancel in the gradient. With a large C or unscaled
    # data that part exceeds tol, and the rtol that keeps it below tol is known only from a solution.
    magnitude = compute_product_magnitude(qp, solution) + np.abs(qp.g).max()
    if UNIT_ROUNDOFF * magnitude > options.tol:
        return solution
    options = options._replace(rtol=max(_RELATIVE_TOL_FRACTION * options.tol / magnitude, _MIN_RTOL))
    if options.backend == "auto":  # if this backend cannot reach rtol, trying the others only costs time
        options = options._replace(backend=solution.backend)
    refined = qpkit.solve(qp, warm_start=solution, **build_solver_arguments(options))
    return refined if refined.status == "optimal" else solution


def solve_with_lifting(qp: qpkit.QP, options: SolverOptions, warm_start: Any = None) -> Any:
    """As `solve_qp`, but return a `LiftedSolution` where w would otherwise be lost to cancellation."""
    is_start_lifted = isinstance(warm_start, LiftedSolution)
    if not needs_lifting(qp, options.tol):
        return solve_qp(qp, options, warm_start.x if is_start_lifted else warm_start)
    lifted = LiftedDual(qp)
    can_warm_start = is_start_lifted and len(warm_start.lifted_solution.x) == lifted.qp.n
    solution = solve_qp(lifted.qp, options, warm_start.lifted_solution if can_warm_start else None)
    return solution if solution.x is None else lifted.recover_solution(solution)
