"""The compiled decomposition of one block of `StackedViews`, which returns to Python only for new rows of G.

It iterates in float32, so its result is a starting point that the caller must test in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from qpkit.backends.smo.block_loop import Iterate, gather_block_variables
from qpkit.backends.smo.standard_form import StandardForm
from qpkit.backends.smo.subproblem import Subproblem, allocate_subproblem, solve_subproblem
from qpkit.backends.smo.working_set import (
    ActiveVariables,
    GroupStatistics,
    allocate_group_statistics,
    select_working_set,
)
from qpkit.hessians.stacked_views import StackedViews
from qpkit.jit.decorators import compiled, subroutine
from qpkit.jit.simd import allocate_aligned
from qpkit.linalg.gather import add_rows
from qpkit.linalg.types import Floats, Indices
from qpkit.linalg.vectors import fill_vector

_PADDING = 64  # a multiple of every SIMD width
_MAX_PADDED_SIZE = 5 * _PADDING  # of a working set, whose block then stays in the L2 cache
_SUBPROBLEM_TOLERANCE = 0.1  # of the violation; the next working set changes the gradient
_FINAL_SUBPROBLEM_TOLERANCE = 1e-3  # once the working set has every variable of a violating pair
_TOLERANCE_FACTOR = 0.85  # of the dual tolerances; the rest covers the rounding error of float32
# The rows that an iteration may request in each direction: a minimum, and a fraction of the existing rows.
_MIN_NEW_ROWS = 12
_NEW_ROWS_PER_ROW = 0.08
_STEPS_PER_VARIABLE = 10  # of a working set

_CONVERGED, _FAILED = 0, -1  # `_advance_block` otherwise returns the number of rows that it needs
_ROW_COUNT, _PENDING_SIZE, _STEP_COUNT = range(3)  # the entries of `_State.counters`


class _State(NamedTuple):
    """What persists between the calls for one block. Positions count from the block's first variable."""

    counters: Indices
    slots: Indices  # the row of `rows` for each position, or -1
    positions: Indices  # the position for each row of `rows`
    pending: Indices  # the working set that needed new rows
    block_buffer: Any
    subproblem: Subproblem
    statistics: GroupStatistics


class _Scaling(NamedTuple):
    """In the standard form, G is diag(factors) base diag(factors) + diag(shift)."""

    factors: Floats
    shift: Floats


@subroutine()
def _limit_new_variables(active: ActiveVariables, working_set: Indices, state: _State, start: int) -> int:
    """Copy `working_set` to `state.pending`, without the lowest priorities among the variables with no row.

    Most of those would not change. Return the size of the copy.
    """
    histogram = state.statistics.histogram
    for priority in range(len(histogram)):
        histogram[priority] = 0
    for position in working_set:
        histogram[active.priority[position]] += state.slots[active.indices[position] - start] < 0
    direction_size = len(histogram) // 2
    quota = _MIN_NEW_ROWS + int(_NEW_ROWS_PER_ROW * state.counters[_ROW_COUNT])
    for offset in (0, direction_size):  # replace each count by how many of that priority are within the quota
        remaining = quota
        for k in range(offset + direction_size - 1, offset - 1, -1):
            histogram[k] = min(histogram[k], remaining)
            remaining -= histogram[k]
    size = 0
    for position in working_set:
        is_new = state.slots[active.indices[position] - start] < 0
        if not is_new or histogram[active.priority[position]] > 0:
            histogram[active.priority[position]] -= is_new
            state.pending[size] = position
            size += 1
    return size


@subroutine()
def _request_rows(state: _State, variables: Indices, start: int) -> int:
    """Assign a slot to each of `variables` that has none, and return their number."""
    initial_count = state.counters[_ROW_COUNT]
    for variable in variables:
        if state.slots[variable - start] < 0:
            state.slots[variable - start] = state.counters[_ROW_COUNT]
            state.positions[state.counters[_ROW_COUNT]] = variable - start
            state.counters[_ROW_COUNT] += 1
    return state.counters[_ROW_COUNT] - initial_count


@subroutine(allocates=True)
def _gather_block(
    rows: Any, slots: Indices, scaling: _Scaling, variables: Indices, start: int, K: Any
) -> None:
    """Write the Hessian of `variables` to K, padded with zeros."""
    positions = np.empty(len(K), np.uint32)
    factors = np.empty(len(K), np.float32)
    for k in range(len(K)):
        variable = variables[min(k, len(variables) - 1)]
        positions[k] = variable - start
        factors[k] = scaling.factors[variable] if k < len(variables) else 0.0
    for i in range(len(K)):
        row, target = rows[slots[positions[i]]], K[i]
        for k in range(len(K)):
            target[k] = row[positions[k]]
        row_factor = factors[i]
        for k in range(len(K)):
            target[k] *= row_factor * factors[k]
    for i in range(len(variables)):
        K[i, i] += scaling.shift[variables[i]]


@subroutine()
def _choose_padded_size(active: ActiveVariables) -> int:
    """Return a size for the working set that follows the free variables, since each new one costs a row."""
    free_count = 0
    for j in range(len(active.x)):
        free_count += (active.lower[j] < active.x[j]) & (active.x[j] < active.upper[j])
    return min((2 * free_count // _PADDING + 1) * _PADDING, _MAX_PADDED_SIZE)


@compiled()
def _advance_block(
    form: StandardForm,
    iterate: Iterate,
    scaling: _Scaling,
    start: int,
    first_group: int,
    equality_count: int,
    rows: Any,
    state: _State,
    max_steps: int,
) -> int:
    """Iterate on the block from `start` on, and update its part of `iterate`.

    With `max_steps` of zero, only test it against the full dual tolerances.
    """
    size = rows.shape[1]
    active = gather_block_variables(form, iterate, start, size, first_group, equality_count)
    for k in range(size):
        active.negative_gradient[k] = -iterate.gradient[active.indices[k]] / form.scale[active.indices[k]]
        active.retained[k] = 0
    max_up, min_low, histogram = state.statistics
    statistics = GroupStatistics(max_up[: equality_count + 1], min_low[: equality_count + 1], histogram)
    working_set = np.empty(_MAX_PADDED_SIZE, np.int64)
    variables = np.empty(_MAX_PADDED_SIZE, np.int64)
    changes = np.empty(_MAX_PADDED_SIZE)
    product = np.empty(size)
    counters = state.counters
    while True:
        capacity = _choose_padded_size(active) - 1
        tolerance_factor = _TOLERANCE_FACTOR if max_steps else 1.0
        violation, violator_count, count = select_working_set(
            active, tolerance_factor, statistics, working_set[:capacity]
        )
        if not 0.0 < violation < np.inf or counters[_STEP_COUNT] >= max_steps:
            exit_code = _CONVERGED if violation <= 0.0 else _FAILED
            break
        count = counters[_PENDING_SIZE] or _limit_new_variables(active, working_set[:count], state, start)
        for k in range(count):
            variables[k] = active.indices[state.pending[k]]
        exit_code = _request_rows(state, variables[:count], start)
        counters[_PENDING_SIZE] = count if exit_code else 0
        if exit_code:
            break
        padded_size = (count // _PADDING + 1) * _PADDING
        K = state.block_buffer[: padded_size * padded_size].reshape(padded_size, padded_size)
        _gather_block(rows, state.slots, scaling, variables[:count], start, K)
        result = solve_subproblem(
            active,
            state.pending[:count],
            statistics,
            K,
            state.subproblem,
            violation,
            _SUBPROBLEM_TOLERANCE if violator_count > capacity else _FINAL_SUBPROBLEM_TOLERANCE,
            min(_STEPS_PER_VARIABLE * padded_size, max_steps - counters[_STEP_COUNT]),
            iterate.x,
            variables,
            changes,
        )
        counters[_STEP_COUNT] += result.step_count
        if result.ray_up >= 0 or not result.changed_count:
            exit_code = _FAILED
            break
        fill_vector(product, 0.0)
        for k in range(result.changed_count):
            variable = variables[k]
            product[variable - start] = scaling.shift[variable] * changes[k] / scaling.factors[variable]
            changes[k] *= scaling.factors[variable]
            variables[k] = state.slots[variable - start]
        add_rows(rows, variables[: result.changed_count], changes, np.int64(0), product)  # type: ignore[arg-type]
        for k in range(size):
            j = np.uint64(active.indices[k])
            active.negative_gradient[k] -= scaling.factors[j] * product[j - np.uint64(start)]
    for k in range(size if max_steps else 0):
        iterate.gradient[active.indices[k]] = -active.negative_gradient[k] * form.scale[active.indices[k]]
    return exit_code


class RowLoop:
    """Iterates on the blocks of `hessian`, one at a time, in a buffer for all rows of the largest."""

    def __init__(
        self, hessian: StackedViews, form: StandardForm, first_groups: Indices, iterate: Iterate
    ) -> None:
        self._hessian = hessian
        self._rough_base = hessian.base.rough() or hessian.base
        self._first_groups = first_groups.tolist()
        self._operands = (form, iterate, _Scaling(hessian.signs / form.scale, hessian.shift / form.scale**2))
        max_size = int(np.diff(hessian.starts).max())
        self._row_buffer = np.empty(max_size**2, np.float32)
        self._state = _State(
            np.zeros(3, np.int64),
            np.empty(max_size, np.int64),
            np.empty(max_size, np.int64),
            np.empty(_MAX_PADDED_SIZE, np.int64),
            allocate_aligned(_MAX_PADDED_SIZE**2, np.float32),
            allocate_subproblem(_MAX_PADDED_SIZE, np.float32),
            allocate_group_statistics(int(np.diff(first_groups).max()) + 1),
        )

    def run_block(self, block: int, max_steps: int) -> tuple[int, bool]:
        """Take at most `max_steps` on `block`. Return their number, and whether the block is optimal."""
        start, stop = self._hessian.starts[block : block + 2].tolist()
        indices = self._hessian.indices[start:stop]
        rows = self._row_buffer[: len(indices) ** 2].reshape(len(indices), len(indices))
        first_group, stop_group = self._first_groups[block : block + 2]
        state = self._state
        state.counters[:] = 0
        state.slots[:] = -1
        arguments = (*self._operands, start, first_group, stop_group - first_group, rows, state, max_steps)
        row_count = 0
        while (exit_code := _advance_block(*arguments)) > 0:
            new_rows = slice(row_count, row_count := row_count + exit_code)
            rows[new_rows] = self._rough_base.block(indices[state.positions[new_rows]], indices)
        return int(state.counters[_STEP_COUNT]), exit_code == _CONVERGED
