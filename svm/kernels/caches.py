"""A cache of the full kernel matrix, for kernels whose entries cost far more to compute than to load."""

import numpy as np

from qpkit import Hessian
from qpkit.linalg.types import Floats, Indices
from qpkit.validation.arrays import validate_indices
from svm.kernels.hessians import Stored, select_nonzero_terms

_BATCH_ROWS = 512  # rows per evaluation; bounds the temporary block


class LazyTable(Stored):
    """The full matrix of `hessian`. Each row is computed at its first use by any view or thread.

    Pickles store this class's path and its constructor argument.
    """

    def __init__(self, hessian: Hessian) -> None:
        self.size = hessian.size
        self.matrix = np.empty(hessian.shape)
        self._diagonal = hessian.diagonal()
        self._hessian = hessian
        self._is_computed = np.zeros(self.size, bool)

    def __reduce__(self) -> tuple[type, tuple[Hessian]]:
        return LazyTable, (self._hessian,)

    def _compute_missing_rows(self, rows: Indices) -> None:
        missing = np.unique(rows[~self._is_computed[rows]])
        all_columns = np.arange(self.size)
        for start in range(0, len(missing), _BATCH_ROWS):  # racing threads write identical values
            batch = missing[start : start + _BATCH_ROWS]
            self.matrix[batch] = self._hessian.block(batch, all_columns)
            self._is_computed[batch] = True

    def block(self, rows: Indices, columns: Indices) -> Floats:
        self._compute_missing_rows(validate_indices(rows, self.size))
        return super().block(rows, columns)

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        x, columns = select_nonzero_terms(x, columns)
        self._compute_missing_rows(validate_indices(columns, self.size))
        return super().product(x, columns, rows)
