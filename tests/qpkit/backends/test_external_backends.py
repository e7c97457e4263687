"""Tests specific to `osqp` and `cvxpy`. test_all_backends.py has those common to all backends."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import qpkit
from qpkit.backends.cvxpy import Cvxpy
from tests.support import planted
from tests.support.scripts import run_script

parametrize_backend = pytest.mark.parametrize("backend", ["osqp", "cvxpy"])


@parametrize_backend
@pytest.mark.filterwarnings("error")
def test_no_output_or_warning_for_any_status(backend, capfd):
    for expected in (
        planted.generate_optimal(0),
        planted.generate_infeasible(0),
        planted.generate_unbounded(0),
    ):
        expected.check(qpkit.solve(expected.qp, backend))
    qpkit.solve(planted.generate_optimal(0).qp, backend, max_iter=1)
    assert capfd.readouterr() == ("", "")


@parametrize_backend
def test_limit_returns_an_iterate_with_its_residuals(backend):
    qp = planted.generate_optimal(0, n=30).qp
    stopped = qpkit.solve(qp, backend, max_iter=2)
    assert (stopped.status, stopped.iterations) == ("max_iter", 2) and 1 < stopped.excess < np.inf
    x = stopped.x
    violations = np.concatenate((qp.b - qp.A @ x, np.abs(qp.C @ x - qp.d), qp.lb - x, x - qp.ub))
    assert stopped.kkt.primal == pytest.approx(violations.max())
    assert qpkit.solve(qp, backend, time_limit=0).status == "time_limit"


@parametrize_backend
def test_active_bounds_hold_exactly(backend):
    expected = planted.generate_box(0)
    x = qpkit.solve(expected.qp, backend).x
    is_active = expected.lam_lb > 0
    assert_array_equal(x[is_active], expected.qp.lb[is_active])


@parametrize_backend
def test_hessian_indefinite_by_rounding_is_accepted(backend, capfd):
    qp = qpkit.QP([[1, 1], [1, 1 - 5e-6]], [0, 1], C=[[1, 1]], d=[1], lb=0)
    assert qpkit.solve(qp, backend).x == pytest.approx([1, 0])
    assert capfd.readouterr() == ("", "")


@parametrize_backend
def test_verbose_does_not_change_the_result(backend):
    qp = planted.generate_optimal(0, n=30).qp
    expected = qpkit.solve(qp, backend)
    solution = qpkit.solve(qp, backend, verbose=True)
    assert (solution.status, solution.iterations) == ("optimal", expected.iterations)
    assert_array_equal(solution.x, expected.x)


@pytest.mark.parametrize("hessian", ["dense", "low_rank"])
def test_osqp_warm_start_reduces_iterations(hessian):
    expected = planted.generate_optimal(0, n=40, hessian=hessian, condition=1e3)
    cold = qpkit.solve(expected.qp, "osqp")
    warm = qpkit.solve(expected.qp, "osqp", warm_start=cold)
    expected.check(warm)
    assert warm.iterations <= 25 < cold.iterations


@pytest.mark.parametrize("solver", ["scs", "highs"])
def test_cvxpy_accepts_other_solvers(solver):
    for expected in (planted.generate_optimal(0), planted.generate_infeasible(0)):
        expected.check(qpkit.solve(expected.qp, Cvxpy(solver)))


@parametrize_backend
def test_concurrent_solves_equal_sequential_solves(backend):
    problems = [planted.generate_optimal(seed, n=30).qp for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for qp, solution in zip(problems, pool.map(lambda qp: qpkit.solve(qp, backend), problems)):
            assert_array_equal(solution.x, qpkit.solve(qp, backend).x)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigint_during_osqp_reaches_the_main_thread():
    """The script signals itself while two threads are mostly inside OSQP, and again after they end."""
    script = """
        import os, signal, threading, time
        import qpkit
        from tests.support import planted

        qp = planted.generate_optimal(0, n=150, rank=0).qp
        done = threading.Event()
        qpkit.solve(qp, "osqp", max_iter=1)

        def solve_repeatedly():
            while not done.is_set():
                qpkit.solve(qp, "osqp", max_iter=300)

        def is_sigint_delivered():
            try:
                os.kill(os.getpid(), signal.SIGINT)
                for _ in range(2000):
                    time.sleep(0.01)
            except KeyboardInterrupt:
                return True

        workers = [threading.Thread(target=solve_repeatedly, daemon=True) for _ in range(2)]
        for worker in workers:
            worker.start()
        deliveries = [time.sleep(0.03) or is_sigint_delivered() for _ in range(10)]
        done.set()
        for worker in workers:
            worker.join()
        assert all(deliveries) and is_sigint_delivered()
    """
    run_script(script)
