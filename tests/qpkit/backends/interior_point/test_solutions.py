"""The backend's results on planted, hand-worked and published problems."""

import numpy as np
import pytest
from scipy import sparse

import qpkit
from qpkit.backends.interior_point.formulation import select_formulation
from qpkit.backends.interior_point.presolve import presolve
from qpkit.backends.interior_point.sparse_kkt import SparseSystem
from qpkit.backends.interior_point.transform import Transform
from tests.qpkit.backends.interior_point.helpers import (
    SYSTEMS,
    TOLERANCE,
    assert_certificate,
    assert_kkt,
    solve,
)
from tests.support import maros_meszaros, planted
from tests.support.applications.model import Model
from tests.support.control_problem import build_control_problem
from tests.support.data import needs_data

I2 = np.eye(2)
ONE_ACTIVE_ROW = {"G": [[2, 1], [1, 3]], "g": [-3, -5], "A": [[1, 2], [3, -1]], "b": [5, -4]}
DIFFICULTIES = [
    {},
    {"degenerate": True, "dependent": True},
    {"row_units": 1e8, "objective_unit": 1e-8},
    {"variable_units": 1e3, "objective_unit": 1e8},
    {"rank": 4, "flat": True},
    {"condition": 1e12},
]


@pytest.mark.parametrize("system", SYSTEMS)
def test_structure_selects_the_kkt_system(system):
    assert select_formulation(planted.generate_optimal(**SYSTEMS[system]).qp).system_type is system


def test_dense_arrays_of_mostly_zeros_use_the_sparse_system():
    problem = build_control_problem(200)
    qp = qpkit.QP(**problem | {"G": problem["G"].toarray(), "C": problem["C"].toarray()})
    assert select_formulation(qp).system_type is SparseSystem
    np.testing.assert_allclose(solve(qp).x, solve(qpkit.QP(**problem)).x, atol=TOLERANCE)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("difficulty", DIFFICULTIES, ids=lambda options: "-".join(options) or "default")
@pytest.mark.parametrize(
    "generator", [planted.generate_optimal, planted.generate_infeasible, planted.generate_unbounded]
)
def test_planted_problems(system, difficulty, generator):
    expected = generator(1, **SYSTEMS[system] | difficulty)
    if "condition" in difficulty:
        expected.unique = ()  # the tolerance does not determine x along directions of such low curvature
    expected.check(solve(expected.qp))


@pytest.mark.parametrize(
    "options", [{"rank": 0}, {"hessian": "implicit"}, {"hessian": "low_rank", "sparse": True}]
)
def test_zero_implicit_and_sparse_low_rank_hessians(options):
    expected = planted.generate_optimal(2, n=40, **options)
    expected.check(solve(expected.qp))


@pytest.mark.parametrize(
    ("problem", "x"),
    [
        ({"G": I2, "g": [0, 0], "A": [[1e-5, -1]], "b": [1], "lb": [-np.inf, 0]}, [1e5, 0]),
        ({"G": I2, "g": [5, -7], "A": [[1, 0], [0, 1], [-1, -1]], "b": [0.1, 0.2, -0.3]}, [0.1, 0.2]),
        ({"G": I2, "g": [0, 0], "A": [[1e-8, 0]], "b": [1e-8]}, [1, 0]),
        ({"G": 1e-9 * I2, "g": [-1e-9, -1.5e-9], "A": [[-1, -1]], "b": [-1]}, [0.25, 0.75]),
        *((ONE_ACTIVE_ROW | {"lb": -bound, "ub": bound}, [1, 2]) for bound in (1e6, 1e12, 1e20, 1e30, 1e300)),
        (ONE_ACTIVE_ROW | {"b": [5, -1e20]}, [1, 2]),
        (ONE_ACTIVE_ROW | {"b": [5, -np.inf]}, [1, 2]),
        ({"G": None, "g": [-1, 1], "lb": 0, "ub": 1e12}, [1e12, 0]),
        ({"G": np.diag([1, 0]), "g": [-1, 1], "lb": [-np.inf, 2]}, [1, 2]),
        ({"G": [[1, 1], [1, 1 - 1e-12]], "g": [0, 1], "C": [[1, 1]], "d": [1], "lb": 0}, [1, 0]),
        ({"G": np.eye(3), "g": [0] * 3, "C": [[1, 1, 0], [1, 1, 0], [0, 1, 1], [1, 2, 1]], "d": [1, 1, 1, 2]},
         np.array([1, 2, 1]) / 3),
        ({"G": np.diag([8, 0]), "g": [0, 1], "A": [[1000, 1], [500, 1]], "b": [5e4, 4e4], "lb": 0},
         [62.5, 8750]),
        ({"G": I2, "g": [0, 0], "lb": 0}, [0, 0]),
        ({"G": I2, "g": [1, -2]}, [-1, 2]),
        ({"G": I2, "g": [1, -2], "A": [[1, 1]], "b": [0], "lb": 3, "ub": 3}, [3, 3]),
    ],
)  # fmt: skip
def test_degenerate_and_badly_scaled_small_problems(problem, x):
    solution = solve(qpkit.QP(**problem))
    assert solution.status == "optimal"
    np.testing.assert_allclose(solution.x, x, rtol=TOLERANCE, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("problem", "status"),
    [
        (
            {"G": I2, "g": [0, 0], "A": [[1, 0], [-1, 0]], "b": [1, 0], "C": [[0, 1]], "d": [1e5]},
            "infeasible",
        ),
        ({"G": I2, "g": [0, 0], "A": [[0, 0]], "b": [1]}, "infeasible"),
        ({"G": I2, "g": [0, 0], "C": [[1, 1], [1, 1]], "d": [1, 2]}, "infeasible"),
        ({"G": I2, "g": [0, 0], "A": [[1, 1]], "b": [7], "lb": 3, "ub": 3}, "infeasible"),
        ({"G": np.diag([1, 0]), "g": [0, -1e-6], "lb": [-np.inf, 0]}, "unbounded"),
        ({"G": None, "g": [1, 2], "C": [[1, 1]], "d": [1]}, "unbounded"),
    ],
)
def test_small_infeasible_and_unbounded_problems(problem, status):
    qp = qpkit.QP(**problem)
    assert_certificate(qp, solve(qp), status)


@pytest.mark.parametrize("matrix", [np.array, sparse.csr_array])
def test_presolve_removes_rows_and_restores_their_multipliers(matrix):
    # x0 = 1 fixes x1 = 2, which leaves 2 x2 >= 4; the last two inequalities are one range.
    A = [[0, 1, 2, 0, 0], [0, 0, 0, 0, 0], [0, 0, 0, 1, 1], [0, 0, 0, -1, -1]]
    C = [[1, 1, 0, 0, 0], [2, 0, 0, 0, 0]]
    qp = qpkit.QP(np.eye(5), [0, 0, 0, -5, -5], matrix(A), [6, -1, 1, -4], matrix(C), [3, 2])
    assert presolve(qp.linear).components["kept"].tolist() == [0, 0, 1, 1, 1, 0, 0, 1, 0, 0, 0]
    solution = solve(qp)
    np.testing.assert_allclose(solution.x, [1, 2, 2, 2, 2], atol=TOLERANCE)
    np.testing.assert_allclose(solution.lam, [1, 0, 0, 3], atol=TOLERANCE)
    np.testing.assert_allclose(solution.mu, [1, 0], atol=TOLERANCE)
    assert not solution.lam_lb.any() and not solution.lam_ub.any()


@pytest.mark.parametrize("matrix", [np.array, sparse.csr_array])
def test_two_sided_rows_are_stored_once(matrix):
    A = np.kron(np.eye(3), [1.0, 1.0])
    qp = qpkit.QP(np.eye(6), [-5, -5, 5, 5, -5, -5], matrix(A), [-2, -4, -np.inf], b_upper=[2, 4, 6])
    assert Transform(qp, select_formulation(qp)).problem.M.shape == (3, 6)
    solution = solve(qp)
    np.testing.assert_allclose(solution.x, [1, 1, -2, -2, 3, 3])
    np.testing.assert_allclose([solution.lam, solution.lam_upper], [[0, 3, 0], [4, 0, 2]])
    infeasible = qp.replace(lb=1.5)
    assert_certificate(infeasible, solve(infeasible), "infeasible")


def test_epigraph_variables_are_substituted_and_restored():
    # |x - y|^2 / 2 + 2 |x|_1 is minimised by soft thresholding.
    y = np.linspace(-5, 5, 12)
    model = Model()
    model.add_absolute_value({model.add_variables(len(y), cost=-y, curvature=1): 1}, len(y), 2)
    qp = qpkit.QP(**model.build())
    assert Transform(qp, select_formulation(qp)).problem.M.shape[0] == len(y)
    solution = solve(qp)
    magnitudes = np.maximum(abs(y) - 2, 0)
    np.testing.assert_allclose(solution.x, np.append(np.sign(y) * magnitudes, magnitudes), atol=1e-12)
    assert_kkt(qp, solution)
    assert solve(qp, warm_start=solution).iterations == 0
    unbounded = qp.replace(g=-qp.g)
    assert_certificate(unbounded, solve(unbounded), "unbounded")


@needs_data
@pytest.mark.parametrize(
    "name", ["QAFIRO", "QBORE3D", "QFORPLAN", "QGFRDXPN", "QPILOTNO", "CVXQP3_M", "YAO", "KSIP"]
)
def test_published_problems_and_their_variants(name):
    problem = maros_meszaros.load_problem(name)
    qp = qpkit.QP(**problem)
    solution = solve(qp)
    assert maros_meszaros.matches_objective(solution, maros_meszaros.load_published_objectives()[name])
    assert_kkt(qp, solution)
    infeasible = qpkit.QP(**maros_meszaros.make_infeasible(problem))
    assert_certificate(infeasible, solve(infeasible), "infeasible")
    unbounded = qpkit.QP(**maros_meszaros.make_unbounded(problem))
    assert_certificate(unbounded, solve(unbounded), "unbounded")


@needs_data
@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="this platform has no extended precision")
def test_status_is_correct_for_a_tolerance_below_the_rounding_of_the_objective():
    # One rounding of this objective is 4e-9, so either status can occur.
    problem = maros_meszaros.load_problem("QSCAGR7")
    qp = qpkit.QP(**problem)
    solution = solve(qp, tol=1e-9)
    point = solution.x, solution.lam, solution.mu, solution.lam_lb, solution.lam_ub
    error = maros_meszaros.compute_kkt_error(problem, *point, np.longdouble)
    assert solution.status == ("optimal" if error <= 1e-9 else "inaccurate")
    assert_kkt(qp, solution)
