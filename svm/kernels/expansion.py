"""Kernel expansions, sum_j coef[j] k(x, vectors[j]): the decision functions of all kernel models."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from qpkit.linalg.types import Floats, Indices
from qpkit.validation.arrays import require_finite, to_float_array
from svm.kernels.validation import MatrixLike

type ExpansionFunction = Callable[[MatrixLike], Floats]


class Coefficients(NamedTuple):
    """The validated coefficients of an expansion. The first three fields are those of `tiles.Weights`."""

    values: Floats
    segment_starts: Indices
    output_indices: Indices
    output_count: int

    def build_matrix(self) -> Floats | csr_array:
        """Return a matrix with one row per output and one column per vector; sparse for one-vs-one."""
        if len(self.output_indices) == 1 or self.output_count == 1:
            return self.values
        rows = np.repeat(self.output_indices, np.diff(self.segment_starts), axis=0).T
        columns = np.broadcast_to(np.arange(rows.shape[1]), rows.shape)
        shape = (self.output_count, rows.shape[1])
        return csr_array((self.values.ravel(), (rows.ravel(), columns.ravel())), shape)


def validate_coefficients(coef: ArrayLike, class_sizes: ArrayLike | None, vector_count: int) -> Coefficients:
    """Validate the arguments `coef` and `class_sizes` of `Kernel.expansion`."""
    values = np.atleast_2d(to_float_array("coef", coef))
    if values.ndim != 2 or values.shape[1] != vector_count:
        raise ValueError(
            f"coef must have {vector_count} columns, one per vector, but has shape {values.shape}"
        )
    require_finite("coef", values)
    values = np.require(values, requirements="W")  # a read-only array would trigger recompilation
    if class_sizes is None:
        return Coefficients(values, np.array([0, vector_count]), np.arange(len(values))[None], len(values))
    sizes = np.asarray(class_sizes, np.int64)
    class_count = len(values) + 1
    if sizes.shape != (class_count,) or sizes.min() < 0 or sizes.sum() != vector_count:
        raise ValueError(
            f"class_sizes must be {class_count} non-negative integers that sum to {vector_count}, "
            f"not {sizes.tolist()}"
        )
    output_indices = np.empty((class_count, class_count - 1), np.int64)
    first, second = (np.arange(class_count)[:, None] < np.arange(class_count)).nonzero()
    output_indices[first, second - 1] = output_indices[second, first] = np.arange(len(first))
    segment_starts = np.concatenate(([0], np.cumsum(sizes)))
    return Coefficients(values, segment_starts, output_indices, class_count * (class_count - 1) // 2)


def _rebuilt(kernel: Any, *arguments: Any) -> Expansion:
    """Unpickle an `Expansion`. Existing pickles store this function's name."""
    return kernel.expansion(*arguments)


class Expansion:
    """The function X -> k(X, vectors) @ coef.T, as returned by `Kernel.expansion`.

    An expansion is thread-safe and picklable. Its first call validates and preprocesses the vectors.

    Examples
    --------
    >>> from svm.kernels import Linear
    >>> expansion = Linear().expansion([[1, 0], [0, 1]], coef=[2, -1])
    >>> expansion([[3, 4]]).tolist()
    [[2.0]]
    """

    def __init__(self, build_function: Callable[[], ExpansionFunction], arguments: tuple[Any, ...]) -> None:
        self._build_function = build_function
        self._arguments = arguments  # the kernel, followed by the arguments of its `expansion`
        self._function: ExpansionFunction | None = None

    def __call__(self, X: MatrixLike) -> Floats:
        """Evaluate the expansion in float64.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The evaluation points.

        Returns
        -------
        ndarray of shape (n_samples, n_outputs)
            The value of each output at each point.

        Raises
        ------
        ValueError
            If `X` or an argument of `Kernel.expansion` has the wrong shape or a non-finite entry.
        """
        if self._function is None:
            self._function = self._build_function()
        return self._function(X)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, self._arguments
