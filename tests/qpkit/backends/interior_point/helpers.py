"""A problem for each KKT system, and NumPy checks of results that do not use the library's verification."""

import numpy as np

import qpkit
from qpkit.backends.interior_point.dense_kkt import DenseSystem, LowRankSystem
from qpkit.backends.interior_point.sparse_kkt import SparseSystem
from tests.support.certificates import assert_farkas_certificate, assert_ray_certificate

TOLERANCE = 1e-8  # the documented default, which is relative

# The options of the planted generators that select each system.
SYSTEMS = {
    DenseSystem: {"n": 30},
    SparseSystem: {"n": 120, "hessian": "sparse"},
    LowRankSystem: {"n": 60, "hessian": "low_rank", "rank": 6, "inequalities": 5, "equalities": 3},
}


def solve(qp, **options):
    return qpkit.solve(qp, "interior_point", **options)


def _max_abs(*vectors):
    return np.abs(np.concatenate(vectors)).max(initial=0.0)


def _compute_rhs_terms(qp, multipliers):
    """Return the products of the right-hand sides with the nonzero entries of `multipliers`."""
    values = np.concatenate(
        (multipliers.lam, multipliers.lam_lb, multipliers.lam_ub, multipliers.mu, multipliers.lam_upper)
    )
    return np.concatenate((qp.b, qp.lb, -qp.ub, qp.d, -qp.b_upper))[values != 0] * values[values != 0]


def assert_kkt(qp, solution):
    """Assert the KKT conditions, each to TOLERANCE relative to its largest term."""
    x, lam, mu, lam_lb, lam_ub = solution.x, solution.lam, solution.mu, solution.lam_lb, solution.lam_ub
    slacks = np.concatenate(
        (qp.A @ x - qp.b, qp.b_upper - qp.A @ x, -abs(qp.C @ x - qp.d), x - qp.lb, qp.ub - x)
    )
    assert slacks.min() >= -TOLERANCE * _max_abs(x, qp.A @ x, qp.C @ x)
    terms = qp.hessian.product(x), qp.g, qp.A.T @ (solution.lam_upper - lam), -(qp.C.T @ mu), lam_ub - lam_lb
    rounding_error = 1e-14 * _max_abs(abs(qp.C).T @ abs(mu))
    assert _max_abs(sum(terms)) <= TOLERANCE * _max_abs(*terms) + rounding_error
    assert np.concatenate((lam, solution.lam_upper, lam_lb, lam_ub)).min() >= -TOLERANCE * _max_abs(*terms)
    gap_terms = np.append(-_compute_rhs_terms(qp, solution), (x @ terms[0], x @ qp.g))
    assert abs(gap_terms.sum()) <= TOLERANCE * _max_abs(gap_terms)


def assert_certificate(qp, solution, status):
    """Assert that `solution` has `status`, and a Farkas certificate or an unbounded ray that proves it."""
    assert solution.status == status
    check = assert_farkas_certificate if status == "infeasible" else assert_ray_certificate
    check(qp, solution.certificate)
