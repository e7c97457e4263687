"""Fits that are large enough for chunks and float32 estimates, checked against scikit-learn's kernels."""

import itertools
import pickle
import warnings

import numpy as np
import pytest
import sklearn.svm
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

import svm
from qpkit.backends.smo import chunking, outer_loop
from svm.kernels.evaluator import Evaluator

GAMMA = 0.3
TOL = 1e-3


@pytest.fixture(autouse=True)
def _use_chunks_on_smaller_problems(monkeypatch):
    monkeypatch.setattr(chunking, "_MIN_VARIABLE_COUNT", 0)


def generate_samples(row_count, noise):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((row_count, 4))
    return X, X[:, 0] * X[:, 1] + X[:, 2] + noise * rng.standard_normal(row_count)


def compute_values(model, X):
    """Return every sample's coefficient, and its decision value without the intercept."""
    coef = np.zeros(len(X))
    coef[model.support_] = sparse.csr_array(model.dual_coef_).toarray()[0]
    return coef, rbf_kernel(X, X[model.support_], GAMMA) @ coef[model.support_]


def assert_optimal(alpha, upper, surplus):
    assert surplus[alpha < upper].min() >= -TOL / 2
    assert surplus[alpha > 0].max() <= TOL / 2


@pytest.mark.parametrize(("noise", "C"), [(0.5, 1), (0, 100), (0.1, 1000)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_classifier_is_optimal_and_reports_its_objective(noise, C, fit_intercept):
    X, targets = generate_samples(7000, noise)
    y = np.sign(targets)
    weights = np.arange(7000) % 5 / 2
    model = svm.SVC(C=C, gamma=GAMMA, tol=TOL, fit_intercept=fit_intercept).fit(X, y, weights)
    coef, values = compute_values(model, X)
    surplus = y * (values + model.intercept_) - 1
    assert_optimal(np.abs(coef), C * weights, surplus)
    primal = coef @ values / 2 + C * weights @ np.maximum(-surplus, 0)
    dual = np.abs(coef).sum() - coef @ values / 2
    assert model.objective_ == pytest.approx(primal, rel=1e-9)
    assert model.duality_gap_ == pytest.approx(primal - dual, abs=1e-9 * primal)


def test_regressor_is_optimal():
    X, y = generate_samples(4000, 0.1)
    model = svm.SVR(C=3, gamma=GAMMA, epsilon=0.1, tol=TOL).fit(X, y)
    coef, values = compute_values(model, X)
    for sign in (1, -1):
        assert_optimal(np.maximum(sign * coef, 0), 3, sign * (values + model.intercept_ - y) + 0.1)


def test_nu_classifier_with_two_equalities_is_optimal():
    X, targets = generate_samples(7000, 0.3)
    y = np.sign(targets)
    model = svm.NuSVC(nu=0.3, gamma=GAMMA, tol=TOL).fit(X, y)
    coef, values = compute_values(model, X)
    upper = np.abs(coef).max()
    assert np.abs(coef).sum() == pytest.approx(0.3 * 7000 * upper)
    assert_optimal(np.abs(coef), upper * (1 - 1e-12), (y * (values + model.intercept_) - 1) / max(upper, 1))


def test_result_is_identical_for_any_thread_count():
    X, targets = generate_samples(7000, 0.3)
    X = sparse.random_array((7000, 40), density=0.1, rng=0).tocsr() + sparse.csr_array(
        np.pad(X[:, :3], ((0, 0), (0, 37)))
    )
    first, second = (svm.SVC(gamma=GAMMA, n_jobs=count).fit(X, targets > 0) for count in (1, 2))
    np.testing.assert_array_equal(first.dual_coef_.toarray(), second.dual_coef_.toarray())


@pytest.mark.parametrize(
    "parameters",
    [{}, {"C": 1e4}, {"tol": 1e-8}, {"fit_intercept": False}, {"kernel": "precomputed"}],
    ids=str,
)
def test_every_pair_of_a_stack_is_optimal(parameters):
    X, targets = generate_samples(1200, 0.2)
    y = np.digitize(targets, np.quantile(targets, [0.25, 0.5, 0.8]))
    K = rbf_kernel(X, gamma=GAMMA)
    model = svm.SVC(gamma=GAMMA, **parameters).fit(K if "kernel" in parameters else X, y)
    dual_coef = np.zeros((3, 1200))
    dual_coef[:, model.support_] = model.dual_coef_
    for intercept, (i, j) in zip(model.intercept_, itertools.combinations(range(4), 2), strict=True):
        rows = np.flatnonzero((y == i) | (y == j))
        coef = np.where(y == i, dual_coef[j - 1], dual_coef[i])[rows]
        surplus = np.where(y[rows] == i, 1, -1) * (K[np.ix_(rows, rows)] @ coef + intercept) - 1
        assert_optimal(np.abs(coef), model.C, surplus * (TOL / model.tol))


@pytest.mark.parametrize("scale", [1e-45, 1e45])
def test_stacked_pairs_outside_the_range_of_float32_are_solved(scale):
    X, targets = generate_samples(900, 0.2)
    y = np.digitize(targets, [-0.5, 0.5])
    K = rbf_kernel(X, gamma=GAMMA)
    expected, actual = (svm.SVC(kernel="precomputed", C=1 / s).fit(s * K, y) for s in (1, scale))
    np.testing.assert_allclose(actual.objective_ * scale, expected.objective_, rtol=1e-3)


def test_stacked_nu_pairs_agree_with_libsvm():
    X, targets = generate_samples(1200, 0.2)
    y = np.digitize(targets, [-0.5, 0.5])
    ours, reference = (
        library.NuSVC(nu=0.4, tol=1e-4, decision_function_shape="ovo").fit(X, y).decision_function(X)
        for library in (svm, sklearn.svm)
    )
    np.testing.assert_allclose(ours, reference, atol=5e-3)


@pytest.mark.parametrize("estimator", [svm.SVC, svm.SVR])
def test_warm_start_continues_after_rows_are_appended(estimator):
    X, targets = generate_samples(3060, 0.3)
    y = np.sign(targets)
    cold = estimator(gamma=GAMMA).fit(X, y)
    warm = estimator(gamma=GAMMA, warm_start=True).fit(X[:3000], y[:3000]).fit(X, y)
    assert np.sum(warm.n_iter_) < 0.8 * np.sum(cold.n_iter_)
    np.testing.assert_allclose(compute_values(warm, X)[1], compute_values(cold, X)[1], atol=0.02)


def assert_classifier_is_optimal(model, X, y):
    coef, values = compute_values(model, X)
    assert_optimal(y * coef, model.C, y * (values + model.intercept_[0]) - 1)
    dual_objective = np.abs(coef).sum() - coef @ values / 2
    assert model.objective_[0] - model.duality_gap_[0] == pytest.approx(dual_objective, rel=1e-11)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_warm_starts_reuse_the_previous_decision_values(convert, monkeypatch):
    X, targets = generate_samples(6000, 1.0)
    y = np.sign(targets)
    model = svm.SVC(gamma=GAMMA, warm_start=True).fit(convert(X[:5850]), y[:5850])
    symmetric_sizes = []
    multiply = Evaluator.compute_symmetric_product

    def record_size(self, x, indices):
        symmetric_sizes.append(len(x))
        return multiply(self, x, indices)

    monkeypatch.setattr(Evaluator, "compute_symmetric_product", record_size)
    for row_count in (5900, 5950, 6000):
        model = pickle.loads(pickle.dumps(model)).fit(convert(X[:row_count]), y[:row_count])
        assert_classifier_is_optimal(model, X[:row_count], y[:row_count])
    assert max(symmetric_sizes, default=0) < len(model.support_) / 2


@pytest.mark.parametrize("change", ["features", "labels", "gamma", "C", "backend"])
def test_warm_start_is_optimal_after_any_change(change):
    X, targets = generate_samples(1000 if change == "backend" else 4000, 1.0)
    y = np.sign(targets)
    model = svm.SVC(
        C=0.5 if change == "C" else 1, gamma=0.31 if change == "gamma" else GAMMA, warm_start=True
    )
    model.fit(X[:-50], y[:-50]).set_params(C=1, gamma=GAMMA)
    if change == "features":
        X[model.support_[:20], 0] += 1
    elif change == "labels":
        y[100:120] *= -1
    elif change == "backend":
        model.set_params(backend="interior_point")
    assert_classifier_is_optimal(model.fit(X, y), X, y)


def test_warm_start_forgets_the_rounding_error_of_an_outlying_target():
    X, y = generate_samples(1000, 0.3)
    settings = {"kernel": "sigmoid", "gamma": 0.01, "warm_start": True}
    with warnings.catch_warnings(action="ignore"):
        model = svm.SVR(**settings).fit(X, np.where(np.arange(len(y)) == 7, 1e17, y)).fit(X, y)
    coef = model.dual_coef_[0]
    values = model.predict(X[model.support_]) - model.intercept_
    dual_objective = coef @ (y[model.support_] - values / 2) - model.epsilon * np.abs(coef).sum()
    assert model.objective_ - model.duality_gap_ == pytest.approx(dual_objective, rel=1e-9)


@pytest.mark.parametrize(("noise", "is_abandoned"), [(0, True), (1, False)])
def test_chunks_are_abandoned_only_where_most_support_vectors_are_free(monkeypatch, noise, is_abandoned):
    chunks = []
    monkeypatch.setattr(
        outer_loop,
        "select_chunk",
        lambda *arguments: chunks.append(chunking.select_chunk(*arguments)) or chunks[-1],
    )
    X, targets = generate_samples(7000, noise)
    y, C = np.sign(targets), 1e4 if is_abandoned else 1
    model = svm.SVC(C=C, gamma=GAMMA, tol=TOL).fit(X, y)
    assert (len(chunks) == 1) == is_abandoned
    coef, values = compute_values(model, X)
    assert_optimal(np.abs(coef), C, y * (values + model.intercept_) - 1)
