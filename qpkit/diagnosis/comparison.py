"""Differential testing: solve one problem on several backends and compare the results."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qpkit.backends import BACKENDS
from qpkit.backends.protocol import Backend
from qpkit.driver.options import resolve_backend
from qpkit.driver.pipeline import solve
from qpkit.errors import UnsupportedProblemError
from qpkit.linalg.norms import compute_max_norm
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.tolerance import Tolerance, build_tolerance
from qpkit.optimality.verification import verify_candidate
from qpkit.problem import QP
from qpkit.solution import Farkas, Solution, Status

_OBJECTIVE_TOLERANCE_FACTOR = 100  # the tolerance bounds each residual, and the objective sums their effects
_MIN_RELATIVE_TOLERANCE = 1e-15  # the rounding error of the objective, which remains when rtol is 0
_COARSE_TOLERANCE = 1e-4  # the square root of the default, which is the error in x that it can leave
_TABLE_HEADER = (
    "backend",
    "status",
    "objective",
    "primal",
    "dual",
    "gap",
    "x distance",
    "multiplier distance",
    "iterations",
    "ms",
)


def _get_multipliers(solution: Solution) -> Farkas:
    return Farkas(solution.lam - solution.lam_upper, solution.mu, solution.lam_lb, solution.lam_ub)


def _is_same_optimum(qp: QP, solution: Solution, reference: Solution, tolerance: Tolerance) -> bool:
    """Return whether `solution` is consistent with the optimal `reference`.

    All minimisers of a convex QP have the same objective value, and each satisfies the KKT conditions with
    the multipliers of any other.
    """
    if solution.x is None:
        return False
    if solution.status == Status.inaccurate:
        candidate = Candidate(Status.optimal, solution.x, *_get_multipliers(reference))
        coarse_tolerance = tolerance._replace(relative=max(tolerance.relative, _COARSE_TOLERANCE))
        return verify_candidate(qp, candidate, coarse_tolerance).status == Status.optimal
    abs_x = np.maximum(np.abs(solution.x), np.abs(reference.x))
    absolute_sum = abs_x @ (np.abs(qp.g) + qp.hessian.magnitude(abs_x)) + abs(qp.constant)
    relative_tolerance = max(tolerance.relative, _MIN_RELATIVE_TOLERANCE)
    max_error = tolerance.absolute + relative_tolerance * absolute_sum + solution.kkt.gap + reference.kkt.gap
    return bool(abs(solution.objective - reference.objective) <= _OBJECTIVE_TOLERANCE_FACTOR * max_error)


@dataclass(repr=False)
class CrossCheck:
    """The results of several backends on one problem, as returned by `cross_check`. Prints as a table.

    Attributes
    ----------
    qp : QP
        The problem.
    limits : Tolerance
        The tolerance of the solves.
    solutions : dict of str to Solution
        The solution of each backend that supports the problem.
    seconds : dict of str to float
        The wall-clock time of each solve.
    refusals : dict of str to str
        The reason why each other backend does not support the problem.
    """

    qp: QP
    limits: Tolerance
    solutions: dict[str, Solution] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)

    @property
    def best(self) -> Solution | None:
        """The verified solution with the smallest residuals, which is the reference for the comparison."""
        verified = [solution for solution in self.solutions.values() if solution.status.settled]
        return min(verified, key=lambda solution: solution.excess, default=None)

    @property
    def dissenters(self) -> list[str]:
        """The backends whose result differs from `best`, except those stopped by a limit."""
        best = self.best
        return [name for name, solution in self.solutions.items() if best and self._disagrees(solution, best)]

    @property
    def agree(self) -> bool:
        """Whether there is a verified solution and no dissenter. The solution need not be unique."""
        return self.best is not None and not self.dissenters

    def _disagrees(self, solution: Solution, best: Solution) -> bool:
        if solution.status in (Status.max_iter, Status.time_limit):
            return False
        if best.status == Status.optimal:
            return not _is_same_optimum(self.qp, solution, best, self.limits)
        return solution.status != best.status

    def _compute_distances(self, solution: Solution) -> tuple[float, float] | None:
        """Return the distances of x and of the multipliers from `best`, in the maximum norm."""
        best = self.best
        if best is None or best.x is None or solution.x is None:
            return None
        difference = np.concatenate(_get_multipliers(solution)) - np.concatenate(_get_multipliers(best))
        return compute_max_norm(solution.x - best.x), compute_max_norm(difference)

    def _format_row(self, name: str, solution: Solution) -> list[str]:
        kkt = solution.kkt
        residuals = (kkt.primal, kkt.dual, kkt.gap) if kkt else [None] * 3
        distances = self._compute_distances(solution) or [None] * 2
        return [
            name,
            str(solution.status),
            f"{solution.objective:.10g}",
            *("-" if value is None else f"{value:.1e}" for value in (*residuals, *distances)),
            str(solution.iterations),
            f"{1e3 * self.seconds[name]:.1f}",
        ]

    def _format_summary(self) -> str:
        if (best := self.best) is None:
            return "No backend returned a verified result."
        if dissenters := self.dissenters:
            return f"They DISAGREE: {best.backend} proved {best.status}, unlike {', '.join(dissenters)}."
        summary = f"They agree: {best.status}."
        if best.x is None:
            return summary
        verified = [solution for solution in self.solutions.values() if solution.status.settled]
        x_distance, multiplier_distance = np.array(list(map(self._compute_distances, verified))).max(axis=0)
        multiplier_scale = compute_max_norm(np.concatenate([self.qp.g, *_get_multipliers(best)]))
        if x_distance > _COARSE_TOLERANCE * (compute_max_norm(best.x) or 1.0):
            summary += " x is not unique, to this tolerance."
        if multiplier_distance > _COARSE_TOLERANCE * (multiplier_scale or 1.0):
            summary += " The multipliers are not unique, to this tolerance."
        return summary

    def __repr__(self) -> str:
        table = [list(_TABLE_HEADER), *(self._format_row(*item) for item in self.solutions.items())]
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  ".join(map(str.ljust, cells, widths, strict=True)).rstrip() for cells in table]
        lines += [f"{name:<{widths[0]}}  does not apply: {reason}" for name, reason in self.refusals.items()]
        return "\n".join([*lines, self._format_summary()])


def cross_check(qp: QP, backends: Iterable[str | Backend] | None = None, **options: Any) -> CrossCheck:
    """Solve a problem on several backends and compare the results.

    Parameters
    ----------
    qp : QP
        The problem.
    backends : iterable of str or Backend, optional
        The backends to run. The default is every built-in backend.
    **options
        Further arguments of `solve`. A `time_limit` applies to each backend separately.

    Returns
    -------
    CrossCheck
        The solutions and times, and the reasons of the backends that do not support `qp`.

    Raises
    ------
    TypeError
        If `qp` is not a `QP`.

    Examples
    --------
    >>> import qpkit
    >>> qp = qpkit.QP([[2, 1], [1, 3]], [-3, -5], A=[[1, 2]], b=[5])
    >>> qpkit.cross_check(qp, ["active_set", "interior_point"]).agree
    True
    """
    if not isinstance(qp, QP):
        raise TypeError(f"cross_check takes a qpkit.QP, not {type(qp).__name__}")
    result = CrossCheck(qp, build_tolerance(options.get("tol"), options.get("rtol"), options.get("dual_tol")))
    if backends is None:
        backends = BACKENDS
    for backend in [backends] if isinstance(backends, str) else backends:
        resolved = None if backend == "auto" else resolve_backend(backend)
        name = "auto" if resolved is None else resolved.name
        while name in result.solutions or name in result.refusals:
            name += "'"
        if resolved is not None and (reason := resolved.refusal(qp)):
            result.refusals[name] = reason
            continue
        start = time.perf_counter()
        try:
            result.solutions[name] = solve(qp, backend, **options)
            result.seconds[name] = time.perf_counter() - start
        except UnsupportedProblemError as error:
            result.refusals[name] = str(error)
    return result
