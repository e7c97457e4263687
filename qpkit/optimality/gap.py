"""The duality gap in twice the working precision, for an absolute tolerance near the objective's rounding.

The products are split exactly (Dekker, 1971) and summed without error, so the result is the same everywhere.
"""

import math

import numpy as np
from scipy import sparse

from qpkit.hessians.explicit import Explicit
from qpkit.linalg.types import Floats, as_matrix
from qpkit.optimality.residuals import Measurement, Point
from qpkit.optimality.tolerance import Tolerance
from qpkit.problem import QP

# The error of the float64 gap relative to the objective: typical, and at worst.
_TYPICAL_GAP_ERROR = 1e-14
_MAX_GAP_ERROR = 1e-12
_SPLITTER = 2.0**27 + 1


def _multiply_exactly(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """The rounded products and their rounding errors."""
    left_high, right_high = (_SPLITTER * v - (_SPLITTER * v - v) for v in (left, right))
    left_low, right_low = left - left_high, right - right_high
    product = left * right
    error = left_high * right_high - product + left_high * right_low + left_low * right_high
    return product, error + left_low * right_low


def _compute_precise_gap(qp: QP, hessian: Explicit, point: Point) -> float:
    g, _, rhs, m, lb, ub, rhs_upper = qp.linear
    G = sparse.coo_array(as_matrix(hessian.rows))
    entries, entry_errors = _multiply_exactly(G.data, point.x[G.col])
    if len(rhs_upper):
        rhs = np.append(np.where((point.z[:m] < 0) & (rhs_upper < np.inf), rhs_upper, rhs[:m]), rhs[m:])
    values = np.concatenate((point.x[G.row], *point))
    coefficients = np.where(values != 0, np.concatenate((entries, g, -rhs, -lb, ub)), 0.0)
    terms, errors = _multiply_exactly(coefficients, values)
    if not np.abs(terms).sum() + np.abs(errors).sum() < np.inf:
        return math.inf
    return abs(math.fsum(terms.tolist()) + errors.sum() + entry_errors @ point.x[G.row])


def correct_gap(qp: QP, point: Point, measurement: Measurement, tolerance: Tolerance) -> Measurement:
    """`measurement`, with a precise gap if its rounding error could decide the status."""
    absolute, relative, stationarity = tolerance
    gap_error = _TYPICAL_GAP_ERROR if measurement.gap <= absolute else _MAX_GAP_ERROR
    if relative or stationarity or absolute > gap_error * abs(measurement.objective):
        return measurement
    if not (isinstance(qp.hessian, Explicit) and max(measurement[:3]) <= absolute):
        return measurement
    gap = _compute_precise_gap(qp, qp.hessian, point)
    return measurement._replace(gap=gap, excess=max(gap, *measurement[:3]) / absolute)
