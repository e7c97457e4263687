"""Polishing: solve with the predicted active constraints as equalities, and without the others.

The step is that of Stellato et al. (2020), OSQP: an operator splitting solver for quadratic programs, with
two additions. It starts from the iterate, so a non-unique x or multiplier stays near the interior one. A
wrong prediction, which shows as a violated bound or a negative multiplier, is corrected by block pivots.
"""

import math
from typing import NamedTuple

import numpy as np

from qpkit.backends.interior_point.kkt_system import KKTSystem, solve_factorised
from qpkit.backends.interior_point.refinement import refine_solution
from qpkit.backends.interior_point.regularisation import compute_regularisation, factorise_regularised
from qpkit.backends.interior_point.residuals import compute_residuals
from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.backends.interior_point.workspace import (
    ITERATE_ROW,
    POLISHED_ROW,
    STEP_ROW,
    WORKING_SET_ROW,
    Info,
    PrimalDual,
    State,
    Workspace,
    view_state,
)
from qpkit.jit.decorators import subroutine
from qpkit.linalg.rows import multiply_magnitudes
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import fill_vector, max_abs

# A diagonal entry that fixes a variable or a row's multiplier, and the residual weight of its equation.
# They keep the sparsity pattern of the KKT matrix, so its symbolic factor is reused.
_FIXING_DIAGONAL = 1e40
_IGNORED_WEIGHT = 1e-100
_REGULARISATION_FACTOR = 3.0  # active rows can be dependent, so the factor needs more than a Newton step

# The relative residual to refine to is a fraction of `target_merit`, because verification scales each row
# separately. It is limited to the range from two roundings to _MAX_TARGET_ERROR.
_TARGET_FRACTION = 1e-4
_MIN_TARGET_ERROR = 4e-16
_MAX_TARGET_ERROR = 1e-12
_MIN_NORM_FRACTION = 1e-6  # of the iterate's norms, for a polished point near zero
_MAX_ERROR_RATIO = 0.2  # if a solve reduces the residual by less, the system is probably inconsistent
# Further solves cannot reduce the norm of the residual, but they reduce it in the equations with small terms.
_FULL_ACCURACY_STAGES = 4
_ROW_TARGET_ERROR = 1e-10  # relative to the row's absolute sum; the default rule allows 1e-8
_MAX_TIGHTENING = 1e4  # of the normwise target, for a row whose terms vanish

# A violation causes a pivot if it exceeds the relative error of the solve, limited to this range. It
# must also exceed the square of the relative tolerance, which saves pivots when that is loose. At full
# accuracy neither minimum applies, because a large coefficient can magnify a violation that is clipped.
_MIN_PIVOT_TOLERANCE = 1e-12
_MAX_PIVOT_TOLERANCE = 1e-8

# The rounds continue while the changes are few, or decrease by this ratio.
_FEW_CHANGES = 4
_MAX_CHANGE_RATIO = 0.7


class WorkingSet(NamedTuple):
    """The constraints that are imposed as equalities, with one entry for each component."""

    sign: Floats  # that of the active bound, or 0 if the component is free
    value: Floats  # the value at which the component is fixed


@subroutine()
def _initialise_working_set(problem: ScaledProblem, state: State, working_set: WorkingSet) -> None:
    """Select the equalities and the predicted active bounds. Between two bounds, the multiplier decides."""
    point, pairs, _ = state
    component, sign, rhs = problem.bounds
    fill_vector(working_set.sign, 0.0)
    for t in range(len(rhs)):
        k = component[t]
        if pairs.active[t] and (working_set.sign[k] == 0.0 or sign[t] * point.multiplier[k] > 0.0):
            working_set.sign[k] = sign[t]
            working_set.value[k] = sign[t] * rhs[t]
    equality_start = len(point.value) - len(problem.d)
    for i in range(len(problem.d)):
        working_set.sign[equality_start + i] = 1.0
        working_set.value[equality_start + i] = problem.d[i]


@subroutine()
def _project_iterate(n: int, working_set: WorkingSet, iterate: PrimalDual, polished: State) -> None:
    """Set the `polished` point to `iterate` restricted to `working_set`, and set its KKT diagonal."""
    point, _, kkt = polished
    for j in range(n):
        point.value[j] = working_set.value[j] if working_set.sign[j] else iterate.value[j]
        point.multiplier[j] = 0.0
        kkt.diagonal[j] = _FIXING_DIAGONAL if working_set.sign[j] else 0.0
    for k in range(np.uint64(n), np.uint64(len(kkt.diagonal))):
        point.multiplier[k] = iterate.multiplier[k] if working_set.sign[k] else 0.0
        kkt.diagonal[k] = 0.0 if working_set.sign[k] else -_FIXING_DIAGONAL


@subroutine(simd=True)
def _set_reduced_system(
    problem: ScaledProblem, working_set: WorkingSet, polished: State, info: Info, target_error: float
) -> float:
    """Set the unregularised system for a correction to the `polished` point. Return its relative residual."""
    point, _, kkt = polished
    n = len(problem.g)
    fill_vector(point.multiplier[:n], 0.0)
    fill_vector(kkt.diagonal, 0.0)
    gradient_norm = max(compute_residuals(problem, point)[1], max_abs(problem.g), info.curvature_norm)
    # An early iterate can be much larger than the solution, so its norms only give a lower limit.
    primal_norm = max(max_abs(point.value), _MIN_NORM_FRACTION * info.primal_norm)
    dual_norm = max(max_abs(point.multiplier), gradient_norm, _MIN_NORM_FRACTION * info.dual_norm)
    dual_weight, primal_weight = 1 / (target_error * dual_norm), 1 / (target_error * primal_norm)
    for j in range(n):
        residual = point.residual[j]
        point.multiplier[j] = -residual if working_set.sign[j] else 0.0
        kkt.rhs[j] = 0.0 if working_set.sign[j] else residual
        kkt.residual_weights[j] = _IGNORED_WEIGHT if working_set.sign[j] else dual_weight
    for k in range(np.uint64(n), np.uint64(len(kkt.rhs))):
        residual = working_set.value[k] - point.value[k]
        kkt.rhs[k] = residual if working_set.sign[k] else 0.0
        kkt.residual_weights[k] = primal_weight if working_set.sign[k] else _IGNORED_WEIGHT
    return max(max_abs(kkt.rhs[:n]) / dual_norm, max_abs(kkt.rhs[n:]) / primal_norm)


@subroutine()
def _tighten_row_weights(problem: ScaledProblem, polished: State) -> None:
    """Make refinement reduce the residual of each row relative to its own terms, as verification requires."""
    point, _, kkt = polished
    weights = kkt.residual_weights[len(problem.g) :]
    multiply_magnitudes(problem.M, point.value, kkt.scratch)
    for i in range(len(weights)):
        weights[i] = min(
            max(1 / (_ROW_TARGET_ERROR * kkt.scratch[i]), weights[i]), _MAX_TIGHTENING * weights[i]
        )


@subroutine()
def _apply_correction(n: int, working_set: WorkingSet, correction: Floats, point: PrimalDual) -> None:
    for j in range(n):
        point.value[j] += 0.0 if working_set.sign[j] else correction[j]
    for k in range(np.uint64(n), np.uint64(len(correction))):
        point.multiplier[k] -= correction[k] if working_set.sign[k] else 0.0


@subroutine()
def _pivot_working_set(
    problem: ScaledProblem, working_set: WorkingSet, point: PrimalDual, info: Info, tolerance: float
) -> int:
    """Add the violated bounds and drop those with negative multipliers. Return the number of changes."""
    component, sign, rhs = problem.bounds
    primal_tolerance, dual_tolerance = tolerance * info.primal_norm, tolerance * info.gradient_norm
    change_count = 0
    for t in range(len(rhs)):
        k = component[t]
        if working_set.sign[k] == 0.0 and sign[t] * point.value[k] - rhs[t] < -primal_tolerance:
            working_set.sign[k] = sign[t]
            working_set.value[k] = sign[t] * rhs[t]
            change_count += 1
        elif working_set.sign[k] == sign[t] and sign[t] * point.multiplier[k] < -dual_tolerance:
            working_set.sign[k] = 0.0
            change_count += 1
    return change_count


@subroutine()
def _clip_to_bounds(problem: ScaledProblem, working_set: WorkingSet, point: PrimalDual) -> None:
    """Remove the violations of bounds and multiplier signs that were too small to cause a pivot."""
    component, sign, rhs = problem.bounds
    for t in range(len(rhs)):
        k = component[t]
        if working_set.sign[k] == sign[t] and sign[t] * point.multiplier[k] < 0.0:
            point.multiplier[k] = 0.0
        if sign[t] * point.value[k] < rhs[t]:
            point.value[k] = sign[t] * rhs[t]


@subroutine()
def _solve_reduced_system(
    problem: ScaledProblem,
    system: KKTSystem,
    working_set: WorkingSet,
    polished: State,
    correction: Floats,
    info: Info,
    full_accuracy: bool,
) -> tuple[float, int]:
    """Solve on `working_set`, then pivot. Return the relative residual and the number of changes.

    Most wrong working sets are evident from an unrefined solve, so refinement is a second stage.
    """
    point, _, kkt = polished
    target_error = 0.0 if full_accuracy else min(_TARGET_FRACTION * info.target_merit, _MAX_TARGET_ERROR)
    target_error = max(target_error, _MIN_TARGET_ERROR)
    min_tolerance = (
        _MIN_TARGET_ERROR if full_accuracy else max(_MIN_PIVOT_TOLERANCE, info.relative_tolerance**2)
    )
    error = _set_reduced_system(problem, working_set, polished, info, target_error)
    change_count = 0
    for stage in range(_FULL_ACCURACY_STAGES if full_accuracy else 2):
        solve_factorised(system, problem, kkt.rhs, correction)
        if stage and full_accuracy:
            _tighten_row_weights(problem, polished)
        if stage:
            refine_solution(problem, system, kkt, correction)
        _apply_correction(len(problem.g), working_set, correction, point)
        previous_error = error
        error = _set_reduced_system(problem, working_set, polished, info, target_error)
        tolerance = max(min(error, _MAX_PIVOT_TOLERANCE), min_tolerance)
        change_count = _pivot_working_set(problem, working_set, point, info, tolerance)
        is_converging = target_error < error < _MAX_ERROR_RATIO * previous_error
        if change_count or not (is_converging or (full_accuracy and error < _MAX_TARGET_ERROR)):
            break
    return error, change_count


@subroutine()
def polish_iterate(
    problem: ScaledProblem, system: KKTSystem, workspace: Workspace, max_rounds: int, full_accuracy: bool
) -> float:
    """Write the polished point to POLISHED_ROW and return its relative residual.

    Return inf if `max_rounds` factorisations find no consistent working set. With `full_accuracy`, refine to
    rounding error whatever the tolerance.
    """
    iterate = view_state(workspace, ITERATE_ROW)
    polished = view_state(workspace, POLISHED_ROW)
    info = workspace.info[0]
    rows = workspace.component_vectors
    working_set = WorkingSet(rows[WORKING_SET_ROW], rows[WORKING_SET_ROW + 1])
    _initialise_working_set(problem, iterate, working_set)
    rho, delta = compute_regularisation(info, _REGULARISATION_FACTOR)
    previous_change_count = math.inf
    for _ in range(max_rounds):
        _project_iterate(len(problem.g), working_set, iterate.point, polished)
        factorise_regularised(problem, system, polished.kkt, rho, delta)
        error, change_count = _solve_reduced_system(
            problem, system, working_set, polished, rows[STEP_ROW], info, full_accuracy
        )
        if not change_count:
            _clip_to_bounds(problem, working_set, polished.point)
            return error
        if change_count > max(_MAX_CHANGE_RATIO * previous_change_count, _FEW_CHANGES):
            break
        previous_change_count = change_count
    return np.inf
