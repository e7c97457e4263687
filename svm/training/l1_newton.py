"""Proximal Newton steps on the primal of the L1-penalised squared hinge loss, for many rows and few features.

Each step is a QP whose size does not depend on the number of rows. See Lee, Sun and Saunders (2014),
"Proximal Newton-type methods for minimizing composite functions".
"""

import numpy as np

import qpkit
from qpkit.linalg.types import Floats
from qpkit.runtime import threads
from svm.problems.l1 import L1Design
from svm.problems.linear import LinearModel, LossTerms
from svm.training.convergence import TIME_LIMIT_WARNING, format_max_iter_warning
from svm.training.linear_fit import LinearFitResult
from svm.training.solve import SolverOptions

# A fit needs about ten steps. One that needs more than this is nearly a linear program, which suits the dual.
_MAX_STEPS = 50
# The proximal term, relative to the diagonal. It keeps a step finite where features are collinear.
_PROXIMAL_WEIGHT = 1e-9
# The line search gives up below a step size of about 1e-9.
_MAX_BACKTRACKS = 30
# A relative increase of the objective below this is rounding error.
_OBJECTIVE_TOLERANCE = 1e-13


def compute_dual_point(terms: LossTerms, values: Floats) -> Floats:
    """Return beta, the negative derivative of the squared hinge loss with respect to `values`."""
    return 2.0 * terms.costs * terms.signs * np.maximum(1.0 - terms.signs * values, 0.0)


def build_certified_model(
    terms: LossTerms, w: Floats, values: Floats, beta: Floats, correlations: Floats
) -> LinearModel:
    """Return w with its gap to `beta`, scaled down so that `correlations`, X'beta, are within [-1, 1]."""
    objective = float(np.abs(w).sum()) + terms.compute_loss(values)
    beta = beta / max(np.abs(correlations).max(), 1.0)
    lower_bound = beta @ (terms.targets - beta / np.where(terms.costs > 0.0, 4.0 * terms.costs, 1.0))
    return LinearModel(w, objective, max(objective - float(lower_bound), 0.0), objective)


def _solve_quadratic_model(hessian: Floats, correlations: Floats, w: Floats) -> Floats | None:
    """Return the next w, or None on failure. The variables are the changes of its two signed parts."""
    scale = 1.0 / np.sqrt(np.where(hessian.diagonal() > 0.0, hessian.diagonal(), 1.0))
    G = np.kron([[1.0, -1.0], [-1.0, 1.0]], scale[:, None] * (hessian + hessian.T) / 2 * scale)
    G += _PROXIMAL_WEIGHT * np.eye(len(G))
    scales = np.tile(scale, 2)
    g = scales * np.r_[1.0 - correlations, 1.0 + correlations]
    lb = -np.maximum(np.r_[w, -w], 0.0) / scales
    try:
        solution = qpkit.solve(qpkit.QP(G, g, lb=lb), backend="active_set")
    except qpkit.NotConvexError:  # the updates of `hessian` have cancelled
        return None
    if solution.status != "optimal":
        return None
    parts = np.where(solution.lam_lb > 0.0, 0.0, scales * np.maximum(solution.x - lb, 0.0))
    return parts[: len(w)] - parts[len(w) :]


def run_primal_newton(
    design: L1Design, terms: LossTerms, options: SolverOptions, w: Floats
) -> LinearFitResult | None:
    """Iterate from w until the margins and the gap meet `options.tol`. Return None if the method stalls."""
    hessian = np.zeros((len(w), len(w)))
    curvatures = np.zeros(design.row_count)
    margin_change = np.inf
    for step_count in range(_MAX_STEPS):
        threads.check_interrupt()
        values = design.multiply_vector(w)
        beta = compute_dual_point(terms, values)
        correlations = design.multiply_transposed(beta)
        model = build_certified_model(terms, w, values, beta, correlations)
        if margin_change <= options.tol and model.duality_gap <= options.tol * model.objective:
            return LinearFitResult(model, step_count, None, w)
        if options.is_past_deadline():
            return LinearFitResult(model, step_count, TIME_LIMIT_WARNING, w)
        if step_count == options.max_iter:
            return LinearFitResult(model, step_count, format_max_iter_warning(step_count), w)
        previous_curvatures, curvatures = curvatures, 2.0 * terms.costs * (beta != 0.0)
        if np.count_nonzero(curvatures != previous_curvatures) < np.count_nonzero(curvatures):
            hessian += design.compute_weighted_gram(curvatures - previous_curvatures)
        else:
            hessian = design.compute_weighted_gram(curvatures)
        if (newton_point := _solve_quadratic_model(hessian, correlations, w)) is None:
            return None
        direction = newton_point - w
        value_change = design.multiply_vector(direction)
        margin_change = np.abs(value_change).max()
        for step_size in 0.5 ** np.arange(_MAX_BACKTRACKS):
            loss = terms.compute_loss(values + step_size * value_change)
            if np.abs(w + step_size * direction).sum() + loss <= model.objective * (1 + _OBJECTIVE_TOLERANCE):
                break
        else:
            return None
        w = w + step_size * direction
    return None
