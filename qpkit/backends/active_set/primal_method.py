"""The primal active-set method, for a problem with bounds and at most one equality, after block pivoting.

This is the method of Lawson and Hanson (1974), Solving Least Squares Problems, applied to G. From a vertex it
frees one variable at a time, so it factorises only the part of a singular G that the solution needs, without
a shift. With k free variables a pivot takes O(nk) operations, whereas one of the dual method takes O(n^2).
"""

import math

import numpy as np

from qpkit.backends.active_set.pivoting import FAILED, OPTIMAL, UNFINISHED
from qpkit.backends.active_set.range_space import (
    DenseProblem,
    compute_dual_residual,
    is_nearly_singular,
    project_base_point,
    refactorise,
    update_base_point,
    update_schur_complement,
)
from qpkit.backends.active_set.working_set import (
    FACTORISED_COUNT,
    FREE_COUNT,
    FREE_HESSIAN_FACTOR,
    MARGINAL_COUNT,
    NEEDS_CORRECTION,
    NEEDS_REFACTORISATION,
    PIVOT_COUNT,
    PIVOTS_ON_BOUNDS,
    SCHUR_COMPLEMENT,
    SUBPROBLEM_COUNT,
    TRANSFORMED_COUNT,
    USES_PRIMAL_METHOD,
    WorkingSet,
    view_dual_state,
)
from qpkit.jit.decorators import subroutine
from qpkit.linalg.cholesky import append_columns, delete_column
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import add_multiple, copy_vector, dot, fill_vector
from qpkit.optimality.residuals import ROUNDING
from qpkit.problem import LinearParts

_MAX_PIVOTS_PER_VARIABLE = 10  # two or three are usual; more indicate a cycle caused by rounding error
_ROUNDING_LIMIT = 0.5 * ROUNDING  # of the terms of a slope: half of what verification allows
# Slopes below this limit come from the rounding error of G itself, as when the optimum is zero. If they keep
# appearing, no vertex passes verification, whereas the dual method's proximal solution averages them out.
_MARGINAL_LIMIT = 100 * ROUNDING
_MAX_MARGINAL_PIVOTS = 16
_MAX_PASSES = 4  # each starts from a new factor and gradient, which removes the error of their updates


@subroutine()
def _satisfy_equality(linear: LinearParts, signs: Floats, x: Floats) -> bool:
    """Move variables, free ones first, until the equality holds. Returns whether one is then left free."""
    row, lb, ub = linear.rows[0], linear.lb, linear.ub
    residual = linear.rhs[0] - dot(row, x)
    for moves_fixed in range(2):
        for j in range(len(x)):
            if row[j] != 0.0 and lb[j] < ub[j] and (signs[j] != 0.0) == moves_fixed:
                target = x[j] + residual / row[j]
                x[j] = min(max(target, lb[j]), ub[j])
                residual = (target - x[j]) * row[j]
                signs[j] = 0.0 if x[j] == target else 1.0 if x[j] == lb[j] else -1.0
                if not signs[j]:
                    return True
    return False


@subroutine()
def start_primal_method(problem: DenseProblem, working_set: WorkingSet) -> None:
    """Start from `active_signs`, and from the last x if the previous solve used this method.

    Otherwise the signs mean little if G is singular, so each variable starts at its bound nearest zero.
    """
    linear = problem.linear
    lb, ub, row_count = linear.lb, linear.ub, len(linear.rhs)
    counters, signs = working_set.counters, working_set.active_signs[row_count:]
    x = view_dual_state(working_set).x
    starts_at_vertex = not counters[USES_PRIMAL_METHOD] and is_nearly_singular(problem)
    for j in range(len(x)):
        if not counters[USES_PRIMAL_METHOD]:
            x[j] = 0.0
        if starts_at_vertex:
            signs[j] = -1.0 if abs(ub[j]) < abs(lb[j]) else 1.0 if lb[j] > -math.inf else 0.0
        x[j] = lb[j] if signs[j] > 0.0 else ub[j] if signs[j] else min(max(x[j], lb[j]), ub[j])
    fill_vector(working_set.multipliers, 0.0)
    counters[USES_PRIMAL_METHOD] = counters[NEEDS_CORRECTION] = counters[NEEDS_REFACTORISATION] = 1
    counters[PIVOT_COUNT] = counters[SUBPROBLEM_COUNT] = counters[MARGINAL_COUNT] = counters[
        PIVOTS_ON_BOUNDS
    ] = 0
    if row_count and not _satisfy_equality(linear, signs, x):
        counters[SUBPROBLEM_COUNT] = _MAX_PASSES  # the dual method finds a certificate


@subroutine()
def _take_primal_step(problem: DenseProblem, working_set: WorkingSet, x: Floats, target: Floats) -> bool:
    """Move x towards `target`, and fix the variable that blocks it. Returns whether there was one."""
    _, rows, _, _, lb, ub, _ = problem.linear
    counters, free_variables = working_set.counters, working_set.free_variables
    free_count = counters[FREE_COUNT]
    basic_count = 0  # a variable that is alone in the equality moves only by rounding error, and stays free
    for k in range(free_count if len(rows) else 0):
        basic_count += rows[0, free_variables[k]] != 0.0
    length, blocking = 1.0, -1
    for k in range(free_count):
        j = np.uint64(free_variables[k])
        nearest = min(max(target[j], lb[j]), ub[j])
        is_blocked = nearest != target[j] and not (basic_count == 1 and rows[0, j] != 0.0)
        if is_blocked and (nearest - x[j]) / (target[j] - x[j]) <= length:
            length, blocking = (nearest - x[j]) / (target[j] - x[j]), k
    for k in range(free_count):
        j = np.uint64(free_variables[k])
        value = min(max(target[j] if k == blocking else x[j] + length * (target[j] - x[j]), lb[j]), ub[j])
        add_multiple(value - x[j], problem.G[j], working_set.residual)
        x[j] = value
    if blocking < 0:
        return False
    variable = free_variables[blocking]
    working_set.active_signs[len(rows) + variable] = 1.0 if x[variable] == lb[variable] else -1.0
    if free_count == len(x):  # the factor is that of the whole of G, which must not be changed
        counters[NEEDS_REFACTORISATION] = 1
        return True
    R = working_set.matrices[FREE_HESSIAN_FACTOR]
    delete_column(R, free_count, np.int64(blocking), R[:0])  # type: ignore[arg-type]
    for k in range(blocking + 1, free_count):
        free_variables[k - 1] = free_variables[k]
    counters[FREE_COUNT] = free_count - 1
    return True


@subroutine()
def _free_steepest_variable(problem: DenseProblem, working_set: WorkingSet, x: Floats) -> bool:
    """Free the variable whose move alone would reduce the objective most. Returns whether there was one."""
    g, rows, _, _, lb, ub, _ = problem.linear
    signs = working_set.active_signs[len(rows) :]
    counters, free_variables = working_set.counters, working_set.free_variables
    entering, max_gain = -1, 0.0
    for j in range(len(g)):
        slope = signs[j] * working_set.residual[j]
        if slope < -_ROUNDING_LIMIT * abs(g[j]) and lb[j] < ub[j]:
            gain = slope * slope / (problem.G[j, j] or problem.regularisation)
            if gain > max_gain:
                entering, max_gain = j, gain
    if entering < 0:
        return False
    absolute_sum = 0.0
    for j in range(len(g)):
        absolute_sum += abs(problem.G[entering, j] * x[j])
    if abs(working_set.residual[entering]) <= _ROUNDING_LIMIT * absolute_sum:
        return False
    counters[MARGINAL_COUNT] += abs(working_set.residual[entering]) <= _MARGINAL_LIMIT * absolute_sum
    signs[entering] = 0.0
    free_count = counters[FREE_COUNT]
    free_variables[free_count] = entering
    counters[FREE_COUNT] = free_count + 1
    if free_count + 1 == len(g):
        counters[NEEDS_REFACTORISATION] = 1
        return True
    free_hessian = working_set.matrices[SCHUR_COMPLEMENT]
    for k in range(free_count):
        free_hessian[k, free_count] = problem.G[entering, free_variables[k]]
    free_hessian[free_count, free_count] = problem.G[entering, entering] or problem.regularisation
    append_columns(free_hessian, working_set.matrices[FREE_HESSIAN_FACTOR], free_count, free_count + 1)
    return True


@subroutine()
def iterate_primal_method(problem: DenseProblem, working_set: WorkingSet, out: Floats) -> int:
    """Pivot for about n^2 operations, and copy the iterate to `out`.

    Returns UNFINISHED, FAILED, or OPTIMAL if the iterate should be verified. The next call then refines it.
    """
    counters = working_set.counters
    state = view_dual_state(working_set)
    x, gradient = state.x, state.centre  # a measurement between calls overwrites `residual`
    rows = problem.linear.rows
    n = len(x)
    if counters[SUBPROBLEM_COUNT] >= _MAX_PASSES or counters[PIVOT_COUNT] > _MAX_PIVOTS_PER_VARIABLE * n:
        return FAILED
    if counters[MARGINAL_COUNT] > _MAX_MARGINAL_PIVOTS:
        fill_vector(working_set.active_signs[len(rows) :], 0.0)
        return FAILED
    copy_vector(gradient, working_set.residual)
    outcome = UNFINISHED
    row_operation_count = 0
    while outcome == UNFINISHED and row_operation_count < n:
        if counters[NEEDS_REFACTORISATION]:
            refactorise(problem, working_set)
        if counters[NEEDS_CORRECTION]:
            compute_dual_residual(problem, working_set, x)
            counters[NEEDS_CORRECTION] = 0
        counters[PIVOT_COUNT] += 1
        row_operation_count += counters[FREE_COUNT] + 1
        update_base_point(problem, working_set, x)
        counters[TRANSFORMED_COUNT] = counters[FACTORISED_COUNT] = 0
        update_schur_complement(problem, working_set)
        previous_multiplier = working_set.multipliers[0]
        project_base_point(problem, working_set, out)
        if len(rows):
            add_multiple(previous_multiplier - working_set.multipliers[0], rows[0], working_set.residual)
        is_blocked = _take_primal_step(problem, working_set, x, out)
        if not (is_blocked or _free_steepest_variable(problem, working_set, x)):
            counters[SUBPROBLEM_COUNT] += 1
            counters[NEEDS_CORRECTION] = counters[NEEDS_REFACTORISATION] = 1
            outcome = OPTIMAL
    copy_vector(x, out)
    copy_vector(working_set.residual, gradient)
    for j in range(n):
        constraint = len(rows) + j
        working_set.multipliers[constraint] = gradient[j] if working_set.active_signs[constraint] else 0.0
    return outcome
