"""Calls to entry points without Numba's type dispatch, which takes about 2 µs for each named tuple."""

import functools
from collections.abc import Callable
from typing import Any

from qpkit.runtime.clock import pause_clock

_overloads: dict[tuple[Any, type], Any] = {}


def call_overload[*Arguments, Result](
    function: Callable[[*Arguments], Result], key: type, *arguments: *Arguments
) -> Result:
    """Return `function(*arguments)`, from the overload that the first call with `key` selected.

    The argument types are not checked again, so `key` must determine them, including each array's dtype and
    layout. Pass only arrays that qpkit has allocated or normalised.
    """
    if overload := _overloads.get((function, key)):
        return overload.entry_point(*arguments)  # type: ignore[no-any-return]
    result = function(*arguments)
    dispatcher: Any = function
    _overloads[function, key] = dispatcher.overloads[tuple(map(dispatcher.typeof_pyval, arguments))]
    return result


def bind_signature[**P, R](function: Callable[P, R], *signature: Any) -> Callable[[], Callable[P, R]]:
    """Return a function that loads the overload of `function` for `signature`, and returns it.

    This suits calls of a few microseconds, for which `call_overload` costs as much as it saves. As there, the
    argument types are not checked.
    """

    @functools.cache
    def load_overload() -> Any:
        with pause_clock():
            return function.compile(signature)  # type: ignore[attr-defined]

    return load_overload
