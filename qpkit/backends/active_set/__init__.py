"""The active-set backend for dense problems. `block_pivoting` is the compiled solve."""

from dataclasses import dataclass

import numpy as np

from qpkit.backends.active_set.block_pivoting import OUTCOME_RADIX
from qpkit.backends.active_set.limits import compute_iteration_limit, run_within_limits
from qpkit.backends.active_set.pivoting import COLD, FAILED, GUESSED, INFEASIBLE, OPTIMAL, UNFINISHED, WARM
from qpkit.backends.active_set.working_set import compute_workspace_size
from qpkit.hessians.base import Hessian
from qpkit.hessians.explicit import Explicit
from qpkit.linalg.types import Floats, Rows
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.settings import Settings
from qpkit.problem import QP, LinearParts
from qpkit.runtime import clock
from qpkit.runtime.memory import check_memory
from qpkit.solution import HEADER_LENGTH, Farkas, Solution, Status
from qpkit.validation.arrays import to_dense_rows
from qpkit.validation.dense import NOT_DEFINITE, validate_hessian

# The dual method takes one to three pivots per constraint, and a few more for each further subproblem.
_MAX_PIVOTS_PER_CONSTRAINT = 50
_BASE_PIVOT_LIMIT = 1000
_ACTIVE_TOLERANCE = 1e-7  # relative slack of a warm start's active constraints: ten times the default rtol


@dataclass(slots=True)
class _Memory:
    """What a `Solver` keeps between solves. `hessian`, `rows` and `inequality_count` identify the problem."""

    hessian: Hessian
    rows: Rows
    inequality_count: int
    hessian_and_factor: Floats
    dense_rows: Floats
    workspace: Floats
    is_warm: bool = False  # whether `workspace` holds a working set to start from


def get_dense_hessian_and_factor(qp: QP) -> Floats:
    """Return an array of shape (2, n, n) that holds G and its Cholesky factor."""
    if qp.curvature is not None:
        return qp.curvature
    G = to_dense_rows(qp.hessian.rows) if isinstance(qp.hessian, Explicit) else qp.hessian.toarray()
    hessian_and_factor = np.empty((2, qp.n, qp.n))
    if validate_hessian(G, hessian_and_factor) > NOT_DEFINITE:
        raise ValueError("G returned entries that are not finite or not symmetric")
    return hessian_and_factor


def _get_memory(qp: QP, settings: Settings) -> _Memory:
    """Return the memory for `qp`, reusing whatever is still valid in `settings.memory`."""
    memory = settings.memory.get(ActiveSet.name)
    if memory and memory.hessian is qp.hessian:
        if memory.rows is qp.rows and memory.inequality_count == qp.inequalities:
            return memory
        hessian_and_factor = memory.hessian_and_factor
    else:
        hessian_and_factor = get_dense_hessian_and_factor(qp)
    workspace = np.empty(compute_workspace_size(qp.n, qp.rows.shape[0]))
    memory = _Memory(
        qp.hessian, qp.rows, qp.inequalities, hessian_and_factor, to_dense_rows(qp.rows), workspace
    )
    settings.memory[ActiveSet.name] = memory
    return memory


def estimate_active_signs(linear: LinearParts, start: Candidate) -> Floats:
    """Estimate the working set from the multipliers of `start`, or else from its slacks."""
    _, rows, rhs, inequality_count, lb, ub, rhs_upper = linear
    x = start.x
    assert x is not None and isinstance(rows, np.ndarray)
    if start.lam is not None and start.lam_lb is not None and start.lam_ub is not None:
        multipliers = start.lam, np.zeros(len(rhs) - inequality_count), start.lam_lb - start.lam_ub
        signs = np.sign(np.concatenate(multipliers))
        # At an interior point, every multiplier is nonzero.
        if sum(map(np.count_nonzero, (start.lam, start.lam_lb, start.lam_ub))) <= len(x):
            return signs
    tolerances = _ACTIVE_TOLERANCE * (np.abs(x) + min(np.abs(x).max(), 1.0))
    tolerances = np.append(np.einsum("ij,j", np.abs(rows), tolerances), tolerances)
    values = np.append(np.einsum("ij,j", rows, x), x)
    upper = np.concatenate((rhs_upper, np.full(len(rhs) - len(rhs_upper), np.inf), ub))
    at_lower, at_upper = (np.abs(values - side) <= tolerances for side in (np.append(rhs, lb), upper))
    return np.where(at_lower, 1.0, np.where(at_upper, -1.0, 0.0))


def _build_candidate(qp: QP, status: Status, result: int, workspace: Floats, values: Floats) -> Candidate:
    """Return the last iterate, with the unverified certificate that `workspace` holds after a failure."""
    iterations, outcome = divmod(result, OUTCOME_RADIX)
    m, row_count = qp.inequalities, qp.rows.shape[0]
    last = Solution(status, "", iterations, values, qp.n, m, upper_count=m * qp.is_two_sided)
    lam = last.lam - last.lam_upper
    candidate = Candidate(status, last.x, lam, last.mu, last.lam_lb, last.lam_ub, iterations)
    estimate = workspace[row_count + qp.n :]
    if outcome == INFEASIBLE:
        candidate.status = Status.infeasible
        lam, mu = estimate[:m].copy(), estimate[m:row_count].copy()
        candidate.certificate = Farkas(lam, mu, np.zeros(qp.n), np.zeros(qp.n))
    elif outcome == FAILED:
        candidate.status = Status.unbounded
        candidate.certificate = estimate[: qp.n].copy()
    return candidate


class ActiveSet:
    """Active-set methods for small or dense problems, and for re-solves from a nearby solution.

    Block principal pivoting runs first. If it stalls, a primal method or the dual method of Goldfarb and
    Idnani continues. Any QP is accepted if its matrices fit in memory as dense arrays.

    Parameters
    ----------
    max_operations : float, optional
        A limit on the multiply-adds of the dual method, which stops after a few iterations if they allow
        fewer than n pivots. Automatic selection sets one. The pivots are always limited to 50 per constraint.

    Examples
    --------
    >>> import qpkit
    >>> qp = qpkit.QP([[1, 0], [0, 1]], [-2, 1], lb=0)
    >>> qpkit.solve(qp, "active_set").x
    array([2., 0.])
    """

    name = "active_set"
    supports_two_sided_rows = True

    def __init__(self, max_operations: float | None = None) -> None:
        self.max_operations = max_operations

    def refusal(self, qp: QP) -> str | None:
        """Return why the dense form of `qp` does not fit in memory, or None if it does."""
        reason = check_memory(qp.n * (16 * qp.n + 6 * qp.rows.shape[0]))
        return reason and f"with {qp.n} variables and {qp.rows.shape[0]} rows stored dense, {reason}"

    def solve(self, qp: QP, settings: Settings) -> Candidate:
        """Solve `qp`.

        Parameters
        ----------
        qp : QP
            A problem for which `refusal` returns None.
        settings : Settings
            The tolerance, limits and warm start. The factors are kept in `settings.memory`.

        Returns
        -------
        Candidate
            The unverified result. Its `iterations` counts those of all phases.

        Raises
        ------
        ValueError
            If a user-defined Hessian returns entries that are not finite or not symmetric.
        """
        memory = _get_memory(qp, settings)
        rows, workspace = memory.dense_rows, memory.workspace
        constraint_count = len(rows) + qp.n
        start = WARM if memory.is_warm else COLD
        if not memory.is_warm and settings.start is not None:
            workspace[:constraint_count] = estimate_active_signs(
                qp.linear._replace(rows=rows), settings.start
            )
            start = GUESSED
        memory.is_warm = False  # stays so if the solve is interrupted
        work_limit = _BASE_PIVOT_LIMIT + _MAX_PIVOTS_PER_CONSTRAINT * constraint_count
        if self.max_operations is not None:
            work_limit = min(work_limit, compute_iteration_limit(qp.n, len(rows), self.max_operations))
        max_iterations = work_limit if settings.max_iter is None else min(settings.max_iter, work_limit)
        tolerance = settings.tolerance
        arguments = memory.hessian_and_factor, rows, qp.vectors, qp.inequalities, tolerance[0], tolerance[1]
        values = np.zeros(HEADER_LENGTH + len(qp.vectors))
        result = run_within_limits(
            arguments,
            start,
            max_iterations,
            workspace,
            values,
            settings.deadline,
            settings.verbose,
            allows_dual_method=work_limit >= qp.n,
        )
        iterations, outcome = divmod(result, OUTCOME_RADIX)
        status = Status.inaccurate
        if outcome == UNFINISHED and iterations == settings.max_iter:
            status = Status.max_iter
        elif outcome == UNFINISHED and clock.get_time() >= settings.deadline:
            status = Status.time_limit
        memory.is_warm = outcome == OPTIMAL or status != Status.inaccurate
        return _build_candidate(qp, status, result, workspace, values)
