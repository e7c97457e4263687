"""Expansions of the linear kernel, evaluated through the weights w or through the inner products."""

import numpy as np

from qpkit.linalg.rows import add_sparse_product, multiply_rows
from qpkit.linalg.types import Csr, Floats, Rows, as_array, as_matrix
from qpkit.validation.arrays import transpose_rows
from svm.kernels.expansion import Coefficients
from svm.kernels.rows import RowFunction, make_batched
from svm.kernels.rowwise import build_row_weights, combine_kernel_values
from svm.kernels.used_features import UsedFeatures


def _multiply_matrices(X: Rows, right: Rows) -> Floats:
    """Return X @ right as a C-ordered array. For a few sparse rows, SciPy's overhead would dominate."""
    if not isinstance(X, Csr):
        return np.ascontiguousarray(X @ as_matrix(right))
    out = np.zeros((X.shape[0], right.shape[1]))
    if isinstance(right, np.ndarray) and right.shape[1] == 1:
        multiply_rows(X, right.ravel(), out.ravel())
    else:
        add_sparse_product(X, right, out)
    return out


def build_linear_expansion(vectors: Rows, coefficients: Coefficients) -> RowFunction:
    """Return the function of `Kernel.expansion`. It forms w only if w is no larger than the model.

    With many classes, the w of all pairs have far more entries than the support vectors.
    """
    features = UsedFeatures(vectors)
    vectors = features.select_columns(vectors)
    matrix = as_matrix(vectors)
    if coefficients.output_count * matrix.shape[1] <= matrix.size + coefficients.values.size:
        weights = transpose_rows(as_array(coefficients.build_matrix() @ matrix))
        return lambda X: _multiply_matrices(features.select_columns(X), weights)
    columns = transpose_rows(vectors)
    row_weights = build_row_weights(coefficients)

    def evaluate_rows(X: Rows) -> Floats:
        return combine_kernel_values(row_weights, _multiply_matrices(features.select_columns(X), columns))

    return make_batched(evaluate_rows, matrix.shape[0])
