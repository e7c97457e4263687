"""Small fits and single rows, where estimator overhead dominates, against scikit-learn's LIBSVM."""

import sys
import warnings

import sklearn.svm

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

CASES = {
    f"{model}({settings or ''}), {name}, {rows}": (model, name, rows, settings)
    for model, name, settings in [
        ("SVC", "htru2", {}),
        ("SVC", "a9a", {}),
        ("SVC", "ijcnn1", {"kernel": "linear"}),
        ("SVC", "ijcnn1", {"probability": True}),
        ("SVC", "letter", {}),
        ("SVC", "pendigits", {"probability": True}),
        ("NuSVC", "pendigits", {"nu": 0.2}),
        ("SVR", "abalone", {}),
        ("NuSVR", "bike", {}),
        ("OneClassSVM", "htru2", {}),
    ]
    for rows in (100, 400, 2000)
}


def _time_fit_and_predict(library, model, data, settings):
    estimator = getattr(library, model)(**settings)
    first_row = data.X_test[:1]
    estimator.fit(data.X, data.y).predict(first_row)
    _, fit_seconds = measure_time(lambda: estimator.fit(data.X, data.y), 0.1)
    _, predict_seconds = measure_time(lambda: estimator.predict(first_row), 0.01)
    return fit_seconds, predict_seconds


def main(filters=()):
    print_heading(
        "Small fits", "model, data, rows", "LIBSVM", "ours", "ratio", "one row: LIBSVM", "ours", "ratio"
    )
    fit_ratios, predict_ratios = {}, {}
    for case in select_names(CASES, filters):
        model, name, row_count, settings = CASES[case]
        data = load_dataset(name, row_count, 1)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            peer_times, our_times = (
                _time_fit_and_predict(library, model, data, settings) for library in (sklearn.svm, svm)
            )
        fit_ratios[case], predict_ratios[case] = peer_times[0] / our_times[0], peer_times[1] / our_times[1]
        cells = []
        for peer_seconds, our_seconds in zip(peer_times, our_times):
            cells += [
                format_duration(peer_seconds),
                format_duration(our_seconds),
                f"{peer_seconds / our_seconds:.2f}x",
            ]
        print_row(case, *cells)
    print_summary("Fits", fit_ratios)
    print_summary("Single rows", predict_ratios)


if __name__ == "__main__":
    main(sys.argv[1:])
