"""The processor that code is generated for: an instruction-set level, so that the code runs on other models.

Numba's own settings are unchanged, so a program's other compiled functions still target the host's model.
"""

import os
import platform
from pathlib import Path
from typing import NamedTuple

from numba import config
from numba.core.codegen import get_host_cpu_features

LEVEL_VARIABLE = "QPKIT_CPU_LEVEL"
BASELINE = "baseline"

SHIPPED_DIRECTORY = Path(__file__).with_name("shipped")
"""Exists only in a compiled wheel. It holds one directory of cache entries, named after their level."""

# The features that each level of the x86-64 psABI adds, by their names in LLVM, from the lowest level up.
_V3_FEATURES = "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3 avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_ADDED_FEATURES = {
    BASELINE: "",
    "x86-64-v3": _V3_FEATURES,
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


class Target(NamedTuple):
    """A CPU name and a feature string, as LLVM takes them. `level` is None if Numba's variables set them."""

    level: str | None
    cpu_name: str
    features: str = ""

    @property
    def name(self) -> str:
        return self.level or self.cpu_name

    @property
    def has_avx512(self) -> bool:
        return self.level == "x86-64-v4" or "+avx512f" in self.features


def list_supported_levels(host_features: str) -> list[str]:
    """Return the levels that a processor with `host_features` can run, from the lowest up."""
    available = set(host_features.split(","))
    levels = []
    for level, features in _ADDED_FEATURES.items():
        if not available.issuperset(f"+{feature}" for feature in features.split()):
            break
        levels.append(level)
    return levels


def select_level(host_features: str, requested_level: str | None, shipped_directory: Path) -> str:
    """Return the requested level, or else that of the shipped code if it can run, or else the host's."""
    levels = list_supported_levels(host_features)
    if not requested_level:
        return next((level for level in levels[::-1] if (shipped_directory / level).is_dir()), levels[-1])
    if requested_level not in levels:
        raise ValueError(
            f"{LEVEL_VARIABLE} or NUMBA_CPU_NAME asks for the level {requested_level!r}, "
            f"but this processor supports only {', '.join(levels)}"
        )
    return requested_level


def _select_target() -> Target:
    cpu_name = BASELINE if config.CPU_NAME == "generic" else config.CPU_NAME
    if cpu_name in _ADDED_FEATURES and not config.CPU_FEATURES:
        level = select_level(get_host_cpu_features(), cpu_name, SHIPPED_DIRECTORY)
    elif config.CPU_NAME is not None or config.CPU_FEATURES is not None:
        features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
        return Target(None, config.CPU_NAME or "generic", features)
    else:
        level = select_level(get_host_cpu_features(), os.environ.get(LEVEL_VARIABLE), SHIPPED_DIRECTORY)
    if level != BASELINE:
        return Target(level, level)
    return Target(level, "x86-64" if platform.machine().lower() in ("x86_64", "amd64") else "generic")


TARGET = _select_target()
"""Fixed on import, because the constants of `qpkit.jit.simd` follow from it."""
