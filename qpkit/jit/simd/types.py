"""The Numba type of a SIMD vector, its widths on the target processor, and shared code generation."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from qpkit.jit.target import TARGET

AVX512 = TARGET.has_avx512

VECTOR_BYTES = 256 if AVX512 else 128
"""Four registers, which give enough independent operations to hide their latency."""

VECTORS_PER_TILE = 4 if AVX512 else 2
"""The number of accumulators that fit in half the registers. A register spill halves a loop's speed."""

MASKED_LANE_COUNT = 16 if AVX512 else 8
"""Two registers of float64: enough to hide the latency of a multiply-add, with few idle lanes."""

INT32 = ir.IntType(32)

type Vector = Any
"""The annotation of a vector, which exists only in compiled code."""


class VectorType(types.Type):
    """The type of `lane_count` values of `dtype`; by default, as many as fill VECTOR_BYTES."""

    def __init__(self, dtype: Any, lane_count: int = 0) -> None:
        self.dtype = dtype
        self.lane_count = lane_count or 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lane_count})")

    @property
    def llvm_suffix(self) -> str:
        """The suffix that selects this floating-point type in the name of an LLVM intrinsic."""
        return f"v{self.lane_count}f{self.dtype.bitwidth}"

    @property
    def llvm_bits_type(self) -> Any:
        """The LLVM vector of integers that has the same lane count and lane width."""
        return ir.VectorType(ir.IntType(self.dtype.bitwidth), self.lane_count)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element_type, vector.lane_count))


MASKED_VECTOR = VectorType(types.float64, MASKED_LANE_COUNT)


def emit_call(builder: Any, name: str, result_type: Any, *arguments: Any, **options: Any) -> Any:
    """Emit a call to the LLVM intrinsic `name`."""
    prototype = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments, **options)


def emit_shuffle(builder: Any, left: Any, right: Any, indices: Sequence[int]) -> Any:
    """Emit the vector of the lanes at `indices` in the concatenation of `left` and `right`."""
    return builder.shuffle_vector(left, right, ir.VectorType(INT32, len(indices))(list(indices)))


def emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector: VectorType) -> Any:
    """Emit a `vector` with the scalar `value` in every lane. A `value` that is a vector is returned as is."""
    if isinstance(value_type, VectorType):
        return value
    undefined = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, value_type, vector.dtype)
    first_lane = builder.insert_element(undefined, scalar, INT32(0))
    return emit_shuffle(builder, first_lane, undefined, [0] * vector.lane_count)
