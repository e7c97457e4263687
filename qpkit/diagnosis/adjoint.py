"""The adjoint KKT system of a solution's active constraints, which gives every vector-Jacobian product.

Constraints are indexed as in a working set: the rows of A and C, and then one index for each variable.
A sign is 1 if the lower side of a constraint is active, -1 if the upper side is, and otherwise 0.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpkit.diagnosis.dense_adjoint import solve_dense_adjoints
from qpkit.driver.batch_loop import Signs, to_read_only
from qpkit.driver.options import build_warm_start
from qpkit.driver.thresholds import FAST_PATH_MAX_VARIABLES
from qpkit.hessians.explicit import Dense
from qpkit.linalg.iterative_refinement import refine_iteratively
from qpkit.linalg.norms import compute_max_norm
from qpkit.linalg.saddle_system import factorise_saddle_system
from qpkit.linalg.types import Floats, as_matrix
from qpkit.problem import QP
from qpkit.solution import Solution
from qpkit.transforms.ranged_form import RangedForm

# These make the equilibrated KKT matrix nonsingular, and are small enough for refinement to correct.
_PRIMAL_REGULARISATION = 1e-14
_DUAL_REGULARISATION = 1e-11
_MAX_RELATIVE_RESIDUAL = 1e-4  # refinement stalls above this only if the system is inconsistent
_MAX_ACTIVE_SLACK = 1e-12  # relative to the absolute sum of a constraint's terms: rounding error


def compute_signs(multipliers: Floats, is_equality: NDArray[np.bool_]) -> Signs:
    """Return the signs for multipliers that are zero wherever a constraint is inactive."""
    is_lower, is_upper = (multipliers > 0) | (is_equality & (multipliers == 0)), multipliers < 0
    return is_lower.view(np.int8) - is_upper.view(np.int8)


def _find_bounded_variables(qp: QP) -> NDArray[np.bool_]:
    return np.isfinite(qp.lb) | np.isfinite(qp.ub)


def find_active_signs(qp: QP, solution: Solution) -> Signs:
    """Return the sign of each constraint at an optimal solution. A weakly active one counts as inactive."""
    multipliers = np.concatenate(
        (solution.lam - solution.lam_upper, solution.mu, solution.lam_lb - solution.lam_ub)
    )
    lower, upper = np.concatenate((qp.b, qp.d, qp.lb)), np.concatenate((qp.b_upper, qp.d, qp.ub))
    signs = compute_signs(multipliers, lower == upper)
    x, rows = solution.x, as_matrix(qp.rows)
    slack = np.append(rows @ x, x) - np.where(signs > 0, lower, upper)
    is_tight = np.abs(slack) <= _MAX_ACTIVE_SLACK * np.append(abs(rows) @ np.abs(x), np.abs(x))
    is_certain = is_tight | (signs == 0) | (lower == upper)
    if is_certain.all():
        return signs
    # An interior point has no exact zeros, so each multiplier is compared with its slack after equilibration.
    form = RangedForm(qp)
    x, y = form.transform_start(build_warm_start(qp, solution))
    row_values = form.M @ x
    slack = np.maximum(np.where(y > 0, row_values - form.lower, form.upper - row_values), 0.0)
    is_active = np.concatenate(form.split_by_kind(1.0 * (np.abs(y) > slack))) != 0
    return signs * (is_active | (lower == upper))


def solve_general_adjoint(qp: QP, signs: Signs, cotangent: Floats) -> Floats | None:
    """`solve_adjoint` for any problem. Dependent active constraints get the gradients of minimum norm."""
    form = RangedForm(qp)
    n, row_count = len(form.q), qp.rows.shape[0]
    is_lifting_row = np.ones(n - qp.n, bool)
    is_active_bound = signs[row_count:][_find_bounded_variables(qp)] != 0
    is_active = np.concatenate((signs[:row_count] != 0, is_lifting_row, is_active_bound))
    dx, dz = (
        np.pad(cotangent[: qp.n], (0, n - qp.n)),
        np.pad(cotangent[qp.n :], (0, len(is_active) - row_count)),
    )
    rhs = np.append(dx * form.x_unit, -(dz * form.y_unit)[is_active])
    P, B = form.P, form.M[is_active]

    def compute_residual(vector: Floats) -> Floats:
        return rhs - np.append(P @ vector[:n] + B.T @ vector[n:], B @ vector[:n])

    solve_regularised = factorise_saddle_system(P, B, _PRIMAL_REGULARISATION, _DUAL_REGULARISATION)
    adjoint = refine_iteratively(solve_regularised, compute_residual, np.zeros(len(rhs)))
    if not compute_max_norm(compute_residual(adjoint)) <= _MAX_RELATIVE_RESIDUAL * compute_max_norm(rhs):
        return None
    rhs_gradient = np.zeros(len(is_active))
    rhs_gradient[is_active] = adjoint[n:] * form.y_unit[is_active]
    return (
        np.concatenate((-form.restore_x(adjoint[:n]), *form.split_by_kind(rhs_gradient)))
        / form.objective_unit
    )


def solve_adjoint(qp: QP, signs: Signs, cotangent: Floats) -> Floats | None:
    """Return the gradients for g and then for the active side of each constraint, concatenated.

    `cotangent` has the gradients of a function for x and then for the signed multipliers of the rows. The
    result is None if that function depends on a part of the solution that is not unique.
    """
    if isinstance(qp.hessian, Dense) and isinstance(qp.rows, np.ndarray) and qp.n <= FAST_PATH_MAX_VARIABLES:
        out = np.zeros((1, qp.n + len(signs)))
        G, A, C = (to_read_only(matrix[None]) for matrix in (qp.G, qp.A, qp.C))
        if solve_dense_adjoints(G, A, C, signs[None], cotangent[None], out)[0]:
            return out[0]
    return solve_general_adjoint(qp, signs, cotangent)


def split_adjoint(adjoint: Any, signs: Any, n: int, inequality_count: int) -> dict[str, Any]:
    """Return the gradient for each vector argument of `QP`. The arrays may have leading axes, or be JAX's."""
    m, row_count = inequality_count, signs.shape[-1] - n
    lower, upper = (adjoint[..., n:] * mask + 0.0 for mask in (signs > 0, signs < 0))
    return {
        "g": adjoint[..., :n],
        "b": lower[..., :m],
        "b_upper": upper[..., :m],
        "d": adjoint[..., n + m : n + row_count],
        "lb": lower[..., row_count:],
        "ub": upper[..., row_count:],
    }


def list_hessian_terms(x: Any, g_gradient: Any) -> list[tuple[Any, Any]]:
    """Return the pairs of vectors whose outer products sum to the symmetric gradient for G."""
    return [(g_gradient / 2, x), (x, g_gradient / 2)]


def list_row_terms(x: Any, g_gradient: Any, multipliers: Any, rhs_gradient: Any) -> list[tuple[Any, Any]]:
    """Return the pairs of vectors whose outer products sum to the gradient for A or C."""
    return [(-multipliers, g_gradient), (-rhs_gradient, x)]
