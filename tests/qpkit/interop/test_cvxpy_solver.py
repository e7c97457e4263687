import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest

import qpkit
from qpkit.interop import CvxpySolver

INF = np.inf


def generate_regression_data(rng):
    return rng.normal(size=(30, 8)), rng.normal(size=30), cp.Variable(8)


def build_lasso(rng):
    A, b, x = generate_regression_data(rng)
    return cp.Minimize(cp.sum_squares(A @ x - b) + 4 * cp.norm1(x)), []


def build_huber(rng):
    A, b, x = generate_regression_data(rng)
    return cp.Minimize(cp.sum(cp.huber(A @ x - b, 0.5))), [cp.sum(x) == 1]


def build_chebyshev(rng):
    A, b, x = generate_regression_data(rng)
    return cp.Minimize(cp.norm_inf(A @ x - b) + 3), [x[0] >= 0.5]


def build_nonnegative(rng):
    A, b, _ = generate_regression_data(rng)
    x = cp.Variable(8, nonneg=True)
    return cp.Minimize(cp.sum_squares(A @ x - b)), [cp.sum(x) >= 1]


def build_bounded(rng):
    A, b, _ = generate_regression_data(rng)
    x = cp.Variable(8, bounds=[np.full(8, -0.05), np.r_[np.full(7, 0.1), INF]])
    return cp.Minimize(cp.sum_squares(A @ x - b)), [x[0] == x[1] + 0.01]


def build_unconstrained(rng):
    x = cp.Variable(3)
    return cp.Minimize(cp.quad_form(x, np.eye(3) + 1) + rng.normal(size=3) @ x - 2), []


def build_portfolio(rng):
    F = rng.normal(size=(12, 3))
    w = cp.Variable(12)
    risk = cp.quad_form(w, F @ F.T + np.diag(rng.uniform(0.1, 1, 12)))
    return cp.Maximize(rng.normal(size=12) @ w - risk), [cp.sum(w) == 1, w >= 0, w <= 0.3]


def build_control(rng):
    A, B = np.array([[1, 0.2], [0, 1]]), np.array([[0.02], [0.2]])
    x, u = cp.Variable((2, 11)), cp.Variable((1, 10))
    constraints = [x[:, 0] == [3, 0], x[:, 1:] == A @ x[:, :-1] + B @ u, u <= 1, u >= -1, x[1] >= -0.9]
    return cp.Minimize(cp.sum_squares(x) + 0.1 * cp.sum_squares(u)), constraints


def build_linear_program(rng):
    x = cp.Variable(6)
    return cp.Maximize(rng.uniform(size=6) @ x), [rng.uniform(size=(9, 6)) @ x <= 1, x >= 0]


def build_svm(rng):
    A, b, w = generate_regression_data(rng)
    offset, slack = cp.Variable(), cp.Variable(30)
    margins = cp.multiply(np.sign(b), A @ w + offset) >= 1 - slack
    return cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(slack)), [margins, slack >= 0]


def build_isotonic(rng):
    x = cp.Variable(25)
    return cp.Minimize(cp.sum_squares(x - np.arange(25) / 8 - rng.normal(size=25))), [cp.diff(x) >= 0]


def build_nearest_matrix(rng):
    X = cp.Variable((3, 4))
    return cp.Minimize(cp.sum_squares(X - rng.normal(size=(3, 4)))), [cp.sum(X, axis=1) == 1, X >= 0]


def build_infeasible(rng):
    x = cp.Variable(2)
    return cp.Minimize(cp.sum_squares(x)), [x >= 1, cp.sum(x) == 1]


def build_unbounded(rng):
    x = cp.Variable(2)
    return cp.Maximize(x[1] - cp.square(x[0])), [x[1] >= x[0]]


SOLVABLE_BUILDERS = [
    build_lasso,
    build_huber,
    build_chebyshev,
    build_nonnegative,
    build_bounded,
    build_unconstrained,
    build_portfolio,
    build_control,
    build_linear_program,
]
SOLVABLE_BUILDERS += [build_svm, build_isotonic, build_nearest_matrix]


def build_and_solve(build, **options):
    problem = cp.Problem(*build(np.random.default_rng(0)))
    problem.solve(**options)
    return problem


@pytest.mark.parametrize("build", SOLVABLE_BUILDERS)
def test_cvxpy_problems_match_clarabel(build):
    actual = build_and_solve(build, solver=CvxpySolver())
    reference = build_and_solve(
        build, solver="CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12
    )
    assert actual.status == reference.status == "optimal"
    assert actual.value == pytest.approx(reference.value, rel=1e-7)
    assert actual.solution.opt_val == pytest.approx(reference.solution.opt_val, rel=1e-7)
    for actual_item, reference_item in zip(actual.variables(), reference.variables(), strict=True):
        np.testing.assert_allclose(actual_item.value, reference_item.value, atol=1e-5)
    for actual_item, reference_item in zip(actual.constraints, reference.constraints, strict=True):
        np.testing.assert_allclose(actual_item.dual_value, reference_item.dual_value, atol=1e-5)


@pytest.mark.parametrize("build", [build_infeasible, build_unbounded])
def test_cvxpy_statuses_match_clarabel(build):
    actual, reference = (
        build_and_solve(build, solver=CvxpySolver()),
        build_and_solve(build, solver="CLARABEL"),
    )
    assert (
        (actual.status, actual.value)
        == (reference.status, reference.value)
        == (build.__name__.removeprefix("build_"), INF)
    )
    assert actual.variables()[0].value is None


def test_dual_values_of_infeasible_problem_are_a_certificate():
    bound_dual, sum_dual = (
        constraint.dual_value
        for constraint in build_and_solve(build_infeasible, solver=CvxpySolver()).constraints
    )
    assert sum_dual > 0
    np.testing.assert_allclose(bound_dual, [sum_dual, sum_dual], rtol=1e-9)


class SpyBackend:
    name = "spy"

    def __init__(self, x=None):
        self.x = x

    def refusal(self, qp):
        return None

    def solve(self, qp, settings):
        self.qp, self.settings = qp, settings
        if self.x is not None:
            return qpkit.Candidate(qpkit.Status.optimal, np.full(qp.n, self.x))
        solution = qpkit.solve(qp)
        return qpkit.Candidate(
            solution.status, solution.x, solution.lam, solution.mu, solution.lam_lb, solution.lam_ub
        )


def test_variable_bounds_and_options_are_forwarded():
    spy = SpyBackend()
    problem = build_and_solve(
        build_bounded, solver=CvxpySolver(), backend=spy, max_iter=77, use_quad_obj=True
    )
    assert (len(spy.qp.b), np.isfinite(spy.qp.lb).sum(), np.isfinite(spy.qp.ub).sum()) == (0, 8, 7)
    assert spy.settings.max_iter == 77 and problem.solver_stats.extra_stats.backend == "spy"
    with pytest.raises(TypeError, match="eps_abs"):
        problem.solve(solver=CvxpySolver(), eps_abs=1e-3)


def test_parameter_update_warm_starts():
    x = cp.Variable()
    target = cp.Parameter(value=3)
    spy = SpyBackend()
    problem = cp.Problem(cp.Minimize(cp.square(x - target)), [x <= 2])
    assert problem.solve(solver=CvxpySolver(), backend=spy) == pytest.approx(1) and spy.settings.start is None
    target.value = 5
    assert problem.solve(solver=CvxpySolver(), backend=spy) == pytest.approx(9) and spy.settings.start
    problem.solve(solver=CvxpySolver(), backend=spy, warm_start=False)
    assert spy.settings.start is None


def test_limits_failures_and_cones_are_reported_to_cvxpy():
    with pytest.warns(UserWarning, match="inaccurate"):
        assert build_and_solve(build_control, solver=CvxpySolver(), max_iter=1).status == "user_limit"
    with pytest.raises(cp.SolverError):
        build_and_solve(build_control, solver=CvxpySolver(), backend=SpyBackend(x=7.0))
    with pytest.raises(cp.SolverError):
        cp.Problem(cp.Minimize(cp.norm2(cp.Variable(2) - 1))).solve(solver=CvxpySolver())


def test_imports_are_lazy_and_cvxpy_is_optional():
    script = """
import sys
import qpkit
assert not {"numba", "osqp", "cvxpy", "sklearn", "matplotlib"} & set(sys.modules)
sys.modules["cvxpy"] = None
print(qpkit.interop.solve_qp([[2.0]], [-4.0]).round(6))
qpkit.interop.CvxpySolver
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert result.stdout == "[2.]\n" and "pip install cvxpy" in result.stderr.splitlines()[-1]


def test_parameters_in_every_part_of_the_problem_are_updated():
    rng = np.random.default_rng(0)
    x = cp.Variable(5, bounds=[-2, 2])
    returns, row, limits, risk = cp.Parameter(5), cp.Parameter(5), cp.Parameter(5), cp.Parameter(nonneg=True)
    constraints = [cp.sum(x) == 1, row @ x <= 1, 3 * x >= limits, x[0] >= -0.1, x <= 0.6]
    objective = cp.Minimize(risk * cp.sum_squares(x) - returns @ x)
    problem, reference = cp.Problem(objective, constraints), cp.Problem(objective, constraints)
    generators = [
        (returns, lambda: 3 * rng.normal(size=5)),
        (limits, lambda: -rng.uniform(size=5)),
        (row, lambda: rng.normal(size=5)),
        (risk, lambda: rng.uniform(0.5, 2)),
        (row, lambda: np.eye(5)[1] * 9),  # a row that becomes a bound
        (limits, lambda: np.ones(5)),  # infeasible
        (limits, lambda: np.zeros(5)),
    ]
    for parameter, generate in generators:
        parameter.value = generate()
    for parameter, generate in 2 * generators:
        parameter.value = generate()
        reference.solve(solver="CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
        expected = [np.copy(item) for item in (x.value, *(c.dual_value for c in constraints))]
        problem.solve(solver=CvxpySolver())
        assert problem.status == reference.status
        if problem.status == "optimal":
            for actual, expected_item in zip((x.value, *(c.dual_value for c in constraints)), expected):
                np.testing.assert_allclose(actual, expected_item, atol=1e-5)


def test_changed_vectors_build_no_new_problem(monkeypatch):
    w, returns = cp.Variable(4), cp.Parameter(4, value=np.arange(4.0))
    problem = cp.Problem(cp.Maximize(returns @ w - cp.quad_form(w, np.eye(4) + 1)), [cp.sum(w) == 1, w >= 0])
    problem.solve(solver=CvxpySolver())
    monkeypatch.setattr(qpkit.QP, "__init__", None)
    monkeypatch.setattr(qpkit.QP, "replace", None)
    returns.value = np.array([9.0, 0, 0, 0])
    problem.solve(solver=CvxpySolver())
    np.testing.assert_allclose(w.value, [1, 0, 0, 0], atol=1e-9)
    np.testing.assert_allclose(problem.solver_stats.extra_stats.lam, [0, 7, 7, 7], atol=1e-9)


def test_default_options_apply_and_can_be_overridden():
    problem = build_and_solve(build_portfolio, solver=CvxpySolver(backend="osqp"))
    assert problem.solver_stats.extra_stats.backend == "osqp"
    problem.solve(solver=CvxpySolver(backend="interior_point"))
    assert problem.solver_stats.extra_stats.backend == "interior_point"
    problem.solve(solver=CvxpySolver(backend="interior_point"), backend="active_set")
    assert problem.solver_stats.extra_stats.backend == "active_set"
    with pytest.raises(TypeError, match="eps_abs"):
        CvxpySolver(eps_abs=1e-3)


def test_non_convex_problem_raises_solver_error():
    x = cp.Variable(2, bounds=[-1, 1])
    problem = cp.Problem(cp.Minimize(cp.quad_form(x, cp.psd_wrap(np.array([[1.0, 2], [2, 1]])))))
    with pytest.raises(cp.SolverError, match="not convex"):
        problem.solve(solver=CvxpySolver())


@pytest.mark.parametrize(("rhs", "status", "value"), [(1, "optimal", 3), (-1, "infeasible", INF)])
def test_problem_without_variables_is_solved(rhs, status, value):
    x = cp.Variable(0)
    problem = cp.Problem(cp.Minimize(cp.sum(x) + 3), [cp.sum(x) <= rhs])
    problem.solve(solver=CvxpySolver())
    assert (problem.status, problem.value) == (status, value)
