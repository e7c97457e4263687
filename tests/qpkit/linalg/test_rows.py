"""Row operations give NumPy's results for dense and sparse storage."""

import numpy as np
import pytest
from scipy import sparse

from qpkit.jit.decorators import compiled
from qpkit.linalg.prefetch import prefetch_row
from qpkit.linalg.rows import (
    add_sparse_product,
    add_transposed_product,
    dot_row,
    multiply_magnitudes,
    multiply_rows,
)
from qpkit.linalg.types import Csr, as_array
from qpkit.validation.arrays import to_sparse_rows, transpose_rows

MATRIX = np.array([[1.0, 0.0, -2.0], [0.0, 0.0, 0.0], [0.0, -3.0, 4.0], [5.0, 6.0, 7.0]])
X = np.array([2.0, -1.0, 3.0])


@pytest.fixture(params=["dense", "sparse"])
def rows(request):
    if request.param == "dense":
        return MATRIX
    matrix = sparse.csr_array(MATRIX)
    return Csr(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data, matrix.shape)


@compiled()
def dot_prefetched_row(rows, i, x):
    prefetch_row(rows, i)
    return dot_row(rows, i, x)


def test_products_overwrite_the_output(rows):
    out = np.full(4, np.nan)
    multiply_rows(rows, X, out)
    np.testing.assert_array_equal(out, MATRIX @ X)
    multiply_magnitudes(rows, X, out)
    np.testing.assert_array_equal(out, abs(MATRIX) @ abs(X))


def test_transposed_product_accumulates(rows):
    z = np.array([1.0, 2.0, 0.0, -3.0])
    out = X.copy()
    add_transposed_product(rows, z, out)
    np.testing.assert_array_equal(out, X + MATRIX.T @ z)


def test_prefetching_does_not_change_a_row(rows):
    assert [dot_prefetched_row(rows, i, X) for i in range(4)] == list(MATRIX @ X)


def test_sparse_product_accumulates(rows):
    out = np.ones((3, 3))
    add_sparse_product(to_sparse_rows(MATRIX.T), rows, out)
    np.testing.assert_array_equal(out, 1 + MATRIX.T @ MATRIX)


def test_transpose_keeps_the_storage(rows):
    transposed = transpose_rows(rows)
    assert type(transposed) is type(rows)
    np.testing.assert_array_equal(as_array(transposed), MATRIX.T)
