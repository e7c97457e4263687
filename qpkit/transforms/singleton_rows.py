"""Conversion of inequalities on a single variable to bounds on that variable."""

import functools

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qpkit.linalg.types import Floats, Indices
from qpkit.solution import Farkas, Solution


def find_singleton_rows(matrix: sparse.csr_array) -> tuple[Indices, Indices, Floats]:
    """Return the rows that have exactly one entry, and the column and value of that entry."""
    rows = np.flatnonzero(np.diff(matrix.indptr) == 1)
    return rows, matrix.indices[matrix.indptr[rows]], matrix.data[matrix.indptr[rows]]


def find_first_occurrences(keys: Indices, mask: NDArray[np.bool_]) -> Indices:
    """Return the first index of each distinct key among the entries that `mask` selects."""
    indices = np.flatnonzero(mask)
    return indices[np.unique(keys[indices], return_index=True)[1]]


class SingletonRows:
    """Ax >= b, with a singleton row in place of each infinite entry of `lb` and `ub` for which there is one.

    The attribute `A` has the other rows. The argument must store no zeros.
    """

    def __init__(self, A: sparse.csr_array, lb: Floats, ub: Floats) -> None:
        rows, columns, values = find_singleton_rows(A)
        is_unbounded = np.isinf(np.where(values > 0, lb[columns], ub[columns]))
        selected = find_first_occurrences(2 * columns + (values > 0), is_unbounded)
        self._rows, self._columns, self._values = rows[selected], columns[selected], values[selected]
        self._others = np.delete(np.arange(A.shape[0]), self._rows)
        self.A = A[self._others]

    @functools.cached_property
    def _bound_indices(self) -> Indices:
        """The index of each converted row in the concatenation of lb and ub."""
        return self._columns + self.A.shape[1] * (self._values < 0)

    def convert_rhs(self, b: Floats, lb: Floats, ub: Floats) -> tuple[Floats, Floats, Floats]:
        """Return b for the remaining rows, and the bounds including the converted rows."""
        n = len(lb)
        bounds = np.concatenate((lb, ub))
        bounds[self._bound_indices] = b[self._rows] / self._values + 0.0
        return b[self._others], bounds[:n], bounds[n:]

    def restore_multipliers(self, multipliers: Solution | Farkas) -> Farkas:
        """Return the multipliers of the original rows and bounds."""
        n = len(multipliers.lam_lb)
        indices = self._bound_indices
        on_bounds = np.concatenate((multipliers.lam_lb, multipliers.lam_ub))
        lam = np.empty(len(self._rows) + len(self._others))
        lam[self._others] = multipliers.lam
        lam[self._rows] = on_bounds[indices] / np.abs(self._values)
        on_bounds[indices] = 0.0
        return Farkas(lam, multipliers.mu, on_bounds[:n], on_bounds[n:])
