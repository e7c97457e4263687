"""The pivots of the dual active-set method, for a subproblem with a positive definite Hessian.

Goldfarb and Idnani (1983), A numerically stable dual method for solving strictly convex quadratic programs.
As in DAQP, x is always the minimiser on the working set, and the multipliers move towards those of x while
they keep valid signs. So any working set is a valid start, and the dual objective never decreases.
"""

import math

import numpy as np

from qpkit.backends.active_set.orthogonal_factors import (
    append_constraint,
    delete_constraint,
    transform_normal,
)
from qpkit.backends.active_set.pivoting import INFEASIBLE, OPTIMAL, UNFINISHED
from qpkit.backends.active_set.pricing import (
    ViolationLimits,
    compute_violation_limits,
    filter_violated_rows,
    find_violated_bounds,
    find_violated_rows,
)
from qpkit.backends.active_set.working_set import (
    CANDIDATE_COUNT,
    GENERATION,
    LOADED_COUNT,
    MAX_VIOLATION,
    SCHUR_COUNT,
    X_SCALE,
    DualState,
    WorkingSet,
    get_active_rhs,
)
from qpkit.jit.decorators import subroutine
from qpkit.linalg.cholesky import substitute_backward
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import add_multiple, copy_vector, dot, fill_vector, max_abs
from qpkit.optimality.residuals import NEGLIGIBLE, ROUNDING, sum_row_terms
from qpkit.optimality.tolerance import Tolerance
from qpkit.problem import LinearParts

# A normal is linearly dependent on the active ones if its component outside their span is at most this
# fraction of its norm. The tolerance grows with its coefficients beyond 100, as rounding error does.
_DEPENDENCE_TOLERANCE = 1e-11
_COEFFICIENT_WEIGHT = 1e-2
_CLEAR_INDEPENDENCE = 1e-5  # above this fraction, the coefficients are not worth computing
_CLEAR_VIOLATION = 1e-7  # relative to the iterates; a larger violation is not their rounding error
_PARTIAL_PRICING_FRACTION = 0.5  # all rows are searched again once the violations have shrunk by this factor
_LOADS_PER_ITERATION = 32  # about the cost of a block pivot


@subroutine()
def _is_dependent(working_set: WorkingSet, state: DualState) -> bool:
    """Return whether `normal` depends on the active normals. If so, `dual_step` has its coefficients."""
    active_count = working_set.counters[SCHUR_COUNT]
    normal = state.normal
    norm = math.sqrt(dot(normal, normal))
    null_norm = math.sqrt(dot(normal[active_count:], normal[active_count:]))
    if null_norm > _CLEAR_INDEPENDENCE * norm:
        return False
    coefficients = state.dual_step[:active_count]
    copy_vector(normal[:active_count], coefficients)
    substitute_backward(state.triangle, coefficients)
    for k in range(active_count if null_norm else 0):
        norm = max(norm, _COEFFICIENT_WEIGHT * abs(coefficients[k]) * state.norms[k])
    return not null_norm > _DEPENDENCE_TOLERANCE * norm


@subroutine()
def load_constraints(linear: LinearParts, working_set: WorkingSet, state: DualState) -> bool:
    """Add some of `active_signs` to the factors, and drop dependent ones. Returns whether that was all."""
    counters = working_set.counters
    constraint_count = len(working_set.active_signs)
    added_count = 0
    while counters[LOADED_COUNT] < constraint_count and added_count < _LOADS_PER_ITERATION:
        constraint = counters[LOADED_COUNT] + linear.inequalities  # equalities come first
        constraint -= constraint_count if constraint >= constraint_count else 0
        counters[LOADED_COUNT] += 1
        sign = working_set.active_signs[constraint]
        if sign != 0.0:
            added_count += 1
            working_set.active_signs[constraint] = 0.0
            transform_normal(linear, state, constraint)
            if not _is_dependent(working_set, state):
                append_constraint(linear, working_set, state, constraint, sign)
    return counters[LOADED_COUNT] == constraint_count


@subroutine()
def _take_dual_step(
    state: DualState, active_count: int, direction: float, max_length: float, min_rate: float
) -> tuple[int, float]:
    """Move the multipliers along direction * `dual_step`, by `max_length` or until one of them is zero.

    Returns the position of that one, or -1, and the step length. Rates up to `min_rate` are rounding error.
    """
    length, blocking, blocking_rate = max_length, -1, 0.0
    for k in range(active_count):
        rate = -direction * state.signs[k] * state.dual_step[k]
        distance = max(state.signs[k] * state.multipliers[k], 0.0)
        if (distance <= length * rate) & (rate * state.norms[k] > min_rate):
            ratio = distance / rate
            if ratio < length or (blocking >= 0 and rate * state.norms[k] > blocking_rate):
                length, blocking, blocking_rate = ratio, k, rate * state.norms[k]
    if length < math.inf:
        add_multiple(direction * length, state.dual_step[:active_count], state.multipliers)
    return blocking, length


@subroutine()
def _compute_residual(linear: LinearParts, constraint: int, sign: float, x: Floats) -> float:
    j = constraint - len(linear.rhs)
    return get_active_rhs(linear, constraint, sign) - (dot(linear.rows[constraint], x) if j < 0 else x[j])


@subroutine()
def _sum_terms(linear: LinearParts, constraint: int, x: Floats) -> float:
    j = constraint - len(linear.rhs)
    return sum_row_terms(linear, constraint, x)[0] if j < 0 else abs(x[j])


@subroutine()
def _is_redundant(
    linear: LinearParts, working_set: WorkingSet, state: DualState, constraint: int, sign: float
) -> bool:
    """Return whether the dependent `constraint` holds, up to rounding, wherever the active ones do."""
    violation = _compute_residual(linear, constraint, sign, state.x)
    absolute_sum = _sum_terms(linear, constraint, state.x)
    norm = math.sqrt(dot(state.normal, state.normal))
    for k in range(working_set.counters[SCHUR_COUNT]):
        active, coefficient = working_set.schur_constraints[k], state.dual_step[k]
        residual = _compute_residual(linear, active, working_set.active_signs[active], state.x)
        violation -= coefficient * residual
        absolute_sum += abs(coefficient) * _sum_terms(linear, active, state.x)
        absolute_sum += abs(residual) * (_DEPENDENCE_TOLERANCE / ROUNDING) * norm / state.norms[k]
    j = constraint - len(linear.rhs)
    floor = NEGLIGIBLE * min(max_abs(state.x), 1.0) * (working_set.row_norms[constraint] if j < 0 else 1.0)
    return sign * violation <= ROUNDING * absolute_sum + floor


@subroutine()
def _add_violated_constraint(
    linear: LinearParts, working_set: WorkingSet, state: DualState, constraint: int, distance: float
) -> int:
    """Add `constraint`, in exchange for an active one if dependent. Returns UNFINISHED or INFEASIBLE."""
    counters = working_set.counters
    n = len(state.x)
    sign = 1.0 if distance > 0.0 else -1.0
    multiplier = 0.0
    transform_normal(linear, state, constraint)
    while _is_dependent(working_set, state):
        active_count = counters[SCHUR_COUNT]
        is_small = abs(distance) <= _CLEAR_VIOLATION * state.scalars[X_SCALE]
        if is_small and not multiplier and _is_redundant(linear, working_set, state, constraint, sign):
            state.redundant_generations[constraint] = counters[GENERATION]
            return UNFINISHED
        min_rate = _DEPENDENCE_TOLERANCE * math.sqrt(dot(state.normal, state.normal))
        blocking, length = _take_dual_step(state, active_count, -sign, math.inf, min_rate)
        if blocking < 0:
            fill_vector(working_set.multipliers, 0.0)
            working_set.multipliers[constraint] = sign
            for k in range(active_count):
                working_set.multipliers[working_set.schur_constraints[k]] = -sign * state.dual_step[k]
            return INFEASIBLE
        multiplier += sign * length
        for k in range(active_count):  # the step in column n is zero, so it can carry the normal
            state.basis[k, n] = state.normal[k]
        delete_constraint(working_set, state, blocking)
        for k in range(active_count):
            state.normal[k], state.basis[k, n] = state.basis[k, n], 0.0
    k = counters[SCHUR_COUNT]
    append_constraint(linear, working_set, state, constraint, sign)
    state.multipliers[k] = multiplier
    state.basis[k, n] = _compute_residual(linear, constraint, sign, state.x) / state.triangle[k, k]
    add_multiple(state.basis[k, n], state.basis[k, :n], state.x)
    return UNFINISHED


@subroutine()
def _select_entering_constraint(
    linear: LinearParts, working_set: WorkingSet, state: DualState, limits: ViolationLimits
) -> tuple[int, float]:
    """Return a constraint with a large violation, or -1 if none is violated, and that violation.

    This is partial pricing: it first tries the bounds, and only those rows that were violated last time.
    """
    counters = working_set.counters
    x = state.x
    first = np.int64(0)
    entering, distance = -1, 0.0
    for attempt in range(0 if counters[CANDIDATE_COUNT] else 1, 2):
        if attempt:
            row_count = find_violated_rows(linear, working_set, x, limits, first)  # type: ignore[arg-type]
        else:
            for k in range(counters[CANDIDATE_COUNT]):
                i = np.uint64(working_set.violated_constraints[k])
                working_set.row_products[i] = dot(linear.rows[i], x)
            row_count = filter_violated_rows(linear, working_set, x, limits, first, counters[CANDIDATE_COUNT])  # type: ignore[arg-type]
        counters[CANDIDATE_COUNT] = row_count
        for k in range(find_violated_bounds(linear, working_set, x, limits, row_count)):
            constraint = working_set.violated_constraints[k]
            if (
                abs(working_set.violations[k]) > abs(distance)
                and state.redundant_generations[constraint] != counters[GENERATION]
            ):
                entering, distance = constraint, working_set.violations[k]
        if attempt:
            state.scalars[MAX_VIOLATION] = abs(distance)
        elif abs(distance) > _PARTIAL_PRICING_FRACTION * state.scalars[MAX_VIOLATION]:
            break
    return entering, distance


@subroutine()
def apply_dual_pivot(
    linear: LinearParts, working_set: WorkingSet, state: DualState, tolerance: Tolerance, noise: float
) -> int:
    """Drop the blocking constraint, or else add the most violated one.

    Returns OPTIMAL, UNFINISHED, or INFEASIBLE with the Farkas multipliers in `working_set.multipliers`.
    """
    n = len(state.x)
    active_count = working_set.counters[SCHUR_COUNT]
    for k in range(active_count):
        state.dual_step[k] = state.basis[k, n]
    substitute_backward(state.triangle, state.dual_step[:active_count])
    blocking, length = _take_dual_step(state, active_count, 1.0, 1.0, 0.0)
    for k in range(active_count):
        state.basis[k, n] *= 1.0 - length
    state.scalars[X_SCALE] = max(state.scalars[X_SCALE], max_abs(state.x))
    if blocking >= 0:
        delete_constraint(working_set, state, blocking)
        add_multiple(-state.basis[active_count - 1, n], state.basis[active_count - 1, :n], state.x)
        return UNFINISHED
    limits = compute_violation_limits(state.x, tolerance, noise)
    entering, distance = _select_entering_constraint(linear, working_set, state, limits)
    if entering < 0:
        return OPTIMAL
    return _add_violated_constraint(linear, working_set, state, entering, distance)
