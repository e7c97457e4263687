"""One run of the method: when to polish, when to stop, and which point or certificate to return."""

import math

import numpy as np

from qpkit.backends.interior_point import iteration_log
from qpkit.backends.interior_point.constants import (
    ACCURATE_MERIT,
    CONVERGED_MERIT,
    STRONG_DIVERGENCE_RATIO,
    WEAK_DIVERGENCE_RATIO,
)
from qpkit.backends.interior_point.engine import Engine
from qpkit.backends.interior_point.kkt_setup import CostEstimate
from qpkit.backends.interior_point.kkt_system import KKTSystem
from qpkit.backends.interior_point.transform import Transform
from qpkit.backends.interior_point.workspace import BEST_ROW, ITERATE_ROW, POLISHED_ROW
from qpkit.linalg.types import Floats
from qpkit.optimality.best_iterate import BestIterate
from qpkit.optimality.candidate import Candidate, VerifiedCandidate
from qpkit.optimality.certificates import verify_ray
from qpkit.optimality.settings import Settings
from qpkit.optimality.tolerance import DEFAULT_TOLERANCE
from qpkit.optimality.verification import verify_candidate
from qpkit.runtime import clock, threads
from qpkit.solution import Farkas, Solution, Status

# Without `max_iter`, the factorisations may take this many flops, within a range of iterations whose lower
# end is enough for most problems.
_DEFAULT_FLOPS = 5e12
_MIN_DEFAULT_ITERATIONS = 50
_MAX_DEFAULT_ITERATIONS = 200

# The merits at which the first polish is tried: in any case, and if the active set is stable. A polish costs
# several factorisations, so after a failure the merit must decrease by _POLISH_RETRY_FACTOR.
_FIRST_POLISH_MERIT = 1e-6
_FIRST_STABLE_POLISH_MERIT = 3e-3
_POLISH_RETRY_FACTOR = 30.0
_PROJECTION_RETRY_FACTOR = 10.0  # likewise for the divergence ratio, after a certificate has failed

# Verification costs a postsolve and a product with G, so it is skipped for points that cannot pass.
_MAX_VERIFIED_POLISH_ERROR = 1e-5
_MAX_VERIFIED_MERIT_RATIO = 30.0  # merit / target_merit

# At a degenerate solution, x has only half the digits of an optimal iterate's residuals. So while iterations
# are cheap, the run continues for a few more attempts to polish, unless the caller asks for fewer digits.
_MAX_EXTRA_POLISHES = 3
_EXPENSIVE_ITERATION_SECONDS = 3e-3

# After convergence, only a lucky rounding can change the result. An expensive run tries this often.
_MAX_CONVERGED_POLISHES = 2

# A warm start is first polished as it is, with a negligible mu. If that fails and its relative residual is
# below the maximum, it is moved into the interior with a mu proportional to that residual.
_BOUNDARY_MU = 1e-30
_EXTRA_WARM_START_ROUNDS = 5  # success saves every iteration
_MAX_WARM_START_ERROR = 0.1
_MIN_WARM_START_ERROR = 1e-4  # keeps a nearly feasible warm start from being jammed at the boundary
_WARM_START_MU_FACTOR = 1e-2


class Run:
    """Solves the problem of `transform`."""

    def __init__(
        self, transform: Transform, system: KKTSystem, cost: CostEstimate, settings: Settings
    ) -> None:
        self._qp = transform.qp
        self._settings = settings
        self._transform = transform
        self._engine = Engine(transform, system, cost, settings)
        self._info = self._engine.info
        self._best: BestIterate[VerifiedCandidate | None] = BestIterate(None)
        self._max_iterations = (
            _compute_iteration_budget(cost) if settings.max_iter is None else settings.max_iter
        )
        self._is_expensive = cost.iteration_seconds > _EXPENSIVE_ITERATION_SECONDS
        self._converged_polish_count = 0
        self._extra_polish_count = 0
        self._estimate: Farkas | Floats | None = None  # the last diverging iterate, which recovery can refine

    @property
    def _has_converged(self) -> bool:
        """Whether an iterate has reached the accuracy that float64 allows."""
        return bool(self._info["best_merit"] < CONVERGED_MERIT)

    @property
    def _divergence_ratio(self) -> float:
        return float(max(self._info["infeasibility_ratio"], self._info["unboundedness_ratio"]))

    @property
    def _is_tolerance_unattainable(self) -> bool:
        """Whether converged iterates keep failing verification, and further attempts are too expensive."""
        return self._is_expensive and self._converged_polish_count >= _MAX_CONVERGED_POLISHES

    def solve(self) -> Candidate:
        """Iterate until a point is optimal, a certificate is found, a limit is reached or progress stalls."""
        if self._settings.verbose:
            iteration_log.print_header(self._engine.problem, self._engine.system, self._engine.cost.flops)
        with np.errstate(all="ignore"):
            if self._engine.cost.single_threaded:
                with threads.limit_blas_to_one_thread():
                    return self._run_main_loop()
            return self._run_main_loop()

    def _run_main_loop(self) -> Candidate:
        if self._solve_without_iterating():
            return self._build_candidate(Status.optimal)
        polish_merit, stable_polish_merit = _FIRST_POLISH_MERIT, _FIRST_STABLE_POLISH_MERIT
        divergence_ratio = STRONG_DIVERGENCE_RATIO
        while True:
            self._iterate((polish_merit, stable_polish_merit, divergence_ratio))
            if self._info["polished"]:
                if self._check_optimality():
                    return self._build_candidate(Status.optimal)
                if self._divergence_ratio == math.inf:  # the merit is small only because x has diverged
                    return self._finish_stalled_run()
                self._converged_polish_count += self._has_converged
                stable_polish_merit = min(float(self._info["merit"]), 1.0) / _POLISH_RETRY_FACTOR
                polish_merit = min(polish_merit, stable_polish_merit)
                if self._info["merit"] < ACCURATE_MERIT:  # rounding error can hide the further decrease of mu
                    polish_merit = stable_polish_merit = ACCURATE_MERIT
            elif self._info["projected"]:
                if candidate := self._check_certificate():
                    return candidate
                divergence_ratio = _PROJECTION_RETRY_FACTOR * self._divergence_ratio
            if clock.get_time() >= self._settings.deadline:
                return self._build_best_candidate(Status.time_limit)
            if self._info["stalled"] or self._is_tolerance_unattainable:
                return self._finish_stalled_run()
            if self._info["iterations"] >= self._max_iterations:
                return self._build_best_candidate(Status.max_iter)

    def _solve_without_iterating(self) -> bool:
        """Polish the warm start, or zero if there are only equalities. Return whether the result is optimal.

        Otherwise keep the warm start as the initial iterate, if its residuals are small.
        """
        start = self._settings.start
        if start is None and len(self._engine.problem.bounds.rhs):
            return False
        point = 0.0 if start is None else self._transform.scale_warm_start(start)
        self._engine.set_iterate(point, _BOUNDARY_MU)
        self._engine.polish(_EXTRA_WARM_START_ROUNDS)
        if self._check_optimality():
            return True
        info = self._info
        error = max(info["primal_residual"] / info["primal_norm"], info["dual_residual"] / info["dual_norm"])
        if error < _MAX_WARM_START_ERROR:
            relative_mu = max(error, _MIN_WARM_START_ERROR) * _WARM_START_MU_FACTOR
            self._engine.set_iterate(point, relative_mu * info["primal_norm"] * info["gradient_norm"])
        else:
            self._engine.discard_iterate()
        return False

    def _iterate(self, thresholds: tuple[float, float, float]) -> None:
        verbose = self._settings.verbose
        full_accuracy = self._best.iterate is not None  # an earlier point was not accepted
        self._engine.iterate(self._max_iterations, thresholds, full_accuracy, single_step=verbose)
        if verbose:
            x = self._transform.restore_point(self._engine.get_point(ITERATE_ROW)).x
            iteration_log.print_iteration(self._qp.objective(x), self._info)

    def _verify_candidate(self, candidate: VerifiedCandidate) -> Solution:
        candidate.qp, candidate.iterations = self._qp, int(self._info["iterations"])
        candidate.solution = verify_candidate(self._qp, candidate, self._settings.tolerance)
        return candidate.solution

    def _verify_point(self, row: int) -> bool:
        """Return whether the point at `row` of the workspace is optimal, and keep it if it is the best."""
        x, y, lam_lb, lam_ub = self._transform.restore_point(self._engine.get_point(row))
        if row != POLISHED_ROW:  # an iterate satisfies its bounds only in the limit
            x.clip(self._qp.linear.lb, self._qp.linear.ub, out=x)
        m = self._qp.inequalities
        candidate = VerifiedCandidate(Status.optimal, x, y[:m], y[m:], lam_lb, lam_ub)
        excess = self._verify_candidate(candidate).excess
        self._best.update(candidate, math.inf if math.isnan(excess) else excess)
        return excess <= 1

    def _check_optimality(self) -> bool:
        """After a polish, return whether to stop with the polished point or the iterate as the solution."""
        info = self._info
        is_optimal = info["polish_error"] < _MAX_VERIFIED_POLISH_ERROR and self._verify_point(POLISHED_ROW)
        if self._settings.verbose:
            iteration_log.print_polish(is_optimal)
        if is_optimal:
            return True
        max_merit = max(_MAX_VERIFIED_MERIT_RATIO * info["target_merit"], CONVERGED_MERIT)
        if not (info["merit"] < max_merit and self._verify_point(ITERATE_ROW)):
            return False
        if self._is_expensive or not 0 < self._settings.tolerance.relative <= DEFAULT_TOLERANCE.relative:
            return True
        self._extra_polish_count += 1
        return self._extra_polish_count > _MAX_EXTRA_POLISHES

    def _restore_certificate(self, row: int) -> Farkas | Floats:
        """Return the point at `row` as the kind of certificate along which the iterate diverges."""
        point = self._engine.get_point(row)
        if self._info["unboundedness_ratio"] > self._info["infeasibility_ratio"]:
            return self._transform.restore_ray(point)
        return self._transform.restore_farkas(point)

    def _check_certificate(self) -> Candidate | None:
        """After a projection, return a candidate if the projected point or the iterate is a certificate."""
        for row in (POLISHED_ROW, ITERATE_ROW):
            estimate = self._estimate = self._restore_certificate(row)
            if isinstance(estimate, Farkas):
                candidate = VerifiedCandidate(Status.infeasible, certificate=estimate)
                if self._verify_candidate(candidate).status == Status.infeasible:
                    return candidate
            elif (ray := verify_ray(self._qp, estimate)) is not None:
                return self._build_best_candidate(Status.unbounded, ray)
        return None

    def _finish_stalled_run(self) -> Candidate:
        """Report any divergence that the run has shown, and otherwise polish the last iterate."""
        if self._info["best_merit"] > ACCURATE_MERIT and self._divergence_ratio > WEAK_DIVERGENCE_RATIO:
            self._engine.project()
            if candidate := self._check_certificate():
                return candidate
        if self._estimate is not None:
            status = Status.infeasible if isinstance(self._estimate, Farkas) else Status.unbounded
            return self._build_best_candidate(status, self._estimate)
        if self._info["merit"] < math.inf and not self._is_tolerance_unattainable:
            self._engine.polish()
            if self._check_optimality():
                return self._build_candidate(Status.optimal)
        return self._build_best_candidate(Status.inaccurate)

    def _build_best_candidate(self, status: Status, certificate: Farkas | Floats | None = None) -> Candidate:
        """Like `_build_candidate`, but also consider the iterate with the smallest merit."""
        if self._info["best_merit"] == math.inf:  # no iterate was finite
            self._engine.get_point(BEST_ROW)[:] = 0.0
        self._verify_point(BEST_ROW)
        return self._build_candidate(status, certificate)

    def _build_candidate(self, status: Status, certificate: Farkas | Floats | None = None) -> Candidate:
        """Return the best verified point, with `status` unless that point is optimal."""
        best, iterations = self._best.iterate, int(self._info["iterations"])
        assert best is not None and best.solution is not None
        if self._best.excess <= 1:
            best.iterations = best.solution.iterations = iterations
            return best
        return Candidate(status, best.x, best.lam, best.mu, best.lam_lb, best.lam_ub, iterations, certificate)


def _compute_iteration_budget(cost: CostEstimate) -> int:
    return int(min(max(_DEFAULT_FLOPS / (cost.flops + 1), _MIN_DEFAULT_ITERATIONS), _MAX_DEFAULT_ITERATIONS))
