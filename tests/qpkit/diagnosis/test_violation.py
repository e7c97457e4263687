import numpy as np
import pytest
from numpy.testing import assert_allclose

import qpkit
from tests.qpkit.diagnosis.problems import INFEASIBLE_QP
from tests.support import planted


def test_bounds_are_hard_and_the_objective_breaks_ties():
    result = qpkit.least_violation(INFEASIBLE_QP)
    assert result.status == "optimal" and result.violation == pytest.approx(2)
    assert_allclose(result.x, [2, 3, 1], atol=1e-6)
    assert_allclose(result.inequalities, [2, 0], atol=1e-6)
    assert str(result).splitlines()[1].split()[:2] == ["2", "demand:"]


def test_least_violation_with_soft_bounds():
    result = qpkit.least_violation(INFEASIBLE_QP, soft_bounds=True)
    assert_allclose(result.x, [2 + 1 / 3, 3 + 2 / 3, 1], atol=1e-6)
    assert_allclose(result.upper_bounds, [1 / 3, 2 / 3, 0], atol=1e-6)


def test_contradictory_constraints_are_violated_equally():
    qp = qpkit.QP(np.eye(3), [0, 0, 0], C=[[1, 1, 0], [1, 1, 0]], d=[1, 2], lb=[0, 0, 3], ub=[9, 9, 1])
    result = qpkit.least_violation(qp)
    assert_allclose(result.x, [0.75, 0.75, 2], atol=1e-6)
    assert_allclose(result.equalities, [-0.5, 0.5], atol=1e-6)


def test_least_violation_of_a_feasible_problem_is_its_solution():
    expected = planted.generate_optimal(0, degenerate=True)
    result = qpkit.least_violation(expected.qp)
    assert result.violation == 0
    assert_allclose(result.x, expected.x, atol=1e-6)


@pytest.mark.parametrize("hessian", planted.HESSIANS)
def test_violation_is_stationary(hessian):
    qp = planted.generate_infeasible(4, hessian=hessian).qp
    result = qpkit.least_violation(qp)
    assert result.status == "optimal" and result.violation > 0.01
    descent_direction = qp.A.T @ np.maximum(qp.b - qp.A @ result.x, 0) + qp.C.T @ (qp.d - qp.C @ result.x)
    assert_allclose((result.x + descent_direction).clip(qp.lb, qp.ub), result.x, atol=1e-6)
