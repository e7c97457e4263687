"""The fast path for many dense problems of one shape, in one compiled call that releases the GIL."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpkit.backends.active_set.block_pivoting import OUTCOME_RADIX, run_block_pivoting
from qpkit.backends.active_set.pivoting import COLD, FAILED, GUESSED, OPTIMAL
from qpkit.backends.active_set.proximal import select_next_start
from qpkit.backends.active_set.working_set import compute_workspace_size, view_working_set
from qpkit.driver.thresholds import FAST_PATH_MAX_STEPS
from qpkit.jit.buffers import view_buffer
from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.cholesky import factorise_cholesky
from qpkit.linalg.types import Floats, Indices
from qpkit.linalg.vectors import copy_vector
from qpkit.optimality.tolerance import Tolerance
from qpkit.validation.dense import (
    NOT_DEFINITE,
    copy_and_factorise_hessian,
    copy_finite_matrix,
    copy_valid_upper_sides,
    copy_valid_vectors,
)

type Signs = NDArray[np.int8]

_ENTRIES_PER_CHUNK = 1 << 17  # the problems of a chunk stay in the processor's cache
_OVERHEAD_ENTRIES = 200  # the fixed cost of a problem, in matrix entries
# Relative to the diagonal, and below the error that `validation.convexity` accepts in it.
_CONVEXITY_SHIFT = 1e-6
_MIN_SHIFT = 1e-300  # gives a row of zeros a positive pivot


class RawArrays(NamedTuple):
    """The arguments of `QP` before validation, each with a leading axis. One of length 1 is shared."""

    G: Floats
    g: Floats
    A: Floats
    b: Floats
    C: Floats
    d: Floats
    lb: Floats
    ub: Floats
    b_upper: Floats


class ValidArrays(NamedTuple):
    """The `curvature`, `rows` and `vectors` of `QP`, each with a leading axis. One of length 1 is shared."""

    hessians_and_factors: Floats
    rows: Floats
    vectors: Floats


def to_read_only(array: Floats) -> Floats:
    """Return a read-only C-ordered float64 array, the one type for which `RawArrays` is compiled."""
    view = np.ascontiguousarray(array, np.float64).view()
    view.flags.writeable = False
    return view


NO_RAW_ARRAYS = RawArrays(
    *(to_read_only(np.empty((0,) * (2 + (name in "GAC")))) for name in RawArrays._fields)
)
NO_SIGNS: Signs = np.empty((0, 0), np.int8)


def compute_chunk_size(n: int, row_count: int) -> int:
    """Return the number of problems for one compiled call, which then takes about a millisecond."""
    return _ENTRIES_PER_CHUNK // (n * (2 * n + row_count) + _OVERHEAD_ENTRIES) + 1


@subroutine(forceinline=True)
def get_batch_index(array: Floats, k: int) -> int:
    """Return the index of problem k in `array`, which is zero if `array` is shared."""
    return min(k, len(array) - 1)


@subroutine()
def _is_clearly_convex(G: Floats, workspace: Floats) -> bool:
    """A sufficient test for a singular G. The general path decides on one that fails it."""
    n = len(G)
    matrices = view_buffer(workspace, 0, (2, n, n), np.float64)
    for i in range(n):
        copy_vector(G[i], matrices[0, i])
        matrices[0, i, i] += _CONVEXITY_SHIFT * G[i, i] + _MIN_SHIFT
    return factorise_cholesky(matrices[0], matrices[1], n) == 0


@subroutine()
def _validate_problem(raw: RawArrays, k: int, valid: ValidArrays, workspace: Floats) -> bool:
    """Copy problem k to index 0 of `valid`, except the parts whose raw arrays are empty."""
    is_valid = True
    if len(raw.g):
        b, b_upper = raw.b[get_batch_index(raw.b, k)], raw.b_upper[get_batch_index(raw.b_upper, k)]
        g, d = raw.g[get_batch_index(raw.g, k)], raw.d[get_batch_index(raw.d, k)]
        lb, ub = raw.lb[get_batch_index(raw.lb, k)], raw.ub[get_batch_index(raw.ub, k)]
        is_valid = copy_valid_vectors(g, b, d, lb, ub, valid.vectors[0])
        is_valid &= copy_valid_upper_sides(b, b_upper, valid.vectors[0])
    if len(raw.A):
        is_valid &= copy_finite_matrix(raw.A[get_batch_index(raw.A, k)], valid.rows[0])
        is_valid &= copy_finite_matrix(raw.C[get_batch_index(raw.C, k)], valid.rows[0, raw.A.shape[1] :])
    if len(raw.G):
        code = copy_and_factorise_hessian(raw.G[get_batch_index(raw.G, k)], valid.hessians_and_factors[0])
        G = valid.hessians_and_factors[0, 0]
        is_valid &= code < NOT_DEFINITE or (code == NOT_DEFINITE and _is_clearly_convex(G, workspace))
    return is_valid


@compiled(allocates=False)
def _solve_each(
    raw: RawArrays,
    valid: ValidArrays,
    inequality_count: int,
    absolute_tolerance: float,
    relative_tolerance: float,
    initial_signs: Signs,
    workspace: Floats,
    values: Floats,
    iterations: Indices,
) -> None:
    has_shared_matrices = (
        len(raw.G) + len(raw.A) == 0 and len(valid.hessians_and_factors) == len(valid.rows) == 1
    )
    for k in range(len(iterations)):
        is_valid = _validate_problem(raw, k, valid, workspace)
        start = COLD
        if len(initial_signs):
            start = GUESSED
            for constraint in range(initial_signs.shape[1]):
                workspace[constraint] = initial_signs[k, constraint]
        elif has_shared_matrices and k and iterations[k - 1] >= 0:
            # The workspace still has the last working set, with its transformed rows and factors.
            working_set = view_working_set(workspace, valid.rows.shape[2], valid.rows.shape[1])
            start = select_next_start(working_set, inequality_count, iterations[k - 1] if k > 1 else 0)
        result = FAILED
        for _ in range((1 + (start != COLD)) * is_valid):
            result = run_block_pivoting(
                valid.hessians_and_factors[get_batch_index(valid.hessians_and_factors, k)],
                valid.rows[get_batch_index(valid.rows, k)],
                valid.vectors[get_batch_index(valid.vectors, k)],
                inequality_count,
                absolute_tolerance,
                relative_tolerance,
                np.int64(start),  # type: ignore[arg-type]
                np.int64(FAST_PATH_MAX_STEPS),  # type: ignore[arg-type]
                workspace,
                values[k],
            )
            if result % OUTCOME_RADIX == OPTIMAL:
                break
            start = COLD
        iterations[k] = result // OUTCOME_RADIX if result % OUTCOME_RADIX == OPTIMAL else -1


def solve_dense_chunk(
    valid: ValidArrays,
    inequality_count: int,
    tolerance: Tolerance,
    values: Floats,
    raw: RawArrays = NO_RAW_ARRAYS,
    initial_signs: Signs = NO_SIGNS,
) -> Indices:
    """Fill a row of `values`, as in a `Solution`, for each problem, and return their iteration counts.

    The count is -1 for a problem that is invalid or was not solved. Where `raw` has problems, the matching
    array of `valid` is a buffer for one of them. `initial_signs` has a working set for each problem.
    """
    _, row_count, n = valid.rows.shape
    workspace = np.empty(max(compute_workspace_size(n, row_count), 2 * n * n))
    iterations = np.empty(len(values), np.int64)
    absolute, relative = tolerance.absolute, tolerance.relative
    _solve_each(
        raw, valid, inequality_count, absolute, relative, initial_signs, workspace, values, iterations
    )
    return iterations
