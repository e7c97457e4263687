"""The choice of KKT system from the problem's structure, and the problem in the storage that it reads."""

from typing import NamedTuple

import numpy as np

from qpkit.backends.interior_point.dense_kkt import DenseSystem, LowRankSystem
from qpkit.backends.interior_point.kkt_system import KKTSystem
from qpkit.backends.interior_point.sparse_kkt import SparseSystem
from qpkit.errors import TooLargeError
from qpkit.hessians.explicit import Explicit
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.density import estimate_nonzero_count
from qpkit.linalg.types import Csr, Floats, Rows, as_array, as_matrix
from qpkit.problem import QP, LinearParts
from qpkit.runtime.memory import check_memory
from qpkit.transforms.lifting import lift_low_rank
from qpkit.validation.arrays import copy_sparse_matrix, to_dense_rows, to_sparse_rows

_MIN_DENSE_FRACTION = 0.3  # from this fraction of nonzeros, dense kernels are faster than sparse ones
_MAX_LIFTED_RANK_FRACTION = 0.5  # of n; at a higher rank of a dense factor, forming G is cheaper than lifting

# Values of m / n. With few rows, storing them dense costs little beside a dense G. With many dense rows, the
# factor is dense whatever the structure of G.
_FEW_ROWS_FRACTION = 0.25
_MANY_ROWS_FRACTION = 0.5


class Formulation(NamedTuple):
    """A QP with explicit matrices. Lifting a low-rank G appends variables and equalities.

    `system_type` determines the storage of G and `rows`, and so the overloads of the compiled functions.
    """

    system_type: type[KKTSystem]
    G: Rows
    hessian_diagonal: Floats
    is_diagonal: bool  # whether G has no off-diagonal entries
    rows: Rows

    def get_linear_parts(self, qp: QP) -> LinearParts:
        """Return the rows with the vectors of `qp`, which are padded for lifted variables and rows."""
        g, _, rhs, m, lb, ub, rhs_upper = qp.linear
        if rank := len(self.hessian_diagonal) - qp.n:
            padding = (g, 0.0), (rhs, 0.0), (lb, -np.inf), (ub, np.inf)
            g, rhs, lb, ub = (np.append(vector, np.full(rank, value)) for vector, value in padding)
        return LinearParts(g, self.rows, rhs, m, lb, ub, rhs_upper)


def select_formulation(qp: QP) -> Formulation:
    """Return the formulation of `qp` with the cheapest KKT system."""
    hessian, rows = qp.hessian, qp.rows
    m, n = rows.shape
    if isinstance(hessian, Explicit):
        G = hessian.rows
    elif isinstance(hessian, LowRank) and (
        isinstance(hessian.factor, Csr) or 0 < hessian.rank < _MAX_LIFTED_RANK_FRACTION * n
    ):
        return _lift_formulation(hessian, rows)
    else:
        G = np.ascontiguousarray(hessian.toarray(), np.float64)
    diagonal = np.ascontiguousarray(hessian.diagonal(), dtype=np.float64)
    nonzero_count = estimate_nonzero_count(G)
    entries = G.data if isinstance(G, Csr) else G
    # The estimate, with a margin of 2, avoids the exact count for most matrices.
    is_diagonal = nonzero_count <= 2 * n and np.count_nonzero(entries) == np.count_nonzero(diagonal)
    has_dense_rows = estimate_nonzero_count(rows) >= _MIN_DENSE_FRACTION * m * n
    if is_diagonal and has_dense_rows and m < n:
        _require_memory(2.0 * m * n + m * m)
        return Formulation(
            LowRankSystem, _build_diagonal_matrix(diagonal), diagonal, True, to_dense_rows(rows)
        )
    has_dense_factor = nonzero_count >= _MIN_DENSE_FRACTION * n * n or m >= _MANY_ROWS_FRACTION * n
    if has_dense_factor and (has_dense_rows or m < _FEW_ROWS_FRACTION * n):
        _require_memory(4.0 * n * n + 2.0 * m * n)
        return Formulation(DenseSystem, to_dense_rows(G), diagonal, is_diagonal, to_dense_rows(rows))
    return Formulation(SparseSystem, to_sparse_rows(G), diagonal, is_diagonal, to_sparse_rows(rows))


def _lift_formulation(hessian: LowRank, rows: Rows) -> Formulation:
    m, n = rows.shape
    rank = hessian.rank
    nonzero_count = estimate_nonzero_count(hessian.factor) + estimate_nonzero_count(rows)
    # The largest row norm of F, which gives the lifted variables the same units as x.
    scale = float(np.sqrt((hessian.diagonal() - hessian.shift).max())) or 1.0
    if m < n and nonzero_count >= _MIN_DENSE_FRACTION * n * (m + rank):
        _require_memory(3.0 * (m + rank) * (n + rank) + (m + rank) ** 2)
        diagonal, matrix = lift_low_rank(hessian, to_dense_rows(rows), scale)
        lifted_rows = np.ascontiguousarray(as_array(matrix))
        return Formulation(LowRankSystem, _build_diagonal_matrix(diagonal), diagonal, True, lifted_rows)
    diagonal, matrix = lift_low_rank(hessian, as_matrix(to_sparse_rows(rows)), scale)
    return Formulation(
        SparseSystem, _build_diagonal_matrix(diagonal), diagonal, True, copy_sparse_matrix("F", matrix)
    )


def _build_diagonal_matrix(diagonal: Floats) -> Csr:
    n = len(diagonal)
    return Csr(np.arange(n + 1), np.arange(n, dtype=np.int32), diagonal, (n, n))


def _require_memory(float_count: float) -> None:
    if reason := check_memory(float_count):
        raise TooLargeError(reason)
