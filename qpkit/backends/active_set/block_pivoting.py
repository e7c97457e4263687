"""The active-set solve of a dense QP, in one compiled call.

Each iteration of block principal pivoting solves the equality-constrained QP of the working set
(`range_space`) and then changes the working set (`pivoting`). If that stalls or is too inaccurate, the dual
method (`proximal`) continues, after `primal_method` if that applies. The call ends with the same
measurement that verifies every backend.
"""

import numpy as np

from qpkit.backends.active_set.orthogonal_factors import place_on_active_bounds
from qpkit.backends.active_set.pivoting import (
    COLD,
    FAILED,
    GUESSED,
    INFEASIBLE,
    OPTIMAL,
    RESUMED,
    UNFINISHED,
    apply_block_pivot,
    initialise_working_set,
    restore_best_working_set,
)
from qpkit.backends.active_set.primal_method import iterate_primal_method, start_primal_method
from qpkit.backends.active_set.proximal import (
    has_converged,
    has_short_dual_path,
    is_worth_measuring,
    iterate_dual_method,
    prefers_dual_method,
    scatter_multipliers,
    start_dual_method,
    start_next_subproblem,
)
from qpkit.backends.active_set.range_space import (
    DenseProblem,
    compute_dual_residual,
    compute_fixed_multipliers,
    compute_regularisation,
    project_base_point,
    refactorise,
    reset_base_point,
    update_base_point,
    update_schur_complement,
)
from qpkit.backends.active_set.working_set import (
    FREE_COUNT,
    NEEDS_REFACTORISATION,
    USES_DUAL_METHOD,
    USES_PRIMAL_METHOD,
    WorkingSet,
    is_equality,
    view_dual_state,
    view_working_set,
)
from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import multiply_magnitudes
from qpkit.linalg.tiles import multiply_dense
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import copy_vector, fill_vector
from qpkit.optimality.packed import split_row_multipliers, view_linear_parts, view_point
from qpkit.optimality.residuals import (
    HessianTerms,
    Point,
    drop_negligible_entries,
    measure_optimality_in_workspace,
)
from qpkit.optimality.tolerance import Tolerance
from qpkit.problem import LinearParts
from qpkit.solution import EXCESS_INDEX, HEADER_LENGTH

OUTCOME_RADIX = 4  # an integer result is cheaper to return to Python than a tuple
_MAX_REFINEMENT_STEPS = 3  # a factor that needs more is too inaccurate, and the dual method takes over


@subroutine(forceinline=True)
def _get_valid_multiplier(linear: LinearParts, working_set: WorkingSet, constraint: int) -> float:
    multiplier = working_set.multipliers[constraint]
    has_wrong_sign = (multiplier != 0.0) & (multiplier * working_set.active_signs[constraint] <= 0.0)
    return 0.0 if has_wrong_sign and not is_equality(linear, constraint) else multiplier


@subroutine()
def _write_multipliers(linear: LinearParts, working_set: WorkingSet, point: Point) -> None:
    """Copy the multipliers to `point`, with zero for those of the wrong sign."""
    x, z, lam_lb, lam_ub = point
    for i in range(len(z)):
        z[i] = _get_valid_multiplier(linear, working_set, i)
    for j in range(len(x)):
        multiplier = _get_valid_multiplier(linear, working_set, len(z) + j)
        lam_lb[j] = multiplier if multiplier > 0.0 else 0.0
        lam_ub[j] = -multiplier if multiplier < 0.0 else 0.0


@subroutine()
def _measure_point(
    problem: DenseProblem, working_set: WorkingSet, tolerance: Tolerance, values: Floats, is_refined: bool
) -> bool:
    """Write the measurement of the point in `values`. Returns whether it is optimal.

    Unless `is_refined`, `row_products` must be those of the point.
    """
    n = len(problem.G)
    point = view_point(values, n, len(problem.linear.rhs))
    hessian_terms = HessianTerms(
        working_set.residual, working_set.violations[:n], working_set.base_point, True
    )
    multiply_dense(problem.G, point.x, hessian_terms.product)
    for j in range(n):
        hessian_terms.diagonal[j] = problem.G[j, j]
        hessian_terms.magnitude[j] = 0.0
    if is_refined:  # the first measurement saves this product; omitting it only tightens the tolerance
        multiply_magnitudes(problem.G, point.x, hessian_terms.magnitude)
        multiply_dense(problem.linear.rows, point.x, working_set.row_products)
    measurement = measure_optimality_in_workspace(
        working_set.scratch, problem.linear, point, hessian_terms, tolerance, True
    )
    for k in range(HEADER_LENGTH):
        values[k] = measurement[k]
    return measurement.excess <= 1.0


@subroutine()
def _verify_iterate(
    problem: DenseProblem, working_set: WorkingSet, tolerance: Tolerance, values: Floats, is_refined: bool
) -> bool:
    """Return whether the x in `values` is optimal, as it is or without its negligible entries."""
    point = view_point(values, len(problem.G), len(problem.linear.rhs))
    _write_multipliers(problem.linear, working_set, point)
    if _measure_point(problem, working_set, tolerance, values, is_refined):
        return True
    if not (is_refined and tolerance.relative):
        return False
    original_x = view_dual_state(working_set).normal
    copy_vector(point.x, original_x)
    if drop_negligible_entries(point) and _measure_point(problem, working_set, tolerance, values, is_refined):
        return True
    copy_vector(original_x, point.x)
    return False


@subroutine()
def _iterate_block_pivoting(
    problem: DenseProblem, working_set: WorkingSet, tolerance: Tolerance, values: Floats, is_first: bool
) -> int:
    """Run one iteration, the first of this call if `is_first`. Returns OPTIMAL, FAILED or UNFINISHED."""
    n = len(problem.G)
    x = values[HEADER_LENGTH : HEADER_LENGTH + n]
    needs_refactorisation = working_set.counters[NEEDS_REFACTORISATION]
    if needs_refactorisation and not refactorise(problem, working_set):
        return FAILED
    if needs_refactorisation or is_first:
        reset_base_point(problem, working_set, x)
    update_schur_complement(problem, working_set)
    fill_vector(working_set.multipliers, 0.0)
    for refinement_step in range(1 + _MAX_REFINEMENT_STEPS):
        if refinement_step:
            compute_dual_residual(problem, working_set, x)
            update_base_point(problem, working_set, x)
        project_base_point(problem, working_set, x)
        if working_set.counters[FREE_COUNT] < n:
            compute_fixed_multipliers(problem, working_set, x)
        outcome = OPTIMAL if refinement_step else apply_block_pivot(problem.linear, working_set, x, tolerance)
        if outcome != OPTIMAL or _verify_iterate(
            problem, working_set, tolerance, values, refinement_step > 0
        ):
            return outcome
    return FAILED


@subroutine()
def _iterate_and_verify_primal(
    problem: DenseProblem, working_set: WorkingSet, tolerance: Tolerance, values: Floats
) -> int:
    """Run one iteration of the primal method. Returns OPTIMAL, FAILED or UNFINISHED."""
    outcome = iterate_primal_method(problem, working_set, values[HEADER_LENGTH:][: len(problem.G)])
    if outcome != OPTIMAL or _verify_iterate(problem, working_set, tolerance, values, np.bool_(True)):  # type: ignore[arg-type]
        return outcome
    return UNFINISHED


@subroutine()
def _export_dual_iterate(linear: LinearParts, working_set: WorkingSet, x: Floats) -> None:
    copy_vector(view_dual_state(working_set).x, x)
    place_on_active_bounds(linear, working_set, x)
    scatter_multipliers(working_set)


@subroutine()
def _report_last_iterate(
    problem: DenseProblem, working_set: WorkingSet, tolerance: Tolerance, values: Floats, outcome: int
) -> None:
    """Write the iterate, projected on the bounds, to `values`. After FAILED, `multipliers` gets the ray."""
    linear = problem.linear
    point = view_point(values, len(problem.G), len(linear.rhs))
    if working_set.counters[USES_DUAL_METHOD]:
        copy_vector(view_dual_state(working_set).x, point.x)
        if outcome != INFEASIBLE:
            scatter_multipliers(working_set)
    for j in range(len(point.x)):
        point.x[j] = min(max(0.0 if np.isnan(point.x[j]) else point.x[j], linear.lb[j]), linear.ub[j])
    _write_multipliers(linear, working_set, point)
    _measure_point(problem, working_set, tolerance, values, np.bool_(True))  # type: ignore[arg-type]
    if outcome == FAILED:
        copy_vector(view_dual_state(working_set).centre, working_set.multipliers)


@compiled(allocates=False)
def run_block_pivoting(
    hessian_and_factor: Floats,
    rows: Floats,
    vectors: Floats,
    inequality_count: int,
    absolute_tolerance: float,
    relative_tolerance: float,
    start: int,
    max_iterations: int,
    workspace: Floats,
    values: Floats,
) -> int:
    """Run up to `max_iterations` on the arrays of a dense `QP`, and fill the `values` of a `Solution`.

    `start` is COLD, GUESSED, WARM, UPDATED or RESUMED. Returns OUTCOME_RADIX * iterations + outcome, where
    the outcome is OPTIMAL, FAILED, UNFINISHED or INFEASIBLE. Splitting a solve into RESUMED calls does not
    change its iterates. The workspace's `multipliers` hold an unverified certificate after INFEASIBLE, and
    start with a possible ray after FAILED.
    """
    row_count, n = rows.shape
    linear = view_linear_parts(rows, vectors, inequality_count)
    G, R = hessian_and_factor[0], hessian_and_factor[1]
    problem = DenseProblem(G, R, linear, compute_regularisation(G, linear.g))
    working_set = view_working_set(workspace, n, row_count)
    counters = working_set.counters
    point = view_point(values, n, row_count)
    tolerance = Tolerance(absolute_tolerance, relative_tolerance, 0.0)
    if start != RESUMED:
        initialise_working_set(linear, working_set, start)
        if counters[USES_DUAL_METHOD] or (start == GUESSED and prefers_dual_method(problem)):
            start_dual_method(problem, working_set, start)
        elif counters[USES_PRIMAL_METHOD]:
            start_primal_method(problem, working_set)
    if not max_iterations:
        fill_vector(point.x, 0.0)
        fill_vector(working_set.multipliers, 0.0)
    outcome = UNFINISHED
    iterations = 0
    while outcome == UNFINISHED and iterations < max_iterations:
        iterations += 1
        if not counters[USES_DUAL_METHOD]:
            if counters[USES_PRIMAL_METHOD]:
                outcome = _iterate_and_verify_primal(problem, working_set, tolerance, values)
            else:
                outcome = _iterate_block_pivoting(problem, working_set, tolerance, values, iterations == 1)
                is_first = outcome == UNFINISHED and iterations == 1 and start == COLD
                if is_first and has_short_dual_path(problem, working_set):
                    restore_best_working_set(linear, working_set)
                    outcome = FAILED
            if outcome == FAILED:
                if inequality_count or row_count > 1 or counters[USES_PRIMAL_METHOD]:
                    start_dual_method(problem, working_set, np.int64(COLD))  # type: ignore[arg-type]
                else:
                    start_primal_method(problem, working_set)
                outcome = UNFINISHED
            continue
        outcome = iterate_dual_method(problem, working_set, tolerance)
        if outcome == OPTIMAL:
            if is_worth_measuring(working_set):
                _export_dual_iterate(linear, working_set, point.x)
                is_optimal = _verify_iterate(problem, working_set, tolerance, values, np.bool_(True))  # type: ignore[arg-type]
                if is_optimal and has_converged(working_set, tolerance, values[EXCESS_INDEX]):
                    break
            outcome = start_next_subproblem(problem, working_set)
    if outcome != OPTIMAL:
        _report_last_iterate(problem, working_set, tolerance, values, outcome)
    split_row_multipliers(point, values)
    return OUTCOME_RADIX * iterations + outcome
