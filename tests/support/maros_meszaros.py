"""The Maros-Meszaros problems, their infeasible and unbounded variants, and an independent KKT error.

A problem is a dictionary of the arguments of `QP`.
"""

import csv

import numpy as np
from scipy import sparse

import qpkit
from tests.support.data import DATA

DIRECTORY = DATA / "maros-meszaros"
_OBJECTIVE_TOLERANCE = 1e-5  # eight digits are published, but for a few problems the last three are wrong


def load_problem(name):
    qp = qpkit.read_mat(DIRECTORY / f"{name}.mat")
    problem = {key: getattr(qp, key).copy() for key in ("G", "g", "A", "b", "C", "d", "lb", "ub")}
    return problem | {"constant": qp.constant}


def load_published_objectives():
    with open(DIRECTORY / "optima.csv", newline="") as file:
        return {name: float(value) for name, value in list(csv.reader(file))[1:]}


def matches_objective(solution, expected):
    """Return whether `solution` is optimal with the `expected` published objective."""
    tolerance = _OBJECTIVE_TOLERANCE * max(abs(expected), 1)
    return solution.status == "optimal" and abs(solution.objective - expected) <= tolerance


def compute_kkt_error(problem, x, lam, mu, lam_lb, lam_ub, gap_dtype=np.float64):
    """Return the largest of the primal residual, dual residual, duality gap and negative multipliers."""
    G, g, A, b, C, d, lb, ub = (problem[key] for key in ("G", "g", "A", "b", "C", "d", "lb", "ub"))
    slacks = np.concatenate((A @ x - b, -abs(C @ x - d), x - lb, ub - x))
    dual_residual = G @ x + g - A.T @ lam - C.T @ mu - lam_lb + lam_ub
    rhs = np.concatenate((b, lb, -ub))
    multipliers = np.concatenate((lam, lam_lb, lam_ub))
    finite = np.isfinite(rhs)
    x, rhs, d = (vector.astype(gap_dtype) for vector in (x, rhs[finite], d))
    gap = x @ (G @ x) + g @ x - rhs @ multipliers[finite] - d @ mu
    return np.max([-slacks.min(), abs(dual_residual).max(), abs(gap), -multipliers.min()])


def make_infeasible(problem):
    """Return `problem` with an inequality that contradicts the sum of up to three of its constraints."""
    rows = sparse.vstack((problem["C"], problem["A"], sparse.eye_array(len(problem["g"]))), format="csr")
    rhs = np.concatenate((problem["d"], problem["b"], problem["lb"]))
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(rhs)))[:3]
    row_sum = sparse.csr_array(rows[chosen].sum(axis=0)[None])
    margin = 1 + 0.01 * abs(rhs[chosen]).sum()
    return problem | {
        "A": sparse.vstack((problem["A"], -row_sum)),
        "b": np.append(problem["b"], margin - rhs[chosen].sum()),
    }


def make_unbounded(problem):
    """Return `problem` with a variable that decreases the objective and relaxes the first inequality."""
    column = (np.arange(len(problem["b"])) == 0)[:, None].astype(float)
    return problem | {
        "G": sparse.block_diag((problem["G"], sparse.csr_array((1, 1)))),
        "A": sparse.hstack((problem["A"], sparse.csr_array(column))),
        "C": sparse.hstack((problem["C"], sparse.csr_array((len(problem["d"]), 1)))),
        "g": np.append(problem["g"], -1.0),
        "lb": np.append(problem["lb"], 0.0),
        "ub": np.append(problem["ub"], np.inf),
    }
