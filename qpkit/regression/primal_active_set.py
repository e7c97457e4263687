"""A primal active-set method for constrained least squares that never forms M'M.

The method is that of Nocedal and Wright, Numerical Optimization, section 16.5. A dense subproblem is
solved by the null-space method, and a sparse one through the scaled augmented system with iterative
refinement (both in Bjorck, Numerical Methods for Least Squares Problems). Every iteration factorises, so the
starting point should be nearly optimal.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import svd

from qpkit.linalg.iterative_refinement import refine_iteratively
from qpkit.linalg.norms import compute_inverse_norms, compute_max_norm
from qpkit.linalg.saddle_system import factorise_saddle_system
from qpkit.linalg.types import Floats, Indices
from qpkit.optimality.residuals import ROUNDING
from qpkit.optimality.settings import Settings
from qpkit.runtime import clock
from qpkit.solution import Status
from qpkit.transforms.ranged_form import scale_matrix
from qpkit.transforms.stacked_constraints import StackedConstraints

_ROUNDING_TOLERANCE = 1e-14  # a smaller relative value is the rounding error of a dot product
_EXACT_FIT_TOLERANCE = 4 * 2.0**-52  # times the condition number, this bounds the relative error in x

_RESIDUAL_SCALE = 1e-4  # the unit of the residual in the augmented system, which lowers its condition number
_DUAL_REGULARISATION = 1e-13  # keeps that system nonsingular when active constraints are linearly dependent
# The proximal weight, in the units of M'M, is _ROUNDING_TOLERANCE * |residual| / |x|, which dominates the
# gradient's rounding error in the null space of M. This minimum keeps the system nonsingular at an exact fit.
_MIN_PROXIMAL_WEIGHT = 1e-24
# A sparse matrix is factorised as dense up to this many entries, or from this density.
_MAX_DENSE_ENTRIES = 250_000
_MIN_DENSITY = 0.1


def should_factorise_dense(K: Any) -> bool:
    """Return whether a dense orthogonal factorisation of K is affordable. It is the more accurate."""
    entry_count = K.shape[0] * K.shape[1]
    return entry_count <= _MAX_DENSE_ENTRIES or K.size >= _MIN_DENSITY * entry_count


def _compute_truncated_svd(K: Floats, norm: float) -> tuple[Floats, Floats, Floats]:
    """Return U, s and V' without the singular values that are rounding error in a matrix of this `norm`."""
    U, s, Vt = svd(K, full_matrices=False, check_finite=False)
    rank = np.count_nonzero(s > ROUNDING * norm)
    return U[:, :rank], s[:rank], Vt[:rank]


def _solve_dense(M: Floats, residual: Floats, B: Floats, violations: Floats) -> tuple[Floats, Floats]:
    """Minimise |M step - residual| subject to B step = violations.

    Return the shortest step, and w = [M step - residual; -z] with the multipliers z, so that [M; B]'w = 0.
    """
    row_basis, row_values, normals = _compute_truncated_svd(B, float(np.linalg.norm(B)))
    U, s, Vt = _compute_truncated_svd(M - M @ normals.T @ normals, float(np.linalg.norm(M)))
    step = normals.T @ (row_basis.T @ violations / row_values)
    residual = residual - M @ step
    null_space_step = Vt.T @ (U.T @ residual / s)
    step += null_space_step - normals.T @ (normals @ null_space_step)
    for _ in range(
        2
    ):  # the signs of tiny multipliers need a residual orthogonal to U relative to its own norm
        residual -= U @ (U.T @ residual)
    return step, np.append(-residual, row_basis @ (normals @ (M.T @ residual) / row_values))


def _solve_sparse(K: Any, rhs: Floats, sample_count: int, x: Floats, free: Indices) -> tuple[Floats, Floats]:
    """Return the minimiser over the `free` variables and w, as in `_solve_dense`, where K is [M; B]."""
    n = len(x)
    diagonal = np.repeat([_RESIDUAL_SCALE, 0.0], [sample_count, len(rhs) - sample_count])
    free_columns = K[:, free]
    residual_norm = compute_max_norm((K @ x - rhs)[:sample_count])
    relative_residual = residual_norm and residual_norm / max(compute_max_norm(x), residual_norm)
    proximal_weight = max(_MIN_PROXIMAL_WEIGHT, _ROUNDING_TOLERANCE * relative_residual)
    solve_augmented = factorise_saddle_system(
        sparse.csr_array((len(free), len(free))),
        free_columns,
        proximal_weight / _RESIDUAL_SCALE,
        np.maximum(diagonal, _DUAL_REGULARISATION),
    )

    def compute_correction(unknowns: Floats) -> Floats:
        w = unknowns[n:]
        step = solve_augmented(np.append(-(free_columns.T @ w), rhs - K @ unknowns[:n] + diagonal * w))
        correction = np.append(np.zeros(n), step[len(free) :])
        correction[free] = step[: len(free)]
        return correction

    # For an ill-conditioned M the residual reaches rounding level long before x converges. So the
    # refinement is of the preconditioned system, whose residual is the correction itself.
    x, w = np.split(refine_iteratively(np.copy, compute_correction, np.append(x, np.zeros(len(rhs)))), [n])
    return x, _RESIDUAL_SCALE * w


class PrimalActiveSet:
    """Minimises |Mx - y| subject to Bx >= h, with the columns of M and the rows of B scaled to unit norm."""

    def __init__(self, M: Any, y: Floats, constraints: StackedConstraints) -> None:
        self.column_scales = compute_inverse_norms(M, axis=0)
        B = scale_matrix(constraints.M, np.ones(len(constraints.h)), self.column_scales)
        self.row_scales = compute_inverse_norms(B, axis=1)
        self.is_inequality = constraints.is_inequality
        self.is_bound = constraints.is_bound
        self.M = sparse.csr_array(scale_matrix(M, np.ones(len(y)), self.column_scales))
        self.y = y
        self.B = scale_matrix(B, self.row_scales, np.ones(B.shape[1]))
        self.h = self.row_scales * constraints.h

    def _solve_subproblem(self, start: Floats, is_active: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """Return the minimiser on the working set that is nearest `start`, and its multipliers."""
        n = len(start)
        sample_count = len(self.y)
        is_active_bound, is_active_row = is_active & self.is_bound, is_active & ~self.is_bound
        bounds = self.B[is_active_bound]
        x = start.copy()
        x[bounds.indices] = self.h[is_active_bound] / bounds.data
        free = np.delete(np.arange(n), bounds.indices)

        K = sparse.vstack([self.M, self.B[is_active_row]], format="csr")
        rhs = np.append(self.y, self.h[is_active_row])
        if should_factorise_dense(free_columns := K[:, free]):
            M, B = np.split(free_columns.toarray(), [sample_count])
            residual, violations = np.split(rhs - K @ x, [sample_count])
            step, w = _solve_dense(M, residual, B, violations)
            x[free] += step
        else:
            x, w = _solve_sparse(K, rhs, sample_count, x, free)
        z = np.zeros(len(self.h))
        z[is_active_row] = -w[sample_count:]
        z[is_active_bound] = bounds @ (K.T @ w)
        return x, z

    def solve(self, x: Floats, z: Floats, settings: Settings) -> tuple[Status, Floats, Floats]:
        """Return the status, the minimiser and its multipliers, from a feasible x and an estimate z."""
        x = x / self.column_scales
        z = z / self.row_scales
        is_active = ~self.is_inequality | (z > np.maximum(self.B @ x - self.h, 0.0))
        visited_working_sets = set()
        status = Status.optimal
        for iteration in itertools.count():
            if clock.get_time() >= settings.deadline:
                status = Status.time_limit
                break
            if settings.max_iter is not None and iteration > settings.max_iter:
                status = Status.max_iter
                break
            minimiser, z = self._solve_subproblem(x, is_active)
            violations = self.h - self.B @ minimiser
            is_violated = ~is_active & (violations > _ROUNDING_TOLERANCE * compute_max_norm(minimiser))
            if is_violated.any():
                slacks = np.maximum(self.B @ x - self.h, 0.0)[is_violated]
                step_lengths = slacks / (slacks + violations[is_violated])
                x = x + step_lengths.min() * (minimiser - x)
                is_active[is_violated] = step_lengths <= step_lengths.min()
                continue
            x = minimiser
            if compute_max_norm(self.M @ x - self.y) <= _EXACT_FIT_TOLERANCE * compute_max_norm(self.y):
                z = np.zeros(len(z))  # at an exact fit, z is rounding error
            has_wrong_sign = self.is_inequality & (z < 0)
            working_set = np.packbits(is_active).tobytes()
            if not has_wrong_sign.any() or working_set in visited_working_sets:  # rounding error can cycle
                break
            visited_working_sets.add(working_set)
            is_active &= ~has_wrong_sign
        z = np.where(self.is_inequality, np.maximum(z, 0.0), z)
        return status, x * self.column_scales, z * self.row_scales
