"""Validation of the arguments that `solve`, `Solver` and `solve_batch` share."""

import dataclasses
import math
import numbers

from numpy.typing import ArrayLike

from qpkit.backends import get_backend
from qpkit.backends.protocol import Backend
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.settings import Settings
from qpkit.optimality.tolerance import build_tolerance
from qpkit.problem import QP
from qpkit.runtime import clock
from qpkit.solution import Solution, Status
from qpkit.validation.arrays import require_finite, to_vector

_MAX_ITERATION_LIMIT = 2**62  # compiled code counts in int64


def require_problem(qp: object) -> None:
    """Raise TypeError unless `qp` is a `QP`."""
    if not isinstance(qp, QP):
        raise TypeError(f"expected a qpkit.QP, not {type(qp).__name__}")


def resolve_backend(backend: str | Backend) -> Backend:
    """The backend that a name or an object refers to."""
    if isinstance(backend, str):
        return get_backend(backend)
    if not isinstance(backend, Backend):
        raise ValueError(f"backend must be a name, or have name, refusal and solve; {backend!r} does not")
    return backend


def build_settings(
    tol: float | None = None,
    rtol: float | None = None,
    dual_tol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    verbose: bool = False,
) -> Settings:
    """The `Settings` for the options of `solve`. `time_limit` counts from this call."""
    if max_iter is not None and not (isinstance(max_iter, numbers.Integral) and max_iter >= 0):
        raise ValueError(f"max_iter must be an integer, zero or more, not {max_iter!r}")
    if time_limit is not None and not (isinstance(time_limit, numbers.Real) and time_limit >= 0):
        raise ValueError(f"time_limit must be a number of seconds, zero or more, not {time_limit!r}")
    return Settings(
        tolerance=build_tolerance(tol, rtol, dual_tol),
        max_iter=None if max_iter is None else min(int(max_iter), _MAX_ITERATION_LIMIT),
        deadline=math.inf if time_limit is None else clock.get_time() + time_limit,
        verbose=bool(verbose),
    )


def build_warm_start(qp: QP, start: Solution | Candidate | ArrayLike | None) -> Candidate | None:
    """A validated copy of `start`. A solution's multipliers are included if their lengths match `qp`."""
    if isinstance(start, Candidate):  # from `svm`, which resizes the multipliers of a previous fit
        return dataclasses.replace(start, x=to_vector("warm_start", start.x, qp.n).copy())
    if start is None or (isinstance(start, Solution) and not start.excess < math.inf):
        return None
    x = to_vector("warm_start", start.x if isinstance(start, Solution) else start, qp.n).copy()
    require_finite("warm_start", x)
    if isinstance(start, Solution) and (len(start.lam), len(start.mu)) == (qp.inequalities, qp.equalities):
        lam = start.lam - start.lam_upper if qp.is_two_sided else start.lam.copy()
        return Candidate(start.status, x, lam, start.mu.copy(), start.lam_lb.copy(), start.lam_ub.copy())
    return Candidate(Status.inaccurate, x)
