"""The KKT system as one sparse matrix, factorised as LDL' without pivoting.

The factorisation exists for every ordering: Vanderbei (1995), Symmetric quasidefinite matrices.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.rows import get_row_entry, get_row_span
from qpkit.linalg.sparse import ldl
from qpkit.linalg.sparse.symbolic import SymbolicFactor
from qpkit.linalg.types import Csr, Floats
from qpkit.linalg.vectors import copy_vector


class SparseSystem(NamedTuple):
    """The entries of [G M'; M 0], its symbolic and numeric factors, and the regularised diagonal."""

    data: Floats
    symbolic: SymbolicFactor
    factor: ldl.Factor
    diagonal: Floats

    @property
    def halt(self) -> NDArray[np.bool_]:
        return self.factor.halt


@compiled()
def assemble_kkt_matrix(G: Csr, M: Csr) -> Csr:
    """Return [G M'; M 0]."""
    n, m = G.shape[0], M.shape[0]
    nonzero_count = len(G.data) + 2 * len(M.data)
    indptr = np.zeros(n + m + 2, np.int64)
    indices = np.empty(nonzero_count, np.int32)
    data = np.empty(nonzero_count)
    cursor = indptr[1:]  # each row's next free position, which ends as the start of the following row
    for j in M.indices:
        cursor[np.uint32(j + 1)] += 1
    for j in range(n):
        cursor[j + 1] += cursor[j] + get_row_span(G, j)[1]
    end = np.uint64(cursor[n])
    for j in range(n):
        start, count = get_row_span(G, j)
        offset = cursor[j]
        for k in range(count):
            indices[np.uint64(offset + k)], data[np.uint64(offset + k)] = get_row_entry(G, j, start + k)
        cursor[j] += count
    for i in range(m):
        start, count = get_row_span(M, i)
        for k in range(count):
            j, value = get_row_entry(M, i, start + k)
            transposed = np.uint64(cursor[j])
            indices[end], data[end] = j, value
            indices[transposed], data[transposed] = n + i, value
            cursor[j] += 1
            end += np.uint64(1)
        cursor[n + i] = end
    return Csr(indptr[:-1], indices, data, (n + m, n + m))


@subroutine(forceinline=True)
def factorise_sparse(system: SparseSystem, problem: ScaledProblem, diagonal: Floats) -> None:
    copy_vector(diagonal, system.diagonal)
    for j in range(len(problem.g)):
        system.diagonal[j] += abs(problem.hessian_diagonal[j])
    ldl.factorise_ldl(system.symbolic, system.factor, system.data, system.diagonal, len(problem.g))


@subroutine(forceinline=True)
def solve_sparse(system: SparseSystem, problem: ScaledProblem, rhs: Floats, out: Floats) -> None:
    ldl.solve_ldl(system.symbolic, system.factor, rhs, out)
