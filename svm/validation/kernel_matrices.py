"""Validation of kernel matrices: precomputed ones, those of a kernel function, and their definiteness."""

from typing import Any

import numpy as np
from scipy import sparse

import qpkit
from qpkit.linalg.shifted_cholesky import factorise_with_shift
from qpkit.linalg.types import Floats, as_array
from svm.validation.inputs import Features, get_shape, validate_features

# Definiteness is tested on at most this many rows, so that the test is cheap beside the fit.
_MAX_TESTED_ROWS = 128
# A negative eigenvalue below this fraction of the largest entry can be float32 rounding error.
_EIGENVALUE_TOLERANCE = 1e-5
# Makes a zero matrix pass the test.
_MIN_SHIFT = 1e-300


def evaluate_kernel_function(function: Any, X: Any, Z: Any) -> Floats:
    """Return `function(X, Z)`, validated. X and Z are passed unchanged, and may hold strings or graphs."""
    matrix = validate_features(np.asarray(as_array(function(X, Z))))
    shape = get_shape(X)[0], get_shape(Z)[0]
    if matrix.shape != shape:
        raise ValueError(f"The kernel function must return a matrix of shape {shape}, not {matrix.shape}")
    return matrix


def require_square_matrix(matrix: Features) -> None:
    """Raise an error unless a precomputed training kernel is dense and square."""
    if sparse.issparse(matrix):
        raise TypeError("Sparse precomputed kernels are not supported.")
    row_count, column_count = matrix.shape
    if row_count != column_count:
        raise ValueError(
            f"Precomputed matrix must be a square matrix. Input is a {row_count}x{column_count} matrix."
        )


def is_indefinite(hessian: qpkit.Hessian) -> bool:
    """Whether the principal submatrix on evenly spaced rows has a significantly negative eigenvalue."""
    rows = np.arange(0, hessian.size, -(-hessian.size // _MAX_TESTED_ROWS))
    block = hessian.block(rows, rows)
    shift = _EIGENVALUE_TOLERANCE * np.abs(block).max() + _MIN_SHIFT
    return factorise_with_shift(lambda: block, [shift]) is None
