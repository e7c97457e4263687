"""Sequential minimal optimisation on one working set, whose block K of the Hessian is stored.

Each step increases the variable i with the largest negative gradient, and decreases the variable k that gives
the largest reduction in the objective: the rule of Fan, Chen and Lin (2005), "Working set selection using
second order information for training support vector machines".

K has at least one row of padding. It holds a dummy variable, free and without cost, which is paired with a
variable that is in no equality so that the latter can change alone.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from qpkit.backends.smo.working_set import ActiveVariables, GroupStatistics
from qpkit.jit.decorators import compiled, subroutine
from qpkit.jit.simd import (
    allocate_aligned,
    broadcast,
    get_lane_count,
    get_tag,
    load,
    maximum,
    reduce_max,
    store,
    tag_lanes,
)
from qpkit.linalg.types import Floats, Indices

# The relative tolerance of a float64 subproblem that holds every variable: half of the available digits.
FULL_PROBLEM_TOLERANCE = 1e-8

_TOLERANCE_FACTOR = 0.7  # of the dual tolerances, so that rounding and later subproblems seldom exceed them
_MAX_STEPS_PER_GROUP = 16  # groups are coupled through K, so they alternate
BOUND_TOLERANCE = 1e-14  # a step that ends within this fraction of its length from a bound ends on the bound
# A pair's curvature is rounding error below this fraction of its diagonal entries (LIBSVM's tau).
_MIN_CURVATURE_FLOAT32 = 2e-7
_MIN_CURVATURE_FLOAT64 = 5e-16
# These replace infinity in the offsets, because `tag_lanes` would turn an infinity into NaN.
_MASK_OFFSET_FLOAT32 = 1e30
_MASK_OFFSET_FLOAT64 = 1e300

_CONVERGED, _STEP_LIMIT, _UNBOUNDED = range(3)


class Subproblem(NamedTuple):
    """The variables of a working set. The first four vectors have the dtype of K.

    Gradients and tolerances are divided by the initial violation. An offset is the variable's tolerance, or a
    huge value that masks it out of the vectorised search because it is not in I_up, or not in I_low.
    """

    negative_gradient: Any
    up_offset: Any
    low_offset: Any
    diagonal: Any
    x: Floats
    lower: Floats
    upper: Floats
    tolerance: Floats
    group: Indices


def allocate_subproblem(size: int, dtype: Any) -> Subproblem:
    simd_vectors = allocate_aligned(4 * size, dtype).reshape(4, size)
    return Subproblem._make((*simd_vectors, *np.empty((4, size)), np.empty(size, np.int64)))


class SubproblemResult(NamedTuple):
    """The result of `solve_subproblem`."""

    step_count: int
    changed_count: int
    converged: bool
    objective_decrease: float
    squared_change: float  # the squared Euclidean norm of the change in x
    ray_up: int  # with `ray_low`, the positions of a pair along which the objective is unbounded; else -1
    ray_low: int


@subroutine(forceinline=True)
def _get_mask_offset(subproblem: Subproblem) -> float:
    return _MASK_OFFSET_FLOAT32 if subproblem.negative_gradient.itemsize == 4 else _MASK_OFFSET_FLOAT64


@subroutine(forceinline=True)
def _unmask_variable(subproblem: Subproblem, j: int) -> None:
    """Include variable j in the search, in each direction that its bounds allow."""
    mask = _get_mask_offset(subproblem)
    subproblem.up_offset[j] = subproblem.tolerance[j] if subproblem.x[j] < subproblem.upper[j] else mask
    subproblem.low_offset[j] = subproblem.tolerance[j] if subproblem.x[j] > subproblem.lower[j] else mask


@subroutine(forceinline=True)
def _update_gradient(subproblem: Subproblem, K: Any, i: int, k: int, step: float) -> int:
    """Update the gradient for increasing i and decreasing k by `step`. Return the next i."""
    size = len(K)
    best = tag_lanes(broadcast(K, -_get_mask_offset(subproblem)), 0)
    for j in range(0, size, get_lane_count(K)):
        value = load(subproblem.negative_gradient, j) - (load(K, i * size + j) - load(K, k * size + j)) * step
        store(subproblem.negative_gradient, j, value)
        best = maximum(tag_lanes(value - load(subproblem.up_offset, j), j), best)
    return get_tag(reduce_max(best))


@subroutine(forceinline=True)
def _select_second_variable(
    subproblem: Subproblem, K: Any, i: int, curvature_tolerance: float
) -> tuple[int, float]:
    """Return the best k for i by the second-order rule, and the largest violation of any pair with i."""
    size = len(K)
    K_ii = subproblem.diagonal[i]
    max_up = broadcast(K, subproblem.negative_gradient[i] - subproblem.up_offset[i])
    min_curvature = curvature_tolerance * abs(K_ii) + 1 / _get_mask_offset(subproblem)
    best = violation = broadcast(K, 0.0)
    for j in range(0, size, get_lane_count(K)):
        slope = maximum(max_up - load(subproblem.negative_gradient, j) - load(subproblem.low_offset, j), 0.0)
        curvature = maximum(load(subproblem.diagonal, j) + K_ii - load(K, i * size + j) * 2.0, min_curvature)
        best = maximum(tag_lanes(slope * slope / curvature, j), best)
        violation = maximum(slope, violation)
    return get_tag(reduce_max(best)), reduce_max(violation)


@subroutine(forceinline=True)
def _add_step(x: float, step: float, bound: float) -> float:
    return bound if abs(bound - x) - abs(step) <= BOUND_TOLERANCE * abs(step) else x + step


@subroutine()
def _optimise_group(
    subproblem: Subproblem, K: Any, gradient_scale: float, relative_tolerance: float, max_steps: int
) -> tuple[int, int, int, int]:
    """Take SMO steps on the unmasked variables. Return the exit code, the step count and the last pair."""
    x = subproblem.x
    curvature_tolerance = _MIN_CURVATURE_FLOAT32 if K.itemsize == 4 else _MIN_CURVATURE_FLOAT64
    i = k = 0
    step = 0.0
    for step_count in range(max_steps + 1):
        i = _update_gradient(subproblem, K, i, k, step / gradient_scale)
        k, violation = _select_second_variable(subproblem, K, i, curvature_tolerance)
        negative_gradient = subproblem.negative_gradient
        slope = gradient_scale * (np.float64(negative_gradient[i]) - negative_gradient[k])
        max_length = min(subproblem.upper[i] - x[i], x[k] - subproblem.lower[k])
        is_same_group = subproblem.group[i] == subproblem.group[k]
        if not (violation > relative_tolerance and slope > 0.0 and max_length > 0.0 and is_same_group):
            return _CONVERGED, step_count, i, k
        if step_count == max_steps:
            break
        diagonal_sum = np.float64(subproblem.diagonal[i]) + subproblem.diagonal[k]
        curvature = diagonal_sum - 2.0 * K[i, k]
        min_curvature = curvature_tolerance * abs(diagonal_sum)
        if curvature <= min_curvature and max_length == math.inf:
            return _UNBOUNDED, step_count, i, k
        step = min(slope / max(min_curvature, curvature), max_length)
        x[i], x[k] = _add_step(x[i], step, subproblem.upper[i]), _add_step(x[k], -step, subproblem.lower[k])
        _unmask_variable(subproblem, i)
        _unmask_variable(subproblem, k)
    return _STEP_LIMIT, max_steps, i, k


@subroutine()
def _load_subproblem(
    active: ActiveVariables,
    working_set: Indices,
    statistics: GroupStatistics,
    gradient_scale: float,
    K: Any,
    subproblem: Subproblem,
) -> int:
    """Fill `subproblem`, with every variable masked. Return the number of variables, including any dummy."""
    for j in range(len(K)):
        subproblem.up_offset[j] = subproblem.low_offset[j] = _get_mask_offset(subproblem)
        subproblem.negative_gradient[j] = 0.0
        subproblem.diagonal[j] = K[j, j]
        subproblem.group[j] = -1
    group = 0
    last_group = len(statistics.max_up) - 1
    for j in range(len(working_set)):
        source = working_set[j]
        while source >= active.group_starts[group + 1]:
            group += 1
        # Only differences within a group matter, so subtracting the midpoint avoids cancellation in float32.
        midpoint = 0.5 * (statistics.max_up[group] + statistics.min_low[group])
        midpoint = midpoint if group < last_group and abs(midpoint) < math.inf else 0.0
        subproblem.negative_gradient[j] = (active.negative_gradient[source] - midpoint) / gradient_scale
        subproblem.group[j] = group
        subproblem.x[j] = active.x[source]
        subproblem.lower[j], subproblem.upper[j] = active.lower[source], active.upper[source]
        subproblem.tolerance[j] = _TOLERANCE_FACTOR * active.dual_tolerance[source] / gradient_scale
    if group < last_group:
        return len(working_set)
    dummy = len(working_set)
    for j in range(len(K)):
        K[dummy, j] = K[j, dummy] = 0.0
    subproblem.x[dummy] = subproblem.diagonal[dummy] = subproblem.tolerance[dummy] = 0.0
    subproblem.lower[dummy], subproblem.upper[dummy] = -math.inf, math.inf
    subproblem.group[dummy] = last_group
    return dummy + 1


@subroutine()
def _optimise_all_groups(
    subproblem: Subproblem,
    K: Any,
    size: int,
    gradient_scale: float,
    relative_tolerance: float,
    max_steps: int,
) -> tuple[int, int, int, int]:
    """Optimise the groups cyclically until all have converged. Return the same as `_optimise_group`."""
    step_count = 0
    start = 0
    converged_count = 0  # variables in the groups that have converged since the last step
    group_limit = max_steps if subproblem.group[0] == subproblem.group[size - 1] else _MAX_STEPS_PER_GROUP
    while converged_count < size:
        stop = start
        while stop < size and subproblem.group[stop] == subproblem.group[start]:
            _unmask_variable(subproblem, stop)
            stop += 1
        exit_code, group_steps, i, k = _optimise_group(
            subproblem, K, gradient_scale, relative_tolerance, min(max_steps - step_count, group_limit)
        )
        step_count += group_steps
        if exit_code == _UNBOUNDED or (exit_code == _STEP_LIMIT and step_count == max_steps):
            return exit_code, step_count, i, k
        for j in range(start, stop):
            subproblem.up_offset[j] = subproblem.low_offset[j] = _get_mask_offset(subproblem)
        if group_steps:
            converged_count = 0
        if exit_code == _CONVERGED:
            converged_count += stop - start
        start = stop if stop < size else 0
    return _CONVERGED, step_count, 0, 0


@subroutine()
def _retain_free_variables(
    active: ActiveVariables, working_set: Indices, subproblem: Subproblem, max_count: int
) -> None:
    """Mark up to `max_count` evenly spaced free variables for the next working set, against zigzagging."""
    free_count = 0
    for j in range(len(working_set)):
        free_count += (subproblem.lower[j] < subproblem.x[j]) & (subproblem.x[j] < subproblem.upper[j])
    accumulator = 0
    for j in range(len(working_set)):
        if subproblem.lower[j] < subproblem.x[j] < subproblem.upper[j]:
            accumulator += min(free_count, max_count)
            active.retained[working_set[j]] = accumulator >= free_count
            accumulator -= free_count * (accumulator >= free_count)


@compiled(allocates=False)
def solve_subproblem(
    active: ActiveVariables,
    working_set: Indices,
    statistics: GroupStatistics,
    K: Any,
    subproblem: Subproblem,
    violation: float,
    relative_tolerance: float,
    max_steps: int,
    x: Floats,
    changed_indices: Indices,
    changes: Floats,
) -> SubproblemResult:
    """Optimise `working_set` until its violation is at most `relative_tolerance * violation`.

    Writes the new values to `active.x` and `x`, and their differences to `changed_indices` and `changes`.
    The caller must update `active.negative_gradient`.
    """
    size = _load_subproblem(active, working_set, statistics, violation, K, subproblem)
    exit_code, step_count, i, k = _optimise_all_groups(
        subproblem, K, size, violation, relative_tolerance, max_steps
    )
    changed_count = 0
    decrease = 0.0
    squared_change = 0.0
    for j in range(len(working_set)):
        source = working_set[j]
        change = subproblem.x[j] - active.x[source]
        if change != 0.0:
            changed_indices[changed_count] = active.indices[source]
            changes[changed_count] = change
            changed_count += 1
            active.x[source] = x[active.indices[source]] = subproblem.x[j]
            slope_sum = active.negative_gradient[source] + violation * subproblem.negative_gradient[j]
            decrease += 0.5 * change * slope_sum
            squared_change += change * change
    _retain_free_variables(active, working_set, subproblem, len(K) // 2)
    if exit_code != _UNBOUNDED:
        i = k = -1
    converged = exit_code == _CONVERGED
    return SubproblemResult(step_count, changed_count, converged, decrease, squared_change, i, k)
