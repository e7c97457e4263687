"""The standard form, in which each equality fixes the sum of a group of variables.

Variable j is the original x[j] times scale[j], its normalised coefficient in its equality. The variables that
are in no equality form a last group, whose multiplier is zero.
"""

import math
from typing import NamedTuple

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import get_row_entry, get_row_span
from qpkit.linalg.types import Floats, Indices
from qpkit.problem import LinearParts

FEASIBLE = -1  # the group that `restore_feasibility` reports when every equality holds

# A start far from the feasible set leaves a rounding error of its own size, which a repetition removes.
_MAX_CORRECTIONS = 8
_SUM_ROUNDING = 4e-15  # the rounding error of a group's sum, relative to its absolute sum
# An equality is infeasible if its residual exceeds both fractions, of its right-hand side and of its absolute
# sum. The first is below the default tolerance, and the second is well above the rounding error.
_INFEASIBLE_RHS_FRACTION = 1e-9
_INFEASIBLE_SUM_FRACTION = 1e-13


class StandardForm(NamedTuple):
    """The scaled bounds, and the partition of the variables into groups."""

    scale: Floats
    lower: Floats
    upper: Floats
    order: Indices  # the variables, sorted by group
    group_starts: Indices  # group k is order[group_starts[k] : group_starts[k + 1]]
    rhs: Floats  # the required sum of each group but the last
    row_norms: Floats  # each equality is divided by its maximum norm


def build_standard_form(linear: LinearParts) -> StandardForm | None:
    """Return the standard form of a problem without inequalities, or None if equalities share a variable."""
    n = len(linear.g)
    equality_count = len(linear.rhs)
    form = StandardForm(
        scale=np.zeros(n),
        lower=np.empty(n),
        upper=np.empty(n),
        order=np.empty(n, np.int64),
        group_starts=np.empty(equality_count + 2, np.int64),
        rhs=np.empty(equality_count),
        row_norms=np.empty(equality_count),
    )
    return form if _fill_standard_form(linear, form) else None


@compiled(allocates=False)
def _fill_standard_form(linear: LinearParts, form: StandardForm) -> bool:
    assigned_count = 0
    for group in range(len(form.rhs)):
        form.group_starts[group] = assigned_count
        row_norm = 0.0
        start, count = get_row_span(linear.rows, group)
        for position in range(start, start + count):
            j, value = get_row_entry(linear.rows, group, position)
            if value != 0.0:
                if form.scale[j] != 0.0:
                    return False
                form.scale[j] = value
                form.order[assigned_count] = j
                row_norm = max(row_norm, abs(value))
                assigned_count += 1
        form.row_norms[group] = row_norm if row_norm > 0.0 else 1.0
        form.rhs[group] = linear.rhs[group] / form.row_norms[group]
        for variable in form.order[form.group_starts[group] : assigned_count]:
            form.scale[variable] /= row_norm
    form.group_starts[-2] = assigned_count
    form.group_starts[-1] = len(form.order)
    for k in range(len(form.order)):
        if form.scale[k] == 0.0 and assigned_count < len(form.order):
            form.scale[k] = 1.0
            form.order[assigned_count] = k
            assigned_count += 1
        scaled_lb, scaled_ub = linear.lb[k] * form.scale[k], linear.ub[k] * form.scale[k]
        form.lower[k], form.upper[k] = min(scaled_lb, scaled_ub), max(scaled_lb, scaled_ub)
    return True


@subroutine()
def _distribute_residual(
    form: StandardForm, variables: Indices, x: Floats, residual: float, tolerance: float
) -> float:
    """Add `residual` to the sum of `variables`, changing few of them. Return what the bounds leave over.

    Free variables change first, then those that move towards zero, then any. A warm start so keeps its
    active set and its sparsity.
    """
    for phase in range(3):
        for j in variables:
            if abs(residual) <= tolerance:
                return 0.0
            if phase == 2 or (form.lower[j] < x[j] < form.upper[j] if phase == 0 else x[j] * residual < 0.0):
                bound = form.upper[j] if residual > 0.0 else form.lower[j]
                value = bound if abs(bound - x[j]) <= abs(residual) + tolerance else x[j] + residual
                residual -= value - x[j]
                x[j] = value
    return residual


@compiled(allocates=False)
def restore_feasibility(form: StandardForm, x: Floats) -> tuple[int, float]:
    """Make x feasible, in place. Return (FEASIBLE, 0), or an infeasible group and its residual."""
    for j in range(len(x)):
        x[j] = min(max(x[j], form.lower[j]), form.upper[j])
    for group in range(len(form.rhs)):
        variables = form.order[form.group_starts[group] : form.group_starts[group + 1]]
        rhs = form.rhs[group]
        for _ in range(_MAX_CORRECTIONS):
            residual = rhs
            absolute_sum = abs(rhs)
            for j in variables:
                residual -= x[j]
                absolute_sum += abs(x[j])
            if abs(residual) <= _SUM_ROUNDING * absolute_sum:
                residual = 0.0
                break
            residual = _distribute_residual(form, variables, x, residual, 0.5 * _SUM_ROUNDING * absolute_sum)
        if abs(residual) > max(_INFEASIBLE_RHS_FRACTION * abs(rhs), _INFEASIBLE_SUM_FRACTION * absolute_sum):
            return group, residual
    return FEASIBLE, 0.0


@compiled(allocates=False)
def unscale_point(form: StandardForm, linear: LinearParts, x: Floats, out: Floats) -> None:
    """Write x in the original variables to `out`. An active bound maps to the original bound exactly."""
    for j in range(len(x)):
        lb, ub = linear.lb[j], linear.ub[j]
        is_positive = form.scale[j] > 0.0
        value = min(max(x[j] / form.scale[j], lb), ub)
        value = (lb if is_positive else ub) if x[j] == form.lower[j] else value
        out[j] = (ub if is_positive else lb) if x[j] == form.upper[j] else value


@subroutine()
def _compute_group_multiplier(
    form: StandardForm, variables: Indices, x: Floats, gradient: Floats, dual_tolerance: Floats
) -> float:
    """Return the midpoint of the multiplier's interval, clipped to the values within `dual_tolerance`."""
    low, high = -math.inf, math.inf
    relaxed_low, relaxed_high = -math.inf, math.inf
    for j in variables:
        slope = gradient[j] / form.scale[j]
        tolerance = dual_tolerance[j] / abs(form.scale[j])
        upper_limit = slope if x[j] < form.upper[j] else math.inf
        lower_limit = slope if x[j] > form.lower[j] else -math.inf
        low, high = max(low, lower_limit), min(high, upper_limit)
        relaxed_low = max(relaxed_low, lower_limit - tolerance)
        relaxed_high = min(relaxed_high, upper_limit + tolerance)
    if low == -math.inf or high == math.inf:
        return low if low > -math.inf else high if high < math.inf else 0.0
    if relaxed_low <= relaxed_high:
        return min(max(0.5 * (low + high), relaxed_low), relaxed_high)
    return 0.5 * (relaxed_low + relaxed_high)


@compiled(allocates=False)
def _fill_multipliers(
    form: StandardForm,
    x: Floats,
    gradient: Floats,
    dual_tolerance: Floats,
    mu: Floats,
    lam_lb: Floats,
    lam_ub: Floats,
) -> None:
    for group in range(len(mu) + 1):
        variables = form.order[form.group_starts[group] : form.group_starts[group + 1]]
        multiplier = 0.0
        if group < len(mu):
            multiplier = _compute_group_multiplier(form, variables, x, gradient, dual_tolerance)
            mu[group] = multiplier / form.row_norms[group]
        for j in variables:
            reduced_cost = gradient[j] - multiplier * form.scale[j]
            is_active = x[j] == (form.lower[j] if reduced_cost * form.scale[j] > 0.0 else form.upper[j])
            lam_lb[j] = max(reduced_cost, 0.0) if is_active else 0.0
            lam_ub[j] = max(-reduced_cost, 0.0) if is_active else 0.0


def compute_multipliers(
    form: StandardForm, x: Floats, gradient: Floats, dual_tolerance: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the (mu, lam_lb, lam_ub) that minimise the stationarity residual at x.

    `x` is in the standard form. `gradient`, `dual_tolerance` and the result are in the original variables.
    """
    multipliers = np.empty(len(form.rhs)), np.empty(len(x)), np.empty(len(x))
    _fill_multipliers(form, x, gradient, dual_tolerance, *multipliers)
    return multipliers
