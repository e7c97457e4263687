"""Random planted QPs on every backend, counting wrong statuses, crashes and hangs.

    python -m tests.benchmarks.random_run [--count 20000] [--first 0] [--workers 2] [--list] [backend...]

`tests.support.random_problems.generate_problem(seed)` rebuilds any one of them.
"""

import argparse
import collections
import concurrent.futures
import faulthandler
import time

import qpkit
from qpkit.backends import BACKENDS, get_backend
from qpkit.runtime import threads
from tests.benchmarks import report
from tests.support import planted
from tests.support.random_problems import OUTCOMES, TIME_LIMIT, classify_result, draw_recipe, generate_problem

_BATCH_SIZE = 50


def run_batch(seeds, backends):
    """(seed, backend, outcome, remark, seconds) for each pair."""
    results = []
    with threads.limit_threads(1), threads.limit_blas_to_one_thread():
        for seed in seeds:
            truth = generate_problem(seed)
            for backend in backends:
                # A solve that ignores its time limit ends the run, and shows where it was.
                faulthandler.dump_traceback_later(10 * TIME_LIMIT, exit=True)
                start = time.perf_counter()
                results.append((seed, backend, *classify_result(truth, backend), time.perf_counter() - start))
    faulthandler.cancel_dump_traceback_later()
    return results


def _compile_backends(backends):
    """Compile first, so that the wait is neither doubled nor taken for a hang."""
    for hessian in planted.HESSIANS:
        for qp in (planted.generate_optimal(hessian=hessian).qp, planted.generate_box(hessian=hessian).qp):
            for backend in backends:
                if backend == "auto" or not get_backend(backend).refusal(qp):
                    qpkit.solve(qp, backend)


def _run_all(seeds, backends, workers):
    _compile_backends(backends)
    batches = [seeds[first : first + _BATCH_SIZE] for first in range(0, len(seeds), _BATCH_SIZE)]
    with concurrent.futures.ProcessPoolExecutor(workers) as pool:
        for results in pool.map(run_batch, batches, [backends] * len(batches)):
            yield from results


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("backends", nargs="*", default=["auto", *BACKENDS])
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--workers", type=int, default=threads.get_thread_count())
    parser.add_argument("--list", action="store_true", help="also list what named backends leave unsettled")
    options = parser.parse_args(arguments)
    counts, seconds = collections.Counter(), collections.Counter()
    seeds = range(options.first, options.first + options.count)
    for seed, backend, outcome_name, remark, time_taken in _run_all(seeds, options.backends, options.workers):
        counts[backend, outcome_name] += 1
        seconds[backend] += time_taken
        if outcome_name in OUTCOMES[3:] or (
            outcome_name == "unsettled" and (options.list or backend == "auto")
        ):
            print(f"- seed {seed} ({draw_recipe(seed)[0]}), {backend}: {outcome_name}: {remark}", flush=True)
    report.print_heading(f"{options.count} random QPs", "backend", *OUTCOMES, "settled", "time")
    for backend in options.backends:
        taken = options.count - counts[backend, "refused"]
        fraction = f"{counts[backend, 'right'] / max(taken, 1):.2%}"
        report.print_row(
            backend,
            *(counts[backend, name] for name in OUTCOMES),
            fraction,
            report.format_duration(seconds[backend]),
        )


if __name__ == "__main__":
    main()
