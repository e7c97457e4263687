"""Training of one binary model of `LinearSVC` or `LinearSVR`."""

import dataclasses
import operator
from typing import Any, NamedTuple

import numpy as np

import qpkit
from qpkit.linalg.types import Floats, Indices
from svm.problems.crammer_singer import CrammerSingerDual
from svm.problems.dual import require_finite_solution
from svm.problems.l1 import L1Dual
from svm.problems.lifting import LiftedSolution, needs_lifting
from svm.problems.linear import DesignMatrix, L2Dual, LinearModel, LossTerms
from svm.training.convergence import TIME_LIMIT_WARNING, check_convergence
from svm.training.solve import SolverOptions, solve_with_lifting
from svm.training.tightening import Stage, solve_with_tightening

# Below this tolerance, rounding error rather than the solver limits the duality gap.
_MIN_TOL = 1e-9
# The gap is roughly proportional to the tolerance. A solve aims at this fraction of the required gap.
_GAP_SAFETY_FACTOR = 0.3
# Each solve reduces the tolerance by at least this factor, which bounds the number of solves.
_MAX_TOL_RATIO = 0.1
# The L1 dual's error is in its constraint rows, which rtol controls. It is this fraction of tol.
_L1_RTOL_FRACTION = 0.3
# Up to these sizes, compiled pivoting on a stored matrix is faster than the Python calls of `low_rank`.
_MAX_SMALL_VARIABLES = 128
_MAX_SMALL_WIDTH = 256  # the columns of the Hessian's factor plus the inequalities


class LinearFitResult(NamedTuple):
    """The fitted model, the solver's iterations, any convergence warning, and the solution of the QP."""

    model: LinearModel
    iterations: int
    warning: str | None
    solution: Any


def build_zero_result(terms: LossTerms, column_count: int) -> LinearFitResult:
    """Return the result of a model that the time limit prevented from starting."""
    objective = terms.compute_loss(np.zeros(len(terms.targets)))
    zero_model = LinearModel(np.zeros(column_count), objective, objective, objective)
    return LinearFitResult(zero_model, 0, TIME_LIMIT_WARNING, None)


def fit_linear_model(
    design: DesignMatrix, terms: LossTerms, options: SolverOptions, previous_solution: Any
) -> LinearFitResult:
    """Fit one binary model with the L2 penalty."""
    if previous_solution is None and options.is_past_deadline():
        return build_zero_result(terms, design.column_count)
    return solve_linear_dual(
        L2Dual(design, terms), options, previous_solution, terms.target_scale, design.copy_count
    )


def _insert_variables(solution: Any, positions: Indices, mu: Floats | None = None) -> qpkit.Candidate:
    """Return a warm start that has a zero variable before each of `positions`."""
    return qpkit.Candidate(solution.status, np.insert(solution.x, positions, 0.0), mu=mu)


def _extend_solution(solution: Any, variable_count: int, copy_count: int) -> Any:
    """Return the warm start for a dual whose `copy_count` blocks of variables may have appended rows.

    The appended variables are zero, which keeps w. The result is None if rows were removed.
    """
    if solution is None or (previous_count := len(solution.x)) == variable_count:
        return solution
    if previous_count > variable_count or previous_count % copy_count:
        return None
    block_ends = previous_count // copy_count * np.arange(1, copy_count + 1)
    positions = block_ends.repeat((variable_count - previous_count) // copy_count)
    if not isinstance(solution, LiftedSolution):
        return _insert_variables(solution, positions)
    lifted_solution = _insert_variables(
        solution.lifted_solution, positions, solution.lifted_solution.mu.copy()
    )
    return dataclasses.replace(
        solution, x=np.insert(solution.x, positions, 0.0), lifted_solution=lifted_solution
    )


def _solve_small_dual(qp: Any, options: SolverOptions) -> qpkit.Solution | None:
    """Return the solution of a small dense dual by `active_set`, or None if another backend must solve it."""
    if options.backend != "auto" or options.verbose or options.deadline or qp.n > _MAX_SMALL_VARIABLES:
        return None
    G = qp.hessian
    is_dense = isinstance(G.factor, np.ndarray) and isinstance(qp.rows, np.ndarray)
    if not is_dense or qp.equalities or G.rank + qp.inequalities > _MAX_SMALL_WIDTH:
        return None
    if needs_lifting(qp, options.tol):
        return None
    solution = qpkit.solve(qp.replace(G=G.toarray()), "active_set", max_iter=options.max_iter)
    return None if check_convergence(solution, options) else solution


def solve_linear_dual(
    dual: L2Dual | CrammerSingerDual,
    options: SolverOptions,
    previous_solution: Any,
    target_scale: float = 1.0,
    copy_count: int = 1,
) -> LinearFitResult:
    """Solve until the margins meet `options.tol`, and then the relative duality gap, if rounding allows."""
    is_l1 = isinstance(dual, L1Dual)
    stage_warnings = []

    def solve_stage(stage_options: SolverOptions, warm_start: Any) -> Stage[LinearModel]:
        rtol = _L1_RTOL_FRACTION * stage_options.tol if is_l1 else None
        stage_options = stage_options._replace(tol=stage_options.tol * target_scale, rtol=rtol)
        solution = _solve_small_dual(dual.qp, stage_options) if warm_start is None else None
        solution = solution or solve_with_lifting(dual.qp, stage_options, warm_start)
        require_finite_solution(solution)
        stage_warnings.append(check_convergence(solution, stage_options))
        return Stage(dual.recover_model(solution), solution, stage_warnings[-1] is None)

    def get_tighter_tolerance(tol: float, model: LinearModel) -> float | None:
        required_gap = options.tol * model.clipped_objective
        if tol <= _MIN_TOL or model.duality_gap <= required_gap:
            return None
        return max(tol * min(_GAP_SAFETY_FACTOR * required_gap / model.duality_gap, _MAX_TOL_RATIO), _MIN_TOL)

    stage, _, iterations, limit_warning = solve_with_tightening(
        solve_stage,
        get_tighter_tolerance,
        options,
        _extend_solution(previous_solution, dual.qp.n, copy_count),
        operator.attrgetter("objective"),
    )
    # Only the first solve is at the user's tolerance, so rounding errors in later ones are not reported.
    return LinearFitResult(stage.model, iterations, limit_warning or stage_warnings[0], stage.solution)
