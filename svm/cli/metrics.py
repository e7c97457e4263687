"""Regression metrics, under the names that LIBSVM prints and that scripts parse."""

import numpy as np

from qpkit.linalg.types import Floats


def compute_regression_metrics(predicted: Floats, y: Floats) -> dict[str, float]:
    """Return the mean squared error and the squared correlation coefficient, by their printed names."""
    centred_predicted, centred_y = predicted - predicted.mean(), y - y.mean()
    with np.errstate(all="ignore"):  # the correlation with a constant is NaN
        squared_norms = (centred_predicted @ centred_predicted) * (centred_y @ centred_y)
        return {
            "Mean squared error": float(np.mean((predicted - y) ** 2)),
            "Squared correlation coefficient": float((centred_predicted @ centred_y) ** 2 / squared_norms),
        }
