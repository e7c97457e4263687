"""Hatchling's build backend, with a hook that adds compiled code to wheels.

Editable installs and source distributions compile nothing, and need no run-time dependency to build. So this
file imports nothing from qpkit. There is no `prepare_metadata_for_build_wheel`, because the metadata of a
compiled wheel pins the versions that compiled it.
"""

import importlib.metadata
import os
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path
from typing import Any

import hatchling.build
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PRECOMPILE_VARIABLE = "QPKIT_PRECOMPILE"
_SHIPPED_PATH = "qpkit/jit/shipped"
# Cache keys hold their exact versions.
_PINNED_PACKAGES = ("numba", "llvmlite")

build_editable = hatchling.build.build_editable
build_sdist = hatchling.build.build_sdist
get_requires_for_build_editable = hatchling.build.get_requires_for_build_editable


def _is_precompile_enabled() -> bool:
    value = os.environ.get(_PRECOMPILE_VARIABLE) or "1"
    if value not in ("0", "1"):
        raise ValueError(f"{_PRECOMPILE_VARIABLE} must be 0 or 1, but it is {value!r}")
    return value == "1"


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    """Return the packages that compilation needs: the run-time dependencies, and `wheel` to set the tag."""
    if not _is_precompile_enabled():
        return []
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [*project["dependencies"], "wheel"]


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    """Build a wheel and return its file name, whose build tag names the instruction-set level."""
    path = Path(wheel_directory, hatchling.build.build_wheel(wheel_directory, config_settings))
    if not _is_precompile_enabled():
        return path.name
    with zipfile.ZipFile(path) as archive:
        [level] = [directory.name for directory in zipfile.Path(archive, f"{_SHIPPED_PATH}/").iterdir()]
    build_tag = f"1_{level.replace('-', '_')}"  # it must start with a digit, and have no hyphen
    command = [sys.executable, "-m", "wheel", "tags", "--remove", "--build", build_tag, str(path)]
    return subprocess.check_output(command, text=True).strip()


class PrecompileHook(BuildHookInterface):  # type: ignore[type-arg]
    """Runs the warmup steps that pyproject.toml lists, and includes their compiled code."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable" or not _is_precompile_enabled():
            return
        self._output = tempfile.TemporaryDirectory()  # removed at exit
        command = [
            sys.executable,
            "-m",
            "qpkit.packaging.precompile",
            self._output.name,
            *self.config["steps"],
        ]
        # The workers fill the cores, so BLAS threads would only compete with them.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        if subprocess.run(command, cwd=self.root, env=environment, check=False).returncode:
            raise RuntimeError(f"compilation failed; {_PRECOMPILE_VARIABLE}=0 installs without compiling")
        build_data["force_include"][self._output.name] = _SHIPPED_PATH
        build_data["dependencies"] += [
            f"{name}=={importlib.metadata.version(name)}" for name in _PINNED_PACKAGES
        ]
        build_data["pure_python"] = False
        build_data["infer_tag"] = True
