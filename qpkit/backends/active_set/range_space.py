"""The range-space (Schur complement) method for the equality-constrained QP of a working set.

See Nocedal and Wright, Numerical Optimization, section 16.2. With R'R = G on the free variables, each Schur
constraint with normal a has a column R^-T a in V, and the multipliers solve a system with matrix V'V. As in
DAQP, that matrix is factorised by Cholesky and updated, which is fast but squares the condition number of V.
"""

import math
from typing import NamedTuple

import numpy as np

from qpkit.backends.active_set.working_set import (
    FACTORISED_COUNT,
    FREE_COUNT,
    FREE_HESSIAN_FACTOR,
    HAS_INVERSE_CACHE,
    INVERSE_CACHE,
    NEEDS_REFACTORISATION,
    PIVOTS_ON_BOUNDS,
    SCHUR_COMPLEMENT,
    SCHUR_COUNT,
    SCHUR_FACTOR,
    TRANSFORMED_COUNT,
    TRANSFORMED_NORMALS,
    WorkingSet,
    get_active_rhs,
)
from qpkit.jit.decorators import subroutine
from qpkit.linalg.cholesky import (
    append_columns,
    factorise_cholesky,
    solve_transposed,
    substitute_backward,
    substitute_forward,
)
from qpkit.linalg.tiles import add_combination, extend_gram, multiply_dense
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import add_multiple, copy_vector, dot, fill_vector, max_abs
from qpkit.problem import LinearParts

# Relative to the largest entry of g and of G's diagonal. Small enough to leave the optimal vertex of a linear
# program unchanged; iterative refinement removes its effect on the multipliers.
_RELATIVE_REGULARISATION = 1e-6
_MIN_RELATIVE_PIVOT = 2e-9  # relative to its diagonal entry; just above that of a regularised pivot
# Up to this fraction of active variables, a re-solve is faster with cached columns of V than by fixing.
MAX_CACHED_BOUND_FRACTION = 0.4


class DenseProblem(NamedTuple):
    """A QP with dense matrices."""

    G: Floats
    R: Floats  # the Cholesky factor of the whole of G
    linear: LinearParts
    regularisation: float  # replaces each zero on the diagonal of G; zero if there is none


@subroutine()
def compute_regularisation(G: Floats, g: Floats) -> float:
    """Return the value of `DenseProblem.regularisation`."""
    min_diagonal = math.inf
    max_diagonal = 0.0
    for j in range(len(g)):
        min_diagonal = min(min_diagonal, G[j, j])
        max_diagonal = max(max_diagonal, G[j, j])
    return 0.0 if min_diagonal > 0.0 else _RELATIVE_REGULARISATION * (max(max_abs(g), max_diagonal) or 1.0)


@subroutine()
def is_nearly_singular(problem: DenseProblem) -> bool:
    """Return whether a Cholesky pivot of G is so small that solves with its factor are unreliable."""
    small_count = 0
    for j in range(len(problem.G)):
        small_count += not problem.R[j, j] ** 2 > _MIN_RELATIVE_PIVOT * problem.G[j, j] > 0.0
    return small_count > 0


@subroutine(forceinline=True)
def _get_hessian_factor(problem: DenseProblem, working_set: WorkingSet) -> tuple[Floats]:
    """Return the factor of G on the free variables, in a tuple because a subroutine cannot return a view."""
    is_unchanged = working_set.counters[FREE_COUNT] == len(problem.G) and not problem.regularisation
    return (problem.R if is_unchanged else working_set.matrices[FREE_HESSIAN_FACTOR],)


@subroutine()
def refactorise(problem: DenseProblem, working_set: WorkingSet) -> bool:
    """Fix every variable at an active bound and factorise G on the others, unless a re-solve has few.

    Returns False if more than n + 1 rows are active, which the workspace cannot store.
    """
    n = len(problem.G)
    row_count = len(problem.linear.rhs)
    counters = working_set.counters
    free_variables = working_set.free_variables
    counters[TRANSFORMED_COUNT] = counters[FACTORISED_COUNT] = 0
    free_count = 0
    for j in range(n):
        free_variables[free_count] = j
        free_count += working_set.active_signs[row_count + j] == 0.0
    schur_count = 0
    for position in range(row_count):
        i = row_count - 1 - position  # equalities come first, so that their part of the factor outlasts drops
        if working_set.active_signs[i] != 0.0:
            if schur_count > n:
                return False
            working_set.schur_constraints[schur_count] = i
            schur_count += 1
    if counters[PIVOTS_ON_BOUNDS] and n - free_count + schur_count <= MAX_CACHED_BOUND_FRACTION * n:
        free_count = n
        for j in range(n):
            free_variables[j] = j
            working_set.schur_constraints[schur_count] = row_count + j
            schur_count += working_set.active_signs[row_count + j] != 0.0
    if free_count < n or problem.regularisation:
        counters[HAS_INVERSE_CACHE] = 0
        free_hessian = working_set.matrices[SCHUR_COMPLEMENT]  # out of date, so usable as scratch space
        for i in range(free_count):
            source = problem.G[free_variables[i]]
            target = free_hessian[i, i:]
            columns = free_variables[i:]
            for k in range(free_count - i):
                target[k] = source[np.uint64(columns[k])]
            target[0] = target[0] if target[0] > 0.0 else problem.regularisation
        factorise_cholesky(free_hessian, working_set.matrices[FREE_HESSIAN_FACTOR], free_count)
    counters[FREE_COUNT] = free_count
    counters[SCHUR_COUNT] = schur_count
    counters[NEEDS_REFACTORISATION] = 0
    return True


@subroutine()
def compute_dual_residual(problem: DenseProblem, working_set: WorkingSet, x: Floats) -> None:
    """Set `residual` to Gx + g minus the multiplier terms of the Schur constraints."""
    linear = problem.linear
    residual = working_set.residual
    multiply_dense(problem.G, x, residual)
    add_multiple(1.0, linear.g, residual)
    for k in range(working_set.counters[SCHUR_COUNT]):
        constraint = working_set.schur_constraints[k]
        multiplier = working_set.multipliers[constraint]
        if constraint >= len(linear.rhs):
            residual[constraint - len(linear.rhs)] -= multiplier
        elif multiplier != 0.0:
            add_multiple(-multiplier, linear.rows[constraint], residual)


@subroutine()
def update_base_point(problem: DenseProblem, working_set: WorkingSet, x: Floats) -> None:
    """Set `base_point` to x plus the Newton step for `residual` in the free variables."""
    free_count = working_set.counters[FREE_COUNT]
    R = _get_hessian_factor(problem, working_set)[0]
    step = working_set.scratch[:free_count]
    for k in range(free_count):
        step[k] = working_set.residual[np.uint64(working_set.free_variables[k])]
    substitute_forward(R, step)
    substitute_backward(R, step)
    copy_vector(x, working_set.base_point)
    for k in range(free_count):
        working_set.base_point[np.uint64(working_set.free_variables[k])] -= step[k]


@subroutine()
def reset_base_point(problem: DenseProblem, working_set: WorkingSet, x: Floats) -> None:
    """Compute `base_point` from the bounds of the fixed variables, with zero multipliers. Overwrites x."""
    linear = problem.linear
    row_count = len(linear.rhs)
    fill_vector(x, 0.0)
    copy_vector(linear.g, working_set.residual)
    if working_set.counters[FREE_COUNT] < len(x):
        for j in range(len(x)):
            x[j] = get_active_rhs(linear, row_count + j, working_set.active_signs[row_count + j])
        for k in range(working_set.counters[FREE_COUNT]):
            x[working_set.free_variables[k]] = 0.0
        add_combination(problem.G, np.int64(0), x, working_set.residual)  # type: ignore[arg-type]
    update_base_point(problem, working_set, x)


@subroutine()
def _copy_cached_columns(problem: DenseProblem, working_set: WorkingSet, start: int, stop: int) -> int:
    """Fill the columns of V from `start` up to the first row, or to `stop`. Returns where that ended."""
    n = len(problem.G)
    cache, V = working_set.matrices[INVERSE_CACHE], working_set.matrices[TRANSFORMED_NORMALS]
    for i in range(0 if working_set.counters[HAS_INVERSE_CACHE] else n):
        cache[i, i] = 0.0
    working_set.counters[HAS_INVERSE_CACHE] = 1
    for k in range(start, stop):
        j = working_set.schur_constraints[k] - len(problem.linear.rhs)
        if j < 0:
            return k
        column = cache[j, :n]
        if column[j] == 0.0:
            fill_vector(column, 0.0)
            column[j] = 1.0
            substitute_forward(problem.R, column)
        for i in range(n):
            V[i, np.uint64(k)] = column[i]
    return stop


@subroutine()
def update_schur_complement(problem: DenseProblem, working_set: WorkingSet) -> None:
    """Extend V, V'V and its factor to the Schur constraints added since the last call."""
    counters = working_set.counters
    row_count = len(problem.linear.rhs)
    free_count = counters[FREE_COUNT]
    start, stop = counters[TRANSFORMED_COUNT], counters[SCHUR_COUNT]
    V = working_set.matrices[TRANSFORMED_NORMALS]
    schur_complement = working_set.matrices[SCHUR_COMPLEMENT]
    factor = working_set.matrices[SCHUR_FACTOR]
    uncached = start
    if counters[PIVOTS_ON_BOUNDS] and free_count == len(problem.G) and not problem.regularisation:
        uncached = _copy_cached_columns(problem, working_set, start, stop)
    for k in range(uncached, stop):
        constraint = working_set.schur_constraints[k]
        if constraint < row_count:
            row = problem.linear.rows[constraint]
            for i in range(free_count):
                V[i, np.uint64(k)] = row[np.uint64(working_set.free_variables[i])]
        else:
            for i in range(free_count):
                V[i, np.uint64(k)] = working_set.free_variables[i] == constraint - row_count
    if uncached < stop:
        solve_transposed(_get_hessian_factor(problem, working_set)[0], free_count, V, (uncached, stop))
    if start < stop:
        extend_gram(V, free_count, (start, stop), schur_complement)
    factorised_count = counters[FACTORISED_COUNT]
    if 2 * factorised_count < stop:  # the leading half is only an eighth of the work
        factorise_cholesky(schur_complement, factor, stop)
    elif factorised_count < stop:
        append_columns(schur_complement, factor, factorised_count, stop)
    counters[TRANSFORMED_COUNT] = counters[FACTORISED_COUNT] = stop


@subroutine()
def remove_schur_constraint(working_set: WorkingSet, k: int) -> None:
    """Overwrite Schur constraint k with the last one, in V and V'V too. The factor stays valid up to k."""
    counters = working_set.counters
    last = counters[SCHUR_COUNT] - 1
    V = working_set.matrices[TRANSFORMED_NORMALS]
    schur_complement = working_set.matrices[SCHUR_COMPLEMENT]
    target, source = np.uint64(k), np.uint64(last)
    working_set.schur_constraints[k] = working_set.schur_constraints[last]
    for i in range(counters[FREE_COUNT]):
        V[i, target] = V[i, source]
    for i in range(k):
        schur_complement[i, target] = schur_complement[i, source]
    for i in range(k + 1, last):
        schur_complement[target, np.uint64(i)] = schur_complement[np.uint64(i), source]
    schur_complement[k, k] = schur_complement[last, last]
    counters[SCHUR_COUNT] = counters[TRANSFORMED_COUNT] = last
    counters[FACTORISED_COUNT] = min(counters[FACTORISED_COUNT], k)


@subroutine(forceinline=True)
def compute_primal_residual(linear: LinearParts, working_set: WorkingSet, x: Floats, out: Floats) -> None:
    """Set out[k] to rhs - a'x for each of the first len(out) Schur constraints."""
    row_count = len(linear.rhs)
    for k in range(len(out)):
        constraint = working_set.schur_constraints[k]
        value = dot(linear.rows[constraint], x) if constraint < row_count else x[constraint - row_count]
        out[k] = get_active_rhs(linear, constraint, working_set.active_signs[constraint]) - value


@subroutine()
def project_base_point(problem: DenseProblem, working_set: WorkingSet, x: Floats) -> None:
    """Set x to the projection of `base_point` on the Schur constraints, and increment their multipliers."""
    linear = problem.linear
    row_count = len(linear.rhs)
    free_count = working_set.counters[FREE_COUNT]
    schur_count = working_set.counters[SCHUR_COUNT]
    dual_step = working_set.scratch[:schur_count]
    primal_step = working_set.scratch[schur_count : schur_count + free_count]
    copy_vector(working_set.base_point, x)
    if not schur_count:
        return
    compute_primal_residual(linear, working_set, x, dual_step)
    substitute_forward(working_set.matrices[SCHUR_FACTOR], dual_step)
    substitute_backward(working_set.matrices[SCHUR_FACTOR], dual_step)
    multiply_dense(working_set.matrices[TRANSFORMED_NORMALS], dual_step, primal_step)
    substitute_backward(_get_hessian_factor(problem, working_set)[0], primal_step)
    for k in range(free_count):
        x[np.uint64(working_set.free_variables[k])] += primal_step[k]
    for k in range(schur_count):
        constraint = working_set.schur_constraints[k]
        working_set.multipliers[constraint] += dual_step[k]
        if constraint >= row_count:  # an active bound holds exactly
            x[constraint - row_count] = get_active_rhs(
                linear, constraint, working_set.active_signs[constraint]
            )


@subroutine()
def compute_fixed_multipliers(problem: DenseProblem, working_set: WorkingSet, x: Floats) -> None:
    """Set the multiplier of each fixed variable to its entry of the dual residual."""
    compute_dual_residual(problem, working_set, x)
    bound_multipliers = working_set.multipliers[len(problem.linear.rhs) :]
    for k in range(working_set.counters[FREE_COUNT]):
        j = working_set.free_variables[k]
        working_set.residual[j] = bound_multipliers[j]
    copy_vector(working_set.residual, bound_multipliers)
