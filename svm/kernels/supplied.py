"""Kernels whose values the user supplies, as a function or as a precomputed matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qpkit import Hessian
from qpkit.linalg.types import Csr, Floats, Rows, as_array, as_matrix
from qpkit.validation.arrays import is_sparse, require_finite, to_float_array
from svm.kernels.base import Kernel
from svm.kernels.expansion import Expansion, ExpansionFunction, validate_coefficients
from svm.kernels.hessians import Stored, symmetrise_matrix
from svm.kernels.rowwise import build_row_weights, combine_kernel_values
from svm.kernels.validation import MatrixLike, validate_rows


@dataclass
class Function(Kernel):
    """A kernel defined by a Python function. The samples may be strings or other objects.

    Parameters
    ----------
    function : callable
        ``function(X, Z)`` returns the finite matrix k(X[i], Z[j]), dense or sparse. Its arguments are NumPy
        arrays, or SciPy arrays for sparse data.

    Raises
    ------
    ValueError
        If `function` is not callable.

    Examples
    --------
    >>> from svm.kernels import Function
    >>> common_letters = Function(lambda A, B: [[len(set(a) & set(b)) for b in B] for a in A])
    >>> common_letters(["ab", "bc"]).tolist()
    [[2.0, 1.0], [1.0, 2.0]]
    """

    function: Callable[[Any, Any], MatrixLike]

    def _validate_parameters(self) -> None:
        if not callable(self.function):
            raise ValueError(f"function must be callable, not {self.function!r}")

    def _validate_rows(self, name: str, data: Any) -> Rows:
        if is_sparse(data) or isinstance(data, Csr):
            return validate_rows(name, data)
        try:
            array = np.asarray(data)
        except ValueError:  # the samples have different lengths
            return np.fromiter(data, object)
        return validate_rows(name, array) if array.dtype.kind in "biuf" and array.ndim == 2 else array

    def matrix(self, X: Rows, Z: Rows) -> Floats:
        values = to_float_array("the kernel", self.function(as_matrix(X), as_matrix(Z)))
        expected_shape = (X.shape[0], Z.shape[0])
        if values.shape != expected_shape:
            raise ValueError(
                f"the kernel function must return the shape {expected_shape}, not {values.shape}"
            )
        require_finite("kernel(X, Z)", values)
        return values.copy()  # the function may retain a reference to its result


@dataclass
class Precomputed(Kernel):
    """The kernel for data that already is a kernel matrix: X[i, j] is k(sample i, training sample j).

    The `vectors` of an expansion are therefore indices of training samples.

    Examples
    --------
    >>> from svm.kernels import Precomputed
    >>> Precomputed().expansion([0, 2], coef=[1, -1])([[5, 6, 7]]).tolist()
    [[-2.0]]
    """

    def _validate_rows(self, name: str, data: MatrixLike) -> Floats:
        return as_array(validate_rows(name, data))

    def matrix(self, X: Rows, Z: Rows) -> Floats:
        return np.array(X)

    def _validate_hessian_rows(self, X: MatrixLike) -> Rows:
        is_dense_matrix = isinstance(X, np.ndarray) and X.ndim == 2  # `symmetrise_matrix` tests its entries
        return to_float_array("X", X) if is_dense_matrix else self._validate_rows("X", X)

    def _build_hessian(self, X: Rows, cache_bytes: float) -> Hessian:
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"a precomputed kernel must be a square matrix, but X has shape {X.shape}")
        return Stored(symmetrise_matrix(as_array(X)))

    def expansion(
        self, vectors: MatrixLike, coef: ArrayLike, class_sizes: ArrayLike | None = None
    ) -> Expansion:
        def build_function() -> ExpansionFunction:
            support = np.asarray(vectors, np.int64)
            weights = build_row_weights(validate_coefficients(coef, class_sizes, len(support)))

            def evaluate_expansion(X: MatrixLike) -> Floats:
                kernel_values = self._validate_rows("X", X)
                column_count = kernel_values.shape[1]
                if column_count <= support.max(initial=-1):
                    raise ValueError(
                        f"X must have one column per training sample, but has {column_count} columns "
                        f"and the expansion uses column {support.max()}"
                    )
                return combine_kernel_values(weights, kernel_values.take(support, axis=1))

            return evaluate_expansion

        return Expansion(build_function, (self, vectors, coef, class_sizes))
