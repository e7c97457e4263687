"""The adjoint KKT systems of many small dense problems, in one compiled call.

With B the active rows and u zero at active bounds, the system is Gu + B'v = dx and Bu = -dz. It is scaled,
solved by the range-space method, refined, and accepted only if its residual is small. A singular G is
replaced by G + B'B, which is definite whenever x is unique (Golub and Greif, 2003, "On solving
block-structured indefinite linear systems").
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpkit.driver.batch_loop import Signs, get_batch_index
from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.cholesky import (
    factorise_cholesky,
    solve_transposed,
    substitute_backward,
    substitute_forward,
)
from qpkit.linalg.tiles import extend_gram, multiply_dense
from qpkit.linalg.types import Floats, Indices
from qpkit.linalg.vectors import add_multiple, copy_vector, dot, fill_vector, max_abs

_MAX_RELATIVE_RESIDUAL = 1e-11  # a system that refinement leaves above this goes to the general method
_MAX_CORRECTIONS = 4
# Added to V'V, relative to its diagonal, if rows are dependent. Refinement then converges to the v of
# minimum norm, with an error of the machine epsilon divided by this.
_DUAL_REGULARISATION = 1e-8


class _Workspace(NamedTuple):
    """The scaled system in the free variables, whose matrices have unit diagonal or unit columns."""

    H: Floats  # G
    normals: Floats  # B'
    R: Floats  # the Cholesky factor of H
    V: Floats  # R^-T B'
    schur_complement: Floats  # V'V
    schur_factor: Floats
    vectors: Floats
    free_variables: Indices
    active_rows: Indices


# Indices into _Workspace.vectors.
_COLUMN_SCALES, _ROW_SCALES, _PRIMAL_RHS, _DUAL_RHS, _U, _V, _PRIMAL_STEP, _DUAL_STEP, _SCRATCH = range(9)


@subroutine(forceinline=True)
def _get_row(A: Floats, C: Floats, i: int) -> tuple[Floats]:
    """Return row i of [A; C], in a tuple because a subroutine cannot return a view."""
    return (A[i] if i < len(A) else C[i - len(A)],)


@subroutine()
def _gather_system(
    G: Floats, A: Floats, C: Floats, dx: Floats, dz: Floats, work: _Workspace, size: int, count: int
) -> bool:
    """Fill the scaled system of `size` variables and `count` rows. Return False if it is inconsistent."""
    free, scales = work.free_variables, work.vectors[_COLUMN_SCALES]
    max_diagonal = 0.0
    for j in range(len(G)):
        max_diagonal = max(max_diagonal, G[j, j])
    for i in range(size):
        diagonal = G[free[i], free[i]]
        scales[i] = 1 / math.sqrt(diagonal if diagonal > 0.0 else max_diagonal or 1.0)
        work.vectors[_PRIMAL_RHS, i] = scales[i] * dx[free[i]]
        p = np.uint64(free[i])
        for j in range(np.uint64(i + 1)):
            q = np.uint64(free[j])
            work.H[i, j] = work.H[j, i] = 0.5 * (G[p, q] + G[q, p]) * scales[i] * scales[j]
    normal = work.vectors[_SCRATCH, :size]
    for k in range(count):
        row = _get_row(A, C, work.active_rows[k])[0]
        for i in range(size):
            normal[i] = row[np.uint64(free[i])] * scales[i]
        norm = math.sqrt(dot(normal, normal))
        if norm == 0.0 and dz[work.active_rows[k]] != 0.0:  # active bounds make this row redundant
            return False
        work.vectors[_ROW_SCALES, k] = scale = 1 / norm if norm else 0.0
        work.vectors[_DUAL_RHS, k] = -scale * dz[work.active_rows[k]]
        for i in range(size):
            work.normals[i, np.uint64(k)] = scale * normal[i]
    return True


@subroutine()
def _factorise_system(work: _Workspace, size: int, count: int, is_augmented: bool) -> bool:
    """Compute R, V and the factor of V'V. Return False if H, or H + B'B if `is_augmented`, is singular."""
    for i in range(size * is_augmented):
        for j in range(i, size):
            work.V[i, j] = work.H[i, j] + dot(work.normals[i, :count], work.normals[j])
    if factorise_cholesky(work.V if is_augmented else work.H, work.R, size):
        return False
    if count:
        for i in range(size):
            copy_vector(work.normals[i, :count], work.V[i])
        columns = np.int64(0), count
        solve_transposed(work.R, size, work.V, columns)  # type: ignore[arg-type]
        extend_gram(work.V, size, columns, work.schur_complement)  # type: ignore[arg-type]
        if factorise_cholesky(work.schur_complement, work.schur_factor, count) or count > size:
            for k in range(count):
                work.schur_complement[k, k] *= 1 + _DUAL_REGULARISATION
            factorise_cholesky(work.schur_complement, work.schur_factor, count)
    return True


@subroutine()
def _solve_system(work: _Workspace, size: int, count: int, is_augmented: bool) -> bool:
    """Compute u and v by iterative refinement from zero. Return whether the residual became small."""
    u, v = work.vectors[_U, :size], work.vectors[_V, :count]
    primal_rhs, dual_rhs = work.vectors[_PRIMAL_RHS, :size], work.vectors[_DUAL_RHS, :count]
    primal_step, dual_step = work.vectors[_PRIMAL_STEP, :size], work.vectors[_DUAL_STEP, :count]
    product = work.vectors[_SCRATCH, :size]
    fill_vector(u, 0.0)
    fill_vector(v, 0.0)
    max_residual = _MAX_RELATIVE_RESIDUAL * (max_abs(primal_rhs) + max_abs(dual_rhs))
    for step in range(_MAX_CORRECTIONS + 1):
        copy_vector(primal_rhs, primal_step)
        copy_vector(dual_rhs, dual_step)
        if step:
            multiply_dense(work.H, u, product)
            for i in range(size):
                primal_step[i] -= product[i] + dot(v, work.normals[i])
                add_multiple(-u[i], work.normals[i, :count], dual_step)
        if max_abs(primal_step) + max_abs(dual_step) <= max_residual:
            return True
        for i in range(size * is_augmented):
            primal_step[i] += dot(dual_step, work.normals[i])
        substitute_forward(work.R, primal_step)
        for i in range(size):
            add_multiple(-primal_step[i], work.V[i, :count], dual_step)
        substitute_forward(work.schur_factor, dual_step)
        substitute_backward(work.schur_factor, dual_step)
        multiply_dense(work.V, dual_step, product)
        add_multiple(1.0, product, primal_step)
        substitute_backward(work.R, primal_step)
        add_multiple(1.0, primal_step, u)
        add_multiple(-1.0, dual_step, v)
    return False


@subroutine()
def _solve_adjoint(
    G: Floats, A: Floats, C: Floats, signs: Signs, cotangent: Floats, work: _Workspace, out: Floats
) -> bool:
    """Solve one problem's system. `out` must be zero on entry."""
    n, row_count = len(G), len(A) + len(C)
    size = count = 0
    for j in range(n):
        work.free_variables[size] = j
        size += signs[row_count + j] == 0
    for i in range(row_count):
        if signs[i]:
            if count == len(work.active_rows):
                return False
            work.active_rows[count] = i
            count += 1
    dx, g_gradient = cotangent[:n], out[:n]
    row_gradient, bound_gradient = out[n : n + row_count], out[n + row_count :]
    if not _gather_system(G, A, C, dx, cotangent[n:], work, size, count):
        return False
    for attempt in range(3):
        if attempt == 2:
            return False
        is_augmented = attempt == 1
        if _factorise_system(work, size, count, is_augmented) and _solve_system(
            work, size, count, is_augmented
        ):
            break
    for i in range(size):
        g_gradient[work.free_variables[i]] = -work.vectors[_COLUMN_SCALES, i] * work.vectors[_U, i]
    for k in range(count):
        i = work.active_rows[k]
        row_gradient[i] = work.vectors[_ROW_SCALES, k] * work.vectors[_V, k]
        if size < n:
            add_multiple(-row_gradient[i], _get_row(A, C, i)[0], bound_gradient)
    for j in range(n * (size < n)):
        is_active = signs[row_count + j] != 0
        bound_gradient[j] = bound_gradient[j] + dx[j] + dot(g_gradient, G[j]) if is_active else 0.0
    return True


@compiled(allocates=False)
def _solve_each_adjoint(
    G: Floats,
    A: Floats,
    C: Floats,
    signs: Signs,
    cotangents: Floats,
    buffers: tuple[Floats, Floats, Indices],
    out: Floats,
    is_solved: NDArray[np.bool_],
) -> None:
    matrices, vectors, indices = buffers
    work = _Workspace(
        matrices[0],
        matrices[1],
        matrices[2],
        matrices[3],
        matrices[4],
        matrices[5],
        vectors,
        indices[0],
        indices[1],
    )
    for k in range(len(out)):
        problem = G[get_batch_index(G, k)], A[get_batch_index(A, k)], C[get_batch_index(C, k)]
        is_solved[k] = _solve_adjoint(
            problem[0], problem[1], problem[2], signs[k], cotangents[k], work, out[k]
        )


def solve_dense_adjoints(
    G: Floats, A: Floats, C: Floats, signs: Signs, cotangents: Floats, out: Floats
) -> NDArray[np.bool_]:
    """Apply `adjoint.solve_adjoint` along a leading axis, and return which rows of `out` were computed.

    The matrices are read-only, and one with a leading axis of length 1 is shared. `out` must be zero.
    """
    # Dependent rows can outnumber the variables, though never by much in a working set.
    capacity = G.shape[1] + C.shape[1] + 1
    stride = (capacity + 7) & ~7 | 8  # an odd number of cache lines
    buffers = np.empty((6, capacity, stride)), np.empty((9, capacity)), np.empty((2, capacity), np.int64)
    is_solved = np.empty(len(out), np.bool_)
    _solve_each_adjoint(G, A, C, signs, cotangents, buffers, out, is_solved)
    return is_solved
