"""The thread pool and its limits. Limits are tested in subprocesses with a controlled environment."""

import os
import subprocess
import sys
import threading
import time

import pytest

from qpkit.runtime import threads
from tests.support.paths import ROOT

SCRIPT_IMPORTS = """
import os, threading
from threadpoolctl import threadpool_info, threadpool_limits
from qpkit.runtime.threads import get_thread_count, limit_blas_to_one_thread, limit_threads, run_tasks
"""


def run_script(script, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT_IMPORTS + script],
        env=environment | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(threads, "get_thread_count", lambda: 2)


def test_results_from_two_threads_are_in_item_order(two_threads):
    barrier = threading.Barrier(2, timeout=30)
    results = threads.run_tasks(lambda item: (barrier.wait(), item, threading.get_ident())[1:], range(6))
    assert [item for item, _ in results] == list(range(6))
    assert len({thread_id for _, thread_id in results}) == 2


def test_short_steps_run_on_the_calling_thread(two_threads):
    def run_task(_):
        time.sleep(1e-3)
        return threading.get_ident()

    assert set(threads.run_tasks(run_task, range(50), min_step_seconds=0.5)) == {threading.get_ident()}


def test_long_steps_run_concurrently(two_threads):
    barrier = threading.Barrier(2, timeout=30)
    assert sorted(threads.run_tasks(lambda _: barrier.wait(), range(2), min_step_seconds=1e-3)) == [0, 1]


def test_nested_calls_do_not_deadlock(two_threads):
    assert threads.run_tasks(lambda n: sum(threads.run_tasks(abs, range(n))), range(5)) == [0, 0, 1, 3, 6]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_exception_in_the_caller_cancels_the_other_tasks(two_threads, error):
    barrier = threading.Barrier(2, timeout=30)
    worker_exited = threading.Event()
    caller_id = threading.get_ident()

    def run_task(_):
        barrier.wait()
        if threading.get_ident() == caller_id:
            raise error
        try:
            for _ in range(60_000):
                threads.check_interrupt()
                time.sleep(0.001)
        finally:
            worker_exited.set()

    with pytest.raises(error):
        threads.run_tasks(run_task, range(9))
    assert worker_exited.wait(30)


def test_limits_are_applied_and_restored():
    script = """
def get_blas_threads():
    return sorted({library["num_threads"] for library in threadpool_info()})

core_count = get_thread_count()
initial_blas_threads = get_blas_threads()
with threadpool_limits(1):
    assert get_thread_count() == 1
with limit_threads(1), limit_threads(-1):
    assert get_thread_count() == 1
    other_thread = threading.Thread(target=lambda: print(get_thread_count() == core_count))
    other_thread.start()
    other_thread.join()
with limit_threads(-2):
    assert get_thread_count() == max(core_count - 1, 1)
assert run_tasks(lambda _: get_thread_count(), range(core_count)) == [1] * core_count

first, second = limit_blas_to_one_thread(), limit_blas_to_one_thread()
first.__enter__()
second.__enter__()
first.__exit__(None, None, None)
assert get_blas_threads() == [1] and get_thread_count() == core_count
second.__exit__(None, None, None)
assert get_blas_threads() == initial_blas_threads and get_thread_count() == core_count
"""
    assert run_script(script) == ["True"]


def test_zero_n_jobs_is_rejected():
    with pytest.raises(ValueError, match="n_jobs"), threads.limit_threads(0):
        pass


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"])
def test_environment_variable_limits_the_thread_count(variable):
    assert run_script("print(get_thread_count())", **{variable: "1"}) == ["1"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_starts_its_own_workers():
    script = """
barrier = threading.Barrier(get_thread_count(), timeout=30)

def synchronise_threads():
    run_tasks(lambda _: barrier.wait(), range(barrier.parties))

synchronise_threads()
with limit_blas_to_one_thread():
    if not (pid := os.fork()):
        synchronise_threads()
        os._exit(7)
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""
    assert run_script(script) == ["7"]


def test_blas_threads_are_restored_by_another_thread_than_the_one_that_limited_them():
    script = """
get_thread_count()
initial_info = threadpool_info()
first, second = limit_blas_to_one_thread(), limit_blas_to_one_thread()
first.__enter__()
second.__enter__()
first.__exit__(None, None, None)
other_thread = threading.Thread(target=second.__exit__, args=(None, None, None))
other_thread.start()
other_thread.join()
print(threadpool_info() == initial_info)
"""
    assert run_script(script) == ["True"]


@pytest.mark.parametrize(("length", "entry_count"), [(0, 0), (1, 10**9), (7, 7), (7, 10**9)])
def test_divided_range_covers_each_index_once(length, entry_count):
    parts = threads.divide_range(range, length, entry_count)
    assert [index for part in parts for index in part] == list(range(length))
