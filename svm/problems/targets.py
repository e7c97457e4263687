"""Regression targets with outliers: a robust scale, and clipping that leaves the solution unchanged."""

import numpy as np

from qpkit.linalg.types import Floats
from svm.kernels.rows import sort_distinct

# Clipped targets stay far outside the tube, whatever the rounding error and the solver's tolerance.
_CLIPPING_SAFETY_FACTOR = 2


def compute_typical_magnitude(values: Floats) -> float:
    """Return the lower median of the distinct non-zero |values|.

    Counting each magnitude once keeps a frequent sentinel, or a majority of zeros, from setting the result.
    A single magnitude may itself be an outlier, so it is capped at 1.
    """
    magnitudes = sort_distinct(np.abs(values[values != 0]))
    if len(magnitudes) < 2:
        return float(magnitudes.min(initial=1.0))
    return float(magnitudes[(len(magnitudes) - 1) // 2])


def _find_upper_quantile(values: Floats, weights: Floats, fraction: float) -> float:
    """Return the smallest of `values` above which there is less than `fraction` of the weight."""
    order = values.argsort()[::-1]
    cumulative_weights = weights[order].cumsum()
    return float(values[order[cumulative_weights.searchsorted(fraction * cumulative_weights[-1])]])


def clip_targets(
    y: Floats, costs: Floats, max_diagonal: float, epsilon: float, has_intercept: bool, nu: float = 1.0
) -> tuple[Floats, float]:
    """Clip the targets that no model can reach. Return the targets, and the loss that clipping removed.

    Outside the tube, the slope of the epsilon-insensitive loss does not depend on the target. So the solution
    is unchanged, and a sentinel such as 1e38 cannot swamp the other terms in float64. `max_diagonal` is that
    of a positive semidefinite kernel matrix, and `has_intercept` means an intercept without a penalty.
    """
    max_value = max_diagonal * float(costs.sum())  # bounds |f - b|, since no coefficient exceeds its cost
    if np.abs(y).max() <= max_value:
        return y, 0.0
    center = _find_upper_quantile(y, costs, 0.5) if has_intercept else 0.0
    # At least nu / 2 of the weight is on or beyond each side of the tube, which bounds those sides.
    max_reach = _find_upper_quantile(np.abs(y - center), costs, nu / 2) + 2 * (epsilon + max_value)
    max_deviation = _CLIPPING_SAFETY_FACTOR * max_reach
    clipped = y.clip(center - max_deviation, center + max_deviation)
    return clipped, float(np.einsum("i,i->", costs, np.abs(y - clipped)))
