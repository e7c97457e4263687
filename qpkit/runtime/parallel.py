"""Runs independent tasks on this process's thread pool, or on the joblib backend that the caller set."""

import functools
import sys
from collections.abc import Callable, Sequence

import joblib
from tqdm.auto import tqdm

from qpkit.runtime import threads

# More chunks balance the load better, but the shared data is serialised once per chunk.
_CHUNKS_PER_WORKER = 4
# With shorter steps, contention for the GIL costs more than a second thread gains.
_MIN_STEP_SECONDS = 2e-4


def _is_inside_dask_task() -> bool:
    """joblib's Dask backend has no nesting level, so only Dask can tell."""
    if (distributed := sys.modules.get("distributed")) is None:
        return False
    try:
        distributed.get_worker()
    except ValueError:
        return False
    return True


def count_joblib_workers() -> int:
    """Return how many workers of the active joblib backend to use, or 0 if it is not process-based.

    The `n_jobs` of joblib's configuration and of `threads.limit_threads` both limit the count.
    """
    backend, n_jobs = joblib.parallel.get_active_backend(prefer="threads")
    # A nested call is already inside a worker, so it does not distribute its tasks again.
    if backend.nesting_level or getattr(backend, "supports_sharedmem", False) or _is_inside_dask_task():
        return 0
    worker_count = joblib.effective_n_jobs(n_jobs or -1)
    return min(worker_count, threads.get_worker_limit() or worker_count)


def _run_on_threads[Item, Result](task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    with threads.limit_blas_to_one_thread():
        return threads.run_tasks(task, items, min_step_seconds=_MIN_STEP_SECONDS)


def _run_chunk[Item, Result](task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    with joblib.parallel_config(backend="sequential"):  # prevents nested distribution
        return _run_on_threads(task, items)


def _run_on_joblib[Item, Result](
    task: Callable[[Item], Result],
    items: Sequence[Item],
    worker_count: int,
    update_progress: Callable[[int], object],
) -> list[Result]:
    chunk_count = min(len(items), _CHUNKS_PER_WORKER * worker_count)
    chunks = [
        items[len(items) * i // chunk_count : len(items) * (i + 1) // chunk_count] for i in range(chunk_count)
    ]
    results: list[Result] = []
    backend, _ = joblib.parallel.get_active_backend()
    return_as = "generator" if backend.supports_return_generator else "list"
    pool = joblib.Parallel(n_jobs=worker_count, batch_size=1, return_as=return_as)
    for chunk_results in pool(joblib.delayed(_run_chunk)(task, chunk) for chunk in chunks):
        results += chunk_results
        update_progress(len(chunk_results))
    return results


def _run_with_progress[Item, Result](
    task: Callable[[Item], Result], update_progress: Callable[[int], object], item: Item
) -> Result:
    result = task(item)
    update_progress(1)
    return result


def run_tasks[Item, Result](
    task: Callable[[Item], Result], items: Sequence[Item], progress: str | None = None
) -> list[Result]:
    """Return `[task(item) for item in items]`, computed in parallel.

    If `progress` is given, terminals and notebooks show a progress bar with that label.
    """
    if len(items) == 1:
        return [task(items[0])]
    worker_count = count_joblib_workers()
    if not (worker_count or progress):
        return _run_on_threads(task, items)
    with (
        tqdm(total=len(items), desc=progress, disable=None if progress else True, leave=False) as bar,
        threads.limit_threads(1 if worker_count == 1 else None),  # a single worker is the calling thread
    ):
        if worker_count > 1:
            return _run_on_joblib(task, items, worker_count, bar.update)
        return _run_on_threads(functools.partial(_run_with_progress, task, bar.update), items)
