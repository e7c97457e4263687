"""Estimates of each backend's work on a problem with a stored G, which do not depend on the storage format.

The unit is the time of one multiply-add in a dense factorisation. The coefficients are fitted to the small
problems of tests/benchmarks/applications.py and maros_meszaros.py, and hold to a factor of about three.
"""

import numpy as np

from qpkit.hessians.explicit import Explicit
from qpkit.linalg.density import estimate_nonzero_count
from qpkit.problem import QP

# Block pivoting.
_ACTIVE_FRACTION = 0.5  # of the inequalities, or of the degrees of freedom if those are fewer
_ENTRIES_PER_ACTIVE_ROW = 6  # an inequality enters the factors several times, and so do others that leave
_WORK_PER_DENSE_ENTRY = 30  # the matrix-vector products of all iterations, and verification
# Without curvature in some directions, block pivots stall and single pivots follow.
_LINEAR_PROGRAM_FACTOR = 9  # it falls with the square of the fraction of variables that have no curvature
_WORK_PER_PIVOT = 7000  # the part of a dual pivot that is independent of the size

# The interior-point method.
INTERIOR_POINT_FIXED_WORK = 1.4e6
_WORK_PER_ROW_OR_VARIABLE = 3500
_WORK_PER_ROW_NONZERO = 1000
_WORK_PER_HESSIAN_NONZERO = 200
_FACTORISATION_COUNT = 6


def estimate_active_set_work(qp: QP) -> float:
    """Return the work of `active_set`, which is that of dense matrices."""
    n, m = qp.n, qp.inequalities
    equality_count = qp.rows.shape[0] - m
    active_row_count = _ACTIVE_FRACTION * max(min(m, n - equality_count), 0)
    schur_count = min(equality_count, n) + active_row_count
    transformed_count = equality_count + _ENTRIES_PER_ACTIVE_ROW * active_row_count
    work = n**3 / 3 + schur_count**3 / 6 + transformed_count * n * (n + schur_count) / 2
    work += _WORK_PER_DENSE_ENTRY * n * (n + m + equality_count)
    if qp.curvature is not None and not qp.singular:
        return work
    linear_count = n - int(np.count_nonzero(qp.hessian.diagonal()))
    if linear_count <= equality_count:  # the equalities can determine those variables
        return work
    return work * (1 + _LINEAR_PROGRAM_FACTOR * (linear_count / n) ** 2)


def estimate_interior_point_work(qp: QP) -> float:
    """Return the work of `interior_point`, for a factor without much fill-in."""
    hessian = qp.hessian
    assert isinstance(hessian, Explicit)
    work = _WORK_PER_ROW_OR_VARIABLE * (qp.n + qp.rows.shape[0])
    work += _WORK_PER_ROW_NONZERO * estimate_nonzero_count(qp.rows)
    hessian_count = estimate_nonzero_count(hessian.rows)
    work += hessian_count * (_WORK_PER_HESSIAN_NONZERO + _FACTORISATION_COUNT * hessian_count // (6 * qp.n))
    return INTERIOR_POINT_FIXED_WORK + work


def count_dual_pivots(qp: QP, work: float) -> int:
    """Return the number of pivots of the dual method that take `work`."""
    return int(work / (_WORK_PER_PIVOT + qp.n * (qp.n + qp.rows.shape[0])))
