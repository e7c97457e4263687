"""The factors of the dual method, and their updates by orthogonal transformations.

As in Goldfarb and Idnani (1983), J'HJ = I for the shifted Hessian H, and J'N = [T; 0] for the normals N of
the active constraints, with T upper triangular. The last columns of J span the null space of N'.
"""

import math

import numpy as np

from qpkit.backends.active_set.range_space import compute_primal_residual
from qpkit.backends.active_set.working_set import (
    GENERATION,
    SCHUR_COUNT,
    DualState,
    WorkingSet,
    get_active_rhs,
    is_equality,
)
from qpkit.jit.buffers import view_buffer
from qpkit.jit.decorators import subroutine
from qpkit.jit.simd import MASKED_LANE_COUNT
from qpkit.linalg.cholesky import delete_column, solve_transposed, substitute_forward
from qpkit.linalg.tiles import add_combination, multiply_dense
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import add_multiple, copy_vector, dot, fill_vector, max_abs
from qpkit.problem import LinearParts

_VARIABLES_PER_PANEL_VECTOR = 64  # panels of the inverse widen with n, for the sake of BLAS
_MAX_PLAIN_NORM = 1e6  # of x; beyond it, the rounding error of a residual could show in the solution
_SPLITTER = 2.0**27 + 1
_STRIDED_COST = 8  # of reading an entry of a column of J', in entries of a row


@subroutine()
def reset_factors(R: Floats, working_set: WorkingSet, state: DualState) -> None:
    """Set J = R^-1, for the Cholesky factor R of H and an empty working set."""
    n = len(state.x)
    for i in range(n):
        fill_vector(state.basis[i], 0.0)
        state.basis[i, i] = 1.0
    width = MASKED_LANE_COUNT * (1 + n // _VARIABLES_PER_PANEL_VECTOR)
    for j in range(0, n, width):  # the rows above the diagonal stay zero
        trailing_factor = view_buffer(R[j], j, R.shape, np.float64)
        trailing_basis = view_buffer(state.basis[j], j, state.basis.shape, np.float64)
        solve_transposed(trailing_factor, n - j, trailing_basis, (np.int64(0), min(width, n - j)))  # type: ignore[arg-type]
    working_set.counters[SCHUR_COUNT] = 0


@subroutine()
def transform_normal(linear: LinearParts, state: DualState, constraint: int) -> None:
    """Set `normal` to J'a for the normal a of `constraint`."""
    n = len(state.x)
    if constraint >= len(linear.rhs):
        j = np.uint64(constraint - len(linear.rhs))
        for i in range(n):
            state.normal[i] = state.basis[i, j]
        return
    row = linear.rows[constraint]
    nonzero_count = 0
    for column in range(n):
        nonzero_count += row[column] != 0.0
    if _STRIDED_COST * nonzero_count > n:
        multiply_dense(state.basis, row, state.normal)
        return
    fill_vector(state.normal, 0.0)
    for column in range(n):
        value = row[column]
        if value != 0.0:
            for i in range(n):
                state.normal[i] += value * state.basis[i, column]


@subroutine()
def append_constraint(
    linear: LinearParts, working_set: WorkingSet, state: DualState, constraint: int, sign: float
) -> None:
    """Add `constraint`, whose J'a is `normal`, by a Householder reflection. Its multiplier is zero."""
    n = len(state.x)
    k = working_set.counters[SCHUR_COUNT]
    basis, normal = state.basis, state.normal
    state.norms[k] = math.sqrt(dot(normal, normal))
    # With the largest entry first, the reflection leaves the vectors of unrelated variables unchanged.
    pivot, max_entry = k, 0.0
    for i in range(k, n):
        if abs(normal[i]) > max_entry:
            pivot, max_entry = i, abs(normal[i])
    # Whole vectors are faster than masked ones. The padding is zero, and column n is unused from row k on.
    width = -(-n // MASKED_LANE_COUNT) * MASKED_LANE_COUNT
    combination = working_set.scratch[:width]
    copy_vector(basis[pivot, :width], combination)
    copy_vector(basis[k, :width], basis[pivot])
    copy_vector(combination, basis[k])
    normal[k], normal[pivot] = normal[pivot], normal[k]
    norm = math.copysign(math.sqrt(dot(normal[k:], normal[k:])), normal[k])
    normal[k] += norm
    fill_vector(combination, 0.0)
    add_combination(basis, k, normal, combination)
    factor = -1.0 / (norm * normal[k])
    for i in range(k, n):
        if normal[i] != 0.0:
            add_multiple(factor * normal[i], combination, basis[i])
    normal[k] = -norm
    for i in range(k + 1):
        state.triangle[i, np.uint64(k)] = normal[i]
    basis[k, n] = state.multipliers[k] = 0.0
    state.signs[k] = 0.0 if is_equality(linear, constraint) else sign
    working_set.active_signs[constraint] = sign
    working_set.schur_constraints[k] = constraint
    working_set.counters[SCHUR_COUNT] = k + 1


@subroutine()
def delete_constraint(working_set: WorkingSet, state: DualState, position: int) -> None:
    """Drop the constraint at `position`, whose multiplier is zero. Column n of `basis` is rotated too."""
    last = working_set.counters[SCHUR_COUNT] - 1
    working_set.active_signs[working_set.schur_constraints[position]] = 0.0
    for k in range(max(position, 0), last):
        working_set.schur_constraints[k] = working_set.schur_constraints[k + 1]
        state.multipliers[k] = state.multipliers[k + 1]
        state.signs[k] = state.signs[k + 1]
        state.norms[k] = state.norms[k + 1]
    delete_column(state.triangle, last + 1, position, state.basis)
    working_set.counters[SCHUR_COUNT] = last
    working_set.counters[GENERATION] += 1


@subroutine()
def place_on_active_bounds(linear: LinearParts, working_set: WorkingSet, x: Floats) -> None:
    """Remove the rounding error of the variables that have an active bound."""
    row_count = len(linear.rhs)
    for j in range(len(x)):
        sign = working_set.active_signs[row_count + j]
        x[j] = get_active_rhs(linear, row_count + j, sign) if sign else x[j]


@subroutine()
def _compute_precise_residual(rhs: float, row: Floats, x: Floats) -> float:
    """Return rhs - row'x in twice the working precision, by the exact sums and products of Dekker (1971)."""
    total, error = rhs, 0.0
    for j in range(len(x)):
        a, b = -row[j], x[j]
        a_high, b_high = _SPLITTER * a - (_SPLITTER * a - a), _SPLITTER * b - (_SPLITTER * b - b)
        a_low, b_low = a - a_high, b - b_high
        product = a * b
        error += a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
        previous, total = total, total + product
        error += previous - (total - (total - previous)) + (product - (total - previous))
    return total + error


@subroutine()
def apply_newton_step(linear: LinearParts, working_set: WorkingSet, state: DualState) -> None:
    """Move x to the minimiser on the working set, given the dual residual at x in `residual`."""
    n = len(state.x)
    active_count = working_set.counters[SCHUR_COUNT]
    range_step, coordinates = state.dual_step[:active_count], state.normal
    compute_primal_residual(linear, working_set, state.x, range_step)
    for k in range(active_count if max_abs(state.x) > _MAX_PLAIN_NORM else 0):
        i = working_set.schur_constraints[k]
        if i < len(linear.rhs):
            rhs = get_active_rhs(linear, i, working_set.active_signs[i])
            range_step[k] = _compute_precise_residual(rhs, linear.rows[i], state.x)
    substitute_forward(state.triangle, range_step)
    multiply_dense(state.basis, working_set.residual, coordinates)
    for k in range(active_count):
        state.basis[k, n] = range_step[k] + coordinates[k]
        coordinates[k] = -range_step[k]
    step = working_set.residual  # summed apart from x, which may be far larger
    fill_vector(step, 0.0)
    add_combination(state.basis, np.int64(0), coordinates, step)  # type: ignore[arg-type]
    add_multiple(-1.0, step, state.x)
