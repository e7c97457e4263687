"""Selection of dense or sparse storage for the compiled kernels, and conversion of data to that storage."""

import numpy as np
from numpy.typing import NDArray

from qpkit.jit.decorators import compiled
from qpkit.linalg.rows import get_row_entry, get_row_span
from qpkit.linalg.types import Csr, Floats, Indices, Rows
from qpkit.validation.arrays import to_dense_rows, to_sparse_rows
from svm.kernels.rows import sort_distinct, take_rows
from svm.kernels.tiles import LAPLACIAN, RBF, Points, SparseRows

_MEDIAN_SAMPLE_SIZE = 31  # the centre only has to lie among the data, so a small sample suffices
_MIN_SPARSE_WORK = 2e6  # rows x rows x features; below it, conversion costs more than it saves
_SPARSE_ENTRY_COST = 2  # a stored entry costs about as much as this many dense features
_SPARSE_ROW_OVERHEAD = 6  # the fixed cost of a sparse row, in dense features
_MAX_DENSIFIED_FEATURES = 256  # a dense copy of wider sparse input could exhaust memory
_MIN_UNUSED_FEATURES = 1024  # renumbering features pays only when it shrinks per-feature arrays this much

# The cost model of one float32 kernel entry, in processor cycles.
_ELEMENTWISE_CYCLES = 0.45
_SPARSE_ENTRIES_PER_CYCLE = 14
_DENSE_FEATURES_PER_CYCLE = 32

type _Features = NDArray[np.int32] | Indices


@compiled(allocates=False)
def _compress_rows(
    rows: Rows, centre: Floats, centred_features: Indices, last_row: Indices, is_l1: bool, points: Points
) -> None:
    """Write the nonzero entries of rows - centre and their norms to `points`.

    `centred_features` lists the nonzero entries of `centre`. `last_row` is a zeroed buffer that records,
    for each feature, the last row (counted from 1) that stored it.
    """
    out = points.rows
    end = 0
    for i in range(rows.shape[0]):
        row_start, entry_count = get_row_span(rows, i)
        for position in range(row_start, row_start + entry_count):
            feature, value = get_row_entry(rows, i, position)
            out.indices[end] = feature
            out.data[end] = value - centre[feature]
            last_row[feature] = i + 1
            end += value != centre[feature]
        for centred_feature in centred_features:
            out.indices[end] = centred_feature
            out.data[end] = -centre[centred_feature]
            end += last_row[centred_feature] != i + 1
        norm = 0.0
        for position in range(out.indptr[i], end):
            value = abs(out.data[position])
            norm += value if is_l1 else value * value
        out.indptr[i + 1] = end
        points.norms[i] = norm
    out.indices[end] = len(centre)
    out.data[end] = 0.0


def _renumber_features(rows: Csr, features: _Features) -> Csr:
    """Number the sorted `features` from 0, and map every other feature to one additional last column."""
    indices = features.searchsorted(rows.indices)
    indices[np.append(features, -1)[indices] != rows.indices] = len(features)
    return Csr(rows.indptr, indices.astype(np.int32), rows.data, (rows.shape[0], len(features) + 1))


def _to_writeable_dense(rows: Rows) -> Floats:
    array = to_dense_rows(rows)
    return array if array.flags.writeable else array.copy()  # a read-only array would trigger recompilation


def _sample_columns(rows: Csr, stride: int, features: Indices) -> Floats:
    """Return rows[::stride, features] as a dense array, without the overhead of SciPy's indexing."""
    sample = take_rows(rows, np.arange(0, rows.shape[0], stride))
    return _to_writeable_dense(_renumber_features(sample, features))[:, :-1]


class Layout:
    """The faster storage for `rows` under the kernel `kind`, if each row is paired with `pair_count` others.

    Distances are invariant under translation, so distance kernels centre each feature on its median. That
    avoids cancellation on data far from the origin, and gives zeros where most rows share a value.

    `cycles_per_entry` estimates the cost of one kernel entry in float32. In float64 it is twice as high.
    """

    def __init__(self, rows: Rows, kind: int, pair_count: int) -> None:
        self.kind = kind
        row_count, self.feature_count = rows.shape
        self._used_features: _Features | None = None
        if isinstance(rows, Csr) and self.feature_count > 2 * len(rows.data) + _MIN_UNUSED_FEATURES:
            self._used_features = sort_distinct(rows.indices)
            self.feature_count = len(self._used_features) + 1
            rows = _renumber_features(rows, self._used_features)
        self._centre, entries_per_row = self._estimate_centre(rows)

        sparse_cost = _SPARSE_ENTRY_COST * entries_per_row
        is_faster_sparse = (
            sparse_cost + _SPARSE_ROW_OVERHEAD < self.feature_count
            and row_count * pair_count * self.feature_count > _MIN_SPARSE_WORK
        )
        is_too_wide = isinstance(rows, Csr) and self.feature_count > max(_MAX_DENSIFIED_FEATURES, sparse_cost)
        self.is_sparse = is_faster_sparse or is_too_wide or self._used_features is not None
        if self.is_sparse:
            self.cycles_per_entry = _ELEMENTWISE_CYCLES + entries_per_row / _SPARSE_ENTRIES_PER_CYCLE
        else:
            self.cycles_per_entry = _ELEMENTWISE_CYCLES + self.feature_count / _DENSE_FEATURES_PER_CYCLE

    def _estimate_centre(self, rows: Rows) -> tuple[Floats, float]:
        """Return the centre, and the mean number of features in which a row differs from it."""
        row_count = rows.shape[0]
        centre = np.zeros(self.feature_count)
        stride = max(row_count // _MEDIAN_SAMPLE_SIZE, 1) | 1
        can_centre = self.kind in (RBF, LAPLACIAN) and row_count > 0
        sampled_features: slice | Indices = slice(None)
        if isinstance(rows, Csr):
            # Only a feature that is stored in most rows can have a nonzero median.
            occurrences = np.bincount(rows.indices, minlength=self.feature_count)
            sampled_features = frequent_features = np.flatnonzero(2 * occurrences > row_count)
            if not (can_centre and len(frequent_features)):
                return centre, len(rows.data) / max(row_count, 1)
            sample = _sample_columns(rows, stride, frequent_features)
            other_entries = max(len(rows.data) / row_count - np.count_nonzero(sample) / len(sample), 0.0)
        else:
            sample = rows[::stride]
            other_entries = 0.0
        if can_centre:
            median = np.sort(sample, axis=0)[len(sample) // 2]
            # A feature that equals zero at least as often as its median is already near the origin.
            centre[sampled_features] = median * ((sample == median).sum(axis=0) > (sample == 0).sum(axis=0))
        sampled_entries = np.count_nonzero(sample != centre[sampled_features]) / max(len(sample), 1)
        return centre, other_entries + sampled_entries

    def convert_rows(self, rows: Rows) -> Points:
        """Return `rows` in this layout, in float64. A dense layout neither copies nor centres them."""
        if self._used_features is not None:
            rows = _renumber_features(to_sparse_rows(rows), self._used_features)
        if not self.is_sparse:
            rows = _to_writeable_dense(rows)
            return Points(rows, np.einsum("ij,ij->i", rows, rows))
        row_count = rows.shape[0]
        centred_features = self._centre.nonzero()[0]
        if isinstance(rows, Csr):
            capacity = 1 + len(rows.data) + row_count * len(centred_features)
        else:
            rows = _to_writeable_dense(rows)
            capacity = 1 + np.count_nonzero(rows != self._centre)
        indptr = np.zeros(row_count + 1, np.int64)
        indices = np.empty(capacity, np.uint32)
        data = np.empty(capacity)
        points = Points(SparseRows(indptr, indices, data), np.empty(row_count))
        last_row = np.zeros(self.feature_count, np.int64)
        _compress_rows(rows, self._centre, centred_features, last_row, self.kind == LAPLACIAN, points)
        used_size = indptr[-1] + 1
        return Points(SparseRows(indptr, indices[:used_size], data[:used_size]), points.norms)

    def convert_to_float32(self, points: Points) -> Points:
        """Return a centred float32 copy of the result of `convert_rows`."""
        rows = points.rows
        if self.is_sparse:
            return Points(rows._replace(data=rows.data.astype(np.float32)), points.norms.astype(np.float32))
        centred = np.subtract(rows, self._centre, out=np.empty(rows.shape, np.float32), casting="same_kind")
        return Points(centred, np.einsum("ij,ij->i", centred, centred, dtype=np.float64).astype(np.float32))
