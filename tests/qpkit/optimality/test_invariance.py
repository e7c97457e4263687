"""The status and x do not depend on units, origin or unrelated parts of the problem."""

import numpy as np
import pytest

import qpkit
from qpkit.backends import BACKENDS, get_backend
from tests.support import invariance

every_transformation = pytest.mark.parametrize(
    "transform", invariance.TRANSFORMATIONS, ids=lambda transform: transform.__name__
)


def generate_pairs(transform, kinds=invariance.KINDS, statuses=invariance.STATUSES, sizes=(3, 14, 45)):
    for seed, (kind, status, n) in enumerate((k, s, n) for k in kinds for s in statuses for n in sizes):
        original = invariance.generate_case(seed, kind, n, status)
        yield original, transform(original, np.random.default_rng(seed))


@every_transformation
def test_auto_gives_the_same_result(transform):
    for _, case in generate_pairs(transform):
        assert case.classify(qpkit.solve(case.build_problem())) == "right"


@every_transformation
def test_a_solver_gives_the_same_result(transform):
    for original, case in generate_pairs(transform):
        assert case.classify(invariance.solve_after_update(original, case)) == "right"


@every_transformation
def test_a_large_sparse_problem_gives_the_same_result(transform):
    for _, case in generate_pairs(transform, ["sparse", "lp"], ["optimal"], [600]):
        assert case.classify(qpkit.solve(case.build_problem())) == "right"


@every_transformation
@pytest.mark.parametrize("backend", [name for name in BACKENDS if name not in ("smo", "low_rank")])
def test_no_backend_is_wrong(backend, transform):
    outcomes = [
        case.classify(qpkit.solve(case.build_problem(), backend))
        for _, case in generate_pairs(transform, sizes=[8])
    ]
    assert "wrong" not in outcomes and "right" in outcomes


class PerturbedBackend:
    """Solves the problem, and then adds `error` to x."""

    name = "perturbed"

    def __init__(self, error):
        self.error = error

    def refusal(self, qp):
        return None

    def solve(self, qp, settings):
        exact = qpkit.solve(qp)
        return qpkit.Candidate(
            exact.status, exact.x + self.error, exact.lam, exact.mu, exact.lam_lb, exact.lam_ub
        )


@every_transformation
def test_a_wrong_point_is_never_optimal(transform):
    for seed, (_, case) in enumerate(generate_pairs(transform, statuses=["optimal"], sizes=(2, 5, 14, 14))):
        qp = case.build_problem()
        n = len(case.x)
        assert qpkit.solve(qp, PerturbedBackend(np.zeros(qp.n))).status == "optimal"
        dense_direction = np.random.default_rng(seed).uniform(-1, 1, n)
        for direction in (
            dense_direction / abs(dense_direction).max(),
            np.eye(n)[seed % n],
            -np.eye(n)[seed % n],
        ):
            error = np.append(2 * case.x_tolerance * direction * case.units, np.zeros(qp.n - n))
            assert qpkit.solve(qp, PerturbedBackend(error)).status == "inaccurate"


def test_correction_problems_make_an_approximate_backend_exact(monkeypatch):
    def solve_to_seven_digits(self, qp, settings):
        exact = qpkit.solve(qp, "active_set")
        return qpkit.Candidate(
            exact.status, exact.x * (1 + 1e-7), exact.lam, exact.mu, exact.lam_lb, exact.lam_ub
        )

    monkeypatch.setattr(type(get_backend("interior_point")), "solve", solve_to_seven_digits)
    case = invariance.move_origin(invariance.generate_case(0, "dense", 10), np.random.default_rng(1))
    assert case.classify(qpkit.solve(case.build_problem(), "interior_point")) == "right"
