"""Problems with a distant origin, mixed magnitudes or extreme units, against independent solutions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, sparse

import qpkit
from qpkit.optimality.verification import verify_candidate
from tests.support import invariance
from tests.support.data import DATA, needs_data


def build_differences(n, column_count):
    return sparse.eye_array(n - 1, column_count, k=1) - sparse.eye_array(n - 1, column_count)


@pytest.mark.parametrize(("seed", "n"), [(0, 30), (2, 500), (3, 5000), (4, 5000)])
def test_a_schedule_in_unix_seconds(seed, n):
    origin, spacing = 1.7e9, 60 * np.arange(n)
    preferred = np.sort(np.random.default_rng(seed).uniform(0, 70 * n, n)).round()
    qp = qpkit.QP(sparse.eye_array(n), -(preferred + origin), build_differences(n, n), 60, lb=origin)
    expected = np.maximum(optimize.isotonic_regression(preferred - spacing).x, 0) + spacing
    solution = qpkit.solve(qp)
    assert solution.status == "optimal"
    assert_allclose(solution.x - origin, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("size", [1e6, 1e12])
@pytest.mark.parametrize("seed", range(4))
def test_an_isotonic_fit_beside_a_large_variable(seed, size):
    n = 2000
    data = np.linspace(0, 1, n) + np.random.default_rng(seed).normal(0, 0.1, n)
    lb = np.append(np.full(n, -np.inf), 1)
    solution = qpkit.solve(
        qpkit.QP(sparse.eye_array(n + 1), -np.append(data, size), build_differences(n, n + 1), 0, lb=lb)
    )
    assert solution.status == "optimal"
    assert_allclose(solution.x, np.append(optimize.isotonic_regression(data).x, size), rtol=1e-14, atol=1e-8)


@pytest.mark.parametrize("penalty", [1e6, 1e12])
@pytest.mark.parametrize("kind", invariance.KINDS)
def test_an_exact_penalty_leaves_x_unchanged(kind, penalty):
    for seed in range(3):
        case = invariance.generate_case(seed, kind, 40)
        qp = case.build_problem()
        m = qp.inequalities
        G = sparse.block_diag([qp.G, sparse.csr_array((m, m))])
        A = sparse.hstack([sparse.csr_array(qp.A), sparse.eye_array(m)])
        C = sparse.hstack([sparse.csr_array(qp.C), sparse.csr_array((qp.equalities, m))])
        bounds = {"lb": np.append(qp.lb, np.zeros(m)), "ub": np.append(qp.ub, np.full(m, np.inf))}
        penalised = qpkit.QP(G, np.append(qp.g, np.full(m, penalty)), A, qp.b, C, qp.d, **bounds)
        assert case.classify(qpkit.solve(penalised)) == "right"


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_a_small_conflict_at_a_distant_origin(convert):
    qp = qpkit.QP(convert([[1.0]]), [-1.7e9], convert([[1.0], [-1.0]]), [1.7e9 + 10, -1.7e9])
    assert qpkit.solve(qp).status == "infeasible"


def test_a_small_cost_beside_a_large_one():
    assert qpkit.solve(qpkit.QP(None, [1e10, -1e-5], lb=0)).status == "unbounded"
    solution = qpkit.solve(qpkit.QP(None, [1e10, -1e-4], [[0, -1]], [-1e6], lb=0))
    assert solution.status == "optimal" and solution.objective == pytest.approx(-100)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
@pytest.mark.parametrize(("weight", "level"), [(1600, 1e13), (129600, 1e13), (1e9, 1.0)])
def test_a_smoother_whose_solution_is_far_beyond_its_costs(weight, level, convert):
    n = 200
    data = level * (1 + np.cumsum(np.random.default_rng(0).normal(0, 0.01, n)))
    D = np.diff(np.eye(n), 2, axis=0)
    solution = qpkit.solve(qpkit.QP(convert(np.eye(n) + weight * D.T @ D), -data))
    expected = linalg.lstsq(np.vstack([np.eye(n), np.sqrt(weight) * D]), np.append(data, np.zeros(n - 2)))[0]
    assert solution.status == "optimal"
    assert_allclose(solution.x, expected, rtol=1e-13 * weight)


@pytest.mark.parametrize("duration", [1.0, 1e3, 1e4])
@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_minimum_snap_in_a_monomial_basis(duration, convert):
    """From rest at 0 to rest at 1. With t = time / duration, p = 35t^4 - 84t^5 + 70t^6 - 20t^7."""
    powers = np.arange(10)

    def differentiate(order):
        return np.prod(powers - np.arange(order)[:, None], axis=0)

    exponents = np.maximum(powers[:, None] + powers - 7, 1)
    G = np.outer(differentiate(4), differentiate(4)) * duration**exponents / exponents
    C = [differentiate(k) * time ** np.maximum(powers - k, 0) for time in (0.0, duration) for k in range(4)]
    solution = qpkit.solve(qpkit.QP(convert(G), np.zeros(10), C=convert(np.array(C)), d=np.eye(8)[4]))
    assert solution.status == "optimal"
    assert_allclose(solution.x * duration**powers, [0, 0, 0, 0, 35, -84, 70, -20, 0, 0], atol=1e-4)


@needs_data
def test_a_flux_model_with_bounds_of_a_million():
    solution = qpkit.solve(qpkit.read_qps(DATA / "lp" / "iAF1260.mps.gz"))
    assert solution.status == "optimal" and solution.objective == pytest.approx(-0.7367, abs=1e-4)


def test_a_distant_minimiser_beside_an_independent_linear_variable():
    G = linalg.block_diag([[1, -1], [-1, 1 + 2.0**-33]], 0)
    solution = qpkit.solve(qpkit.QP(G, [0.1, -1, 1], lb=[-np.inf, -np.inf, 0]))
    assert solution.status == "optimal"
    assert_allclose(solution.x, [0.9 * 2**33, 0.9 * 2**33, 0], rtol=1e-4)


def test_cancelling_multipliers_do_not_hide_a_small_slope():
    qp = qpkit.QP(None, [-1e-9, 0, 1], [[1, -1, 0], [-1, 1, 0]], 0, lb=[-np.inf, -np.inf, 0])
    candidate = qpkit.Candidate(qpkit.Status.optimal, np.zeros(3), np.ones(2), lam_lb=np.array([0.0, 0, 1]))
    assert verify_candidate(qp, candidate).status == "inaccurate"
    assert qpkit.solve(qp).status == "unbounded"


def test_rounding_error_in_a_right_hand_side_does_not_prove_infeasibility():
    farkas = qpkit.Candidate(
        qpkit.Status.infeasible, certificate=qpkit.Farkas(None, -np.eye(2)[0], None, None)
    )
    for rhs, expected in ((-6e-14, "inaccurate"), (-1e-6, "infeasible")):
        qp = qpkit.QP(None, np.ones(3), C=[[1, 1, 0], [0, 0, 1]], d=[rhs, 500], lb=0)
        assert verify_candidate(qp, farkas).status == expected
