"""Right-looking supernodal LDL' factorisation without pivoting, and its triangular solves.

The matrix is quasi-definite, so the sign of each pivot is known and every ordering has a factorisation
(Vanderbei, 1995, "Symmetric quasidefinite matrices"). Pivots that are lost to cancellation are regularised
dynamically. A single column scatters its update entry by entry; a panel computes it as a matrix product.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpkit.jit.decorators import compiled, subroutine
from qpkit.jit.simd import MASKED_LANE_COUNT, load_masked, maximum, minimum, store_masked, subtract_product
from qpkit.linalg.sparse.panels import (
    PADDING,
    TILE_WIDTH,
    load_vector,
    store_vector,
    substitute_panel_backward,
    substitute_panel_forward,
    subtract_block_product,
    unsigned,
)
from qpkit.linalg.sparse.symbolic import MAX_SUPERNODE_WIDTH, SymbolicFactor, signed
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import fill_vector

# From this number of entries, a panel exceeds the cache, and BLAS is faster than tiles in registers.
_MIN_BLAS_PANEL_SIZE = 20_000
# The number of a panel's columns that are factorised between two dgemm calls.
_PANEL_BLOCK_WIDTH = 8
# The number of an update's columns that are computed at a time, which bounds the workspace.
_UPDATE_BLOCK_WIDTH = 64
# A pivot below this fraction of the absolute sum of its terms is rounding error: twice machine epsilon.
_PIVOT_TOLERANCE = 2.0**-51
# The least regularised pivot, relative to the same sum: well above its rounding error.
_PIVOT_REGULARISATION = 16 * _PIVOT_TOLERANCE
# The least regularised pivot in absolute terms. The square of its reciprocal is still finite.
_MIN_PIVOT = 1e-150
# Smaller entries are set to zero. Fill can decay until its products are subnormal, which is very slow.
_DROP_TOLERANCE = 1e-100


class Factor(NamedTuple):
    """The numeric factor and its workspace."""

    values: Floats  # L, in the layout of `SymbolicFactor`
    pivots: Floats  # the updated diagonal until a column is eliminated, and then 1 / D
    work: Floats  # the absolute sum of each pivot's terms; in a solve, the permuted vector
    scaled_panel: Floats  # L D for the current panel
    buffer: Floats  # a block of the current update; in a solve, the entries for the current panel
    halt: NDArray[np.bool_]  # another thread sets halt[0] to cancel a long factorisation


def allocate_factor(symbolic: SymbolicFactor) -> Factor:
    """Allocate an uninitialised factor for the layout `symbolic`."""
    n = len(symbolic.order)
    row_count = symbolic.max_panel_rows
    values = np.empty(symbolic.column_start.item(n) + PADDING)
    # The padding is zeroed, because arithmetic on arbitrary bits can be slow.
    scaled_panel = np.zeros((row_count + PADDING) * min(row_count + TILE_WIDTH, MAX_SUPERNODE_WIDTH))
    buffer = np.zeros((row_count + PADDING) * min(row_count + TILE_WIDTH, _UPDATE_BLOCK_WIDTH))
    return Factor(values, np.empty(n), np.empty(n), scaled_panel, buffer, np.zeros(1, np.bool_))


@subroutine(forceinline=True)
def _regularise_pivot(pivot: float, absolute_sum: float, is_positive: bool) -> float:
    """Return `pivot`, or a replacement if it has the wrong sign or is rounding error of `absolute_sum`."""
    sign = 1.0 if is_positive else -1.0
    if sign * pivot > _PIVOT_TOLERANCE * absolute_sum:
        return pivot
    return sign * max(abs(pivot), _PIVOT_REGULARISATION * absolute_sum, _MIN_PIVOT)


@subroutine(simd=True, forceinline=True)
def _eliminate_column(symbolic: SymbolicFactor, factor: Factor, s: int, inverse_pivot: float) -> None:
    """Scale the single column of supernode `s`, and subtract its rank-one update from later columns."""
    values = factor.values
    end = symbolic.row_start[s + 1]
    offset = signed(symbolic.column_start[symbolic.first_column[s]]) + 1 - symbolic.row_start[s]
    for a in range(symbolic.row_start[s], end):
        i = symbolic.rows[a]
        entry = values[unsigned(offset + a)]
        multiplier = entry * inverse_pivot
        values[unsigned(offset + a)] = multiplier
        factor.pivots[i] -= multiplier * entry
        factor.work[i] += abs(multiplier * entry)
        target_start = symbolic.column_start[i]
        scatter_start = symbolic.scatter_start[a]
        b = unsigned(a + 1)
        while b < end:
            target = target_start + symbolic.scatter_indices[np.uint32(scatter_start + b)]
            values[target] -= multiplier * values[unsigned(offset) + b]
            b += unsigned(1)


@subroutine(forceinline=True)
def _find_first_nonzero(rows: Floats, column_count: int, stride: int) -> int:
    """Return the first column with a nonzero in the first TILE_WIDTH `rows`, or else `column_count`."""
    for j in range(column_count):
        for i in range(TILE_WIDTH):
            if rows[unsigned(j * stride + i)]:
                return j
    return column_count


@subroutine(simd=True)
def _factorise_panel(symbolic: SymbolicFactor, factor: Factor, s: int, positive_count: int) -> int:
    """Overwrite panel `s` with L and store L D in `scaled_panel`. Return the number of regularised pivots."""
    start_column = signed(symbolic.first_column[s])
    width = signed(symbolic.first_column[s + 1] - symbolic.first_column[s])
    row_count = width + signed(symbolic.row_start[s + 1] - symbolic.row_start[s])
    panel = factor.values[symbolic.column_start[start_column] :]
    scaled = factor.scaled_panel
    stride = row_count + PADDING
    for k in range(width):
        for i in range(k - k % TILE_WIDTH, row_count, MASKED_LANE_COUNT):
            store_vector(scaled, k * stride + i, load_vector(panel, k * row_count + i))
    block_width = _PANEL_BLOCK_WIDTH if width * row_count >= _MIN_BLAS_PANEL_SIZE else TILE_WIDTH
    regularised_count = 0
    for start in range(0, width, block_width):
        end = min(start + block_width, width)
        # The diagonal block of a panel of siblings is mostly zero.
        first = _find_first_nonzero(panel[start:], start, row_count) if end - start <= TILE_WIDTH else 0
        if first < start:
            A, B = scaled[first * stride + start :], panel[first * row_count + start :]
            shape = row_count - start, end - start, start - first
            subtract_block_product(A, B, scaled[start * stride + start :], shape, (stride, row_count), 1.0)
        for k in range(start, end):
            first_row = k - k % TILE_WIDTH
            for i in range(first_row, row_count, MASKED_LANE_COUNT):
                column = load_vector(scaled, k * stride + i)
                for j in range(start, k):
                    multiplier = panel[unsigned(j * row_count + k)]
                    column = subtract_product(column, load_vector(scaled, j * stride + i), multiplier)
                negligible = minimum(maximum(column, -_DROP_TOLERANCE), _DROP_TOLERANCE)
                store_vector(scaled, k * stride + i, column - negligible)
            index = unsigned(start_column + k)
            diagonal = scaled[unsigned(k * stride + k)]
            computed_pivot = factor.pivots[index] + diagonal
            absolute_sum = factor.work[index] + abs(diagonal)
            pivot = _regularise_pivot(computed_pivot, absolute_sum, symbolic.order[index] < positive_count)
            regularised_count += pivot != computed_pivot
            inverse_pivot = factor.pivots[index] = 1 / pivot
            for i in range(first_row, row_count, MASKED_LANE_COUNT):  # can overrun into the later columns
                column = load_vector(scaled, k * stride + i) * inverse_pivot
                store_masked(panel, k * row_count + i, (width - k) * row_count - i, column)
    return regularised_count


@subroutine(simd=True)
def _scatter_panel_update(symbolic: SymbolicFactor, factor: Factor, s: int) -> None:
    """Subtract the lower triangle of L D L', over the subdiagonal rows of panel `s`, from later columns."""
    width = signed(symbolic.first_column[s + 1] - symbolic.first_column[s])
    row_start = signed(symbolic.row_start[s])
    subdiagonal_rows = signed(symbolic.row_start[s + 1]) - row_start
    row_count = width + subdiagonal_rows
    values, buffer, indices = factor.values, factor.buffer, symbolic.scatter_indices
    panel = values[symbolic.column_start[symbolic.first_column[s]] :]
    stride = row_count + PADDING
    block_width = _UPDATE_BLOCK_WIDTH if width * row_count >= _MIN_BLAS_PANEL_SIZE else TILE_WIDTH
    for start in range(0, subdiagonal_rows, block_width):
        block_rows = subdiagonal_rows - start
        shape = block_rows, min(block_width, block_rows), width
        A, B = factor.scaled_panel[width + start :], panel[width + start :]
        subtract_block_product(A, B, buffer, shape, (stride, row_count), 0.0)
        for k in range(shape[1]):
            a = unsigned(row_start + start + k)
            i = symbolic.rows[a]
            diagonal = buffer[unsigned(k * stride + k)]
            factor.pivots[i] += diagonal
            factor.work[i] += abs(diagonal)
            target = signed(symbolic.column_start[i])
            source = k * stride + k + 1
            length = block_rows - k - 1
            first = signed(np.uint32(symbolic.scatter_start[a] + a + unsigned(1)))
            b = 0
            while length - b >= MASKED_LANE_COUNT:
                offset = signed(indices[unsigned(first + b)])
                if indices[unsigned(first + b + MASKED_LANE_COUNT - 1)] == offset + MASKED_LANE_COUNT - 1:
                    total = load_vector(values, target + offset) + load_vector(buffer, source + b)
                    store_vector(values, target + offset, total)
                else:
                    for lane in range(MASKED_LANE_COUNT):
                        position = unsigned(target + indices[unsigned(first + b + lane)])
                        values[position] += buffer[unsigned(source + b + lane)]
                b += MASKED_LANE_COUNT
            while b < length:
                values[unsigned(target + indices[unsigned(first + b)])] += buffer[unsigned(source + b)]
                b += 1


@compiled(allocates=False)
def factorise_ldl(
    symbolic: SymbolicFactor, factor: Factor, data: Floats, diagonal: Floats, positive_count: int
) -> int:
    """Factorise the matrix with the pattern of `symbolic`, off-diagonal entries from `data`, and `diagonal`.

    The first `positive_count` rows are expected to have positive pivots and the others negative pivots.
    Returns the number of pivots that were regularised because they did not.
    """
    fill_vector(factor.values, 0.0)
    for k in range(len(symbolic.source)):
        factor.values[symbolic.destination[k]] = data[symbolic.source[k]]
    for j in range(len(symbolic.order)):
        factor.pivots[j] = diagonal[symbolic.order[j]]
        factor.work[j] = abs(factor.pivots[j])
    regularised_count = 0
    for s in range(len(symbolic.first_column) - 1):
        j = symbolic.first_column[s]
        if symbolic.first_column[s + 1] == j + 1:
            pivot = _regularise_pivot(factor.pivots[j], factor.work[j], symbolic.order[j] < positive_count)
            regularised_count += pivot != factor.pivots[j]
            factor.pivots[j] = 1 / pivot
            _eliminate_column(symbolic, factor, s, 1 / pivot)
        elif not factor.halt[0]:
            regularised_count += _factorise_panel(symbolic, factor, s, positive_count)
            _scatter_panel_update(symbolic, factor, s)
    return regularised_count


@subroutine(simd=True)
def _substitute_forward(symbolic: SymbolicFactor, factor: Factor, x: Floats) -> None:
    """Overwrite `x` with the solution of L y = x."""
    row_start = symbolic.row_start
    for a in range(len(symbolic.leading_columns) - 1):  # all leading supernodes in one branch-free loop
        j = symbolic.leading_columns[a + 1]
        x[symbolic.rows[a]] -= x[j] * factor.values[unsigned(a + j + 1)]
    for s in range(max(symbolic.leading_count, 0), len(symbolic.first_column) - 1):
        j = symbolic.first_column[s]
        rows = symbolic.rows[row_start[s] : row_start[unsigned(s + 1)]]
        width = signed(symbolic.first_column[unsigned(s + 1)] - j)
        column_start = symbolic.column_start[j]
        if width == 1:
            x_j = x[j]
            for a in range(row_start[s], row_start[s + 1]):
                x[symbolic.rows[a]] -= x_j * factor.values[unsigned(column_start + 1 + a - row_start[s])]
            continue
        gathered = factor.buffer
        for k in range(0, width + len(rows) + PADDING, MASKED_LANE_COUNT):
            store_vector(gathered, k, load_masked(x, j + k, width - k))
        substitute_panel_forward(factor.values[column_start:], width, width + len(rows), gathered)
        for k in range(width):
            x[unsigned(j + k)] = gathered[k]
        for k in range(len(rows)):
            x[rows[k]] += gathered[unsigned(width + k)]


@subroutine()
def _substitute_backward(symbolic: SymbolicFactor, factor: Factor, x: Floats) -> None:
    """Solve D L' y = x in place for the columns after the leading supernodes."""
    for s in range(len(symbolic.first_column) - 2, symbolic.leading_count - 1, -1):
        j = symbolic.first_column[unsigned(s)]
        start, end = symbolic.row_start[unsigned(s)], symbolic.row_start[unsigned(s + 1)]
        width = signed(symbolic.first_column[unsigned(s + 1)] - j)
        column_start = symbolic.column_start[j]
        if width == 1:
            total = x[j] * factor.pivots[j]
            # Descending order shortens the dependency chain: the first row's x was computed last.
            for a in range(signed(end) - 1, signed(start) - 1, -1):
                total -= x[symbolic.rows[unsigned(a)]] * factor.values[unsigned(column_start + 1 + a - start)]
            x[j] = total
            continue
        gathered = factor.buffer[: width + signed(end - start)]
        for k in range(width):
            gathered[k] = x[unsigned(j + k)] * factor.pivots[unsigned(j + k)]
        for k in range(end - start):
            gathered[unsigned(width + k)] = x[symbolic.rows[unsigned(start + k)]]
        substitute_panel_backward(factor.values[column_start:], width, len(gathered), gathered)
        for k in range(width):
            x[unsigned(j + k)] = gathered[k]


@subroutine(simd=True)
def _substitute_leading_backward(symbolic: SymbolicFactor, factor: Factor, x: Floats) -> None:
    """Complete `_substitute_backward` for the leading supernodes."""
    a = len(symbolic.leading_columns) - 1
    for j in range(symbolic.leading_count - 1, -1, -1):
        total = x[unsigned(j)] * factor.pivots[unsigned(j)]
        # LLVM would unroll a counted loop, which is slower for short columns.
        while symbolic.leading_columns[unsigned(a)] == j:
            total -= x[symbolic.rows[unsigned(a - 1)]] * factor.values[unsigned(a + j)]
            a -= 1
        x[unsigned(j)] = total


@compiled(allocates=False)
def solve_ldl(symbolic: SymbolicFactor, factor: Factor, rhs: Floats, out: Floats) -> None:
    """Write the solution of the factorised system for `rhs` to `out`, which may alias `rhs`."""
    x = factor.work
    for j in range(len(x)):
        x[j] = rhs[symbolic.order[j]]
    _substitute_forward(symbolic, factor, x)
    _substitute_backward(symbolic, factor, x)
    _substitute_leading_backward(symbolic, factor, x)
    for j in range(len(x)):
        out[symbolic.order[j]] = x[j]
