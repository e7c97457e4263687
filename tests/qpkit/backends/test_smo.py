"""The smo backend, on planted problems, closed-form cases and kernel duals."""

import signal
import threading

import numpy as np
import pytest
import sklearn.svm
from scipy import sparse

import qpkit
from qpkit.backends import get_backend
from qpkit.optimality.verification import verify_candidate
from qpkit.runtime import threads
from svm.kernels import RBF, Polynomial, Sigmoid
from tests.support import planted

SMO_SHAPE = {"n": 20, "inequalities": 0, "disjoint": True}


def run_smo(qp):
    """Return the verified result of the backend alone, without the recovery of `qpkit.solve`."""
    return verify_candidate(qp, get_backend("smo").solve(qp, qpkit.Settings()))


def generate_samples(n, features=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, features))
    return X, np.sign(X[:, 0] * X[:, 1] + 0.3 * rng.standard_normal(n))


def build_dual(hessian, y, C):
    return qpkit.QP(hessian.view(None, y), -np.ones(len(y)), C=y[None], d=0, lb=0, ub=C)


def build_kernel_dual(n, C=10, **options):
    X, y = generate_samples(n, **options)
    return build_dual(RBF(1 / X.shape[1]).hessian(X), y, C)


@pytest.mark.parametrize("hessian", planted.HESSIANS)
@pytest.mark.parametrize("equalities", [0, 1, 6])
@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"boxed": False, "condition": 1e6},
        {"rank": 5, "degenerate": True},
        {"rank": 0},
        {"rank": 10, "flat": True},
        {"row_units": 1e8, "variable_units": 1e2, "objective_unit": 1e-8},
    ],
    ids=str,
)
def test_planted_solution_is_found(hessian, equalities, recipe):
    problem = planted.generate_box(equalities, n=30, equalities=equalities, hessian=hessian, **recipe)
    problem.check(run_smo(problem.qp), tol=1e-5)


@pytest.mark.parametrize(
    ("hessian", "n", "equalities"), [("implicit", 700, 1), ("sparse", 2500, 0), ("diagonal", 1500, 400)]
)
def test_problem_larger_than_a_working_set_is_solved(hessian, n, equalities):
    problem = planted.generate_box(1, n=n, equalities=equalities, hessian=hessian)
    problem.check(run_smo(problem.qp))


@pytest.mark.parametrize("hessian", planted.HESSIANS)
@pytest.mark.parametrize("equalities", [0, 1, 3])
def test_ray_is_an_unbounded_direction(hessian, equalities):
    qp = planted.generate_unbounded(2, equalities=equalities, hessian=hessian, **SMO_SHAPE).qp
    solution = run_smo(qp)
    assert solution.status == "unbounded"
    ray = solution.certificate / np.abs(solution.certificate).max()
    G, C = qp.hessian.toarray(), sparse.csr_array(qp.C).toarray()
    assert ray @ G @ ray <= 1e-14 * G.diagonal().sum()
    assert (np.abs(C @ ray) <= 1e-12 * np.abs(C).sum(axis=1)).all()
    assert np.isposinf(qp.ub[ray > 0]).all() and np.isneginf(qp.lb[ray < 0]).all()
    assert qp.g @ ray < 0


@pytest.mark.parametrize("hessian", planted.HESSIANS)
@pytest.mark.parametrize("equalities", [1, 2, 4])
def test_farkas_multipliers_prove_infeasibility(hessian, equalities):
    qp = planted.generate_infeasible(2, equalities=equalities, hessian=hessian, **SMO_SHAPE).qp
    solution = run_smo(qp)
    assert solution.status == "infeasible"
    mu = solution.certificate.mu
    row = qp.C.T @ mu
    maximiser = np.where(row > 0, qp.ub, np.where(row < 0, qp.lb, 0))
    assert row @ maximiser < qp.d @ mu


def test_edge_cases_match_their_closed_form_solutions():
    assert run_smo(qpkit.QP(np.eye(2), [0, 0], C=[[0, 0]], d=1)).status == "infeasible"
    assert run_smo(qpkit.QP(np.eye(2), [1, 0], C=[[0, 0]], d=0)).x == pytest.approx([-1, 0])
    assert run_smo(qpkit.QP(np.diag([1.0, 0]), [0, -1e-6], lb=[-np.inf, 0])).certificate.tolist() == [0, 1]
    assert run_smo(qpkit.QP(np.eye(2), [5, -7], C=[[1, 1]], d=0.3, lb=[0.1, 0.2])).x.tolist() == [0.1, 0.2]
    assert run_smo(qpkit.QP([[1, 1], [1, 1 - 1e-12]], [0, 1], C=[[1, 1]], d=1, lb=0)).x.tolist() == [1, 0]
    assert run_smo(qpkit.QP([[2, 1], [1, 3]], [-3, -5], lb=-1e12, ub=1e12)).x == pytest.approx([0.8, 1.4])
    solution = run_smo(qpkit.QP(np.eye(3), [0, -4, 0], C=[[3, 0, -4]], d=25, ub=[9, 1, 9]))
    assert [*solution.x, *solution.mu, *solution.lam_ub] == pytest.approx([3, 1, -4, 1, 0, 3, 0], abs=1e-7)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"A": [[1, 1, 0]], "b": [1]}, "inequalities"),
        ({"C": [[1, 1, 0], [0, 1, 1]], "d": [1, 1]}, "share a variable"),
    ],
)
def test_unsupported_constraints_are_refused(constraints, message):
    with pytest.raises(qpkit.UnsupportedProblemError, match=message):
        qpkit.solve(qpkit.QP(np.eye(3), np.zeros(3), **constraints), "smo")


def test_multiplier_is_the_midpoint_when_no_variable_is_free():
    solution = run_smo(build_dual(planted.Implicit(np.outer([1.0, 3], [1, 3])), np.array([-1.0, 1]), 0.01))
    assert solution.x.tolist() == [0.01, 0.01]
    assert solution.mu == pytest.approx([0.04], rel=1e-8)


def test_huge_box_takes_few_steps():
    qp = build_dual(planted.Implicit(np.outer([0.0, 1, 2], [0, 1, 2])), np.array([-1.0, 1, -1]), 1e10)
    solution = qpkit.solve(qp, "smo", dual_tol=5e-4)
    assert solution.status == "optimal" and solution.iterations < 1e5
    assert solution.x == pytest.approx([5e9, 1e10, 5e9]) and solution.mu == pytest.approx([1], abs=1e-3)


@pytest.mark.parametrize("C", [1, 1000])
@pytest.mark.parametrize("dual_tol", [None, 5e-4])
def test_kernel_dual_is_optimal_in_float64_and_as_good_as_libsvm(C, dual_tol):
    X, y = generate_samples(1500)
    solution = qpkit.solve(build_kernel_dual(1500, C), "smo", dual_tol=dual_tol)
    Q = np.exp(-((X[:, None] - X) ** 2).sum(axis=2) / 4) * np.outer(y, y)
    x = solution.x
    product = Q @ x
    residual = product - 1 - y * solution.mu - solution.lam_lb + solution.lam_ub
    scale = max(1, np.abs(product).max(), 1e-5 * (np.abs(Q) @ x).max())  # as in docs/tolerances.md
    assert solution.status == "optimal"
    assert np.abs(residual).max() <= (dual_tol or 0) + 1e-8 * scale
    assert x.min() >= 0 and x.max() <= C and abs(y @ x) <= 1e-8 * np.linalg.norm(y)
    assert not solution.lam_lb[x > 0].any() and not solution.lam_ub[x < C].any()
    assert solution.lam_lb.min() >= 0 and solution.lam_ub.min() >= 0
    assert solution.objective == pytest.approx(x @ product / 2 - x.sum(), rel=1e-8)
    libsvm = sklearn.svm.SVC(C=C, gamma=0.25).fit(X, y)
    alpha = np.zeros(1500)
    alpha[libsvm.support_] = np.abs(libsvm.dual_coef_[0])
    assert solution.objective <= (alpha @ Q @ alpha / 2 - alpha.sum()) * (1 - 1e-6)


def test_an_implicit_hessian_is_never_formed():
    class RecordingHessian(qpkit.Hessian):
        size = 4000
        max_block_entries = 0
        inner = RBF(0.25).hessian(generate_samples(4000)[0])

        def diagonal(self):
            return self.inner.diagonal()

        def block(self, rows, columns):
            self.max_block_entries = max(self.max_block_entries, len(rows) * len(columns))
            return self.inner.block(rows, columns)

    hessian = RecordingHessian()
    assert qpkit.solve(build_dual(hessian, generate_samples(4000)[1], 1), dual_tol=1e-3).status == "optimal"
    assert hessian.max_block_entries < 4000**2 / 4


def test_warm_start_saves_steps_and_keeps_the_solution():
    qp = build_kernel_dual(800)
    cold = qpkit.solve(qp, "smo", dual_tol=1e-4)
    assert qpkit.solve(qp, "smo", dual_tol=1e-4, warm_start=cold).iterations == 0
    near = qpkit.solve(qp.replace(ub=9.9), "smo", dual_tol=1e-4, warm_start=cold)
    assert near.status == "optimal" and near.iterations < cold.iterations
    distant = qpkit.solve(qp, "smo", dual_tol=1e-4, warm_start=np.random.default_rng(0).normal(0, 1e9, 800))
    assert distant.status == "optimal"
    assert distant.objective == pytest.approx(
        cold.objective, abs=1e-4 * cold.x.sum()
    )  # the gap under dual_tol


def test_kernel_below_float32_resolution_does_not_increase_the_objective():
    X, y = generate_samples(400)
    qp = build_dual(RBF(1e-8).hessian(X), np.sign(X[:, 0] + y / 2), 1e7)
    cold = qpkit.solve(qp, "smo", dual_tol=1e-1)
    warm = qpkit.solve(qp, "smo", dual_tol=1e-3, warm_start=cold, max_iter=300)
    assert cold.status == "optimal" and warm.objective <= cold.objective + 1e-8 * abs(cold.objective)


def test_curvature_below_float32_resolution_is_not_taken_for_a_ray():
    X, _ = generate_samples(400)
    qp = build_dual(RBF(1e-8).hessian(X), np.sign(X[:, 0]), np.inf)
    candidate = get_backend("smo").solve(qp, qpkit.Settings(max_iter=1000))
    assert candidate.certificate is None and qp.objective(candidate.x) < 0


def test_newton_steps_tolerate_a_slightly_indefinite_hessian():
    rng = np.random.default_rng(0)
    F = rng.normal(size=(40, 3))
    perturbation = 1e-12 * rng.normal(size=(40, 40))
    hessian = planted.Implicit(F @ F.T + perturbation + perturbation.T)
    qp = build_dual(hessian, np.sign(rng.normal(size=40)), 1e7)
    assert qpkit.solve(qp, "smo", dual_tol=1e-3, max_iter=10**6).status == "optimal"


def test_limits_leave_a_feasible_point():
    qp = build_kernel_dual(800)
    for max_iter in (0, 7, 300):
        solution = qpkit.solve(qp, "smo", max_iter=max_iter)
        assert (solution.status, solution.iterations) == ("max_iter", max_iter)
        assert solution.x.min() >= 0 and solution.x.max() <= 10
        assert np.abs(qp.C @ solution.x).max() <= 1e-8 * np.linalg.norm(qp.C)
    assert qpkit.solve(qp, "smo", time_limit=0).status == "time_limit"


def test_results_repeat_exactly_on_any_number_of_threads(monkeypatch):
    for qp in (
        build_kernel_dual(3000),
        build_dual(RBF(0.1).hessian(sparse.random(1500, 80, 0.1, rng=0)), generate_samples(1500)[1], 1),
    ):
        results = []
        for count in (1, 2, 3):
            monkeypatch.setattr(threads, "get_thread_count", lambda count=count: count)
            results.append(qpkit.solve(qp, "smo", dual_tol=1e-3).x)
        results += threads.run_tasks(lambda _, qp=qp: qpkit.solve(qp, "smo", dual_tol=1e-3).x, range(2))
        assert all(np.array_equal(x, results[0]) for x in results)


@pytest.mark.parametrize("C", [1, 1e4, np.inf])
def test_indefinite_kernel_terminates(C):
    X, y = generate_samples(300)
    solution = qpkit.solve(build_dual(Sigmoid(1.0, -1.0).hessian(X), y, C), "smo", dual_tol=1e-3)
    assert solution.status == ("optimal" if np.inf > C else "inaccurate")


def test_cancelling_gradient_terminates_near_its_rounding_error():
    X, y = generate_samples(20, 2)
    qp = build_dual(Polynomial(3).hessian(X + 1000), y, 1)
    solution = qpkit.solve(qp, "smo", dual_tol=5e-4)
    Q = qp.hessian.toarray()
    residual = Q @ solution.x - 1 - y * solution.mu - solution.lam_lb + solution.lam_ub
    assert abs(y @ solution.x) <= 1e-8 * np.linalg.norm(y)
    assert np.abs(residual).max() <= 1e-13 * (np.abs(Q) @ solution.x).max()  # rtol times 1e-5 of the terms


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_interrupts():
    qpkit.solve(build_kernel_dual(400), "smo", dual_tol=1e-3)
    qp = build_kernel_dual(200_000, C=1e4)
    timer = threading.Timer(0.3, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        qpkit.solve(qp, "smo", dual_tol=1e-3, time_limit=30)
    assert qpkit.solve(build_kernel_dual(400), "smo", dual_tol=1e-3).status == "optimal"


@pytest.mark.parametrize("dual_tol", [None, 1e-3])
def test_verbose_shows_a_progress_bar_and_does_not_change_the_result(dual_tol, capsys):
    expected = qpkit.solve(build_kernel_dual(800), "smo", dual_tol=dual_tol)
    assert capsys.readouterr() == ("", "")
    solution = qpkit.solve(build_kernel_dual(800), "smo", dual_tol=dual_tol, verbose=True)
    assert "smo: 100%" in capsys.readouterr().err
    assert solution.iterations == expected.iterations
    np.testing.assert_array_equal(solution.x, expected.x)
