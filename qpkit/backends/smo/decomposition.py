"""The decomposition method with shrinking of Joachims (1999), "Making large-scale SVM learning practical".

An iteration selects a working set, solves its subproblem, and updates the gradient of the active variables.
A pass repeats that until they are optimal. Costs are estimated processor cycles, as in `newton_schedule`.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from qpkit.backends.smo.newton_schedule import NewtonSchedule
from qpkit.backends.smo.progress import ProgressBar
from qpkit.backends.smo.subproblem import (
    FULL_PROBLEM_TOLERANCE,
    Subproblem,
    SubproblemResult,
    allocate_subproblem,
    solve_subproblem,
)
from qpkit.backends.smo.working_set import (
    ActiveVariables,
    Selection,
    allocate_group_statistics,
    select_working_set,
)
from qpkit.hessians.base import Hessian, scatter_vector
from qpkit.jit.simd import AVX512
from qpkit.linalg.types import Floats, Indices
from qpkit.optimality.settings import Settings
from qpkit.runtime import clock, threads

# The size of a working set.
_PADDING = 64  # a multiple of every SIMD width
_MIN_SIZE = 192  # below this, the Python calls of an iteration cost more than its arithmetic
_MAX_SIZE = 1472  # the block of the Hessian then takes 18 MB
_PRODUCT_COST_RATIO = 6  # of a gradient update, with active x changed entries, to the block, with size²
SIZE_PER_CHANGED = 2.5  # leaves space for new variables beside those that keep changing
CHUNK_SIZE_PER_CHANGED = 1.3  # a chunk's gradient updates are inexpensive, so more iterations cost little
_INITIAL_CHANGED_COUNT = 100.0  # the start of the moving average of variables changed in an iteration
# One working set takes all active variables if they are this few, or within this ratio of its size.
_MAX_UNDIVIDED_COUNT = 768
_MAX_UNDIVIDED_RATIO = 1.4

# The accuracy of a subproblem, relative to the violation, and its step limit.
_SUBPROBLEM_TOLERANCE = 0.1  # more accuracy is wasted, since the next working set changes the gradient
_FULL_PROBLEM_TOLERANCE_FLOAT32 = 1e-4  # half of the available digits
_STEPS_PER_VARIABLE = 10
_FULL_PROBLEM_STEPS_PER_VARIABLE = 30
_MIN_STEP_LIMIT_SIZE = 100  # smaller subproblems get the step limit of this size, to amortise the calls

_TOLERANCE_FACTOR = 0.85  # of the dual tolerances; the rest covers the gradient's accumulated rounding error
_SHRINKING_INTERVAL = 2  # iterations
_MAX_KEPT_FRACTION = 0.85  # shrinking copies the active variables, which pays only if fewer remain

# The use of `Hessian.rough()`.
_MIN_FLOAT32_COUNT = 192  # fewer variables do not repay its construction
_MAX_FLOAT32_SCALE = (
    1e12  # the diagonal must be within this factor of 1, or products may leave float32's range
)
_FLOAT32_ROUNDING = 5e-8  # the unit roundoff, approximately
_FLOAT64_ROUNDING = 1e-16
_MAX_FLOAT32_ERROR = 0.1  # of the violation; with a larger error, later passes use float64

_STEP_COST_FACTOR = 1.0 if AVX512 else 2.5  # an SMO step is limited by the width of the vectors

# The default `max_iter`. The minimum is LIBSVM's.
_MIN_DEFAULT_STEPS = 10**7
_DEFAULT_STEPS_PER_VARIABLE = 5000


def _choose_working_set_size(active_count: int, changed_count: float, size_per_changed: float) -> int:
    """Return the largest size whose block is inexpensive beside the gradient update, less one for padding."""
    balanced_size = math.sqrt(active_count * changed_count / _PRODUCT_COST_RATIO + _MIN_SIZE**2)
    size = max(balanced_size, size_per_changed * changed_count)
    multiple = int(size) // _PADDING | 1  # an even multiple maps the rows to the same cache sets
    if active_count < max(_MAX_UNDIVIDED_RATIO * size, _MAX_UNDIVIDED_COUNT):
        multiple = active_count // _PADDING + 1
    return min(multiple * _PADDING, _MAX_SIZE) - 1


def fits_float32(max_diagonal: float) -> bool:
    """Return whether iterations on a Hessian with this largest diagonal entry stay in float32's range."""
    return 1 / _MAX_FLOAT32_SCALE < max_diagonal < _MAX_FLOAT32_SCALE


def _compute_padded_size(size: int) -> int:
    """Return the smallest multiple of `_PADDING` above `size`, which leaves a row for the dummy variable."""
    return (size // _PADDING + 1) * _PADDING


def _estimate_iteration_cost(size: int, step_count: int) -> float:
    """Return the cost of the Python calls, the block of the Hessian and the SMO steps."""
    return 1.5e5 + size**2 + step_count * _STEP_COST_FACTOR * (200 + 0.6 * size)


def _estimate_update_cost(active_count: int, changed_count: int) -> float:
    """Return the cost of the gradient update and the next selection."""
    return active_count * (0.6 * changed_count + 30)


def _compute_pass_cost_limit(cost: float, n: int) -> float:
    """Return the total cost at which a pass ends, so that variables shrunk in error are tested again.

    The limit grows geometrically, and allows many times the cost of the gradient reconstruction.
    """
    return 1.5 * cost + 1e7 + 100 * n**2


class Decomposition:
    """Minimises over `x`, which is in the standard form, in place.

    `get_rough_hessian()` stands for `hessian.rough()`.
    `compute_negative_gradient(indices)` must return that part of the negative gradient at x, in float64.
    """

    def __init__(
        self,
        hessian: Hessian,
        get_rough_hessian: Callable[[], Hessian | None],
        x: Floats,
        group_count: int,
        settings: Settings,
        compute_negative_gradient: Callable[[Indices], Floats],
        progress_bar: ProgressBar | None,
    ) -> None:
        n = len(x)
        self.step_count = 0
        self.cost = 0.0
        self.ray: Floats | None = None
        self.size_per_changed = SIZE_PER_CHANGED
        self.schedule = NewtonSchedule()
        self._hessian = hessian
        self._x = x
        self._compute_negative_gradient = compute_negative_gradient
        self._progress_bar = progress_bar
        self._max_diagonal = float(np.abs(hessian.diagonal()).max()) if n >= _MIN_FLOAT32_COUNT else 0.0
        self.rough_hessian = get_rough_hessian() if fits_float32(self._max_diagonal) else None
        self._deadline = settings.deadline
        default_max_steps = max(_MIN_DEFAULT_STEPS, _DEFAULT_STEPS_PER_VARIABLE * n)
        self._max_steps = default_max_steps if settings.max_iter is None else settings.max_iter
        self._squared_change = 0.0  # summed over the iterations since the gradient was exact
        self._capacity = min(_MAX_SIZE, _compute_padded_size(n))
        self.statistics = allocate_group_statistics(group_count)
        self._working_set = np.empty(self._capacity, np.int64)
        self._changed_indices = np.empty(self._capacity, np.int64)
        self._changes = np.empty(self._capacity)
        self._subproblem: Subproblem | None = None

    def is_limit_reached(self, extra_steps: int = 0) -> bool:
        """Check for Ctrl-C, and return whether `max_iter` or the time limit has been reached."""
        threads.check_interrupt()
        return self.step_count + extra_steps >= self._max_steps or clock.get_time() >= self._deadline

    def select_working_set(
        self,
        active: ActiveVariables,
        tolerance_factor: float = 1.0,
        changed_count: float = _INITIAL_CHANGED_COUNT,
    ) -> Selection:
        """Measure the violation of `active`, and store the next working set."""
        working_set = self._working_set[
            : _choose_working_set_size(len(active.x), changed_count, self.size_per_changed)
        ]
        return Selection(*select_working_set(active, tolerance_factor, self.statistics, working_set))

    def run_pass(
        self,
        active: ActiveVariables,
        selection: Selection,
        target_violation: float = 0.0,
        max_steps: float = math.inf,
    ) -> None:
        """Iterate from the latest `selection` until `active` is optimal or needs an exact gradient.

        It ends earlier at a positive `target_violation`, or with the iteration that exceeds `max_steps`.
        """
        tolerance = 2 * float(active.dual_tolerance.min())  # that of a pair
        initial_x = self._x.copy() if self.rough_hessian else None
        self._run_iterations(active, selection, tolerance, target_violation, self.step_count + max_steps)
        if initial_x is None:
            return
        initial_violation = max(selection.violation, 0) + tolerance + sys.float_info.min
        relative_error = self._estimate_gradient_error() / initial_violation
        if relative_error > _MAX_FLOAT32_ERROR:
            self.rough_hessian = None
        if relative_error > 1:  # the steps followed rounding error, and may have increased the objective
            self._x[:] = initial_x

    def _estimate_gradient_error(self) -> float:
        """Return the rounding error that updates have added since the gradient was exact."""
        rounding = _FLOAT32_ROUNDING if self.rough_hessian else _FLOAT64_ROUNDING
        return rounding * self._max_diagonal * math.sqrt(self._squared_change)

    def _run_iterations(
        self,
        active: ActiveVariables,
        selection: Selection,
        tolerance: float,
        target_violation: float,
        step_limit: float,
    ) -> None:
        violation, violator_count, size = selection
        self._squared_change = 0.0
        mean_changed_count = _INITIAL_CHANGED_COUNT
        iteration_count = 0
        cost_limit = _compute_pass_cost_limit(self.cost, len(self._x))
        while (
            size
            and violation > target_violation
            and self.cost < cost_limit
            and self.step_count < step_limit
            and self._estimate_gradient_error() <= violation + tolerance
            and not self.is_limit_reached()
        ):
            if self._progress_bar:
                self._progress_bar.update(violation, tolerance, len(active.x))
            result = self._solve_subproblem(active, self._working_set[:size], violation)
            iteration_count += 1
            if result.ray_up >= 0:
                self._handle_unbounded_pair(active.indices[self._working_set[:size]], result)
                return
            if not result.changed_count or (result.converged and size == len(active.x)):
                return
            if (
                iteration_count % _SHRINKING_INTERVAL == 0
                and violator_count < _MAX_KEPT_FRACTION * len(active.x)
                and len(active.x) > _MIN_SIZE
            ):
                active = active.take_subset((active.priority | active.retained).nonzero()[0])
            self._update_gradient(active, result.changed_count)
            if budget := self.schedule.compute_budget(
                self.cost, violation, tolerance + target_violation, active, self._x
            ):
                self.take_newton_steps(active, budget)
                if self.ray is not None:
                    return
            mean_changed_count = 0.5 * (mean_changed_count + result.changed_count)
            selection = self.select_working_set(active, _TOLERANCE_FACTOR, mean_changed_count)
            violation, violator_count, size = selection

    def _compute_padded_block(self, indices: Indices) -> Any:
        """Return the Hessian's block for `indices`, padded by repeating the first index."""
        padded = np.empty(_compute_padded_size(len(indices)), np.int64)
        padded[: len(indices)] = indices
        padded[len(indices) :] = indices[0]
        K = (self.rough_hessian or self._hessian).block(padded, padded)
        is_float32 = self.rough_hessian and K.dtype == np.float32
        K = np.ascontiguousarray(K, np.float32 if is_float32 else np.float64)
        if K.shape != (len(padded),) * 2:
            raise ValueError(f"G.block returned the shape {K.shape}, not {(len(padded),) * 2}")
        return K

    def _solve_subproblem(
        self, active: ActiveVariables, working_set: Indices, violation: float
    ) -> SubproblemResult:
        K = self._compute_padded_block(active.indices[working_set])
        if self._subproblem is None or self._subproblem.negative_gradient.dtype != K.dtype:
            self._subproblem = allocate_subproblem(self._capacity, K.dtype)
        if len(working_set) < len(active.x):
            tolerance = _SUBPROBLEM_TOLERANCE
            steps_per_variable = _STEPS_PER_VARIABLE
        else:
            tolerance = _FULL_PROBLEM_TOLERANCE_FLOAT32 if self.rough_hessian else FULL_PROBLEM_TOLERANCE
            steps_per_variable = _FULL_PROBLEM_STEPS_PER_VARIABLE
        max_steps = steps_per_variable * max(len(K), _MIN_STEP_LIMIT_SIZE)
        result = solve_subproblem(
            active,
            working_set,
            self.statistics,
            K,
            self._subproblem,
            violation,
            tolerance,
            min(max_steps, self._max_steps - self.step_count),
            self._x,
            self._changed_indices,
            self._changes,
        )
        self.step_count += result.step_count
        self.cost += _estimate_iteration_cost(len(K), result.step_count)
        self.schedule.smo_decrease += result.objective_decrease
        self._squared_change += result.squared_change
        return result

    def _update_gradient(self, active: ActiveVariables, changed_count: int) -> None:
        changes, columns = self._changes[:changed_count], self._changed_indices[:changed_count]
        product = (self.rough_hessian or self._hessian).product(changes, columns, active.indices)
        np.subtract(active.negative_gradient, product, out=active.negative_gradient)
        self.cost += _estimate_update_cost(len(active.x), changed_count)

    def _handle_unbounded_pair(self, indices: Indices, result: SubproblemResult) -> None:
        """Record the ray. In float32, which may round curvature to zero, switch to float64 instead."""
        if self.rough_hessian:
            self.rough_hessian = None
            return
        self.ray = np.zeros(len(self._x))
        for position, sign in ((result.ray_up, 1.0), (result.ray_low, -1.0)):
            if position < len(indices):  # otherwise it is the dummy variable
                self.ray[indices[position]] = sign

    def take_newton_steps(
        self, active: ActiveVariables, budget: float, is_gradient_exact: bool = False
    ) -> None:
        """Minimise over the free variables of `active`, at a cost of about `budget` at most."""
        from qpkit.backends.smo.newton import minimise_free_variables  # most solves need not import SciPy

        positions = active.get_free_mask().nonzero()[0]
        if self.rough_hessian and not is_gradient_exact:
            active.negative_gradient[positions] = self._compute_negative_gradient(active.indices[positions])
        free = active.take_subset(positions)
        with threads.limit_blas_to_one_thread():
            result = minimise_free_variables(self._hessian, free, budget, self.is_limit_reached)
        self._x[free.indices] = active.x[positions] = result.x
        active.negative_gradient[:] -= self._hessian.product(result.x - free.x, free.indices, active.indices)
        if result.ray is not None:
            self.ray = scatter_vector(result.ray, free.indices, len(self._x))
        self.step_count += result.step_count
        self.schedule.record_newton_steps(self.cost, result.objective_decrease)
