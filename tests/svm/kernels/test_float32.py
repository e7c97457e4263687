"""The error bound of float32 products, and the float64 product from one triangle."""

import itertools

import numpy as np
import pytest

from qpkit.runtime import threads
from svm.kernels import RBF
from tests.support.kernel_cases import KERNEL_CASES, STORAGE_FORMATS, assert_close, generate_data

COMPILED_CASES = list(itertools.product(("rbf", "laplacian", "polynomial", "sigmoid"), STORAGE_FORMATS[:3]))


@pytest.mark.parametrize(("name", "storage"), COMPILED_CASES)
@pytest.mark.parametrize("scale", [1e-3, 1, 3])
def test_error_bound_holds_for_cached_and_recomputed_entries(name, storage, scale):
    kernel, reference = KERNEL_CASES[name]
    X, X_stored = generate_data(storage, 400, 0)
    K = reference(scale * X, scale * X)
    rough = kernel.hessian(scale * X_stored).rough()
    rough.product(np.ones(5), np.arange(5), np.arange(0, 400, 2))  # makes the even rows cached
    rng = np.random.default_rng(1)
    for x in (*np.eye(400)[:20], rng.standard_normal(400), np.full(400, 0.1), np.full(400, 1e-42)):
        product, error = rough.estimate_product(x)
        assert (np.abs(product - K @ x) <= error).all()
    x = rng.standard_normal(400)
    magnitudes = np.sqrt(np.abs(K.diagonal())) if name == "polynomial" else np.ones(400)
    assert (rough.estimate_product(x)[1] < 1e-3 * magnitudes * (magnitudes @ np.abs(x))).all()


def test_error_bound_holds_where_the_norm_expansion_cancels():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 6))
    X[:20] = 18 + 0.01 * X[:20]  # a distant cluster, whose mutual distances cancel
    K = np.exp(-((X[:, None] - X) ** 2).sum(axis=2) / 6)
    rough = RBF(1 / 6).hessian(X).rough()
    product, error = rough.estimate_product(np.eye(600)[0])
    assert (np.abs(product - K[0]) <= error).all()
    assert np.abs(product - K[0]).max() > 1e-5


@pytest.mark.parametrize(("name", "storage"), COMPILED_CASES[::2])
def test_product_on_its_own_support_is_exact_for_any_thread_count(name, storage):
    kernel, reference = KERNEL_CASES[name]
    X, X_stored = generate_data(storage, 1000, 0)
    rng = np.random.default_rng(1)
    columns, rows = rng.integers(800, size=777), rng.integers(1000, size=1500)
    x = rng.standard_normal(777)
    hessian = kernel.hessian(X_stored)
    product = hessian.product(x, columns, rows)
    assert_close(product, reference(X[rows], X[columns]) @ x)
    with threads.limit_threads(1):
        np.testing.assert_array_equal(hessian.product(x, columns, rows), product)
