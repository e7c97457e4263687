"""Iterative refinement of a KKT solve, against the matrix without regularisation.

The method is GCR, the generalised conjugate residual method, preconditioned by the factor: Eisenstat, Elman
and Schultz (1983), Variational iterative methods for nonsymmetric systems of linear equations.
"""

import math

from qpkit.backends.interior_point.kkt_system import KKTSystem, solve_factorised
from qpkit.backends.interior_point.products import multiply_constraints, multiply_hessian
from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.backends.interior_point.workspace import MAX_KRYLOV_DIMENSION, KKTVectors
from qpkit.jit.decorators import subroutine
from qpkit.linalg.types import Floats
from qpkit.linalg.vectors import add_multiple, dot, max_abs

# Fractions of the squared residual norm that a step removes. Below the first the system is numerically
# singular, and the step would only amplify rounding error. Below the second, convergence is slow.
_MIN_REDUCTION = 0.01
_SLOW_REDUCTION = 0.75
_MAX_SLOW_STEPS = 2  # further slow steps are not worth a solve each


@subroutine(simd=True)
def _multiply_weighted_kkt(problem: ScaledProblem, kkt: KKTVectors, vector: Floats, out: Floats) -> None:
    """Set `out` to the KKT matrix times `vector`, multiplied by the residual weights."""
    n = len(problem.g)
    multiply_hessian(problem, vector, out)
    multiply_constraints(problem.M, vector, vector[n:], out[n:], out)
    for k in range(len(out)):
        out[k] = (out[k] + kkt.diagonal[k] * vector[k]) * kkt.residual_weights[k]


@subroutine(simd=True)
def refine_solution(
    problem: ScaledProblem, system: KKTSystem, kkt: KKTVectors, solution: Floats
) -> tuple[float, float, float]:
    """Refine `solution` in place until its weighted residual is at most 1 or stops decreasing.

    Return the infinity norms of the initial weighted residual over the variables and over the rows,
    and that of the final one.
    """
    residual = kkt.scratch
    basis = kkt.krylov_basis
    _multiply_weighted_kkt(problem, kkt, solution, residual)
    for k in range(len(residual)):
        residual[k] = kkt.rhs[k] * kkt.residual_weights[k] - residual[k]
    dual_error, primal_error = max_abs(residual[: len(problem.g)]), max_abs(residual[len(problem.g) :])
    error = max_abs(residual)
    slow_step_count = 0
    for dimension in range(MAX_KRYLOV_DIMENSION):
        if not error > 1.0 or slow_step_count == _MAX_SLOW_STEPS:
            break
        direction, product = basis[2 * dimension], basis[2 * dimension + 1]
        for k in range(len(residual)):
            product[k] = residual[k] / kkt.residual_weights[k]
        solve_factorised(system, problem, product, direction)
        _multiply_weighted_kkt(problem, kkt, direction, product)
        for previous in range(dimension):  # modified Gram-Schmidt
            coefficient = dot(product, basis[2 * previous + 1])
            add_multiple(-coefficient, basis[2 * previous], direction)
            add_multiple(-coefficient, basis[2 * previous + 1], product)
        norm = math.sqrt(dot(product, product))
        if not 0.0 < norm < math.inf:
            break
        step_length = dot(product, residual) / norm
        squared_residual = dot(residual, residual)
        if step_length * step_length < _MIN_REDUCTION * squared_residual:
            break
        for k in range(len(residual)):
            direction[k] /= norm
            product[k] /= norm
            solution[k] += step_length * direction[k]
            residual[k] -= step_length * product[k]
        slow_step_count += step_length * step_length < _SLOW_REDUCTION * squared_residual
        error = max_abs(residual)
    return dual_error, primal_error, error
