"""Loads and stores of SIMD vectors, aligned allocation, and an atomic counter."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from qpkit.jit.simd.types import (
    AVX512,
    INT32,
    MASKED_LANE_COUNT,
    MASKED_VECTOR,
    VectorType,
    emit_broadcast,
    emit_call,
    emit_shuffle,
)

_CACHE_LINE_BYTES = 64
_FLOAT64_BYTES = 8
_PAGE_BYTES = 4096  # the smallest unit of memory protection on x86


def allocate_aligned(size: int, dtype: Any, allocate: Any = np.empty) -> Any:
    """Return a new 1-D array that starts on a cache line, where vector loads are fastest."""
    padded = allocate(size + _CACHE_LINE_BYTES // np.dtype(dtype).itemsize, dtype)
    start = -padded.ctypes.data % _CACHE_LINE_BYTES // padded.itemsize
    return padded[start : start + size]


def _emit_bounds_check(context: Any, builder: Any, array: Any, offset: Any, count: Any) -> None:
    for index in (offset, builder.add(offset, builder.sub(count, count.type(1)))):
        cgutils.do_boundscheck(context, builder, index, array.nitems)


def _emit_pointer(context: Any, builder: Any, array: Any, offset: Any, vector: VectorType) -> Any:
    return builder.bitcast(builder.gep(array.data, [offset]), context.get_value_type(vector).as_pointer())


def _emit_checked_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, vector: VectorType
) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        _emit_bounds_check(context, builder, array, offset, offset.type(vector.lane_count))
    return _emit_pointer(context, builder, array, offset, vector)


def _emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = _emit_checked_pointer(context, builder, signature, arguments, signature.return_type)
    return builder.load(pointer, align=1)


@intrinsic
def get_lane_count(_: Any, array: Any) -> Any:
    """Return the number of elements of `array` that `load` reads."""
    lane_count = VectorType(array.dtype).lane_count
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, lane_count)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Load VECTOR_BYTES from array[offset:]."""
    return VectorType(array.dtype)(array, offset), _emit_load


@intrinsic
def load_double(_: Any, array: Any, offset: Any) -> Any:
    """Load twice as many lanes as `load`, which hides the latency of a long dependency chain."""
    return VectorType(array.dtype, 2 * VectorType(array.dtype).lane_count)(array, offset), _emit_load


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Store every lane of `vector` at array[offset:]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _emit_checked_pointer(context, builder, signature, arguments, vector)
        builder.store(arguments[2], pointer, align=1)

    return types.void(array, offset, VectorType(array.dtype, vector.lane_count)), emit


def _emit_masked_access(
    context: Any,
    builder: Any,
    signature: Any,
    arguments: Any,
    emit_masked: Callable[[Any, Any], Any],
    emit_unmasked: Callable[[Any], Any],
) -> Any:
    """Access array[offset : offset + count] by emit_masked(pointer, mask) or emit_unmasked(pointer)."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    offset, count = arguments[1:3]
    is_full = builder.icmp_signed(">=", count, count.type(MASKED_LANE_COUNT))
    count = builder.select(is_full, count.type(MASKED_LANE_COUNT), count)
    if context.enable_boundscheck:
        with builder.if_then(builder.icmp_signed(">", count, count.type(0))):
            _emit_bounds_check(context, builder, array, offset, count)
    pointer = _emit_pointer(context, builder, array, offset, MASKED_VECTOR)
    counts = emit_broadcast(context, builder, count, types.int64, VectorType(types.int32, MASKED_LANE_COUNT))
    mask = builder.icmp_signed("<", counts.type(list(range(MASKED_LANE_COUNT))), counts)
    if AVX512:
        return emit_masked(pointer, mask)
    # Without AVX-512 a masked access is slower than a branch around it.
    result = cgutils.alloca_once(builder, context.get_value_type(MASKED_VECTOR))
    with builder.if_else(is_full, likely=True) as (full_branch, partial_branch):
        with full_branch:
            builder.store(emit_unmasked(pointer), result)
        with partial_branch:
            builder.store(emit_masked(pointer, mask), result)
    return builder.load(result)


def _emit_partial_load(builder: Any, pointer: Any, count: Any, emit_masked: Callable[[], Any]) -> Any:
    """Load a whole vector and clear the lanes from `count` on, unless the vector crosses a page boundary.

    A load that stays in the page of a valid element cannot fault. AVX's masked load takes six times as long
    on some AMD processors.
    """
    word = ir.IntType(64)
    bits = ir.VectorType(word, MASKED_LANE_COUNT)
    vector = ir.VectorType(ir.DoubleType(), MASKED_LANE_COUNT)
    page_offset = builder.and_(builder.ptrtoint(pointer, word), word(_PAGE_BYTES - 1))
    max_offset = word(_PAGE_BYTES - MASKED_LANE_COUNT * _FLOAT64_BYTES)
    # An empty range may start one past the end of an array, and so at offset 0 of an unmapped page.
    is_in_page = builder.icmp_unsigned("<", builder.sub(page_offset, word(1)), max_offset)
    result = cgutils.alloca_once(builder, vector)
    with builder.if_else(is_in_page, likely=True) as (in_page_branch, crossing_branch):
        with in_page_branch:
            # A mask from a table, because LLVM would repeat a comparison in every iteration of a loop.
            entries = [-1] * MASKED_LANE_COUNT + [0] * MASKED_LANE_COUNT
            table = builder.module.globals.get("lane_masks") or cgutils.global_constant(
                builder.module, "lane_masks", ir.ArrayType(word, len(entries))(entries)
            )
            count = builder.select(builder.icmp_signed(">", count, word(0)), count, word(0))
            mask_pointer = builder.gep(table, [word(0), builder.sub(word(MASKED_LANE_COUNT), count)])
            mask, whole = (
                builder.load(builder.bitcast(address, bits.as_pointer()), align=_FLOAT64_BYTES)
                for address in (mask_pointer, pointer)
            )
            builder.store(builder.bitcast(builder.and_(mask, whole), vector), result)
        with crossing_branch:
            builder.store(emit_masked(), result)
    return builder.load(result)


def _supports_masked_access(array: Any) -> bool:
    return (array.dtype, array.ndim, array.layout) == (types.float64, 1, "C")


@intrinsic
def load_masked(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Load array[offset : offset + count], truncated or padded with zeros to MASKED_LANE_COUNT lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def emit_masked(pointer: Any, mask: Any) -> Any:
            name = f"llvm.masked.load.{MASKED_VECTOR.llvm_suffix}.p0"
            zeros = context.get_value_type(MASKED_VECTOR)(None)
            operands = pointer, INT32(_FLOAT64_BYTES), mask, zeros
            emit_load = functools.partial(emit_call, builder, name, zeros.type, *operands)
            if AVX512 or not builder.module.triple.startswith("x86"):
                return emit_load()
            return _emit_partial_load(builder, pointer, arguments[2], emit_load)

        def emit_unmasked(pointer: Any) -> Any:
            return builder.load(pointer, align=_FLOAT64_BYTES)

        return _emit_masked_access(context, builder, signature, arguments, emit_masked, emit_unmasked)

    return (MASKED_VECTOR(array, types.int64, types.int64), emit) if _supports_masked_access(array) else None


@intrinsic
def store_masked(_: Any, array: Any, offset: Any, count: Any, vector: Any) -> Any:
    """Store the first `count` lanes of `vector`, or all if it has fewer, at array[offset:]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[3]

        def emit_masked(pointer: Any, mask: Any) -> Any:
            name = f"llvm.masked.store.{MASKED_VECTOR.llvm_suffix}.p0"
            emit_call(builder, name, ir.VoidType(), value, pointer, INT32(_FLOAT64_BYTES), mask)
            return value

        def emit_unmasked(pointer: Any) -> Any:
            builder.store(value, pointer, align=_FLOAT64_BYTES)
            return value

        return _emit_masked_access(context, builder, signature, arguments, emit_masked, emit_unmasked)

    signature = MASKED_VECTOR(array, types.int64, types.int64, MASKED_VECTOR)
    return (signature, emit) if _supports_masked_access(array) else None


@intrinsic
def is_transposed_block(_: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Return whether matrix[i : i + 4, j : j + 4] is the transpose of matrix[j : j + 4, i : i + 4]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(matrix)(context, builder, arguments[0])
        column_count = builder.extract_value(array.shape, 1)

        def emit_row(row: Any, column: Any) -> Any:
            offset = builder.add(builder.mul(row, column_count), column)
            pointer = _emit_pointer(context, builder, array, offset, VectorType(types.float64, 4))
            return builder.load(pointer, align=_FLOAT64_BYTES)

        def emit_block(row: Any, column: Any, lane_order: Any) -> Any:
            rows = [emit_row(builder.add(row, row.type(k)), column) for k in range(4)]
            halves = [emit_shuffle(builder, rows[k], rows[k + 1], range(8)) for k in (0, 2)]
            return emit_shuffle(builder, halves[0], halves[1], lane_order)

        block = emit_block(arguments[1], arguments[2], range(16))
        transpose = emit_block(arguments[2], arguments[1], [4 * (k % 4) + k // 4 for k in range(16)])
        equal_bits = builder.bitcast(builder.fcmp_ordered("==", block, transpose), ir.IntType(16))
        return builder.icmp_unsigned("==", equal_bits, equal_bits.type(-1))

    return types.boolean(matrix, types.int64, types.int64), emit


@intrinsic
def fetch_and_add(_: Any, counter: Any, increment: Any) -> Any:
    """Add `increment` to counter[0] atomically and return the old value. Threads divide work with it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", data, arguments[1], "seq_cst")

    return counter.dtype(counter, counter.dtype), emit
