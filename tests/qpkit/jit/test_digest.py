"""The digest of a compiled function changes exactly when its machine code can."""

import importlib
import sys

import numba
import pytest

from qpkit.jit.digest import ReferenceGraph

SOURCES = {
    "sample_callee": '''
import numpy as np
from typing import NamedTuple
from qpkit.jit.decorators import subroutine
from qpkit.jit.dispatch import dispatch_by_storage

SCALE = 2.5
OFFSET = 7.5
UNUSED = 11
TABLE = np.array([1.0, 4.0])

class Local(NamedTuple):
    first: float
    second: float = 6.0

class Argument(NamedTuple):
    left: float
    right: float

@subroutine()
def compute_factor(shift=0.125):
    """Return the factor."""
    return 3.5 * SCALE + TABLE[1] + Local(1.0).first + shift

@subroutine(simd=False)
def get_dense(rows):
    return 100

@subroutine()
def get_sparse(rows):
    return 200

get_version = dispatch_by_storage(get_dense, get_sparse)

def build_adder(increment):
    return subroutine()(lambda x: x + increment)

add_increment = build_adder(0.75)

@subroutine()
def count_down(n):
    return count_down(n - 1) if n else 300

@subroutine()
def get_unrelated():
    return 400
''',
    "sample_extension": """
from numba.extending import overload

def get_overloaded(): ...

overload(get_overloaded)(lambda: lambda: 500)
""",
    "sample_caller": """
import sample_callee
from qpkit.jit.decorators import compiled
from sample_callee import add_increment, compute_factor, count_down, get_version
from sample_extension import get_overloaded

@compiled()
def evaluate(argument):
    total = compute_factor() + get_version(argument) + count_down(2) + get_overloaded()
    return add_increment(total) + sample_callee.OFFSET + argument.left
""",
}


@pytest.fixture
def compute_digest(tmp_path_factory, monkeypatch):
    def compute_after_edit(old="", new=""):
        directory = tmp_path_factory.mktemp("checkout")
        monkeypatch.syspath_prepend(directory)
        for name, source in SOURCES.items():
            (directory / f"{name}.py").write_text(source.replace(old, new))
        try:
            caller = importlib.import_module("sample_caller")
            signature = (numba.typeof(caller.sample_callee.Argument(1.0, 2.0)),)
            return ReferenceGraph().compute_digest(caller.evaluate, signature)
        finally:
            for name in SOURCES:
                sys.modules.pop(name, None)

    return compute_after_edit


CODE_EDITS = {
    "own body": ("argument.left", "argument.right"),
    "own options": ("@compiled()", "@compiled(simd=True)"),
    "callee operator": ("3.5 * SCALE", "3.5 / SCALE"),
    "callee literal": ("3.5 *", "4.5 *"),
    "callee options": ("simd=False", "simd=True"),
    "callee default": ("0.125", "0.25"),
    "recursive callee": ("300", "301"),
    "constant": ("SCALE = 2.5", "SCALE = 2.0"),
    "constant type": ("SCALE = 2.5", "SCALE = np.float32(2.5)"),
    "array constant": ("4.0]", "5.0]"),
    "module attribute": ("7.5", "8.5"),
    "closure value": ("0.75", "0.5"),
    "named tuple field order": ("first: float\n    second", "second: float\n    first"),
    "named tuple default": ("6.0", "9.0"),
    "signature field order": ("left: float\n    right", "right: float\n    left"),
    "dispatch version": ("200", "201"),
    "dispatch order": ("(get_dense, get_sparse)", "(get_sparse, get_dense)"),
    "dispatch options": ("get_sparse)", "get_sparse, allocates=True)"),
    "overload": ("500", "501"),
}
NEUTRAL_EDITS = {
    "checkout path": ("", ""),
    "docstring": ("Return the factor.", "Compute it."),
    "deleted docstring": ('    """Return the factor."""\n', ""),
    "line numbers": ("SCALE = 2.5", "# A comment.\n\nSCALE = 2.5"),
    "local name": ("total", "partial_sum"),
    "unrelated function": ("400", "401"),
    "unrelated constant": ("UNUSED = 11", "UNUSED = 12"),
}


@pytest.mark.parametrize("edit", CODE_EDITS)
def test_code_edit_changes_the_digest(compute_digest, edit):
    assert compute_digest(*CODE_EDITS[edit]) != compute_digest()


@pytest.mark.parametrize("edit", NEUTRAL_EDITS)
def test_neutral_edit_keeps_the_digest(compute_digest, edit):
    assert any(NEUTRAL_EDITS[edit][0] in source for source in SOURCES.values())
    assert compute_digest(*NEUTRAL_EDITS[edit]) == compute_digest()
