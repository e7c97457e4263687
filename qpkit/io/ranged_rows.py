"""Conversion of two-sided rows l <= Mx <= u, as in OSQP, MPS and the Maros-Meszaros set, to A, b, C and d."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, diags_array, issparse, triu

from qpkit.linalg.types import Floats
from qpkit.validation.arrays import require_finite, to_vector

type Matrix = Floats | csr_array


class RangedRows:
    """The mapping from the rows l <= Mx <= u to the rows of Ax >= b and Cx = d.

    A row with l = u is an equality. Any other row gives one inequality for each finite bound, in row order
    and with the lower bound first. A row with no finite bound gives one inequality with b = -inf.
    With `two_sided`, each of those rows instead gives one inequality, whose upper side is in `b_upper`.
    """

    def __init__(self, l: Floats, u: Floats, two_sided: bool = False) -> None:
        is_inequality = l != u
        has_lower = is_inequality & ((l > -np.inf) | (u == np.inf) | two_sided)
        has_upper = is_inequality & (u < np.inf) & (not two_sided)
        self.row_count = len(l)
        self.is_ranged = has_lower & has_upper
        self.equality_rows = np.flatnonzero(~is_inequality)
        self.inequality_rows, self.is_upper = np.nonzero(np.column_stack([has_lower, has_upper]))
        self.signs = 1.0 - 2.0 * self.is_upper
        self.b = np.where(self.is_upper, 0.0 - u[self.inequality_rows], l[self.inequality_rows])
        self.b_upper = u[self.inequality_rows] if two_sided else None
        self.d = l[self.equality_rows]

    def build_constraints(self, M: Matrix) -> tuple[Matrix, Floats, Matrix, Floats]:
        """Return A, b, C and d for the constraint matrix `M`."""
        rows = M[self.inequality_rows]
        A = diags_array(self.signs, format="csr") @ rows if issparse(M) else self.signs[:, None] * rows
        return A, self.b, M[self.equality_rows], self.d

    def build_names(self, row_names: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the names of the inequalities and equalities. Those of a ranged row get a suffix."""
        rows = self.inequality_rows
        inequality_names = tuple(
            row_names[row] + (("[lower]", "[upper]")[is_upper] if is_ranged else "")
            for row, is_upper, is_ranged in zip(
                rows.tolist(), self.is_upper.tolist(), self.is_ranged[rows].tolist()
            )
        )
        return inequality_names, tuple(row_names[row] for row in self.equality_rows.tolist())

    def merge_multipliers(self, lam: Floats, mu: Floats) -> Floats:
        """Return one multiplier for each row of M: positive if l is active, negative if u is."""
        multipliers = np.zeros(self.row_count)
        np.add.at(multipliers, self.inequality_rows, self.signs * lam)
        multipliers[self.equality_rows] = mu
        return multipliers


def validate_row_bounds(
    l: ArrayLike | None, u: ArrayLike | None, row_count: int, infinity: float
) -> tuple[Floats, Floats]:
    """Return `l` and `u` as new vectors, infinite where they are None or reach `infinity` in magnitude."""
    lower = to_vector("l", -np.inf if l is None else l, row_count, broadcast=True)
    upper = to_vector("u", np.inf if u is None else u, row_count, broadcast=True)
    require_finite("l", lower, allowed=-np.inf)
    require_finite("u", upper, allowed=np.inf)
    return np.where(lower <= -infinity, -np.inf, lower), np.where(upper >= infinity, np.inf, upper)


def expand_upper_triangle(P: Matrix) -> Matrix:
    """Return the symmetric matrix whose upper triangle is `P`, or `P` if it is not upper triangular."""
    get_upper_triangle = triu if issparse(P) else np.triu
    if P.shape[0] != P.shape[1] or (get_upper_triangle(P.T, 1) != 0).sum():
        return P
    return P + get_upper_triangle(P, 1).T
