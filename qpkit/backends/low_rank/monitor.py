"""The termination tests that this backend's methods share: limits, optimality, stalls and certificates."""

import math

import numpy as np

from qpkit.hessians.running import RunningProduct
from qpkit.linalg.norms import compute_max_norm
from qpkit.linalg.rows import add_transposed_product
from qpkit.linalg.types import Floats
from qpkit.optimality.best_iterate import BestIterate
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.certificates import verify_farkas, verify_ray
from qpkit.optimality.residuals import Point
from qpkit.optimality.settings import Settings
from qpkit.optimality.verification import measure_point
from qpkit.problem import QP
from qpkit.runtime import clock, threads
from qpkit.solution import Farkas, Status

MIN_REDUCTION = 0.5  # an error that does not fall to this fraction of its best value has stalled

_MAX_STALLED_CHECKS = 5  # each tightens the target, so more would only confirm that rounding is the limit
_MAX_ROUNDING_EXCESS = 1e5  # a larger excess suggests an infeasible or unbounded problem, and not rounding
_MIN_RELATIVE_TARGET = 1e-14  # the rounding error of a residual, relative to its terms
_MAX_TIGHTENING = 1e-2  # one failed check multiplies the target by no less

# A method aims at these fractions of the tolerances, because its own residuals only estimate the verifier's.
_DUAL_TOL_FACTOR = 0.9
_TOLERANCE_FACTOR = 0.5
_DIRECT_TOLERANCE_FACTOR = (
    1e-4  # direct Newton steps converge fast, and an ill-conditioned x needs the digits
)


class Monitor:
    """Tracks one solve. The methods iterate while `status` is None, and pass points to `check_point`."""

    def __init__(self, qp: QP, settings: Settings, iteration_count: int = 0) -> None:
        self.qp = qp
        self.settings = settings
        self.iteration_count = iteration_count
        self.status: Status | None = None
        self.suspected_status = Status.inaccurate  # reported without a certificate, for recovery to confirm
        self.max_row_norm = math.sqrt(qp.hessian.diagonal().max())  # bounds that of F
        self._max_cost = compute_max_norm(qp.linear.g)
        self._max_target = math.inf
        self._stall_count = 0
        self._best = BestIterate(Candidate(Status.inaccurate))
        self._certified: Candidate | None = None

    def is_running(self) -> bool:
        """Check for Ctrl-C and the time limit, and return whether to continue."""
        threads.check_interrupt()
        if self.status is None and clock.get_time() >= self.settings.deadline:
            self.status = Status.time_limit
        return self.status is None

    def begin_iteration(self) -> bool:
        """Count an iteration and return True, unless the solve has ended."""
        if self.is_running() and self.iteration_count == self.settings.max_iter:
            self.status = Status.max_iter
        self.iteration_count += self.status is None
        return self.status is None

    def mark_stalled(self) -> None:
        """End the solve as inaccurate, unless it has ended already."""
        self.status = self.status or Status.inaccurate

    def log_iteration(self, method: str, violation: float, active_count: int, step_count: int) -> None:
        """Print a row of the iteration table if `verbose` is set."""
        if self.settings.verbose:
            if self.iteration_count == 1:
                print(" iter  method    violation     active  steps")
            row = f"{self.iteration_count:5}  {method:8}  {violation:9.2e}  {active_count:9}  {step_count:5}"
            print(row, flush=True)

    def compute_dual_target(self, w: Floats, *, is_direct: bool = False) -> float:
        """Return the stationarity residual at which to check a point whose F'x is `w`.

        `is_direct` says that the method solves its linear systems by factorisation.
        """
        absolute, relative, dual_tol = self.settings.tolerance
        product_bound = self.max_row_norm * math.sqrt(w @ w)
        tolerance = absolute + relative * (self._max_cost or product_bound)
        factor = _DIRECT_TOLERANCE_FACTOR if is_direct else _TOLERANCE_FACTOR
        target = min(_DUAL_TOL_FACTOR * dual_tol + factor * tolerance, self._max_target)
        return max(target, _MIN_RELATIVE_TARGET * (self._max_cost + product_bound))

    def compute_primal_target(self, x: Floats) -> float:
        """Return the residual, for a constraint of unit norm, at which to check `x`."""
        absolute, relative, _ = self.settings.tolerance
        x_norm = compute_max_norm(x)
        target = min(_TOLERANCE_FACTOR * (absolute + relative * min(x_norm, 1.0)), self._max_target)
        return max(target, _MIN_RELATIVE_TARGET * x_norm)

    def check_point(self, x: Floats, z: Floats, violation: float = math.inf) -> None:
        """Apply the verifier's test. Later targets are below `violation`, the method's own estimate."""
        candidate, excess = self._evaluate_point(x, z)
        self._stall_count = 0 if excess < MIN_REDUCTION * self._best.excess else self._stall_count + 1
        self._best.update(candidate, excess)
        if excess <= 1.0:
            self.status = Status.optimal
        elif self._stall_count >= _MAX_STALLED_CHECKS:
            self.mark_stalled()
        tightening = max(_TOLERANCE_FACTOR / max(excess, 1.0), _MAX_TIGHTENING)
        self._max_target = min(self._max_target, violation * tightening)

    def reset_stall_count(self) -> None:
        """Let a different method, or a changed subproblem, continue after a stall."""
        self._stall_count = 0
        self._max_target = math.inf
        if self.status == Status.inaccurate:
            self.status = None

    def _evaluate_point(self, x: Floats, z: Floats) -> tuple[Candidate, float]:
        """Return the candidate, with bound multipliers, and its excess."""
        linear, hessian = self.qp.linear, self.qp.hessian
        running_product = RunningProduct(hessian)  # the verifier reuses it
        product = running_product.evaluate(x)
        reduced_costs = product + linear.g
        add_transposed_product(linear.rows, -z, reduced_costs)
        lam_lb = np.maximum(reduced_costs, 0.0) * (x <= linear.lb)
        lam_ub = np.maximum(-reduced_costs, 0.0) * (x >= linear.ub)
        measurement = measure_point(self.qp, Point(x, z, lam_lb, lam_ub), self.settings.tolerance, product)
        lam, mu = z[: self.qp.inequalities], z[self.qp.inequalities :]
        candidate = Candidate(Status.inaccurate, x, lam, mu, lam_lb, lam_ub, product=running_product)
        return candidate, measurement.excess

    def check_ray(self, x: Floats, direction: Floats) -> None:
        """End the solve if the objective is unbounded from `x` along `direction`. Both may have slacks."""
        n = self.qp.n
        if (ray := verify_ray(self.qp, direction[:n])) is not None:
            self.status = Status.unbounded
            self._certified = Candidate(self.status, x[:n].copy(), certificate=ray)

    def check_farkas(self, z: Floats) -> None:
        """End the solve if the multipliers `z` are a certificate of infeasibility."""
        m = self.qp.inequalities
        if (certificate := verify_farkas(self.qp, Farkas(z[:m], z[m:], z[:0], z[:0]))) is not None:
            self.status = Status.infeasible
            self._certified = Candidate(self.status, certificate=certificate)

    def build_candidate(self, x: Floats, z: Floats) -> Candidate:
        """Return a certificate if there is one, or the best of the final point and the checked ones."""
        if self.status is None or not self.status.settled:
            self.check_point(x, z)
        if self.status in (None, Status.inaccurate):
            is_diverging = self._best.excess > _MAX_ROUNDING_EXCESS
            self.status = self.suspected_status if is_diverging else Status.inaccurate
        candidate = (
            self._certified if self._certified and self.status != Status.optimal else self._best.iterate
        )
        candidate.status = self.status
        candidate.iterations = self.iteration_count
        return candidate
