"""When to take Newton steps. Costs are estimated processor cycles, so that no result depends on a clock."""

import math

import numpy as np

from qpkit.backends.smo.working_set import ActiveVariables
from qpkit.linalg.types import Floats

_MAX_FREE_COUNT = 4000  # the Cholesky factor then takes 128 MB
_FACTORISATION_OVERHEAD = 1e6  # the Python calls that set up a reduced system
_STEP_OVERHEAD = 2e5  # the Python calls of one Newton step
_MIN_POLISH_BUDGET = 2e7  # a few milliseconds, so that small problems are always polished

# SMO steps must have cost this multiple of a factorisation. It adapts to which of the two was more effective.
_INITIAL_COST_RATIO = 12.0
_MIN_COST_RATIO = 0.5
_MAX_COST_RATIO = 64.0
_RATIO_DECREASE = 4.0  # after Newton steps reduced the objective by more than the preceding SMO steps
_RATIO_INCREASE = 2.0  # otherwise

_CHECK_INTERVAL = 0.25  # of the required cost; counting the free variables at every iteration would be slow
_MAX_REDUCTION = 1e30  # keeps the first estimate of the convergence rate finite
_PRECISION_BITS = 50  # the halvings that remain when the tolerance is zero


def _estimate_factorisation_cost(free_count: int) -> float:
    """Return the cost of computing the block and its Cholesky factor, or inf if there cannot be one."""
    if not 0 < free_count <= _MAX_FREE_COUNT:
        return math.inf
    return _FACTORISATION_OVERHEAD + 30 * free_count**2 + free_count**3 / 60


def estimate_step_cost(free_count: int) -> float:
    """Return the cost of one Newton step with an existing factor."""
    return _STEP_OVERHEAD + 2 * free_count**2


class NewtonSchedule:
    """Allows Newton steps when both the past and the predicted cost of SMO steps exceed theirs.

    `smo_decrease` accumulates the reduction in the objective since the last Newton steps. In every method,
    `cost` is the total cost of the SMO steps so far.
    """

    def __init__(self) -> None:
        self.smo_decrease = 0.0
        self._cost_ratio = _INITIAL_COST_RATIO
        self._cost_at_last_newton = 0.0
        self._cost_at_next_check = _INITIAL_COST_RATIO * _FACTORISATION_OVERHEAD
        self._violation_at_last_halving = math.inf
        self._cost_at_last_halving = 0.0
        self._cost_per_halving = 0.0

    def _predict_remaining_cost(self, cost: float, violation: float, tolerance: float) -> float:
        """Extrapolate the cost of reaching `tolerance` by SMO steps from the latest convergence rate."""
        total_violation = violation + tolerance
        if total_violation <= 0.5 * self._violation_at_last_halving:
            halvings = math.log2(min(self._violation_at_last_halving / total_violation, _MAX_REDUCTION))
            self._cost_per_halving = (cost - self._cost_at_last_halving) / halvings
            self._violation_at_last_halving = total_violation
            self._cost_at_last_halving = cost
        remaining_halvings = math.log2(1 + violation / tolerance) if tolerance else _PRECISION_BITS
        return max(self._cost_per_halving, cost - self._cost_at_last_halving) * remaining_halvings

    def compute_budget(
        self, cost: float, violation: float, tolerance: float, active: ActiveVariables, x: Floats
    ) -> float:
        """Return the cost that Newton steps may have now, or zero if none are due."""
        remaining_cost = self._predict_remaining_cost(cost, violation, tolerance)
        if cost < self._cost_at_next_check:
            return 0.0
        free_count = int(np.count_nonzero(active.get_free_mask()))
        gradient_cost = 2.0 * free_count * (len(active.x) + int(np.count_nonzero(x)))
        required_cost = self._cost_ratio * (_estimate_factorisation_cost(free_count) + gradient_cost)
        self._cost_at_next_check = cost + _CHECK_INTERVAL * min(required_cost, cost)
        budget = min(cost - self._cost_at_last_newton, remaining_cost)
        return budget if budget >= required_cost else 0.0

    def compute_polish_budget(self, cost: float, free_count: int) -> float:
        """Return the cost that Newton steps may have at the end of a pass, or zero if they are too slow."""
        budget = _MIN_POLISH_BUDGET + cost - self._cost_at_last_newton
        return budget if _estimate_factorisation_cost(free_count) < budget else 0.0

    def record_newton_steps(self, cost: float, objective_decrease: float) -> None:
        """Adapt the cost ratio to the `objective_decrease` that Newton steps have just achieved."""
        if objective_decrease > self.smo_decrease:
            self._cost_ratio = max(self._cost_ratio / _RATIO_DECREASE, _MIN_COST_RATIO)
        else:
            self._cost_ratio = min(self._cost_ratio * _RATIO_INCREASE, _MAX_COST_RATIO)
        self.smo_decrease = 0.0
        self._cost_at_last_newton = self._cost_at_next_check = cost
