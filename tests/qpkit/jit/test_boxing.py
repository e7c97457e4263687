"""Results leave compiled code intact and safely under Ctrl-C, with no change to Numba for other users."""

import sys
import weakref
from typing import NamedTuple

import numpy as np

from qpkit.jit.decorators import compiled
from tests.support.scripts import linux_only, run_script


class Interval(NamedTuple):
    lower: float
    upper: float


class Result(NamedTuple):
    values: np.ndarray
    interval: Interval
    pair: tuple


@compiled()
def build_result(size):
    return Result(np.ones(size), Interval(1.0, 2.0), (size, np.zeros(1)))


def test_nested_named_tuples_keep_their_classes_and_values():
    result = build_result(3)
    assert (type(result), type(result.interval), type(result.pair)) == (Result, Interval, tuple)
    assert (result.values.tolist(), result.interval, result.pair[0]) == ([1, 1, 1], (1, 2), 3)


def test_boxing_leaks_no_references():
    array_reference = weakref.ref(build_result(3).values)
    assert array_reference() is None
    initial_count = sys.getrefcount(Interval)
    for _ in range(100):
        build_result(3)
    assert sys.getrefcount(Interval) == initial_count


def test_boxing_runs_no_python_code():
    build_result(3)
    events = []
    sys.setprofile(lambda frame, event, _: events.append((event, frame.f_code.co_name)))
    try:
        build_result(3)
    finally:
        sys.setprofile(None)
    assert [name for event, name in events if event == "call"] == []


@linux_only
def test_sigint_during_a_compiled_call_raises_keyboard_interrupt():
    code = """
        import os, signal, threading
        from tests.qpkit.jit.test_boxing import build_result

        build_result(1)
        for _ in range(12):
            try:
                threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    build_result(1_000_000)
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert run_script(code) == ["interrupted"] * 12


def test_importing_and_compiling_leave_the_conversions_of_numba_unchanged():
    code = """
        import numba
        from numba.core import pythonapi
        from numba.core.registry import cpu_target

        def get_state():
            registries = pythonapi._boxers, pythonapi._unboxers, pythonapi._reflectors
            context_class = type(cpu_target.target_context)
            methods = dict(vars(context_class)), dict(vars(pythonapi.PythonAPI))
            methods[0].pop("__slotnames__", None)  # written by copy.copy
            return [dict(registry.functions) for registry in registries], context_class, methods

        numba.njit(lambda: 0)()  # loads Numba's own conversions
        initial_state = get_state()

        import qpkit.jit.simd
        from qpkit import solve
        from tests.qpkit.jit.test_boxing import build_result

        build_result._compiler.compile((numba.int64,), None)  # bypasses the cache
        print(get_state() == initial_state)
    """
    assert run_script(code) == ["True"]
