"""The common form of the SVM duals, and the recovery of a model from a dual solution."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import qpkit
from qpkit.linalg.types import Floats, Indices
from svm.errors import NotSeparableError
from svm.problems.dual_solution import DualPoint, DualTerms, postprocess_point
from svm.problems.gram import Gram
from svm.problems.samples import Samples, sum_by_group

# Below this many entries, a dense equality matrix is faster to build than a sparse one.
_MAX_DENSE_ENTRIES = 10_000
# A warm start is scaled to the new C if over this fraction of its support vectors are at their upper bound,
# since most of those stay at the bound when C changes.
_MIN_BOUNDED_FRACTION = 0.3
# Rounding error of rescaling a variable that is at its upper bound.
_BOUND_TOLERANCE = 1e-15


@dataclass(frozen=True)
class Model:
    """The decision function ``f(x) = sum(coef[i] * k(X[i], x)) + b`` that a formulation recovers.

    Attributes
    ----------
    w : ndarray of shape (n_features,) or None
        The weights in ``f(x) = w'x + b``. None unless the kernel is linear.
    b : float
        The intercept.
    alpha : ndarray of shape (n_samples,)
        The multiplier of each sample. In regression, the signed difference of its two multipliers.
    coef : ndarray of shape (n_samples,)
        The coefficient of each sample in f.
    support : ndarray of shape (n_SV,)
        Indices of the samples with a non-zero coefficient.
    margin : float
        The margin width ``2 / ||w||``.
    objective : float
        The primal objective.
    duality_gap : float
        Upper bound on the difference between `objective` and its minimum.
    """

    w: Floats | None
    b: float
    alpha: Floats
    coef: Floats
    support: Indices
    margin: float
    objective: float
    duality_gap: float


class BinaryModels(NamedTuple):
    """Fitted binary models. `coef` and `values` have one entry per sample, and the rest one per model.

    `values` are decision values without `b`, and `objective` is the primal objective. `rho` is the functional
    margin by which the solution of a normalised dual was divided. `w`, the weights of a single linear model,
    is set where the solver gives it more accurately than X'coef does. `fit_dual` returns only its entries for
    `Gram.used_features`.
    """

    coef: Floats
    values: Floats
    b: Floats
    squared_norm: Floats
    objective: Floats
    duality_gap: Floats
    rho: Floats | None = None
    w: Floats | None = None


def compute_margins(squared_norm: Floats) -> Floats:
    """Return 2 / ||w||, which is infinite where w is zero."""
    return np.divide(
        2, np.sqrt(abs(squared_norm)), out=np.full(len(squared_norm), np.inf), where=squared_norm > 0
    )


def compute_gradient(qp: qpkit.QP, solution: Any) -> Floats:
    """Return Gx + g at `solution`. Verification has usually computed it already."""
    return qp.hessian.product(solution.x) + qp.g if solution.gradient is None else solution.gradient


def require_finite_solution(solution: Any) -> None:
    """Raise an error unless `solution` has a finite point from which to recover a model."""
    if solution.status in ("infeasible", "unbounded"):
        raise NotSeparableError(
            f"The problem is {solution.status}: the data is not separable by a hard margin, the targets do "
            "not fit in a hard epsilon tube, or added constraints conflict. A finite C allows errors."
        )
    if not solution.excess < np.inf:
        raise ValueError(
            f"The solver returned status {solution.status} with dual coefficients that are not finite. "
            "The input data may contain large values and need scaling."
        )


def build_equality_matrix(row_indices: Indices, coefficients: Floats, row_count: int) -> Any:
    """Return the matrix whose column j has the single entry `coefficients[j]`, in row `row_indices[j]`."""
    if row_count == 1:
        return coefficients[None]
    if row_count > 2 and row_count * len(row_indices) > _MAX_DENSE_ENTRIES:
        order = row_indices.argsort(kind="stable")
        row_starts = row_indices[order].searchsorted(np.arange(row_count + 1))
        return sparse.csr_array((coefficients[order], order.astype(np.int32), row_starts.astype(np.int32)))
    matrix = np.zeros((row_count, len(row_indices)))
    matrix[row_indices, np.arange(len(row_indices))] = coefficients
    return matrix


class Dual:
    """The dual QP of an SVM, as the functions of `svm.problems` return it.

    It minimises ``alpha'(S K S + diag(shift))alpha / 2 + g'alpha`` over ``0 <= alpha <= upper``, where K is
    the kernel matrix and ``S = diag(samples.signs)``.

    Parameters
    ----------
    gram : Gram
        The kernel matrix.
    samples : Samples
        The sample of each variable. Several binary models give a block-diagonal QP.
    g, upper : ndarray
        The linear cost and the upper bound of each variable.
    shift : ndarray, optional
        Added to the diagonal of the Hessian.
    signed_sum : float or None, default=0.0
        The required ``sum(signs * alpha)`` of each model, whose multiplier is the intercept. None omits it.
    alpha_sum : ndarray, optional
        The required ``sum(alpha)`` of each model.

    Attributes
    ----------
    qp : qpkit.QP
        The problem to solve.
    """

    def __init__(
        self,
        gram: Gram,
        samples: Samples,
        g: Floats,
        upper: Floats,
        *,
        shift: Floats | None = None,
        signed_sum: float | None = 0.0,
        alpha_sum: Floats | None = None,
    ) -> None:
        self.gram = gram
        self.samples = samples
        self.has_intercept = signed_sum is not None
        self.alpha_sum = alpha_sum
        row_indices, coefficients, d = self._build_equalities(signed_sum)
        self.terms = DualTerms(
            g, upper, np.zeros(len(g)) if shift is None else shift, row_indices, coefficients
        )
        C = None if d is None else build_equality_matrix(row_indices, coefficients, len(d))
        self.qp = qpkit.QP(
            gram.build_dual_hessian(samples, shift), g, C=C, d=d, lb=np.zeros(len(g)), ub=upper
        )

    def _build_equalities(self, signed_sum: float | None) -> tuple[Indices, Floats, Floats | None]:
        """Return each variable's equality index and coefficient, and the right-hand sides."""
        _, signs, _, model_indices, model_count = self.samples
        if self.alpha_sum is None:
            if signed_sum is None:
                return model_indices, np.zeros(len(signs)), None
            return model_indices, signs, np.full(model_count, signed_sum)
        if signed_sum is None:
            return model_indices, np.ones(len(signs)), self.alpha_sum
        # Written as one sum per sign, the two equalities share no variable, which SMO requires.
        return 2 * model_indices + (signs < 0), np.ones(len(signs)), np.repeat(self.alpha_sum / 2, 2)

    def recover(self, solution: qpkit.Solution) -> Model:
        """Recover the model from a solution of `qp`.

        Parameters
        ----------
        solution : qpkit.Solution
            A solution of `qp`, or of `qp` with further constraints after its own.

        Returns
        -------
        Model
            The model, in the coordinates of the original data.

        Raises
        ------
        NotSeparableError
            If the problem is infeasible or unbounded, or a hard margin does not exist.
        """
        models = self.build_binary_models(self.read_point(solution))
        if solution.status == "optimal":
            self.check_margin(0.0, models)
        return self.build_model(models)

    def get_initial_tolerance(self, tol: float) -> float:
        """Return the tolerance of the first solve, given the estimator's `tol`."""
        return tol

    def get_tighter_tolerance(self, tol: float, current_tol: float, models: BinaryModels) -> float | None:
        """Return the next solve's tolerance, or None if `models`, solved to `current_tol`, meet `tol`."""
        return None

    def check_margin(self, current_tol: float, models: BinaryModels) -> str | None:
        """Return a warning message, or raise an error, if the QP is solved but `models` have no margin."""
        return None

    def compute_warm_start(self, coef: Floats) -> Floats:
        """Return an initial point for `qp` from a previous model's coefficient of each sample."""
        alpha = np.maximum(coef * self.samples.signs, 0)
        upper = self.terms.upper
        if self.alpha_sum is not None:
            sums = self.samples.sum_by_model(alpha)
            alpha *= (self.alpha_sum / np.where(sums > 0, sums, 1))[self.samples.model_indices]
        elif max_ratio := (alpha / np.where(upper > 0, upper, np.inf)).max():
            is_bounded = (alpha / max_ratio >= upper * (1 - _BOUND_TOLERANCE)) & (alpha > 0)
            if max_ratio > 1 or np.count_nonzero(is_bounded) > _MIN_BOUNDED_FRACTION * np.count_nonzero(
                alpha
            ):
                alpha = np.where(is_bounded, upper, alpha / max_ratio)
        return np.minimum(alpha, upper)

    def read_point(self, solution: Any) -> DualPoint:
        """Copy the point from `solution`, without the multipliers of equalities that the user appended."""
        require_finite_solution(solution)
        mu = np.zeros(max(self.samples.model_count, self.qp.equalities))
        mu[: self.qp.equalities] = solution.mu[: self.qp.equalities]
        return DualPoint(solution.x.copy(), compute_gradient(self.qp, solution), mu)

    def compute_decision_values(self, alpha: Floats, gradient: Floats) -> Floats:
        """Return f - b on each sample, from the objective's `gradient` at `alpha`."""
        return self.samples.signs * (gradient - self.terms.g - self.terms.shift * alpha)

    def build_binary_models(self, point: DualPoint) -> BinaryModels:
        """Return the models at `point`, which is postprocessed in place."""
        alpha, gradient, mu = point
        samples = self.samples
        values = self.compute_decision_values(alpha, gradient)
        totals = np.zeros((3, samples.model_count))
        postprocess_point(self.terms, point, self.qp.hessian.diagonal(), samples.model_indices, totals)
        squared_norm, dual_objective, gap = totals
        if self.alpha_sum is None:
            b = -mu
            rho = None
        elif self.has_intercept:
            b = (mu[1::2] - mu[::2]) / 2
            rho = (mu[1::2] + mu[::2]) / 2
        else:
            b = np.zeros(samples.model_count)
            rho = mu
        return BinaryModels(samples.signs * alpha, values, b, squared_norm, dual_objective + gap, gap, rho)

    def build_model(self, models: BinaryModels) -> Model:
        """Convert a single binary model to a `Model` in the coordinates of the original data."""
        gram = self.gram
        row_count = gram.X.shape[0]
        coef = sum_by_group(self.samples.rows, models.coef, row_count)
        w = gram.X.T @ coef if models.w is None and gram.is_linear else models.w
        return Model(
            w=w,
            b=float(models.b[0] - (0 if gram.origin is None or w is None else w @ gram.origin)),
            alpha=np.abs(coef) if len(models.coef) == row_count else coef,
            coef=coef,
            support=np.flatnonzero(coef),
            margin=float(compute_margins(models.squared_norm)[0]),
            objective=float(models.objective[0]),
            duality_gap=float(models.duality_gap[0]),
        )
