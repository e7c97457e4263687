"""The peer kernel SVMs, and an independent dual objective that checks the accuracy of every fit."""

import functools
import itertools
import warnings

import numpy as np
import sklearn.svm
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

PEER_CACHE_MEGABYTES = 2000


@functools.cache
def _import_onedal():
    try:
        from sklearnex import svm
    except ImportError:
        return None
    return svm


def build_peers(model, X, settings):
    """Yield (name, estimator, X) for LIBSVM, and for oneDAL if it is installed and implements `model`."""
    yield "LIBSVM", getattr(sklearn.svm, model)(cache_size=PEER_CACHE_MEGABYTES, **settings), X
    if hasattr(_import_onedal(), model):
        layouts = [X]
        if sparse.issparse(X) and X.shape[1] < 1000:
            layouts.append(X.toarray())
        for layout in layouts:
            yield (
                "oneDAL",
                getattr(_import_onedal(), model)(cache_size=PEER_CACHE_MEGABYTES, **settings),
                layout,
            )


def call_without_warnings(function, *arguments):
    """Call `function` with the peers' deprecation warnings suppressed."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*arguments)


def _to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def compute_dual_objective(model, X, y, gamma):
    """Return the dual objective of an SVC or SVR, summed over class pairs, with scikit-learn's kernels."""
    vectors = X[model.support_]
    coef = _to_dense(model.dual_coef_)
    options = {"gamma": gamma, "degree": model.degree, "coef0": model.coef0, "filter_params": True}

    def compute_quadratic_term(indices, weights):
        rows, weights = vectors[indices[weights != 0]], weights[weights != 0]
        chunks = (slice(start, start + 2000) for start in range(0, len(weights), 2000))
        return (
            sum(
                weights[chunk] @ pairwise_kernels(rows[chunk], rows, model.kernel, **options) @ weights
                for chunk in chunks
            )
            / 2
        )

    if not hasattr(model, "classes_"):
        linear = model.epsilon * np.abs(coef).sum() - coef[0] @ y[model.support_]
        return compute_quadratic_term(np.arange(coef.shape[1]), coef[0]) + linear
    indices = [np.flatnonzero(y[model.support_] == label) for label in model.classes_]
    total = -np.abs(coef).sum()
    for i, j in itertools.combinations(range(len(indices)), 2):
        total += compute_quadratic_term(
            np.r_[indices[i], indices[j]], np.r_[coef[j - 1, indices[i]], coef[i, indices[j]]]
        )
    return total


def is_accurate(objective, reference):
    """Return whether `objective` exceeds LIBSVM's `reference` by at most a relative 1e-5."""
    return objective <= reference + 1e-5 * abs(reference)
