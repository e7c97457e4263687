"""Small seeded data sets, and helpers that the estimator tests share."""

import numpy as np
from scipy import sparse

LINE_SAMPLES = np.array([[-9.0], [-8], [-3], [-1], [1], [3]])
LINE_LABELS = np.array([0, 0, 0, 0, 1, 1])


def make_classes(row_count=90, class_count=2, feature_count=4, spread=1.0, seed=0):
    """Return Gaussian classes in shuffled order. They overlap at the default `spread`."""
    rng = np.random.default_rng(seed)
    centres = 1.2 * rng.normal(size=(9, feature_count))[::-1]
    y = rng.permutation(row_count) % class_count
    return centres[y] + spread * rng.normal(size=(row_count, feature_count)), y


def make_curve(row_count=80, feature_count=3, seed=0):
    """Return a noisy nonlinear regression problem."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, feature_count))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] + 0.2 * rng.normal(size=row_count)


def make_data_for(estimator, class_count=2, row_count=90, seed=0):
    """Return regression data for a regressor, and classification data otherwise."""
    if "SVR" in type(estimator).__name__:
        return make_curve(row_count, seed=seed)
    return make_classes(row_count, class_count, seed=seed)


def sparsify(X):
    """Return X as CSR, with its small entries set to zero."""
    return sparse.csr_matrix(np.where(np.abs(X) > 0.5, X, 0))


def to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def compute_outputs(estimator, X):
    """Return the decision values, or the predictions of a regressor."""
    return getattr(estimator, "decision_function", estimator.predict)(X)
