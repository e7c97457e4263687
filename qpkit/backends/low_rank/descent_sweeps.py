"""The compiled sweeps of `coordinate_descent`."""

import math
from typing import NamedTuple

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.prefetch import prefetch, prefetch_row
from qpkit.linalg.rows import add_row, dot_row, get_row_entry, get_row_span
from qpkit.linalg.types import Floats, Indices, Rows

# The columns of the table of coordinates. They are visited in random order, so each fills one cache line.
# MARGIN is how far the gradient may change before the coordinate moves; a violation is a negative margin.
COLUMN_COUNT = 8
VALUE, COST, SHIFT, LOWER, UPPER, STEP_SIZE, MARGIN, SCALE = range(COLUMN_COUNT)
# The columns of `primal`, in descent on the multipliers z: x is UNCLIPPED = WEIGHT * (M'z - g), clipped.
UNCLIPPED, WEIGHT, LB, UB = range(4)

VISIT_COST = 20  # the overhead of visiting a coordinate, in matrix entries

# These three are fractions of a sweep's largest violation.
_SHRINKING_FRACTION = 0.2  # a coordinate with a larger margin is unlikely to move, and is shrunk
_PRIORITY_FRACTION = 0.3  # a coordinate with a larger violation gets extra sweeps
_PRIORITY_TARGET = 0.1 * _PRIORITY_FRACTION  # extra sweeps stop after a tenfold reduction
_MAX_PRIORITISED = 0.25  # of the active coordinates; extra sweeps over more are no faster than full ones
_MAX_EXTRA_COST = 0.3  # of the full sweep's cost, which bounds the loss when extra sweeps do not help

MAX_BACKTRACKS = 10  # each is a secant step on a monotone function, so few are needed
MAX_OVERSHOOT = 0.5  # a step may reverse the sign of the slope by this fraction, and still converge
_MIN_CURVATURE_FRACTION = 1e-3  # of a row's largest curvature; bounds the step when its variables are clipped
_PREFETCH_DISTANCE = 2  # coordinates; enough to hide the latency of memory


class SweepState(NamedTuple):
    """The state that persists between sweeps."""

    table: Floats
    v: Floats  # E'x + (0, h + multipliers), in descent on x
    multipliers: Floats  # of the augmented Lagrangian
    active: Indices  # the coordinates that shrinking has not removed
    prioritised: Indices  # those that get extra sweeps
    random_state: np.ndarray


@subroutine()
def _shuffle_indices(order: Indices, random_state: np.ndarray) -> None:
    """Fisher-Yates shuffle, with a linear congruential generator that keeps no global state."""
    seed = random_state[0]
    for k in range(len(order) - 1, 0, -1):
        seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = ((seed >> np.uint64(32)) * np.uint64(k + 1)) >> np.uint64(32)
        order[k], order[j] = order[j], order[k]
    random_state[0] = seed


@subroutine()
def _filter_by_margin(table: Floats, order: Indices, limit: float, out: Indices) -> int:
    """Copy to `out` the coordinates of `order` whose margin is below `limit`. Return their number."""
    count = 0
    for i in order:
        out[count] = i
        count += table[i, MARGIN] < limit
    return count


@subroutine(forceinline=True)
def _prefetch_coordinate(matrix: Rows, table: Floats, order: Indices, position: int) -> None:
    coordinate = order[min(position + _PREFETCH_DISTANCE, len(order) - 1)]
    prefetch(table, coordinate * COLUMN_COUNT)
    prefetch_row(matrix, coordinate)


@subroutine()
def _sweep_variables(coupling: Rows, state: SweepState, order: Indices) -> tuple[float, int]:
    """Take a projected step on each variable of `order`. Return the largest violation and the cost."""
    table, v = state.table, state.v
    violation = 0.0
    cost = 0
    for position, i in enumerate(order):
        _prefetch_coordinate(coupling, table, order, position)
        x, lower, upper = table[i, VALUE], table[i, LOWER], table[i, UPPER]
        slope = table[i, COST] + table[i, SHIFT] * x + dot_row(coupling, i, v)
        table[i, MARGIN] = margin = min(slope if x < upper else math.inf, -slope if x > lower else math.inf)
        cost += VISIT_COST + get_row_span(coupling, i)[1]
        if margin < 0.0:
            violation = max(violation, -margin)
            table[i, VALUE] = min(max(x - table[i, STEP_SIZE] * slope, lower), upper)
            add_row(coupling, i, table[i, VALUE] - x, v)
            cost += get_row_span(coupling, i)[1]
    return violation, cost


@subroutine()
def _evaluate_row(rows: Rows, k: int, primal: Floats) -> tuple[float, float]:
    """Return row k times x, and the derivative of that product with respect to the row's multiplier."""
    start, count = get_row_span(rows, k)
    product = 0.0
    derivative = 0.0
    for position in range(start, start + count):
        j, value = get_row_entry(rows, k, position)
        x = min(max(primal[j, UNCLIPPED], primal[j, LB]), primal[j, UB])
        product += value * x
        derivative += value * value * primal[j, WEIGHT] * np.float64(x == primal[j, UNCLIPPED])
    return product, derivative


@subroutine()
def _apply_multiplier_change(rows: Rows, k: int, change: float, primal: Floats) -> float:
    """Update `primal` for a `change` in row k's multiplier. Return row k times the new x."""
    start, count = get_row_span(rows, k)
    product = 0.0
    for position in range(start, start + count):
        j, value = get_row_entry(rows, k, position)
        primal[j, UNCLIPPED] += change * value * primal[j, WEIGHT]
        product += value * min(max(primal[j, UNCLIPPED], primal[j, LB]), primal[j, UB])
    return product


@subroutine()
def _sweep_multipliers(rows: Rows, state: SweepState, order: Indices, primal: Floats) -> tuple[float, int]:
    """Take a backtracked Newton step on each multiplier of `order`. Return the violation and the cost."""
    table = state.table
    violation = 0.0
    cost = 0
    for position, k in enumerate(order):
        _prefetch_coordinate(rows, table, order, position)
        z, lower = table[k, VALUE], table[k, LOWER]
        product, curvature = _evaluate_row(rows, k, primal)
        slope = product + table[k, COST]
        table[k, MARGIN] = margin = min(slope, -slope if z > lower else math.inf) * table[k, SCALE]
        cost += VISIT_COST + 2 * get_row_span(rows, k)[1]
        violation = max(violation, -margin)
        step = max(-slope / max(curvature, _MIN_CURVATURE_FRACTION / table[k, STEP_SIZE]), lower - z)
        for _ in range(MAX_BACKTRACKS if margin < 0.0 else 0):
            product = _apply_multiplier_change(rows, k, z + step - table[k, VALUE], primal)
            overshoot = -(product + table[k, COST]) / slope
            table[k, VALUE] = z + step
            cost += 2 * get_row_span(rows, k)[1]
            if overshoot <= MAX_OVERSHOOT:
                break
            step /= 1.0 + overshoot
    return violation, cost


@subroutine()
def _sweep_in_random_order(
    matrix: Rows, state: SweepState, order: Indices, primal: Floats | None
) -> tuple[float, int]:
    _shuffle_indices(order, state.random_state)
    if primal is None:
        return _sweep_variables(matrix, state, order)
    return _sweep_multipliers(matrix, state, order, primal)


@subroutine()
def _update_multipliers(state: SweepState) -> None:
    """The step of the method of multipliers: add the equalities' residuals to their multipliers."""
    z = state.v[len(state.v) - len(state.multipliers) :]
    for k in range(len(z)):
        state.multipliers[k], z[k] = z[k], 2.0 * z[k] - state.multipliers[k]


@compiled(allocates=False)
def run_sweep(
    matrix: Rows, state: SweepState, active_count: int, primal: Floats | None
) -> tuple[float, int, int]:
    """Sweep the first `active_count` active coordinates, shrink, and repeat the most violating ones.

    A few coordinates, such as nearly equal samples with opposite labels, often limit the convergence rate.
    Returns the largest violation, the cost, and the new active count.
    """
    table = state.table
    violation, cost = _sweep_in_random_order(matrix, state, state.active[:active_count], primal)
    _update_multipliers(state)
    limit = _SHRINKING_FRACTION * violation
    active_count = _filter_by_margin(table, state.active[:active_count], limit, state.active)
    limit = -_PRIORITY_FRACTION * violation
    priority_count = _filter_by_margin(table, state.active[:active_count], limit, state.prioritised)
    extra_cost = 0
    while priority_count < _MAX_PRIORITISED * active_count and extra_cost < _MAX_EXTRA_COST * cost:
        priority_violation, sweep_cost = _sweep_in_random_order(
            matrix, state, state.prioritised[:priority_count], primal
        )
        extra_cost += sweep_cost
        if priority_violation <= _PRIORITY_TARGET * violation:
            break
    return violation, cost + extra_cost, active_count
