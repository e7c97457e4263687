import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize

import qpkit
from qpkit.backends.active_set import ActiveSet
from qpkit.driver.fast_path import solve_fast_path
from qpkit.optimality.tolerance import DEFAULT_TOLERANCE
from tests.support import dense_problems, planted
from tests.support.applications import control
from tests.support.control_loops import build_condensed_mpc
from tests.support.data import DATA, load_dense_problem, needs_data

DEFAULT_RTOL = 1e-8
CERTIFICATE_TOLERANCE = 1e-12  # docs/tolerances.md: relative to the terms of each sum


def get_arguments(qp):
    return {name: getattr(qp, name) for name in ("G", "g", "A", "b", "C", "d", "lb", "ub")}


def satisfies_kkt(arguments, result, tolerance=dense_problems.TOLERANCE):
    bound_multipliers = result.lam_lb - result.lam_ub
    return dense_problems.is_optimal(arguments, result.x, result.lam, result.mu, bound_multipliers, tolerance)


def assert_proves_infeasibility(qp, certificate):
    lam, mu, lam_lb, lam_ub = certificate
    assert np.concatenate((lam, lam_lb, lam_ub)).min() >= 0
    residual = qp.A.T @ lam + qp.C.T @ mu + lam_lb - lam_ub
    magnitudes = np.abs(qp.A).T @ lam + np.abs(qp.C).T @ np.abs(mu) + lam_lb + lam_ub
    assert np.abs(residual).max() <= CERTIFICATE_TOLERANCE * magnitudes.max()
    bound_terms = qp.lb[lam_lb > 0] @ lam_lb[lam_lb > 0] - qp.ub[lam_ub > 0] @ lam_ub[lam_ub > 0]
    assert qp.b @ lam + qp.d @ mu + bound_terms > DEFAULT_RTOL * magnitudes.max()


@pytest.mark.parametrize("n", [1, 3, 17, 66, 230, 450])
@pytest.mark.parametrize(
    "family",
    [dense_problems.generate_general, dense_problems.generate_box, dense_problems.generate_portfolio],
)
def test_block_pivoting_takes_few_iterations(family, n):
    arguments = family(n, seed=n)
    solution = qpkit.solve(qpkit.QP(**arguments), "active_set")
    assert solution.status == "optimal" and solution.iterations < 40
    assert satisfies_kkt(arguments, solution)


@pytest.mark.parametrize("n", [20, 50, 200])
@pytest.mark.parametrize("seed", range(4))
def test_an_infeasible_problem_gets_a_farkas_certificate(seed, n):
    qp = planted.generate_infeasible(seed, n=n).qp
    solution = qpkit.solve(qp, "active_set")
    assert solution.status == "infeasible" and solution.iterations < 5 * n
    assert_proves_infeasibility(qp, solution.certificate)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rank": 0},
        {"rank": 4, "flat": True},
        {"degenerate": True, "dependent": True},
        {"condition": 1e10},
    ],
    ids=str,
)
def test_hard_problems_reach_the_planted_optimum(options, seed):
    expected = planted.generate_optimal(seed, n=25, inequalities=60, **options)
    solution = qpkit.solve(expected.qp, "active_set")
    assert satisfies_kkt(get_arguments(expected.qp), solution)
    for name in expected.unique:
        assert_allclose(getattr(solution, name), getattr(expected, name), atol=1e-6, err_msg=name)


def test_equal_bounds_get_the_multiplier_of_the_right_sign():
    qp = qpkit.QP(np.eye(3), [3, -3, -1], [[0, 0, 1]], [-5], lb=[1, 1, 0], ub=[1, 1, 2])
    solution = qpkit.solve(qp, "active_set")
    expected = [1, 1, 1], [4, 0, 0], [0, 2, 0]
    assert_allclose((solution.x, solution.lam_lb, solution.lam_ub), expected, atol=DEFAULT_RTOL)


@pytest.mark.parametrize("seed", range(3))
def test_a_singular_infeasible_problem_gets_a_farkas_certificate(seed):
    qp = planted.generate_infeasible(seed, n=25, rank=5).qp
    solution = qpkit.solve(qp, "active_set")
    assert solution.status == "infeasible"
    assert_proves_infeasibility(qp, solution.certificate)


@pytest.mark.parametrize("seed", range(3))
def test_an_unbounded_problem_gets_a_ray(seed):
    qp = planted.generate_unbounded(seed, n=25).qp
    solution = qpkit.solve(qp, "active_set")
    assert solution.status == "unbounded"
    ray = solution.certificate
    violations = np.concatenate((np.abs(qp.G @ ray), -qp.A @ ray, np.abs(qp.C @ ray)))
    assert violations.max() <= CERTIFICATE_TOLERANCE * np.abs(ray).sum()
    assert np.isinf(qp.lb[ray < 0]).all() and np.isinf(qp.ub[ray > 0]).all()
    assert qp.g @ ray < -DEFAULT_RTOL


@pytest.mark.parametrize("max_iter", [0, 1, 3, 10, 30])
def test_a_point_at_a_limit_satisfies_the_bounds(max_iter):
    qp = qpkit.QP(**build_condensed_mpc(20, is_soft=True, step_count=1)[0])
    solution = qpkit.solve(qp, "active_set", max_iter=max_iter)
    assert (solution.status, solution.iterations) == ("max_iter", max_iter)
    assert (qp.lb <= solution.x).all() and (solution.x <= qp.ub).all()


def test_max_operations_ends_a_solve_as_inaccurate():
    qp = planted.generate_optimal(n=100, inequalities=500, rank=0).qp
    solution = qpkit.solve(qp, ActiveSet(max_operations=1))
    assert (solution.status, solution.iterations) == ("inaccurate", 100)
    assert qpkit.solve(qp, "active_set").status == "optimal"


def test_a_looser_tolerance_takes_fewer_iterations():
    """Cutting planes of the unit circle: each further pivot halves the angle to the solution."""
    angles = np.linspace(0, np.pi / 2, 2000)
    qp = qpkit.QP(None, [-1.0, -0.6], -np.c_[np.cos(angles), np.sin(angles)], -1.0, lb=0, ub=2)
    solutions = [qpkit.solve(qp, "active_set", rtol=rtol) for rtol in (1e-2, 1e-4, 1e-8)]
    assert {solution.status for solution in solutions} == {"optimal"}
    assert solutions[0].iterations < solutions[1].iterations < solutions[2].iterations


@pytest.mark.parametrize("rank", [None, 5, 0])
@pytest.mark.parametrize("seed", range(5))
def test_two_sided_rows_give_the_planted_multipliers(seed, rank):
    """Every second row is negated, so that its planted side becomes the upper one."""
    expected = planted.generate_optimal(seed, n=20, inequalities=40, rank=rank)
    qp = expected.qp
    signs = np.resize([1.0, -1.0], qp.inequalities)
    lower, upper = np.sort([signs * qp.b, signs * (qp.b + 3)], axis=0)
    qp = qp.replace(A=signs[:, None] * qp.A, b=lower, b_upper=upper)
    cold = qpkit.solve(qp, "active_set")
    warm = qpkit.solve(qp, "active_set", warm_start=cold.x)
    for solution in (cold, warm, qpkit.solve_batch([qp])[0], qpkit.Solver(qp).solve()):
        assert_allclose(solution.x, expected.x, atol=1e-7)
        assert_allclose(solution.lam, expected.lam * (signs > 0), atol=1e-6)
        assert_allclose(solution.lam_upper, expected.lam * (signs < 0), atol=1e-6)
        assert_allclose(solution.mu, expected.mu, atol=1e-6)
    assert warm.iterations < cold.iterations


def test_a_certificate_uses_the_upper_side_of_a_row():
    qp = qpkit.QP(np.eye(2), [0, 0], [[1, 1]], [0], b_upper=[1], lb=1)
    certificate = qpkit.solve(qp, "active_set").certificate
    assert_allclose((*certificate.lam, *certificate.lam_upper, *certificate.lam_lb), [0, 1, 1, 1])


@pytest.mark.parametrize("rank", [None, 0])
@pytest.mark.parametrize("change", ["origin", "units", "large variable"])
def test_the_fast_path_is_independent_of_origin_and_units(change, rank):
    for seed in range(10):
        expected = planted.generate_optimal(seed, n=15, rank=rank)
        G, g, A, b, C, d, lb, ub = get_arguments(expected.qp).values()
        origin, units = np.full(15, 1e9 * (change == "origin")), np.ones(15)
        if change == "units":
            units = 2.0 ** np.random.default_rng(seed).integers(-20, 21, 15)
        G, g = G * units * units[:, None], (g - G @ origin) * units
        A, b, C, d = A * units, b + A @ origin, C * units, d + C @ origin
        lb, ub = (lb + origin) / units, (ub + origin) / units
        if change == "large variable":
            G, A, C = linalg.block_diag(G, 1.0), np.pad(A, ((0, 0), (0, 1))), np.pad(C, ((0, 0), (0, 1)))
            g, lb, ub = np.append(g, -1e8), np.append(lb, 0), np.append(ub, np.inf)
        solution = solve_fast_path(qpkit.QP(G, g, A, b, C, d, lb=lb, ub=ub), DEFAULT_TOLERANCE)
        assert_allclose(solution.x[:15] * units - origin, expected.x, atol=1e-7 + 1e-12 * origin[0])


def test_beales_cycling_example():
    A = -np.array([[0.25, -60, -0.04, 9], [0.5, -90, -0.02, 3], [0, 0, 1, 0]])
    solution = qpkit.solve(qpkit.QP(None, [-0.75, 150, -0.02, 6], A, [0, 0, -1], lb=0), "active_set")
    assert solution.x == pytest.approx([0.04, 0, 1, 0], abs=DEFAULT_RTOL)


def test_degenerate_vertex_with_500_active_rows():
    rng = np.random.default_rng(0)
    A = np.abs(rng.standard_normal((500, 6)))
    vertex = rng.standard_normal(6)
    solution = qpkit.solve(qpkit.QP(np.eye(6), A.sum(axis=0) - vertex, A, A @ vertex), "active_set")
    assert solution.x == pytest.approx(vertex, abs=DEFAULT_RTOL * np.abs(A @ vertex).max())


@pytest.mark.parametrize("rank", [None, 10])
@pytest.mark.parametrize(
    ("limit", "status"), [({"max_iter": 2}, "max_iter"), ({"time_limit": 0}, "time_limit")]
)
def test_limit_returns_the_last_iterate_with_its_residuals(limit, status, rank):
    qp = planted.generate_optimal(n=80, inequalities=200, rank=rank).qp
    solution = qpkit.solve(qp, "active_set", **limit)
    assert solution.status == status and solution.iterations <= 2
    x = solution.x
    violations = np.concatenate((qp.b - qp.A @ x, np.abs(qp.C @ x - qp.d), qp.lb - x, x - qp.ub))
    assert solution.kkt.primal == pytest.approx(violations.max())


@pytest.mark.parametrize("options", [{"verbose": True}, {"time_limit": 1e6}], ids=str)
@pytest.mark.parametrize("rtol", [DEFAULT_RTOL, 0.1])
@pytest.mark.parametrize("rank", [None, 10])
def test_progress_checks_do_not_change_the_result(rank, rtol, options):
    """These options split the solve into several calls. At a loose `rtol`, some end at a passing iterate."""
    for seed in range(20):
        qp = planted.generate_optimal(seed, n=20, inequalities=60, rank=rank, degenerate=True).qp
        expected = qpkit.solve(qp, "active_set", rtol=rtol)
        solution = qpkit.solve(qp, "active_set", rtol=rtol, **options)
        assert (solution.status, solution.iterations) == (expected.status, expected.iterations)
        assert_array_equal(solution.x, expected.x)


def test_warm_start_at_the_optimum_takes_one_iteration():
    qp = qpkit.QP(**dense_problems.generate_general(60))
    cold = qpkit.solve(qp)
    for start in (cold, cold.x):
        warm = qpkit.solve(qp, warm_start=start)
        assert warm.iterations == 1 < cold.iterations and warm.x == pytest.approx(cold.x)
    assert qpkit.solve(qp, warm_start=np.full(60, 1e6)).x == pytest.approx(cold.x)


@needs_data
def test_model_predictive_control_problems_meet_an_absolute_tolerance():
    names = [file.stem for file in (DATA / "dense").glob("*.npz") if file.stem[:4] in ("LIPM", "WHLI")]
    assert len(names) == 60
    for name in names:
        arguments = load_dense_problem(name)
        assert qpkit.solve(qpkit.QP(**arguments)).status == "optimal", name
        solution = qpkit.solve(qpkit.QP(**arguments), tol=1e-9, rtol=0)
        assert solution.status == "optimal" and satisfies_kkt(arguments, solution, 1e-9), name


def build_blurred_least_squares(n, seed):
    """Return M and y, where M'M has about n / 3 eigenvalues above rounding error."""
    rng = np.random.default_rng(seed)
    M = np.exp(-(((np.linspace(0, 1, 2 * n)[:, None] - np.linspace(0, 1, n)) * n / 10) ** 2))
    return M, M @ np.maximum(rng.standard_normal(n), 0) + rng.normal(0, 0.01, 2 * n)


@pytest.mark.parametrize("upper_bound", [np.inf, 1.0])
@pytest.mark.parametrize("n", [40, 230])
def test_a_singular_problem_with_bounds_only_matches_bounded_least_squares(n, upper_bound):
    M, y = build_blurred_least_squares(n, seed=n)
    qp = qpkit.QP(M.T @ M, -y @ M, lb=0, ub=upper_bound, constant=y @ y / 2)
    solution = qpkit.solve(qp)
    assert solution.attempts == (("active_set", "optimal", solution.iterations),)
    assert solution.iterations < n + 40
    expected = optimize.lsq_linear(M, y, (0, upper_bound), "bvls", tol=1e-14, max_iter=10 * n)
    assert solution.objective == pytest.approx(expected.cost, rel=1e-5)
    assert_array_equal(qpkit.solve(qp, "active_set", verbose=True).x, solution.x)


@pytest.mark.parametrize("upper_bound", [np.inf, 0.05])
@pytest.mark.parametrize("n", [45, 240])
def test_a_singular_portfolio_takes_few_iterations(n, upper_bound):
    rng = np.random.default_rng(n)
    returns = rng.normal(0, 0.02, (n // 3, n)) + rng.normal(0, 0.01, (n // 3, 1))
    arguments = {"G": np.cov(returns.T), "g": -0.01 * returns.mean(axis=0), "C": np.ones((1, n))}
    arguments |= {"d": np.ones(1), "lb": np.zeros(n), "ub": np.full(n, upper_bound)}
    solution = qpkit.solve(qpkit.QP(**arguments))
    assert (solution.backend, solution.status) == ("active_set", "optimal") and solution.iterations < 30
    assert satisfies_kkt(arguments, solution, tolerance=1e-12)


@pytest.mark.parametrize(("rhs", "expected_status"), [(0, "optimal"), (30, "optimal"), (31, "infeasible")])
def test_a_singular_problem_with_an_equality_at_the_limit_of_its_range(rhs, expected_status):
    features = np.random.default_rng(0).standard_normal((60, 4))
    labels = np.repeat([1.0, -1.0], 30)
    qp = qpkit.QP(features @ features.T, -np.ones(60), C=labels, d=rhs, lb=0, ub=1)
    solution = qpkit.solve(qp, "active_set")
    assert solution.status == expected_status
    assert_allclose(solution.objective, qpkit.solve(qp, "interior_point").objective, rtol=1e-7)


def test_the_primal_method_resumes_after_an_update():
    M, y = build_blurred_least_squares(80, seed=0)
    solver = qpkit.Solver(qpkit.QP(M.T @ M, -y @ M, lb=0))
    cold_iterations = solver.solve().iterations
    solver.update(g=-1.001 * y @ M)
    assert solver.solve().iterations < cold_iterations / 3
    lb = np.where(np.arange(80) == 5, -np.inf, 0.1)
    solver.update(lb=lb)
    solution = solver.solve()
    assert solution.status == "optimal"
    assert_allclose(solution.objective, qpkit.solve(solver.qp, "interior_point").objective, rtol=1e-7)


def test_stalled_block_pivots_leave_the_dual_method_no_worse_than_a_cold_start():
    arguments = control.build_condensed_mpc(50)
    solution = qpkit.solve(qpkit.QP(**arguments), "active_set")
    assert solution.status == "optimal" and solution.iterations < len(arguments["g"])
