"""Content digests of compiled functions, which are the keys of the cache.

A digest covers a function's bytecode and options and, transitively, every value that it references: Numba
freezes those into the machine code. It omits docstrings, line numbers, names of local variables and paths.
Intrinsics and overloads also depend on registrations that no reference leads to, so they contribute the
source file that defines them. Every digest covers the source of `qpkit.jit.compiler` and `qpkit.jit.simd`.
"""

import dis
import enum
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

# The cache key holds the versions of these packages, so a name identifies each of their objects.
_VERSIONED_PACKAGES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_LITERAL_TYPES = {type(None), type(...), bool, int, float, complex, str, bytes, slice, range}
_CONSTANT_OPCODES = frozenset(dis.hasconst)
_CACHE, _EXTENDED_ARG, _LOAD_GLOBAL = (dis.opmap[name] for name in ("CACHE", "EXTENDED_ARG", "LOAD_GLOBAL"))


def hash_description(description: object) -> str:
    """Return the SHA-256 of `repr(description)`, in hexadecimal."""
    return hashlib.sha256(repr(description).encode()).hexdigest()


@functools.cache
def _hash_file(path: str | Path | None) -> str | None:
    if path is None or not Path(path).is_file():
        return None
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _hash_directory(name: str) -> list[str | None]:
    return [_hash_file(path) for path in sorted(Path(__file__).with_name(name).glob("*.py"))]


# Computed on import, so that it describes the code that is loaded even if the files change later.
_JIT_SOURCE_DIGEST = hash_description((_hash_directory("compiler"), _hash_directory("simd")))


def _hash_module_source(module_name: str | None) -> str | None:
    return _hash_file(getattr(sys.modules.get(module_name or ""), "__file__", None))


def _is_versioned(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _VERSIONED_PACKAGES


def _decode_instructions(code: CodeType) -> Iterator[tuple[int, int]]:
    """Yield each opcode and its operand. `dis.get_instructions` is too slow to run at every start."""
    high_bits = 0
    for opcode, operand in zip(code.co_code[::2], code.co_code[1::2]):
        if opcode == _EXTENDED_ARG:
            high_bits = (high_bits | operand) << 8
        elif opcode != _CACHE:
            yield opcode, high_bits | operand
            high_bits = 0


class _Node(NamedTuple):
    """One vertex of the reference graph: its own digest, and the functions that it references, in order."""

    digest: str
    references: list[Any]


class _NodeBuilder:
    """Describes one function or signature as nested literals, with a placeholder for each other function."""

    def __init__(self) -> None:
        self.references: list[Any] = []
        self.global_names: set[str] = set()
        self.attribute_names: set[str] = set()
        self.module_name: str | None = None

    def build_node(self, root: Any) -> _Node:
        description: object
        if isinstance(root, Dispatcher):
            options = root.targetoptions, root.locals, getattr(root, "fixed_signature", None)
            local_names = root.py_func.__code__.co_varnames if root.locals else ()
            description = self.describe_function(root.py_func), self.describe_value(options), local_names
        elif isinstance(root, FunctionType):
            dispatch_table = self.describe_value(getattr(root, "dispatch_table", None))
            description = self.describe_function(root), dispatch_table, _hash_module_source(root.__module__)
        else:
            description = self.describe_value(root)
        return _Node(hash_description(description), self.references)

    def describe_function(self, function: FunctionType) -> object:
        self.module_name = function.__module__
        code = self.describe_code(function.__code__)
        namespace = function.__globals__
        # The globals of this package are LLVM objects, which the digests of its source files cover.
        is_jit_function = self.module_name.startswith(f"{__package__}.")
        global_names = [] if is_jit_function else sorted(self.global_names & namespace.keys())
        values = (
            {name: namespace[name] for name in global_names},
            [cell.cell_contents for cell in function.__closure__ or ()],
            function.__defaults__,
            function.__kwdefaults__,
        )
        return self.module_name, function.__qualname__, code, self.describe_value(values)

    def describe_code(self, code: CodeType) -> object:
        instructions: list[object] = []
        for opcode, operand in _decode_instructions(code):
            if opcode in _CONSTANT_OPCODES:  # by value, because a docstring shifts the indices
                instructions += opcode, self.describe_value(code.co_consts[operand])
            else:
                instructions += opcode, operand
            if opcode == _LOAD_GLOBAL:
                self.global_names.add(code.co_names[operand >> 1])
        self.attribute_names.update(code.co_names)
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], code.co_argcount
        flags = code.co_flags & ~inspect.CO_HAS_DOCSTRING
        return instructions, code.co_names, code.co_exceptiontable, parameters, flags

    def describe_module(self, module: ModuleType, ancestors: tuple[ModuleType, ...] = ()) -> object:
        """Describe the attributes of `module` that the function can read."""
        if _is_versioned(module.__name__) or module in ancestors:
            return module.__name__
        attributes = {name: getattr(module, name, None) for name in sorted(self.attribute_names)}
        return [
            self.describe_module(value, (*ancestors, module))
            if isinstance(value, ModuleType)
            else self.describe_value(value)
            for value in attributes.values()
        ]

    def describe_class(self, cls: Any) -> object:
        names = [(base.__module__, base.__qualname__) for base in cls.__mro__]
        if _is_versioned(cls.__module__):
            return names
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return names, cls._fields, self.describe_value(cls.__new__.__defaults__)
        if issubclass(cls, enum.Enum):
            return names, self.describe_value({name: item.value for name, item in cls.__members__.items()})
        return names, _hash_module_source(cls.__module__)

    def describe_numba_type(self, numba_type: Any) -> object:
        """A type's name omits the fields of named tuples, so they are described too."""
        members = list(numba_type) if isinstance(numba_type, types.BaseTuple) else []
        parts = [
            getattr(numba_type, name, None) for name in ("instance_class", "dispatcher", "dtype", "type")
        ]
        return numba_type.name, self.describe_value([*members, *parts])

    def describe_value(self, value: Any) -> object:
        if type(value) in _LITERAL_TYPES:
            return value
        match value:
            case tuple() | list():
                return self.describe_class(type(value)), [self.describe_value(item) for item in value]
            case dict():
                return [(self.describe_value(key), self.describe_value(item)) for key, item in value.items()]
            case set() | frozenset():
                return "set", [self.describe_value(item) for item in sorted(value, key=repr)]
            case np.ndarray() | np.generic():
                return value.dtype, value.shape, value.strides, hashlib.sha256(value.tobytes()).digest()
            case enum.Enum():
                return self.describe_class(type(value)), value.name
            case CodeType():
                return self.describe_code(value)
            case ModuleType():
                return self.describe_module(value)
            case type():
                return self.describe_class(value)
            case types.Type():
                return self.describe_numba_type(value)
            case _Intrinsic():
                return "intrinsic", self.describe_value(value.__wrapped__)
        module_name = getattr(value, "__module__", None)
        if _is_versioned(module_name) and hasattr(value, "__qualname__"):
            return module_name, value.__qualname__
        if isinstance(value, Dispatcher | FunctionType):
            self.references.append(value)
            return ("function",)
        # An unknown value. If its repr holds an address, every process compiles again, which is safe.
        return repr(value), _hash_module_source(module_name), _hash_module_source(self.module_name)


class ReferenceGraph:
    """The references between functions, each of which is inspected once, when it is first needed."""

    def __init__(self) -> None:
        self._nodes: dict[Any, _Node] = {}

    def compute_digest(self, dispatcher: Any, signature: tuple[Any, ...]) -> str:
        """Return the digest of `dispatcher`, specialised for `signature`, and of all that it references."""
        root = _NodeBuilder().build_node((dispatcher, signature))
        # Breadth-first numbering describes the graph the same way in every process, even if it has cycles.
        queue = [root]
        indices: dict[Any, int] = {}
        for node in queue:
            for function in node.references:
                if function not in indices:
                    indices[function] = len(queue)
                    queue.append(self._get_node(function))
        graph = [(node.digest, [indices[function] for function in node.references]) for node in queue]
        return hash_description((_JIT_SOURCE_DIGEST, graph))

    def _get_node(self, function: Any) -> _Node:
        if function not in self._nodes:
            self._nodes[function] = _NodeBuilder().build_node(function)
        return self._nodes[function]
