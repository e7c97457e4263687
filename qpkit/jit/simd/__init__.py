"""Explicit SIMD for compiled loops that must keep their accumulators in registers.

A vector holds a few registers of one element type, and LLVM splits it to suit the processor. Vectors support
+ - * /, `abs`, `maximum` and `minimum` lane by lane; a scalar on the right is broadcast to every lane.

`load` and `store` move vectors of VECTOR_BYTES, for padded arrays. `load_masked` and `store_masked` move
up to MASKED_LANE_COUNT float64 values, for arrays of any length: LLVM's auto-vectoriser leaves the remainder
of a loop to scalar code, which is most of the work in a small QP. Offsets count elements from the start of a
contiguous array, and are checked only under NUMBA_BOUNDSCHECK.
"""

from qpkit.jit.simd.arithmetic import (
    accumulate_max_abs,
    add_product,
    broadcast,
    build_powers_of_two,
    build_zeros,
    maximum,
    minimum,
    subtract_product,
)
from qpkit.jit.simd.memory import (
    allocate_aligned,
    fetch_and_add,
    get_lane_count,
    is_transposed_block,
    load,
    load_double,
    load_masked,
    store,
    store_masked,
)
from qpkit.jit.simd.reductions import (
    MAX_TAG_COUNT,
    get_lane,
    get_tag,
    reduce_four_sums,
    reduce_max,
    reduce_max_abs,
    reduce_sum,
    tag_lanes,
)
from qpkit.jit.simd.types import AVX512, MASKED_LANE_COUNT, VECTOR_BYTES, VECTORS_PER_TILE, Vector

__all__ = [
    "AVX512", "MASKED_LANE_COUNT", "MAX_TAG_COUNT", "VECTORS_PER_TILE", "VECTOR_BYTES", "Vector",
    "accumulate_max_abs", "add_product", "allocate_aligned", "broadcast", "build_powers_of_two",
    "build_zeros", "fetch_and_add", "get_lane", "get_lane_count", "get_tag", "is_transposed_block", "load",
    "load_double", "load_masked", "maximum", "minimum", "reduce_four_sums", "reduce_max", "reduce_max_abs",
    "reduce_sum", "store", "store_masked", "subtract_product", "tag_lanes",
]  # fmt: skip
