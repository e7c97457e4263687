"""The last steps of recovery: polish a candidate, or search for a certificate by auxiliary problems.

By the Frank-Wolfe theorem a convex QP has a minimiser unless it is infeasible or has a ray along which the
objective decreases. Each of those two questions is an auxiliary QP that always has a solution.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from qpkit.hessians.explicit import Dense, Sparse
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.semidefinite import factorise_semidefinite
from qpkit.linalg.types import Floats, as_matrix
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.certificates import verify_ray
from qpkit.optimality.settings import Settings
from qpkit.optimality.verification import is_feasible
from qpkit.problem import QP
from qpkit.refinement.certificates import project_ray, refine_farkas, refine_ray
from qpkit.refinement.polish import polish_solution
from qpkit.solution import Farkas, Solution, Status
from qpkit.transforms.auxiliary import (
    build_elastic_problem,
    build_min_curvature_problem,
    build_null_space_descent_problem,
)
from qpkit.transforms.ranged_form import RangedForm, compute_matrix_scales
from qpkit.transforms.two_sided import OneSidedForm

type SolveFunction = Callable[[QP], Solution]

_MAX_DENSE_VARIABLES = 3000  # beyond this, repeated factorisations of a dense G take too long
_SMALL_VARIABLE_COUNT = 200  # with _SMALL_ROW_COUNT, the size at which any problem is cheap to make dense
_SMALL_ROW_COUNT = 800
_RAY_RELAXATION = 1e-5
_LONG_POLISH_STEPS = 200


def recover_candidate(qp: QP, candidate: Candidate, solve: SolveFunction, settings: Settings) -> Candidate:
    """An improved candidate. One reported infeasible or unbounded only gets a certificate search."""
    if qp.is_two_sided:
        form = OneSidedForm(qp)
        return form.merge_candidate(
            recover_candidate(form.problem, form.split_candidate(candidate), solve, settings)
        )
    with np.errstate(all="ignore"):
        if Status(candidate.status).settled or not _can_factorise(qp):
            recovered = _search_certificate(qp, candidate, solve, settings)
        else:
            recovered = _polish_or_search_certificate(qp, candidate, solve, settings)
    recovered.iterations = candidate.iterations
    return recovered


def _polish_or_search_certificate(
    qp: QP, candidate: Candidate, solve: SolveFunction, settings: Settings
) -> Candidate:
    form = RangedForm(qp.replace(lb=np.minimum(qp.lb, qp.ub)))
    polished = polish_solution(form, *form.transform_start(candidate), settings)
    if polished.status == Status.optimal:
        return polished
    searched = _search_certificate(qp, polished, solve, settings)
    if searched.status.settled:
        return searched
    return polish_solution(form, *form.transform_start(searched), settings, _LONG_POLISH_STEPS)


def _search_certificate(qp: QP, candidate: Candidate, solve: SolveFunction, settings: Settings) -> Candidate:
    """A certificate of either kind, or else an inaccurate candidate with a feasible point if one is known."""
    estimate = candidate.certificate
    if isinstance(estimate, Farkas):
        if farkas := refine_farkas(qp, estimate, settings.deadline):
            return Candidate(Status.infeasible, certificate=farkas)
        estimate = None
    has_feasible_point = candidate.x is not None and is_feasible(qp, candidate.x, settings.tolerance)
    found = candidate.x if has_feasible_point else find_point_or_certificate(qp, solve, settings)
    if isinstance(found, Farkas):
        return Candidate(Status.infeasible, certificate=found)
    if found is None:
        return Candidate(Status.inaccurate)
    ray = _find_ray(qp, estimate, solve, settings.deadline)
    return Candidate(Status.inaccurate if ray is None else Status.unbounded, found, certificate=ray)


def find_point_or_certificate(qp: QP, solve: SolveFunction, settings: Settings) -> Floats | Farkas | None:
    """A feasible point, a Farkas certificate, or None if neither was found."""
    methods = [_minimise_violation, _project_origin]
    if _is_dense(qp):  # block pivoting solves the projection quickly
        methods.reverse()
    for method in methods:
        if (found := method(qp, solve, settings)) is not None:
            return found
    return None


def _minimise_violation(qp: QP, solve: SolveFunction, settings: Settings) -> Floats | Farkas | None:
    """Squaring makes small violations negligible, so this can fail to decide."""
    row_scales = compute_matrix_scales(as_matrix(qp.rows))[1]
    solution = solve(build_elastic_problem(qp, 1 / row_scales))
    if solution.x is None:
        return None
    if is_feasible(qp, x := solution.x[: qp.n].copy(), settings.tolerance):
        return x
    return refine_farkas(qp, Farkas(solution.lam, solution.mu, 0 * x, 0 * x), settings.deadline)


def _project_origin(qp: QP, solve: SolveFunction, settings: Settings) -> Floats | Farkas | None:
    metric = compute_matrix_scales(as_matrix(qp.rows))[0] ** -2
    G = np.diag(metric) if _is_dense(qp) else sparse.diags_array(metric)
    solution = solve(qp.replace(G=G, g=np.zeros(qp.n)))
    if solution.x is not None and is_feasible(qp, solution.x, settings.tolerance):
        return solution.x
    return solution.certificate


def _find_ray(qp: QP, estimate: Floats | None, solve: SolveFunction, deadline: float) -> Floats | None:
    """A ray along which the objective decreases without bound, if one is found."""
    if np.isfinite(qp.ub - qp.lb).all() or not qp.g.any():
        return None
    if not _can_factorise(qp):
        return estimate
    if estimate is not None and (ray := verify_ray(qp, estimate)) is not None:
        return ray
    if (_is_dense(qp) or _is_small(qp)) and (ray := _find_ray_in_null_space(qp, solve)) is not None:
        return ray
    if estimate is not None and (ray := refine_ray(qp, estimate, deadline)) is not None:
        return ray
    direction = solve(build_min_curvature_problem(qp, np.abs(qp.g).max())).x
    return None if direction is None else refine_ray(qp, direction, deadline)


def _find_ray_in_null_space(qp: QP, solve: SolveFunction) -> Floats | None:
    factor = factorise_semidefinite(G := qp.hessian.toarray())
    nullity = len(factor.null_variables)
    if not nullity:
        return None
    # The computed null space of an ill-conditioned G is inexact, so exact constraints can exclude the ray.
    for relaxation in (0.0, _RAY_RELAXATION) if _is_small(qp) else (0.0,):
        coordinates = solve(build_null_space_descent_problem(qp, factor, relaxation)).x
        if coordinates is not None:
            estimate = factor.reconstruct_point(np.zeros(qp.n - nullity), coordinates[:nullity])
            if (ray := project_ray(qp, G, estimate)) is not None:
                return ray
    return None


def _can_factorise(qp: QP) -> bool:
    return qp.n <= _MAX_DENSE_VARIABLES or isinstance(qp.hessian, Sparse | LowRank)


def _is_small(qp: QP) -> bool:
    return qp.n <= _SMALL_VARIABLE_COUNT and qp.rows.shape[0] <= _SMALL_ROW_COUNT


def _is_dense(qp: QP) -> bool:
    return isinstance(qp.hessian, Dense) and isinstance(qp.rows, np.ndarray)
