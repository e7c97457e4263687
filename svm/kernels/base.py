"""The interface of all kernels, with default implementations in terms of `Kernel.matrix`."""

import dataclasses
import numbers
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from qpkit import Hessian
from qpkit.linalg.types import Floats, Rows
from qpkit.runtime.pickling import add_format_version, pop_format_version
from svm.kernels.expansion import Coefficients, Expansion, ExpansionFunction, validate_coefficients
from svm.kernels.hessians import Tabulated
from svm.kernels.rows import RowFunction, make_batched
from svm.kernels.validation import MatrixLike, require_same_features, validate_rows

_MAX_MERCER_ROWS = 2000  # bounds the cubic cost of the eigenvalues
_MERCER_RTOL = 1e-10  # a negative eigenvalue below this fraction of the largest is rounding error


class Mercer(NamedTuple):
    """The result of `Kernel.mercer`. Its truth value is `holds`.

    Attributes
    ----------
    holds : bool
        Whether the kernel matrix is positive semidefinite up to rounding error.
    least_eigenvalue, largest_eigenvalue : float
        The extreme eigenvalues of the kernel matrix.
    """

    holds: bool
    least_eigenvalue: float
    largest_eigenvalue: float

    def __bool__(self) -> bool:
        return self.holds


@dataclasses.dataclass
class Kernel(ABC):
    """The base class of kernel functions k(x, z).

    Kernels support ``+``, ``*`` and multiplication by a positive number. To define one, subclass `Kernel`
    as a dataclass whose fields are the parameters, and implement `matrix`.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> from svm.kernels import Kernel
    >>> @dataclass
    ... class Affine(Kernel):
    ...     offset: float = 1.0
    ...     def matrix(self, X, Z):
    ...         return X @ Z.T + self.offset
    >>> (4 * Affine())([[1, 2]], [[3, 4]]).tolist()
    [[48.0]]
    """

    __array_ufunc__ = None  # makes a NumPy scalar defer to __rmul__

    def __post_init__(self) -> None:
        self._validate_parameters()

    @abstractmethod
    def matrix(self, X: Rows, Z: Rows) -> Floats:
        """Compute the kernel matrix of validated data. Subclasses implement it; callers use ``kernel(X, Z)``.

        Parameters
        ----------
        X, Z : ndarray or Csr
            Finite float64 rows. `qpkit.linalg.types.as_matrix` converts a `Csr` to a SciPy array.

        Returns
        -------
        ndarray of shape (n_samples_X, n_samples_Z)
            A new array with the entries k(X[i], Z[j]).
        """

    @property
    def definite(self) -> bool:
        """Whether the kernel is known to be positive semidefinite on all data."""
        return False

    def __call__(self, X: MatrixLike, Z: MatrixLike | None = None) -> Floats:
        """Compute the kernel matrix.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples_X, n_features)
            The first arguments of the kernel.
        Z : {array-like, sparse matrix} of shape (n_samples_Z, n_features), optional
            The second arguments. The default is `X`.

        Returns
        -------
        ndarray of shape (n_samples_X, n_samples_Z)
            The entries k(X[i], Z[j]).

        Raises
        ------
        ValueError
            If the data is not a finite matrix, or if the numbers of features differ.
        """
        self._validate_parameters()
        X_rows = self._validate_rows("X", X)
        Z_rows = X_rows if Z is None else self._validate_rows("Z", Z)
        require_same_features(X_rows, "Z", Z_rows)
        return self.matrix(X_rows, Z_rows)

    def diagonal(self, X: MatrixLike) -> Floats:
        """Compute the diagonal of the kernel matrix.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The data.

        Returns
        -------
        ndarray of shape (n_samples,)
            The entries k(X[i], X[i]).
        """
        return self.hessian(X, cache_size=0).diagonal().copy()

    def hessian(self, X: MatrixLike, cache_size: float = 200) -> Hessian:
        """Return the kernel matrix as an operator that can serve as the G of a `qpkit.QP`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The data. Dense float64 data is not copied, and must not change while the Hessian is in use.
        cache_size : float, default=200
            The memory limit for cached entries, in megabytes.

        Returns
        -------
        qpkit.Hessian
            The matrix k(X[i], X[j]), whose entries are computed on demand.

        Raises
        ------
        ValueError
            If `X` is not a finite matrix, `cache_size` is negative, or the kernel overflows on `X`.

        Examples
        --------
        >>> from svm.kernels import Polynomial
        >>> (Polynomial(degree=2).hessian([[1], [2]]) @ [1, 1]).tolist()
        [5.0, 20.0]
        """
        self._validate_parameters()
        if not (isinstance(cache_size, numbers.Real) and cache_size >= 0):
            raise ValueError(f"cache_size must be a non-negative number of megabytes, not {cache_size!r}")
        return self._build_hessian(self._validate_hessian_rows(X), float(cache_size) * 2**20)

    def expansion(
        self, vectors: MatrixLike, coef: ArrayLike, class_sizes: ArrayLike | None = None
    ) -> Expansion:
        """Return the function X -> k(X, vectors) @ coef.T.

        Parameters
        ----------
        vectors : {array-like, sparse matrix} of shape (n_vectors, n_features)
            The support vectors.
        coef : array-like of shape (n_outputs, n_vectors) or (n_vectors,)
            The coefficients, with one row per output.
        class_sizes : array-like of shape (n_classes,), optional
            The number of vectors in each class. If given, `vectors` is sorted by class, `coef` has LIBSVM's
            one-vs-one layout of shape (n_classes - 1, n_vectors), and the outputs are the pairs of classes
            (0, 1), (0, 2), ..., (1, 2), ...

        Returns
        -------
        Expansion
            The function. Its first call validates these arguments.
        """

        def build_function() -> ExpansionFunction:
            self._validate_parameters()
            vector_rows = self._validate_rows("vectors", vectors)
            coefficients = validate_coefficients(coef, class_sizes, vector_rows.shape[0])
            evaluate_rows = self._build_expansion(vector_rows, coefficients)

            def evaluate_expansion(X: MatrixLike) -> Floats:
                rows = self._validate_rows("X", X)
                require_same_features(rows, "vectors", vector_rows)
                return evaluate_rows(rows)

            return evaluate_expansion

        return Expansion(build_function, (self, vectors, coef, class_sizes))

    def mercer(self, X: MatrixLike) -> Mercer:
        """Test Mercer's condition: whether the kernel matrix of `X` is positive semidefinite.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The data. Of more than 2000 rows, 2000 evenly spaced ones are used.

        Returns
        -------
        Mercer
            The result and the extreme eigenvalues.

        Raises
        ------
        ValueError
            If `X` has no rows or is not a finite matrix.

        Examples
        --------
        >>> from svm.kernels import Sigmoid
        >>> Sigmoid().mercer([[1.0], [3.0]]).holds
        False
        """
        hessian = self.hessian(X, cache_size=0)
        if not hessian.size:
            raise ValueError("X has no rows")
        sample_size = min(hessian.size, _MAX_MERCER_ROWS)
        rows = np.linspace(0, hessian.size - 1, sample_size).round().astype(np.int64)
        smallest, largest = map(float, np.linalg.eigvalsh(hessian.block(rows, rows))[[0, -1]])
        return Mercer(smallest >= -_MERCER_RTOL * abs(largest), smallest, largest)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, following scikit-learn's convention.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the parameters of nested kernels, under names such as ``left__gamma``.

        Returns
        -------
        dict
            The value of each parameter, by name.
        """
        parameters = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        for name, value in list(parameters.items()):
            if deep and isinstance(value, Kernel):
                parameters |= {f"{name}__{key}": nested for key, nested in value.get_params().items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters in place. Nested kernels are replaced by copies, because they may be shared.

        Parameters
        ----------
        **parameters
            New values, named as in `get_params`.

        Returns
        -------
        Kernel
            This kernel.

        Raises
        ------
        ValueError
            If a name is unknown or a value is invalid. The kernel is then unchanged.
        """
        values = self.get_params(deep=False)
        nested_changes: dict[str, dict[str, Any]] = {}
        for key, value in parameters.items():
            name, _, nested_key = key.partition("__")
            if name not in values:
                raise ValueError(f"{type(self).__name__} has no parameter {name!r}; it has {list(values)}")
            if nested_key:
                nested_changes.setdefault(name, {})[nested_key] = value
            else:
                values[name] = value
        for name, changes in nested_changes.items():
            if not isinstance(values[name], Kernel):
                raise ValueError(f"{name} is not a kernel, so it has no parameter {min(changes)!r}")
            values[name] = dataclasses.replace(values[name]).set_params(**changes)
        vars(self).update(vars(dataclasses.replace(self, **values)))
        return self

    def _validate_parameters(self) -> None:  # noqa: B027
        """Raise ValueError if a parameter is invalid."""

    def _validate_rows(self, name: str, data: MatrixLike) -> Rows:
        """Convert the argument `name` to the form that `matrix` receives."""
        return validate_rows(name, data)

    def _validate_hessian_rows(self, X: MatrixLike) -> Rows:
        """Convert the argument of `hessian` to the form that `_build_hessian` receives."""
        return self._validate_rows("X", X)

    def _build_hessian(self, X: Rows, cache_bytes: float) -> Hessian:
        """Implement `hessian` for validated arguments."""
        return Tabulated(self.matrix, X, cache_bytes)

    def _build_expansion(self, vectors: Rows, coefficients: Coefficients) -> RowFunction:
        """Implement `expansion` for validated arguments."""
        weights = coefficients.build_matrix().T
        if not vectors.shape[0]:
            return lambda X: np.zeros((X.shape[0], coefficients.output_count))
        return make_batched(lambda X: self.matrix(X, vectors) @ weights, vectors.shape[0])

    def __getstate__(self) -> dict[str, Any]:
        return add_format_version(_merge_slot_state(super().__getstate__()))

    def __setstate__(self, state: object) -> None:
        attributes = _merge_slot_state(state)
        pop_format_version(attributes)
        for name, value in attributes.items():
            object.__setattr__(self, name, value)

    def __add__(self, other: Kernel) -> Kernel:
        from svm.kernels.algebra import Sum

        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: int) -> Kernel:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # sum() starts from 0

    def __mul__(self, other: Kernel | float) -> Kernel:
        from svm.kernels.algebra import Product, Scaled

        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, other) if isinstance(other, numbers.Real) else NotImplemented

    __rmul__ = __mul__


def _merge_slot_state(state: Any) -> dict[str, Any]:
    """Return Python's default pickle state as one dict. It is a pair of dicts for a subclass with slots."""
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    return (attributes or {}) | (slots or {})
