"""Solves in threads and worker processes, their effect on process state, and memory limits."""

import concurrent.futures
import multiprocessing

import numpy as np
import pytest
from sklearn.datasets import load_iris

import qpkit
import svm
from tests.support import planted
from tests.support.scripts import linux_only, run_script


def run_workload(seed):
    """Run two QP backends and a kernel fit, and return their concatenated results."""
    X, y = load_iris(return_X_y=True)
    results = [
        qpkit.solve(planted.generate_optimal(seed, n=20).qp, "active_set").x,
        qpkit.solve(planted.generate_optimal(seed, n=200, hessian="sparse").qp, "interior_point").x,
        svm.SVC(C=1 + seed).fit(X, y).decision_function(X).ravel(),
    ]
    return np.concatenate(results)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("worker_type", ["threads", pytest.param("fork", marks=linux_only), "spawn"])
def test_workers_match_serial_results(worker_type):
    expected = list(map(run_workload, range(6)))
    if worker_type == "threads":
        pool = concurrent.futures.ThreadPoolExecutor(3)
    else:
        pool = concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context(worker_type))
    with pool:
        np.testing.assert_allclose(list(pool.map(run_workload, range(6), timeout=300)), expected, atol=1e-9)


def test_second_process_compiles_nothing_and_keeps_its_global_state():
    run_workload(0)
    code = """
        import signal, warnings
        import numba.core.event, scipy.linalg, threadpoolctl
        from tests.qpkit.runtime.test_environments import run_workload

        def get_state():
            threads = {info["filepath"]: info["num_threads"] for info in threadpoolctl.threadpool_info()}
            return threads, signal.getsignal(signal.SIGINT), list(warnings.filters)

        initial_state = get_state()
        with numba.core.event.install_recorder("numba:compile") as compilations:
            run_workload(0)
        print(len(compilations.buffer), get_state() == initial_state)
    """
    assert run_script(code) == ["0", "True"]


def test_importing_qpkit_imports_no_slow_dependency():
    code = "import sys, qpkit; print(*{'numba', 'osqp', 'cvxpy', 'sklearn'} & {*sys.modules}, 'end')"
    assert run_script(code) == ["end"]


@linux_only
def test_sigint_raises_keyboard_interrupt_after_concurrent_osqp_solves():
    code = """
        import concurrent.futures, os, signal, time
        import qpkit
        from tests.support import planted

        problems = [planted.generate_optimal(seed, n=60).qp for seed in range(8)]
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            print(*{solution.status for solution in pool.map(lambda qp: qpkit.solve(qp, "osqp"), problems)})
        try:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(10)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_script(code) == ["optimal", "interrupted"]


@linux_only
def test_backend_refuses_a_problem_that_exceeds_the_memory_limit():
    code = """
        import resource
        import numpy as np, qpkit
        from scipy import sparse

        qp = qpkit.QP(sparse.eye_array(20_000), -np.ones(20_000), ub=0.5)
        qpkit.solve(qp)
        used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 10**9,) * 2)
        try:
            qpkit.solve(qp, "active_set")
        except qpkit.UnsupportedProblemError as error:
            print(error, qpkit.solve(qp).status)
    """
    output = " ".join(run_script(code))
    assert "20000 variables" in output and " GB " in output and "interior_point" in output
    assert output.endswith("optimal")
