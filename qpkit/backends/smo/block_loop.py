"""The compiled loop over the blocks of a block-diagonal problem. Each block is a single working set."""

from typing import NamedTuple

import numpy as np

from qpkit.backends.smo.standard_form import StandardForm
from qpkit.backends.smo.subproblem import FULL_PROBLEM_TOLERANCE, Subproblem, solve_subproblem
from qpkit.backends.smo.working_set import ActiveVariables, GroupStatistics, select_working_set
from qpkit.hessians.block_diagonal import Blocks, count_consecutive_indices
from qpkit.jit.decorators import compiled, subroutine
from qpkit.jit.simd import VECTOR_BYTES
from qpkit.linalg.types import Floats, Indices
from qpkit.linalg.vectors import fill_vector

LANE_COUNT = VECTOR_BYTES // 8  # float64 values in a SIMD vector
WORKSPACE_ROWS = 11  # the rows of the buffer that `_build_workspace` uses

_MAX_PASSES = 3  # a block that still violates after so many exact gradients is limited by rounding
_MAX_STEPS_PER_BLOCK = 20_000  # a block that needs more is ill-conditioned, and Newton steps are faster
_MAX_COST_PER_CALL = 1e8  # entries of K visited between checks for Ctrl-C and the time limit


class Iterate(NamedTuple):
    """The whole problem's state. `x` is in the standard form, and the rest in the original variables."""

    x: Floats
    g: Floats
    gradient: Floats
    dual_tolerance: Floats


class Workspace(NamedTuple):
    """Vectors that are long enough for the largest block."""

    subproblem: Subproblem
    group_extremes: Floats
    working_set: Indices
    index_buffer: Indices
    value_buffer: Floats


@compiled(allocates=False)
def assign_groups_to_blocks(block_starts: Indices, form: StandardForm, first_groups: Indices) -> bool:
    """Fill `first_groups`. Return whether each equality lies within one block, in the order of the blocks."""
    group = 0
    for block in range(len(block_starts) - 1):
        first_groups[block] = group
        while group < len(form.rhs) and form.group_starts[group] < form.group_starts[group + 1]:
            first, last = form.order[form.group_starts[group]], form.order[form.group_starts[group + 1] - 1]
            if first < block_starts[block] or last >= block_starts[block + 1]:
                break
            group += 1
    first_groups[-1] = group
    return group == len(form.rhs)


@subroutine(allocates=True)
def _build_workspace(rows: Floats) -> Workspace:
    integers = np.empty((3, rows.shape[1]), np.int64)
    subproblem = Subproblem(
        rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7], integers[0]
    )
    return Workspace(subproblem, rows[8:10], integers[1], integers[2], rows[10])


@subroutine()
def _gather_hessian(
    blocks: Blocks, form: StandardForm, variables: Indices, matrix_indices: Indices, scales: Floats, K: Floats
) -> None:
    """Write the scaled Hessian of `variables` to K, padded with zeros. Overwrites the two other vectors."""
    size = len(variables)
    for k in range(size):
        matrix_indices[k] = blocks.indices[variables[k]]
        scales[k] = blocks.signs[variables[k]] / form.scale[variables[k]]
    start = 0
    while start < size:
        length = count_consecutive_indices(matrix_indices, start, size)
        for i in range(size):
            source, target = blocks.matrix[matrix_indices[i], matrix_indices[start] :], K[i, start:]
            row_scale, column_scales = scales[i], scales[start:]
            for k in range(length):
                target[k] = row_scale * column_scales[k] * source[k]
        start += length
    for i in range(len(K)):
        fill_vector(K[i, size if i < size else 0 :], 0.0)
    for i in range(size):
        K[i, i] += blocks.shift[variables[i]] / form.scale[variables[i]] ** 2


@subroutine()
def _recompute_gradient(K: Floats, form: StandardForm, g: Floats, active: ActiveVariables) -> None:
    negative_gradient = active.negative_gradient
    for k in range(len(negative_gradient)):
        negative_gradient[k] = -g[active.indices[k]] / form.scale[active.indices[k]]
    for i in range(len(negative_gradient)):
        row = K[i]
        weight = active.x[i]
        if weight != 0.0:
            for k in range(len(negative_gradient)):
                negative_gradient[k] -= weight * row[k]


@subroutine(allocates=True)
def gather_block_variables(
    form: StandardForm, iterate: Iterate, start: int, size: int, first_group: int, equality_count: int
) -> ActiveVariables:
    """Return the variables start..start + size, sorted by group. Their gradient is left uninitialised."""
    offset = form.group_starts[first_group]
    group_starts = np.empty(equality_count + 2, np.int64)
    for group in range(equality_count + 1):
        group_starts[group] = form.group_starts[first_group + group] - offset
    group_starts[-1] = size
    constrained_count = group_starts[equality_count]
    # Of the `start` variables in earlier blocks, `offset` are in an equality and the rest in the last group.
    last_group_offset = form.group_starts[-2] + start - offset - constrained_count
    indices = np.empty(size, np.int64)
    rows = np.empty((5, size))
    x, lower, upper, negative_gradient, dual_tolerance = rows[0], rows[1], rows[2], rows[3], rows[4]
    for k in range(size):
        j = indices[k] = form.order[offset + k if k < constrained_count else last_group_offset + k]
        x[k] = iterate.x[j]
        lower[k], upper[k] = form.lower[j], form.upper[j]
        dual_tolerance[k] = iterate.dual_tolerance[j] / abs(form.scale[j])
    retained = np.empty(size, np.uint8)
    priority = np.empty(size, np.uint16)
    return ActiveVariables(
        indices, group_starts, x, lower, upper, negative_gradient, dual_tolerance, retained, priority
    )


@subroutine()
def _solve_block(
    K: Floats,
    form: StandardForm,
    iterate: Iterate,
    active: ActiveVariables,
    workspace: Workspace,
    max_steps: int,
) -> tuple[int, bool]:
    """Run SMO until a recomputed gradient is optimal. Return the step count and whether it converged."""
    working_set = workspace.working_set[: len(active.x)]
    group_count = len(active.group_starts) - 1
    extremes = workspace.group_extremes
    # The working set holds every variable, so the histogram is never used and any vector serves.
    statistics = GroupStatistics(extremes[0, :group_count], extremes[1, :group_count], working_set)
    step_count = 0
    for pass_count in range(_MAX_PASSES + 1):
        _recompute_gradient(K, form, iterate.g, active)
        violation = select_working_set(active, 1.0, statistics, working_set)[0]
        if not 0.0 < violation < np.inf or pass_count == _MAX_PASSES:
            return step_count, violation <= 0.0
        result = solve_subproblem(
            active,
            working_set,
            statistics,
            K,
            workspace.subproblem,
            violation,
            FULL_PROBLEM_TOLERANCE,
            max_steps - step_count,
            iterate.x,
            workspace.index_buffer,
            workspace.value_buffer,
        )
        step_count += result.step_count
        if not result.converged:
            break
    return step_count, False


@compiled()
def solve_blocks(
    blocks: Blocks,
    form: StandardForm,
    first_groups: Indices,
    iterate: Iterate,
    buffer: Floats,
    block: int,
    max_steps: int,
) -> tuple[int, int, bool]:
    """Solve the blocks from index `block` on, until `_MAX_COST_PER_CALL` or `max_steps` is reached.

    `buffer` has `WORKSPACE_ROWS` rows followed by a square that holds the largest padded block. Returns the
    index of the first unsolved block, the step count, and whether that block failed to converge.
    """
    workspace = _build_workspace(buffer)
    step_count = 0
    cost = 0.0
    while block < len(blocks.starts) - 1 and cost < _MAX_COST_PER_CALL:
        start = blocks.starts[block]
        size = blocks.starts[block + 1] - start
        padded_size = (size // LANE_COUNT + 1) * LANE_COUNT
        equality_count = first_groups[block + 1] - first_groups[block]
        active = gather_block_variables(form, iterate, start, size, first_groups[block], equality_count)
        K = buffer[WORKSPACE_ROWS:].reshape(-1)[: padded_size * padded_size].reshape(padded_size, padded_size)
        _gather_hessian(blocks, form, active.indices, workspace.index_buffer, workspace.value_buffer, K)
        step_limit = min(_MAX_STEPS_PER_BLOCK, max_steps - step_count)
        block_steps, converged = _solve_block(K, form, iterate, active, workspace, step_limit)
        step_count += block_steps
        cost += padded_size * (padded_size + block_steps)
        if not converged:
            return block, step_count, True
        for k in range(size):
            iterate.gradient[active.indices[k]] = -active.negative_gradient[k] * form.scale[active.indices[k]]
        block += 1
    return block, step_count, False
