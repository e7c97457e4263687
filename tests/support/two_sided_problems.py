"""Planted problems with two-sided rows, and the KKT conditions recomputed in NumPy."""

import numpy as np
from scipy import sparse

from tests.support import planted


def mirror_rows(qp, x=None):
    """Return `qp` with every second row negated, so that its bound is an upper side, and their mask.

    With a feasible `x`, most rows also get an opposite side that is inactive at `x`.
    """
    is_mirrored = np.arange(qp.inequalities) % 2 == 1
    opposite = np.full(qp.inequalities, np.inf)
    if x is not None:
        opposite = np.where(np.arange(qp.inequalities) % 5 == 4, np.inf, qp.A @ x + 1.0)
    A = sparse.diags_array(np.where(is_mirrored, -1.0, 1.0)) @ qp.A
    b, b_upper = np.where(is_mirrored, -opposite, qp.b), np.where(is_mirrored, -qp.b, opposite)
    return qp.replace(A=A, b=b, b_upper=b_upper), is_mirrored


def generate_optimal(seed=0, **recipe):
    """Return a problem and its unique x, lam and lam_upper."""
    expected = planted.generate_optimal(seed, **recipe)
    qp, is_mirrored = mirror_rows(expected.qp, expected.x)
    assert (expected.lam * is_mirrored).any()
    return qp, expected.x, expected.lam * ~is_mirrored, expected.lam * is_mirrored


def generate_infeasible(seed=0, **recipe):
    """Return a problem that is feasible without its upper sides."""
    qp, x, _, _ = generate_optimal(seed, **recipe)
    rows = sparse.csr_array(qp.A).toarray()
    A = np.vstack([rows, rows[0] + rows[2]])
    b_upper = np.append(qp.b_upper, qp.b[0] + qp.b[2] - 1)
    return qp.replace(
        A=sparse.csr_array(A) if sparse.issparse(qp.A) else A,
        b=np.append(qp.b, min(A[-1] @ x, b_upper[-1]) - 1),
        b_upper=b_upper,
    )


def assert_kkt_conditions(qp, solution, tolerance=1e-6):
    x, row_values = solution.x, qp.A @ solution.x
    row_terms = qp.A.T @ (solution.lam - solution.lam_upper) + qp.C.T @ solution.mu
    np.testing.assert_allclose(qp.G @ x + qp.g, row_terms + solution.lam_lb - solution.lam_ub, atol=tolerance)
    np.testing.assert_allclose(qp.C @ x, qp.d, atol=tolerance)
    for slack, multiplier in (
        (row_values - qp.b, solution.lam),
        (qp.b_upper - row_values, solution.lam_upper),
        (x - qp.lb, solution.lam_lb),
        (qp.ub - x, solution.lam_ub),
    ):
        assert (np.abs(np.minimum(slack, multiplier)) <= tolerance).all()
