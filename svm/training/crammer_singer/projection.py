"""Projection onto a simplex, by the method of Michelot (1986), "A finite algorithm for finding the projection
of a point onto the canonical simplex of R^n".
"""

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.types import Floats


@subroutine()
def project_onto_simplex(values: Floats, upper: Floats, count: int, total: float) -> None:
    """Replace the first `count` values by the nearest that sum to `total` and do not exceed `upper`.

    The result is min(values + shift, upper). Any guess of the free entries gives a lower bound on the shift.
    """
    deepest = 0
    for m in range(count):
        if upper[m] - values[m] > upper[deepest] - values[deepest]:
            deepest = m
    remainder = total
    for m in range(count):
        remainder -= upper[m] if m != deepest else 0.0
    shift = remainder - values[deepest]
    previous_free_count = count + 1
    while True:
        free_count = 0
        deficit = total
        for m in range(count):
            is_free = values[m] + shift < upper[m]
            free_count += is_free
            deficit -= values[m] if is_free else upper[m]
        if free_count <= 1 or free_count >= previous_free_count:
            break
        shift = deficit / free_count
        previous_free_count = free_count
    for m in range(count):
        values[m] = min(values[m] + shift, upper[m])
    if free_count <= 1:  # a vertex, without rounding error
        values[deepest] = remainder


@compiled()
def project_gradient_steps(center: Floats, gradient: Floats, step_sizes: Floats, upper: Floats) -> Floats:
    """Return the projection of each row of center - step_sizes * gradient onto its simplex."""
    row_count, class_count = center.shape
    out = np.empty((row_count, class_count))
    for i in range(row_count):
        max_gradient = gradient[i, 0]  # subtracting it keeps the free entries accurate after a long step
        for m in range(class_count):
            max_gradient = max(max_gradient, gradient[i, m])
        for m in range(class_count):
            out[i, m] = center[i, m] + step_sizes[i] * (max_gradient - gradient[i, m])
        project_onto_simplex(out[i], upper[i], class_count, 0.0)
    return out
