"""Detection of a run that has stopped making progress."""

import numpy as np

from qpkit.backends.interior_point.constants import ACCURATE_MERIT
from qpkit.backends.interior_point.workspace import Info
from qpkit.jit.decorators import subroutine

# Far from the solution, the merit can stay constant while the residuals decrease or the iterates diverge. So
# a reduction of any of them counts, unless it is already negligible beside the merit.
_PROGRESS_FACTOR = 0.5
_MIN_MERIT_FRACTION = 1e-8
_MIN_TAU = 1e-16  # below it, the data are lost in the rounding error of the iterate

# The iterations allowed without progress.
_MAX_ACCURATE_STALL = 3  # once the merit has been below ACCURATE_MERIT
_MAX_STALL_BEFORE_RECENTRING = 8
_MAX_FINAL_STALL = 15

# An infeasible iterate that keeps taking short steps is jammed against the boundary, which happens when there
# is no solution, or it is much larger than the initial point.
_SHORT_STEP_PRODUCT = 0.09  # primal times dual step length
_RECENTRED_STEP_PRODUCT = 0.01  # replaces it after a recentring, since a second one discards more progress
_MAX_SHORT_STEPS = 3
_MIN_INFEASIBILITY_FRACTION = 0.1  # infeasibility_cost relative to s'z


@subroutine()
def _update_reference(info: Info, value: float, reference: float, min_value: float) -> float:
    """Record progress and return `value`, if it is between `min_value` and a fraction of `reference`."""
    if not min_value < value < _PROGRESS_FACTOR * reference:
        return reference
    info.progress_iteration = info.iterations
    return value


@subroutine()
def detect_stall(info: Info, can_recentre: bool) -> bool:
    """Record the iterate's progress. Return whether it is not finite, or there has been none for too long."""
    fraction = _MIN_MERIT_FRACTION * min(info.merit, 1.0)
    info.reference_merit = _update_reference(info, info.merit, info.reference_merit, 0.0)
    info.reference_tau = _update_reference(info, info.tau, info.reference_tau, _MIN_TAU)
    info.reference_primal = _update_reference(
        info, info.primal_residual, info.reference_primal, fraction * info.primal_norm
    )
    info.reference_dual = _update_reference(
        info, info.dual_residual, info.reference_dual, fraction * info.dual_norm
    )
    info.reference_complementarity = _update_reference(
        info, info.complementarity, info.reference_complementarity, fraction * info.objective_norm
    )
    max_stall = _MAX_STALL_BEFORE_RECENTRING if can_recentre else _MAX_FINAL_STALL
    if info.best_merit < ACCURATE_MERIT:
        max_stall = _MAX_ACCURATE_STALL
    return bool(info.merit == np.inf or info.iterations - info.progress_iteration > max_stall)


@subroutine()
def detect_jam(info: Info) -> bool:
    """Count the short infeasible steps, and return whether there have been too many in a row."""
    max_product = _RECENTRED_STEP_PRODUCT if info.recentring_count else _SHORT_STEP_PRODUCT
    is_short = info.iterations > 0 and info.primal_step * info.dual_step < max_product
    is_infeasible = info.infeasibility_cost > _MIN_INFEASIBILITY_FRACTION * info.complementarity
    info.short_step_count = info.short_step_count + 1 if is_short and is_infeasible else 0
    return bool(info.short_step_count >= _MAX_SHORT_STEPS)


@subroutine()
def reset_progress(info: Info) -> None:
    """Measure progress from the next iterate."""
    info.progress_iteration = info.iterations
    info.short_step_count = 0
    info.primal_step = info.dual_step = 1.0
    info.reference_merit = info.reference_complementarity = np.inf
    info.reference_primal = info.reference_dual = np.inf
