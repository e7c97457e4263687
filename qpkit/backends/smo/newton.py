"""Newton steps on the free variables, for ill-conditioned problems on which SMO converges slowly.

This is subspace minimisation by the range-space method (Nocedal and Wright, Numerical Optimization, chapter
16). One Cholesky factor L of the shifted Hessian serves every step. In the variables u = L'step the problem
is a projection, from which each equality and each blocking bound removes one direction. Where the Hessian is
singular, the shift makes the step follow its null space to a bound.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dgemv, dsymv, dtrsv

from qpkit.backends.smo.newton_schedule import estimate_step_cost
from qpkit.backends.smo.subproblem import BOUND_TOLERANCE
from qpkit.backends.smo.working_set import ActiveVariables
from qpkit.hessians.base import Hessian
from qpkit.linalg.shifted_cholesky import factorise_with_shift
from qpkit.linalg.types import Floats

# Curvatures are relative to a unit diagonal.
_SHIFTS = 1e-13, 1e-11, 1e-8  # the larger ones serve a Hessian that rounding has made indefinite
_SHIFT_REFERENCE_SIZE = 100  # above this, shifts grow with the size, as the factorisation's error does
_MIN_CURVATURE = 1e-16  # the unit roundoff; it keeps the step length finite
_MAX_UNBLOCKED_STEPS = 4  # after the first, they only correct the error that the shift causes
_TOLERANCE_FACTOR = 1e-3  # of the dual tolerances; more digits cost little once the factor exists
_DEPENDENCE_TOLERANCE = 1e-13  # a normal that projection reduces to this fraction is linearly dependent
_BASIS_GROWTH = 16  # columns added, beyond doubling, when the basis is full
_UPDATE_ROWS = 256  # a rank-one update of so many rows at a time needs no large temporary

_RAY_SEARCH_CURVATURE = 1e-9  # a direction with less may be dominated by the null space
_INVERSE_ITERATIONS = 2  # each reduces the part outside the null space by the ratio of shift to eigenvalue
_RAY_DROP_TOLERANCE = 1e-11  # a ray's entries, and its slope, are rounding error below this fraction
_RAY_CURVATURE = 1e-14  # the verifier's limit, relative to the diagonal
_RAY_CURVATURE_ROUNDING = 1e-15  # of the rank-one terms, which remain where the diagonal is zero


class NewtonResult(NamedTuple):
    """The result of `minimise_free_variables`."""

    x: Floats
    step_count: int = 0
    objective_decrease: float = 0.0
    ray: Floats | None = None


class _ReducedSystem:
    """The Hessian of the free variables, scaled to a unit diagonal, and the constraints on a step."""

    def __init__(self, hessian: Hessian, free: ActiveVariables) -> None:
        self._hessian = hessian
        self._indices = free.indices
        self.size = len(free.indices)
        diagonal = hessian.diagonal()[free.indices]
        self.scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, max(diagonal.max(), 0.0) or 1.0))
        self.diagonal = diagonal * self.scale**2
        sizes = np.diff(free.group_starts)
        self._equalities = [slice(*free.group_starts[k : k + 2]) for k in np.flatnonzero(sizes[:-1])]
        self._group = np.repeat(np.arange(len(sizes)), sizes)
        self._coefficients = self.scale * (self._group < len(sizes) - 1)  # in the equalities; zero once fixed
        self._unfixed = np.ones(self.size)
        self._basis = np.empty((self.size, 0), order="F")  # orthonormal, for L⁻¹ times the constraint normals
        self._basis_size = 0

    def _build_matrix(self) -> Floats:
        matrix = np.asarray(self._hessian.block(self._indices, self._indices), np.float64)
        matrix *= self.scale
        matrix *= self.scale[:, None]
        # Curvature along an equality's normal changes no feasible step, and improves the conditioning.
        for equality in self._equalities:
            normal = self.scale[equality] / np.linalg.norm(self.scale[equality])
            for start in range(0, len(normal), _UPDATE_ROWS):
                rows = slice(start, start + _UPDATE_ROWS)
                matrix[equality, equality][rows] += normal[rows, None] * normal
        self._unshifted_diagonal = matrix.diagonal().copy()
        return matrix

    def factorise(self) -> bool:
        """Compute L and add the equalities. Return False if the Hessian is indefinite beyond every shift."""
        weight = max(1, self.size / _SHIFT_REFERENCE_SIZE)
        if (result := factorise_with_shift(self._build_matrix, _SHIFTS, weight)) is None:
            return False
        self._matrix = result[0].T  # L in the lower triangle, and the Hessian in the strict upper one
        self._diagonal_correction = self._unshifted_diagonal - self._matrix.diagonal()
        for equality in self._equalities:
            normal = np.zeros(self.size)
            normal[equality] = self.scale[equality]
            self._add_constraint(normal)
        return True

    def multiply(self, v: Floats) -> Floats:
        """Return the unshifted matrix times `v`."""
        return dsymv(1.0, self._matrix, v) + self._diagonal_correction * v

    def _orthogonalise(self, u: Floats) -> Floats:
        """Classical Gram-Schmidt against the basis, with one reorthogonalisation. Overwrites `u`."""
        basis = self._basis[:, : self._basis_size]
        for _ in range(2 if self._basis_size else 0):
            u = dgemv(-1.0, basis, dgemv(1.0, basis, u, trans=1), 1.0, u, overwrite_y=1)
        return u

    def _add_constraint(self, normal: Floats) -> None:
        u = dtrsv(self._matrix, normal, lower=1)
        initial_norm = np.linalg.norm(u)
        u = self._orthogonalise(u)
        count = self._basis_size
        if (norm := np.linalg.norm(u)) > _DEPENDENCE_TOLERANCE * initial_norm and count < self.size:
            if count == self._basis.shape[1]:
                columns = np.empty((self.size, min(count + _BASIS_GROWTH, self.size - count)), order="F")
                self._basis = np.asfortranarray(np.hstack((self._basis, columns)))
            self._basis[:, count] = u / norm
            self._basis_size += 1

    def fix_variable(self, j: int) -> None:
        """Keep variable j constant in later steps."""
        self._unfixed[j] = self._coefficients[j] = 0.0
        self._add_constraint(np.eye(1, self.size, j)[0])

    def project(self, v: Floats) -> Floats:
        """Return the projection of `v` onto the null space of the equalities and the fixed variables."""
        squared_norms = np.maximum(np.bincount(self._group, self._coefficients**2), sys.float_info.min)
        components = np.bincount(self._group, self._coefficients * v) / squared_norms
        return v * self._unfixed - self._coefficients * components[self._group]

    def solve(self, negative_gradient: Floats) -> Floats:
        """Return the constrained Newton direction. A second projection removes the first one's error."""
        u = self._orthogonalise(dtrsv(self._matrix, negative_gradient, lower=1))
        return self.project(self.project(dtrsv(self._matrix, u, lower=1, trans=1, overwrite_x=1)))


def _find_ray(
    system: _ReducedSystem, direction: Floats, negative_gradient: Floats, free: ActiveVariables
) -> Floats | None:
    """Return the null-space part of `direction`, found by inverse iteration, if it is an unbounded ray."""
    for _ in range(_INVERSE_ITERATIONS):
        direction = system.solve(direction / np.abs(direction).max())
    is_bounded = np.isfinite(np.where(direction > 0, free.upper, free.lower))
    max_abs = np.abs(direction).max()
    if np.abs(direction[is_bounded]).max(initial=0.0) > _RAY_DROP_TOLERANCE * max_abs:
        return None
    ray = np.where(is_bounded, 0.0, direction / max_abs)
    max_curvature = _RAY_CURVATURE * (system.diagonal @ ray**2) + _RAY_CURVATURE_ROUNDING * (ray @ ray)
    min_slope = _RAY_DROP_TOLERANCE * (np.abs(ray) @ np.abs(free.negative_gradient * system.scale))
    if ray @ system.multiply(ray) <= max_curvature and ray @ negative_gradient > min_slope:
        return ray * system.scale
    return None


def minimise_free_variables(
    hessian: Hessian, free: ActiveVariables, budget: float, is_limit_reached: Callable[[int], bool]
) -> NewtonResult:
    """Minimise over `free` with exact line searches, fixing each variable that reaches a bound.

    Stops early when the steps have cost `budget` cycles, or when `is_limit_reached(step_count)`.
    """
    system = _ReducedSystem(hessian, free)
    x = free.x.copy()
    if not system.factorise():
        return NewtonResult(x)
    has_infinite_bound = np.isinf(free.lower).any() or np.isinf(free.upper).any()
    negative_gradient = free.negative_gradient * system.scale
    decrease = 0.0
    step_count = 0
    unblocked_count = 0
    while (
        unblocked_count < _MAX_UNBLOCKED_STEPS
        and step_count * estimate_step_cost(system.size) <= budget
        and not is_limit_reached(step_count)
    ):
        negative_gradient = system.project(negative_gradient)
        if (np.abs(negative_gradient) <= _TOLERANCE_FACTOR * free.dual_tolerance * system.scale).all():
            break
        direction = system.solve(negative_gradient)
        slope = negative_gradient @ direction
        if not slope > 0:
            break
        product = system.multiply(direction)
        curvature = direction @ product
        squared_norm = direction @ direction
        may_be_unbounded = has_infinite_bound and curvature < _RAY_SEARCH_CURVATURE * squared_norm
        if may_be_unbounded and (ray := _find_ray(system, direction, negative_gradient, free)) is not None:
            return NewtonResult(x, step_count, decrease, ray)
        step = direction * system.scale
        bounds = np.where(step > 0, free.upper, free.lower)
        max_lengths = np.where(step != 0, (bounds - x) / step, np.inf)
        blocking = int(max_lengths.argmin())
        length = min(slope / max(curvature, _MIN_CURVATURE * squared_norm), max_lengths[blocking])
        x = np.where(max_lengths <= length * (1 + BOUND_TOLERANCE), bounds, x + length * step)
        negative_gradient -= length * product
        decrease += length * (slope - 0.5 * length * curvature)
        step_count += 1
        if length == max_lengths[blocking]:
            system.fix_variable(blocking)
        else:
            unblocked_count += 1
    return NewtonResult(x, step_count, decrease)
