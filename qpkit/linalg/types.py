"""Array types shared by Python and compiled code."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Indices = NDArray[np.int64]
type Unsigned = NDArray[np.uint32]


class Csr(NamedTuple):
    """A canonical CSR matrix for compiled code: each row's `indices` are in range, sorted and unique."""

    indptr: Indices
    indices: NDArray[np.int32]
    data: Floats
    shape: tuple[int, int]


type Rows = Floats | Csr
"""A row-major matrix: a C-contiguous float64 array or a `Csr`."""


def as_matrix(rows: Rows) -> Any:
    """Return `rows` as a NumPy array or a SciPy CSR array, without copying the values."""
    if not isinstance(rows, Csr):
        return rows
    from scipy.sparse import csr_array

    return csr_array((rows.data, rows.indices, rows.indptr.astype(np.int32)), shape=rows.shape)


def as_array(matrix: Any) -> Floats:
    """Return `Rows` or a SciPy sparse matrix as a dense array. A dense `matrix` is not copied."""
    matrix = as_matrix(matrix)
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def slice_rows(rows: Rows, start: int, stop: int) -> Rows:
    """Return rows[start:stop], without copying the values."""
    if not isinstance(rows, Csr):
        return rows[start:stop]
    span = slice(rows.indptr[start], rows.indptr[stop])
    shape = (stop - start, rows.shape[1])
    return Csr(rows.indptr[start : stop + 1] - span.start, rows.indices[span], rows.data[span], shape)
