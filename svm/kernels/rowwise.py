"""Evaluation of an expansion one target at a time, for batches too small to fill the lanes of a tile."""

from typing import NamedTuple

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.jit.simd import VECTOR_BYTES
from qpkit.linalg.rows import add_row, dot_row, get_row_entry, get_row_span
from qpkit.linalg.types import Floats, Indices
from qpkit.linalg.vectors import dot, fill_vector
from qpkit.runtime import threads
from svm.kernels.elementwise import apply_formula
from svm.kernels.expansion import Coefficients
from svm.kernels.layout import Layout
from svm.kernels.tiles import LAPLACIAN, Formula, Points, uses_norm_expansion

MAX_ROWWISE_TARGETS = 3
"""Above this number of targets, one partly filled panel is faster than a pass per target."""

MAX_PANEL_OUTPUTS = 20_000
"""Above this number of outputs, the sums of a panel exceed the processor's cache, and passes are faster."""

_LANE_COUNT = VECTOR_BYTES // 8  # of a float64 vector


class RowWeights(NamedTuple):
    """`Coefficients` with `output_indices` transposed, so that a pass reads both arrays sequentially."""

    values: Floats
    segment_starts: Indices
    output_indices: Indices
    output_count: int


def build_row_weights(coefficients: Coefficients) -> RowWeights:
    values, segment_starts, output_indices, output_count = coefficients
    return RowWeights(values, segment_starts, output_indices.T.copy(), output_count)


@subroutine()
def _add_outputs(weights: RowWeights, kernel_values: Floats, out: Floats) -> None:
    """Add the weighted sums of one target's `kernel_values` to `out`."""
    starts = weights.segment_starts
    for weight_row in range(len(weights.values)):
        values, outputs = weights.values[weight_row], weights.output_indices[weight_row]
        for segment in range(len(outputs)):
            begin, end = np.uint64(starts[segment]), np.uint64(starts[segment + 1])
            total = 0.0
            if end - begin < _LANE_COUNT:  # too short to repay the set-up of a vectorised sum
                for j in range(begin, end):
                    total += values[j] * kernel_values[j]
            else:
                total = dot(values[begin:end], kernel_values[begin:end])
            out[np.uint64(outputs[segment])] += total


@compiled(allocates=False)
def _add_all_outputs(weights: RowWeights, kernel_values: Floats, out: Floats) -> None:
    for target in range(len(out)):
        _add_outputs(weights, kernel_values[target], out[target])


def combine_kernel_values(weights: RowWeights, kernel_values: Floats) -> Floats:
    """Return the outputs for `kernel_values`, which has one row per target and one column per vector."""
    out = np.zeros((len(kernel_values), weights.output_count))
    threads.divide_range(
        lambda start, stop: _add_all_outputs(weights, kernel_values[start:stop], out[start:stop]),
        len(out),
        len(out) * weights.values.size,
    )
    return out


@subroutine(simd=True)
def _compute_arguments(
    formula: Formula, sources: Points, is_sparse: bool, x: Floats, x_norm: float, out: Floats
) -> None:
    """Write the inner product or distance between x and each source, in the form `apply_formula` expects."""
    norm_factor = 0.5 if uses_norm_expansion(formula) else 0.0
    for i in range(len(sources.norms)):
        if formula.kind != LAPLACIAN and not formula.use_differences:
            out[i] = dot_row(sources.rows, i, x) - norm_factor * (x_norm + sources.norms[i])
            continue
        row_start, entry_count = get_row_span(sources.rows, i)
        distance = x_norm if is_sparse else 0.0
        for k in range(entry_count):
            j, value = get_row_entry(sources.rows, i, row_start + k)
            delta = abs(x[j] - value)
            distance += (
                delta * delta if formula.use_differences else delta - abs(x[j]) if is_sparse else delta
            )
        out[i] = distance


@compiled(allocates=False)
def _accumulate_sums(
    formula: Formula,
    sources: Points,
    targets: Points,
    is_sparse: bool,
    weights: RowWeights,
    x: Floats,
    kernel_values: Floats,
    start: int,
    stop: int,
    out: Floats,
) -> None:
    """Add the weighted sums of targets start:stop to `out`. `x` and `kernel_values` are zeroed buffers."""
    for target in range(start, stop):
        if target > start:
            fill_vector(x, 0.0)
        add_row(targets.rows, target, 1.0, x)
        _compute_arguments(formula, sources, is_sparse, x, targets.norms[target], kernel_values)
        apply_formula(formula, kernel_values, len(kernel_values) // _LANE_COUNT)
        _add_outputs(weights, kernel_values, out[target])


def compute_rowwise_sums(
    formula: Formula, layout: Layout, sources: Points, targets: Points, weights: RowWeights
) -> Floats:
    """Return the weighted sums over all sources, with one row per target and one column per output."""
    padding = 2 * _LANE_COUNT  # apply_formula processes two vectors at a time
    out = np.zeros((len(targets.norms), weights.output_count))

    def accumulate_part(start: int, stop: int) -> None:
        kernel_values = np.zeros((len(sources.norms) // padding + 1) * padding)
        x = np.zeros(layout.feature_count)
        _accumulate_sums(
            formula, sources, targets, layout.is_sparse, weights, x, kernel_values, start, stop, out
        )

    threads.divide_range(accumulate_part, len(out), len(out) * weights.values.size)
    return out
