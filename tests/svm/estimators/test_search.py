"""SVCCV and SVRCV against GridSearchCV."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold

import svm
from tests.support.svm_samples import compute_outputs, make_classes, make_curve, sparsify

CS = [10, 0.1, 1]
GAMMAS = [0.05, "scale"]


@pytest.mark.parametrize(
    ("name", "data", "parameters", "scoring"),
    [
        ("SVC", make_classes(), {}, None),
        ("SVC", make_classes(91, 3), {"class_weight": "balanced"}, "f1_macro"),
        ("SVC", (sparsify(make_classes()[0]), make_classes()[1]), {"kernel": "poly"}, "roc_auc"),
        ("SVC", make_classes(), {"probability": True}, "neg_log_loss"),
        ("SVC", (rbf_kernel(make_classes()[0]), make_classes()[1]), {"kernel": "precomputed"}, None),
        ("SVC", make_classes(900), {}, "roc_auc"),
        ("SVR", make_curve(500), {}, None),
        ("SVC", (make_classes()[0], np.array(["b", "a"])[make_classes()[1]]), {}, None),
        ("SVC", make_classes(900, 5), {}, None),
        ("SVR", make_curve(), {"epsilon": 99}, None),
        ("SVR", make_curve(), {}, None),
        ("SVR", make_curve(), {"kernel": rbf_kernel, "epsilon": 0.3}, "neg_mean_absolute_error"),
    ],
)
def test_scores_match_grid_search(name, data, parameters, scoring):
    X, y = data
    estimator = getattr(svm, name)(tol=1e-8, **parameters)
    expected = GridSearchCV(estimator, {"C": CS, "gamma": GAMMAS}, cv=3, scoring=scoring).fit(X, y)
    model = getattr(svm, name + "CV")(
        Cs=CS, gammas=GAMMAS, cv=3, scoring=scoring, tol=1e-8, **parameters
    ).fit(X, y)
    assert model.cv_results_["params"] == expected.cv_results_["params"]
    for key in ("split2_test_score", "mean_test_score", "std_test_score", "rank_test_score"):
        assert_allclose(model.cv_results_[key], expected.cv_results_[key], atol=1e-5)
    assert model.best_params_ == expected.best_params_ == {"C": model.C_, "gamma": model.gamma_}
    assert_allclose(compute_outputs(model, X), compute_outputs(expected, X), atol=1e-5)


def test_weights_and_groups():
    X, y = make_curve()
    fit_arguments = {"sample_weight": np.linspace(0, 2, 80), "groups": np.arange(80) % 7}
    expected = GridSearchCV(svm.SVR(tol=1e-8), {"C": CS, "gamma": GAMMAS}, cv=GroupKFold(3)).fit(
        X, y, **fit_arguments
    )
    model = svm.SVRCV(Cs=CS, gammas=GAMMAS, cv=GroupKFold(3), tol=1e-8).fit(X, y, **fit_arguments)
    assert_allclose(model.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], atol=1e-5)


def test_default_grid_is_scale_invariant():
    X, y = make_classes(60)
    small, large = (svm.SVCCV(cv=2).fit(scale * X, y) for scale in (1, 1024))
    assert len(pd.DataFrame(small.cv_results_)) == 25
    assert (small.C_, small.gamma_) == pytest.approx((large.C_, large.gamma_ * 1024**2))
    assert len(svm.SVCCV(cv=2, kernel="linear").fit(X, y).cv_results_["params"]) == 5


@pytest.mark.parametrize(
    "parameters", [{"Cs": []}, {"Cs": [1, 0]}, {"Cs": 0.5}, {"gammas": "scale"}, {"scoring": ["f1"]}]
)
def test_error_names_the_invalid_grid(parameters):
    with pytest.raises(ValueError, match=f"'{next(iter(parameters))}' parameter"):
        svm.SVCCV(**parameters).fit(*make_classes())
