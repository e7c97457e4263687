"""The optimality conditions, measured: the one rule by which a point is optimal.

The rule is a componentwise backward error (Oettli and Prager, 1964). Each stationarity equation and each
constraint is tested against its own terms, so no other part of the problem can loosen its limit. Equations
whose terms all vanish are treated as by Arioli, Demmel and Duff (1989). docs/tolerances.md has the formulas.
"""

import math
from typing import NamedTuple

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import add_row, dot_row, get_row_entry, get_row_span
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import dot, fill_vector, max_abs
from qpkit.optimality.tolerance import Tolerance
from qpkit.problem import LinearParts

ROUNDING = 16 * 2.0**-52
"""The error allowed in a sum, relative to the absolute sum of its terms."""
NEGLIGIBLE = 1e-13
"""At the default tolerance, the fraction of a vector's norm that counts as zero."""

_UNDERFLOW = 1e-290  # smaller residuals come from products that have lost digits to underflow
_SLACK_ROUNDING = 4e-16  # of a row's terms: a smaller slack is left out of the reported complementarity
_TERMS_PER_ROUNDING = 256  # the error of a longer sum grows as the square root of its length
MAX_MULTIPLIER_RATIO = 1e2  # times rtol times the gradient
MAX_FLOOR_NORM = 1e3  # a larger x does not raise the floor of a row, since it may be unrelated
# The rounding error of x counts in full up to this distance, where it reaches the default rtol,
# and up to this multiple of the data's extent. An iterate that diverges hides that many times more error.
MAX_DISTANCE = 3e6
MAX_EXTENT_RATIO = 4.0


class Point(NamedTuple):
    """A primal point with its multipliers. `z` is [lam - lam_upper; mu]."""

    x: Floats
    z: Floats
    lam_lb: Floats
    lam_ub: Floats


class HessianTerms(NamedTuple):
    """What the conditions need of G: Gx, |G||x| or a bound on it, and the diagonal."""

    product: Floats
    magnitude: Floats
    diagonal: Floats
    caps_rounding: bool  # guards against a diverged iterate; False once `has_diverged` has ruled one out


class Measurement(NamedTuple):
    """The residuals, the objective without its constant, and the worst residual over its limit."""

    primal: float
    dual: float
    complementarity: float
    gap: float
    objective: float
    excess: float


class _Weights(NamedTuple):
    """The coefficients of the limits, and the norms that cap them."""

    absolute: float
    relative: float
    rounding: float  # of terms in the data and the multipliers
    x_rounding: float  # of terms in x
    negligible: float
    x_norm: float  # capped
    objective_norm: float  # the largest term of x'(Gx + g - M'z)


class _Violations(NamedTuple):
    primal: float
    multiplier_sign: float
    complementarity: float
    gap: float
    excess: float


@subroutine(forceinline=True)
def _compute_excess(residual: float, limit: float) -> float:
    return 0.0 if residual <= 0.0 else residual / limit if residual < math.inf else math.inf


@subroutine(forceinline=True)
def get_variable_scale(linear: LinearParts, x: Floats, j: int) -> float:
    """|x_j|, but no more than 1 or the width of its bounds, since it may only reflect a distant origin."""
    return min(abs(x[j]), 1.0, abs(linear.ub[j] - linear.lb[j]))


@compiled(allocates=False)
def compute_data_extents(linear: LinearParts, x: Floats, magnitude: Floats, extents: Floats) -> None:
    """For each variable, how far from the origin its own cost, nearby bounds and nearby rows can put it.

    `magnitude` is |G||x|. A cost accounts for the fraction of x at which those terms would equal it.
    """
    for j in range(len(x)):
        extents[j] = abs(x[j] * linear.g[j]) / magnitude[j] if magnitude[j] > 0.0 else 0.0
        for bound in (linear.lb[j], linear.ub[j]):
            if abs(x[j] - bound) < 0.5 * abs(x[j]):
                extents[j] = abs(x[j])
    for i in range(len(linear.rhs)):
        activity = dot_row(linear.rows, i, x)
        for rhs in (linear.rhs[i], linear.rhs_upper[i] if i < len(linear.rhs_upper) else math.inf):
            if abs(activity - rhs) < 0.5 * abs(activity):
                first, count = get_row_span(linear.rows, i)
                for k in range(count):
                    j, value = get_row_entry(linear.rows, i, first + k)
                    extents[j] = max(extents[j], abs(rhs / value) if value else 0.0)
    for j in range(len(x)):
        extents[j] = min(extents[j], abs(x[j]))


@subroutine(simd=True)
def _sum_multiplier_terms(linear: LinearParts, z: Floats, signed_sums: Floats, absolute_sums: Floats) -> None:
    """signed_sums = M'z and absolute_sums = |M|'|z|."""
    fill_vector(signed_sums, 0.0)
    fill_vector(absolute_sums, 0.0)
    for i in range(len(z)):
        multiplier = z[i]
        if multiplier != 0.0:
            first, count = get_row_span(linear.rows, i)
            for k in range(count):
                j, value = get_row_entry(linear.rows, i, first + k)
                signed_sums[j] += multiplier * value
                absolute_sums[j] += abs(multiplier * value)


@subroutine()
def _compute_stationarity(
    linear: LinearParts,
    point: Point,
    terms: HessianTerms,
    tolerance: Tolerance,
    residual: Floats,
    limit: Floats,
) -> _Weights:
    """Fill the residual and the limit of each stationarity equation."""
    x = point.x
    relative = tolerance.relative
    rounding = x_rounding = ROUNDING
    x_norm = max_abs(x)
    extents = multiplier_sums = limit  # each is consumed before the array is filled again
    if x_norm > MAX_DISTANCE and terms.caps_rounding:
        compute_data_extents(linear, x, terms.magnitude, extents)
        for j in range(len(x)):
            x_rounding = min(
                x_rounding, rounding * max(MAX_DISTANCE, MAX_EXTENT_RATIO * extents[j]) / abs(x[j])
            )
    _sum_multiplier_terms(linear, point.z, residual, multiplier_sums)
    for j in range(len(x)):
        residual[j] = terms.product[j] + linear.g[j] - residual[j] - point.lam_lb[j] + point.lam_ub[j]
    if not relative:
        fill_vector(limit, tolerance.absolute + tolerance.stationarity)
        return _Weights(tolerance.absolute, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    gradient_norm = term_norm = objective_norm = 0.0
    for j in range(len(x)):
        gradient = terms.product[j] + linear.g[j]
        multiplier_sums[j] += abs(point.lam_lb[j]) + abs(point.lam_ub[j])
        absolute_sum = multiplier_sums[j] + abs(terms.product[j]) + abs(linear.g[j])
        gradient_norm = max(gradient_norm, abs(gradient))
        term_norm = max(term_norm, absolute_sum)
        objective_norm = max(objective_norm, absolute_sum * abs(x[j]))
    negligible = relative * min(max(1e3 * relative, 1e-5), 1.0)
    for j in range(len(x)):
        multiplier_terms = relative * min(multiplier_sums[j], 1.0) + rounding * multiplier_sums[j]
        if terms.caps_rounding:
            gradient = abs(terms.product[j] + linear.g[j])
            if terms.diagonal[j] != 0.0 or gradient == 0.0:  # otherwise its cost may be the slope of a ray
                gradient = max(gradient, min(gradient_norm, 1.0))
            multiplier_terms = min(multiplier_terms, MAX_MULTIPLIER_RATIO * relative * gradient)
        floor = min(term_norm, 1.0)
        if floor * abs(x[j]) > objective_norm:
            floor = objective_norm / abs(x[j])
        limit[j] = (
            tolerance.absolute
            + tolerance.stationarity
            + relative * abs(terms.diagonal[j]) * get_variable_scale(linear, x, j)
            + multiplier_terms
            + x_rounding * terms.magnitude[j]
            + rounding * abs(linear.g[j])
            + negligible * floor
            + _UNDERFLOW
        )
    x_norm = min(x_norm, MAX_FLOOR_NORM, relative / negligible)
    return _Weights(tolerance.absolute, relative, rounding, x_rounding, negligible, x_norm, objective_norm)


@subroutine(simd=True)
def sum_row_terms(linear: LinearParts, i: int, x: Floats) -> tuple[float, float]:
    """|a|'|x| and |a|'scales for row i."""
    first, count = get_row_span(linear.rows, i)
    absolute_sum = scaled_sum = 0.0
    for k in range(count):
        j, value = get_row_entry(linear.rows, i, first + k)
        absolute_sum += abs(value * x[j])
        scaled_sum += abs(value) * get_variable_scale(linear, x, j)
    return absolute_sum * math.sqrt(max(count / _TERMS_PER_ROUNDING, 1.0)), scaled_sum


@subroutine()
def _compute_row_floor(linear: LinearParts, i: int, diagonal: Floats, weights: _Weights) -> float:
    """The smallest change in row i that a negligible change in one variable causes."""
    first, count = get_row_span(linear.rows, i)
    floor = math.inf
    for k in range(count):
        j, value = get_row_entry(linear.rows, i, first + k)
        size = weights.x_norm
        if size * size * diagonal[j] > weights.objective_norm:
            size = math.sqrt(weights.objective_norm / diagonal[j])
        if size * abs(linear.g[j]) > weights.objective_norm:
            size = weights.objective_norm / abs(linear.g[j])
        if value != 0.0:
            floor = min(floor, abs(value) * size)
    return weights.negligible * (floor if floor < math.inf else 1.0)


@subroutine()
def _compute_multiplier_excess(linear: LinearParts, i: int, multiplier: float, dual_limit: Floats) -> float:
    """The largest term of a row's multiplier in a stationarity equation, over that equation's limit."""
    first, count = get_row_span(linear.rows, i)
    excess = 0.0
    for k in range(count):
        j, value = get_row_entry(linear.rows, i, first + k)
        excess = max(excess, abs(value) / dual_limit[j])
    return excess * abs(multiplier)


@subroutine(forceinline=True)
def _add_constraint(
    total: _Violations,
    slack: float,
    multiplier: float,
    limit: float,
    slack_rounding: float,
    pair_excess: float,
) -> _Violations:
    product = multiplier * slack if multiplier != 0.0 else 0.0
    return _Violations(
        max(total.primal, -slack),
        max(total.multiplier_sign, -multiplier),
        max(total.complementarity, abs(product) if abs(slack) > slack_rounding else 0.0),
        total.gap + product,
        max(total.excess, pair_excess, _compute_excess(-slack, limit)),
    )


@subroutine()
def _check_rows(
    linear: LinearParts,
    point: Point,
    diagonal: Floats,
    activities: Floats,
    weights: _Weights,
    residual: Floats,
    dual_limit: Floats,
) -> _Violations:
    """Measure the rows. Of a slack and its multiplier, the one nearer its limit must vanish.

    A multiplier that must vanish also leaves the stationarity `residual`, so that many cannot add up.
    """
    total = _Violations(0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(len(linear.rhs)):
        activity = activities[i] if len(activities) else dot_row(linear.rows, i, point.x)
        is_equality = i >= linear.inequalities
        lower, z = linear.rhs[i], point.z[i]
        upper = lower if is_equality else linear.rhs_upper[i] if len(linear.rhs_upper) else math.inf
        if z == 0.0 and lower <= activity <= upper:
            continue
        absolute_sum, scaled_sum = sum_row_terms(linear, i, point.x)
        row_limit = weights.absolute + weights.relative * scaled_sum + weights.x_rounding * absolute_sum
        slack_rounding = math.inf if is_equality else _SLACK_ROUNDING * absolute_sum
        multiplier_sign = -1.0 if z < 0.0 and upper < math.inf else 1.0
        for sign, rhs in ((1.0, lower), (-1.0, upper)):
            slack = sign * (activity - rhs)
            multiplier = sign * z if sign == multiplier_sign else 0.0
            if multiplier == 0.0 and slack >= 0.0:
                continue
            limit = row_limit + weights.rounding * abs(rhs if slack < math.inf else 0.0) + _UNDERFLOW
            if abs(slack) > limit:
                limit += _compute_row_floor(linear, i, diagonal, weights)
            pair_excess = 0.0
            if multiplier < -weights.absolute or (slack > limit and multiplier * slack > weights.absolute):
                pair_excess = _compute_multiplier_excess(linear, i, multiplier, dual_limit)
                if multiplier > 0.0 and slack / limit < pair_excess:
                    pair_excess = slack / limit
                else:
                    add_row(linear.rows, i, sign * multiplier, residual)
            total = _add_constraint(total, slack, multiplier, limit, slack_rounding, pair_excess)
    return total


@subroutine()
def _check_bounds(
    total: _Violations,
    linear: LinearParts,
    point: Point,
    weights: _Weights,
    residual: Floats,
    dual_limit: Floats,
) -> _Violations:
    """Add the bounds to `total`, as `_check_rows` does for the rows."""
    x = point.x
    for j in range(len(x)):
        for sign, bound, multiplier in (
            (1.0, linear.lb[j], point.lam_lb[j]),
            (-1.0, linear.ub[j], point.lam_ub[j]),
        ):
            slack = sign * (x[j] - bound)
            if slack < 0.0 or multiplier < 0.0 or (multiplier > 0.0 and slack > 0.0):
                limit = weights.absolute + weights.relative * get_variable_scale(linear, x, j)
                limit += weights.rounding * abs(x[j]) + _UNDERFLOW
                pair_excess = 0.0
                if multiplier < -weights.absolute or (
                    slack > limit and multiplier * slack > weights.absolute
                ):
                    pair_excess = abs(multiplier) / dual_limit[j]
                    if multiplier > 0.0 and slack / limit < pair_excess:
                        pair_excess = slack / limit
                    else:
                        residual[j] += sign * multiplier
                total = _add_constraint(total, slack, multiplier, limit, 0.0, pair_excess)
    return total


@compiled(allocates=False)
def drop_negligible_entries(point: Point) -> bool:
    """Set to zero the entries that are probably rounding errors. Return whether there were any.

    This is only a guess, so the caller must measure the point again.
    """
    x_norm = max(max_abs(point.x), 1.0)
    multiplier_norm = max(max_abs(point.z), max_abs(point.lam_lb), max_abs(point.lam_ub), 1.0)
    count = 0
    for part in range(4):
        values = point[part]
        threshold = NEGLIGIBLE * (multiplier_norm if part else x_norm)
        for k in range(len(values)):
            if 0.0 < abs(values[k]) <= threshold:
                values[k] = 0.0
                count += 1
    return count > 0


@subroutine()
def measure_optimality_in_workspace(
    workspace: Floats,
    linear: LinearParts,
    point: Point,
    terms: HessianTerms,
    tolerance: Tolerance,
    has_activities: bool,
) -> Measurement:
    """`measure_optimality` with 2n entries of `workspace`. If `has_activities`, Mx follows them.

    On return those entries hold the stationarity residuals and their limits.
    """
    x = point.x
    n = len(x)
    residual, limit = workspace[:n], workspace[n : 2 * n]
    weights = _compute_stationarity(linear, point, terms, tolerance, residual, limit)
    dual = max_abs(residual)
    gap = dot(x, residual)
    activities = workspace[2 * n :] if has_activities else workspace[:0]
    violations = _check_rows(linear, point, terms.diagonal, activities, weights, residual, limit)
    violations = _check_bounds(violations, linear, point, weights, residual, limit)
    # x'Gx + g'x - b'lam - d'mu - lb'lam_lb + ub'lam_ub, in a form whose terms are all small.
    gap = abs(gap + violations.gap)
    quadratic = dot(x, terms.product)
    cost = dot(x, linear.g)
    objective = 0.5 * quadratic + cost
    if not dual + max_abs(x) + max_abs(limit) + max_abs(point.z) < math.inf:  # max() would skip a NaN
        return Measurement(math.inf, math.inf, math.inf, math.inf, objective, math.inf)
    excess = violations.excess
    one_norm = 0.0
    for j in range(n):
        excess = max(excess, abs(residual[j]) / limit[j])
        one_norm += abs(x[j])
    dual = max(dual, violations.multiplier_sign)
    if tolerance.absolute:
        gap_limit = tolerance.absolute + tolerance.relative * max(abs(quadratic), abs(cost))
        excess = max(excess, violations.complementarity / gap_limit)
        excess = max(excess, gap / (gap_limit + tolerance.stationarity * one_norm))
        if not tolerance.relative:
            excess = max(excess, dual / (tolerance.absolute + tolerance.stationarity))
    return Measurement(violations.primal, dual, violations.complementarity, gap, objective, excess)


@compiled()
def measure_optimality(
    linear: LinearParts, point: Point, terms: HessianTerms, tolerance: Tolerance
) -> Measurement:
    """How far `point` is from optimal. It is optimal when `excess` is at most 1."""
    workspace = np.empty(2 * len(point.x))
    return measure_optimality_in_workspace(workspace, linear, point, terms, tolerance, np.bool_(False))  # type: ignore[arg-type]
