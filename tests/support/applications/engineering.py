"""Energy systems, mechanics and networks."""

import numpy as np
from scipy import sparse

from tests.support.applications.model import (
    Model,
    build_difference_matrix,
    build_grid_gradient,
    build_incidence_matrix,
    build_sum_row,
)


def generate_daily_profile(hour_count, seed=0):
    """Return a noisy daily cycle around 1."""
    noise = np.random.default_rng(seed).normal(0, 0.03, hour_count)
    return 1 + 0.3 * np.sin(2 * np.pi * np.arange(hour_count) / 24) + noise


def build_economic_dispatch(hour_count, unit_count=12):
    """Generators with quadratic costs and ramp limits, in MW and dollars."""
    rng = np.random.default_rng(0)
    capacity, price, curvature = (
        np.tile(rng.uniform(*limits, unit_count), hour_count)
        for limits in ((50, 600), (10, 60), (2e-3, 0.04))
    )
    model = Model()
    power = model.add_variables(len(price), cost=price, curvature=curvature, lb=0.1 * capacity, ub=capacity)
    demand = 0.6 * capacity[:unit_count].sum() * generate_daily_profile(hour_count)
    model.add_equalities(
        {power: sparse.kron(sparse.eye_array(hour_count), build_sum_row(unit_count))}, demand
    )
    ramps = sparse.kron(build_difference_matrix(hour_count), sparse.eye_array(unit_count))
    model.add_inequalities({power: ramps}, -0.2 * capacity[unit_count:], 0.2 * capacity[unit_count:])
    return model.build()


def build_optimal_power_flow(side):
    """The DC approximation on a grid, with line limits and load shedding at a high price."""
    rng = np.random.default_rng(0)
    lines = build_grid_gradient(side)
    flows = lines * 10 ** rng.uniform(0.5, 2.5, (lines.shape[0], 1))
    bus_count = side * side
    sites = sparse.eye_array(bus_count, format="csc")[:, ::5]
    count = sites.shape[1]
    load = rng.uniform(0, 1, bus_count)
    model = Model()
    max_angle = np.where(np.arange(bus_count), np.inf, 0.0)
    angles = model.add_variables(bus_count, lb=-max_angle, ub=max_angle)
    price, curvature = rng.uniform(1e3, 4e3, count), rng.uniform(0, 400, count)
    power = model.add_variables(count, cost=price, curvature=curvature, lb=0, ub=5)
    shed = model.add_variables(bus_count, cost=1e5, lb=0, ub=load)
    model.add_equalities({power: sites, shed: 1, angles: -lines.T @ flows}, load)
    model.add_inequalities({angles: flows}, -1.2, 1.2)
    return model.build()


def build_battery_schedule(hour_count):
    """Arbitrage with a charge on the peak import, an LP with one dense column."""
    price, load = 0.2 * generate_daily_profile(hour_count, 1) ** 2, 50 * generate_daily_profile(hour_count)
    model = Model()
    charge, discharge = (model.add_variables(hour_count, cost=sign * price, lb=0, ub=25) for sign in (1, -1))
    energy = model.add_variables(hour_count, lb=0, ub=100)
    peak = model.add_variables(1, cost=0.02 * hour_count)
    change = sparse.eye_array(hour_count) - sparse.eye_array(hour_count, k=-1)
    model.add_equalities({energy: change, charge: -0.95, discharge: 1 / 0.95})
    model.add_inequalities({peak: np.ones((hour_count, 1)), charge: -1, discharge: 1}, load)
    return model.build()


def build_vehicle_charging(vehicle_count, slot_count=48):
    """Valley filling: each vehicle needs some energy within its own time window."""
    rng = np.random.default_rng(0)
    elapsed = np.arange(slot_count) - rng.integers(0, 24, (vehicle_count, 1))
    max_rate = 7.0 * ((elapsed >= 0) & (elapsed < rng.integers(10, 24, (vehicle_count, 1))))
    model = Model()
    rates = model.add_variables(max_rate.size, lb=0, ub=max_rate.ravel())
    totals = sparse.kron(sparse.eye_array(vehicle_count), build_sum_row(slot_count))
    model.add_equalities({rates: totals}, rng.uniform(10, 50, vehicle_count))
    load = sparse.kron(build_sum_row(vehicle_count), sparse.eye_array(slot_count))
    model.add_squares({rates: load}, slot_count, 1, -3 * vehicle_count * generate_daily_profile(slot_count))
    return model.build()


def build_obstacle_problem(side):
    """A loaded membrane above an obstacle."""
    second_difference = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    x, y = np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j]
    obstacle = 0.2 * np.sin(9 * x) * np.sin(7 * y) - 0.2
    model = Model()
    laplacian = sparse.kronsum(second_difference, second_difference)
    model.add_variables(side * side, cost=10 / side**2, curvature=laplacian, lb=obstacle.ravel())
    return model.build()


def build_network_flow(node_count):
    """A minimum-cost flow LP on a random graph, whose factor has heavy fill."""
    rng = np.random.default_rng(0)
    arc_count = 10 * node_count
    tails = rng.integers(node_count, size=arc_count)
    heads = (tails + rng.integers(1, node_count, arc_count)) % node_count
    incidence = build_incidence_matrix(tails, heads, node_count)
    model = Model()
    flow = model.add_variables(arc_count, cost=rng.integers(1, 100, arc_count), lb=0, ub=10)
    supply = incidence @ (rng.integers(0, 5, arc_count) * (rng.random(arc_count) < 0.2))
    model.add_equalities({flow: incidence}, supply)
    return model.build()


def build_production_plan(period_count, product_count=10):
    """Inventory balances and shared machines, with a quadratic cost of changing the output."""
    rng = np.random.default_rng(0)
    size = period_count * product_count
    model = Model()
    output = model.add_variables(size, cost=np.tile(rng.uniform(5, 20, product_count), period_count), lb=0)
    stock, backlog = (model.add_variables(size, cost=cost, lb=0) for cost in (0.5, 8))
    change = sparse.eye_array(size) - sparse.eye_array(size, k=-product_count)
    model.add_equalities({output: 1, stock: -change, backlog: change}, rng.gamma(2, 50, size))
    usage = rng.random((3, product_count))
    capacity = np.tile(110 * usage.sum(axis=1), period_count)
    model.add_inequalities({output: sparse.kron(sparse.eye_array(period_count), usage)}, upper=capacity)
    model.add_squares({output: change}, size, 0.02)
    return model.build()
