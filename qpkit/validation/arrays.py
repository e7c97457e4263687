"""Validates array-like arguments and converts them to the dtypes and layouts that compiled code accepts.

The `name` parameter of each function is the argument's name in error messages.
"""

import sys
from typing import Any

import numpy as np

from qpkit.jit.direct_call import call_overload
from qpkit.linalg.types import Csr, Floats, Indices, Rows, as_matrix
from qpkit.validation.sparse import (
    CANONICAL,
    OUT_OF_RANGE,
    has_canonical_indices,
    scatter_rows,
    stack_sparse_rows,
    validate_sparse,
)

_FLOAT64 = np.dtype(np.float64)
_MAX_INT32 = 2**31 - 1  # sparse indices are stored as int32


def is_sparse(value: Any) -> bool:
    """Return whether `value` is a SciPy sparse array or matrix, without importing SciPy."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(value)


def to_float_array(name: str, value: Any) -> Floats:
    """Convert `value` to a C-contiguous float64 array, which may share its memory."""
    if type(value) is np.ndarray and value.dtype == _FLOAT64 and value.flags.c_contiguous:
        return value
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries")
    try:
        array = value.toarray() if is_sparse(value) else np.asarray(value)
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError("got None" if value is None else f"got dtype {array.dtype}")
        return np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None


def to_vector(name: str, value: Any, length: int | None = None, *, broadcast: bool = False) -> Floats:
    """Convert `value` to a float64 vector, which may share its memory.

    A single row or column is flattened. With `broadcast`, a scalar is repeated `length` times.
    """
    array = to_float_array(name, value)
    if broadcast and array.ndim == 0 and length is not None:
        out = np.empty(length)
        out.fill(array)
        return out
    if array.ndim != 1:
        if array.size and array.size != max(array.shape, default=1):
            raise ValueError(f"{name} must be a vector, not an array of shape {array.shape}")
        array = array.reshape(-1)
    if length is not None and len(array) != length:
        raise ValueError(f"{name} must have length {length}, not {len(array)}")
    return array


def to_dense_matrix(name: str, value: Any) -> Floats:
    """Convert `value` to a float64 matrix, which may share its memory. A vector becomes one row."""
    array = to_float_array(name, value)
    if array.ndim > 2:
        raise ValueError(f"{name} must be a matrix, not an array of shape {array.shape}")
    return np.atleast_2d(array)


def require_finite(name: str, values: Floats, *, allowed: float | None = None) -> None:
    """Raise ValueError if `values` contains NaN or an infinity other than `allowed`."""
    if np.isfinite(values).all():
        return
    invalid = np.argwhere(~np.isfinite(values) & (values != allowed))
    if len(invalid):
        value = values[tuple(invalid[0])]
        index = ", ".join(map(str, invalid[0]))
        cause = "NaN" if np.isnan(value) else f"{value:+}"
        if allowed is not None:
            hint = f"; write {allowed:+} for no constraint" if np.isnan(value) else ", which no x can satisfy"
            raise ValueError(f"{name}[{index}] is {cause}{hint}")
        raise ValueError(f"{name}[{index}] is {cause}, but {name} must be finite")


def _convert_to_csr(name: str, value: Any) -> Any:
    """Convert a sparse `value` to CSR. Its indices are checked first, since SciPy's conversions do not."""
    try:
        value = (
            value.copy() if value.format != "coo" else type(value)((value.data, value.coords), value.shape)
        )
        if value.format == "bsr":
            value.check_format()
        return value.reshape(1, -1).tocsr() if value.ndim == 1 else value.tocsr()
    except ValueError as error:
        raise ValueError(f"{name} is a corrupt sparse matrix: {error}") from None


def _clip_to_int32(indices: Any) -> Any:
    """Convert `indices` to int32 with saturation, so an invalid index stays out of range."""
    return np.clip(indices, -1, _MAX_INT32).astype(np.int32)


def copy_sparse_matrix(name: str, value: Any, *, transposed: bool = False) -> Csr:
    """Return a validated, canonical copy of a SciPy sparse matrix of any format, or of its transpose."""
    sparse_format, shape = value.format, value.shape
    if sparse_format not in ("csr", "csc") or len(shape) != 2:
        value = _convert_to_csr(name, value)
        sparse_format, shape = value.format, value.shape
    row_count, column_count = int(shape[transposed]), int(shape[not transposed])
    indptr, indices, data = value.indptr, value.indices, value.data
    is_csr = (sparse_format == "csr") != transposed
    if max(row_count, column_count, len(data)) >= _MAX_INT32:
        raise ValueError(f"{name} is too large: its row, column and nonzero counts must be below 2**31")
    out = np.empty(row_count + 1, np.int64), np.empty(len(data), np.int32), np.empty(len(data))
    try:
        status = validate_sparse(indptr, indices, data, is_csr, column_count, *out)
    except TypeError:  # the arrays are not contiguous int32, int32 and float64
        status = validate_sparse(
            _clip_to_int32(indptr),
            _clip_to_int32(indices),
            to_float_array(name, data),
            is_csr,
            column_count,
            *out,
        )
    if status == OUT_OF_RANGE:
        raise ValueError(f"{name} is a corrupt sparse matrix: an index is out of range")
    if status == CANONICAL:
        return Csr(*out, (row_count, column_count))
    matrix = as_matrix(Csr(*out, (row_count, column_count)))
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        cause = "NaN" if np.isnan(matrix.data).any() else "inf"
        raise ValueError(f"{name} contains {cause}, but must be finite")
    return Csr(matrix.indptr.astype(np.int64), matrix.indices, matrix.data, (row_count, column_count))


def is_canonical_csr(value: Any) -> bool:
    """Return whether a SciPy sparse `value` is CSR with int32 indices that are valid, sorted and unique."""
    if value.format != "csr" or value.ndim != 2:
        return False
    if len(value.indptr) != value.shape[0] + 1 or len(value.indices) != len(value.data):
        return False
    try:
        return has_canonical_indices(value.indptr, value.indices, value.shape[1])
    except TypeError:  # the arrays are not contiguous int32
        return False


def to_sparse_rows(rows: Rows) -> Csr:
    """Convert validated `rows` to `Csr`. A sparse argument is not copied."""
    if isinstance(rows, Csr):
        return rows
    i, j = np.nonzero(rows)
    return Csr(np.searchsorted(i, np.arange(len(rows) + 1)), j.astype(np.int32), rows[i, j], rows.shape)


def copy_matrix(name: str, value: Any) -> Rows:
    """Return a validated copy of a dense or sparse matrix. A `Csr` is never modified, so is shared."""
    if isinstance(value, Csr):
        return value
    if is_sparse(value):
        return copy_sparse_matrix(name, value)
    array = to_dense_matrix(name, value)
    require_finite(name, array)
    return array.copy()


def stack_rows(top: Rows, bottom: Rows) -> Rows:
    """Stack `top` above `bottom`. The result is sparse if either non-empty argument is."""
    if not bottom.shape[0] or not top.shape[0]:
        return bottom if bottom.shape[0] else top
    if not isinstance(top, Csr) and not isinstance(bottom, Csr):
        return np.concatenate((top, bottom))
    top, bottom = to_sparse_rows(top), to_sparse_rows(bottom)
    return call_overload(stack_sparse_rows, Csr, top, bottom)


def transpose_rows(rows: Rows) -> Rows:
    """Return the transpose of validated `rows`."""
    if not isinstance(rows, Csr):
        return np.ascontiguousarray(rows.T)
    row_count, column_count = rows.shape
    out = np.empty(column_count + 1, np.int64), np.empty_like(rows.indices), np.empty_like(rows.data)
    validate_sparse(rows.indptr.astype(np.int32), rows.indices, rows.data, False, row_count, *out)
    return Csr(*out, (column_count, row_count))


def validate_indices(indices: Indices | None, size: int) -> Indices:
    """Return `indices` as a contiguous int64 array, or raise IndexError if out of range. None means all."""
    if indices is None:
        return np.arange(size)
    indices = np.ascontiguousarray(indices, np.int64)
    if len(indices) and np.maximum.reduce(indices.view(np.uint64)) >= size:
        raise IndexError(f"indices must be from 0 to {size - 1}")
    return indices


def to_dense_rows(rows: Rows) -> Floats:
    """Convert validated `rows` to a dense array. A dense argument is not copied."""
    if not isinstance(rows, Csr):
        return rows
    out = np.zeros(rows.shape)
    scatter_rows(*rows[:3], out)
    return out


def validate_constraint_rows(name: str, matrix: Any, rhs_name: str, rhs: Any, n: int) -> tuple[Rows, Floats]:
    """Return a validated copy of `matrix` with `n` columns, and its right-hand side. None means no rows."""
    if matrix is None:
        if rhs is not None and to_float_array(rhs_name, rhs).size:
            raise ValueError(f"{rhs_name} is given without {name}")
        return np.empty((0, n)), np.empty(0)
    rows = copy_matrix(name, matrix)
    if rows.shape in ((0, 0), (1, 0)):
        rows = np.empty((0, n))
    if rows.shape[1] != n:
        raise ValueError(f"{name} must have {n} columns to match the length of g, not {rows.shape[1]}")
    if rhs is None and rows.shape[0]:
        raise ValueError(f"{name} is given without {rhs_name}")
    return rows, np.empty(0) if rhs is None else to_vector(rhs_name, rhs, rows.shape[0], broadcast=True)
