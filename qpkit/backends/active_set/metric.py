"""The diagonal metric of the proximal term, which follows the units of the variables."""

import math

import numpy as np

from qpkit.backends.active_set.range_space import DenseProblem
from qpkit.backends.active_set.working_set import DualState, WorkingSet, get_sides
from qpkit.jit.buffers import view_buffer
from qpkit.jit.decorators import subroutine
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import dot, fill_vector
from qpkit.problem import LinearParts

_GEOMETRIC_PASSES = 4  # the metric needs only the order of magnitude of each variable's unit
_DIAGONAL_WEIGHT = 1e-2  # only the factorisation needs this part, whereas the other keeps the iterates near
_MIN_RELATIVE_METRIC = 1e-6  # relative to the largest curvature, which limits the metric's condition number
# The 15 bits of a float64 that follow its sign are about 16 log2 of its magnitude, plus a constant.
_LOGARITHM_SHIFT = 48
_LOGARITHM_MASK = 0x7FFF
_LOGARITHM_SCALE = 16


@subroutine()
def _estimate_units(linear: LinearParts, working_set: WorkingSet, units: Floats) -> None:
    """Scale the rows and g to geometric means of 1. Unlike norms, those cancel the given units."""
    n, row_count = len(units), len(linear.rhs)
    logarithms, sums = working_set.free_variables, working_set.schur_constraints
    counts = working_set.violated_constraints
    fill_vector(logarithms, 0)
    for _ in range(_GEOMETRIC_PASSES):
        for j in range(n):
            sums[j] = counts[j] = 0
        for i in range(row_count + 1):
            bits = view_buffer(linear.rows[i] if i < row_count else linear.g, 0, (n,), np.int64)
            total = count = 0
            for j in range(n):
                logarithm = bits[j] >> _LOGARITHM_SHIFT & _LOGARITHM_MASK
                total += logarithm + logarithms[j] if logarithm else 0
                count += logarithm > 0
            mean = total // max(count, 1)
            for j in range(n if count > 1 else 0):
                logarithm = bits[j] >> _LOGARITHM_SHIFT & _LOGARITHM_MASK
                sums[j] += mean - logarithm if logarithm else 0
                counts[j] += logarithm > 0
        max_change = 0
        for j in range(n):
            logarithm = sums[j] // max(counts[j], 1)
            max_change = max(max_change, abs(logarithm - logarithms[j]))
            logarithms[j] = logarithm
        if max_change <= _LOGARITHM_SCALE:  # no unit has changed by more than a factor of 2
            break
    for j in range(n):
        units[j] = math.exp(logarithms[j] * (math.log(2.0) / _LOGARITHM_SCALE))


@subroutine()
def compute_metric(problem: DenseProblem, working_set: WorkingSet, state: DualState) -> None:
    """Set `metric` to part of the diagonal of G plus cost over distance, in equilibrated units."""
    linear = problem.linear
    n = len(state.x)
    units, column_norms = state.metric, state.normal
    _estimate_units(linear, working_set, units)
    # A pass in the infinity norm undoes the effect of negligible entries on the geometric means.
    distance = 1.0
    fill_vector(column_norms, 0.0)
    for i in range(len(linear.rhs)):
        row = linear.rows[i]
        norm = 0.0
        for j in range(n):
            norm = max(norm, abs(row[j]) * units[j])
        factor = 1.0 / (norm or math.inf)
        lower, upper = get_sides(linear, i)
        product = dot(row, state.x)
        distance = max(distance, factor * max(lower - product, product - upper))
        for j in range(n):
            column_norms[j] = max(column_norms[j], abs(row[j]) * factor)
    max_curvature = max_cost = 0.0
    for j in range(n):
        if column_norms[j]:
            max_curvature = max(max_curvature, problem.G[j, j] / column_norms[j] ** 2)
            max_cost = max(max_cost, abs(linear.g[j]) / column_norms[j])
    curvature = max(max_cost / distance or max_curvature or 1.0, _MIN_RELATIVE_METRIC * max_curvature)
    for j in range(n):
        diagonal = abs(problem.G[j, j])
        # A variable that is in no row has only its own cost, and cannot affect the others' metric.
        cost_term = curvature * column_norms[j] ** 2 or abs(linear.g[j])
        state.metric[j] = _DIAGONAL_WEIGHT * diagonal + cost_term or 1.0
