"""Small fits of each kind, and their comparison between a device and the CPU."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import svm

ROW_COUNT = 901  # enough for several working sets, and so for float32 products
TOL = 1e-4


def generate_samples():
    """Return X and a smooth target."""
    X = np.random.default_rng(0).standard_normal((ROW_COUNT, 3))
    return X, X[:, 0] + 0.3 * X[:, 1] ** 2


def build_fit_cases():
    X, target = generate_samples()
    # One pair of classes is large, and the others are stacked.
    classes = np.r_[[2] * 6, target[6:] > 0]
    return {
        "classification": (svm.SVC(tol=TOL), X, target > 0),
        "regression": (svm.SVR(tol=TOL, epsilon=0.3), X, target),
        "one_class": (svm.OneClassSVM(tol=TOL, nu=0.05), X, None),
        "multiclass": (svm.SVC(tol=TOL, decision_function_shape="ovo"), X, classes),
        "sparse": (svm.SVC(tol=TOL, kernel="poly", coef0=1), sparse.csr_array(X * (X > -1)), target > 0),
    }


FIT_CASES = build_fit_cases()


def compute_decision_values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def assert_same_model(actual, expected, X):
    assert actual.fit_status_ == 0
    assert actual.objective_ == pytest.approx(expected.objective_, rel=10 * TOL)
    np.testing.assert_allclose(
        compute_decision_values(actual, X), compute_decision_values(expected, X), rtol=10 * TOL, atol=10 * TOL
    )


def assert_fit_matches_cpu(name, device):
    estimator, X, y = FIT_CASES[name]
    model = clone(estimator).set_params(device=device).fit(X, y)
    assert_same_model(model, clone(estimator).fit(X, y), X[:70])
    return model
