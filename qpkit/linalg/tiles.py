"""Dense products on the leading submatrices of C-ordered arrays, by register blocking.

A tile is four rows of one SIMD vector each. It accumulates rank-one updates in registers, as in the inner
kernel of Goto and van de Geijn (2008), "Anatomy of High-Performance Matrix Multiplication", without packing.
"""

import numpy as np

from qpkit.jit.decorators import subroutine
from qpkit.jit.simd import (
    MASKED_LANE_COUNT,
    Vector,
    add_product,
    build_zeros,
    load_masked,
    reduce_four_sums,
    store_masked,
)
from qpkit.linalg.blas import NOT_TRANSPOSED, TRANSPOSED, dgemm
from qpkit.linalg.types import Floats

MIN_BLAS_SIZE = 400
"""The dimension from which BLAS, which packs its operands and uses threads, is faster than tiles."""
_GRAM_PANEL_WIDTH = 192  # columns per BLAS call; panels skip most of the lower triangle

type Span = tuple[int, int]
"""The start and stop of a range of indices."""
type TileRows = tuple[int, int, int, int]
type Tile = tuple[Vector, Vector, Vector, Vector]
type FourFloats = tuple[float, float, float, float]


@subroutine(forceinline=True)
def get_tile_rows(start: int, stop: int) -> TileRows:
    """Return the row indices from `start` to start + 3, clamped to stop - 1."""
    # With both known to be non-negative, LLVM drops the check for a negative index at every use.
    first, last = max(start, 0), max(stop - 1, 0)
    return first, min(first + 1, last), min(first + 2, last), min(first + 3, last)


@subroutine(forceinline=True)
def load_tile(A: Floats, rows: TileRows, j: int, count: int) -> Tile:
    """Load A[rows, j : j + count]."""
    p, q, r, s = rows
    return (
        load_masked(A[p], j, count),
        load_masked(A[q], j, count),
        load_masked(A[r], j, count),
        load_masked(A[s], j, count),
    )


@subroutine(forceinline=True)
def store_tile(A: Floats, rows: TileRows, j: int, count: int, tile: Tile) -> None:
    """Set A[rows, j : j + count] = tile. The order is reversed, so a repeated row keeps its first value."""
    store_masked(A[rows[3]], j, count, tile[3])
    store_masked(A[rows[2]], j, count, tile[2])
    store_masked(A[rows[1]], j, count, tile[1])
    store_masked(A[rows[0]], j, count, tile[0])


@subroutine(forceinline=True)
def _compute_tile_product(A: Floats, rows: TileRows, B: Floats, j: int, count: int, inner: Span) -> Tile:
    """Return A[inner, rows]' @ B[inner, j : j + count]."""
    a = b = c = d = build_zeros()
    for k in range(max(inner[0], 0), inner[1]):
        left = A[k]
        right = load_masked(B[k], j, count)
        a = add_product(a, left[rows[0]], right)
        b = add_product(b, left[rows[1]], right)
        c = add_product(c, left[rows[2]], right)
        d = add_product(d, left[rows[3]], right)
    return a, b, c, d


@subroutine(forceinline=True)
def subtract_tile_product(
    source: Floats, A: Floats, rows: TileRows, B: Floats, j: int, count: int, inner: Span
) -> Tile:
    """Return source[rows, j : j + count] - A[inner, rows]' @ B[inner, j : j + count]."""
    a, b, c, d = _compute_tile_product(A, rows, B, j, count, inner)
    tile = load_tile(source, rows, j, count)
    return tile[0] - a, tile[1] - b, tile[2] - c, tile[3] - d


@subroutine(forceinline=True)
def _add_tile_products(sums: Tile, A: Floats, rows: TileRows, v: Floats, j: int, count: int) -> Tile:
    a, b, c, d = load_tile(A, rows, j, count)
    right = load_masked(v, j, count)
    return (
        add_product(sums[0], a, right),
        add_product(sums[1], b, right),
        add_product(sums[2], c, right),
        add_product(sums[3], d, right),
    )


@subroutine(forceinline=True)
def dot_tile_rows(A: Floats, rows: TileRows, v: Floats, start: int) -> FourFloats:
    """Return A[rows, start : len(v)] @ v[start:]."""
    zero = build_zeros()
    sums = zero, zero, zero, zero
    tail_count = max(len(v) - start, 0) % MASKED_LANE_COUNT  # apart, so that the loop has no masks
    for j in range(start, len(v) - tail_count, MASKED_LANE_COUNT):
        sums = _add_tile_products(sums, A, rows, v, j, np.int64(MASKED_LANE_COUNT))  # type: ignore[arg-type]
    if tail_count:
        sums = _add_tile_products(sums, A, rows, v, len(v) - tail_count, tail_count)
    return reduce_four_sums(sums[0], sums[1], sums[2], sums[3])


@subroutine()
def multiply_dense(A: Floats, v: Floats, out: Floats) -> None:
    """Set out = A[:len(out), :len(v)] @ v."""
    for i in range(0, len(out), 4):
        p, q, r, s = get_tile_rows(i, len(out))
        out[p], out[q], out[r], out[s] = dot_tile_rows(A, (p, q, r, s), v, np.int64(0))  # type: ignore[arg-type]


@subroutine()
def add_combination(A: Floats, start: int, weights: Floats, out: Floats) -> None:
    """Add weights[start:] @ A[start : len(weights), :len(out)] to `out`."""
    for i in range(start, len(weights), 4):
        p, q, r, s = rows = get_tile_rows(i, len(weights))
        a, b, c, d = weights[p], weights[q] * (q > p), weights[r] * (r > q), weights[s] * (s > r)
        for j in range(0, len(out) if a or b or c or d else 0, MASKED_LANE_COUNT):
            count = len(out) - j
            tile = load_tile(A, rows, j, count)
            total = add_product(add_product(load_masked(out, j, count), a, tile[0]), b, tile[1])
            store_masked(out, j, count, add_product(add_product(total, c, tile[2]), d, tile[3]))


@subroutine()
def multiply_with_blas(
    A: Floats, B: Floats, out: Floats, rows: Span, columns: Span, inner_size: int, beta: float
) -> None:
    """Compute A[:inner_size, rows]' @ B[:inner_size, columns].

    The product replaces out[rows, columns] if `beta` is 0, and is subtracted from it if `beta` is 1.
    """
    i, row_stop = rows
    j, column_stop = columns
    A_block = A[0, i:]
    B_block = B[0, j:]
    out_block = out[i, j:]
    alpha = 1.0 - 2.0 * beta
    dgemm(
        NOT_TRANSPOSED, TRANSPOSED, column_stop - j, row_stop - i, inner_size,
        alpha, B_block, B.shape[1], A_block, A.shape[1], beta, out_block, out.shape[1],
    )  # fmt: skip


@subroutine()
def extend_gram(V: Floats, row_count: int, columns: Span, H: Floats) -> None:
    """Compute `columns` of the upper triangle of the Gram matrix H = V[:row_count]' @ V[:row_count]."""
    start, stop = columns
    first = np.int64(0)  # with a literal, Numba would compile second specialisations
    if row_count >= MIN_BLAS_SIZE:
        for j in range(start, stop, _GRAM_PANEL_WIDTH):
            panel_stop = min(j + _GRAM_PANEL_WIDTH, stop)
            multiply_with_blas(V, V, H, (first, panel_stop), (j, panel_stop), row_count, 0.0)  # type: ignore[arg-type]
        return
    for j in range(start, stop, MASKED_LANE_COUNT):
        for i in range(0, min(j + MASKED_LANE_COUNT, stop), 4):
            rows = get_tile_rows(i, stop)
            tile = _compute_tile_product(V, rows, V, j, stop - j, (first, row_count))  # type: ignore[arg-type]
            store_tile(H, rows, j, stop - j, tile)
