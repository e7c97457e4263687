"""Convex quadratic programs: minimise x'Gx/2 + g'x + constant subject to Ax >= b, Cx = d, lb <= x <= ub."""

import lazy_loader

from qpkit.migration import register_format_1_modules

# The names in __init__.pyi are imported on first use, so that `import qpkit` does not load Numba.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("interop", "io", "plot")]

register_format_1_modules()
