"""Substitution of epigraph variables, such as t in -t <= a'x <= t, by the value of one of their rows.

Such a variable is free and has no curvature, so its pivot in the KKT matrix is zero. The regularised pivot
then hides the difference between its rows, which costs ill-conditioned problems their accuracy. The row's
value p = t - a'x has a bound instead, and the problem has one row fewer: p >= 0 and p + 2a'x >= 0.
"""

import math

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import dot_row, get_row_entry, get_row_span
from qpkit.linalg.types import Csr, Floats, Indices
from qpkit.linalg.vectors import copy_vector, fill_vector
from qpkit.problem import LinearParts

_MAX_COLUMN_LENGTH = 3  # two for an absolute value, and one for a limit on a sum of them; more would add fill
_MIN_PIVOT_RATIO = 0.1  # to the largest entry of the column, which bounds the growth of the other rows


@compiled(allocates=False)
def select_pivot_rows(
    linear: LinearParts, hessian_diagonal: Floats, pivot_rows: Indices, pivots: Floats
) -> int:
    """Give each epigraph variable its shortest inequality that has no other. Return the number of those.

    `pivot_rows` receives that row, or -1 for other variables, and `pivots` its coefficient of the variable.
    """
    M = linear.rows
    n = len(pivots)
    fill_vector(pivot_rows, 0)
    fill_vector(pivots, 0.0)
    for i in range(M.shape[0]):  # until the next loop, the outputs hold each column's length and norm
        start, count = get_row_span(M, i)
        for k in range(count):
            j, value = get_row_entry(M, i, start + k)
            pivot_rows[j] += 1 if i < linear.inequalities else 1 + _MAX_COLUMN_LENGTH
            pivots[j] = max(pivots[j], abs(value))
    for j in range(n):
        is_free = linear.lb[j] == -math.inf and linear.ub[j] == math.inf and hessian_diagonal[j] == 0.0
        pivots[j] *= is_free and pivot_rows[j] <= _MAX_COLUMN_LENGTH
        pivot_rows[j] = -1
    substituted_count = 0
    for i in range(linear.inequalities):
        start, count = get_row_span(M, i)
        candidate_count = position = 0
        for k in range(count):
            if pivots[get_row_entry(M, i, start + k)[0]]:
                candidate_count += 1
                position = start + k
        if candidate_count == 1 and linear.rhs[i] > -math.inf:
            j, value = get_row_entry(M, i, position)
            is_shorter = pivot_rows[j] < 0 or count < get_row_span(M, pivot_rows[j])[1]
            if is_shorter and abs(value) > _MIN_PIVOT_RATIO * abs(pivots[j]):
                substituted_count += pivot_rows[j] < 0
                pivot_rows[j], pivots[j] = i, value
    return substituted_count


@subroutine()
def _eliminate_variable(M: Csr, j: int, row: int, pivot: float, values: Floats) -> None:
    """Rewrite the linear form `values` with the value of `row` in place of variable `j`."""
    factor = values[j] / pivot
    start, count = get_row_span(M, row)
    for k in range(count):
        column, value = get_row_entry(M, row, start + k)
        values[column] -= factor * value
    values[j] = factor


@compiled()
def substitute_variables(linear: LinearParts, pivot_rows: Indices, pivots: Floats) -> LinearParts:
    """Return the problem in the new variables. Pivot rows become free, and changed rows are not sorted."""
    M = linear.rows
    m, n = M.shape
    vectors = np.empty((4, n))
    g, lb, ub, row_values = vectors[0], vectors[1], vectors[2], vectors[3]
    rhs, rhs_upper = np.empty(m), np.empty(len(linear.rhs_upper))
    for source, target in (
        (linear.g, g),
        (linear.lb, lb),
        (linear.ub, ub),
        (linear.rhs, rhs),
        (linear.rhs_upper, rhs_upper),
    ):
        copy_vector(source, target)
    fill_vector(row_values, 0.0)
    for j in range(n):
        i = pivot_rows[j]
        if i >= 0:
            _eliminate_variable(M, j, i, pivots[j], g)
            lb[j], rhs[i] = rhs[i], -math.inf
            if len(rhs_upper):
                ub[j], rhs_upper[i] = rhs_upper[i], math.inf
    indptr = np.empty(m + 1, np.int64)
    indices, data = (
        np.empty(_MAX_COLUMN_LENGTH * len(M.data), np.int32),
        np.empty(_MAX_COLUMN_LENGTH * len(M.data)),
    )
    end = indptr[0] = 0
    for i in range(m):
        start, count = get_row_span(M, i)
        for k in range(count):
            j, value = get_row_entry(M, i, start + k)
            row_values[j] += value
            if pivot_rows[j] >= 0:
                _eliminate_variable(M, j, pivot_rows[j], pivots[j], row_values)
        for k in range(count):  # gather each entry, or the pattern of its pivot row
            j = get_row_entry(M, i, start + k)[0]
            first, length = get_row_span(M, pivot_rows[j]) if pivot_rows[j] >= 0 else (start + k, 1)
            for column in M.indices[first : first + length]:
                if row_values[column]:
                    indices[end], data[end] = column, row_values[column]
                    row_values[column] = 0.0
                    end += 1
        indptr[i + 1] = end
    return LinearParts(
        g, Csr(indptr, indices[:end], data[:end], (m, n)), rhs, linear.inequalities, lb, ub, rhs_upper
    )


@compiled(allocates=False)
def restore_variables(M: Csr, pivot_rows: Indices, pivots: Floats, point: Floats) -> None:
    """Convert `point`, which holds x, lam_lb, lam_ub and the row multipliers, to the original variables."""
    n = len(pivots)
    for j in range(n):
        i = pivot_rows[j]
        if i >= 0:
            row_value, point[j] = point[j], 0.0
            point[j] = (row_value - dot_row(M, i, point)) / pivots[j]
            point[3 * n + i] = point[n + j] - point[2 * n + j]
            point[n + j] = point[2 * n + j] = 0.0
