"""Level-1 BLAS operations on contiguous float64 vectors, inlined into compiled code."""

from typing import Any

from numpy.typing import NDArray

from qpkit.jit.decorators import subroutine
from qpkit.jit.simd import (
    MASKED_LANE_COUNT,
    accumulate_max_abs,
    add_product,
    build_zeros,
    load_masked,
    reduce_max_abs,
    reduce_sum,
    store_masked,
)
from qpkit.linalg.types import Floats


@subroutine(forceinline=True)
def dot(u: Floats, v: Floats) -> float:
    """Return u @ v[:len(u)]."""
    sums = build_zeros()
    n = len(u)
    for j in range(0, n, MASKED_LANE_COUNT):
        sums = add_product(sums, load_masked(u, j, n - j), load_masked(v, j, n - j))
    return reduce_sum(sums)


@subroutine(forceinline=True)
def add_multiple(factor: float, v: Floats, out: Floats) -> None:
    """Add factor * v to out[:len(v)]."""
    n = len(v)
    for j in range(0, n, MASKED_LANE_COUNT):
        store_masked(out, j, n - j, add_product(load_masked(out, j, n - j), factor, load_masked(v, j, n - j)))


@subroutine(forceinline=True)
def copy_vector(source: Floats, out: Floats) -> None:
    """Set out[:len(source)] = source. The shape checks of a slice assignment take seconds to compile."""
    n = len(source)
    for j in range(0, n, MASKED_LANE_COUNT):
        store_masked(out, j, n - j, load_masked(source, j, n - j))


@subroutine(forceinline=True)
def fill_vector(out: NDArray[Any], value: float) -> None:
    """Set out[:] = value. `out` may have any dtype."""
    for j in range(len(out)):
        out[j] = value


@subroutine(forceinline=True)
def max_abs(v: Floats) -> float:
    """Return the infinity norm of `v`, or NaN if `v` contains NaN."""
    maxima = build_zeros()
    n = len(v)
    for j in range(0, n, MASKED_LANE_COUNT):
        maxima = accumulate_max_abs(maxima, load_masked(v, j, n - j))
    return reduce_max_abs(maxima)
