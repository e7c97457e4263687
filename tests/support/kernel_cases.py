"""Kernels paired with independent reference implementations, and data in each storage format."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import pairwise

from svm.kernels import RBF, Conformal, Function, Laplacian, Linear, Polynomial, Sigmoid

# Relative to the largest entry. Both allow a few hundred (float64) or dozen (float32) rounding errors.
FLOAT64_RTOL = 1e-13
FLOAT32_RTOL = 3e-6


def compute_row_weights(X):
    return 1 + np.asarray(abs(X).sum(axis=1)).ravel() / 50


def compute_squared_products(X, Z):
    return pairwise.linear_kernel(X, Z) ** 2


KERNEL_CASES = {
    "linear": (Linear(), pairwise.linear_kernel),
    "rbf": (RBF(0.07), lambda X, Z: pairwise.rbf_kernel(X, Z, 0.07)),
    "laplacian": (Laplacian(0.1), lambda X, Z: pairwise.laplacian_kernel(X, Z, 0.1)),
    "polynomial": (Polynomial(5, 0.05, 0.5), lambda X, Z: pairwise.polynomial_kernel(X, Z, 5, 0.05, 0.5)),
    "sigmoid": (Sigmoid(0.2, -0.3), lambda X, Z: pairwise.sigmoid_kernel(X, Z, 0.2, -0.3)),
    "function": (Function(compute_squared_products), compute_squared_products),
    "composite": (
        3 * RBF(0.07) + Linear() * Laplacian(0.1),
        lambda X, Z: 3 * pairwise.rbf_kernel(X, Z, 0.07) + X @ Z.T * pairwise.laplacian_kernel(X, Z, 0.1),
    ),
    "conformal": (
        Conformal(RBF(0.07), compute_row_weights),
        lambda X, Z: (
            np.outer(compute_row_weights(X), compute_row_weights(Z)) * pairwise.rbf_kernel(X, Z, 0.07)
        ),
    ),
}
STORAGE_FORMATS = ("dense", "dense_with_zeros", "sparse", "wide_sparse")
parametrize_kernel_and_storage = pytest.mark.parametrize(
    ("name", "storage"), list(itertools.product(KERNEL_CASES, STORAGE_FORMATS))
)


def generate_data(storage, row_count, seed):
    """Return a dense array, and the same values in the format `storage`."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, 7 if storage == "dense" else 70))
    if storage != "dense":
        X[:, 2:] *= rng.random((row_count, 68)) < 0.1
        X[:, 0] = 2 * (rng.random(row_count) < 0.8)  # a feature with a nonzero median
    if storage == "wide_sparse":
        X = np.hstack([X, np.zeros((row_count, 6000))])
        X[:, 100 + seed] = rng.random(row_count) < 0.3  # a feature that is zero for other seeds
    return X, sparse.csr_array(X) if storage.endswith("sparse") else X


def assert_close(actual, expected, rtol=FLOAT64_RTOL):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=rtol * np.abs(expected).max())
