"""The training samples of one or more binary models.

A binary model is a single decision function: that of a class pair, a regressor or a one-class SVM.
"""

from typing import NamedTuple

import numpy as np

from qpkit.linalg.types import Floats, Indices


class Samples(NamedTuple):
    """The samples of `model_count` independent binary models, sorted by model.

    Sample i is row `rows[i]` of X, with label `signs[i]`, in model `model_indices[i]`. A sample of weight
    zero does not affect the fit, but its decision value is still computed.
    """

    rows: Indices
    signs: Floats
    weights: Floats
    model_indices: Indices
    model_count: int = 1

    def sum_by_model(self, values: Floats) -> Floats:
        """Return the sum of the per-sample `values` for each model."""
        return sum_by_group(self.model_indices, values, self.model_count)


def build_single_model_samples(weights: Floats, rows: Indices | None = None) -> Samples:
    """Return `rows` of the training set, or all rows, as the samples of one model with all signs +1."""
    if rows is None:
        rows = np.arange(len(weights))
    return Samples(rows, np.ones(len(rows)), weights[rows], np.zeros(len(rows), np.int64))


def sum_by_group(group_indices: Indices, values: Floats, min_group_count: int = 0) -> Floats:
    """Return the sum of `values` in each group."""
    return np.bincount(group_indices, values, min_group_count).astype(np.float64, copy=False)
