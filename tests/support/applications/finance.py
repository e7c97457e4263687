"""Portfolio problems."""

import numpy as np
from scipy import sparse

from tests.support.applications.model import Model, build_sum_row, convert_to_cvxpy_form


def generate_market(asset_count, factor_count=20):
    """Return factor loadings, specific variances and expected returns."""
    rng = np.random.default_rng(0)
    loadings = rng.normal(0, 0.04, (asset_count, factor_count))
    loadings[:, 0] = rng.normal(0.16, 0.05, asset_count)
    return loadings, rng.uniform(0.02, 0.16, asset_count), rng.normal(0, 0.02, asset_count)


def generate_returns(day_count, asset_count):
    rng = np.random.default_rng(1)
    market = rng.normal(3e-4, 0.01, (day_count, 1)) * rng.normal(1, 0.3, asset_count)
    return market + 0.012 * rng.standard_t(5, (day_count, asset_count))


def build_rebalance(n):
    """A factor model with trading costs, sector ranges and a turnover limit."""
    loadings, specific, alpha = generate_market(n)
    sectors = (np.random.default_rng(2).integers(11, size=n) == np.arange(11)[:, None]).astype(float)
    model = Model()
    weights = model.add_variables(n, cost=-alpha, curvature=10 * specific, lb=0, ub=max(0.02, 5 / n))
    buys, sells = (model.add_variables(n, cost=1e-3, lb=0) for _ in range(2))
    model.add_equalities({weights: 1, buys: -1, sells: 1}, 1 / n)
    model.add_squares({weights: loadings.T}, loadings.shape[1], 10)
    model.add_equalities({weights: build_sum_row(n)}, 1)
    model.add_inequalities({weights: sectors}, sectors.mean(axis=1) - 0.02, sectors.mean(axis=1) + 0.02)
    model.add_inequalities({buys: build_sum_row(n), sells: build_sum_row(n)}, upper=0.1)
    return model.build()


def _build_long_only(covariance, cost, max_weight):
    model = Model()
    weights = model.add_variables(len(covariance), cost=cost, curvature=covariance, lb=0, ub=max_weight)
    model.add_equalities({weights: build_sum_row(len(covariance))}, 1)
    return model.build(dense=True)


def build_markowitz(n):
    loadings, specific, alpha = generate_market(n)
    return _build_long_only(5 * (loadings @ loadings.T + np.diag(specific)), -alpha, 10 / n)


def build_minimum_variance(n):
    """A sample covariance of 13 times fewer days than assets, for which the optimum is zero."""
    return _build_long_only(np.cov(np.random.default_rng(0).normal(0, 0.02, (n, n // 13))), 0, 1)


def build_long_short(n):
    """A dollar-neutral portfolio with a limit on its 1-norm."""
    loadings, specific, alpha = generate_market(n, 10)
    model = Model()
    weights = model.add_variables(n, cost=-alpha, curvature=4 * specific, lb=-0.05, ub=0.05)
    sizes = model.add_variables(n)
    model.add_squares({weights: loadings.T}, 10, 4)
    model.add_equalities({weights: build_sum_row(n)})
    for sign in (1, -1):
        model.add_inequalities({weights: sign, sizes: 1}, 0)
    model.add_inequalities({sizes: build_sum_row(n)}, upper=2)
    return convert_to_cvxpy_form(model.build())


def build_conditional_value_at_risk(scenario_count, n=30):
    returns = generate_returns(scenario_count, n)
    model = Model()
    weights = model.add_variables(n, lb=0, ub=0.2)
    threshold = model.add_variables(1, cost=1)
    excess = model.add_variables(scenario_count, cost=20 / scenario_count, lb=0)
    model.add_inequalities({weights: returns, threshold: np.ones((scenario_count, 1)), excess: 1}, 0)
    model.add_equalities({weights: build_sum_row(n)}, 1)
    return model.build()


def build_index_tracking(n):
    returns = generate_returns(2 * n, 2 * n)
    model = Model()
    weights = model.add_variables(n, lb=0)
    model.add_squares({weights: returns[:, :n]}, 2 * n, 2, returns.mean(axis=1))
    model.add_equalities({weights: build_sum_row(n)}, 1)
    return convert_to_cvxpy_form(model.build())


def build_multi_period_trading(n, period_count=8):
    loadings, specific, alpha = generate_market(n, 5)
    periods = sparse.eye_array(period_count)
    size = n * period_count
    model = Model()
    cost = -np.outer(0.8 ** np.arange(period_count), alpha).ravel()
    weights = model.add_variables(size, cost=cost, curvature=np.tile(specific, period_count), lb=0)
    model.add_squares({weights: sparse.kron(periods, loadings.T)}, 5 * period_count)
    model.add_equalities({weights: sparse.kron(periods, build_sum_row(n))}, 1)
    trades = sparse.eye_array(size) - sparse.eye_array(size, k=-n)
    model.add_absolute_value({weights: trades}, size, 2e-3, (np.arange(size) < n) / n)
    return model.build()
