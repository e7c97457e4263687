"""The decorators of all compiled code: lazy, cached, releasing the GIL, with IEEE division."""

from collections.abc import Callable
from typing import Any, Protocol

from numba import njit
from numba.core.compiler_lock import global_compiler_lock

from qpkit.jit.cache import ContentAddressedCache
from qpkit.jit.compiler.pipeline import EntryPipeline, SubroutinePipeline
from qpkit.runtime.clock import pause_clock

# Lets sums vectorise and products fuse. Unlike fastmath=True, it preserves NaN and infinity.
_REASSOCIATION_FLAGS = {"reassoc", "contract", "nsz"}


class Decorator(Protocol):
    """Returns a Numba dispatcher, which type checkers see with the decorated function's signature."""

    def __call__[**P, R](self, function: Callable[P, R], /) -> Callable[P, R]: ...


def _fix_signature(dispatcher: Any, signature: tuple[Any, ...]) -> None:
    """Compile only `signature`, at the first call. Arguments that cannot convert to it raise TypeError."""

    def compile_once(*_: Any, **__: Any) -> Any:
        with global_compiler_lock:
            if not dispatcher.overloads:
                dispatcher.compile(signature)
                dispatcher.disable_compile()
        return dispatcher

    dispatcher.fixed_signature = signature  # part of the digest of callers
    dispatcher._compile_for_args = compile_once


def compiled(
    *, simd: bool = False, allocates: bool = True, only: tuple[Any, ...] | None = None, **options: Any
) -> Decorator:
    """Compile an entry point: a function that Python calls.

    `simd` allows floating-point sums to be reordered. `allocates=False` turns reference counting off, as
    in a `subroutine`. `only`, a tuple of Numba types, restricts compilation to that signature; a read-only
    array type in it also accepts writable arrays. `options` go to `njit`.
    """
    fastmath = simd and _REASSOCIATION_FLAGS
    defaults = {"nogil": True, "fastmath": fastmath, "_nrt": allocates, "pipeline_class": EntryPipeline}
    options = defaults | options

    def compile_lazily(function: Any) -> Any:
        dispatcher = njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
        if options["pipeline_class"] is EntryPipeline:
            dispatcher._cache = ContentAddressedCache(dispatcher)
        if only is not None:
            _fix_signature(dispatcher, only)
        dispatcher._compile_for_args = pause_clock()(dispatcher._compile_for_args)
        return dispatcher

    return compile_lazily


def subroutine(*, simd: bool = False, allocates: bool = False, **options: Any) -> Decorator:
    """Compile a function that only compiled code calls, which takes less time than an entry point.

    Unless `allocates` is true, reference counting is off, so slices and tuples of arrays cost nothing. The
    function must then return no array, not even a view.
    """
    return compiled(
        simd=simd, allocates=allocates, no_cpython_wrapper=True, pipeline_class=SubroutinePipeline, **options
    )
