"""The lines that svm-train prints for each binary model, in its format and its scaling of each dual."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from qpkit.linalg.types import Floats, Indices
from svm.io.model import LibsvmModel

_BOUND_TOLERANCE = 1e-7  # a coefficient is at its bound if within this fraction of it


def _is_bounded(coef: Floats, bounds: Floats | float) -> Any:
    return np.abs(coef) >= bounds * (1 - _BOUND_TOLERANCE)


def _format_block(iterations: int, parameter: str, objective: float, rho: float, is_bounded: Any) -> str:
    return (
        f"optimization finished, #iter = {iterations}\n{parameter}obj = {objective:f}, rho = {rho:f}\n"
        f"nSV = {len(is_bounded)}, nBSV = {is_bounded.sum()}\n"
    )


def format_classifier_summary(estimator: Any, model: LibsvmModel, y: Floats, order: Indices) -> Iterator[str]:
    """Yield the lines of each pair of classes. `model` is `estimator` with its classes in `order`."""
    class_count = len(order)
    row_counts = np.unique(y, return_counts=True)[1][order]
    weights = estimator.class_weight_[order]
    class_coefficients = np.split(model.coefficients, model.nr_sv.cumsum()[:-1], axis=1)
    for rho, i, j in zip(model.rho, *np.triu_indices(class_count, 1)):
        first, second = sorted((order[i], order[j]))
        pair = first * (2 * class_count - first - 3) // 2 + second - 1
        coef = np.concatenate([class_coefficients[i][j - 1], class_coefficients[j][i]])
        coef = coef[coef != 0]
        coef_sum = np.abs(coef).sum()
        row_count = row_counts[i] + row_counts[j]
        objective = 2 / estimator.margin_[pair] ** 2  # ||w||^2 / 2
        if model.svm_type == "nu_svc":
            bounds = coef_sum / (estimator.nu * row_count)
            parameter = f"C = {bounds:f}\n"
        else:
            bounds = estimator.C * np.where(coef > 0, weights[i], weights[j])
            objective -= coef_sum
            has_nu = weights[i] == weights[j] > 0
            parameter = f"nu = {coef_sum / (estimator.C * weights[i] * row_count):f}\n" if has_nu else ""
        yield _format_block(estimator.n_iter_[pair], parameter, objective, rho, _is_bounded(coef, bounds))


def _estimate_tube_width(residuals: Floats, coef: Floats, C: float) -> float:
    """Return nu-SVR's epsilon. Each edge is at its free support vectors, or else between its neighbours."""
    edges = []
    for sign in (1, -1):
        is_outside = _is_bounded(np.maximum(sign * coef, 0), C)
        is_free = (sign * coef > 0) & ~is_outside
        distances = sign * residuals
        neighbours = [*np.sort(distances[is_outside])[:1], *np.sort(distances[~is_outside])[-1:]]
        edges.append(np.mean(distances[is_free] if is_free.any() else neighbours))
    return float(np.mean(edges))


def format_single_summary(estimator: Any, model: LibsvmModel, X: Any, y: Floats) -> str:
    """Return the lines of a one-class model or a regressor that was fitted to `X` and `y`."""
    coef, rho, support = model.coefficients[0], model.rho[0], estimator.support_
    is_one_class = model.svm_type == "one_class"
    compute_values = estimator.decision_function if is_one_class else estimator.predict
    objective = coef @ (compute_values(X[support]) + rho) / 2 if len(coef) else 0.0
    if is_one_class:
        return _format_block(estimator.n_iter_, "", objective, rho, _is_bounded(coef, 1.0))
    objective -= y[support] @ coef
    if model.svm_type == "epsilon_svr":
        objective += estimator.epsilon * np.abs(coef).sum()
        parameter = f"nu = {np.abs(coef).sum() / (estimator.C * len(y)):f}\n"
    else:
        epsilon = _estimate_tube_width(y - compute_values(X), np.bincount(support, coef, len(y)), estimator.C)
        parameter = f"epsilon = {epsilon:f}\n"
    return _format_block(estimator.n_iter_, parameter, objective, rho, _is_bounded(coef, estimator.C))
