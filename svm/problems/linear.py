"""LIBLINEAR's problems as dual QPs: minimise penalty(w) + sum(cost * loss), with the intercept as a feature.

The problems are those of Fan, Chang, Hsieh, Wang and Lin (2008), "LIBLINEAR: a library for large linear
classification". Each loss term is the violation of a bound on x'w, or its square. Its dual variable beta is
signed, positive for a lower bound, so that the problems of all classes share the Hessian XX'.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import qpkit
from qpkit.linalg.rows import add_transposed_product, multiply_rows
from qpkit.linalg.types import Csr, Floats
from qpkit.validation.arrays import copy_sparse_matrix
from svm.problems.gram import build_linear_hessian
from svm.problems.lifting import LiftedSolution
from svm.problems.targets import compute_typical_magnitude
from svm.validation.inputs import Features

# Below this relative duality gap, rescaling w cannot improve the objective by a useful amount.
_MIN_GAP_FOR_RESCALING = 1e-7
# Limits on the relative increase of w: enough to cover the rounding of x'w, and small beside the margin.
_MIN_RESCALING = 1e-14
_MAX_RESCALING = 1e-2
# A residual above this multiple of the typical |target| is an outlier's, and must not loosen the gap's limit.
_MAX_RESIDUAL_TO_TARGET = 10


class LossTerms(NamedTuple):
    """One or two loss terms per sample.

    `signs` is +1 where the target is a lower bound on x'w, -1 where it is an upper bound, and 0 for both.
    """

    targets: Floats
    signs: Floats
    costs: Floats
    squared: bool
    target_scale: float = 1.0
    """The typical |target|, to which `tol` is relative."""

    @property
    def is_classification(self) -> bool:
        """Whether `build_hinge_terms` built these terms."""
        return self.targets is self.signs

    def compute_loss(self, values: Floats, max_violation: float = math.inf) -> float:
        """Return sum(cost * loss) where x'w equals `values`, with violations clipped to `max_violation`."""
        violations = self.targets - values
        violations *= violations * self.signs >= 0.0
        violations = np.minimum(np.abs(violations), max_violation)
        losses = violations * violations if self.squared else violations
        return float(np.einsum("i,i->", self.costs, losses))


def build_hinge_terms(signs: Floats, costs: Floats, squared: bool) -> LossTerms:
    """Return the hinge loss of a classifier whose labels are `signs`."""
    return LossTerms(signs, signs, costs, squared)


def build_epsilon_insensitive_terms(y: Floats, epsilon: float, costs: Floats, squared: bool) -> LossTerms:
    """Return the loss of a regressor that ignores residuals up to `epsilon`."""
    target_scale = compute_typical_magnitude(y[costs > 0])
    if epsilon == 0.0:
        return LossTerms(y, np.zeros(len(y)), costs, squared, target_scale)
    targets = np.concatenate((y - epsilon, y + epsilon))
    return LossTerms(targets, np.repeat([1.0, -1.0], len(y)), np.tile(costs, 2), squared, target_scale)


def append_bias_column(X: Features, bias: float | None) -> Features | Csr:
    """Return X with `bias` as a last feature, as a `Csr` if it is sparse, or X itself if `bias` is None."""
    if bias is None:
        return X
    row_count, column_count = X.shape
    if not sparse.issparse(X):
        return np.hstack((X, np.full((row_count, 1), bias)))
    rows = copy_sparse_matrix("X", X)
    indptr = rows.indptr + np.arange(row_count + 1)
    is_original = np.ones(indptr[-1], bool)
    is_original[indptr[1:] - 1] = False
    indices, data = np.full(indptr[-1], column_count, np.int32), np.full(indptr[-1], bias)
    indices[is_original], data[is_original] = rows.indices, rows.data
    return Csr(indptr, indices, data, (row_count, column_count + 1))


class DesignMatrix:
    """X as the problems of one fit share it: repeated `copy_count` times, with `bias` as a last feature."""

    def __init__(self, X: Features, bias: float | None, *, copy_count: int = 1) -> None:
        X = append_bias_column(X, bias)
        self.hessian: Any = build_linear_hessian(X)
        self.copy_count = copy_count
        if copy_count > 1:
            self.hessian = self.hessian.view(np.tile(np.arange(X.shape[0]), copy_count))
        self.row_count, self.column_count = self.hessian.factor.shape

    def multiply_vector(self, w: Floats) -> Floats:
        """Return Xw."""
        out = np.empty(self.row_count)
        multiply_rows(self.hessian.factor, w, out)
        return out

    def multiply_transposed(self, beta: Floats) -> Floats:
        """Return X'beta."""
        out = np.zeros(self.column_count)
        add_transposed_product(self.hessian.factor, beta, out)
        return out


class LinearModel(NamedTuple):
    """The weights, their primal objective, and an upper bound on its distance from the minimum.

    `clipped_objective` limits the loss of each outlier. The tolerance on the gap is relative to it.
    """

    w: Floats
    objective: float
    duality_gap: float
    clipped_objective: float


class L2Dual:
    """The dual for the penalty ||w||^2/2: minimise ||X'beta||^2/2 - targets'beta over a box; w = X'beta."""

    def __init__(self, design: Any, terms: LossTerms) -> None:
        self.design = design
        self.terms = terms
        costs = terms.costs
        max_beta = np.where(costs > 0.0, math.inf, 0.0) if terms.squared else costs
        self.shift = 0.5 / np.where(costs > 0.0, costs, costs.max()) if terms.squared else 0.0 * costs
        self.lb = np.where(terms.signs > 0, 0.0, -max_beta)
        self.ub = np.where(terms.signs < 0, 0.0, max_beta)
        self.qp = self._build_qp()

    def _build_qp(self) -> qpkit.QP:
        G = self.design.hessian.view(None, shift=self.shift) if self.terms.squared else self.design.hessian
        return qpkit.QP(G, -self.terms.targets, lb=self.lb, ub=self.ub)

    def _compute_weights(self, solution: Any) -> Floats:
        if isinstance(solution, LiftedSolution):
            return solution.w
        return self.design.multiply_transposed(solution.x)

    def _compute_penalty(self, w: Floats) -> float:
        return 0.5 * float(np.einsum("i,i->", w, w))

    def _compute_lower_bound(self, solution: Any) -> float:
        return -solution.objective

    def recover_model(self, solution: Any) -> LinearModel:
        """Recover the primal model from a solution of `qp`."""
        w = self._compute_weights(solution)
        values = self.design.multiply_vector(w)
        objective = self._compute_penalty(w) + self.terms.compute_loss(values)
        lower_bound = self._compute_lower_bound(solution)
        if self.terms.is_classification and objective - lower_bound > _MIN_GAP_FOR_RESCALING * objective:
            # Samples on the margin violate it by the solver's error, and a large C multiplies that loss.
            # A slightly longer w removes the violations.
            factor = 1.0 + min(2.0 * solution.kkt.dual, _MAX_RESCALING) + _MIN_RESCALING
            rescaled_objective = self._compute_penalty(factor * w) + self.terms.compute_loss(factor * values)
            if rescaled_objective < objective:
                w = factor * w
                objective = rescaled_objective
        clipped_objective = objective
        if not self.terms.is_classification:
            max_residual = _MAX_RESIDUAL_TO_TARGET * self.terms.target_scale
            clipped_objective = self._compute_penalty(w) + self.terms.compute_loss(values, max_residual)
        return LinearModel(w, objective, max(objective - lower_bound, 0.0), clipped_objective)
