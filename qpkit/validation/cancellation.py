"""Recognises rows of G that are zero except for cancellation error, as for a constant column of a covariance.

Such a row has no scale of its own, so this is the one test that compares the sizes of two variables. It
compares a variable with those that it is coupled to, so no large independent block can loosen it.
"""

import numpy as np

from qpkit.linalg.types import Floats, Rows, as_matrix

# The size of cancellation error relative to a coupled variable's diagonal entry. It allows for float64 sums
# of thousands of terms, each 100 times that entry.
_MAX_RELATIVE_ERROR = 1e-11
# Beside a large enough variable, any negative curvature would pass for cancellation. Up to this size, it
# changes the gradient by less than the default tolerance over a unit distance.
_MAX_ERROR = 1e-8
# Rounding error has a correlation with real data of about the square root of machine epsilon, times the
# data's mean over its standard deviation. A variable that is merely in small units can have any correlation.
_MAX_CORRELATION = 1e-3
# A negative diagonal entry this small, absolutely and beside the largest, is error even if uncoupled.
_MIN_ERROR = 1e-14


def estimate_cancellation_errors(G: Rows) -> Floats:
    """Return a bound on the entries of each row of the symmetric `G` that is only error, and 0 for others."""
    from scipy.sparse import coo_array

    matrix = as_matrix(G)
    diagonal = matrix.diagonal()
    errors = np.zeros(len(diagonal))
    candidates = np.flatnonzero(np.abs(diagonal) <= _MAX_RELATIVE_ERROR * diagonal.max())
    entries = coo_array(matrix[candidates])
    entries.eliminate_zeros()
    rows, columns = candidates[entries.row], entries.col
    np.maximum.at(errors, rows, np.minimum(_MAX_RELATIVE_ERROR * diagonal[columns], _MAX_ERROR))
    magnitudes = np.abs(entries.data)
    scale = np.sqrt(np.abs(diagonal))
    is_correlated = (scale[rows] > 0) & (magnitudes > _MAX_CORRELATION * scale[rows] * scale[columns])
    is_significant = (magnitudes > errors[rows]) | (is_correlated & (diagonal[columns] > errors[rows]))
    errors[rows[is_significant]] = 0
    min_error = _MIN_ERROR * min(diagonal.max(), 1.0)
    return np.where((-min_error < diagonal) & (diagonal < 0), np.maximum(errors, min_error), errors)
