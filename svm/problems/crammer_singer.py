"""The dual of the multiclass SVM whose classes share one loss term per sample.

The primal minimises sum(||w_m||^2) / 2 + sum(cost * max_m([m != y] + x'w_m - x'w_y)). See Crammer and Singer
(2001), "On the algorithmic implementation of multiclass kernel-based vector machines".
"""

from typing import Any

import numpy as np
from scipy import sparse

import qpkit
from qpkit.linalg.types import Floats, Indices, as_matrix
from svm.problems.linear import DesignMatrix, LinearModel


class MulticlassHessian(qpkit.Hessian):
    """The Kronecker product of XX' and the identity, with a variable for each sample and class."""

    def __init__(self, gram: qpkit.LowRank, class_count: int) -> None:
        self.gram = gram
        self.class_count = class_count
        self.X = as_matrix(gram.factor)
        self.size = gram.size * class_count

    def compute_weights(self, alpha: Floats) -> Floats:
        """Return X'alpha, with a row for each class."""
        return np.ascontiguousarray((self.X.T @ alpha.reshape(-1, self.class_count)).T)

    def diagonal(self) -> Floats:
        return self.gram.diagonal().repeat(self.class_count)

    def block(self, rows: Indices, columns: Indices) -> Floats:
        is_same_class = rows[:, None] % self.class_count == columns % self.class_count
        return self.gram.block(rows // self.class_count, columns // self.class_count) * is_same_class

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        alpha = x if columns is None else np.bincount(columns, x, self.size).astype(np.float64)
        out = (self.X @ self.compute_weights(alpha).T).ravel()
        return out if rows is None else out[rows]

    def multiply_abs(self, x: Floats) -> Floats:
        magnitudes = abs(self.X)
        return (magnitudes @ (magnitudes.T @ np.abs(x).reshape(-1, self.class_count))).ravel()


class CrammerSingerDual:
    """Minimise ||X'alpha||^2/2 + sum(alpha[i, m] for m != y[i]), where w = X'alpha.

    Each sample's row of alpha sums to zero. It is at most the sample's cost for its own class, and at most
    zero for the others, so it lies in a simplex.
    """

    def __init__(self, design: DesignMatrix, class_indices: Indices, class_count: int, costs: Floats) -> None:
        self.hessian = MulticlassHessian(design.hessian, class_count)
        self.costs = costs
        self.is_own_class = class_indices[:, None] == np.arange(class_count)
        size = self.hessian.size
        row_sums = sparse.csr_array((np.ones(size), np.arange(size), np.arange(0, size + 1, class_count)))
        upper = (self.is_own_class * costs[:, None]).ravel()
        self.qp = qpkit.QP(self.hessian, 1.0 - self.is_own_class.ravel(), C=row_sums, d=0.0, ub=upper)

    def recover_model(self, solution: Any) -> LinearModel:
        """Recover the weights, with a row for each class, from a solution of `qp`."""
        w = self.hessian.compute_weights(solution.x)
        gradient = solution.gradient.reshape(self.is_own_class.shape)
        losses = gradient.max(axis=1) - gradient[self.is_own_class]
        objective = float((w * w).sum() / 2 + (self.costs * losses).sum())
        return LinearModel(w, objective, max(objective + solution.objective, 0.0), objective)
