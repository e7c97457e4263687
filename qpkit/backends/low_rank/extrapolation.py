"""Acceleration of coordinate descent by a line search along the displacement of the latest sweeps.

This is the method of parallel tangents (Shah, Buehler and Kempthorne, 1964) with a few sweeps in place of a
gradient step. As with conjugate gradients, the number of sweeps then grows with about the square root of the
condition number.
"""

import numpy as np

from qpkit.backends.low_rank.descent_sweeps import (
    COST,
    LB,
    LOWER,
    MAX_BACKTRACKS,
    MAX_OVERSHOOT,
    SHIFT,
    UB,
    UNCLIPPED,
    UPPER,
    VALUE,
    WEIGHT,
    SweepState,
)
from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import add_row
from qpkit.linalg.types import Floats, Indices, Rows
from qpkit.linalg.vectors import add_multiple


@subroutine(simd=True)
def _evaluate_primal_term(primal: Floats, product: Floats, step: float) -> tuple[float, float]:
    """Return the slope and curvature at `step` of the multipliers' piecewise quadratic term."""
    slope = curvature = 0.0
    for j in range(len(product)):
        rate = primal[j, WEIGHT] * product[j]
        unclipped = primal[j, UNCLIPPED] + step * rate
        x = min(max(unclipped, primal[j, LB]), primal[j, UB])
        slope += product[j] * x
        curvature += product[j] * rate if x == unclipped else 0.0
    return slope, curvature


@subroutine(simd=True)
def _search_line(
    state: SweepState, active: Indices, direction: Floats, product: Floats, primal: Floats | None
) -> float:
    """Return a Newton step along `direction`, or zero. `product` is matrix' times `direction`."""
    table, v = state.table, state.v
    slope = curvature = 0.0
    for k, i in enumerate(active):
        slope += direction[k] * (table[i, COST] + table[i, SHIFT] * table[i, VALUE])
        curvature += table[i, SHIFT] * direction[k] * direction[k]
    if primal is None:
        for j in range(len(v)):
            slope += product[j] * v[j]
            curvature += product[j] * product[j]
        return -slope / curvature if slope < 0.0 < curvature else 0.0
    primal_slope, primal_curvature = _evaluate_primal_term(primal, product, 0.0)
    initial_slope = slope + primal_slope
    step = -initial_slope / primal_curvature
    for _ in range(MAX_BACKTRACKS if 0.0 < step < np.inf else 0):
        overshoot = -(slope + _evaluate_primal_term(primal, product, step)[0]) / initial_slope
        if overshoot <= MAX_OVERSHOOT:
            return step
        step /= 1.0 + overshoot
    return 0.0


@compiled()
def extrapolate_coordinates(
    matrix: Rows, state: SweepState, active_count: int, previous: Floats, primal: Floats | None
) -> None:
    """Move the free active coordinates away from their `previous` values, which become the current ones."""
    table, active = state.table, state.active[:active_count]
    direction = np.zeros(active_count)
    product = np.zeros(matrix.shape[1])
    for k, i in enumerate(active):
        if table[i, LOWER] < table[i, VALUE] < table[i, UPPER]:
            direction[k] = table[i, VALUE] - previous[i]
            add_row(matrix, i, direction[k], product)
        previous[i] = table[i, VALUE]
    max_step = _search_line(state, active, direction, product, primal)
    if max_step == 0.0:
        return
    # Projecting the step onto the bounds changes its direction, so the length is computed again.
    for k, i in enumerate(active):
        low, high = table[i, LOWER] - table[i, VALUE], table[i, UPPER] - table[i, VALUE]
        projected = min(max(direction[k], low / max_step), high / max_step)
        if projected != direction[k]:
            add_row(matrix, i, projected - direction[k], product)
            direction[k] = projected
    step = min(_search_line(state, active, direction, product, primal), max_step)
    for k, i in enumerate(active):
        table[i, VALUE] = min(max(table[i, VALUE] + step * direction[k], table[i, LOWER]), table[i, UPPER])
    if primal is None:
        add_multiple(step, product, state.v)
    else:
        for j in range(len(product)):
            primal[j, UNCLIPPED] += step * primal[j, WEIGHT] * product[j]
