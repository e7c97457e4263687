"""The saddle-point form of a problem with G = FF' + D, on which the methods of this backend work.

With w = F'x and the multipliers z of the constraints Mx = h, let v = (w, z) and E = [F, -M']. The problem is

    min over x within its bounds, max over v, of   x'Dx/2 + (g + Ev)'x - |w|²/2 + h'z,

in which the variables are coupled only through Ev. An inequality becomes a row of M with a slack variable.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.rows import add_transposed_product, multiply_rows
from qpkit.linalg.types import Csr, Floats, Rows, as_array, as_matrix
from qpkit.problem import LinearParts
from qpkit.validation.arrays import copy_sparse_matrix

_MIN_DENSE_FRACTION = 0.3  # the fraction of nonzeros from which dense rows are faster
_MAX_CURVATURE_RATIO = 30.0  # variables whose curvatures are within this ratio get the same metric
_SLACK_METRIC = 3e2  # a slack's metric relative to the rest of its row, so that the row starts as a penalty
_CONSTRAINT_CURVATURE = 0.1  # each row is scaled to add about this fraction to its variables' curvature
_MEDIAN_SAMPLE_SIZE = 256  # an approximate median suffices for scaling
_MAX_COMPRESSED_ROWS = 2000  # a larger pivoted Cholesky factorisation would delay Ctrl-C
_PANEL_WIDTH = 2000  # columns of F between checks of the time limit


class SeparableTerms(NamedTuple):
    """The terms of the problem that involve one variable each."""

    g: Floats
    shift: Floats  # the diagonal of D
    lb: Floats
    ub: Floats
    metric: Floats  # a positive curvature in the variable's units, which scales its proximal term


class SaddleForm(NamedTuple):
    """A problem in the form that this module describes."""

    separable: SeparableTerms
    coupling: Rows  # E, whose first `rank` columns are F
    rank: int
    rhs: Floats  # h
    row_scale: Floats  # M and h are the original constraints times these factors

    def compute_costs(self, v: Floats) -> Floats:
        """Return g + Ev."""
        costs = np.empty(len(self.separable.g))
        multiply_rows(self.coupling, v, costs)
        costs += self.separable.g
        return costs

    def compute_coupling_terms(self, x: Floats) -> Floats:
        """Return E'x + (0, h), which is F'x followed by the residuals h - Mx."""
        terms = np.concatenate((np.zeros(self.rank), self.rhs))
        add_transposed_product(self.coupling, x, terms)
        return terms

    def append_slacks(self, x: Floats) -> Floats:
        """Return `x` followed by the slack variables that minimise the inequalities' residuals."""
        slack_count = len(self.separable.g) - len(x)
        if not slack_count:
            return x
        rows = slice(self.rank, self.rank + slack_count)
        residuals = self.compute_coupling_terms(np.r_[x, np.zeros(slack_count)])[rows]
        coefficients = self.compute_coupling_terms(np.r_[np.zeros(len(x)), np.ones(slack_count)])[rows]
        return np.r_[x, np.maximum(-residuals / coefficients, self.separable.lb[len(x) :])]


def count_stored_entries(rows: Rows) -> int:
    return len(rows.data) if isinstance(rows, Csr) else rows.size


def estimate_median(values: Floats) -> float:
    """Return the median of an evenly spaced sample of `values`, which must not be empty."""
    sample = np.sort(values[:: len(values) // _MEDIAN_SAMPLE_SIZE + 1])
    return float(sample[len(sample) // 2])


def _stack_columns(F: Rows, block: Any) -> Rows:
    """Return [F, block], with F padded by zero rows to the row count of `block`."""
    row_count, column_count = block.shape
    n, rank = F.shape
    if count_stored_entries(F) + block.size >= _MIN_DENSE_FRACTION * row_count * (rank + column_count):
        stacked = np.zeros((row_count, rank + column_count))
        stacked[:n, :rank] = as_array(F)
        stacked[:, rank:] = as_array(block)
        return stacked
    padded = sparse.csr_array(as_matrix(F))
    padded.resize(row_count, rank)
    return copy_sparse_matrix("F", sparse.hstack((padded, sparse.csr_array(block)), format="csr"))


def _compute_metric(curvature: Floats, max_ratio: float) -> Floats:
    """Return the median curvature, clipped to within `max_ratio` of each variable's own.

    A common value smooths the terms of a sum, such as an SVM's losses, equally.
    """
    positive = curvature[curvature > 0.0]
    median = estimate_median(positive) if len(positive) else 1.0
    return np.where(curvature > 0.0, np.clip(median, curvature / max_ratio, curvature * max_ratio), median)


def _invert_positive(values: Floats) -> Floats:
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0.0)


def _sum_weighted_rows(matrix: Any, weights: Floats) -> Floats:
    return matrix @ weights if sparse.issparse(matrix) else np.einsum("ij,j->i", matrix, weights)


def _build_slack_terms(b: Floats, coefficients: Floats, schur_diagonal: Floats) -> SeparableTerms:
    """Return the terms of s in Ax - coefficients * s = 0."""
    zero = np.zeros(len(b))
    metric = _SLACK_METRIC * coefficients**2 / schur_diagonal
    return SeparableTerms(zero, zero, b / coefficients, np.full(len(b), np.inf), metric)


def build_saddle_form(hessian: LowRank, F: Rows, linear: LinearParts) -> SaddleForm:
    """Return the saddle form of a problem. `F` is any matrix with the same FF' as `hessian.factor`."""
    g, rows, rhs, inequality_count, lb, ub, _ = linear
    rank = F.shape[1]
    curvature = hessian.diagonal()
    max_ratio = _MAX_CURVATURE_RATIO if rank < len(g) else 1.0
    if not len(rhs):
        if isinstance(F, Csr) and count_stored_entries(F) >= _MIN_DENSE_FRACTION * F.shape[0] * rank:
            F = as_matrix(F).toarray()
        separable = SeparableTerms(g, hessian.shift, lb, ub, _compute_metric(curvature, max_ratio))
        return SaddleForm(separable, F, rank, rhs, rhs)
    M = as_matrix(rows)
    squares = M * M
    if not curvature.all():  # a variable without curvature takes that of the variables that share its rows
        row_curvature = _invert_positive(_sum_weighted_rows(squares, _invert_positive(curvature)))
        curvature = np.where(curvature > 0.0, curvature, _sum_weighted_rows(squares.T, row_curvature))
    metric = _compute_metric(curvature, max_ratio)
    schur_diagonal = _sum_weighted_rows(squares, 1.0 / metric)  # of M diag(metric)⁻¹ M'
    schur_diagonal[schur_diagonal == 0.0] = 1.0
    nonzero_counts = np.maximum((squares != 0.0).sum(axis=1), 1)
    row_scale = np.sqrt(_CONSTRAINT_CURVATURE * nonzero_counts / schur_diagonal)
    separable = SeparableTerms(g, hessian.shift, lb, ub, metric)
    block = M.T * -row_scale
    if m := inequality_count:
        # A slack's coefficient is the root mean square of its row, which gives it the units of x.
        coefficients = np.sqrt(_sum_weighted_rows(squares, np.ones(len(g))) / nonzero_counts)[:m]
        coefficients[coefficients == 0.0] = 1.0
        slack_terms = _build_slack_terms(rhs[:m], coefficients, schur_diagonal[:m])
        separable = SeparableTerms(*map(np.concatenate, zip(separable, slack_terms)))
        slack_rows = sparse.diags_array(row_scale[:m] * coefficients, shape=(m, len(rhs)))
        block = sparse.vstack((sparse.csr_array(block), slack_rows))
        rhs = np.r_[np.zeros(m), rhs[m:]]
    return SaddleForm(separable, _stack_columns(F, block), rank, rhs * row_scale, row_scale)


def _compute_gram_matrix(F: Rows, is_running: Callable[[], bool]) -> Floats:
    """Return the upper triangle of FF'. It is a partial sum if `is_running` becomes false."""
    if isinstance(F, Csr):
        return (as_matrix(F) @ as_matrix(F).T).toarray()
    gram = np.zeros((len(F), len(F)), order="F")
    for start in range(0, F.shape[1], _PANEL_WIDTH):
        if is_running():
            blas.dsyrk(1.0, F[:, start : start + _PANEL_WIDTH].T, 1.0, gram, trans=1, overwrite_c=1)
    return gram


def compress_factor(F: Rows, is_running: Callable[[], bool]) -> Rows:
    """Return a factor of FF' with fewer columns where that is inexpensive, and otherwise F.

    A wide F is replaced by the pivoted Cholesky factor of FF'. A sparse one loses its empty columns.
    """
    n, rank = F.shape
    if 2 * n < rank and n <= _MAX_COMPRESSED_ROWS:
        gram = _compute_gram_matrix(F, is_running)
        row_norms = np.sqrt(gram.diagonal())
        row_norms[row_norms == 0.0] = 1.0
        factor, pivots, rank, _ = lapack.dpstrf(gram / row_norms / row_norms[:, None])
        compressed = np.empty((n, rank))
        compressed[pivots - 1] = np.triu(factor[:rank]).T
        return compressed * row_norms[:, None]
    if isinstance(F, Csr) and not (is_used := np.bincount(F.indices, minlength=rank) > 0).all():
        new_columns = np.cumsum(is_used, dtype=np.int32) - np.int32(1)
        return Csr(F.indptr, new_columns[F.indices], F.data, (n, int(is_used.sum())))
    return F
