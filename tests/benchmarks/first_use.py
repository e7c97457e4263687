"""Installation and first use: the README's first command, first calls, start-up and the shipped code's speed.

    python -m tests.benchmarks.first_use ["first calls" | "start-up" | "native"...]

Every run first installs a clone of HEAD, with empty caches of compiled code.
"""

import contextlib
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from tests.benchmarks import report
from tests.benchmarks.against_checkout import Worker, compare_workload
from tests.support.paths import ROOT

FIRST_CALLS_SCRIPT = """
import time
import numpy as np
from scipy import sparse
from sklearn.datasets import load_digits
from qpkit import QP, solve
from svm import SVC, LinearSVC

X, y = load_digits(return_X_y=True)
n = 2000
G = sparse.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(n, n))
A = sparse.diags_array([1.0, 1.0], offsets=[0, 2], shape=(n - 2, n))
for name, call in {
    "sparse QP": lambda: solve(QP(G, np.sin(np.arange(n)), A, 0.5)),
    "small dense QP": lambda: solve(QP([[2, 1], [1, 3]], [-3, -5], [[1, 2]], [5])),
    "SVC, ten classes": lambda: SVC().fit(X, y),
    "LinearSVC": lambda: LinearSVC().fit(X / 16, y),
}.items():
    start = time.perf_counter()
    call()
    print(name, time.perf_counter() - start, sep="|")
"""
SMALL_FILE_SCRIPT = (
    "import qpkit; qpkit.write_qps(qpkit.QP([[2, 1], [1, 3]], [-3, -5], [[1, 2]], [5]), 'small.qps')"
)
START_UP_ROUNDS = 7
NATIVE_WORKLOADS = {
    "dense, small": ["general-10", "box-20"],
    "dense, large": ["general-100", "general-500", "box-1000"],
    "Maros-Meszaros, under 10 ms": ["QAFIRO", "QBRANDY"],
    "Maros-Meszaros, over 10 ms": ["CONT-100", "CVXQP1_M", "Q25FV47", "QSHIP08L"],
    "kernel fit": ["a9a", "letter", "cadata"],
    "kernel predict": ["a9a", "letter"],
}


def run_command(command, directory, **variables):
    """Run `command` away from this checkout and its caches. Return its output, wall time and CPU time."""
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "NUMBA_CACHE_DIR")
    }
    start, start_times = time.perf_counter(), os.times()
    output = subprocess.check_output(command, cwd=directory, env=environment | variables, text=True)
    return output, time.perf_counter() - start, sum(os.times()[2:4]) - sum(start_times[2:4])


def measure_installation(directory):
    """Run the README's first command in a clone, and return the virtual environment that it creates."""
    run_command(["git", "clone", "--quiet", ROOT, "clone"], directory)
    command = re.search(r"```sh\n(.*)", (ROOT / "README.md").read_text(encoding="utf-8"))[1]
    _, *seconds = run_command(["bash", "-c", command], directory / "clone")
    report.print_heading("Installation", "command", "wall time", "CPU time")
    report.print_row("the README's first command", *map(report.format_duration, seconds))
    return directory / "clone" / ".venv"


def measure_first_calls(environment, directory):
    output, *_ = run_command([environment / "bin/python", "-c", FIRST_CALLS_SCRIPT], directory)
    times = {name: float(seconds) for name, seconds in (line.split("|") for line in output.splitlines())}
    report.print_heading("First calls in one process, after imports", "call", "time")
    for name, seconds in times.items():
        report.print_row(name, report.format_duration(seconds))
    print(f"\nThe four calls together: {report.format_duration(sum(times.values()))}")


def measure_start_up(environment, directory):
    run_command([environment / "bin/python", "-c", SMALL_FILE_SCRIPT], directory)
    commands = {
        "import numba, scipy.sparse": [environment / "bin/python", "-c", "import numba, scipy.sparse"],
        "qpkit solve small.qps": [environment / "bin/qpkit", "solve", "small.qps"],
    }
    rounds = [
        [run_command(command, directory)[1] for command in commands.values()] for _ in range(START_UP_ROUNDS)
    ]
    times = [min(column) for column in zip(*rounds)]
    report.print_heading("A whole process", "command", "time")
    for name, seconds in zip(commands, times):
        report.print_row(name, report.format_duration(seconds))
    print(f"\n`qpkit solve` over the imports: {times[1] / times[0]:.2f}x")


def compare_with_native(environment, directory):
    """Compile everything for this processor model on one core, and time it against the shipped code."""
    import llvmlite.binding

    native = {
        "NUMBA_CPU_NAME": llvmlite.binding.get_host_cpu_name(),
        "NUMBA_CACHE_DIR": str(directory / "native"),
    }
    warmup = [sys.executable, "-m", "svm", "warmup"]
    cold, warm = (run_command(warmup, ROOT, OPENBLAS_NUM_THREADS="1", **native)[2] for _ in range(2))
    report.print_heading("`svm warmup`, CPU time", "empty cache", "full cache", "compilation")
    report.print_row(*map(report.format_duration, (cold, warm, cold - warm)))
    [site_packages] = environment.resolve().glob("lib/*/site-packages")
    with contextlib.ExitStack() as stack:
        workers = []
        for checkout, variables in ((ROOT, native), (site_packages, {})):
            with mock.patch.dict(os.environ, variables):
                workers.append(
                    stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
                )
                workers[-1].submit(Worker.import_checkout, checkout).result()
        report.print_heading("Shipped code against native code", "workload", "native", "shipped", "ratio")
        ratios = {
            f"{group}: {name}": compare_workload(workers, group, name)
            for group, names in NATIVE_WORKLOADS.items()
            for name in names
        }
    report.print_summary("Native time over shipped time", ratios)


def main(filters=()):
    parts = {"first calls": measure_first_calls, "start-up": measure_start_up, "native": compare_with_native}
    with tempfile.TemporaryDirectory() as directory:
        environment = measure_installation(Path(directory))
        for name in report.select_names(parts, filters):
            parts[name](environment, Path(directory))


if __name__ == "__main__":
    main(sys.argv[1:])
