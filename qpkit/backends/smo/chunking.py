"""Chunking: the restriction of a pass to a few thousand variables, whose gradients alone it updates.

The other gradients then take one product for the whole pass, in which a free variable counts once, however
often it changed. See Osuna, Freund and Girosi (1997), "An improved training algorithm for support vector
machines". A chunk holds the free variables, a sample of the violators, and those nearest to violating.
"""

from typing import NamedTuple

import numpy as np

from qpkit.backends.smo.standard_form import StandardForm
from qpkit.backends.smo.working_set import ActiveVariables, GroupStatistics
from qpkit.hessians.base import Hessian
from qpkit.linalg.types import Floats, Indices

_MIN_VARIABLE_COUNT = 10_000  # on smaller problems, the Python calls of the passes cost more than they save
# A pass empties the cache, and repeats the columns and the SMO steps of the free variables. Below this size,
# chunks are therefore slower if columns are cached, if most nonzero variables are free, or if steps dominate.
_MAX_MEDIUM_COUNT = 50_000
_ENTRIES_PER_STEP = 500  # an SMO step costs about as much as this many entries of a product
# The number of variables at a bound in a chunk.
_MIN_BOUNDED_COUNT = 2500
_BOUNDED_PER_VARIABLE = 0.1
_MAX_CHUNK_FRACTION = 0.7  # a larger chunk saves less than its product with all variables costs
_NEAR_FRACTION = 0.3  # reserved for the variables that a random sample is most likely to make violate
_FINAL_VIOLATOR_FRACTION = 0.05  # so few violators seldom create others outside the chunk


class Chunk(NamedTuple):
    """The variables of a pass, and whether their minimiser is likely to be that of the whole problem."""

    variables: ActiveVariables
    is_final: bool


def can_divide(variable_count: int, free_count: int = 0) -> bool:
    """Return whether a chunk would be enough smaller than the whole problem."""
    chunk_size = free_count + _compute_quota(variable_count)
    return variable_count >= _MIN_VARIABLE_COUNT and chunk_size < _MAX_CHUNK_FRACTION * variable_count


def should_use_chunks(hessian: Hessian) -> bool:
    """Return whether chunks are likely to be faster on `hessian`, before anything is known of x."""
    is_cached = hessian.caches_columns and hessian.size < _MAX_MEDIUM_COUNT
    return hessian.allows_estimates and not is_cached and can_divide(hessian.size)


def should_abandon_chunks(form: StandardForm, x: Floats, step_count: int) -> bool:
    """Return whether chunks are likely to be slower, given the first one's minimiser and its SMO steps."""
    is_free = (form.lower < x) & (x < form.upper)
    is_mostly_free = np.count_nonzero(is_free) > np.count_nonzero(x[~is_free])
    steps_dominate = _ENTRIES_PER_STEP * step_count > len(x) * np.count_nonzero(x)
    return bool(is_mostly_free or steps_dominate) and len(x) < _MAX_MEDIUM_COUNT


def _compute_quota(variable_count: int) -> int:
    return int(max(_MIN_BOUNDED_COUNT, _BOUNDED_PER_VARIABLE * variable_count))


def _compute_reduced_gradient(active: ActiveVariables, statistics: GroupStatistics, free: Indices) -> Floats:
    """Return the negative gradient less its mean over each group's free variables, or else the midpoint."""
    group_sizes = np.diff(active.group_starts)
    groups = active.group_starts.searchsorted(free, "right") - 1
    counts = np.bincount(groups, minlength=len(group_sizes))
    means = np.bincount(groups, active.negative_gradient[free], len(group_sizes)) / counts
    offsets = np.where(counts > 0, means, 0.5 * (statistics.max_up + statistics.min_low))
    offsets[-1] = 0.0  # the last group is in no equality
    return active.negative_gradient - offsets.repeat(group_sizes)


def _select_smallest(positions: Indices, keys: Floats, count: int) -> Indices:
    return positions if count >= len(positions) else positions[keys.argpartition(count)[:count]]


def _sample_variables(positions: Indices, violations: Floats, count: int, exponent: float) -> Indices:
    """Return `count` of `positions`: violators drawn with weights violation ** exponent, and the nearest."""
    is_violator = violations[positions] > 0
    violators, others = positions[is_violator], positions[~is_violator]
    near_count = min(int(_NEAR_FRACTION * count / (1 + exponent)), len(others))
    noise = np.random.default_rng(len(violators)).gumbel(size=len(violators))
    sample = _select_smallest(
        violators, -exponent * np.log(violations[violators]) - noise, count - near_count
    )
    return np.concatenate((sample, _select_smallest(others, -violations[others], count - len(sample))))


def select_chunk(active: ActiveVariables, statistics: GroupStatistics) -> Chunk | None:
    """Return a chunk of all variables after a selection on them, or None if it would be too large."""
    is_selected = active.get_free_mask()
    free = is_selected.nonzero()[0]
    if not can_divide(len(active.x), len(free)):
        return None
    quota = _compute_quota(len(active.x))
    can_increase = active.x < active.upper
    reduced_gradient = _compute_reduced_gradient(active, statistics, free)
    violations = np.where(can_increase, reduced_gradient, -reduced_gradient) - active.dual_tolerance
    is_candidate = ~is_selected & (active.lower < active.upper)
    up, low = (is_candidate & can_increase).nonzero()[0], (is_candidate & ~can_increase).nonzero()[0]
    up_count = min(len(up), max(quota // 2, quota - len(low)))
    # Where most nonzero variables end at a bound, the largest violators are outliers, and a chunk of them has
    # a minimiser far from the whole problem's. Where most are free, those violators determine it.
    exponent = (len(free) / (1 + np.count_nonzero(active.x[is_candidate]))) ** 2
    is_selected[_sample_variables(up, violations, up_count, exponent)] = True
    is_selected[_sample_variables(low, violations, quota - up_count, exponent)] = True
    is_selected |= active.get_max_violating_mask()
    is_final = bool(np.count_nonzero(violations[is_candidate] > 0) < _FINAL_VIOLATOR_FRACTION * quota)
    return Chunk(active.take_subset(is_selected.nonzero()[0]), is_final)
