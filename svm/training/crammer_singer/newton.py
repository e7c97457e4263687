"""Proximal semismooth Newton, whose iteration count depends little on C and on the scale of the features.

Each iteration adds a proximal term centered at the current alpha. Given w, alpha(w) is then a projection for
each sample, and w minimises a convex, piecewise quadratic function whose gradient is w - X'alpha(w).
"""

import math

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from qpkit.jit.decorators import compiled
from qpkit.linalg.rows import add_row, get_row_entry, get_row_span
from qpkit.linalg.types import Floats, Rows
from svm.training.crammer_singer.descent import estimate_sweep_cost
from svm.training.crammer_singer.iterate import Iterate
from svm.training.crammer_singer.projection import project_gradient_steps

# The proximal step size, relative to that of coordinate descent. Its limit keeps the Hessian factorisable.
_INITIAL_STEP_FACTOR = 30.0
_STEP_GROWTH = 5.0
_MAX_STEP_FACTOR = 1e11
# Iterations at the largest step size, after which only rounding error can be preventing convergence.
_MAX_FINAL_ITERATIONS = 5
# A proximal problem is solved until its gradient is this fraction of the proximal step's length.
_INNER_TOLERANCE = 0.1
_MAX_NEWTON_STEPS = 50
# A line search ends where the slope is this fraction of its initial value.
_SLOPE_REDUCTION = 0.2
_MAX_LINE_SEARCH_STEPS = 20
# A larger Newton system is solved by conjugate gradients.
_MAX_FACTORISED_SIZE = 2500
_CG_TOLERANCE = 0.03
_MAX_CG_STEPS = 500
# The cost model: the steps of a typical solve, and in units of one entry of a sweep, the costs of a flop of
# BLAS and of a step's Python calls.
_TYPICAL_NEWTON_STEPS = 60
_TYPICAL_CG_SWEEPS = 20
_FLOP_COST = 0.1
_STEP_OVERHEAD = 300_000


def estimate_newton_cost(iterate: Iterate) -> float:
    """Return the cost of a typical solve, in the units of `estimate_sweep_cost`."""
    size = iterate.w.size
    sweep_cost = estimate_sweep_cost(iterate)
    is_factorised = size <= _MAX_FACTORISED_SIZE
    system_cost = _FLOP_COST * size**3 / 3 if is_factorised else _TYPICAL_CG_SWEEPS * sweep_cost
    return _TYPICAL_NEWTON_STEPS * (sweep_cost + system_cost + _STEP_OVERHEAD)


@compiled(simd=True, allocates=False)
def _add_sample_hessians(X: Rows, free: Floats, step_sizes: Floats, hessian: Floats) -> None:
    """Add step_size * kron(P, xx') to the lower blocks, where P centers a sample's `free` classes."""
    row_count, class_count = free.shape
    width = len(hessian) // class_count
    for i in range(row_count):
        free_count = 0.0
        for m in range(class_count):
            free_count += free[i, m]
        if free_count < 2:
            continue
        start, entry_count = get_row_span(X, i)
        for first in range(class_count):
            for second in range(first + 1 if free[i, first] else 0):
                if free[i, second]:
                    factor = step_sizes[i] * ((first == second) - 1 / free_count)
                    for position in range(start, start + entry_count):
                        j, value = get_row_entry(X, i, position)
                        add_row(X, i, factor * value, hessian[first * width + j][second * width :])


def _solve_newton_system(iterate: Iterate, free: Floats, step_sizes: Floats, rhs: Floats) -> Floats:
    """Multiply `rhs` by the inverse of the generalised Hessian, approximately if that is large."""
    if rhs.size <= _MAX_FACTORISED_SIZE:
        hessian = np.eye(rhs.size)
        _add_sample_hessians(iterate.hessian.gram.factor, free, step_sizes, hessian)
        _, solution, info = linalg.lapack.dposv(hessian.T, rhs.ravel(), overwrite_a=True)
        return np.zeros_like(rhs) if info else solution.reshape(rhs.shape)
    rows = np.flatnonzero(free.sum(axis=1) > 1)
    X, free = iterate.hessian.X[rows], free[rows]
    averaging_weights = free / free.sum(axis=1, keepdims=True)
    scaled_free = free * step_sizes[rows, None]

    def multiply_hessian(vector: Floats) -> Floats:
        values = X @ vector.reshape(rhs.shape).T
        values -= (values * averaging_weights).sum(axis=1, keepdims=True)
        return vector + (X.T @ (scaled_free * values)).T.ravel()

    operator = LinearOperator((rhs.size, rhs.size), multiply_hessian, dtype=np.float64)
    return cg(operator, rhs.ravel(), rtol=_CG_TOLERANCE, maxiter=_MAX_CG_STEPS)[0].reshape(rhs.shape)


class _ProximalProblem:
    """The problem in w that is centered at `iterate.alpha`."""

    def __init__(self, iterate: Iterate, step_factor: float, w: Floats) -> None:
        self.iterate = iterate
        self.step_sizes = step_factor * iterate.step_sizes
        self.w = w
        self.gradient = iterate.hessian.X @ w.T + iterate.g
        self.alpha = self._compute_alpha(self.gradient)

    def _compute_alpha(self, gradient: Floats) -> Floats:
        return project_gradient_steps(self.iterate.alpha, gradient, self.step_sizes, self.iterate.upper)

    def minimise(self) -> None:
        iterate = self.iterate
        # A smaller residual changes no margin by a significant fraction of the target.
        min_squared_residual = (_INNER_TOLERANCE * iterate.target) ** 2 * iterate.step_sizes.min()
        for _ in range(_MAX_NEWTON_STEPS):
            residual = iterate.hessian.compute_weights(self.alpha) - self.w
            change = self.alpha - iterate.alpha
            squared_step = np.einsum("ij,ij->i", change, change) @ (1 / self.step_sizes)
            limit = max(_INNER_TOLERANCE**2 * squared_step, min_squared_residual)
            if np.vdot(residual, residual) <= limit or iterate.is_past_deadline():
                return
            free = (self.alpha < iterate.upper).astype(np.float64)
            direction = _solve_newton_system(iterate, free, self.step_sizes, residual)
            if not (slope := -float(np.vdot(residual, direction))) < 0:
                return
            self._search_line(direction, slope)

    def _search_line(self, direction: Floats, initial_slope: float) -> None:
        """Move along `direction` to near the zero of the slope, which is increasing and piecewise linear."""
        gradient_change = self.iterate.hessian.X @ direction.T
        curvature = np.vdot(direction, direction)
        low, low_slope = 0.0, initial_slope
        high, high_slope = 1.0, math.inf
        next_step = 1.0
        for _ in range(_MAX_LINE_SEARCH_STEPS):
            step = next_step
            gradient = self.gradient + step * gradient_change
            alpha = self._compute_alpha(gradient)
            slope = initial_slope + step * curvature - np.vdot(gradient_change, alpha - self.alpha)
            if abs(slope) <= -_SLOPE_REDUCTION * initial_slope or (slope < 0 and step == 1):
                break
            if slope < 0:
                low, low_slope = step, slope
            else:
                high, high_slope = step, slope
            fraction = low_slope / (low_slope - high_slope)  # the secant, kept away from the interval's ends
            next_step = low + (high - low) * min(max(fraction, _SLOPE_REDUCTION), 1 - _SLOPE_REDUCTION)
        self.w = self.w + step * direction
        self.gradient = gradient
        self.alpha = alpha


def run_proximal_newton(iterate: Iterate) -> None:
    """Iterate until the solve ends, or rounding error prevents progress."""
    growth_count = math.ceil(math.log(_MAX_STEP_FACTOR / _INITIAL_STEP_FACTOR, _STEP_GROWTH))
    w = iterate.w
    for iteration in range(growth_count + _MAX_FINAL_ITERATIONS):
        if iterate.get_final_status() is not None:
            return
        step_factor = min(_INITIAL_STEP_FACTOR * _STEP_GROWTH**iteration, _MAX_STEP_FACTOR)
        problem = _ProximalProblem(iterate, step_factor, w)
        problem.minimise()
        w = problem.w
        iterate.finish_iteration("newton", problem.alpha)
