"""Kernel ridge regressions of several targets, by conjugate gradients with a Nyström preconditioner.

An iteration computes the kernel matrix once for all targets, and stores none of it. The preconditioner is the
kernel's approximation through a subset of the rows, which removes the large eigenvalues. See Cutajar,
Osborne, Cunningham and Filippone (2016), "Preconditioning kernel matrices".
"""

import contextlib
import itertools
import math

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from qpkit.linalg.types import Floats
from qpkit.runtime import threads
from svm.problems.gram import Gram
from svm.problems.samples import Samples
from svm.training.solve import SolverOptions

# The preconditioner costs rank^2 per row and an iteration costs row_count, so rank grows as its square root.
_RANK_PER_ROOT_ROW_COUNT = 6
# A system that needs more iterations is limited by rounding, and qpkit reports that.
_MAX_ITERATIONS = 500
# The updated residuals drift from the true ones, so they aim at this fraction of tol.
_TOL_FRACTION = 0.9
# A tile of the kernel matrix stays in the cache, and the time limit is checked after each.
_TILE_SIZE = 512


def _list_tiles(size: int) -> list[slice]:
    return [slice(start, start + _TILE_SIZE) for start in range(0, size, _TILE_SIZE)]


def _check_deadline(options: SolverOptions) -> None:
    threads.check_interrupt()
    if options.is_past_deadline():
        raise TimeoutError


class _Preconditioner:
    """The inverse of FF' + a diagonal on the vectors that sum to zero, where FF' approximates the kernel."""

    def __init__(self, gram: Gram, samples: Samples, options: SolverOptions) -> None:
        rows = samples.rows
        max_rank = min(_RANK_PER_ROOT_ROW_COUNT * math.sqrt(len(rows)), gram.cache_size * 2**17 / len(rows))
        landmarks = np.random.default_rng(0).permutation(rows)[: max(int(max_rank), 1)]
        root, pivots, rank, _ = lapack.dpstrf(gram.hessian.block(landmarks, landmarks))
        landmarks, root = landmarks[pivots[:rank] - 1], np.asfortranarray(root[:rank, :rank])
        diagonal = gram.hessian.diagonal()[rows]
        self._factor = np.empty((len(rows), rank))  # F with its rows times `_scale`
        self._scale = np.empty(len(rows))
        capacitance = np.eye(rank)
        for tile in _list_tiles(len(rows)):
            _check_deadline(options)
            block = gram.hessian.block(rows[tile], landmarks)
            factor = linalg.solve_triangular(root, block.T, "T", check_finite=False).T
            # The diagonal is exact, which matters for rows that are far from all landmarks.
            remainder = np.maximum(diagonal[tile] - np.einsum("ij,ij->i", factor, factor), 0)
            self._scale[tile] = 1 / np.sqrt(remainder + 1 / samples.weights[tile])
            self._factor[tile] = factor = factor * self._scale[tile, None]
            capacitance += factor.T @ factor
        self._capacitance = linalg.lu_factor(capacitance, check_finite=False)
        self._constant_solution = self._solve_unconstrained(np.ones((1, len(rows))))[0]

    def _solve_unconstrained(self, residuals: Floats) -> Floats:
        scaled = residuals * self._scale
        projections = linalg.lu_solve(self._capacitance, (scaled @ self._factor).T, check_finite=False)
        return (scaled - projections.T @ self._factor.T) * self._scale

    def remove_intercepts(self, residuals: Floats) -> Floats:
        """Subtract from each row the constant for which `solve_systems` returns a sum of zero."""
        return residuals - (residuals @ self._constant_solution / self._constant_solution.sum())[:, None]

    def solve_systems(self, residuals: Floats) -> Floats:
        """Return the preconditioned rows of `residuals`, which `remove_intercepts` has returned."""
        solutions = self._solve_unconstrained(residuals)
        return solutions - solutions.mean(axis=1, keepdims=True)  # removes rounding error


def _multiply_kernel(gram: Gram, samples: Samples, coefs: Floats, options: SolverOptions) -> Floats:
    """Return coefs @ K, from the tiles of its lower triangle."""
    products = np.zeros(coefs.shape)
    for first, second in itertools.combinations_with_replacement(_list_tiles(len(samples.rows)), 2):
        _check_deadline(options)
        block = gram.hessian.block(samples.rows[first], samples.rows[second])
        products[:, second] += coefs[:, first] @ block
        if first != second:
            products[:, first] += coefs[:, second] @ block.T
    return products


def solve_ridge_systems(
    gram: Gram, samples: Samples, targets: Floats, options: SolverOptions
) -> tuple[Floats, Floats, int]:
    """Solve (K + diag(1 / weights)) coef + b = target, with sum(coef) = 0, for each row of `targets`.

    Returns the coefs, their products with K, and the number of iterations. The caller tests the residuals.
    """
    coefs, values, directions = np.zeros((3, *targets.shape))
    previous_norms = np.full(len(targets), np.inf)
    iterations = 0
    with contextlib.suppress(TimeoutError), np.errstate(all="ignore"), threads.limit_blas_to_one_thread():
        preconditioner = _Preconditioner(gram, samples, options)
        while iterations < _MAX_ITERATIONS:
            residuals = preconditioner.remove_intercepts(targets - values - coefs / samples.weights)
            steps = preconditioner.solve_systems(residuals)
            norms = np.einsum("ij,ij->i", residuals, steps)
            active = np.flatnonzero((np.ptp(residuals, axis=1) > _TOL_FRACTION * options.tol) & (norms > 0))
            if not len(active):
                break
            directions[active] = steps[active] + (norms / previous_norms)[active, None] * directions[active]
            previous_norms = norms
            direction = directions[active]
            products = _multiply_kernel(gram, samples, direction, options)
            curvatures = np.einsum("ij,ij->i", direction, products + direction / samples.weights)
            step_sizes = (norms[active] / curvatures)[:, None]
            if not (np.isfinite(step_sizes) & (step_sizes > 0)).all():
                break
            coefs[active] += step_sizes * direction
            values[active] += step_sizes * products
            iterations += 1
        # The accumulated products have rounding errors of their own, so the residuals are tested on new ones.
        values = _multiply_kernel(gram, samples, coefs, options)
    return coefs, values, iterations
