"""Coordinate descent with shrinking, on x or, where G is diagonal, on the constraints' multipliers.

The method is LIBLINEAR's: Hsieh, Chang, Lin, Keerthi and Sundararajan (2008), "A dual coordinate descent
method for large-scale linear SVM". Costs are counted in matrix entries visited.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy import linalg

from qpkit.backends.low_rank import descent_sweeps as sweeps
from qpkit.backends.low_rank.extrapolation import extrapolate_coordinates
from qpkit.backends.low_rank.monitor import Monitor
from qpkit.backends.low_rank.saddle_form import SaddleForm
from qpkit.linalg.rows import add_transposed_product
from qpkit.linalg.selection import compute_squared_row_norms
from qpkit.linalg.types import Floats, Rows, as_array

_OVER_RELAXATION = 1.3  # longer steps, as in SOR, need fewer sweeps
_MIN_CURVATURE = 1e-9  # of the metric; gives a variable without curvature a long but finite step
_REDUCTION = 0.1  # of the violation in one iteration, after which the shrunk coordinates are tested again
_TARGET_MARGIN = 3.0  # an iteration that would end within this factor of the target continues to it
_MAX_ITERATION_SWEEPS = 10  # an iteration costs at most so many sweeps of all coordinates
_BUDGET_EXTENSION = 0.5  # of the budget, granted for each `_REDUCTION`, so that a converging run can finish
_SWEEPS_PER_EXTRAPOLATION = 1.5  # so at most every second sweep; one sweep's displacement is too random
_EXTRAPOLATION_COST_PER_COLUMN = 20  # for its passes over dense vectors, which dominate if the matrix is wide
_SWEEP_OVERHEAD = 10_000  # the cost of the Python calls


class CoordinateDescent(ABC):
    """Descent on coordinates that each have a row of `matrix` and a row of `table`."""

    primal: Floats | None = None  # set when the coordinates are multipliers

    def __init__(self, monitor: Monitor, matrix: Rows, table: Floats, v: Floats, multipliers: Floats) -> None:
        self.monitor = monitor
        self.matrix = matrix
        self.cost = 0
        active, prioritised = np.empty((2, len(table)), np.int64)
        self.state = sweeps.SweepState(table, v, multipliers, active, prioritised, np.ones(1, np.uint64))
        self._previous_values = table[:, sweeps.VALUE].copy()
        self._cost_since_extrapolation = 0
        self._is_extrapolation_due = False

    @abstractmethod
    def compute_point(self) -> tuple[Floats, Floats]:
        """Return x and the constraints' multipliers, in the original units."""

    @abstractmethod
    def _compute_target(self) -> float:
        """Return the violation at which to check the point."""

    def run(self, budget: float) -> None:
        """Iterate until the monitor ends the solve or the cost exceeds `budget`, which progress extends."""
        reference_violation = math.inf
        cost_limit = budget
        while self.cost < cost_limit and self.monitor.begin_iteration():
            if (violation := self._run_iteration()) < _REDUCTION * reference_violation:
                reference_violation = violation
                cost_limit = max(cost_limit, self.cost + _BUDGET_EXTENSION * budget)

    def _run_sweep(self, active_count: int) -> tuple[float, int, int]:
        """Call `run_sweep`, at intervals after an extrapolation."""
        if self._is_extrapolation_due:
            extrapolate_coordinates(self.matrix, self.state, active_count, self._previous_values, self.primal)
            self._cost_since_extrapolation = 0
        violation, cost, active_count = sweeps.run_sweep(self.matrix, self.state, active_count, self.primal)
        self._cost_since_extrapolation += cost
        interval = _SWEEPS_PER_EXTRAPOLATION * cost + _EXTRAPOLATION_COST_PER_COLUMN * self.matrix.shape[1]
        self._is_extrapolation_due = self._cost_since_extrapolation > interval
        return violation, cost, active_count

    def _run_iteration(self) -> float:
        """Sweep all coordinates, and then the shrinking active set. Return the first sweep's violation."""
        state = self.state
        n = len(state.active)
        state.active[:] = np.arange(n)
        initial_violation, full_cost, active_count = self._run_sweep(n)
        target = self._compute_target()
        inner_target = _REDUCTION * initial_violation
        if inner_target <= _TARGET_MARGIN * target:
            inner_target = target
        violation = initial_violation
        cost = full_cost
        sweep_count = 1
        while (
            violation > inner_target
            and cost < _MAX_ITERATION_SWEEPS * full_cost
            and self.monitor.is_running()
        ):
            violation, sweep_cost, active_count = self._run_sweep(active_count)
            cost += sweep_cost + _SWEEP_OVERHEAD
            sweep_count += 1
        self.cost += cost + _SWEEP_OVERHEAD
        self.monitor.log_iteration("descent", initial_violation, active_count, sweep_count)
        if violation <= target:
            self.monitor.check_point(*self.compute_point(), target)
        return initial_violation


class VariableDescent(CoordinateDescent):
    """Descent on x, with the equalities in an augmented Lagrangian."""

    def __init__(self, form: SaddleForm, monitor: Monitor, x: Floats, z: Floats) -> None:
        self.form = form
        g, shift, lb, ub, metric = form.separable
        if len(z):
            curvature = compute_squared_row_norms(form.coupling) + shift
        else:
            curvature = monitor.qp.hessian.diagonal()
        curvature = np.where(curvature > 0.0, curvature, _MIN_CURVATURE * metric)
        table = np.empty((len(x), sweeps.COLUMN_COUNT))
        table[:, sweeps.VALUE] = x
        table[:, sweeps.COST] = g
        table[:, sweeps.SHIFT] = shift
        table[:, sweeps.LOWER], table[:, sweeps.UPPER] = lb, ub
        table[:, sweeps.STEP_SIZE] = _OVER_RELAXATION / curvature
        multipliers = z / form.row_scale
        v = form.compute_coupling_terms(x)
        v[form.rank :] += multipliers
        super().__init__(monitor, form.coupling, table, v, multipliers)

    def _compute_target(self) -> float:
        return self.monitor.compute_dual_target(self.state.v[: self.form.rank])

    def compute_point(self) -> tuple[Floats, Floats]:
        """Return the multipliers, and x projected onto the equalities by changing its free variables."""
        _, rows, rhs, _, lb, ub, _ = self.monitor.qp.linear
        x = self.state.table[:, sweeps.VALUE].copy()
        if len(rhs) and np.isfinite(x).all():
            M = as_array(rows)
            weighted = M * np.minimum(np.minimum(x - lb, ub - x), np.abs(x).max())  # by distance to a bound
            x = np.clip(x + linalg.lstsq(weighted @ M.T, rhs - M @ x)[0] @ weighted, lb, ub)
        return x, self.state.multipliers * self.form.row_scale


class MultiplierDescent(CoordinateDescent):
    """Descent on the multipliers (Hildreth's method). They determine x when G is diagonal and definite."""

    primal: Floats

    def __init__(self, monitor: Monitor, z: Floats) -> None:
        g, rows, rhs, inequality_count, lb, ub, _ = monitor.qp.linear
        weight = 1.0 / monitor.qp.hessian.diagonal()
        squared_norms = compute_squared_row_norms(rows)
        squared_norms[squared_norms == 0.0] = 1.0
        table = np.empty((len(z), sweeps.COLUMN_COUNT))
        table[:, sweeps.VALUE] = z
        table[:, sweeps.COST] = -rhs
        table[:, sweeps.SHIFT] = 0.0
        table[:, sweeps.UPPER] = math.inf
        table[:inequality_count, sweeps.LOWER] = 0.0
        table[inequality_count:, sweeps.LOWER] = -math.inf
        table[:, sweeps.STEP_SIZE] = 1.0 / (squared_norms * weight.max())
        table[:, sweeps.SCALE] = 1.0 / np.sqrt(squared_norms)
        negative_costs = -g
        add_transposed_product(rows, z, negative_costs)
        self.primal = np.column_stack((weight * negative_costs, weight, lb, ub))
        super().__init__(monitor, rows, table, np.empty(0), np.empty(0))

    def _compute_x(self) -> Floats:
        return np.clip(self.primal[:, sweeps.UNCLIPPED], self.primal[:, sweeps.LB], self.primal[:, sweeps.UB])

    def _compute_target(self) -> float:
        return self.monitor.compute_primal_target(self._compute_x())

    def compute_point(self) -> tuple[Floats, Floats]:
        return self._compute_x(), self.state.table[:, sweeps.VALUE].copy()
