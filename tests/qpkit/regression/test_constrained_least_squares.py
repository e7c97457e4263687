import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import lsq_linear, nnls

import qpkit
from tests.support.least_squares_problems import generate_design_matrix


def generate_tall_matrix(seed, n, condition):
    """Return a 3n x n matrix with condition number `condition`, and its random generator."""
    rng = np.random.default_rng(seed)
    return generate_design_matrix(rng, 3 * n, n, condition), rng


def test_weighted_mean_with_and_without_a_bound():
    free = qpkit.least_squares([[1], [1]], [1, 4], weights=[2, 1])
    assert (free.x[0], free.objective) == pytest.approx((2, 3))
    bounded = qpkit.least_squares([[1], [1]], [1, 4], weights=[2, 1], lb=3)
    assert (bounded.x[0], bounded.lam_lb[0], bounded.objective) == pytest.approx((3, 3, 4.5))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(3))
def test_accurate_where_the_normal_equations_are_not(seed, convert):
    M, rng = generate_tall_matrix(seed, 20, 1e8)
    x = rng.standard_normal(20)
    A = rng.standard_normal((40, 20))
    C = rng.standard_normal((2, 20))[[0, 1, 0]]
    y = M @ x
    slacks = rng.uniform(0, 1, 40) * (rng.random(40) < 0.8)
    assert np.abs(np.linalg.solve(M.T @ M, M.T @ y) - x).max() > 1e-3
    for constraints in (
        {},
        {"lb": x - slacks[:20], "ub": x + slacks[20:]},
        {"A": convert(A), "b": A @ x - slacks, "C": convert(C), "d": C @ x},
    ):
        solution = qpkit.least_squares(convert(M), y, **constraints)
        assert solution.status == "optimal"
        assert_allclose(solution.x, x, atol=1e-7)


@pytest.mark.parametrize("condition", [1e10, 1e12])
@pytest.mark.parametrize("seed", range(8))
def test_error_is_proportional_to_the_condition_number(seed, condition):
    M, rng = generate_tall_matrix(seed, 20, condition)
    x = rng.standard_normal(20)
    A = rng.standard_normal((40, 20))
    C = rng.standard_normal((2, 20))
    slacks = rng.random(40) * (rng.random(40) < 0.8)
    for constraints in ({}, {"A": A, "b": A @ x - slacks, "C": C, "d": C @ x}):
        solution = qpkit.least_squares(M, M @ x, **constraints)
        assert solution.status == "optimal"
        assert_allclose(solution.x, x, rtol=0, atol=10 * np.finfo(float).eps * condition)


@pytest.mark.parametrize("condition", np.geomspace(10, 1e5, 9))
def test_accurate_on_both_sides_of_the_normal_equations_threshold(condition):
    M, rng = generate_tall_matrix(1, 25, condition)
    x = rng.standard_normal(25)
    A = rng.standard_normal((30, 25))
    solution = qpkit.least_squares(M, M @ x, A, A @ x - rng.random(30), ub=x + 1)
    assert_allclose(solution.x, x, rtol=0, atol=1e-10)


@pytest.mark.parametrize("condition", [10, 1e8])
def test_non_negative_fit_matches_lawson_and_hanson(condition):
    M, rng = generate_tall_matrix(0, 30, condition)
    y = M @ rng.standard_normal(30)
    weights = rng.uniform(0, 2, 90)
    solution = qpkit.least_squares(M, y, lb=0, weights=weights)
    assert_allclose(solution.x, nnls(np.sqrt(weights)[:, None] * M, np.sqrt(weights) * y)[0], atol=1e-6)


def test_polynomial_fit_with_badly_scaled_columns():
    M = np.vander(np.linspace(0, 20, 60), 7)
    x = np.array([1e-3, 0, 2, -1, 3, 0.5, 4])
    assert_allclose(qpkit.least_squares(M, M @ x, lb=-1).x, x, atol=1e-7)


@pytest.mark.parametrize("shape", [(5, 12), (30, 12)])
def test_rank_deficient_fit_matches_lstsq(shape):
    rng = np.random.default_rng(0)
    M = rng.standard_normal((shape[0], 4)) @ rng.standard_normal((4, shape[1]))
    y = rng.standard_normal(shape[0])
    solution = qpkit.least_squares(M, y)
    assert solution.status == "optimal" and np.abs(solution.x).max() < 10
    assert_allclose(M @ solution.x, M @ np.linalg.lstsq(M, y)[0], atol=1e-9)


@pytest.mark.parametrize("signal", [0, 1e-6, 1])
def test_y_outside_the_range_of_M_is_not_unbounded(signal):
    rng = np.random.default_rng(0)
    U = np.linalg.qr(rng.standard_normal((30, 4)))[0]
    M = U[:, :3] @ rng.standard_normal((3, 8))
    solution = qpkit.least_squares(M, U[:, 3] + signal * U[:, 0])
    assert solution.status == "optimal"
    assert_allclose(M @ solution.x, signal * U[:, 0], atol=1e-12)


def test_infeasible_constraints_give_a_farkas_certificate():
    solution = qpkit.least_squares(np.eye(2), [1, 1], C=[[1, 1]], d=[3], ub=1)
    assert solution.status == "infeasible"
    _, mu, lam_lb, lam_ub = solution.certificate
    assert not lam_lb.any() and (lam_ub >= 0).all()
    assert_allclose(mu[0] - lam_ub, 0, atol=1e-12)
    assert 3 * mu[0] - lam_ub.sum() > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"M": [[1, np.nan]], "y": [1]}, "M.0, 1. is NaN"),
        ({"M": np.eye(2), "y": [1]}, "y must have length 2"),
        ({"M": np.eye(2), "y": [1, 1], "weights": [1, -1]}, r"weights\[1\] is negative"),
    ],
)
def test_invalid_argument_is_named_in_the_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        qpkit.least_squares(**arguments)


@pytest.mark.parametrize("ub", [np.inf, 1e-3, 0.0])
@pytest.mark.parametrize("seed", range(3))
def test_underdetermined_fit_with_bounds_matches_bvls(seed, ub):
    rng = np.random.default_rng(seed)
    M = rng.standard_normal((20, 300))
    y = rng.standard_normal(20)
    fit = qpkit.least_squares(M, y, lb=0, ub=ub)
    expected = lsq_linear(M, y, (0, ub), "bvls").cost if ub else y @ y / 2
    assert fit.status == "optimal" and np.sum((M @ fit.x - y) ** 2) / 2 == pytest.approx(
        expected, abs=1e-8 * (y @ y)
    )


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_data_whose_squares_overflow_or_underflow_are_rejected(unit):
    with pytest.raises(ValueError, match="M has entries of size"):
        qpkit.least_squares(unit * np.eye(2), [unit, unit])


def test_large_sparse_fit_recovers_the_planted_solution():
    rng = np.random.default_rng(0)
    n = 1000
    M = sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n))  # condition number 4e5
    x = rng.random(n) + 0.1
    fit = qpkit.least_squares(M, M @ x, C=np.ones(n), d=x.sum(), lb=0)
    assert fit.status == "optimal"
    assert_allclose(fit.x, x, atol=1e-9)


def test_objective_of_a_close_fit_to_large_observations():
    fit = qpkit.least_squares(np.ones((2, 1)), [1e9, 1e9 + 1], A=[[1]], b=0)
    assert fit.objective == pytest.approx(0.25)
