"""Condensing: the elimination of Cx = d, by solving it for as many *basic* variables as it has rows.

See Nocedal and Wright, Numerical Optimization, section 15.3. With C = [B N], x_B = B^-1 d + Z y for the other
variables y, where Z = -B^-1 N. The bounds of the basic variables become two-sided rows after those of A.
"""

from typing import NamedTuple

import numpy as np

from qpkit.errors import NotConvexError
from qpkit.hessians.explicit import Explicit
from qpkit.linalg.types import Floats, Indices, as_array, as_matrix, slice_rows
from qpkit.problem import QP

# Tightly bounded variables are likely to reach a bound, which is cheaper as a bound than as a row. So the
# pivot search weights each column by the width of its bounds, down to this fraction of the widest.
_MIN_PIVOT_WEIGHT = 1e-2
_MAX_CONDITION_NUMBER = 1e6  # of B; the elimination then leaves two digits for the default tolerance


class Elimination(NamedTuple):
    """The map from the reduced variables to x. It depends on the matrices, and on which bounds are finite."""

    basic: Indices  # those with a finite bound come first
    nonbasic: Indices
    inverse: Floats  # B^-T
    Z: Floats


def _eliminate_equalities(qp: QP) -> Elimination | None:
    """Choose B by Gaussian elimination with partial pivoting. None if it is singular or ill-conditioned."""
    if not qp.equalities:
        return Elimination(np.arange(0), np.arange(qp.n), np.empty((0, 0)), np.empty((0, qp.n)))
    from scipy.linalg import blas, lapack  # slow to import

    C = as_array(slice_rows(qp.rows, qp.inequalities, qp.rows.shape[0]))
    widths = qp.ub - qp.lb
    weights = (widths / (widths[np.isfinite(widths)].max(initial=0.0) or 1.0)).clip(_MIN_PIVOT_WEIGHT, 1.0)
    order = np.arange(qp.n)
    for row, pivot in enumerate(lapack.dgetrf((C * weights).T, overwrite_a=True)[1]):
        order[row], order[pivot] = order[pivot], order[row]
    basic, nonbasic = order[: len(C)], np.sort(order[len(C) :])
    basic = basic[np.argsort(np.isinf(qp.lb[basic]) & np.isinf(qp.ub[basic]), stable=True)]
    B = C[:, basic]
    inverse, is_singular = lapack.dgetri(*lapack.dgetrf(B)[:2], lwork=B.size)
    # Skeel's condition number, which does not depend on the units of the rows.
    if is_singular or not np.einsum("ij,j", np.abs(inverse), np.abs(B).sum(1)).max() <= _MAX_CONDITION_NUMBER:
        return None
    Z = blas.dgemm(-1.0, inverse, C[:, nonbasic])
    return Elimination(basic, nonbasic, np.ascontiguousarray(inverse.T), np.ascontiguousarray(Z))


def condense_matrices(qp: QP) -> tuple[QP, Elimination] | None:
    """Return the dense reduced problem with placeholder vectors, or None if rounding error rules it out."""
    from scipy.linalg import blas

    assert isinstance(qp.hessian, Explicit)
    if (elimination := _eliminate_equalities(qp)) is None:
        return None
    basic, nonbasic, _, Z = elimination
    basis = np.empty((qp.n, len(nonbasic)))
    basis[basic], basis[nonbasic] = Z, np.eye(len(nonbasic))
    G = blas.dgemm(1.0, basis, as_matrix(qp.hessian.rows) @ basis, trans_a=True)
    bounded_count = np.count_nonzero(np.isfinite(qp.lb[basic]) | np.isfinite(qp.ub[basic]))
    A = np.vstack((as_matrix(slice_rows(qp.rows, 0, qp.inequalities)) @ basis, Z[:bounded_count]))
    if not (np.isfinite(G).all() and np.isfinite(A).all()):
        return None
    try:
        return QP((G + G.T) / 2, np.zeros(len(G)), A, 0.0, b_upper=0.0), elimination
    except NotConvexError:  # cancellation in a Hessian that vanishes on the null space of C
        return None
