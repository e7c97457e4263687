"""The outer iteration of the dual method: a sequence of subproblems, each centred on the previous solution.

Each subproblem starts from the residuals of the original problem. With a well-conditioned G, that is
iterative refinement. Any other G is shifted, which makes it the proximal-point method of Rockafellar (1976),
Monotone operators and the proximal point algorithm.
"""

import math

from qpkit.backends.active_set.dual_method import apply_dual_pivot, load_constraints
from qpkit.backends.active_set.metric import compute_metric
from qpkit.backends.active_set.orthogonal_factors import apply_newton_step, reset_factors
from qpkit.backends.active_set.pivoting import FAILED, GUESSED, UNFINISHED, UPDATED, WARM
from qpkit.backends.active_set.pricing import compute_tightening
from qpkit.backends.active_set.range_space import DenseProblem, compute_dual_residual, is_nearly_singular
from qpkit.backends.active_set.working_set import (
    CANDIDATE_COUNT,
    EXCESS,
    FREE_HESSIAN_FACTOR,
    GENERATION,
    LOADED_COUNT,
    MIN_INFEASIBILITY_COUNT,
    NEEDS_CORRECTION,
    NEEDS_REFACTORISATION,
    PIVOT_COUNT,
    SCHUR_COMPLEMENT,
    SCHUR_COUNT,
    SHIFT,
    SUBPROBLEM_COUNT,
    USES_DUAL_METHOD,
    USES_PRIMAL_METHOD,
    X_SCALE,
    DualState,
    WorkingSet,
    get_sides,
    is_equality,
    view_dual_state,
)
from qpkit.jit.decorators import subroutine
from qpkit.linalg.cholesky import factorise_cholesky
from qpkit.linalg.tiles import multiply_dense
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import copy_vector, dot, fill_vector, max_abs
from qpkit.optimality.residuals import NEGLIGIBLE
from qpkit.optimality.tolerance import Tolerance

MAX_CHEAP_DUAL_VARIABLES = 120
"""The size up to which building the dual method's factors costs only a few block pivots."""
_MAX_SHORT_PATH_FRACTION = 0.25  # this many dual pivots per variable cost about as much as block pivoting
_MAX_WARM_BLOCK_PIVOTS = 4  # a warm start that takes more would be faster with dual pivots
_MAX_SUBPROBLEMS = 32  # iterates that have not converged by then usually diverge along a ray
# The shift is relative to the metric. A large one conditions the subproblem well and a small one converges
# fast, so it is divided by _SHIFT_REDUCTION every _SUBPROBLEMS_PER_SHIFT subproblems.
_INITIAL_SHIFT = 1e-6
_MIN_SHIFT = 1e-11
_SHIFT_REDUCTION = 100
_SUBPROBLEMS_PER_SHIFT = 4
_MIN_PROGRESS = 0.5  # an optimal point is improved only while each subproblem multiplies its excess by this
# Rounding error can make the pivots cycle at a degenerate vertex. So each time that a subproblem has taken
# this many pivots per constraint, the violation that counts as rounding error grows by _NOISE_GROWTH.
_PIVOTS_PER_CONSTRAINT = 2
_NOISE_GROWTH = 30.0
_MAX_NOISE = 1e-2
_NOISY_SUBPROBLEMS = 2  # later subproblems take no violation for rounding error, unless they cycle
_MAX_RAY_CURVATURE = 1e-14  # relative to the diagonal of G, as in `verify_ray`
_MAX_RAY_RATE = 1e-12  # at which a ray may approach a constraint, relative to their norms


@subroutine()
def _factorise_hessian(problem: DenseProblem, working_set: WorkingSet, state: DualState) -> None:
    """Compute the factors for an empty working set, with a larger shift if G is indefinite by rounding."""
    n = len(state.x)
    shifted, R = working_set.matrices[SCHUR_COMPLEMENT], working_set.matrices[FREE_HESSIAN_FACTOR]
    if state.scalars[SHIFT] and not state.metric[0]:
        compute_metric(problem, working_set, state)
    while 0.0 < state.scalars[SHIFT] < 1.0:
        for j in range(n):
            copy_vector(problem.G[j, j:], shifted[j, j:])
            shifted[j, j] += state.scalars[SHIFT] * state.metric[j]
        if not factorise_cholesky(shifted, R, n):
            break
        state.scalars[SHIFT] *= 10
    reset_factors(R if state.scalars[SHIFT] else problem.R, working_set, state)
    fill_vector(state.redundant_generations, -1)
    counters = working_set.counters
    counters[NEEDS_REFACTORISATION] = counters[LOADED_COUNT] = counters[GENERATION] = 0


@subroutine()
def prefers_dual_method(problem: DenseProblem) -> bool:
    """Return whether to skip block pivots, which lose a good working set if G is nearly singular."""
    return len(problem.G) <= MAX_CHEAP_DUAL_VARIABLES and is_nearly_singular(problem)


@subroutine()
def has_short_dual_path(problem: DenseProblem, working_set: WorkingSet) -> bool:
    """Return whether to abandon block pivots after the first, which found a few violated rows.

    The dual method takes a pivot or two for each, whereas block pivots overshoot if G is nearly singular.
    """
    violated_count = working_set.counters[MIN_INFEASIBILITY_COUNT]
    has_few = violated_count <= _MAX_SHORT_PATH_FRACTION * len(problem.G)
    has_rows = max_abs(working_set.active_signs[: problem.linear.inequalities]) > 0.0
    return has_few and has_rows and not problem.regularisation and is_nearly_singular(problem)


@subroutine()
def start_dual_method(problem: DenseProblem, working_set: WorkingSet, start: int) -> None:
    """Start from `active_signs`. If the previous solve used the dual method, its x is the first centre."""
    linear = problem.linear
    counters = working_set.counters
    state = view_dual_state(working_set)
    if start != WARM:
        counters[NEEDS_REFACTORISATION] = 1
        if not counters[USES_DUAL_METHOD]:  # otherwise the last metric is good enough to start with
            state.metric[0] = 0.0
        state.scalars[SHIFT] = _INITIAL_SHIFT if is_nearly_singular(problem) else 0.0
    for j in range(len(state.x)):
        state.x[j] = min(max(state.x[j] if counters[USES_DUAL_METHOD] else 0.0, linear.lb[j]), linear.ub[j])
    if counters[NEEDS_REFACTORISATION]:
        counters[SCHUR_COUNT] = 0
    for k in range(counters[SCHUR_COUNT]):
        constraint = working_set.schur_constraints[k]
        state.signs[k] = 0.0 if is_equality(linear, constraint) else working_set.active_signs[constraint]
        if state.signs[k] * state.multipliers[k] < 0.0:  # it was an equality
            state.multipliers[k] = 0.0
    counters[USES_DUAL_METHOD] = counters[NEEDS_CORRECTION] = 1
    counters[SUBPROBLEM_COUNT] = counters[USES_PRIMAL_METHOD] = 0
    state.scalars[EXCESS] = math.inf


@subroutine()
def select_next_start(working_set: WorkingSet, inequality_count: int, warm_iterations: int) -> int:
    """Return how to start a problem with the same matrices as the last, but possibly a distant solution.

    `warm_iterations` is the last iteration count, or zero after a cold start. Changes of rows are cheapest
    with the updates of the dual method, and changes of bounds with block pivots, which eliminate variables.
    """
    counters = working_set.counters
    state = view_dual_state(working_set)
    has_active_rows = max_abs(working_set.active_signs[:inequality_count]) > 0.0
    if counters[USES_DUAL_METHOD]:
        return WARM if has_active_rows or state.scalars[SHIFT] else GUESSED
    if not has_active_rows or warm_iterations <= _MAX_WARM_BLOCK_PIVOTS:
        return WARM
    counters[USES_DUAL_METHOD] = 1
    state.metric[0] = 0.0
    fill_vector(state.x, 0.0)
    return UPDATED


@subroutine()
def scatter_multipliers(working_set: WorkingSet) -> None:
    """Copy the dual method's multipliers to `working_set.multipliers`."""
    state = view_dual_state(working_set)
    fill_vector(working_set.multipliers, 0.0)
    for k in range(working_set.counters[SCHUR_COUNT]):
        working_set.multipliers[working_set.schur_constraints[k]] = state.multipliers[k]


@subroutine()
def iterate_dual_method(problem: DenseProblem, working_set: WorkingSet, tolerance: Tolerance) -> int:
    """Run one iteration. Returns UNFINISHED, FAILED, INFEASIBLE, or OPTIMAL if the subproblem is solved."""
    linear = problem.linear
    counters = working_set.counters
    state = view_dual_state(working_set)
    if counters[NEEDS_CORRECTION]:
        if counters[NEEDS_REFACTORISATION]:
            _factorise_hessian(problem, working_set, state)
        if not load_constraints(linear, working_set, state):
            return UNFINISHED
        copy_vector(state.x, state.centre)
        scatter_multipliers(working_set)
        compute_dual_residual(problem, working_set, state.x)
        apply_newton_step(linear, working_set, state)
        state.scalars[X_SCALE] = max_abs(state.centre)
        counters[NEEDS_CORRECTION] = counters[PIVOT_COUNT] = counters[CANDIDATE_COUNT] = 0
        counters[GENERATION] += 1
    noise = NEGLIGIBLE if counters[SUBPROBLEM_COUNT] < _NOISY_SUBPROBLEMS else 0.0
    period = _PIVOTS_PER_CONSTRAINT * len(working_set.active_signs)
    if counters[PIVOT_COUNT] > period:
        noise = NEGLIGIBLE * _NOISE_GROWTH ** float(counters[PIVOT_COUNT] // period - 1)
        if noise > _MAX_NOISE:
            return FAILED
    outcome = apply_dual_pivot(linear, working_set, state, tolerance, noise)
    counters[PIVOT_COUNT] += outcome == UNFINISHED
    return outcome


@subroutine()
def is_worth_measuring(working_set: WorkingSet) -> bool:
    """Return False after a first subproblem whose pivots or shift leave errors that the second removes."""
    counters = working_set.counters
    shift = view_dual_state(working_set).scalars[SHIFT]
    return counters[SUBPROBLEM_COUNT] > 0 or not (counters[PIVOT_COUNT] or shift)


@subroutine()
def has_converged(working_set: WorkingSet, tolerance: Tolerance, excess: float) -> bool:
    """Return whether to accept an optimal point. Its error is `excess` times a large condition number."""
    scalars = view_dual_state(working_set).scalars
    previous_excess, scalars[EXCESS] = scalars[EXCESS], excess
    return (
        excess <= compute_tightening(max(tolerance.absolute, tolerance.relative))
        or excess > _MIN_PROGRESS * previous_excess
        or working_set.counters[SUBPROBLEM_COUNT] + 1 >= _MAX_SUBPROBLEMS
    )


@subroutine()
def _is_ray(problem: DenseProblem, working_set: WorkingSet, step: Floats) -> bool:
    """Return whether the objective appears to decrease without bound along `step`."""
    linear = problem.linear
    row_count = len(linear.rhs)
    multiply_dense(problem.G, step, working_set.residual)
    diagonal_curvature = 0.0
    for j in range(len(step)):
        diagonal_curvature += abs(problem.G[j, j]) * step[j] ** 2
    if dot(step, working_set.residual) > _MAX_RAY_CURVATURE * diagonal_curvature:
        return False
    max_rate = _MAX_RAY_RATE * max_abs(step)
    for constraint in range(row_count + len(step)):
        j = constraint - row_count
        rate = dot(linear.rows[constraint], step) if j < 0 else step[j]
        lower, upper = get_sides(linear, constraint)
        norm = max_abs(linear.rows[constraint]) if j < 0 else 1.0
        if abs(rate) > max_rate * norm and math.isfinite(lower if rate < 0.0 else upper):
            return False
    return dot(linear.g, step) < -max_rate * max_abs(linear.g)


@subroutine()
def start_next_subproblem(problem: DenseProblem, working_set: WorkingSet) -> int:
    """Returns UNFINISHED, or FAILED if more subproblems are of no use. `centre` is then a possible ray."""
    counters = working_set.counters
    state = view_dual_state(working_set)
    counters[SUBPROBLEM_COUNT] += 1
    counters[NEEDS_CORRECTION] = 1
    shift = state.scalars[SHIFT]
    step = state.centre
    for j in range(len(step)):
        step[j] = state.x[j] - step[j]
    if counters[SUBPROBLEM_COUNT] >= _MAX_SUBPROBLEMS or not max_abs(step) < math.inf:
        return FAILED
    if shift and counters[SUBPROBLEM_COUNT] > 1 and _is_ray(problem, working_set, step):
        return FAILED
    if counters[SUBPROBLEM_COUNT] % _SUBPROBLEMS_PER_SHIFT == 0 and not 0.0 < shift <= _MIN_SHIFT:
        state.scalars[SHIFT] = (shift or _INITIAL_SHIFT) / _SHIFT_REDUCTION
        state.metric[0] = 0.0
        counters[NEEDS_REFACTORISATION] = 1
    return UNFINISHED
