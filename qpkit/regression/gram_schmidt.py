"""Appends columns to a thin QR factorisation, by Gram-Schmidt with reorthogonalisation.

The method is that of Daniel, Gragg, Kaufman and Stewart (1976), "Reorthogonalization and Stable Algorithms
for Updating the Gram-Schmidt QR Factorization". The orthonormal vectors are the rows of Q.
"""

import math

from qpkit.jit.decorators import subroutine
from qpkit.jit.simd import MASKED_LANE_COUNT, load_masked, store_masked, subtract_product
from qpkit.linalg.cholesky import substitute_backward
from qpkit.linalg.tiles import dot_tile_rows, get_tile_rows, load_tile
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import dot, fill_vector
from qpkit.optimality.residuals import ROUNDING

# A pass that keeps this fraction of the norm leaves the vector orthogonal to working precision.
_MIN_KEPT_FRACTION = 0.7
_MAX_PASSES = 3  # a vector that still shrinks is rounding error


@subroutine()
def orthogonalise_vector(Q: Floats, v: Floats, coefficients: Floats) -> float:
    """Set coefficients = Qv and subtract Q'coefficients from `v`. Return the norm of what remains.

    Only the first len(coefficients) rows and len(v) columns of Q are used.
    """
    size = len(coefficients)
    fill_vector(coefficients, 0.0)
    norm = math.sqrt(dot(v, v))
    for _ in range(_MAX_PASSES):
        for i in range(0, size, 4):
            rows = get_tile_rows(i, size)
            a, b, c, d = dot_tile_rows(Q, rows, v, 0)
            b, c, d = (
                b * (i + 1 < size),
                c * (i + 2 < size),
                d * (i + 3 < size),
            )  # a tile repeats its last row
            coefficients[rows[0]] += a
            coefficients[rows[1]] += b
            coefficients[rows[2]] += c
            coefficients[rows[3]] += d
            for j in range(0, len(v), MASKED_LANE_COUNT):
                count = len(v) - j
                tile = load_tile(Q, rows, j, count)
                entries = subtract_product(subtract_product(load_masked(v, j, count), a, tile[0]), b, tile[1])
                store_masked(v, j, count, subtract_product(subtract_product(entries, c, tile[2]), d, tile[3]))
        previous_norm, norm = norm, math.sqrt(dot(v, v))
        if norm >= _MIN_KEPT_FRACTION * previous_norm:
            break
    return norm


@subroutine()
def append_column(Q: Floats, R: Floats, v: Floats, column_norms: Floats, scratch: Floats) -> bool:
    """Append the column `v`, which is a view of the next row of Q. Return whether it is independent.

    `column_norms` has the norm of each column, with that of `v` last. The column is dependent if a relative
    perturbation of ROUNDING in each column could make it a combination of the others.
    """
    size = len(column_norms) - 1
    coefficients = scratch[:size]
    pivot = orthogonalise_vector(Q, v, coefficients)
    for i in range(size):
        R[i, size] = coefficients[i]
    R[size, size] = pivot
    if pivot <= _MIN_KEPT_FRACTION * column_norms[size]:
        substitute_backward(R, coefficients)
        squared_terms = column_norms[size] ** 2
        for i in range(size):
            squared_terms += (coefficients[i] * column_norms[i]) ** 2
        if not pivot > ROUNDING * math.sqrt(squared_terms):
            return False
    scale = 1.0 / pivot
    for i in range(len(v)):
        v[i] *= scale
    return True
