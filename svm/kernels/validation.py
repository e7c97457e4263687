"""Validation of the data and the parameters of kernels."""

import math
import numbers

from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix

from qpkit.linalg.types import Csr, Rows
from qpkit.validation.arrays import copy_sparse_matrix, is_sparse, require_finite, to_float_array

type MatrixLike = ArrayLike | sparray | spmatrix
"""Dense or sparse data with one row per sample."""


def validate_rows(name: str, data: MatrixLike) -> Rows:
    """Return `data` as finite float64 rows. Sparse data is copied, and its indices are validated."""
    if isinstance(data, Csr):
        return data
    if is_sparse(data):
        return copy_sparse_matrix(name, data)
    array = to_float_array(name, data)
    if array.ndim != 2:
        raise ValueError(f"{name} must be 2-dimensional with one row per sample, but has shape {array.shape}")
    require_finite(name, array)
    return array


def require_same_features(X: Rows, other_name: str, other: Rows) -> None:
    """Raise ValueError unless the rows of `X` and of `other` have the same shape."""
    if X.shape[1:] != other.shape[1:]:
        raise ValueError(
            f"X and {other_name} must have the same number of features, "
            f"but have shapes {X.shape} and {other.shape}"
        )


def require_number(name: str, value: object, minimum: float = -math.inf) -> None:
    """Raise ValueError unless `value` is a finite real number that is at least `minimum`."""
    if not (isinstance(value, float | numbers.Real) and math.isfinite(value) and minimum <= float(value)):
        bound = f" >= {minimum:g}" if minimum > -math.inf else ""
        raise ValueError(f"{name} must be a finite number{bound}, not {value!r}")
