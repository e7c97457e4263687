"""`relax`."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import qpkit
import svm
from tests.support import planted
from tests.support.certificates import assert_farkas_certificate
from tests.support.two_sided_problems import generate_infeasible

INF = np.inf


def solve_relaxed(qp, *weights, **options):
    relaxed = qpkit.relax(qp, *weights, **options)
    return relaxed.recover(qpkit.solve(relaxed.problem))


def solve_with_cvxpy(qp, inequality_weights, equality_weights, squared):
    x = cp.Variable(qp.n, bounds=[qp.lb, qp.ub])
    objective = cp.quad_form(x, cp.psd_wrap(qp.hessian.toarray())) / 2 + qp.g @ x + qp.constant
    constraints = []
    for rows, rhs, weights in (
        (qp.A, qp.b, inequality_weights),
        (-qp.A, -qp.b_upper, inequality_weights),
        (qp.C, qp.d, equality_weights),
        (-qp.C, -qp.d, equality_weights),
    ):
        hard, soft = (np.isfinite(rhs) & mask for mask in (np.isinf(weights), np.isfinite(weights)))
        violation = cp.pos(rhs[soft] - rows[soft] @ x)
        objective += weights[soft] @ (cp.square(violation) / 2 if squared else violation)
        constraints += [rows[hard] @ x >= rhs[hard]] if hard.any() else []
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-9)
    return x.value, problem.value


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("hessian", planted.HESSIANS)
def test_solution_matches_the_penalised_objective(hessian, squared):
    qp = generate_infeasible(1, hessian=hessian)
    qp = qp.replace(b_upper=np.where(np.arange(qp.inequalities) == 0, qp.b - 1, qp.b_upper), constant=3.0)
    weights = np.resize([0.5, 2.0, 0.1, INF, 0.0, 7.0], qp.inequalities), np.resize([0.3, INF], qp.equalities)
    result = solve_relaxed(qp, *weights, squared=squared)
    x, objective = solve_with_cvxpy(qp, *weights, squared)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(objective, rel=1e-7)
    assert result.penalty == pytest.approx(objective - qp.objective(result.x), abs=1e-6)
    assert_allclose(result.x, x, atol=1e-4)
    assert_allclose(result.violations.inequalities, np.maximum(qp.b - qp.A @ result.x, 0), atol=1e-6)
    assert_allclose(result.violations.upper_sides, np.maximum(qp.A @ result.x - qp.b_upper, 0), atol=1e-6)
    assert_allclose(result.violations.equalities, qp.d - qp.C @ result.x, atol=1e-6)
    row_terms = qp.A.T @ (result.lam - result.lam_upper) + qp.C.T @ result.mu
    assert_allclose(qp.G @ result.x + qp.g, row_terms + result.lam_lb - result.lam_ub, atol=1e-6)


def test_hard_margin_svm_becomes_the_soft_margin_svm():
    y = np.resize([1.0, -1.0], 40)
    X = np.random.default_rng(0).standard_normal((40, 2)) + y[:, None] / 2
    hard, soft = (
        svm.problems.soft_margin(X, y, C=C, kernel=svm.kernels.Linear(), form="primal").qp for C in (INF, 2.0)
    )
    assert qpkit.solve(hard).status == "infeasible"
    relaxed = qpkit.relax(hard, inequalities=2.0).problem
    for name in ("G", "g", "A", "b", "lb", "ub"):
        np.testing.assert_array_equal(getattr(relaxed, name), getattr(soft, name), err_msg=name)
    expected = svm.SVC(kernel="linear", C=2.0, tol=1e-9).fit(X, y).coef_[0]
    assert_allclose(solve_relaxed(hard, 2.0).x[:2], expected, atol=1e-6)


def test_l1_penalty_on_equalities_is_soft_thresholding():
    targets = np.array([3.0, -0.5, -2.0])
    result = solve_relaxed(qpkit.QP(np.eye(3), -targets, C=np.eye(3), d=0), equalities=1.0)
    assert_allclose([result.x, result.mu], [[2, 0, -1], [-1, 0.5, 1]], atol=1e-8)


def test_l1_penalty_is_exact_above_the_multipliers():
    expected = planted.generate_optimal(3)
    result = solve_relaxed(expected.qp, expected.lam + 1, np.abs(expected.mu) + 1)
    assert_allclose(result.x, expected.x, atol=1e-7)
    assert result.penalty == pytest.approx(0, abs=1e-7)


def test_default_weights_leave_the_problem_unchanged():
    expected = planted.generate_optimal(0)
    assert qpkit.relax(expected.qp).problem.n == expected.qp.n
    assert_allclose(solve_relaxed(expected.qp).x, expected.x, atol=1e-7)


def test_certificates_are_in_the_original_rows_and_variables():
    qp = generate_infeasible()
    result = solve_relaxed(qp, equalities=1.0)
    assert (result.status, result.x, result.objective) == ("infeasible", None, INF)
    assert_farkas_certificate(qp, result.certificate)
    unbounded = solve_relaxed(qpkit.QP(None, [2], [[1]], 0), 1.0)
    assert (
        unbounded.status == "unbounded" and unbounded.certificate[0] < 0 and len(unbounded.certificate) == 1
    )


def test_violations_follow_updates_of_the_relaxed_problem():
    relaxed = pickle.loads(pickle.dumps(qpkit.relax(qpkit.QP([[1]], [0], [[1]], 3), 2.0)))
    solver = qpkit.Solver(relaxed.problem)
    solver.update(b=[7.0])
    assert_allclose(relaxed.recover(solver.solve()).violations.inequalities, [5])


def test_names_are_kept_and_extended():
    names = qpkit.Names("plan", ["x", "y"], ["range", "crossed"], ["budget"])
    qp = qpkit.QP(None, [1, 1], np.eye(2), [0, 2], [1, 1], 1, b_upper=1, names=names)
    slacks = "range.slack", "crossed.slack", "range.surplus", "crossed.upper.surplus"
    expected = qpkit.Names("plan", ("x", "y", *slacks), ("range", "crossed", "crossed.upper"), ("budget",))
    assert qpkit.relax(qp, 1.0).problem.names == expected


def test_structure_of_the_hessian_is_kept():
    tall = qpkit.QP(np.eye(2), [0, 0], np.ones((5000, 2)), 1)
    assert sparse.issparse(qpkit.relax(tall, 1.0).problem.G)
    assert qpkit.relax(tall.replace(G=qpkit.LowRank([[1], [2]], 1.0)), 1.0).problem.G.rank == 1


@pytest.mark.parametrize(
    ("weights", "message"), [(-1, r"inequalities\[0\] is negative"), (np.nan, "NaN"), ([1, 2], "length 1")]
)
def test_invalid_weights_raise(weights, message):
    with pytest.raises(ValueError, match=message):
        qpkit.relax(qpkit.QP([[1]], [0], [[1]], 3), weights)


def test_recover_rejects_a_solution_of_another_problem():
    qp = qpkit.QP([[1]], [0], [[1]], 3)
    with pytest.raises(ValueError, match="do not match the relaxed problem"):
        qpkit.relax(qp, 1.0).recover(qpkit.solve(qp))
