"""The float32 approximation of a Gram matrix, and a rigorous bound on the rounding error of its products.

The bound is the standard one for sums (Higham, 2002, "Accuracy and Stability of Numerical Algorithms"). With
the unit roundoff u, an entry and its part in a weighted sum have an error of at most

    u a[i] a[j] (`_FIXED_ROUNDINGS` + c[j] (b[i] + b[j])),

where a[i] a[j] bounds the entry, c counts the roundings of the inner product or distance, and b[i] + b[j]
bounds their effect. The RBF, Laplacian and sigmoid kernels have a slope of at most 1 in their argument.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from qpkit import Hessian
from qpkit.jit.simd import VECTOR_BYTES
from qpkit.linalg.types import Floats, Indices
from qpkit.validation.arrays import validate_indices
from svm.kernels.evaluator import Evaluator
from svm.kernels.hessians import validate_terms
from svm.kernels.row_cache import CacheBudget, RowCache
from svm.kernels.tiles import LAPLACIAN, POLYNOMIAL, RBF, TILE_ROWS, SparseRows

_UNIT_ROUNDOFF = 2.0**-24
_SMALLEST_NORMAL = 2.0**-126
# The additions within a tile, and at most 24 for the elementwise function and the conversion of a weight.
_FIXED_ROUNDINGS = max(TILE_ROWS, VECTOR_BYTES // 4) + 24
_CONVERSION_ROUNDINGS = 6  # of the data, its norms and gamma, beyond one rounding per feature
_MIN_SPARSE_RBF_SENSITIVITY = 0.75  # allows for `factoring`, which rounds three times per feature
_SAFETY_FACTOR = 1.01  # covers the float64 arithmetic and the terms of second order


class _ErrorFactors(NamedTuple):
    """The vectors a, b and c of the module's formula."""

    magnitudes: Floats
    sensitivities: Floats
    rounding_counts: Floats


class Float32Entries:
    """The float32 evaluator of a Gram matrix, which all its solves share."""

    def __init__(self, evaluator: Evaluator, feature_count: int) -> None:
        self.evaluator = evaluator
        self._feature_count = feature_count

    @functools.cached_property
    def _error_factors(self) -> _ErrorFactors:
        formula = self.evaluator.formula
        rows, norms = self.evaluator.source_points
        is_sparse = isinstance(rows, SparseRows)
        term_counts = np.diff(rows.indptr) if is_sparse else np.full(len(norms), self._feature_count)
        sensitivities = formula.gamma * norms.astype(np.float64) + abs(formula.coef0)
        magnitudes = np.ones(len(norms))
        if formula.kind == POLYNOMIAL:
            magnitudes = np.maximum(
                sensitivities ** (formula.degree / 2), math.sqrt(_SMALLEST_NORMAL / _UNIT_ROUNDOFF)
            )
            sensitivities = np.full(len(norms), formula.degree / 2)
        elif formula.kind == RBF and is_sparse:
            sensitivities = np.maximum(sensitivities, _MIN_SPARSE_RBF_SENSITIVITY)
        elif formula.kind == LAPLACIAN:  # a sparse sum also rounds at the features of only one point
            term_counts = np.full(len(norms), term_counts.max(initial=0))
            if not is_sparse:
                sensitivities = formula.gamma * np.abs(rows).sum(axis=1, dtype=np.float64)
        rounding_counts = (term_counts + _CONVERSION_ROUNDINGS) * (
            2.0 if formula.kind in (RBF, LAPLACIAN) else 1.0
        )
        compounding = np.exp(_UNIT_ROUNDOFF * formula.degree * rounding_counts)
        return _ErrorFactors(magnitudes, sensitivities, rounding_counts * compounding)

    def bound_product_error(self, x: Floats, columns: Indices, rows: Indices) -> Floats:
        """Return a bound on the error of each entry of matrix[rows][:, columns] @ x."""
        a, b, c = self._error_factors
        weights = a[columns] * (np.abs(x) + _SMALLEST_NORMAL / _UNIT_ROUNDOFF)
        counted_weights = weights * c[columns]
        common_term = _FIXED_ROUNDINGS * weights.sum() + (counted_weights * b[columns]).sum()
        relative_error = _UNIT_ROUNDOFF * a[rows] * (common_term + counted_weights.sum() * b[rows])
        return _SAFETY_FACTOR * relative_error + _SMALLEST_NORMAL * len(x)


class Float32Gram(Hessian):
    """One solve's approximation of a Gram matrix. Its products cache their columns, within `budget`."""

    def __init__(self, entries: Float32Entries, diagonal: Floats, budget: CacheBudget) -> None:
        self.size = len(diagonal)
        self._entries = entries
        self._diagonal = diagonal
        self._cache = RowCache(entries.evaluator, self.size, budget)

    def diagonal(self) -> Floats:
        return self._diagonal

    def block(self, rows: Indices, columns: Indices) -> Floats:
        sources = validate_indices(rows, self.size)
        targets = sources if columns is rows else validate_indices(columns, self.size)
        if self._cache.covers_columns(targets):
            return self._cache.compute_block(sources, targets)
        return self._entries.evaluator.compute_block(sources, targets)

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        # By symmetry, the requested columns are rows of the cache, and the requested rows are its columns.
        x, columns, rows = validate_terms(self.size, x, columns, rows)
        if self._cache.record_request(columns) and self._cache.activate_columns(rows):
            return self._cache.multiply_rows(x, columns, rows)
        return self._entries.evaluator.compute_product(x, columns, rows)

    def estimate_product(
        self, x: Floats, columns: Indices | None = None, rows: Indices | None = None
    ) -> tuple[Floats, Floats]:
        x, columns, rows = validate_terms(self.size, x, columns, rows)
        product = np.empty(len(rows))
        is_cached = self._cache.get_active_mask(rows)
        if is_cached.any():
            product[is_cached] = self._cache.multiply_rows(x, columns, rows[is_cached])
        if not is_cached.all():
            product[~is_cached] = self._entries.evaluator.compute_product(x, columns, rows[~is_cached])
        return product, self._entries.bound_product_error(x, columns, rows)
