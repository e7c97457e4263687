"""Centering of features whose offset is large relative to their range.

Inner products of such features lose the digits that distinguish the samples. Under the linear kernel, a free
intercept absorbs any translation of the data, so centering changes only the rounding error.
"""

import numpy as np
from scipy import sparse

from qpkit.linalg.types import Floats, as_array
from svm.kernels.used_features import UsedFeatures
from svm.problems.samples import sum_by_group
from svm.validation.inputs import Features

MAX_OFFSET_TO_RANGE = 50
"""Above this ratio a feature or target is centered. At it, inner products lose over three decimal digits."""

# The origin need not be exact, so the range is estimated from about this many rows.
_SAMPLED_ROW_COUNT = 64


def find_origin(X: Features) -> Floats | None:
    """Return the midrange of each column that needs centering and zero for the others, or None if none do."""
    if not X.shape[0]:
        return None
    if sparse.issparse(X):  # only a column without zeros can need centering
        features = UsedFeatures(X)
        X = features.select_columns(X)
        columns = np.flatnonzero(np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0])
        if not len(columns) or (column_origins := find_origin(X[:, columns].toarray())) is None:
            return None
        return as_array(features.restore_columns(sum_by_group(columns, column_origins, X.shape[1])[None]))[0]
    sampled_rows = X[:: max(1, len(X) // _SAMPLED_ROW_COUNT)]
    low, high = sampled_rows.min(axis=0), sampled_rows.max(axis=0)
    needs_centering = np.abs(low) > MAX_OFFSET_TO_RANGE * np.where(low == high, 1.0, high - low)
    return np.where(needs_centering, (low + high) / 2, 0.0) if needs_centering.any() else None


def subtract_origin(X: Features, origin: Floats | None) -> Features:
    """Return X with `origin` subtracted from each row, or X itself if `origin` is None."""
    if origin is None:
        return X
    if not sparse.issparse(X):
        return X - origin
    return sparse.csr_array(X) - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(origin[None])
