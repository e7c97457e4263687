"""The RBF kernel matrix of binary features, which is evaluated as a product."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from svm.kernels import RBF, tiles

ROW_COUNT = 700


def generate_binary_rows(density):
    """Return rows with two values per feature. Some rows are empty, and some features are mostly nonzero."""
    rng = np.random.default_rng(0)
    is_set = rng.random((ROW_COUNT, 120)) < np.r_[np.full(3, 0.8), np.full(117, density)]
    is_set[::50] = False
    return is_set * rng.uniform(-1.5, 1.5, 120)


def is_factored(hessian):
    return hessian._evaluator._operands[0].kind == tiles.FACTORED_RBF


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("density", "gamma"), [(0.05, 0.05), (0.05, 0.9), (0.35, 1e-4)])
def test_entries_products_and_error_bounds_match_the_distances(convert, density, gamma):
    X = generate_binary_rows(density)
    K = np.exp(-gamma * cdist(X, X, "sqeuclidean"))
    hessian = RBF(gamma).hessian(convert(X))
    assert is_factored(hessian)
    np.testing.assert_allclose(hessian.toarray(), K, rtol=1e-13)
    weights = np.random.default_rng(1).standard_normal(ROW_COUNT)
    np.testing.assert_allclose(hessian @ weights, K @ weights, atol=1e-12)
    rough = hessian.rough()
    for x in (*np.eye(ROW_COUNT)[:20], weights, np.ones(ROW_COUNT)):
        product, error = rough.estimate_product(x)
        assert (np.abs(product - K @ x) <= error).all()
        assert error.max() < 1e-3 * np.abs(x).sum()


@pytest.mark.parametrize(("last_row_scale", "gamma"), [(0.5, 0.05), (1.0, 100.0)])
def test_a_third_value_or_a_large_gamma_uses_the_exponential(last_row_scale, gamma):
    X = generate_binary_rows(0.05)
    X[-1] *= last_row_scale
    hessian = RBF(gamma).hessian(X)
    assert not is_factored(hessian)
    np.testing.assert_allclose(hessian.toarray(), np.exp(-gamma * cdist(X, X, "sqeuclidean")), atol=1e-11)
