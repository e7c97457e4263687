"""A backend for G = FF' + diagonal, whose cost grows with the entries of F and not with n².

`coordinate_descent` runs first where a Newton step is expensive. `newton` finishes the solve, inside
`constraint_generation` if there are many inequalities. `saddle_form` states the problem that they work on,
and `monitor` decides when to stop.
"""

import math

import numpy as np

from qpkit.backends.low_rank.constraint_generation import (
    MAX_INEQUALITIES_AT_ONCE,
    check_row_limit,
    estimate_row_limit,
    run_constraint_generation,
)
from qpkit.backends.low_rank.coordinate_descent import CoordinateDescent, MultiplierDescent, VariableDescent
from qpkit.backends.low_rank.descent_sweeps import VISIT_COST
from qpkit.backends.low_rank.monitor import Monitor
from qpkit.backends.low_rank.newton import run_proximal_newton
from qpkit.backends.low_rank.newton_system import estimate_factorisation_cost
from qpkit.backends.low_rank.saddle_form import build_saddle_form, count_stored_entries
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.types import Floats, Rows
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.settings import Settings
from qpkit.problem import QP
from qpkit.runtime import threads
from qpkit.solution import Status

# Costs are counted in matrix entries visited.
_MAX_DESCENT_EQUALITIES = 8  # the augmented Lagrangian converges slowly with more
_MIN_SWEEPS = 20  # coordinate descent seldom converges in fewer
_MAX_SWEEPS = 300  # a problem that needs more is too ill-conditioned for it
_MIN_DESCENT_BUDGET = 2e6  # below this Newton's method takes a few milliseconds, and is more accurate
_MULTIPLIER_SWEEPS = 80.0  # enough to identify the active inequalities for Newton's method
# A typical Newton solve, of whose cost coordinate descent may spend a fraction.
_NEWTON_UPDATES_PER_ROW = 3
_NEWTON_FACTORISATIONS = 50
_DESCENT_BUDGET_FRACTION = 0.5


class LowRankBackend:
    """Coordinate descent for a wide F; proximal semismooth Newton otherwise, or when descent is slow."""

    name = "low_rank"

    def __init__(self, ignore_row_limit: bool = True) -> None:
        """Unless `ignore_row_limit`, `solve` refuses problems on which `interior_point` is faster."""
        self.ignore_row_limit = ignore_row_limit

    def refusal(self, qp: QP) -> str | None:
        return None if isinstance(qp.hessian, LowRank) else "G is not a qpkit.LowRank"

    def solve(self, qp: QP, settings: Settings) -> Candidate:
        row_limit = math.inf if self.ignore_row_limit else estimate_row_limit(qp)
        with threads.limit_blas_to_one_thread(), np.errstate(all="ignore"):
            return _run_methods(qp, settings, row_limit)


def _run_methods(qp: QP, settings: Settings, row_limit: float) -> Candidate:
    monitor = Monitor(qp, settings)
    x, z = _build_initial_point(qp, settings.start)
    is_warm = settings.start is not None
    if is_warm:
        monitor.check_point(x, z)
    if monitor.is_running() and (point := _run_coordinate_descent(monitor, x, z)):
        x, z = point
        is_warm = True
    if monitor.is_running() and qp.inequalities > MAX_INEQUALITIES_AT_ONCE:
        x, z = run_constraint_generation(monitor, x, z, is_warm, row_limit)
    elif monitor.is_running():
        check_row_limit(qp.inequalities, row_limit)
        x, z = run_proximal_newton(monitor, x, z, is_warm)
    return monitor.build_candidate(x, z)


def _build_initial_point(qp: QP, start: Candidate | None) -> tuple[Floats, Floats]:
    """Return x within its bounds, and the multipliers z = (lam, mu)."""
    x = np.zeros(qp.n) if start is None or start.x is None else start.x
    z = np.zeros(len(qp.linear.rhs))
    if start is not None and start.lam is not None:
        z[: qp.inequalities] = start.lam
    if start is not None and start.mu is not None:
        z[qp.inequalities :] = start.mu
    return np.clip(x, qp.linear.lb, qp.linear.ub), z


def _compute_descent_budget(F: Rows) -> float:
    """Return the cost that coordinate descent on x may have before Newton's method, or zero to skip it."""
    n = F.shape[0]
    sweep_cost = count_stored_entries(F) + VISIT_COST * n
    newton_cost = estimate_factorisation_cost(F, _NEWTON_UPDATES_PER_ROW * n, _NEWTON_FACTORISATIONS)
    budget = _DESCENT_BUDGET_FRACTION * newton_cost
    if budget < max(_MIN_SWEEPS * sweep_cost, _MIN_DESCENT_BUDGET):
        return 0.0
    return min(budget, _MAX_SWEEPS * sweep_cost)


def _run_coordinate_descent(monitor: Monitor, x: Floats, z: Floats) -> tuple[Floats, Floats] | None:
    """Return a warm start for Newton's method, or None if descent was skipped or solved the problem."""
    qp = monitor.qp
    hessian = qp.hessian
    assert isinstance(hessian, LowRank)
    descent: CoordinateDescent
    if not hessian.rank and hessian.shift.all() and qp.inequalities > MAX_INEQUALITIES_AT_ONCE:
        budget = _MULTIPLIER_SWEEPS * count_stored_entries(qp.rows)
        descent = MultiplierDescent(monitor, z)
    else:
        budget = _compute_descent_budget(hessian.factor)
        if not budget or qp.inequalities or qp.equalities > _MAX_DESCENT_EQUALITIES:
            return None
        descent = VariableDescent(build_saddle_form(hessian, hessian.factor, qp.linear), monitor, x, z)
    descent.run(budget)
    monitor.reset_stall_count()
    return None if monitor.status == Status.optimal else descent.compute_point()
