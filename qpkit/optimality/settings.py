"""The tolerance, limits and warm start of one solve."""

from dataclasses import dataclass, field
from typing import Any

from qpkit.optimality.candidate import Candidate
from qpkit.optimality.tolerance import DEFAULT_TOLERANCE, Tolerance


@dataclass(slots=True)
class Settings:
    """What a backend is asked to do.

    Attributes
    ----------
    tolerance : Tolerance
        The tolerance at which the candidate will be verified.
    max_iter : int, optional
        Limit on the backend's iterations.
    deadline : float
        The value of `qpkit.runtime.clock.get_time` at which to stop.
    start : Candidate, optional
        A warm start with an `x` and perhaps multipliers, each of the right length.
    verbose : bool
        Whether to print the iterations.
    memory : dict
        State that a `Solver` keeps between solves. A backend stores its factors under its own name. They are
        valid while `qp.hessian` and `qp.rows` are the same objects.
    """

    tolerance: Tolerance = DEFAULT_TOLERANCE
    max_iter: int | None = None
    deadline: float = float("inf")
    start: Candidate | None = None
    verbose: bool = False
    memory: dict[str, Any] = field(default_factory=dict)
