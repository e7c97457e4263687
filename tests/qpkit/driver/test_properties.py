"""Properties that hold for any QP, tested on seeded ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import qpkit
from qpkit.linalg.types import as_array
from qpkit.optimality.verification import verify_candidate
from tests.support import planted, random_problems

seeds = pytest.mark.parametrize("seed", range(10))
kinds = pytest.mark.parametrize(
    "generate", [planted.generate_optimal, planted.generate_infeasible, planted.generate_unbounded]
)


def draw_problem(generate, seed):
    rank = (None, 6, 0)[seed % 3]
    return generate(seed, hessian=planted.HESSIANS[seed % 5], rank=rank), np.random.default_rng(seed)


def select_rows(qp, rows, equalities, row_factors=1.0, equality_factors=1.0):
    A, C = as_array(qp.A)[rows].T * row_factors, as_array(qp.C)[equalities].T * equality_factors
    return qp.replace(A=A.T, b=qp.b[rows] * row_factors, C=C.T, d=qp.d[equalities] * equality_factors)


def assert_unchanged(qp, expected, order=slice(None)):
    solution = qpkit.solve(qp)
    assert solution.status == expected.status
    if expected.x is not None:
        assert_allclose(solution.x, expected.x[order], atol=1e-6)


@seeds
@kinds
def test_permuting_changes_nothing(generate, seed):
    expected, rng = draw_problem(generate, seed)
    qp = select_rows(
        expected.qp, rng.permutation(expected.qp.inequalities), rng.permutation(expected.qp.equalities)
    )
    order = rng.permutation(qp.n)
    G, A, C = qp.hessian.block(order, order), qp.A[:, order], qp.C[:, order]
    assert_unchanged(
        qpkit.QP(G, qp.g[order], A, qp.b, C, qp.d, lb=qp.lb[order], ub=qp.ub[order]), expected, order
    )


@seeds
@kinds
def test_duplicating_rows_changes_nothing(generate, seed):
    expected, rng = draw_problem(generate, seed)
    sizes = expected.qp.inequalities, expected.qp.equalities
    assert_unchanged(
        select_rows(expected.qp, *(np.r_[:size, rng.integers(size, size=2 * size)] for size in sizes)),
        expected,
    )


@seeds
@kinds
def test_rescaling_rows_changes_nothing(generate, seed):
    expected, rng = draw_problem(generate, seed)
    factors = (
        10.0 ** rng.choice([-8, 0, 8], size) for size in (expected.qp.inequalities, expected.qp.equalities)
    )
    assert_unchanged(select_rows(expected.qp, slice(None), slice(None), *factors), expected)


@seeds
@kinds
@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_rescaling_the_objective_changes_nothing(generate, seed, factor):
    expected = draw_problem(generate, seed)[0]
    assert_unchanged(
        expected.qp.replace(G=factor * expected.qp.hessian.toarray(), g=factor * expected.qp.g), expected
    )


@seeds
def test_primal_and_dual_optima_agree(seed):
    expected = draw_problem(planted.generate_optimal, seed)[0]
    dual = qpkit.dual(expected.qp).problem
    assert qpkit.solve(dual).objective == pytest.approx(-expected.objective, rel=1e-7)
    assert qpkit.solve(qpkit.dual(dual).problem).objective == pytest.approx(expected.objective, rel=1e-7)


@seeds
def test_verification_accepts_the_solution_and_rejects_perturbations(seed):
    expected = planted.generate_optimal(
        seed, hessian=planted.HESSIANS[seed % 5], row_units=1e8, objective_unit=10.0 ** (seed - 5)
    )
    answer = {name: getattr(expected, name) for name in ("x", *planted.MULTIPLIERS)}
    assert verify_candidate(expected.qp, qpkit.Candidate("optimal", **answer)).status == "optimal"
    for name, values in answer.items():
        for i, perturbation in enumerate(np.diag(1e-5 * expected.units[name])):
            for wrong in (values + perturbation, values - perturbation):
                candidate = qpkit.Candidate("optimal", **{**answer, name: wrong})
                solution = verify_candidate(expected.qp, candidate)
                is_dropped = values[i] == getattr(solution, name)[i] == 0  # a negligible entry is set to zero
                assert solution.status == "inaccurate" or is_dropped, (name, i)


@seeds
def test_a_certificate_fails_once_its_problem_has_a_solution(seed):
    qp = planted.generate_infeasible(seed, margin=1e-4).qp
    candidate = qpkit.Candidate("infeasible", certificate=qpkit.solve(qp).certificate)
    maximum = qpkit.solve(qp.replace(G=None, g=-qp.A[-1], A=qp.A[:-1], b=qp.b[:-1]))
    repaired = qp.replace(b=np.append(qp.b[:-1], -maximum.objective))
    assert (verify_candidate(qp, candidate).status, verify_candidate(repaired, candidate).status) == (
        "infeasible",
        "inaccurate",
    )

    qp = planted.generate_unbounded(seed).qp
    x, ray = qpkit.solve(qp.replace(g=0 * qp.g)).x, qpkit.solve(qp).certificate
    candidate = qpkit.Candidate("unbounded", x, certificate=ray)
    assert verify_candidate(qp, candidate).status == "unbounded"
    for repaired in (
        qp.replace(G=qp.G + 1e-10 * np.outer(ray, ray)),
        qp.replace(g=qp.g - (qp.g @ ray) / (ray @ ray) * ray),
        qp.replace(A=np.vstack([qp.A, -1e-8 * ray]), b=np.append(qp.b, -1)),
        qp.replace(ub=np.minimum(qp.ub, 1e12), lb=np.maximum(qp.lb, -1e12)),
    ):
        assert verify_candidate(repaired, candidate).status == "inaccurate"


@seeds
def test_random_certificates_fail(seed):
    expected, rng = draw_problem(planted.generate_optimal, seed)
    qp = expected.qp
    for _ in range(5):
        farkas = qpkit.Farkas(
            *(rng.standard_normal(len(getattr(expected, name))) for name in planted.MULTIPLIERS)
        )
        assert verify_candidate(qp, qpkit.Candidate("infeasible", certificate=farkas)).status == "inaccurate"
        ray = rng.standard_normal(qp.n)
        assert (
            verify_candidate(qp, qpkit.Candidate("unbounded", expected.x, certificate=ray)).status
            == "inaccurate"
        )


@pytest.mark.parametrize("seed", [896, 9851, 11920, 13017, 104088, 112611])
@pytest.mark.parametrize("backend", ["auto", "active_set"])
def test_a_ray_with_a_small_slope_is_found_when_G_is_ill_conditioned(backend, seed):
    assert qpkit.solve(random_problems.generate_problem(seed).qp, backend).status == "unbounded"


def test_auto_does_not_settle_for_a_minimiser_far_along_a_flat_direction():
    expected = random_problems.generate_problem(203623)
    assert expected.objective_error(qpkit.solve(expected.qp)) < 1e-8


@pytest.mark.parametrize(("seed", "backend"), [(1657, "low_rank"), (10318, "cvxpy"), (17429, "cvxpy")])
def test_extreme_iterates_neither_raise_nor_warn(seed, backend):
    assert random_problems.classify_result(random_problems.generate_problem(seed), backend)[0] in (
        "right",
        "unsettled",
    )


def test_auto_solves_the_start_of_the_random_run():
    outcomes = {
        seed: random_problems.classify_result(random_problems.generate_problem(seed), "auto")
        for seed in range(300)
    }
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome[0] != "right"} == {}
