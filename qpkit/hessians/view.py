"""An indexed and scaled view of a Hessian, with a diagonal shift."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qpkit.hessians.base import Hessian, scatter_vector
from qpkit.jit.decorators import compiled
from qpkit.linalg.types import Floats, Indices
from qpkit.validation.arrays import require_finite, to_vector

_ALL = slice(None)


@compiled(allocates=False)
def _fill_unique(indices: Indices, labels: NDArray[np.int32], unique: Indices, inverse: Indices) -> int:
    """Fill the outputs of `_find_unique`. Return the unique count, or -1 if an index is out of range.

    `labels` is zero on entry, and maps each index that occurs to 1 + its position in `unique`.
    """
    count = 0
    for k in range(len(indices)):
        i = indices[k]
        if not 0 <= i < len(labels):
            return -1
        if labels[i] == 0:
            unique[count] = i
            count += 1
            labels[i] = count
        inverse[k] = labels[i] - 1
    return count


def _find_unique(indices: Indices, size: int) -> tuple[Indices, Indices]:
    """Return (unique, inverse) with unique[inverse] == indices, like `np.unique` but without sorting."""
    unique = np.empty_like(indices)
    inverse = np.empty_like(indices)
    count = _fill_unique(indices, np.zeros(size, np.int32), unique, inverse)
    if count < 0:
        raise ValueError(f"indices must be from 0 to {size - 1}")
    return unique[:count], inverse


def _to_index_vector(indices: ArrayLike) -> Indices:
    indices = np.asarray(indices)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise ValueError("indices must be a vector of integers")
    return indices.astype(np.int64)


def _to_finite_vector(name: str, values: ArrayLike, size: int) -> Floats:
    values = to_vector(name, values, size, broadcast=True)
    require_finite(name, values)
    return values


class View(Hessian):
    """diag(signs) base[indices][:, indices] diag(signs) + diag(shift), as returned by `Hessian.view`.

    `signs` is None if all are 1, and `shift` is None if it is zero. `repeats` is true if `indices` may have
    duplicates, which `product` merges before it calls `base`.
    """

    def __init__(self, base: Hessian) -> None:
        self.base = base
        self.size = base.size
        self.allows_estimates = base.allows_estimates
        self.caches_columns = base.caches_columns
        self.repeats = False
        self.indices: Indices = np.arange(base.size)
        self.signs: Floats | None = None
        self.shift: Floats | None = None
        self._diagonal: Floats | None = None

    def view(
        self, indices: ArrayLike | None = None, signs: ArrayLike | None = None, shift: ArrayLike | None = None
    ) -> Hessian:
        view = self._copy_with(_diagonal=None)
        if indices is not None:
            indices = _to_index_vector(indices)
            has_duplicates = len(_find_unique(indices, self.size)[0]) < len(indices)
            if has_duplicates and self.shift is not None:  # the existing shift becomes off-diagonal too
                return View(self).view(indices, signs, shift)
            view._apply_indices(indices, has_duplicates)
        if signs is not None:
            view._apply_signs(_to_finite_vector("signs", signs, view.size))
        if shift is not None:
            view._apply_shift(_to_finite_vector("shift", shift, view.size))
        return view

    def _copy_with(self, **attributes: Any) -> View:
        view = object.__new__(View)
        view.__dict__.update(self.__dict__, **attributes)
        return view

    def _apply_indices(self, indices: Indices, has_duplicates: bool) -> None:
        self.size = len(indices)
        self.indices = self.indices[indices]
        self.repeats = has_duplicates or self.repeats
        self.signs = None if self.signs is None else self.signs[indices]
        self.shift = None if self.shift is None else self.shift[indices]

    def _apply_signs(self, signs: Floats) -> None:
        combined_signs = signs.copy() if self.signs is None else self.signs * signs
        self.signs = combined_signs if np.count_nonzero(combined_signs != 1.0) else None
        self.shift = None if self.shift is None else self.shift * signs * signs

    def _apply_shift(self, shift: Floats) -> None:
        if (shift < 0).any():
            raise ValueError("shift has a negative entry, so G is not convex")
        if shift.any():
            self.shift = shift.copy() if self.shift is None else self.shift + shift

    def diagonal(self) -> Floats:
        if self._diagonal is None:
            diagonal = self.base.diagonal()[self.indices]
            if self.signs is not None:
                diagonal *= self.signs * self.signs
            self._diagonal = diagonal if self.shift is None else diagonal + self.shift
        return self._diagonal

    def block(self, rows: Indices, columns: Indices) -> Floats:
        base_rows = self.indices[rows]
        out = self.base.block(base_rows, base_rows if columns is rows else self.indices[columns])
        if self.signs is not None:
            out *= self.signs[rows, None].astype(out.dtype)
            out *= self.signs[columns].astype(out.dtype)
        if self.shift is not None:
            i, j = find_equal_pairs(rows, columns)
            out[i, j] += self.shift[rows[i]]
        return out

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        operands, row_inverse = self._map_operands(x, columns, rows)
        return self._map_product(self.base.product(*operands)[row_inverse], x, columns, rows)

    def estimate_product(
        self, x: Floats, columns: Indices | None = None, rows: Indices | None = None
    ) -> tuple[Floats, Floats]:
        operands, row_inverse = self._map_operands(x, columns, rows)
        product, error = (vector[row_inverse] for vector in self.base.estimate_product(*operands))
        if self.signs is not None:
            error = error * np.abs(self.signs[_ALL if rows is None else rows])
        return self._map_product(product, x, columns, rows), error

    def _map_operands(
        self, x: Floats, columns: Indices | None, rows: Indices | None
    ) -> tuple[tuple[Floats, Indices, Indices], Indices | slice]:
        """Return the arguments of the product with `base`, and the index of each of `rows` in its result."""
        column_index = _ALL if columns is None else columns
        x = x if self.signs is None else x * self.signs[column_index]
        base_columns, base_rows = self.indices[column_index], self.indices[_ALL if rows is None else rows]
        if not self.repeats:
            return (x, base_columns, base_rows), _ALL
        base_columns, column_inverse = _find_unique(base_columns, self.base.size)
        base_rows, row_inverse = _find_unique(base_rows, self.base.size)
        return (scatter_vector(x, column_inverse, len(base_columns)), base_columns, base_rows), row_inverse

    def _map_product(self, out: Floats, x: Floats, columns: Indices | None, rows: Indices | None) -> Floats:
        """Apply the signs and the shift to the product with `base`, in place."""
        row_index = _ALL if rows is None else rows
        if self.signs is not None:
            out *= self.signs[row_index]
        if self.shift is not None:
            out += self.shift[row_index] * scatter_vector(x, columns, self.size)[row_index]
        return out

    def rough(self) -> Hessian | None:
        base = self.base.rough()
        return None if base is None else self._copy_with(base=base)


def scale_hessian(hessian: Hessian, factors: Floats) -> View:
    """Return diag(factors) G diag(factors) as a `View`, without validating `factors` or copying G."""
    view = hessian._copy_with(_diagonal=None) if isinstance(hessian, View) else View(hessian)
    view._apply_signs(factors)
    return view


def include_repeated_rows(hessian: Hessian, is_selected: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Extend a mask to the rows that a product computes at no further cost: a view's repeated indices."""
    if not (isinstance(hessian, View) and hessian.repeats):
        return is_selected
    is_base_selected = np.zeros(hessian.base.size, bool)
    is_base_selected[hessian.indices[is_selected]] = True
    return is_base_selected[hessian.indices]


def find_equal_pairs(rows: Indices, columns: Indices) -> tuple[Indices, Indices]:
    """Return all index pairs (i, j) with rows[i] == columns[j]: the diagonal entries of G within a block."""
    order = np.argsort(columns, kind="stable")
    sorted_columns = columns[order]
    match_start = np.searchsorted(sorted_columns, rows, "left")
    match_end = np.searchsorted(sorted_columns, rows, "right")
    match_counts = match_end - match_start
    i = np.repeat(np.arange(len(rows)), match_counts)
    return i, order[np.arange(len(i)) + (match_end - np.cumsum(match_counts))[i]]
