"""The primal-dual Newton direction (Nocedal and Wright, Numerical Optimization, section 16.6).

Each bound has a slack s and a multiplier z. Eliminating ds and dz leaves the system of `kkt_system.py`, in
which the bounds contribute only to the diagonal and the right-hand side.
"""

import numpy as np

from qpkit.backends.interior_point.kkt_system import KKTSystem, solve_factorised
from qpkit.backends.interior_point.refinement import refine_solution
from qpkit.backends.interior_point.regularisation import adapt_regularisation
from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.backends.interior_point.workspace import Info, Pairs, State, Step
from qpkit.jit.decorators import subroutine
from qpkit.linalg.rows import dot_row
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import fill_vector

_INITIAL_WEIGHT = 1e-200  # keeps the diagonal finite for an inequality whose bounds were dropped as infinite
_MAX_STEP_LENGTH = 1e10  # reported when no bound limits the step
_MAX_ROW_DIAGONAL = 1e16  # above it, recovering M dx from the KKT row loses every digit to cancellation


@subroutine(simd=True)
def set_kkt_diagonal(problem: ScaledProblem, state: State) -> None:
    """Set the KKT diagonal for the iterate, without regularisation."""
    _, pairs, kkt = state
    n = len(problem.g)
    equality_start = len(kkt.diagonal) - len(problem.d)
    for t in range(len(pairs.s)):
        pairs.s_inverse[t], pairs.z_inverse[t] = 1 / pairs.s[t], 1 / pairs.z[t]
        pairs.weight[t] = pairs.z[t] * pairs.s_inverse[t]
    fill_vector(kkt.diagonal, 0.0)
    fill_vector(kkt.diagonal[n:equality_start], _INITIAL_WEIGHT)
    for t in range(len(pairs.s)):
        kkt.diagonal[problem.bounds.component[t]] += pairs.weight[t]
    inequality_diagonal = kkt.diagonal[n:equality_start]
    for i in range(len(inequality_diagonal)):
        inequality_diagonal[i] = -1 / inequality_diagonal[i]


@subroutine(simd=True)
def _set_kkt_rhs(problem: ScaledProblem, state: State, step: Step, fraction: float) -> None:
    """Set the right-hand side of `compute_direction`, and set `step.z` to the value of dz at dx = 0."""
    point, pairs, kkt = state
    component, sign, _ = problem.bounds
    n = len(problem.g)
    equality_start = len(point.value) - len(problem.d)
    for k in range(len(kkt.rhs)):
        kkt.rhs[k] = fraction * point.residual[k]
    for t in range(len(component)):
        step.z[t] = pairs.weight[t] * (pairs.target[t] * pairs.z_inverse[t] - fraction * pairs.residual[t])
    for t in range(len(component)):
        kkt.rhs[component[t]] += sign[t] * step.z[t]
    inequality_rhs, inequality_diagonal = kkt.rhs[n:equality_start], kkt.diagonal[n:equality_start]
    for i in range(len(inequality_rhs)):
        inequality_rhs[i] *= -inequality_diagonal[i]


@subroutine(simd=True)
def _recover_pair_steps(problem: ScaledProblem, state: State, step: Step, fraction: float) -> None:
    """Compute ds and dz from the solution of the KKT system."""
    _, pairs, kkt = state
    component, sign, _ = problem.bounds
    n = len(problem.g)
    equality_start = len(step.kkt_solution) - len(problem.d)
    value_step = kkt.scratch  # (dx, M dx)
    for j in range(n):
        value_step[j] = step.kkt_solution[j]
    for k in range(np.uint64(n), np.uint64(equality_start)):
        if kkt.diagonal[k] > -_MAX_ROW_DIAGONAL:
            value_step[k] = kkt.rhs[k] - kkt.diagonal[k] * step.kkt_solution[k]
        else:
            value_step[k] = dot_row(problem.M, int(np.int64(k)) - n, step.kkt_solution[:n])
    for t in range(len(component)):
        step.s[t] = value_step[component[t]]
    for t in range(len(component)):
        step.z[t] -= pairs.weight[t] * sign[t] * step.s[t]
    for t in range(len(component)):
        step.s[t] = sign[t] * step.s[t] + fraction * pairs.residual[t]


@subroutine(simd=True, forceinline=True)
def _compute_max_step(direction: Floats, inverse: Floats) -> float:
    """Return the step along `direction` at which an entry of the positive vector 1 / `inverse` is zero."""
    # Positive floats have the same order as their bit patterns, and an integer maximum vectorises.
    max_rate = np.float64(1 / _MAX_STEP_LENGTH).view(np.int64)
    for t in range(len(direction)):
        max_rate = max(max_rate, np.float64(-direction[t] * inverse[t]).view(np.int64))
    return 1 / float(np.int64(max_rate).view(np.float64))


@subroutine(simd=True)
def compute_max_steps(pairs: Pairs, step: Step) -> tuple[float, float]:
    """Return the primal and dual step lengths at which `step` reaches the boundary."""
    return _compute_max_step(step.s, pairs.s_inverse), _compute_max_step(step.z, pairs.z_inverse)


@subroutine()
def compute_direction(
    problem: ScaledProblem,
    system: KKTSystem,
    state: State,
    step: Step,
    info: Info,
    fraction: float,
    max_error: float,
) -> None:
    """Set `step` to the Newton direction that meets `pairs.target` and removes `fraction` of the residuals.

    The solve is refined if its estimated error exceeds `max_error`.
    """
    kkt = state.kkt
    _set_kkt_rhs(problem, state, step, fraction)
    solve_factorised(system, problem, kkt.rhs, step.kkt_solution)
    if info.solve_error > max_error:
        dual_error, primal_error, info.refined_error = refine_solution(
            problem, system, kkt, step.kkt_solution
        )
        adapt_regularisation(len(problem.g), kkt, step.kkt_solution, dual_error, primal_error, info)
    _recover_pair_steps(problem, state, step, fraction)
