"""Test log loss of `SVC(probability=True)`, against LIBSVM and scikit-learn's copy of it.

Each figure is a mean over several training sets and seeds, since the folds alone move it by a few percent.
"""

import ctypes
import statistics
import sys
import warnings

import numpy as np
import sklearn.svm
from libsvm import svmutil
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

import svm
from qpkit.linalg.types import as_array
from tests.benchmarks.report import print_heading, print_row, print_summary, select_names
from tests.benchmarks.svm_data import load_dataset
from tests.support.data import DATA

# Small training sets vary more, and the peers are slow on large ones.
MAX_REPEATS = 5
MAX_TOTAL_ROWS = 4000
MAX_TEST_ROWS = 2000
CASES = {
    f"{name}, {row_count}, {settings}": (name, row_count, settings)
    for name, row_count, settings in [
        ("heart_scale", 40, {}),
        ("heart_scale", 150, {}),
        ("breast-cancer", 40, {}),
        ("breast-cancer", 300, {"C": 10}),
        ("australian", 400, {"kernel": "linear"}),
        ("german.numer", 600, {"C": 0.03}),
        ("german.numer", 600, {"class_weight": "balanced"}),
        ("svmguide1", 1000, {"C": 10}),
        ("mushrooms", 100, {}),
        ("mushrooms", 500, {"C": 10}),
        ("mushrooms", 2000, {}),
        ("mushrooms", 2000, {"C": 10}),
        ("mushrooms", 2000, {"kernel": "linear"}),
        ("htru2", 1000, {"class_weight": {1: 10}}),
        ("ijcnn1", 2000, {"C": 0.3, "class_weight": "balanced"}),
        ("pendigits", 100, {}),
        ("pendigits", 1000, {"C": 10}),
        ("letter", 1000, {"C": 10, "class_weight": "balanced"}),
    ]
}


def generate_splits(name, row_count):
    """Yield X, y, X_test, y_test for each repeat, with dense features and labels from 0."""
    if (path := DATA / "svm" / "libsvm-text" / name).exists():
        X, y = load_svmlight_file(path)
        X = X.toarray() if name == "mushrooms" else scale(X.toarray())
    else:
        X, y, _, _ = load_dataset(name, 10_000)
    X, y = as_array(X), np.unique(y, return_inverse=True)[1]
    for seed in range(min(MAX_REPEATS, MAX_TOTAL_ROWS // row_count)):
        order = np.random.default_rng(seed).permutation(len(y))
        train, test = order[:row_count], order[row_count : row_count + MAX_TEST_ROWS]
        yield X[train], y[train], X[test], y[test]


def predict_with_libsvm(model, X, y, X_test, seed):
    """Return the probabilities of LIBSVM, trained with the parameters of the fitted `model`."""
    options = "-t 0" if model.kernel == "linear" else f"-g {model.kernel_.gamma}"
    options += "".join(f" -w{label} {weight}" for label, weight in enumerate(model.class_weight_))
    ctypes.CDLL(None).srand(seed)  # LIBSVM draws its folds from the C library's generator
    peer = svmutil.svm_train(y, X, f"{options} -c {model.C} -b 1 -q")
    return np.array(svmutil.svm_predict([], X_test, peer, "-b 1 -q")[2])[:, np.argsort(peer.get_labels())]


def measure_log_losses(name, row_count, settings):
    """Return the mean log loss of LIBSVM, scikit-learn and svm."""
    losses = []
    for seed, (X, y, X_test, y_test) in enumerate(generate_splits(name, row_count)):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            peer, model = (
                library.SVC(probability=True, random_state=seed, **settings).fit(X, y)
                for library in (sklearn.svm, svm)
            )
        estimates = (
            predict_with_libsvm(model, X, y, X_test, seed),
            *(estimator.predict_proba(X_test) for estimator in (peer, model)),
        )
        losses.append([log_loss(y_test, probabilities) for probabilities in estimates])
    return [statistics.mean(column) for column in zip(*losses)]


def main(filters=()):
    print_heading("Log loss", "data, rows, settings", "LIBSVM", "scikit-learn", "ours", "LIBSVM / ours")
    libsvm_ratios, sklearn_ratios = {}, {}
    for case in select_names(CASES, filters):
        libsvm_loss, sklearn_loss, our_loss = losses = measure_log_losses(*CASES[case])
        libsvm_ratios[case], sklearn_ratios[case] = libsvm_loss / our_loss, sklearn_loss / our_loss
        print_row(case, *(f"{loss:.4g}" for loss in losses), f"{libsvm_ratios[case]:.3f}")
    print_summary("LIBSVM's log loss over ours", libsvm_ratios)
    print_summary("scikit-learn's log loss over ours", sklearn_ratios)


if __name__ == "__main__":
    main(sys.argv[1:])
