"""Selection and batching of dense or sparse rows, and sets of their indices or values."""

from collections.abc import Callable
from typing import overload

import numpy as np

from qpkit.linalg.types import Csr, Floats, Indices, Rows, slice_rows

type RowFunction = Callable[[Rows], Floats]
"""A function of validated rows whose result has one row per input row."""

_MAX_BATCH_ELEMENTS = 2**22  # limits the temporaries of a batch to 32 MiB of float64
_MIN_BATCH_ROWS = 64  # fills a panel, and amortises the overhead of a call


@overload
def take_rows(rows: Csr, indices: Indices) -> Csr: ...
@overload
def take_rows(rows: Floats, indices: Indices) -> Floats: ...
def take_rows(rows: Rows, indices: Indices) -> Rows:
    """Return a copy of rows[indices]."""
    if not isinstance(rows, Csr):
        return rows[indices]
    counts = rows.indptr[indices + 1] - rows.indptr[indices]
    indptr = np.concatenate(([0], np.cumsum(counts)))
    positions = np.arange(indptr[-1]) + np.repeat(rows.indptr[indices] - indptr[:-1], counts)
    return Csr(indptr, rows.indices[positions], rows.data[positions], (len(indices), rows.shape[1]))


def make_batched(function: RowFunction, elements_per_row: int) -> RowFunction:
    """Wrap `function`, which allocates `elements_per_row` numbers per row, to run in bounded memory."""
    batch_size = max(_MAX_BATCH_ELEMENTS // max(elements_per_row, 1), _MIN_BATCH_ROWS)

    def evaluate_batches(X: Rows) -> Floats:
        row_count = X.shape[0]
        if row_count <= batch_size:
            return function(X)
        starts = range(0, row_count, batch_size)
        batches = (slice_rows(X, start, min(start + batch_size, row_count)) for start in starts)
        return np.concatenate([function(batch) for batch in batches])

    return evaluate_batches


def sort_distinct[Values: np.ndarray](values: Values) -> Values:
    """Return `np.unique(values)` for a vector without NaN. NumPy's hash table is several times slower."""
    values = values.copy()
    values.sort()
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return values.compress(is_first)  # type: ignore[return-value]
