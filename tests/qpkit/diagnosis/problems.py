"""Hand-worked problems for the diagnosis tests."""

import numpy as np

import qpkit

# The minimiser is x = (1, 2), with lam = (1, 0).
FEASIBLE_QP = qpkit.QP([[2, 1], [1, 3]], [-3, -5], [[1, 2], [3, -1]], [5, -4])

# The upper bounds limit the left side of `demand` to 8.
INFEASIBLE_QP = qpkit.QP(
    np.eye(3),
    [0, 0, -1],
    [[1, 2, 0], [0, 1, 1]],
    [10, -5],
    lb=0,
    ub=[2, 3, 9],
    names=qpkit.Names("plan", ["coal", "gas", "wind"], ["demand", "reserve"]),
)
