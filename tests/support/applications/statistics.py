"""Regression and classification."""

import numpy as np
from scipy import sparse

from tests.support.applications.model import (
    Model,
    build_difference_matrix,
    build_sum_row,
    convert_to_cvxpy_form,
)


def generate_signal(size):
    trend = np.interp(np.linspace(0, 1, size), [0, 0.2, 0.5, 0.7, 1], [0, 2, 1, 3, 2.5])
    return trend + np.random.default_rng(0).normal(0, 0.3, size)


def generate_regression(row_count, feature_count, density=1.0):
    rng = np.random.default_rng(0)
    shape = row_count, feature_count
    X = sparse.random_array(shape, density=density, format="csr", rng=rng, data_sampler=rng.standard_normal)
    coefficients = rng.standard_normal(feature_count) * (np.arange(feature_count) % 10 == 0)
    return X, X @ coefficients + 0.3 * rng.standard_t(3, row_count)


def _build_shape_regression(size, rows):
    model = Model()
    model.add_inequalities({model.add_variables(size, cost=-generate_signal(size), curvature=1): rows}, 0)
    return model.build()


def build_isotonic_regression(size):
    return _build_shape_regression(size, build_difference_matrix(size))


def build_concave_regression(size):
    return _build_shape_regression(size, -build_difference_matrix(size, 2))


def build_lasso(feature_count):
    X, y = generate_regression(5 * feature_count, feature_count, min(0.5, 10 / feature_count))
    model = Model()
    coefficients = model.add_variables(feature_count)
    model.add_squares({coefficients: X}, len(y), 1, y)
    model.add_absolute_value({coefficients: 1}, feature_count, 0.1 * abs(X.T @ y).max())
    return model.build()


def build_huber_regression(row_count):
    feature_count = max(10, row_count // 100)
    X, y = generate_regression(row_count, feature_count, min(0.5, 15 / feature_count))
    model = Model()
    coefficients = model.add_variables(feature_count)
    inliers = model.add_variables(row_count, curvature=2)
    above, below = (model.add_variables(row_count, cost=2, lb=0) for _ in range(2))
    model.add_equalities({coefficients: X, inliers: -1, above: -1, below: 1}, y)
    return model.build()


def build_quantile_regression(row_count, feature_count=20):
    X, y = generate_regression(row_count, feature_count)
    model = Model()
    coefficients = model.add_variables(feature_count)
    above, below = (model.add_variables(row_count, cost=cost, lb=0) for cost in (0.9, 0.1))
    model.add_equalities({coefficients: X, above: 1, below: -1}, y)
    return model.build()


def build_tall_least_squares(row_count, scale=1e6):
    """Three non-negative coefficients with a fixed sum, on data of magnitude `scale`."""
    data = scale * np.random.default_rng(0).random((row_count, 4))
    model = Model()
    coefficients = model.add_variables(3, lb=0)
    model.add_squares({coefficients: data[:, :3]}, row_count, 2 / row_count, data[:, 3])
    model.add_equalities({coefficients: build_sum_row(3)}, 6)
    return convert_to_cvxpy_form(model.build())


def build_primal_svm(row_count, feature_count=30):
    X, y = generate_regression(row_count, feature_count, 0.3)
    labels = np.sign(y)
    model = Model()
    weights, intercept = model.add_variables(feature_count, curvature=1), model.add_variables(1)
    losses = model.add_variables(row_count, cost=1, lb=0)
    model.add_inequalities({weights: X * labels[:, None], intercept: labels[:, None], losses: 1}, 1)
    return convert_to_cvxpy_form(model.build())


def build_optimal_transport(side_count):
    """An LP with one dependent equality."""
    rng = np.random.default_rng(0)
    sources, targets = rng.random((2, side_count, 2))
    model = Model()
    plan = model.add_variables(side_count**2, cost=((sources[:, None] - targets) ** 2).sum(2).ravel(), lb=0)
    factors = sparse.eye_array(side_count), build_sum_row(side_count)
    for marginal in (sparse.kron(*factors), sparse.kron(*factors[::-1])):
        model.add_equalities({plan: marginal}, rng.dirichlet(np.ones(side_count)))
    return model.build()
