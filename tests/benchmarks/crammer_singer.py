"""`LinearSVC(multi_class="crammer_singer")` against LIBLINEAR, both at the default tol."""

import sys
import warnings

import numpy as np
import sklearn.svm
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.preprocessing import scale

import svm
from tests.benchmarks.report import (
    format_duration,
    measure_time,
    print_heading,
    print_row,
    print_summary,
    select_names,
)
from tests.benchmarks.svm_data import load_dataset
from tests.support.linear_objective import compute_crammer_singer_objective

CASES = {
    "iris": lambda: load_iris(return_X_y=True),
    "wine, standardised": lambda: (scale(load_wine().data), load_wine().target),
    "digits, in [0, 1]": lambda: (load_digits().data / 16, load_digits().target),
    "pendigits, 5000": lambda: load_dataset("pendigits", 5000)[:2],
    "letter, 4000": lambda: load_dataset("letter", 4000)[:2],
    "mnist, 3000": lambda: load_dataset("mnist", 3000)[:2],
    "a9a, 10000": lambda: load_dataset("a9a", 10000)[:2],
    "news20, 4000": lambda: load_dataset("news20", 4000)[:2],
}


def _measure_fit(library, X, y):
    model = library.LinearSVC(multi_class="crammer_singer", random_state=0)
    _, seconds = measure_time(lambda: model.fit(X, y))
    return seconds, compute_crammer_singer_objective(model, X, y, 1.0)


def main(filters=()):
    print_heading("Crammer-Singer", "data, rows", "LIBLINEAR", "ours", "ratio", "our objective / LIBLINEAR's")
    ratios = {}
    for case in select_names(CASES, filters):
        X, y = CASES[case]()
        y = np.unique(y, return_inverse=True)[1]
        svm.LinearSVC(multi_class="crammer_singer").fit(X[::10], y[::10])  # loads the compiled code
        with warnings.catch_warnings(action="ignore"):
            peer_seconds, peer_objective = _measure_fit(sklearn.svm, X, y)
        seconds, objective = _measure_fit(svm, X, y)
        ratios[case] = peer_seconds / seconds
        cells = format_duration(peer_seconds), format_duration(seconds), f"{ratios[case]:.2f}x"
        print_row(case, *cells, f"{objective / peer_objective:.6f}")
    print_summary("Fits", ratios)


if __name__ == "__main__":
    main(sys.argv[1:])
