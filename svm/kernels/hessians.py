"""Hessians of kernels without a compiled formula: stored, evaluated by a function, or combined.

Pickles store the paths of these classes, and the attribute names of `Stored` and `Combined`.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from qpkit import Hessian
from qpkit.jit.decorators import compiled
from qpkit.jit.simd import allocate_aligned
from qpkit.linalg.gather import add_gathered_rows, add_rows, gather_block
from qpkit.linalg.types import Floats, Indices, Rows, slice_rows
from qpkit.runtime import threads
from qpkit.validation.arrays import require_finite, validate_indices
from svm.kernels.rows import take_rows

_DIAGONAL_BLOCK_SIZE = 64  # balances the overhead of a call against the discarded off-diagonal entries
_GATHER_COST_RATIO = 5  # a gathered entry costs about as much as this many contiguous ones
_SYMMETRY_RTOL = 1e-12  # a smaller asymmetry is rounding error


def select_nonzero_terms(x: Floats, columns: Indices | None) -> tuple[Floats, Indices]:
    """Return the nonzero entries of `x` and the columns that they multiply."""
    nonzero = x.nonzero()[0]
    return x[nonzero], nonzero if columns is None else columns[nonzero]


@compiled(simd=True, allocates=False)
def _multiply_both_sides(
    matrix: Floats, vector: Floats, start: int, stop: int, left: Floats, right: Floats
) -> None:
    """Add the part of rows start:stop in vector @ matrix to `left`, and write matrix @ vector to `right`."""
    for i in range(start, stop):
        row, weight = matrix[i], vector[i]
        total = 0.0
        for j in range(len(row)):
            left[j] += weight * row[j]
            total += row[j] * vector[j]
        right[i] = total


def validate_terms(
    size: int, x: Floats, columns: Indices | None, rows: Indices | None
) -> tuple[Floats, Indices, Indices]:
    """Return the arguments of `Hessian.product` with checked indices, and without the zeros of `x`."""
    x, columns = select_nonzero_terms(x, columns)
    return x, validate_indices(columns, size), validate_indices(rows, size)


def symmetrise_matrix(matrix: Floats) -> Floats:
    """Return (matrix + matrix') / 2, or `matrix` itself if it is symmetric up to rounding error.

    Symmetry and finiteness are tested on one pseudo-random vector, which needs no temporary matrix.
    """
    vector = np.cos(np.arange(len(matrix)) ** 2.0)
    right = np.empty(len(matrix))

    def multiply_part(start: int, stop: int) -> Floats:
        part = np.zeros(len(matrix))
        _multiply_both_sides(matrix, vector, start, stop, part, right)
        return part

    left = functools.reduce(np.add, threads.divide_range(multiply_part, len(matrix), matrix.size))
    if not np.isfinite(right).all():
        require_finite("X", matrix)
    if np.abs(left - right).max(initial=0) <= _SYMMETRY_RTOL * np.abs(left).max(initial=0):
        return matrix
    return 0.5 * (matrix + matrix.T)


class Stored(Hessian):
    """A dense matrix that is assumed to be symmetric, and is neither copied nor factorised."""

    def __init__(self, matrix: Floats) -> None:
        self.size = len(matrix)
        self.matrix = matrix
        self._diagonal = matrix.diagonal().astype(np.float64)

    def diagonal(self) -> Floats:
        return self._diagonal

    def block(self, rows: Indices, columns: Indices) -> Floats:
        rows, columns = validate_indices(rows, self.size), validate_indices(columns, self.size)
        out = allocate_aligned(len(rows) * len(columns), self.matrix.dtype).reshape(len(rows), len(columns))
        gather_block(self.matrix, rows, columns, out)
        return out

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        x, columns = select_nonzero_terms(x, columns)
        rows, columns = validate_indices(rows, self.size), validate_indices(columns, self.size)
        if _GATHER_COST_RATIO * len(rows) > self.size:
            full_product = np.zeros(self.size)
            add_rows(self.matrix, columns, x, 0, full_product)
            return full_product[rows]
        out = np.zeros(len(rows))
        add_gathered_rows(self.matrix, columns, x, rows, out)
        return out


class Tabulated(Hessian):
    """The matrix function(X, X): stored if it fits in `cache_bytes`, and otherwise evaluated by blocks."""

    def __init__(self, function: Callable[[Rows, Rows], Floats], X: Rows, cache_bytes: float) -> None:
        self.size = X.shape[0]
        self._function = function
        self._X = X
        self._cache_bytes = cache_bytes
        self._lock = threading.Lock()
        self._stored: Stored | None = None
        self._diagonal: Floats | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Tabulated, (self._function, self._X, self._cache_bytes)

    def _get_stored_matrix(self) -> Stored | None:
        """Return the full matrix, which the first call computes, or None if it exceeds the cache."""
        with self._lock:
            if self._stored is None and 0 < 8 * self.size**2 <= self._cache_bytes:
                self._stored = Stored(symmetrise_matrix(self._function(self._X, self._X)))
        return self._stored

    def diagonal(self) -> Floats:
        if stored := self._get_stored_matrix():
            return stored.diagonal()
        if self._diagonal is None:
            diagonal = np.empty(self.size)
            for start in range(0, self.size, _DIAGONAL_BLOCK_SIZE):
                stop = min(start + _DIAGONAL_BLOCK_SIZE, self.size)
                batch = slice_rows(self._X, start, stop)
                diagonal[start:stop] = self._function(batch, batch).diagonal()
            self._diagonal = diagonal
        return self._diagonal

    def block(self, rows: Indices, columns: Indices) -> Floats:
        if stored := self._get_stored_matrix():
            return stored.block(rows, columns)
        return self._function(take_rows(self._X, rows), take_rows(self._X, columns))

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        stored = self._get_stored_matrix()
        return stored.product(x, columns, rows) if stored else super().product(x, columns, rows)


class Combined(Hessian):
    """The elementwise sum or product of two Hessians: `operation` is `np.add` or `np.multiply`."""

    def __init__(self, operation: np.ufunc, left: Hessian, right: Hessian) -> None:
        self.size = left.size
        self._operation = operation
        self._parts = (left, right)

    def diagonal(self) -> Floats:
        return self._operation(*(part.diagonal() for part in self._parts))

    def block(self, rows: Indices, columns: Indices) -> Floats:
        left, right = (part.block(rows, columns) for part in self._parts)
        return self._operation(left, right, out=left, casting="same_kind")

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        if self._operation is np.add:
            return np.add(*(part.product(x, columns, rows) for part in self._parts))
        return super().product(x, columns, rows)

    def rough(self) -> Hessian | None:
        left, right = (part.rough() for part in self._parts)
        if left is None and right is None:
            return None
        return Combined(self._operation, left or self._parts[0], right or self._parts[1])
