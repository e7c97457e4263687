"""Model predictive control: bring a cart to rest at the origin, with bounds on force and speed."""

import numpy as np

import qpkit

time_step = 0.1
horizon = 30
max_force, max_speed = 1.0, 1.5
dynamics, input_matrix = np.array([[1, time_step], [0, 1]]), np.array([time_step**2 / 2, time_step])

# The predicted states are free_response @ state + forced_response @ forces, alternating position and speed.
powers = [np.linalg.matrix_power(dynamics, k) for k in range(horizon + 1)]
free_response = np.vstack(powers[1:])
forced_response = np.zeros((2 * horizon, horizon))
for k in range(horizon):
    for j in range(k + 1):
        forced_response[2 * k : 2 * k + 2, j] = powers[k - j] @ input_matrix

G = forced_response.T @ forced_response + 0.1 * np.eye(horizon)
A = np.vstack((forced_response[1::2], -forced_response[1::2]))
solver = qpkit.Solver(qpkit.QP(G, np.zeros(horizon), A, -max_speed, lb=-max_force, ub=max_force))

state = np.array([10.0, 0.0])
for step in range(160):
    free_trajectory = free_response @ state
    speeds = free_trajectory[1::2]
    solver.update(g=forced_response.T @ free_trajectory, b=np.concatenate((-speeds, speeds)) - max_speed)
    solution = solver.solve()
    assert solution.status == "optimal"
    force = solution.x[0]
    state = dynamics @ state + input_matrix * force
    assert abs(state[1]) <= max_speed + 1e-9
    if step % 20 == 0:
        print(
            f"{step * time_step:4.1f} s  position {state[0]:6.3f}  speed {state[1]:6.3f}  force {force:6.3f}"
        )

assert np.abs(state).max() < 0.01
