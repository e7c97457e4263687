"""The dense Cholesky routines against LAPACK, at sizes around the tile width and the BLAS threshold."""

import numpy as np
import pytest
from scipy.linalg import cholesky, solve_triangular

from qpkit.jit.decorators import compiled
from qpkit.linalg.cholesky import (
    append_columns,
    delete_column,
    factorise_cholesky,
    substitute_backward,
    substitute_forward,
)
from qpkit.linalg.tiles import MIN_BLAS_SIZE

SIZES = [1, 2, 3, 4, 5, 9, 16, 17, 38, MIN_BLAS_SIZE + 21]


@compiled()
def factorise_in_two_steps(S, R, first_size, size):
    return factorise_cholesky(S, R, first_size) + append_columns(S, R, first_size, size)


@compiled()
def solve_both_triangles(R, forward, backward):
    substitute_forward(R, forward)
    substitute_backward(R, backward)


@compiled()
def call_delete_column(R, size, column, Q):
    delete_column(R, size, column, Q)


def generate_definite(size):
    V = np.random.default_rng(size).normal(size=(2 * size + 3, size))
    return V.T @ V / len(V)


def pad_upper_triangle(matrix):
    """Return the upper triangle of `matrix` in a larger array that is NaN everywhere else."""
    padded = np.full((len(matrix) + 2, len(matrix) + 3), np.nan)
    indices = np.triu_indices(len(matrix))
    padded[indices] = matrix[indices]
    return padded


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("appended_count", [0, 1, 7])
def test_factor_matches_lapack(size, appended_count):
    S = generate_definite(size)
    R = np.full((size + 2, size + 3), np.nan)
    assert factorise_in_two_steps(pad_upper_triangle(S), R, max(size - appended_count, 0), size) == 0
    np.testing.assert_allclose(np.triu(R[:size, :size]), cholesky(S), rtol=0, atol=1e-12)
    assert np.isnan(R[size:]).all() and np.isnan(R[:, size:]).all()


def test_semidefinite_matrix_gets_a_nearby_definite_factor():
    S = np.zeros((6, 6))
    S[:3, :3] = 4.0
    S[4:, 4:] = np.eye(2)
    R = np.zeros((6, 6))
    assert factorise_in_two_steps(S, R, 6, 6) == 3
    assert (np.diag(R) > 0).all()
    np.testing.assert_allclose(np.triu(R).T @ np.triu(R), S, rtol=0, atol=1e-8)


@pytest.mark.parametrize("size", SIZES)
def test_substitutions_match_lapack(size):
    R = cholesky(generate_definite(size))
    rhs = np.random.default_rng(0).normal(size=size)
    forward, backward = rhs.copy(), rhs.copy()
    solve_both_triangles(pad_upper_triangle(R), forward, backward)
    np.testing.assert_allclose(forward, solve_triangular(R, rhs, trans="T"), rtol=0, atol=1e-11)
    np.testing.assert_allclose(backward, solve_triangular(R, rhs), rtol=0, atol=1e-11)


@pytest.mark.parametrize("column", [0, 7, 18])
def test_deleting_a_column_updates_a_qr_factorisation(column):
    A = np.random.default_rng(column).normal(size=(25, 19))
    Q, R = np.linalg.qr(A)
    Q_rows = Q.T.copy()
    R = np.ascontiguousarray(R)
    call_delete_column(R, 19, column, Q_rows)
    product = Q_rows[:18].T @ np.triu(R[:18, :18])
    np.testing.assert_allclose(product, np.delete(A, column, axis=1), rtol=0, atol=1e-12)
