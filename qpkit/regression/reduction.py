"""Reductions of a least-squares problem to the size of x: its normal equations, or a triangular factor."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas, cho_factor, cho_solve, lapack, qr

from qpkit.driver.pipeline import solve_with_settings
from qpkit.errors import UnsupportedProblemError
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.types import Floats
from qpkit.optimality.settings import Settings
from qpkit.problem import QP
from qpkit.regression.workspace import MAX_MAGNITUDE
from qpkit.solution import Status

_RIDGE = 1e-13  # relative; without it, rounding error in M'M can make the starting QP unbounded
# M'M is stored explicitly if it has at most this many entries per entry of M. Otherwise it is a `LowRank`.
_MAX_SPARSE_FILL = 20
_MAX_DENSE_FILL = 2
_MAX_NORMAL_CONDITION = 1e5  # of M'M at unit diagonal; up to this, the normal equations keep eleven digits


def compress_rows(M: Any, y: Floats) -> tuple[Any, Floats]:
    """Reduce a tall dense problem to n + 1 rows by a QR factorisation, which preserves residual norms."""
    if sparse.issparse(M) or len(y) <= M.shape[1] + 1:
        return M, y
    # Householder QR is stable for rows of very different norms only if they are in decreasing order.
    order = np.argsort(-np.abs(M).max(axis=1))
    R = qr(np.column_stack([M, y])[order], mode="raw", overwrite_a=True, check_finite=False)[1]
    return R[:, :-1], R[:, -1]


def build_ridge_hessian(M: Any) -> Any:
    """Return M'M with its diagonal increased by the fraction _RIDGE."""
    n = M.shape[1]
    shift = _RIDGE * (M * M).sum(axis=0)
    if sparse.issparse(M):
        is_compact = min(n**2, (np.diff(M.indptr) ** 2.0).sum()) <= _MAX_SPARSE_FILL * M.size
        return M.T @ M + sparse.diags_array(shift) if is_compact else LowRank(M.T, shift)
    return M.T @ M + np.diag(shift) if n**2 <= _MAX_DENSE_FILL * M.size else LowRank(M.T, shift)


def build_well_conditioned_hessian(M: Any) -> Floats | None:
    """Return M'M if M is dense and M'M is within _MAX_NORMAL_CONDITION, or else None."""
    if sparse.issparse(M) or M.shape[0] < M.shape[1]:
        return None
    upper = blas.dsyrk(1.0, M.T)
    G = upper + np.triu(upper, 1).T
    column_norms = np.sqrt(upper.diagonal())
    if not column_norms.min() > 1 / MAX_MAGNITUDE:
        return None
    scaled = G / column_norms / column_norms[:, None]
    factor, failed = lapack.dpotrf(scaled)
    if failed or lapack.dpocon(factor, np.abs(scaled).sum(axis=0).max())[0] < 1 / _MAX_NORMAL_CONDITION:
        return None
    return G


def solve_normal_equations(M: Floats, y: Floats, lb: Floats, ub: Floats, settings: Settings) -> Floats | None:
    """Return the minimiser within the bounds, or None if M'M is ill conditioned or a limit is reached."""
    if (G := build_well_conditioned_hessian(M)) is None:
        return None
    try:
        solution = solve_with_settings(QP(G, blas.dgemv(-1.0, M.T, y), lb=lb, ub=ub), "active_set", settings)
    except UnsupportedProblemError:  # its workspace does not fit in memory
        return None
    if solution.status != Status.optimal:
        return None
    x = np.where(solution.lam_lb > 0, lb, np.where(solution.lam_ub > 0, ub, solution.x))
    if (free := np.flatnonzero((lb < x) & (x < ub))).size:
        # One step of refinement with the residual of M recovers the digits that forming G lost.
        descent = blas.dgemv(1.0, M.T, y - blas.dgemv(1.0, M.T, x, trans=1))
        x[free] += cho_solve(cho_factor(G[np.ix_(free, free)]), descent[free])
    return x.clip(lb, ub)
