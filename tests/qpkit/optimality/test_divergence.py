"""A distant point is optimal only if the problem puts it there."""

import numpy as np
import pytest
from scipy import sparse

import qpkit
from qpkit.optimality.verification import verify_candidate


def generate_shallow_ray(seed, slope):
    """Return a problem at an origin of 1e9 that is unbounded along the ones vector, and its best point.

    All data are exact in float64, so the slope along the ray is exactly `slope` in each variable.
    """
    rng = np.random.default_rng(seed)
    n = 8
    rows = rng.integers(-3, 4, (10, n)).astype(float)
    rows[:, -1] -= rows.sum(axis=1)
    G, A = rows[:5].T @ rows[:5], rows[5:]
    x = np.round(1e9 * rng.uniform(0.5, 1, n))
    lam = rng.integers(0, 2, len(A)).astype(float)
    return qpkit.QP(G, A.T @ lam - G @ x - slope, A, A @ x - (1 - lam)), x, lam


@pytest.mark.parametrize("distance", [0, 1e10, 1e11, 1e12, 1e13])
def test_a_point_far_along_a_shallow_ray_is_not_optimal(distance):
    for seed in range(10):
        qp, x, lam = generate_shallow_ray(seed, 2.0**-4)
        candidate = qpkit.Candidate(qpkit.Status.optimal, x + distance, lam)
        assert verify_candidate(qp, candidate).status == "inaccurate"


def test_a_shallow_ray_at_a_distant_origin_is_found():
    for seed in range(10):
        assert qpkit.solve(generate_shallow_ray(seed, 2.0**-3)[0]).status == "unbounded"


def test_tiny_curvature_beside_a_ray_does_not_justify_a_distant_point():
    for seed in range(10):
        basis = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0]
        factor = basis[:, :2] * [1, 1e-6]  # eigenvalues 1, 1e-12 and 0
        g = -basis @ [0, 1, 1e-4]
        for G in (qpkit.LowRank(factor), factor @ factor.T):
            candidate = qpkit.Candidate(qpkit.Status.optimal, 1e12 * basis[:, 1])
            assert verify_candidate(qpkit.QP(G, g), candidate).status == "inaccurate"


@pytest.mark.parametrize("is_inequality", [False, True])
def test_a_sum_far_beyond_its_terms_is_optimal(is_inequality):
    count = 3000
    increments = np.random.default_rng(0).uniform(1e7, 1e8, count)
    differences = sparse.eye_array(count) - sparse.eye_array(count, k=-1)
    rows = {"A": differences, "b": increments} if is_inequality else {"C": differences, "d": increments}
    solution = qpkit.solve(qpkit.QP(None, np.ones(count), **rows))
    assert solution.status == "optimal"
    np.testing.assert_allclose(solution.x, np.cumsum(increments), rtol=1e-10)
