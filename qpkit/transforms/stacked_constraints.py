"""All the constraints of a QP, bounds included, as one system Mx >= h."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpkit.linalg.types import Floats, as_array, as_matrix
from qpkit.problem import QP, Names
from qpkit.runtime.pickling import add_format_version, pop_format_version
from qpkit.solution import Farkas, Solution

_KINDS = ("inequality", "equality", "lower bound", "upper bound", "upper side")


class Constraint(NamedTuple):
    """One constraint: its kind, the index of its row of A or C or of its variable, and the name of that."""

    kind: str
    index: int  # type: ignore[assignment]
    name: str


def get_variable_name(qp: QP, j: int) -> str:
    """Return the name of variable j, or "x[j]" if it has none."""
    return qp.names.variables[j] if qp.names and qp.names.variables else f"x[{j}]"


class StackedConstraints:
    """Mx >= h, with equality where not `is_inequality`.

    The order is Ax >= b, Cx = d, x >= lb, -x >= -ub and -Ax >= -b_upper. Constraints with an infinite
    right-hand side are omitted. M is a CSR array, or a NumPy array if `dense`.
    """

    M: Any

    def __init__(self, qp: QP, *, dense: bool = False) -> None:
        _, rows, rhs, inequality_count, lb, ub, _ = qp.linear
        row_count = len(rhs)
        full_rhs = np.concatenate((rhs, lb, -ub, -qp.b_upper))
        self.qp = qp
        self._offsets = np.cumsum([0, inequality_count, qp.equalities, qp.n, qp.n, inequality_count])
        self.indices = np.flatnonzero(np.isfinite(full_rhs))  # into the system before anything is omitted
        self.h = full_rhs[self.indices]
        is_row, is_upper_side = self.indices < row_count, self.indices >= self._offsets[-2]
        self.is_bound = ~(is_row | is_upper_side)
        self.is_inequality = (self.indices < inequality_count) | ~is_row
        if dense:
            is_upper, variables = np.divmod(self.indices[self.is_bound] - row_count, qp.n)
            matrix = as_array(rows)
            self.M = np.zeros((len(self.h), qp.n))
            self.M[is_row] = matrix[self.indices[is_row]]
            self.M[self.is_bound, variables] = np.where(is_upper, -1.0, 1.0)
            self.M[is_upper_side] = -matrix[self.indices[is_upper_side] - self._offsets[-2]]
        else:
            matrix, identity = sparse.csr_array(as_matrix(rows)), sparse.eye_array(qp.n, format="csr")
            upper_sides = [-matrix[:inequality_count]] if qp.is_two_sided else []
            self.M = sparse.vstack([matrix, identity, -identity, *upper_sides], format="csr")[self.indices]
            self.M.eliminate_zeros()

    def __getstate__(self) -> dict[str, Any]:
        return add_format_version({"qp": self.qp, "dense": isinstance(self.M, np.ndarray)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        pop_format_version(state)  # version 1 also has the arrays, which follow from `qp`
        StackedConstraints.__init__(self, state["qp"], dense=state.get("dense", False))

    def split_by_kind(self, z: Floats) -> list[Floats]:
        """Split one value per row of M into an array for each kind, with zero for omitted constraints."""
        values = np.zeros(self._offsets[-1])
        values[self.indices] = z
        return np.split(values, self._offsets[1:-1])

    def split(self, z: Floats) -> Farkas:
        """Split one multiplier per row of M as in a `Candidate`: a negative lam is an upper side's."""
        lam, mu, lam_lb, lam_ub, lam_upper = self.split_by_kind(z)
        return Farkas(lam - lam_upper, mu, lam_lb, lam_ub)

    def join_multipliers(self, multipliers: Farkas | Solution) -> Floats:
        """Return one multiplier per row of M: the inverse of `split`."""
        negative_part = np.minimum(multipliers.lam, 0.0) * np.isfinite(self.qp.b_upper)
        lam, lam_upper = multipliers.lam - negative_part, multipliers.lam_upper - negative_part
        parts = lam, multipliers.mu, multipliers.lam_lb, multipliers.lam_ub, lam_upper
        return np.concatenate(parts)[self.indices]

    def __getitem__(self, row: int) -> Constraint:
        kind = int(self._offsets.searchsorted(self.indices[row], side="right")) - 1
        index = int(self.indices[row] - self._offsets[kind])
        if self.is_bound[row]:
            return Constraint(_KINDS[kind], index, get_variable_name(self.qp, index))
        names = self.qp.names or Names()
        matrix_name, labels = (
            ("A", names.inequalities) if self.is_inequality[row] else ("C", names.equalities)
        )
        return Constraint(_KINDS[kind], index, labels[index] if labels else f"{matrix_name}[{index}]")
