"""Two-sided rows, through every backend and every feature that reads constraints."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import qpkit
from qpkit.backends import BACKENDS
from qpkit.transforms.stacked_constraints import StackedConstraints
from tests.support import planted
from tests.support.certificates import assert_farkas_certificate, assert_ray_certificate
from tests.support.two_sided_problems import (
    assert_kkt_conditions,
    generate_infeasible,
    generate_optimal,
    mirror_rows,
)

INF = np.inf
ROW_BACKENDS = ["auto", *(name for name in BACKENDS if name != "smo")]  # smo takes no inequalities
CROSSED_QP = qpkit.QP(np.eye(2), [0, 0], [[1, 0], [1, 1]], [0, 3], b_upper=[5, 1])


def select_hessian(backend):
    return "low_rank" if backend == "low_rank" else "dense"


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("backend", ROW_BACKENDS)
def test_optimal_solution_has_the_planted_multipliers(backend, is_sparse):
    for seed in range(3):
        qp, x, lam, lam_upper = generate_optimal(seed, hessian=select_hessian(backend), sparse=is_sparse)
        solution = qpkit.solve(qp, backend)
        assert solution.status == "optimal"
        assert_kkt_conditions(qp, solution)
        for actual, expected in ((solution.x, x), (solution.lam, lam), (solution.lam_upper, lam_upper)):
            assert_allclose(actual, expected, atol=1e-5)
        assert_allclose(qpkit.solve(qp, backend, warm_start=solution).x, x, atol=1e-5)


@pytest.mark.parametrize("backend", ROW_BACKENDS)
def test_infeasible_certificate_uses_an_upper_side(backend):
    qp = generate_infeasible(hessian=select_hessian(backend))
    for problem in (qp, qp.replace(b_upper=qp.b_upper - 100 * (np.arange(qp.inequalities) == 0))):
        solution = pickle.loads(pickle.dumps(qpkit.solve(problem, backend)))
        assert solution.status == "infeasible" and solution.certificate.lam_upper.any()
        assert_farkas_certificate(problem, solution.certificate)


@pytest.mark.parametrize("backend", ROW_BACKENDS)
def test_ray_respects_upper_sides(backend):
    qp, _ = mirror_rows(planted.generate_unbounded(hessian=select_hessian(backend)).qp)
    solution = qpkit.solve(qp, backend)
    assert solution.status == "unbounded"
    assert_ray_certificate(qp, solution.certificate)


@pytest.mark.parametrize("backend", ROW_BACKENDS)
def test_upper_side_alone_bounds_the_problem(backend):
    G = qpkit.LowRank([[1.0], [0.0]]) if backend == "low_rank" else np.diag([1.0, 0.0])
    solution = qpkit.solve(qpkit.QP(G, [0, -1], [[1, 1]], -INF, b_upper=2), backend)
    assert solution.status == "optimal"
    assert_allclose([*solution.x, *solution.lam, *solution.lam_upper], [-1, 3, 0, 1], atol=1e-6)


def test_smo_refuses_two_sided_rows():
    with pytest.raises(qpkit.UnsupportedProblemError):
        qpkit.solve(qpkit.QP(np.eye(2), [-1, -1], [[1, 1]], -INF, b_upper=1, lb=0, ub=1), "smo")


def test_dense_and_sparse_stacked_constraints_agree():
    qp = generate_optimal()[0]
    constraints = StackedConstraints(qp)
    assert_allclose(StackedConstraints(qp, dense=True).M, constraints.M.toarray())
    solution = qpkit.solve(qp)
    z = constraints.join_multipliers(solution)
    assert_allclose(constraints.M.T @ z, qp.G @ solution.x + qp.g, atol=1e-8)
    assert_allclose(constraints.join_multipliers(constraints.split(z)), z)


@pytest.mark.parametrize("rank", [None, 6, 0])
def test_dual_recovers_both_sides(rank):
    qp, x, _, _ = generate_optimal(rank=rank)
    dual = qpkit.dual(qp)
    dual_solution = qpkit.solve(dual.problem)
    solution = dual.recover(dual_solution)
    assert solution.status == "optimal"
    assert dual_solution.objective == pytest.approx(-qp.objective(x))
    assert_kkt_conditions(qp, solution)


@pytest.mark.parametrize("qp", [generate_infeasible(), CROSSED_QP], ids=["combination", "crossed"])
def test_dual_of_an_infeasible_problem_gives_a_certificate(qp):
    dual = qpkit.dual(qp)
    assert_farkas_certificate(qp, dual.recover(qpkit.solve(dual.problem)).certificate)


def test_dual_names_upper_sides():
    names = qpkit.Names(inequalities=["a", "b"])
    assert qpkit.dual(CROSSED_QP.replace(names=names)).problem.names.variables == (
        "a",
        "b",
        "a.upper",
        "b.upper",
    )


@pytest.mark.parametrize("has_solution", [False, True])
def test_conflict_names_the_upper_side(has_solution):
    qp = qpkit.QP(None, [0, 0], [[1, -1], [1, 2]], [-9, 0], b_upper=[9, 4], lb=[1, 2])
    conflict = qpkit.conflict(qp, qpkit.solve(qp) if has_solution else None)
    assert (conflict.upper_sides.tolist(), conflict.inequalities.tolist()) == ([1], [])
    assert [constraint.kind for constraint in conflict] == ["lower bound", "lower bound", "upper side"]
    assert "A[1]: x[0] + 2 x[1] <= 4" in repr(conflict) and conflict.irreducible
    assert_farkas_certificate(qp, conflict.certificate)
    assert not qpkit.conflict(qp.replace(b_upper=9))


def test_conflict_of_crossed_sides():
    conflict = qpkit.conflict(CROSSED_QP)
    assert [(kind, index) for kind, index, _ in conflict] == [("inequality", 1), ("upper side", 1)]
    assert_farkas_certificate(CROSSED_QP, conflict.certificate)


def test_least_violation_measures_upper_sides():
    result = qpkit.least_violation(qpkit.QP(None, [1], [[1], [1]], [0, 5], b_upper=[1, INF]))
    assert_allclose([*result.x, *result.inequalities, *result.upper_sides], [3, 0, 2, 2, 0], atol=1e-6)
    crossed = qpkit.least_violation(CROSSED_QP, soft_bounds=True)
    assert crossed.status == "optimal"
    assert_allclose([*crossed.x, *crossed.inequalities, *crossed.upper_sides], [1, 1, 0, 1, 0, 1], atol=1e-6)


def test_cross_check_compares_multipliers_of_upper_sides():
    assert qpkit.cross_check(generate_optimal()[0]).agree
    duplicated = qpkit.QP([[1]], [-3], [[1], [1]], 0, b_upper=1)
    check = qpkit.cross_check(duplicated, ["active_set", "osqp"])
    first, second = (solution.lam_upper for solution in check.solutions.values())
    assert ("multipliers are not unique" in repr(check)) == (np.abs(first - second).max() > 1e-3)


@pytest.mark.parametrize("small_column", [1.0, 1e-3], ids=["normal equations", "active set"])
def test_least_squares_takes_upper_sides(small_column):
    M = np.array([[1, 1], [0, small_column]])
    fit = qpkit.least_squares(M, M @ [2, 3], [[1, 1]], 0, b_upper=1)
    assert fit.status == "optimal"
    assert_allclose([*fit.x, *fit.lam, *fit.lam_upper], [-2, 3, 0, 4], atol=1e-7)


def test_plot_clips_the_region_at_upper_sides():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = qpkit.plot.problem(qpkit.QP(np.eye(2), [-5, -5], np.eye(2), 0, b_upper=[1, 2]), ax=figure.subplots())
    assert_allclose(ax.patches[0].get_xy().max(axis=0), [1, 2], atol=1e-6)
