"""Families that were written after the solver had been tuned. Do not tune it on these."""

import numpy as np
from scipy import interpolate, sparse, spatial

from tests.support.applications.control import add_dynamics
from tests.support.applications.engineering import generate_daily_profile
from tests.support.applications.finance import generate_returns
from tests.support.applications.model import (
    Model,
    build_difference_matrix,
    build_incidence_matrix,
    build_sum_row,
    convert_to_cvxpy_form,
)
from tests.support.applications.statistics import generate_regression


def build_mean_absolute_deviation(day_count, n=25):
    returns = generate_returns(day_count, n)
    means = returns.mean(axis=0)
    model = Model()
    weights = model.add_variables(n, lb=0, ub=0.25)
    model.add_absolute_value({weights: returns - means}, day_count, 1 / day_count)
    model.add_equalities({weights: build_sum_row(n)}, 1)
    model.add_inequalities({weights: means[None]}, np.quantile(means, 0.6))
    return convert_to_cvxpy_form(model.build())


def build_call_price_surface(strike_count, maturity_count=8):
    """The nearest call prices that are convex and decreasing in the strike, and increasing in maturity."""
    strikes, widths = (
        np.linspace(60, 140, strike_count),
        4 * np.sqrt(np.arange(1, maturity_count + 1))[:, None],
    )
    prices = widths * np.logaddexp(0, (100 - strikes) / widths)
    quotes = prices.ravel() + np.random.default_rng(0).normal(0, 0.1, prices.size)
    model = Model()
    fitted = model.add_variables(prices.size, cost=-quotes, curvature=1, lb=0)
    maturities = sparse.eye_array(maturity_count)
    slopes = sparse.kron(maturities, build_difference_matrix(strike_count))
    model.add_inequalities({fitted: slopes}, strikes[0] - strikes[1], 0)
    model.add_inequalities({fitted: sparse.kron(maturities, build_difference_matrix(strike_count, 2))}, 0)
    calendar = sparse.kron(build_difference_matrix(maturity_count), sparse.eye_array(strike_count))
    model.add_inequalities({fitted: calendar}, 0)
    return model.build()


def build_spacecraft_rendezvous(horizon):
    """Minimum fuel under the Clohessy-Wiltshire equations, by Euler steps over a quarter of an orbit."""
    rate = 1.1e-3
    step = 2 * np.pi / rate / horizon / 4
    generator = np.array([[0, 0, 1, 0], [0, 0, 0, 1], [3 * rate**2, 0, 0, 2 * rate], [0, 0, -2 * rate, 0]])
    model = Model()
    thrust = model.add_variables(2 * horizon, lb=-0.02, ub=0.02)
    limit = np.append(np.full(4 * horizon - 4, np.inf), np.zeros(4))
    states = model.add_variables(4 * horizon, lb=-limit, ub=limit)
    A, B = np.eye(4) + step * generator, step * np.eye(4, 2, k=-2)
    add_dynamics(model, states, thrust, A, B, horizon, np.array([300.0, -2000, 0, 0]))
    model.add_absolute_value({thrust: 1}, 2 * horizon, step)
    return model.build()


def build_building_climate(hour_count, zone_count=6):
    """Heating at a time-of-use price, with a soft comfort band."""
    coupling = build_difference_matrix(zone_count).toarray()
    A, B = 0.95 * np.eye(zone_count) - 0.03 * coupling.T @ coupling, 0.4 * np.eye(zone_count)
    size = hour_count * zone_count
    model = Model()
    price = np.repeat(0.2 * generate_daily_profile(hour_count) ** 3, zone_count)
    heat = model.add_variables(size, cost=price, curvature=0.01, lb=0, ub=3)
    temperature = model.add_variables(size)
    add_dynamics(model, temperature, heat, A, B, hour_count, np.linspace(8, 14, zone_count))
    discomfort = model.add_variables(size, cost=5, curvature=10, lb=0)
    lower = np.repeat(np.where(np.arange(hour_count) % 24 > 7, 15.0, 10.0), zone_count)
    model.add_inequalities({temperature: 1, discomfort: 1}, lower)
    model.add_inequalities({temperature: 1, discomfort: -1}, upper=18)
    return model.build()


def build_monotone_spline(coefficient_count):
    rng = np.random.default_rng(0)
    points = np.sort(rng.random(10 * coefficient_count))
    knots = np.arange(-3, coefficient_count + 1) / (coefficient_count - 3)
    basis = interpolate.BSpline.design_matrix(points, knots, 3)
    values = np.tanh(8 * points - 4) + rng.normal(0, 0.2, len(points))
    roughness = build_difference_matrix(coefficient_count, 2)
    model = Model()
    hessian = basis.T @ basis + 10 * roughness.T @ roughness
    coefficients = model.add_variables(coefficient_count, cost=-(values @ basis), curvature=hessian)
    model.add_inequalities({coefficients: build_difference_matrix(coefficient_count)}, 0)
    return model.build()


def build_fused_lasso(feature_count):
    X, y = generate_regression(feature_count // 2, feature_count, min(0.5, 8 / feature_count))
    model = Model()
    coefficients = model.add_variables(feature_count)
    model.add_squares({coefficients: X}, len(y), 1, y)
    model.add_absolute_value({coefficients: 1}, feature_count, 0.3)
    model.add_absolute_value({coefficients: build_difference_matrix(feature_count)}, feature_count - 1, 0.2)
    return convert_to_cvxpy_form(model.build())


def build_survey_calibration(respondent_count):
    """Weights near 1 that match the population's totals in three categorical variables."""
    rng = np.random.default_rng(0)
    groups = np.vstack([rng.integers(k, size=respondent_count) == np.arange(k)[:, None] for k in (2, 6, 12)])
    indicators = sparse.csr_array(groups.astype(float))
    population = rng.uniform(0.5, 1.5, respondent_count) * np.where(groups[2], 1.6, 0.9)
    model = Model()
    weights = model.add_variables(respondent_count, cost=-1, curvature=1, lb=0.4, ub=1.7)
    model.add_equalities({weights: indicators}, indicators @ population.clip(0.4, 1.7))
    return model.build()


def build_audio_declipping(sample_count):
    """The smoothest signal that agrees with the unclipped samples and exceeds the clipped ones."""
    time = np.arange(sample_count)
    signal = np.sin(0.11 * time) + 0.5 * np.sin(0.043 * time + 1)
    roughness = build_difference_matrix(sample_count, 3)
    lb, ub = (
        np.where(signal < -0.8, -np.inf, signal.clip(max=0.8)),
        np.where(signal > 0.8, np.inf, signal.clip(-0.8)),
    )
    model = Model()
    model.add_variables(sample_count, curvature=roughness.T @ roughness, lb=lb, ub=ub)
    return model.build()


def build_hydro_cascade(week_count, reservoir_count=5):
    """Reservoirs in series, with thermal generation at a quadratic cost for the remaining demand."""
    size = week_count * reservoir_count
    weeks = sparse.eye_array(week_count)
    season = np.repeat(1 + 0.8 * np.sin(2 * np.pi * np.arange(week_count) / 52), reservoir_count)
    inflow = season * np.random.default_rng(0).gamma(4, 10, size)
    model = Model()
    release, spill = model.add_variables(size, lb=0, ub=220), model.add_variables(size, lb=0)
    storage = model.add_variables(size, lb=100, ub=1500)
    thermal = model.add_variables(week_count, cost=30, curvature=0.1, lb=0)
    outflow = sparse.kron(weeks, np.eye(reservoir_count) - np.eye(reservoir_count, k=-1))
    change = sparse.eye_array(size) - sparse.eye_array(size, k=-reservoir_count)
    inflow[:reservoir_count] += 800
    model.add_equalities({storage: change, release: outflow, spill: outflow}, inflow)
    model.add_equalities(
        {release: sparse.kron(weeks, np.linspace(1.5, 0.6, reservoir_count)[None]), thermal: 1}, 900
    )
    return model.build()


def build_traffic_assignment(node_count, destination_count=3):
    """Flows to several destinations on a planar road network, with quadratic congestion and capacities."""
    rng = np.random.default_rng(0)
    points = rng.random((node_count, 2))
    starts, heads = spatial.Delaunay(points).vertex_neighbor_vertices
    tails = np.repeat(np.arange(node_count), np.diff(starts))
    incidence = build_incidence_matrix(tails, heads, node_count)
    lengths = np.linalg.norm(points[tails] - points[heads], axis=1)
    model = Model()
    total = model.add_variables(len(tails), cost=lengths, curvature=lengths / 20, ub=node_count / 2)
    flows = [model.add_variables(len(tails), lb=0) for _ in range(destination_count)]
    model.add_equalities({total: -1} | dict.fromkeys(flows, 1))
    for destination, flow in enumerate(flows):
        supply = rng.random(node_count)
        supply[destination] -= supply.sum()
        model.add_equalities({flow: incidence}, supply)
    return model.build()
