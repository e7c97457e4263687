"""`solve_stacked`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qpkit
from qpkit.stacked import solving
from tests.support import planted, two_sided_problems
from tests.support.certificates import assert_farkas_certificate
from tests.support.stacked_problems import NAMES, generate_arguments, stack_problems

INF = np.inf
PARTS = ("x", "lam", "mu", "lam_lb", "lam_ub")


@pytest.fixture
def no_general_path(monkeypatch):
    monkeypatch.setattr(solving, "solve", None)


@pytest.mark.usefixtures("no_general_path")
@pytest.mark.parametrize("n_jobs", [1, None])
def test_compiled_loop_finds_the_planted_solutions(n_jobs):
    expected = [planted.generate_optimal(seed, n=40) for seed in range(60)]  # several chunks
    result = qpkit.solve_stacked(**stack_problems([item.qp for item in expected]), n_jobs=n_jobs)
    assert len(result) == 60 and (result.status == "optimal").all() and result.iterations.all()
    for name in PARTS:
        assert_allclose(getattr(result, name), [getattr(item, name) for item in expected], atol=1e-7)
    assert_allclose(result.objective, [item.objective - item.qp.constant for item in expected], atol=1e-7)
    assert_array_equal(result[-1].mu, result.mu[-1])


@pytest.mark.parametrize("options", [{}, {"backend": "interior_point"}, {"time_limit": 60}], ids=str)
def test_two_sided_rows(options):
    problems, x, lam, lam_upper = zip(*map(two_sided_problems.generate_optimal, range(5)))
    result = qpkit.solve_stacked(**stack_problems(problems), **options)
    for actual, expected in ((result.x, x), (result.lam, lam), (result.lam_upper, lam_upper)):
        assert_allclose(actual, expected, atol=1e-6)
    for qp, solution, batch_solution in zip(problems, result, qpkit.solve_batch(problems), strict=True):
        two_sided_problems.assert_kkt_conditions(qp, solution)
        two_sided_problems.assert_kkt_conditions(qp, batch_solution)


@pytest.mark.parametrize(
    "shared_names", [("G",), ("A",), ("A", "C"), ("G", "A", "C", "lb", "b_upper"), NAMES[1:]]
)
def test_shared_arguments_give_the_result_of_repeated_ones(shared_names):
    arguments = generate_arguments(shared_names)
    repeated = {name: np.stack([arguments[name]] * 4) for name in shared_names}
    expected = qpkit.solve_stacked(**arguments | repeated)
    assert_allclose(qpkit.solve_stacked(**arguments).x, expected.x, atol=1e-10)
    assert_allclose(qpkit.solve_stacked(**arguments, backend="interior_point").x, expected.x, atol=1e-6)


def test_shared_matrices_with_unrelated_vectors():
    rng = np.random.default_rng(0)
    qp = two_sided_problems.generate_optimal()[0]
    g = 5 * rng.standard_normal((200, qp.n))
    b = np.where(rng.random((200, qp.inequalities)) < 0.3, -INF, qp.b + 0.3 * rng.random((200, 1)))
    ub = np.where(rng.random((200, qp.n)) < 0.3, INF, qp.ub)
    result = qpkit.solve_stacked(qp.G, g, qp.A, b, qp.C, qp.d, lb=qp.lb, ub=ub, b_upper=qp.b_upper)
    for k, solution in enumerate(result):
        problem = qp.replace(g=g[k], b=b[k], ub=ub[k])
        if solution.status == "optimal":
            two_sided_problems.assert_kkt_conditions(problem, solution)
        else:
            assert_farkas_certificate(problem, solution.certificate)
    assert (result.status == "optimal").sum() > 50


def test_each_problem_has_its_own_status():
    G = np.array([np.eye(2), np.eye(2), np.diag([1.0, 0]), np.diag([1.0, 0]), np.eye(2)])
    g, b = [[-1, -1]] * 3 + [[0, 1], [0, 0]], [[0], [9], [0], [-INF], [2]]
    ub = np.array([[2, 2], [2, 2], [2, 3], [2, 2], [2, 2]])
    result = qpkit.solve_stacked(G, g, [1, 1], b, ub=ub, b_upper=[[9], [9], [9], [9], [1]])
    result = pickle.loads(pickle.dumps(result))
    assert result.status.tolist() == ["optimal", "infeasible", "optimal", "unbounded", "infeasible"]
    assert_allclose(result.x, [[1, 1], [np.nan] * 2, [1, 3], [np.nan] * 2, [np.nan] * 2])
    assert_allclose(result.objective, [-1, INF, -3.5, -INF, INF])
    assert_farkas_certificate(qpkit.QP(G[1], g[1], [1, 1], 9, ub=2, b_upper=9), result[1].certificate)
    assert "2 infeasible, 2 optimal, 1 unbounded" in repr(result)


@pytest.mark.parametrize(
    "recipe", [{"rank": 0}, {"rank": 5}, {"degenerate": True, "dependent": True}], ids=str
)
def test_singular_and_degenerate_problems(recipe):
    for seed in range(6):
        expected = planted.generate_optimal(seed, **recipe)
        arguments = stack_problems([expected.qp] * 2)
        assert_allclose(qpkit.solve_stacked(**arguments).x, [expected.x] * 2, atol=1e-6)


def test_problem_too_large_for_the_compiled_loop():
    g = np.random.default_rng(0).standard_normal((2, 210))
    result = qpkit.solve_stacked(np.eye(210), g, lb=0)
    assert_allclose(result.x, np.maximum(-g, 0), atol=1e-9)
    assert_allclose(result.compute_gradients(np.ones(210)).g, -1.0 * (g < 0), atol=1e-9)


@pytest.mark.usefixtures("no_general_path")
def test_warm_starts_save_iterations_and_survive_bad_guesses():
    arguments = stack_problems([planted.generate_optimal(seed, n=20).qp for seed in range(10)])
    cold = qpkit.solve_stacked(**arguments)
    for start in (cold, cold.x, cold.x.astype(np.float32)):
        warm = qpkit.solve_stacked(**arguments, warm_start=start)
        assert_allclose(warm.x, cold.x, atol=1e-9)
        assert warm.iterations.sum() <= cold.iterations.sum() / 2
    reversed_result = qpkit.solve_stacked(**{name: value[::-1] for name, value in arguments.items()})
    for start in (reversed_result, np.zeros(20), np.full(20, np.nan), arguments["lb"]):
        assert_allclose(qpkit.solve_stacked(**arguments, warm_start=start).x, cold.x, atol=1e-9)


def test_any_dtype_and_layout_is_accepted():
    g = np.arange(12, dtype=np.float32).reshape(3, 4).T
    G = np.broadcast_to(2 * np.eye(3, dtype=int), (4, 3, 3))
    assert_allclose(qpkit.solve_stacked(G, g).x, -g / 2)
    assert qpkit.solve_stacked(None, [1, -1], lb=0, ub=1).x.tolist() == [[0, 1]]
    empty = qpkit.solve_stacked(np.eye(3), g[:0])
    assert empty.x.shape == empty.compute_gradients(g[:0]).g.shape == (0, 3)


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("G", (2, 0, 1), 50.0, "problem 2: G is not symmetric"),
        ("G", (2, 0, 0), -1e-3, "problem 2: the problem is not convex"),
        *((name, 1, np.nan, rf"problem 1: {name}\[0.* NaN") for name in NAMES),
        ("b_upper", 3, -INF, "problem 3: b_upper"),
    ],
)
def test_invalid_entry_names_its_problem(name, index, value, message):
    arguments = generate_arguments()
    arguments[name][index] = value
    with pytest.raises(ValueError, match=message):
        qpkit.solve_stacked(**arguments)


def test_indefinite_hessian_with_a_stationary_point_is_rejected():
    with pytest.raises(qpkit.NotConvexError, match="problem 1"):
        qpkit.solve_stacked([np.eye(2), [[1, 2], [2, 1]]], [0, 0], lb=-1, ub=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"g": np.zeros((3, 12))}, "batch axes must have the same length, but have 4 for G, 3 for g"),
        ({"G": np.eye(3)}, r"G must have shape \(12, 12\) or \(batch, 12, 12\), not \(3, 3\)"),
        ({"b": None}, "A is given without b"),
        ({"C": None}, "d is given without C"),
        ({"g": 1.0}, "g must have shape"),
        ({"warm_start": np.zeros((3, 12))}, "warm_start must have 4 problems"),
    ],
)
def test_invalid_shapes_raise(changes, message):
    with pytest.raises(ValueError, match=message):
        qpkit.solve_stacked(**generate_arguments() | changes)
