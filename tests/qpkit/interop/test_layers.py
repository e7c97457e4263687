"""The PyTorch and JAX functions.

Each library's checks run in a new process, because its threads make the tests that fork unsafe.
"""

import importlib.util
from pathlib import Path

import pytest

from tests.support.scripts import run_script


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_checks_pass(library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    path = Path(__file__).with_name(f"{library}_checks.py")
    script = f"""
        import contextlib, sys, pytest
        with contextlib.redirect_stdout(sys.stderr):
            sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "--capture=sys", {str(path)!r}]))
    """
    run_script(script, JAX_PLATFORMS="cpu")


def test_libraries_are_optional():
    script = """
        import sys
        import qpkit
        qpkit.interop.solve_qp
        assert not {"torch", "jax"} & set(sys.modules)
        for library in ("torch", "jax"):
            sys.modules[library] = None
            try:
                getattr(qpkit.interop, library)
            except ModuleNotFoundError as error:
                print(str(error).endswith(f"pip install {library}"))
    """
    assert run_script(script) == ["True", "True"]
