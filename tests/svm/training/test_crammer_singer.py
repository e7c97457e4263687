"""The Crammer-Singer SVM, against LIBLINEAR, a general QP backend and a hand-worked case."""

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning

import svm
from svm.training.crammer_singer import newton
from tests.support.linear_objective import compute_crammer_singer_objective
from tests.support.svm_samples import make_classes

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning", "ignore:Liblinear failed"
)


def build_model(library=svm, **parameters):
    return library.LinearSVC(multi_class="crammer_singer", **parameters)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("parameters", [{}, {"C": 0.01, "fit_intercept": False}, {"class_weight": {0: 3}}])
def test_model_matches_liblinear(parameters, class_count, container):
    X, y = make_classes(150, class_count, spread=2)
    X[0] = 0
    X = container(X)
    model = build_model(**parameters).fit(X, y)
    peer = build_model(sklearn.svm, tol=1e-7, random_state=0, **parameters).fit(X, y)
    costs = model.C * model.class_weight_[y]
    objective, peer_objective = (compute_crammer_singer_objective(m, X, y, costs) for m in (model, peer))
    assert_allclose(model.objective_, objective)
    assert objective - model.duality_gap_[0] <= peer_objective * (1 + 1e-12)
    assert objective <= peer_objective * (1 + model.tol)
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=0.02)


def test_orthogonal_samples_give_the_centered_identity():
    model = build_model(fit_intercept=False, C=10, tol=1e-8).fit(np.eye(3), [0, 1, 2])
    assert_allclose(model.coef_, np.eye(3) - 1 / 3, atol=1e-7)


@pytest.mark.parametrize("max_factorised_size", [0, 1000])
@pytest.mark.parametrize("C", [1, 100])
def test_unscaled_data_converges_by_either_linear_solver(C, max_factorised_size, monkeypatch):
    monkeypatch.setattr(newton, "_MAX_FACTORISED_SIZE", max_factorised_size)
    X, y = load_wine(return_X_y=True)
    model = build_model(C=C).fit(X, y)
    assert_allclose(model.objective_, compute_crammer_singer_objective(model, X, y, C), rtol=1e-5)
    assert model.duality_gap_ <= 1e-3 * model.objective_


def test_weights_are_copies_and_a_general_backend_agrees():
    X, y = make_classes(30, 3, spread=2)
    weights = np.arange(30) // 3 % 3
    expected = build_model(backend="active_set").fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(build_model(tol=1e-7).fit(X, y, weights).coef_, expected.coef_, atol=1e-4)


def test_limits_and_warm_start():
    X, y = make_classes(300, 4, spread=2)
    for limit in ({"max_iter": 1}, {"time_limit": 1e-9}):
        with pytest.warns(ConvergenceWarning, match="terminated early"):
            build_model(**limit).fit(X, y)
    model = build_model(warm_start=True).fit(X, y)
    assert model.n_iter_ > 0 == model.fit(X, y).n_iter_
    assert_allclose(
        model.set_params(C=0.1).fit(X, y).objective_, build_model(C=0.1).fit(X, y).objective_, 1e-4
    )
