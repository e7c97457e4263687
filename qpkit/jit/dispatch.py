"""Compile-time single dispatch: one name for several subroutines, selected by the first argument's type."""

from collections.abc import Callable, Mapping
from typing import Any, Concatenate

import numpy as np
from numba import types
from numba.extending import overload

from qpkit.jit.compiler.pipeline import SubroutinePipeline


def dispatch_by_type(versions: Mapping[type, Any], *, allocates: bool = False) -> Callable[..., Any]:
    """Return a subroutine that calls the entry of `versions` for the class of its first argument.

    The keys are `np.ndarray` or named-tuple classes. `allocates` is as for `subroutine`. Type checkers
    cannot infer one signature from a mapping: annotate the result to give it one.
    """

    def call_version(first: Any, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError("only compiled code can call a function made by dispatch_by_type")

    options = {"_nrt": allocates, "forceinline": True, "pipeline_class": SubroutinePipeline}
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

    @overload(call_version, jit_options=options, strict=False)
    def select_version(first, *arguments):  # type: ignore[no-untyped-def]
        first_class = np.ndarray if isinstance(first, types.Array) else first.instance_class
        selected = next(version for cls, version in versions.items() if issubclass(first_class, cls))
        return lambda first, *arguments: selected(first, *arguments)

    vars(call_version)["dispatch_table"] = dict(versions), allocates  # part of the digest of callers
    return call_version


def dispatch_by_storage[Dense, Sparse, **P, DenseResult, SparseResult](
    dense: Callable[Concatenate[Dense, P], DenseResult],
    sparse: Callable[Concatenate[Sparse, P], SparseResult],
    *,
    allocates: bool = False,
) -> Callable[Concatenate[Dense | Sparse, P], DenseResult | SparseResult]:
    """Return a subroutine that calls `dense` if its first argument is an array, and `sparse` for a `Csr`."""
    versions: dict[type, Any] = {np.ndarray: dense, tuple: sparse}
    return dispatch_by_type(versions, allocates=allocates)
