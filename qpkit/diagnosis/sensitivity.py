"""Derivatives of a solution with respect to the data, by implicit differentiation of the KKT conditions.

This is the adjoint method of Amos and Kolter (2017), "OptNet: Differentiable optimization as a layer in
neural networks", with the KKT system restricted to the active constraints.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from qpkit.diagnosis.adjoint import (
    find_active_signs,
    list_hessian_terms,
    list_row_terms,
    solve_adjoint,
    split_adjoint,
)
from qpkit.errors import TooLargeError
from qpkit.hessians.base import Hessian
from qpkit.hessians.explicit import Sparse
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.types import Floats, as_matrix
from qpkit.problem import QP
from qpkit.runtime.memory import check_memory
from qpkit.runtime.pickling import add_format_version, pop_format_version
from qpkit.solution import Solution, Status
from qpkit.validation.arrays import require_finite, to_vector

type Matrix = Floats | sparse.csr_array


def _sum_outer_products(pattern: Matrix | Hessian, *pairs: tuple[Floats, Floats]) -> Matrix:
    """Return the sum of the outer products of `pairs`, restricted to the entries of a sparse `pattern`."""
    if not sparse.issparse(pattern):
        if reason := check_memory(2 * pattern.shape[0] * pattern.shape[1]):
            raise TooLargeError(f"a dense gradient of shape {pattern.shape} is too large: {reason}")
        return sum(np.outer(left, right) for left, right in pairs)
    result = sparse.csr_array(pattern, copy=True)
    rows = np.repeat(np.arange(result.shape[0]), np.diff(result.indptr))
    result.data = np.sum([left[rows] * right[result.indices] for left, right in pairs], axis=0)
    return result


class Gradients:
    """The gradients of a scalar function of a solution with respect to the data, as `derivatives` returns.

    Each gradient has the shape of its datum. A matrix gradient is computed on first access, and has the
    sparsity pattern of a sparse matrix; `TooLargeError` is raised if a dense one does not fit in memory.

    Attributes
    ----------
    g, b, d, lb, ub, b_upper : numpy.ndarray
        The gradients with respect to the vectors.
    """

    g: Floats
    b: Floats
    d: Floats
    lb: Floats
    ub: Floats
    b_upper: Floats

    def __init__(self, qp: QP, solution: Solution, vector_gradients: dict[str, Floats]) -> None:
        self._qp = qp
        self._x, self._lam, self._mu = (
            solution.x.copy(),
            solution.lam - solution.lam_upper,
            solution.mu.copy(),
        )
        vars(self).update(vector_gradients)

    def __getstate__(self) -> dict[str, Any]:
        return add_format_version(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        pop_format_version(state)
        vars(self).update({"b_upper": np.zeros_like(state["b"])} | state)  # version 1 has no upper sides

    @functools.cached_property
    def G(self) -> Matrix:
        """The symmetric gradient with respect to G, which is valid for symmetric perturbations."""
        hessian = self._qp.hessian
        pattern = hessian.matrix if isinstance(hessian, Sparse) else hessian
        return _sum_outer_products(pattern, *list_hessian_terms(self._x, self.g))

    @functools.cached_property
    def A(self) -> Matrix:
        """The gradient with respect to A."""
        return _sum_outer_products(
            self._qp.A, *list_row_terms(self._x, self.g, self._lam, self.b + self.b_upper)
        )

    @functools.cached_property
    def C(self) -> Matrix:
        """The gradient with respect to C."""
        return _sum_outer_products(self._qp.C, *list_row_terms(self._x, self.g, self._mu, self.d))

    @functools.cached_property
    def F(self) -> Matrix:
        """The gradient with respect to the factor of a `LowRank` G. Any other G raises AttributeError."""
        if not isinstance(self._qp.hessian, LowRank):
            raise AttributeError("only a LowRank G has a factor F")
        F = as_matrix(self._qp.hessian.factor)
        if (root := self._qp.hessian.covariance_root) is not None:  # `factor` is the argument times root
            F = F @ root.T
        return _sum_outer_products(F, (self.g, F.T @ self._x), (self._x, F.T @ self.g))

    @property
    def diagonal(self) -> Floats:
        """The gradient with respect to the diagonal of G, or to the diagonal term of a `LowRank` G."""
        return self.g * self._x


def _validate_cotangent(name: str, value: ArrayLike | None, length: int) -> Floats:
    cotangent = np.zeros(length) if value is None else to_vector(name, value, length)
    require_finite(name, cotangent)
    return cotangent


def derivatives(
    qp: QP,
    solution: Solution,
    dx: ArrayLike | None,
    dlam: ArrayLike | None = None,
    dmu: ArrayLike | None = None,
    dlam_upper: ArrayLike | None = None,
) -> Gradients:
    """Compute the vector-Jacobian product of the map from a problem's data to its solution.

    Parameters
    ----------
    qp : QP
        The problem.
    solution : Solution
        An optimal solution of `qp`.
    dx, dlam, dmu, dlam_upper : array_like or None
        The gradients of a scalar function with respect to `x`, `lam`, `mu` and `lam_upper`. None is zero.

    Returns
    -------
    Gradients
        The gradients of that function with respect to G, g, A, b, C, d, lb, ub and b_upper.

    Raises
    ------
    ValueError
        If `solution` is not optimal, if a length does not match `qp`, or if the function depends on a part
        of the solution that is not unique.

    Notes
    -----
    The solution is not differentiable where a constraint is weakly active, that is, active with a zero
    multiplier. The result is then one of the one-sided derivatives.

    References
    ----------
    B. Amos and J. Z. Kolter (2017). OptNet: Differentiable optimization as a layer in neural networks.

    Examples
    --------
    >>> import qpkit
    >>> qp = qpkit.QP([[2.0]], [-4.0])
    >>> qpkit.derivatives(qp, qpkit.solve(qp), dx=[1.0]).g.round(6)
    array([-0.5])
    """
    if solution.status != Status.optimal:
        raise ValueError(f"solution is {solution.status}, and only an optimal solution has derivatives")
    if (len(solution.x), len(solution.lam), len(solution.mu)) != (qp.n, qp.inequalities, qp.equalities):
        raise ValueError(f"the dimensions of solution do not match {qp}")
    signs = find_active_signs(qp, solution)
    m = qp.inequalities
    dlam, dlam_upper = _validate_cotangent("dlam", dlam, m), _validate_cotangent("dlam_upper", dlam_upper, m)
    row_cotangent = dlam * (signs[:m] > 0) - dlam_upper * (signs[:m] < 0)
    cotangent = np.concatenate(
        (_validate_cotangent("dx", dx, qp.n), row_cotangent, _validate_cotangent("dmu", dmu, qp.equalities))
    )
    if (adjoint := solve_adjoint(qp, signs, cotangent)) is None:
        raise ValueError(
            "there is no derivative: dx, dlam or dmu depends on a part of the solution that is not unique"
        )
    return Gradients(qp, solution, split_adjoint(adjoint, signs, qp.n, m))
