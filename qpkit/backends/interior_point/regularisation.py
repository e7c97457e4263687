"""The regularisation of the KKT factor, and the accuracy required of its solves.

The factor has rho added for the variables and delta subtracted for the rows, as in Friedlander and Orban
(2012), A primal-dual regularized interior-point method for convex quadratic programs. Here it only
preconditions the Newton system. The equations of the rows then have a bias of delta * dy, and rounding errors
that grow as 1 / rho; those of the variables have a bias of rho * dx, and errors that grow as 1 / delta.
"""

import numpy as np

from qpkit.backends.interior_point.kkt_system import KKTSystem, factorise_kkt
from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.backends.interior_point.workspace import Info, KKTVectors
from qpkit.jit.decorators import subroutine
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import fill_vector, max_abs

# Limits on the adaptation. They are wide, because norms can misjudge the entries that matter by 1e12.
_MAX_IMBALANCE = 1e6
_MIN_FACTOR = 1e-12
_MAX_FACTOR = 1e14
_MAX_ADAPTATION_RATE = 30.0
_ERROR_MARGIN = 3.0  # an adaptation aims this far below the acceptable error

# This fraction of G's diagonal is added to rho, so that a singular G does not amplify its rounding errors.
_CURVATURE_FRACTION = 1e-12

# A solve may leave this fraction of the iterate's residuals and gap, as in an inexact Newton method.
_FORCING_TERM = 0.1
_MIN_RELATIVE_RESIDUAL = 1e-15  # refinement in float64 cannot achieve less
_BREAKDOWN_ERROR = 1e3  # the weighted residual after refinement at which a direction is useless


@subroutine(simd=True)
def factorise_regularised(
    problem: ScaledProblem, system: KKTSystem, kkt: KKTVectors, rho: float, delta: float
) -> None:
    """Factorise the matrix of `kkt.diagonal` with this regularisation."""
    for k in range(len(kkt.diagonal)):
        kkt.scratch[k] = kkt.diagonal[k] - delta
    for j in range(len(problem.g)):
        kkt.scratch[j] = kkt.diagonal[j] + rho + _CURVATURE_FRACTION * abs(problem.hessian_diagonal[j])
    factorise_kkt(system, problem, kkt.scratch)


@subroutine()
def compute_regularisation(info: Info, factor: float) -> tuple[float, float]:
    """Return rho and delta times `factor`, in the units that the norms of the iterate give them."""
    balance = min(max(info.dual_norm / info.primal_norm, 1 / _MAX_IMBALANCE), _MAX_IMBALANCE)
    base = factor * info.base_regularisation
    return base * balance * info.rho_factor, base / balance * info.delta_factor


@subroutine(simd=True)
def set_residual_weights(n: int, kkt: KKTVectors, info: Info) -> None:
    """Weight each KKT equation by the reciprocal of the residual that a solve may leave in it."""
    gap_norm = max(info.objective_norm, info.primal_norm * info.gradient_norm)
    gap_term = min(_FORCING_TERM * info.complementarity / gap_norm, 1.0) * info.gradient_norm
    dual_error = max(info.dual_residual, gap_term)
    primal_error = max(info.primal_residual, gap_term * info.primal_norm / info.dual_norm)
    dual_tolerance = max(_FORCING_TERM * dual_error, _MIN_RELATIVE_RESIDUAL * info.dual_norm)
    primal_tolerance = max(_FORCING_TERM * primal_error, _MIN_RELATIVE_RESIDUAL * info.primal_norm)
    fill_vector(kkt.residual_weights[:n], 1 / dual_tolerance)
    for k in range(np.uint64(n), np.uint64(len(kkt.diagonal))):
        kkt.residual_weights[k] = 1 / (primal_tolerance - dual_tolerance * kkt.diagonal[k])


@subroutine()
def adapt_regularisation(
    n: int, kkt: KKTVectors, solution: Floats, dual_error: float, primal_error: float, info: Info
) -> None:
    """Change rho or delta if the weighted errors of an unrefined solve are not acceptable.

    An error that its bias explains reduces its own regularisation. A larger one increases the other.
    """
    info.solve_error = max(dual_error, primal_error)
    if not info.solve_error > 1.0:
        return
    is_dual = dual_error > primal_error
    for k in range(len(solution)):
        kkt.scratch[k] = solution[k] * kkt.residual_weights[k] if (k < n) == is_dual else 0.0
    is_bias = info.solve_error < _ERROR_MARGIN * (info.rho if is_dual else info.delta) * max_abs(kkt.scratch)
    rate = min(_ERROR_MARGIN * info.solve_error, _MAX_ADAPTATION_RATE)
    rho, delta = compute_regularisation(info, 1.0)  # includes the changes since the factorisation
    change = 1 / rate if is_bias else rate
    if is_bias == is_dual:
        info.rho_factor = min(max(info.rho_factor * change * info.rho / rho, _MIN_FACTOR), _MAX_FACTOR)
    else:
        info.delta_factor = min(
            max(info.delta_factor * change * info.delta / delta, _MIN_FACTOR), _MAX_FACTOR
        )


@subroutine()
def handle_breakdown(info: Info) -> bool:
    """Return whether the last refinement failed, and if so increase both rho and delta."""
    if info.refined_error < _BREAKDOWN_ERROR:
        return False
    rho, delta = compute_regularisation(info, 1.0)
    info.rho_factor = min(info.rho_factor * _MAX_ADAPTATION_RATE * info.rho / rho, _MAX_FACTOR)
    info.delta_factor = min(info.delta_factor * _MAX_ADAPTATION_RATE * info.delta / delta, _MAX_FACTOR)
    info.solve_error = 1.0
    return True
