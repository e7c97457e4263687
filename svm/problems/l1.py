"""The data and the dual of an L1-penalised fit. The dual copies X, so it is built only where it is needed."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

import qpkit
from qpkit.linalg.rows import add_transposed_product, multiply_rows
from qpkit.linalg.selection import compute_squared_row_norms, copy_scaled_rows
from qpkit.linalg.types import Floats, Indices, Rows, as_array, as_matrix, slice_rows
from qpkit.validation.arrays import copy_sparse_matrix, stack_rows, transpose_rows
from svm.problems.lifting import MAX_VARIABLE_SIZE, build_diagonal_hessian
from svm.problems.linear import L2Dual, append_bias_column
from svm.validation.inputs import OVERFLOW_MESSAGE, Features

# Entries of X that are copied at a time (2 MB), so that they stay in the cache.
_CHUNK_ENTRIES = 1 << 18


class L1Design:
    """X with `bias` as a last feature, which is not stored."""

    def __init__(self, X: Features, bias: float | None) -> None:
        entries = X.data if sparse.issparse(X) else X.ravel()
        if not np.isfinite(np.einsum("i,i->", entries, entries)):
            raise ValueError(OVERFLOW_MESSAGE)
        self.X = X
        self._X_transposed = X.T
        self.bias = bias
        self.row_count, self.feature_count = X.shape
        self.column_count = self.feature_count + (bias is not None)

    def multiply_vector(self, w: Floats) -> Floats:
        """Return Xw."""
        return self.X @ w[: self.feature_count] + (self.bias or 0.0) * w[-1]

    def multiply_transposed(self, beta: Floats) -> Floats:
        """Return X'beta."""
        product = self._X_transposed @ beta
        return product if self.bias is None else np.append(product, self.bias * beta.sum())

    def compute_weighted_gram(self, weights: Floats) -> Floats:
        """Return X' diag(weights) X."""
        gram = np.zeros((self.column_count, self.column_count))
        rows = weights.nonzero()[0]
        chunk_size = max(_CHUNK_ENTRIES * self.row_count // max(self.X.size, 1), 1)
        for start in range(0, len(rows), chunk_size):
            indices = rows[start : start + chunk_size]
            chunk = as_matrix(append_bias_column(self.X[indices], self.bias))
            factors = weights[indices, None]
            gram += as_array(
                chunk.T @ (chunk.multiply(factors) if sparse.issparse(chunk) else chunk * factors)
            )
        return gram

    @functools.cached_property
    def columns(self) -> Rows:
        """The transpose of X, with the bias as its last row."""
        X = copy_sparse_matrix("X", self.X) if sparse.issparse(self.X) else self.X
        bias_rows = np.full((self.column_count - self.feature_count, self.row_count), self.bias or 0.0)
        return stack_rows(transpose_rows(X), bias_rows)

    @functools.cached_property
    def is_used(self) -> NDArray[np.bool_]:
        """Whether each column has a nonzero entry. The last is always included, so that there is one."""
        return np.append(compute_squared_row_norms(self.columns)[:-1] > 0.0, True)

    @functools.cached_property
    def _used_subset(self) -> ColumnSubset:
        return ColumnSubset(self.columns, self.is_used.nonzero()[0])

    def select_columns(self, is_selected: NDArray[np.bool_]) -> ColumnSubset:
        """Return the selected columns. All classes share the subset of all used columns."""
        if np.array_equal(is_selected, self.is_used):
            return self._used_subset
        return ColumnSubset(self.columns, is_selected.nonzero()[0])


class ColumnSubset:
    """Some columns of an `L1Design`. `template` is a QP with their constraints |X'beta| <= 1."""

    def __init__(self, columns: Rows, indices: Indices) -> None:
        self.column_count, self.row_count = len(indices), columns.shape[1]
        A: Any = copy_scaled_rows(columns, np.tile(indices, 2), np.repeat([-1.0, 1.0], len(indices)))
        ones = np.ones(self.row_count)
        self.template = qpkit.QP(build_diagonal_hessian(ones), ones, A, -1.0)
        self._columns = slice_rows(self.template.rows, len(indices), 2 * len(indices))

    def multiply_vector(self, w: Floats) -> Floats:
        """Return Xw."""
        out = np.zeros(self.row_count)
        add_transposed_product(self._columns, w, out)
        return out

    def multiply_transposed(self, beta: Floats) -> Floats:
        """Return X'beta."""
        out = np.empty(self.column_count)
        multiply_rows(self._columns, beta, out)
        return out


class L1Dual(L2Dual):
    """The dual for the penalty ||w||_1 with a squared loss. w is the multipliers of |X'beta| <= 1."""

    design: ColumnSubset

    def _build_qp(self) -> qpkit.QP:
        """The variables are beta / `scale`, and the objective is divided by `scale`."""
        self.scale = max(self.terms.costs.max() / MAX_VARIABLE_SIZE, 1.0)
        G = build_diagonal_hessian(self.scale * self.shift)
        return self.design.template.replace(
            G=G, g=-self.terms.targets, b=-1.0 / self.scale, lb=self.lb, ub=self.ub
        )

    def _compute_weights(self, solution: Any) -> Floats:
        w = solution.lam[: self.design.column_count] - solution.lam[self.design.column_count :]
        if solution.backend == "interior_point":  # its multipliers of inactive rows may not be exactly zero
            slack = 1.0 - self.scale * np.abs(self.design.multiply_transposed(solution.x))
            w[np.abs(w) < slack * np.abs(w).max()] = 0.0
        return w

    def _compute_penalty(self, w: Floats) -> float:
        return float(np.abs(w).sum())

    def _compute_lower_bound(self, solution: Any) -> float:
        """Evaluate the dual objective at beta, scaled down to be feasible."""
        max_correlation = self.scale * np.abs(self.design.multiply_transposed(solution.x)).max()
        return -self.scale * self.qp.objective(solution.x / max(max_correlation, 1.0))
