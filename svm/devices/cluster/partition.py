"""The state and the computations of one worker. A `Partition` runs as a Dask actor."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpkit.linalg.types import Floats, Indices, Rows
from qpkit.runtime import threads
from svm.kernels.evaluator import Evaluator
from svm.kernels.layout import Layout
from svm.kernels.rows import take_rows
from svm.kernels.tiles import Formula, Points

type RowMask = NDArray[np.uint8]
"""One bit for each row of a partition, as `numpy.packbits` stores them."""


class Partition:
    """Some rows of X, at which it evaluates sums of kernel values with `thread_count` threads."""

    _rows: Rows
    _layout: Layout

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count

    def store_rows(self, rows: Rows, layout: Any) -> None:
        """Receive the rows, and the client's `Layout` for a standard kernel.

        The scheduler would keep a copy of the rows if they were an argument of the constructor.
        """
        self._rows = rows
        self._layout = layout

    def evaluate_expansion(self, mask: RowMask, expansion: Callable[[Any], Floats]) -> Floats:
        """Return `expansion` at the rows in `mask`, in float64."""
        return np.concatenate(self._map_rows(lambda rows, _: expansion(take_rows(self._rows, rows)), mask))

    def multiply_float32(self, mask: RowMask, formula: Formula, vectors: Rows, x: Floats) -> Floats:
        """Return k(rows in `mask`, vectors) @ x for the standard kernel `formula`, from float32 entries."""
        layout = self._layout
        sources = layout.convert_to_float32(layout.convert_rows(vectors))
        evaluator = Evaluator(formula, layout, sources, self._float32_points)
        return np.concatenate(
            self._map_rows(lambda rows, _: evaluator.compute_product(x, np.arange(len(x)), rows), mask)
        )

    def multiply_both_sides(
        self, mask: RowMask, row_weights: Floats, formula: Formula, vectors: Rows, x: Floats
    ) -> tuple[Floats, Floats]:
        """Return K @ x and row_weights @ K for K = k(rows in `mask`, vectors), in float64."""
        evaluator = Evaluator(formula, self._layout, self._layout.convert_rows(vectors), self._points)

        def multiply_rows(rows: Indices, span: slice) -> tuple[Floats, Floats]:
            return evaluator.compute_two_sided_product(x, np.arange(len(x)), row_weights[span], rows)

        row_products, vector_products = zip(*self._map_rows(multiply_rows, mask))
        return np.concatenate(row_products), np.sum(vector_products, axis=0)

    @functools.cached_property
    def _points(self) -> Points:
        return self._layout.convert_rows(self._rows)

    @functools.cached_property
    def _float32_points(self) -> Points:
        return self._layout.convert_to_float32(self._points)

    def _map_rows[Result](self, function: Callable[[Indices, slice], Result], mask: RowMask) -> list[Result]:
        """Call `function(rows[span], span)` on one span of the rows in `mask` per thread of the worker.

        Dask sets OMP_NUM_THREADS=1, which would limit the pool of `qpkit.runtime.threads` to one thread.
        """
        rows = np.unpackbits(mask).view(bool).nonzero()[0]
        span_count = min(self._thread_count, len(rows))

        def run_span(index: int) -> Result:
            span = slice(len(rows) * index // span_count, len(rows) * (index + 1) // span_count)
            with threads.limit_threads(1):
                return function(rows[span], span)

        if span_count == 1:
            return [run_span(0)]
        with ThreadPoolExecutor(span_count) as pool:
            return list(pool.map(run_span, range(span_count)))
