"""Iteration and time limits, warm starts, the iteration log and memory limits."""

from unittest import mock

import numpy as np
import pytest

import qpkit
from qpkit.backends import interior_point
from qpkit.backends.interior_point import InteriorPoint, engine, kkt_setup, run
from qpkit.errors import TooLargeError
from qpkit.optimality.settings import Settings
from qpkit.optimality.tolerance import Tolerance
from qpkit.runtime import memory
from tests.qpkit.backends.interior_point.helpers import SYSTEMS, TOLERANCE, assert_kkt, solve
from tests.support import planted
from tests.support.applications import control, signals, statistics
from tests.support.control_problem import build_control_problem


@pytest.fixture(scope="module")
def qp():
    return qpkit.QP(**build_control_problem(2000))


def test_best_iterate_improves_with_max_iter(qp):
    expected = solve(qp).x
    distances = []
    for max_iter in (0, 2, 4):
        solution = solve(qp, max_iter=max_iter)
        assert (solution.status, solution.iterations) == ("max_iter", max_iter)
        distances.append(np.abs(solution.x - expected).mean())
    assert distances[0] > distances[1] > distances[2]


def test_time_limit_returns_a_finite_point(qp):
    solution = solve(qp, time_limit=0)
    assert solution.status == "time_limit"
    assert np.isfinite(solution.x).all()


@pytest.mark.parametrize("system", SYSTEMS)
def test_iterations_in_a_worker_thread_solve_and_obey_the_deadline(monkeypatch, system):
    monkeypatch.setattr(engine, "_POLL_SECONDS", 0.0)
    expected = planted.generate_optimal(**SYSTEMS[system])
    expected.check(solve(expected.qp))
    assert solve(expected.qp, time_limit=0).status == "time_limit"


@pytest.mark.parametrize("system", SYSTEMS)
def test_warm_start_from_the_solution_needs_no_iteration(system):
    expected = planted.generate_optimal(**SYSTEMS[system])
    solution = solve(expected.qp, warm_start=solve(expected.qp))
    expected.check(solution)
    assert solution.iterations == 0


@pytest.mark.parametrize("perturbation", [1e-4, 1e-2, 1e9])
def test_perturbed_warm_start_gives_the_same_solution(qp, perturbation):
    cold = solve(qp)
    warm = solve(qp, warm_start=cold.x + perturbation * np.random.default_rng(0).standard_normal(qp.n))
    assert_kkt(qp, warm)
    np.testing.assert_allclose(warm.x, cold.x, atol=TOLERANCE)


def test_solver_reuses_the_analysis_until_the_pattern_changes(monkeypatch, qp):
    analyse_pattern = mock.Mock(wraps=kkt_setup.analyse_pattern)
    monkeypatch.setattr(kkt_setup, "analyse_pattern", analyse_pattern)
    solver = qpkit.Solver(qp, "interior_point")
    first = solver.solve()
    solver.update(g=1.01 * qp.g, C=2 * qp.C)
    second = solver.solve()
    assert analyse_pattern.call_count == 1
    assert second.iterations < first.iterations
    solver.update(A=np.ones((1, qp.n)), b=[10.0])
    third = solver.solve()
    assert analyse_pattern.call_count == 2
    assert_kkt(solver.qp, third)


def test_log_has_a_line_for_each_iteration(qp, capsys):
    solve(qp)
    assert capsys.readouterr().out == ""
    solution = solve(qp, verbose=True)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    rows = [line for line in lines if line and line[0].isdigit()]
    assert [int(row[0]) for row in rows] == list(range(solution.iterations + 1))
    assert float(rows[-1][1]) == pytest.approx(solution.objective, rel=1e-2)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(
    "generator", [planted.generate_optimal, planted.generate_infeasible, planted.generate_unbounded]
)
@pytest.mark.parametrize(
    "tolerance",
    [Tolerance(), Tolerance(1e-9, 0.0), Tolerance(1e-25, 0.0)],
    ids=["relative", "absolute", "unattainable"],
)
def test_verbose_does_not_change_the_result(system, generator, tolerance):
    qp = generator(3, degenerate=True, **SYSTEMS[system]).qp
    quiet, verbose = (InteriorPoint().solve(qp, Settings(tolerance, verbose=flag)) for flag in (False, True))
    assert (verbose.status, verbose.iterations) == (quiet.status, quiet.iterations)
    for name in ("x", "lam", "mu", "lam_lb", "lam_ub"):
        np.testing.assert_array_equal(getattr(verbose, name), getattr(quiet, name))


def test_default_iteration_budget_depends_on_the_work_of_an_iteration(monkeypatch, qp):
    monkeypatch.setattr(run, "_MIN_DEFAULT_ITERATIONS", 1)
    monkeypatch.setattr(run, "_DEFAULT_FLOPS", 1.0)
    candidate = InteriorPoint().solve(qp, Settings())
    assert (candidate.status, candidate.iterations) == ("max_iter", 1)


@pytest.mark.parametrize("max_iter", [0, 1, 3])
def test_point_at_the_iteration_limit_satisfies_the_bounds(max_iter):
    qp = qpkit.QP(**control.build_soft_mpc(20))
    solution = solve(qp, max_iter=max_iter)
    assert solution.status == "max_iter"
    assert (qp.lb <= solution.x).all() and (solution.x <= qp.ub).all()


def test_looser_tolerance_saves_iterations():
    builders = statistics.build_isotonic_regression, signals.build_linear_trend_filter
    problems = [qpkit.QP(**build(2000)) for build in builders]
    strict, loose = (sum(solve(qp, rtol=rtol).iterations for qp in problems) for rtol in (1e-8, 1e-3))
    assert loose < strict


@pytest.mark.parametrize("build", [control.build_sparse_mpc, control.build_moving_horizon_estimation])
def test_solver_reuses_the_scaled_matrices_until_presolve_changes(monkeypatch, build):
    build_transform = mock.Mock(wraps=interior_point.Transform)
    qp = qpkit.QP(**build(20))
    fixed = np.arange(qp.n) == 0
    changes = [
        ({}, 1),
        ({"d": 0.9 * qp.d, "g": qp.g + 1e-3}, 1),
        ({"ub": np.where(fixed, np.inf, qp.ub)}, 1),
        ({"ub": np.where(fixed, qp.lb, qp.ub)}, 2),
    ]
    solver = qpkit.Solver(qp, "interior_point")
    for change, expected_count in changes:
        solver.update(**change)
        with monkeypatch.context() as patch:
            patch.setattr(interior_point, "Transform", build_transform)
            solution = solver.solve()
        assert build_transform.call_count == expected_count
        assert_kkt(solver.qp, solution)


def test_implicit_hessian_that_exceeds_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 1e6)
    qp = qpkit.QP(planted.Implicit(np.broadcast_to(1.0, (3000, 3000))), np.ones(3000))
    with pytest.raises(qpkit.UnsupportedProblemError, match="GB of memory"):
        solve(qp)


def test_dense_system_that_exceeds_memory_raises(monkeypatch):
    qp = qpkit.QP(np.eye(1200) + 1, np.ones(1200))
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 1e6)
    with pytest.raises(TooLargeError, match="GB of memory"):
        solve(qp)


def test_auto_terminates_when_rounding_error_exceeds_an_absolute_tolerance(qp):
    solution = qpkit.solve(qp, tol=1e-25, time_limit=60)
    assert (solution.status, solution.backend) == ("inaccurate", "interior_point")
    assert_kkt(qp, solution)
