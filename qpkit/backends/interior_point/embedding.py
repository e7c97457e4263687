"""Steps on the homogeneous embedding, whose iterates converge to a solution or to a certificate.

Andersen and Ye (1999), On a homogeneous algorithm for the monotone complementarity problem. The embedding
multiplies g and the right-hand sides by a variable tau, and adds the equation (duality gap) + kappa = 0, with
kappa complementary to tau. The iterate is divided by tau after each step, so tau is 1 in the formulas, and
a direction is the usual one plus d(tau) times a second solution of the same KKT system.
"""

from qpkit.backends.interior_point.workspace import Info, State, Step
from qpkit.jit.decorators import subroutine
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import add_multiple, dot


@subroutine(simd=True)
def _multiply_residuals(n: int, state: State, step: Step) -> float:
    """Return the change in the duality gap that is due to the residuals of the iterate, along `step`."""
    point, pairs, _ = state
    dual_part = dot(point.residual[:n], step.kkt_solution)
    return dot(point.residual[n:], step.kkt_solution[n:]) + dot(pairs.residual, step.z) - dual_part


@subroutine(simd=True)
def complete_tau_direction(n: int, state: State, tau_direction: Step, info: Info) -> None:
    """Turn the Newton direction for the target -2 s z into the change of the iterate per unit of tau."""
    point, pairs, _ = state
    denominator = info.complementarity + info.kappa - _multiply_residuals(n, state, tau_direction)
    info.tau_denominator = max(denominator, info.kappa)  # holds in exact arithmetic
    for k in range(len(point.value)):
        tau_direction.kkt_solution[k] += point.value[k] if k < n else -point.multiplier[k]
    for t in range(len(pairs.s)):
        tau_direction.s[t] += pairs.s[t]
        tau_direction.z[t] += pairs.z[t]


@subroutine(simd=True)
def add_tau_direction(
    n: int, state: State, step: Step, tau_direction: Step, fraction: float, info: Info
) -> tuple[float, float]:
    """Turn `step` into the direction of the embedding. Return d(tau) and d(kappa)."""
    numerator = fraction * (info.complementarity + info.kappa) + info.kappa_target
    for target in state.pairs.target:
        numerator += target
    tau_step = (numerator + _multiply_residuals(n, state, step)) / info.tau_denominator
    for part in range(3):
        add_multiple(tau_step, tau_direction[part], step[part])
    return tau_step, info.kappa_target - info.kappa * tau_step


@subroutine(simd=True)
def _divide_vector(vector: Floats, divisor: float) -> None:
    for k in range(len(vector)):
        vector[k] *= 1 / divisor


@subroutine()
def normalise_iterate(state: State, primal_tau: float, dual_tau: float) -> None:
    """Divide the primal and the dual variables by their values of tau."""
    point, pairs, _ = state
    for vector in (point.value, pairs.s):
        _divide_vector(vector, primal_tau)
    for vector in (point.multiplier, pairs.z):
        _divide_vector(vector, dual_tau)
