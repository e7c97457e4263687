"""Dense kernels on the column-major panels of a supernodal factor.

Most panels are so small that a BLAS call or a masked store costs more than their arithmetic. The kernels
therefore store whole SIMD vectors to padded workspace, and leave arbitrary values in the padding.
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
    subtract_product,
)
from qpkit.linalg.blas import NOT_TRANSPOSED, TRANSPOSED, dgemm
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import dot

unsigned = np.uint64  # a cast that removes Numba's check for a negative index

PADDING = MASKED_LANE_COUNT
"""The number of entries beyond the end of a workspace column that a kernel can access."""
TILE_WIDTH = 4
"""The number of columns that `subtract_block_product` computes at a time without BLAS."""


@subroutine(forceinline=True)
def load_vector(array: Floats, offset: int) -> Vector:
    """Load MASKED_LANE_COUNT entries from array[offset:]."""
    return load_masked(array, offset, MASKED_LANE_COUNT)


@subroutine(forceinline=True)
def store_vector(array: Floats, offset: int, vector: Vector) -> None:
    """Store MASKED_LANE_COUNT entries at array[offset:]."""
    store_masked(array, offset, MASKED_LANE_COUNT, vector)


@subroutine(forceinline=True)
def subtract_block_product(
    A: Floats, B: Floats, out: Floats, shape: tuple[int, int, int], strides: tuple[int, int], beta: float
) -> None:
    """Set out = beta * out - A B', for a `beta` of 0 or 1.

    `shape` is the rows of A, the rows of B, and their columns. `strides` is the leading dimension of A and
    `out`, and that of B. At most TILE_WIDTH rows of B are multiplied in registers, and more by BLAS.
    """
    row_count, column_count, inner_count = shape
    stride, B_stride = strides
    if column_count > TILE_WIDTH:
        dgemm(NOT_TRANSPOSED, TRANSPOSED, row_count, column_count, inner_count, -1.0, A, stride, B, B_stride,
              beta, out, stride)  # fmt: skip
        return
    for i in range(0, row_count, MASKED_LANE_COUNT):
        a = b = c = d = build_zeros()
        if beta:
            a, b = load_vector(out, i), load_vector(out, i + stride)
            c, d = load_vector(out, i + 2 * stride), load_vector(out, i + 3 * stride)
        for k in range(inner_count):
            left = load_vector(A, k * stride + i)
            a = subtract_product(a, left, B[unsigned(k * B_stride)])
            b = subtract_product(b, left, B[unsigned(k * B_stride + 1)])
            c = subtract_product(c, left, B[unsigned(k * B_stride + 2)])
            d = subtract_product(d, left, B[unsigned(k * B_stride + 3)])
        store_vector(out, i, a)
        store_vector(out, i + stride, b)
        store_vector(out, i + 2 * stride, c)
        store_vector(out, i + 3 * stride, d)


@subroutine(simd=True, forceinline=True)
def substitute_panel_forward(panel: Floats, width: int, row_count: int, x: Floats) -> None:
    """Forward substitution with one panel, unrolled over four columns. `x` is padded."""
    for k in range(0, width - 3, 4):
        l0, l1 = panel[k * row_count + k :], panel[(k + 1) * row_count + k :]
        l2, l3 = panel[(k + 2) * row_count + k :], panel[(k + 3) * row_count + k :]
        y = x[k:]
        y0 = y[0]
        y1 = y[1] = y[1] - l0[1] * y0
        y2 = y[2] = y[2] - l0[2] * y0 - l1[2] * y1
        y3 = y[3] = y[3] - l0[3] * y0 - l1[3] * y1 - l2[3] * y2
        for i in range(4, row_count - k, MASKED_LANE_COUNT):
            total = subtract_product(load_vector(y, i), load_vector(l0, i), y0)
            total = subtract_product(total, load_vector(l1, i), y1)
            total = subtract_product(total, load_vector(l2, i), y2)
            store_vector(y, i, subtract_product(total, load_vector(l3, i), y3))
    tile_end = width - width % 4
    for k in range(tile_end, width):
        x_k = x[unsigned(k)]
        for i in range(k + 1, width):
            x[unsigned(i)] -= x_k * panel[unsigned(k * row_count + i)]
    for i in range(width, row_count if tile_end < width else 0, MASKED_LANE_COUNT):
        total = load_vector(x, i)
        for k in range(tile_end, width):
            total = subtract_product(total, load_vector(panel, k * row_count + i), x[unsigned(k)])
        store_vector(x, i, total)


@subroutine(simd=True, forceinline=True)
def substitute_panel_backward(panel: Floats, width: int, row_count: int, x: Floats) -> None:
    """Back substitution with the transpose of one panel, unrolled over four columns."""
    for k in range(width - 1, width - width % 4 - 1, -1):
        total = x[unsigned(k)] - dot(x[width:row_count], panel[k * row_count + width :])
        for i in range(k + 1, width):
            total -= x[unsigned(i)] * panel[unsigned(k * row_count + i)]
        x[unsigned(k)] = total
    for k in range(width - width % 4 - 4, -1, -4):
        l0, l1 = panel[k * row_count + k :], panel[(k + 1) * row_count + k :]
        l2, l3 = panel[(k + 2) * row_count + k :], panel[(k + 3) * row_count + k :]
        y = x[k:]
        a = b = c = d = build_zeros()
        for i in range(4, row_count - k, MASKED_LANE_COUNT):
            count = row_count - k - i
            right = load_masked(y, i, count)
            a = add_product(a, load_masked(l0, i, count), right)
            b = add_product(b, load_masked(l1, i, count), right)
            c = add_product(c, load_masked(l2, i, count), right)
            d = add_product(d, load_masked(l3, i, count), right)
        sum0, sum1, sum2, sum3 = reduce_four_sums(a, b, c, d)
        y3 = y[3] - sum3
        y2 = y[2] - sum2 - l2[3] * y3
        y1 = y[1] - sum1 - l1[2] * y2 - l1[3] * y3
        y[0], y[1], y[2], y[3] = y[0] - sum0 - l0[1] * y1 - l0[2] * y2 - l0[3] * y3, y1, y2, y3
