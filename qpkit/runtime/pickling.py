"""The format version that pickled objects carry in their state.

`__getstate__` calls `add_format_version`. `__setstate__` calls `pop_format_version` and migrates
the state if the version is older. Version 1 is the format that has no version key.
"""

import pickle
from typing import Any

FORMAT_VERSION = 2

_VERSION_KEY = "format_version"


def add_format_version(state: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `state` with the key "format_version" set to `FORMAT_VERSION`."""
    return {**state, _VERSION_KEY: FORMAT_VERSION}


def pop_format_version(state: dict[str, Any]) -> int:
    """Remove the format version from `state` and return it, or 1 if `state` has none.

    Raises `pickle.UnpicklingError` if the version is newer than `FORMAT_VERSION`.
    """
    version: int = state.pop(_VERSION_KEY, 1)
    if version > FORMAT_VERSION:
        raise pickle.UnpicklingError(
            f"the pickle has format version {version}, but this release reads versions up to "
            f"{FORMAT_VERSION}; upgrade the package to load it"
        )
    return version
