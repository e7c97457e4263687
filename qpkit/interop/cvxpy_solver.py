"""An implementation of cvxpy's `QpSolver` interface on top of `qpkit.Solver`."""

import math
import time
from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy import sparse

try:
    import cvxpy.settings as keys
    from cvxpy.error import SolverError
    from cvxpy.reductions.inverse_data import InverseData
    from cvxpy.reductions.solution import Solution as CvxpySolution
    from cvxpy.reductions.solution import failure_solution
    from cvxpy.reductions.solvers.qp_solvers.qp_solver import QpSolver
    from cvxpy.reductions.solvers.utilities import extract_dual_value, get_dual_values
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("CvxpySolver needs cvxpy: pip install cvxpy", name="cvxpy") from error

from qpkit.driver.options import build_settings, resolve_backend
from qpkit.errors import NotConvexError, UnsupportedProblemError
from qpkit.interop.cvxpy_session import Session, StandardForm
from qpkit.linalg.types import Floats
from qpkit.solution import Solution, Status

_CVXPY_STATUSES = {
    Status.optimal: keys.OPTIMAL,
    Status.infeasible: keys.INFEASIBLE,
    Status.unbounded: keys.UNBOUNDED,
    Status.inaccurate: keys.OPTIMAL_INACCURATE,
    Status.max_iter: keys.USER_LIMIT,
    Status.time_limit: keys.USER_LIMIT,
}
# cvxpy passes an `optimal_inaccurate` point to the user, so a point further from the tolerance is an error.
_MAX_INACCURATE_EXCESS = 1e4
_VARIABLE_COUNT_KEY = "variable_count"


def _read_standard_form(data: dict[str, Any]) -> StandardForm:
    P, q, A, b, F, h = (data[key] for key in (keys.P, keys.Q, keys.A, keys.B, keys.F, keys.G))
    if not len(q):  # a QP needs a variable, so add one that is fixed at zero
        P, A, F = (sparse.csc_array((row_count, 1)) for row_count in (1, len(b), len(h)))
        return StandardForm(P, np.zeros(1), A, b, F, h, np.zeros(1), np.zeros(1))
    lb, ub = (
        np.full(len(q), default) if data[key] is None else data[key]
        for key, default in ((keys.LOWER_BOUNDS, -math.inf), (keys.UPPER_BOUNDS, math.inf))
    )
    return StandardForm(P, q, A, b, F, h, lb, ub)


class CvxpySolver(QpSolver):
    """A cvxpy solver for every problem that cvxpy reduces to a QP or an LP.

    Pass an instance to ``problem.solve(solver=CvxpySolver(), **options)``, where `options` are those of
    `qpkit.solve`. Afterwards ``problem.solver_stats.extra_stats`` is the `qpkit.Solution`. cvxpy calls the
    methods; user code does not need them. A repeated solve of a problem updates a `qpkit.Solver`.

    Parameters
    ----------
    **options
        Defaults for the options of `qpkit.solve`, except `warm_start`. Those of ``problem.solve`` override
        them.

    Examples
    --------
    >>> import cvxpy as cp
    >>> from qpkit.interop import CvxpySolver
    >>> x = cp.Variable()
    >>> problem = cp.Problem(cp.Minimize(cp.square(x - 3)), [x <= 2])
    >>> print(round(problem.solve(solver=CvxpySolver()), 6))
    1.0
    """

    BOUNDED_VARIABLES = True

    def __init__(self, **options: Any) -> None:
        super().__init__()
        if (backend := options.get("backend", "auto")) != "auto":
            resolve_backend(backend)
        build_settings(**{name: value for name, value in options.items() if name != "backend"})
        self._default_options = options

    def name(self) -> str:
        """Return the solver name that cvxpy reports."""
        return "QPKIT"

    def import_solver(self) -> None:
        """Do nothing, because qpkit is already imported."""

    def cite(self, data: dict[str, Any]) -> str:
        """Return a BibTeX entry."""
        return "@software{qpkit, title = {qpkit: a convex quadratic programming toolkit}}"

    # cvxpy discards its compiled problem and `solver_cache` unless the solver equals the previous one.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def apply(self, problem: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return cvxpy's standard form of `problem`, and the data that `invert` needs."""
        data, inverse_data = super().apply(problem)
        return data, inverse_data | {_VARIABLE_COUNT_KEY: problem.x.size}

    def solve_via_data(
        self,
        data: dict[str, Any],
        warm_start: bool,
        verbose: bool,
        solver_opts: dict[str, Any],
        solver_cache: dict[Hashable, Session] | None = None,
    ) -> tuple[Solution, float]:
        """Solve cvxpy's standard form, Ax = b and Fx <= G. Return the solution and the time in seconds."""
        start = time.perf_counter()
        cache = {} if solver_cache is None else solver_cache
        options = self._default_options | solver_opts | ({"verbose": True} if verbose else {})
        options.pop("use_quad_obj", None)
        form = _read_standard_form(data)
        cache_key = self.name(), len(form.q)
        session = cache.pop(cache_key, None)  # it returns to the cache only if the solve raises no exception
        try:
            if session is None or not warm_start:
                session = Session(form, options)
            elif session.options != options:
                session = Session(form, options, session.x)
            else:
                session.update(form)
            solution = session.solve()
        except (NotConvexError, UnsupportedProblemError) as error:
            raise SolverError(f"{self.name()} cannot solve this problem: {error}") from error
        cache[cache_key] = session
        return solution, time.perf_counter() - start

    def invert(self, result: tuple[Solution, float], inverse_data: InverseData) -> CvxpySolution:
        """Convert `result` for cvxpy. The dual values of an infeasible problem are its Farkas certificate."""
        solution, seconds = result
        status = _CVXPY_STATUSES[solution.status]
        stats = {keys.SOLVE_TIME: seconds, keys.NUM_ITERS: solution.iterations, keys.EXTRA_STATS: solution}
        if solution.status is Status.infeasible:
            return CvxpySolution(
                status, math.inf, {}, self._build_dual_values(solution.certificate, inverse_data), stats
            )
        if solution.status is Status.unbounded:
            return failure_solution(status, stats)
        if solution.x is None or (
            solution.status is Status.inaccurate and solution.excess > _MAX_INACCURATE_EXCESS
        ):
            return failure_solution(keys.SOLVER_ERROR, stats)
        value = solution.objective + inverse_data[keys.OFFSET]
        primal = solution.x[: inverse_data[_VARIABLE_COUNT_KEY]].copy()
        duals = self._build_dual_values(solution, inverse_data)
        return CvxpySolution(status, value, {inverse_data[self.VAR_ID]: primal}, duals, stats)

    def _build_dual_values(self, multipliers: Any, inverse_data: InverseData) -> dict[int, float | Floats]:
        equalities = get_dual_values(-multipliers.mu, extract_dual_value, inverse_data[self.EQ_CONSTR])
        inequalities = get_dual_values(
            multipliers.lam.copy(), extract_dual_value, inverse_data[self.NEQ_CONSTR]
        )
        return equalities | inequalities
