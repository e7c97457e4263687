"""Linear least squares with linear constraints.

The Hessian M'M has the square of M's condition number, so at a condition number of 1e8 the QP of the normal
equations determines no digit of x. Bounds alone need no QP. With other constraints, its solution only starts
`PrimalActiveSet`, unless M is well conditioned.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from qpkit.backends.protocol import Backend
from qpkit.driver.options import build_settings
from qpkit.driver.pipeline import solve_with_settings
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.norms import compute_max_norm
from qpkit.linalg.types import Floats, as_matrix
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.settings import Settings
from qpkit.optimality.verification import verify_candidate
from qpkit.problem import QP
from qpkit.regression.bounded import solve_bounded
from qpkit.regression.primal_active_set import PrimalActiveSet, should_factorise_dense
from qpkit.regression.reduction import build_ridge_hessian, build_well_conditioned_hessian, compress_rows
from qpkit.regression.workspace import MAX_MAGNITUDE
from qpkit.solution import OBJECTIVE_INDEX, Solution, Status
from qpkit.transforms.ranged_form import scale_matrix
from qpkit.transforms.stacked_constraints import StackedConstraints
from qpkit.validation.arrays import (
    copy_matrix,
    is_sparse,
    require_finite,
    to_dense_matrix,
    to_float_array,
    to_vector,
)
from qpkit.validation.labels import has_labels

type _MatrixLike = ArrayLike | sparse.sparray | sparse.spmatrix


def _apply_weights(M: Any, y: Floats, weights: ArrayLike) -> tuple[Any, Floats]:
    """Return M and y with each row scaled by the square root of its weight."""
    if not sparse.issparse(M):
        require_finite("M", M)  # before a zero weight turns an infinity into NaN
    require_finite("y", y)
    weights = to_vector("weights", weights, len(y), broadcast=True)
    require_finite("weights", weights)
    if (weights < 0).any():
        raise ValueError(f"weights[{weights.argmin()}] is negative")
    return scale_matrix(M, np.sqrt(weights), np.ones(M.shape[1])), np.sqrt(weights) * y


def _validate_entries(M: Any, y: Floats) -> None:
    for name, values in (("M", M.data if sparse.issparse(M) else M), ("y", y)):
        require_finite(name, values)
        if (magnitude := compute_max_norm(values)) and not 1 / MAX_MAGNITUDE < magnitude < MAX_MAGNITUDE:
            raise ValueError(
                f"{name} has entries of size {magnitude:.0e}, whose squares are outside the range of "
                "float64: rescale it"
            )


def _solve_constrained(
    M: Any, y: Floats, constraints: dict[str, Any], backend: str | Backend, settings: Settings
) -> Solution:
    """Solve the QP of the normal equations, and continue on M itself unless that kept enough digits."""
    if backend in ("auto", "active_set") and (G := build_well_conditioned_hessian(M)) is not None:
        solution = solve_with_settings(QP(G, -(M.T @ y), **constraints), backend, settings)
        # Other backends stop at the tolerance; an active-set method solves the normal equations directly.
        is_direct = solution.status == Status.optimal and solution.backend == "active_set"
        if is_direct or solution.status not in (Status.optimal, Status.inaccurate):
            return solution

    M, y = compress_rows(M, y)
    qp = QP(LowRank(M.T), -(M.T @ y), **constraints)
    start = solve_with_settings(qp.replace(G=build_ridge_hessian(M)), backend, settings)
    if start.status not in (Status.optimal, Status.inaccurate) or start.x is None:
        return start

    stacked = StackedConstraints(qp)
    with np.errstate(all="ignore"):
        status, x, z = PrimalActiveSet(M, y, stacked).solve(
            start.x, stacked.join_multipliers(start), settings
        )
    candidate = Candidate(status, x.clip(qp.lb, qp.ub), *stacked.split(z), iterations=start.iterations)
    refined = verify_candidate(qp, candidate, settings.tolerance, start.backend)
    solution = refined if refined.excess <= max(start.excess, 1.0) else start
    if status != Status.optimal:  # an ill-conditioned problem can pass verification far from its minimiser
        solution.status = status
    return solution


def least_squares(
    M: _MatrixLike,
    y: ArrayLike,
    A: _MatrixLike | None = None,
    b: ArrayLike | None = None,
    C: _MatrixLike | None = None,
    d: ArrayLike | None = None,
    *,
    lb: ArrayLike | None = None,
    ub: ArrayLike | None = None,
    b_upper: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    backend: str | Backend = "auto",
    tol: float | None = None,
    rtol: float | None = None,
    dual_tol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    verbose: bool = False,
) -> Solution:
    """Minimise ``sum(weights * (M @ x - y)**2) / 2`` subject to b <= Ax <= b_upper, Cx = d and lb <= x <= ub.

    Where the normal equations would lose more than five digits, x has the accuracy of a QR factorisation.

    Parameters
    ----------
    M : array_like or sparse matrix, shape (k, n)
        The design matrix, of any shape and rank.
    y : array_like, shape (k,)
        The observations.
    A, b : array_like or sparse matrix, and array_like, optional
        The inequality constraints Ax >= b.
    C, d : array_like or sparse matrix, and array_like, optional
        The equality constraints Cx = d.
    lb, ub : float or array_like, optional
        The bounds on x. By default there are none.
    b_upper : float or array_like, optional
        The upper sides of the rows of A. By default there are none.
    weights : float or array_like, optional
        The nonnegative weight of each observation. The default is 1.
    backend : str or Backend, default "auto"
        The backend that solves the QP of the normal equations. With bounds alone, "auto" and "active_set"
        update a QR factorisation of M instead.
    tol, rtol, dual_tol, max_iter, time_limit, verbose : optional
        As in `solve`.

    Returns
    -------
    Solution
        The verified solution. Its `objective` is the weighted half sum of squares.

    Raises
    ------
    ValueError
        If shapes do not match, an entry is not finite, a weight is negative, or the largest entry of M or y
        is nonzero and outside the range 1e-140 to 1e140.
    UnsupportedProblemError
        If `backend` cannot solve the problem.

    Examples
    --------
    >>> import qpkit
    >>> fit = qpkit.least_squares([[1, 0], [0, 1]], [2, -1], lb=0)
    >>> fit.x, fit.objective
    (array([2., 0.]), 0.5)
    """
    settings = build_settings(tol, rtol, dual_tol, max_iter, time_limit, verbose)
    matrix: Any = M
    if type(M) is not np.ndarray and is_sparse(M):
        matrix = as_matrix(copy_matrix("M", M))
    else:
        matrix = to_float_array("M", M)
        matrix = matrix if matrix.ndim == 2 else to_dense_matrix("M", matrix)
    m, n = matrix.shape
    if not n:
        raise ValueError("M has no columns")
    y = to_vector("y", y, m)
    if weights is not None:
        matrix, y = _apply_weights(matrix, y, weights)
    has_only_bounds = A is None and b is None and C is None and d is None and b_upper is None
    is_dense = type(matrix) is np.ndarray
    if (
        has_only_bounds
        and m
        and backend in ("auto", "active_set")
        and (is_dense or should_factorise_dense(matrix))
    ):
        if lb is not None and ub is not None and has_labels(lb, ub):
            QP(None, np.zeros(n), lb=lb, ub=ub)  # raises if the labels are misaligned
        if solution := solve_bounded(matrix if is_dense else matrix.toarray(order="C"), y, lb, ub, settings):
            return solution
    _validate_entries(matrix, y)
    constraints = {"A": A, "b": b, "C": C, "d": d, "lb": lb, "ub": ub, "b_upper": b_upper}
    solution = _solve_constrained(matrix, y, constraints, backend, settings)
    if solution._values is not None:  # x'Gx/2 + g'x + y'y/2 cancels when the fit is close
        solution._values[OBJECTIVE_INDEX] = np.sum((matrix @ solution.x - y) ** 2) / 2
    return solution
