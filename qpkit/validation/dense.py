"""Compiled validation of dense problem data, which copies each array in the pass that checks it.

The functions return an error code; the Python caller raises the ValueError.
"""

import math

import numpy as np
from numba import types

from qpkit.jit.buffers import view_buffer
from qpkit.jit.decorators import compiled, subroutine
from qpkit.jit.simd import (
    MASKED_LANE_COUNT,
    accumulate_max_abs,
    build_zeros,
    is_transposed_block,
    load_masked,
    reduce_max_abs,
    store_masked,
)
from qpkit.linalg.cholesky import factorise_cholesky
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import copy_vector, fill_vector, max_abs

DEFINITE, SEMIDEFINITE, NOT_DEFINITE, ASYMMETRIC, INVALID = range(5)
"""Result codes. A G that is NOT_DEFINITE may still be convex; the codes above it are errors.

The last covers shapes, values and bounds.
"""

SYMMETRY_TOLERANCE = 1e-6
"""The tolerance on |G[i, j] - G[j, i]|, relative to sqrt(G[i, i] G[j, j]): a few float32 rounding errors."""
_MAX_RELATIVE_SHIFT = 1e-6  # below the shift that `require_convex_dense` allows
_TRANSPOSE_BLOCK_SIZE = 64  # rows whose cache lines stay in L1 while G is read by columns


@subroutine()
def _symmetrise_matrix(G: Floats, out: Floats, tolerance_roots: Floats) -> bool:
    """Set out = (G + G')/2. Return whether G is symmetric within tolerance. `tolerance_roots` is scratch."""
    n = len(G)
    violation_count = 0
    for i in range(n):
        tolerance_roots[i] = math.sqrt(SYMMETRY_TOLERANCE * abs(G[i, i]))
    for start in range(0, n, _TRANSPOSE_BLOCK_SIZE):
        block_size = min(_TRANSPOSE_BLOCK_SIZE, n - start)
        for i in range(n):
            row, column = G[i, start:], G[start:, i]
            out_row = out[i, start:]
            block_roots = tolerance_roots[start:]
            for j in range(block_size):
                out_row[j] = 0.5 * row[j] + 0.5 * column[j]
                violation_count += abs(row[j] - column[j]) > tolerance_roots[i] * block_roots[j]
    return violation_count == 0


@subroutine()
def copy_finite_matrix(matrix: Floats, out: Floats) -> bool:
    """Copy `matrix` to the start of `out`. Return whether every entry is finite."""
    maxima = build_zeros()
    size = matrix.size
    source = view_buffer(matrix, 0, (size,), np.float64)
    destination = view_buffer(out, 0, (size,), np.float64)
    for j in range(0, size, MASKED_LANE_COUNT):
        entries = load_masked(source, j, size - j)
        store_masked(destination, j, size - j, entries)
        maxima = accumulate_max_abs(maxima, entries)
    return reduce_max_abs(maxima) < math.inf


@subroutine()
def _is_exactly_symmetric(G: Floats) -> bool:
    """The fast path for nearly every G. It compares 4 x 4 blocks, and returns False for a smaller G."""
    n = len(G)
    is_symmetric = n >= 4
    for i in range(0, n if is_symmetric else 0, 4):
        for j in range(i, n, 4):
            is_symmetric &= is_transposed_block(G, min(i, n - 4), min(j, n - 4))
    return is_symmetric


@subroutine()
def copy_and_factorise_hessian(G: Floats, hessian_and_factor: Floats) -> int:
    """`validate_hessian`, for compiled callers."""
    symmetric_part, R = hessian_and_factor[0], hessian_and_factor[1]
    if not copy_finite_matrix(G, symmetric_part):
        return INVALID
    if not (_is_exactly_symmetric(symmetric_part) or _symmetrise_matrix(G, symmetric_part, R[0])):
        return ASYMMETRIC
    regularised_count = factorise_cholesky(symmetric_part, R, len(G))
    for i in range(len(G)):
        for j in range(0, i, MASKED_LANE_COUNT):
            store_masked(R[i], j, i - j, build_zeros())
    if not regularised_count:
        return DEFINITE
    for j in range(len(G)):  # R'R is G plus a diagonal, so a small diagonal proves convexity
        squared_norm = 0.0
        for i in range(j + 1):
            squared_norm += R[i, j] ** 2
        if not squared_norm <= (1 + _MAX_RELATIVE_SHIFT) * symmetric_part[j, j]:
            return NOT_DEFINITE
    return SEMIDEFINITE


@subroutine()
def _copy_and_count_invalid(source: Floats, out: Floats, allowed_value: float) -> int:
    """Copy `source` to the start of `out`. Count the entries that are neither finite nor `allowed_value`."""
    copy_vector(source, out)
    count = 0
    for j in range(0 if max_abs(source) < math.inf else len(source)):
        count += not ((abs(source[j]) < math.inf) | (source[j] == allowed_value))
    return count


@subroutine()
def copy_valid_vectors(g: Floats, b: Floats, d: Floats, lb: Floats, ub: Floats, out: Floats) -> bool:
    """Concatenate g, lb, ub, b and d in `out`. Return whether every entry is valid and lb <= ub.

    An empty `lb` or `ub` is stored as infinite bounds.
    """
    n = len(g)
    lower, upper = out[n : 2 * n], out[2 * n : 3 * n]
    fill_vector(lower, -math.inf)
    fill_vector(upper, math.inf)
    invalid_count = _copy_and_count_invalid(g, out, 0.0)
    invalid_count += _copy_and_count_invalid(lb, lower, -math.inf)
    invalid_count += _copy_and_count_invalid(ub, upper, math.inf)
    invalid_count += _copy_and_count_invalid(b, out[3 * n :], -math.inf)
    invalid_count += _copy_and_count_invalid(d, out[3 * n + len(b) :], 0.0)
    for j in range(n):
        invalid_count += lower[j] > upper[j]
    return invalid_count == 0


@subroutine()
def copy_valid_upper_sides(b: Floats, b_upper: Floats, out: Floats) -> bool:
    """Copy `b_upper` to the end of `out`. Return whether every entry is valid and at least that of `b`."""
    invalid_count = _copy_and_count_invalid(b_upper, out[len(out) - len(b_upper) :], math.inf)
    for i in range(len(b_upper)):
        invalid_count += b[i] > b_upper[i]
    return invalid_count == 0


_VECTOR, _MATRIX = (types.Array(types.float64, ndim, "C", readonly=True) for ndim in (1, 2))
_OUT_VECTOR, _OUT_MATRIX, _OUT_MATRICES = (types.Array(types.float64, ndim, "C") for ndim in (1, 2, 3))


@compiled(allocates=False, nogil=False, only=(*[_VECTOR] * 5, types.int64, types.int64, _OUT_VECTOR))
def validate_vectors(
    g: Floats, b: Floats, d: Floats, lb: Floats, ub: Floats, n: int, m: int, out: Floats
) -> bool:
    """Concatenate g, lb, ub, b and d in `out`. Return whether they suit n variables and m inequalities."""
    shapes_match = len(g) == len(lb) == len(ub) == n and len(b) == m and 3 * n + m + len(d) == len(out)
    return shapes_match and copy_valid_vectors(g, b, d, lb, ub, out)


@compiled(allocates=False, nogil=False, only=(*[_VECTOR] * 6, types.int64, types.int64, _OUT_VECTOR))
def validate_two_sided_vectors(
    g: Floats, b: Floats, d: Floats, lb: Floats, ub: Floats, b_upper: Floats, n: int, m: int, out: Floats
) -> bool:
    """`validate_vectors`, followed in `out` by a `b_upper` that must be at least `b`."""
    if not (len(g) == len(lb) == len(ub) == n and len(b) == len(b_upper) == m):
        return False
    if 3 * n + 2 * m + len(d) != len(out):
        return False
    return copy_valid_upper_sides(b, b_upper, out) and copy_valid_vectors(g, b, d, lb, ub, out)


@compiled(allocates=False, nogil=False, only=(_VECTOR, types.int64, _VECTOR, _OUT_VECTOR))
def append_upper_sides(vectors: Floats, b_start: int, b_upper: Floats, out: Floats) -> bool:
    """Concatenate `vectors` and `b_upper` in `out`. Return whether it is valid, and has a finite entry."""
    copy_vector(vectors, out)
    finite_count = 0
    for i in range(len(b_upper)):
        finite_count += b_upper[i] < math.inf
    return finite_count > 0 and copy_valid_upper_sides(vectors[b_start:], b_upper, out)


@compiled(allocates=False, only=(_MATRIX, _OUT_MATRICES))
def validate_hessian(G: Floats, hessian_and_factor: Floats) -> int:
    """Store (G + G')/2 and its upper Cholesky factor in `hessian_and_factor`. Return a result code."""
    return copy_and_factorise_hessian(G, hessian_and_factor)


@compiled(
    allocates=False,
    only=(*[_MATRIX, _VECTOR] * 3, _VECTOR, _VECTOR, _OUT_MATRICES, _OUT_MATRIX, _OUT_VECTOR),
)
def validate_dense(
    G: Floats,
    g: Floats,
    A: Floats,
    b: Floats,
    C: Floats,
    d: Floats,
    lb: Floats,
    ub: Floats,
    hessian_and_factor: Floats,
    rows: Floats,
    vectors: Floats,
) -> int:
    """Validate a whole dense problem in one call, since call overhead dominates for small problems.

    `hessian_and_factor` and `vectors` are filled as by `validate_hessian` and `validate_vectors`, and `rows`
    receives A stacked on C. Return a result code.
    """
    n, m, p = len(g), len(b), len(d)
    shapes_match = n > 0 and G.shape[0] == n and G.shape[1] == n and len(A) == m and len(C) == p
    shapes_match = shapes_match and (m == 0 or A.shape[1] == n) and (p == 0 or C.shape[1] == n)
    if not (shapes_match and copy_valid_vectors(g, b, d, lb, ub, vectors)):
        return INVALID
    is_finite = copy_finite_matrix(A, rows) and copy_finite_matrix(C, rows[m:])
    return copy_and_factorise_hessian(G, hessian_and_factor) if is_finite else INVALID
