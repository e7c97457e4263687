"""Weighted kernel ridge regression through its dual QP.

It minimises ||w||^2/2 + sum(weights * (targets - f)^2)/2. With an intercept this is the least-squares SVM of
Suykens and Vandewalle (1999), "Least squares support vector machine classifiers".
"""

import functools
from typing import Any, NamedTuple

import numpy as np

import qpkit
from qpkit.linalg.types import Floats
from qpkit.runtime import parallel
from svm.problems.dual import build_equality_matrix, compute_gradient
from svm.problems.gram import MAX_STACKED_SIZE, Gram
from svm.problems.samples import Samples
from svm.training.block_cg import solve_ridge_systems
from svm.training.convergence import TIME_LIMIT_WARNING, check_convergence
from svm.training.solve import SolverOptions, build_solver_arguments, solve_qp

# The factorisation of a larger matrix would delay the response to Ctrl-C.
_MAX_FACTORISED_MEGABYTES = 200
# An empirical cost model: one SMO solve takes as long as a Cholesky factorisation where the number of
# variables is _BREAK_EVEN_SIZE + _BREAK_EVEN_SLOPE * mean(weights) * mean(diagonal of K).
_BREAK_EVEN_SIZE = 220
_BREAK_EVEN_SLOPE = 8
# In those units, conjugate gradients on all targets cost about as much as three easy SMO solves.
_CONJUGATE_GRADIENT_COST = 3 * _BREAK_EVEN_SIZE


class RidgeModel(NamedTuple):
    """The coefficient of each sample, its decision value without b, and each model's intercept b."""

    coef: Floats
    values: Floats
    b: Floats

    def interpolate_towards(self, other: RidgeModel, step_sizes: Floats, samples: Samples) -> RidgeModel:
        """Return self + step_size * (other - self), with a step size for each binary model."""
        sample_steps = step_sizes[samples.model_indices]
        return RidgeModel(
            self.coef + sample_steps * (other.coef - self.coef),
            self.values + sample_steps * (other.values - self.values),
            self.b + step_sizes * (other.b - self.b),
        )


class RidgeResult(NamedTuple):
    """The fitted model, the solver's iterations, and any convergence warning."""

    model: RidgeModel
    iterations: int
    warning: str | None


def build_zero_model(samples: Samples) -> RidgeModel:
    """Return the models f = 0."""
    return RidgeModel(np.zeros(len(samples.rows)), np.zeros(len(samples.rows)), np.zeros(samples.model_count))


def fit_kernel_ridge(
    gram: Gram,
    samples: Samples,
    targets: Floats,
    fit_intercept: bool,
    options: SolverOptions,
    initial_coef: Floats | None = None,
) -> RidgeResult:
    """Regress `targets` on `samples`, whose signs are all +1."""
    if initial_coef is None and options.is_past_deadline():
        return RidgeResult(build_zero_model(samples), 0, TIME_LIMIT_WARNING)
    dense = samples.model_count == 1 and _prefers_factorisation(gram, samples.weights, 1, options)
    qp = _build_dual(gram, samples, targets, fit_intercept, dense)
    return _recover_result(qp, solve_qp(qp, options, initial_coef), samples, options)


def fit_multi_target_kernel_ridge(
    gram: Gram, samples: Samples, targets: Floats, options: SolverOptions
) -> list[RidgeResult]:
    """Regress each row of `targets`, with an intercept. They share the work on the kernel matrix."""
    if _prefers_factorisation(gram, samples.weights, len(targets), options):
        return _fit_by_factorisation(gram, samples, targets, options)
    allows_cg = _allows_linear_solver(gram, len(samples.rows), options) and gram.device == "cpu"
    if allows_cg and len(targets) * _estimate_smo_cost(gram, samples.weights) > _CONJUGATE_GRADIENT_COST:
        return _fit_by_conjugate_gradients(gram, samples, targets, options)
    fit_target = functools.partial(fit_kernel_ridge, gram, samples, fit_intercept=True, options=options)
    return parallel.run_tasks(fit_target, list(targets))


def _fit_by_factorisation(
    gram: Gram, samples: Samples, targets: Floats, options: SolverOptions
) -> list[RidgeResult]:
    qp = _build_dual(gram, samples, targets[0], fit_intercept=True, dense=True)
    solver = qpkit.Solver(qp, **build_solver_arguments(options))
    results = []
    for target in targets:
        if options.is_past_deadline():
            results.append(RidgeResult(build_zero_model(samples), 0, TIME_LIMIT_WARNING))
            continue
        solver.update(g=-target)
        results.append(_recover_result(solver.qp, solver.solve(), samples, options))
    return results


def _fit_by_conjugate_gradients(
    gram: Gram, samples: Samples, targets: Floats, options: SolverOptions
) -> list[RidgeResult]:
    """A target whose final residual exceeds the tolerance continues as a QP, if there is time."""
    coefs, values, iterations = solve_ridge_systems(gram, samples, targets, options)
    results = []
    for target, coef, target_values in zip(targets, coefs, values):
        residuals = target - target_values - coef / samples.weights
        model = RidgeModel(coef, target_values, np.average(residuals, weights=samples.weights, keepdims=True))
        if np.ptp(residuals) <= options.tol:
            results.append(RidgeResult(model, iterations, None))
        elif options.is_past_deadline():
            results.append(RidgeResult(model, iterations, TIME_LIMIT_WARNING))
        else:
            results.append(fit_kernel_ridge(gram, samples, target, True, options, coef))
    return results


def _allows_linear_solver(gram: Gram, size: int, options: SolverOptions) -> bool:
    """Whether the optimality conditions may be solved as a definite linear system, in place of SMO."""
    is_automatic = options.backend == "auto" and options.max_iter is None
    return is_automatic and gram.kernel.definite and not gram.is_linear and size > MAX_STACKED_SIZE


def _prefers_factorisation(gram: Gram, weights: Floats, target_count: int, options: SolverOptions) -> bool:
    """Whether one Cholesky factorisation is allowed, and faster than `target_count` SMO solves."""
    size = len(weights)
    max_bytes = min(gram.cache_size, _MAX_FACTORISED_MEGABYTES) * 2**20
    if not _allows_linear_solver(gram, size, options) or 8 * size**2 > max_bytes:
        return False
    return size < target_count * _estimate_smo_cost(gram, weights)


def _estimate_smo_cost(gram: Gram, weights: Floats) -> float:
    """Return the cost of one SMO solve, as the number of variables at which a factorisation equals it."""
    return float(_BREAK_EVEN_SIZE + _BREAK_EVEN_SLOPE * weights.mean() * gram.hessian.diagonal().mean())


def _build_dual(gram: Gram, samples: Samples, targets: Floats, fit_intercept: bool, dense: bool) -> qpkit.QP:
    if samples.model_count > 1:
        hessian = gram.build_dual_hessian(samples, 1 / samples.weights)
    else:
        hessian = gram.hessian.view(samples.rows, None, 1 / samples.weights)
    G = hessian.toarray() if dense else hessian
    if not fit_intercept:
        return qpkit.QP(G, -targets)
    C = build_equality_matrix(samples.model_indices, samples.signs, samples.model_count)
    return qpkit.QP(G, -targets, C=C, d=0.0)


def _recover_result(qp: qpkit.QP, solution: Any, samples: Samples, options: SolverOptions) -> RidgeResult:
    model = build_zero_model(samples)
    # The QP can appear unbounded if 1 / weights is below the kernel's rounding error.
    if solution.excess < np.inf:
        values = compute_gradient(qp, solution) - qp.g - solution.x / samples.weights
        model = RidgeModel(solution.x, values, -solution.mu if qp.equalities else model.b)
    return RidgeResult(model, solution.iterations, check_convergence(solution, options, qp))
