"""The KKT system [G + D, M'; M, -E], solved by dense Cholesky factorisation of a Schur complement.

These are the two normal-equations forms of Nocedal and Wright, Numerical Optimization, chapter 16.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.jit.decorators import subroutine
from qpkit.linalg import cholesky
from qpkit.linalg.blas import LOWER, NOT_TRANSPOSED, TRANSPOSED, dsyrk
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import add_multiple, copy_vector, dot, fill_vector

_PANEL_SIZE = 256  # rows or columns of M in each dsyrk call, so that no scaled copy of all of M is needed
_MIN_ROW_WEIGHT = 1e-25  # rows with a smaller entry of E^-1 are skipped, such as those that polish drops


class DenseSystem(NamedTuple):
    """The n x n matrix G + D + M' E^-1 M, for problems with few variables."""

    matrix: Floats
    factor: Floats
    row_weights: Floats  # the diagonal of E^-1
    panel: Floats
    halt: NDArray[np.bool_]


class LowRankSystem(NamedTuple):
    """The m x m matrix E + M (G + D)^-1 M', for a diagonal G and few rows. Its cost is linear in n."""

    matrix: Floats
    factor: Floats
    column_weights: Floats  # the diagonal of (G + D)^-1
    panel: Floats
    halt: NDArray[np.bool_]


def allocate_dense_system(m: int, n: int) -> DenseSystem:
    """Return an unfactorised system for an m x n matrix M."""
    panel = np.empty(n * min(m, _PANEL_SIZE))
    return DenseSystem(np.empty((n, n)), np.empty((n, n)), np.empty(m), panel, np.zeros(1, np.bool_))


def allocate_low_rank_system(m: int, n: int) -> LowRankSystem:
    """Return an unfactorised system for an m x n matrix M."""
    panel = np.empty((m + 1) * _PANEL_SIZE)  # the last row holds square roots of the column weights
    return LowRankSystem(np.empty((m, m)), np.empty((m, m)), np.empty(n), panel, np.zeros(1, np.bool_))


@subroutine(simd=True)
def factorise_dense(system: DenseSystem, problem: ScaledProblem, diagonal: Floats) -> None:
    m, n = problem.M.shape
    for j in range(n):
        copy_vector(problem.G[j, j:], system.matrix[j, j:])
        system.matrix[j, j] += diagonal[j]
    row_count = 0
    for i in range(m):
        weight = system.row_weights[i] = -1 / diagonal[n + i]
        if weight > _MIN_ROW_WEIGHT and n and not system.halt[0]:
            sqrt_weight = math.sqrt(weight)
            row, scaled_row = problem.M[i], system.panel[row_count * n :]
            for j in range(n):
                scaled_row[j] = sqrt_weight * row[j]
            row_count += 1
        if row_count == _PANEL_SIZE or (row_count and i == m - 1):
            dsyrk(LOWER, NOT_TRANSPOSED, n, row_count, 1.0, system.panel, n, 1.0, system.matrix, n)
            row_count = 0
    cholesky.factorise_cholesky(system.matrix, system.factor, n)


@subroutine(simd=True)
def solve_dense(system: DenseSystem, problem: ScaledProblem, rhs: Floats, out: Floats) -> None:
    m, n = problem.M.shape
    weights = system.row_weights
    x = out[:n]
    copy_vector(rhs[:n], x)
    for i in range(m):
        if weights[i] > _MIN_ROW_WEIGHT and rhs[n + i] != 0.0:
            add_multiple(weights[i] * rhs[n + i], problem.M[i], x)
    cholesky.substitute_forward(system.factor, x)
    cholesky.substitute_backward(system.factor, x)
    for i in range(m - 1, -1, -1):  # in reverse, because the last rows are still in cache
        out[n + i] = weights[i] * (dot(problem.M[i], x) - rhs[n + i]) if weights[i] > _MIN_ROW_WEIGHT else 0.0


@subroutine(simd=True)
def factorise_low_rank(system: LowRankSystem, problem: ScaledProblem, diagonal: Floats) -> None:
    m, n = problem.M.shape
    sqrt_weights = system.panel[m * _PANEL_SIZE :]
    for j in range(n):
        system.column_weights[j] = 1 / (abs(problem.hessian_diagonal[j]) + diagonal[j])
    for i in range(m):
        fill_vector(system.matrix[i], 0.0)
        system.matrix[i, i] = -diagonal[n + i]
    for start in range(0, n if m else 0, _PANEL_SIZE):
        if system.halt[0]:
            return
        weights = system.column_weights[start : min(start + _PANEL_SIZE, n)]
        for j in range(len(weights)):
            sqrt_weights[j] = math.sqrt(weights[j])
        for i in range(m):
            row, scaled_row = problem.M[i, start:], system.panel[i * _PANEL_SIZE :]
            for j in range(len(weights)):
                scaled_row[j] = sqrt_weights[j] * row[j]
        dsyrk(LOWER, TRANSPOSED, m, len(weights), 1.0, system.panel, _PANEL_SIZE, 1.0, system.matrix, m)
    cholesky.factorise_cholesky(system.matrix, system.factor, m)


@subroutine(simd=True)
def solve_low_rank(system: LowRankSystem, problem: ScaledProblem, rhs: Floats, out: Floats) -> None:
    m, n = problem.M.shape
    x, y = out[:n], out[n:]
    for j in range(n):
        x[j] = system.column_weights[j] * rhs[j]
    for i in range(m):
        y[i] = dot(problem.M[i], x) - rhs[n + i]
    cholesky.substitute_forward(system.factor, y)
    cholesky.substitute_backward(system.factor, y)
    copy_vector(rhs[:n], x)
    for i in range(m - 1, -1, -1):
        add_multiple(-y[i], problem.M[i], x)
    for j in range(n):
        x[j] *= system.column_weights[j]
