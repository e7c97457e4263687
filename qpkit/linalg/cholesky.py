"""Dense Cholesky factorisation S = R'R, updates and solves, in the leading submatrices of C-ordered arrays.

The factorisation is the blocked left-looking algorithm (Golub and Van Loan, "Matrix Computations"), with
dynamic regularisation of small pivots. Columns are deleted by Givens rotations (Gill, Golub, Murray and
Saunders, 1974, "Methods for Modifying Matrix Factorizations").

R is upper triangular, and the entries below its diagonal are ignored. Four rows are processed at a time in
registers, which is several times faster than LAPACK for small matrices. Large ones update panels with BLAS.
Throughout, p, q, r and s are the row indices of a tile, and a, b, c and d are the values in those rows.
"""

import math

import numpy as np

from qpkit.jit.decorators import subroutine
from qpkit.jit.simd import (
    MASKED_LANE_COUNT,
    add_product,
    get_lane,
    load_masked,
    store_masked,
    subtract_product,
)
from qpkit.linalg.tiles import (
    MIN_BLAS_SIZE,
    FourFloats,
    Span,
    TileRows,
    dot_tile_rows,
    get_tile_rows,
    multiply_with_blas,
    store_tile,
    subtract_tile_product,
)
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import copy_vector

_PANEL_SIZE = 96  # rows per BLAS call: enough for dgemm to be efficient, while tiles do little of the work
_MIN_RELATIVE_PIVOT = 1e-13  # a smaller fraction of its diagonal entry is rounding error
_REGULARISED_RELATIVE_PIVOT = 1e-9  # large enough that dividing by it does not amplify that rounding error
_MIN_REGULARISED_PIVOT = 1e-100  # keeps the pivot of a zero diagonal entry positive


@subroutine()
def _substitute_tile_rows(
    R: Floats, rows: TileRows, start: int, source: Floats, out: Floats, columns: Span
) -> None:
    """Compute four `rows` of out = R^-T source, from the rows of `out` between `start` and them."""
    p, q, r, s = rows
    reciprocals = 1.0 / R[p, p], 1.0 / R[q, q], 1.0 / R[r, r], 1.0 / R[s, s]
    for j in range(columns[0], columns[1], MASKED_LANE_COUNT):
        count = columns[1] - j
        a, b, c, d = subtract_tile_product(source, R, rows, out, j, count, (start, p))
        a = a * reciprocals[0]
        b = subtract_product(b, R[p, q], a) * reciprocals[1]
        c = subtract_product(subtract_product(c, R[p, r], a), R[q, r], b) * reciprocals[2]
        d = subtract_product(subtract_product(subtract_product(d, R[p, s], a), R[q, s], b), R[r, s], c)
        store_tile(out, rows, j, count, (a, b, c, d * reciprocals[3]))


@subroutine(forceinline=True)
def _regularise_pivot(pivot: float, diagonal: float) -> float:
    if pivot > _MIN_RELATIVE_PIVOT * diagonal:
        return pivot
    return _REGULARISED_RELATIVE_PIVOT * abs(diagonal) + _MIN_REGULARISED_PIVOT


@subroutine(forceinline=True)
def _factorise_diagonal_tile(
    S: Floats, source: Floats, R: Floats, rows: TileRows, start: int, count: int
) -> int:
    """Compute the tile of R that starts on the diagonal. Return its number of regularised pivots."""
    p, q, r, s = rows
    a, b, c, d = subtract_tile_product(source, R, rows, R, p, count, (start, p))
    pivot_a = _regularise_pivot(get_lane(a, 0), S[p, p])
    multipliers = a * (1.0 / pivot_a)  # dividing by the pivot keeps its square root off the critical path
    b = subtract_product(b, get_lane(a, 1), multipliers)
    c = subtract_product(c, get_lane(a, 2), multipliers)
    d = subtract_product(d, get_lane(a, 3), multipliers)
    pivot_b = _regularise_pivot(get_lane(b, 1), S[q, q])
    multipliers = b * (1.0 / pivot_b)
    c = subtract_product(c, get_lane(b, 2), multipliers)
    d = subtract_product(d, get_lane(b, 3), multipliers)
    pivot_c = _regularise_pivot(get_lane(c, 2), S[r, r])
    d = subtract_product(d, get_lane(c, 3) / pivot_c, c)
    pivot_d = _regularise_pivot(get_lane(d, 3), S[s, s])
    regularised_count = (pivot_a != get_lane(a, 0)) + (pivot_b != get_lane(b, 1) and count > 1)
    regularised_count += (pivot_c != get_lane(c, 2) and count > 2) + (pivot_d != get_lane(d, 3) and count > 3)
    roots = math.sqrt(pivot_a), math.sqrt(pivot_b), math.sqrt(pivot_c), math.sqrt(pivot_d)
    tile = a * (1 / roots[0]), b * (1 / roots[1]), c * (1 / roots[2]), d * (1 / roots[3])
    store_tile(R, rows, p, count, tile)
    if regularised_count:
        R[s, s], R[r, r], R[q, q], R[p, p] = roots[3], roots[2], roots[1], roots[0]
    return regularised_count


@subroutine()
def _factorise_panel(S: Floats, source: Floats, R: Floats, start: int, panel: Span, size: int) -> int:
    """Compute the rows `panel` of R. Return their number of regularised pivots.

    `source` is S minus the contribution of R[:start].
    """
    regularised_count = 0
    for i in range(panel[0], panel[1], 4):
        rows = get_tile_rows(i, panel[1])
        regularised_count += _factorise_diagonal_tile(S, source, R, rows, start, size - i)
        if i + MASKED_LANE_COUNT < size:
            _substitute_tile_rows(R, rows, start, source, R, (i + MASKED_LANE_COUNT, size))
    return regularised_count


@subroutine()
def factorise_cholesky(S: Floats, R: Floats, size: int) -> int:
    """Factorise the upper triangle of S[:size, :size] into R, which must not overlap S.

    A pivot that is negative or at the level of rounding error is regularised, so that for a semidefinite S,
    R is the factor of a nearby positive definite matrix. Return the number of regularised pivots.
    """
    regularised_count = 0
    panel_size = _PANEL_SIZE if size >= MIN_BLAS_SIZE else MIN_BLAS_SIZE
    for start in range(0, size, panel_size):
        stop = min(start + panel_size, size)
        source = R if start else S
        if start:
            for i in range(start, stop):
                copy_vector(S[i, start:size], R[i, start:size])
            multiply_with_blas(R, R, R, (start, stop), (start, size), start, 1.0)
        regularised_count += _factorise_panel(S, source, R, start, (start, stop), size)
    return regularised_count


@subroutine()
def solve_transposed(R: Floats, size: int, B: Floats, columns: Span) -> None:
    """Set B[:size, columns] = R^-T B[:size, columns]."""
    panel_size = _PANEL_SIZE if size >= MIN_BLAS_SIZE and columns[1] - columns[0] > 1 else size + 1
    for start in range(0, size, panel_size):
        stop = min(start + panel_size, size)
        if start:
            multiply_with_blas(R, B, B, (start, stop), columns, start, 1.0)
        for i in range(start, stop, 4):
            _substitute_tile_rows(R, get_tile_rows(i, stop), start, B, B, columns)


@subroutine()
def append_columns(S: Floats, R: Floats, old_size: int, size: int) -> int:
    """Extend R from the factor of S[:old_size, :old_size] to that of S[:size, :size].

    Only the new columns of S are read. Return the number of new pivots that were regularised.
    """
    for i in range(old_size):
        copy_vector(S[i, old_size:size], R[i, old_size:size])
    solve_transposed(R, old_size, R, (old_size, size))
    # With a literal 0, Numba would compile a second specialisation.
    return _factorise_panel(S, S, R, np.int64(0), (old_size, size), size)  # type: ignore[arg-type]


@subroutine(forceinline=True)
def _rotate_rows(upper: Floats, lower: Floats, cosine: float, sine: float) -> None:
    for j in range(0, len(upper), MASKED_LANE_COUNT):
        count = len(upper) - j
        a, b = load_masked(upper, j, count), load_masked(lower, j, count)
        store_masked(upper, j, count, add_product(a * cosine, sine, b))
        store_masked(lower, j, count, subtract_product(b * cosine, sine, a))


@subroutine(forceinline=True)
def _round_up_to_lanes(count: int) -> int:
    return (count + MASKED_LANE_COUNT - 1) & -MASKED_LANE_COUNT


@subroutine()
def delete_column(R: Floats, size: int, column: int, Q: Floats) -> None:
    """Delete `column` from R[:size, :size] and restore the triangular form by Givens rotations.

    The same rotations are applied to the rows of Q, unless Q is empty. So that vectors need no masks, up to
    MASKED_LANE_COUNT entries of each row are overwritten after the submatrix and before the diagonal.
    """
    new_size = size - 1
    for i in range(size):
        start = max(column, i - 1)
        copy_vector(R[i, start + 1 : start + 1 + _round_up_to_lanes(new_size - start)], R[i, start:])
    stop = _round_up_to_lanes(new_size)
    for i in range(max(column, 0), new_size):
        factor = 1.0 / math.sqrt(R[i, i] ** 2 + R[i + 1, i] ** 2)
        cosine, sine = R[i, i] * factor, R[i + 1, i] * factor
        start = i & -MASKED_LANE_COUNT
        _rotate_rows(R[i, start:stop], R[i + 1, start:stop], cosine, sine)
        if len(Q):
            _rotate_rows(Q[i], Q[i + 1], cosine, sine)


# In both substitutions, each block of four unknowns depends on the previous block, which stays in registers:
# reloading it with a vector load would stall store forwarding and double the time.


@subroutine(forceinline=True, fastmath={"contract"})
def _subtract_dot(value: float, a: float, b: float, c: float, d: float, solved: FourFloats) -> float:
    return value - a * solved[0] - b * solved[1] - c * solved[2] - d * solved[3]


@subroutine(fastmath={"contract"})
def substitute_forward(R: Floats, v: Floats) -> None:
    """Set v = R^-T v."""
    size = len(v)
    if not size:
        return
    p, q, r, s = get_tile_rows(0, size)
    a, b, c, d = v[p], v[q], v[r], v[s]
    for i in range(4, size + 4, 4):
        row_a, row_b, row_c, row_d = R[p], R[q], R[r], R[s]
        a = a * (1.0 / row_a[p])
        b = (b - row_a[q] * a) * (1.0 / row_b[q])
        c = (c - row_a[r] * a - row_b[r] * b) * (1.0 / row_c[r])
        d = (d - row_a[s] * a - row_b[s] * b - row_c[s] * c) * (1.0 / row_d[s])
        v[s], v[r], v[q], v[p] = d, c, b, a
        if i >= size:
            return
        solved = a, b, c, d
        p, q, r, s = get_tile_rows(i, size)
        a = _subtract_dot(v[p], row_a[p], row_b[p], row_c[p], row_d[p], solved)
        b = _subtract_dot(v[q], row_a[q], row_b[q], row_c[q], row_d[q], solved)
        c = _subtract_dot(v[r], row_a[r], row_b[r], row_c[r], row_d[r], solved)
        d = _subtract_dot(v[s], row_a[s], row_b[s], row_c[s], row_d[s], solved)
        for j in range(i + 4, size, MASKED_LANE_COUNT):
            count = size - j
            residual = subtract_product(load_masked(v, j, count), solved[0], load_masked(row_a, j, count))
            residual = subtract_product(residual, solved[1], load_masked(row_b, j, count))
            residual = subtract_product(residual, solved[2], load_masked(row_c, j, count))
            residual = subtract_product(residual, solved[3], load_masked(row_d, j, count))
            store_masked(v, j, count, residual)


@subroutine(forceinline=True)
def _subtract_adjacent_block(value: float, row: Floats, s: int, solved: FourFloats) -> float:
    """`solved` holds the unknowns s + 4 down to s + 1."""
    return _subtract_dot(value, row[s + 4], row[s + 3], row[s + 2], row[s + 1], solved)


@subroutine(fastmath={"contract"})
def substitute_backward(R: Floats, v: Floats) -> None:
    """Set v = R^-1 v."""
    solved = 0.0, 0.0, 0.0, 0.0
    for last in range(len(v) - 1, -1, -4):
        p, q, r, s = max(last - 3, 0), max(last - 2, 0), max(last - 1, 0), max(last, 0)
        a, b, c, d = v[p], v[q], v[r], v[s]
        if s + 5 < len(v):
            products = dot_tile_rows(R, (p, q, r, s), v, s + 5)
            a, b, c, d = a - products[0], b - products[1], c - products[2], d - products[3]
        if s + 1 < len(v):
            a = _subtract_adjacent_block(a, R[p], s, solved)
            b = _subtract_adjacent_block(b, R[q], s, solved)
            c = _subtract_adjacent_block(c, R[r], s, solved)
            d = _subtract_adjacent_block(d, R[s], s, solved)
        d = d * (1.0 / R[s, s])
        c = (c - R[r, s] * d) * (1.0 / R[r, r])
        b = (b - R[q, s] * d - R[q, r] * c) * (1.0 / R[q, q])
        a = (a - R[p, s] * d - R[p, r] * c - R[p, q] * b) * (1.0 / R[p, p])
        v[p], v[q], v[r], v[s] = a, b, c, d
        solved = d, c, b, a
