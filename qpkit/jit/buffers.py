"""Array views of one shared buffer. Each allocation and each argument is a measurable cost in a small QP."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


@intrinsic
def view_buffer(_: Any, buffer: Any, offset: Any, shape: Any, dtype: Any) -> Any:
    """Return the C-ordered array of `shape` at buffer[offset:], for an 8-byte `dtype`.

    The view holds no reference, so it must not outlive `buffer`.
    """
    view_type = types.Array(dtype.instance_type, len(shape), "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(buffer)(context, builder, arguments[0])
        view = context.make_array(view_type)(context, builder)
        sizes = cgutils.unpack_tuple(builder, arguments[2])
        strides = [source.itemsize]
        for size in sizes[:0:-1]:
            strides.insert(0, builder.mul(strides[0], size))
        data = builder.bitcast(builder.gep(source.data, [arguments[1]]), view.data.type)
        populate_array(view, data=data, shape=sizes, strides=strides, itemsize=source.itemsize, meminfo=None)
        return view._getvalue()

    return view_type(buffer, types.int64, types.UniTuple(types.int64, len(shape)), dtype), emit
