"""Working set selection, after Joachims (1999), "Making large-scale SVM learning practical".

In the notation of LIBSVM, I_up holds the variables that can increase and I_low those that can decrease.
A group is optimal when the maximum of the negative gradient over I_up does not exceed its minimum over I_low,
up to the dual tolerances. The violation is the largest such difference in any group. A working set takes the
most violating variables of I_up and of I_low in equal numbers, found by a counting sort.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from qpkit.backends.smo.standard_form import StandardForm
from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.types import Floats, Indices

# Priorities in each direction: a power of two, fine enough to order violations and small enough to scan.
_PRIORITY_COUNT = 512


class ActiveVariables(NamedTuple):
    """Copies of the variables that shrinking has not removed, in the standard form and sorted by group."""

    indices: Indices  # into the whole problem
    group_starts: Indices
    x: Floats
    lower: Floats
    upper: Floats
    negative_gradient: Floats
    dual_tolerance: Floats
    retained: Any  # whether the variable stays in the next working set
    priority: Any  # 0 if in no violating pair; below _PRIORITY_COUNT to decrease, above it to increase

    def get_free_mask(self) -> Any:
        """Return whether each variable is strictly between its bounds."""
        return (self.lower < self.x) & (self.x < self.upper)

    def get_max_violating_mask(self) -> Any:
        """Return whether each variable was in the maximal violating pair of the last partial selection."""
        return self.priority % _PRIORITY_COUNT == _PRIORITY_COUNT - 1

    def take_subset(self, positions: Indices) -> ActiveVariables:
        """Return a copy of the variables at the ascending `positions`."""
        group_starts = positions.searchsorted(self.group_starts)
        vectors = (vector[positions] for vector in self[2:])
        return ActiveVariables(self.indices[positions], group_starts, *vectors)


class GroupStatistics(NamedTuple):
    """The extreme negative gradients of each group, and the workspace of the counting sort."""

    max_up: Floats  # LIBSVM's m(alpha), less the tolerance
    min_low: Floats  # LIBSVM's M(alpha), plus the tolerance
    histogram: Indices  # the number of variables of each priority


class Selection(NamedTuple):
    """The result of `select_working_set`."""

    violation: float
    violator_count: int  # the number of variables that are in a violating pair
    working_set_size: int


def allocate_group_statistics(group_count: int) -> GroupStatistics:
    histogram = np.empty(2 * _PRIORITY_COUNT, np.int64)
    return GroupStatistics(np.empty(group_count), np.empty(group_count), histogram)


@compiled(allocates=False)
def _gather_vectors(
    form: StandardForm, x: Floats, gradient: Floats, dual_tolerance: Floats, out: Floats
) -> None:
    for k in range(len(x)):
        j = np.uint64(form.order[k])
        out[0, k] = x[j]
        out[1, k] = form.lower[j]
        out[2, k] = form.upper[j]
        out[3, k] = -gradient[j] / form.scale[j]
        out[4, k] = dual_tolerance[j] / abs(form.scale[j])


def activate_all_variables(
    form: StandardForm, x: Floats, gradient: Floats, dual_tolerance: Floats
) -> ActiveVariables:
    """Return every variable as active. `gradient` and `dual_tolerance` are in the original variables."""
    rows = np.empty((5, len(x)))
    _gather_vectors(form, x, gradient, dual_tolerance, rows)
    retained = np.zeros(len(x), np.uint8)
    priority = np.zeros(len(x), np.uint16)
    return ActiveVariables(
        form.order, form.group_starts, rows[0], rows[1], rows[2], rows[3], rows[4], retained, priority
    )


@subroutine(fastmath={"nnan", "nsz"})  # the reductions vectorise only with these flags
def _find_max_violation(
    active: ActiveVariables, tolerance_factor: float, statistics: GroupStatistics
) -> tuple[float, int]:
    """Fill the extremes in `statistics`. Return the largest violation and its group."""
    violation = -math.inf
    worst_group = 0
    last_group = len(statistics.max_up) - 1
    for group in range(last_group + 1):
        max_up, min_low = (0.0, 0.0) if group == last_group else (-math.inf, math.inf)
        for j in range(np.uint64(active.group_starts[group]), np.uint64(active.group_starts[group + 1])):
            value = active.negative_gradient[j]
            tolerance = tolerance_factor * active.dual_tolerance[j]
            max_up = max(max_up, value - tolerance if active.x[j] < active.upper[j] else -math.inf)
            min_low = min(min_low, value + tolerance if active.x[j] > active.lower[j] else math.inf)
        statistics.max_up[group], statistics.min_low[group] = max_up, min_low
        if max_up - min_low > violation:
            violation = max_up - min_low
            worst_group = group
    return violation, worst_group


@subroutine()
def _prioritise_max_violating_pair(
    active: ActiveVariables, tolerance_factor: float, group: int, statistics: GroupStatistics
) -> None:
    """Give the maximal violating pair the highest priority, which guarantees progress despite ties."""
    max_up, min_low = statistics.max_up[group], statistics.min_low[group]
    for j in range(np.uint64(active.group_starts[group]), np.uint64(active.group_starts[group + 1])):
        value = active.negative_gradient[j]
        tolerance = tolerance_factor * active.dual_tolerance[j]
        if value - tolerance == max_up and active.x[j] < active.upper[j]:
            active.priority[j] = 2 * _PRIORITY_COUNT - 1
            max_up = math.nan  # matches no later variable
        elif value + tolerance == min_low and active.x[j] > active.lower[j]:
            active.priority[j] = _PRIORITY_COUNT - 1
            min_low = math.nan


@subroutine()
def _assign_priorities(
    active: ActiveVariables, tolerance_factor: float, violation: float, statistics: GroupStatistics
) -> int:
    """Set each priority from the variable's most violating pair. Return how many variables have one."""
    violator_count = 0
    for group in range(len(statistics.max_up)):
        max_up, min_low = statistics.max_up[group], statistics.min_low[group]
        for j in range(np.uint64(active.group_starts[group]), np.uint64(active.group_starts[group + 1])):
            value = active.negative_gradient[j]
            tolerance = tolerance_factor * active.dual_tolerance[j]
            up_violation = value + tolerance - min_low if active.x[j] < active.upper[j] else -1.0
            low_violation = max_up - value + tolerance if active.x[j] > active.lower[j] else -1.0
            fraction = max(up_violation, low_violation) / (violation + 2.0 * tolerance)
            priority = np.int32(
                1.0 + (_PRIORITY_COUNT - 3) * fraction if 0.0 <= fraction < 1.0 else _PRIORITY_COUNT - 2.0
            )
            violates = (up_violation >= 0.0) | (low_violation >= 0.0)
            active.priority[j] = (
                priority + _PRIORITY_COUNT * (up_violation > low_violation) if violates else 0
            )
            violator_count += violates
    return violator_count


@subroutine()
def _find_cutoff(histogram: Indices, quota: int) -> tuple[int, int, int]:
    """Return the lowest priority within `quota`, how many of that priority fit, and the total that fit."""
    count = 0
    for priority in range(_PRIORITY_COUNT - 1, 0, -1):
        if count + histogram[priority] >= quota:
            return priority, quota - count, quota
        count += histogram[priority]
    return 1, histogram[1], count


@subroutine()
def _fill_working_set(active: ActiveVariables, histogram: Indices, working_set: Indices) -> int:
    """List the retained and the highest-priority variables in ascending order. Return their number."""
    for priority in range(len(histogram)):
        histogram[priority] = 0
    capacity = len(working_set)
    for j in range(len(active.priority)):
        if active.retained[j]:
            # The working set may be smaller than the last one, so a third is reserved for new variables.
            active.retained[j] = active.priority[j] > 0 and 3 * capacity > len(working_set)
            capacity -= active.retained[j]
        histogram[active.priority[j]] += 1 - active.retained[j]
    low_count = _find_cutoff(histogram, capacity // 2)[2]
    up_cutoff, up_ties, up_count = _find_cutoff(histogram[_PRIORITY_COUNT:], capacity - low_count)
    low_cutoff, low_ties, _ = _find_cutoff(histogram, capacity - up_count)
    size = 0
    for j in range(len(active.priority)):
        priority = int(active.priority[j]) & (_PRIORITY_COUNT - 1)
        is_up = int(active.priority[j] >= _PRIORITY_COUNT)
        cutoff = low_cutoff + is_up * (up_cutoff - low_cutoff)
        margin = priority - cutoff + 2 * _PRIORITY_COUNT * active.retained[j]
        if margin < 0:
            continue
        if size < len(working_set) and (margin > 0 or (up_ties if is_up else low_ties) > 0):
            working_set[size] = j
            size += 1
        if margin == 0:
            up_ties -= is_up
            low_ties -= 1 - is_up
        active.retained[j] = 0
    return size


@compiled(allocates=False)
def select_working_set(
    active: ActiveVariables, tolerance_factor: float, statistics: GroupStatistics, working_set: Indices
) -> tuple[float, int, int]:
    """Fill `working_set` with positions in `active`, and return the fields of a `Selection`.

    The violation is measured beyond `tolerance_factor` times the dual tolerances.
    """
    violation, worst_group = _find_max_violation(active, tolerance_factor, statistics)
    if not 0.0 < violation < math.inf:
        return violation, 0, 0
    violator_count = _assign_priorities(active, tolerance_factor, violation, statistics)
    if len(active.x) <= len(working_set):
        for j in range(len(active.x)):
            working_set[j] = j
        return violation, violator_count, len(active.x)
    _prioritise_max_violating_pair(active, tolerance_factor, worst_group, statistics)
    return violation, violator_count, _fill_working_set(active, statistics.histogram, working_set)
