"""The search for violated constraints, with the componentwise limits of docs/tolerances.md.

Each search appends to `violated_constraints` and `violations`, and returns their new length. A violation is
a distance, which is negative for an upper side.
"""

import math
from typing import NamedTuple

import numpy as np

from qpkit.backends.active_set.working_set import WorkingSet, get_sides
from qpkit.jit.decorators import subroutine
from qpkit.linalg.tiles import multiply_dense
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import dot, max_abs
from qpkit.optimality.residuals import ROUNDING, get_variable_scale, sum_row_terms
from qpkit.optimality.tolerance import Tolerance
from qpkit.problem import LinearParts

# A constraint is violated beyond this fraction of its limit, so that rounding cannot then fail verification.
_LIMIT_FRACTION = 0.5
_ROUNDING_LIMIT = _LIMIT_FRACTION * ROUNDING
_LOOSE_TOLERANCE = 5e-5


class ViolationLimits(NamedTuple):
    """The coefficients of the violation up to which a constraint is satisfied."""

    absolute: float
    relative: float
    floor: float  # a distance that is the rounding error of x
    max_distance: float  # bounds all terms but `absolute`, per unit of a row's norm
    zero_row: float  # the whole limit of a row of zeros


@subroutine(forceinline=True)
def compute_tightening(tolerance: float) -> float:
    """Return the fraction of `tolerance` to aim for. Below a loose one, more digits cost little more work."""
    return min(tolerance * (1 / _LOOSE_TOLERANCE), 1.0)


@subroutine(forceinline=True)
def compute_violation_limits(x: Floats, tolerance: Tolerance, noise: float) -> ViolationLimits:
    """A change of x by `noise` times its norm, or by `noise` if the norm exceeds 1, is rounding error."""
    absolute = _LIMIT_FRACTION * tolerance.absolute * compute_tightening(tolerance.absolute)
    relative = _LIMIT_FRACTION * tolerance.relative * compute_tightening(tolerance.relative)
    x_norm = max_abs(x)
    floor = _LIMIT_FRACTION * noise * min(x_norm, 1.0)
    max_distance = floor + (relative + ROUNDING) * x_norm * len(x)
    return ViolationLimits(absolute, relative, floor, max_distance, max(absolute, _LIMIT_FRACTION * noise))


@subroutine()
def filter_violated_rows(
    linear: LinearParts, working_set: WorkingSet, x: Floats, limits: ViolationLimits, start: int, stop: int
) -> int:
    """Keep the violated rows among violated_constraints[start:stop], given their `row_products`."""
    count = np.uint64(start)
    for k in range(max(start, 0), stop):
        i = max(working_set.violated_constraints[k], 0)
        lower, upper = get_sides(linear, i)
        product = working_set.row_products[i]
        violation = min(max(product, lower), upper) - product
        if working_set.row_norms[i] == 0.0:
            working_set.row_norms[i] = math.sqrt(dot(linear.rows[i], linear.rows[i]))
        norm = working_set.row_norms[i]
        limit = limits.absolute + limits.max_distance * norm if norm else limits.zero_row
        if (abs(violation) <= limit) & (violation != 0.0) & (norm > 0.0):
            absolute_sum, scaled_sum = sum_row_terms(linear, i, x)
            limit = limits.absolute + limits.relative * scaled_sum + _ROUNDING_LIMIT * absolute_sum
            limit += limits.floor * norm
        working_set.violated_constraints[count] = i
        working_set.violations[count] = violation / (norm or 1.0)
        count += np.uint64((abs(violation) > limit) & (working_set.active_signs[i] == 0.0))
    return np.int64(count)  # type: ignore[return-value]


@subroutine()
def find_violated_rows(
    linear: LinearParts, working_set: WorkingSet, x: Floats, limits: ViolationLimits, start: int
) -> int:
    """Append the inactive rows that x violates, and leave the products of all rows in `row_products`."""
    products = working_set.row_products
    if not len(products):
        return start
    multiply_dense(linear.rows, x, products)
    count = np.uint64(start)
    is_two_sided = len(linear.rhs_upper) > 0
    for i in range(linear.inequalities):  # without branches, since violations are unpredictable
        is_outside = (products[i] < linear.rhs[i]) | (is_two_sided and products[i] > linear.rhs_upper[i])
        working_set.violated_constraints[count] = i
        count += np.uint64(is_outside & (working_set.active_signs[i] == 0.0))
    for i in range(max(linear.inequalities, 0), len(products)):
        working_set.violated_constraints[count] = i
        count += np.uint64(working_set.active_signs[i] == 0.0)
    if np.int64(count) == start:
        return start
    return filter_violated_rows(linear, working_set, x, limits, start, np.int64(count))  # type: ignore[arg-type]


@subroutine()
def find_violated_bounds(
    linear: LinearParts, working_set: WorkingSet, x: Floats, limits: ViolationLimits, start: int
) -> int:
    """Append the inactive bounds that x violates."""
    row_count = len(linear.rhs)
    signs = working_set.active_signs[row_count:]
    stop = np.uint64(start)
    for j in range(len(x)):
        working_set.violated_constraints[stop] = j
        stop += np.uint64(((x[j] < linear.lb[j]) | (x[j] > linear.ub[j])) & (signs[j] == 0.0))
    count = np.uint64(start)
    for k in range(max(start, 0), np.int64(stop)):
        j = max(working_set.violated_constraints[k], 0)
        violation = min(max(x[j], linear.lb[j]), linear.ub[j]) - x[j]
        working_set.violated_constraints[count] = row_count + j
        working_set.violations[count] = violation
        limit = limits.absolute + limits.floor + _ROUNDING_LIMIT * abs(x[j])
        count += np.uint64(abs(violation) > limit + limits.relative * get_variable_scale(linear, x, j))
    return np.int64(count)  # type: ignore[return-value]
