"""The dual of each type of SVM, on validated samples.

The duals and their scaling follow Chang and Lin (2011), "LIBSVM: a library for support vector machines". The
hard margin follows Bennett and Bredensteiner (2000), "Duality and geometry in SVM classifiers".
"""

import math

import numpy as np

from qpkit.linalg.types import Floats, Indices
from svm.errors import NotSeparableError
from svm.problems.centering import MAX_OFFSET_TO_RANGE
from svm.problems.dual import BinaryModels, Dual
from svm.problems.dual_solution import DualPoint
from svm.problems.gram import Gram
from svm.problems.samples import Samples, sum_by_group
from svm.problems.targets import compute_typical_magnitude

# The smallest meaningful gradient, relative to the terms that cancel in it.
_GRADIENT_RESOLUTION = 1e-12
# While rho is below the tolerance, and so unknown, the tolerance is reduced by this factor.
_TOLERANCE_REDUCTION = 1e-3
# A hard margin is solved to at most this fraction of rho, so that the classes are separated at any tol.
_MAX_HARD_MARGIN_TOL = 0.1
# nu-SVC is solved again if its error after division by rho exceeds this multiple of tol. LIBSVM never does.
_MAX_NU_ERROR_TO_TOL = 10
# Rounding error of the largest feasible nu, which must itself be accepted.
_NU_TOLERANCE = 1e-12
# A one-class intercept moves by this multiple of the solver's error, so that boundary samples are inliers.
_INLIER_SAFETY_FACTOR = 1.1
# The range of a hundred normally distributed targets, over their median absolute deviation.
_RANGE_TO_DEVIATION = 8


def _compute_upper_bounds(samples: Samples, C: float) -> Floats:
    return C * samples.weights if math.inf > C else np.where(samples.weights > 0, math.inf, 0.0)


class SoftMarginDual(Dual):
    """C-SVC: minimise ||w||^2/2 + C sum(slack), or C sum(slack^2), subject to y f(x) >= 1 - slack."""

    def __init__(
        self, gram: Gram, samples: Samples, C: float, fit_intercept: bool, squared: bool = False
    ) -> None:
        upper = _compute_upper_bounds(samples, C)
        shift = None
        if squared and math.inf > C:
            shift = 0.5 / np.where(upper > 0, upper, math.inf)
            upper = _compute_upper_bounds(samples, math.inf)
        g = np.full(len(upper), -1.0)
        super().__init__(gram, samples, g, upper, shift=shift, signed_sum=0.0 if fit_intercept else None)


class _NormalisedDual(Dual):
    """Minimise ||w||^2/2 for a fixed sum(alpha). The functional margin is then rho rather than 1."""

    def __init__(
        self, gram: Gram, samples: Samples, upper: Floats, alpha_sum: Floats, fit_intercept: bool
    ) -> None:
        signed_sum = 0.0 if fit_intercept else None
        super().__init__(
            gram, samples, np.zeros(len(upper)), upper, signed_sum=signed_sum, alpha_sum=alpha_sum
        )
        self.gradient_scale = float(alpha_sum.min() * np.abs(self.qp.hessian.diagonal()).max()) or 1.0

    def build_binary_models(self, point: DualPoint) -> BinaryModels:
        """Divide the models by rho, which gives the C-SVC solutions for C = 1 / rho."""
        unscaled = super().build_binary_models(point)
        assert unscaled.rho is not None and self.alpha_sum is not None
        has_margin = unscaled.rho > _GRADIENT_RESOLUTION * self.gradient_scale
        rho = np.where(has_margin, unscaled.rho, self.gradient_scale)
        sample_rho = rho[self.samples.model_indices]
        squared_norm = unscaled.squared_norm / rho**2
        gap = unscaled.duality_gap / rho**2
        return BinaryModels(
            coef=unscaled.coef / sample_rho,
            values=unscaled.values / sample_rho,
            b=unscaled.b / rho,
            squared_norm=squared_norm,
            objective=self.alpha_sum / rho - squared_norm / 2 + gap,
            duality_gap=gap,
            rho=unscaled.rho,
        )


def _get_min_rho(models: BinaryModels) -> float:
    assert models.rho is not None
    return float(models.rho.min())


class ConvexHullDual(_NormalisedDual):
    """The hard margin as the nearest points of the classes' convex hulls, which always exist."""

    def __init__(self, gram: Gram, samples: Samples, fit_intercept: bool) -> None:
        upper = _compute_upper_bounds(samples, math.inf)
        super().__init__(gram, samples, upper, np.full(samples.model_count, 2.0), fit_intercept)

    def get_initial_tolerance(self, tol: float) -> float:
        return _TOLERANCE_REDUCTION * self.gradient_scale

    def get_tighter_tolerance(self, tol: float, current_tol: float, models: BinaryModels) -> float | None:
        rho = _get_min_rho(models)
        required_tol = max(
            min(tol, _MAX_HARD_MARGIN_TOL) * rho,
            _TOLERANCE_REDUCTION * current_tol if rho < current_tol else 0.0,
            0.1 * _GRADIENT_RESOLUTION * self.gradient_scale,  # resolves the threshold of check_margin
        )
        return required_tol / 2 if required_tol < current_tol else None

    def check_margin(self, current_tol: float, models: BinaryModels) -> None:
        if _get_min_rho(models) <= _GRADIENT_RESOLUTION * self.gradient_scale:
            raise NotSeparableError(
                "The data is not separable with this kernel: the convex hulls of two classes intersect, to "
                "within rounding error, so there is no hard margin. Use a finite C, or scale the features."
            )


class NuMarginDual(_NormalisedDual):
    """nu-SVC: nu bounds the weighted fractions of margin errors and of support vectors."""

    def __init__(self, gram: Gram, samples: Samples, nu: float, fit_intercept: bool) -> None:
        alpha_sum = nu * samples.sum_by_model(samples.weights)
        self.intercept_shift = np.zeros(samples.model_count)
        if fit_intercept:
            class_totals = np.bincount(2 * samples.model_indices + (samples.signs < 0), samples.weights)
            positive_total, negative_total = class_totals[::2], class_totals[1::2]
            max_alpha_sum = 2 * np.minimum(positive_total, negative_total)
            # Above max_alpha_sum the primal is unbounded, with b diverging in favour of the larger class. The
            # sum is clipped, and b shifts that way by a quarter of the margin for each factor of ten.
            decades = np.log10(np.maximum(alpha_sum / max_alpha_sum, 1))
            self.intercept_shift = np.sign(positive_total - negative_total) * decades / 4
            alpha_sum = np.minimum(alpha_sum, max_alpha_sum)
        super().__init__(gram, samples, samples.weights, alpha_sum, fit_intercept)

    def build_binary_models(self, point: DualPoint) -> BinaryModels:
        models = super().build_binary_models(point)
        return models._replace(b=models.b + self.intercept_shift)

    def get_initial_tolerance(self, tol: float) -> float:
        return tol * min(1.0, self.gradient_scale)

    def get_tighter_tolerance(self, tol: float, current_tol: float, models: BinaryModels) -> float | None:
        required_tol = max(
            _MAX_NU_ERROR_TO_TOL * tol * _get_min_rho(models),
            _TOLERANCE_REDUCTION * self.get_initial_tolerance(tol),
        )
        return required_tol / 2 if required_tol < current_tol else None

    def check_margin(self, current_tol: float, models: BinaryModels) -> str | None:
        if _get_min_rho(models) > max(current_tol, _GRADIENT_RESOLUTION * self.gradient_scale):
            return None
        return "The classes overlap by more than nu allows, so the margin is zero. Raise nu, or scale X."


def compute_max_nu(class_indices: Indices, weights: Floats) -> tuple[float, float]:
    """Return the largest nu that is feasible for all pairs of classes, and the largest for any one pair.

    Each class of a pair contributes half of sum(alpha), and can contribute at most its total weight.
    """
    totals = sum_by_group(class_indices, weights)
    totals = np.sort(totals[totals > 0])
    return 2 * totals[0] / (totals[0] + totals[-1]), (2 * totals[:-1] / (totals[:-1] + totals[1:])).max()


def exceeds_max_nu(nu: float, max_nu: float) -> bool:
    """Whether `nu` exceeds `max_nu` by more than rounding error."""
    return nu > max_nu * (1 + _NU_TOLERANCE)


def require_feasible_nu(nu: float, max_nu: float) -> None:
    """Raise ValueError if `nu` exceeds `max_nu`."""
    if exceeds_max_nu(nu, max_nu):
        raise ValueError(f"specified nu is infeasible: with these class sizes it can be at most {max_nu:.6g}")


def _duplicate_samples(samples: Samples) -> Samples:
    """Return each sample with sign +1, for the lower bound on f, and then with -1, for the upper bound."""
    return Samples(
        np.concatenate((samples.rows, samples.rows)),
        np.concatenate((samples.signs, -samples.signs)),
        np.concatenate((samples.weights, samples.weights)),
        np.concatenate((samples.model_indices, samples.model_indices)),
    )


class RegressionDual(Dual):
    """epsilon-SVR: minimise ||w||^2/2 + C sum(slack) subject to |y - f(x)| <= epsilon + slack.

    With `nu` it is nu-SVR: epsilon is a variable, and nu bounds the weighted fraction outside the tube.
    """

    def __init__(
        self,
        gram: Gram,
        samples: Samples,
        y: Floats,
        C: float,
        fit_intercept: bool,
        *,
        epsilon: float = 0.0,
        nu: float | None = None,
    ) -> None:
        if nu is not None and math.inf == C:
            raise ValueError("C must be finite when nu sets the width of the tube")
        alpha_sum = None if nu is None else C * nu * samples.sum_by_model(samples.weights)
        y = y[samples.rows]
        median = float(np.sort(y)[(len(y) - 1) // 2])
        deviations = y - median if (y != median).any() else y
        self.target_spread = _RANGE_TO_DEVIATION * compute_typical_magnitude(deviations)
        needs_centering = fit_intercept and abs(median) > MAX_OFFSET_TO_RANGE * self.target_spread
        self.target_offset = median if needs_centering else 0.0
        y = y - self.target_offset
        samples = _duplicate_samples(samples)
        super().__init__(
            gram,
            samples,
            np.concatenate((epsilon - y, epsilon + y)),
            _compute_upper_bounds(samples, C),
            signed_sum=0.0 if fit_intercept else None,
            alpha_sum=alpha_sum,
        )

    def get_initial_tolerance(self, tol: float) -> float:
        return max(tol * min(1.0, self.target_spread), _GRADIENT_RESOLUTION * self.target_spread)

    def compute_warm_start(self, coef: Floats) -> Floats:
        return super().compute_warm_start(np.concatenate((coef, coef)))

    def build_binary_models(self, point: DualPoint) -> BinaryModels:
        models = super().build_binary_models(point)
        return models._replace(b=models.b + self.target_offset)


class OneClassDual(Dual):
    """One-class SVM: the half-space furthest from the origin that excludes at most nu of the weight."""

    def __init__(self, gram: Gram, samples: Samples, nu: float) -> None:
        self.coef_sum = nu * float(samples.weights.sum())
        super().__init__(
            gram, samples, np.zeros(len(samples.rows)), samples.weights, signed_sum=self.coef_sum
        )

    def get_initial_tolerance(self, tol: float) -> float:
        gradient_scale = self.coef_sum * float(np.abs(self.qp.hessian.diagonal()).max()) or 1.0
        return tol * min(1.0, gradient_scale)

    def compute_warm_start(self, coef: Floats) -> Floats:
        return np.minimum(coef * (self.coef_sum / (coef.sum() or 1.0)), self.terms.upper)

    def build_binary_models(self, point: DualPoint) -> BinaryModels:
        """Raise b by the solver's error, so that every sample below its upper bound is an inlier."""
        models = super().build_binary_models(point)
        inlier_values = models.values[point.alpha < self.terms.upper]
        if not len(inlier_values):
            return models
        solver_error = max(-models.b[0] - inlier_values.min(), 0.0)
        rounding_error = _GRADIENT_RESOLUTION * np.abs(models.values).max()
        return models._replace(b=models.b + _INLIER_SAFETY_FACTOR * solver_error + rounding_error)
