"""The Gram matrix of a standard kernel, as a Hessian whose entries are computed on demand."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qpkit import Hessian
from qpkit.jit.simd import AVX512
from qpkit.linalg.types import Floats, Indices, Rows
from qpkit.validation.arrays import validate_indices
from svm.kernels.caches import LazyTable
from svm.kernels.evaluator import Evaluator, select_distance_method
from svm.kernels.float32 import Float32Entries, Float32Gram
from svm.kernels.hessians import Stored, validate_terms
from svm.kernels.layout import Layout
from svm.kernels.row_cache import CacheBudget
from svm.kernels.tiles import LAPLACIAN, POLYNOMIAL, RBF, Formula, Points

# In cycles per entry with AVX-512. Narrower vectors make every entry slower to recompute than to load.
_MIN_ROW_CACHE_CYCLES = 2.5 if AVX512 else 0.0
_MIN_EXPENSIVE_CYCLES = 7  # such entries repay even a cache whose rows are seldom reused
_MAX_INEXPENSIVE_ROW_LENGTH = 12_000  # a block needs few entries of a longer row, so each load misses
_MIN_INEXPENSIVE_REUSE = 5.0  # storing such a row in fresh memory costs several times as much as computing it
_MIN_SYMMETRIC_SIZE = 600  # a smaller triangle consists mostly of diagonal blocks
_MAX_SINGLE_BLOCK_SIZE = 512  # a solver reads a matrix this small once, as one block

# The limits within which float32 is accurate enough. A scaled norm is gamma times the largest row norm.
_MAX_SPARSE_SCALED_NORM = 1e3  # sparse distances always come from norms, which cancel
_MAX_DENSE_SCALED_NORM = 1e7  # dense distances can come from differences
_MAX_MAGNITUDE = 1e8  # of an inner-product kernel's argument and diagonal; far from overflow
_MIN_MAGNITUDE = 1e-12  # of its largest diagonal entry; far from underflow
_MIN_GAMMA = 1e-15  # beyond these two, the squared data may leave the range of float32
_MAX_GAMMA = 1e15


def build_gram_hessian(formula: Formula, X: Rows, cache_bytes: float) -> Hessian:
    """Return the Gram matrix of `formula` on `X`, which caches at most `cache_bytes` of its entries."""
    hessian = Gram(formula, X, cache_bytes)
    max_stored_size = (cache_bytes / 8) ** 0.5
    if (
        hessian.cycles_per_entry >= _MIN_EXPENSIVE_CYCLES
        and _MAX_SINGLE_BLOCK_SIZE < hessian.size <= max_stored_size
    ):
        return LazyTable(hessian)
    return hessian


def _get_max_cached_length(cycles_per_entry: float) -> float:
    if cycles_per_entry >= _MIN_EXPENSIVE_CYCLES:
        return np.inf
    return _MAX_INEXPENSIVE_ROW_LENGTH if cycles_per_entry >= _MIN_ROW_CACHE_CYCLES else 0


class Gram(Hessian):
    """The matrix k(X[i], X[j]). Pickles store this class's path and its constructor arguments."""

    def __init__(self, formula: Formula, X: Rows, cache_bytes: float) -> None:
        self.size = X.shape[0]
        self._formula = formula
        self._X = X
        self._layout = Layout(X, formula.kind, self.size)
        with np.errstate(over="ignore", invalid="ignore"):
            points = self._layout.convert_rows(X)
            self._evaluator = self._build_evaluator(points)
            self._diagonal = compute_diagonal(self._evaluator.formula, points)
        self.cycles_per_entry = self._layout.cycles_per_entry
        self.caches_columns = self.cycles_per_entry >= _MIN_EXPENSIVE_CYCLES
        min_reuse = 0.0 if self.caches_columns else _MIN_INEXPENSIVE_REUSE
        self._budget = CacheBudget(cache_bytes, _get_max_cached_length(self.cycles_per_entry), min_reuse)
        self._float32_memo: list[Float32Entries | None] = []  # empty until the first call of rough

    def __reduce__(self) -> tuple[Any, ...]:
        return Gram, (self._formula, self._X, self._budget.total_bytes)

    def _build_evaluator(self, points: Points) -> Evaluator:
        formula = select_distance_method(self._formula, self._layout, points)
        return Evaluator(formula, self._layout, points, points)

    def diagonal(self) -> Floats:
        return self._diagonal

    def block(self, rows: Indices, columns: Indices) -> Floats:
        sources = validate_indices(rows, self.size)
        targets = sources if columns is rows else validate_indices(columns, self.size)
        return self._evaluator.compute_block(sources, targets)

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        terms = validate_terms(self.size, x, columns, rows)
        evaluator = self._evaluator
        return multiply_using_symmetry(
            self.size, *terms, evaluator.compute_product, evaluator.compute_symmetric_product
        )

    def rough(self) -> Hessian | None:
        if not self._float32_memo:
            with np.errstate(over="ignore", invalid="ignore"):
                self._float32_memo.append(self._build_float32_entries())
        entries = self._float32_memo[0]
        return Float32Gram(entries, self._diagonal, self._budget) if entries else None

    def _build_float32_entries(self) -> Float32Entries | None:
        """Return this matrix evaluated in float32, or None if float32 is too inaccurate for the data."""
        points = self._layout.convert_to_float32(self._evaluator.source_points)
        if not is_float32_accurate(self._formula, self._layout, points, self._diagonal):
            return None
        return Float32Entries(self._build_evaluator(points), self._layout.feature_count)


def multiply_using_symmetry(
    size: int,
    x: Floats,
    sources: Indices,
    targets: Indices,
    multiply: Callable[[Floats, Indices, Indices], Floats],
    multiply_symmetric: Callable[[Floats, Indices], Floats],
) -> Floats:
    """Return `multiply(x, sources, targets)`, with `multiply_symmetric` if most sources are targets too."""
    if _MIN_SYMMETRIC_SIZE <= len(sources) < 2 * len(targets):
        source_positions = np.full(size, -1)
        source_positions[sources] = np.arange(len(sources))
        positions = source_positions[targets]
        is_other = positions < 0
        if len(sources) < 2 * np.count_nonzero(~is_other):
            out = multiply_symmetric(x, sources)[positions]
            out[is_other] = multiply(x, sources, targets[is_other])
            return out
    return multiply(x, sources, targets)


def has_inexpensive_entries(hessian: Hessian) -> bool:
    """Return whether `hessian` is a kernel matrix whose entries are stored, or quick to compute."""
    return isinstance(hessian, Stored) or (
        type(hessian) is Gram and hessian.cycles_per_entry < _MIN_EXPENSIVE_CYCLES
    )


def allow_estimates(hessian: Hessian) -> Hessian:
    """Return `hessian`, with `allows_estimates` set on a shallow copy if it has float32 error bounds."""
    if type(hessian) is not Gram:
        return hessian
    copy = object.__new__(Gram)
    vars(copy).update(vars(hessian), allows_estimates=True)
    return copy


def is_float32_accurate(formula: Formula, layout: Layout, points: Points, diagonal: Floats) -> bool:
    """Whether the float32 `points` give a usable approximation of the matrix with this `diagonal`."""
    scaled_norm = formula.gamma * float(points.norms.max(initial=0))
    if formula.kind in (RBF, LAPLACIAN):
        is_accurate = scaled_norm < (_MAX_SPARSE_SCALED_NORM if layout.is_sparse else _MAX_DENSE_SCALED_NORM)
    else:
        max_diagonal = np.abs(diagonal).max(initial=0)
        is_accurate = scaled_norm < _MAX_MAGNITUDE and _MIN_MAGNITUDE < max_diagonal < _MAX_MAGNITUDE
    return is_accurate and _MIN_GAMMA < formula.gamma < _MAX_GAMMA


def compute_diagonal(formula: Formula, points: Points) -> Floats:
    """Return k(x, x) for each point. Raise ValueError if an entry of the matrix can overflow."""
    arguments = formula.gamma * points.norms
    can_overflow = not (arguments.max(initial=0) + abs(formula.coef0)) ** formula.degree < np.inf
    if can_overflow and not formula.use_differences:
        raise ValueError("the kernel overflows on this data: scale X, or lower gamma or degree")
    if formula.kind in (RBF, LAPLACIAN):
        return np.ones(len(arguments))
    arguments += formula.coef0
    return arguments**formula.degree if formula.kind == POLYNOMIAL else np.tanh(arguments)
