"""The compiler pipelines of entry points and subroutines: Numba's own, without the work that they repeat."""

import functools
import gc
import types as python_types
from typing import Any

from numba import types
from numba.core import typed_passes, untyped_passes
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass

from qpkit.jit.compiler.boxing import BoxingContext
from qpkit.jit.compiler.linking import EntryLibrary, SubroutineLibrary
from qpkit.jit.compiler.lowering import CompactLower


def _is_numeric(numba_type: Any) -> bool:
    return isinstance(numba_type, types.Number | types.Boolean | types.Array)


class _CachingTypingContext:
    """A proxy that remembers the signatures of operators. Numba searches all candidates at each use."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._resolve_operator = functools.cache(lambda *call: context.resolve_function_type(*call, {}))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        is_operator = getattr(getattr(function, "typing_key", function), "__module__", None) == "_operator"
        if is_operator and all(map(_is_numeric, arguments)):
            return self._resolve_operator(function, tuple(arguments))
        return self._context.resolve_function_type(function, arguments, keywords)


_get_caching_context = functools.cache(_CachingTypingContext)


@register_pass(mutates_CFG=False, analysis_only=False)
class _CompactLowering(typed_passes.NativeLowering):
    _name = "qpkit_lowering"
    lowering_class = CompactLower


class _Pipeline(Compiler):
    library_class: Any

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        state.typingctx = _get_caching_context(state.typingctx)
        was_collecting = gc.isenabled()
        gc.disable()  # the collector would scan the growing IR again and again
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()

    def define_pipelines(self) -> list[Any]:
        """Leave out the costly passes that have nothing to do in this function."""
        [manager] = super().define_pipelines()
        skipped = set()
        if not any(isinstance(value, python_types.CodeType) for value in self.state.func_id.code.co_consts):
            skipped.add(untyped_passes.InlineClosureLikes)
        if not self.state.flags.nrt:  # the rewrites fuse array expressions, which allocate
            skipped.add(typed_passes.NopythonRewrites)
        manager.passes = [
            (_CompactLowering if compiler_pass is typed_passes.NativeLowering else compiler_pass, description)
            for compiler_pass, description in manager.passes
            if compiler_pass not in skipped
        ]
        return [manager]


class SubroutinePipeline(_Pipeline):
    """Compiles a function that only compiled code calls."""

    library_class = SubroutineLibrary


class EntryPipeline(_Pipeline):
    """Compiles a function that Python calls."""

    library_class = EntryLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.targetctx = self.state.targetctx.subtarget()  # a copy: Numba's shared context is unchanged
        self.state.targetctx.__class__ = BoxingContext
        return super().compile_extra(function)
