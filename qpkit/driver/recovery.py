"""Stage 4 of a solve: what follows when a candidate fails verification.

Parts of different magnitude are solved separately. Each is then refined by correction problems, and if that
fails, polished or searched for a certificate.
"""

from typing import NamedTuple

import numpy as np

from qpkit.driver.certificate_search import SolveFunction, recover_candidate
from qpkit.errors import NotConvexError, UnsupportedProblemError
from qpkit.linalg.norms import compute_max_norm
from qpkit.optimality.candidate import Candidate, to_candidate
from qpkit.optimality.settings import Settings
from qpkit.optimality.verification import is_feasible, verify_candidate
from qpkit.problem import QP
from qpkit.refinement.correction import CorrectionProblem, is_normwise_accurate
from qpkit.solution import Solution, Status
from qpkit.transforms.components import join_candidates, split_problem
from qpkit.transforms.two_sided import OneSidedForm

_DISTANT_ORIGIN = 1e4  # a nearer one costs the auxiliary problems fewer digits than they can spare
_MAX_CORRECTIONS = 3  # each gains ten digits or more


class Recovery(NamedTuple):
    """How recovery solves its problems. Both functions run with recovery off."""

    settings: Settings
    solve_subproblem: SolveFunction | None  # parts and corrections, with the caller's backend and options
    solve_auxiliary: SolveFunction  # the problems of the certificate search


def can_recover(qp: QP, candidate: Candidate, solution: Solution) -> bool:
    """Whether a failed candidate is close enough to a result to recover before another backend is tried."""
    return candidate.status in (Status.infeasible, Status.unbounded) or is_normwise_accurate(qp, solution)


def recover_solution(
    qp: QP, candidate: Candidate, solution: Solution, recovery: Recovery, *, is_exhaustive: bool
) -> Solution:
    """The verified result of recovering from `candidate`, if it is better than `solution`.

    Only if `is_exhaustive` is a point polished, or a certificate searched for that no backend reported.
    """
    try:
        with np.errstate(all="ignore"):
            if qp.is_two_sided:
                form = OneSidedForm(qp)
                recovered = form.merge_candidate(
                    _recover_parts(form.problem, form.split_candidate(candidate), recovery, is_exhaustive)
                )
            else:
                recovered = _recover_parts(qp, candidate, recovery, is_exhaustive)
    except UnsupportedProblemError, NotConvexError:  # too large, or a part's G is only rounding error
        return solution
    recovered.iterations = solution.iterations
    verified = verify_candidate(qp, recovered, recovery.settings.tolerance, solution.backend)
    is_refinement = recovery.solve_subproblem is not None and verified.excess < solution.excess
    return verified if verified.status.settled or is_refinement else solution


def _recover_parts(qp: QP, candidate: Candidate, recovery: Recovery, is_exhaustive: bool) -> Candidate:
    if not (recovery.solve_subproblem and (parts := split_problem(qp))):
        return _recover_connected(qp, candidate, recovery, is_exhaustive)
    candidates = []
    for part in parts:
        result = to_candidate(recovery.solve_subproblem(part.problem))
        if not result.status.settled:
            result = _recover_connected(part.problem, result, recovery, is_exhaustive=True)
        candidates.append(result)
    return join_candidates(qp, parts, candidates)


def _recover_connected(qp: QP, candidate: Candidate, recovery: Recovery, is_exhaustive: bool) -> Candidate:
    settings = recovery.settings
    solution = verify_candidate(qp, candidate, settings.tolerance)
    reported = candidate if candidate.status in (Status.infeasible, Status.unbounded) else None
    for _ in range(_MAX_CORRECTIONS):
        if not (recovery.solve_subproblem and is_normwise_accurate(qp, solution)):
            break
        correction = CorrectionProblem(qp, to_candidate(solution))
        result = recovery.solve_subproblem(correction.problem)
        corrected = correction.restore_candidate(to_candidate(result))
        verified = verify_candidate(qp, corrected, settings.tolerance)
        # A correction magnifies rounding errors in the data, which can make a degenerate QP infeasible.
        if verified.status == Status.infeasible and is_feasible(qp, solution.x, settings.tolerance):
            break
        if verified.status.settled:
            return corrected
        if not verified.excess < solution.excess:
            break
        solution = verified
    best = to_candidate(solution)
    if reported:
        best.status, best.certificate = reported.status, reported.certificate
    elif not is_exhaustive:
        return best
    if best.x is None or not _DISTANT_ORIGIN < compute_max_norm(best.x) < np.inf or solution.excess == np.inf:
        return recover_candidate(qp, best, recovery.solve_auxiliary, settings)
    # The auxiliary problems are as sensitive to a distant origin as `qp` is.
    correction = CorrectionProblem(qp, Candidate(best.status, best.x))
    start = Candidate(best.status, np.zeros(qp.n), certificate=best.certificate)
    found = correction.restore_candidate(
        recover_candidate(correction.problem, start, recovery.solve_auxiliary, settings)
    )
    if verify_candidate(qp, found, settings.tolerance).status.settled:
        return found
    return recover_candidate(qp, best, recovery.solve_auxiliary, settings)
