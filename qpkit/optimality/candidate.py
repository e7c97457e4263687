"""A backend's result before verification."""

from dataclasses import dataclass

from qpkit.hessians.running import RunningProduct
from qpkit.linalg.types import Floats
from qpkit.problem import QP
from qpkit.solution import Farkas, Solution, Status


@dataclass(slots=True)
class Candidate:
    """A backend's result, in the units and sign convention of the `QP`.

    Attributes
    ----------
    status : Status
        The status that the backend reports. Verification decides the status of the `Solution`.
    x : ndarray, optional
        The point. With a status of unbounded, a feasible point if the backend has one.
    lam, mu, lam_lb, lam_ub : ndarray, optional
        The multipliers. Absent ones count as zero. A negative entry of `lam` belongs to the row's upper side.
    iterations : int
        The backend's iteration count.
    certificate : Farkas or ndarray, optional
        Multipliers for a status of infeasible, or a ray for unbounded.
    product : RunningProduct, optional
        Under `dual_tol`, verification takes Gx from it rather than repeat the backend's work.
    """

    status: Status
    x: Floats | None = None
    lam: Floats | None = None
    mu: Floats | None = None
    lam_lb: Floats | None = None
    lam_ub: Floats | None = None
    iterations: int = 0
    certificate: Farkas | Floats | None = None
    product: RunningProduct | None = None


@dataclass(slots=True)
class VerifiedCandidate(Candidate):
    """A candidate with the result of `verify_candidate` on `qp`, from a backend that stops by that result."""

    qp: QP | None = None
    solution: Solution | None = None


def to_candidate(solution: Solution) -> Candidate:
    """`solution` as a candidate, which shares its arrays. If it is unbounded, x is a feasible point."""
    if solution.x is None:
        x = getattr(solution, "_feasible_point", None)
        return Candidate(solution.status, x, iterations=solution.iterations, certificate=solution.certificate)
    multipliers = solution.lam - solution.lam_upper, solution.mu, solution.lam_lb, solution.lam_ub
    return Candidate(solution.status, solution.x, *multipliers, iterations=solution.iterations)
