"""The low-rank Hessian, and each method of its backend."""

import _thread
import threading

import numpy as np
import pytest
from scipy import sparse

import qpkit
from tests.support import planted


def generate_factor(seed, n, rank, density=None):
    rng = np.random.default_rng(seed)
    if density is None:
        return rng.normal(size=(n, rank))
    return sparse.random_array((n, rank), density=density, rng=rng, data_sampler=rng.standard_normal).tocsr()


def generate_box_problem(F, equalities=0, shift=0.0, free_fraction=0.3, seed=0):
    """Return a problem on [0, 1] and its planted minimiser."""
    rng = np.random.default_rng(seed)
    n = F.shape[0]
    is_free = rng.random(n) < free_fraction
    x = np.where(is_free, rng.uniform(0.1, 0.9, n), rng.random(n) < 0.2)
    G = qpkit.LowRank(F, shift)
    C = rng.choice([-1.0, 1.0], (equalities, n))
    g = C.T @ rng.normal(size=equalities) - G @ x + ~is_free * (1 - 2 * x) * rng.uniform(0.01, 1, n)
    return qpkit.QP(G, g, C=C, d=C @ x, lb=0, ub=1), x


def read_logged_methods(capsys):
    return {line.split()[1] for line in capsys.readouterr().out.splitlines()[1:]}


@pytest.mark.parametrize("density", [None, 0.3])
def test_hessian_agrees_with_its_matrix(density):
    rng = np.random.default_rng(0)
    F = generate_factor(0, 12, 5, density)
    shift = rng.random(12)
    rows, columns = np.array([3, 0, 3, 7]), np.array([7, 7, 1])
    G = qpkit.LowRank(F, shift)
    matrix = F @ F.T + np.diag(shift)
    np.testing.assert_allclose(G.diagonal(), matrix.diagonal())
    np.testing.assert_allclose(G.block(rows, columns), matrix[np.ix_(rows, columns)], atol=1e-14)
    x = rng.normal(size=3)
    np.testing.assert_allclose(G.product(x, columns, rows), matrix[np.ix_(rows, columns)] @ x, atol=1e-14)
    with pytest.raises(IndexError):
        G.block(np.array([12]), columns)


@pytest.mark.parametrize("density", [None, 0.3])
@pytest.mark.parametrize(
    ("shift", "indices", "low_rank"), [(0, [1, 4, 1], True), (2, [5, 4, 1], True), (2, [1, 4, 1], False)]
)
def test_views_stay_low_rank_where_they_can(density, shift, indices, low_rank):
    G = qpkit.LowRank(generate_factor(1, 6, 4, density), shift)
    signs = np.array([1, -2, -1])
    view_shift = [0, 1, 3]
    view = G.view(indices, signs, view_shift)
    expected = np.outer(signs, signs) * G.toarray()[np.ix_(indices, indices)] + np.diag(view_shift)
    np.testing.assert_allclose(view.toarray(), expected, atol=1e-14)
    np.testing.assert_allclose(view.diagonal(), expected.diagonal())
    assert isinstance(view, qpkit.LowRank) == low_rank


def test_a_large_factor_of_mostly_zeros_is_kept_sparse():
    F = generate_factor(2, 3000, 200, 0.05).toarray()
    x = np.arange(3000.0)
    G = qpkit.LowRank(F)
    assert len(G.factor.data) == np.count_nonzero(F)
    np.testing.assert_allclose(G @ x, F @ (F.T @ x), atol=1e-7)


@pytest.mark.parametrize(
    ("F", "diagonal", "message"),
    [
        ([[np.nan]], 0, "F"),
        ([[1.0]], -1, "not convex"),
        ([[1.0]], [1, 2], "length"),
        ([[1e200]], 0, "overflow"),
    ],
)
def test_invalid_hessians_raise_value_error(F, diagonal, message):
    with pytest.raises(ValueError, match=message):
        qpkit.LowRank(F, diagonal)


FACTOR_CASES = {
    "tall and dense": (lambda: generate_factor(0, 3000, 20), 0.003, "newton"),
    "tall and sparse": (lambda: generate_factor(0, 3000, 60, 0.15), 0.01, "newton"),
    "wide and dense": (lambda: generate_factor(0, 150, 1500), 0.3, "descent"),
    "wide and sparse": (lambda: generate_factor(0, 1000, 20000, 0.002), 0.3, "descent"),
}


@pytest.mark.parametrize("case", FACTOR_CASES)
@pytest.mark.parametrize(("equalities", "shift"), [(0, 0.0), (1, 0.0), (2, 0.5)])
def test_planted_minimiser_is_found(case, equalities, shift, capsys):
    build_factor, free_fraction, method = FACTOR_CASES[case]
    qp, x = generate_box_problem(build_factor(), equalities, shift, free_fraction)
    solution = qpkit.solve(qp, "low_rank", rtol=1e-10, verbose=True)
    assert solution.status == "optimal" and method in read_logged_methods(capsys)
    np.testing.assert_allclose(solution.x, x, atol=1e-6)


@pytest.mark.parametrize(("n", "rank", "density"), [(120, 1500, None), (2100, 9000, 0.002)])
def test_newton_continues_after_slow_coordinate_descent(n, rank, density, capsys):
    """The rows of F are nearly parallel. The first F is compressed; the second needs conjugate gradients."""
    F = generate_factor(3, n, rank, density)
    F = sparse.hstack((F, np.full((n, 1), 100.0))) if density else F + 30
    qp, x = generate_box_problem(F, 0)
    solution = qpkit.solve(qp, "low_rank", rtol=1e-12, verbose=True)
    assert solution.status == "optimal" and read_logged_methods(capsys) == {"descent", "newton"}
    np.testing.assert_allclose(solution.x, x, atol=1e-4)


def test_extrapolation_shortens_descent_on_a_nearly_square_system(capsys):
    """Nearly as many variables are free as F has columns, so plain sweeps take 41 iterations."""
    qp, x = generate_box_problem(generate_factor(0, 3000, 1500, 0.01), free_fraction=0.4)
    solution = qpkit.solve(qp, "low_rank", verbose=True)
    assert solution.status == "optimal" and read_logged_methods(capsys) == {"descent"}
    assert solution.iterations < 25
    np.testing.assert_allclose(solution.x, x, atol=1e-5)


@pytest.mark.parametrize("diagonal", [True, False])
def test_many_inequalities_of_which_few_are_active(diagonal):
    rng = np.random.default_rng(4)
    m, n = 1500, 60
    G = qpkit.LowRank(generate_factor(4, n, 0 if diagonal else 5), 1.0)
    A = generate_factor(5, m, n)
    x = rng.random(n)
    lam = np.r_[rng.random(20) + 0.1, np.zeros(m - 20)]
    qp = qpkit.QP(G, A.T @ lam - G @ x, A, A @ x - (lam == 0) * (0.1 + rng.random(m)), lb=0)
    solution = qpkit.solve(qp, "low_rank")
    assert solution.status == "optimal" and np.count_nonzero(solution.lam) == 20
    np.testing.assert_allclose(solution.x, x, atol=1e-6)
    np.testing.assert_allclose(solution.lam, lam, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("units", [{}, {"objective_unit": 1e-8}, {"row_units": 1e4, "variable_units": 1e2}])
def test_general_problems_in_any_units(seed, units):
    problem = planted.generate_optimal(seed, n=40, inequalities=8, hessian="low_rank", rank=10, **units)
    problem.check(qpkit.solve(problem.qp, "low_rank"))


def test_omitted_inequality_blocks_the_ray_of_a_relaxation():
    """Only the last row, x[0] <= 50, bounds the objective, and it is the farthest from the start."""
    A = np.r_[np.tile([0.0, 1.0], (1200, 1)), [[-1, 0]]]
    b = np.r_[-np.linspace(0.1, 1, 1200), -50]
    solution = qpkit.solve(qpkit.QP(qpkit.LowRank([[0.0], [1.0]]), [-1, 0], A, b), "low_rank")
    assert solution.status == "optimal"
    np.testing.assert_allclose(solution.x, [50, 0], atol=1e-6)


def test_farkas_multiplier_proves_infeasibility():
    qp = qpkit.QP(
        qpkit.LowRank(generate_factor(6, 200, 3)), np.ones(200), C=np.ones((1, 200)), d=201, lb=0, ub=1
    )
    solution = qpkit.solve(qp, "low_rank")
    assert solution.status == "infeasible"
    _, mu, lam_lb, lam_ub = solution.certificate
    assert lam_lb.min() >= 0 and lam_ub.min() >= 0
    np.testing.assert_allclose(lam_ub - lam_lb, mu[0], rtol=1e-12)
    assert 201 * mu[0] - lam_ub.sum() > 0


def test_ray_is_an_unbounded_direction():
    F = generate_factor(6, 200, 3)
    solution = qpkit.solve(qpkit.QP(qpkit.LowRank(F), -np.ones(200), lb=0), "low_rank")
    assert solution.status == "unbounded"
    ray = solution.certificate
    assert ray.min() >= 0 and ray.sum() > 0
    assert ((F.T @ ray) ** 2).sum() <= 1e-14 * (F**2).sum(axis=1) @ ray**2


@pytest.mark.parametrize("case", ["tall and dense", "wide and sparse"])
def test_verbose_does_not_change_the_result(case, capsys):
    build_factor, free_fraction, _ = FACTOR_CASES[case]
    qp, _ = generate_box_problem(build_factor(), 1, free_fraction=free_fraction)
    expected = qpkit.solve(qp, "low_rank")
    assert capsys.readouterr() == ("", "")
    solution = qpkit.solve(qp, "low_rank", verbose=True)
    assert solution.iterations == expected.iterations
    np.testing.assert_array_equal(solution.x, expected.x)


def test_other_hessians_are_refused():
    with pytest.raises(qpkit.UnsupportedProblemError, match="LowRank"):
        qpkit.solve(qpkit.QP(np.eye(2), [1, 1]), "low_rank")


def test_auto_selects_low_rank_for_a_large_portfolio():
    qp, x = generate_box_problem(generate_factor(7, 5000, 20), 1, shift=0.1)
    solution = qpkit.solve(qp)
    assert solution.backend == "low_rank"
    np.testing.assert_allclose(solution.x, x, atol=1e-6)


@pytest.mark.parametrize("case", ["tall and dense", "wide and sparse"])
def test_warm_starts_and_limits(case):
    build_factor, free_fraction, _ = FACTOR_CASES[case]
    qp, x = generate_box_problem(build_factor(), 1, free_fraction=free_fraction)
    cold = qpkit.solve(qp, "low_rank")
    assert qpkit.solve(qp, "low_rank", warm_start=cold).iterations == 0
    near = qpkit.solve(qp.replace(g=qp.g + 1e-4 * x), "low_rank", warm_start=cold)
    assert 0 < near.iterations < cold.iterations
    distant = qpkit.solve(qp, "low_rank", warm_start=np.full(qp.n, 1e9))
    assert distant.objective == pytest.approx(cold.objective)
    for limit, status in (({"max_iter": 1}, "max_iter"), ({"time_limit": 0}, "time_limit")):
        stopped = qpkit.solve(qp, "low_rank", **limit)
        assert stopped.status == status and stopped.iterations <= 1 and stopped.objective > -np.inf


def test_ctrl_c_stops_a_long_solve():
    qp = generate_box_problem(generate_factor(8, 4000, 1500), 1, free_fraction=0.4)[0]
    qpkit.solve(qp, "low_rank", max_iter=1)
    timer = threading.Timer(0.1, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        qpkit.solve(qp, "low_rank", rtol=1e-14)
        timer.cancel()
