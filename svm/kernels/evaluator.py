"""Division of a kernel evaluation into interruptible, multithreaded calls of the macro-kernel."""

from collections.abc import Callable

import numpy as np

from qpkit.jit.simd import VECTOR_BYTES, allocate_aligned
from qpkit.linalg.types import Floats, Indices
from qpkit.runtime import threads
from svm.kernels.factoring import factor_points
from svm.kernels.layout import Layout
from svm.kernels.macrokernel import evaluate_tiles
from svm.kernels.tiles import (
    FACTORED_RBF,
    RBF,
    TILE_ROWS,
    Formula,
    OutputBlock,
    Points,
    Reals,
    SourceSums,
    Weights,
    Workspace,
)

_MIN_CYCLES_PER_THREAD = 1.5e5  # less work than this does not repay waking a thread
_MAX_CYCLES_PER_CALL = 4e8  # bounds the delay of an interrupt, which is checked between calls
_CYCLES_PER_WEIGHT = 0.1  # per kernel entry and row of weights
_MAX_SOURCE_BYTES = 400_000  # keeps the sources of one call in the L2 cache
_SOURCE_BYTES_PER_CYCLE = 100  # estimates the size of a source from the cost of one entry
_MIN_SOURCES_PER_CALL = 1024  # amortises the packing of the panels, which each call repeats
_MAX_UNSORTED_TARGETS = 256  # with more targets, sorting sparse sources repays its cost
_SOURCES_PER_STRIP = 256  # of a symmetric product; amortises packing, and wastes little on the diagonal
_TRANSPOSED_ROWS_PER_NONZERO = 2  # packing a nonzero costs as much as storing this many entries transposed
_SOURCES_PER_TRANSPOSED_CALL = 4096  # the granularity at which threads divide a transposed evaluation

_MAX_SCALED_NORM = 30  # of gamma |x|^2; up to it the norm expansion loses fewer than two digits
_OUTLIER_NORM_RATIO = 100  # the largest norm may exceed that limit by this factor

_SINGLE_SEGMENT = np.array([0, 2**62])
_SINGLE_OUTPUT = np.zeros((1, 1), np.int64)
_NO_INDICES = np.empty(0, np.int64)
_NO_SUMS = np.empty((0, 0, 0))


def select_distance_method(formula: Formula, layout: Layout, points: Points) -> Formula:
    """Return `formula`, with `use_differences` set if the norm expansion would be inaccurate on `points`."""
    if formula.kind != RBF or layout.is_sparse or not len(points.norms):
        return formula
    mean_norm = float(points.norms.sum()) / len(points.norms)
    scaled_norm = formula.gamma * max(mean_norm, float(points.norms.max()) / _OUTLIER_NORM_RATIO)
    return formula._replace(use_differences=not scaled_norm <= _MAX_SCALED_NORM)


class Evaluator:
    """Blocks and weighted sums of k(source, target), in the precision of the points. Thread-safe."""

    def __init__(self, formula: Formula, layout: Layout, sources: Points, targets: Points) -> None:
        self.formula = formula
        self.source_points = sources
        self._operands = (formula, sources, targets)
        if sources is targets and (factored := factor_points(formula, sources, layout.feature_count)):
            self._operands = (formula._replace(kind=FACTORED_RBF), factored, factored)
        self._dtype = targets.norms.dtype
        self._lane_count = VECTOR_BYTES // self._dtype.itemsize
        self._cycles_per_entry = layout.cycles_per_entry * self._dtype.itemsize / 4
        self._sparse_feature_count = layout.feature_count if layout.is_sparse else 0
        self._panel_vector_count = layout.feature_count
        self._max_transposed_rows = 0.0
        if layout.is_sparse:
            mean_row_length = len(targets.rows.data) / max(len(targets.norms), 1)
            self._max_transposed_rows = _TRANSPOSED_ROWS_PER_NONZERO * mean_row_length
            max_row_length = int((targets.rows.indptr[1:] - targets.rows.indptr[:-1]).max(initial=0))
            self._panel_vector_count = 1 + min(layout.feature_count, max_row_length * self._lane_count)
        empty = np.empty((0, 0), self._dtype)
        self._no_weights = Weights(empty, _SINGLE_SEGMENT, _SINGLE_OUTPUT)
        self._no_block = OutputBlock(empty, _NO_INDICES, _NO_INDICES)
        self._no_source_sums = SourceSums(empty.ravel(), np.empty((0, 0)))
        self._workspace_pool: list[Workspace] = []

    def compute_block(self, sources: Indices, targets: Indices) -> Floats:
        """Return the kernel matrix with one row per source and one column per target."""
        out = allocate_aligned(len(sources) * len(targets), self._dtype).reshape(len(sources), len(targets))
        batch_size = self._compute_batch_size(len(targets), 0)
        order = self._order_sources(sources, targets)
        for start in range(0, len(sources), batch_size):
            row_indices = order[start : start + batch_size]
            self._run_batch(sources[row_indices], targets, block=OutputBlock(out, row_indices, _NO_INDICES))
        return out

    def fill_rows(self, rows: Indices, columns: Indices, out: Reals, out_rows: Indices) -> None:
        """Write a few `rows` of a symmetric kernel matrix, restricted to `columns`, to out[out_rows].

        Packing a sparse point costs as much as dozens of entries, so if the rows are few, they are packed.
        """
        if len(rows) >= self._max_transposed_rows:
            order = self._order_sources(rows, columns)
            rows, out_rows = rows[order], out_rows[order]
            batch_size = self._compute_batch_size(len(columns), 0)
            for start in range(0, len(rows), batch_size):
                batch = slice(start, start + batch_size)
                self._run_batch(rows[batch], columns, block=OutputBlock(out, out_rows[batch], _NO_INDICES))
            return

        def fill_columns(positions: Indices) -> None:
            self._run_batch(columns[positions], rows, block=OutputBlock(out, positions, out_rows))

        self._divide_sources(fill_columns, columns, len(rows))

    def _divide_sources(self, task: Callable[[Indices], None], sources: Indices, target_count: int) -> None:
        """Call `task` on all threads, with the positions of sparse `sources` in batches sorted by length."""
        max_size = min(self._compute_batch_size(target_count, 0), _SOURCES_PER_TRANSPOSED_CALL)
        batch_count = -(-len(sources) // max_size)

        def run_batch(batch: int) -> None:
            start, stop = len(sources) * batch // batch_count, len(sources) * (batch + 1) // batch_count
            task(start + self._argsort_by_length(sources[start:stop]))

        threads.run_tasks(run_batch, range(batch_count))

    def compute_product(self, x: Floats, sources: Indices, targets: Indices) -> Floats:
        """Return x @ compute_block(sources, targets), in float64."""
        if self._should_sort(targets):
            order = self._argsort_by_length(sources)
            x, sources = x[order], sources[order]
        weights = Weights(x[None], _SINGLE_SEGMENT, _SINGLE_OUTPUT)
        return self._compute_panel_sums(weights, 1, sources, targets).ravel()[: len(targets)]

    def compute_symmetric_product(self, x: Floats, indices: Indices) -> Floats:
        """Return compute_product(x, indices, indices) for a symmetric matrix, from its lower triangle."""
        order = self._order_sources(indices, indices)
        x, indices = x[order].astype(self._dtype), indices[order]
        sums = np.zeros((-(-len(x) // self._lane_count), 1, self._lane_count))
        sorted_product = sums.ravel()
        target_weights = np.zeros(len(sorted_product), self._dtype)  # zero on the strip's diagonal block
        strip_size = min(_SOURCES_PER_STRIP, self._compute_batch_size(len(x), 2))
        for start in range(0, len(x), strip_size):
            strip = slice(start, stop := min(start + strip_size, len(x)))
            weights = Weights(x[None, strip], _SINGLE_SEGMENT, _SINGLE_OUTPUT)
            source_sums = SourceSums(target_weights, np.empty((-(-stop // self._lane_count), stop - start)))
            self._run_batch(indices[strip], indices[:stop], weights, sums=sums, source_sums=source_sums)
            sorted_product[strip] += source_sums.values.sum(axis=0)
            target_weights[strip] = x[strip]
        product = np.empty(len(x))
        product[order] = sorted_product[: len(x)]
        return product

    def compute_two_sided_product(
        self, x: Floats, sources: Indices, target_weights: Floats, targets: Indices
    ) -> tuple[Floats, Floats]:
        """Return x @ K and K @ target_weights for K = compute_block(sources, targets), from one pass."""
        panel_count = -(-len(targets) // self._lane_count)
        sums = np.zeros((panel_count, 1, self._lane_count))
        padded_weights = np.zeros(sums.size, self._dtype)
        padded_weights[: len(targets)] = target_weights
        source_product = np.empty(len(sources))
        for start in range(0, len(x), _SOURCES_PER_STRIP):
            strip = slice(start, start + _SOURCES_PER_STRIP)
            weights = Weights(x[None, strip].astype(self._dtype), _SINGLE_SEGMENT, _SINGLE_OUTPUT)
            source_sums = SourceSums(padded_weights, np.empty((panel_count, len(x[strip]))))
            self._run_batch(sources[strip], targets, weights, sums=sums, source_sums=source_sums)
            source_product[strip] = source_sums.values.sum(axis=0)
        return sums.ravel()[: len(targets)], source_product

    def compute_sums(self, weights: Weights, output_count: int, sources: Indices, targets: Indices) -> Floats:
        """Return the weighted sums over the sources, with one row per target and one column per output."""
        sums = self._compute_panel_sums(weights, output_count, sources, targets)
        return sums.swapaxes(1, 2).reshape(len(sums) * self._lane_count, output_count)[: len(targets)]

    def _should_sort(self, targets: Indices) -> bool:
        return self._sparse_feature_count > 0 and len(targets) > _MAX_UNSORTED_TARGETS

    def sort_columns(self, columns: Indices) -> Indices:
        """Return a copy of `columns` in the order in which `fill_rows` writes fastest."""
        return columns[self._order_sources(columns, columns)]

    def _order_sources(self, sources: Indices, targets: Indices) -> Indices:
        return self._argsort_by_length(sources) if self._should_sort(targets) else np.arange(len(sources))

    def _argsort_by_length(self, sources: Indices) -> Indices:
        """Order sparse sources by length, because a micro-kernel pads each group to its longest row."""
        indptr = self.source_points.rows.indptr
        return (indptr[sources + 1] - indptr[sources]).astype(np.uint16).argsort(kind="stable")

    def _compute_panel_sums(
        self, weights: Weights, output_count: int, sources: Indices, targets: Indices
    ) -> Floats:
        """Return the weighted sums with the axes panel, output and lane."""
        panel_count = -(-len(targets) // self._lane_count)
        sums = np.zeros((panel_count, output_count, self._lane_count))
        batch_size = self._compute_batch_size(len(targets), len(weights.values))
        for start in range(0, len(sources), batch_size):
            batch = slice(start, start + batch_size)
            values = np.array(weights.values[:, batch], self._dtype, order="C")
            segment_starts = weights.segment_starts - start if start else weights.segment_starts
            batch_weights = Weights(values, segment_starts, weights.output_indices)
            self._run_batch(sources[batch], targets, weights=batch_weights, sums=sums)
        return sums

    def _compute_batch_size(self, target_count: int, weight_row_count: int) -> int:
        """Return the number of sources per compiled call, which is a multiple of `TILE_ROWS`."""
        cycles_per_entry = self._cycles_per_entry + _CYCLES_PER_WEIGHT * weight_row_count
        max_sources = _MAX_CYCLES_PER_CALL / (max(target_count, 1) * cycles_per_entry)
        if target_count > self._lane_count:  # several panels read the same sources
            cached_sources = _MAX_SOURCE_BYTES / (_SOURCE_BYTES_PER_CYCLE * self._cycles_per_entry)
            max_sources = min(max_sources, max(cached_sources, _MIN_SOURCES_PER_CALL))
        return max(int(max_sources) // TILE_ROWS, 1) * TILE_ROWS

    def _run_batch(
        self,
        sources: Indices,
        targets: Indices,
        weights: Weights | None = None,
        block: OutputBlock | None = None,
        sums: Floats = _NO_SUMS,
        source_sums: SourceSums | None = None,
    ) -> None:
        threads.check_interrupt()
        cycles = self._cycles_per_entry * len(sources) * len(targets)
        thread_count = min(int(cycles / _MIN_CYCLES_PER_THREAD), len(targets) // self._lane_count)
        thread_count = min(thread_count, threads.get_thread_count()) if thread_count > 1 else 1
        formula, source_points, target_points = self._operands
        operands = (formula, target_points, targets, source_points, sources)
        outputs = (block or self._no_block, sums, source_sums or self._no_source_sums)
        scheduler = np.array((0, thread_count))

        def run_worker(_: int = 0) -> None:
            workspace = self._acquire_workspace()
            evaluate_tiles(*operands, weights or self._no_weights, *outputs, workspace, scheduler)
            self._workspace_pool.append(workspace)

        if thread_count > 1:
            threads.run_tasks(run_worker, range(thread_count))
        else:
            run_worker()

    def _acquire_workspace(self) -> Workspace:
        try:
            return self._workspace_pool.pop()
        except IndexError:
            tile_end = (TILE_ROWS + 1) * self._lane_count  # the extra row buffers a weighted sum
            norms_end = tile_end + self._lane_count
            size = norms_end + self._panel_vector_count * self._lane_count
            buffer = allocate_aligned(size, self._dtype, np.zeros)
            panel_offsets = np.zeros(self._sparse_feature_count + 1, np.uint32)
            return Workspace(buffer[:tile_end], buffer[tile_end:norms_end], buffer[norms_end:], panel_offsets)
