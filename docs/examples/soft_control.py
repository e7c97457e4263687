"""Sparse model predictive control with a soft speed limit and a deadline for each step.

A gust pushes the cart over its speed limit. A hard limit would make that step infeasible.
"""

import numpy as np
from scipy import sparse

import qpkit

time_step, horizon = 0.1, 40
max_force, max_speed = 1.0, 1.5
deadline_seconds = time_step / 2
dynamics, input_matrix = np.array([[1, time_step], [0, 1]]), np.array([[time_step**2 / 2], [time_step]])

# The variables are the position and speed after each step, and then the forces.
identity = sparse.eye_array(horizon)
state_columns = sparse.eye_array(2 * horizon) - sparse.kron(sparse.eye_array(horizon, k=-1), dynamics)
force_bounds = np.repeat([np.inf, max_force], [2 * horizon, horizon])
qp = qpkit.QP(
    sparse.diags_array(np.repeat([1.0, 0.1], [2 * horizon, horizon])),
    np.zeros(3 * horizon),
    A=sparse.eye_array(3 * horizon, format="csr")[1 : 2 * horizon : 2],
    b=-max_speed,
    b_upper=max_speed,
    C=sparse.hstack([state_columns, -sparse.kron(identity, input_matrix)]),
    d=np.zeros(2 * horizon),
    lb=-force_bounds,
    ub=force_bounds,
)
relaxed = qpkit.relax(qp, inequalities=1000.0)
solver = qpkit.Solver(relaxed.problem)

state = np.array([10.0, 0.0])
planned_forces = np.zeros(horizon)
for step in range(160):
    if step == 30:
        state[1] -= 0.8
    d = np.pad(dynamics @ state, (0, 2 * horizon - 2))
    solver.update(d=d)
    # The first solve loads the compiled code, so it runs before the control loop has a deadline.
    result = relaxed.recover(solver.solve(time_limit=deadline_seconds if step else None))
    if result.status == "optimal":
        planned_forces = result.x[2 * horizon :]
    else:  # the deadline passed, so continue with the previous plan
        planned_forces = np.append(planned_forces[1:], 0.0)
    state = dynamics @ state + input_matrix[:, 0] * planned_forces[0]
    if step == 30:
        assert qpkit.solve(qp.replace(d=d)).status == "infeasible"
    if step % 15 == 0:
        print(
            f"{step * time_step:4.1f} s  position {state[0]:6.3f}  speed {state[1]:6.3f}  "
            f"{result.status}, penalty {result.penalty:.4g}"
        )

assert np.abs(state).max() < 0.05
