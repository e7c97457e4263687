"""Dense least squares with bounds only: runs the compiled active-set method within the caller's limits."""

import dataclasses
import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from qpkit.errors import TooLargeError
from qpkit.linalg.types import Floats
from qpkit.optimality.residuals import ROUNDING
from qpkit.optimality.settings import Settings
from qpkit.regression.bounded_active_set import AT_LIMIT, OPTIMAL, UNFINISHED, run_active_set
from qpkit.regression.reduction import compress_rows, solve_normal_equations
from qpkit.regression.workspace import ITERATIONS, compute_workspace_size, load_problem
from qpkit.runtime import clock
from qpkit.runtime.memory import check_memory
from qpkit.runtime.threads import check_interrupt
from qpkit.solution import EXCESS_INDEX, HEADER_LENGTH, OBJECTIVE_INDEX, Solution, Status
from qpkit.validation.arrays import to_vector

_WORK_PER_CALL = 20_000_000  # multiplications between checks for Ctrl-C and the deadline: milliseconds
_MAX_ITERATIONS_PER_VARIABLE = 100  # ends a cycle that rounding error causes; hard problems take about 10
_NORMAL_EQUATIONS_SPEEDUP = 16  # symmetry and level-3 BLAS, against the level-2 operations of an update
_QR_COST_RATIO = 4  # the time of a QR factorisation over that of the normal equations
_MIN_ROWS_PER_COLUMN = 2  # with fewer, updates on R are hardly faster than on M
_RESIDUAL_TOLERANCE = 1e-10  # relative; fitting one spurious column changes the residual norm by about 1 / m
_NO_LOWER_BOUND = np.array([-math.inf])
_NO_UPPER_BOUND = np.array([math.inf])


def _to_bound(name: str, value: ArrayLike | None, default: Floats, n: int) -> Floats:
    """Return a vector of length n, or of length 1 for a bound that all variables share."""
    if value is None:
        return default
    if type(value) is int or type(value) is float:
        return np.array((value,), np.float64)
    return to_vector(name, value, n, broadcast=True)


def _verify_point(buffer: Floats, x: Floats, settings: Settings) -> Floats | None:
    """Return the packed values of the `Solution` at x, or None if x is not optimal."""
    values = np.concatenate((np.empty(HEADER_LENGTH), x, np.empty(2 * len(x))))
    run_active_set(buffer, values, *settings.tolerance, 0, 0)
    return values if values[EXCESS_INDEX] <= 1 else None


def _solve_reduced(
    M: Floats, y: Floats, lb: Floats, ub: Floats, settings: Settings, buffer: Floats, call_index: int
) -> Floats | None:
    """Return verified values from a reduction of M, if one is due after the call `call_index` and succeeds.

    A reduction is due once the updates have cost as much, since a sparse solution needs only a few of them.
    """
    m, n = M.shape
    lb, ub = np.broadcast_to(lb, n), np.broadcast_to(ub, n)
    normal_equations_work = n * n * (m + 4 * n) // _NORMAL_EQUATIONS_SPEEDUP
    if call_index == normal_equations_work // _WORK_PER_CALL:
        x = solve_normal_equations(M, y, lb, ub, settings)
        return None if x is None else _verify_point(buffer, x, settings)
    if (
        m < _MIN_ROWS_PER_COLUMN * n
        or call_index != 1 + _QR_COST_RATIO * normal_equations_work // _WORK_PER_CALL
    ):
        return None
    R, projection = map(np.ascontiguousarray, compress_rows(M, y))
    fit = solve_bounded(R, projection, lb, ub, dataclasses.replace(settings, verbose=False))
    if (
        fit is None
        or fit.status != Status.optimal
        or (values := _verify_point(buffer, fit.x, settings)) is None
    ):
        return None
    # Rounding errors in R can make dependent columns independent. M does not reproduce a fit that uses them.
    norm, expected_norm = math.sqrt(2 * values[OBJECTIVE_INDEX]), math.sqrt(2 * fit.objective)
    is_reproduced = abs(norm - expected_norm) <= _RESIDUAL_TOLERANCE * norm + ROUNDING * np.linalg.norm(y)
    return values if is_reproduced else None


def solve_bounded(
    M: Floats, y: Floats, lb: ArrayLike | None, ub: ArrayLike | None, settings: Settings
) -> Solution | None:
    """Minimise |Mx - y| subject to lb <= x <= ub. Return None if an entry is invalid or the bounds cross."""
    m, n = M.shape
    lb, ub = _to_bound("lb", lb, _NO_LOWER_BOUND, n), _to_bound("ub", ub, _NO_UPPER_BOUND, n)
    size = compute_workspace_size(m, n)
    if reason := check_memory(size):
        raise TooLargeError(f"M is too large to factorise: {reason}")
    buffer = np.empty(size)
    values = np.empty(HEADER_LENGTH + 3 * n)
    if not load_problem(M, y, lb, ub, buffer, values):
        return None
    max_iter = _MAX_ITERATIONS_PER_VARIABLE * n if settings.max_iter is None else settings.max_iter
    limit_status = Status.inaccurate if settings.max_iter is None else Status.max_iter
    for call_index in itertools.count():
        if settings.deadline < math.inf and clock.get_time() >= settings.deadline:
            max_iter, limit_status = 0, Status.time_limit
        outcome = run_active_set(buffer, values, *settings.tolerance, max_iter, _WORK_PER_CALL)
        if outcome != UNFINISHED:
            break
        check_interrupt()
        if settings.max_iter is not None:  # the caller's limit counts updates
            continue
        if (reduced := _solve_reduced(M, y, lb, ub, settings, buffer, call_index)) is not None:
            values, outcome = reduced, OPTIMAL
            break
    status = (
        Status.optimal if outcome == OPTIMAL else limit_status if outcome == AT_LIMIT else Status.inaccurate
    )
    solution = Solution(status, "active_set", buffer.view(np.int64).item(ITERATIONS), values, n)
    if settings.verbose:
        print(f"active_set: step {solution.iterations}, {solution.kkt}")
    return solution
