"""The two methods for the L1 penalty, against the optimality conditions of the primal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import svm

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def make_tall_data():
    """The last three columns are a duplicate, an empty one and an unscaled one."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 8))
    y = np.sign(X[:, 0] - X[:, 1] + rng.normal(size=len(X)))
    return np.c_[X, X[:, 0], np.zeros(len(X)), 100 * rng.random(len(X))], y


def make_tall_sparse_data():
    X, y = make_tall_data()
    return sparse.csr_matrix(X * (np.abs(X) > 0.5)), y


def make_wide_data():
    """Features of the solution are missing from the first working set."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((1500, 9000), density=0.002, format="csr", rng=rng)
    return X, rng.choice([-1.0, 1.0], X.shape[0])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("C", [0.002, 2.0])
@pytest.mark.parametrize("make_data", [make_tall_data, make_tall_sparse_data, make_wide_data])
def test_weights_satisfy_the_subgradient_conditions(make_data, C, fit_intercept):
    X, y = make_data()
    weights = np.resize([1.0, 0.0, 2.0], len(y))
    model = svm.LinearSVC("l1", C=C, tol=1e-8, fit_intercept=fit_intercept).fit(X, y, weights)
    correlations = X.T @ (2 * C * weights * y * np.maximum(1 - y * model.decision_function(X), 0))
    w = model.coef_[0]
    assert np.abs(correlations).max() <= 1 + 1e-4
    assert_allclose(correlations[w != 0], np.sign(w[w != 0]), atol=1e-4)
    assert model.duality_gap_[0] <= 1e-6 * model.objective_[0]


@pytest.mark.parametrize("make_data", [make_tall_data, make_wide_data])
def test_max_iter_warns_and_the_gap_bounds_the_error(make_data):
    X, y = make_data()
    minimum = svm.LinearSVC("l1").fit(X, y).objective_[0]
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = svm.LinearSVC("l1", max_iter=1).fit(X, y)
    assert 0 < model.objective_[0] - minimum <= model.duality_gap_[0]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("fit_intercept", "expected"), [(True, 3 / 8), (False, 0.0)])
def test_empty_features_leave_only_the_intercept(convert, fit_intercept, expected):
    """|b| + 3 (1 - b)^2 + (1 + b)^2 has its minimum at b = 3 / 8."""
    model = svm.LinearSVC("l1", fit_intercept=fit_intercept).fit(convert(np.zeros((4, 3))), [1, 1, 1, -1])
    assert not model.coef_.any()
    assert_allclose(model.intercept_, expected, atol=1e-4)
