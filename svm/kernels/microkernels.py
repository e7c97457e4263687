"""Register-blocked micro-kernels that fill a tile with inner products or distances (see `tiles`).

Each iteration accumulates `VECTORS_PER_TILE` sources in independent registers, which hides the latency
of the additions. The code is written for four; where only two are stored, the compiler removes the others.
"""

from typing import Any

import numpy as np

from qpkit.jit.decorators import subroutine
from qpkit.jit.simd import VECTORS_PER_TILE, broadcast, get_lane_count, load, store
from qpkit.linalg.rows import dispatch_by_storage
from qpkit.linalg.types import Indices
from svm.kernels.tiles import (
    FACTORED_RBF,
    LAPLACIAN,
    RBF,
    Formula,
    Reals,
    SparseRows,
    Workspace,
    get_norm_factor,
)

type _Vector = Any  # a SIMD vector, which exists only in compiled code
type _Sums = tuple[_Vector, _Vector, _Vector, _Vector]
type _SourceGroup = tuple[np.uint64, np.uint64, np.uint64, np.uint64]  # unsigned indices need no wraparound
type _Entry = tuple[np.uint64, np.uint32]  # a position in `SparseRows`, and its feature's offset in the panel


@subroutine(forceinline=True)
def _get_source(sources: Indices, position: int) -> np.uint64:
    return np.uint64(sources[np.uint64(min(position, len(sources) - 1))])


@subroutine(forceinline=True)
def _get_source_group(sources: Indices, start: int) -> _SourceGroup:
    """Return `VECTORS_PER_TILE` sources from `start` on, padded to four by repeating the last one."""
    first, second = _get_source(sources, start), _get_source(sources, start + 1)
    if VECTORS_PER_TILE == 2:
        return first, second, second, second
    return first, second, _get_source(sources, start + 2), _get_source(sources, start + 3)


@subroutine(forceinline=True)
def _initialise_sums(formula: Formula, norms: Reals, group: _SourceGroup, workspace: Workspace) -> _Sums:
    """Return -(|x|^2 + |z|^2) / 2 for the norm expansion, so that adding x'z gives -|x - z|^2 / 2; else 0."""
    factor = get_norm_factor(formula)
    target_term = load(workspace.target_norms, 0)
    return (
        target_term + factor * norms[group[0]],
        target_term + factor * norms[group[1]],
        target_term + factor * norms[group[2]],
        target_term + factor * norms[group[3]],
    )


@subroutine(forceinline=True)
def _store_sums(tile: Reals, start: int, sum0: _Vector, sum1: _Vector, sum2: _Vector, sum3: _Vector) -> None:
    store(tile, start * get_lane_count(tile), sum0)
    store(tile, (start + 1) * get_lane_count(tile), sum1)
    if VECTORS_PER_TILE == 4:
        store(tile, (start + 2) * get_lane_count(tile), sum2)
        store(tile, (start + 3) * get_lane_count(tile), sum3)


@subroutine()
def _fill_dense_tile(
    rows: Reals, norms: Reals, sources: Indices, formula: Formula, workspace: Workspace
) -> None:
    """Fill the tile with the inner products or distances between rows[sources] and the panel."""
    panel = workspace.panel
    lane_count = get_lane_count(panel)
    for start in range(0, len(sources), VECTORS_PER_TILE):
        group = _get_source_group(sources, start)
        row0, row1, row2, row3 = rows[group[0]], rows[group[1]], rows[group[2]], rows[group[3]]
        sum0 = sum1 = sum2 = sum3 = broadcast(panel, 0.0)
        if formula.kind == LAPLACIAN:
            for j in range(len(row0)):
                x = load(panel, j * lane_count)
                sum0 = sum0 + abs(x - row0[j])
                sum1 = sum1 + abs(x - row1[j])
                sum2 = sum2 + abs(x - row2[j])
                sum3 = sum3 + abs(x - row3[j])
        elif formula.use_differences:
            for j in range(len(row0)):
                x = load(panel, j * lane_count)
                delta0, delta1, delta2, delta3 = x - row0[j], x - row1[j], x - row2[j], x - row3[j]
                sum0 = sum0 + delta0 * delta0
                sum1 = sum1 + delta1 * delta1
                sum2 = sum2 + delta2 * delta2
                sum3 = sum3 + delta3 * delta3
        else:
            sum0, sum1, sum2, sum3 = _initialise_sums(formula, norms, group, workspace)
            for j in range(len(row0)):
                x = load(panel, j * lane_count)
                sum0 = sum0 + x * row0[j]
                sum1 = sum1 + x * row1[j]
                sum2 = sum2 + x * row2[j]
                sum3 = sum3 + x * row3[j]
        _store_sums(workspace.tile, start, sum0, sum1, sum2, sum3)


@subroutine(forceinline=True)
def _get_span(rows: SparseRows, source: np.uint64) -> tuple[int, int]:
    """Return the position of the source's first entry, and its number of entries."""
    begin = rows.indptr[source]
    return begin, rows.indptr[source + np.uint64(1)] - begin


@subroutine(forceinline=True)
def _find_entry(rows: SparseRows, span: tuple[int, int], k: int, workspace: Workspace) -> _Entry:
    """Return a source's entry k, or the padding, which changes no sum, if it has no such entry."""
    position = np.uint64(span[0] + k if k < span[1] else len(rows.data) - 1)
    return position, workspace.panel_offsets[rows.indices[position]]


@subroutine(forceinline=True)
def _find_first_entry(rows: SparseRows, span: tuple[int, int], workspace: Workspace) -> _Entry:
    """Return entry 0. The redundant test stops LLVM from merging this load with those of the loop."""
    position, offset = _find_entry(rows, span, np.int64(0), workspace)  # type: ignore[arg-type]
    return position, np.uint32(offset if span[1] > 0 else 0)


@subroutine(forceinline=True)
def _add_term(total: _Vector, kind: np.int64, rows: SparseRows, entry: _Entry, panel: Reals) -> _Vector:
    """Return `total` with the contribution of a source's `entry`."""
    x = load(panel, entry[1])
    if kind == FACTORED_RBF:
        return total + total * x
    value = rows.data[entry[0]]
    # The Laplacian's terms correct the target's 1-norm to the 1-norm of the difference.
    return total + (abs(x - value) - abs(x)) if kind == LAPLACIAN else total + x * value


@subroutine(forceinline=True)
def _add_sparse_terms(
    sums: _Sums, kind: np.int64, rows: SparseRows, group: _SourceGroup, workspace: Workspace
) -> _Sums:
    """Return `sums` with the terms of the sources in `group`. Each entry is found one iteration early."""
    sum0, sum1, sum2, sum3 = sums
    span0, span1 = _get_span(rows, group[0]), _get_span(rows, group[1])
    span2, span3 = _get_span(rows, group[2]), _get_span(rows, group[3])
    entry0, entry1 = _find_first_entry(rows, span0, workspace), _find_first_entry(rows, span1, workspace)
    entry2, entry3 = _find_first_entry(rows, span2, workspace), _find_first_entry(rows, span3, workspace)
    for k in range(1, 1 + max(span0[1], span1[1], span2[1], span3[1])):
        sum0 = _add_term(sum0, kind, rows, entry0, workspace.panel)
        sum1 = _add_term(sum1, kind, rows, entry1, workspace.panel)
        sum2 = _add_term(sum2, kind, rows, entry2, workspace.panel)
        sum3 = _add_term(sum3, kind, rows, entry3, workspace.panel)
        entry0, entry1 = _find_entry(rows, span0, k, workspace), _find_entry(rows, span1, k, workspace)
        entry2, entry3 = _find_entry(rows, span2, k, workspace), _find_entry(rows, span3, k, workspace)
    return sum0, sum1, sum2, sum3


@subroutine()
def _fill_sparse_tile(
    rows: SparseRows, norms: Reals, sources: Indices, formula: Formula, workspace: Workspace
) -> None:
    """Fill the tile as `_fill_dense_tile` does, from the stored entries of the sources."""
    for start in range(0, len(sources), VECTORS_PER_TILE):
        group = _get_source_group(sources, start)
        x = load(workspace.target_norms, 0)
        if formula.kind == LAPLACIAN:  # a constant kind gives each branch its own loop
            sums = _add_sparse_terms((x, x, x, x), np.int64(LAPLACIAN), rows, group, workspace)
        elif formula.kind == FACTORED_RBF:
            sums = x * norms[group[0]], x * norms[group[1]], x * norms[group[2]], x * norms[group[3]]
            sums = _add_sparse_terms(sums, np.int64(FACTORED_RBF), rows, group, workspace)
        else:
            sums = _initialise_sums(formula, norms, group, workspace)
            sums = _add_sparse_terms(sums, np.int64(RBF), rows, group, workspace)
        _store_sums(workspace.tile, start, sums[0], sums[1], sums[2], sums[3])


fill_tile = dispatch_by_storage(_fill_dense_tile, _fill_sparse_tile)
