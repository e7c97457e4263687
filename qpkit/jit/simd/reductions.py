"""Scalars from SIMD vectors: single lanes, horizontal reductions, and index tags for an argmax."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from qpkit.jit.simd.types import INT32, VectorType, emit_broadcast, emit_call, emit_shuffle

MAX_TAG_COUNT = 4096
"""The number of distinct indices that `tag_lanes` can encode. It overwrites 12 bits of the mantissa."""


@intrinsic
def get_lane(_: Any, vector: Any, index: Any) -> Any:
    """Return vector[index]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return vector.dtype(vector, types.int64), emit


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes, added in any order."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element_type = arguments[0].type.element
        name = f"llvm.vector.reduce.fadd.{vector.llvm_suffix}"
        return emit_call(builder, name, element_type, element_type(-0.0), *arguments, fastmath=["reassoc"])

    return vector.dtype(vector), emit


def _emit_sum_of_halves(builder: Any, vector: Any) -> Any:
    half = vector.type.count // 2
    return builder.fadd(*(emit_shuffle(builder, vector, vector, range(k, k + half)) for k in (0, half)))


def _emit_pairwise_sums(builder: Any, left: Any, right: Any, group_size: int) -> Any:
    """Add adjacent groups of `group_size` lanes, and interleave the sums of `left` and `right`."""
    lane_count = left.type.count
    indices = [
        operand_start + group_start + k
        for group_start in range(0, lane_count, 2 * group_size)
        for operand_start in (0, lane_count)
        for k in range(group_size)
    ]
    addends = [emit_shuffle(builder, left, right, [k + shift for k in indices]) for shift in (0, group_size)]
    return builder.fadd(*addends)


@intrinsic
def reduce_four_sums(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return `reduce_sum` of four vectors of one type, with a third of the instructions."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = [_emit_sum_of_halves(builder, vector) for vector in arguments]
        left = _emit_pairwise_sums(builder, halves[0], halves[1], 1)
        right = _emit_pairwise_sums(builder, halves[2], halves[3], 1)
        sums = _emit_pairwise_sums(builder, left, right, 2)
        while sums.type.count > 4:
            sums = _emit_sum_of_halves(builder, sums)
        return cgutils.pack_array(builder, [builder.extract_element(sums, INT32(k)) for k in range(4)])

    return types.UniTuple(a.dtype, 4)(a, a, a, a), emit


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    """Return the largest lane. `vector` must hold no NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.fmax.{vector.llvm_suffix}"
        return emit_call(builder, name, arguments[0].type.element, *arguments, fastmath=["nnan"])

    return vector.dtype(vector), emit


@intrinsic
def reduce_max_abs(_: Any, accumulator: Any) -> Any:
    """Return the largest lane of a result of `accumulate_max_abs`, or NaN if any lane is NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits_type = accumulator.llvm_bits_type
        name = f"llvm.vector.reduce.smax.v{accumulator.lane_count}i{accumulator.dtype.bitwidth}"
        bits = emit_call(builder, name, bits_type.element, builder.bitcast(arguments[0], bits_type))
        return builder.bitcast(bits, arguments[0].type.element)

    return accumulator.dtype(accumulator), emit


@intrinsic
def tag_lanes(_: Any, vector: Any, offset: Any) -> Any:
    """Overwrite the lowest bits of each lane with offset + its lane index, so that a maximum has its index.

    `offset` is a multiple of the lane count. An infinity becomes NaN, which `maximum(tagged, best)` ignores.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits_type = vector.llvm_bits_type
        index_vector = VectorType(types.Integer.from_bitwidth(vector.dtype.bitwidth), vector.lane_count)
        offsets = emit_broadcast(context, builder, arguments[1], offset, index_vector)
        tags = builder.or_(offsets, bits_type(list(range(vector.lane_count))))
        value_mask = bits_type([-MAX_TAG_COUNT] * vector.lane_count)
        high_bits = builder.and_(builder.bitcast(arguments[0], bits_type), value_mask)
        return builder.bitcast(builder.or_(high_bits, tags), arguments[0].type)

    return vector(vector, offset), emit


@intrinsic
def get_tag(_: Any, value: Any) -> Any:
    """Return the index that `tag_lanes` encoded in the scalar `value`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(value.bitwidth))
        return builder.zext(builder.and_(bits, bits.type(MAX_TAG_COUNT - 1)), ir.IntType(64))

    return types.int64(value), emit
