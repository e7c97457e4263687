"""The fast path: block pivoting and verification of a small problem in one compiled call.

At a few microseconds a solve, building `Settings` and a `Candidate` would cost more than the arithmetic. The
call applies the same rule as `verify_candidate`. Unless the result is optimal, the four stages follow.
"""

import math
from typing import Any

import numpy as np

from qpkit.backends.active_set import get_dense_hessian_and_factor
from qpkit.backends.active_set.block_pivoting import OUTCOME_RADIX
from qpkit.backends.active_set.limits import load_block_pivoting, run_within_limits
from qpkit.backends.active_set.pivoting import COLD, OPTIMAL
from qpkit.backends.active_set.working_set import compute_workspace_size
from qpkit.driver.thresholds import (
    FAST_PATH_MAX_ROWS,
    FAST_PATH_MAX_STEPS,
    FAST_PATH_MAX_VARIABLES,
    MAX_TRIAL_WORK_RATIO,
    TINY_VARIABLE_COUNT,
)
from qpkit.driver.work_estimates import (
    INTERIOR_POINT_FIXED_WORK,
    count_dual_pivots,
    estimate_active_set_work,
    estimate_interior_point_work,
)
from qpkit.hessians.explicit import Explicit
from qpkit.linalg.types import Floats
from qpkit.optimality.settings import Settings
from qpkit.optimality.tolerance import Tolerance
from qpkit.problem import QP
from qpkit.solution import HEADER_LENGTH, OBJECTIVE_INDEX, Solution, Status
from qpkit.validation.arrays import to_dense_rows

# Module globals, since attribute lookups are measurable here.
_OPTIMAL = Status.optimal
_NDARRAY = np.ndarray
_allocate = np.empty
_idle_workspaces: list[Floats] = []  # grows to the number of threads that have solved at the same time


def get_fast_path_tolerance(backend: object, settings: Settings) -> Tolerance | None:
    """The tolerance for the fast path, or None if `backend` or a limit in `settings` rules the path out."""
    is_unlimited = settings.max_iter is None and settings.deadline == math.inf
    return settings.tolerance if is_unlimited and backend in ("auto", "active_set") else None


def is_small_and_dense(qp: QP, max_variables: int = FAST_PATH_MAX_VARIABLES) -> bool:
    """Whether the fast path can read the arrays of `qp` without conversion."""
    rows = qp.rows
    is_dense = qp.curvature is not None and type(rows) is _NDARRAY
    return is_dense and qp.n <= max_variables and len(rows) <= FAST_PATH_MAX_ROWS and not qp.bounds_cross


def solve_fast_path(
    qp: QP, tolerance: Tolerance, verbose: bool = False, limits: Settings | None = None
) -> Solution | None:
    """The optimal solution, or None if `qp` is not eligible or was not solved within the `limits`."""
    hessian_and_factor: Any = qp.curvature
    rows: Any = qp.rows
    max_steps = FAST_PATH_MAX_STEPS
    n = qp.n
    # A tiny dense problem always qualifies, and the work estimates would be a large part of its time.
    is_tiny = n <= TINY_VARIABLE_COUNT and type(rows) is _NDARRAY and len(rows) <= FAST_PATH_MAX_ROWS
    if not is_tiny or hessian_and_factor is None or qp.bounds_cross:
        if not (max_steps := _compute_step_limit(qp)):
            return None
        hessian_and_factor, rows = get_dense_hessian_and_factor(qp), to_dense_rows(rows)
    try:
        workspace = _idle_workspaces.pop()
    except IndexError:
        workspace = np.empty(compute_workspace_size(FAST_PATH_MAX_VARIABLES, FAST_PATH_MAX_ROWS))
    vectors, m = qp.vectors, qp.inequalities
    values = _allocate(HEADER_LENGTH + len(vectors))
    if limits is None:
        result = load_block_pivoting()(
            hessian_and_factor,
            rows,
            vectors,
            m,
            tolerance[0],
            tolerance[1],
            COLD,
            max_steps,
            workspace,
            values,
        )
    else:
        arguments = hessian_and_factor, rows, vectors, m, tolerance[0], tolerance[1]
        max_steps = max_steps if limits.max_iter is None else min(max_steps, limits.max_iter)
        result = run_within_limits(arguments, COLD, max_steps, workspace, values, limits.deadline)
    _idle_workspaces.append(workspace)
    if result % OUTCOME_RADIX != OPTIMAL:
        return None
    if qp.constant:
        values[OBJECTIVE_INDEX] += qp.constant
    upper_count = len(vectors) - 3 * n - len(rows)
    solution = Solution(_OPTIMAL, "active_set", result // OUTCOME_RADIX, values, n, m, None, upper_count)
    if verbose:
        print(f"active_set: step {solution.iterations}, {solution.kkt}")
    return solution


def _compute_step_limit(qp: QP) -> int:
    """The iterations that the fast path may take, or 0 if another backend is likely to be faster."""
    if qp.n > FAST_PATH_MAX_VARIABLES or qp.rows.shape[0] > FAST_PATH_MAX_ROWS or qp.bounds_cross:
        return 0
    if qp.curvature is None and not isinstance(qp.hessian, Explicit):
        return 0
    work = estimate_active_set_work(qp)
    if qp.curvature is not None and work <= INTERIOR_POINT_FIXED_WORK:  # not worth counting the nonzeros
        return FAST_PATH_MAX_STEPS
    alternative_work = estimate_interior_point_work(qp)
    if work > alternative_work:
        return 0
    return min(count_dual_pivots(qp, MAX_TRIAL_WORK_RATIO * alternative_work), FAST_PATH_MAX_STEPS)
