"""Linear SVMs compared with LIBSVM and LIBLINEAR: python -m tests.benchmarks.linear_svm [filter...]

A filter is part of a row's name, such as "a9a", "SVC(linear)" or "l1".
"""

import functools
import math
import sys
import warnings

import numpy as np
import sklearn.svm
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import svm
from tests.benchmarks import report
from tests.benchmarks.svm_data import REGRESSION_DATASETS, load_dataset
from tests.support.linear_objective import compute_primal_objective

ROW_COUNTS = {"a9a": 26000, "codrna": 48000, "w8a": 40000, "news20": 14000, "cadata": 16000, "bike": 14000}
ACCURACY = 1e-4
APPENDED_FRACTION = 0.02
TOLERANCES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
ITERATION_LIMITS = (300, 1000, 10_000, 100_000)
TIMEOUT_FACTOR = 5  # LIBLINEAR times out once a fit takes this multiple of svm's time


@functools.cache
def load_data(name):
    return load_dataset(name, ROW_COUNTS[name])[:2]


def compute_dual_objective(model, X):
    """Return LIBSVM's dual objective, summed over the pairs of classes."""
    coef = model.coef_
    squared_norm = coef.multiply(coef).sum() if sparse.issparse(coef) else (coef * coef).sum()
    return abs(model.dual_coef_).sum() - squared_norm / 2


def measure_time_to_accuracy(build_estimator, X, y, min_objective, timeout):
    """Return the time of a fit within ACCURACY of `min_objective` and True, or the last time and False.

    The tolerance tightens while fits converge, and max_iter grows while they do not.
    """
    tolerances = list(TOLERANCES)
    iteration_limits = list(ITERATION_LIMITS)
    seconds = 0.0
    while tolerances and iteration_limits and seconds < timeout:
        estimator = build_estimator(tol=tolerances[0], max_iter=iteration_limits[0], random_state=0)
        model, seconds = report.measure_time(functools.partial(estimator.fit, X, y), budget=0.1)
        if compute_primal_objective(model, X, y) <= min_objective * (1 + ACCURACY):
            return seconds, True
        (iteration_limits if model.n_iter_ >= iteration_limits[0] else tolerances).pop(0)
    return seconds, False


def print_liblinear_row(label, name, parameters):
    """Print a table row and return its time ratio, which is a lower bound if LIBLINEAR timed out."""
    X, y = load_data(name)
    class_name = "LinearSVR" if name in REGRESSION_DATASETS else "LinearSVC"
    build_model, build_reference = (
        functools.partial(getattr(package, class_name), **parameters) for package in (svm, sklearn.svm)
    )
    with warnings.catch_warnings(action="error", category=ConvergenceWarning):
        model, default_seconds = report.measure_time(lambda: build_model().fit(X, y), budget=0.1)
    min_objective = np.sum(model.objective_) - np.sum(model.duality_gap_)
    if np.sum(model.duality_gap_) > 0.01 * ACCURACY * min_objective:
        min_objective = compute_primal_objective(build_model(tol=1e-6).fit(X, y), X, y)
    error = max(compute_primal_objective(model, X, y) / min_objective - 1, 0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        seconds, is_accurate = measure_time_to_accuracy(build_model, X, y, min_objective, math.inf)
        assert is_accurate, label
        reference_seconds, is_accurate = measure_time_to_accuracy(
            build_reference, X, y, min_objective, max(TIMEOUT_FACTOR * seconds, 0.5)
        )
    prefix = "" if is_accurate else "over "
    times = (
        report.format_duration(default_seconds),
        f"{error:.0e}",
        report.format_duration(seconds),
        prefix + report.format_duration(reference_seconds),
    )
    report.print_row(label, *times, f"{prefix}{reference_seconds / seconds:.1f}x")
    return reference_seconds / seconds


def print_liblinear_table(title, cases, filters):
    if labels := report.select_names(cases, filters):
        report.print_heading(title, "problem", "ours, defaults", "its error", "ours", "LIBLINEAR", "ratio")
        report.print_summary(title, {label: print_liblinear_row(label, *cases[label]) for label in labels})


def generate_l2_cases():
    for name in ROW_COUNTS:
        losses = ("epsilon_insensitive", "squared_epsilon_insensitive")
        for loss in losses if name in REGRESSION_DATASETS else ("hinge", "squared_hinge"):
            for C in (1, 100):
                yield f"{name}, {loss}, C={C}", (name, {"loss": loss, "C": C})


def print_libsvm_table(filters):
    labels = report.select_names([f"{name}, SVC(linear)" for name in ("a9a", "codrna", "news20")], filters)
    if labels:
        report.print_heading(
            'SVC(kernel="linear")', "problem", "ours", "LIBSVM", "ratio", "dual objective over LIBSVM's"
        )
    for label in labels:
        X, y = load_data(name := label.partition(",")[0])
        with warnings.catch_warnings(action="error", category=ConvergenceWarning):
            model, seconds = report.measure_time(functools.partial(svm.SVC(kernel="linear").fit, X, y))
        if name == "news20":  # LIBSVM takes minutes
            report.print_row(label, report.format_duration(seconds), "-", "-", "-")
            continue
        reference_model, reference_seconds = report.measure_time(
            functools.partial(sklearn.svm.SVC(kernel="linear", cache_size=2000).fit, X, y)
        )
        relative_difference = (
            compute_dual_objective(model, X) / compute_dual_objective(reference_model, X) - 1
        )
        report.print_row(
            label,
            report.format_duration(seconds),
            report.format_duration(reference_seconds),
            f"{reference_seconds / seconds:.0f}x",
            f"{relative_difference:+.0e}",
        )


def time_warm_start(name, parameters):
    """Return the seconds of a cold fit, and of a fit that starts from the model of all but the last rows."""
    X, y = load_data(name)
    model = (svm.LinearSVR if name in REGRESSION_DATASETS else svm.LinearSVC)(**parameters)
    cold_seconds = report.measure_time(lambda: model.fit(X, y), budget=0.1)[1]
    row_count = round(len(y) / (1 + APPENDED_FRACTION))
    model.set_params(warm_start=True).fit(X[:row_count], y[:row_count])
    return cold_seconds, report.measure_time(lambda: model.fit(X, y), max_repeats=1)[1]


def print_warm_start_table(filters):
    cases = {f"warm {label}": case for label, case in generate_l2_cases() if case[1]["C"] == 1}
    cases["warm a9a, l1, C=1"] = "a9a", {"penalty": "l1"}
    ratios = {}
    if labels := report.select_names(cases, filters):
        report.print_heading("Warm start after 2% more rows", "problem", "cold", "warm", "ratio")
    for label in labels:
        cold_seconds, warm_seconds = time_warm_start(*cases[label])
        ratios[label] = cold_seconds / warm_seconds
        report.print_row(
            label, *map(report.format_duration, (cold_seconds, warm_seconds)), f"{ratios[label]:.1f}x"
        )
    report.print_summary("warm start", ratios)


def main():
    filters = sys.argv[1:]
    for name in ("a9a", "codrna", "news20"):  # load the compiled code
        for model in (svm.LinearSVC(loss="hinge"), svm.SVC(kernel="linear")):
            model.fit(*load_dataset(name, 3000)[:2])
    print_libsvm_table(filters)
    print_liblinear_table("Time to within 1e-4 of the optimal objective", dict(generate_l2_cases()), filters)
    l1_cases = {f"{name}, l1, C=1": (name, {"penalty": "l1"}) for name in ("a9a", "w8a", "codrna")}
    print_liblinear_table("The same with the L1 penalty", l1_cases, filters)
    print_warm_start_table(filters)


if __name__ == "__main__":
    main()
