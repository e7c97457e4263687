"""Compiled validation of compressed sparse matrices. Each index is bounds-checked before it is used."""

import math

import numpy as np
from numba import types
from numpy.typing import NDArray

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.types import Csr, Floats, Indices
from qpkit.linalg.vectors import copy_vector, fill_vector, max_abs

type _Int32s = NDArray[np.int32]

CANONICAL, NON_CANONICAL, OUT_OF_RANGE = range(3)
"""NON_CANONICAL is safe to pass to SciPy, but has unsorted, duplicate, unused or non-finite entries."""


@subroutine()
def _check_structure(indptr: _Int32s, indices: _Int32s, minor_size: int) -> int:
    is_non_canonical = indptr[-1] < len(indices)
    if indptr[0] != 0 or indptr[-1] > len(indices):
        return OUT_OF_RANGE
    for i in range(len(indptr) - 1):
        if indptr[i] > indptr[i + 1]:
            return OUT_OF_RANGE
    for i in range(len(indptr) - 1):
        previous_index = -1
        for index in indices[indptr[i] : indptr[i + 1]]:
            if not 0 <= index < minor_size:
                return OUT_OF_RANGE
            is_non_canonical |= index <= previous_index
            previous_index = index
    return NON_CANONICAL if is_non_canonical else CANONICAL


@subroutine()
def _convert_csc_to_csr(
    indptr: _Int32s,
    indices: _Int32s,
    data: Floats,
    out_indptr: Indices,
    out_indices: _Int32s,
    out_data: Floats,
) -> None:
    fill_vector(out_indptr, 0)
    for position in range(indptr[-1]):
        out_indptr[indices[position]] += 1
    for i in range(1, len(out_indptr)):
        out_indptr[i] += out_indptr[i - 1]
    for j in range(len(indptr) - 2, -1, -1):  # filling backwards leaves each pointer at its row's start
        for position in range(indptr[j], indptr[j + 1]):
            row = indices[position]
            destination = out_indptr[row] - 1
            out_indptr[row] = destination
            out_indices[destination] = j
            out_data[destination] = data[position]


_INPUT_TYPES = [
    types.Array(dtype, 1, "C", readonly=True) for dtype in (types.int32, types.int32, types.float64)
]


@compiled(allocates=False, only=(*_INPUT_TYPES[:2], types.int64))
def has_canonical_indices(indptr: _Int32s, indices: _Int32s, minor_size: int) -> bool:
    """Return whether the indices are in range, sorted and unique. `indptr` must not be empty."""
    return _check_structure(indptr, indices, minor_size) == CANONICAL


@compiled(
    allocates=False,
    only=(*_INPUT_TYPES, types.boolean, types.int64, types.int64[::1], types.int32[::1], types.float64[::1]),
)
def validate_sparse(
    indptr: _Int32s,
    indices: _Int32s,
    data: Floats,
    is_csr: bool,
    column_count: int,
    out_indptr: Indices,
    out_indices: _Int32s,
    out_data: Floats,
) -> int:
    """Copy a CSR or CSC matrix to the CSR outputs. Return CANONICAL, NON_CANONICAL or OUT_OF_RANGE."""
    row_count = len(out_indptr) - 1
    major_size, minor_size = (row_count, column_count) if is_csr else (column_count, row_count)
    if len(indptr) != major_size + 1 or len(indices) != len(data):
        return OUT_OF_RANGE
    status = _check_structure(indptr, indices, minor_size)
    if status == OUT_OF_RANGE:
        return status
    if is_csr:
        for i in range(len(indptr)):
            out_indptr[i] = indptr[i]
        for position in range(len(indices)):
            out_indices[position] = indices[position]
        copy_vector(data, out_data)
    else:
        _convert_csc_to_csr(indptr, indices, data, out_indptr, out_indices, out_data)
    return status if max_abs(data) < math.inf else NON_CANONICAL


@compiled(allocates=False)
def is_symmetric(indptr: Indices, indices: _Int32s, data: Floats, cursors: Indices) -> bool:
    """Return whether a canonical CSR matrix is exactly symmetric. `cursors` is a scratch copy of `indptr`.

    The entries of column j are visited in row order, so each must match the next unread entry of row j.
    """
    for i in range(len(indptr) - 1):
        for position in range(indptr[i], indptr[i + 1]):
            j = indices[position]
            cursor = cursors[j]
            if cursor == indptr[j + 1] or indices[cursor] != i or data[cursor] != data[position]:
                return False
            cursors[j] += 1
    return True


@compiled()
def stack_sparse_rows(top: Csr, bottom: Csr) -> Csr:
    """Return the rows of `top` followed by those of `bottom`."""
    row_count, nonzero_count = top.shape[0] + bottom.shape[0], len(top.data) + len(bottom.data)
    indptr, indices = np.empty(row_count + 1, np.int64), np.empty(nonzero_count, np.int32)
    data = np.empty(nonzero_count)
    first_row = first_position = 0
    for part in (top, bottom):
        for i in range(len(part.indptr)):
            indptr[first_row + i] = first_position + part.indptr[i]
        part_indices, part_data = indices[first_position:], data[first_position:]
        for position in range(len(part.data)):
            part_indices[position], part_data[position] = part.indices[position], part.data[position]
        first_row, first_position = part.shape[0], len(part.data)
    return Csr(indptr, indices, data, (row_count, top.shape[1]))


@compiled(allocates=False)
def scatter_rows(indptr: Indices, indices: _Int32s, data: Floats, out: Floats) -> None:
    """Write a canonical CSR matrix to the dense matrix `out`, which must be zero on entry."""
    for i in range(len(out)):
        for position in range(indptr[i], indptr[i + 1]):
            out[i, indices[position]] = data[position]
