"""Division of a kernel evaluation into launches of the Triton programs."""

from collections.abc import Iterator

import numpy as np
import torch

from qpkit.linalg.types import Floats, Indices
from qpkit.runtime import threads
from svm.devices.gpu import programs
from svm.devices.gpu.memory import download_tensor, upload_array, upload_padded_rows, use_device
from svm.devices.gpu.programs import DevicePoints, Variant
from svm.kernels.layout import Layout
from svm.kernels.tiles import LAPLACIAN, Formula, Points

OUTPUT_GROUP_SIZE = 16
"""Several outputs are summed by a matrix product, whose smallest dimension in Triton is this."""

_ROW_ALIGNMENT = 16  # dense rows are padded to a multiple of that dimension too
_MIN_PROGRAM_COUNT = 1024  # occupies every multiprocessor several times
_MAX_ENTRIES_PER_LAUNCH = 2**35  # bounds the delay of an interrupt
_MAX_SOURCES_PER_LAUNCH = 2**19  # the second axis of a CUDA grid is limited to 65535 programs
_MAX_PANEL_BYTES = 2**28
_PANEL_FILL_STEP = 128  # entries per iteration of `fill_panel`


def _divide_rounding_up(count: int, divisor: int) -> int:
    return -(-count // divisor)


def _get_row_length(layout: Layout) -> int:
    return (
        0
        if layout.is_sparse
        else _divide_rounding_up(layout.feature_count or 1, _ROW_ALIGNMENT) * _ROW_ALIGNMENT
    )


def select_variant(formula: Formula, row_length: int, dtype: torch.dtype) -> Variant:
    """Return the compile-time parameters. The tile sizes are estimates, not tuned on a GPU."""
    tile_features = 32 if row_length % 32 == 0 else 16
    if not row_length:
        tile_shape = 16, 64
    elif formula.kind == LAPLACIAN or formula.use_differences:
        tile_shape = 64, 64
    else:
        tile_shape = (64, 64) if dtype == torch.float32 else (64, 32)
    return Variant(
        formula.kind, formula.degree, formula.use_differences, row_length, *tile_shape, tile_features
    )


def upload_points(points: Points, layout: Layout, device: torch.device) -> DevicePoints:
    """Copy the result of `layout.convert_rows` or `layout.convert_to_float32` to `device`."""
    dtype = torch.float32 if points.norms.dtype == np.float32 else torch.float64
    with use_device(device):
        norms = upload_array(points.norms, dtype, device)
        if not layout.is_sparse:
            return DevicePoints(
                upload_padded_rows(points.rows, _get_row_length(layout), dtype, device), norms, norms, norms
            )
        values = upload_array(points.rows.data, dtype, device)
        features = upload_array(points.rows.indices, torch.int32, device)
        return DevicePoints(values, features, upload_array(points.rows.indptr, torch.int64, device), norms)


class GpuEvaluator:
    """Blocks and weighted sums of k(target, source), in the precision of `sources`. Thread-safe."""

    def __init__(self, formula: Formula, layout: Layout, sources: DevicePoints) -> None:
        self.sources = sources
        self._device = sources.norms.device
        self._dtype = sources.norms.dtype
        self._feature_count = layout.feature_count
        self._variant = select_variant(formula, _get_row_length(layout), self._dtype)
        self._constants = self._variant.wrap_constants()
        with use_device(self._device):
            self._parameters = upload_array(
                np.array([formula.gamma, formula.coef0]), self._dtype, self._device
            )

    def compute_block(self, targets: DevicePoints, rows: Indices, columns: Indices) -> Floats:
        """Return the matrix k(targets[rows], sources[columns])."""
        variant = self._variant
        with use_device(self._device):
            out = torch.empty((len(rows), len(columns)), dtype=self._dtype, device=self._device)
            for batch, operands in self._iterate_batches(targets, rows, columns):
                source_tile_count = _divide_rounding_up(batch.stop - batch.start, variant.tile_sources)
                grid = _divide_rounding_up(len(rows), variant.tile_targets), source_tile_count
                programs.store_block[grid](
                    *operands, out[:, batch], len(columns), self._constants, enable_fp_fusion=True
                )
            return download_tensor(out)

    def compute_sums(self, targets: DevicePoints, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """Return k(targets[rows], sources[columns]) @ weights in float64.

        `weights` has at most `OUTPUT_GROUP_SIZE` columns.
        """
        variant = self._variant
        output_count = weights.shape[1]
        target_tile_count = _divide_rounding_up(len(rows), variant.tile_targets)
        total = None
        with use_device(self._device):
            if output_count == 1:
                device_weights = upload_array(weights, self._dtype, self._device)
            else:
                device_weights = upload_padded_rows(weights, OUTPUT_GROUP_SIZE, self._dtype, self._device)
            padded_count = device_weights.shape[1]
            for batch, operands in self._iterate_batches(targets, rows, columns):
                partition_count = min(
                    _divide_rounding_up(_MIN_PROGRAM_COUNT, target_tile_count),
                    _divide_rounding_up(batch.stop - batch.start, variant.tile_sources),
                )
                out = device_weights.new_empty((partition_count, len(rows), padded_count))
                programs.store_sums[target_tile_count, partition_count](
                    *operands,
                    device_weights[batch],
                    out,
                    padded_count,
                    self._constants,
                    enable_fp_fusion=True,
                )
                sums = out.sum(0, dtype=torch.float64)  # unlike atomic additions, this is reproducible
                total = sums if total is None else total.add_(sums)
            if total is None:
                return np.zeros((len(rows), output_count))
            return download_tensor(total)[:, :output_count]

    def _iterate_batches(
        self, targets: DevicePoints, rows: Indices, columns: Indices
    ) -> Iterator[tuple[slice, tuple[object, ...]]]:
        """Yield each slice of `columns` that one launch covers, and the operands that both programs share."""
        if not (len(rows) and len(columns)):
            return
        source_indices = upload_array(columns, torch.int32, self._device)
        target_indices = source_indices if rows is columns else upload_array(rows, torch.int32, self._device)
        is_sparse = not self._variant.row_length
        batch_size = min(_MAX_ENTRIES_PER_LAUNCH // len(rows), _MAX_SOURCES_PER_LAUNCH)
        if is_sparse:
            batch_size = min(batch_size, _MAX_PANEL_BYTES // (self._feature_count * self._dtype.itemsize))
        batch_size = max(batch_size // self._variant.tile_sources, 1) * self._variant.tile_sources
        for start in range(0, len(columns), batch_size):
            threads.check_interrupt()
            if start and self._device.type == "cuda":
                torch.cuda.current_stream().synchronize()  # queued launches cannot be interrupted
            batch = slice(start, min(start + batch_size, len(columns)))
            indices = source_indices[batch]
            sources = self._build_panel(indices) if is_sparse else self.sources
            yield (
                batch,
                (self._parameters, targets, target_indices, len(rows), sources, indices, len(indices)),
            )

    def _build_panel(self, indices: torch.Tensor) -> DevicePoints:
        tile_sources = self._variant.tile_sources
        stride = _divide_rounding_up(len(indices), tile_sources) * tile_sources
        panel = self.sources.data.new_zeros((self._feature_count, stride))
        programs.fill_panel[len(indices),](
            self.sources, indices, panel, stride, _PANEL_FILL_STEP, enable_fp_fusion=True
        )
        return self.sources._replace(data=panel)
