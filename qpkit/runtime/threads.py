"""A thread pool for calls that release the GIL, and the limits on its thread count.

Using this pool and BLAS threads together oversubscribes the cores, so tasks that call BLAS run inside
`limit_blas_to_one_thread`.
"""

import contextlib
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from qpkit.runtime import clock

# The upper limit of a worker's exponential backoff, which bounds its delay once the steps become long.
_MAX_BACKOFF_SECONDS = 0.01
_MIN_ENTRIES_PER_THREAD = 200_000  # loading fewer does not repay waking a thread


class _ThreadState(threading.local):
    thread_limit: int | None = None
    worker_limit: int | None = None  # the smallest positive n_jobs, whatever the local core count
    job: _Job | None = None


class _ProcessState:
    """State shared by all threads. A forked child inherits no worker threads, so it creates a new one."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.job_queue: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self.worker_count = 0
        self.blas_limit_count = 0  # the number of active `limit_blas_to_one_thread` contexts
        self.saved_blas_threads: list[int] = []


_thread_state = _ThreadState()
_process_state = _ProcessState()


@functools.cache
def _get_controllers(user_api: str) -> list[Any]:
    import scipy.linalg  # noqa: F401  (threadpoolctl finds only libraries that are loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=user_api).lib_controllers


@functools.cache
def _count_cores() -> int:
    from joblib import cpu_count  # respects affinity masks and cgroup quotas

    return cpu_count()


def get_thread_count() -> int:
    """Return how many threads the caller may use.

    This is the core count, capped by `limit_threads`, threadpoolctl and the *_NUM_THREADS variables.
    """
    if _thread_state.thread_limit == 1:
        return 1
    limits = [_thread_state.thread_limit or _count_cores(), _count_cores()]
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        if (value := os.environ.get(name, "")).isdecimal():
            limits.append(int(value))
    blas_controllers = _get_controllers("blas")
    with _process_state.lock:
        if _process_state.blas_limit_count:
            limits += _process_state.saved_blas_threads
        else:
            limits += [controller.num_threads for controller in blas_controllers]
    limits += [controller.num_threads for controller in _get_controllers("openmp")]
    return min(filter(None, limits))


@contextlib.contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Limit the calling thread to `n_jobs` threads. As in joblib, -1 is all cores and -2 is all but one.

    None sets no limit. A nested limit cannot exceed the enclosing one.
    """
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0")
    previous_limit = _thread_state.thread_limit
    previous_worker_limit = _thread_state.worker_limit
    if n_jobs is not None:
        requested = n_jobs if n_jobs > 0 else max(_count_cores() + 1 + n_jobs, 1)
        _thread_state.thread_limit = min(requested, previous_limit or requested)
        if n_jobs > 0:
            _thread_state.worker_limit = min(n_jobs, previous_worker_limit or n_jobs)
    try:
        yield
    finally:
        _thread_state.thread_limit = previous_limit
        _thread_state.worker_limit = previous_worker_limit


def get_worker_limit() -> int | None:
    """Return the smallest positive `n_jobs` of the enclosing `limit_threads` contexts, if there is one."""
    return _thread_state.worker_limit


def _set_blas_threads(controller: Any, thread_count: int) -> None:
    controller.set_num_threads(thread_count)
    if controller.internal_api == "openblas":
        # Otherwise threadpoolctl ignores all other threads, one of which may have to restore the count.
        controller.clear_controlling_thread()


def _restore_blas_threads() -> None:
    for controller, thread_count in zip(_get_controllers("blas"), _process_state.saved_blas_threads):
        if controller.num_threads == 1:  # any other count was set by the user in the meantime
            _set_blas_threads(controller, thread_count)


@contextlib.contextmanager
def limit_blas_to_one_thread() -> Iterator[None]:
    """Limit BLAS to one thread until all overlapping contexts have exited.

    The result of `get_thread_count` does not change.
    """
    state = _process_state
    controllers = _get_controllers("blas")
    with state.lock:
        if not state.blas_limit_count:
            state.saved_blas_threads = [controller.num_threads for controller in controllers]
            for controller in controllers:
                _set_blas_threads(controller, 1)
        state.blas_limit_count += 1
    try:
        yield
    finally:
        with state.lock:
            state.blas_limit_count -= 1
            if not state.blas_limit_count and state is _process_state:  # a forked child has restored them
                _restore_blas_threads()


class _TaskCancelled(BaseException):
    """Unwinds a task whose job has already failed."""


def check_interrupt() -> None:
    """Cancel the current task after Ctrl-C or another task's exception. Long tasks call it between steps."""
    job = _thread_state.job
    while job is not None:
        if job.errors:
            raise _TaskCancelled
        job.step_count += 1
        job = job.parent


class _Job[Item, Result]:
    """One call of `run_tasks`. Threads take one item at a time, so a slow thread delays no other item."""

    def __init__(
        self,
        task: Callable[[Item], Result],
        items: list[Item],
        threads_per_task: int,
        min_step_seconds: float,
    ) -> None:
        self.task: Any = task
        self.threads_per_task = threads_per_task
        self.min_step_seconds = min_step_seconds
        self.parent = _thread_state.job
        self.start_time = clock.get_time()
        self.pending = list(enumerate(items))[::-1]
        self.step_count = 0
        self.results: list[Any] = [None] * len(items)
        self.errors: list[BaseException] = []
        self.worker_locks: list[threading.Lock] = []  # each is held while its worker runs a task

    def _run_pending(self, single_item: bool = False) -> None:
        previous_limit = _thread_state.thread_limit
        previous_job = _thread_state.job
        try:
            _thread_state.thread_limit = self.threads_per_task
            _thread_state.job = self
            while not self.errors:
                try:
                    index, item = self.pending.pop()
                except IndexError:
                    return
                self.step_count += 1
                self.results[index] = self.task(item)
                if single_item:
                    break
        except BaseException as error:
            self.errors.append(error)
        finally:
            _thread_state.thread_limit = previous_limit
            _thread_state.job = previous_job

    def _has_short_steps(self) -> bool:
        return clock.get_time() - self.start_time < self.min_step_seconds * self.step_count

    def _wait_while_steps_are_short(self) -> None:
        backoff_seconds = self.min_step_seconds
        while self.pending and not self.errors and self._has_short_steps():
            time.sleep(backoff_seconds)
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)

    def run_in_worker(self) -> None:
        self.worker_locks.append(lock := threading.Lock())
        while self.pending and not self.errors:
            self._wait_while_steps_are_short()
            with lock:
                self._run_pending(single_item=True)

    def run_in_caller(self) -> list[Result]:
        try:
            self._run_pending()
            for lock in self.worker_locks:
                with lock:
                    pass
        except BaseException as error:
            self.errors.append(error)
        if self.errors:
            raise self.errors[0]
        # An idle worker may still reference this job, which must not keep the task or its results alive.
        results, self.results = self.results, []
        self.task = None
        return results


def _run_worker(job_queue: queue.SimpleQueue[_Job]) -> None:
    while True:
        job_queue.get().run_in_worker()


def run_tasks[Item, Result](
    task: Callable[[Item], Result], items: Iterable[Item], min_step_seconds: float = 0.0
) -> list[Result]:
    """Return `[task(item) for item in items]`, using up to `get_thread_count()` threads with the caller's.

    The thread limit is divided among the concurrent tasks, for nested calls. The first exception, including
    KeyboardInterrupt, is re-raised and cancels the other tasks.

    A step is the start of a task or a call of `check_interrupt`. Workers stay idle while the mean time per
    step is below `min_step_seconds`, since such tasks would mostly contend for the GIL.
    """
    items = list(items)
    max_threads = get_thread_count() if len(items) > 1 else 1
    if max_threads == 1:
        return [task(item) for item in items]
    thread_count = min(max_threads, len(items))
    state = _process_state
    with state.lock:
        while state.worker_count < max_threads - 1:
            threading.Thread(target=_run_worker, args=(state.job_queue,), name="qpkit", daemon=True).start()
            state.worker_count += 1
    job = _Job(task, items, max_threads // thread_count, min_step_seconds)
    for _ in range(thread_count - 1):
        state.job_queue.put(job)
    return job.run_in_caller()


def divide_range[Result](task: Callable[[int, int], Result], length: int, entry_count: int) -> list[Result]:
    """Return task(start, stop) for parts of range(length), on the threads that `entry_count` loads repay."""
    count = min(entry_count // _MIN_ENTRIES_PER_THREAD, length)
    if count < 2 or (count := min(count, get_thread_count())) < 2:
        return [task(0, length)]
    return run_tasks(lambda k: task(length * k // count, length * (k + 1) // count), range(count))


def _reset_after_fork() -> None:
    global _process_state
    if _process_state.blas_limit_count:
        _restore_blas_threads()
    _process_state = _ProcessState()
    _count_cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
