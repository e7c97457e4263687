"""Platt scaling: a sigmoid that maps a binary model's decision values to probabilities.

The model is from Platt (1999), "Probabilistic outputs for support vector machines and comparisons to
regularized likelihood methods". It is fitted by Newton's method with backtracking, as in Lin, Lin and Weng
(2007), "A note on Platt's probabilistic outputs for support vector machines".
"""

import math
from typing import NamedTuple

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.types import Floats

# Keeps the Hessian positive definite when all decision values are equal.
_REGULARISATION = 1e-12
# The usual Armijo constant: a step must achieve this fraction of its predicted decrease.
_SUFFICIENT_DECREASE = 1e-4
# The fit stops when the predicted decrease is below this fraction of the log loss.
_RELATIVE_TOLERANCE = 1e-7
# Counts backtracking steps too. A fit normally needs about ten evaluations.
_MAX_EVALUATIONS = 200


class CalibrationData(NamedTuple):
    """For each sample, its held-out decision value, its target and its weight."""

    values: Floats
    targets: Floats
    weights: Floats


class _NewtonStep(NamedTuple):
    """The log loss at a point, the Newton step from it, and the step's first-order decrease of the loss."""

    loss: float
    slope_step: float
    offset_step: float
    predicted_decrease: float


@subroutine()
def _compute_newton_step(data: CalibrationData, slope: float, offset: float) -> _NewtonStep:
    loss = 0.0
    slope_gradient = offset_gradient = 0.0
    slope_curvature = offset_curvature = _REGULARISATION
    mixed_curvature = 0.0
    for i in range(len(data.values)):
        value = data.values[i]
        weight = data.weights[i]
        z = slope * value + offset
        odds = math.exp(-abs(z))  # of the less probable class, so it cannot overflow
        residual = weight * (data.targets[i] - (odds if z > 0.0 else 1.0) / (1 + odds))
        curvature = weight * odds / (1 + odds) ** 2
        loss += weight * (data.targets[i] * z + max(-z, 0.0) + math.log1p(odds))
        slope_gradient += residual * value
        offset_gradient += residual
        slope_curvature += curvature * value * value
        mixed_curvature += curvature * value
        offset_curvature += curvature
    determinant = (
        slope_curvature * offset_curvature * (1 + _REGULARISATION) - mixed_curvature * mixed_curvature
    )
    slope_step = (mixed_curvature * offset_gradient - offset_curvature * slope_gradient) / determinant
    offset_step = (mixed_curvature * slope_gradient - slope_curvature * offset_gradient) / determinant
    predicted_decrease = -(slope_step * slope_gradient + offset_step * offset_gradient)
    return _NewtonStep(loss, slope_step, offset_step, predicted_decrease)


@subroutine()
def _smooth_targets(data: CalibrationData, pseudocount: float) -> float:
    """Replace the signs in `data.targets` with smoothed probabilities, and return the prior's offset."""
    positive_weight = negative_weight = 0.0
    for i in range(len(data.targets)):
        positive_weight += data.weights[i] * (data.targets[i] > 0.0)
        negative_weight += data.weights[i] * (data.targets[i] < 0.0)
    positive_target = 1 - pseudocount / (positive_weight + 2 * pseudocount)
    negative_target = pseudocount / (negative_weight + 2 * pseudocount)
    for i in range(len(data.targets)):
        data.targets[i] = positive_target if data.targets[i] > 0 else negative_target
    return math.log((negative_weight + 1) / (positive_weight + 1))


@compiled(_nrt=False)
def fit_sigmoid(data: CalibrationData, pseudocount: float) -> tuple[float, float]:
    """Fit P(positive) = 1 / (1 + exp(slope * value + offset)).

    `data.targets` holds the signs of the labels, and is overwritten. `pseudocount` smooths the targets, which
    keeps the slope finite; Platt uses 1. Returns the slope and the offset.
    """
    prior_offset = _smooth_targets(data, pseudocount)
    slope = 0.0
    offset = prior_offset
    step_size = 1.0
    current = _compute_newton_step(data, slope, offset)
    for _ in range(_MAX_EVALUATIONS):
        if not current.predicted_decrease > _RELATIVE_TOLERANCE * current.loss:
            break
        trial_slope = slope + step_size * current.slope_step
        trial_offset = offset + step_size * current.offset_step
        trial = _compute_newton_step(data, trial_slope, trial_offset)
        if trial.loss < current.loss - _SUFFICIENT_DECREASE * step_size * current.predicted_decrease:
            slope, offset = trial_slope, trial_offset
            current = trial
            step_size = 1.0
        else:
            step_size /= 2
    if slope > 0.0:  # with very few samples, held-out values can be anticorrelated with the labels
        slope, offset = 0.0, prior_offset
    return slope, offset
