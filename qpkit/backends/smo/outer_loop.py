"""The outer loop: passes of the decomposition, each followed by a test on float64 gradients of all variables.

As in LIBSVM, the test reconstructs the gradient of the shrunk variables, and a violation starts another pass.
"""

import math

import numpy as np

from qpkit.backends.smo.chunking import select_chunk, should_abandon_chunks, should_use_chunks
from qpkit.backends.smo.decomposition import CHUNK_SIZE_PER_CHANGED, SIZE_PER_CHANGED, Decomposition
from qpkit.backends.smo.progress import ProgressBar
from qpkit.backends.smo.standard_form import (
    FEASIBLE,
    StandardForm,
    compute_multipliers,
    restore_feasibility,
    unscale_point,
)
from qpkit.backends.smo.working_set import ActiveVariables, activate_all_variables
from qpkit.hessians.base import Hessian
from qpkit.hessians.running import RunningProduct
from qpkit.hessians.view import scale_hessian
from qpkit.linalg.types import Floats, Indices
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.residuals import Point
from qpkit.optimality.settings import Settings
from qpkit.optimality.verification import compute_max_product_error, measure_point
from qpkit.problem import QP
from qpkit.runtime import clock
from qpkit.solution import Farkas, Status

DUAL_TOL_FACTOR = 0.99  # of `dual_tol`; the rest covers the rounding error of verification

_DUAL_TOL_ONLY_PASSES = 3  # later passes add `tol` and `rtol`, in case `dual_tol` is below the rounding error
_DUAL_TOL_ONLY_CHUNK_PASSES = 6  # more, since a pass over a chunk can create violators outside it
_TARGET_EXCESS = 0.5  # leaves a margin for verification, as long as passes still make progress

# A chunk is solved to this fraction of the violation, since the next chunk changes its minimiser.
_CHUNK_TOLERANCE = 0.03
_TRIAL_STEPS_PER_VARIABLE = 4  # limits the first chunk, whose result may be discarded
_MAX_CHUNK_PASSES = 50  # several times what it takes to include every variable; later passes detect stalls

# A pass has stalled unless it reduces the violation by this factor, or the objective by more than rounding.
_MIN_VIOLATION_REDUCTION = 0.5
_OBJECTIVE_ROUNDING = 1e-13
_MAX_STALLED_PASSES = 6

# The dual tolerances only estimate the verifier's limits. They start at a fraction of the estimate, and are
# divided by a number in this range whenever they are met but the verifier's test fails.
_INITIAL_TOLERANCE_FACTOR = 0.5
_MIN_TIGHTENING = 4.0
_MAX_TIGHTENING = 1e3
# The estimate follows the scale of the dual residual in docs/tolerances.md. Relative to the gradient's norm,
# that lies between these limits, and terms that cancel count with this weight.
_MIN_RELATIVE_SCALE = 1e-6
_MAX_RELATIVE_SCALE = 1e4
_CANCELLATION_WEIGHT = 1e-5


class _StallCounter:
    """Counts the consecutive passes that improve neither the violation nor the objective."""

    def __init__(self) -> None:
        self.count = 0
        self._min_violation = math.inf
        self._min_objective = math.inf

    def update(self, violation: float, objective: float) -> None:
        violation = violation if violation > 0 else math.inf
        improved = (
            violation < _MIN_VIOLATION_REDUCTION * self._min_violation
            or objective < self._min_objective - _OBJECTIVE_ROUNDING * abs(objective)
        )
        self._min_violation = min(self._min_violation, violation)
        self._min_objective = min(self._min_objective, objective)
        self.count = 0 if improved else self.count + 1


class OuterLoop:
    """One solve. `x` is in the standard form; `original_x`, `gradient` and `dual_tolerance` are not."""

    def __init__(self, qp: QP, form: StandardForm, settings: Settings) -> None:
        self.qp = qp
        self.hessian = qp.hessian
        self.linear = qp.linear
        self.form = form
        self.settings = settings
        self.product = RunningProduct(self.hessian)
        start = None if settings.start is None else settings.start.x
        self.x = np.zeros(qp.n) if start is None else start * form.scale
        self.original_x = np.empty(qp.n)
        self.gradient = self.linear.g
        self.dual_tolerance = np.full(qp.n, DUAL_TOL_FACTOR * settings.tolerance.stationarity)
        self.tolerance_factor = _INITIAL_TOLERANCE_FACTOR
        self.stalls = _StallCounter()

    def solve(self) -> Candidate:
        group, residual = restore_feasibility(self.form, self.x)
        if group != FEASIBLE:
            mu = np.eye(1, len(self.form.rhs), group)[0] * math.copysign(1.0, residual)
            return Candidate(Status.infeasible, certificate=Farkas(None, mu, None, None))  # type: ignore[arg-type]
        hessian = scale_hessian(self.hessian, 1 / self.form.scale)
        group_count = len(self.form.rhs) + 1
        progress_bar = ProgressBar() if self.settings.verbose else None
        status = None
        try:
            decomposition = Decomposition(
                hessian,
                self._get_rough_hessian,
                self.x,
                group_count,
                self.settings,
                self._compute_negative_gradient,
                progress_bar,
            )
            status = self._run_passes(decomposition)
        finally:
            if progress_bar:
                progress_bar.close(status == Status.optimal)
        ray = decomposition.ray
        candidate = self._build_candidate(status) if ray is None else self._build_unbounded_candidate(ray)
        candidate.iterations = decomposition.step_count
        return candidate

    def _get_rough_hessian(self) -> Hessian | None:
        rough_hessian = self.product.rough_hessian
        return rough_hessian and scale_hessian(rough_hessian, 1 / self.form.scale)

    def _run_passes(self, decomposition: Decomposition) -> Status:
        has_dual_tol = self.settings.tolerance.stationarity > 0
        uses_chunks = (
            has_dual_tol and should_use_chunks(self.hessian) and self._run_chunk_passes(decomposition)
        )
        dual_tol_only_passes = _DUAL_TOL_ONLY_CHUNK_PASSES if uses_chunks else _DUAL_TOL_ONLY_PASSES
        pass_count = 0
        while decomposition.ray is None:
            dual_tol_only = has_dual_tol and pass_count < dual_tol_only_passes
            active = self._reconstruct_gradient(dual_tol_only)
            selection = decomposition.select_working_set(active)
            violation = selection.violation
            if dual_tol_only and violation <= 0:
                return Status.optimal
            if pass_count and (status := self._check_termination(decomposition, violation, dual_tol_only)):
                return status
            if uses_chunks and dual_tol_only and (chunk := select_chunk(active, decomposition.statistics)):
                active = chunk.variables
                selection = decomposition.select_working_set(active)
            decomposition.run_pass(active, selection)
            needs_polish = self.stalls.count or not has_dual_tol
            if needs_polish and decomposition.ray is None and not decomposition.is_limit_reached():
                self._polish_point(decomposition, dual_tol_only)
            if pass_count:
                restore_feasibility(self.form, self.x)  # long steps leave rounding errors in the equalities
            pass_count += 1
        return Status.unbounded

    def _run_chunk_passes(self, decomposition: Decomposition) -> bool:
        """Approach the minimiser by passes over chunks, each followed by a float32 gradient.

        Return False, with x unchanged, if the first chunk shows that they do not suit the problem.
        """
        decomposition.size_per_changed = CHUNK_SIZE_PER_CHANGED
        initial_x = self.x.copy()
        max_error = np.full(len(self.x), np.inf)
        if is_warm := self.settings.start is not None:
            max_error[self.x != 0] = 0.0  # these variables will need float64 gradients in the end
        for pass_count in range(_MAX_CHUNK_PASSES):
            if (
                not decomposition.rough_hessian
                or decomposition.ray is not None
                or decomposition.is_limit_reached()
            ):
                break
            follows_first_chunk = pass_count == 1 and not is_warm
            if follows_first_chunk and should_abandon_chunks(self.form, self.x, decomposition.step_count):
                decomposition.size_per_changed = SIZE_PER_CHANGED
                self.x[:] = initial_x
                return False
            unscale_point(self.form, self.linear, self.x, self.original_x)
            gradient = self.product.estimate(self.original_x, max_error) + self.linear.g
            max_error[:] = np.inf
            active = activate_all_variables(self.form, self.x, gradient, self.dual_tolerance)
            selection = decomposition.select_working_set(active)
            if not 0 < selection.violation < math.inf:
                break
            if (chunk := select_chunk(active, decomposition.statistics)) is None:
                decomposition.run_pass(active, selection)
                break
            target_violation = _CHUNK_TOLERANCE * selection.violation
            is_final = chunk.is_final or target_violation < self.settings.tolerance.stationarity
            selection = decomposition.select_working_set(chunk.variables)
            target_violation = 0.0 if is_final else _CHUNK_TOLERANCE * selection.violation
            is_trial = pass_count == 0 and not is_final
            max_steps = _TRIAL_STEPS_PER_VARIABLE * len(chunk.variables.x) if is_trial else math.inf
            decomposition.run_pass(chunk.variables, selection, target_violation, max_steps)
            if is_final:
                break
        return True

    def _check_termination(
        self, decomposition: Decomposition, violation: float, dual_tol_only: bool
    ) -> Status | None:
        """Return the status to stop with, or None after preparing the tolerances for another pass."""
        excess = math.inf if dual_tol_only else self._compute_excess()
        if excess <= (1.0 if violation <= 0 or self.stalls.count else _TARGET_EXCESS):
            return Status.optimal
        if decomposition.is_limit_reached():
            return Status.time_limit if clock.get_time() >= self.settings.deadline else Status.max_iter
        if violation <= 0:
            self.tolerance_factor /= min(max(excess / _TARGET_EXCESS, _MIN_TIGHTENING), _MAX_TIGHTENING)
        self.stalls.update(violation, 0.5 * float((self.original_x * (self.gradient + self.linear.g)).sum()))
        if self.stalls.count > _MAX_STALLED_PASSES or not violation < math.inf:
            return Status.inaccurate
        return None

    def _polish_point(self, decomposition: Decomposition, dual_tol_only: bool) -> None:
        """Take Newton steps on all free variables, if their cost is acceptable."""
        free_count = int(np.count_nonzero((self.form.lower < self.x) & (self.x < self.form.upper)))
        if budget := decomposition.schedule.compute_polish_budget(decomposition.cost, free_count):
            active = self._reconstruct_gradient(dual_tol_only)
            decomposition.take_newton_steps(active, budget, is_gradient_exact=True)

    def _reconstruct_gradient(self, dual_tol_only: bool) -> ActiveVariables:
        """Compute the float64 gradient at x, and return all variables as active."""
        unscale_point(self.form, self.linear, self.x, self.original_x)
        if dual_tol_only and self.hessian.allows_estimates and self.x.any():
            self._estimate_gradient()
        else:
            self.gradient = self.product.evaluate(self.original_x) + self.linear.g
        if not dual_tol_only:
            self.dual_tolerance = self._estimate_dual_tolerance()
        return activate_all_variables(self.form, self.x, self.gradient, self.dual_tolerance)

    def _estimate_gradient(self) -> None:
        """Compute the gradient, in float64 except where verification accepts the error of an estimate."""
        x, linear = self.original_x, self.linear
        # Without a free variable, those at zero determine an equality's multiplier, which must be accurate.
        free_counts = np.r_[0, ((linear.lb < x) & (x < linear.ub))[self.form.order].cumsum()]
        can_estimate = np.diff(free_counts[self.form.group_starts[:-1]]).all()
        max_error: Floats | float = np.where((x == 0) & can_estimate, np.inf, 0.0)
        while True:
            self.gradient = self.product.estimate(x, max_error) + linear.g
            point = Point(x, *compute_multipliers(self.form, self.x, self.gradient, self.dual_tolerance))
            max_error = compute_max_product_error(self.qp, point)
            if (self.product.error <= max_error).all():
                return

    def _compute_negative_gradient(self, indices: Indices) -> Floats:
        """Return the float64 negative gradient of the variables `indices`, in the standard form."""
        original_x = np.empty(len(self.x))
        unscale_point(self.form, self.linear, self.x, original_x)
        return (
            -(self.product.evaluate(original_x, indices) + self.linear.g[indices]) / self.form.scale[indices]
        )

    def _estimate_dual_tolerance(self) -> Floats:
        """Estimate the verifier's limit on each dual residual. `_compute_excess` detects an overestimate."""
        absolute, relative, dual_tol = self.settings.tolerance
        costs = np.abs(self.linear.g)
        absolute_sum = costs + self.hessian.magnitude(self.original_x)
        norm = max(costs.max(), np.abs(self.gradient - self.linear.g).max())
        scale = np.maximum(
            np.clip(absolute_sum, _MIN_RELATIVE_SCALE * norm, norm),
            np.minimum(_CANCELLATION_WEIGHT * absolute_sum, _MAX_RELATIVE_SCALE * norm),
        )
        return DUAL_TOL_FACTOR * dual_tol + self.tolerance_factor * (absolute + relative * scale)

    def _compute_excess(self) -> float:
        x = self.original_x.copy()
        point = Point(x, *compute_multipliers(self.form, self.x, self.gradient, self.dual_tolerance))
        return measure_point(self.qp, point, self.settings.tolerance, self.product.evaluate(x)).excess

    def _build_candidate(self, status: Status) -> Candidate:
        mu, lam_lb, lam_ub = compute_multipliers(self.form, self.x, self.gradient, self.dual_tolerance)
        return Candidate(status, self.original_x, None, mu, lam_lb, lam_ub, product=self.product)

    def _build_unbounded_candidate(self, ray: Floats) -> Candidate:
        """Pair `ray` with a new feasible point, because x may be too large to satisfy the equalities."""
        self.x[:] = 0.0
        restore_feasibility(self.form, self.x)
        unscale_point(self.form, self.linear, self.x, self.original_x)
        return Candidate(Status.unbounded, self.original_x, certificate=ray / self.form.scale)
