"""Kernel classifiers with smooth losses, by iteratively reweighted least squares.

This is Newton's method with a backtracking line search, in which each step is a kernel ridge regression. See
Zhu and Hastie (2005), "Kernel logistic regression and the import vector machine".
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, kl_div, rel_entr

from qpkit.linalg.types import Floats
from svm.problems.dual import BinaryModels
from svm.problems.gram import Gram
from svm.problems.samples import Samples
from svm.training.convergence import format_max_iter_warning
from svm.training.dual_fit import FitResult
from svm.training.kernel_ridge import RidgeModel, build_zero_model, fit_kernel_ridge
from svm.training.solve import SolverOptions

# Newton's method needs tens of steps at most, so this limit only ends a fit that has stalled.
_DEFAULT_MAX_STEPS = 200
# A step is solved to this multiple of the previous step's squared length, which keeps convergence quadratic.
_FORCING_FACTOR = 0.02
# The line search fails below a step size of about 1e-9.
_MAX_BACKTRACKS = 30
# A relative increase of the objective below this is rounding error.
_OBJECTIVE_TOLERANCE = 1e-12
# Lower bounds on the loss curvature: relative to the slope, which bounds the regression targets, and
# absolute, which bounds the diagonal shift of the QP.
_MIN_RELATIVE_CURVATURE = 1e-4
_MIN_CURVATURE = 1e-10
# Keeps exp(-margin), and its products with the costs, within the range of float64.
_MAX_EXPONENT = 500
# Keeps the relative entropy finite where a probability underflows.
_MIN_PROBABILITY = 1e-300


class SmoothLoss(NamedTuple):
    """A loss as a function of the margin y f(x).

    `compute_curvature` takes the result of `compute_negative_slope`. `compute_gap` takes alpha / cost and
    the margin, and returns each sample's term of the duality gap. The log odds are `log_odds_scale` * f(x).
    """

    compute_value: Callable[[Floats], Floats]
    compute_negative_slope: Callable[[Floats], Floats]
    compute_curvature: Callable[[Floats], Floats]
    compute_gap: Callable[[Floats, Floats], Floats]
    log_odds_scale: float


def _compute_logistic_gap(scaled_alpha: Floats, margin: Floats) -> Floats:
    scaled_alpha = np.minimum(scaled_alpha, 1)
    error_term = rel_entr(scaled_alpha, expit(-margin) + _MIN_PROBABILITY)
    return error_term + rel_entr(1 - scaled_alpha, expit(margin) + _MIN_PROBABILITY)


def _compute_exponential_loss(margin: Floats) -> Floats:
    return np.exp(-margin.clip(-_MAX_EXPONENT, _MAX_EXPONENT))


LOSSES = {
    "logistic": SmoothLoss(
        compute_value=lambda margin: np.logaddexp(0, -margin),
        compute_negative_slope=lambda margin: expit(-margin),
        compute_curvature=lambda slope: slope * (1 - slope),
        compute_gap=_compute_logistic_gap,
        log_odds_scale=1.0,
    ),
    "exponential": SmoothLoss(
        compute_value=_compute_exponential_loss,
        compute_negative_slope=_compute_exponential_loss,
        compute_curvature=lambda slope: slope,
        compute_gap=lambda scaled_alpha, margin: kl_div(scaled_alpha, _compute_exponential_loss(margin)),
        log_odds_scale=2.0,
    ),
}


class _Objective:
    """The primal objective ||w||^2/2 + sum(costs * loss(y f(x))) of each binary model."""

    def __init__(self, loss: SmoothLoss, samples: Samples, C: float) -> None:
        self.loss = loss
        self.samples = samples
        self.signs = samples.signs
        self.costs = C * samples.weights

    def compute_margins(self, model: RidgeModel) -> Floats:
        return self.signs * (model.values + model.b[self.samples.model_indices])

    def compute_values(self, model: RidgeModel) -> Floats:
        losses = self.loss.compute_value(self.compute_margins(model))
        return self.samples.sum_by_model(model.coef * model.values / 2 + self.costs * losses)

    def build_quadratic_model(self, model: RidgeModel) -> tuple[Samples, Floats]:
        """Return the weighted samples and targets of the regression that matches the loss to second order."""
        margins = self.compute_margins(model)
        slope = self.loss.compute_negative_slope(margins)
        min_curvature = _MIN_RELATIVE_CURVATURE * slope + _MIN_CURVATURE / np.maximum(self.costs, 1)
        curvature = np.maximum(self.loss.compute_curvature(slope), min_curvature)
        samples = self.samples._replace(signs=np.ones(len(margins)), weights=self.costs * curvature)
        return samples, self.signs * (margins + slope / curvature)

    def find_step_sizes(self, model: RidgeModel, newton_point: RidgeModel) -> Floats:
        """Return each model's largest of 1, 1/2, 1/4, ... that does not increase its objective, or 0."""
        max_values = self.compute_values(model) * (1 + _OBJECTIVE_TOLERANCE)
        step_sizes = np.ones(len(max_values))
        for _ in range(_MAX_BACKTRACKS):
            trial = model.interpolate_towards(newton_point, step_sizes, self.samples)
            if (is_accepted := self.compute_values(trial) <= max_values).all():
                break
            step_sizes[~is_accepted] /= 2
        return step_sizes * is_accepted

    def build_binary_models(self, model: RidgeModel) -> BinaryModels:
        scaled_alpha = np.maximum(self.signs * model.coef / self.costs, 0)
        gaps = self.costs * self.loss.compute_gap(scaled_alpha, self.compute_margins(model))
        return BinaryModels(
            coef=model.coef,
            values=model.values,
            b=model.b,
            squared_norm=self.samples.sum_by_model(model.coef * model.values),
            objective=self.compute_values(model),
            duality_gap=np.maximum(self.samples.sum_by_model(gaps), 0.0),
        )


def _select_initial_model(
    gram: Gram, objective: _Objective, initial_coef: Floats | None, fit_intercept: bool
) -> RidgeModel:
    """Return the best of the zero model and `initial_coef` with a zero or a least-squares intercept."""
    samples = objective.samples
    best = zero_model = build_zero_model(samples)
    if initial_coef is None:
        return zero_model
    sizes = np.bincount(samples.model_indices)
    coef = initial_coef - (samples.sum_by_model(initial_coef) / sizes)[samples.model_indices] * fit_intercept
    values = samples.signs * gram.build_dual_hessian(samples).product(samples.signs * coef)
    for b in (zero_model.b, samples.sum_by_model(samples.signs - values) / sizes * fit_intercept):
        candidate = RidgeModel(coef, values, b)
        is_better = objective.compute_values(candidate) < objective.compute_values(best)
        best = best.interpolate_towards(candidate, is_better.astype(np.float64), samples)
    return best


def fit_smooth_loss(
    loss: str,
    C: float,
    fit_intercept: bool,
    gram: Gram,
    samples: Samples,
    options: SolverOptions,
    initial_coef: Floats | None,
) -> FitResult:
    """Fit binary models, which share the QP of each step. With three arguments bound, this is a `Trainer`.

    `options.max_iter` and the returned iterations count Newton steps.
    """
    objective = _Objective(LOSSES[loss], samples, C)
    model = _select_initial_model(gram, objective, initial_coef, fit_intercept)
    max_steps = _DEFAULT_MAX_STEPS if options.max_iter is None else options.max_iter
    margin_change = 1.0
    step_count = 0
    while step_count < max_steps:
        step_count += 1
        step_tol = max(options.tol, _FORCING_FACTOR * min(margin_change, 1) ** 2)
        step_options = options._replace(tol=step_tol, max_iter=None)
        newton_point, _, warning = fit_kernel_ridge(
            gram, *objective.build_quadratic_model(model), fit_intercept, step_options, model.coef
        )
        step_sizes = objective.find_step_sizes(model, newton_point)
        margin_step = objective.compute_margins(newton_point) - objective.compute_margins(model)
        margin_change = float(
            np.abs(margin_step).max(initial=0.0, where=step_sizes[samples.model_indices] > 0)
        )
        model = model.interpolate_towards(newton_point, step_sizes, samples)
        if warning or (margin_change**2 <= options.tol and step_tol == options.tol):
            break
    else:
        warning = format_max_iter_warning(max_steps)
    return FitResult(objective.build_binary_models(model), step_count * samples.model_count, warning)
