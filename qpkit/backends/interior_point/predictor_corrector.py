"""One predictor-corrector iteration.

Mehrotra (1992), On the implementation of a primal-dual interior point method, with the correctors of Gondzio
(1996), Multiple centrality corrections in a primal-dual method for linear programming.
"""

from typing import NamedTuple

from qpkit.backends.interior_point.constants import TINY
from qpkit.backends.interior_point.embedding import (
    add_tau_direction,
    complete_tau_direction,
    normalise_iterate,
)
from qpkit.backends.interior_point.kkt_system import KKTSystem
from qpkit.backends.interior_point.newton import compute_direction, compute_max_steps, set_kkt_diagonal
from qpkit.backends.interior_point.regularisation import (
    compute_regularisation,
    factorise_regularised,
    handle_breakdown,
    set_residual_weights,
)
from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.backends.interior_point.workspace import Info, Pairs, State, Step
from qpkit.jit.decorators import subroutine
from qpkit.linalg.vectors import add_multiple

# If s'z falls far below `infeasibility_cost`, the active set is fixed before the iterate is feasible. So the
# target s'z is at least this fraction of that cost, up to this value of the centring parameter sigma. On the
# embedding, the two decrease at the same rate.
_INFEASIBILITY_FRACTION = 3e-3
_RECENTRED_INFEASIBILITY_FRACTION = 0.3  # a jam has shown that the first is too small for this problem
_MAX_SAFEGUARD_SIGMA = 0.5
# The second-order term assumes a full affine step, so it is scaled down for steps below the inverse of this.
_SECOND_ORDER_SLOPE = 3.0

# Gondzio's corrector aims at the step length scale * alpha + offset, with s * z in a range around mu.
_TRIAL_STEP_SCALE = 1.5
_TRIAL_STEP_OFFSET = 0.3
_MIN_PRODUCT_RATIO = 0.1
_MAX_PRODUCT_RATIO = 10.0
_SUFFICIENT_STEP = 0.9  # a corrector cannot lengthen such a step enough to repay its solve
# Below this length one corrector repays its solve however cheap the factorisation, and can avert a jam. After
# a recentring, short steps suggest infeasibility, and correctors would only delay the embedding.
_SHORT_STEP = 0.3
_MIN_CORRECTOR_GAIN = 1.1  # in the product of the step lengths, to try another corrector

# The fraction-to-boundary rule keeps a margin of sigma, within this range, and more after a short step.
_MIN_BOUNDARY_MARGIN = 3e-3
_MAX_BOUNDARY_MARGIN = 1e-2
_SHORT_STEP_MARGIN = 0.1

# Measuring the error of a solve costs a product with the KKT matrix. So the error is extrapolated from its
# last measurement, at the usual maximum growth per iteration, and refinement runs when it could matter.
_ERROR_GROWTH = 30.0
_MIN_ERROR_ESTIMATE = 1e-9  # forces a measurement every few iterations
_SUSPECT_STEP = 0.05  # a shorter affine step can be the symptom of a breakdown, and also forces one
_PREDICTOR_REFINEMENT_ERROR = 10.0  # the predictor only guides the corrector
_MEHROTRA_REFINEMENT_ERROR = 1e-2
_GONDZIO_REFINEMENT_ERROR = 0.1  # higher, because the estimate is usually a fresh measurement


class StepLimits(NamedTuple):
    """The step lengths at which a direction reaches the boundary, and its entries for the embedding."""

    primal: float
    dual: float
    tau_step: float
    kappa_step: float


@subroutine(simd=True)
def _set_targets(pairs: Pairs, factor: float) -> None:
    for t in range(len(pairs.s)):
        pairs.target[t] = factor * pairs.s[t] * pairs.z[t]


@subroutine()
def _compute_step(
    problem: ScaledProblem,
    system: KKTSystem,
    state: State,
    step: Step,
    tau_direction: Step,
    info: Info,
    fraction: float,
    max_error: float,
) -> StepLimits:
    """`compute_direction`, on the embedding if it is in use."""
    compute_direction(problem, system, state, step, info, fraction, max_error)
    tau_step = kappa_step = 0.0
    if info.kappa:
        tau_step, kappa_step = add_tau_direction(len(problem.g), state, step, tau_direction, fraction, info)
    primal, dual = compute_max_steps(state.pairs, step)
    if info.kappa:
        limit = 1 / max(-tau_step, -kappa_step / info.kappa, TINY)
        primal, dual = min(primal, limit), min(dual, limit)
    return StepLimits(primal, dual, tau_step, kappa_step)


@subroutine(simd=True)
def _add_mehrotra_corrector(
    pairs: Pairs, affine: Step, limits: StepLimits, info: Info
) -> tuple[float, float]:
    """Add the centring and second-order terms to the targets. Return the centring parameter sigma and mu."""
    primal_step, dual_step = min(limits.primal, 1.0), min(limits.dual, 1.0)
    complementarity = max(info.complementarity + info.kappa, TINY)
    affine_complementarity = (1 + primal_step * limits.tau_step) * (
        info.kappa + dual_step * limits.kappa_step
    )
    for t in range(len(pairs.s)):
        s, z = pairs.s[t] + primal_step * affine.s[t], pairs.z[t] + dual_step * affine.z[t]
        affine_complementarity += s * z
    sigma = min(affine_complementarity / complementarity, 1.0) ** 3
    if not info.kappa:
        fraction = _RECENTRED_INFEASIBILITY_FRACTION if info.recentring_count else _INFEASIBILITY_FRACTION
        sigma = max(sigma, min(fraction * info.infeasibility_cost / complementarity, _MAX_SAFEGUARD_SIGMA))
    target_mu = sigma * complementarity / max(len(pairs.s) + (info.kappa > 0), 1)
    second_order_weight = min(_SECOND_ORDER_SLOPE * min(primal_step, dual_step), 1.0)
    for t in range(len(pairs.s)):
        pairs.target[t] += target_mu - second_order_weight * affine.s[t] * affine.z[t]
    info.kappa_target += target_mu - second_order_weight * limits.tau_step * limits.kappa_step
    return sigma, target_mu


@subroutine(simd=True)
def _add_gondzio_corrector(pairs: Pairs, step: Step, limits: StepLimits, target_mu: float) -> None:
    """Add to `pairs.target` the change that projects s * z after a longer step onto a range around mu."""
    primal_step = min(_TRIAL_STEP_SCALE * limits.primal + _TRIAL_STEP_OFFSET, 1.0)
    dual_step = min(_TRIAL_STEP_SCALE * limits.dual + _TRIAL_STEP_OFFSET, 1.0)
    min_product, max_product = _MIN_PRODUCT_RATIO * target_mu, _MAX_PRODUCT_RATIO * target_mu
    for t in range(len(pairs.s)):
        product = (pairs.s[t] + primal_step * step.s[t]) * (pairs.z[t] + dual_step * step.z[t])
        pairs.target[t] += max(min(max(product, min_product), max_product) - product, -max_product)


@subroutine(simd=True)
def _apply_step(n: int, state: State, step: Step, primal_step: float, dual_step: float) -> int:
    """Move the iterate along `step`. Return the number of changes to the predicted active set."""
    point, pairs, _ = state
    add_multiple(primal_step, step.kkt_solution[:n], point.value)
    add_multiple(-dual_step, step.kkt_solution[n:], point.multiplier[n:])
    change_count = 0
    for t in range(len(pairs.s)):
        # Tapia indicators: a bound is active if s decreases relatively faster than z.
        active = 1.0 if step.s[t] * pairs.s_inverse[t] < step.z[t] * pairs.z_inverse[t] else 0.0
        change_count += active != pairs.active[t]
        pairs.active[t] = active
    add_multiple(primal_step, step.s, pairs.s)
    add_multiple(dual_step, step.z, pairs.z)
    return change_count


@subroutine()
def take_step(
    problem: ScaledProblem,
    system: KKTSystem,
    state: State,
    steps: tuple[Step, Step, Step],
    info: Info,
    max_correctors: int,
) -> None:
    """Factorise the KKT matrix, compute the predictor and its correctors, and move the iterate."""
    _, pairs, kkt = state
    step, trial_step, tau_direction = steps
    n = len(problem.g)
    info.rho, info.delta = compute_regularisation(info, 1.0)
    set_kkt_diagonal(problem, state)
    factorise_regularised(problem, system, kkt, info.rho, info.delta)
    info.refined_error = 0.0
    set_residual_weights(n, kkt, info)
    info.solve_error = max(info.solve_error, _MIN_ERROR_ESTIMATE) * _ERROR_GROWTH
    if info.kappa:
        _set_targets(pairs, -2.0)
        compute_direction(problem, system, state, tau_direction, info, 1.0, _MEHROTRA_REFINEMENT_ERROR)
        complete_tau_direction(n, state, tau_direction, info)

    _set_targets(pairs, -1.0)
    info.kappa_target = -info.kappa
    limits = _compute_step(
        problem, system, state, step, tau_direction, info, 1.0, _PREDICTOR_REFINEMENT_ERROR
    )
    if min(limits.primal, limits.dual) < _SUSPECT_STEP:
        info.solve_error = max(info.solve_error, 1.0)
    sigma, target_mu = _add_mehrotra_corrector(pairs, step, limits, info)
    fraction = 1 - sigma if info.kappa else 1.0
    limits = _compute_step(
        problem, system, state, step, tau_direction, info, fraction, _MEHROTRA_REFINEMENT_ERROR
    )
    info.iterations += 1
    if handle_breakdown(info):
        return
    is_short = min(limits.primal, limits.dual) < _SHORT_STEP and not info.recentring_count
    for _ in range(max(max_correctors, int(is_short))):
        if min(limits.primal, limits.dual) > _SUFFICIENT_STEP:
            break
        _add_gondzio_corrector(pairs, step, limits, target_mu)
        trial = _compute_step(
            problem, system, state, trial_step, tau_direction, info, fraction, _GONDZIO_REFINEMENT_ERROR
        )
        gain = (
            min(trial.primal, 1.0) * min(trial.dual, 1.0) / (min(limits.primal, 1.0) * min(limits.dual, 1.0))
        )
        if gain > 1.0:
            step, trial_step = trial_step, step
            limits = trial
        if not gain > _MIN_CORRECTOR_GAIN:
            break

    margin = min(max(sigma, _MIN_BOUNDARY_MARGIN), _MAX_BOUNDARY_MARGIN)
    damping = 1 - margin - _SHORT_STEP_MARGIN * (1 - min(limits.primal, limits.dual, 1.0))
    info.primal_step, info.dual_step = min(damping * limits.primal, 1.0), min(damping * limits.dual, 1.0)
    info.active_set_changes = _apply_step(n, state, step, info.primal_step, info.dual_step)
    if info.kappa:
        primal_tau, dual_tau = 1 + info.primal_step * limits.tau_step, 1 + info.dual_step * limits.tau_step
        normalise_iterate(state, primal_tau, dual_tau)
        info.kappa = (info.kappa + info.dual_step * limits.kappa_step) / dual_tau
        info.tau *= dual_tau
