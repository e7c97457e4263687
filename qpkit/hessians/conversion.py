"""Validates the argument G of `QP` and converts it to a `Hessian`."""

from typing import Any

import numpy as np

from qpkit.hessians.base import Hessian
from qpkit.hessians.explicit import Dense, Sparse
from qpkit.linalg.types import Csr, Floats, as_matrix
from qpkit.validation.arrays import (
    copy_matrix,
    copy_sparse_matrix,
    is_sparse,
    require_finite,
    to_dense_matrix,
)
from qpkit.validation.cancellation import estimate_cancellation_errors
from qpkit.validation.convexity import require_convex_dense, require_convex_sparse
from qpkit.validation.dense import ASYMMETRIC, DEFINITE, INVALID, SYMMETRY_TOLERANCE, validate_hessian
from qpkit.validation.sparse import is_symmetric


def _symmetrise_matrix(name: str, G: Any) -> Any:
    """Return (G + G')/2 for an array or a SciPy matrix. Raise ValueError if asymmetry exceeds rounding."""
    from scipy.sparse import coo_array

    magnitudes = 0.5 * abs(G) + 0.5 * abs(G.T)
    errors = estimate_cancellation_errors(copy_matrix(name, magnitudes))
    roots = np.sqrt(SYMMETRY_TOLERANCE * magnitudes.diagonal())
    difference = coo_array(G - G.T)
    rows, columns = difference.coords
    tolerances = roots[rows] * roots[columns] + np.maximum(errors[rows], errors[columns])
    if (is_asymmetric := np.abs(difference.data) > tolerances).any():
        i, j = rows[is_asymmetric.argmax()], columns[is_asymmetric.argmax()]
        raise ValueError(
            f"{name} is not symmetric: entry ({i}, {j}) is {G[i, j]:.9g} and ({j}, {i}) is {G[j, i]:.9g}. "
            f"If it stores one triangle, pass {name} + {name}.T - diag({name}); "
            f"to keep the value of the quadratic form, pass ({name} + {name}.T) / 2"
        )
    return 0.5 * G + 0.5 * G.T


def _require_shape(shape: tuple[int, ...], n: int) -> None:
    if shape != (n, n):
        raise ValueError(f"G must have shape ({n}, {n}) to match the length of g, not {shape}")


def convert_dense(name: str, G: Floats) -> tuple[Dense, Floats]:
    """Validate the square matrix `G`. Return its `Hessian`, and its symmetric part stacked on its factor."""
    matrix_and_factor = np.empty((2, *G.shape))
    status = validate_hessian(G, matrix_and_factor)
    if status in (INVALID, ASYMMETRIC):
        require_finite(name, G)
        status = validate_hessian(np.ascontiguousarray(_symmetrise_matrix(name, G)), matrix_and_factor)
    matrix, factor = matrix_and_factor
    if status != DEFINITE:
        require_convex_dense(matrix, name)
    return Dense(matrix, factor if status == DEFINITE else None), matrix_and_factor


def _symmetrise_sparse(matrix: Any) -> Csr:
    rows = copy_sparse_matrix("G", matrix, transposed=matrix.format == "csc")
    if is_symmetric(*rows[:3], rows.indptr.copy()):
        return rows
    return copy_sparse_matrix("G", _symmetrise_matrix("G", as_matrix(copy_sparse_matrix("G", matrix))))


def to_hessian(G: Any, n: int) -> tuple[Hessian, Floats | None]:
    """Validate `G` for `n` variables and convert it to a `Hessian`. None is the zero matrix.

    The second result is None unless `G` is dense. It then has shape (2, n, n), and holds G and its Cholesky
    factor.
    """
    if G is None:
        return Sparse(Csr(np.zeros(n + 1, np.int64), np.empty(0, np.int32), np.empty(0), (n, n))), None
    if is_sparse(G):
        _require_shape(G.shape, n)
        hessian = Sparse(_symmetrise_sparse(G))
        require_convex_sparse(hessian.rows, hessian.diagonal())
        return hessian, None
    if isinstance(G, Hessian):
        _require_shape(G.shape, n)
        return G, None
    G = to_dense_matrix("G", G)
    _require_shape(G.shape, n)
    return convert_dense("G", G)
