"""The textbook formulations: against hand-worked cases, each other, and `qpkit.dual`."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm as libsvm

import qpkit
import svm
from qpkit.backends import BACKENDS, get_backend
from svm import problems
from tests.support.svm_samples import LINE_LABELS, LINE_SAMPLES, make_classes, make_curve, sparsify, to_dense

SOLVER_TOLERANCE = 1e-8  # the default of qpkit.solve


def solve_formulation(formulation, backend="auto"):
    solution = qpkit.solve(formulation.qp, backend)
    assert solution.status == "optimal"
    return formulation.recover(solution)


@pytest.mark.parametrize("form", ["dual", "primal", "hulls"])
@pytest.mark.parametrize("shift", [0, 100000.3])
def test_hard_margin_on_a_line(form, shift):
    model = solve_formulation(problems.hard_margin(LINE_SAMPLES + shift, LINE_LABELS, form=form))
    assert_allclose([model.w[0], model.margin, model.objective], [1, 2, 0.5], rtol=1e-7)
    assert model.w[0] * shift + model.b == pytest.approx(0, abs=1e-6)
    assert_allclose(model.alpha, [0, 0, 0, 0.5, 0.5, 0], atol=1e-7)
    assert_array_equal(model.support, [3, 4])


@pytest.mark.parametrize("form", ["dual", "primal", "hulls"])
def test_inseparable_data_has_no_hard_margin(form):
    formulation = problems.hard_margin([[0], [1], [2]], [0, 1, 0], form=form)
    solution = qpkit.solve(formulation.qp)
    assert solution.status == {"dual": "unbounded", "primal": "infeasible", "hulls": "optimal"}[form]
    with pytest.raises(svm.NotSeparableError, match="not separable"):
        formulation.recover(solution)


def test_soft_margin_dual_matches_the_textbook():
    X, y = make_classes(20)
    qp = problems.soft_margin(X, y, C=3).qp
    signs = 2.0 * y - 1
    assert_allclose(to_dense(qp.G), np.outer(signs, signs) * (X @ X.T), atol=1e-12)
    assert_array_equal([qp.g, qp.lb, qp.ub], np.outer([-1, 0, 3], np.ones(20)))
    assert_array_equal(qp.C, [signs])
    assert (qp.d.tolist(), qp.inequalities) == ([0], 0)


def test_qpkit_dual_of_the_primal_is_the_textbook_dual():
    X, y = make_classes(20)
    derived = qpkit.dual(problems.soft_margin(X, y, C=3, form="primal").qp).problem
    textbook = problems.soft_margin(X, y, C=3).qp
    assert (derived.n, derived.inequalities, derived.equalities) == (20, 0, 1)
    for field in ("G", "g", "lb", "ub", "d"):
        assert_allclose(to_dense(getattr(derived, field)), to_dense(getattr(textbook, field)), atol=1e-12)
    row = to_dense(derived.C)
    assert_allclose(row / row[0, 0], textbook.C / textbook.C[0, 0], atol=1e-12)


UNSUPPORTED_FORMS = {("smo", "primal"), ("low_rank", "primal")}
FORMULATIONS = {
    "hard": lambda form: problems.hard_margin(*make_classes(30, spread=0.2), form=form),
    "soft": lambda form: problems.soft_margin(*make_classes(30), C=2, form=form),
    "no free vector": lambda form: problems.soft_margin(*make_classes(30), C=1e-3, form=form),
    "squared": lambda form: problems.soft_margin(*make_classes(30), loss="squared_hinge", form=form),
    "no intercept": lambda form: problems.soft_margin(*make_classes(30), fit_intercept=False, form=form),
    "sparse": lambda form: problems.soft_margin(
        sparsify(make_classes(30)[0]), make_classes(30)[1], form=form
    ),
    "regression": lambda form: problems.regression(*make_curve(25), C=2, epsilon=0.3, form=form),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", FORMULATIONS)
def test_every_backend_and_form_gives_the_same_model(name, backend):
    expected = solve_formulation(FORMULATIONS[name]("dual"), "active_set")
    for form in ("dual", "primal"):
        formulation = FORMULATIONS[name](form)
        is_refused = get_backend(backend).refusal(formulation.qp) is not None
        assert is_refused == ((backend, form) in UNSUPPORTED_FORMS)
        if is_refused:
            continue
        model = solve_formulation(formulation, backend)
        assert_allclose([*model.w, model.b], [*expected.w, expected.b], atol=1e-5)
        assert_allclose([model.margin, model.objective], [expected.margin, expected.objective], rtol=1e-5)
        assert_array_equal(model.support, expected.support)
        assert model.duality_gap < 1e-5 * model.objective


@pytest.mark.parametrize(
    ("formulate", "reference", "data"),
    [
        (problems.soft_margin, libsvm.SVC, make_classes()),
        (problems.nu_margin, libsvm.NuSVC, make_classes()),
        (problems.regression, libsvm.SVR, make_curve()),
        (problems.nu_regression, libsvm.NuSVR, make_curve()),
        (problems.one_class, libsvm.OneClassSVM, make_classes()[:1]),
    ],
)
def test_kernel_duals_agree_with_libsvm(formulate, reference, data):
    kernel = svm.kernels.RBF(gamma=0.3)
    model = solve_formulation(formulate(*data, kernel=kernel))
    fitted = reference(gamma=0.3, tol=1e-9).fit(*data)
    expected = getattr(fitted, "decision_function", fitted.predict)(data[0])
    assert model.w is None
    assert_allclose(kernel(data[0]) @ model.coef + model.b, expected, atol=1e-4)
    assert_array_equal(model.support, np.sort(fitted.support_))


def test_added_constraints_hold_in_the_model():
    X, y = make_classes(40)
    formulation = problems.soft_margin(X, y, form="primal")
    unconstrained = solve_formulation(formulation)
    lb = formulation.qp.lb.copy()
    lb[:4] = 0
    lb[4] = unconstrained.b + 1
    model = formulation.recover(qpkit.solve(formulation.qp.replace(lb=lb)))
    hinge = np.maximum(1 - (2 * y - 1) * (X @ model.w + model.b), 0)
    assert unconstrained.w.min() < 0 <= model.w.min() + SOLVER_TOLERANCE
    assert model.b >= unconstrained.b + 1 - SOLVER_TOLERANCE * (1 + abs(model.b))
    assert model.objective == pytest.approx(model.w @ model.w / 2 + hinge.sum())


def test_formulation_copies_its_data():
    X, y = make_classes(20)
    formulation = problems.soft_margin(X, y)
    expected = solve_formulation(problems.soft_margin(X, y))
    X[:] = 0
    assert_array_equal(solve_formulation(formulation).w, expected.w)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: problems.soft_margin(LINE_SAMPLES, [0, 0, 1, 1, 2, 2]), "3 classes"),
        (lambda: problems.soft_margin(LINE_SAMPLES, [0, 1]), "inconsistent numbers"),
        (lambda: problems.soft_margin(LINE_SAMPLES * math.nan, LINE_LABELS), "NaN"),
        (lambda: problems.soft_margin(LINE_SAMPLES, LINE_LABELS, C=0), "'C'"),
        (lambda: problems.soft_margin(LINE_SAMPLES, LINE_LABELS, form="both"), "'form'"),
        (
            lambda: problems.hard_margin(LINE_SAMPLES, LINE_LABELS, kernel="rbf", form="primal"),
            "linear kernel",
        ),
        (lambda: problems.nu_margin(LINE_SAMPLES, LINE_LABELS, nu=0.9), "at most 0.666667"),
        (lambda: problems.regression(LINE_SAMPLES, LINE_LABELS, epsilon=-1), "'epsilon'"),
    ],
)
def test_error_names_the_invalid_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()
