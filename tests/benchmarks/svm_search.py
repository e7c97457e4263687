"""SVCCV and SVRCV against GridSearchCV over our own estimators, and fits inside GridSearchCV(n_jobs=-1)."""

import sys

import numpy as np
from sklearn.model_selection import GridSearchCV

import svm
from tests.benchmarks.report import (
    format_duration,
    measure_time,
    print_heading,
    print_row,
    print_summary,
    select_names,
)
from tests.benchmarks.svm_data import REGRESSION_DATASETS, load_dataset

ROW_COUNTS = {
    "htru2": 400,
    "abalone": 400,
    "pendigits": 1500,
    "a9a": 2000,
    "cadata": 1500,
    "ijcnn1": 6000,
    "mnist": 1500,
}
C_VALUES = [0.1, 0.5, 2.5, 12.5, 62.5]


def build_search(name):
    X, y, *_ = load_dataset(name, ROW_COUNTS[name])
    grid = {"C": C_VALUES, "gamma": list(3.0 ** np.arange(-3, 2) / X.shape[1])}
    return X, y, grid, *((svm.SVR, svm.SVRCV) if name in REGRESSION_DATASETS else (svm.SVC, svm.SVCCV))


def _compare_searches(name):
    X, y, grid, estimator_class, search_class = build_search(name)
    estimator_class().fit(X, y).predict(X)
    our_search, seconds = measure_time(
        lambda: search_class(Cs=grid["C"], gammas=grid["gamma"], cv=5).fit(X, y)
    )
    grid_search, grid_seconds = measure_time(lambda: GridSearchCV(estimator_class(), grid, cv=5).fit(X, y))
    difference = np.abs(
        our_search.cv_results_["mean_test_score"] - grid_search.cv_results_["mean_test_score"]
    ).max()
    print_row(
        f"{name}, {len(y)}",
        format_duration(grid_seconds),
        format_duration(seconds),
        f"{grid_seconds / seconds:.2f}x",
        f"{difference:.0e}",
    )
    return grid_seconds / seconds


def _time_nested_fits(name):
    X, y, grid, estimator_class, _ = build_search(name)

    def time_search(outer, inner):
        search = GridSearchCV(estimator_class(n_jobs=inner), grid, cv=5, n_jobs=outer)
        return measure_time(lambda: search.fit(X, y))[1]

    # Start the workers and load their compiled code.
    GridSearchCV(estimator_class(), {"C": C_VALUES[::2]}, n_jobs=-1).fit(X, y)
    print_row(
        f"{name}, {len(y)}",
        *(format_duration(time_search(*jobs)) for jobs in [(None, None), (-1, None), (-1, 1)]),
    )


def main(filters=()):
    print_heading(
        "A 5 x 5 grid on 5 folds", "data, rows", "GridSearchCV", "SVCCV or SVRCV", "ratio", "scores differ by"
    )
    print_summary("Searches", {name: _compare_searches(name) for name in select_names(ROW_COUNTS, filters)})
    print_heading(
        "Fits inside GridSearchCV", "data, rows", "no workers", "n_jobs=-1", "n_jobs=-1, fits of n_jobs=1"
    )
    for name in select_names(["pendigits", "ijcnn1"], filters):
        _time_nested_fits(name)


if __name__ == "__main__":
    main(sys.argv[1:])
