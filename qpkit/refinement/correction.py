"""The correction problem of iterative refinement for QPs (Weber, Sager and Gleixner, 2019).

A solver's error is relative to the largest numbers in its problem. Moving the origin to the last point, and
the large part of each multiplier into the cost, leaves numbers that are only as large as that point's error.
"""

import numpy as np

from qpkit.linalg.norms import compute_max_norm
from qpkit.linalg.types import Floats, as_matrix
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.residuals import ROUNDING
from qpkit.problem import QP
from qpkit.solution import Solution

_MAX_NORMWISE_ERROR = 1e-6  # refinement needs a point that is accurate relative to the problem's norms
_MAX_MULTIPLIER_RATIO = 1e4  # times the residual: more than the correction is expected to change a multiplier


def is_normwise_accurate(qp: QP, solution: Solution) -> bool:
    """Whether the residuals of `solution` are small relative to the largest terms of the whole problem."""
    if solution.x is None or not solution.excess < np.inf:
        return False
    g, rows, _, _, _, _, _ = qp.linear
    x_norm = compute_max_norm(solution.x)
    row_norm = compute_max_norm(rows if isinstance(rows, np.ndarray) else rows.data)
    gradient_norm = compute_max_norm(g) + compute_max_norm(qp.hessian.diagonal()) * x_norm
    errors = solution.kkt.primal / max(row_norm, 1.0), solution.kkt.dual, solution.kkt.complementarity
    return bool(
        np.all(
            np.array(errors)
            <= _MAX_NORMWISE_ERROR * np.array([x_norm, gradient_norm, x_norm * gradient_norm])
        )
    )


def _drop_rounding_errors(values: Floats, absolute_sums: Floats) -> Floats:
    """Zero the entries that the rule accepts. Amplified, they could make dependent rows inconsistent."""
    return np.where(np.abs(values) <= 0.25 * ROUNDING * absolute_sums, 0.0, values)


class CorrectionProblem:
    """`problem` is a one-sided `qp` in the variables x - `start.x`."""

    def __init__(self, qp: QP, start: Candidate) -> None:
        assert start.x is not None
        g, rows, rhs, m, lb, ub, _ = qp.linear
        M = as_matrix(rows)
        magnitudes = abs(M)
        self._qp = qp
        self._origin = x = start.x.clip(lb, ub)
        self._rhs = _drop_rounding_errors(rhs - M @ x, magnitudes @ np.abs(x))
        self._lb, self._ub = lb - x, ub - x
        gradient = qp.hessian.product(x) + g
        # The multipliers of the constraints that are active at the origin, with those of bounds signed.
        z, w = np.zeros(len(rhs)), np.zeros(qp.n)
        if (
            start.lam is not None
            and start.mu is not None
            and start.lam_lb is not None
            and start.lam_ub is not None
        ):
            z = np.append(np.maximum(start.lam, 0.0) * (self._rhs[:m] >= 0), start.mu)
            w = start.lam_lb * (self._lb == 0) - start.lam_ub * (self._ub == 0)
        dual_sums = qp.hessian.multiply_abs(x) + np.abs(g) + magnitudes.T @ np.abs(z)
        residual = _drop_rounding_errors(gradient - M.T @ z - w, dual_sums)
        row_norms = magnitudes @ np.ones(qp.n)
        violation = compute_max_norm(
            np.append(np.maximum(self._rhs[:m], 0.0), self._rhs[m:]) / np.maximum(row_norms, 1e-300)
        )
        max_multiplier = _MAX_MULTIPLIER_RATIO * max(
            compute_max_norm(residual), violation * compute_max_norm(qp.hessian.diagonal())
        )
        max_multiplier = max_multiplier or np.inf
        remaining_z, remaining_w = (
            z.clip(-max_multiplier / row_norms, max_multiplier / row_norms),
            w.clip(-max_multiplier, max_multiplier),
        )
        self._z, self._w = z - remaining_z, w - remaining_w
        cost = residual + M.T @ remaining_z + remaining_w
        self.problem = qp.replace(g=cost, b=self._rhs[:m], d=self._rhs[m:], lb=self._lb, ub=self._ub)

    def restore_candidate(self, correction: Candidate) -> Candidate:
        """A candidate for `problem` as one for the original QP. Certificates are the same for both."""
        restored = Candidate(correction.status, certificate=correction.certificate)
        if correction.x is not None:
            lb, ub = self._qp.linear.lb, self._qp.linear.ub
            x = (self._origin + correction.x).clip(lb, ub)
            restored.x = np.where(correction.x <= self._lb, lb, np.where(correction.x >= self._ub, ub, x))
        if correction.lam is not None and correction.lam_lb is not None and correction.lam_ub is not None:
            m = self._qp.inequalities
            w = self._w + correction.lam_lb - correction.lam_ub
            restored.lam, restored.mu = self._z[:m] + correction.lam, self._z[m:] + correction.mu
            restored.lam_lb, restored.lam_ub = np.maximum(w, 0.0), np.maximum(-w, 0.0)
        return restored
