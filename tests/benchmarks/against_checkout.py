"""This checkout against another one, on a subset of each benchmark's workloads.

    python -m tests.benchmarks.against_checkout PATH [group...]

Two persistent worker processes import qpkit and svm, one from PATH and one from this checkout. Both take the
workloads from this checkout's `checkout_workloads`. After a warm-up call they alternate, and each keeps its
minimum time. A ratio is the time of PATH over the time of this checkout, so under 1x is a regression.
"""

import argparse
import contextlib
import importlib
import math
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.benchmarks import report
from tests.support.paths import ROOT

MIN_ROUNDS, MAX_ROUNDS = 2, 8
SECONDS_PER_WORKLOAD = 1.0  # rounds after MIN_ROUNDS start only within this time
SECONDS_PER_ROUND = 0.03  # a faster call is repeated within a round
MIN_THREADED_SECONDS = 0.005  # a faster call is assumed to start no thread pool


class Worker:
    """The functions that run in a worker process, and its current workload."""

    groups = None
    call = None

    @classmethod
    def import_checkout(cls, checkout):
        if checkout != ROOT:
            os.environ.pop("NUMBA_CACHE_DIR", None)  # the other checkout uses its own compilation cache
        sys.path.insert(0, str(checkout))
        for package in ("qpkit", "svm"):
            if Path(importlib.import_module(package).__file__).parents[1] != checkout:
                raise ImportError(f"{checkout} does not contain the package {package}")
        sys.path.remove(str(checkout))
        cls.groups = importlib.import_module("tests.benchmarks.checkout_workloads").GROUPS
        return {group: list(workloads) for group, workloads in cls.groups.items()}

    @classmethod
    def prepare_workload(cls, group, name):
        """Build a workload and call it once. Return the status if the result has one."""
        cls.call = cls.groups[group][name]()
        return str(getattr(cls.call(), "status", ""))

    @classmethod
    def time_workload(cls):
        return report.measure_time(cls.call, budget=SECONDS_PER_ROUND)[1]


def compare_workload(workers, group, name):
    """Print a row with each worker's minimum time, and return their ratio."""
    statuses = [worker.submit(Worker.prepare_workload, group, name).result() for worker in workers]
    times = [math.inf, math.inf]
    deadline = time.perf_counter() + SECONDS_PER_WORKLOAD
    for round_index in range(MAX_ROUNDS):
        if round_index >= MIN_ROUNDS and time.perf_counter() > deadline:
            break
        for index, worker in enumerate(workers):
            if min(times) > MIN_THREADED_SECONDS:
                report.wait_for_idle_threads()
            times[index] = min(times[index], worker.submit(Worker.time_workload).result())
    ratio = times[0] / times[1]
    note = "" if statuses[0] == statuses[1] else f" ({statuses[0]} in PATH, {statuses[1]} here)"
    report.print_row(name + note, *map(report.format_duration, times), f"{ratio:.2f}x")
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path, help="the root directory of the other checkout")
    parser.add_argument("groups", nargs="*", help="substrings of group names; the default is every group")
    options = parser.parse_args()
    ratios = {}
    with contextlib.ExitStack() as stack:
        workers = []
        for checkout in (options.path.resolve(), ROOT):
            worker = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            names_by_group = worker.submit(Worker.import_checkout, checkout).result()
            workers.append(worker)
        if not (groups := report.select_names(names_by_group, options.groups)):
            parser.error(f"no group matches; the groups are: {'; '.join(names_by_group)}")
        for group in groups:
            report.print_heading(group, "workload", "PATH", "this checkout", "ratio")
            ratios[group] = {name: compare_workload(workers, group, name) for name in names_by_group[group]}
    print("\n### The time of PATH over the time of this checkout")
    for group, group_ratios in ratios.items():
        report.print_summary(group, group_ratios)


if __name__ == "__main__":
    main()
