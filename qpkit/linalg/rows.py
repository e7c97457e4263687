"""Operations on one row of a dense or sparse matrix, so that one compiled loop serves both."""

from typing import Any

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.jit.dispatch import dispatch_by_storage as dispatch_by_storage
from qpkit.jit.dispatch import dispatch_by_type as dispatch_by_type
from qpkit.linalg.types import Csr, Floats, Rows
from qpkit.linalg.vectors import add_multiple, dot


@subroutine(forceinline=True)
def _get_dense_span(rows: Floats, i: int) -> tuple[int, int]:
    return 0, rows.shape[1]


@subroutine(forceinline=True)
def _get_sparse_span(rows: Csr, i: int) -> tuple[int, int]:
    return rows.indptr[i], rows.indptr[i + 1] - rows.indptr[i]


@subroutine(forceinline=True)
def _get_dense_entry(rows: Floats, i: int, position: int) -> tuple[Any, float]:
    return np.uint32(position), rows[i, np.uint64(position)]


@subroutine(forceinline=True)
def _get_sparse_entry(rows: Csr, i: int, position: int) -> tuple[Any, float]:
    return np.uint32(rows.indices[np.uint64(position)]), rows.data[np.uint64(position)]


@subroutine(forceinline=True)
def _dot_dense_row(rows: Floats, i: int, x: Floats) -> float:
    return dot(rows[i], x)


@subroutine(simd=True, forceinline=True)
def _dot_sparse_row(rows: Csr, i: int, x: Floats) -> float:
    total = 0.0
    for position in range(rows.indptr[i], rows.indptr[i + 1]):
        j, value = _get_sparse_entry(rows, i, position)
        total += value * x[j]
    return total


@subroutine(forceinline=True)
def _add_dense_row(rows: Floats, i: int, factor: float, out: Floats) -> None:
    add_multiple(factor, rows[i], out)


@subroutine(simd=True, forceinline=True)
def _add_sparse_row(rows: Csr, i: int, factor: float, out: Floats) -> None:
    for position in range(rows.indptr[i], rows.indptr[i + 1]):
        j, value = _get_sparse_entry(rows, i, position)
        out[j] += factor * value


get_row_span = dispatch_by_storage(_get_dense_span, _get_sparse_span)
"""get_row_span(rows, i) returns the first position of row i and its number of stored entries."""
get_row_entry = dispatch_by_storage(_get_dense_entry, _get_sparse_entry)
"""get_row_entry(rows, i, position) returns the column and the value.

The column is unsigned, so that indexing with it skips the check for a negative index.
"""
dot_row = dispatch_by_storage(_dot_dense_row, _dot_sparse_row)
"""dot_row(rows, i, x) returns rows[i] @ x."""
add_row = dispatch_by_storage(_add_dense_row, _add_sparse_row)
"""add_row(rows, i, factor, out) adds factor * rows[i] to `out`."""


@compiled(allocates=False)
def multiply_rows(rows: Rows, x: Floats, out: Floats) -> None:
    """Set out = rows @ x."""
    for i in range(rows.shape[0]):
        out[i] = dot_row(rows, i, x)


@compiled(allocates=False)
def add_transposed_product(rows: Rows, z: Floats, out: Floats) -> None:
    """Add rows' @ z to `out`."""
    for i in range(rows.shape[0]):
        if z[i] != 0.0:
            add_row(rows, i, z[i], out)


@compiled(allocates=False)
def add_sparse_product(left: Csr, right: Rows, out: Floats) -> None:
    """Add left @ right to the dense matrix `out`."""
    for i in range(len(out)):
        for position in range(left.indptr[i], left.indptr[i + 1]):
            add_row(right, left.indices[position], left.data[position], out[i])


@compiled(simd=True, allocates=False)
def multiply_magnitudes(rows: Rows, x: Floats, out: Floats) -> None:
    """Set out = |rows| @ |x|."""
    for i in range(rows.shape[0]):
        start, count = get_row_span(rows, i)
        total = 0.0
        for k in range(count):
            j, value = get_row_entry(rows, i, start + k)
            total += abs(value * x[j])
        out[i] = total
