"""The compiled loop over panels and tiles, which stores kernel values or weighted sums (see `tiles`)."""

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.jit.prefetch import prefetch
from qpkit.jit.simd import broadcast, fetch_and_add, get_lane_count, load, reduce_sum, store
from qpkit.linalg.types import Floats, Indices
from svm.kernels.elementwise import apply_formula
from svm.kernels.microkernels import fill_tile
from svm.kernels.packing import clear_panel, pack_panel
from svm.kernels.tiles import (
    TILE_ROWS,
    Formula,
    OutputBlock,
    Points,
    Reals,
    SourceSums,
    Weights,
    Workspace,
    get_norm_factor,
)

_CACHE_LINE_BYTES = 64


@subroutine(forceinline=True)
def _prefetch_vector(row: Reals, start: int) -> None:
    """Prefetch the output of the next tile. The processor does not follow as many rows as a tile has."""
    for offset in range(0, get_lane_count(row), _CACHE_LINE_BYTES // row.itemsize):
        prefetch(row, start + offset)


@subroutine()
def _store_tile(tile: Reals, row_indices: Indices, start_column: int, out: Reals) -> None:
    """Copy the tile's rows to out[row_indices, start_column:], without the lanes beyond the last column."""
    lane_count = get_lane_count(tile)
    column_count = out.shape[1]
    for k in range(len(row_indices)):
        if start_column + lane_count <= column_count:
            store(out, row_indices[k] * column_count + start_column, load(tile, k * lane_count))
            _prefetch_vector(out[row_indices[k]], start_column + lane_count)
        else:
            for lane in range(column_count - start_column):
                out[row_indices[k], start_column + lane] = tile[k * lane_count + lane]


@subroutine()
def _store_transposed_tile(tile: Reals, row_indices: Indices, column_indices: Indices, out: Reals) -> None:
    """Copy the tile's lanes to the rows `row_indices` of `out`, and its rows to `column_indices`."""
    lane_count = get_lane_count(tile)
    for lane in range(len(row_indices)):
        row = out[row_indices[lane]]
        _prefetch_vector(row, column_indices[-1] + 1)
        for k in range(len(column_indices)):
            row[np.uint64(column_indices[k])] = tile[np.uint64(k * lane_count + lane)]


@subroutine()
def _reduce_tile(tile: Reals, lane_weights: Reals, out: Floats) -> None:
    """Write the weighted sum of the lanes of each of the tile's first len(out) rows."""
    weights = load(lane_weights, 0)
    for k in range(len(out)):
        out[k] = reduce_sum(load(tile, k * get_lane_count(tile)) * weights)


@subroutine()
def _accumulate_tile(tile: Reals, start: int, row_count: int, weights: Weights, sums: Floats) -> None:
    """Add the weighted rows of a tile whose first source is `start` to `sums`, which has a row per output."""
    lane_count = get_lane_count(tile)
    buffer = tile[TILE_ROWS * lane_count :]
    for segment in range(len(weights.segment_starts) - 1):
        begin = max(weights.segment_starts[segment], start)
        end = min(weights.segment_starts[segment + 1], start + row_count)
        for weight_row in range(len(weights.values) if begin < end else 0):
            factors = weights.values[weight_row, begin:end]
            partial_sum = broadcast(tile, 0.0)
            for k in range(len(factors)):
                partial_sum = partial_sum + load(tile, (begin - start + k) * lane_count) * factors[k]
            store(buffer, 0, partial_sum)
            output = sums[weights.output_indices[segment, weight_row]]
            for lane in range(lane_count):
                output[lane] += buffer[lane]


@subroutine()
def _acquire_panel(scheduler: Indices, panel_count: int) -> int:
    """Return the index of the next unprocessed panel, or -1 if none is left.

    `scheduler` holds an atomic counter and the thread count. The panels form one contiguous chunk per thread
    and successive calls rotate through the chunks, because adjacent panels would cause false sharing.
    """
    ticket = fetch_and_add(scheduler, 1)
    chunk_count = scheduler[1]
    chunk = ticket % chunk_count
    chunk_start = chunk * (panel_count // chunk_count) + min(chunk, panel_count % chunk_count)
    return chunk_start + ticket // chunk_count if ticket < panel_count else -1


@compiled(allocates=False)
def evaluate_tiles(
    formula: Formula,
    target_points: Points,
    targets: Indices,
    source_points: Points,
    sources: Indices,
    weights: Weights,
    block: OutputBlock,
    sums: Floats,
    source_sums: SourceSums,
    workspace: Workspace,
    scheduler: Indices,
) -> None:
    """Evaluate k(sources, targets) for each of the outputs `block`, `sums` and `source_sums` that has rows.

    The axes of `sums` are panel, output and lane. Threads that share `scheduler` divide the panels.
    """
    lane_count = get_lane_count(workspace.tile)
    while True:
        first_target = lane_count * _acquire_panel(scheduler, (len(targets) + lane_count - 1) // lane_count)
        if first_target < 0:
            return
        panel_targets = targets[first_target : first_target + lane_count]
        used_size = pack_panel(target_points.rows, panel_targets, workspace)
        for lane in range(len(panel_targets)):
            workspace.target_norms[lane] = get_norm_factor(formula) * target_points.norms[panel_targets[lane]]
        for start in range(0, len(sources), TILE_ROWS):
            tile_sources = sources[start : start + TILE_ROWS]
            fill_tile(source_points.rows, source_points.norms, tile_sources, formula, workspace)
            apply_formula(formula, workspace.tile, len(tile_sources))
            source_indices = block.source_indices[start : start + TILE_ROWS]
            if len(block.target_indices):
                target_indices = block.target_indices[first_target : first_target + lane_count]
                _store_transposed_tile(workspace.tile, target_indices, source_indices, block.values)
            elif len(source_indices):
                _store_tile(workspace.tile, source_indices, first_target, block.values)
            panel = first_target // lane_count
            if len(sums):
                _accumulate_tile(workspace.tile, start, len(tile_sources), weights, sums[panel])
            if len(source_sums.values):
                out = source_sums.values[panel, start : start + TILE_ROWS]
                _reduce_tile(workspace.tile, source_sums.target_weights[first_target:], out)
        clear_panel(target_points.rows, panel_targets, used_size, workspace)
