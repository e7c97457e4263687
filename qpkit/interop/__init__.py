"""Adapters for users of cvxpy, qpsolvers, OSQP, PyTorch and JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from qpkit.interop.conversions import from_osqp, osqp_multipliers, solve_qp
from qpkit.interop.registration import register_solvers

# CvxpySolver, jax and torch are public too. Listing them would make `import *` require their libraries.
__all__ = ["from_osqp", "osqp_multipliers", "register_solvers", "solve_qp"]

if TYPE_CHECKING:
    from qpkit.interop import jax as jax
    from qpkit.interop import torch as torch
    from qpkit.interop.cvxpy_solver import CvxpySolver as CvxpySolver
else:

    def __getattr__(name: str) -> Any:
        if name in ("jax", "torch"):
            return importlib.import_module(f"{__name__}.{name}")
        if name != "CvxpySolver":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from qpkit.interop.cvxpy_solver import CvxpySolver

        return CvxpySolver
