"""Model predictive control, estimation and trajectory planning."""

import numpy as np
from scipy import linalg, sparse

from tests.support.applications.model import Model, build_difference_matrix

MASS_COUNT = 6
STATE_COUNT = 2 * MASS_COUNT
INPUT_COUNT = MASS_COUNT - 1


def discretise_mass_chain():
    """Return A and B of masses joined by springs, with an actuator between each pair."""
    k = MASS_COUNT
    generator = np.zeros((STATE_COUNT + INPUT_COUNT,) * 2)
    generator[:k, k : 2 * k] = np.eye(k)
    generator[k : 2 * k, :k] = np.eye(k, k=1) + np.eye(k, k=-1) - 2 * np.eye(k)
    generator[k : 2 * k, 2 * k :] = np.eye(k, k - 1) - np.eye(k, k - 1, k=-1)
    return np.hsplit(linalg.expm(generator / 2)[:STATE_COUNT], [STATE_COUNT])


def generate_initial_state():
    return np.random.default_rng(0).uniform(-1.5, 1.5, STATE_COUNT)


def add_dynamics(model, states, inputs, A, B, horizon, initial_state):
    """Add x[k + 1] = A x[k] + B u[k] as the next equalities of `model`."""
    transition = sparse.eye_array(horizon * len(A)) - sparse.kron(sparse.eye_array(horizon, k=-1), A)
    rhs = np.append(A @ initial_state, np.zeros((horizon - 1) * len(A)))
    model.add_equalities({states: transition, inputs: -sparse.kron(sparse.eye_array(horizon), B)}, rhs)


def build_sparse_mpc(horizon, soft=False):
    """The variables are the inputs, the states, and with `soft` a slack for each position limit."""
    A, B = discretise_mass_chain()
    is_position = np.tile(np.arange(STATE_COUNT) < MASS_COUNT, horizon)
    limit = np.where(is_position & (not soft), 4.0, np.inf)
    model = Model()
    inputs = model.add_variables(horizon * INPUT_COUNT, curvature=1, lb=-0.5, ub=0.5)
    states = model.add_variables(horizon * STATE_COUNT, curvature=1, lb=-limit, ub=limit)
    add_dynamics(model, states, inputs, A, B, horizon, generate_initial_state())
    if soft:
        slacks = model.add_variables(horizon * MASS_COUNT, cost=1e3, lb=0)
        positions = sparse.eye_array(len(limit), format="csr")[is_position]
        for sign in (1, -1):
            model.add_inequalities({states: sign * positions, slacks: 1}, -0.5)
    return model.build()


def build_soft_mpc(horizon):
    return build_sparse_mpc(horizon, soft=True)


def build_condensed_mpc(horizon):
    """The states are eliminated, and each stage has one slack for its position limits."""
    A, B = discretise_mass_chain()
    powers = np.array([np.linalg.matrix_power(A, k) for k in range(horizon + 1)])
    free = (powers[1:] @ generate_initial_state()).ravel()
    forced = sum(np.kron(np.eye(horizon, k=-k), powers[k] @ B) for k in range(horizon))
    is_position = np.tile(np.arange(STATE_COUNT) < MASS_COUNT, horizon)
    size = horizon * INPUT_COUNT
    model = Model()
    hessian = forced.T @ forced + np.eye(size)
    inputs = model.add_variables(size, cost=free @ forced, curvature=hessian, lb=-0.5, ub=0.5)
    slacks = model.add_variables(horizon, cost=1e3, curvature=1, lb=0)
    stages = np.repeat(np.eye(horizon), MASS_COUNT, axis=0)
    for sign in (1, -1):
        terms = {inputs: sign * forced[is_position], slacks: stages}
        model.add_inequalities(terms, -0.5 - sign * free[is_position])
    return model.build(dense=True)


def build_moving_horizon_estimation(horizon):
    """Bounded disturbances, and a 1-norm loss on measured positions."""
    rng = np.random.default_rng(0)
    A, B = discretise_mass_chain()
    state = generate_initial_state()
    positions = []
    for _ in range(horizon):
        state = A @ state + B @ rng.uniform(-0.1, 0.1, INPUT_COUNT)
        positions.append(state[:MASS_COUNT] + 0.05 * rng.standard_t(2, MASS_COUNT))
    model = Model()
    noise = model.add_variables(horizon * INPUT_COUNT, curvature=100, lb=-0.1, ub=0.1)
    states = model.add_variables(horizon * STATE_COUNT)
    add_dynamics(model, states, noise, A, B, horizon, generate_initial_state())
    output = sparse.kron(sparse.eye_array(horizon), np.eye(MASS_COUNT, STATE_COUNT))
    model.add_absolute_value({states: output}, horizon * MASS_COUNT, 20, np.ravel(positions))
    return model.build()


def build_lane_keeping(horizon):
    """A lateral vehicle model in a winding corridor, with limits on the steering angle and its rate."""
    A = np.array([[1, 1.5, 0], [0, 1, 0.1], [0, 0, 0.8]])
    B = np.array([[0.0], [0.02], [1.1]])
    centre = 1.5 * np.sin(np.arange(horizon) / 12)
    limits = np.column_stack((np.full(horizon, 0.7), np.full(horizon, 0.3), np.full(horizon, np.inf)))
    offset = np.outer(centre, [1, 0, 0])
    model = Model()
    steering = model.add_variables(horizon, curvature=10, lb=-0.4, ub=0.4)
    lb, ub = (offset - limits).ravel(), (offset + limits).ravel()
    states = model.add_variables(3 * horizon, curvature=np.tile([1, 5, 0.1], horizon), lb=lb, ub=ub)
    add_dynamics(model, states, steering, A, B, horizon, np.zeros(3))
    model.add_inequalities({steering: build_difference_matrix(horizon)}, -0.02, 0.02)
    return model.build()


def build_inverse_kinematics(joint_count):
    """Fewer tasks than joints, a damping of 1e-12, and joint limits as rows."""
    rng = np.random.default_rng(0)
    jacobian = rng.standard_normal((2 * joint_count // 3, joint_count))
    error = 0.1 * np.sin(rng.uniform(0, 6, len(jacobian)))
    model = Model()
    hessian = jacobian.T @ jacobian + 1e-12 * np.eye(joint_count)
    velocity = model.add_variables(joint_count, cost=-error @ jacobian, curvature=hessian)
    for rows in (1, -1, rng.standard_normal((10, joint_count))):
        model.add_inequalities({velocity: rows}, upper=0.03)
    return model.build(dense=True)
