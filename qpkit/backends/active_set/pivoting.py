"""Block pivots: which constraints enter and leave the working set.

A block pivot drops every constraint whose multiplier has the wrong sign and adds the most violated ones, as
in Judice and Pires (1994), A block principal pivoting algorithm for large-scale strictly monotone linear
complementarity problems.
"""

import math

import numpy as np

from qpkit.backends.active_set.pricing import (
    compute_violation_limits,
    find_violated_bounds,
    find_violated_rows,
)
from qpkit.backends.active_set.range_space import MAX_CACHED_BOUND_FRACTION, remove_schur_constraint
from qpkit.backends.active_set.working_set import (
    FREE_COUNT,
    HAS_INVERSE_CACHE,
    MIN_INFEASIBILITY_COUNT,
    NEEDS_REFACTORISATION,
    PIVOTS_ON_BOUNDS,
    SCHUR_COUNT,
    STALLED_COUNT,
    TRANSFORMED_COUNT,
    USES_DUAL_METHOD,
    USES_PRIMAL_METHOD,
    WorkingSet,
    count_degrees_of_freedom,
    is_equality,
    view_best_signs,
)
from qpkit.jit.decorators import subroutine
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import copy_vector, fill_vector, max_abs
from qpkit.optimality.residuals import NEGLIGIBLE
from qpkit.optimality.tolerance import Tolerance
from qpkit.problem import LinearParts

# How a call to `run_block_pivoting` starts.
COLD = 0  # from the equalities alone
GUESSED = 1  # from the `active_signs` that the caller wrote
WARM = 2  # from the working set and factors of the previous solve
RESUMED = 3  # from where the previous call paused
UPDATED = 4  # from the working set of the previous solve, whose matrices have changed but not their shapes

# How an iteration or a call ends.
OPTIMAL = 0
FAILED = 1  # the method cannot reach the tolerance, or the problem is unbounded
UNFINISHED = 2
INFEASIBLE = 3

_MAX_STALLED_BLOCK_PIVOTS = 4  # block pivots can cycle, so the dual method follows this many without progress
# The fraction of the remaining degrees of freedom that one iteration may remove. Larger blocks overshoot and
# cycle, rows sooner than bounds. A problem with bounds only has no such limit.
_ROW_BLOCK_FRACTION = 0.3
_BOUND_BLOCK_FRACTION = 0.75
_MAX_BISECTIONS = 24  # violations that agree to 2^-24 of the largest count as tied
_GATHER_COST = 16.0  # of copying one entry of G before a refactorisation, in floating-point operations


@subroutine(forceinline=True)
def _correct_signs(signs: Floats, lower: Floats, upper: Floats, adds_equalities: bool) -> int:
    """Activate equalities and deactivate infinite sides. An empty `upper` is infinite. Counts the changes."""
    count = 0
    for k in range(len(lower)):
        upper_side = upper[k] if len(upper) else math.inf
        is_infinite = ((signs[k] > 0.0) & (lower[k] == -math.inf)) | (
            (signs[k] < 0.0) & (upper_side == math.inf)
        )
        if is_infinite | ((lower[k] == upper_side) & (signs[k] == 0.0) & adds_equalities):
            signs[k] = not is_infinite
            count += 1
    return count


@subroutine()
def initialise_working_set(linear: LinearParts, working_set: WorkingSet, start: int) -> None:
    """Add the equalities, drop active constraints whose bound has become infinite, and reset the counters."""
    active_signs = working_set.active_signs
    counters = working_set.counters
    needs_refactorisation = start != WARM or counters[NEEDS_REFACTORISATION] != 0
    if start in (COLD, GUESSED):
        counters[USES_DUAL_METHOD] = counters[USES_PRIMAL_METHOD] = 0
    if start != WARM:
        fill_vector(working_set.row_norms, 0.0)
        counters[HAS_INVERSE_CACHE] = 0
    counters[PIVOTS_ON_BOUNDS] = start == WARM and not max_abs(active_signs[: linear.inequalities])
    if start == COLD:
        fill_vector(active_signs, 0.0)
    # The dual method leaves dependent equalities out, and adds them only if they are violated.
    adds_equalities = start != WARM or not counters[USES_DUAL_METHOD]
    m, rhs = linear.inequalities, linear.rhs
    change_count = _correct_signs(active_signs[len(rhs) :], linear.lb, linear.ub, adds_equalities)
    change_count += _correct_signs(active_signs[m:], rhs[m:], rhs[m:], adds_equalities)
    if start != COLD or len(linear.rhs_upper):
        change_count += _correct_signs(active_signs, rhs[:m], linear.rhs_upper, adds_equalities)
    counters[NEEDS_REFACTORISATION] = needs_refactorisation or change_count > 0
    counters[MIN_INFEASIBILITY_COUNT] = len(active_signs) + 1
    counters[STALLED_COUNT] = 0


@subroutine(forceinline=True)
def _has_wrong_sign(linear: LinearParts, working_set: WorkingSet, constraint: int) -> bool:
    is_negative = working_set.active_signs[constraint] * working_set.multipliers[constraint] < 0.0
    return is_negative and not is_equality(linear, constraint)


@subroutine()
def _drop_dual_infeasible(linear: LinearParts, working_set: WorkingSet) -> int:
    """Drop every constraint whose multiplier has the wrong sign. Returns their number."""
    active_signs = working_set.active_signs
    count = 0
    for k in range(working_set.counters[SCHUR_COUNT] - 1, -1, -1):
        constraint = working_set.schur_constraints[k]
        if _has_wrong_sign(linear, working_set, constraint):
            active_signs[constraint] = 0.0
            remove_schur_constraint(working_set, k)
            count += 1
    if working_set.counters[FREE_COUNT] < len(linear.g):
        for constraint in range(len(linear.rhs), len(active_signs)):
            if _has_wrong_sign(linear, working_set, constraint):
                active_signs[constraint] = 0.0
                working_set.counters[NEEDS_REFACTORISATION] = 1
                count += 1
    return count


@subroutine()
def _is_fixing_cheaper(working_set: WorkingSet, row_count: int) -> bool:
    """Return whether fixing the bounds among the Schur constraints is cheaper than updating V'V."""
    free_count = working_set.counters[FREE_COUNT]
    schur_count = working_set.counters[SCHUR_COUNT]
    if working_set.counters[PIVOTS_ON_BOUNDS] and free_count == len(working_set.free_variables):
        return schur_count > MAX_CACHED_BOUND_FRACTION * free_count
    bound_count = 0
    for k in range(schur_count):
        bound_count += working_set.schur_constraints[k] >= row_count
    new_count = schur_count - working_set.counters[TRANSFORMED_COUNT]
    update_cost = new_count * free_count * (free_count + 2.0 * schur_count)
    update_cost += schur_count**2 * (schur_count / 3)
    free_count -= bound_count
    schur_count -= bound_count
    fixing_cost = free_count * free_count * (free_count / 3 + schur_count + _GATHER_COST)
    fixing_cost += schur_count * schur_count * (free_count + schur_count / 3)
    return bound_count > 0 and fixing_cost < update_cost


@subroutine()
def _add_most_violated(working_set: WorkingSet, row_count: int, violated_count: int, block_size: int) -> None:
    """Add the `block_size` constraints with the largest violations."""
    counters = working_set.counters
    violations = working_set.violations
    lower, upper = 0.0, max_abs(violations[:violated_count])
    # Bisect for a threshold that exactly `block_size` violations exceed.
    for _ in range(_MAX_BISECTIONS if block_size < violated_count else 0):
        midpoint = 0.5 * (lower + upper)
        larger_count = 0
        for k in range(violated_count):
            larger_count += abs(violations[k]) > midpoint
        if larger_count >= block_size:
            lower = midpoint
        if larger_count == block_size:
            break
        upper = midpoint if larger_count < block_size else upper
    for k in range(violated_count):
        if block_size and abs(violations[k]) > lower:
            block_size -= 1
            constraint = working_set.violated_constraints[k]
            working_set.active_signs[constraint] = 1.0 if violations[k] > 0.0 else -1.0
            if counters[SCHUR_COUNT] < len(working_set.schur_constraints):
                working_set.schur_constraints[counters[SCHUR_COUNT]] = constraint
                counters[SCHUR_COUNT] += 1
            else:
                counters[NEEDS_REFACTORISATION] = 1
    if _is_fixing_cheaper(working_set, row_count):
        counters[NEEDS_REFACTORISATION] = 1


@subroutine()
def restore_best_working_set(linear: LinearParts, working_set: WorkingSet) -> None:
    """Return to the working set with the fewest infeasibilities, or to the equalities if those outnumber it.

    Stalled block pivots drift away from the solution, and the dual method would have to undo that.
    """
    best_signs = view_best_signs(working_set)[0]
    infeasibility_count = working_set.counters[MIN_INFEASIBILITY_COUNT]
    if infeasibility_count > len(best_signs):  # no iteration has been completed
        return
    active_count = 0
    for constraint in range(len(best_signs)):
        active_count += best_signs[constraint] != 0.0 and not is_equality(linear, constraint)
    for constraint in range(len(best_signs)):
        is_kept = infeasibility_count <= active_count or is_equality(linear, constraint)
        working_set.active_signs[constraint] = best_signs[constraint] if is_kept else 0.0


@subroutine()
def apply_block_pivot(linear: LinearParts, working_set: WorkingSet, x: Floats, tolerance: Tolerance) -> int:
    """Apply one pivot, given the minimiser x on the working set. Returns OPTIMAL, FAILED or UNFINISHED."""
    counters = working_set.counters
    row_count = len(linear.rhs)
    if not max_abs(x) < math.inf:  # singular factors have overflowed
        restore_best_working_set(linear, working_set)
        return FAILED
    limits = compute_violation_limits(x, tolerance, NEGLIGIBLE)
    violated_count = bound_count = find_violated_bounds(linear, working_set, x, limits, np.int64(0))  # type: ignore[arg-type]
    dropped_count = _drop_dual_infeasible(linear, working_set) if counters[PIVOTS_ON_BOUNDS] else 0
    # Rows that were inactive in the last solve probably still are, so they wait until the bounds are right.
    if not (counters[PIVOTS_ON_BOUNDS] and bound_count + dropped_count):
        violated_count = find_violated_rows(linear, working_set, x, limits, bound_count)
    if not counters[PIVOTS_ON_BOUNDS]:  # after the search, which must skip the rows that were active
        dropped_count = _drop_dual_infeasible(linear, working_set)
    has_violated_row = violated_count > bound_count
    if has_violated_row and counters[PIVOTS_ON_BOUNDS]:
        counters[PIVOTS_ON_BOUNDS] = 0
        counters[MIN_INFEASIBILITY_COUNT] = violated_count + 1
    infeasibility_count = violated_count + dropped_count
    if infeasibility_count == 0:
        return OPTIMAL
    has_improved = infeasibility_count < counters[MIN_INFEASIBILITY_COUNT]
    counters[STALLED_COUNT] = 0 if has_improved else counters[STALLED_COUNT] + 1
    counters[MIN_INFEASIBILITY_COUNT] = min(counters[MIN_INFEASIBILITY_COUNT], infeasibility_count)
    if has_improved:
        copy_vector(working_set.active_signs, view_best_signs(working_set)[0])
    degrees_of_freedom = count_degrees_of_freedom(working_set)
    if counters[STALLED_COUNT] >= _MAX_STALLED_BLOCK_PIVOTS or (
        degrees_of_freedom <= 0 and not dropped_count
    ):
        restore_best_working_set(linear, working_set)
        return FAILED
    fraction = _ROW_BLOCK_FRACTION if has_violated_row else _BOUND_BLOCK_FRACTION if row_count else 1.0
    block_size = int(fraction * degrees_of_freedom / (1 + counters[STALLED_COUNT] // 2))
    _add_most_violated(working_set, row_count, violated_count, max(block_size, int(degrees_of_freedom > 0)))
    return UNFINISHED
