"""The built wheel: its tags, and its use without any compilation.

As a script, this file checks the installation that PYTHONPATH names. CI uses that for a git URL.
"""

import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import warnings
import zipfile
from pathlib import Path

import pytest
from numba.core import event

import qpkit
import svm
from qpkit.jit.target import TARGET

ROOT = Path(__file__).parents[1]


def run_pip(*arguments, **variables):
    command = [sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", "--no-index"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def build_wheel(directory, **variables):
    """Build in this environment, from the checkout's cache of compiled code."""
    result = run_pip("wheel", "--no-build-isolation", "--wheel-dir", directory, ROOT, **variables)
    assert result.returncode == 0, result.stderr
    [wheel] = directory.glob("*.whl")
    return wheel


def list_files(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_compiled_wheel_runs_everything_without_compiling(tmp_path):
    wheel = build_wheel(tmp_path / "dist", QPKIT_PRECOMPILE="")
    *_, build_tag, python_tag, _, platform_tag = wheel.stem.split("-")
    assert build_tag == f"1_{TARGET.name.replace('-', '_')}"
    assert python_tag == f"cp{sysconfig.get_config_var('py_version_nodot')}"
    assert platform_tag != "any"
    installation = tmp_path / "installation"
    assert run_pip("install", "--no-compile", "--target", installation, wheel).returncode == 0
    [metadata] = installation.glob("*.dist-info")
    assert (
        f"numba=={importlib.metadata.version('numba')}"
        in importlib.metadata.Distribution.at(metadata).requires
    )

    # Permissions do not stop the superuser, so the test checks that nothing is written either.
    files = list_files(installation)
    variables = {"PYTHONPATH": str(installation), "NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run(
        [sys.executable, "-P", __file__],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert list_files(installation) == files


def test_quick_wheel_is_pure_python(tmp_path):
    wheel = build_wheel(tmp_path, QPKIT_PRECOMPILE="0")
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if name.endswith(".nbc")]


def test_invalid_variable_stops_the_build(tmp_path):
    result = run_pip("wheel", "--no-build-isolation", "--wheel-dir", tmp_path, ROOT, QPKIT_PRECOMPILE="no")
    assert "QPKIT_PRECOMPILE must be 0 or 1" in result.stderr


def run_everything():
    """Run every backend, every estimator and the manual's examples. Fail if any of them compiles."""
    assert {Path(package.__file__).parents[1] for package in (qpkit, svm)} == {
        Path(os.environ["PYTHONPATH"]).resolve()
    }
    sys.path.insert(1, str(ROOT))  # after the installation
    from tests.test_warmup import run_varied_fits, run_varied_solves

    with event.install_recorder("numba:compile") as recorder:
        with warnings.catch_warnings(action="ignore"):
            run_varied_solves()
            run_varied_fits()
        assert pytest.main(["-q", "-p", "no:cacheprovider", str(ROOT / "tests" / "test_docs.py")]) == 0
    compilations = {(str(item.data["dispatcher"]), item.data["args"]) for _, item in recorder.buffer}
    assert not compilations, compilations


if __name__ == "__main__":
    run_everything()
