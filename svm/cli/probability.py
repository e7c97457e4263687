"""LIBSVM's probability estimates (-b 1) for regressors and one-class models, whose estimators have none.

Regression residuals are modelled by a zero-mean Laplace distribution, as in Chang and Lin (2011), "LIBSVM:
A Library for Support Vector Machines". One-class probabilities come from quantiles of the decision values.
"""

import numpy as np

from qpkit.linalg.types import Floats
from svm.io.model_file import DENSITY_MARK_COUNT

# Both values are LIBSVM's.
_OUTLIER_DEVIATIONS = 5
_MIN_PROBABILITY = 0.001


def estimate_laplace_scale(residuals: Floats) -> float:
    """Return the scale of a Laplace distribution fitted to `residuals`, excluding outliers."""
    magnitudes = np.abs(residuals)
    standard_deviation = np.sqrt(2) * magnitudes.mean()
    return float(magnitudes[magnitudes <= _OUTLIER_DEVIATIONS * standard_deviation].mean())


def compute_density_marks(decision_values: Floats) -> Floats:
    """Return the midpoints between quantiles of the negative and of the non-negative `decision_values`."""
    values = np.sort(decision_values)
    marks_per_side = DENSITY_MARK_COUNT // 2
    outlier_count = int((values < 0).sum())
    inlier_count = len(values) - outlier_count
    if min(outlier_count, inlier_count) < marks_per_side:
        raise ValueError(
            f"-b 1 requires {marks_per_side} training rows on each side of the boundary, but there are "
            f"{inlier_count} inliers and {outlier_count} outliers; change -n or add rows"
        )
    steps = np.arange(marks_per_side)
    outlier_quantiles = values[steps * outlier_count // marks_per_side]
    inlier_quantiles = values[outlier_count - 1 + (steps + 1) * inlier_count // marks_per_side]
    edges = np.r_[outlier_quantiles, 0, inlier_quantiles]
    return (edges[:-1] + edges[1:]) / 2


def compute_inlier_probabilities(decision_values: Floats, density_marks: Floats) -> Floats:
    """Return the fraction of `density_marks` at or below each value, clipped away from 0 and 1."""
    fractions = np.searchsorted(density_marks, decision_values, side="right") / len(density_marks)
    return np.clip(fractions, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
