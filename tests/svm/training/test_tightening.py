"""The loop that solves again at tighter tolerances, with a scripted solver."""

from types import SimpleNamespace

from svm.training.solve import SolverOptions
from svm.training.tightening import Stage, solve_with_tightening


def run_stages(objectives, statuses, get_objective=None):
    """Return the result, and each solve's tol, max_iter and warm start. A model is its objective."""
    script = zip(objectives, statuses)
    calls = []

    def solve_stage(options, warm_start):
        calls.append((options.tol, options.max_iter, warm_start and warm_start.objective))
        objective, status = next(script)
        solution = SimpleNamespace(status=status, iterations=10, objective=objective)
        return Stage(objective, solution, status == "optimal")

    def get_tighter_tolerance(tol, model):
        return tol / 2 if tol > 1 else None

    options = SolverOptions(tol=4, max_iter=100)
    return solve_with_tightening(solve_stage, get_tighter_tolerance, options, None, get_objective), calls


def test_solves_are_warm_started_and_share_the_iteration_limit():
    result, calls = run_stages([5, 6, 7], ["optimal"] * 3)
    assert calls == [(4, 100, None), (2, 90, 5), (1, 80, 6)]
    assert (result.stage.model, result.tol, result.iterations, result.limit_warning) == (7, 1, 30, None)


def test_lowest_objective_is_selected():
    result, calls = run_stages([5, 6, 7], ["optimal"] * 3, get_objective=float)
    assert result.stage.model == 5
    assert calls[-1] == (1, 80, 5)


def test_limit_warning_names_the_original_max_iter():
    result, calls = run_stages([5, 4], ["optimal", "max_iter"])
    assert len(calls) == 2
    assert "max_iter=100" in result.limit_warning
