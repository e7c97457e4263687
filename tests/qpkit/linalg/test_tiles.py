"""Register-blocked products against NumPy. Integer data makes every result exact."""

import numpy as np
import pytest

from qpkit.jit.decorators import compiled
from qpkit.linalg.tiles import MIN_BLAS_SIZE, extend_gram, multiply_dense


@compiled()
def call_multiply_dense(A, v, out):
    multiply_dense(A, v, out)


@compiled()
def call_extend_gram(V, row_count, columns, H):
    extend_gram(V, row_count, columns, H)


def generate_integers(*shape):
    return np.random.default_rng(shape).integers(-9, 10, size=shape).astype(np.float64)


@pytest.mark.parametrize("row_count, column_count", [(0, 3), (3, 0), (1, 1), (4, 16), (7, 17), (18, 37)])
def test_product_uses_the_leading_submatrix(row_count, column_count):
    A = generate_integers(20, 40)
    v = generate_integers(column_count)
    out = np.full(row_count, np.nan)
    call_multiply_dense(A, v, out)
    np.testing.assert_array_equal(out, A[:row_count, :column_count] @ v)


@pytest.mark.parametrize("row_count", [1, 13, MIN_BLAS_SIZE])
@pytest.mark.parametrize("old_size, size", [(0, 1), (5, 22), (3, 210)])
def test_gram_matrix_extends_by_columns(row_count, old_size, size):
    V = generate_integers(row_count + 1, size + 2)
    H = np.full((size + 1, size + 1), np.nan)
    call_extend_gram(V, row_count, (0, old_size), H)
    call_extend_gram(V, row_count, (old_size, size), H)
    submatrix = V[:row_count, :size]
    np.testing.assert_array_equal(np.triu(H[:size, :size]), np.triu(submatrix.T @ submatrix))
