"""The compiled iteration loop, with the tests that return control to `run.py`.

Every test is made at every iteration, so the iterates do not depend on how a run is divided into calls.
"""

from typing import NamedTuple

from qpkit.backends.interior_point.constants import ACCURATE_MERIT
from qpkit.backends.interior_point.initial_point import (
    MAX_RECENTRINGS,
    initialise_by_least_squares,
    recentre_iterate,
)
from qpkit.backends.interior_point.kkt_system import KKTSystem
from qpkit.backends.interior_point.polish import polish_iterate
from qpkit.backends.interior_point.predictor_corrector import take_step
from qpkit.backends.interior_point.progress import detect_jam, detect_stall, reset_progress
from qpkit.backends.interior_point.projection import project_certificate
from qpkit.backends.interior_point.residuals import evaluate_iterate
from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.backends.interior_point.workspace import (
    BEST_ROW,
    EVALUATED,
    ITERATE_ROW,
    UNINITIALISED,
    Workspace,
    view_state,
    view_step,
)
from qpkit.jit.decorators import compiled
from qpkit.linalg.vectors import copy_vector

# The active set is stable if a step changes at most one bound, plus one for each this many bounds.
_BOUNDS_PER_CHANGE = 300

# Below this merit tau has converged, so the embedding is no longer worth its extra solve.
_MIN_EMBEDDING_MERIT = 1e-5


class IterationOptions(NamedTuple):
    """The options of one call to `run_iterations`."""

    last_iteration: int
    max_correctors: int
    polish_merit: float  # polish once the merit is at most this
    stable_polish_merit: float  # replaces it while the active set is stable, or the tolerance is met
    divergence_ratio: float  # project a certificate once either ratio exceeds this
    max_polish_rounds: int
    full_polish_accuracy: bool


@compiled(allocates=False)
def run_iterations(
    problem: ScaledProblem, system: KKTSystem, workspace: Workspace, options: IterationOptions
) -> None:
    """Iterate until a polish or a projection has been tried, the run stalls, or `last_iteration` is reached.

    The first pass takes a step only if the iterate is EVALUATED.
    """
    state = view_state(workspace, ITERATE_ROW)
    steps = view_step(workspace, 0), view_step(workspace, 1), view_step(workspace, 2)
    info = workspace.info[0]
    while True:
        if info.stage == UNINITIALISED:
            initialise_by_least_squares(problem, system, state, steps[0], info)
        elif info.stage == EVALUATED:
            take_step(problem, system, state, steps, info, options.max_correctors)
        evaluate_iterate(problem, state, info)
        info.stage = EVALUATED
        if info.merit < info.best_merit:
            info.best_merit = info.merit
            copy_vector(state.point.value, workspace.component_vectors[BEST_ROW])
            copy_vector(state.point.multiplier, workspace.component_vectors[BEST_ROW + 1])
        if info.merit < _MIN_EMBEDDING_MERIT:
            info.kappa = 0.0
        can_recentre = info.recentring_count < MAX_RECENTRINGS and info.best_merit > ACCURATE_MERIT
        is_stalled = detect_stall(info, can_recentre)
        info.stalled = is_stalled and not can_recentre
        info.projected = False

        is_stable = info.active_set_changes <= 1 + len(state.pairs.s) // _BOUNDS_PER_CHANGE
        polish_merit = options.stable_polish_merit if is_stable else options.polish_merit
        info.polished = info.merit <= max(polish_merit, min(info.target_merit, options.stable_polish_merit))
        if info.polished:
            info.polish_error = polish_iterate(
                problem, system, workspace, options.max_polish_rounds, options.full_polish_accuracy
            )
            return
        info.projected = max(info.infeasibility_ratio, info.unboundedness_ratio) > options.divergence_ratio
        if info.projected:
            is_ray = info.unboundedness_ratio > info.infeasibility_ratio
            project_certificate(problem, system, workspace, is_ray)
            return
        if can_recentre and (detect_jam(info) or is_stalled):
            recentre_iterate(problem, state, info)
            reset_progress(info)
        elif info.stalled or info.iterations >= options.last_iteration:
            return
