import numpy as np
import osqp
import pytest
import scipy.sparse as sp

import qpkit
from qpkit.interop import from_osqp, osqp_multipliers, solve_qp

INF = np.inf


@pytest.mark.parametrize("to_matrix", [np.array, sp.csc_matrix, list])
def test_solve_qp_follows_qpsolvers_conventions(to_matrix):
    # The nearest point to (3, 3, 3, -3) with x0 <= 1, x1 = 2 and -2 <= x <= 2.5.
    P, G, A = (
        to_matrix(np.eye(4).tolist()),
        to_matrix([[1, 0, 0, 0], [0, 1, 0, 0]]),
        to_matrix([[0, 1, 0, 0]]),
    )
    x = solve_qp(P, [-3, -3, -3, 3], G, [1, INF], A, [2], np.full(4, -2), np.full(4, 2.5), solver="quadprog")
    np.testing.assert_allclose(x, [1, 2, 2.5, -2], atol=1e-7)


def test_solve_qp_returns_none_unless_optimal():
    assert solve_qp(np.eye(1), [0], np.uint8([[1]]), np.uint8([1]), lb=2, initvals=[2]) is None
    assert solve_qp(np.zeros((1, 1)), [1]) is None


@pytest.mark.parametrize("name", ["P", "q", "G", "h", "A", "b"])
def test_solve_qp_errors_use_qpsolvers_argument_names(name):
    arguments = {"P": [[1.0]], "q": [1], "G": [[1]], "h": [1], "A": [[1]], "b": [1]}
    with pytest.raises(ValueError, match=rf"^{name}\b"):
        solve_qp(**arguments | {name: np.nan * np.array(arguments[name])})


@pytest.mark.parametrize("to_matrix", [np.array, sp.csc_matrix])
@pytest.mark.parametrize("select_entries", [np.triu, np.array])
def test_osqp_form_matches_osqp(to_matrix, select_entries):
    rng = np.random.default_rng(3)
    F, q, A = rng.normal(size=(9, 7)), 30 * rng.normal(size=7), rng.normal(size=(8, 7))
    l, u = np.array([-1, 2, -INF, 0, -1e30, -1, -1, -INF]), np.array([1, 2, 1, INF, 1e30, 1, 1, -1])
    reference = osqp.OSQP()
    reference.setup(
        sp.csc_matrix(F.T @ F), q, sp.csc_matrix(A), l, u, eps_abs=1e-10, eps_rel=1e-10, verbose=False
    )
    expected = reference.solve(raise_error=True)
    qp = from_osqp(to_matrix(select_entries(F.T @ F)), q, to_matrix(A), l, u)
    solution = qpkit.solve(qp)
    assert (qp.inequalities, qp.equalities) == (10, 1) and expected.y.min() < -1 and expected.y.max() > 1
    np.testing.assert_allclose(solution.x, expected.x, atol=1e-6)
    np.testing.assert_allclose(osqp_multipliers(solution, l, u), expected.y, atol=1e-5)


def test_from_osqp_with_missing_crossed_or_invalid_bounds():
    assert qpkit.solve(from_osqp([[1]], [-3])).x == pytest.approx([3])
    assert qpkit.solve(from_osqp([[1]], [-3], [[1]], u=[2])).x == pytest.approx([2])
    assert qpkit.solve(from_osqp([[1]], [0], [[1]], [2], [1])).status == "infeasible"
    with pytest.raises(ValueError, match=r"u\[0\] is NaN"):
        from_osqp([[1]], [0], [[1]], [0], [np.nan])
    with pytest.raises(ValueError, match="P is not symmetric"):
        from_osqp([[2, 0], [1, 2]], [0, 0])
