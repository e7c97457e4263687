"""The semismooth Newton system (diag(I, 0) + E_J' W E_J) d = -gradient, where J holds the free variables.

Costs are counted in entries of E visited by a compiled loop.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import LinearOperator, cg

from qpkit.backends.low_rank.newton_steps import ProximalSubproblem, add_normal_product, add_outer_products
from qpkit.backends.low_rank.saddle_form import SaddleForm, count_stored_entries
from qpkit.linalg.selection import add_column_squares, copy_scaled_rows
from qpkit.linalg.shifted_cholesky import factorise_with_shift
from qpkit.linalg.types import Csr, Floats, Indices, Rows, as_matrix

_MAX_FACTORISED_SIZE = 4000  # a larger factorisation would delay Ctrl-C
_BLAS_SPEEDUP = 25.0  # of a level-3 multiplication over one in a loop over rows
_CG_OVERHEAD = 5e4  # the cost of the Python calls in a conjugate gradient iteration
_UPDATED_FRACTION = 0.25  # of the free variables; a typical step adds so many rows to the Gram matrix
_CHUNK_ENTRIES = 1 << 16  # entries of E added to the Gram matrix at a time, so that they stay in the cache
_MIN_CHUNK_ROWS = 64  # level-3 BLAS is slow on fewer

# Dual regularisation gives dependent constraints, and those without a free variable, a finite step.
_REGULARISATION = 1e-14  # relative to the constraint's diagonal entry
_EMPTY_ROW_REGULARISATION = 1e-9  # relative to the penalty, where that entry is zero
_SHIFTS = _REGULARISATION, 1e-11, 1e-8, 1e-4  # relative to the diagonal; downdates can make it indefinite

_FORCING_TERM = 0.03  # the relative residual of an inexact Newton direction
_MIN_CG_ITERATIONS = 30  # conjugate gradients seldom need fewer, so a cheaper factorisation is preferred
_MAX_CG_ITERATIONS = 500  # a truncated solve still gives a descent direction


def estimate_factorisation_cost(coupling: Rows, added_rows: float, factorisation_count: float) -> float:
    """Return the cost of adding `added_rows` rows of E to the Gram matrix, and of the factorisations."""
    n, size = coupling.shape
    is_sparse = isinstance(coupling, Csr)
    row_cost = (count_stored_entries(coupling) / n) ** 2 if is_sparse else size**2 / _BLAS_SPEEDUP
    return added_rows * row_cost / 2 + factorisation_count * size**3 / (3 * _BLAS_SPEEDUP)


class _TimeLimitReached(Exception):
    """Raised to leave a long linear solve."""


class NewtonSystem:
    """Solves by conjugate gradients while they are faster, and from then on by Cholesky factorisation.

    `base_diagonal` is the diagonal added to E_J' W E_J in the latest solve: 1 for w, and the regularisation
    for z. `is_direct` says whether that solve used a factorisation.
    """

    def __init__(self, form: SaddleForm, is_running: Callable[[], bool]) -> None:
        self._coupling = form.coupling
        self._rank = form.rank
        self._size = form.coupling.shape[1]
        self._is_running = is_running
        self.base_diagonal = np.ones(self._size)
        self.is_direct = False

    def set_subproblem(self, subproblem: ProximalSubproblem, penalty: float) -> None:
        """Use new variables and weights, which invalidates the Gram matrix."""
        self._subproblem = subproblem
        self._penalty = penalty
        self._gram_mask: np.ndarray | None = None  # the variables that the Gram matrix includes

    def compute_direction(self, gradient: Floats) -> Floats:
        """Return the Newton direction, or zero if the time limit is reached or the factorisation fails."""
        is_free = self._subproblem.x == self._subproblem.unclipped
        try:
            direction = None if self.is_direct else self._solve_iteratively(np.flatnonzero(is_free), gradient)
            if direction is not None:
                return direction
            self.is_direct = True
            self._update_gram_matrix(is_free)
            return self._solve_directly(gradient)
        except _TimeLimitReached:
            return np.zeros(self._size)

    def _check_time_limit(self, _: object = None) -> None:
        if not self._is_running():
            raise _TimeLimitReached

    def _update_regularisation(self, gram_diagonal: Floats) -> None:
        entries = gram_diagonal[self._rank :]
        self.base_diagonal[self._rank :] = np.where(
            entries > 0.0, _REGULARISATION * entries, _EMPTY_ROW_REGULARISATION * self._penalty
        )

    def _solve_iteratively(self, free: Indices, gradient: Floats) -> Floats | None:
        """Return an inexact direction, or None if a factorisation is less expensive."""
        coupling, size, rank = self._coupling, self._size, self._rank
        product_cost = 2 * len(free) * count_stored_entries(coupling) / coupling.shape[0]
        direct_cost = estimate_factorisation_cost(coupling, _UPDATED_FRACTION * len(free), 1)
        break_even = direct_cost / (_CG_OVERHEAD + 4 * size + product_cost)
        can_factorise = size <= _MAX_FACTORISED_SIZE
        if can_factorise and break_even < _MIN_CG_ITERATIONS:
            return None
        indices = self._subproblem.indices[free]
        weights = self._subproblem.weight[free]
        preconditioner = np.zeros(size)
        add_column_squares(coupling, indices, weights, preconditioner)
        self._update_regularisation(preconditioner)
        preconditioner += self.base_diagonal
        if len(free) < rank:  # Jacobi scaling would spread the cluster of eigenvalues at 1
            preconditioner[:rank] = 1.0 + (preconditioner[:rank] - 1.0).sum() / max(len(free), 1)

        def multiply_vector(p: Floats) -> Floats:
            product = self.base_diagonal * p
            add_normal_product(coupling, indices, weights, p, product)
            return product

        direction, failed = cg(
            LinearOperator((size, size), multiply_vector, dtype=np.float64),
            -gradient,
            rtol=_FORCING_TERM,
            maxiter=int(min(break_even, _MAX_CG_ITERATIONS)) if can_factorise else _MAX_CG_ITERATIONS,
            M=LinearOperator((size, size), lambda residual: residual / preconditioner, dtype=np.float64),
            callback=self._check_time_limit,
        )
        return None if failed and can_factorise else direction

    def _update_gram_matrix(self, is_free: np.ndarray) -> None:
        """Compute E_J' W E_J, by updates and downdates if few variables have entered or left J."""
        changed = None if self._gram_mask is None else np.flatnonzero(is_free != self._gram_mask)
        if changed is None or 2 * len(changed) > np.count_nonzero(is_free):
            self._gram = np.zeros((self._size, self._size))
            self._add_rows(np.flatnonzero(is_free), 1.0)
        else:
            is_entering = is_free[changed]
            self._add_rows(changed[is_entering], 1.0)
            self._add_rows(changed[~is_entering], -1.0)
        self._gram_mask = is_free

    def _add_rows(self, positions: Indices, sign: float) -> None:
        coupling = self._coupling
        chunk_rows = _CHUNK_ENTRIES * coupling.shape[0] // max(count_stored_entries(coupling), 1)
        chunk_rows = max(chunk_rows, _MIN_CHUNK_ROWS)
        for start in range(0, len(positions), chunk_rows):
            chunk = positions[start : start + chunk_rows]
            indices = self._subproblem.indices[chunk]
            weights = self._subproblem.weight[chunk]
            if isinstance(coupling, Csr):
                add_outer_products(coupling, indices, sign * weights, self._gram)
            else:
                rows = as_matrix(copy_scaled_rows(coupling, indices, np.sqrt(weights)))
                blas.dsyrk(sign, rows.T, 1.0, self._gram.T, lower=1, overwrite_c=1)
            self._check_time_limit()

    def _solve_directly(self, gradient: Floats) -> Floats:
        diagonal = np.abs(self._gram.diagonal())
        if self._rank < self._size:
            self._update_regularisation(diagonal)

        def build_matrix() -> Floats:
            matrix = self._gram.copy()
            matrix.ravel()[:: self._size + 1] = diagonal + self.base_diagonal
            return matrix

        result = factorise_with_shift(build_matrix, _SHIFTS, diagonal)
        if result is None or result[1] > _SHIFTS[0]:
            self._gram_mask = None  # downdates have left rounding errors, so the next step starts from zero
        if result is None:
            return np.zeros(self._size)
        return lapack.dpotrs(result[0].T, -gradient, lower=1)[0]
