"""Cross-validation as in LIBSVM, which allows classes with fewer rows than folds."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags

from qpkit.linalg.types import Floats, Indices

type Fold = tuple[Indices, Indices]


def build_folds(estimator: Any, y: Floats, fold_count: int) -> list[Fold]:
    """Return each fold's training and test rows. Shuffled rows are assigned round-robin, class by class."""
    if len(y) < 2:
        raise ValueError(f"cross-validation requires at least 2 rows, not {len(y)}")
    order = np.random.default_rng(0).permutation(len(y))
    if is_classifier(estimator):
        order = order[np.argsort(y[order], kind="stable")]
    fold_indices = np.argsort(order) % min(fold_count, len(y))
    return [
        (np.flatnonzero(fold_indices != k), np.flatnonzero(fold_indices == k))
        for k in np.unique(fold_indices)
    ]


def is_constant_fold(estimator: Any, y: Floats, train_rows: Indices) -> bool:
    """Return whether the fold leaves a classifier only one of several classes, which it must then predict."""
    return is_classifier(estimator) and bool(np.ptp(y[train_rows]) == 0 < np.ptp(y))


def predict_out_of_fold(estimator: Any, X: Any, y: Floats, fold_count: int) -> Floats:
    """Return each row's prediction by the model that was trained on the other folds."""
    predicted = np.empty(len(y))
    is_precomputed = get_tags(estimator).input_tags.pairwise
    for train_rows, test_rows in build_folds(estimator, y, fold_count):
        if is_constant_fold(estimator, y, train_rows):
            predicted[test_rows] = y[train_rows[0]]
        else:
            features = X[:, train_rows] if is_precomputed else X
            model = clone(estimator).fit(features[train_rows], y[train_rows])
            predicted[test_rows] = model.predict(features[test_rows])
    return predicted
