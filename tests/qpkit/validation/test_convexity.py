"""Convexity and symmetry are tested in any units, and rounding error is accepted."""

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import block_diag

import qpkit

pytestmark = pytest.mark.parametrize("convert", [np.array, sparse.csc_array], ids=["dense", "sparse"])


def build_problem(G):
    return qpkit.QP(G, np.zeros(G.shape[0]))


def transform_units(G, rng):
    """Rescale the variables, and append an independent block of any size."""
    scale = 10.0 ** rng.uniform(-6, 6, len(G))
    return block_diag(scale[:, None] * G * scale, 10.0 ** rng.uniform(-30, 30) * (1 + np.eye(3)))


@pytest.mark.parametrize("large", [1e10, 1e30])
def test_error_gives_the_eigenvalue_and_a_remedy(convert, large):
    for block in ([[-0.05]], [[1, 1.05], [1.05, 1]]):
        with pytest.raises(qpkit.NotConvexError, match=r"eigenvalue of -0\.05 or less.*add a multiple"):
            build_problem(convert(block_diag(large, block)))


def test_eigenvalue_of_a_large_matrix(convert):
    with pytest.raises(qpkit.NotConvexError, match="eigenvalue of -1 or less"):
        build_problem(convert(block_diag(np.eye(1200), [[1, 2], [2, 1]])))


def test_one_triangle_beside_a_large_entry(convert):
    with pytest.raises(ValueError, match=r"not symmetric: entry \((1, 2|2, 1)\).*one triangle"):
        build_problem(convert([[1e10, 0, 0], [0, 0.01, 0.008], [0, 0, 0.01]]))


def test_result_is_independent_of_units_and_other_blocks(convert):
    rng = np.random.default_rng(0)
    for n in rng.integers(2, 12, 100):
        Q = np.linalg.qr(rng.normal(size=(n, n)))[0]
        singular = Q[:, 1:] @ Q[:, 1:].T
        build_problem(convert(transform_units(singular, rng)))
        with pytest.raises(qpkit.NotConvexError):
            build_problem(convert(transform_units(singular - 1e-3 * np.outer(Q[:, 0], Q[:, 0]), rng)))
        with pytest.raises(ValueError, match="not symmetric"):
            build_problem(convert(transform_units(np.triu(singular), rng)))


def test_six_digit_rounding_is_accepted(convert):
    rng = np.random.default_rng(0)
    for n in rng.integers(2, 40, 60):
        F = rng.normal(size=(n, rng.integers(1, n)))
        build_problem(convert(np.char.mod("%.6g", transform_units(F @ F.T, rng)).astype(float)))


@pytest.mark.parametrize("constant_count", [1, 2])
def test_cancellation_in_a_covariance_is_accepted(convert, constant_count):
    rng = np.random.default_rng(0)
    for row_count in rng.integers(4, 1000, 100):
        X = rng.normal(rng.choice([0, 5]), size=(row_count, 7))
        X[:, :constant_count] = rng.uniform(0.01, 5, constant_count)
        build_problem(convert(np.cov(X.T * 10.0 ** rng.uniform(-6, 6))))
        X *= 10.0 ** rng.uniform(-6, 1)  # in larger units, the one-pass formulas give real negative curvature
        mean = X.mean(axis=0)
        build_problem(convert(X.T @ X / row_count - np.outer(mean, mean)))
        build_problem(convert(X.T @ X - np.outer(row_count * mean, mean)))


@pytest.mark.parametrize("large", [1e10, 1e14, 1e20])
def test_weak_coupling_to_a_large_variable_does_not_hide_negative_curvature(convert, large):
    with pytest.raises(qpkit.NotConvexError):
        build_problem(convert(np.array([[large, 1e-3], [1e-3, -0.05]])))


def test_an_uncoupled_negative_entry_is_accepted_only_at_rounding_size(convert):
    build_problem(convert(np.diag([1.0, -3e-17])))
    for diagonal in ([1.0, -1e-12], [1e-6, -3e-17]):
        with pytest.raises(qpkit.NotConvexError):
            build_problem(convert(np.diag(diagonal)))
