"""Training of binary kernel models by solving their dual QP."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qpkit.linalg.types import Floats
from svm.errors import NotSeparableError
from svm.problems.dual import BinaryModels, Dual
from svm.problems.dual_solution import DualPoint
from svm.problems.duals import ConvexHullDual, SoftMarginDual
from svm.problems.gram import Gram
from svm.problems.lifting import LiftedSolution, needs_lifting
from svm.problems.samples import Samples
from svm.training.convergence import check_convergence
from svm.training.solve import SolverOptions, solve_with_lifting
from svm.training.tightening import Stage, solve_with_tightening

# C times the squared radius of the data, for a soft margin that replaces a hard one. No multiplier reaches
# this C unless the margin is below about 1e-9 of the radius.
_HARD_MARGIN_C = 1e19
# That soft margin separates the data if every y f(x) exceeds this. A hard margin gives at least 1.
_MIN_FUNCTIONAL_MARGIN = 0.5


class FitResult(NamedTuple):
    """The fitted models, the solver's iterations for all of them together, and any convergence warning."""

    models: BinaryModels
    iterations: int
    warning: str | None


type Trainer = Callable[[Gram, Samples, SolverOptions, Floats | None], FitResult]
"""Fits the samples, from an initial coefficient for each if given. It must be picklable for workers."""

type DualBuilder = Callable[[Gram, Samples], Dual]


def _recover_models(dual: Dual, solution: Any) -> BinaryModels:
    if solution.status == "unbounded" and dual.terms.shift.any():
        # The QP is strictly convex, but the shift is below the kernel's rounding error. Use the zero model.
        zero_point = DualPoint(np.zeros(dual.qp.n), dual.terms.g, np.zeros(dual.samples.model_count))
        return dual.build_binary_models(zero_point)
    point = dual.read_point(solution)
    models = dual.build_binary_models(point)
    if isinstance(solution, LiftedSolution) and point.alpha.any():
        w = solution.w * (np.abs(models.coef).sum() / point.alpha.sum())  # 1 / rho for a normalised dual
        return models._replace(w=w, squared_norm=np.array([w @ w]))
    return models


def _cache_product(dual: Dual, solution: Any) -> None:
    alpha = solution.x
    # Subtracting a term larger than the product's own, such as an outlying target, leaves a rounding error.
    subtracted = np.abs(dual.terms.g) + dual.terms.shift * alpha
    is_dominant = subtracted > dual.gram.hessian.diagonal().max() * alpha.sum()
    errors = solution.gradient_error + is_dominant * np.spacing(2 * subtracted)
    values = dual.compute_decision_values(alpha, solution.gradient)
    dual.gram.cache_product(dual.samples, dual.samples.signs * alpha, values, errors)


def fit_dual(
    build_dual: DualBuilder, gram: Gram, samples: Samples, options: SolverOptions, initial_coef: Floats | None
) -> FitResult:
    """Solve the dual until its models meet `options.tol`. With `build_dual` bound, this is a `Trainer`."""
    dual = build_dual(gram, samples)

    def solve_stage(stage_options: SolverOptions, warm_start: Any) -> Stage[BinaryModels]:
        solution = solve_with_lifting(dual.qp, stage_options, warm_start)
        return Stage(_recover_models(dual, solution), solution, solution.status == "optimal")

    (models, solution, _), tol, iterations, limit_warning = solve_with_tightening(
        solve_stage,
        functools.partial(dual.get_tighter_tolerance, options.tol),
        options._replace(tol=dual.get_initial_tolerance(options.tol)),
        None if initial_coef is None else dual.compute_warm_start(initial_coef),
    )
    if limit_warning:
        return FitResult(models, iterations, limit_warning)
    margin_warning = dual.check_margin(tol, models)
    if gram.caches_products and solution.gradient is not None:
        _cache_product(dual, solution)
    warning = check_convergence(solution, options._replace(tol=tol), dual.qp if models.w is None else None)
    return FitResult(models, iterations, warning or margin_warning)


def fit_hard_margin(
    fit_intercept: bool, gram: Gram, samples: Samples, options: SolverOptions, initial_coef: Floats | None
) -> FitResult:
    """Fit a classifier with C = inf. With `fit_intercept` bound, this is a `Trainer`.

    Inner products cannot resolve a margin below about 1e-6 of the data's radius. A linear model that appears
    inseparable is therefore refitted as a lifted soft margin with a very large C, which resolves w directly.
    """
    try:
        build_hulls = functools.partial(ConvexHullDual, fit_intercept=fit_intercept)
        return fit_dual(build_hulls, gram, samples, options, initial_coef)
    except NotSeparableError:
        if (
            not gram.is_linear
            or gram.allows_stacking
            or not (squared_radius := gram.hessian.diagonal().max())
        ):
            raise
        C = _HARD_MARGIN_C / squared_radius
        build_soft_margin = functools.partial(SoftMarginDual, C=C, fit_intercept=fit_intercept)
        if not needs_lifting(build_soft_margin(gram, samples).qp, options.tol):
            raise
        result = fit_dual(build_soft_margin, gram, samples, options, None)
        models = result.models
        functional_margins = samples.signs * (models.values + models.b)
        if not functional_margins[samples.weights > 0].min() > _MIN_FUNCTIONAL_MARGIN:
            raise
        gap = abs(models.squared_norm - np.abs(models.coef).sum())
        return result._replace(models=models._replace(objective=models.squared_norm / 2, duality_gap=gap))
