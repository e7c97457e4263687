"""The table of backends. Each is imported when it is first used."""

import functools
import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qpkit.backends.protocol import Backend

# name: the class in the module or package of that name
BACKENDS: dict[str, str] = {
    "active_set": "ActiveSet",
    "interior_point": "InteriorPoint",
    "smo": "Smo",
    "low_rank": "LowRankBackend",
    "osqp": "Osqp",
    "cvxpy": "Cvxpy",
}


@functools.cache
def get_backend(name: str) -> Backend:
    """The backend called `name`."""
    if name not in BACKENDS:
        raise ValueError(f"unknown backend {name!r}: choose auto, {', '.join(BACKENDS)}, or pass a Backend")
    return getattr(importlib.import_module(f"{__name__}.{name}"), BACKENDS[name])()
