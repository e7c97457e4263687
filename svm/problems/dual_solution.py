"""Postprocessing of a dual solution: the variables at their bounds, the intercepts and the duality gap.

The intercept of a model without free support vectors follows Chang and Lin (2011), "LIBSVM: a library for
support vector machines".
"""

import math
from typing import NamedTuple

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.types import Floats, Indices

# Interior-point iterates stop short of a bound. Within this relative distance, the gradient decides.
_NEAR_BOUND_TOLERANCE = 1e-5
# A distance or gradient below this is rounding error.
_ROUNDING_TOLERANCE = 1e-13


class DualTerms(NamedTuple):
    """For each dual variable: its linear cost, upper bound, diagonal shift, and entry in the equalities."""

    g: Floats
    upper: Floats
    shift: Floats
    equality_indices: Indices
    equality_coefficients: Floats


class DualPoint(NamedTuple):
    """The dual variables, the objective's gradient at them, and the multipliers of the equalities."""

    alpha: Floats
    gradient: Floats
    mu: Floats


@subroutine()
def _compute_reduced_gradient(terms: DualTerms, point: DualPoint, i: int) -> float:
    """At an optimum, the result is positive only if alpha[i] is zero, and negative only at `upper[i]`."""
    return point.gradient[i] - terms.equality_coefficients[i] * point.mu[terms.equality_indices[i]]


@subroutine()
def _snap_to_bounds(terms: DualTerms, point: DualPoint, diagonal: Floats) -> None:
    """Move a variable that is near a bound onto it, if a coordinate descent step would reach the bound."""
    alpha = point.alpha
    max_alpha = 0.0
    for value in alpha:
        max_alpha = max(max_alpha, value)
    for i in range(len(alpha)):
        gradient = _compute_reduced_gradient(terms, point, i)
        upper_distance = terms.upper[i] - alpha[i]
        if alpha[i] <= 0.0 or (
            alpha[i] < _NEAR_BOUND_TOLERANCE * max_alpha
            and alpha[i] * diagonal[i] < max(gradient, 0.0) + _ROUNDING_TOLERANCE
        ):
            if gradient > 0.0 or alpha[i] < _ROUNDING_TOLERANCE * max_alpha:
                alpha[i] = 0.0
        elif upper_distance <= _ROUNDING_TOLERANCE * alpha[i] or (
            upper_distance < _NEAR_BOUND_TOLERANCE * alpha[i] and upper_distance * diagonal[i] < -gradient
        ):
            alpha[i] = terms.upper[i]


@subroutine(allocates=True)
def _center_multipliers(terms: DualTerms, point: DualPoint) -> None:
    """An equality without a free variable has an interval of optimal multipliers. Take its midpoint."""
    intervals = np.empty((len(point.mu), 2))
    for row in range(len(point.mu)):
        intervals[row, 0], intervals[row, 1] = -math.inf, math.inf
    for i in range(len(point.alpha)):
        row = terms.equality_indices[i]
        sign = terms.equality_coefficients[i]
        alpha = point.alpha[i]
        if sign == 0.0 or terms.upper[i] == 0.0:
            continue
        if 0.0 < alpha < terms.upper[i]:  # a free variable determines the multiplier: mark the row as empty
            intervals[row, 0], intervals[row, 1] = math.inf, -math.inf
        elif (alpha == 0.0) == (sign > 0.0):
            intervals[row, 1] = min(intervals[row, 1], sign * point.gradient[i])
        else:
            intervals[row, 0] = max(intervals[row, 0], sign * point.gradient[i])
    for row in range(len(point.mu)):
        low, high = intervals[row, 0], intervals[row, 1]
        if math.isfinite(low) or math.isfinite(high):
            point.mu[row] = low if high == math.inf else high if low == -math.inf else (low + high) / 2


@subroutine()
def _compute_gap_term(alpha: float, gradient: float, upper: float, shift: float) -> float:
    """Return one variable's term of the duality gap. A negative reduced `gradient` is the primal slack."""
    if shift > 0.0:
        surplus = gradient - shift * alpha
        return gradient * gradient / (2 * shift) if surplus < 0.0 else alpha * (surplus + shift * alpha / 2)
    return alpha * abs(gradient) if gradient >= 0.0 or upper == math.inf else (alpha - upper) * gradient


@compiled()
def postprocess_point(
    terms: DualTerms, point: DualPoint, diagonal: Floats, model_indices: Indices, totals: Floats
) -> None:
    """Snap `point` to its bounds and center its multipliers, in place.

    Adds each model's ||w||^2, dual objective and duality gap to the three rows of `totals`.
    """
    _snap_to_bounds(terms, point, diagonal)
    _center_multipliers(terms, point)
    for i in range(len(model_indices)):
        model = model_indices[i]
        alpha = point.alpha[i]
        quadratic_term = alpha * (point.gradient[i] - terms.g[i])
        reduced_gradient = _compute_reduced_gradient(terms, point, i)
        totals[0, model] += quadratic_term - terms.shift[i] * alpha * alpha
        totals[1, model] -= quadratic_term / 2 + alpha * terms.g[i]
        totals[2, model] += _compute_gap_term(alpha, reduced_gradient, terms.upper[i], terms.shift[i])
