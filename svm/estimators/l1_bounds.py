"""The smallest useful C of an L1-penalised linear classifier."""

import numpy as np
from numpy.typing import ArrayLike

from svm.docstrings import expand_docstring
from svm.validation.inputs import MatrixLike, encode_labels, validate_features
from svm.validation.parameters import CONSTRAINTS, allow_strings, validate_parameters

# The magnitude of each loss's derivative at a margin of zero.
_LOSS_SLOPES = {"squared_hinge": 2.0, "log": 0.5}
_CONSTRAINTS = {**CONSTRAINTS, "loss": allow_strings(*_LOSS_SLOPES)}


@expand_docstring
def l1_min_c(
    X: MatrixLike,
    y: ArrayLike,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """Compute the C below which an L1-penalised linear classifier has only zero coefficients.

    Parameters
    ----------
    {X}
    y : array-like of shape (n_samples,)
        Class labels.
    loss : {"squared_hinge", "log"}, default="squared_hinge"
        The loss of ``LinearSVC(penalty="l1")``, or that of logistic regression.
    {fit_intercept, intercept_scaling}

    Returns
    -------
    C : float
        The start of the regularisation path.

    Examples
    --------
    >>> import svm
    >>> svm.l1_min_c([[-3], [-1], [1], [5]], [0, 0, 1, 1])
    0.05
    """
    parameters = {"loss": loss, "fit_intercept": fit_intercept, "intercept_scaling": intercept_scaling}
    validate_parameters("l1_min_c", parameters, _CONSTRAINTS)
    features = validate_features(X)
    classes, class_indices = encode_labels(y, features.shape[0])
    signs = np.where(class_indices[:, None] == np.arange(len(classes)), 1.0, -1.0)
    intercept_correlation = fit_intercept * intercept_scaling * np.abs(signs.sum(axis=0)).max()
    max_correlation = max(np.abs(features.T @ signs).max(), intercept_correlation)
    if not max_correlation:
        raise ValueError("Ill-posed l1_min_c calculation: on this data, every C gives zero coefficients")
    return float(1 / (_LOSS_SLOPES[loss] * max_correlation))
