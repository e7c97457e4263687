"""Allocation of a KKT system, and a model of its cost."""

from typing import Any, NamedTuple

import numpy as np

from qpkit.backends.interior_point.dense_kkt import (
    DenseSystem,
    LowRankSystem,
    allocate_dense_system,
    allocate_low_rank_system,
)
from qpkit.backends.interior_point.kkt_system import KKTSystem
from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.backends.interior_point.sparse_kkt import SparseSystem, assemble_kkt_matrix
from qpkit.jit.direct_call import call_overload
from qpkit.linalg.sparse.analysis import analyse_pattern
from qpkit.linalg.sparse.ldl import allocate_factor

_EXPECTED_FACTORISATIONS = 15  # over which the cost of a better ordering is amortised
_SOLVES_PER_ITERATION = 4  # the predictor, the corrector, and about as much again in residuals and refinement

# Approximate costs on one core. They are constants rather than measurements, so that runs are reproducible.
_FLOPS_PER_SECOND = 4e10
_FACTORISATION_SECONDS_PER_ENTRY = 4e-10
_SOLVE_SECONDS_PER_ENTRY = 3e-10
_SOLVE_SECONDS_PER_COMPONENT = 8e-9
_SOLVE_SECONDS_PER_BOUND = 2e-9
_SOLVE_OVERHEAD_SECONDS = 2e-7

# BLAS starts threads from about the first flop count, but gains by them only from the other two.
_BLAS_THREADING_FLOPS = 1e6
_MIN_PARALLEL_DENSE_FLOPS = 5e8
_MIN_PARALLEL_SPARSE_FLOPS = 2e10


class CostEstimate(NamedTuple):
    """The estimated cost of a KKT system."""

    flops: float  # of a factorisation
    factorisation_seconds: float
    solve_seconds: float
    single_threaded: bool  # whether BLAS should be limited to one thread

    @property
    def iteration_seconds(self) -> float:
        return self.factorisation_seconds + _SOLVES_PER_ITERATION * self.solve_seconds


def build_kkt_system(
    system_type: type[KKTSystem], problem: ScaledProblem, cache: dict[str, Any]
) -> tuple[KKTSystem, CostEstimate]:
    """Allocate a system for `problem`. A sparse one reuses a matching analysis from `cache`."""
    m, n = problem.M.shape
    if system_type is DenseSystem:
        cost = _estimate_cost(problem, n * n * (m + n / 3), n * (m + n / 2), _MIN_PARALLEL_DENSE_FLOPS)
        return allocate_dense_system(m, n), cost
    if system_type is LowRankSystem:
        cost = _estimate_cost(problem, m * m * (n + m / 3), m * (n + m / 2), _MIN_PARALLEL_DENSE_FLOPS)
        return allocate_low_rank_system(m, n), cost
    matrix = call_overload(assemble_kkt_matrix, system_type, problem.G, problem.M)
    pattern = matrix.indptr, matrix.indices
    if not ("pattern" in cache and all(map(np.array_equal, cache["pattern"], pattern, strict=True))):  # type: ignore[arg-type]
        cache.update(analysis=analyse_pattern(matrix, _EXPECTED_FACTORISATIONS), pattern=pattern)
    symbolic, flops = cache["analysis"]
    factor = allocate_factor(symbolic)
    cost = _estimate_cost(problem, flops, len(factor.values), _MIN_PARALLEL_SPARSE_FLOPS)
    return SparseSystem(matrix.data, symbolic, factor, np.empty(n + m)), cost


def _estimate_cost(
    problem: ScaledProblem, flops: float, entry_count: float, min_parallel_flops: float
) -> CostEstimate:
    """`entry_count` is the number of matrix entries that each of the two substitutions of a solve reads."""
    solve_seconds = (
        _SOLVE_SECONDS_PER_ENTRY * entry_count
        + _SOLVE_SECONDS_PER_COMPONENT * sum(problem.M.shape)
        + _SOLVE_SECONDS_PER_BOUND * len(problem.bounds.rhs)
        + _SOLVE_OVERHEAD_SECONDS
    )
    factorisation_seconds = (
        flops / _FLOPS_PER_SECOND + _FACTORISATION_SECONDS_PER_ENTRY * entry_count + solve_seconds
    )
    single_threaded = _BLAS_THREADING_FLOPS < flops < min_parallel_flops
    return CostEstimate(flops, factorisation_seconds, solve_seconds, single_threaded)
