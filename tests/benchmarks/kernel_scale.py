"""Time and peak memory of `SVC.fit` on all of mnist and on a million generated rows.

    python -m tests.benchmarks.kernel_scale [mnist | generated] [--rows N]

Each fit runs in a new process, so the peak covers only the interpreter, the data and that fit.
"""

import argparse
import multiprocessing
import resource
import time

import numpy as np

import svm
from tests.benchmarks import report
from tests.benchmarks.svm_data import load_dataset


def generate_data(row_count, seed):
    """Return 20 Gaussian features, and labels with a quadratic boundary and 5% label noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, 20))
    y = X[:, 0] * X[:, 1] + X[:, 2] ** 2 + X[:, 3:8].sum(axis=1) > 1
    return X, y ^ (rng.random(row_count) < 0.05)


def _get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def measure_fit(name, row_count):
    if name == "mnist":
        X, y = load_dataset("mnist", row_count, test_rows=0)[:2]
        model = svm.SVC(C=10, gamma=0.02)
    else:
        X, y = generate_data(row_count or 10**6, 0)
        model = svm.SVC()
    model.fit(X[:3000], y[:3000])  # loads the compiled code
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    peak = _get_peak_megabytes()
    accuracy = "-" if name == "mnist" else f"{model.score(*generate_data(10_000, 1)):.1%}"
    sizes = f"{len(y)} x {X.shape[1]}", len(model.support_), f"{X.nbytes / 1e6:.0f} MB", f"{peak:.0f} MB"
    return name, *sizes, report.format_duration(seconds), accuracy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    report.print_heading(
        "Kernel SVM: scale",
        "Data",
        "shape",
        "support vectors",
        "data",
        "peak memory",
        "fit",
        "test accuracy",
    )
    for name in report.select_names(["mnist", "generated"], options.names):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            report.print_row(*pool.apply(measure_fit, (name, options.rows)))


if __name__ == "__main__":
    main()
