"""The working set and its factors, as views of one workspace array.

Constraints are indexed rows first, then one index per variable for its bounds. Each index covers both sides.

Block pivoting enforces an active bound in one of two ways. It *fixes* its variable, which is then eliminated
from the factor of G, or it is a *Schur constraint*, as every active row is. In the dual method, every active
constraint is a Schur constraint. `range_space` and `orthogonal_factors` have the linear algebra of the two.
"""

import math
from typing import NamedTuple

import numpy as np

from qpkit.jit.buffers import view_buffer
from qpkit.jit.decorators import subroutine
from qpkit.linalg.types import Floats, Indices
from qpkit.problem import LinearParts

# Indices into WorkingSet.counters.
FREE_COUNT = 0  # variables that are not fixed
SCHUR_COUNT = 1  # Schur constraints
TRANSFORMED_COUNT = 2  # leading Schur constraints whose columns of V are up to date
FACTORISED_COUNT = 3  # leading Schur constraints that the factor of V'V covers
NEEDS_REFACTORISATION = 4  # nonzero if the set of fixed variables has changed
MIN_INFEASIBILITY_COUNT = 5  # the smallest number of primal and dual infeasibilities so far
STALLED_COUNT = 6  # iterations since that number last decreased
USES_DUAL_METHOD = 7  # nonzero once block pivoting has stalled; the counters below belong to the dual method
LOADED_COUNT = 8  # constraints of the initial working set that have been considered for the factors
NEEDS_CORRECTION = 9  # nonzero if the next iteration starts a subproblem
SUBPROBLEM_COUNT = 10  # subproblems solved so far
PIVOT_COUNT = 11  # pivots in the current subproblem
GENERATION = 12  # increases whenever a constraint that was redundant may have ceased to be
CANDIDATE_COUNT = 13  # leading `violated_constraints` that are rows, as of the last search
# The next two belong to block pivoting again.
PIVOTS_ON_BOUNDS = 14  # nonzero while a re-solve has found no inequality row active or violated
HAS_INVERSE_CACHE = 15  # nonzero if the diagonal of INVERSE_CACHE marks its valid rows
USES_PRIMAL_METHOD = 16  # it shares x and the counters 9 to 11 with the dual method, which may follow it
MARGINAL_COUNT = 17  # pivots of the primal method on a slope that is close to rounding error
_COUNTER_COUNT = 18

# Indices into DualState.scalars.
SHIFT = 0  # the multiple of `metric` that is added to G
X_SCALE = 1  # the largest entry of any iterate of the current subproblem
MAX_VIOLATION = 2  # at the last search of all rows
EXCESS = 3  # of the previous subproblem's solution, if that was optimal

# Indices into WorkingSet.matrices.
FREE_HESSIAN_FACTOR = 0  # R, with R'R = G on the free variables
INVERSE_CACHE = 0  # while that R is the factor of the whole of G, the rows of R^-1 that have been needed
TRANSFORMED_NORMALS = 1  # V, with a column R^-T a for the normal a of each Schur constraint
SCHUR_COMPLEMENT = 2  # V'V
SCHUR_FACTOR = 3  # the Cholesky factor of V'V


class WorkingSet(NamedTuple):
    """The state of a solve. A later solve with the same matrices can start from it."""

    active_signs: Floats  # per constraint: 1 for its lower side, -1 for its upper side, 0 if inactive
    multipliers: Floats  # per constraint; an upper side's is negative
    row_norms: Floats  # zero until a row is first violated
    violations: Floats  # the signed distance to each constraint in `violated_constraints`
    violated_constraints: Indices
    counters: Indices
    schur_constraints: Indices
    free_variables: Indices
    base_point: Floats  # the minimiser over the free variables without the Schur constraints
    residual: Floats  # the gradient of the Lagrangian
    scratch: Floats
    row_products: Floats  # [A; C] x, stored in scratch[2n:], where the optimality measurement reads it
    matrices: Floats


class DualState(NamedTuple):
    """The further state of the dual method. "Per position" is in the order of `schur_constraints`."""

    basis: Floats  # J' in columns :n, and in column n the step of the multipliers, multiplied by T
    triangle: Floats  # T
    x: Floats  # the minimiser of the subproblem on the working set
    centre: Floats  # of the subproblem
    metric: Floats  # the diagonal weights of the proximal term; the first is zero until they are computed
    multipliers: Floats  # per position; they always have valid signs
    signs: Floats  # per position: the sign that the multiplier must have, or 0 for an equality
    norms: Floats  # per position: the norm of J'a
    normal: Floats  # J'a for the entering constraint
    dual_step: Floats  # per position
    scalars: Floats
    redundant_generations: Indices  # per constraint: the GENERATION in which the working set implied it


_DUAL_VECTOR_COUNT = 9


def compute_workspace_size(n: int, row_count: int) -> int:
    """Return the length of the workspace. It starts with `active_signs`, followed by `multipliers`."""
    vector_length = 6 * (n + row_count) + (6 + _DUAL_VECTOR_COUNT) * (n + 8) + row_count
    return vector_length + _COUNTER_COUNT + 8 + 4 * (n + 1) * ((n + 8) & ~7 | 8)


def is_in_dual_method(workspace: Floats, constraint_count: int) -> bool:
    """Return whether the solve in `workspace` has switched from block pivoting to the dual method."""
    return bool(workspace.view(np.int64)[5 * constraint_count + USES_DUAL_METHOD])


@subroutine(forceinline=True)
def view_working_set(workspace: Floats, n: int, row_count: int) -> WorkingSet:
    """Return the working set stored in `workspace`, without copying."""
    constraint_count = n + row_count
    padded_length = n + 8
    stride = (n + 8) & ~7 | 8  # an odd number of cache lines, so that a column does not map to one cache set
    vector_offset = 6 * constraint_count + _COUNTER_COUNT + _DUAL_VECTOR_COUNT * padded_length
    scratch_offset = vector_offset + 4 * padded_length
    matrix_offset = scratch_offset + 2 * padded_length + row_count
    matrix_offset += -(int(np.int64(workspace.ctypes.data)) // 8 + matrix_offset) & 7  # align to a cache line
    return WorkingSet(
        view_buffer(workspace, 0, (constraint_count,), np.float64),
        view_buffer(workspace, constraint_count, (constraint_count,), np.float64),
        view_buffer(workspace, 2 * constraint_count, (row_count,), np.float64),
        view_buffer(workspace, 3 * constraint_count, (constraint_count,), np.float64),
        view_buffer(workspace, 4 * constraint_count, (constraint_count,), np.int64),
        view_buffer(workspace, 5 * constraint_count, (_COUNTER_COUNT,), np.int64),
        view_buffer(workspace, vector_offset, (n + 1,), np.int64),
        view_buffer(workspace, vector_offset + padded_length, (n,), np.int64),
        view_buffer(workspace, vector_offset + 2 * padded_length, (n,), np.float64),
        view_buffer(workspace, vector_offset + 3 * padded_length, (n,), np.float64),
        view_buffer(workspace, scratch_offset, (2 * padded_length + row_count,), np.float64),
        view_buffer(workspace, scratch_offset + 2 * n, (row_count,), np.float64),
        view_buffer(workspace, matrix_offset, (4, n + 1, stride), np.float64),
    )


@subroutine(forceinline=True)
def view_dual_state(working_set: WorkingSet) -> DualState:
    """Return the dual method's state, which follows the `counters` of `working_set` in the workspace."""
    n = len(working_set.residual)
    constraint_count = len(working_set.active_signs)
    counters = working_set.counters
    offset = _COUNTER_COUNT + constraint_count
    vectors = view_buffer(counters, offset, (_DUAL_VECTOR_COUNT, n + 8), np.float64)
    return DualState(
        working_set.matrices[TRANSFORMED_NORMALS],
        working_set.matrices[SCHUR_FACTOR],
        vectors[0, :n],
        vectors[1, :n],
        vectors[2, :n],
        vectors[3, :n],
        vectors[4, :n],
        vectors[5, :n],
        vectors[6, :n],
        vectors[7, :n],
        vectors[8],
        view_buffer(counters, _COUNTER_COUNT, (constraint_count,), np.int64),
    )


@subroutine(forceinline=True)
def view_best_signs(working_set: WorkingSet) -> tuple[Floats]:
    """Return the `active_signs` with the fewest infeasibilities. They share `redundant_generations`."""
    return (view_buffer(working_set.counters, _COUNTER_COUNT, working_set.active_signs.shape, np.float64),)


@subroutine(forceinline=True)
def get_sides(linear: LinearParts, constraint: int) -> tuple[float, float]:
    """Return the lower and the upper side of a row, or the bounds of a variable."""
    j = constraint - len(linear.rhs)
    if j >= 0:
        return linear.lb[j], linear.ub[j]
    i = np.uint64(constraint)
    if constraint >= linear.inequalities:
        return linear.rhs[i], linear.rhs[i]
    return linear.rhs[i], linear.rhs_upper[i] if len(linear.rhs_upper) else math.inf


@subroutine(forceinline=True)
def get_active_rhs(linear: LinearParts, constraint: int, sign: float) -> float:
    """Return the side of `constraint` that `sign` selects."""
    lower, upper = get_sides(linear, constraint)
    return lower if sign > 0 else upper


@subroutine(forceinline=True)
def is_equality(linear: LinearParts, constraint: int) -> bool:
    """Return whether the two sides of `constraint` are equal, as those of a row of C are."""
    lower, upper = get_sides(linear, constraint)
    return lower == upper


@subroutine()
def count_degrees_of_freedom(working_set: WorkingSet) -> int:
    """Return the number of variables minus the number of active constraints."""
    count = len(working_set.free_variables)
    for constraint in range(len(working_set.active_signs)):
        count -= working_set.active_signs[constraint] != 0.0
    return count
