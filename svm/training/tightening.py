"""Repeated solves of one QP at decreasing tolerances.

The solver tolerance that a model needs can depend on the solution: on the margin of a normalised dual, or on
the objective of a linear model. Each solve is warm-started, and all share one iteration limit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from svm.training.convergence import check_convergence
from svm.training.solve import SolverOptions


class Stage[Model](NamedTuple):
    """One solve: the recovered model, the QP's solution, and whether a tighter solve may follow it."""

    model: Model
    solution: Any
    is_converged: bool


class TighteningResult[Model](NamedTuple):
    """The selected stage, the last tolerance, the total iterations, and any warning about a limit."""

    stage: Stage[Model]
    tol: float
    iterations: int
    limit_warning: str | None


def solve_with_tightening[Model](
    solve_stage: Callable[[SolverOptions, Any], Stage[Model]],
    get_tighter_tolerance: Callable[[float, Model], float | None],
    options: SolverOptions,
    warm_start: Any,
    get_objective: Callable[[Model], float] | None = None,
) -> TighteningResult[Model]:
    """Solve at `options.tol`, and again for as long as `get_tighter_tolerance(tol, model)` returns a value.

    `solve_stage(options, warm_start)` performs one solve. The selected stage is the one with the lowest
    `get_objective(model)`, or the last one if `get_objective` is None.
    """
    tol = options.tol
    stage = selected = solve_stage(options, warm_start)
    iterations = stage.solution.iterations
    while stage.is_converged and (tighter_tol := get_tighter_tolerance(tol, selected.model)) is not None:
        tol = tighter_tol
        remaining_iterations = options.max_iter and options.max_iter - iterations
        stage = solve_stage(options._replace(tol=tol, max_iter=remaining_iterations), selected.solution)
        iterations += stage.solution.iterations
        if get_objective is None or get_objective(stage.model) <= get_objective(selected.model):
            selected = stage
    has_reached_limit = stage.solution.status in ("max_iter", "time_limit")
    limit_warning = check_convergence(stage.solution, options) if has_reached_limit else None
    return TighteningResult(selected, tol, iterations, limit_warning)
