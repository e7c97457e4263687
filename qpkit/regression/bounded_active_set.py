"""An active-set method for least squares with bounds, which updates a QR factorisation of the free columns.

It is that of Lawson and Hanson (1974), "Solving Least Squares Problems", with the upper bounds of Stark and
Parker (1995), "Bounded-Variable Least-Squares: an Algorithm and Applications". Multiple pricing lets one
product with M' free several variables. A variable starts fixed at the feasible value nearest zero, which need
not be a bound, so distant bounds cause no cancellation.
"""

import math

import numpy as np

from qpkit.jit.buffers import view_buffer
from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.cholesky import delete_column, substitute_backward, substitute_forward
from qpkit.linalg.tiles import multiply_dense
from qpkit.linalg.types import Floats, Indices
from qpkit.linalg.vectors import add_multiple, copy_vector, dot, fill_vector
from qpkit.optimality.tolerance import Tolerance
from qpkit.regression.gram_schmidt import append_column, orthogonalise_vector
from qpkit.regression.workspace import (
    COLUMN_COUNT,
    FREE_COUNT,
    HAS_SCORES,
    IS_STRICT,
    ITERATIONS,
    REFINED_VERSION,
    REFINEMENT_COUNT,
    VERSION,
    Workspace,
    compute_residual,
    measure_iterate,
    view_workspace,
)
from qpkit.solution import HEADER_LENGTH

OPTIMAL, INACCURATE, AT_LIMIT, UNFINISHED = range(4)
"""The outcomes of `run_active_set`."""

_NOISE = 2 * 2.0**-52  # the rounding error of the residual relative to y, and of a score relative to it
# Pricing nominates one candidate from each of this many ranges of columns, since neighbours often correlate.
_MAX_CANDIDATES = 32
_MIN_SCORE_FRACTION = 0.3  # of the best score; freeing worse candidates causes too many deletions
# As the residual shrinks, its rounding errors along Q grow in proportion, and would hide the tiny score of a
# nearly dependent column. They are removed each time it falls to this fraction.
_REORTHOGONALISATION_FRACTION = 0.25
_MAX_REFINEMENTS = 3  # later changes of the free set only fit rounding error
_MAX_STRICT_REFINEMENTS = 6


@subroutine(forceinline=True)
def _compute_score(workspace: Workspace, x: Floats, j: int, correlation: float) -> float:
    """Return the rate of descent per unit of column j, or 0 if a bound blocks that direction."""
    can_move = x[j] < workspace.ub[j] if correlation > 0.0 else x[j] > workspace.lb[j]
    norm = workspace.column_norms[j]
    return abs(correlation) / norm if can_move and norm > 0.0 else 0.0


@subroutine()
def _price_columns(workspace: Workspace, x: Floats, min_score: float, scores: Floats) -> None:
    """Set `scores`, with 0 for free variables and for scores up to `min_score`."""
    multiply_dense(workspace.columns, workspace.residual, scores)
    for j in range(len(x)):
        score = _compute_score(workspace, x, j, scores[j])
        scores[j] = score if score > min_score else 0.0
    for k in range(workspace.counters[FREE_COUNT]):
        scores[workspace.free[k]] = 0.0


@subroutine()
def _nominate_candidates(scores: Floats, candidates: Indices) -> None:
    """Fill `candidates` with the best column of each range, in order of decreasing score."""
    for k in range(len(candidates)):
        best = k * len(scores) // len(candidates)
        for j in range(best + 1, (k + 1) * len(scores) // len(candidates)):
            if scores[j] > scores[best]:
                best = j
        position = k
        while position and scores[candidates[position - 1]] < scores[best]:
            candidates[position] = candidates[position - 1]
            position -= 1
        candidates[position] = best


@subroutine()
def _free_variable(workspace: Workspace, j: int, correlation: float) -> bool:
    """Free variable j, unless its column is dependent or its step opposes the sign of `correlation`."""
    size = workspace.counters[FREE_COUNT]
    if size == len(workspace.free):
        return False
    m = len(workspace.y)
    q = workspace.Q[size, :m]
    copy_vector(workspace.columns[j], q)
    workspace.free[size] = j
    workspace.free_norms[size] = workspace.column_norms[j]
    if not append_column(workspace.Q, workspace.R, q, workspace.free_norms[: size + 1], workspace.scratch):
        return False
    component = dot(q, workspace.residual)
    if not component * math.copysign(1.0, correlation) > 0.0:
        return False
    add_multiple(-component, q, workspace.residual)
    fill_vector(workspace.Q[size, m:], 0.0)
    workspace.Q[size, m] = component
    workspace.counters[FREE_COUNT] += 1
    workspace.counters[VERSION] += 1
    return True


@subroutine()
def _minimise_over_free_variables(workspace: Workspace, x: Floats) -> None:
    """Step towards the minimiser, fixing each variable that reaches a bound, until the step is full."""
    Q, free, lb, ub = workspace.Q, workspace.free, workspace.lb, workspace.ub
    m = len(workspace.y)
    for size in range(workspace.counters[FREE_COUNT], 0, -1):
        step = workspace.scratch[:size]
        for k in range(size):
            step[k] = Q[k, m]
        substitute_backward(workspace.R, step)
        step_length = 1.0
        blocking = -1
        for k in range(size):
            j = free[k]
            distance = (ub[j] if step[k] > 0.0 else lb[j]) - x[j]
            if abs(distance) < step_length * abs(step[k]):
                step_length = distance / step[k]
                blocking = k
        for k in range(size):
            j = free[k]
            x[j] = min(max(x[j] + step_length * step[k], lb[j]), ub[j])
            Q[k, m] *= 1.0 - step_length
        if blocking < 0:
            return
        j = free[blocking]
        x[j] = ub[j] if step[blocking] > 0.0 else lb[j]
        delete_column(workspace.R, size, blocking, Q)
        add_multiple(Q[size - 1, m], Q[size - 1, :m], workspace.residual)
        for k in range(blocking, size - 1):
            free[k] = free[k + 1]
            workspace.free_norms[k] = workspace.free_norms[k + 1]
        workspace.counters[FREE_COUNT] -= 1
        workspace.counters[VERSION] += 1


@subroutine()
def _refine_iterate(workspace: Workspace, x: Floats) -> None:
    """Apply one step of iterative refinement, which removes the errors that the updates have accumulated."""
    counters = workspace.counters
    coefficients = workspace.scratch[: counters[FREE_COUNT]]
    compute_residual(workspace.columns, workspace.y, x, workspace.residual)
    orthogonalise_vector(workspace.Q, workspace.residual, coefficients)
    if counters[IS_STRICT]:
        # Q has rounding errors in rows where the free columns are zero. The seminormal equations avoid them.
        correction = workspace.scratch[len(x) : len(x) + len(coefficients)]
        for k in range(len(correction)):
            correction[k] = dot(workspace.columns[workspace.free[k]], workspace.residual)
        substitute_forward(workspace.R, correction)
        add_multiple(1.0, correction, coefficients)
    for k in range(len(coefficients)):
        workspace.Q[k, len(workspace.y)] = coefficients[k]
    counters[REFINED_VERSION] = counters[VERSION]
    counters[REFINEMENT_COUNT] += 1
    counters[HAS_SCORES] = 0
    _minimise_over_free_variables(workspace, x)


@subroutine()
def _iterate(workspace: Workspace, x: Floats, max_iter: int, max_work: int) -> int:
    """Free variables until none decreases the residual. Return OPTIMAL, AT_LIMIT or UNFINISHED."""
    counters = workspace.counters
    n, m = workspace.columns.shape
    scores = workspace.scratch[n : 2 * n]
    candidates = view_buffer(workspace.scratch, 2 * n, (min(n, _MAX_CANDIDATES),), np.int64)
    noise = 0.0 if counters[IS_STRICT] else _NOISE
    exact_fit_norm = noise * math.sqrt(dot(workspace.y, workspace.y))
    orthogonalised_norm = math.inf
    work = 0
    while work < max_work:
        if not counters[HAS_SCORES]:
            residual_norm = math.sqrt(dot(workspace.residual, workspace.residual))
            if residual_norm < _REORTHOGONALISATION_FRACTION * orthogonalised_norm:
                coefficients = workspace.scratch[: counters[FREE_COUNT]]
                residual_norm = orthogonalise_vector(workspace.Q, workspace.residual, coefficients)
                orthogonalised_norm = residual_norm
            if not residual_norm > exact_fit_norm:
                return OPTIMAL
            _price_columns(workspace, x, noise * residual_norm, scores)
            counters[HAS_SCORES] = 1
            work += m * n
        _nominate_candidates(scores, candidates)
        work += n
        min_score = _MIN_SCORE_FRACTION * scores[candidates[0]]
        if not min_score > 0.0:
            return OPTIMAL
        for j in candidates:
            if scores[j] < min_score:
                break
            scores[j] = 0.0  # a rejected column is not tried again until the free set changes
            correlation = dot(workspace.columns[j], workspace.residual)
            if _compute_score(workspace, x, j, correlation) < min_score:
                continue
            if counters[ITERATIONS] >= max_iter:
                return AT_LIMIT
            if _free_variable(workspace, j, correlation):
                counters[ITERATIONS] += 1
                counters[HAS_SCORES] = 0
                _minimise_over_free_variables(workspace, x)
            work += 4 * m * (counters[FREE_COUNT] + 1)
    return UNFINISHED


@compiled(allocates=False)
def run_active_set(
    buffer: Floats,
    values: Floats,
    absolute_tolerance: float,
    relative_tolerance: float,
    stationarity_tolerance: float,
    max_iter: int,
    max_work: int,
) -> int:
    """Continue the problem in `buffer` for about `max_work` multiplications, and return the outcome.

    Unless that is UNFINISHED, `values` has the packed values of a `Solution`. A `max_work` of 0 only
    measures the x in `values`.
    """
    workspace = view_workspace(buffer)
    counters = workspace.counters
    x = values[HEADER_LENGTH : HEADER_LENGTH + counters[COLUMN_COUNT]]
    tolerance = Tolerance(absolute_tolerance, relative_tolerance, stationarity_tolerance)
    while True:
        outcome = _iterate(workspace, x, max_iter, max_work) if max_work else AT_LIMIT
        if outcome == UNFINISHED:
            return UNFINISHED
        is_refined = counters[REFINED_VERSION] == counters[VERSION]
        if outcome == AT_LIMIT or is_refined or counters[REFINEMENT_COUNT] >= _MAX_REFINEMENTS:
            is_optimal = measure_iterate(workspace, tolerance, values)
            # At a limit, an ill-conditioned problem can pass verification far from its minimiser.
            if outcome == AT_LIMIT or is_optimal:
                return outcome
            if counters[REFINEMENT_COUNT] >= _MAX_STRICT_REFINEMENTS:
                return INACCURATE
            counters[IS_STRICT] = 1
        _refine_iterate(workspace, x)
