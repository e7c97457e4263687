"""The primal QP of a linear SVM."""

import dataclasses
import math
from typing import Any

import numpy as np
from scipy import sparse

import qpkit
from svm.problems.dual import Dual, Model, require_finite_solution
from svm.problems.dual_solution import DualPoint

# Up to this many entries (8 MB), G and A of a dense X are stored dense despite the slack columns.
_MAX_DENSE_ENTRIES = 1_000_000


class Primal:
    """The primal QP of a linear SVM, as the functions of `svm.problems` return it for ``form="primal"``.

    The variables are w, then b if there is an intercept, then the slacks if C is finite. A has one row for
    each dual variable; append further constraints after these rows. The matrices are dense if X is dense,
    unless the slack columns would make them large.

    Parameters
    ----------
    dual : Dual
        The corresponding dual. Its kernel must be linear.

    Attributes
    ----------
    qp : qpkit.QP
        The problem to solve.
    """

    def __init__(self, dual: Dual) -> None:
        if not dual.gram.is_linear:
            raise ValueError("form='primal' needs the linear kernel; other kernels have only form='dual'")
        X = dual.gram.X
        g, upper, shift, _, _ = dual.terms
        self.dual = dual
        self.feature_count = X.shape[1]

        has_slack = (upper < math.inf) | (shift > 0)
        columns = [sparse.csr_array(X)[dual.samples.rows], np.ones((len(g), int(dual.has_intercept)))]
        signed_rows = sparse.diags_array(dual.samples.signs) @ sparse.hstack(columns)
        A = sparse.hstack([signed_rows, sparse.eye_array(len(g), format="csc")[:, has_slack]], format="csr")

        weight_count = signed_rows.shape[1]
        is_squared = shift[has_slack] > 0
        slack_diagonal = np.divide(1, shift[has_slack], out=np.zeros(len(is_squared)), where=is_squared)
        diagonal = np.r_[np.arange(weight_count) < self.feature_count, slack_diagonal]
        G = sparse.diags_array(diagonal, format="csr")
        cost = np.r_[np.zeros(weight_count), np.where(is_squared, 0, upper[has_slack])]
        lb = np.r_[np.full(weight_count, -math.inf), np.where(is_squared, -math.inf, 0)]
        if not sparse.issparse(X) and max(A.shape) * A.shape[1] <= max(_MAX_DENSE_ENTRIES, 2 * X.size):
            G, A = G.toarray(), A.toarray()
        self.qp = qpkit.QP(G, cost, A, -g, lb=lb)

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
            If the problem is infeasible or unbounded.
        """
        require_finite_solution(solution)
        return self._build_model(solution)

    def _build_model(self, solution: Any) -> Model:
        dual = self.dual
        terms = dual.terms
        w = solution.x[: self.feature_count].copy()
        b = solution.x[self.feature_count] if dual.has_intercept else 0.0
        alpha = solution.lam[: len(terms.g)].copy()
        gradient = dual.samples.signs * (dual.gram.X @ w)[dual.samples.rows] + terms.g + terms.shift * alpha
        point = DualPoint(alpha, gradient, np.array([-b]))
        models = dual.build_binary_models(point)._replace(w=w, squared_norm=np.array([w @ w]))
        if self._has_added_constraints(solution):  # undo the centering of b, which may violate them
            models = models._replace(b=models.b + point.mu + b)
        model = dual.build_model(models)
        return dataclasses.replace(model, objective=solution.objective, duality_gap=solution.kkt.gap)

    def _has_added_constraints(self, solution: Any) -> bool:
        """Whether `solution` has multipliers of constraints that the user added to `qp`."""
        weights = slice(self.feature_count + self.dual.has_intercept)
        has_added_rows = len(solution.lam) > self.qp.inequalities or len(solution.mu) > 0
        return has_added_rows or bool(solution.lam_lb[weights].any() or solution.lam_ub[weights].any())
