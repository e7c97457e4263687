"""Block-diagonal Hessians, and smo's compiled loop over their blocks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import qpkit

STARTS = [0, 1, 33, 40, 104, 109]
DUAL_TOL = 1e-6


def build_hessians(seed, shift=0.1):
    """Return a BlockDiagonal with repeated, scattered and consecutive indices, and its dense equivalent."""
    rng = np.random.default_rng(seed)
    n = STARTS[-1]
    F = rng.normal(size=(70, 9))
    indices = np.r_[rng.integers(0, 70, 40), np.arange(3, 67), [5, 5, 6, 7, 5]]
    signs = rng.uniform(0.5, 2, n) * rng.choice([-1, 1], n)
    shifts = shift * rng.random(n)
    parts = np.split(signs[:, None] * F[indices], STARTS[1:-1])
    expected = block_diag(*(part @ part.T for part in parts)) + np.diag(shifts)
    return qpkit.BlockDiagonal(F @ F.T, indices, STARTS, signs, shifts), expected


def build_equalities(spans, seed):
    C = np.zeros((len(spans), STARTS[-1]))
    for row, span in zip(C, spans):
        row[span] = np.random.default_rng(seed).choice([-2, -1, 0.5, 1], len(row[span]))
    return C


def test_operations_match_the_dense_matrix():
    G, expected = build_hessians(0)
    x = np.random.default_rng(1).normal(size=STARTS[-1])
    rows, columns = np.array([35, 0, 35, 108]), np.array([108, 34, 35, 2, 34])
    assert_allclose(G.toarray(), expected, atol=1e-12)
    assert_allclose(G.diagonal(), expected.diagonal())
    assert_allclose(G @ x, expected @ x)
    assert_allclose(G.product(x[:5], columns, rows), expected[np.ix_(rows, columns)] @ x[:5])
    assert (G.magnitude(x) >= np.abs(expected) @ np.abs(x) - 1e-9).all()


@pytest.mark.parametrize("bound", [1, 1e4], ids=["well-conditioned", "ill-conditioned"])
@pytest.mark.parametrize(
    "spans",
    [
        [],
        [np.s_[1:33], np.s_[33:40], np.s_[40:104]],
        [np.s_[2:30:3], np.s_[3:30:3], np.s_[50:60], np.s_[105:108]],
        [np.s_[50:60], np.s_[2:30]],
        [np.s_[20:50]],
    ],
    ids=["none", "whole blocks", "parts of blocks", "out of order", "across blocks"],
)
def test_smo_matches_active_set(spans, bound):
    G, dense = build_hessians(2, 0.1 / bound)
    C = build_equalities(spans, 3)
    arguments = {
        "g": np.random.default_rng(4).normal(size=STARTS[-1]),
        "C": C,
        "d": 0.3,
        "lb": -bound,
        "ub": bound,
    }
    expected = qpkit.solve(qpkit.QP(dense, **arguments), "active_set")
    for warm_start in (None, 0.9 * expected.x):
        solution = qpkit.solve(qpkit.QP(G, **arguments), "smo", dual_tol=DUAL_TOL, warm_start=warm_start)
        assert solution.status == "optimal"
        # The documented limit of the duality gap bounds the error of the objective.
        gap_limit = DUAL_TOL * np.abs(solution.x).sum() + 1e-8 * abs(expected.objective)
        assert solution.objective == pytest.approx(expected.objective, abs=gap_limit)
        assert_allclose(solution.mu, expected.mu, atol=1e-4)


def test_smo_reports_each_non_optimal_status():
    G, _ = build_hessians(5, shift=0)
    g = np.random.default_rng(6).normal(size=STARTS[-1])
    box_constrained = qpkit.QP(G, g, lb=-1, ub=1)
    infeasible = box_constrained.replace(C=build_equalities([np.s_[33:40]], 0), d=100)
    for qp, limits, expected_status in [
        (box_constrained, {"max_iter": 7}, "max_iter"),
        (box_constrained, {"time_limit": 0}, "time_limit"),
        (infeasible, {}, "infeasible"),
        (qpkit.QP(G, g), {}, "unbounded"),
    ]:
        solution = qpkit.solve(qp, "smo", dual_tol=DUAL_TOL, **limits)
        assert solution.status == expected_status
        assert solution.iterations <= limits.get("max_iter", np.inf)


@pytest.mark.parametrize(
    "overrides",
    [
        {"matrix": np.ones((3, 2))},
        {"indices": [0, 3]},
        {"indices": [-1, 0]},
        {"starts": [0, 3]},
        {"starts": [0, 5, 2]},
        {"starts": []},
        {"signs": np.nan},
        {"shift": -1},
    ],
)
def test_invalid_arguments_are_rejected(overrides):
    with pytest.raises(ValueError, match=next(iter(overrides))):
        qpkit.BlockDiagonal(**{"matrix": np.eye(3), "indices": [0, 2], "starts": [0, 2], **overrides})
