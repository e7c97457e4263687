"""Block coordinate descent with shrinking, one sample at a time.

The method is LIBLINEAR's: Keerthi, Sundararajan, Chang, Hsieh and Lin (2008), "A sequential dual method for
large scale multi-class linear SVMs". Costs are counted in matrix entries visited.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import add_row, dot_row, get_row_span
from qpkit.linalg.types import Floats, Indices, Rows
from svm.training.crammer_singer.iterate import Iterate
from svm.training.crammer_singer.projection import project_onto_simplex

_OVER_RELAXATION = 1.3  # longer steps, as in SOR, need fewer sweeps
_REDUCTION = 0.1  # of the violation in one iteration, after which the shrunk variables are tested again
_SHRINKING_MARGIN = 0.3  # of the violation; a variable that is held at its bound by more is shrunk
_MAX_ITERATION_SWEEPS = 3  # an iteration costs at most so many sweeps of all variables
_VISIT_COST = 40  # of a variable, besides its row of X
_ITERATION_OVERHEAD = 200_000  # the cost of the Python calls
_RANDOM_MULTIPLIER = 1664525  # of a 32-bit linear congruential generator


class _SweepState(NamedTuple):
    """`order` lists the active samples. `classes` and the rows of `work` are buffers for one sample."""

    alpha: Floats
    w: Floats
    g: Floats
    upper: Floats
    step_sizes: Floats
    is_active: NDArray[np.bool_]
    order: Indices
    classes: Indices
    work: Floats


@subroutine(simd=True)
def _update_sample(X: Rows, state: _SweepState, i: int, margin: float) -> tuple[float, int]:
    """Minimise over the active variables of sample i. Return its violation, and how many stay active."""
    alpha, w, g, upper, step_sizes, is_active, _, classes, work = state
    gradients, values, bounds = work[0], work[1], work[2]
    count = 0
    total = 0.0
    max_gradient = -math.inf
    min_free_gradient = math.inf
    for m in range(len(w)):
        if not is_active[i, m]:
            total -= upper[i, m]
            continue
        gradient = dot_row(X, i, w[m]) + g[i, m]
        max_gradient = max(max_gradient, gradient)
        if alpha[i, m] < upper[i, m]:
            min_free_gradient = min(min_free_gradient, gradient)
        classes[count] = m
        gradients[count] = gradient
        count += 1
    for k in range(count):
        values[k] = alpha[i, classes[k]]
        bounds[k] = upper[i, classes[k]]
    if max_gradient > min_free_gradient:
        for k in range(count):
            values[k] += _OVER_RELAXATION * step_sizes[i] * (max_gradient - gradients[k])
        project_onto_simplex(values, bounds, count, total)
    active_count = count
    for k in range(count):
        m = classes[k]
        if values[k] != alpha[i, m]:
            add_row(X, i, values[k] - alpha[i, m], w[m])
            alpha[i, m] = values[k]
        elif values[k] == bounds[k] and gradients[k] < min_free_gradient - margin:
            is_active[i, m] = False
            active_count -= 1
    return max_gradient - min_free_gradient, active_count


@compiled(allocates=False)
def _run_sweeps(X: Rows, state: _SweepState, violation: float, target: float, max_cost: float) -> float:
    """Sweep the active samples in random order until `violation` reaches `target`. Return the cost."""
    order = state.order
    row_count = len(order)
    random_state = row_count
    cost = 0.0
    while violation > target and cost < max_cost:
        margin = _SHRINKING_MARGIN * violation
        violation = 0.0
        kept_count = 0
        for position in range(row_count):
            random_state = (_RANDOM_MULTIPLIER * random_state + 1) & 0xFFFFFFFF
            other = position + ((random_state * (row_count - position)) >> 32)
            i = order[other]
            order[other] = order[position]
            sample_violation, active_count = _update_sample(X, state, i, margin)
            violation = max(violation, sample_violation)
            cost += (active_count + 1) * (get_row_span(X, i)[1] + _VISIT_COST)
            if active_count > 1:
                order[kept_count] = i
                kept_count += 1
        row_count = kept_count
    return cost


def estimate_sweep_cost(iterate: Iterate) -> float:
    """Return the cost of visiting every variable once."""
    return iterate.hessian.class_count * iterate.hessian.X.size + _VISIT_COST * iterate.alpha.size


def run_block_descent(iterate: Iterate, budget: float) -> None:
    """Iterate until the solve ends or the cost exceeds `budget`."""
    full_cost = estimate_sweep_cost(iterate) + _ITERATION_OVERHEAD
    class_count = len(iterate.w)
    buffers = np.empty(class_count, np.int64), np.empty((3, class_count))
    cost = 0.0
    while cost < budget and iterate.get_final_status() is None:
        thresholds = iterate.min_free_gradient - _SHRINKING_MARGIN * iterate.violation
        is_active = iterate.gradient >= thresholds[:, None]
        order = np.flatnonzero(is_active.sum(axis=1) > 1)
        arrays = iterate.alpha, iterate.w, iterate.g, iterate.upper, iterate.step_sizes
        state = _SweepState(*arrays, is_active, order, *buffers)
        target = max(_REDUCTION * iterate.violation, iterate.target / 2)
        max_cost = _MAX_ITERATION_SWEEPS * full_cost
        cost += full_cost + _run_sweeps(
            iterate.hessian.gram.factor, state, iterate.violation, target, max_cost
        )
        iterate.finish_iteration("descent", iterate.alpha)
