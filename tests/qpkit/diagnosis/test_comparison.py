import pytest

import qpkit
from qpkit.backends import BACKENDS
from tests.qpkit.diagnosis.problems import FEASIBLE_QP
from tests.support import planted


class ConstantBackend:
    """A backend that returns the same candidate for every problem."""

    name = "constant"

    def __init__(self, *candidate_fields):
        self.candidate_fields = candidate_fields

    def refusal(self, qp):
        return None

    def solve(self, qp, settings):
        return qpkit.Candidate(*self.candidate_fields)


def test_cross_check_runs_every_backend_and_prints_a_table():
    result = qpkit.cross_check(FEASIBLE_QP)
    assert result.agree and {*result.solutions, *result.refusals} == {*BACKENDS}
    lines = str(result).splitlines()
    assert lines[0].split()[:3] == ["backend", "status", "objective"]
    assert lines[1].split()[:3] == ["active_set", "optimal", "-4"]
    assert len(lines) == len(BACKENDS) + 2 and lines[-1] == "They agree: optimal."


@pytest.mark.parametrize("generate", [planted.generate_infeasible, planted.generate_unbounded])
def test_backends_agree_on_infeasibility_and_unboundedness(generate):
    expected = generate(0)
    result = qpkit.cross_check(expected.qp)
    assert result.agree and result.best.status == expected.status


def test_distinct_minimisers_agree():
    qp = qpkit.QP(None, [1, 1], [[1, 1], [2, 2]], [1, 2], lb=0)
    result = qpkit.cross_check(
        qp, [ConstantBackend("optimal", [1, 0], [1, 0]), ConstantBackend("optimal", [0, 1], [0, 0.5])]
    )
    assert result.agree and len(result.solutions) == 2
    assert "x is not unique" in str(result) and "multipliers are not unique" in str(result)


@pytest.mark.parametrize("candidate_fields", [("optimal", [1.1, 2], [1, 0]), ("infeasible",)])
def test_incorrect_backend_is_a_dissenter(candidate_fields):
    result = qpkit.cross_check(FEASIBLE_QP, ["auto", ConstantBackend(*candidate_fields)])
    assert not result.agree and result.dissenters == ["constant"] and "DISAGREE" in str(result)


def test_backend_stopped_by_a_limit_is_ignored():
    assert qpkit.cross_check(FEASIBLE_QP, ["auto", ConstantBackend("max_iter", [0, 0])]).agree
    assert not qpkit.cross_check(FEASIBLE_QP, [ConstantBackend("max_iter", [0, 0])]).agree
