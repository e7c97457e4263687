"""Every backend on every kind of Hessian and problem that it takes, against the planted answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import qpkit
from qpkit.backends import BACKENDS
from tests.support import planted

BOX = {"n": 20, "inequalities": 0, "boxed": True, "disjoint": True}
CASES = {
    "definite": (planted.generate_optimal, {}),
    "singular": (planted.generate_optimal, {"rank": 5}),
    "linear": (planted.generate_optimal, {"rank": 0}),
    "degenerate": (planted.generate_optimal, {"rank": 8, "degenerate": True}),
    "dependent": (planted.generate_optimal, {"dependent": True}),
    "flat": (planted.generate_optimal, {"rank": 3, "flat": True}),
    "ill-conditioned": (planted.generate_optimal, {"condition": 1e6}),
    "badly scaled": (planted.generate_optimal, {"row_units": 1e6, "objective_unit": 1e-6}),
    "unconstrained": (planted.generate_optimal, {"inequalities": 0, "equalities": 0, "bounds": False}),
    "infeasible": (planted.generate_infeasible, {"rank": 8}),
    "unbounded": (planted.generate_unbounded, {}),
    "box": (planted.generate_optimal, {**BOX, "equalities": 0}),
    "box with an equality": (planted.generate_optimal, {**BOX, "equalities": 1, "rank": 10}),
    "box with equalities": (planted.generate_optimal, {**BOX, "equalities": 3}),
    "degenerate box": (planted.generate_optimal, {**BOX, "equalities": 1, "degenerate": True}),
    "infeasible box": (planted.generate_infeasible, {**BOX, "equalities": 2}),
    "unbounded box": (planted.generate_unbounded, {**BOX, "equalities": 1}),
}


def is_refusal_expected(backend, hessian, qp):
    """The table in docs/backends.md, so that a new refusal fails the test."""
    if backend == "smo":
        return qp.inequalities > 0 or ((qp.C != 0).sum(axis=0) > 1).any()
    return backend == "low_rank" and hessian != "low_rank"


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", ["auto", *BACKENDS])
def test_backend_finds_the_planted_answer(backend, case):
    generate, recipe = CASES[case]
    for seed, hessian in enumerate(planted.HESSIANS * 2):
        expected = generate(seed, hessian=hessian, **recipe)
        if is_refusal_expected(backend, hessian, expected.qp):
            with pytest.raises(qpkit.UnsupportedProblemError, match="Backends that can"):
                qpkit.solve(expected.qp, backend)
        else:
            expected.check(qpkit.solve(expected.qp, backend), tol=1e-5)


@pytest.mark.parametrize("hessian", planted.HESSIANS)
def test_backends_share_x_and_multipliers_where_nothing_is_planted(hessian):
    qp = planted.generate_box(0, hessian=hessian).qp
    check = qpkit.cross_check(qp.replace(g=np.random.default_rng(0).standard_normal(qp.n)))
    assert check.agree and len(check.solutions) >= 4
    for solution in check.solutions.values():
        for name in ("x", *planted.MULTIPLIERS):
            assert_allclose(
                getattr(solution, name), getattr(check.best, name), atol=1e-5, err_msg=solution.backend
            )
