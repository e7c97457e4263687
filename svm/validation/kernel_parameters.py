"""Conversion of scikit-learn's `kernel`, `gamma`, `degree` and `coef0` parameters to a kernel object."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from qpkit.jit.decorators import compiled
from qpkit.linalg.types import Floats, Indices
from svm import kernels
from svm.validation.inputs import OVERFLOW_MESSAGE, Features

type KernelLike = str | kernels.Kernel | Callable[[Any, Any], Any]
"""The values of a `kernel` parameter."""

# A standard deviation below this fraction of the mean is the rounding error of constant data.
_MIN_RELATIVE_DEVIATION = 1e-15


def is_kernel_function(kernel: KernelLike) -> bool:
    """Whether `kernel` is a user-defined function, which receives X without validation."""
    return callable(kernel) and not isinstance(kernel, kernels.Kernel)


@compiled(simd=True, _nrt=False)
def _compute_moments(
    values: Floats, row_starts: Indices, weights: Floats, feature_count: int, centre: float
) -> tuple[float, float]:
    """Return the weighted sums of x - centre and of its square. Entries that are not stored are zero."""
    first_moment = second_moment = 0.0
    for i in range(len(weights)):
        row = values[row_starts[i] : row_starts[i + 1]]
        zero_count = feature_count - len(row)
        row_sum = zero_count * -centre
        row_square_sum = zero_count * centre * centre
        for j in range(len(row)):
            row_sum += row[j] - centre
            row_square_sum += (row[j] - centre) ** 2
        first_moment += weights[i] * row_sum
        second_moment += weights[i] * row_square_sum
    return first_moment, second_moment


def _compute_variance(X: Features, weights: Floats) -> float:
    """Return the variance of all entries of X, with weighted rows, by the corrected two-pass algorithm."""
    feature_count = X.shape[1]
    if sparse.issparse(X):
        values = X.data.view()
        row_starts = X.indptr.astype(np.int64)
    else:
        values = X.ravel().view()
        row_starts = np.arange(0, X.size + 1, feature_count)
    values.flags.writeable = False  # so that read-only and writable X share one compiled signature
    total_weight = weights.sum() * feature_count
    mean = _compute_moments(values, row_starts, weights, feature_count, 0.0)[0] / total_weight
    first_moment, second_moment = _compute_moments(values, row_starts, weights, feature_count, mean)
    variance = second_moment / total_weight - (first_moment / total_weight) ** 2
    return 0.0 if variance <= (_MIN_RELATIVE_DEVIATION * mean) ** 2 else variance


def resolve_gamma(gamma: float | str, X: Features, weights: Floats) -> float:
    """Return the numeric value of `gamma`, which may be "scale" or "auto", for this training set."""
    if not isinstance(gamma, str):
        return float(gamma)
    if gamma == "auto":
        return 1 / X.shape[1]
    variance = _compute_variance(X, weights)
    if not variance < np.inf:
        raise ValueError(OVERFLOW_MESSAGE)
    return 1 / (X.shape[1] * variance) if variance else 1.0


def resolve_kernel(
    kernel: KernelLike,
    X: Features,
    weights: Floats,
    gamma: float | str = "scale",
    degree: int = 3,
    coef0: float = 0.0,
) -> kernels.Kernel:
    """Return the kernel object for a name or a function. A kernel object is returned unchanged."""
    if not isinstance(kernel, str):
        return kernel if isinstance(kernel, kernels.Kernel) else kernels.Function(kernel)
    if kernel in ("linear", "precomputed"):
        return kernels.Linear() if kernel == "linear" else kernels.Precomputed()
    gamma = resolve_gamma(gamma, X, weights)
    if kernel == "poly":
        return kernels.Polynomial(degree=int(degree), gamma=gamma, coef0=float(coef0))
    if kernel == "sigmoid":
        return kernels.Sigmoid(gamma=gamma, coef0=float(coef0))
    return kernels.RBF(gamma=gamma) if kernel == "rbf" else kernels.Laplacian(gamma=gamma)
