"""Conversion of results to Python objects (boxing) that runs no Python code, and so is safe under Ctrl-C.

A signal that arrives during a compiled call raises in the next Python code to run. Numba boxes arrays and
named tuples by unpickling their classes in Python, and does not check for an exception: the outcome is a
SystemError or a segmentation fault. Here the classes are constants of the function's environment, so
KeyboardInterrupt is raised after the call returns. Only functions compiled with `BoxingContext` change.
"""

from typing import Any

from numba import types
from numba.core.boxing import box_tuple
from numba.core.cpu import CPUContext
from numba.core.pythonapi import PythonAPI, _BoxContext


class _ResultApi(PythonAPI):
    """Emits the code that boxes a result."""

    def __init__(self, context: Any, builder: Any, env_manager: Any) -> None:
        super().__init__(context, builder)
        self._env_manager = env_manager

    def serialize_object(self, value: Any) -> Any:
        """Return a borrowed reference to the constant `value`, instead of its pickle."""
        return self._env_manager.read_const(self._env_manager.add_const(value))

    def unserialize(self, reference: Any) -> Any:
        self.incref(reference)
        return reference

    def from_native_value(self, numba_type: Any, value: Any, env_manager: Any = None) -> Any:
        if not isinstance(numba_type, types.BaseNamedTuple):
            return super().from_native_value(numba_type, value, env_manager)
        fields = box_tuple(numba_type, value, _BoxContext(self.context, self.builder, self, env_manager))
        # A named tuple's own __new__ is Python code; that of tuple is C.
        constructor = self.serialize_object(tuple.__new__)
        tuple_class = self.serialize_object(numba_type.instance_class)
        result = self.call_function_objargs(constructor, [tuple_class, fields])
        self.decref(fields)
        return result


class _WrapperApi(PythonAPI):
    """Emits the call wrapper. Arguments and exceptions keep Numba's conversions, which check for errors."""

    def from_native_return(self, numba_type: Any, value: Any, env_manager: Any) -> Any:
        result_api = _ResultApi(self.context, self.builder, env_manager)
        return result_api.from_native_return(numba_type, value, env_manager)


class BoxingContext(CPUContext):
    """A target context whose call wrappers box results without running Python code."""

    def get_python_api(self, builder: Any) -> Any:
        return _WrapperApi(self, builder)
