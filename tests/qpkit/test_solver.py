"""`Solver`."""

import copy
import pickle

import numpy as np
import pytest
from scipy import sparse

import qpkit
from tests.support import control_loops, planted
from tests.support.dense_problems import generate_box, generate_general
from tests.support.small_problems import TWO_ROWS


def draw_updates(rng, qp):
    """One update of each kind, all of which leave the origin feasible."""
    n, m = qp.n, qp.inequalities
    F = sparse.random_array((n, n), density=3 / n, rng=rng)
    return [
        {"g": 3 * rng.standard_normal(n)},
        {"g": qp.g + 0.01, "b": -rng.uniform(0, 2, m)},
        {"lb": -rng.uniform(0, 1, n), "ub": 1},
        {"lb": None},
        {"lb": np.where(rng.random(n) < 0.2, 0.0, -1.0), "ub": np.where(rng.random(n) < 0.5, 0.0, np.inf)},
        {"G": F @ F.T + sparse.eye_array(n)},
        {"G": (F @ F.T).toarray() + np.eye(n), "constant": 4.0},
        {"A": rng.standard_normal((m, n))},
        {"A": sparse.vstack([sparse.csr_array(qp.A), F.tocsr()[:2]]), "b": np.append(qp.b, [-0.1, -0.1])},
        {"C": rng.standard_normal((2, n)), "d": np.zeros(2)},
        {"C": None},
        {"G": (F @ F.T).toarray() + np.eye(n), "A": rng.standard_normal((m, n))},
    ]


@pytest.mark.parametrize("backend", ["auto", "active_set", "interior_point", "osqp"])
@pytest.mark.parametrize("seed", range(3))
def test_updates_give_the_answers_of_fresh_problems(backend, seed):
    rng = np.random.default_rng(seed)
    parts = generate_box(12, seed) | {"A": rng.standard_normal((9, 12)), "b": -np.ones(9)}
    solver, kept = qpkit.Solver(qpkit.QP(**parts), backend), []
    for _ in range(40):
        change = rng.choice(draw_updates(rng, solver.qp))
        solver.update(**change)
        parts |= change | ({"d": None} if change.get("C", 0) is None else {})
        kept.append((solver.solve(), qpkit.solve(qpkit.QP(**parts), "active_set")))
    for solution, fresh in kept:  # compared only now, since a later solve must not change an earlier result
        assert solution.status == "optimal" and solution.objective == pytest.approx(fresh.objective, abs=1e-7)
        np.testing.assert_allclose(solution.x, fresh.x, atol=1e-6)


@pytest.mark.parametrize("n", [30, 420])
def test_a_solver_starts_from_its_last_answer(n):
    parts = generate_general(n)
    solver = qpkit.Solver(qpkit.QP(**parts))
    cold = solver.solve()
    solver.update(g=parts["g"] + 1e-7)
    assert solver.solve().iterations == 1 < cold.iterations
    solver.update(A=np.vstack((parts["A"], np.ones(n))), b=np.append(parts["b"], -1e3))
    assert solver.solve().iterations == 1
    assert solver.solve(warm_start=np.zeros(n)).iterations > 1


@pytest.mark.parametrize(
    "change",
    [
        {"g": np.ones(3)},
        {"g": np.zeros(2), "b": np.array([np.nan, 0])},
        {"lb": np.empty(0)},
        {"g": np.zeros(2), "G": -np.eye(2)},
        {"A": np.ones((3, 2))},
        {"d": np.ones(1)},
        {"q": np.ones(2)},
    ],
    ids=str,
)
def test_a_bad_update_changes_nothing(change):
    solver = qpkit.Solver(qpkit.QP(**TWO_ROWS | {"g": [0, 0]}))
    solver.update(g=np.array(TWO_ROWS["g"]))
    with pytest.raises(ValueError):
        solver.update(**change)
    assert solver.solve().x == pytest.approx([1, 2]) and solver.qp.g.tolist() == TWO_ROWS["g"]


def test_a_solver_recovers_from_an_infeasible_problem():
    solver = qpkit.Solver(qpkit.QP(**TWO_ROWS))
    for lb, ub, status in [
        (-9, 0, "infeasible"),
        (-9, 9, "optimal"),
        (1, 0, "infeasible"),
        (0, 9, "optimal"),
    ]:
        solver.update(lb=np.full(2, lb, float), ub=np.full(2, ub, float))
        assert solver.solve().status == status


@pytest.mark.parametrize("copy_solver", [copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copied_solver_takes_updates_of_its_own(copy_solver):
    solver = qpkit.Solver(qpkit.QP(np.eye(2), [-9, -9], ub=1))
    solver.solve()
    duplicate = copy_solver(solver)
    for each, upper_bound in ((duplicate, 2.0), (solver, 3.0)):
        each.update(ub=np.full(2, upper_bound))
        each.update(g=np.full(2, -8.0))
    assert np.allclose(duplicate.solve().x, 2) and np.allclose(solver.solve().x, 3)


@pytest.mark.parametrize("backend", ["auto", "active_set", "interior_point"])
@pytest.mark.parametrize("is_copied", [False, True])
def test_a_warm_started_solver_takes_a_new_row_count(is_copied, backend):
    qp = qpkit.QP(**TWO_ROWS)
    solver = qpkit.Solver(qp, backend, warm_start=qpkit.solve(qp))
    solver = copy.deepcopy(solver) if is_copied else solver
    solver.update(A=np.vstack((qp.A, [1, 0])), b=np.append(qp.b, 4))
    assert solver.solve().x == pytest.approx([4, 0.5])
    solver.update(A=qp.A[:1], b=qp.b[:1])
    assert solver.solve().x == pytest.approx([1, 2])


@pytest.mark.parametrize("backend", ["auto", "interior_point"])
def test_writing_into_a_solution_does_not_affect_the_solver(backend):
    solver = qpkit.Solver(qpkit.QP(**TWO_ROWS), backend)
    for change in ({}, {"G": sparse.csr_array(TWO_ROWS["G"])}, {}):
        solution = solver.solve()
        assert solution.x == pytest.approx([1, 2])
        solution.x[:] = solution.lam[:] = np.nan
        solver.update(**change)
        assert copy.copy(solver).solve().x == pytest.approx([1, 2])


def test_a_state_that_decays_to_zero_is_solved_at_every_step():
    arguments, updates = control_loops.build_condensed_mpc(5, is_soft=False, step_count=1)
    solver = qpkit.Solver(qpkit.QP(**arguments))
    for exponent in range(0, -330, -1):
        solver.update(g=updates[0]["g"] * 10.0**exponent)
        solution = solver.solve()
        assert (solution.status, solution.gradient) == ("optimal", None)  # the fast path leaves it out


def test_updates_of_upper_sides():
    solver = qpkit.Solver(qpkit.QP(np.eye(1), [-9.0], [[1.0]], [0.0]))
    for b_upper, expected in ((5, 5), (3, 3), (np.inf, 9), (-1, None), (2, 2)):
        solver.update(b_upper=np.array([b_upper], float))
        solution = solver.solve()
        assert solver.qp.b_upper == [b_upper]
        if expected is None:
            assert solution.status == "infeasible"
        else:
            assert (*solution.x, *solution.lam_upper) == pytest.approx((expected, 9 - expected))
    with pytest.raises(ValueError, match="b_upper"):
        solver.update(b_upper=np.array([np.nan]))
    solver.update(b=np.array([4.0]))
    assert solver.solve().status == "infeasible"


LOOPS = {
    "condensed, hard": lambda: control_loops.build_condensed_mpc(10, is_soft=False, step_count=8),
    "condensed, soft": lambda: control_loops.build_condensed_mpc(20, is_soft=True, step_count=8),
    "sparse, hard": lambda: control_loops.build_sparse_mpc(20, is_soft=False, step_count=8),
    "sparse, soft": lambda: control_loops.build_sparse_mpc(5, is_soft=True, step_count=8),
    "inverse kinematics": lambda: control_loops.build_inverse_kinematics(35, 24, 1e-12, step_count=30),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_control_loop_stays_on_one_backend(name):
    arguments, updates = LOOPS[name]()
    solver = qpkit.Solver(qpkit.QP(**arguments))
    attempts = set()
    for update in updates:
        solver.update(**update)
        solution = solver.solve()
        expected = qpkit.solve(qpkit.QP(**arguments | update), "interior_point")
        assert solution.objective == pytest.approx(expected.objective, rel=1e-6)
        attempts |= {attempt[:2] for attempt in solution.attempts}
    assert attempts == {(solution.backend, "optimal")}


@pytest.mark.parametrize("name", ["condensed, soft", "sparse, soft"])
@pytest.mark.parametrize("limit", [{"max_iter": 3}, {"time_limit": 0}], ids=str)
def test_a_limit_applies_to_one_call(limit, name):
    qp = qpkit.QP(**LOOPS[name]()[0])
    solver = qpkit.Solver(qp)
    stopped = solver.solve(**limit)
    assert stopped.status in limit and stopped.iterations <= 3
    assert (qp.lb <= stopped.x).all() and (stopped.x <= qp.ub).all()
    assert solver.solve().status == "optimal"


def test_limited_calls_continue_where_the_last_one_stopped():
    solver = qpkit.Solver(qpkit.QP(**LOOPS["condensed, soft"]()[0]), max_iter=20)
    statuses = [solver.solve().status for _ in range(30)]
    assert (statuses[0], statuses[-1]) == ("max_iter", "optimal")


@pytest.mark.parametrize("limit", [{"max_iter": -1}, {"max_iter": 1.5}, {"time_limit": np.nan}], ids=str)
def test_an_invalid_limit_is_refused(limit):
    with pytest.raises(ValueError, match=min(limit)):
        qpkit.Solver(qpkit.QP(**TWO_ROWS)).solve(**limit)


def draw_sparse_problem(seed, **options):
    return planted.generate_optimal(seed, n=40, equalities=20, hessian="sparse", **options)


@pytest.mark.parametrize("options", [{}, {"rank": 10}, {"rank": 0}, {"row_units": 1e3}], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_a_condensed_problem_gives_the_planted_multipliers(seed, options):
    expected = draw_sparse_problem(seed, **options)
    qp = expected.qp
    solver = qpkit.Solver(qp.replace(g=0 * qp.g, d=1.01 * qp.d, b_upper=qp.A @ expected.x + 1))
    solver.solve()
    solver.update(g=qp.g, d=qp.d)
    solution = solver.solve()
    expected.check(solution)
    assert solution.backend == "active_set"
    assert solver.solve(warm_start=solution).iterations <= 3 + solution.iterations // 2


def test_a_condensed_solver_takes_what_its_elimination_did_not_expect():
    solver = qpkit.Solver(qpkit.QP(sparse.eye_array(2), [0.0, 0.0], C=sparse.csr_array([[1.0, 1.0]]), d=2.0))
    assert solver.solve().x == pytest.approx([1, 1])
    for ub, expected in (([0.5, np.inf], [0.5, 1.5]), ([np.inf, 0.5], [1.5, 0.5]), ([0.0, 0.0], None)):
        solver.update(ub=np.array(ub))
        solution = solver.solve()
        assert solution.x == pytest.approx(expected) if expected else solution.status == "infeasible"
    solver.update(C=sparse.csr_array([[1.0, 1.0], [2.0, 2.0]]), d=[4, 8], ub=None)
    assert solver.solve().x == pytest.approx([2, 2])


def test_dependent_equalities_are_solved_without_condensing():
    expected = draw_sparse_problem(0, dependent=True)
    expected.check(qpkit.Solver(expected.qp).solve())


def test_the_problem_reflects_updates_of_dense_matrices():
    solver = qpkit.Solver(qpkit.QP(np.eye(1), [-9.0], [[1.0]], [0.0], b_upper=[4.0], constant=1.0))
    solver.update(G=np.array([[2.0]]), A=np.array([[4.0]]))
    solver.update(b_upper=np.array([8.0]))
    with pytest.raises(qpkit.NotConvexError):
        solver.update(G=-np.eye(1), g=np.zeros(1))
    assert solver.solve().objective == pytest.approx(4 - 18 + 1)
    qp = solver.qp
    assert (qp.G, qp.g, qp.A, qp.b_upper, qp.constant) == (2, -9, 4, 8, 1)
