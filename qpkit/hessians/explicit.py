"""Hessians whose entries are stored. `QP` builds them from validated copies of its argument G."""

import functools
from typing import Any

import numpy as np

from qpkit.hessians.base import Hessian, scatter_vector
from qpkit.jit.decorators import compiled
from qpkit.linalg.rows import multiply_magnitudes, multiply_rows
from qpkit.linalg.types import Csr, Floats, Indices, Rows, as_matrix

# Copying the selected rows is cheaper than a full product if at most one in this many is selected.
_MIN_SIZE_TO_SELECTION_RATIO = 8


@compiled(allocates=False)
def _extract_diagonal(rows: Csr, out: Floats) -> None:
    for i in range(len(out)):
        for position in range(rows.indptr[i], rows.indptr[i + 1]):
            if rows.indices[position] == i:
                out[i] = rows.data[position]


class Explicit(Hessian):
    """A Hessian with both triangles stored in `rows`."""

    rows: Rows

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        out = np.empty(self.size)
        multiply_rows(self.rows, scatter_vector(x, columns, self.size), out)
        return out if rows is None else out[rows]

    def magnitude(self, x: Floats) -> Floats:
        out = np.empty(self.size)
        multiply_magnitudes(self.rows, x, out)
        return out

    def multiply_abs(self, x: Floats) -> Floats:
        return self.magnitude(x)


class Dense(Explicit):
    """A dense Hessian. `factor` is the upper triangular R with G = R'R, or None if G is singular."""

    rows: Floats

    def __init__(self, rows: Floats, factor: Floats | None = None) -> None:
        self.size = len(rows)
        self.rows = rows
        self.factor = factor

    def diagonal(self) -> Floats:
        return self.rows.diagonal().copy()

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return self.rows[np.ix_(rows, columns)]

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        if columns is None or _MIN_SIZE_TO_SELECTION_RATIO * len(columns) > self.size:
            return super().product(x, columns, rows)
        # Rows equal columns by symmetry. Unlike matmul, einsum does not start NumPy's BLAS threads.
        out = np.einsum("i,ij->j", x, self.rows[columns])
        return out if rows is None else out[rows]

    def _build_dense(self) -> Floats:
        return self.rows.copy()


class Sparse(Explicit):
    """A sparse Hessian."""

    rows: Csr

    def __init__(self, rows: Csr) -> None:
        self.size = rows.shape[0]
        self.rows = rows
        self._diagonal = np.zeros(self.size)
        _extract_diagonal(rows, self._diagonal)

    @functools.cached_property
    def matrix(self) -> Any:
        """A SciPy CSR array that shares its values with `rows`."""
        return as_matrix(self.rows)

    def diagonal(self) -> Floats:
        return self._diagonal

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return self.matrix[rows][:, columns].toarray()
