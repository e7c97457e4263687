"""One outlying target or weight does not loosen the tolerance on the other samples."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import svm

REGRESSORS = [
    svm.LinearSVR(),
    svm.LinearSVR(epsilon=0.1),
    svm.SVR(),
    svm.SVR(kernel="linear"),
    svm.SVR(kernel="linear", fit_intercept=False),
    svm.NuSVR(),
    svm.NuSVR(kernel="linear"),
    svm.SVRCV(Cs=[1], gammas=[0.1], cv=2),
]


def make_linear_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    return X, X @ [1, 2, 3] + 0.1 * rng.normal(size=400)


@pytest.mark.parametrize("sentinel", [99999999, -1e12, 1e16, 3e38])
@pytest.mark.parametrize("estimator", REGRESSORS, ids=repr)
def test_distance_of_an_outlying_target_does_not_change_the_model(estimator, sentinel):
    X, y = make_linear_data()
    y[0] = 30 * np.sign(sentinel)  # already outside the tube, where the loss has a constant slope
    expected = clone(estimator).fit(X, y)
    added_loss = abs(sentinel - y[0])
    y[0] = sentinel
    model = clone(estimator).fit(X, y)
    assert_allclose(model.predict(X), expected.predict(X), atol=5e-3)
    assert_allclose(model.objective_, expected.objective_ + added_loss, rtol=1e-8)


@pytest.mark.parametrize("estimator", [svm.LinearSVR(C=1e-4), svm.SVR(C=1e-4, epsilon=0, kernel="linear")])
def test_small_targets_keep_their_tolerance_beside_an_outlier(estimator):
    X, y = make_linear_data()
    y *= 1e-4
    y[0] = 1e6
    assert_allclose(estimator.fit(X, y).coef_.ravel(), [1e-4, 2e-4, 3e-4], rtol=0.02)


def test_outlier_with_a_large_weight_among_zero_targets():
    X, _ = make_linear_data()
    y, weights = np.zeros(400), np.ones(400)
    y[0], weights[0] = 1e8, 5
    assert_allclose(svm.LinearSVR().fit(X, y, weights).predict(X), 0, atol=1e-3)


def test_nu_regression_keeps_the_targets_that_set_its_tube():
    y = np.r_[-1e6, 3e6, np.zeros(8)]
    model = svm.NuSVR(nu=0.1).fit(np.arange(10.0)[:, None], y)
    assert_allclose(model.intercept_, 1e6, atol=1)  # the tube's sides pass through the two extremes
