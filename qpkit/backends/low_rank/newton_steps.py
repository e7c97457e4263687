"""The compiled parts of a semismooth Newton step on the piecewise quadratic dual function of v."""

import math
from typing import NamedTuple

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import add_row, dot_row
from qpkit.linalg.types import Csr, Floats, Indices, Rows

_SLOPE_TOLERANCE = 0.05  # of the initial slope: the curvature condition of a nearly exact line search
_MAX_LINE_SEARCH_STEPS = 100  # reached only when rounding error dominates the slope
# Where Newton's step leaves the bracket, bisection is geometric, since the step may be of any magnitude.
_BACKTRACK_FACTOR = 0.1  # without a positive lower end
_MAX_BRACKET_RATIO = 16.0  # without a near upper end


class ProximalSubproblem(NamedTuple):
    """The active variables of one proximal iteration.

    For a given v, each minimises its own term at `x`, which is `unclipped` projected onto its bounds.
    """

    indices: Indices
    unclipped: Floats
    x: Floats
    lb: Floats
    ub: Floats
    weight: Floats  # the inverse curvature: how far `unclipped` decreases per unit of linear cost
    proximal_weight: Floats  # the proximal term is proximal_weight * (x - centre)² / 2
    centre: Floats


@subroutine(simd=True)
def _evaluate_line_derivatives(
    subproblem: ProximalSubproblem, cost_change: Floats, step: float
) -> tuple[float, float]:
    """Return the variables' part of the change in slope from 0 to `step`, and of the curvature at `step`."""
    unclipped, x, weight = subproblem.unclipped, subproblem.x, subproblem.weight
    lb, ub = subproblem.lb, subproblem.ub
    slope = 0.0
    curvature = 0.0
    for k in range(len(cost_change)):
        rate = weight[k] * cost_change[k]
        value = unclipped[k] - step * rate
        clipped = min(max(value, lb[k]), ub[k])
        slope += cost_change[k] * (x[k] - clipped)
        curvature += cost_change[k] * rate if clipped == value else 0.0
    return slope, curvature


@compiled(allocates=False)
def search_line(
    subproblem: ProximalSubproblem, cost_change: Floats, decrement: float, base_curvature: float
) -> float:
    """Return a step length near the minimiser along a direction, by a safeguarded Newton iteration.

    The initial slope is -`decrement`. `base_curvature` is the curvature that does not come from x.
    """
    low, high = 0.0, math.inf
    step = 1.0
    for _ in range(_MAX_LINE_SEARCH_STEPS):
        slope, curvature = _evaluate_line_derivatives(subproblem, cost_change, step)
        slope += step * base_curvature - decrement
        if abs(slope) <= _SLOPE_TOLERANCE * decrement:
            return step
        low, high = (step, high) if slope < 0.0 else (low, step)
        step -= slope / (curvature + base_curvature)
        if not low < step < high:
            if low == 0.0:
                step = _BACKTRACK_FACTOR * high
            else:
                step = math.sqrt(low * min(high, _MAX_BRACKET_RATIO * low))
    return low


@compiled(allocates=False)
def apply_step(
    coupling: Rows, subproblem: ProximalSubproblem, cost_change: Floats, step: float, gradient: Floats
) -> int:
    """Update x and `gradient` for `step * cost_change`. Return how many variables reach or leave a bound."""
    unclipped, x, weight = subproblem.unclipped, subproblem.x, subproblem.weight
    lb, ub = subproblem.lb, subproblem.ub
    breakpoint_count = 0
    for k in range(len(x)):
        was_free = x[k] == unclipped[k]
        unclipped[k] -= step * weight[k] * cost_change[k]
        value = min(max(unclipped[k], lb[k]), ub[k])
        if value != x[k]:
            breakpoint_count += not (was_free and value == unclipped[k])
            add_row(coupling, subproblem.indices[k], x[k] - value, gradient)
            x[k] = value
    return breakpoint_count


@compiled(simd=True, allocates=False)
def measure_proximal_term(subproblem: ProximalSubproblem) -> tuple[float, float]:
    """Return twice the proximal term, and the maximum norm of its gradient."""
    x, centre, proximal_weight = subproblem.x, subproblem.centre, subproblem.proximal_weight
    squared_distance = 0.0
    max_gradient = 0.0
    for k in range(len(x)):
        gradient = proximal_weight[k] * (x[k] - centre[k])
        squared_distance += gradient * (x[k] - centre[k])
        max_gradient = max(max_gradient, abs(gradient))
    return squared_distance, max_gradient


@compiled(allocates=False)
def fill_margins(costs: Floats, shift: Floats, x: Floats, lb: Floats, ub: Floats, out: Floats) -> None:
    """Write how far each variable's cost may change while it stays optimal. A violation is negative."""
    for i in range(len(x)):
        slope = costs[i] + shift[i] * x[i]
        out[i] = min(slope if x[i] < ub[i] else math.inf, -slope if x[i] > lb[i] else math.inf)


@compiled(simd=True, allocates=False)
def add_outer_products(coupling: Csr, indices: Indices, weights: Floats, out: Floats) -> None:
    """Add coupling[indices]' diag(weights) coupling[indices] to the upper triangle of `out`."""
    indptr, columns, values = coupling.indptr, coupling.indices, coupling.data
    for k in range(len(indices)):
        stop = np.uint64(indptr[indices[k] + 1])
        for p in range(np.uint64(indptr[indices[k]]), stop):
            i = np.uint32(columns[p])
            factor = weights[k] * values[p]
            for q in range(p, stop):
                out[i, np.uint32(columns[q])] += factor * values[q]


@compiled(allocates=False)
def add_normal_product(coupling: Rows, indices: Indices, weights: Floats, p: Floats, out: Floats) -> None:
    """Add coupling[indices]' diag(weights) coupling[indices] p to `out`."""
    for k in range(len(indices)):
        add_row(coupling, indices[k], weights[k] * dot_row(coupling, indices[k], p), out)
