"""A kernel matrix that reuses the final product of one fit for the initial gradient of a warm start."""

import copy
import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

import qpkit
from qpkit.linalg.types import Floats, Indices
from svm import kernels
from svm.validation.inputs import Features

# A remainder below this fraction of its entry is the rounding error of scaling `coef`.
_DROP_TOLERANCE = 1e-15
# The representation of one of these determines its values, which need not hold for a subclass or a function.
_STANDARD_KERNELS = (kernels.RBF, kernels.Laplacian, kernels.Polynomial, kernels.Sigmoid)


class CachedProduct(NamedTuple):
    """K[rows][:, rows] @ coef is `values`, to within `errors`. An error of zero marks a float64 value."""

    rows: Indices
    coef: Floats
    values: Floats
    errors: Floats


def compute_matrix_digest(kernel: kernels.Kernel, X: Features, row_count: int) -> str | None:
    """Return a digest that identifies the matrix of `kernel` on X[:row_count], or None if there is none."""
    if type(kernel) not in _STANDARD_KERNELS:
        return None
    digest = hashlib.sha256(repr((kernel, row_count, X.shape[1])).encode())
    X = X[:row_count]
    for array in (X.indptr, X.indices, X.data) if sparse.issparse(X) else (X,):
        digest.update(np.ascontiguousarray(array))
    return digest.hexdigest()


class CachedProductHessian(qpkit.Hessian):
    """A wrapper of `hessian` that knows one product with it.

    A product with a vector that is a multiple of `cached.coef` in most entries needs only the other entries'
    columns. The warm starts of a search over C, of calibration folds and after appended rows have that form.
    """

    def __init__(self, hessian: qpkit.Hessian, cached: CachedProduct) -> None:
        self.size = hessian.size
        self.allows_estimates = hessian.allows_estimates
        self.caches_columns = hessian.caches_columns
        self._hessian = hessian
        self._is_rough = False
        self._coef = np.bincount(cached.rows, cached.coef, self.size)
        self._values = np.zeros(self.size)
        self._errors = np.full(self.size, np.inf)
        self._values[cached.rows], self._errors[cached.rows] = cached.values, cached.errors

    def diagonal(self) -> Floats:
        return self._hessian.diagonal()

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return self._hessian.block(rows, columns)

    def rough(self) -> qpkit.Hessian | None:
        if (rough_hessian := self._hessian.rough()) is None:
            return None
        wrapper = copy.copy(self)
        wrapper._hessian, wrapper._is_rough = rough_hessian, True
        return wrapper

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        if self._is_rough:  # the updates of an iteration have no use for the cache
            return self._hessian.product(x, columns, rows)

        def multiply(x: Floats, columns: Indices | None, rows: Indices) -> tuple[Floats, Floats]:
            return self._hessian.product(x, columns, rows), np.zeros(len(rows))

        return self._multiply_with_cache(multiply, self._errors == 0, x, columns, rows)[0]

    def estimate_product(
        self, x: Floats, columns: Indices | None = None, rows: Indices | None = None
    ) -> tuple[Floats, Floats]:
        is_known = self._errors < np.inf
        return self._multiply_with_cache(self._hessian.estimate_product, is_known, x, columns, rows)

    def _multiply_with_cache(
        self,
        multiply: Callable[[Floats, Indices | None, Indices], tuple[Floats, Floats]],
        is_known: np.ndarray,
        x: Floats,
        columns: Indices | None,
        rows: Indices | None,
    ) -> tuple[Floats, Floats]:
        """Return the product and its error bound, from the cached values of the rows that `is_known`."""
        rows = np.arange(self.size) if rows is None else rows
        full_x = x if columns is None else np.bincount(columns, x, self.size)
        common_support = (full_x * self._coef).nonzero()[0]
        ratios = np.sort(full_x[common_support] / self._coef[common_support])
        median_ratio = ratios[len(ratios) // 2] if len(ratios) else 0.0
        remainder = full_x - median_ratio * self._coef
        remainder[np.abs(remainder) <= _DROP_TOLERANCE * np.abs(full_x)] = 0
        if np.count_nonzero(remainder) >= np.count_nonzero(x):
            return multiply(x, columns, rows)
        values, errors = np.empty((2, len(rows)))
        is_cached = is_known[rows]
        cached_rows = rows[is_cached]
        values[is_cached], errors[is_cached] = multiply(remainder, None, cached_rows)
        values[is_cached] += median_ratio * self._values[cached_rows]
        errors[is_cached] += abs(median_ratio) * self._errors[cached_rows]
        if not is_cached.all():
            values[~is_cached], errors[~is_cached] = multiply(x, columns, rows[~is_cached])
        return values, errors
