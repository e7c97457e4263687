"""An estimate of the negative eigenvalue of a rejected matrix, for its error message."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from qpkit.linalg.types import Floats, Rows, as_matrix

# These keep the time to report the error to about a second.
_MAX_DIRECT_SIZE = 1000
_MAX_ITERATIONS = 100


def _find_lowest_eigenvector(matrix: Any) -> Floats:
    n = matrix.shape[0]
    if n <= _MAX_DIRECT_SIZE:
        return eigh(matrix.toarray() if sparse.issparse(matrix) else matrix, subset_by_index=(0, 0))[1][:, 0]
    start = np.random.default_rng(0).standard_normal((n, 1))
    return sparse.linalg.lobpcg(matrix, start, largest=False, maxiter=_MAX_ITERATIONS)[1][:, 0]


def bound_min_eigenvalue(G: Rows) -> float:
    """Return an upper bound on the smallest eigenvalue of `G`: the least Rayleigh quotient.

    The eigenvector of G is inaccurate if G is badly scaled, so that of G at unit diagonal is also tried.
    """
    matrix = as_matrix(G)
    diagonal = matrix.diagonal()
    bound = float(diagonal.min())
    with warnings.catch_warnings(action="ignore"):  # an unconverged vector still gives a valid bound
        for scale in (np.ones(len(diagonal)), 1 / np.sqrt(np.where(diagonal, np.abs(diagonal), 1))):
            try:
                x = scale * _find_lowest_eigenvector(
                    sparse.diags_array(scale) @ matrix @ sparse.diags_array(scale)
                )
            except ValueError:  # the scaled entries overflow
                continue
            bound = min(bound, float(x @ (matrix @ x) / (x @ x)))
    return bound
