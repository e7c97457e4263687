"""Products, norms and copies of a subset of the rows of a dense or sparse matrix."""

import numpy as np

from qpkit.jit.decorators import compiled
from qpkit.linalg.rows import add_row, dot_row, get_row_entry, get_row_span
from qpkit.linalg.types import Csr, Floats, Indices, Rows


@compiled(allocates=False)
def multiply_selected(rows: Rows, indices: Indices, x: Floats, out: Floats) -> None:
    """out = rows[indices] x."""
    for k in range(len(indices)):
        out[k] = dot_row(rows, indices[k], x)


@compiled(allocates=False)
def add_selected(rows: Rows, indices: Indices, z: Floats, out: Floats) -> None:
    """out += rows[indices]' z."""
    for k in range(len(indices)):
        add_row(rows, indices[k], z[k], out)


@compiled(allocates=False)
def add_column_squares(rows: Rows, indices: Indices, weights: Floats, out: Floats) -> None:
    """Add the diagonal of rows[indices]' diag(weights) rows[indices] to `out`."""
    for k in range(len(indices)):
        start, count = get_row_span(rows, indices[k])
        for position in range(start, start + count):
            j, value = get_row_entry(rows, indices[k], position)
            out[j] += weights[k] * value * value


@compiled(simd=True, allocates=False)
def _sum_row_squares(rows: Rows, out: Floats) -> None:
    for i in range(len(out)):
        start, count = get_row_span(rows, i)
        total = 0.0
        for k in range(count):
            total += get_row_entry(rows, i, start + k)[1] ** 2
        out[i] = total


def compute_squared_row_norms(rows: Rows) -> Floats:
    """Return the squared 2-norm of each row."""
    out = np.empty(rows.shape[0])
    _sum_row_squares(rows, out)
    return out


@compiled(allocates=False)
def _copy_sparse_rows(rows: Csr, indices: Indices, factors: Floats, out: Csr) -> None:
    for k in range(len(indices)):
        source, target = np.uint64(rows.indptr[indices[k]]), np.uint64(out.indptr[k])
        for offset in range(np.uint64(out.indptr[k + 1] - out.indptr[k])):
            out.indices[target + offset] = rows.indices[source + offset]
            out.data[target + offset] = factors[k] * rows.data[source + offset]


@compiled(allocates=False)
def _copy_dense_rows(rows: Floats, indices: Indices, factors: Floats, out: Floats) -> None:
    for k in range(len(indices)):
        i = np.uint64(indices[k])
        factor = factors[k]
        for j in range(rows.shape[1]):
            out[k, j] = factor * rows[i, j]


def copy_scaled_rows(rows: Rows, indices: Indices, factors: Floats) -> Rows:
    """Return diag(factors) rows[indices] as a new matrix. `indices` is not bounds-checked."""
    if not isinstance(rows, Csr):
        dense = np.empty((len(indices), rows.shape[1]))
        _copy_dense_rows(rows, indices, factors, dense)
        return dense
    indptr = np.concatenate(([0], np.cumsum(rows.indptr[indices + 1] - rows.indptr[indices])))
    out = Csr(indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1]), (len(indices), rows.shape[1]))
    _copy_sparse_rows(rows, indices, factors, out)
    return out
