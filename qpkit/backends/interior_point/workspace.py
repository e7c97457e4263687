"""The state kept between iterations, packed into three arrays so that passing it to compiled code is cheap.

Vectors have one entry for each component of (x, Mx), or one for each finite bound. `view_state` and
`view_step` give names to their rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.jit.decorators import subroutine
from qpkit.linalg.types import Floats

MAX_KRYLOV_DIMENSION = 8  # each refinement step stores two vectors and costs one solve

# The stages of the iterate: absent, set but with stale residuals, and ready for a step.
UNINITIALISED, UNEVALUATED, EVALUATED = range(3)


class Parameters(NamedTuple):
    """The settings that are constant during a run."""

    base_regularisation: float  # rho and delta before they are adapted
    initial_mu_factor: float  # multiplies the complementarity of the initial point
    recentring_factor: float  # multiplies the complementarity at the first recentring
    relative_tolerance: float
    absolute_tolerance: float  # in the units of the scaled objective


_INITIAL_INFO: dict[str, float] = {
    "stage": UNINITIALISED,
    "iterations": 0,
    # Set by residuals.evaluate_iterate. Norms are infinity norms.
    "primal_residual": 0.0,
    "dual_residual": 0.0,
    "complementarity": 0.0,  # s'z
    "infeasibility_cost": 0.0,  # the primal residuals weighted by their multipliers
    "primal_norm": 0.0,  # of (x, Mx)
    "dual_norm": 0.0,  # of the multipliers and the gradient
    "gradient_norm": 0.0,
    "curvature_norm": 0.0,  # a lower limit on gradient_norm, above the rounding error of Gx
    "objective_norm": 0.0,  # of the objective's terms
    "merit": 0.0,  # the largest of the relative primal residual, dual residual and duality gap
    "target_merit": 0.0,  # approximately the merit at which verification succeeds
    "infeasibility_ratio": 0.0,  # large when the multipliers are nearly a Farkas certificate
    "unboundedness_ratio": 0.0,  # large when x is nearly an unbounded ray
    # Set by regularisation.py.
    "rho": 0.0,
    "delta": 0.0,
    "rho_factor": 1.0,  # adapts rho to the errors of the solves
    "delta_factor": 1.0,
    "solve_error": 1.0,  # the weighted residual of a KKT solve before refinement; up to 1 is acceptable
    "refined_error": 0.0,  # the same after refinement
    # Set by embedding.py, and by initial_point.recentre_iterate.
    "recentring_count": 0,
    "tau": 1.0,  # the product of the values of tau by which the iterate has been divided
    "kappa": 0.0,  # zero unless the next step is on the embedding
    "kappa_target": 0.0,  # the change in tau * kappa that the step aims for
    "tau_denominator": 0.0,
    # Set by progress.py. Each reference is the value of its quantity when that last made progress.
    "short_step_count": 0,  # consecutive
    "progress_iteration": 0,
    "reference_merit": np.inf,
    "reference_primal": np.inf,
    "reference_dual": np.inf,
    "reference_complementarity": np.inf,
    "reference_tau": 1.0,
    # Set by the iteration loop.
    "primal_step": 0.0,
    "dual_step": 0.0,
    "active_set_changes": 2**62,  # during the last step
    "best_merit": np.inf,
    "stalled": 0,
    "polished": 0,  # whether the last call ended with a polish
    "projected": 0,  # or with the projection of a certificate
    "polish_error": 0.0,
}
_INFO_DTYPE = np.dtype(
    [(name, np.float64) for name in Parameters._fields]
    + [(name, np.int64 if isinstance(value, int) else np.float64) for name, value in _INITIAL_INFO.items()]
)
_INITIAL_RECORD = np.array([(*[0.0] * len(Parameters._fields), *_INITIAL_INFO.values())], _INFO_DTYPE).view(
    np.float64
)
type Info = Any  # a record of _INFO_DTYPE


class Workspace(NamedTuple):
    """The packed state. `info` is an array of one `Info` record."""

    component_vectors: Floats
    bound_vectors: Floats
    info: NDArray[Any]


class PrimalDual(NamedTuple):
    """A primal-dual point, with one entry for each component."""

    value: Floats  # (x, Mx)
    multiplier: Floats  # that of the lower bound minus that of the upper; its row part is y
    residual: Floats  # multiplier + M'y - Gx - g for variables, 0 for inequalities, d - Mx for equalities


class Pairs(NamedTuple):
    """The complementary slack and multiplier of each bound, and their terms in the Newton equations."""

    s: Floats
    z: Floats
    residual: Floats  # sign * value - rhs - s
    s_inverse: Floats
    z_inverse: Floats
    weight: Floats  # z / s
    target: Floats  # the change in s * z that the step aims for
    active: Floats  # 1 where the bound is predicted to be active, else 0


class Step(NamedTuple):
    """A search direction."""

    kkt_solution: Floats  # (dx, -dy)
    s: Floats
    z: Floats


class KKTVectors(NamedTuple):
    """The inputs and scratch space of a KKT solve."""

    diagonal: Floats  # added to [G M'; M 0]
    rhs: Floats
    residual_weights: Floats  # the reciprocal of the residual allowed in each equation
    scratch: Floats
    krylov_basis: Floats


class State(NamedTuple):
    """Named views of the workspace."""

    point: PrimalDual
    pairs: Pairs
    kkt: KKTVectors


# The first row of each item in `component_vectors`.
ITERATE_ROW = 0  # a PrimalDual
POLISHED_ROW = 3  # a PrimalDual
BEST_ROW = 6  # the values and multipliers of the iterate with the smallest merit
STEP_ROW = 8  # the KKT solutions of three Steps
WORKING_SET_ROW = 11  # the two vectors of polish.WorkingSet
_KKT_ROW = 13
_KRYLOV_ROW = 17
# `bound_vectors` holds the Pairs, then s and z of three Steps.
_BOUND_STEP_ROW = len(Pairs._fields)


def allocate_workspace(problem: ScaledProblem, parameters: Parameters) -> Workspace:
    """Return a workspace for `problem`, at the UNINITIALISED stage."""
    bound_count = len(problem.bounds.rhs)
    component_vectors = np.empty((_KRYLOV_ROW + 2 * MAX_KRYLOV_DIMENSION, sum(problem.M.shape)))
    bound_vectors = np.empty((_BOUND_STEP_ROW + 6, bound_count))
    info = np.ndarray(1, _INFO_DTYPE, np.empty(len(_INITIAL_RECORD)))
    workspace = Workspace(component_vectors, bound_vectors, info)
    reset_info(workspace, parameters)
    return workspace


def reset_info(workspace: Workspace, parameters: Parameters) -> None:
    """Return `workspace` to the UNINITIALISED stage."""
    values: Any = workspace.info.base  # as float64: much faster than converting a tuple to a record
    values[:] = _INITIAL_RECORD
    values[: len(parameters)] = parameters[:]  # NumPy converts a plain tuple faster


@subroutine(inline="always")
def view_state(workspace: Workspace, point_row: int) -> State:
    """Return views of `workspace`, with the point that starts at `point_row`."""
    rows = workspace.component_vectors
    point = PrimalDual(rows[point_row], rows[point_row + 1], rows[point_row + 2])
    kkt = KKTVectors(
        rows[_KKT_ROW], rows[_KKT_ROW + 1], rows[_KKT_ROW + 2], rows[_KKT_ROW + 3], rows[_KRYLOV_ROW:]
    )
    bound = workspace.bound_vectors
    pairs = Pairs(bound[0], bound[1], bound[2], bound[3], bound[4], bound[5], bound[6], bound[7])
    return State(point, pairs, kkt)


@subroutine(inline="always")
def view_step(workspace: Workspace, index: int) -> Step:
    """Return a view of step 0, 1 or 2."""
    return Step(
        workspace.component_vectors[STEP_ROW + index],
        workspace.bound_vectors[_BOUND_STEP_ROW + 2 * index],
        workspace.bound_vectors[_BOUND_STEP_ROW + 2 * index + 1],
    )
