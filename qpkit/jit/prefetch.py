"""The software prefetch instruction, for compiled code."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# The operands of llvm.prefetch.
_FOR_READING = ir.IntType(32)(0)
_INTO_ALL_CACHE_LEVELS = ir.IntType(32)(3)
_AS_DATA = ir.IntType(32)(1)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line `offset` elements into the contiguous `array`. Any offset is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        operands = [pointer, _FOR_READING, _INTO_ALL_CACHE_LEVELS, _AS_DATA]
        prototype = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0"), operands)

    return types.void(array, types.intp), emit
