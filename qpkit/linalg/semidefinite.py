"""A rank-revealing factorisation G = BB' and a null-space basis of a positive semidefinite matrix.

The method is Cholesky with complete pivoting, LAPACK's dpstrf (Higham, 1990, "Analysis of the Cholesky
decomposition of a semi-definite matrix").
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from qpkit.errors import TooLargeError
from qpkit.linalg.types import Floats, Indices, as_array
from qpkit.runtime.memory import check_memory

# At unit diagonal, a pivot below this times the order of the matrix is rounding error: about 10 epsilon.
_RANK_TOLERANCE = 2e-15
# A sum below this fraction of the absolute sum of its terms is set to zero, which preserves sparsity.
_DROP_TOLERANCE = 1e-13
# Peak memory of `curved_part` in floats per entry of its dense block, which is copied and converted to CSR.
_FLOATS_PER_BLOCK_ENTRY = 4


class SemidefiniteFactor(NamedTuple):
    """G = BB', where B has full column rank: one column per separable variable, then one per pivot.

    Attributes
    ----------
    separable, separable_roots
        The variables whose only nonzero in G is on the diagonal, and the square roots of those entries.
    pivots, triangle
        The pivot variables, and the lower triangular block of B on their rows.
    null_variables, null_basis
        The other variables. Null vector k is 1 at `null_variables[k]` and `null_basis[:, k]` at `pivots`. The
        variables after the last column of `null_basis` have a zero diagonal and a unit null vector.
    """

    separable: Indices
    separable_roots: Floats
    pivots: Indices
    triangle: Floats
    null_variables: Indices
    null_basis: Floats

    def compute_range_jacobian(self, M: Any) -> Any:
        """Return the sparse Jacobian of Mx with respect to B'x, at fixed `x[null_variables]`."""
        separable_block = M[:, self.separable] @ sparse.diags_array(1 / self.separable_roots)
        if not len(self.pivots):
            return separable_block
        if reason := check_memory(_FLOATS_PER_BLOCK_ENTRY * M.shape[0] * len(self.pivots)):
            raise TooLargeError(f"the dual's Hessian has too large a factor: {reason}")
        rhs = M[:, self.pivots].toarray().T
        pivot_block = solve_triangular(self.triangle, rhs, lower=True, check_finite=False).T
        return sparse.hstack([separable_block, sparse.csr_array(pivot_block)], format="csr")

    def multiply_null_basis(self, M: Any) -> Any:
        """Return MZ, where the columns of Z are the null vectors. `M` and the result are sparse."""
        null_columns = M[:, self.null_variables]
        dependent_count = self.null_basis.shape[1]
        if not dependent_count:
            return null_columns
        dependent_columns = null_columns[:, :dependent_count].toarray()
        pivot_columns = M[:, self.pivots]
        product = dependent_columns + pivot_columns @ self.null_basis
        absolute_sum = np.abs(dependent_columns) + abs(pivot_columns) @ np.abs(self.null_basis)
        product[np.abs(product) <= _DROP_TOLERANCE * absolute_sum] = 0.0
        return sparse.hstack([sparse.csr_array(product), null_columns[:, dependent_count:]], format="csr")

    def reconstruct_point(self, image: Floats, null_values: Floats) -> Floats:
        """Return the x with B'x = `image` and `x[null_variables]` = `null_values`."""
        separable_count = len(self.separable)
        x = np.empty(len(image) + len(null_values))
        x[self.null_variables] = null_values
        x[self.separable] = image[:separable_count] / self.separable_roots
        x[self.pivots] = solve_triangular(
            self.triangle, image[separable_count:], trans="T", lower=True, check_finite=False
        )
        x[self.pivots] += self.null_basis @ null_values[: self.null_basis.shape[1]]
        return x


def find_coupled_variables(G: Any) -> Any:
    """Return a mask of the rows of a dense or sparse `G` with a positive diagonal and another nonzero."""
    return ((G != 0).sum(axis=1) > 1) & (G.diagonal() > 0)


def factorise_semidefinite(G: Any) -> SemidefiniteFactor:
    """Factorise a dense or sparse `G`. It is scaled to unit diagonal, so the rank is scale-invariant."""
    roots = np.sqrt(np.maximum(G.diagonal(), 0.0))
    is_coupled = find_coupled_variables(G)
    separable = np.flatnonzero(~is_coupled & (roots > 0))
    coupled = np.flatnonzero(is_coupled)
    L = np.zeros((0, 0))
    rank = 0
    if len(coupled):
        scaled = as_array(G[coupled][:, coupled]) / roots[coupled] / roots[coupled, None]
        L, order, rank, _ = dpstrf(scaled.T, tol=_RANK_TOLERANCE * len(coupled), lower=True, overwrite_a=True)
        coupled = coupled[order - 1]
    pivots, dependent = coupled[:rank], coupled[rank:]
    triangle = np.tril(L[:rank, :rank])
    null_basis = -solve_triangular(triangle, L[rank:, :rank].T, trans="T", lower=True, check_finite=False)
    null_basis *= (np.abs(null_basis) > _DROP_TOLERANCE) * roots[dependent] / roots[pivots, None]
    null_variables = np.append(dependent, np.flatnonzero(roots == 0))
    return SemidefiniteFactor(
        separable, roots[separable], pivots, roots[pivots, None] * triangle, null_variables, null_basis
    )
