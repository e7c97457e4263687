"""Platt scaling and pairwise coupling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import svm as libsvm
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, make_blobs, make_classification
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

import svm
from svm.calibration.coupling import couple_probabilities
from svm.calibration.platt import CalibrationData, fit_sigmoid
from svm.training.one_vs_one import list_class_pairs
from tests.support.svm_samples import LINE_SAMPLES, make_classes

DATASETS = {
    "cancer": lambda: load_breast_cancer(return_X_y=True),
    "iris": lambda: load_iris(return_X_y=True),
    "digits": lambda: load_digits(return_X_y=True),
    "overlapping": lambda: make_classes(2000, 4, spread=1.5),
    "separable": lambda: make_blobs(3000, 10, centers=2, random_state=0),
    "imbalanced": lambda: make_classification(3000, weights=[0.92], random_state=0),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("parameters", [{"C": 0.03}, {}, {"C": 0.3, "class_weight": "balanced"}], ids=str)
@pytest.mark.parametrize("name", DATASETS)
def test_log_loss_is_as_good_as_libsvms(name, parameters):
    X, y = DATASETS[name]()
    X = scale(X)
    train = np.arange(len(y)) % 3 == 0

    def compute_log_loss(estimator_class):
        models = (
            estimator_class(probability=True, random_state=seed, **parameters).fit(X[train], y[train])
            for seed in range(2)
        )
        return np.mean([log_loss(y[~train], model.predict_proba(X[~train])) for model in models])

    assert compute_log_loss(svm.SVC) <= 1.02 * compute_log_loss(libsvm.SVC)


def test_planted_sigmoid_is_recovered():
    rng = np.random.default_rng(0)
    values = rng.normal(size=100_000)
    signs = np.where(rng.random(len(values)) < expit(2 * values - 0.5), 1.0, -1.0)
    assert_allclose(
        fit_sigmoid(CalibrationData(values, signs, np.ones(len(values))), 1.0), [-2, 0.5], atol=0.03
    )


def test_coupling_recovers_consistent_probabilities():
    p = np.random.default_rng(0).dirichlet([3] * 5, 20)
    first, second = list_class_pairs(5).T
    assert_allclose(
        couple_probabilities(np.log(p[:, first] / p[:, second]), -np.ones(10), np.zeros(10), 5), p, atol=5e-3
    )


@pytest.mark.parametrize("parameters", [{}, {"C": 0.01}, {"C": 0.3, "class_weight": "balanced"}])
@pytest.mark.parametrize(("class_count", "row_count"), [(2, 600), (3, 600), (2, 3000)])
def test_calibration_leaves_the_decision_function_unchanged(class_count, row_count, parameters):
    X, y = make_classification(
        row_count, n_informative=4, n_classes=class_count, weights=[0.8, 0.1], random_state=0
    )
    calibrated, plain = (svm.SVC(probability=flag, **parameters).fit(X, y) for flag in (True, False))
    assert_array_equal(calibrated.decision_function(X), plain.decision_function(X))


def test_binary_probability_is_the_sigmoid_even_where_predict_disagrees():
    X, y = make_classification(600, weights=[0.9], random_state=0)
    model = svm.SVC(probability=True, C=0.3, class_weight="balanced").fit(X, y)
    probabilities = model.predict_proba(X)[:, 1]
    assert_allclose(probabilities, expit(model.probB_ - model.probA_ * model.decision_function(X)))
    assert ((probabilities > 0.5) != model.predict(X)).any()


@pytest.mark.parametrize("estimator_class", [svm.SVC, svm.NuSVC])
def test_class_with_one_sample(estimator_class):
    model = estimator_class(probability=True, kernel="linear").fit(LINE_SAMPLES[2:], [0, 0, 1, 2])
    assert_array_equal(model.predict_proba(LINE_SAMPLES).argmax(axis=1), model.predict(LINE_SAMPLES))


def test_predict_proba_requires_a_fit_with_probability():
    model = svm.SVC().fit(*make_classes())
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=True).predict_proba(make_classes()[0])
