"""The SVM workloads: public data sets, with the same shuffling and scaling for every benchmark."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tests.support.data import DATA

REGRESSION_DATASETS = ("abalone", "bike", "cadata")

# name: training rows, and the settings of SVC or SVR
WORKLOADS = {
    "a9a": (26000, {"C": 1, "gamma": 0.05}),
    "w8a": (40000, {"C": 8, "gamma": 0.05}),
    "ijcnn1": (40000, {"C": 32, "gamma": 0.05}),
    "codrna": (48000, {"C": 10, "gamma": 0.125}),
    "letter": (16000, {"C": 16, "gamma": 0.125}),
    "mnist": (20000, {"C": 10, "gamma": 0.02}),
    "cadata": (16000, {"C": 10, "gamma": 0.125, "epsilon": 0.1}),
    "bike": (14000, {"C": 10, "gamma": 0.02, "epsilon": 0.1}),
}


class Split(NamedTuple):
    X: Any
    y: Any
    X_test: Any
    y_test: Any


def _standardise(values):
    deviation = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(deviation > 0, deviation, 1)


def load_dataset(name, rows=None, test_rows=5000):
    """Return `rows` training rows and up to `test_rows` test rows of a shuffled data set, in float64.

    Sparse sets stay CSR. Dense features and regression targets are standardised, but mnist is
    divided by 255.
    """
    with np.load(DATA / "svm" / f"{name}.npz") as file:
        y = file["y"]
        order = np.random.default_rng(0).permutation(len(y))[: rows and rows + test_rows]
        if "X" not in file:
            csr_arrays = (
                file["data"].astype(float),
                file["indices"].astype(np.int32),
                file["indptr"].astype(np.int32),
            )
            X = sparse.csr_matrix(csr_arrays, shape=tuple(file["shape"]))[order]
        elif name == "mnist":
            X = file["X"][order] / 255
        else:
            X = _standardise(file["X"].astype(float))[order]
    y = (_standardise(y.astype(float)) if name in REGRESSION_DATASETS else y)[order]
    rows = rows or len(y)
    return Split(X[:rows], y[:rows], X[rows:], y[rows:])


def load_workload(name):
    """Return the data and the estimator parameters of one of the eight kernel workloads."""
    rows, settings = WORKLOADS[name]
    return load_dataset(name, rows), dict(settings)
