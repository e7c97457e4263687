"""A banded optimal-control QP of any size."""

import numpy as np
from scipy import sparse


def build_control_problem(n, state_count=8, input_count=2, seed=0):
    """Return the arguments of `QP` for a stable linear system that tracks a reference.

    The bounds on the states and the inputs are often active.
    """
    rng = np.random.default_rng(seed)
    horizon = n // (state_count + input_count)
    dynamics = 0.95 * np.linalg.qr(rng.standard_normal((state_count, state_count)))[0]
    input_matrix = rng.standard_normal((state_count, input_count))
    current = sparse.csr_array(np.hstack((-np.eye(state_count), input_matrix)))
    previous = sparse.csr_array(np.hstack((dynamics, np.zeros_like(input_matrix))))
    C = sparse.kron(sparse.eye_array(horizon), current, "csr")
    C += sparse.kron(sparse.eye_array(horizon, k=-1), previous, "csr")
    weights = np.tile(np.repeat((1.0, 0.1), (state_count, input_count)), horizon)
    bounds = np.tile(np.repeat((1.0, 0.2), (state_count, input_count)), horizon)
    return {
        "G": sparse.diags_array(weights, format="csr"),
        "g": -weights * rng.standard_normal(len(weights)),
        "C": C,
        "d": np.zeros(C.shape[0]),
        "lb": -bounds,
        "ub": bounds,
    }
