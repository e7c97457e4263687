"""LinearSVC and LinearSVR, against scikit-learn and hand-worked cases."""

import pickle
import warnings

import numpy as np
import pytest
import sklearn.svm
from scipy import optimize, sparse
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, make_classification, make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import svm
from tests.support.linear_objective import compute_primal_objective

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

CLASSIFIER_PARAMETERS = [{}, {"loss": "hinge"}, {"penalty": "l1"}]
REGRESSOR_PARAMETERS = [{}, {"epsilon": 0.3}, {"epsilon": 0.3, "loss": "squared_epsilon_insensitive"}]


def make_classes(class_count=2, row_count=200, feature_count=8):
    return make_classification(
        row_count,
        feature_count,
        n_informative=5,
        n_redundant=0,
        n_classes=class_count,
        flip_y=0.1,
        random_state=0,
    )


def make_targets():
    X, y = make_regression(150, 6, noise=30, bias=40, random_state=0)
    return X, y / y.std()


def make_wide_sparse_classes(row_count=300):
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(sparse.random_array((row_count, 5000), density=0.01, rng=rng))
    return X, rng.integers(3, size=row_count)


def assert_matches_sklearn(name, parameters, X, y, weights=None):
    model = getattr(svm, name)(tol=1e-8, **parameters).fit(X, y, weights)
    reference = getattr(sklearn.svm, name)(tol=1e-8, max_iter=10**6, random_state=0, **parameters).fit(
        X, y, weights
    )
    method = "predict" if name == "LinearSVR" else "decision_function"
    np.testing.assert_allclose(getattr(model, method)(X), getattr(reference, method)(X), atol=1e-3)
    assert model.coef_.shape == reference.coef_.shape and np.shape(model.intercept_) == np.shape(
        reference.intercept_
    )


@parametrize_with_checks(
    [svm.LinearSVC(tol=1e-10, **parameters) for parameters in CLASSIFIER_PARAMETERS]
    + [svm.LinearSVR(tol=1e-10)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["LinearSVC", "LinearSVR"])
def test_defaults_are_scikit_learns(name):
    assert getattr(sklearn.svm, name)().get_params().items() <= getattr(svm, name)().get_params().items()


@pytest.mark.parametrize("parameters", CLASSIFIER_PARAMETERS)
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    "extra_parameters",
    [{}, {"fit_intercept": False}, {"intercept_scaling": 0.2, "class_weight": {0: 3, 1: 0.5}, "C": 0.1}],
)
def test_classifier_matches_scikit_learn(parameters, class_count, convert, extra_parameters):
    X, y = make_classes(class_count)
    assert_matches_sklearn(
        "LinearSVC",
        parameters | extra_parameters,
        convert(X),
        y,
        0.5 + np.arange(200) % 3 if extra_parameters else None,
    )


@pytest.mark.parametrize("parameters", REGRESSOR_PARAMETERS)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    "extra_parameters", [{}, {"fit_intercept": False}, {"intercept_scaling": 3, "C": 0.1}]
)
def test_regressor_matches_scikit_learn(parameters, convert, extra_parameters):
    X, y = make_targets()
    assert_matches_sklearn(
        "LinearSVR",
        parameters | extra_parameters,
        convert(X),
        y,
        0.5 + np.arange(150) % 3 if extra_parameters else None,
    )


@pytest.mark.parametrize("parameters", CLASSIFIER_PARAMETERS)
def test_wide_sparse_data_matches_scikit_learn(parameters):
    assert_matches_sklearn("LinearSVC", parameters, *make_wide_sparse_classes())


@pytest.mark.parametrize("C", [1, 1000])
@pytest.mark.parametrize(
    "model",
    [svm.LinearSVC(**parameters) for parameters in CLASSIFIER_PARAMETERS]
    + [svm.LinearSVR(**parameters) for parameters in REGRESSOR_PARAMETERS],
    ids=repr,
)
def test_defaults_converge_and_the_gap_bounds_the_error(model, C):
    X, y = make_classes(3) if isinstance(model, svm.LinearSVC) else make_targets()
    fitted = clone(model).set_params(C=C).fit(X, y)
    minimum = compute_primal_objective(clone(model).set_params(C=C, tol=1e-9).fit(X, y), X, y)
    objective = np.sum(fitted.objective_)
    gap = np.sum(fitted.duality_gap_)
    assert objective == pytest.approx(compute_primal_objective(fitted, X, y), rel=1e-10)
    assert objective - minimum <= gap + 1e-10 * minimum and gap <= 1e-4 * minimum


def test_margin_of_a_hand_worked_line():
    model = svm.LinearSVC(loss="hinge", C=10, tol=1e-6).fit([[-9], [-3], [-2], [2], [5]], [0, 0, 0, 1, 1])
    actual = model.coef_.item(), model.intercept_.item(), model.margin_.item(), model.objective_.item()
    assert actual == pytest.approx((0.5, 0, 4, 0.125), abs=1e-4)


@pytest.mark.parametrize("parameters", CLASSIFIER_PARAMETERS)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_features_that_are_all_zero(parameters, convert):
    X = convert(np.zeros((6, 3)))
    y = [0, 1, 1, 1, 1, 1]
    assert svm.LinearSVC(**parameters).fit(X, y).predict(X).all()
    assert not svm.LinearSVC(fit_intercept=False, **parameters).fit(X, y).coef_.any()


@pytest.mark.parametrize("feature_count", [100, 600])
def test_l1_on_wide_data_with_a_large_c_matches_the_linear_program(feature_count):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, feature_count))
    y = np.resize([1, -1], 100)
    model = svm.LinearSVC("l1", C=1e5, fit_intercept=False, max_iter=30).fit(X, y)
    A = y[:, None] * np.c_[X, -X]
    minimum = optimize.linprog(np.ones(2 * feature_count), -A, -np.ones(100))
    assert model.objective_ == pytest.approx(minimum.fun, rel=1e-3)
    assert np.count_nonzero(model.coef_) <= np.count_nonzero(minimum.x) + 3


def test_l1_weights_are_exactly_sparse():
    X, y = make_classes(feature_count=40)
    model, reference = (package.LinearSVC("l1", C=0.02, tol=1e-8).fit(X, y) for package in (svm, sklearn.svm))
    assert 0 < np.count_nonzero(model.coef_) < 20 and np.array_equal(model.coef_ != 0, reference.coef_ != 0)
    expected = model.decision_function(X)
    assert sparse.issparse(model.sparsify().coef_)
    np.testing.assert_allclose(model.decision_function(sparse.csr_array(X)), expected)
    assert isinstance(model.densify().coef_, np.ndarray)


@pytest.mark.parametrize("transform", [lambda X: X, lambda X: X + 1e4, lambda X: X * np.logspace(0, 6, 8)])
def test_large_c_minimises_the_hinge_loss_at_any_scale(transform):
    X, y = make_classes()
    signs = 2.0 * y - 1
    A = np.c_[-signs[:, None] * np.c_[X, np.ones(200)], -np.eye(200)]
    bounds = [(None, None)] * 9 + [(0, None)] * 200
    minimum = optimize.linprog(np.r_[np.zeros(9), np.ones(200)], A, -np.ones(200), bounds=bounds).fun
    values = svm.LinearSVC(loss="hinge", C=1e10).fit(transform(X), y).decision_function(transform(X))
    assert np.maximum(1 - signs * values, 0).sum() == pytest.approx(minimum, rel=1e-3)


@pytest.mark.parametrize("parameters", CLASSIFIER_PARAMETERS)
def test_unscaled_real_data_converges(parameters):
    model = svm.LinearSVC(C=100, **parameters).fit(*load_breast_cancer(return_X_y=True))
    assert model.duality_gap_ <= 1e-4 * model.objective_


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_regression_is_invariant_to_the_target_scale(scale):
    X, y = make_targets()
    scaled = svm.LinearSVR(C=scale).fit(X, scale * y)
    np.testing.assert_allclose(scaled.predict(X) / scale, svm.LinearSVR().fit(X, y).predict(X), atol=1e-3)


@pytest.mark.parametrize("backend", ["low_rank", "active_set", "osqp"])
@pytest.mark.parametrize("parameters", CLASSIFIER_PARAMETERS)
def test_backends_agree(backend, parameters):
    X, y = make_classes(row_count=60)
    model = svm.LinearSVC(backend=backend, tol=1e-6, max_iter=10**5, **parameters).fit(X, y)
    reference = sklearn.svm.LinearSVC(tol=1e-8, max_iter=10**6, **parameters).fit(X, y)
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-3)


def test_warm_start_with_the_same_data_new_data_and_pickling():
    X, y = make_classes(3)
    model = svm.LinearSVC(loss="hinge", warm_start=True).fit(X, y)
    assert model.n_iter_ > 0 and model.fit(X, y).n_iter_ == 0
    for row_count in (200, 150):
        cold = svm.LinearSVC(loss="hinge", C=0.3).fit(X[:row_count], y[:row_count])
        np.testing.assert_allclose(
            model.set_params(C=0.3).fit(X[:row_count], y[:row_count]).coef_, cold.coef_, atol=1e-3
        )
    stored = pickle.dumps(model)
    assert b"qpkit" not in stored and np.array_equal(pickle.loads(stored).predict(X), model.predict(X))


def test_result_is_independent_of_the_thread_count():
    serial, threaded = (svm.LinearSVC(n_jobs=n_jobs).fit(*make_wide_sparse_classes()) for n_jobs in (1, None))
    assert np.array_equal(serial.coef_, threaded.coef_)


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"time_limit": 1e-9}])
def test_limits_warn_and_return_a_finite_model(limit):
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = svm.LinearSVC(loss="hinge", **limit).fit(*make_classes())
    assert np.isfinite(model.coef_).all() and model.duality_gap_ > 1e-4 * model.objective_


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"multi_class": "ovo"}, "multi_class"),
        ({"penalty": "l1", "loss": "hinge"}, "not supported"),
        ({"C": np.inf}, "'C'"),
        ({"intercept_scaling": 0}, "intercept_scaling"),
        ({"backend": "none"}, "unknown backend"),
    ],
)
def test_rejected_fit_keeps_the_previous_model(parameters, message):
    X, y = make_classes()
    model = svm.LinearSVC().fit(X, y)
    expected = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**parameters).fit(X[:, :3], y + 5)
    assert np.array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    "model",
    [svm.LinearSVC(**parameters) for parameters in CLASSIFIER_PARAMETERS]
    + [svm.LinearSVC(loss="hinge", C=1e9), svm.LinearSVC(multi_class="crammer_singer")]
    + [svm.LinearSVR(**parameters) for parameters in REGRESSOR_PARAMETERS],
    ids=repr,
)
def test_warm_start_with_appended_rows(model):
    X, y = make_classes(3) if isinstance(model, svm.LinearSVC) else make_targets()
    model = clone(model).set_params(warm_start=True).fit(X[:-4], y[:-4])
    previous_coef = model.coef_
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.set_params(time_limit=1e-9).fit(X, y)  # a cold fit would return zeros
    np.testing.assert_allclose(model.coef_, previous_coef, atol=0.05)
    model.set_params(time_limit=None)
    np.testing.assert_allclose(model.fit(X, y).objective_, clone(model).fit(X, y).objective_, rtol=2e-4)


@pytest.mark.parametrize("parameters", CLASSIFIER_PARAMETERS, ids=str)
def test_small_dense_dual_is_solved_exactly_at_the_default_tol(parameters):
    X, y = make_classes(row_count=100)
    model = svm.LinearSVC(**parameters).fit(X, y)
    assert model.duality_gap_ <= 1e-9 * model.objective_
    assert_matches_sklearn("LinearSVC", parameters, X, y)
