"""Basic indexing of C-ordered arrays, emitted without stack slots or branches.

For each access, Numba copies the array's structure to the stack, and a slice adds a dozen basic blocks.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils


def _list_index_types(index_type: Any) -> list[Any]:
    return list(index_type) if isinstance(index_type, types.BaseTuple) else [index_type]


def is_basic_access(array_type: Any, index_type: Any) -> bool:
    """Return whether `ArrayAccess` applies: all indices are integers, or the last is a slice with no step."""
    if not (isinstance(array_type, types.Array) and array_type.layout == "C"):
        return False
    index_types = _list_index_types(index_type)
    if index_types[-1:] == [types.slice2_type]:
        index_types.pop()
    is_numeric = isinstance(array_type.dtype, types.Number | types.Boolean)
    return is_numeric and array_type.ndim > 0 and all(isinstance(item, types.Integer) for item in index_types)


def is_element_index(array_type: Any, index_type: Any) -> bool:
    """Return whether a basic access selects one element, instead of a view."""
    return sum(isinstance(item, types.Integer) for item in _list_index_types(index_type)) == array_type.ndim


class ArrayAccess:
    """Emits `array[index]`. `pointer` is the address of the first element that is selected."""

    def __init__(
        self, context: Any, builder: Any, array_type: Any, array: Any, index_type: Any, index: Any
    ) -> None:
        self._context, self._builder, self._array = context, builder, array
        self._model = context.data_model_manager[array_type]
        shape = cgutils.unpack_tuple(builder, self._emit_field("shape"))
        indices = cgutils.unpack_tuple(builder, index) if isinstance(index_type, types.BaseTuple) else [index]
        self._view_shape = shape[len(indices) :]
        starts = []
        for axis, (item_type, item, size) in enumerate(zip(_list_index_types(index_type), indices, shape)):
            if isinstance(item_type, types.SliceType):
                start, stop = (self._emit_slice_bound(builder.extract_value(item, i), size) for i in (0, 1))
                self._view_shape.insert(0, self._emit_nonnegative(builder.sub(stop, start)))
            else:
                start = context.cast(
                    builder, item, item_type, types.intp if item_type.signed else types.uintp
                )
                if item_type.signed:
                    start = self._emit_wraparound(start, size)
                if context.enable_boundscheck:
                    cgutils.do_boundscheck(context, builder, start, size, axis)
            starts.append(start)
        offset = starts[0] if starts else cgutils.intp_t(0)
        for axis in range(1, len(shape)):
            offset = builder.mul(offset, shape[axis])
            if axis < len(starts):
                offset = builder.add(offset, starts[axis])
        self.pointer = builder.gep(self._emit_field("data"), [offset])

    def emit_view(self, view_type: Any) -> Any:
        """Emit the selected view, without taking a reference to its memory."""
        builder = self._builder
        strides = cgutils.unpack_tuple(builder, self._emit_field("strides"))[-view_type.ndim :]
        item_count = self._view_shape[0]
        for size in self._view_shape[1:]:
            item_count = builder.mul(item_count, size, flags=["nsw"])
        fields = {name: self._emit_field(name) for name in ("meminfo", "parent", "itemsize")}
        fields |= {
            "data": self.pointer,
            "nitems": item_count,
            "strides": cgutils.pack_array(builder, strides),
        }
        fields["shape"] = cgutils.pack_array(builder, self._view_shape)
        model = self._context.data_model_manager[view_type]
        view = ir.Constant(model.get_value_type(), ir.Undefined)
        for name, value in fields.items():
            view = model.set(builder, view, value, name)
        return view

    def _emit_field(self, name: str) -> Any:
        return self._model.get(self._builder, self._array, name)

    def _emit_wraparound(self, index: Any, size: Any) -> Any:
        is_negative = self._builder.icmp_signed("<", index, index.type(0))
        return self._builder.select(is_negative, self._builder.add(index, size), index)

    def _emit_nonnegative(self, value: Any) -> Any:
        return self._builder.select(
            self._builder.icmp_signed("<", value, value.type(0)), value.type(0), value
        )

    def _emit_slice_bound(self, bound: Any, size: Any) -> Any:
        bound = self._emit_nonnegative(self._emit_wraparound(bound, size))
        return self._builder.select(self._builder.icmp_signed("<", bound, size), bound, size)
