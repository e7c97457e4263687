import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog

import qpkit
from qpkit.linalg.types import as_array
from tests.qpkit.diagnosis.problems import INFEASIBLE_QP
from tests.support import planted


def is_feasible(qp, constraints):
    """Return whether HiGHS finds a point that satisfies `constraints`."""
    rows = [np.zeros(qp.n)]
    rhs = [0.0]
    for kind, i, _ in constraints:
        if kind in ("inequality", "equality"):
            M, h = (qp.A, qp.b) if kind == "inequality" else (qp.C, qp.d)
            for sign in (1, -1) if kind == "equality" else (1,):
                rows.append(sign * as_array(M)[i])
                rhs.append(sign * h[i])
        else:
            rows.append(np.eye(qp.n)[i] * (1 if kind == "lower bound" else -1))
            rhs.append(qp.lb[i] if kind == "lower bound" else -qp.ub[i])
    return linprog(np.zeros(qp.n), -np.array(rows), -np.array(rhs), bounds=(None, None)).status == 0


def assert_certificate(qp, conflict):
    """Recompute the Farkas conditions, and check that the certificate's support is the conflict."""
    lam, mu, lam_lb, lam_ub = conflict.certificate
    assert min(lam.min(initial=0), lam_lb.min(), lam_ub.min()) >= 0
    row_sum = qp.A.T @ lam + qp.C.T @ mu + lam_lb - lam_ub
    assert np.abs(row_sum).max() <= 1e-9  # the largest multiplier is 1
    z, rhs = np.concatenate(conflict.certificate), np.concatenate((qp.b, qp.d, qp.lb, -qp.ub))
    assert z[z != 0] @ rhs[z != 0] > 1e4 * np.abs(row_sum).max()
    assert np.count_nonzero(z) == len(conflict)


def assert_irreducible(qp, conflict):
    assert_certificate(qp, conflict)
    constraints = list(conflict)
    assert not is_feasible(qp, constraints)
    assert all(is_feasible(qp, constraints[:i] + constraints[i + 1 :]) for i in range(len(constraints)))


def test_conflict_reports_constraint_names():
    conflict = qpkit.conflict(INFEASIBLE_QP)
    assert list(conflict) == [
        ("inequality", 0, "demand"),
        ("upper bound", 0, "coal"),
        ("upper bound", 1, "gas"),
    ]
    assert str(conflict).splitlines()[1:] == ["  demand: coal + 2 gas >= 10", "  coal <= 2", "  gas <= 3"]
    assert_array_equal(conflict.upper_bounds, [0, 1])
    assert_allclose(conflict.certificate.lam_ub, [0.5, 1, 0])


@pytest.mark.parametrize(
    ("arguments", "lines"),
    [
        ({"A": [[1, 1], [0, 0]], "b": [0, 1]}, ["A[1]: 0 >= 1"]),
        ({"lb": [0, 2], "ub": 1}, ["x[1] >= 2", "x[1] <= 1"]),
        ({"C": [[1, -1], [1, -1]], "d": [1, 2]}, ["C[0]: x[0] - x[1] = 1", "C[1]: x[0] - x[1] = 2"]),
        ({"lb": 0, "ub": 1}, []),
    ],
)
def test_conflicts_of_at_most_two_constraints(arguments, lines):
    conflict = qpkit.conflict(qpkit.QP(np.eye(2), [0, 0], **arguments))
    assert [line.strip() for line in str(conflict).splitlines()[1:]] == lines and len(conflict) == len(lines)


@pytest.mark.parametrize("backend", ["auto", "cvxpy"])
@pytest.mark.parametrize("seed", range(6))
def test_conflicts_are_irreducible(seed, backend):
    """Increasing b creates many IISs, and an interior-point certificate is a combination of them."""
    qp = planted.generate_infeasible(seed, inequalities=50, sparse=seed % 2 == 0, dependent=True).qp
    qp = qp.replace(b=qp.b + seed // 2)
    assert_irreducible(qp, qpkit.conflict(qp, qpkit.solve(qp, backend)))


def test_one_long_conflict_is_isolated_among_many():
    """Each of 20 chains must increase by 1 in each of 99 rows, and its bounds allow a total of 50."""
    differences = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(99, 100))
    lb, ub = np.tile(np.r_[0, np.full(99, -np.inf)], 20), np.tile(np.r_[np.full(99, np.inf), 50], 20)
    conflict = qpkit.conflict(
        qpkit.QP(None, np.ones(2000), sparse.block_diag([differences] * 20), 1, lb=lb, ub=ub)
    )
    chain = conflict.lower_bounds[0] // 100
    assert len(conflict) == 101 and str(conflict).endswith("... and 71 more")
    assert_array_equal(conflict.inequalities, 99 * chain + np.arange(99))


def test_conflict_with_decaying_multipliers():
    """The interior-point certificate has almost every row in its support, most with a tiny multiplier."""
    qp = planted.generate_infeasible(0, n=2000, hessian="sparse").qp
    conflict = qpkit.conflict(qp, qpkit.solve(qp, "interior_point"))
    assert conflict.irreducible and 0 < len(conflict) < 1000
    assert_certificate(qp, conflict)


def test_time_limit_returns_an_unreduced_infeasible_subsystem():
    qp = qpkit.QP(None, [0.0, 0.0], [[1, 0], [0, 1], [1, 2], [-1, -1]], [1, 1, 1, 0])
    solution = qpkit.solve(qp, "interior_point")
    unreduced, reduced = qpkit.conflict(qp, solution, time_limit=0), qpkit.conflict(qp, solution)
    assert len(unreduced) > len(reduced) == 3 and reduced.irreducible and not unreduced.irreducible
    assert_certificate(qp, unreduced)
