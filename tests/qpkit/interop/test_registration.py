"""`register_solvers`, against the installed cvxpy and qpsolvers."""

import cvxpy as cp
import numpy as np
import pytest
import qpsolvers
from cvxpy.reductions.solvers import defines
from numpy.testing import assert_allclose
from scipy import sparse

import qpkit
from tests.support import planted
from tests.support.scripts import run_script


@pytest.fixture(autouse=True)
def _register_temporarily():
    tables = [table for module in (defines, qpsolvers.solvers) for table in vars(module).values()]
    saved = [(table, table.copy()) for table in tables if type(table) in (list, dict) and len(table) < 100]
    assert qpkit.interop.register_solvers() == qpkit.interop.register_solvers() == ["cvxpy", "qpsolvers"]
    yield
    for table, contents in saved:
        if isinstance(table, list):
            table[:] = contents
        else:
            for name in table.keys() - contents.keys():
                del table[name]


def test_cvxpy_selects_qpkit_by_name_but_not_by_default():
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.square(x - 3)), [x <= 2])
    assert problem.solve(solver="QPKIT", backend="osqp") == pytest.approx(1)
    assert problem.solver_stats.extra_stats.backend == "osqp"
    assert cp.Problem(cp.Maximize(x), [x <= 2]).solve(solver="qpkit") == pytest.approx(2)
    assert cp.installed_solvers().count("QPKIT") == 1
    problem.solve()
    assert problem.solver_stats.solver_name != "QPKIT"


@pytest.mark.parametrize("convert", [np.array, sparse.csc_matrix])
def test_qpsolvers_gets_the_planted_multipliers(convert):
    expected = planted.generate_optimal(0)
    qp = expected.qp
    problem = qpsolvers.Problem(convert(qp.G), qp.g, convert(-qp.A), -qp.b, convert(qp.C), qp.d, qp.lb, qp.ub)
    solution = qpsolvers.solve_problem(problem, solver="qpkit", initvals=np.zeros(qp.n))
    assert solution.found and solution.is_optimal(1e-7)
    assert solution.obj == pytest.approx(expected.objective - qp.constant)
    assert_allclose(solution.z, expected.lam, atol=1e-6)
    assert_allclose(solution.y, -expected.mu, atol=1e-6)
    assert_allclose(solution.z_box, expected.lam_ub - expected.lam_lb, atol=1e-6)
    assert qpsolvers.available_solvers.count("qpkit") == 1


@pytest.mark.parametrize("convert", [np.array, sparse.csc_matrix])
def test_qpsolvers_least_squares(convert):
    R, G = convert(np.eye(2)), convert(np.ones((1, 2)))
    x = qpsolvers.solve_ls(R, np.array([3.0, -1.0]), G, np.ones(1), lb=np.zeros(2), solver="qpkit")
    assert_allclose(x, [1, 0], atol=1e-7)


def test_qpsolvers_failures():
    assert qpsolvers.solve_qp(np.eye(1), np.ones(1), lb=np.ones(1), ub=np.zeros(1), solver="qpkit") is None
    with pytest.raises(qpsolvers.ProblemError, match="not convex: P"):
        qpsolvers.solve_qp(-np.eye(2), np.ones(2), solver="qpkit")


def test_unknown_table_layout_raises(monkeypatch):
    monkeypatch.delattr(defines, "SOLVER_MAP_QP")
    with pytest.raises(RuntimeError, match=r"cannot register with cvxpy .*SOLVER_MAP_QP"):
        qpkit.interop.register_solvers()


def test_absent_libraries_are_skipped():
    script = """
        import sys
        import qpkit
        sys.modules["cvxpy"] = None
        print(*qpkit.interop.register_solvers())
        sys.modules["qpsolvers"] = None
        try:
            qpkit.interop.register_solvers()
        except ModuleNotFoundError:
            print("neither")
    """
    assert run_script(script) == ["qpsolvers", "neither"]
