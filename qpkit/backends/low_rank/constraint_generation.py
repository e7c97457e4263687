"""Constraint generation (a cutting-plane method), for many inequalities of which few are active."""

import math

import numpy as np

from qpkit.backends.low_rank.monitor import Monitor
from qpkit.backends.low_rank.newton import run_proximal_newton
from qpkit.errors import UnsupportedProblemError
from qpkit.linalg.selection import compute_squared_row_norms, copy_scaled_rows
from qpkit.linalg.types import Csr, Floats, as_matrix
from qpkit.problem import QP
from qpkit.solution import Status

MAX_INEQUALITIES_AT_ONCE = 1000  # each adds a row and a column to the Newton matrix

_MIN_ADDED_ROWS = 100  # nearly active rows are added early, which saves solves
_MIN_ROW_LIMIT = 150  # Newton's method solves so many in less time than another backend takes to compile
# With nearly as many rows as variables, Newton's method needs about 300 factorisations and an interior point
# about 10. The costs are equal where rows³ is this multiple of the cost of an interior-point iteration.
_BREAK_EVEN_RATIO = 0.1
_MIN_ROWS_PER_VARIABLE = 0.25  # with fewer rows, Newton's method needs few factorisations


def estimate_row_limit(qp: QP) -> float:
    """Return the number of selected inequalities above which `interior_point` on all of them is faster."""
    if isinstance(qp.rows, Csr):
        return math.inf
    m, n = qp.inequalities, qp.n
    return max(_MIN_ROW_LIMIT, _MIN_ROWS_PER_VARIABLE * n, math.cbrt(_BREAK_EVEN_RATIO * m * n * min(m, n)))


def check_row_limit(row_count: int, row_limit: float) -> None:
    """Raise UnsupportedProblemError if `row_count` exceeds `row_limit`, so that the next backend is tried."""
    if row_count > row_limit:
        raise UnsupportedProblemError(
            f"{row_count} dense inequalities may be active; interior_point is faster above {row_limit:.0f}"
        )


def run_constraint_generation(
    monitor: Monitor, x: Floats, z: Floats, is_warm: bool, row_limit: float
) -> tuple[Floats, Floats]:
    """Solve relaxations with a growing subset of the inequalities. Return the last x and multipliers z."""
    qp = monitor.qp
    _, rows, rhs, inequality_count, _, _, _ = qp.linear
    row_norms = np.sqrt(compute_squared_row_norms(rows))
    selected = z != 0.0
    # At most n constraints need a multiplier, so the smallest multipliers of a warm start are dropped.
    selected[np.argsort(-np.abs(z) * row_norms, kind="stable")[2 * qp.n :]] = False
    selected[inequality_count:] = True
    while monitor.is_running():
        slacks = (as_matrix(rows) @ x - rhs) / np.where(row_norms > 0.0, row_norms, 1.0)
        omitted = np.flatnonzero(~selected)
        if violated_count := np.count_nonzero(slacks[omitted] < 0.0):
            monitor.reset_stall_count()
        added_count = _MIN_ADDED_ROWS + min(violated_count, np.count_nonzero(selected))
        selected[omitted[np.argsort(slacks[omitted], kind="stable")[:added_count]]] = True
        indices = np.flatnonzero(selected[:inequality_count])
        check_row_limit(len(indices), row_limit)
        A = as_matrix(copy_scaled_rows(rows, indices, np.ones(len(indices))))
        relaxation = Monitor(qp.replace(A=A, b=rhs[indices]), monitor.settings, monitor.iteration_count)
        x, multipliers = run_proximal_newton(relaxation, x, z[selected], is_warm)
        monitor.iteration_count = relaxation.iteration_count
        z = np.zeros(len(z))
        z[selected] = multipliers
        is_warm = True
        if relaxation.status == Status.unbounded:  # an omitted inequality may block the ray
            return run_proximal_newton(monitor, np.clip(0.0, qp.lb, qp.ub), np.zeros(len(z)), False)
        if relaxation.status == Status.optimal:
            monitor.check_point(x, z)
        else:
            # A certificate of infeasibility refers to the selected rows, so recovery must find its own.
            is_infeasible = relaxation.status == Status.infeasible
            monitor.status = Status.inaccurate if is_infeasible else relaxation.status
            monitor.suspected_status = relaxation.suspected_status
    return x, z
