"""The Triton programs. Each computes tiles of k(target, source) in registers, and stores or sums them.

`targets` and `sources` are `DevicePoints`. With sparse points, the sources are expanded into a dense *panel*
with one row per feature and one column per source, which `sources.data` then holds.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from svm.devices.gpu.formulas import compute_exponential, compute_polynomial, compute_sigmoid
from svm.kernels import tiles

_POLYNOMIAL = tl.constexpr(tiles.POLYNOMIAL)
_SIGMOID = tl.constexpr(tiles.SIGMOID)
_RBF = tl.constexpr(tiles.RBF)
_LAPLACIAN = tl.constexpr(tiles.LAPLACIAN)


class DevicePoints(NamedTuple):
    """Tensors of the rows in CSR format, and their norms. Dense rows use only `data` and `norms`."""

    data: Any
    features: Any
    row_starts: Any
    norms: Any


class Variant(NamedTuple):
    """The compile-time parameters of a program. `row_length` is that of dense rows, or 0 for sparse rows."""

    kind: int
    degree: int
    use_differences: bool
    row_length: int
    tile_targets: int
    tile_sources: int
    tile_features: int

    def wrap_constants(self) -> Variant:
        """Return the form that a program takes, in which each field is a `tl.constexpr`."""
        return Variant(*map(tl.constexpr, self))


@triton.jit
def _multiply_tiles(left: tl.tensor, right: tl.tensor, total: tl.tensor) -> tl.tensor:
    # One TF32 product has 11 significant bits. Three of them give about the accuracy of float32.
    precision: tl.constexpr = "tf32x3" if total.dtype == tl.float32 else "ieee"
    return tl.dot(left, right, total, input_precision=precision, out_dtype=total.dtype)


@triton.jit
def _reduce_dense_features(
    targets: DevicePoints, rows: tl.tensor, sources: DevicePoints, columns: tl.tensor, variant: Variant
) -> tl.tensor:
    """Return the inner products, or the distances if they are computed from differences."""
    total = tl.zeros((variant.tile_targets, variant.tile_sources), targets.data.dtype.element_ty)
    target_rows = targets.data + rows[:, None] * variant.row_length
    source_rows = sources.data + columns[None, :] * variant.row_length
    if variant.kind == _LAPLACIAN or variant.use_differences:
        for feature in range(variant.row_length):
            difference = tl.load(target_rows + feature) - tl.load(source_rows + feature)
            total += difference * difference if variant.use_differences else tl.abs(difference)
    else:
        for start in range(0, variant.row_length, variant.tile_features):
            features = start + tl.arange(0, variant.tile_features)
            left = tl.load(target_rows + features[None, :])
            total = _multiply_tiles(left, tl.load(source_rows + features[:, None]), total)
    return total


@triton.jit
def _reduce_sparse_features(
    targets: DevicePoints,
    rows: tl.tensor,
    sources: DevicePoints,
    positions: tl.tensor,
    source_count: int,
    variant: Variant,
) -> tl.tensor:
    """Return the inner products, or for the Laplacian the distances less the source's norm."""
    total = tl.zeros((variant.tile_targets, variant.tile_sources), targets.data.dtype.element_ty)
    panel_stride = tl.multiple_of(tl.cdiv(source_count, variant.tile_sources) * variant.tile_sources, 16)
    starts = tl.load(targets.row_starts + rows)
    lengths = (tl.load(targets.row_starts + rows + 1) - starts).to(tl.int32)
    for entry in range(tl.max(lengths)):
        is_stored = entry < lengths
        features = tl.load(targets.features + starts + entry, is_stored, 0).to(tl.int64)
        left = tl.load(targets.data + starts + entry, is_stored, 0.0)[:, None]
        right = tl.load(sources.data + features[:, None] * panel_stride + positions[None, :])
        if variant.kind == _LAPLACIAN:
            total += tl.abs(left - right) - tl.abs(right)
        else:
            total += left * right
    return total


@triton.jit
def _compute_tile(
    parameters: tl.tensor,
    targets: DevicePoints,
    rows: tl.tensor,
    sources: DevicePoints,
    source_indices: tl.tensor,
    positions: tl.tensor,
    source_count: int,
    variant: Variant,
) -> tl.tensor:
    """Return k(targets[rows], sources[source_indices[positions]]). Positions past the end repeat the last."""
    columns = tl.load(source_indices + tl.minimum(positions, source_count - 1)).to(tl.int64)
    if variant.row_length:
        values = _reduce_dense_features(targets, rows, sources, columns, variant)
    else:
        values = _reduce_sparse_features(targets, rows, sources, positions, source_count, variant)
        if variant.kind == _LAPLACIAN:
            values += tl.load(sources.norms + columns)[None, :]
    gamma = tl.load(parameters)  # not a scalar argument, which Triton would round to float32
    coef0 = tl.load(parameters + 1)
    is_float32: tl.constexpr = values.dtype == tl.float32
    if variant.kind == _POLYNOMIAL:
        values = compute_polynomial(values, gamma, coef0, variant.degree)
    elif variant.kind == _SIGMOID:
        values = compute_sigmoid(values, gamma, coef0, is_float32)
    else:
        if variant.kind == _RBF and not variant.use_differences:
            norms = tl.load(targets.norms + rows)[:, None] + tl.load(sources.norms + columns)[None, :]
            values = norms - 2 * values
        values = compute_exponential(values, -gamma, is_float32)
    return values


@triton.jit
def _load_target_indices(target_indices: tl.tensor, target_count: int, variant: Variant) -> Any:
    """Return this program's positions in `target_indices`, and the indices at those positions."""
    positions = tl.program_id(0).to(tl.int64) * variant.tile_targets + tl.arange(0, variant.tile_targets)
    return positions, tl.load(target_indices + tl.minimum(positions, target_count - 1)).to(tl.int64)


# Triton would otherwise compile again for counts that are 1 or multiples of 16, and for unaligned slices.
_compile_program = triton.jit(
    do_not_specialize=["target_count", "source_count", "out_stride"],
    do_not_specialize_on_alignment=["target_indices", "source_indices", "weights", "out"],
)


@_compile_program
def store_block(
    parameters: tl.tensor,
    targets: DevicePoints,
    target_indices: tl.tensor,
    target_count: int,
    sources: DevicePoints,
    source_indices: tl.tensor,
    source_count: int,
    out: tl.tensor,
    out_stride: int,
    variant: Variant,
) -> None:
    """Set out[i, j] = k(target i, source j). The grid is (tiles of targets, tiles of sources)."""
    i, rows = _load_target_indices(target_indices, target_count, variant)
    j = tl.program_id(1) * variant.tile_sources + tl.arange(0, variant.tile_sources)
    tile = _compute_tile(parameters, targets, rows, sources, source_indices, j, source_count, variant)
    is_inside = (i < target_count)[:, None] & (j < source_count)[None, :]
    tl.store(out + i[:, None] * out_stride + j[None, :], tile, is_inside)


@_compile_program
def store_sums(
    parameters: tl.tensor,
    targets: DevicePoints,
    target_indices: tl.tensor,
    target_count: int,
    sources: DevicePoints,
    source_indices: tl.tensor,
    source_count: int,
    weights: tl.tensor,
    out: tl.tensor,
    output_count: tl.constexpr,
    variant: Variant,
) -> None:
    """Set out[p, i, r] to the sum of k(target i, source j) weights[j, r] over the sources of partition p.

    The grid is (tiles of targets, partitions). `output_count` is 1, or a power of two that is at least 16.
    """
    i, rows = _load_target_indices(target_indices, target_count, variant)
    outputs = tl.arange(0, output_count)
    total = tl.zeros((variant.tile_targets, output_count), out.dtype.element_ty)
    partition = tl.program_id(1)
    for start in range(
        partition * variant.tile_sources, source_count, tl.num_programs(1) * variant.tile_sources
    ):
        j = tl.multiple_of(start, 16) + tl.arange(0, variant.tile_sources)
        tile = _compute_tile(parameters, targets, rows, sources, source_indices, j, source_count, variant)
        if output_count == 1:
            total += tl.sum(tile * tl.load(weights + j, j < source_count, 0.0)[None, :], 1)[:, None]
        else:
            addresses = weights + j[:, None] * output_count + outputs[None, :]
            total = _multiply_tiles(tile, tl.load(addresses, (j < source_count)[:, None], 0.0), total)
    out_rows = out + (partition.to(tl.int64) * target_count + i) * output_count
    tl.store(out_rows[:, None] + outputs[None, :], total, (i < target_count)[:, None])


@triton.jit(do_not_specialize=["panel_stride"], do_not_specialize_on_alignment=["source_indices"])
def fill_panel(
    sources: DevicePoints, source_indices: tl.tensor, panel: tl.tensor, panel_stride: int, step: tl.constexpr
) -> None:
    """Copy sparse source j to column j of the zeroed `panel`. The grid has one program per source."""
    j = tl.program_id(0)
    row = tl.load(source_indices + j)
    end = tl.load(sources.row_starts + row + 1)
    for start in range(tl.load(sources.row_starts + row), end, step):
        entries = start + tl.arange(0, step)
        features = tl.load(sources.features + entries, entries < end, 0).to(tl.int64)
        values = tl.load(sources.data + entries, entries < end, 0.0)
        tl.store(panel + features * panel_stride + j, values, entries < end)
