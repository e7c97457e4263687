"""Lane-wise arithmetic on SIMD vectors."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, lower_builtin, type_callable

from qpkit.jit.simd.types import MASKED_VECTOR, Vector, VectorType, emit_broadcast, emit_call


def _is_operand(vector: Any, operand: Any) -> bool:
    return isinstance(vector, VectorType) and (operand == vector or isinstance(operand, types.Number))


@intrinsic
def broadcast(_: Any, like: Any, value: Any) -> Any:
    """Return `value` in every lane of a vector of the type of `like`, or of `load(like, 0)` for an array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_broadcast(context, builder, arguments[1], value, signature.return_type)

    return (like if isinstance(like, VectorType) else VectorType(like.dtype))(like, value), emit


@intrinsic
def build_zeros(_: Any) -> Any:
    """Return a zero vector of the type that `load_masked` returns."""
    return MASKED_VECTOR(), lambda context, *_: context.get_value_type(MASKED_VECTOR)(None)


@intrinsic
def build_powers_of_two(_: Any, vector: Any) -> Any:
    """Return the powers of two whose biased exponents are the lowest bits of the lanes of `vector`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits_type = vector.llvm_bits_type
        mantissa_bits = bits_type([int(np.finfo(vector.dtype.name).nmant)] * vector.lane_count)
        shifted = builder.shl(builder.bitcast(arguments[0], bits_type), mantissa_bits)
        return builder.bitcast(shifted, arguments[0].type)

    return vector(vector), emit


def _define_multiply_add(*, negates_product: bool) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = signature.return_type
        addend, left, right = (
            emit_broadcast(context, builder, value, value_type, vector)
            for value, value_type in zip(arguments, signature.args)
        )
        left = builder.fneg(left) if negates_product else left
        return emit_call(builder, f"llvm.fmuladd.{vector.llvm_suffix}", addend.type, left, right, addend)

    @intrinsic
    def multiply_add(_: Any, addend: Any, left: Any, right: Any) -> Any:
        is_valid = _is_operand(addend, left) and _is_operand(addend, right)
        return (addend(addend, left, right), emit) if is_valid else None

    return multiply_add


add_product = _define_multiply_add(negates_product=False)
"""add_product(a, b, c) is a + b * c, fused where the processor can. `b` and `c` may be scalars."""
subtract_product = _define_multiply_add(negates_product=True)
"""subtract_product(a, b, c) is a - b * c, fused where the processor can. `b` and `c` may be scalars."""


@intrinsic
def accumulate_max_abs(_: Any, accumulator: Any, vector: Any) -> Any:
    """Return max(accumulator, |vector|) for accumulator >= 0, with NaN where either operand is NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # Magnitudes have the order of their bit patterns, in which NaN is the largest.
        bits_type = vector.llvm_bits_type
        bit_width = vector.dtype.bitwidth
        magnitude_mask = bits_type([2 ** (bit_width - 1) - 1] * vector.lane_count)
        magnitudes = builder.and_(builder.bitcast(arguments[1], bits_type), magnitude_mask)
        name = f"llvm.smax.v{vector.lane_count}i{bit_width}"
        maxima = emit_call(builder, name, bits_type, builder.bitcast(arguments[0], bits_type), magnitudes)
        return builder.bitcast(maxima, arguments[0].type)

    return vector(vector, vector), emit


def maximum(vector: Vector, other: Any) -> Vector:
    """Return the lane-wise maximum, or `other` where either operand is NaN."""
    raise TypeError("only compiled code can call maximum")


def minimum(vector: Vector, other: Any) -> Vector:
    """Return the lane-wise minimum, or `other` where either operand is NaN."""
    raise TypeError("only compiled code can call minimum")


def _define_binary(function: Any, emit_instruction: Callable[[Any, Any, Any], Any]) -> None:
    """Implement `function` for a vector on the left, and a vector or scalar on the right."""

    @type_callable(function)
    def build_typer(_: Any) -> Any:
        return lambda left, right: left if _is_operand(left, right) else None

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, right_type = signature.args
        right = emit_broadcast(context, builder, arguments[1], right_type, vector)
        return emit_instruction(builder, arguments[0], right)


_define_binary(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define_binary(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define_binary(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define_binary(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define_binary(maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define_binary(minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@type_callable(abs)
def _build_abs_typer(_: Any) -> Any:
    return lambda vector: vector if isinstance(vector, VectorType) else None


@lower_builtin(abs, VectorType)
def _emit_abs(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return emit_call(builder, f"llvm.fabs.{signature.return_type.llvm_suffix}", arguments[0].type, *arguments)
