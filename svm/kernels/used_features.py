"""Removal of the empty columns of wide sparse data.

Sparse products allocate arrays with one entry per column, which for hashed features far exceed the data.
"""

from typing import Any

import numpy as np
from scipy import sparse

from qpkit.linalg.types import Csr, as_matrix
from svm.kernels.rows import sort_distinct


class UsedFeatures:
    """The columns in which X has entries, if X is CSR with fewer entries than columns; else all columns."""

    def __init__(self, X: Any) -> None:
        self._feature_count = X.shape[1]
        is_wide = not isinstance(X, np.ndarray) and 0 < X.indptr[-1] < X.shape[1]
        self._indices = sort_distinct(X.indices) if is_wide else None

    def select_columns(self, X: Any) -> Any:
        """Return these columns of X, which is dense, CSR or a `Csr`, in the same form."""
        if self._indices is None:
            return X
        if isinstance(X, np.ndarray):
            return X.take(self._indices, axis=1)
        columns = self._indices.searchsorted(X.indices)
        kept = (self._indices.take(columns, mode="clip") == X.indices).nonzero()[0]
        shape = X.shape[0], len(self._indices)
        selected = Csr(kept.searchsorted(X.indptr), columns[kept].astype(np.int32), X.data[kept], shape)
        return selected if isinstance(X, Csr) else as_matrix(selected)

    def restore_columns(self, selected: Any) -> Any:
        """Invert `select_columns`, with zeros in the other columns. The result is CSR if there are any."""
        if self._indices is None:
            return selected
        selected = sparse.csr_array(selected)
        arrays = selected.data, self._indices[selected.indices], selected.indptr
        return sparse.csr_array(arrays, shape=(selected.shape[0], self._feature_count))
