"""`solve`, and its four stages: select backends, run one, verify its candidate, recover from a failure."""

import dataclasses
import functools

from numpy.typing import ArrayLike

from qpkit.backends import BACKENDS, get_backend
from qpkit.backends.protocol import Backend
from qpkit.driver.fast_path import solve_fast_path
from qpkit.driver.options import build_settings, build_warm_start, require_problem
from qpkit.driver.recovery import Recovery, can_recover, recover_solution
from qpkit.driver.selection import select_backends
from qpkit.driver.thresholds import MAX_RETRY_VARIABLES
from qpkit.errors import TooLargeError, UnsupportedProblemError
from qpkit.optimality.best_iterate import BestIterate
from qpkit.optimality.candidate import Candidate, VerifiedCandidate, to_candidate
from qpkit.optimality.certificates import find_crossed_bounds, remove_rounding_conflicts
from qpkit.optimality.settings import Settings
from qpkit.optimality.tolerance import build_tolerance
from qpkit.optimality.verification import verify_candidate
from qpkit.problem import QP
from qpkit.runtime import clock
from qpkit.solution import Attempt, Solution, Status
from qpkit.transforms.two_sided import OneSidedForm

# Validating the tolerance on every call would cost a tiny problem a fifth of its time.
_get_cached_tolerance = functools.lru_cache(build_tolerance)


def solve(
    qp: QP,
    backend: str | Backend = "auto",
    *,
    tol: float | None = None,
    rtol: float | None = None,
    dual_tol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    warm_start: Solution | ArrayLike | None = None,
    verbose: bool = False,
) -> Solution:
    """Solve a convex quadratic program.

    Parameters
    ----------
    qp : QP
        The problem.
    backend : str or Backend, default "auto"
        "auto", the name of a backend, or an object that implements `Backend`.
    tol, rtol : float, optional
        Absolute and relative tolerance of each residual. The default is ``rtol=1e-8``. Giving only one of
        the two sets the other to zero.
    dual_tol : float, optional
        A further absolute tolerance on stationarity alone: the stopping rule of first-order methods.
    max_iter : int, optional
        Limit on the backend's own iterations.
    time_limit : float, optional
        Limit in seconds.
    warm_start : Solution or array_like, optional
        An earlier solution, or an estimate of x, which need not be feasible.
    verbose : bool, default False
        Print the progress. This does not change the result.

    Returns
    -------
    Solution
        A status of optimal, infeasible or unbounded has been verified on the data of `qp`.

    Raises
    ------
    UnsupportedProblemError
        If the named backend cannot take `qp`.
    TooLargeError
        If the solve would not fit in memory.

    Examples
    --------
    >>> import qpkit
    >>> qp = qpkit.QP(G=[[2, 1], [1, 3]], g=[-3, -5], A=[[1, 2]], b=[5])
    >>> qpkit.solve(qp).x.round(6)
    array([1., 2.])
    """
    if type(qp) is not QP:
        require_problem(qp)
    if max_iter is time_limit is warm_start is dual_tol is None and (
        backend == "auto" or backend == "active_set"
    ):
        try:
            tolerance = _get_cached_tolerance(tol, rtol)
        except TypeError:  # unhashable, so not a number: this raises the ValueError
            tolerance = build_tolerance(tol, rtol)
        solution = solve_fast_path(qp, tolerance, verbose)
        if solution is not None:
            return solution
    settings = build_settings(tol, rtol, dual_tol, max_iter, time_limit, verbose)
    is_limited = max_iter is not None or time_limit is not None
    is_eligible = is_limited and warm_start is dual_tol is None and backend in ("auto", "active_set")
    if is_eligible and (solution := solve_fast_path(qp, settings.tolerance, verbose, settings)):
        return solution
    settings.start = build_warm_start(qp, warm_start)
    return solve_with_settings(qp, backend, settings)


def solve_with_settings(
    qp: QP, backend: str | Backend, settings: Settings, *, with_recovery: bool = True
) -> Solution:
    """`solve` with validated options: the four stages. Recovery solves its own problems without recovery."""
    recovery = _plan_recovery(backend, settings) if with_recovery else None
    best: BestIterate[Solution | None] = BestIterate(None)
    attempts: list[Attempt] = []
    refusals: dict[str, UnsupportedProblemError] = {}
    for selected in select_backends(qp, backend, settings, attempts):
        try:
            candidate = run_backend(qp, selected, settings)
        except UnsupportedProblemError as error:
            refusals[selected.name] = error
            continue
        solution = _get_verified_solution(qp, candidate, selected, settings)
        is_final = solution.status.settled or _is_limited_by_rounding(qp, solution, settings)
        if (
            recovery
            and not (is_final or _find_reached_limit(candidate, settings))
            and can_recover(qp, candidate, solution)
        ):
            solution = recover_solution(qp, candidate, solution, recovery, is_exhaustive=False)
        attempts.append(Attempt(selected.name, solution.status, solution.iterations))
        if solution.status.settled:
            return solution._record_attempts(attempts)
        best.update(solution, solution.excess)
        if is_final or _find_reached_limit(candidate, settings):
            break
    else:
        if best.iterate is None:
            raise _build_refusal_error(qp, backend, refusals) from None
        # Recovery repeats a backend's work several times, so it does not follow an exhausted budget.
        if recovery and backend == "auto" and candidate.status != Status.max_iter:
            start = to_candidate(best.iterate)
            best.iterate = recover_solution(qp, start, best.iterate, recovery, is_exhaustive=True)
    assert best.iterate is not None
    if not best.iterate.status.settled:
        default_status = Status.inaccurate if backend == "auto" else best.iterate.status
        best.iterate.status = _find_reached_limit(candidate, settings) or default_status
    return best.iterate._record_attempts(attempts)


def _plan_recovery(backend: str | Backend, settings: Settings) -> Recovery:
    def solve_subproblem(problem: QP) -> Solution:
        cold_settings = dataclasses.replace(settings, start=None, verbose=False, memory={})
        return solve_with_settings(problem, backend, cold_settings, with_recovery=False)

    def solve_auxiliary(problem: QP) -> Solution:
        return solve_with_settings(problem, "auto", Settings(deadline=settings.deadline), with_recovery=False)

    # A backend of the caller's is given only the caller's problem, and its point is reported as it is.
    return Recovery(settings, solve_subproblem if _is_built_in(backend) else None, solve_auxiliary)


def _is_built_in(backend: str | Backend) -> bool:
    return isinstance(backend, str) or type(backend).__module__.startswith("qpkit.")


def _get_verified_solution(qp: QP, candidate: Candidate, backend: Backend, settings: Settings) -> Solution:
    """Verify `candidate`, unless a built-in backend has done so. Another could have modified it since."""
    if type(candidate) is VerifiedCandidate and candidate.qp is qp and _is_built_in(backend):
        assert candidate.solution is not None
        candidate.solution.backend = backend.name
        return candidate.solution
    return verify_candidate(qp, candidate, settings.tolerance, backend.name)


def _is_limited_by_rounding(qp: QP, solution: Solution, settings: Settings) -> bool:
    """Whether a large problem passes the default rule, so only rounding misses an absolute tolerance."""
    if settings.tolerance.relative or solution.x is None or qp.n <= MAX_RETRY_VARIABLES:
        return False
    return verify_candidate(qp, to_candidate(solution)).status == Status.optimal


def run_backend(qp: QP, backend: Backend, settings: Settings) -> Candidate:
    """The backend's candidate. Raises UnsupportedProblemError if it refuses `qp`."""
    if reason := backend.refusal(qp):
        raise UnsupportedProblemError(reason)
    if certificate := find_crossed_bounds(qp):
        return Candidate(Status.infeasible, certificate=certificate)
    qp = remove_rounding_conflicts(qp)
    if not qp.is_two_sided or getattr(backend, "supports_two_sided_rows", False):
        return backend.solve(qp, settings)
    form = OneSidedForm(qp)
    start = settings.start and form.split_candidate(settings.start)
    return form.merge_candidate(backend.solve(form.problem, dataclasses.replace(settings, start=start)))


def _find_reached_limit(candidate: Candidate, settings: Settings) -> Status | None:
    """The caller's limit that ends the solve. A backend's default iteration limit does not."""
    if clock.get_time() >= settings.deadline:
        return Status.time_limit
    return Status.max_iter if settings.max_iter is not None and candidate.status == Status.max_iter else None


def _build_refusal_error(
    qp: QP, backend: str | Backend, refusals: dict[str, UnsupportedProblemError]
) -> UnsupportedProblemError:
    if backend == "auto":
        reasons = "; ".join(f"{name}: {error}" for name, error in refusals.items())
        return TooLargeError(f"no backend can take this problem. {reasons}")
    [(refused_by, error)] = refusals.items()
    others = [name for name in BACKENDS if name != refused_by and not get_backend(name).refusal(qp)]
    alternatives = f"Backends that can: {', '.join(others)}" if others else "No other backend accepts it"
    return type(error)(f"{refused_by} cannot take this problem: {error}. {alternatives}")
