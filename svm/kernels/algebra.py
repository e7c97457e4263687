"""Composite kernels. Each is positive semidefinite if its operands are."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qpkit import Hessian
from qpkit.linalg.types import Floats, Rows, as_matrix
from qpkit.validation.arrays import require_finite, to_vector
from svm.kernels.base import Kernel
from svm.kernels.expansion import Coefficients
from svm.kernels.hessians import Combined
from svm.kernels.rows import RowFunction
from svm.kernels.supplied import Precomputed
from svm.kernels.validation import require_number


def _validate_operand(name: str, value: object) -> None:
    if not isinstance(value, Kernel) or isinstance(value, Precomputed):
        raise ValueError(f"{name} must be a Kernel other than Precomputed, not {value!r}")
    value._validate_parameters()


@dataclass
class _BinaryKernel(Kernel):
    left: Kernel
    right: Kernel

    def _validate_parameters(self) -> None:
        _validate_operand("left", self.left)
        _validate_operand("right", self.right)

    @property
    def definite(self) -> bool:
        return self.left.definite and self.right.definite

    def _combine_hessians(self, operation: np.ufunc, X: Rows, cache_bytes: float) -> Hessian:
        left, right = (operand._build_hessian(X, cache_bytes / 2) for operand in (self.left, self.right))
        return Combined(operation, left, right)


@dataclass
class Sum(_BinaryKernel):
    """The kernel left(x, z) + right(x, z), usually written ``left + right``.

    Parameters
    ----------
    left, right : Kernel
        The terms.

    Raises
    ------
    ValueError
        If a term is not a `Kernel`, or is `Precomputed`.

    Examples
    --------
    >>> from svm.kernels import RBF, Linear
    >>> RBF(0.5) + Linear()
    Sum(left=RBF(gamma=0.5), right=Linear())
    """

    def matrix(self, X: Rows, Z: Rows) -> Floats:
        return self.left.matrix(X, Z) + self.right.matrix(X, Z)

    def _build_hessian(self, X: Rows, cache_bytes: float) -> Hessian:
        return self._combine_hessians(np.add, X, cache_bytes)

    def _build_expansion(self, vectors: Rows, coefficients: Coefficients) -> RowFunction:
        left, right = (term._build_expansion(vectors, coefficients) for term in (self.left, self.right))
        return lambda X: left(X) + right(X)


@dataclass
class Product(_BinaryKernel):
    """The kernel left(x, z) * right(x, z), usually written ``left * right``.

    Parameters
    ----------
    left, right : Kernel
        The factors.

    Raises
    ------
    ValueError
        If a factor is not a `Kernel`, or is `Precomputed`.

    Examples
    --------
    >>> from svm.kernels import RBF, Linear
    >>> RBF(0.5) * Linear()
    Product(left=RBF(gamma=0.5), right=Linear())
    """

    def matrix(self, X: Rows, Z: Rows) -> Floats:
        return self.left.matrix(X, Z) * self.right.matrix(X, Z)

    def _build_hessian(self, X: Rows, cache_bytes: float) -> Hessian:
        return self._combine_hessians(np.multiply, X, cache_bytes)


@dataclass
class _WeightedKernel(Kernel):
    """The kernel w(x) kernel(x, z) w(z), where `_compute_weights` defines w."""

    kernel: Kernel

    def _validate_parameters(self) -> None:
        _validate_operand("kernel", self.kernel)

    @abstractmethod
    def _compute_weights(self, X: Rows) -> Floats: ...

    @property
    def definite(self) -> bool:
        return self.kernel.definite

    def matrix(self, X: Rows, Z: Rows) -> Floats:
        return self._compute_weights(X)[:, None] * self.kernel.matrix(X, Z) * self._compute_weights(Z)

    def _build_hessian(self, X: Rows, cache_bytes: float) -> Hessian:
        return self.kernel._build_hessian(X, cache_bytes).view(None, self._compute_weights(X))

    def _build_expansion(self, vectors: Rows, coefficients: Coefficients) -> RowFunction:
        weighted = coefficients._replace(values=coefficients.values * self._compute_weights(vectors))
        evaluate_rows = self.kernel._build_expansion(vectors, weighted)
        return lambda X: self._compute_weights(X)[:, None] * evaluate_rows(X)


@dataclass
class Scaled(_WeightedKernel):
    """The kernel factor * kernel(x, z), usually written ``factor * kernel``.

    Parameters
    ----------
    kernel : Kernel
        The kernel to scale.
    factor : float
        The positive scale factor.

    Raises
    ------
    ValueError
        If `factor` is not a positive finite number, or `kernel` is not a `Kernel` or is `Precomputed`.

    Examples
    --------
    >>> from svm.kernels import RBF
    >>> 2 * RBF(0.5)
    Scaled(kernel=RBF(gamma=0.5), factor=2)
    """

    factor: float

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        require_number("factor", self.factor)
        if self.factor <= 0:
            raise ValueError(f"factor must be positive for the result to be a kernel, not {self.factor!r}")

    def _compute_weights(self, X: Rows) -> Floats:
        return np.full(X.shape[0], np.sqrt(float(self.factor)))


@dataclass
class Conformal(_WeightedKernel):
    """The conformal transformation f(x) kernel(x, z) f(z).

    Parameters
    ----------
    kernel : Kernel
        The kernel to transform.
    function : callable
        ``function(X)`` returns the finite value of f for each row of a NumPy or SciPy array `X`.

    Raises
    ------
    ValueError
        If `function` is not callable, or `kernel` is not a `Kernel` or is `Precomputed`.

    Examples
    --------
    >>> import numpy as np
    >>> from svm.kernels import Conformal, Linear
    >>> cosine = Conformal(Linear(), lambda X: 1 / np.linalg.norm(X, axis=1))
    >>> cosine([[3, 4]], [[1, 0]]).round(4).tolist()
    [[0.6]]
    """

    function: Callable[[Any], ArrayLike]

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        if not callable(self.function):
            raise ValueError(f"function must be callable, not {self.function!r}")

    def _compute_weights(self, X: Rows) -> Floats:
        if not X.shape[0]:
            return np.empty(0)
        weights = to_vector("function(X)", self.function(as_matrix(X)), X.shape[0])
        require_finite("function(X)", weights)
        return weights
