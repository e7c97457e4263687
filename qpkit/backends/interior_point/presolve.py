"""Presolve and postsolve: the cheap reductions of Andersen and Andersen (1995), Presolving in linear
programming.

Variables and rows are treated alike, as the components of the vector (x, Mx), each with a lower and an upper
bound. A removed row transfers its bounds to another component: a singleton row to its variable, a duplicate
or negated row to the first copy. A reduction that would make bounds cross is skipped, so that infeasibility
is detected in one place, by the iterations.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import add_row, dot_row, get_row_entry, get_row_span
from qpkit.linalg.types import Floats, Indices, Rows
from qpkit.problem import LinearParts

type Components = NDArray[Any]

_COMPONENT_DTYPE = np.dtype(
    [
        ("lower", np.float64),
        ("upper", np.float64),
        ("lower_source", np.int32),  # the removed row that set this bound, or -1
        ("upper_source", np.int32),
        ("ratio", np.float64),  # of a removed row to the component that received its bounds
        ("kept", np.bool_),
    ],
    align=True,
)
_MAX_PASSES = 20  # each pass reads the whole matrix, and a chain of singleton rows could need one per row
_ROW_SUM_TOLERANCE = 1e-13  # the rounding error of a row's sum, relative to its absolute sum

# A 64-bit linear congruential generator (Knuth's MMIX), and the multiplier of Fibonacci hashing.
_LCG_MULTIPLIER = np.uint64(6364136223846793005)
_LCG_INCREMENT = np.uint64(1442695040888963407)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Reduction(NamedTuple):
    """The result of presolve."""

    components: Components  # one record for each variable and row of the original problem
    fixed: Indices  # the fixed variables, in the order of fixing
    x: Floats  # the values of the fixed variables, and zero elsewhere


@subroutine()
def _transfer_bounds(
    components: Components, row: int, n: int, target: int, ratio: float, shift: float
) -> None:
    """Remove `row`, which equals ratio * (component `target`) + shift, unless their bounds conflict."""
    source = components[n + row]
    component = components[target]
    lower, upper = (source.lower - shift) / ratio, (source.upper - shift) / ratio
    if ratio < 0:
        lower, upper = upper, lower
    if lower > component.upper or upper < component.lower or lower == math.inf or upper == -math.inf:
        return
    if lower > component.lower:
        component.lower = lower
        component.lower_source = row
    if upper < component.upper:
        component.upper = upper
        component.upper_source = row
    source.kept = False
    source.ratio = ratio


@subroutine()
def _reduce_row(rows: Rows, i: int, components: Components, x: Floats) -> int:
    """Remove row `i` if at most one of its variables is not fixed. Return that variable, or -1."""
    n = len(x)
    start, count = get_row_span(rows, i)
    singleton = -1
    coefficient = 0.0
    fixed_sum = absolute_sum = 0.0
    for k in range(count):
        j, value = get_row_entry(rows, i, start + k)
        if value != 0.0 and components[j].kept:
            if singleton >= 0:
                return -1
            singleton, coefficient = j, value
        fixed_sum += value * x[j]
        absolute_sum += abs(value * x[j])
    tolerance = _ROW_SUM_TOLERANCE * absolute_sum
    if singleton >= 0:
        _transfer_bounds(components, i, n, singleton, coefficient, fixed_sum)
    elif components[n + i].lower - tolerance <= fixed_sum <= components[n + i].upper + tolerance:
        components[n + i].kept = False
    return singleton


@subroutine(forceinline=True)
def _fix_if_bounds_equal(j: int, components: Components, x: Floats, fixed: Indices, fixed_count: int) -> int:
    """Remove variable `j` if its bounds are equal. Return the new number of fixed variables."""
    if components[j].lower != components[j].upper:
        return fixed_count
    components[j].kept = False
    x[j] = components[j].lower
    fixed[fixed_count] = j
    return fixed_count + 1


@subroutine()
def _fix_variables(rows: Rows, components: Components, x: Floats, fixed: Indices) -> int:
    """Remove fixed variables and the empty and singleton rows that result. Return the number fixed."""
    n = len(x)
    fixed_count: int = np.int64(0)  # type: ignore[assignment]
    for j in range(n):
        fixed_count = _fix_if_bounds_equal(j, components, x, fixed, fixed_count)
    for _ in range(_MAX_PASSES):
        previous_count = fixed_count
        for i in range(rows.shape[0]):
            j = _reduce_row(rows, i, components, x) if components[n + i].kept else -1
            if j >= 0:
                fixed_count = _fix_if_bounds_equal(j, components, x, fixed, fixed_count)
        if fixed_count == previous_count:
            break
    return int(fixed_count)


@subroutine()
def _are_rows_equal(rows: Rows, i: int, other: int, sign: float) -> bool:
    """Return whether row `i` equals `sign` times row `other`."""
    start, count = get_row_span(rows, i)
    other_start, other_count = get_row_span(rows, other)
    if count != other_count:
        return False
    for k in range(count):
        column, value = get_row_entry(rows, i, start + k)
        other_column, other_value = get_row_entry(rows, other, other_start + k)
        if column != other_column or value != sign * other_value:
            return False
    return True


@subroutine(allocates=True)
def _merge_duplicate_rows(rows: Rows, inequality_count: int, components: Components) -> None:
    """Merge inequalities that are equal up to sign, found by hashing a random projection of each row."""
    n = rows.shape[1]
    direction = np.empty(n)
    random_state = np.uint64(1)
    for j in range(n):
        random_state = random_state * _LCG_MULTIPLIER + _LCG_INCREMENT
        direction[j] = np.int64(random_state >> np.uint64(11)) * 2.0**-53
    hash_bits = int(math.log2(inequality_count)) + 2
    table = np.zeros(1 << hash_bits, np.int32)  # open addressing; holds row index + 1
    projections = np.empty(inequality_count)
    for i in range(inequality_count):
        if not components[n + i].kept:
            continue
        projections[i] = dot_row(rows, i, direction)
        key = np.float64(abs(projections[i])).view(np.uint64) * _HASH_MULTIPLIER
        bucket = np.int64(key >> np.uint64(64 - hash_bits))
        while table[bucket] and abs(projections[table[bucket] - 1]) != abs(projections[i]):
            bucket = (bucket + 1) & (len(table) - 1)
        other = table[bucket] - 1
        if other < 0:
            table[bucket] = i + 1
            continue
        sign = 1.0 if projections[i] == projections[other] else -1.0
        if _are_rows_equal(rows, i, other, sign):
            _transfer_bounds(components, i, n, n + other, sign, 0.0)


@compiled()
def presolve(linear: LinearParts) -> Reduction:
    """Remove fixed variables and empty, singleton and free rows, and merge duplicate inequalities."""
    n, m = len(linear.g), len(linear.rhs)
    components = np.empty(n + m, _COMPONENT_DTYPE)
    for k in range(n + m):
        component = components[k]
        if k < n:
            component.lower, component.upper = linear.lb[k], linear.ub[k]
        else:
            component.lower = linear.rhs[k - n]
            component.upper = math.inf if k - n < linear.inequalities else component.lower
            if k - n < len(linear.rhs_upper):
                component.upper = linear.rhs_upper[k - n]
        component.lower_source = component.upper_source = -1
        component.kept = k < n or component.lower > -math.inf or component.upper < math.inf
    fixed = np.empty(n, np.int64)
    x = np.zeros(n)
    fixed_count = _fix_variables(linear.rows, components, x, fixed)
    if linear.inequalities > 1:
        _merge_duplicate_rows(linear.rows, linear.inequalities, components)
    return Reduction(components, fixed[:fixed_count], x)


@subroutine(forceinline=True)
def _transfer_multiplier(
    rows: Rows, components: Components, k: int, multiplier: float, y: Floats, reduced_cost: Floats
) -> float:
    """Move the `multiplier` of component `k` to the removed row that set its active bound, if there is one.

    Return the multiplier that remains with `k`.
    """
    row = components[k].lower_source if multiplier > 0 else components[k].upper_source
    if row < 0 or multiplier == 0.0:
        return multiplier
    y[row] = multiplier / components[len(reduced_cost) + row].ratio
    add_row(rows, row, -y[row], reduced_cost)
    return 0.0


@subroutine()
def postsolve_multipliers(
    rows: Rows, reduction: Reduction, x: Floats, reduced_cost: Floats, multipliers: Floats
) -> None:
    """Convert the signed `multipliers` of the kept components to those of the original problem, in place.

    `reduced_cost` holds Gx + g on entry and is overwritten. The multiplier of a variable that lies exactly
    on a bound becomes its reduced cost.
    """
    n = len(x)
    components = reduction.components
    y = multipliers[n:]
    for i in range(len(y)):
        if components[n + i].kept and y[i] != 0.0:
            y[i] = _transfer_multiplier(rows, components, n + i, y[i], y, reduced_cost)
            add_row(rows, i, -y[i], reduced_cost)
    for j in range(n):
        if components[j].kept:
            at_bound = x[j] == (components[j].lower if reduced_cost[j] > 0 else components[j].upper)
            multiplier = reduced_cost[j] if at_bound else multipliers[j]
            multipliers[j] = _transfer_multiplier(rows, components, j, multiplier, y, reduced_cost)
    for k in range(len(reduction.fixed) - 1, -1, -1):
        j = reduction.fixed[k]
        multipliers[j] = _transfer_multiplier(rows, components, j, reduced_cost[j], y, reduced_cost)
