"""A QP in OSQP's form: sparse, equilibrated, and with every constraint a range on a row."""

from typing import Any

import numpy as np
from scipy import sparse

from qpkit.hessians.explicit import Explicit, Sparse
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.types import Floats, as_matrix
from qpkit.optimality.candidate import Candidate
from qpkit.problem import QP
from qpkit.runtime.memory import check_memory
from qpkit.solution import Farkas, Status
from qpkit.transforms.lifting import lift_low_rank
from qpkit.transforms.scaling import equilibrate
from qpkit.validation.arrays import copy_matrix

_ACTIVE_BOUND_TOLERANCE = 1e-11


def check_explicit_size(qp: QP) -> str | None:
    """Why the G of `qp` cannot be written out and factorised, or None if it can."""
    if isinstance(qp.hessian, Sparse | LowRank) or not (reason := check_memory(8 * qp.n**2)):
        return None
    return f"it would store and factorise G at {qp.n} x {qp.n}; {reason}"


def build_explicit_matrices(qp: QP) -> tuple[Any, Any]:
    """G and [A; C] as arrays, dense or sparse.

    A low-rank G = FF' + D becomes diagonal by way of further variables w and further rows F'x - w = 0.
    """
    hessian, rows = qp.hessian, as_matrix(qp.rows)
    if isinstance(hessian, Explicit):
        return as_matrix(hessian.rows), rows
    if not isinstance(hessian, LowRank) or 2 * as_matrix(hessian.factor).size >= qp.n**2:
        return hessian.toarray(), rows
    w_scale = np.sqrt(hessian.diagonal().max()) or 1.0  # gives w the units of x
    diagonal, rows = lift_low_rank(hessian, sparse.csr_array(rows), w_scale)
    return sparse.diags_array(diagonal, format="csr"), rows


def compute_matrix_scales(M: Any, diagonal: Floats | None = None) -> tuple[Floats, Floats]:
    """Column and row scales that balance the matrix M, beside a G that has this `diagonal`."""
    zero = np.zeros(M.shape[1])
    scales, _ = equilibrate(zero if diagonal is None else diagonal, zero, copy_matrix("A", M))
    return scales[: len(zero)], scales[len(zero) :]


def scale_matrix(matrix: Any, left: Floats, right: Floats) -> Any:
    """diag(left) matrix diag(right), as a new array that is dense or sparse like `matrix`."""
    if not sparse.issparse(matrix):
        return left[:, None] * matrix * right
    out = sparse.csr_array(matrix, copy=True)
    out.data *= np.repeat(left, np.diff(out.indptr)) * right[out.indices]
    return out


def _estimate_solution_norm(cost: float, max_diagonal: float, lower: Floats, upper: Floats) -> float:
    """The larger of the distance to the feasible set and the distance that the objective moves x."""
    bounds = np.abs(np.concatenate((lower, upper)))
    bounds = bounds[(bounds > 0) & (bounds < np.inf)]
    distance = min(
        cost / max_diagonal if max_diagonal else np.inf, np.median(bounds) if len(bounds) else np.inf
    )
    return max(lower.max(initial=0.0), -upper.min(initial=0.0), distance if distance < np.inf else 0.0) or 1.0


class RangedForm:
    """minimise x'Px/2 + q'x subject to lower <= Mx <= upper, with multipliers y such that Px + q = M'y.

    The rows of M are those of `build_explicit_matrices`, and then one for each variable that has a bound.
    """

    def __init__(self, qp: QP) -> None:
        g, _, rhs, m, lb, ub, _ = qp.linear
        G, M = map(sparse.csr_array, build_explicit_matrices(qp))
        self.qp, self._bounded = qp, np.flatnonzero(np.isfinite(lb) | np.isfinite(ub))
        bounded, lifted = self._bounded, np.zeros(M.shape[1] - qp.n)
        columns, rows = compute_matrix_scales(M, G.diagonal())
        rows = np.append(rows, 1 / columns[bounded])
        M = sparse.vstack([M, sparse.eye_array(M.shape[1], format="csr")[bounded]], format="csr")
        lower = rows * np.concatenate((rhs, lifted, lb[bounded]))
        upper = rows * np.concatenate((qp.b_upper, rhs[m:], lifted, ub[bounded]))
        q = columns * np.append(g, lifted)
        cost, max_diagonal = np.abs(q).max(), (columns**2 * G.diagonal()).max()
        length = _estimate_solution_norm(cost, max_diagonal, lower, upper)
        gradient = max(cost, max_diagonal * length) or 1.0
        self.P, self.q = scale_matrix(G, columns * (length / gradient), columns), q / gradient
        self.M, self.lower, self.upper = scale_matrix(M, rows, columns), lower / length, upper / length
        self.x_unit, self.y_unit, self.objective_unit = columns * length, rows * gradient, gradient * length

    def transform_start(self, start: Candidate | None) -> tuple[Floats, Floats]:
        """`start` as the x and y of this form. Absent parts are zero."""
        qp, x, y = self.qp, np.zeros(len(self.q)), np.zeros(len(self.lower))
        if start is None or start.x is None:
            return x, y
        x[: qp.n], row_count = start.x, qp.rows.shape[0]
        if start.lam is not None and start.lam_lb is not None:
            y[:row_count] = np.append(start.lam, start.mu)  # type: ignore[arg-type]
            y[len(y) - len(self._bounded) :] = (start.lam_lb - start.lam_ub)[self._bounded]  # type: ignore[operator]
        x, y = x / self.x_unit, y / self.y_unit
        if lifted := len(x) - qp.n:
            rows = self.M[row_count : row_count + lifted]
            weights = rows[:, qp.n :].diagonal()
            x[qp.n :] = -(rows @ x) / weights
            y[row_count : row_count + lifted] = (self.P @ x)[qp.n :] / weights
        return x, y

    def split_by_kind(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """A value for each row of M, as those of the inequalities, the equalities and the variables."""
        qp, on_bounds = self.qp, np.zeros(self.qp.n)
        on_bounds[self._bounded] = values[len(values) - len(self._bounded) :]
        return values[: qp.inequalities], values[qp.inequalities : qp.rows.shape[0]], on_bounds

    def restore_multipliers(self, y: Floats) -> Farkas:
        """lam, mu, lam_lb and lam_ub, without the entries of y whose bound is infinite."""
        lam, mu, net = self.split_by_kind(
            y * np.isfinite(np.where(y > 0, self.lower, self.upper)) * self.y_unit
        )
        return Farkas(lam + 0.0, mu, np.maximum(net, 0.0), np.maximum(-net, 0.0))

    def restore_x(self, x: Floats) -> Floats:
        """x in the caller's units."""
        return (x * self.x_unit)[: self.qp.n]

    def build_candidate(self, status: Status, x: Floats, y: Floats, iterations: int = 0) -> Candidate:
        """x and y as a candidate for the original problem, with variables exactly on their active bounds."""
        multipliers, x, linear = self.restore_multipliers(y), self.restore_x(x), self.qp.linear
        for bound, multiplier in ((linear.lb, multipliers.lam_lb), (linear.ub, multipliers.lam_ub)):
            x = np.where(
                (multiplier > 0) & (np.abs(x - bound) <= _ACTIVE_BOUND_TOLERANCE * self.x_unit[: len(x)]),
                bound,
                x,
            )
        return Candidate(status, x.clip(linear.lb, linear.ub), *multipliers, iterations=iterations)
