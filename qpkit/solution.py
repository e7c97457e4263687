"""What `solve` returns."""

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from qpkit.linalg.types import Floats
from qpkit.runtime.pickling import add_format_version, pop_format_version

type MaybeNone = Any
"""Marks a value that can be None. As in typeshed, a caller who has checked the status needs no cast."""

HEADER_LENGTH = 6
"""The number of entries before x in a solution's packed values: the fields of `Measurement`."""
OBJECTIVE_INDEX = 4
EXCESS_INDEX = 5


class Status(enum.StrEnum):
    """How a solve ended. The first three are verified; after the others, `x` is the best point found."""

    optimal = "optimal"
    infeasible = "infeasible"
    unbounded = "unbounded"
    inaccurate = "inaccurate"
    max_iter = "max_iter"
    time_limit = "time_limit"

    @property
    def settled(self) -> bool:
        """Whether this is optimal, infeasible or unbounded."""
        return self in ("optimal", "infeasible", "unbounded")


class Residuals(NamedTuple):
    """The largest absolute violation of each optimality condition, in the problem's own units."""

    primal: float
    dual: float
    complementarity: float
    gap: float

    def __str__(self) -> str:
        return ", ".join(f"{name} {value:.1e}" for name, value in zip(self._fields, self))


class Farkas(NamedTuple):
    """A certificate of infeasibility: multipliers that combine the constraints into 0 >= a positive number.

    A'lam + C'mu + lam_lb - lam_ub = 0 and b'lam + d'mu + lb'lam_lb - ub'lam_ub > 0, with all but mu >= 0.
    """

    lam: Floats
    mu: Floats
    lam_lb: Floats
    lam_ub: Floats

    @property
    def lam_upper(self) -> Floats:
        """The multipliers of Ax <= b_upper. They enter both sums like lam_ub, with A and b_upper."""
        return np.zeros_like(self.lam)


class TwoSidedFarkas(Farkas):
    """A `Farkas` certificate that uses upper sides of rows. It is still a tuple of four arrays."""

    lam_upper: Floats = np.empty(0)


class Attempt(NamedTuple):
    """One backend that a solve ran: its name, the verified status of its result, and its iteration count."""

    name: str
    status: Status
    iterations: int


class Solution:
    """A verified result. It owns its arrays, which are None if there is no point to report.

    Attributes
    ----------
    status : Status
        How the solve ended.
    backend : str
        The name of the backend that produced the result.
    iterations : int
        That backend's iteration count.
    certificate : Farkas or ndarray or None
        The multipliers when infeasible, and the ray of descent when unbounded.
    gradient : ndarray or None
        Gx + g, if verification computed it. For an implicit G it is expensive to recompute.
    """

    __slots__ = (
        "_attempts",
        "_feasible_point",
        "_gradient_error",
        "_inequalities",
        "_n",
        "_upper_count",
        "_values",
        "backend",
        "certificate",
        "gradient",
        "iterations",
        "status",
    )
    _gradient_error: Floats
    _feasible_point: Floats | None  # set by the verification of a ray, for recovery
    _attempts: tuple[Attempt, ...]  # unset after a single attempt, which saves the fast path an assignment

    def __init__(
        self,
        status: Status,
        backend: str,
        iterations: int,
        values: Floats | None = None,
        n: int = 0,
        inequalities: int = 0,
        certificate: Farkas | Floats | None = None,
        upper_count: int = 0,
    ) -> None:
        self.status = status
        self.backend = backend
        self.iterations = iterations
        self.certificate: Farkas | Floats | MaybeNone = certificate
        self.gradient: Floats | None = None
        self._values = values  # the header, x, lam_lb, lam_ub, lam, mu, and `upper_count` of lam_upper
        self._upper_count = upper_count
        self._n = n
        self._inequalities = inequalities

    def _slice_values(self, start: int, stop: int | None) -> Floats | None:
        return None if self._values is None else self._values[HEADER_LENGTH:][start:stop]

    @property
    def x(self) -> Floats | MaybeNone:
        """The point."""
        return None if self._values is None else self._values[HEADER_LENGTH : HEADER_LENGTH + self._n]

    @property
    def lam_lb(self) -> Floats | MaybeNone:
        """The multipliers of x >= lb."""
        return self._slice_values(self._n, 2 * self._n)

    @property
    def lam_ub(self) -> Floats | MaybeNone:
        """The multipliers of x <= ub."""
        return self._slice_values(2 * self._n, 3 * self._n)

    @property
    def lam(self) -> Floats | MaybeNone:
        """The multipliers of Ax >= b."""
        return self._slice_values(3 * self._n, 3 * self._n + self._inequalities)

    @property
    def mu(self) -> Floats | MaybeNone:
        """The multipliers of Cx = d."""
        return self._slice_values(3 * self._n + self._inequalities, -self._upper_count or None)

    @property
    def lam_upper(self) -> Floats | MaybeNone:
        """The multipliers of Ax <= b_upper."""
        if self._upper_count or self._values is None:
            return self._slice_values(-self._upper_count, None)
        return np.zeros(self._inequalities)

    @property
    def kkt(self) -> Residuals | MaybeNone:
        """The residuals of this point and these multipliers."""
        return None if self._values is None else Residuals(*self._values[:OBJECTIVE_INDEX].tolist())

    @property
    def objective(self) -> float:
        """The value at `x`, constant included; inf when infeasible and -inf when unbounded."""
        if self._values is None:
            return {Status.infeasible: math.inf, Status.unbounded: -math.inf}.get(self.status, math.nan)
        return float(self._values[OBJECTIVE_INDEX])

    @property
    def excess(self) -> float:
        """The worst residual as a multiple of its limit: at most 1 when optimal."""
        return math.inf if self._values is None else float(self._values[EXCESS_INDEX])

    @property
    def gradient_error(self) -> Floats | float:
        """A bound on the error of each entry of `gradient`. It is zero unless the entry is an estimate."""
        return getattr(self, "_gradient_error", 0.0)

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """Each backend that was run, in order."""
        return getattr(self, "_attempts", None) or (Attempt(self.backend, self.status, self.iterations),)

    def _record_attempts(self, attempts: Sequence[Attempt]) -> Self:
        self._attempts = tuple(attempts)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return add_format_version(
            {name: getattr(self, name) for name in self.__slots__ if hasattr(self, name)}
        )

    def __setstate__(self, state: dict[str, Any] | tuple[None, dict[str, Any]]) -> None:
        slots = state[1] if isinstance(state, tuple) else state  # format version 1 is Python's default tuple
        pop_format_version(slots)
        self._upper_count = 0
        for name, value in slots.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        plural = "" if self.iterations == 1 else "s"
        lines = [f"{self.status} ({self.backend}, {self.iterations} iteration{plural})"]
        if self._values is not None:
            lines += [f"  objective  {self.objective:.10g}", f"  residuals  {self.kkt}"]
            arrays = {name: getattr(self, name) for name in ("x", *Farkas._fields, "lam_upper")}
        elif isinstance(self.certificate, Farkas):
            lines.append("  these multipliers combine the constraints into a contradiction:")
            arrays = self.certificate._asdict() | {"lam_upper": self.certificate.lam_upper}
        else:
            arrays = {} if self.certificate is None else {"ray": self.certificate}
        for name, array in arrays.items():
            if name == "x" or array.any():
                text = np.array2string(array, precision=6, threshold=10, max_line_width=200)
                lines.append(f"  {name:<9}  {text}")
        return "\n".join(lines)
