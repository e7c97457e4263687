"""Kernel `fit` on other workloads: few rows, polynomial kernels, large C, nu, probabilities and text.

python -m tests.benchmarks.kernel_varied [part of a name...]
"""

import math
import sys
from typing import NamedTuple

import svm
from tests.benchmarks import report
from tests.benchmarks.kernel_peers import (
    build_peers,
    call_without_warnings,
    compute_dual_objective,
    is_accurate,
)
from tests.benchmarks.svm_data import REGRESSION_DATASETS, load_dataset


class Case(NamedTuple):
    data: str
    rows: int
    model: str
    settings: dict
    two_classes: bool = False

    def __str__(self):
        settings = [f"{name}={value}" for name, value in self.settings.items()]
        return " ".join([self.data + " halves" * self.two_classes, str(self.rows), self.model, *settings])


def _build_case(data, rows, model=None, two_classes=False, **settings):
    return Case(data, rows, model or ("SVR" if data in REGRESSION_DATASETS else "SVC"), settings, two_classes)


CASES = [
    *(
        _build_case(data, rows)
        for data in ("a9a", "htru2", "pendigits", "abalone")
        for rows in (100, 500, 2000)
    ),
    _build_case("letter", 2000),
    _build_case("mnist", 1000),
    _build_case("ijcnn1", 15000, kernel="poly", coef0=1),
    _build_case("a9a", 10000, kernel="poly", degree=2),
    _build_case("pendigits", 10000, kernel="poly"),
    _build_case("abalone", 4000, kernel="poly", coef0=1),
    _build_case("codrna", 10000, C=1000),
    _build_case("htru2", 12000, C=1000),
    _build_case("ijcnn1", 15000, C=1000),
    _build_case("abalone", 2000, C=1000),
    _build_case("codrna", 10000, "NuSVC", nu=0.2),
    _build_case("pendigits", 10000, "NuSVC", nu=0.1),
    _build_case("cadata", 8000, "NuSVR"),
    _build_case("htru2", 200, "OneClassSVM"),
    _build_case("ijcnn1", 10000, "OneClassSVM", nu=0.1),
    _build_case("codrna", 10000, probability=True),
    _build_case("pendigits", 5000, probability=True),
    _build_case("news20", 3000, gamma=1.0, C=10),
    _build_case("news20", 3000, gamma=1.0, C=10, two_classes=True),
]


def load_case_data(case):
    X, y = load_dataset(case.data, case.rows, test_rows=0)[:2]
    return X, y < y.max() / 2 if case.two_classes else y


def _measure_fit(case, model, X, y, gamma):
    """Return the fit time, and the dual objective of an SVC or SVR."""
    report.wait_for_idle_threads()
    seconds = report.measure_time(lambda: call_without_warnings(model.fit, X, y), budget=0.3)[1]
    return seconds, compute_dual_objective(model, X, y, gamma) if case.model in ("SVC", "SVR") else 0.0


def compare_with_peers(case):
    """Return the fit times of LIBSVM, oneDAL and svm. An inaccurate fit has an infinite time."""
    X, y = load_case_data(case)
    model = getattr(svm, case.model)(**case.settings)
    gamma = model.fit(X, y).kernel_.gamma
    times = {"oneDAL": math.inf}
    for name, estimator, X_layout in [*build_peers(case.model, X, case.settings), ("ours", model, X)]:
        seconds, objective = _measure_fit(case, estimator, X_layout, y, gamma)
        if name == "LIBSVM":
            reference = objective
        times[name] = min(
            times.get(name, math.inf), seconds if is_accurate(objective, reference) else math.inf
        )
    return times["LIBSVM"], times["oneDAL"], times["ours"]


def main():
    cases = {str(case): case for case in CASES}
    ratios = {}
    report.print_heading("Kernel SVM: other fits", "Data, rows, model", "LIBSVM", "oneDAL", "ours", "ratio")
    for name in report.select_names(cases, sys.argv[1:]):
        *peer_seconds, our_seconds = compare_with_peers(cases[name])
        ratios[name] = max(min(peer_seconds) / our_seconds, 1e-9)
        report.print_row(
            name, *map(report.format_duration, (*peer_seconds, our_seconds)), f"{ratios[name]:.1f}x"
        )
    report.print_summary("fit", ratios)


if __name__ == "__main__":
    main()
