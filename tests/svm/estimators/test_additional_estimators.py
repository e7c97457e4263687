"""Estimators and options that scikit-learn lacks, compared with cvxpy or a closed form."""

import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import svm
from svm.kernels import RBF, Polynomial
from tests.support.svm_samples import compute_outputs, make_classes, make_curve, make_data_for

KERNEL = RBF(gamma=0.3) + 0.1 * Polynomial(degree=2, coef0=1)
LOSSES = {
    "hinge": lambda margins: cp.pos(1 - margins),
    "squared_hinge": lambda margins: cp.square(cp.pos(1 - margins)),
    "logistic": lambda margins: cp.logistic(-margins),
    "exponential": lambda margins: cp.exp(-margins),
}


def compute_feature_map(X):
    """Return rows whose inner products are the kernel's values."""
    eigenvalues, vectors = np.linalg.eigh(KERNEL(X))
    return vectors * np.sqrt(np.maximum(eigenvalues, 0))


def solve_with_cvxpy(X, cost, fit_intercept):
    """Minimise ||w||^2/2 + cost(f) with cvxpy, and return f, ||w|| and the objective."""
    w = cp.Variable(len(X))
    f = compute_feature_map(X) @ w + (cp.Variable() if fit_intercept else 0)
    objective = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cost(f))).solve(cp.CLARABEL)
    return f.value, np.linalg.norm(w.value), objective


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", LOSSES)
def test_classifiers_minimise_their_objective(loss, fit_intercept):
    X, y = make_classes(40)
    weights = np.linspace(0.5, 2, 40)
    f, norm, objective = solve_with_cvxpy(
        X, lambda f: 2 * weights @ LOSSES[loss](cp.multiply(2 * y - 1, f)), fit_intercept
    )
    estimator_class = svm.SVC if "hinge" in loss else svm.KernelLogistic
    model = estimator_class(C=2, kernel=KERNEL, loss=loss, fit_intercept=fit_intercept, tol=1e-9).fit(
        X, y, weights
    )
    assert_allclose(model.decision_function(X), f, atol=1e-3)
    assert_allclose([model.objective_[0], model.margin_[0]], [objective, 2 / norm], rtol=1e-4)
    assert 0 <= model.duality_gap_[0] < 1e-6 * objective
    assert fit_intercept or model.intercept_[0] == 0


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("estimator_class", [svm.SVR, svm.NuSVR])
def test_regressors_minimise_their_objective(estimator_class, fit_intercept):
    X, y = make_curve(40)
    epsilon = 0.1 if estimator_class is svm.SVR else cp.Variable()
    epsilon_cost = 0 if estimator_class is svm.SVR else 0.5 * 40
    f, _, objective = solve_with_cvxpy(
        X, lambda f: cp.sum(cp.pos(cp.abs(y - f) - epsilon)) + epsilon_cost * epsilon, fit_intercept
    )
    model = estimator_class(kernel=KERNEL, fit_intercept=fit_intercept, tol=1e-9).fit(X, y)
    assert_allclose(model.predict(X), f, atol=1e-3)
    assert model.objective_ == pytest.approx(objective)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_nu_and_hard_margins_are_soft_margins(fit_intercept):
    X, y = make_classes(40)
    parameters = {"kernel": KERNEL, "fit_intercept": fit_intercept, "tol": 1e-9}
    nu = svm.NuSVC(nu=0.5, **parameters).fit(X, y)
    hard = svm.SVC(C=math.inf, **parameters).fit(X, y)
    for model, C in ((nu, np.abs(nu.dual_coef_).max()), (hard, 1e6)):
        soft = svm.SVC(C=C, **parameters).fit(X, y)
        assert_allclose(model.decision_function(X), soft.decision_function(X), atol=1e-5)
        assert_allclose([model.objective_, model.margin_], [soft.objective_, soft.margin_], rtol=1e-3)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_the_gap_bounds_the_error_of_an_early_stop(loss):
    X, y = make_classes(300)
    optimal = svm.SVC(C=5, loss=loss, tol=1e-9).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="max_iter=20"):
        truncated = svm.SVC(C=5, loss=loss, max_iter=20, backend="smo").fit(X, y)
    slacks = np.maximum(1 - (2 * y - 1) * truncated.decision_function(X), 0) ** (1 + (loss != "hinge"))
    assert truncated.objective_[0] == pytest.approx(
        2 / truncated.margin_[0] ** 2 + 5 * slacks.sum(), rel=1e-5
    )
    assert 0 < truncated.objective_[0] - optimal.objective_[0] <= truncated.duality_gap_[0]
    assert (truncated.fit_status_, optimal.fit_status_) == (1, 0)


@pytest.mark.parametrize(
    "estimator_class", [svm.SVC, svm.NuSVC, svm.SVR, svm.OneClassSVM, svm.KernelLogistic]
)
def test_time_limit_returns_a_finite_model(estimator_class):
    X, y = make_data_for(estimator_class(), 3, row_count=900)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = estimator_class(time_limit=1e-9).fit(X, y)
    assert np.isfinite(compute_outputs(model, X)).all()


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "estimator_class", [svm.SVC, svm.NuSVC, svm.SVR, svm.NuSVR, svm.OneClassSVM, svm.KernelLogistic]
)
def test_warm_start_saves_iterations_and_gives_the_same_model(estimator_class, class_count):
    model = estimator_class(warm_start=True, tol=1e-6, backend="smo")
    X, y = make_data_for(model, class_count, row_count=151)
    cold_iterations = np.sum(model.fit(X, y).n_iter_)
    assert np.sum(model.fit(X, y).n_iter_) <= 0.6 * cold_iterations
    for other_data in (
        make_data_for(model, class_count, 151, seed=1),
        make_data_for(model, 4, 151),
        make_data_for(model, 4, 50),
    ):
        expected = compute_outputs(estimator_class(tol=1e-6).fit(*other_data), X)
        assert_allclose(compute_outputs(model.fit(*other_data), X), expected, atol=1e-3)


def test_linear_kernel_logistic_is_logistic_regression():
    X, y = make_classes(400)
    expected = LogisticRegression(alpha=1 / 50, tol=1e-10).fit(X, y)
    model = svm.KernelLogistic(C=50, kernel="linear").fit(X, y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-4)
    assert_allclose(model.coef_, expected.coef_, atol=1e-3)


@pytest.mark.parametrize("class_count", [2, 4])
def test_the_discriminant_solves_fishers_eigenproblem(class_count):
    X, y = make_classes(61, class_count)
    Z = compute_feature_map(X) - compute_feature_map(X).mean(axis=0)
    means = np.array([Z[y == c].mean(axis=0) for c in range(class_count)])[y]
    within = (Z - means).T @ (Z - means) + np.eye(61) / 3
    ratios, directions = (
        part[..., :-class_count:-1] for part in linalg.eigh(means.T @ means / 61, within / 61)
    )
    model = svm.KernelDiscriminant(C=3, kernel=KERNEL, tol=1e-9).fit(X, y)
    actual = model.transform(X)
    expected = Z @ directions
    assert_allclose(actual * np.sign(actual[0] * expected[0]), expected, atol=1e-5)
    assert_allclose(model.explained_variance_ratio_, ratios / ratios.sum(), atol=1e-6)
    assert_allclose(model.centroids_, [actual[y == c].mean(axis=0) for c in range(class_count)], atol=1e-5)
    assert_allclose(model.set_params(n_components=1).fit_transform(X, y), actual[:, :1])


@pytest.mark.parametrize("feature_count", [2, 6])
def test_the_linear_discriminant_is_lda(feature_count):
    X, y = make_classes(203, 4, feature_count)
    model = svm.KernelDiscriminant(kernel="linear", C=1e4, tol=1e-7).fit(X, y)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(X, y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("estimator", [svm.KernelDiscriminant, svm.KernelLogistic])
def test_factorisation_and_smo_give_the_same_model(estimator):
    X, y = make_classes(900, 3, 4)
    weights = np.resize([1.0, 2.0, 0.5, 1.0], len(y))
    factorised, iterative = (estimator(C=3000, backend=name).fit(X, y, weights) for name in ("auto", "smo"))
    assert_allclose(factorised.objective_, iterative.objective_, rtol=1e-5)
    assert_allclose(factorised.predict_proba(X), iterative.predict_proba(X), atol=1e-2)


@pytest.mark.parametrize(("C", "feature_count"), [(1, 10), (3000, 2)])
def test_conjugate_gradients_and_factorisation_give_the_same_discriminant(C, feature_count):
    X, y = make_classes(700, 4, feature_count)
    weights = np.resize([1.0, 2.0, 0.5, 0.0, 1.0], len(y))
    factorised, iterative = (
        svm.KernelDiscriminant(C=C, cache_size=size).fit(X, y, weights) for size in (200, 1)
    )
    assert_allclose(iterative.objective_, factorised.objective_, rtol=1e-6)
    assert_allclose(iterative.predict_proba(X), factorised.predict_proba(X), atol=1e-2)
    assert iterative.n_iter_ < 200  # SMO takes thousands of steps


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_stacked_logistic_pairs_equal_separate_fits(fit_intercept):
    X, y = make_classes(90, 4)
    model = svm.KernelLogistic(C=30, gamma=0.3, fit_intercept=fit_intercept, decision_function_shape="ovo")
    values = model.fit(X, y).decision_function(X)
    for pair, classes in enumerate(zip(*np.triu_indices(4, 1))):
        rows = np.isin(y, classes)
        assert_allclose(values[:, pair], -model.fit(X[rows], y[rows]).decision_function(X), atol=2e-3)
