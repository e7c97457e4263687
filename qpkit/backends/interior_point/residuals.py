"""The residuals of an iterate, its merit, and the ratios that indicate infeasibility or unboundedness."""

import numpy as np

from qpkit.backends.interior_point.constants import TINY, WEAK_DIVERGENCE_RATIO
from qpkit.backends.interior_point.products import multiply_constraints, multiply_hessian
from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.backends.interior_point.workspace import Info, PrimalDual, State
from qpkit.jit.decorators import subroutine
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import dot, fill_vector, max_abs

# Lower limits on the norms that make the errors relative, for solutions where these vanish.
_MIN_NORM = 1e-10
_MIN_OBJECTIVE_FRACTION = 1e-6  # of primal_norm * gradient_norm
_MIN_CURVATURE_FRACTION = 1e-4  # of the diagonal terms of Gx, whose rounding errors remain where Gx = 0

# Relative rounding errors, which are not counted as residuals.
_SLACK_ROUNDING = 1e-12  # of a slack; it is significant for very large bounds
_GAP_ROUNDING = 1e-14  # of the bound multipliers' term in the duality gap
_QUADRATIC_ROUNDING = 1e-13  # of x'Gx, relative to primal_norm squared

# On the embedding, x and the multipliers can diverge together. The ratios are then this over tau.
_TAU_RATIO = 1e-2

# Beyond this primal_norm, the rounding error of x'Gx hides any further decrease of the objective.
_MAX_RELIABLE_NORM = 1e9


@subroutine(simd=True)
def compute_residuals(problem: ScaledProblem, point: PrimalDual) -> tuple[float, float]:
    """Compute Mx and the residuals of `point` from x and the multipliers. Return x'Gx and max |Gx|."""
    n = len(problem.g)
    equality_start = len(point.value) - len(problem.d)
    x = point.value[:n]
    dual_residual = point.residual[:n]
    multiply_hessian(problem, x, dual_residual)
    quadratic_term = dot(x, dual_residual)
    hessian_product_norm = max_abs(dual_residual)
    for j in range(n):
        dual_residual[j] = point.multiplier[j] - dual_residual[j] - problem.g[j]
    multiply_constraints(problem.M, x, point.multiplier[n:], point.value[n:], dual_residual)
    fill_vector(point.residual[n:equality_start], 0.0)
    equality_value, equality_residual = point.value[equality_start:], point.residual[equality_start:]
    for i in range(len(problem.d)):
        equality_residual[i] = problem.d[i] - equality_value[i]
    return quadratic_term, hessian_product_norm


@subroutine(simd=True, forceinline=True)
def _sum_abs(x: Floats) -> float:
    total = 0.0
    for j in range(len(x)):
        total += abs(x[j])
    return total


@subroutine(simd=True)
def evaluate_iterate(problem: ScaledProblem, state: State, info: Info) -> None:
    """Update the residuals and `info` from x, s, z and the multipliers of the equalities."""
    point, pairs, _ = state
    component, sign, rhs = problem.bounds
    n = len(problem.g)
    equality_start = len(point.value) - len(problem.d)
    fill_vector(point.multiplier[:equality_start], 0.0)
    for t in range(len(rhs)):
        point.multiplier[component[t]] += sign[t] * pairs.z[t]
    quadratic_term, hessian_product_norm = compute_residuals(problem, point)
    for t in range(len(rhs)):  # a separate gather lets the next loop vectorise
        pairs.residual[t] = point.value[component[t]]
    for t in range(len(rhs)):
        slack = sign[t] * pairs.residual[t] - rhs[t]
        pairs.s[t] = slack if abs(slack - pairs.s[t]) < _SLACK_ROUNDING * slack else pairs.s[t]
        pairs.residual[t] = slack - pairs.s[t]

    x = point.value[:n]
    equality_residual = point.residual[equality_start:]
    equality_multiplier = point.multiplier[equality_start:]
    info.primal_residual = max(max_abs(pairs.residual), max_abs(equality_residual))
    info.dual_residual = max_abs(point.residual[:n])
    info.complementarity = dot(pairs.s, pairs.z)
    info.infeasibility_cost = -dot(pairs.residual, pairs.z) + dot(equality_residual, equality_multiplier)

    linear_term = dot(x, problem.g)
    min_norm = _MIN_NORM if max_abs(x) else 1.0  # x = 0 gives no information on the solution's magnitude
    info.primal_norm = max(max_abs(point.value), min_norm)
    info.gradient_norm = max(max_abs(problem.g), hessian_product_norm, min_norm * info.primal_norm)
    curvature_norm = curvature_sum = 0.0
    for j in range(n):
        curvature_sum += problem.hessian_diagonal[j] * x[j] * x[j]
        curvature_norm += abs(problem.hessian_diagonal[j] * x[j]) / n
    info.curvature_norm = _MIN_CURVATURE_FRACTION * curvature_norm
    info.gradient_norm = max(info.gradient_norm, info.curvature_norm)
    info.dual_norm = max(max_abs(point.multiplier), info.gradient_norm)
    min_objective_norm = _MIN_OBJECTIVE_FRACTION * info.primal_norm * info.gradient_norm
    info.objective_norm = max(
        quadratic_term, abs(linear_term), min_objective_norm, _MIN_CURVATURE_FRACTION * curvature_sum
    )

    rhs_term = dot(rhs, pairs.z) + dot(problem.d, equality_multiplier)  # the dual objective's linear part
    duality_gap = abs(quadratic_term + linear_term - rhs_term) - _GAP_ROUNDING * abs(dot(x, point.multiplier))
    primal_error = info.primal_residual / info.primal_norm
    dual_error = info.dual_residual / info.dual_norm
    info.merit = max(primal_error, dual_error, max(info.complementarity, duality_gap) / info.objective_norm)
    if not primal_error + dual_error + info.complementarity < np.inf:  # overflow or NaN
        info.merit = np.inf
    info.target_merit = info.relative_tolerance + info.absolute_tolerance / info.objective_norm

    info.infeasibility_ratio = rhs_term / ((info.gradient_norm + info.dual_residual) * (1.0 + _sum_abs(x)))
    constraint_terms = abs(rhs_term) + info.complementarity + TINY
    info.unboundedness_ratio = -linear_term / (quadratic_term + constraint_terms)
    if info.kappa and rhs_term > quadratic_term + linear_term:
        if rhs_term > -linear_term:
            info.infeasibility_ratio = max(info.infeasibility_ratio, _TAU_RATIO / info.tau)
        else:
            info.unboundedness_ratio = max(info.unboundedness_ratio, _TAU_RATIO / info.tau)
    if info.primal_norm > _MAX_RELIABLE_NORM:
        min_quadratic_term = max(quadratic_term - _QUADRATIC_ROUNDING * info.primal_norm**2, 0.0)
        if -linear_term > WEAK_DIVERGENCE_RATIO * (min_quadratic_term + constraint_terms):
            info.unboundedness_ratio = np.inf
