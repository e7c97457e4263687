"""The `osqp` backend: ADMM to a moderate accuracy, followed by polishing or certificate refinement.

Stellato, Banjac, Goulart, Bemporad and Boyd (2020), OSQP: an operator splitting solver for quadratic
programs.
"""

import ctypes
import functools
import os
import signal
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from qpkit.errors import UnsupportedProblemError
from qpkit.linalg.norms import compute_max_norm
from qpkit.linalg.types import Floats
from qpkit.optimality.best_iterate import BestIterate
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.settings import Settings
from qpkit.optimality.verification import verify_candidate
from qpkit.problem import QP
from qpkit.refinement.certificates import refine_farkas, refine_ray
from qpkit.refinement.polish import polish_solution
from qpkit.runtime import clock
from qpkit.solution import Status
from qpkit.transforms.ranged_form import RangedForm, check_explicit_size

# OSQP's status codes. Each kind of infeasibility has an accurate and an inaccurate one.
_SOLVED = 1
_PRIMAL_INFEASIBLE = (3, 4)
_DUAL_INFEASIBLE = (5, 6)
_NONCONVEX = 9
_INTERRUPTED = 10

_DEFAULT_MAX_ITERATIONS = 100_000
# Polishing usually succeeds from an inaccurate iterate, so it is tried after each of several stages.
_STAGE_TOLERANCES = (1e-4, 1e-6, 1e-8, 1e-10, 1e-12)
_FIRST_STAGE_ITERATIONS = 1000
_STAGE_GROWTH = 4
# From this stage on, x is taken to diverge if it has grown by this factor since the first. OSQP's own test
# misses a ray along which the objective decreases slowly.
_FIRST_DIVERGENCE_STAGE = 2
_DIVERGENCE_FACTOR = 100.0
_MAX_OPERATIONS_PER_CALL = 2e7  # iterations times nonzeros; limits how long a thread holds _solve_lock
_MIN_ITERATIONS_PER_CALL = 100  # enough for OSQP to adapt its step size
_MAX_TIME_LIMIT = 1e9  # seconds, in place of infinity
# The proximal weight is OSQP's default plus this fraction of |G|, which covers a G indefinite by rounding.
_DEFAULT_SIGMA = 1e-6
_RELATIVE_SIGMA = 1e-5

# OSQP replaces the process's SIGINT handler while it runs. Concurrent calls would restore the wrong handler.
_solve_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_solve_lock.acquire, after_in_parent=_solve_lock.release, after_in_child=_solve_lock.release
    )


def _convert_to_csc(matrix: Any) -> Any:
    matrix = sparse.csc_matrix(matrix)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix


@functools.cache
def _load_interrupt_check(library_path: str) -> Callable[[], int]:
    """Return the reader of OSQP's SIGINT flag, which is also set by a signal too late for the status."""
    return getattr(ctypes.CDLL(library_path), "osqp_is_interrupted", int)


def _forward_interrupt() -> None:
    """Send SIGINT to the main thread, which runs Python's handlers and may be blocked."""
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)


class _AdmmSolver:
    """An OSQP instance and its last finite iterate (x, y), with y in the sign convention of `RangedForm`."""

    def __init__(self, form: RangedForm, settings: Settings) -> None:
        import osqp

        self.form = form
        self.settings = settings
        self.iterations = 0
        self.x, self.y = form.transform_start(settings.start)
        self._max_iterations = _DEFAULT_MAX_ITERATIONS if settings.max_iter is None else settings.max_iter
        nonzero_count = form.P.nnz + form.M.nnz + len(form.q)
        self._chunk_size = max(_MIN_ITERATIONS_PER_CALL, int(_MAX_OPERATIONS_PER_CALL / nonzero_count))
        self._solver = osqp.OSQP(algebra="builtin")
        data = _convert_to_csc(sparse.triu(form.P)), form.q, _convert_to_csc(form.M), form.lower, form.upper
        sigma = _DEFAULT_SIGMA + _RELATIVE_SIGMA * abs(form.P).sum(axis=1).max()
        try:
            self._solver.setup(
                *data, sigma=sigma, scaling=0, check_dualgap=False, polishing=False, verbose=False
            )
        except osqp.OSQPException as error:
            raise UnsupportedProblemError(
                f"OSQP's setup failed with {osqp.SolverError(error.args[0]).name}"
            ) from None
        self._solver.warm_start(self.x, -self.y)

    def _call_osqp(self, **options: float) -> Any:
        self._solver.update_settings(**options)
        self._solver.update(q=self.form.q)  # resets the status, which a call that reaches a limit would keep
        with _solve_lock:
            result = self._solver.solve(raise_error=False)
            if result.info.status_val == _INTERRUPTED or _load_interrupt_check(self._solver.ext.__file__)():
                _forward_interrupt()
        return result

    def _iterate(self, iterations: int, tolerance: float) -> tuple[int, Floats | None]:
        """Iterate until `tolerance`, a certificate or a limit. Returns OSQP's status and the certificate."""
        stop = min(self.iterations + iterations, self._max_iterations)
        options = dict.fromkeys(("eps_abs", "eps_rel", "eps_prim_inf", "eps_dual_inf"), tolerance)
        status = 0
        while self.iterations < stop and status != _SOLVED:
            time_limit = min(self.settings.deadline - clock.get_time(), _MAX_TIME_LIMIT)
            if time_limit <= 0:
                break
            max_iter = min(self._chunk_size, stop - self.iterations)
            result = self._call_osqp(max_iter=max_iter, time_limit=time_limit, **options)
            status = result.info.status_val
            self.iterations += max(result.info.iter, 1)
            if status in (*_PRIMAL_INFEASIBLE, *_DUAL_INFEASIBLE, _NONCONVEX):
                self._solver.warm_start(self.x, -self.y)  # OSQP has discarded its iterate
                is_primal = status in _PRIMAL_INFEASIBLE
                return status, -result.prim_inf_cert if is_primal else result.dual_inf_cert.copy()
            if status != _INTERRUPTED:
                self.x, self.y = result.x.copy(), -result.y
        return status, None

    def get_exceeded_limit(self) -> Status | None:
        """Return the status for the limit that has been reached, if any."""
        if clock.get_time() >= self.settings.deadline:
            return Status.time_limit
        return Status.max_iter if self.iterations >= self._max_iterations else None

    def run_stage(self, iterations: int, tolerance: float) -> Candidate:
        """Iterate, and return a verified certificate or else the polished iterate."""
        form = self.form
        deadline = self.settings.deadline
        status, certificate = self._iterate(iterations, tolerance)
        if certificate is None:
            if status != _SOLVED and (limit := self.get_exceeded_limit()):
                return form.build_candidate(limit, self.x, self.y)
        elif status in _PRIMAL_INFEASIBLE:
            if farkas := refine_farkas(form.qp, form.restore_multipliers(certificate), deadline):
                return Candidate(Status.infeasible, certificate=farkas)
        elif status in _DUAL_INFEASIBLE:
            ray = refine_ray(form.qp, form.restore_x(certificate), deadline)
            if ray is not None:
                return Candidate(Status.unbounded, certificate=ray)
        return polish_solution(form, self.x, self.y, self.settings)


class Osqp:
    """The alternating direction method of multipliers, from the `osqp` package.

    It accepts any QP whose G can be stored, and is useful as an independent check of another backend.

    Examples
    --------
    >>> import qpkit
    >>> qp = qpkit.QP([[1, 0], [0, 1]], [-2, 1], lb=0)
    >>> qpkit.solve(qp, "osqp").x.round(6)
    array([2., 0.])
    """

    name = "osqp"

    def refusal(self, qp: QP) -> str | None:
        """Return why the G of `qp` cannot be stored and factorised, or None if it can."""
        return check_explicit_size(qp)

    def solve(self, qp: QP, settings: Settings) -> Candidate:
        """Solve `qp`.

        Parameters
        ----------
        qp : QP
            A problem for which `refusal` returns None.
        settings : Settings
            The tolerance, limits and warm start. `max_iter` counts ADMM iterations, 100000 by default.

        Returns
        -------
        Candidate
            A certificate, or the iterate that is nearest to optimal.

        Raises
        ------
        UnsupportedProblemError
            If OSQP's setup fails.
        """
        solver = _AdmmSolver(RangedForm(qp), settings)
        best = BestIterate(Candidate(Status.inaccurate))
        x_norms = []
        for stage, tolerance in enumerate(_STAGE_TOLERANCES):
            candidate = solver.run_stage(_FIRST_STAGE_ITERATIONS * _STAGE_GROWTH**stage, tolerance)
            excess = verify_candidate(qp, candidate, settings.tolerance).excess
            if settings.verbose:
                print(f"osqp: iteration {solver.iterations}, {candidate.status}, excess {excess:.1e}")
            if candidate.status.settled:
                return replace(candidate, iterations=solver.iterations)
            best.update(candidate, excess)
            if limit := solver.get_exceeded_limit():
                return replace(best.iterate, status=limit, iterations=solver.iterations)
            x_norms.append(compute_max_norm(solver.x))
            if stage >= _FIRST_DIVERGENCE_STAGE and x_norms[-1] > _DIVERGENCE_FACTOR * max(x_norms[0], 1.0):
                ray = solver.form.restore_x(solver.x)
                return replace(
                    best.iterate, status=Status.unbounded, certificate=ray, iterations=solver.iterations
                )
        return replace(best.iterate, iterations=solver.iterations)
