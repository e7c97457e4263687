"""Calls from compiled code to the Fortran routines that SciPy's Cython modules export."""

from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic


def _emit_pointer(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    """Fortran takes every argument by reference."""
    if isinstance(value_type, types.Array):
        pointer = context.make_array(value_type)(context, builder, value).data
    else:
        # A character is read as one byte, which is the low byte of an int32 on little-endian machines.
        scalar_type = types.float64 if isinstance(value_type, types.Float) else types.int32
        pointer = cgutils.alloca_once_value(builder, context.cast(builder, value, value_type, scalar_type))
    return builder.bitcast(pointer, cgutils.voidptr_t)


def bind_routine(module_name: str, routine_name: str) -> Any:
    """Return a function for compiled code that calls `routine_name` of the Cython module `module_name`.

    It links by symbol: Numba cannot cache a caller that holds the routine's address.
    """
    symbol = f"qpkit_{routine_name}"
    llvmlite.binding.add_symbol(symbol, get_cython_function_address(module_name, routine_name))

    def emit(context: Any, builder: Any, signature: Any, packed_arguments: Any) -> Any:
        arguments = zip(signature.args[0], cgutils.unpack_tuple(builder, packed_arguments[0]), strict=True)
        pointers = [_emit_pointer(context, builder, value_type, value) for value_type, value in arguments]
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), pointers)
        return context.get_dummy_value()

    @intrinsic
    def call_routine(typing_context, *arguments):  # type: ignore[no-untyped-def]
        return types.void(types.StarArgTuple.from_types(arguments)), emit

    return call_routine
