"""The `cvxpy` backend: any solver that cvxpy supports, followed by polishing."""

import importlib.util
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from qpkit.linalg.types import Floats
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.settings import Settings
from qpkit.problem import QP
from qpkit.refinement.polish import polish_solution
from qpkit.runtime import clock
from qpkit.solution import Status
from qpkit.transforms.ranged_form import RangedForm, check_explicit_size

# A tenth of the default rtol, so that Clarabel's iterate identifies the active set for polishing.
_CLARABEL_TOLERANCES = dict.fromkeys(("tol_feas", "tol_gap_abs", "tol_gap_rel"), 1e-9)
_CLARABEL_MAX_ITERATIONS = 2**31  # its limit is a 32-bit integer


def _call_in_thread[T](function: Callable[[], T]) -> T:
    """Call `function` on a daemon thread, so that Ctrl-C interrupts the wait. cvxpy's solvers ignore it."""
    future: Future[T] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future.result()


class _Model:
    """A `RangedForm` as a cvxpy problem."""

    def __init__(self, form: RangedForm) -> None:
        import cvxpy

        self.form = form
        self.x = x = cvxpy.Variable(len(form.q))
        M = form.M
        lower, upper = form.lower, form.upper
        is_equality = lower == upper
        self.blocks = []  # a row mask, its constraint, and the sign that converts its dual variable to y
        if (rows := ~is_equality & np.isfinite(lower)).any():
            self.blocks.append((rows, M[rows] @ x >= lower[rows], 1.0))
        if (rows := ~is_equality & np.isfinite(upper)).any():
            self.blocks.append((rows, M[rows] @ x <= upper[rows], -1.0))
        if is_equality.any():
            self.blocks.append((is_equality, M[is_equality] @ x == lower[is_equality], -1.0))
        objective = form.q @ x + (cvxpy.quad_form(x, form.P, assume_PSD=True) / 2 if form.P.nnz else 0)
        constraints = [constraint for _, constraint, _ in self.blocks]
        self.problem = cvxpy.Problem(cvxpy.Minimize(objective), constraints)

    def solve(self, solver: str, options: dict[str, Any], verbose: bool) -> Any:
        """Return cvxpy's raw solution. `Problem.solve` would warn or raise for an inaccurate one."""
        data, chain, inverse_data = self.problem.get_problem_data(solver, solver_opts=options)
        result = _call_in_thread(lambda: chain.solve_via_data(self.problem, data, False, verbose, options))
        return chain.invert(result, inverse_data)

    def extract_iterate(self, solution: Any) -> tuple[Floats, Floats]:
        """Return the x and y of `form` in a raw solution, with zero for missing values."""
        x, y = self.form.transform_start(None)
        x += solution.primal_vars.get(self.x.id, 0.0)
        for rows, constraint, sign in self.blocks:
            y[rows] += sign * solution.dual_vars.get(constraint.id, 0.0)
        return x, y


class Cvxpy:
    """A solver called through cvxpy, as an independent check of another backend.

    Parameters
    ----------
    solver : str, default "CLARABEL"
        The name of one of cvxpy's installed solvers, in either case.
    **options
        Options for that solver. The `max_iter` and `time_limit` of `solve` are passed to Clarabel only, so
        give the limits of any other solver here.

    Examples
    --------
    >>> import qpkit
    >>> from qpkit.backends.cvxpy import Cvxpy
    >>> qp = qpkit.QP([[1, 0], [0, 1]], [-2, 1], lb=0)
    >>> qpkit.solve(qp, Cvxpy("scs")).x.round(6)
    array([2., 0.])
    """

    name = "cvxpy"

    def __init__(self, solver: str = "CLARABEL", **options: Any) -> None:
        self.solver = solver.upper()
        self.options = options

    def refusal(self, qp: QP) -> str | None:
        """Return why `qp` is unsupported (cvxpy is missing, or G is too large to store), or None."""
        if importlib.util.find_spec("cvxpy") is None:
            return "cvxpy is not installed; it comes with the extra qpkit-svm[cvxpy]"
        return check_explicit_size(qp)

    def _build_options(self, settings: Settings) -> dict[str, Any]:
        if self.solver != "CLARABEL":
            return dict(self.options)
        limits: dict[str, float] = {"time_limit": max(settings.deadline - clock.get_time(), 0.0)}
        if settings.max_iter is not None:
            limits["max_iter"] = min(settings.max_iter, _CLARABEL_MAX_ITERATIONS)
        return _CLARABEL_TOLERANCES | limits | self.options

    def solve(self, qp: QP, settings: Settings) -> Candidate:
        """Solve `qp`.

        Parameters
        ----------
        qp : QP
            A problem for which `refusal` returns None.
        settings : Settings
            The tolerance and limits. The warm start is not used.

        Returns
        -------
        Candidate
            The polished result. A status of unbounded has no certificate, because cvxpy does not return one.

        Raises
        ------
        cvxpy.SolverError
            If `solver` is not installed or cannot solve QPs.
        """
        form = RangedForm(qp)
        model = _Model(form)
        solution = model.solve(self.solver, self._build_options(settings), settings.verbose)
        x, y = model.extract_iterate(solution)
        iterations = solution.attr.get("num_iters") or 0
        if solution.status.startswith("infeasible"):
            return Candidate(
                Status.infeasible, iterations=iterations, certificate=form.restore_multipliers(y)
            )
        if solution.status.startswith("unbounded"):
            return Candidate(Status.unbounded, iterations=iterations)
        has_reached_max_iter = settings.max_iter is not None and iterations >= settings.max_iter
        if solution.status == "user_limit" and has_reached_max_iter:
            return form.build_candidate(Status.max_iter, x, y, iterations)
        candidate = polish_solution(form, x, y, settings)
        if not candidate.status.settled and clock.get_time() >= settings.deadline:
            candidate.status = Status.time_limit
        candidate.iterations = iterations
        return candidate
