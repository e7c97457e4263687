"""Sequences of QPs from model predictive control and inverse kinematics.

Each `build_` function returns the arguments of the first `QP`, and the arguments of `Solver.update` for every
step. The plant is a chain of unit masses and springs, with an actuator between each pair of neighbours.
"""

import numpy as np
from scipy import linalg, sparse

import qpkit

MASS_COUNT = 6
STATE_COUNT = 2 * MASS_COUNT
INPUT_COUNT = MASS_COUNT - 1
INPUT_LIMIT = 0.5
HARD_POSITION_LIMIT = 4.0
SOFT_POSITION_LIMIT = 0.5
SLACK_PENALTY = 1e3
_SAMPLE_TIME = 0.5
_DISTURBANCE = 0.1


def _discretise_plant():
    differences = np.diff(np.eye(MASS_COUNT + 2), axis=0)[:, 1:-1]
    continuous = np.zeros((STATE_COUNT + INPUT_COUNT,) * 2)
    continuous[:MASS_COUNT, MASS_COUNT:STATE_COUNT] = np.eye(MASS_COUNT)
    continuous[MASS_COUNT:STATE_COUNT, :MASS_COUNT] = -differences.T @ differences
    continuous[MASS_COUNT:STATE_COUNT, STATE_COUNT:] = -differences[1:-1].T
    return np.hsplit(linalg.expm(_SAMPLE_TIME * continuous)[:STATE_COUNT], [STATE_COUNT])


def _simulate_loop(arguments, build_update, step_count, seed):
    """Close the loop with random disturbances. The first variables are the next inputs."""
    dynamics, input_matrix = _discretise_plant()
    rng = np.random.default_rng(seed)
    state = rng.uniform(-1.5, 1.5, STATE_COUNT)
    solver = qpkit.Solver(qpkit.QP(**arguments | build_update(state)))
    updates = []
    for _ in range(step_count):
        updates.append(build_update(state))
        solver.update(**updates[-1])
        inputs = solver.solve().x[:INPUT_COUNT]
        state = dynamics @ state + input_matrix @ inputs + _DISTURBANCE * rng.standard_normal(STATE_COUNT)
    return arguments | updates[0], updates


def build_condensed_mpc(horizon, is_soft, step_count=40, seed=0):
    """The variables are the inputs and, if `is_soft`, one slack a stage for the position limits."""
    dynamics, input_matrix = _discretise_plant()
    n = horizon * INPUT_COUNT
    free, forced = [np.eye(STATE_COUNT)], [np.zeros((STATE_COUNT, n))]
    for stage in range(horizon):
        free.append(dynamics @ free[-1])
        forced.append(dynamics @ forced[-1] + input_matrix @ np.eye(INPUT_COUNT, n, stage * INPUT_COUNT))
    free, forced = np.vstack(free[1:]), np.vstack(forced[1:])
    is_position = np.arange(len(free)) % STATE_COUNT < MASS_COUNT
    G, positions, limits = forced.T @ forced + np.eye(n), forced[is_position], np.full(n, INPUT_LIMIT)

    def build_update(state):
        g, offsets = forced.T @ (free @ state), free[is_position] @ state
        if not is_soft:
            return {"g": g, "b": -HARD_POSITION_LIMIT - offsets, "b_upper": HARD_POSITION_LIMIT - offsets}
        g = np.append(g, np.full(horizon, SLACK_PENALTY))
        return {"g": g, "b": np.append(-offsets, offsets) - SOFT_POSITION_LIMIT}

    arguments = {"G": G, "A": positions, "lb": -limits, "ub": limits}
    if is_soft:
        slacks = np.repeat(np.eye(horizon), MASS_COUNT, axis=0)
        arguments = {
            "G": linalg.block_diag(G, np.eye(horizon)),
            "A": np.block([[positions, slacks], [-positions, slacks]]),
            "lb": np.append(-limits, np.zeros(horizon)),
            "ub": np.append(limits, np.full(horizon, np.inf)),
        }
    return _simulate_loop(arguments, build_update, step_count, seed)


def build_sparse_mpc(horizon, is_soft, step_count=40, seed=0):
    """The variables are the inputs, the states and, if `is_soft`, a slack of linear cost a position."""
    dynamics, input_matrix = _discretise_plant()
    input_total, state_total = horizon * INPUT_COUNT, horizon * STATE_COUNT
    slack_count = horizon * MASS_COUNT * is_soft
    transitions = sparse.eye_array(state_total) - sparse.kron(sparse.eye_array(horizon, k=-1), dynamics)
    actuation = sparse.kron(sparse.eye_array(horizon), -input_matrix)
    is_position = np.arange(state_total) % STATE_COUNT < MASS_COUNT
    state_limits = np.where(is_position & (not is_soft), HARD_POSITION_LIMIT, np.inf)
    limits = np.append(np.full(input_total, INPUT_LIMIT), state_limits)
    weights = np.append(np.ones(len(limits)), np.zeros(slack_count))
    arguments = {
        "G": sparse.diags_array(weights, format="csc"),
        "g": SLACK_PENALTY * (1 - weights),
        "C": sparse.hstack((actuation, transitions, sparse.csc_array((state_total, slack_count))), "csc"),
        "lb": np.append(-limits, np.zeros(slack_count)),
        "ub": np.append(limits, np.full(slack_count, np.inf)),
    }
    arguments["C"].eliminate_zeros()
    if is_soft:
        positions = sparse.eye_array(len(limits), format="csr")[input_total + np.flatnonzero(is_position)]
        slacks = sparse.eye_array(slack_count)
        arguments["A"] = sparse.block_array([[positions, slacks], [-positions, slacks]], format="csc")
        arguments["b"] = np.full(2 * slack_count, -SOFT_POSITION_LIMIT)

    def build_update(state):
        return {"d": np.pad(dynamics @ state, (0, state_total - STATE_COUNT))}

    return _simulate_loop(arguments, build_update, step_count, seed)


def build_inverse_kinematics(joint_count, task_count, damping, step_count=150, seed=0):
    """Damped least squares on a drifting Jacobian, with limits on joint and contact velocities as rows."""
    rng = np.random.default_rng(seed)
    jacobians = rng.standard_normal((2, task_count, joint_count))
    contacts = rng.standard_normal((2, 2 * joint_count // 7, joint_count))
    phases = rng.uniform(0, 2 * np.pi, task_count)
    identity = np.eye(joint_count)
    updates = []
    for step in range(step_count):
        jacobian = jacobians[0] + 0.3 * np.sin(step / 50) * jacobians[1]
        updates.append(
            {
                "G": jacobian.T @ jacobian + damping * identity,
                "g": -0.1 * jacobian.T @ np.sin(0.03 * step + phases),
                "A": np.vstack((identity, -identity, contacts[0] + 0.3 * np.cos(step / 50) * contacts[1])),
            }
        )
    return updates[0] | {"b": np.full(len(updates[0]["A"]), -0.03)}, updates
