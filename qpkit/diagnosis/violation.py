"""The closest feasible problem, by elastic programming with a least-squares penalty.

The first solve minimises the violations, and the second minimises the objective with the constraints shifted
by them (Chiche and Gilbert, 2016, "How the augmented Lagrangian algorithm can deal with an infeasible convex
quadratic optimization problem", define this problem).
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qpkit.diagnosis.formatting import format_constraints
from qpkit.driver.pipeline import solve
from qpkit.linalg.types import Floats
from qpkit.problem import QP
from qpkit.solution import Status
from qpkit.transforms.auxiliary import build_elastic_problem
from qpkit.transforms.stacked_constraints import StackedConstraints

_VIOLATION_TOLERANCE = 1e-9  # relative to the absolute sum of a row's terms; less is the solver's error
_X_SCALE_FLOOR = 1e-3  # of the largest entry of x, because entries near zero have errors on its scale


def _compute_violations(constraints: StackedConstraints, x: Floats) -> Floats:
    """Return h - Mx where a constraint is violated by more than the solver's error, and zero elsewhere."""
    residual = constraints.h - constraints.M @ x
    x_scale = np.abs(x) + _X_SCALE_FLOOR * np.abs(x).max()
    absolute_sum = np.abs(constraints.h) + abs(constraints.M) @ x_scale
    violation = np.where(constraints.is_inequality, residual, np.abs(residual))
    return residual * (violation > _VIOLATION_TOLERANCE * absolute_sum) + 0.0


class LeastViolation:
    """A point that minimises the constraint violations, as returned by `least_violation`.

    Attributes
    ----------
    x : numpy.ndarray
        The point.
    objective : float
        The objective value at `x`.
    violation : float
        The 2-norm of the violations.
    inequalities, equalities, lower_bounds, upper_bounds : numpy.ndarray
        ``b - Ax``, ``d - Cx``, ``lb - x`` and ``x - ub`` where a constraint is violated, and zero elsewhere.
    relaxed : QP
        The feasible problem whose right-hand sides and bounds are shifted by those violations.
    status : Status
        ``optimal`` if `x` minimises `relaxed`, ``unbounded`` if `relaxed` is, and otherwise ``inaccurate``.
    """

    x: Floats
    objective: float
    violation: float
    inequalities: Floats
    equalities: Floats
    lower_bounds: Floats
    upper_bounds: Floats
    relaxed: QP
    status: Status

    def __init__(self, constraints: StackedConstraints, x: Floats, relaxed: QP, status: Status) -> None:
        violations = _compute_violations(constraints, x)
        self._constraints = constraints
        self._shortfalls = violations  # stored pickles use this attribute name
        self.x = x
        self.objective = relaxed.objective(x)
        self.relaxed = relaxed
        self.status = status
        self.violation = float(np.linalg.norm(violations))
        self.inequalities, self.equalities, self.lower_bounds, self.upper_bounds, _ = (
            constraints.split_by_kind(violations)
        )

    @property
    def upper_sides(self) -> Floats:
        """``Ax - b_upper`` where the upper side of a row is violated, and zero elsewhere."""
        return self._constraints.split_by_kind(self._shortfalls)[-1]

    def __repr__(self) -> str:
        magnitudes = np.abs(self._shortfalls)
        violated_indices = np.argsort(-magnitudes, kind="stable")[: np.count_nonzero(magnitudes)]
        heading = f"least violation {self.violation:.6g}, at objective {self.objective:.10g} ({self.status})"
        return "\n".join([heading, *format_constraints(self._constraints, violated_indices, magnitudes)])


def _convert_bounds_to_rows(qp: QP, mask: NDArray[np.bool_]) -> QP:
    identity = sparse.eye_array(qp.n, format="csr")[mask]
    A = sparse.vstack([sparse.csr_array(qp.A), identity, -identity], format="csr")
    b = np.concatenate((qp.b, qp.lb[mask], -qp.ub[mask]))
    b_upper = np.append(qp.b_upper, np.full(2 * identity.shape[0], np.inf))
    lb, ub = np.where(mask, -np.inf, qp.lb), np.where(mask, np.inf, qp.ub)
    return qp.replace(A=A, b=b, b_upper=b_upper, lb=lb, ub=ub)


def least_violation(qp: QP, *, soft_bounds: bool = False) -> LeastViolation:
    """Minimise the sum of squared constraint violations, and then the objective over those minimisers.

    Parameters
    ----------
    qp : QP
        The problem. Violations are in each row's own units, so scale a row to change its weight.
    soft_bounds : bool, default False
        Whether variable bounds may be violated. Bounds with ``lb > ub`` always may.

    Returns
    -------
    LeastViolation
        The point and its violations. For a feasible problem, the point is its solution.

    Raises
    ------
    TypeError
        If `qp` is not a `QP`.
    ArithmeticError
        If the solve that minimises the violations returns no point.

    Examples
    --------
    >>> import qpkit
    >>> result = qpkit.least_violation(qpkit.QP(None, [1, 1], A=[[1, 2]], b=[10], ub=[2, 3]))
    >>> result.x.round(6), result.inequalities.round(6)
    (array([2., 3.]), array([2.]))
    """
    if not isinstance(qp, QP):
        raise TypeError(f"least_violation takes a qpkit.QP, not {type(qp).__name__}")
    row_form = _convert_bounds_to_rows(qp, (qp.lb > qp.ub) | bool(soft_bounds))
    elastic_solution = solve(build_elastic_problem(row_form, np.ones(row_form.rows.shape[0])))
    if elastic_solution.x is None:
        raise ArithmeticError(f"the elastic problem ended with status {elastic_solution.status} and no point")
    x = elastic_solution.x[: qp.n].copy()
    constraints = StackedConstraints(qp)
    relaxed = qp
    if _compute_violations(constraints, x).any():
        # The minimal violations are unique, so the shifted feasible set is exactly the set of minimisers.
        relaxed = qp.replace(
            b=np.minimum(qp.b, qp.A @ x),
            b_upper=np.maximum(qp.b_upper, qp.A @ x),
            d=qp.C @ x,
            lb=np.minimum(qp.lb, x),
            ub=np.maximum(qp.ub, x),
        )
    solution = solve(relaxed, warm_start=x)
    if solution.status == Status.optimal:
        x = np.array(solution.x)
    is_verified = elastic_solution.status == Status.optimal
    is_verified &= solution.status in (Status.optimal, Status.unbounded)
    return LeastViolation(constraints, x, relaxed, solution.status if is_verified else Status.inaccurate)
