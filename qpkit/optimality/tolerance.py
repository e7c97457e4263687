"""The tolerance on the optimality conditions."""

import math
import numbers
from typing import NamedTuple


class Tolerance(NamedTuple):
    """Each residual must be within `absolute + relative * its own scale`.

    `stationarity` is a further absolute tolerance for Gx + g - A'lam - C'mu - lam_lb + lam_ub alone, and
    for the part of the gap that it causes. It is how first-order methods state their stopping rule.
    """

    absolute: float = 0.0
    relative: float = 1e-8
    stationarity: float = 0.0


DEFAULT_TOLERANCE = Tolerance()


def build_tolerance(tol: float | None, rtol: float | None, dual_tol: float | None = None) -> Tolerance:
    """The tolerance that `solve`'s arguments describe. Giving one of tol and rtol sets the other to zero."""
    for name, value in (("tol", tol), ("rtol", rtol), ("dual_tol", dual_tol)):
        if value is not None and not (isinstance(value, float | numbers.Real) and 0 <= value < math.inf):
            raise ValueError(f"{name} must be a finite number, zero or more, not {value!r}")
    if tol is None and rtol is None:
        rtol = DEFAULT_TOLERANCE.relative
    if not (tol or rtol):
        raise ValueError("tol or rtol must be positive: a residual of zero is unattainable in floating point")
    return Tolerance(float(tol or 0), float(rtol or 0), float(dual_tol or 0))
