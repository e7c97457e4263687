"""PIQP, Clarabel, DAQP and OSQP on their default settings, each with data in its preferred layout.

A `prepare_` function takes the arguments of `QP`, and a timeout in seconds that Clarabel and OSQP apply. It
returns a function that sets up and solves the problem and returns (status, x), with a status of "optimal",
"infeasible" or "failed".
"""

import numpy as np
from scipy import sparse

from tests.support.applications.model import stack_one_sided_rows

_OSQP_TOLERANCE = 1e-7  # its default of 1e-3 does not reach the objective to 1e-5
_MAX_DAQP_ENTRIES = 7e5  # it stores every matrix dense, and takes seconds on larger problems
_DAQP_EQUALITY = 5


def _get_upper_sides(problem):
    return problem.get("b_upper", np.full(len(problem["b"]), np.inf))


def _classify_status(is_optimal, is_infeasible):
    return "optimal" if is_optimal else "infeasible" if is_infeasible else "failed"


def prepare_piqp(problem, timeout):
    import piqp

    is_sparse = sparse.issparse(problem["G"])
    G, C, A = ((sparse.csc_matrix if is_sparse else np.asfortranarray)(problem[key]) for key in "GCA")
    b_upper = _get_upper_sides(problem)
    data = G, problem["g"], C, problem["d"], A, problem["b"], b_upper, problem["lb"], problem["ub"]

    def solve():
        solver = piqp.SparseSolver() if is_sparse else piqp.DenseSolver()
        solver.setup(*data)
        status = solver.solve()
        outcome = _classify_status(status == piqp.PIQP_SOLVED, status == piqp.PIQP_PRIMAL_INFEASIBLE)
        return outcome, solver.result.x

    return solve


def prepare_clarabel(problem, timeout):
    import clarabel

    A, b = stack_one_sided_rows(problem)
    rows = sparse.csc_matrix(-sparse.vstack((sparse.csr_array(problem["C"]), A)))
    cones = [clarabel.ZeroConeT(len(problem["d"])), clarabel.NonnegativeConeT(len(b))]
    data = (
        sparse.csc_matrix(sparse.triu(problem["G"])),
        problem["g"],
        rows,
        -np.append(problem["d"], b),
        cones,
    )
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.time_limit = timeout

    def solve():
        result = clarabel.DefaultSolver(*data, settings).solve()
        status = str(result.status)
        return _classify_status(status == "Solved", status == "PrimalInfeasible"), result.x

    return solve


def prepare_daqp(problem, timeout):
    import daqp

    n, equality_count = len(problem["g"]), len(problem["d"])
    if n * (n + len(problem["b"]) + equality_count) > _MAX_DAQP_ENTRIES:
        return None
    G, A, C = (sparse.csr_array(problem[key]).toarray() for key in "GAC")
    bound_count = n if np.isfinite(problem["lb"]).any() or np.isfinite(problem["ub"]).any() else 0
    lower = np.concatenate((problem["lb"][:bound_count], problem["b"], problem["d"]))
    upper = np.concatenate((problem["ub"][:bound_count], _get_upper_sides(problem), problem["d"]))
    sense = np.zeros(len(lower), np.intc)
    sense[len(lower) - equality_count :] = _DAQP_EQUALITY
    data = G, problem["g"], np.vstack((A, C)), np.minimum(upper, 1e30), np.maximum(lower, -1e30)

    def solve():
        x, _, flag, _ = daqp.solve(*data, sense.copy())
        return _classify_status(flag > 0, flag == -1), x

    return solve


def prepare_osqp(problem, timeout):
    import osqp

    bounded = np.isfinite(problem["lb"]) | np.isfinite(problem["ub"])
    identity = sparse.eye_array(len(bounded), format="csr")
    blocks = sparse.csr_array(problem["A"]), sparse.csr_array(problem["C"]), identity[bounded]
    lower = np.concatenate((problem["b"], problem["d"], problem["lb"][bounded]))
    upper = np.concatenate((_get_upper_sides(problem), problem["d"], problem["ub"][bounded]))
    G, rows = sparse.csc_matrix(sparse.triu(problem["G"])), sparse.csc_matrix(sparse.vstack(blocks))
    options = {"eps_abs": _OSQP_TOLERANCE, "eps_rel": _OSQP_TOLERANCE, "time_limit": timeout}

    def solve():
        solver = osqp.OSQP(algebra="builtin")
        solver.setup(G, problem["g"], rows, lower, upper, verbose=False, **options)
        result = solver.solve(raise_error=False)
        status = result.info.status
        return _classify_status(status == "solved", status == "primal infeasible"), result.x

    return solve


PEERS = {"PIQP": prepare_piqp, "Clarabel": prepare_clarabel, "DAQP": prepare_daqp, "OSQP": prepare_osqp}
