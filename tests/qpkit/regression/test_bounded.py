import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import lsq_linear, nnls

import qpkit
from qpkit.regression import bounded
from tests.support.least_squares_problems import FAMILIES, generate_design_matrix

EPSILON = np.finfo(float).eps


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (90, 37), (30, 30), (21, 150)])
@pytest.mark.parametrize("family", FAMILIES)
def test_non_negative_fit_is_as_close_as_scipy(family, shape):
    M, y = FAMILIES[family](np.random.default_rng(0), *shape)
    fit = qpkit.least_squares(M, y, lb=0)
    residual = M @ fit.x - y
    expected = np.linalg.norm(M @ nnls(M, y, maxiter=10_000)[0] - y)
    assert fit.status == "optimal" and fit.x.min() >= 0
    assert np.linalg.norm(residual) <= expected + 1e-13 * (
        np.linalg.norm(y) + np.linalg.norm(M) * fit.x.max()
    )
    assert fit.objective == pytest.approx(residual @ residual / 2)
    assert_allclose(fit.lam_lb, M.T @ residual, atol=1e-10)
    assert not (fit.lam_lb * fit.x).any() and not fit.lam_ub.any()


@pytest.mark.parametrize("seed", range(10))
def test_mixed_bounds_match_bvls(seed):
    rng = np.random.default_rng(seed)
    M, y = rng.standard_normal((60, 40)), 5 * rng.standard_normal(60)
    lb = rng.choice([-np.inf, -1e12, -1, 0, 0.5], 40)
    ub = np.maximum(lb, -2) + rng.choice([np.inf, 0.1, 3], 40)
    fit = qpkit.least_squares(M, y, lb=lb, ub=ub)
    assert fit.status == "optimal"
    assert_allclose(fit.x, lsq_linear(M, y, (lb, ub), "bvls", tol=1e-14, max_iter=1000).x, atol=1e-9)
    assert_allclose(fit.lam_lb - fit.lam_ub, M.T @ (M @ fit.x - y), atol=1e-9)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("condition", [1e4, 1e8, 1e12])
@pytest.mark.parametrize("seed", range(5))
def test_error_is_proportional_to_the_condition_number(seed, condition, convert):
    rng = np.random.default_rng(seed)
    M = generate_design_matrix(rng, 90, 30, condition)
    x = (1.2 * rng.random(30) - 0.1).clip(0, 1)
    for ub in (None, 1):
        fit = qpkit.least_squares(convert(M), M @ x, lb=0, ub=ub)
        assert fit.status == "optimal"
        assert_allclose(fit.x, x, rtol=0, atol=EPSILON * condition)


@pytest.mark.parametrize("y_unit", [2.0**-100, 2.0**100])
@pytest.mark.parametrize("family", FAMILIES)
def test_result_does_not_depend_on_units(family, y_unit):
    rng = np.random.default_rng(0)
    M, y = FAMILIES[family](rng, 80, 40)
    units = 2.0 ** rng.integers(-60, 60, 40)
    fit = qpkit.least_squares(M * units, y * y_unit, lb=0)
    assert fit.status == "optimal"
    assert_allclose(fit.x * units / y_unit, qpkit.least_squares(M, y, lb=0).x, rtol=1e-12)


@pytest.mark.parametrize("shape", [(200, 20), (3000, 200)], ids=["updates", "normal equations"])
def test_offset_in_y_changes_only_the_intercept(shape):
    M, y = FAMILIES["positive"](np.random.default_rng(0), *shape)
    M[:, -1] = 1
    lb = np.append(np.zeros(shape[1] - 1), -np.inf)
    offset = 2.0**33
    y = (y + offset) - offset
    expected, fit = (qpkit.least_squares(M, y + shift, lb=lb) for shift in (0, offset))
    assert fit.status == "optimal"
    assert_allclose(fit.x[:-1], expected.x[:-1], atol=10 * EPSILON * offset)
    assert fit.objective == pytest.approx(expected.objective, rel=1e-5)


def test_normal_equations_match_scipy():
    M, y = FAMILIES["positive"](np.random.default_rng(0), 3000, 200)
    fit = qpkit.least_squares(M, y, lb=0)
    assert fit.status == "optimal" and fit.iterations < np.count_nonzero(
        fit.x
    )  # so the updates did not finish
    assert_allclose(fit.x, nnls(M, y)[0], atol=1e-12)


def test_tall_ill_conditioned_fit_on_the_triangular_factor():
    rng = np.random.default_rng(0)
    M = generate_design_matrix(rng, 2000, 150, 1e10)
    x = rng.random(150) + 0.1
    fit = qpkit.least_squares(M, M @ x, lb=0)
    assert fit.status == "optimal" and fit.iterations < 150
    assert_allclose(fit.x, x, rtol=0, atol=EPSILON * 1e10)


@pytest.mark.parametrize("constraints", [{}, {"A": np.eye(13)[0], "b": -1e20}], ids=["bounds", "rows"])
def test_intercept_with_a_dummy_for_every_category(constraints):
    rng = np.random.default_rng(0)
    categories = rng.integers(12, size=300_000)
    M = np.column_stack([np.ones(len(categories)), np.eye(12)[categories]])
    y = categories + rng.standard_normal(len(categories))
    fit = qpkit.least_squares(M, y, **constraints)
    assert fit.status == "optimal" and np.abs(fit.x).max() < 100
    assert_allclose(fit.x[0] + fit.x[1:], np.bincount(categories, y) / np.bincount(categories), atol=1e-10)


def test_independent_block_is_solved_beside_a_much_larger_one():
    fit = qpkit.least_squares(np.eye(3), [1e20, 1, -1e20], lb=0)
    assert fit.status == "optimal" and fit.x.tolist() == [1e20, 1, 0]


@pytest.mark.parametrize("lb", [None, 0])
def test_sparse_columns_with_observations_of_very_different_sizes(lb):
    for seed in range(300):
        rng = np.random.default_rng(seed)
        M = rng.standard_normal((14, 18)) * (rng.random((14, 18)) < 0.1)
        y = rng.standard_normal(14) * 10 ** rng.uniform(-8, 8, 14)
        assert qpkit.least_squares(M, y, lb=lb).status == "optimal", seed


def test_zero_duplicate_and_fixed_columns():
    fit = qpkit.least_squares([[0, 1, 1, 0], [0, 0, 0, 1]], [3, 5], lb=[1, 0, 0, 2], ub=[4, 2, 2, 2])
    assert fit.status == "optimal"
    assert_allclose([fit.x[0], fit.x[1] + fit.x[2], fit.x[3], *fit.lam_ub], [1, 3, 2, 0, 0, 0, 3])


@pytest.mark.parametrize(("limit", "value", "iterations"), [("max_iter", 3, 3), ("time_limit", 0, 0)])
def test_limit_returns_a_feasible_point(limit, value, iterations):
    M, y = FAMILIES["interior"](np.random.default_rng(0), 50, 20)
    fit = qpkit.least_squares(M, y, lb=0.1, **{limit: value})
    assert (fit.status, fit.iterations) == (limit, iterations) and fit.x.min() >= 0.1 and fit.excess > 1


def test_compiled_calls_resume_where_they_stopped(monkeypatch):
    M, y = FAMILIES["deconvolution"](np.random.default_rng(0), 200, 100)
    expected = qpkit.least_squares(M, y, lb=0)
    interrupt_checks = []
    monkeypatch.setattr(bounded, "_WORK_PER_CALL", 1)
    monkeypatch.setattr(bounded, "check_interrupt", lambda: interrupt_checks.append(None))
    assert_allclose(qpkit.least_squares(M, y, lb=0).x, expected.x, atol=1e-9)
    assert len(interrupt_checks) > 5


def test_unreachable_tolerance_is_inaccurate():
    M, y = FAMILIES["positive"](np.random.default_rng(0), 50, 20)
    assert qpkit.least_squares(M, y, lb=0, tol=1e-30).status == "inaccurate"


def test_crossed_bounds_are_infeasible():
    assert qpkit.least_squares(np.eye(2), [1, 1], lb=[0, 2], ub=1).status == "infeasible"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, np.inf]}, r"y\[1\] is \+inf"),
        ({"lb": np.nan}, r"lb\[0\] is NaN"),
        ({"ub": [1, -np.inf]}, r"ub\[1\] is -inf"),
        ({"lb": [0, 0, 0]}, "lb must have length 2"),
    ],
)
def test_invalid_argument_is_named_in_the_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        qpkit.least_squares(**{"M": np.eye(2), "y": [1, 1]} | arguments)
