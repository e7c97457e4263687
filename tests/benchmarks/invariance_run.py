"""Random QPs after a change of units, origin or context, counting wrong and inconclusive results.

    python -m tests.benchmarks.invariance_run [--count 20000] [--first 0] [backend or Solver...]

`tests.support.invariance.draw_cases(seed)` rebuilds any one of them.
"""

import argparse
import collections
import concurrent.futures
import functools

import qpkit
from qpkit.runtime import threads
from tests.benchmarks import report
from tests.support import invariance

OUTCOMES = ("right", "unsettled", "wrong")


def classify_seed(method, seed):
    original, case = invariance.draw_cases(seed)
    with threads.limit_threads(1), threads.limit_blas_to_one_thread():
        if method == "Solver":
            return case.classify(invariance.solve_after_update(original, case))
        return case.classify(qpkit.solve(case.build_problem(), method))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "methods", nargs="*", default=["auto", "Solver", "active_set", "interior_point", "osqp", "cvxpy"]
    )
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    report.print_heading(f"{options.count} transformed QPs", "method", *OUTCOMES, "first seeds not right")
    with concurrent.futures.ProcessPoolExecutor(threads.get_thread_count()) as pool:
        for method in options.methods:
            outcomes = list(pool.map(functools.partial(classify_seed, method), seeds, chunksize=50))
            counts = collections.Counter(outcomes)
            failures = [
                seed for name in OUTCOMES[:0:-1] for seed, outcome in zip(seeds, outcomes) if outcome == name
            ]
            report.print_row(method, *(counts[name] for name in OUTCOMES), " ".join(map(str, failures[:8])))


if __name__ == "__main__":
    main()
