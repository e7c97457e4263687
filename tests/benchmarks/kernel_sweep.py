"""Kernel `fit`, batch `predict` and one-row `predict` beyond the tuned workloads, against scikit-learn.

python -m tests.benchmarks.kernel_sweep [name...]
"""

import copy
import functools
import sys

import numpy as np
import sklearn.svm
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

import svm
from tests.benchmarks import report
from tests.benchmarks.svm_data import REGRESSION_DATASETS, Split, load_dataset, load_workload

WARM_START_WORKLOADS = ("a9a", "ijcnn1", "codrna", "cadata")
APPENDED_FRACTION = 0.02
TEST_ROW_COUNT = 300


def load_classes(class_count, row_count):
    rng = np.random.default_rng(0)
    y = np.arange(row_count + TEST_ROW_COUNT) % class_count
    X = rng.standard_normal((class_count, 20))[y] + rng.standard_normal((len(y), 20))
    return Split(X[:row_count], y[:row_count], X[row_count:], y[row_count:])


def load_precomputed(name, row_count):
    X, y, X_test, y_test = load_dataset(name, row_count, TEST_ROW_COUNT)
    return Split(rbf_kernel(X), y, rbf_kernel(X_test, X), y_test)


def build_cases():
    """Return the data loader and the parameters of SVC for each case."""
    cases = {}
    for name, row_count in (("pendigits", 100), ("pendigits", 4000), ("a9a", 100), ("a9a", 2000)):
        load_rows = functools.partial(load_dataset, name, row_count, TEST_ROW_COUNT)
        for kernel in ("rbf", "poly", "sigmoid"):
            cases[f"{kernel}, {name}, {row_count}"] = load_rows, {"kernel": kernel}
        load_matrix = functools.partial(load_precomputed, name, row_count)
        cases[f"precomputed, {name}, {row_count}"] = load_matrix, {"kernel": "precomputed"}
        if name == "pendigits":
            cases[f"callable, {name}, {row_count}"] = load_rows, {"kernel": rbf_kernel}
    for class_count, row_count in ((2, 100), (100, 2000), (1000, 2000)):
        cases[f"{class_count} classes, {row_count}"] = (
            functools.partial(load_classes, class_count, row_count),
            {},
        )
    return cases


def time_calls(model, data):
    """Return the seconds of `fit`, of `predict` on the test rows, and of `predict` on one row."""
    fit = report.measure_time(lambda: model.fit(data.X, data.y), 0.2)[1]
    X_test = data.X_test[: 20 if len(model.classes_) > 100 else None]
    first_row = X_test[:1]
    return fit, *(
        report.measure_time(functools.partial(model.predict, X), 0.03)[1] for X in (X_test, first_row)
    )


def compare_cases(filters):
    cases = build_cases()
    calls = ("fit", "predict", "one row")
    ratios = {call: {} for call in calls}
    report.print_heading(
        "Kernel sweep",
        "kernel, data, rows",
        *(f"{call}: {side}" for call in calls for side in ("ours", "ratio")),
    )
    for case in report.select_names(cases, filters):
        load_data, parameters = cases[case]
        data = load_data()
        peer_times, our_times = (
            time_calls(library.SVC(**parameters), data) for library in (sklearn.svm, svm)
        )
        cells = []
        for call, peer_seconds, our_seconds in zip(calls, peer_times, our_times):
            ratios[call][case] = peer_seconds / our_seconds
            cells += [report.format_duration(our_seconds), f"{ratios[call][case]:.2f}x"]
        report.print_row(case, *cells)
    for call in calls:
        report.print_summary(call, ratios[call])


def time_warm_start(name):
    """Return the seconds of a cold fit, and of a fit that starts from the model of all but the last rows."""
    (X, y, _, _), parameters = load_workload(name)
    model = (svm.SVR if name in REGRESSION_DATASETS else svm.SVC)(**parameters)
    cold = report.measure_time(lambda: model.fit(X, y), 0.5)[1]
    row_count = round(len(y) / (1 + APPENDED_FRACTION))
    model = clone(model).set_params(warm_start=True).fit(X[:row_count], y[:row_count])
    return cold, report.measure_time(lambda: copy.copy(model).fit(X, y), 0.5)[1]


def compare_warm_starts(filters):
    report.print_heading("Warm start after 2% more rows", "Data", "cold", "warm", "ratio")
    ratios = {}
    for case in report.select_names([f"warm {name}" for name in WARM_START_WORKLOADS], filters):
        name = case.removeprefix("warm ")
        cold, warm = time_warm_start(name)
        ratios[name] = cold / warm
        report.print_row(
            name, report.format_duration(cold), report.format_duration(warm), f"{ratios[name]:.1f}x"
        )
    report.print_summary("warm start", ratios)


def main(filters=()):
    for class_count in (2, 10):  # loads the compiled code
        data = load_classes(class_count, 100)
        svm.SVC().fit(data.X, data.y).predict(data.X_test)
    compare_cases(filters)
    compare_warm_starts(filters)


if __name__ == "__main__":
    main(sys.argv[1:])
