"""The low-rank-plus-diagonal Hessian of factor models, dual problems and linear SVMs."""

import copy
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import blas, eigh

from qpkit.hessians.base import Hessian, scatter_vector
from qpkit.hessians.conversion import convert_dense
from qpkit.hessians.view import View, find_equal_pairs
from qpkit.linalg.rows import add_sparse_product, add_transposed_product, multiply_rows
from qpkit.linalg.selection import (
    add_selected,
    compute_squared_row_norms,
    copy_scaled_rows,
    multiply_selected,
)
from qpkit.linalg.types import Csr, Floats, Indices, Rows, as_matrix
from qpkit.validation.arrays import (
    copy_matrix,
    require_finite,
    to_dense_matrix,
    to_sparse_rows,
    to_vector,
    transpose_rows,
    validate_indices,
)
from qpkit.validation.labels import collect_axes, has_labels, merge_labels

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

# A dense F is converted to CSR only if products become faster: F is too large for the cache, its rows are
# long enough to amortise the overhead per row, and its density is low enough to offset the indirect access.
_MIN_ENTRIES_FOR_SPARSE = 500_000
_MIN_COLUMNS_FOR_SPARSE = 100
_MAX_DENSITY_FOR_SPARSE = 0.25
# Sampling this many rows keeps the density estimate far cheaper than a pass over F.
_SAMPLE_ROW_COUNT = 64

_AXES_BY_ARGUMENT = {
    "F": ("variables", "factors"),
    "diagonal": ("variables",),
    "covariance": ("factors", "factors"),
}


def _should_store_sparse(F: Floats) -> bool:
    if F.size <= _MIN_ENTRIES_FOR_SPARSE or F.shape[1] < _MIN_COLUMNS_FOR_SPARSE:
        return False
    sample = F[:: len(F) // _SAMPLE_ROW_COUNT + 1]
    return int(np.count_nonzero(sample)) < _MAX_DENSITY_FOR_SPARSE * sample.size


def _factorise_covariance(covariance: ArrayLike, rank: int) -> Floats:
    """Validate `covariance`, and return a square R with RR' equal to it. It may be singular."""
    matrix = to_dense_matrix("covariance", covariance)
    if matrix.shape != (rank, rank):
        raise ValueError(f"covariance must have shape ({rank}, {rank}) to match F, not {matrix.shape}")
    if not rank:
        return np.empty((0, 0))
    matrix = convert_dense("covariance", matrix)[1][0]
    # At unit diagonal, factors of small variance keep their relative accuracy.
    deviations = np.sqrt(np.maximum(matrix.diagonal(), 0))
    scale = np.divide(1, deviations, out=np.zeros(rank), where=deviations > 0)
    eigenvalues, eigenvectors = eigh(scale[:, None] * matrix * scale)
    return deviations[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))


def _multiply_factor(F: Rows, root: Floats) -> Rows:
    """Return F @ root. It is sparse if F is, so that uncorrelated factors add no entries."""
    return copy_matrix("F", as_matrix(F) @ (as_matrix(to_sparse_rows(root)) if isinstance(F, Csr) else root))


class LowRank(Hessian):
    """The Hessian ``F @ F.T + diag(diagonal)``, or ``F @ covariance @ F.T + diag(diagonal)``, never formed.

    Parameters
    ----------
    F : array_like or sparse matrix of shape (n, rank)
        The factor, with one row per variable. It is copied.
    diagonal : float or array_like of shape (n,), default 0.0
        Non-negative values to add to the diagonal. They are copied.
    covariance : array_like of shape (rank, rank), optional
        The covariance of the factors: symmetric and positive semidefinite, possibly singular. The default is
        the identity.

    Attributes
    ----------
    size, rank : int
        The number of rows and the number of columns of `F`.
    factor : ndarray or Csr
        The copy of `F`, times `covariance_root` if there is one. A large dense `F` of low density is
        stored as sparse.
    shift : ndarray of shape (n,)
        The copy of `diagonal`.
    covariance_root : ndarray of shape (rank, rank) or None
        A matrix R for which ``R @ R.T`` is `covariance`.
    variable_labels : tuple of str
        The pandas labels of the rows of `F` or of `diagonal`, if any. `QP` uses them as names.

    Raises
    ------
    ValueError
        If a shape is wrong, a value is not finite, `diagonal` is negative or ``F @ F.T`` overflows; if
        `covariance` is asymmetric; or if the pandas labels of two arguments are misaligned.
    NotConvexError
        If `covariance` has a negative eigenvalue that rounding cannot explain.

    Examples
    --------
    >>> import qpkit
    >>> qpkit.LowRank([[1], [2]], diagonal=0.5).toarray()
    array([[1.5, 2. ],
           [2. , 4.5]])
    >>> qpkit.LowRank([[1, 0], [1, 1]], covariance=[[4, 2], [2, 1]]).toarray().round(12)
    array([[4., 6.],
           [6., 9.]])
    """

    factor: Rows
    rank: int
    shift: Floats
    covariance_root: Floats | None = None
    variable_labels: tuple[str, ...] = ()

    def __init__(
        self,
        F: ArrayLike | sparray | spmatrix,
        diagonal: ArrayLike = 0.0,
        *,
        covariance: ArrayLike | None = None,
    ) -> None:
        if has_labels(F, diagonal, covariance):
            axes = collect_axes({"F": F, "diagonal": diagonal, "covariance": covariance}, _AXES_BY_ARGUMENT)
            merge_labels(axes.get("factors", ()))
            self.variable_labels = merge_labels(axes.get("variables", ()))
        self.factor = copy_matrix("F", F)
        if covariance is not None:
            self.covariance_root = _factorise_covariance(covariance, self.factor.shape[1])
            self.factor = _multiply_factor(self.factor, self.covariance_root)
        if not isinstance(self.factor, Csr) and _should_store_sparse(self.factor):
            self.factor = to_sparse_rows(self.factor)
        self.size, self.rank = self.factor.shape
        self.shift = to_vector("diagonal", diagonal, self.size, broadcast=True).copy()
        require_finite("diagonal", self.shift)
        if (self.shift < 0).any():
            raise ValueError("diagonal has a negative entry, so G is not convex")
        self._diagonal = compute_squared_row_norms(self.factor) + self.shift
        if not np.isfinite(self._diagonal).all():
            raise ValueError("F is too large: the entries of FF' overflow")

    def diagonal(self) -> Floats:
        return self._diagonal

    def block(self, rows: Indices, columns: Indices) -> Floats:
        rows, columns = validate_indices(rows, self.size), validate_indices(columns, self.size)
        left = copy_scaled_rows(self.factor, rows, np.ones(len(rows)))
        right = left if columns is rows else copy_scaled_rows(self.factor, columns, np.ones(len(columns)))
        if isinstance(left, Csr):
            out = np.zeros((len(rows), len(columns)))
            add_sparse_product(left, transpose_rows(right), out)
        elif len(rows) and len(columns) and self.rank:
            out = blas.dgemm(1.0, as_matrix(right).T, as_matrix(left).T, trans_a=1).T
        else:
            out = np.zeros((len(rows), len(columns)))
        if self.shift.any():
            i, j = find_equal_pairs(rows, columns)
            out[i, j] += self.shift[rows[i]]
        return out

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        projection = np.zeros(self.rank)  # F'x
        out = np.empty(self.size if rows is None else len(rows))
        if columns is None:
            add_transposed_product(self.factor, x, projection)
        else:
            add_selected(self.factor, validate_indices(columns, self.size), x, projection)
        if rows is None:
            multiply_rows(self.factor, projection, out)
        else:
            multiply_selected(self.factor, validate_indices(rows, self.size), projection, out)
        if self.shift.any():
            shift_term = self.shift * scatter_vector(x, columns, self.size)
            out += shift_term if rows is None else shift_term[rows]
        return out

    def multiply_abs(self, x: Floats) -> Floats:
        F = abs(as_matrix(self.factor))
        return F @ (F.T @ np.abs(x)) + self.shift * np.abs(x)

    def view(
        self, indices: ArrayLike | None = None, signs: ArrayLike | None = None, shift: ArrayLike | None = None
    ) -> Hessian:
        """Return an indexed, scaled and shifted Hessian. See `Hessian.view` for the parameters.

        Returns
        -------
        Hessian
            A `LowRank`, unless `indices` has duplicates and this Hessian has a nonzero `diagonal`. It has
            its own copy of the selected rows of `F` if `indices` or `signs` change them.
        """
        view = View(self).view(indices, signs, shift)
        assert isinstance(view, View)
        if view.repeats and self.shift.any():
            return view
        result = copy.copy(self)
        result.size = view.size
        if self.variable_labels:
            result.variable_labels = tuple(self.variable_labels[i] for i in view.indices.tolist())
        result._diagonal = view.diagonal()
        if indices is not None or view.signs is not None:
            factors = np.ones(view.size) if view.signs is None else view.signs
            result.factor = copy_scaled_rows(self.factor, view.indices, factors)
            result.shift = self.shift[view.indices] * factors**2
        if view.shift is not None:
            result.shift = result.shift + view.shift
        return result
