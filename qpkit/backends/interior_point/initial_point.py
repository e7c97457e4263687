"""The initial iterate, from a least-squares problem or from a warm start, and its recentring.

The least-squares start follows Mehrotra (1992), On the implementation of a primal-dual interior point method.
"""

import math

import numpy as np

from qpkit.backends.interior_point.constants import LARGE_BOUND
from qpkit.backends.interior_point.kkt_system import KKTSystem
from qpkit.backends.interior_point.newton import compute_direction, set_kkt_diagonal
from qpkit.backends.interior_point.regularisation import factorise_regularised
from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.backends.interior_point.workspace import (
    ITERATE_ROW,
    UNEVALUATED,
    Info,
    State,
    Step,
    Workspace,
    view_state,
)
from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import multiply_rows
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import copy_vector, fill_vector

_SHIFT_FACTOR = 1.5  # Mehrotra's multiple of the most negative entry, which makes s and z positive
_MIN_INITIAL_PRODUCT = 1e-6  # keeps the point interior when the least-squares solution is on every bound
_ACTIVE_SLACK = 1e-9  # a warm start this close to a bound is on it, even with a zero multiplier

# The mu of a recentring is at least this multiple of the means of s * z and of the infeasibility cost. The
# first uses `recentring_factor`, and the second starts the embedding.
_MIN_RECENTRING_FACTOR = 1e2
MAX_RECENTRINGS = 2


@subroutine(simd=True)
def _set_least_squares_residuals(problem: ScaledProblem, state: State) -> None:
    """Set residuals and weights for which the Newton step from zero solves the least-squares problem."""
    point, pairs, _ = state
    rhs = problem.bounds.rhs
    fill_vector(point.residual, 0.0)
    for j in range(len(problem.g)):
        point.residual[j] = -problem.g[j]
    copy_vector(problem.d, point.residual[len(point.value) - len(problem.d) :])
    for t in range(len(rhs)):
        pairs.s[t] = 1.0 if rhs[t] > -LARGE_BOUND else rhs[t] * rhs[t]  # a large s gives a negligible weight
        pairs.z[t] = 1.0
        pairs.residual[t] = -rhs[t]
        pairs.active[t] = 0.0


@subroutine(simd=True)
def _centre_pairs(difference: Floats, mu: float, s: Floats, z: Floats) -> None:
    """Set `s` and `z` to the positive solution of s * z = `mu` and s - z = `difference`."""
    for t in range(len(s)):
        larger = (abs(difference[t]) + math.sqrt(difference[t] * difference[t] + 4 * mu)) / 2
        s[t] = larger if difference[t] > 0 else mu / larger
        z[t] = mu / s[t]


@subroutine(simd=True)
def _estimate_initial_mu(slack: Floats, rhs: Floats, mu_factor: float) -> float:
    """Return `mu_factor` times the mean of s * z after making s = `slack` and z = -`slack` positive."""
    min_slack = max_slack = 0.0
    bound_count = 0
    for t in range(len(slack)):
        if rhs[t] > -LARGE_BOUND:
            min_slack, max_slack = min(min_slack, slack[t]), max(max_slack, slack[t])
            bound_count += 1
    product_sum = 0.0
    for t in range(len(slack)):
        if rhs[t] > -LARGE_BOUND:
            product_sum += (slack[t] - _SHIFT_FACTOR * min_slack) * (_SHIFT_FACTOR * max_slack - slack[t])
    return mu_factor * max(product_sum / bound_count, _MIN_INITIAL_PRODUCT) if bound_count else 1.0


@subroutine()
def initialise_by_least_squares(
    problem: ScaledProblem, system: KKTSystem, state: State, step: Step, info: Info
) -> None:
    """Start at the minimiser of the objective plus the squared distances to the bounds below LARGE_BOUND."""
    point, pairs, kkt = state
    _set_least_squares_residuals(problem, state)
    set_kkt_diagonal(problem, state)
    fill_vector(pairs.target, 0.0)
    factorise_regularised(problem, system, kkt, info.base_regularisation, info.base_regularisation)
    compute_direction(problem, system, state, step, info, 1.0, np.inf)
    for k in range(len(point.value)):
        point.value[k], point.multiplier[k] = step.kkt_solution[k], -step.kkt_solution[k]
    mu = _estimate_initial_mu(step.s, problem.bounds.rhs, info.initial_mu_factor)
    _centre_pairs(step.s, mu, pairs.s, pairs.z)


@compiled(allocates=False)
def initialise_from_warm_start(problem: ScaledProblem, workspace: Workspace, mu: float) -> None:
    """Complete the x and the multipliers at ITERATE_ROW to an iterate with s * z = `mu`."""
    point, pairs, _ = view_state(workspace, ITERATE_ROW)
    component, sign, rhs = problem.bounds
    n = len(problem.g)
    multiply_rows(problem.M, point.value[:n], point.value[n:])
    for t in range(len(rhs)):
        slack = sign[t] * point.value[component[t]] - rhs[t]
        multiplier = max(sign[t] * point.multiplier[component[t]], 0.0)
        pairs.residual[t] = max(slack, 0.0) - multiplier
        pairs.active[t] = slack < multiplier + _ACTIVE_SLACK
    _centre_pairs(pairs.residual, mu, pairs.s, pairs.z)
    workspace.info[0].stage = UNEVALUATED


@subroutine(simd=True)
def recentre_iterate(problem: ScaledProblem, state: State, info: Info) -> None:
    """Move the iterate far from the boundary, or to zero if it is not finite."""
    point, pairs, _ = state
    is_finite = info.merit < np.inf
    factor = _MIN_RECENTRING_FACTOR if info.recentring_count else info.recentring_factor
    total = max(factor * info.complementarity, _MIN_RECENTRING_FACTOR * abs(info.infeasibility_cost))
    mu = total / max(len(pairs.s), 1)
    if not is_finite:
        mu = 1.0
        fill_vector(point.value, 0.0)
        fill_vector(point.multiplier, 0.0)
    for t in range(len(pairs.s)):
        pairs.residual[t] = pairs.s[t] - pairs.z[t] if is_finite else -problem.bounds.rhs[t]
    _centre_pairs(pairs.residual, mu, pairs.s, pairs.z)
    info.recentring_count += 1
    info.kappa = mu if info.recentring_count == MAX_RECENTRINGS else 0.0
    info.stage = UNEVALUATED
