"""LIBLINEAR's objective, computed in NumPy from a fitted linear model."""

import numpy as np


def compute_primal_objective(model, X, y):
    """Return the primal objective, summed over the classes."""
    coef = np.atleast_2d(model.coef_)
    intercept = model.intercept_
    values = X @ coef.T + intercept
    if hasattr(model, "classes_"):
        signs = 2.0 * (y[:, None] == model.classes_[-len(coef) :]) - 1
        violations = np.maximum(1 - signs * values, 0)
    else:
        violations = np.maximum(np.abs(y[:, None] - values) - model.epsilon, 0)
    w = np.c_[coef, intercept]
    penalty = np.abs(w).sum() if getattr(model, "penalty", "l2") == "l1" else (w * w).sum() / 2
    return penalty + model.C * (violations ** (2 if "squared" in model.loss else 1)).sum()


def compute_crammer_singer_objective(model, X, y, costs):
    """Return the joint objective of a fitted `LinearSVC` with `intercept_scaling=1`. y has class indices."""
    w = np.column_stack([model.coef_, np.zeros(len(model.coef_)) + model.intercept_])
    w = np.vstack([-w, w]) / 2 if len(w) == 1 else w
    scores = X @ w[:, :-1].T + w[:, -1] + (y[:, None] != np.arange(len(w)))
    return (w**2).sum() / 2 + (costs * (scores.max(axis=1) - scores[np.arange(len(y)), y])).sum()
