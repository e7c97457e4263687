"""What a solve records, and that `verbose` does not change it."""

import numpy as np
import pytest

import qpkit
from qpkit.backends import get_backend
from tests.support import planted
from tests.support.small_problems import TWO_ROWS


@pytest.mark.parametrize("hessian", planted.HESSIANS)
@pytest.mark.parametrize("n", [8, 60, 250])
def test_verbose_does_not_change_the_result(n, hessian, capsys):
    qp = planted.generate_optimal(0, n=n, hessian=hessian).qp
    quiet = qpkit.solve(qp)
    assert not capsys.readouterr().out
    verbose = qpkit.solve(qp, verbose=True)
    assert capsys.readouterr().out
    assert verbose.attempts == quiet.attempts
    np.testing.assert_array_equal(verbose.x, quiet.x)


def test_a_single_attempt_is_recorded():
    solution = qpkit.solve(qpkit.QP(**TWO_ROWS))
    assert solution.attempts == (("active_set", "optimal", solution.iterations),)


def test_a_failed_attempt_is_recorded_before_the_successful_one(monkeypatch):
    wrong = qpkit.Candidate(qpkit.Status.optimal, np.zeros(60), iterations=7)
    monkeypatch.setattr(type(get_backend("interior_point")), "solve", lambda *_: wrong)
    expected = planted.generate_optimal(0, n=60, hessian="sparse", rank=10)
    solution = qpkit.solve(expected.qp)
    expected.check(solution)
    assert solution.attempts[0] == ("interior_point", "inaccurate", 7)
    assert solution.attempts[1:] == (("active_set", "optimal", solution.iterations),)


def test_an_objective_that_overflows_is_inaccurate():
    assert qpkit.solve(qpkit.QP([[1.0]], [-1e200]), "interior_point", tol=1e-6).status == "inaccurate"


def test_a_part_whose_hessian_is_rounding_error_does_not_raise(monkeypatch):
    nearly = qpkit.Candidate(qpkit.Status.optimal, np.array([1 + 1e-7, 0]), lam_lb=np.array([0, 1e6]))
    monkeypatch.setattr(type(get_backend("interior_point")), "solve", lambda *_: nearly)
    qp = qpkit.QP(np.diag([1, -1e-15]), [-1, 1e6], lb=0)
    assert qpkit.solve(qp, "interior_point").status == "inaccurate"


def test_a_candidate_that_a_wrapping_backend_modifies_is_verified_again():
    class Perturbed:
        name = "perturbed"

        def refusal(self, qp):
            return None

        def solve(self, qp, settings):
            candidate = get_backend("interior_point").solve(qp, settings)
            candidate.x += 1.0
            return candidate

    assert qpkit.solve(qpkit.QP(**TWO_ROWS), Perturbed()).status == "inaccurate"
