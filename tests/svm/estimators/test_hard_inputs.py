"""Degenerate and badly scaled inputs, on which SVM libraries commonly fail."""

import math
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

import svm
from tests.support.svm_samples import (
    LINE_LABELS,
    LINE_SAMPLES,
    compute_outputs,
    make_classes,
    make_curve,
    make_data_for,
    to_dense,
)

pytestmark = pytest.mark.filterwarnings("error")

CLASSIFIERS = [svm.SVC, svm.NuSVC, svm.KernelLogistic, svm.KernelDiscriminant]
ESTIMATORS = [*CLASSIFIERS, svm.SVR, svm.NuSVR, svm.OneClassSVM]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("C", [10, math.inf])
@pytest.mark.parametrize("shift", [0, 100000.3, -1e9])
def test_data_far_from_the_origin(shift, C, convert):
    model = svm.SVC(kernel="linear", C=C).fit(convert(LINE_SAMPLES + shift), LINE_LABELS)
    assert_allclose(model.decision_function(convert(LINE_SAMPLES + shift)), LINE_SAMPLES[:, 0], atol=1e-3)
    assert_allclose(to_dense(model.coef_), [[1]], atol=1e-3)
    assert_array_equal(model.support_, [3, 4])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("estimator_class", [*CLASSIFIERS, svm.SVR, svm.NuSVR])
def test_model_is_translation_invariant(estimator_class, kernel, seed):
    model = estimator_class(kernel=kernel, gamma=0.3, tol=1e-8)
    X, y = make_data_for(model, 2 + seed, row_count=61, seed=seed)
    shift = 10.0 ** np.random.default_rng(seed).uniform(-1, 7, X.shape[1])
    expected = compute_outputs(model.fit(X, y), X)
    assert_allclose(compute_outputs(model.fit(X + shift, y), X + shift), expected, atol=1e-4)


@pytest.mark.parametrize("estimator_class", [svm.SVR, svm.NuSVR])
def test_targets_far_from_zero(estimator_class):
    X, y = make_curve()
    assert_allclose(
        estimator_class().fit(X, y + 1e9).predict(X) - 1e9, estimator_class().fit(X, y).predict(X), atol=5e-3
    )


@pytest.mark.parametrize("scale", [1e-6, 1e12])
def test_regression_is_invariant_to_the_target_scale(scale):
    X, y = make_curve()
    model = svm.SVR(C=scale, epsilon=0.1 * scale).fit(X, scale * y)
    assert_allclose(model.predict(X) / scale, svm.SVR().fit(X, y).predict(X), atol=2e-2)


@pytest.mark.parametrize("C", [1e4, 1e10])
@pytest.mark.parametrize("copy_count", [1, 100])
def test_large_c(C, copy_count):
    model = svm.SVC(kernel="linear", C=C / copy_count).fit(
        [[0], [1], [2]] * copy_count, [0, 1, 0] * copy_count
    )
    assert_allclose([model.coef_[0, 0], model.intercept_[0]], [0, -1], atol=1e-3)
    assert model.n_iter_[0] < 1e6  # plain SMO would need about C iterations


@pytest.mark.parametrize(
    ("kernel", "X", "y"),
    [
        ("linear", [[0], [1], [2]], [0, 1, 0]),
        ("linear", *make_classes(400)),
        ("linear", *make_classes(60, 3)),
        ("poly", *make_classes(400, feature_count=2)),
        ("rbf", [[0], [1], [1], [2]], [0, 0, 1, 1]),
        ("linear", [[0], [0]], [0, 1]),
    ],
)
def test_inseparable_data_has_no_hard_margin(kernel, X, y):
    with pytest.raises(ValueError, match="not separable"):
        svm.SVC(kernel=kernel, C=math.inf).fit(X, y)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_narrow_hard_margin_at_any_scale(scale):
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = X[:, 0] > 0
    model = svm.SVC(kernel="linear", C=math.inf).fit(scale * X, y)
    assert ((2 * y - 1) * model.decision_function(scale * X)).min() == pytest.approx(1, abs=2e-3)
    assert 2 * np.abs(X[:, 0]).min() <= model.margin_[0] / scale < 0.1


def test_hard_margin_below_the_resolution_of_inner_products():
    X, y = load_breast_cancer(return_X_y=True)
    model = svm.SVC(kernel="linear", C=math.inf).fit(X, y)
    assert ((2 * y - 1) * model.decision_function(X)).min() == pytest.approx(1, abs=2e-3)
    assert model.margin_[0] == pytest.approx(2 / np.linalg.norm(model.coef_))
    assert model.duality_gap_[0] < 1e-2 * model.objective_[0]
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), y)


def test_regression_with_infinite_c():
    X, y = make_curve(30)
    assert np.abs(svm.SVR(C=math.inf).fit(X, y).predict(X) - y).max() == pytest.approx(0.1, abs=2e-3)
    with pytest.raises(svm.NotSeparableError, match="tube"):
        svm.SVR(C=math.inf, kernel="linear").fit(*make_curve(300))


@pytest.mark.parametrize("estimator_class", [svm.SVC, svm.NuSVC, svm.SVR, svm.NuSVR, svm.KernelLogistic])
@pytest.mark.parametrize("row_count", [20, 200])
def test_unscaled_polynomial(estimator_class, row_count):
    X, y = make_classes(row_count, feature_count=2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = estimator_class(kernel="poly").fit(X + 1000, y)
    assert np.isfinite(compute_outputs(model, X + 1000)).all()
    assert len(caught) == model.fit_status_
    assert all(
        warning.category is ConvergenceWarning and "scaling" in str(warning.message) for warning in caught
    )
    assert caught or np.all(model.duality_gap_ < 1e-2 * np.abs(model.objective_))


@pytest.mark.parametrize("precomputed", [False, True])
def test_zero_weights(precomputed):
    X = LINE_SAMPLES @ LINE_SAMPLES.T if precomputed else LINE_SAMPLES
    kernel = "precomputed" if precomputed else "linear"
    model = svm.SVC(kernel=kernel, C=10).fit(X, LINE_LABELS, sample_weight=[0, 0, 1, 1, 1, 1])
    assert_array_equal(model.support_, [3, 4])
    assert_allclose(model.decision_function(X), LINE_SAMPLES[:, 0], atol=1e-3)


def test_negative_weights_are_ignored_with_a_warning():
    with pytest.warns(UserWarning, match="negative sample_weight"):
        model = svm.SVC(kernel="linear", C=10).fit(
            LINE_SAMPLES, LINE_LABELS, sample_weight=[1, 1, 1, -1, 1, 1]
        )
    assert_array_equal(model.support_, [2, 4])


@pytest.mark.parametrize(
    "model",
    [
        svm.SVC(C=10),
        svm.SVC(C=10, probability=True),
        svm.NuSVC(),
        svm.KernelLogistic(),
        svm.KernelDiscriminant(),
    ],
)
def test_class_with_zero_weight(model):
    model.set_params(kernel="linear").fit(LINE_SAMPLES, [0, 0, 1, 1, 2, 2], sample_weight=[0, 0, 1, 1, 1, 1])
    assert_array_equal(model.predict(LINE_SAMPLES), [1, 1, 1, 1, 2, 2])
    assert_array_equal(model.classes_, [0, 1, 2])
    if hasattr(model, "predict_proba"):
        assert model.predict_proba(LINE_SAMPLES)[:, 0].max() < 1e-3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_integer_weights_equal_repeated_samples(estimator_class, seed):
    model = estimator_class(
        tol=1e-9, **({"class_weight": "balanced"} if estimator_class in CLASSIFIERS and seed else {})
    )
    X, y = make_data_for(model, 2 + seed, row_count=50, seed=seed)
    counts = np.random.default_rng(seed).integers(0, 6, len(y))
    repeated = compute_outputs(model.fit(X.repeat(counts, axis=0), y.repeat(counts)), X)
    assert_allclose(compute_outputs(model.fit(X, y, sample_weight=counts), X), repeated, atol=1e-5)


def test_class_weight_moves_the_boundary_of_nu_svc():
    X, y = make_classes()
    weighted = svm.NuSVC(nu=0.4, gamma=0.2, tol=1e-8, class_weight={0: 1, 1: 3}).fit(X, y)
    repeated = svm.NuSVC(nu=0.4, gamma=0.2, tol=1e-8).fit(X.repeat(1 + 2 * y, axis=0), y.repeat(1 + 2 * y))
    assert weighted.predict(X).sum() > svm.NuSVC(nu=0.4, gamma=0.2).fit(X, y).predict(X).sum()
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    "model",
    [
        svm.SVC(),
        svm.SVC(probability=True),
        svm.SVC(probability=True, C=1e-3),
        svm.SVC(probability=True, class_weight={0: 9}),
        svm.NuSVC(probability=True),
        svm.KernelLogistic(),
        svm.KernelDiscriminant(),
    ],
)
def test_predictions_match_scores_and_probabilities_sum_to_one(model, class_count):
    model.fit(*make_classes(121, class_count, feature_count=2, spread=2))
    Z = np.random.default_rng(1).normal(scale=3, size=(3000, 2))
    predicted = model.predict(Z)
    scores = model.decision_function(Z)
    assert_array_equal(scores > 0 if class_count == 2 else scores.argmax(axis=1), predicted)
    if hasattr(model, "predict_proba"):
        assert_allclose(model.predict_proba(Z).sum(axis=1), 1)


@pytest.mark.parametrize("backend", ["auto", "smo", "active_set", "interior_point", "osqp"])
def test_no_free_support_vector(backend):
    model = svm.SVC(kernel="linear", C=0.01, backend=backend).fit([[1], [3]], [0, 1])
    assert model.intercept_[0] == pytest.approx(-0.04, abs=model.tol)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_no_support_vector(kernel, convert):
    model = svm.SVR(kernel=kernel, epsilon=1).fit(convert(LINE_SAMPLES[:3]), [5, 5.2, 5.1])
    assert_allclose(model.predict(convert(LINE_SAMPLES)), 5.1)
    assert model.dual_coef_.shape == (1, 0)


@pytest.mark.parametrize("nu", [1e-9, 1e-5, 0.02, 0.3])
@pytest.mark.parametrize("row_count", [200, 1500])
def test_nu_bounds_the_outlier_fraction(nu, row_count):
    X = np.random.default_rng(0).normal(size=(row_count, 5))
    model = svm.OneClassSVM(nu=nu).fit(X)
    assert np.mean(model.predict(X) == -1) <= nu <= len(model.support_) / row_count
    assert model.predict([[9] * 5]) == -1


def test_nu_at_its_limits():
    X, y = make_classes(spread=0.2)
    assert np.isfinite(svm.OneClassSVM(nu=1).fit(X).decision_function(X)).all()
    assert svm.NuSVC(nu=1).fit(X, y).score(X, y) == 1
    small_nu = svm.NuSVC(nu=1e-7).fit(X, y)
    hard = svm.SVC(C=math.inf).fit(X, y)
    assert_allclose(small_nu.decision_function(X), hard.decision_function(X), atol=2e-2)
    with pytest.raises(ValueError, match="nu is infeasible"):
        svm.NuSVC(nu=0.7).fit(LINE_SAMPLES, LINE_LABELS)
    with pytest.warns(UserWarning, match="at most 0.4"):
        assert svm.NuSVC().fit(LINE_SAMPLES, [0, 0, 0, 0, 1, 2]).predict([[-8]]) == 0
    with pytest.warns(ConvergenceWarning, match="Raise nu"):
        svm.NuSVC(nu=0.01, kernel="linear").fit(*make_classes(spread=3))


@pytest.mark.parametrize("estimator_class", [svm.SVC, svm.NuSVC, svm.SVR, svm.NuSVR, svm.OneClassSVM])
@pytest.mark.parametrize(
    ("kernel", "X", "y"),
    [
        ("sigmoid", [[1], [3]], [0, 1]),
        ("sigmoid", *make_classes(300)),
        ("precomputed", [[1, 2], [2, 1]], [0, 1]),
    ],
)
def test_kernel_not_positive_semidefinite(estimator_class, kernel, X, y):
    with pytest.warns(UserWarning) as caught:
        model = estimator_class(kernel=kernel).fit(X, y)
    assert "not positive semidefinite" in str(caught[0].message)
    assert np.isfinite(compute_outputs(model, X)).all()


def test_64_bit_sparse_indices():
    X = sparse.csr_array(LINE_SAMPLES)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    for kernel in ("linear", "rbf"):
        assert_array_equal(svm.SVC(kernel=kernel, C=10).fit(X, LINE_LABELS).predict(X), LINE_LABELS)
    assert X.indices.dtype == np.int64


@pytest.mark.parametrize("value", [0, 0.1, 1e6])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_identical_samples(kernel, value):
    X = np.full((7, 3), value)
    assert_array_equal(svm.SVC(kernel=kernel).fit(X, [0, 0, 1, 1, 1, 1, 1]).predict(X), 1)
    assert_allclose(svm.SVR(kernel=kernel, epsilon=0).fit(X, [0, 1, 2, 3, 4, 5, 60]).predict(X), 3, atol=1e-3)


@pytest.mark.parametrize("model", [svm.SVC(), svm.SVR(kernel="linear"), svm.LinearSVC()])
def test_overflow_raises_a_clear_error(model):
    with pytest.raises(ValueError, match="X has values too large"):
        model.fit([[1e200], [-1e200]], [0, 1])


@pytest.mark.parametrize("row", [0, -1])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_a_precomputed_kernel_must_be_finite(row, value, message):
    K = np.eye(700)  # large enough for several threads
    K[row, 5] = value
    with pytest.raises(ValueError, match=message):
        svm.SVC(kernel="precomputed").fit(K, np.arange(len(K)) % 2)
