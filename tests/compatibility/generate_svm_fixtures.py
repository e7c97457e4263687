"""Write the svm fixtures of format version 1: pickles, LIBSVM model files and their expected outputs.

Run it with the code of commit 8d83ba2, from the root of a checkout of that commit:

    PYTHONPATH=. python <this file> <this directory>/format_1/svm

Each fixture NAME.pickle or NAME.model has a NAME.json with a test input "X" and the results for it.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

import svm
from svm.kernels import RBF, Function, Laplacian, Linear, Polynomial, Sigmoid

METHODS = ("predict", "decision_function", "predict_proba", "score_samples", "transform")
ATTRIBUTES = ("intercept_", "coef_", "dual_coef_", "support_", "objective_", "margin_", "best_score_")
MODEL_FILES = ("svc", "svc_multiclass_probability", "svc_precomputed", "nu_svc", "svr", "nu_svr", "one_class")

RNG = np.random.default_rng(0)
CLASSES = np.arange(24) % 3
BINARY = np.minimum(CLASSES, 1)
X_TRAIN = (RNG.normal(size=(24, 3)) + 2 * np.eye(3)[CLASSES]).round(2)
X_TEST = (RNG.normal(size=(5, 3)) + 0.7).round(2)
TARGETS = np.sin(X_TRAIN[:, 0]) + X_TRAIN[:, 2]


def fit_estimators():
    """Return the fitted estimators by fixture name."""
    X, X_sparse = X_TRAIN, sparse.csr_matrix(np.where(np.abs(X_TRAIN) > 0.5, X_TRAIN, 0))
    grid = {"Cs": [1, 10], "gammas": [0.1, 1], "cv": 2}
    return {
        "svc": svm.SVC(C=3).fit(X, BINARY),
        "svc_probability": svm.SVC(probability=True).fit(X, BINARY),
        "svc_multiclass": svm.SVC(kernel="poly", coef0=1).fit(X, np.array(["a", "b", "c"])[CLASSES]),
        "svc_multiclass_probability": svm.SVC(probability=True).fit(X, CLASSES),
        "svc_sparse": svm.SVC().fit(X_sparse, CLASSES),
        "svc_precomputed": svm.SVC(kernel="precomputed").fit(rbf_kernel(X), CLASSES),
        "svc_function": svm.SVC(kernel=rbf_kernel).fit(X, BINARY),
        "svc_linear": svm.SVC(kernel="linear").fit(X, CLASSES),
        "svc_linear_large_c": svm.SVC(kernel="linear", C=1e10).fit(X, BINARY),  # stores its coef_
        "svc_composite": svm.SVC(kernel=RBF(0.3) * Laplacian(0.1) + 0.1 * Linear()).fit(X, BINARY),
        "nu_svc": svm.NuSVC(nu=0.4).fit(X, CLASSES),
        "svr": svm.SVR().fit(X, TARGETS),
        "nu_svr": svm.NuSVR(kernel="linear").fit(X_sparse, TARGETS),
        "one_class": svm.OneClassSVM(nu=0.3).fit(X),
        "kernel_logistic": svm.KernelLogistic().fit(X, CLASSES),
        "kernel_discriminant": svm.KernelDiscriminant().fit(X, CLASSES),
        "svc_cv": svm.SVCCV(**grid).fit(X, CLASSES),
        "svr_cv": svm.SVRCV(**grid).fit(X, TARGETS),
        "linear_svc": svm.LinearSVC(warm_start=True).fit(X, CLASSES),
        "linear_svc_l1": svm.LinearSVC("l1").fit(X, BINARY).sparsify(),
        "linear_svr": svm.LinearSVR().fit(X, TARGETS),
    }


def record_estimator(estimator):
    """Return a test input, the output of each prediction method for it, and the fitted attributes."""
    X = rbf_kernel(X_TEST, X_TRAIN) if getattr(estimator, "kernel", None) == "precomputed" else X_TEST
    return {
        "X": X,
        "methods": {name: getattr(estimator, name)(X) for name in METHODS if hasattr(estimator, name)},
        "attributes": {name: getattr(estimator, name) for name in ATTRIBUTES if hasattr(estimator, name)},
    }


def write_json(path, record):
    def convert_array(array):
        return (array.toarray() if sparse.issparse(array) else array).tolist()

    path.write_text(json.dumps(record, default=convert_array) + "\n")


def write_pickle(path, value, record):
    path.with_suffix(".pickle").write_bytes(pickle.dumps(value))
    write_json(path.with_suffix(".json"), record)


def write_fixtures(output_directory):
    for name, estimator in fit_estimators().items():
        write_pickle(output_directory / f"fitted_{name}", estimator, record_estimator(estimator))
        if name in MODEL_FILES:
            path = output_directory / f"libsvm_{name}.model"
            svm.io.write_model(estimator, path)
            loaded = svm.io.read_model(path, estimator.n_features_in_)
            write_json(path.with_suffix(".json"), record_estimator(loaded))
            if name == "svc_multiclass_probability":
                write_pickle(output_directory / "fitted_from_model_file", loaded, record_estimator(loaded))

    kernels = {
        "sum": RBF(0.3) + 0.1 * Polynomial(degree=2, coef0=1),
        "product": Laplacian(0.2) * Linear() * Sigmoid(gamma=0.1),
        "function": Function(rbf_kernel) + RBF(2.0),
    }
    for name, kernel in kernels.items():
        write_pickle(output_directory / f"kernel_{name}", kernel, {"X": X_TEST, "matrix": kernel(X_TEST)})

    parameters = {"C": 2.5, "kernel": RBF(0.3) + Linear(), "tol": 1e-8}
    expected = svm.SVC(**parameters).fit(X_TRAIN, BINARY).decision_function(X_TRAIN)
    record = {"X": X_TRAIN, "y": BINARY, "decision_function": expected}
    write_pickle(output_directory / "unfitted_svc", svm.SVC(**parameters), record)


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
