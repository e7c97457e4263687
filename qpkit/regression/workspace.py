"""The data and state of a bounded least-squares problem in one buffer: layout, loading and verification."""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from qpkit.jit.buffers import view_buffer
from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.types import Floats, Indices
from qpkit.linalg.vectors import add_multiple, copy_vector, dot, fill_vector, max_abs
from qpkit.optimality.residuals import HessianTerms, Point, measure_optimality_in_workspace
from qpkit.optimality.tolerance import Tolerance
from qpkit.problem import LinearParts
from qpkit.solution import HEADER_LENGTH, OBJECTIVE_INDEX

MAX_MAGNITUDE = 1e140
"""The squares of larger entries, or of their reciprocals, leave the range of float64."""
# Columns are aligned and padded with zeros to whole cache lines, since partial SIMD stores are slow.
_LINE_LENGTH = 8
_TRANSPOSE_BLOCK_SIZE = 64  # rows whose cache lines stay in L1 while M is read by columns

# Indices of `Workspace.counters`. A version is the number of additions and deletions so far.
COUNTER_COUNT = 9
(
    ROW_COUNT,
    COLUMN_COUNT,
    ITERATIONS,
    FREE_COUNT,
    VERSION,
    REFINED_VERSION,
    HAS_SCORES,  # whether `scratch` has the scores of the current residual
    REFINEMENT_COUNT,
    IS_STRICT,  # set after a failed verification, which is componentwise where the thresholds are normwise
) = range(COUNTER_COUNT)


class Workspace(NamedTuple):
    """Views of the buffer. The free columns of M are Q'R, and y - Mx = residual + Q[:, :m]' Q[:, m]."""

    counters: Indices
    columns: Floats  # M'
    y: Floats
    lb: Floats
    ub: Floats
    column_norms: Floats
    residual: Floats  # at the minimiser over the free variables
    Q: Floats  # column m is R times the step to that minimiser, so that rotations update it too
    R: Floats
    free: Indices  # the variable of each column of R
    free_norms: Floats
    scratch: Floats  # 6n + 2m entries


def compute_workspace_size(m: int, n: int) -> int:
    """Return a sufficient length of the buffer for an m x n matrix."""
    m += _LINE_LENGTH
    rank = min(m, n)
    return COUNTER_COUNT + _LINE_LENGTH + m * n + 4 * m + 9 * n + rank * (m + _LINE_LENGTH + rank + 2)


@subroutine(forceinline=True)
def view_workspace(buffer: Floats) -> Workspace:
    """Return the views of `buffer`, whose counters have the padded shape of M."""
    counters = view_buffer(buffer, 0, (np.int64(COUNTER_COUNT),), np.int64)
    m, n = counters[ROW_COUNT], counters[COLUMN_COUNT]
    rank = min(m, n)
    start = COUNTER_COUNT + -(np.int64(buffer.ctypes.data) // 8) % _LINE_LENGTH
    Q_start = start + m * (n + 2)
    R_start = Q_start + rank * (m + _LINE_LENGTH)
    vectors = R_start + rank * rank
    return Workspace(
        counters,
        view_buffer(buffer, start, (n, m), np.float64),
        view_buffer(buffer, start + m * n, (m,), np.float64),
        view_buffer(buffer, vectors, (n,), np.float64),
        view_buffer(buffer, vectors + n, (n,), np.float64),
        view_buffer(buffer, vectors + 2 * n, (n,), np.float64),
        view_buffer(buffer, start + m * (n + 1), (m,), np.float64),
        view_buffer(buffer, Q_start, (rank, m + _LINE_LENGTH), np.float64),
        view_buffer(buffer, R_start, (rank, rank), np.float64),
        view_buffer(buffer, vectors + 3 * n, (rank,), np.int64),
        view_buffer(buffer, vectors + 3 * n + rank, (rank,), np.float64),
        view_buffer(buffer, vectors + 3 * n + 2 * rank, (6 * n + 2 * m,), np.float64),
    )


@subroutine()
def compute_residual(columns: Floats, y: Floats, x: Floats, out: Floats) -> None:
    """Set out = y - Mx."""
    copy_vector(y, out)
    for j in range(len(x)):
        if x[j] != 0.0:
            add_multiple(-x[j], columns[j], out)


@subroutine(forceinline=True)
def _is_in_range(values: Floats) -> bool:
    magnitude = max_abs(values)
    return magnitude == 0.0 or 1 / MAX_MAGNITUDE < magnitude < MAX_MAGNITUDE


_VECTOR, _MATRIX = (types.Array(types.float64, ndim, "C", readonly=True) for ndim in (1, 2))


@compiled(allocates=False, only=(_MATRIX, _VECTOR, _VECTOR, _VECTOR, types.float64[::1], types.float64[::1]))
def load_problem(M: Floats, y: Floats, lb: Floats, ub: Floats, buffer: Floats, values: Floats) -> bool:
    """Copy the problem to `buffer`, and set the x in `values` to the feasible point nearest the origin.

    `lb` and `ub` have length n or 1. Return whether the entries are valid and the bounds are feasible.
    """
    m, n = M.shape
    counters = view_buffer(buffer, 0, (np.int64(COUNTER_COUNT),), np.int64)
    fill_vector(counters, 0)
    counters[ROW_COUNT] = m + -m % _LINE_LENGTH
    counters[COLUMN_COUNT] = n
    workspace = view_workspace(buffer)
    x = values[HEADER_LENGTH : HEADER_LENGTH + n]
    for start in range(0, m, _TRANSPOSE_BLOCK_SIZE):
        for j in range(n):
            source, destination = M[start:, j], workspace.columns[j, start:]
            for i in range(min(_TRANSPOSE_BLOCK_SIZE, m - start)):
                destination[i] = source[i]
    for j in range(n):
        lower, upper = lb[min(j, len(lb) - 1)], ub[min(j, len(ub) - 1)]
        if not (lower <= upper and lower < math.inf and upper > -math.inf):
            return False
        workspace.lb[j] = lower
        workspace.ub[j] = upper
        x[j] = min(max(0.0, lower), upper)
        fill_vector(workspace.columns[j, m:], 0.0)
        workspace.column_norms[j] = math.sqrt(dot(workspace.columns[j], workspace.columns[j]))
    copy_vector(y, workspace.y)
    fill_vector(workspace.y[m:], 0.0)
    compute_residual(workspace.columns, workspace.y, x, workspace.residual)
    entries = view_buffer(workspace.columns, 0, (workspace.columns.size,), np.float64)
    return _is_in_range(entries) and _is_in_range(workspace.y)


@subroutine(simd=True)
def measure_iterate(workspace: Workspace, tolerance: Tolerance, values: Floats) -> bool:
    """Write the multipliers and the measurement for the x in `values`. Return whether it is optimal."""
    columns, y, scratch = workspace.columns, workspace.y, workspace.scratch
    n, m = columns.shape
    vectors = values[HEADER_LENGTH:]
    empty = vectors[:0]
    x, lam_lb, lam_ub = vectors[:n], vectors[n : 2 * n], vectors[2 * n : 3 * n]
    g, product = scratch[2 * n : 3 * n], scratch[3 * n : 4 * n]
    magnitude, diagonal = scratch[4 * n : 5 * n], scratch[5 * n : 6 * n]
    residual, row_terms = scratch[6 * n : 6 * n + m], scratch[6 * n + m :]
    workspace.counters[HAS_SCORES] = 0
    compute_residual(columns, y, x, residual)
    # The data are M and y rather than G and g, so the terms of stationarity are |M|'(|M||x| + |y|).
    for i in range(m):
        row_terms[i] = abs(y[i])
    for j in range(n):
        column, value = columns[j], x[j]
        for i in range(m if value != 0.0 else 0):
            row_terms[i] += abs(value * column[i])
    for j in range(n):
        column = columns[j]
        cost = gradient = absolute_sum = 0.0
        for i in range(m):
            cost -= column[i] * y[i]
            gradient -= column[i] * residual[i]
            absolute_sum += abs(column[i]) * row_terms[i]
        g[j] = cost
        product[j] = gradient - cost
        magnitude[j] = absolute_sum
        diagonal[j] = workspace.column_norms[j] ** 2
        lam_lb[j] = max(gradient, 0.0) if x[j] == workspace.lb[j] else 0.0
        lam_ub[j] = max(-gradient, 0.0) if x[j] == workspace.ub[j] else 0.0
    no_rows = view_buffer(scratch, 0, (np.int64(0), n), np.float64)
    linear = LinearParts(g, no_rows, empty, len(empty), workspace.lb, workspace.ub, empty)
    # The free columns are linearly independent, so G is positive definite on them and x has not diverged.
    terms = HessianTerms(product, magnitude, diagonal, False)
    measurement = measure_optimality_in_workspace(
        scratch, linear, Point(x, empty, lam_lb, lam_ub), terms, tolerance, False
    )
    for k in range(HEADER_LENGTH):
        values[k] = measurement[k]
    values[OBJECTIVE_INDEX] = 0.5 * dot(residual, residual)
    return measurement.excess <= 1.0
