"""The cache of compiled code, across processes, edits, checkouts and damaged files."""

import shutil

import pytest

from tests.support.scripts import linux_only, read_output, run_script, start_script

CALLEE = '''
from typing import NamedTuple
from qpkit.jit.decorators import subroutine

FACTOR = 2

class Pair(NamedTuple):
    first: int
    second: int

@subroutine()
def get_factor():
    """Return the factor."""
    return FACTOR * Pair(1, 10).first

def get_unrelated():
    return 100
'''
CALLER = """
from callee import get_factor
from qpkit.jit.decorators import compiled

@compiled()
def scale(x):
    return get_factor() * x
"""


@pytest.fixture
def checkout(tmp_path):
    """A directory with a caller and a callee in separate files, and no compiled code."""
    directory = tmp_path / "checkout"
    directory.mkdir()
    (directory / "callee.py").write_text(CALLEE)
    (directory / "caller.py").write_text(CALLER)
    return directory


def start_call(checkout, *arguments, **variables):
    """Start a process that prints scale(x) for each argument x, and then its number of compilations."""
    code = f"from caller import scale; print(*map(scale, {arguments}), len(scale.stats.cache_misses))"
    return start_script(code, checkout, **{"NUMBA_CACHE_DIR": "", **variables})


def run_call(checkout, *arguments, **variables):
    return read_output(start_call(checkout, *arguments, **variables))


def test_only_edits_that_affect_a_function_recompile_it(checkout):
    assert run_call(checkout, 1) == ["2", "1"]
    for source, expected in [
        (CALLEE.replace("Return the factor.", "Get it.\n").replace("100", "101"), ["2", "0"]),
        (CALLEE.replace("FACTOR *", "FACTOR +"), ["3", "1"]),
        (CALLEE.replace("FACTOR = 2", "FACTOR = 4"), ["4", "1"]),
        (CALLEE.replace("first: int\n    second", "second: int\n    first"), ["20", "1"]),
    ]:
        (checkout / "callee.py").write_text(source)
        assert run_call(checkout, 1) == expected


def test_checkouts_share_a_cache_directory(checkout, tmp_path):
    other_checkout = shutil.copytree(checkout, tmp_path / "other")
    cache_directory = str(tmp_path / "cache")
    assert run_call(checkout, 1, NUMBA_CACHE_DIR=cache_directory) == ["2", "1"]
    assert run_call(other_checkout, 1, NUMBA_CACHE_DIR=cache_directory) == ["2", "0"]


def test_damaged_entry_is_compiled_again(checkout):
    run_call(checkout, 1)
    [entry] = checkout.glob("__pycache__/*.nbc")
    content = entry.read_bytes()
    middle = len(content) // 2
    for damaged_content in (b"", content[:middle], content[:middle] + b"\xff" * 8 + content[middle + 8 :]):
        entry.write_bytes(damaged_content)
        assert run_call(checkout, 1) == ["2", "1"]
    assert run_call(checkout, 1) == ["2", "0"]


def test_rebinding_a_global_does_not_store_code_under_the_wrong_key(checkout):
    code = """
        import callee, caller
        caller.scale(1)
        callee.FACTOR = 5
        print(caller.scale(1.0))  # links the subroutine that was compiled with FACTOR = 2
    """
    assert run_script(code, checkout, NUMBA_CACHE_DIR="") == ["2.0"]
    assert len(list(checkout.glob("__pycache__/*.nbc"))) == 1
    (checkout / "callee.py").write_text(CALLEE.replace("FACTOR = 2", "FACTOR = 5"))
    assert run_call(checkout, 1.0) == ["5.0", "1"]


def test_two_processes_can_compile_concurrently(checkout):
    processes = [start_call(checkout, 1), start_call(checkout, 1.5)]
    assert list(map(read_output, processes)) == [["2", "1"], ["3.0", "1"]]
    assert run_call(checkout, 1, 1.5) == ["2", "3.0", "0"]


@linux_only
def test_read_only_installation_uses_the_user_cache_or_none(checkout, tmp_path):
    (checkout / "__pycache__").touch()  # unlike permissions, a file at this path also stops the superuser
    user_cache = str(tmp_path / "cache")
    assert [run_call(checkout, 1, XDG_CACHE_HOME=user_cache) for _ in range(2)] == [["2", "1"], ["2", "0"]]
    assert run_call(checkout, 1, XDG_CACHE_HOME=str(checkout / "__pycache__")) == ["2", "1"]


def test_read_only_cache_directory_is_still_read(checkout, tmp_path):
    cache_directory = str(tmp_path / "cache")
    run_call(checkout, 1, NUMBA_CACHE_DIR=cache_directory)
    code = """
        import tempfile
        from caller import scale
        def deny(**_):
            raise PermissionError
        tempfile.TemporaryFile = deny  # permissions do not stop the superuser
        print(scale(1), len(scale.stats.cache_misses))
    """
    assert run_script(code, checkout, NUMBA_CACHE_DIR=cache_directory) == ["2", "0"]


def test_compilation_does_not_advance_the_clock_of_time_limits(checkout):
    code = """
        from numba.core import event
        from caller import scale
        from qpkit.runtime import clock
        class Listener(event.Listener):
            def on_start(self, _):
                print(clock.get_time())
            on_end = on_start
        event.register("numba:compile", Listener())
        scale(1)
        print(clock.get_time())
    """
    *during, after = map(float, run_script(code, checkout, NUMBA_CACHE_DIR=""))
    assert len(during) >= 4 and min(during) == max(during) < after


def test_precompilation_compiles_each_entry_once_and_reports_failures(checkout, tmp_path):
    (checkout / "steps.py").write_text(
        "from caller import scale\n"
        "def run(x): scale(x); print('compiled ' * len(scale._cache_misses)); scale._cache_misses.clear()\n"
        "def list_steps(): return {'a': lambda: run(1), 'b': lambda: run(2), 'c': lambda: run(0.5)}\n"
        "def list_failing_steps(): return {'a': lambda: scale(None), 'b': lambda: scale(None)}\n"
    )
    code = """
        from pathlib import Path
        from qpkit.packaging.precompile import precompile_steps
        try:
            precompile_steps(Path({!r}), [{!r}])
        except Exception as error:
            print(type(error).__name__)
    """
    for name, expected_count in (("cold", 2), ("warm", 0)):
        output = run_script(
            code.format(str(tmp_path / name), "steps:list_steps"), checkout, NUMBA_CACHE_DIR=""
        )
        assert output.count("compiled") == expected_count
        assert [path.suffix for path in (tmp_path / name).glob("*/*")] == [".nbc", ".nbc"]
    assert run_script(code.format(str(tmp_path / "failed"), "steps:list_failing_steps"), checkout) == [
        "TypingError"
    ]
