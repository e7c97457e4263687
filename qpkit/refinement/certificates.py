"""Refinement of an approximate certificate by projection on to the equations that it must satisfy."""

from typing import Any

import numpy as np
from scipy import sparse

from qpkit.linalg.saddle_system import LinearSolver, factorise_saddle_system
from qpkit.linalg.types import Floats, as_matrix
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.certificates import verify_farkas, verify_ray
from qpkit.optimality.settings import Settings
from qpkit.optimality.tolerance import Tolerance
from qpkit.problem import QP
from qpkit.refinement.polish import polish_solution
from qpkit.runtime import clock
from qpkit.solution import Farkas, Status
from qpkit.transforms.auxiliary import build_min_curvature_problem
from qpkit.transforms.ranged_form import RangedForm, compute_matrix_scales, scale_matrix
from qpkit.transforms.stacked_constraints import StackedConstraints

_RAY_TOLERANCE = Tolerance(relative=1e-11)
_MAX_PROJECTIONS = 12
_RANK_TOLERANCE = 1e-11  # a singular value of rows whose columns have unit norm
_ESTIMATE_ERROR = 1e-4  # the assumed error of an estimate, relative to its largest entry


def _is_usable_estimate(values: Floats, length: int) -> bool:
    return np.shape(values) == (length,) and 0 < np.abs(values).sum() < np.inf


def weight_rows(rows: Any, weights: Floats) -> Any:
    """diag(weights) times sparse `rows`, with zero columns removed and the others scaled to unit norm."""
    rows = scale_matrix(rows, weights, np.ones(rows.shape[1]))
    norms = abs(rows).sum(axis=0)
    nonzero = norms > np.finfo(np.float64).tiny
    return scale_matrix(rows[:, nonzero], np.ones(len(weights)), 1 / norms[nonzero])


def build_null_space_projector(rows: Any) -> LinearSolver:
    """The orthogonal projection on to the vectors w with w'rows = 0."""
    count = rows.shape[0]
    solve = factorise_saddle_system(
        sparse.csr_array((count, count)), rows.T, _RANK_TOLERANCE, _RANK_TOLERANCE
    )

    def project_once(weights: Floats) -> Floats:
        return weights - solve(np.append(np.zeros(count), rows.T @ weights))[:count]

    return lambda weights: project_once(project_once(weights))


def _add_bound_multipliers(qp: QP, z: Floats) -> Farkas:
    """z with the bound multipliers that cancel M'z, except where a distant bound would cancel only error."""
    _, rows, rhs, m, lb, ub, _ = qp.linear
    z = np.append(np.maximum(z[:m], 0.0), z[m:]) * np.isfinite(rhs)
    combination = as_matrix(rows).T @ z
    absolute_sums = abs(as_matrix(rows)).T @ np.abs(z)
    rhs_sum = np.abs(z[z != 0]) @ np.abs(rhs[z != 0])
    is_distant = np.abs(np.where(combination < 0, lb, ub)) > rhs_sum / np.abs(combination)
    combination[is_distant & (np.abs(combination) < _ESTIMATE_ERROR * absolute_sums.max())] = 0.0
    return Farkas(z[:m], z[m:], np.maximum(-combination, 0.0), np.maximum(combination, 0.0))


def refine_farkas(qp: QP, estimate: Farkas, deadline: float) -> Farkas | None:
    """A verified Farkas certificate equal or close to `estimate`.

    Each pass is an affine-scaling projection, which changes small multipliers least, followed by dropping
    those that became negative.
    """
    z = np.concatenate([np.zeros(0), *(part for part in estimate[:2] if part is not None)])
    if (farkas := verify_farkas(qp, estimate)) or not _is_usable_estimate(z, qp.rows.shape[0]):
        return farkas
    constraints = StackedConstraints(qp)
    row_scales = compute_matrix_scales(constraints.M)[1]
    with np.errstate(all="ignore"):
        z = constraints.join_multipliers(_add_bound_multipliers(qp, z))
        for _ in range(_MAX_PROJECTIONS):
            if farkas or not _is_usable_estimate(z, len(z)) or clock.get_time() >= deadline:
                break
            sizes = np.abs(z / row_scales) / np.abs(z / row_scales).max()
            weights = row_scales * np.where(constraints.is_inequality, np.sqrt(sizes), 1.0)
            support = weights > 0
            project = build_null_space_projector(weight_rows(constraints.M[support], weights[support]))
            z[support] = weights[support] * project(z[support] / weights[support])
            z[constraints.is_inequality & (z < 0)] = 0.0
            farkas = verify_farkas(qp, constraints.split(z))
    return farkas


def project_ray(qp: QP, G: Floats, estimate: Floats) -> Floats | None:
    """A verified ray: `estimate` projected on to the null space of G and of its nearly active constraints."""
    if (ray := verify_ray(qp, estimate)) is not None or not _is_usable_estimate(estimate, qp.n):
        return ray
    constraints = StackedConstraints(qp)
    M = constraints.M
    scales = compute_matrix_scales(M[~constraints.is_bound], G.diagonal().copy())[0]
    rate_errors = _ESTIMATE_ERROR * (abs(M) @ scales) * np.abs(estimate / scales).max()
    active = ~constraints.is_inequality | (M @ estimate <= rate_errors)
    equations = sparse.vstack([sparse.csr_array(G), M[active]]).T.tocsr()
    project = build_null_space_projector(weight_rows(equations, scales))
    return verify_ray(qp, scales * project(estimate / scales))


def refine_ray(qp: QP, estimate: Floats, deadline: float) -> Floats | None:
    """A verified ray equal or close to `estimate`."""
    if (ray := verify_ray(qp, estimate)) is not None or not _is_usable_estimate(estimate, qp.n):
        return ray
    estimate = estimate / np.abs(estimate).max()
    if not (descent_rate := -float(qp.linear.g @ estimate)) > 0:
        return None
    form = RangedForm(build_min_curvature_problem(qp, descent_rate))
    start = form.transform_start(Candidate(Status.inaccurate, estimate))
    direction = polish_solution(form, *start, Settings(_RAY_TOLERANCE, deadline=deadline)).x
    return None if direction is None else verify_ray(qp, direction)
