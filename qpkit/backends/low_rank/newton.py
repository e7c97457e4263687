"""The proximal point method on x, with each subproblem's dual solved by a semismooth Newton method on v.

See Rockafellar (1976), "Monotone operators and the proximal point algorithm", and Qi and Sun (1993), "A
nonsmooth version of Newton's method".

The proximal term raises each variable's curvature to metric / penalty, unless D is already larger. For a
fixed v the variables then separate, and the dual is a differentiable, piecewise quadratic function of v. The
penalty increases with each iteration. Variables that are strongly active at a bound are shrunk.
"""

import math
import sys

import numpy as np

from qpkit.backends.low_rank.monitor import MIN_REDUCTION, Monitor
from qpkit.backends.low_rank.newton_steps import (
    ProximalSubproblem,
    apply_step,
    fill_margins,
    measure_proximal_term,
    search_line,
)
from qpkit.backends.low_rank.newton_system import NewtonSystem
from qpkit.backends.low_rank.saddle_form import (
    SaddleForm,
    build_saddle_form,
    compress_factor,
    estimate_median,
)
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.selection import compute_squared_row_norms, multiply_selected
from qpkit.linalg.types import Floats, Indices
from qpkit.solution import Status

# The initial penalty. From a cold start, a penalty that is too large causes many short Newton steps.
_MAX_INITIAL_PENALTY = 1e3
_COLD_STEP_FRACTION = 0.3  # of the distance between its bounds, that a variable may move at first
_WARM_STEP_FRACTION = 0.1  # of the largest x, that a warm start's most violating variable should move
_MAX_INITIAL_INFEASIBILITY = 100.0  # of the first step, as a multiple of the inequalities' right-hand sides
_MIN_RELATIVE_VIOLATION = 1e-5  # of the costs; keeps the penalty finite at a nearly optimal start

_PENALTY_GROWTH = 3.0  # small enough that each solution is a good start for the next subproblem
_FAST_PENALTY_GROWTH = 30.0  # after a subproblem that took at most `_FAST_STEP_COUNT` steps
_FAST_STEP_COUNT = 2

# When a subproblem is solved.
_INEXACTNESS = 0.05  # the Newton decrement over the proximal term: Rockafellar's relative error criterion
_MISMATCH_WEIGHT = 0.01  # of |w - F'x|² in the error, which the decrement of an inexact step can understate
_DUAL_TARGET_FRACTION = 0.5  # of the target, for w - F'x; the proximal term's gradient needs the rest
_PRIMAL_TARGET_FRACTION = 0.2  # of the target, so that the constraints do not cause a failed check

_MAX_STEPS = 50  # a subproblem that needs more is usually infeasible, or limited by rounding
_MAX_FAILURES = 8  # such subproblems, without a reduction in the violation between them
_MAX_ITERATIONS = 100  # the penalty has then grown far beyond the precision of float64
_SLOW_REDUCTION = 0.3  # a violation above this fraction of the last one is not converging superlinearly
_MAX_SHRUNK_VIOLATION = 2.0  # times that of the active variables; beyond it the iteration is repeated

# A ray is tested once the steps are long, and their curvature is negligible beside their linear term.
_MIN_RAY_PENALTY = 1e6
_MAX_RAY_CURVATURE = 1e-9


def run_proximal_newton(monitor: Monitor, x: Floats, z: Floats, is_warm: bool) -> tuple[Floats, Floats]:
    """Iterate from x and the multipliers z until `monitor` ends the solve. Return their last values."""
    hessian = monitor.qp.hessian
    assert isinstance(hessian, LowRank)
    form = build_saddle_form(hessian, compress_factor(hessian.factor, monitor.is_running), monitor.qp.linear)
    method = _ProximalNewton(form, monitor, form.append_slacks(x), z, is_warm)
    method.run()
    return method.compute_point()


class _ProximalNewton:
    """The iterate (`x`, `v`), with `costs` = g + Ev and `gradient` = (w - F'x, Mx - h)."""

    def __init__(self, form: SaddleForm, monitor: Monitor, x: Floats, z: Floats, is_warm: bool) -> None:
        self.form = form
        self.monitor = monitor
        self.rank = form.rank
        self.system = NewtonSystem(form, monitor.is_running)
        self.x = x
        self.v = np.concatenate((form.compute_coupling_terms(x)[: self.rank] * is_warm, z / form.row_scale))
        self.costs = form.compute_costs(self.v)
        self.gradient = self._compute_gradient()
        row_norms = np.sqrt(compute_squared_row_norms(monitor.qp.rows)) if len(z) else z
        self.row_norms = row_norms * form.row_scale
        self.all_indices = np.arange(len(x))
        terms = form.separable
        # The typical distance between a variable's bounds, times its metric.
        self.box_width = estimate_median((terms.ub - terms.lb) * terms.metric) or math.inf
        self.penalty = self._choose_initial_penalty(is_warm)
        self.previous_violation = math.inf
        self.failure_count = 0
        self.min_failed_violation = math.inf

    def compute_point(self) -> tuple[Floats, Floats]:
        """Return x and the multipliers in the original units. An inactive inequality's multiplier is zero."""
        n = self.monitor.qp.n
        z = self.v[self.rank :] * self.form.row_scale
        is_active = self.x[n:] <= self.form.separable.lb[n:]
        z[: len(is_active)] = np.maximum(z[: len(is_active)], 0.0) * is_active
        return self.x[:n], z

    def run(self) -> None:
        """Iterate until the monitor ends the solve."""
        active = self.all_indices
        for _ in range(_MAX_ITERATIONS):
            if not self.monitor.begin_iteration():
                break
            active = self._run_iteration(active)
        self.monitor.mark_stalled()

    def _run_iteration(self, active: Indices) -> Indices:
        """Solve the proximal subproblem in the variables `active`. Return the next active variables."""
        subproblem = self._build_subproblem(active)
        v, gradient = self.v.copy(), self.gradient.copy()
        target = self.monitor.compute_dual_target(v[: self.rank], is_direct=self.system.is_direct)
        step_count, converged = self._solve_subproblem(subproblem, v, gradient, target)
        x = self.x.copy()
        x[active] = subproblem.x
        costs = self.form.compute_costs(v)
        margins = self._compute_margins(costs, x)
        violation = max(-margins.min(), 0.0)
        self.monitor.log_iteration("newton", violation, len(active), step_count)
        rms_cost_change = _compute_norm(costs - self.costs) / math.sqrt(len(x))
        if not converged:
            self._record_failure(v, violation)
        if not (math.isfinite(violation + rms_cost_change) and self.monitor.is_running()):
            self.monitor.mark_stalled()
            return active
        if violation > _MAX_SHRUNK_VIOLATION * max(-margins[active].min(initial=0.0), target):
            return self._unshrink_variables(active, v, costs, margins < 0.0, rms_cost_change)
        self._check_unboundedness(x, v)
        self.x, self.v, self.costs, self.gradient = x, v, costs, gradient
        self._check_convergence(violation, target)
        if not converged:
            return self.all_indices
        self._increase_penalty(step_count, max(violation, target))
        return np.flatnonzero(margins <= max(rms_cost_change, violation, target))

    def _check_convergence(self, violation: float, target: float) -> None:
        """Check the point if it meets `target`, or if it meets the tolerance and converges slowly."""
        if violation > _SLOW_REDUCTION * self.previous_violation:
            target = self.monitor.compute_dual_target(self.v[: self.rank])
        self.previous_violation = violation
        if violation <= target:
            self.monitor.check_point(*self.compute_point(), violation)
            if self.monitor.is_running():  # the updated gradient may have accumulated rounding error
                self.gradient = self._compute_gradient()

    def _solve_subproblem(
        self, subproblem: ProximalSubproblem, v: Floats, gradient: Floats, target: float
    ) -> tuple[int, bool]:
        """Take Newton steps in place. Return their number, and False if `_MAX_STEPS` did not suffice."""
        coupling, system, rank = self.form.coupling, self.system, self.rank
        cost_change = np.zeros(len(subproblem.x))
        apply_step(coupling, subproblem, cost_change, 0.0, gradient)
        system.set_subproblem(subproblem, self.penalty)
        for step_count in range(1, _MAX_STEPS + 1):
            direction = system.compute_direction(gradient) if len(v) else v
            decrement = -float(gradient @ direction)
            if not (decrement > 0.0 and self.monitor.is_running()):
                return step_count, True
            multiply_selected(coupling, subproblem.indices, direction, cost_change)
            base_curvature = float(direction @ (system.base_diagonal * direction))
            step = search_line(subproblem, cost_change, decrement, base_curvature)
            v += step * direction
            gradient[:rank] += step * direction[:rank]
            breakpoint_count = apply_step(coupling, subproblem, cost_change, step, gradient)
            squared_distance, proximal_gradient = measure_proximal_term(subproblem)
            mismatch = _compute_norm(gradient[:rank])
            error = decrement if system.is_direct else max(decrement, _MISMATCH_WEIGHT * mismatch**2)
            if proximal_gradient > target and error <= _INEXACTNESS * squared_distance:
                return step_count, True
            is_exact = breakpoint_count == 0 and step == 1.0 and system.is_direct
            is_stationary = is_exact or self.monitor.max_row_norm * mismatch <= _DUAL_TARGET_FRACTION * target
            if is_stationary and self._is_feasible(gradient, subproblem.x):
                return step_count, True
        return _MAX_STEPS, False

    def _is_feasible(self, gradient: Floats, x: Floats) -> bool:
        if len(gradient) == self.rank:
            return True
        limits = _PRIMAL_TARGET_FRACTION * self.monitor.compute_primal_target(x) * self.row_norms
        return bool((np.abs(gradient[self.rank :]) <= limits).all())

    def _build_subproblem(self, active: Indices) -> ProximalSubproblem:
        terms = self.form.separable
        vectors = terms.shift, terms.metric, terms.lb, terms.ub, self.x, self.costs
        shift, metric, lb, ub, centre, costs = (
            vectors if active is self.all_indices else (vector[active] for vector in vectors)
        )
        curvature = np.maximum(shift, metric / self.penalty)
        weight = 1.0 / curvature
        unclipped = centre - weight * (costs + shift * centre)
        return ProximalSubproblem(active, unclipped, centre.copy(), lb, ub, weight, curvature - shift, centre)

    def _compute_margins(self, costs: Floats, x: Floats) -> Floats:
        terms = self.form.separable
        margins = np.empty(len(x))
        fill_margins(costs, terms.shift, x, terms.lb, terms.ub, margins)
        return margins

    def _compute_gradient(self) -> Floats:
        gradient = -self.form.compute_coupling_terms(self.x)
        gradient[: self.rank] += self.v[: self.rank]
        return gradient

    def _unshrink_variables(
        self, active: Indices, v: Floats, costs: Floats, is_violated: np.ndarray, margin_limit: float
    ) -> Indices:
        """Search the line towards `v` with all variables. Return `active` and those shrunk in error."""
        subproblem = self._build_subproblem(self.all_indices)
        gradient = self.gradient.copy()
        direction = v - self.v
        cost_change = costs - self.costs
        apply_step(self.form.coupling, subproblem, cost_change, 0.0, gradient)
        if (decrement := -float(gradient @ direction)) > 0.0:
            base_curvature = _compute_norm(direction[: self.rank]) ** 2
            step = min(search_line(subproblem, cost_change, decrement, base_curvature), 1.0)
            self.v += step * direction
            self.costs += step * cost_change
            self.gradient[: self.rank] += step * direction[: self.rank]
        is_needed = is_violated | (self._compute_margins(self.costs, self.x) <= margin_limit)
        is_needed[active] = True
        return np.flatnonzero(is_needed)

    def _choose_initial_penalty(self, is_warm: bool) -> float:
        """Return a penalty whose first step is comparable to the distance from the solution."""
        terms = self.form.separable
        max_cost = float(np.abs(self.costs).max()) or 1.0
        violation = max(-self._compute_margins(self.costs, self.x).min(), _MIN_RELATIVE_VIOLATION * max_cost)
        if len(self.row_norms) and self.x.any():
            row_scales = self.row_norms * _compute_norm(self.x) + sys.float_info.min
            infeasibility = (np.abs(self.gradient[self.rank :]) / row_scales).max()
            violation = max(violation, min(infeasibility, 1.0) * max_cost)
        box_limit = math.inf if terms.shift.all() else _COLD_STEP_FRACTION * self.box_width / violation
        penalty = min(_MAX_INITIAL_PENALTY, box_limit, self._compute_inequality_limit())
        if not is_warm:
            return penalty
        max_scaled_x = float(np.abs(self.x * terms.metric)[: self.monitor.qp.n].max())
        return max(penalty, _WARM_STEP_FRACTION * max_scaled_x / violation)

    def _compute_inequality_limit(self) -> float:
        """Return the penalty whose first step violates the inequalities by `_MAX_INITIAL_INFEASIBILITY`."""
        if not self.monitor.qp.inequalities:
            return math.inf
        terms = self.form.separable
        is_slack = self.all_indices >= self.monitor.qp.n
        unit_step = np.where(is_slack, 0.0, self.costs / terms.metric)
        slack_bounds = np.where(is_slack & (terms.lb > -np.inf), terms.lb, 0.0)
        step_norm = _compute_norm(self.form.compute_coupling_terms(unit_step)[self.rank :])
        rhs_norm = _compute_norm(self.form.compute_coupling_terms(slack_bounds)[self.rank :])
        return _MAX_INITIAL_INFEASIBILITY * rhs_norm / step_norm if rhs_norm and step_norm else math.inf

    def _increase_penalty(self, step_count: int, violation: float) -> None:
        """Increase it faster after an easy subproblem, as long as no step can cross the whole box."""
        box_limit = self.box_width / violation if violation else math.inf
        is_easy = step_count <= _FAST_STEP_COUNT
        fast_penalty = min(_FAST_PENALTY_GROWTH * self.penalty, box_limit) if is_easy else 0.0
        self.penalty = max(_PENALTY_GROWTH * self.penalty, fast_penalty)

    def _record_failure(self, v: Floats, violation: float) -> None:
        """Test an unsolved subproblem's step for a Farkas certificate, and count the failure."""
        if len(self.form.rhs):
            self.monitor.check_farkas((v - self.v)[self.rank :] * self.form.row_scale)
            if self.monitor.suspected_status == Status.inaccurate:
                self.monitor.suspected_status = Status.infeasible
        self.failure_count += 1
        if violation < MIN_REDUCTION * self.min_failed_violation:
            self.failure_count = 0
            self.min_failed_violation = violation
        if self.failure_count >= _MAX_FAILURES:
            self.monitor.mark_stalled()

    def _check_unboundedness(self, x: Floats, v: Floats) -> None:
        """Test the step to `x` for a ray. On an unbounded problem the steps grow while F'x converges."""
        if self.penalty <= _MIN_RAY_PENALTY:
            return
        step = x - self.x
        curvature = _compute_norm((v - self.v)[: self.rank]) ** 2
        terms = self.form.separable
        if curvature < -_MAX_RAY_CURVATURE * self.costs @ step and np.isinf(terms.ub - terms.lb).any():
            self.monitor.suspected_status = Status.unbounded
            self.monitor.check_ray(x, step)


def _compute_norm(vector: Floats) -> float:
    return math.sqrt(vector @ vector)
