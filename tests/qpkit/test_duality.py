import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import qpkit
from qpkit import duality
from qpkit.backends import BACKENDS
from tests.support import planted


@pytest.fixture
def disable_recovery(monkeypatch):
    """Disable the solves on the primal, which could hide an incorrect mapping from the dual."""
    monkeypatch.setattr(duality, "recover_candidate", lambda qp, candidate, *_: candidate)


def solve_through_dual(qp, backend="auto", **options):
    dual = qpkit.dual(qp)
    solution = qpkit.solve(dual.problem, backend)
    return solution, dual.recover(solution, **options)


def generate_two_classes(sample_count=30, feature_count=3):
    rng = np.random.default_rng(0)
    y = np.resize([1.0, -1.0], sample_count)
    return rng.standard_normal((sample_count, feature_count)) + 0.7 * y[:, None], y


def build_soft_margin_primal(X, y, C, to_matrix=np.asarray, squared=False):
    """Return the primal over w, b and the slack variables."""
    sample_count, feature_count = X.shape
    G = np.diag(np.r_[np.ones(feature_count), 0, np.full(sample_count, 2 * C * squared)])
    g = np.r_[np.zeros(feature_count + 1), np.full(sample_count, C * (not squared))]
    A = np.column_stack([y[:, None] * X, y, np.eye(sample_count)])
    lb = None if squared else np.r_[np.full(feature_count + 1, -np.inf), np.zeros(sample_count)]
    return qpkit.QP(to_matrix(G), g, to_matrix(A), 1.0, lb=lb)


def assert_is_svm_dual(problem, X, y, C, shift=0.0):
    assert (problem.n, problem.inequalities, problem.equalities, problem.constant) == (len(y), 0, 1, 0)
    assert_allclose(np.asarray(problem.G), np.outer(y, y) * (X @ X.T) + shift * np.eye(len(y)), atol=1e-12)
    assert_array_equal(problem.g, -1)
    assert_array_equal(problem.C @ np.eye(len(y)), [y])
    assert_array_equal(problem.d, 0)
    assert_array_equal(problem.lb, 0)
    assert_array_equal(problem.ub, C)


def test_dual_worked_by_hand():
    qp = qpkit.QP([[2, 1], [1, 3]], [-3, -5], [[1, 2], [3, -1]], [5, -4], constant=7)
    problem = qpkit.dual(qp).problem
    assert_allclose(np.asarray(problem.G), np.array([[7, 0], [0, 35]]) / 5, atol=1e-12)
    assert_allclose(problem.g, [-1.4, 5])
    assert problem.constant == pytest.approx(4.7 - 7)
    solution, recovered = solve_through_dual(qp)
    assert_allclose(recovered.x, [1, 2], atol=1e-7)
    assert_allclose(recovered.lam, [1, 0], atol=1e-7)
    assert solution.objective == pytest.approx(-recovered.objective)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_dual_of_soft_margin_is_the_standard_svm_dual(to_matrix):
    X, y = generate_two_classes()
    assert_is_svm_dual(qpkit.dual(build_soft_margin_primal(X, y, 2.5, to_matrix)).problem, X, y, 2.5)


def test_slack_bounds_given_as_rows():
    X, y = generate_two_classes()
    qp = build_soft_margin_primal(X, y, 2.5)
    as_rows = qp.replace(A=np.vstack([qp.A, np.eye(qp.n)[4:]]), b=np.r_[qp.b, 0 * y], lb=None)
    assert_is_svm_dual(qpkit.dual(as_rows).problem, X, y, 2.5)


def test_squared_slacks_become_a_diagonal():
    X, y = generate_two_classes()
    problem = qpkit.dual(build_soft_margin_primal(X, y, 2.5, squared=True)).problem
    assert_is_svm_dual(problem, X, y, np.inf, shift=1 / 5)
    assert problem.G.rank == 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_primal_and_dual_give_the_same_classifier(backend):
    qp = build_soft_margin_primal(*generate_two_classes(), 2.5)
    recovered = solve_through_dual(qp, backend)[1]
    assert recovered.status == "optimal"
    assert_allclose(recovered.x, qpkit.solve(qp).x, atol=1e-6)


def test_dual_of_a_linear_program_is_the_standard_lp_dual():
    A, b, c = np.array([[1.0, 2, 1], [3, 1, 1]]), np.array([4.0, 5]), np.array([2.0, 3, 4])
    problem = qpkit.dual(qpkit.QP(None, c, A, b, lb=0)).problem
    assert problem.G.nnz == problem.equalities == 0
    for actual, expected in ((problem.g, -b), (problem.A, -A.T), (problem.b, -c), (problem.lb, 0)):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize("rank", [None, 5, 0])
@pytest.mark.parametrize("hessian", planted.HESSIANS)
@pytest.mark.parametrize("max_block_size", [2000, 1])
def test_recover_returns_the_planted_solution(hessian, rank, max_block_size, monkeypatch, disable_recovery):
    monkeypatch.setattr(duality, "_MAX_DENSE_BLOCK_SIZE", max_block_size)
    for seed in range(3):
        expected = planted.generate_optimal(seed, hessian=hessian, rank=rank, degenerate=seed == 2)
        solution, recovered = solve_through_dual(expected.qp, rtol=1e-6)
        expected.check(recovered)
        assert -solution.objective == pytest.approx(expected.objective, rel=1e-6)


@pytest.mark.parametrize("hessian", planted.HESSIANS)
def test_unbounded_dual_gives_a_farkas_certificate(hessian):
    expected = planted.generate_infeasible(1, hessian=hessian, rank=7)
    solution, recovered = solve_through_dual(expected.qp)
    assert solution.status == "unbounded"
    expected.check(recovered)
    qp = expected.qp
    lam, mu, lam_lb, lam_ub = recovered.certificate
    assert_allclose(qp.A.T @ lam + qp.C.T @ mu + lam_lb - lam_ub, 0, atol=1e-9)
    multipliers, rhs = np.concatenate(recovered.certificate), np.concatenate((qp.b, qp.d, qp.lb, -qp.ub))
    assert np.r_[lam, lam_lb, lam_ub].min() >= 0
    assert multipliers[multipliers != 0] @ rhs[multipliers != 0] > 1e-5
    z = np.append(lam, mu)
    ray = solution.certificate[: len(z)]
    assert_allclose(z / np.abs(z).max(), ray / np.abs(ray).max(), atol=1e-6)


@pytest.mark.parametrize("hessian", planted.HESSIANS)
def test_infeasible_dual_gives_an_unbounded_ray(hessian):
    expected = planted.generate_unbounded(2, hessian=hessian)
    solution, recovered = solve_through_dual(expected.qp)
    assert solution.status == "infeasible"
    expected.check(recovered)
    qp = expected.qp
    direction = recovered.certificate
    assert qp.g @ direction < -1e-5
    assert_allclose(np.r_[qp.G @ direction, qp.C @ direction], 0, atol=1e-7)
    rates = np.r_[qp.A @ direction, direction[np.isfinite(qp.lb)], -direction[np.isfinite(qp.ub)]]
    assert rates.min() >= -1e-9
    ray = qpkit.dual(expected.qp)._build_candidate(solution).certificate
    assert_allclose(recovered.certificate, ray / np.abs(ray).max(), atol=1e-7)


def test_primal_and_dual_may_both_be_infeasible():
    solution, recovered = solve_through_dual(qpkit.QP(None, [-1, 0], [[0, 1], [0, -1]], [1, 0]))
    assert solution.status == recovered.status == "infeasible"


@pytest.mark.parametrize(
    ("qp", "objective"),
    [
        (qpkit.QP([[2, 1], [1, 3]], [-3, -5]), -4.7),
        (qpkit.QP([[0.1, 0.3], [0.3, 0.9]], [-0.1, -0.3]), -0.05),
        (qpkit.QP(None, [1, -2], lb=[3, -np.inf], ub=[np.inf, 1]), 1),
        (qpkit.QP(np.eye(2), [0, 0], [[1, 0], [0, 1]], [1, -np.inf]), 0.5),
    ],
)
def test_problems_with_few_or_no_constraints(qp, objective, disable_recovery):
    solution, recovered = solve_through_dual(qp)
    assert recovered.status == "optimal"
    assert (recovered.objective, -solution.objective) == pytest.approx((objective, objective))


def test_ill_conditioned_primal_is_recovered():
    expected = planted.generate_optimal(3, condition=1e9)
    expected.check(solve_through_dual(expected.qp)[1])


@pytest.mark.parametrize("hessian", ["diagonal", "sparse"])
def test_dual_of_sparse_problem_is_sparse(hessian):
    qp = planted.generate_optimal(0, n=20_000, hessian=hessian, rank=15_000).qp
    problem = qpkit.dual(qp).problem
    G = problem.G if sparse.issparse(problem.G) else problem.G.factor
    assert len(G.data) + problem.A.nnz + problem.C.nnz < 20 * qp.n


def test_iteration_limit_status_is_propagated():
    dual = qpkit.dual(planted.generate_optimal(0, n=30).qp)
    recovered = dual.recover(qpkit.solve(dual.problem, "osqp", max_iter=2))
    assert recovered.status == "max_iter" and recovered.kkt.primal > 0


def test_dual_variables_are_named_after_primal_constraints():
    qp = qpkit.QP(np.eye(2), [0, 0], [[1, 1]], [1], ub=[5, np.inf], names=qpkit.Names("p", "uv", ["sum"]))
    assert qpkit.dual(qp).problem.names.variables == ("sum", "u.ub")


def test_recover_rejects_mismatched_dimensions():
    qp = planted.generate_optimal(0).qp
    with pytest.raises(ValueError, match="do not match"):
        qpkit.dual(qp).recover(qpkit.solve(qp))
