"""Factorisation of a regularised saddle-point system, for use outside compiled loops."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgetrf, dgetrs

from qpkit.linalg.iterative_refinement import refine_iteratively
from qpkit.linalg.sparse import ldl
from qpkit.linalg.sparse.analysis import analyse_pattern
from qpkit.linalg.types import Csr, Floats, as_array

type LinearSolver = Callable[[Floats], Floats]

_MAX_ALWAYS_DENSE_SIZE = 150  # unknowns
_MIN_DENSE_FRACTION = 0.1
_RESIDUAL_TOLERANCE = 1e-14  # relative to the right-hand side


def _factorise_dense(H: Any, B: Any, shift: Floats) -> LinearSolver:
    n, K = H.shape[0], np.zeros((len(shift), len(shift)), order="F")
    K[:n, :n], K[n:, :n] = as_array(H), as_array(B)
    K[:n, n:] = K[n:, :n].T
    K[np.diag_indices(len(shift))] += shift
    factors, pivots, _ = dgetrf(K, overwrite_a=True)
    return lambda rhs: dgetrs(factors, pivots, rhs)[0]


def _factorise_sparse(K: Any, positive_pivot_count: int) -> LinearSolver:
    """Quasi-definite LDL' without pivoting (Vanderbei, 1995), whose error iterative refinement removes."""
    K.sort_indices()
    layout = analyse_pattern(Csr(K.indptr.astype(np.int64), K.indices.astype(np.int32), K.data, K.shape), 1)[
        0
    ]
    factor = ldl.allocate_factor(layout)
    ldl.factorise_ldl(layout, factor, K.data, K.diagonal(), positive_pivot_count)

    def apply_factor(rhs: Floats) -> Floats:
        step = np.empty(len(rhs))
        ldl.solve_ldl(layout, factor, rhs, step)
        return step

    def solve(rhs: Floats) -> Floats:
        tolerance = _RESIDUAL_TOLERANCE * np.abs(rhs).max()
        return refine_iteratively(apply_factor, lambda v: rhs - K @ v, np.zeros(len(rhs)), tolerance)

    return solve


def factorise_saddle_system(H: Any, B: Any, primal: float, dual: float | Floats) -> LinearSolver:
    """A function that applies the inverse of [[H + primal I, B'], [B, -dual I]].

    H is positive semidefinite and the two shifts are positive, so the inverse exists whatever the rank of B.
    """
    m, n = B.shape
    shift = np.append(np.full(n, primal), np.full(m, -dual))
    if n + m <= _MAX_ALWAYS_DENSE_SIZE or H.size + 2 * B.size >= _MIN_DENSE_FRACTION * (n + m) ** 2:
        return _factorise_dense(H, B, shift)
    H, B = sparse.csr_array(H), sparse.csr_array(B)
    return _factorise_sparse(
        sparse.block_array([[H, B.T], [B, None]], format="csr") + sparse.diags_array(shift), n
    )
