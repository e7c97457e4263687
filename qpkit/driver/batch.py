"""`solve_batch`: many independent problems."""

import collections
import contextlib
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from qpkit.backends.protocol import Backend
from qpkit.driver.batch_loop import ValidArrays, compute_chunk_size, solve_dense_chunk
from qpkit.driver.fast_path import get_fast_path_tolerance, is_small_and_dense
from qpkit.driver.options import build_settings, require_problem
from qpkit.driver.pipeline import solve
from qpkit.optimality.tolerance import Tolerance
from qpkit.problem import QP
from qpkit.runtime import parallel, threads
from qpkit.solution import HEADER_LENGTH, OBJECTIVE_INDEX, Solution, Status


def _solve_fast_path_chunk(problems: list[QP], tolerance: Tolerance) -> list[Solution | None]:
    """The fast path for problems of one shape, in one call that releases the GIL."""
    count = len(problems)
    row_count, n = problems[0].rows.shape
    m = problems[0].inequalities
    hessians = np.concatenate([qp.curvature for qp in problems]).reshape(count, 2, n, n)  # type: ignore[misc]
    rows = np.concatenate([qp.rows for qp in problems]).reshape(count, row_count, n)
    vectors = np.concatenate([qp.vectors for qp in problems]).reshape(count, -1)
    values = np.empty((count, HEADER_LENGTH + vectors.shape[1]))
    iterations = solve_dense_chunk(ValidArrays(hessians, rows, vectors), m, tolerance, values)
    values[:, OBJECTIVE_INDEX] += [qp.constant for qp in problems]
    optimal = Status.optimal
    upper_count = m * problems[0].is_two_sided
    return [
        Solution(optimal, "active_set", iteration_count, row, n, m, None, upper_count)
        if iteration_count >= 0
        else None
        for iteration_count, row in zip(iterations.tolist(), values)
    ]


def _solve_chunk(
    backend: str | Backend, options: dict[str, Any], tolerance: Tolerance | None, problems: list[QP]
) -> list[Solution]:
    solutions: list[Any] = [None] * len(problems)
    if tolerance and is_small_and_dense(problems[0]):
        solutions = _solve_fast_path_chunk(problems, tolerance)
    if all(solutions):
        return solutions
    is_serial = threads.get_thread_count() == 1
    with threads.limit_blas_to_one_thread() if is_serial else contextlib.nullcontext():
        return [solution or solve(qp, backend, **options) for qp, solution in zip(problems, solutions)]


def _group_indices(problems: list[QP], use_fast_path: bool) -> list[list[int]]:
    """Indices into `problems`: small dense ones of the same shape in chunks, and each other one alone."""
    indices_by_shape = collections.defaultdict(list)
    chunks = []
    for index, qp in enumerate(problems):
        if type(qp) is not QP:
            require_problem(qp)
        if use_fast_path and is_small_and_dense(qp):
            indices_by_shape[qp.rows.shape, qp.inequalities, len(qp.vectors)].append(index)
        else:
            chunks.append([index])
    for ((row_count, n), *_), indices in indices_by_shape.items():
        size = compute_chunk_size(n, row_count)
        chunks += [indices[start : start + size] for start in range(0, len(indices), size)]
    return chunks


def solve_batch(
    problems: Iterable[QP], backend: str | Backend = "auto", *, n_jobs: int | None = None, **options: Any
) -> list[Solution]:
    """Solve independent problems in parallel.

    Inside ``joblib.parallel_config(backend="dask")``, chunks of problems are sent to the cluster.

    Parameters
    ----------
    problems : iterable of QP
        The problems, which may differ in size and structure.
    backend : str or Backend, default "auto"
        As for `solve`.
    n_jobs : int, optional
        The maximum number of threads. By default all cores are used.
    **options
        The options of `solve` except `warm_start`. Each applies to every problem separately.

    Returns
    -------
    list of Solution
        One for each problem, in the same order.
    """
    problems = list(problems)
    settings = build_settings(**options)
    tolerance = None if settings.verbose else get_fast_path_tolerance(backend, settings)
    chunks = _group_indices(problems, tolerance is not None)
    task = functools.partial(_solve_chunk, backend, options, tolerance)
    with threads.limit_threads(n_jobs):
        results = (
            parallel.run_tasks(task, [[problems[k] for k in chunk] for chunk in chunks]) if chunks else []
        )
    solutions: list[Any] = [None] * len(problems)
    for indices, chunk_solutions in zip(chunks, results):
        for index, solution in zip(indices, chunk_solutions):
            solutions[index] = solution
    return solutions
