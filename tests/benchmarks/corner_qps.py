"""The qpkit cases of `corners`. Each takes a scale, 1 or 10, and returns our call and the peer's or None."""

import contextlib
import io

import cvxpy as cp
import highspy
import numpy as np
import osqp
import piqp
import scipy.io
import scipy.optimize
import scipy.sparse as sp
from matplotlib.figure import Figure

import qpkit
from qpkit.cli import main as qpkit_main
from tests.support import planted


def sample_normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def build_difference_matrix(n):
    return sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n), format="csr")


def build_transport_lp(arc_count, demand=1.0):
    node_count = round(arc_count**0.5)
    rng = np.random.default_rng(0)
    supply = rng.uniform(1, 2, node_count)
    identity = sp.eye_array(node_count)
    ones = np.ones((1, node_count))
    outflow, inflow = sp.kron(identity, ones), sp.kron(ones, identity)
    return qpkit.QP(None, rng.random(node_count**2), -outflow, -supply, inflow, demand * supply[::-1], lb=0)


def build_dense_banded_qp(n):
    D = build_difference_matrix(n).toarray()
    return qpkit.QP(D.T @ D + 0.01 * np.eye(n), sample_normal(n), D, -0.1, lb=-3, ub=3)


def build_dense_lp(rows, n):
    A = sample_normal(rows, n)
    rng = np.random.default_rng(0)
    return qpkit.QP(None, A.T @ rng.random(rows), A, A @ sample_normal(n) - rng.random(rows))


def build_isotonic_qp(n):
    return qpkit.QP(sp.eye_array(n), sample_normal(n) - np.linspace(0, 3, n), build_difference_matrix(n), 0)


def build_infeasible_chain(n):
    """Return an infeasible QP whose IIS contains every row."""
    return qpkit.QP(sp.eye_array(n), sample_normal(n), build_difference_matrix(n), 1, lb=0, ub=n - 2)


def build_singular_portfolio(n):
    F = sample_normal(n, n // 10)
    return qpkit.QP(F @ F.T, sample_normal(n), C=np.ones(n), d=1, lb=0)


def build_sparse_qp(scale, generate=planted.generate_optimal):
    return generate(1, n=500 * scale, hessian="sparse").qp


def build_small_qp(scale):
    return planted.generate_optimal(1, n=50 * scale, hessian="sparse").qp


def prepare_piqp(qp):
    is_sparse = sp.issparse(qp.A) or sp.issparse(qp.C)
    convert = (
        sp.csc_matrix if is_sparse else lambda M: np.asfortranarray(M.toarray() if sp.issparse(M) else M)
    )
    G, C, A = convert(qp.G), convert(qp.C), convert(qp.A)
    upper = np.full(len(qp.b), np.inf)

    def solve():
        solver = piqp.SparseSolver() if is_sparse else piqp.DenseSolver()
        solver.setup(G, qp.g, C, qp.d, A, qp.b, upper, qp.lb, qp.ub)
        return solver.solve()

    return solve


def make_solve_case(build, status="optimal"):
    def case(scale):
        qp = build(scale)

        def solve():
            assert qpkit.solve(qp).status == status

        return solve, prepare_piqp(qp)

    return case


def make_function_case(function, build=build_sparse_qp):
    """Return a case without a peer that calls `function` on a problem and its solution."""

    def case(scale):
        qp = build(scale)
        solution = qpkit.solve(qp)
        return lambda: function(qp, solution), None

    return case


def prepare_mpc(scale):
    """Five re-solves of a sparse MPC problem with 12 states, with different initial states."""
    steps = 20 * scale
    dynamics = np.eye(12) + 0.03 * sample_normal(12, 12)
    states = sp.eye_array(12 * steps) - sp.kron(sp.eye_array(steps, k=-1), dynamics)
    C = sp.hstack([states, sp.kron(sp.eye_array(steps), -0.3 * sample_normal(12, 4))], format="csc")
    upper = np.r_[np.full(12 * steps, 20.0), np.full(4 * steps, 0.5)]
    rhs_sequence = [
        np.r_[sample_normal(12) + 0.05 * offset, np.zeros(12 * steps - 12)] for offset in sample_normal(5, 12)
    ]
    qp = qpkit.QP(sp.eye_array(16 * steps), np.zeros(16 * steps), C=C, d=rhs_sequence[0], lb=-upper, ub=upper)
    our_solver = qpkit.Solver(qp)
    peer_solver = piqp.SparseSolver()
    peer_solver.setup(sp.csc_matrix(qp.G), qp.g, sp.csc_matrix(C), qp.d, x_l=-upper, x_u=upper)
    return (
        lambda: [(our_solver.update(d=d), our_solver.solve()) for d in rhs_sequence],
        lambda: [(peer_solver.update(b=d), peer_solver.solve()) for d in rhs_sequence],
    )


def prepare_batch(scale):
    problems = [planted.generate_optimal(seed).qp for seed in range(10)] * 10 * scale
    peers = [prepare_piqp(qp) for qp in problems]
    return lambda: qpkit.solve_batch(problems), lambda: [solve() for solve in peers]


def prepare_nnls(rows, n):
    M, y = sample_normal(rows, n), sample_normal(rows)
    return lambda: qpkit.least_squares(M, y, lb=0), lambda: scipy.optimize.nnls(M, y)


def prepare_low_rank(scale):
    F = 0.1 * sample_normal(2000 * scale, 20)
    return lambda: qpkit.solve(qpkit.QP(qpkit.LowRank(F, 0.05), F[:, 0], C=np.ones(len(F)), d=1, lb=0)), None


def prepare_solve_qp(scale):
    qp = build_sparse_qp(scale)
    arguments = (
        sp.csc_matrix(qp.G),
        qp.g,
        sp.csc_matrix(-qp.A),
        -qp.b,
        sp.csc_matrix(qp.C),
        qp.d,
        qp.lb,
        qp.ub,
    )
    return lambda: qpkit.interop.solve_qp(*arguments), prepare_piqp(qp)


def prepare_from_osqp(scale):
    qp = build_sparse_qp(scale)
    P, A = sp.csc_matrix(qp.G), sp.csc_matrix(qp.A)
    lower, upper = qp.b - 9, qp.b + 9

    def solve_with_qpkit():
        qpkit.interop.osqp_multipliers(
            qpkit.solve(qpkit.interop.from_osqp(P, qp.g, A, lower, upper)), lower, upper
        )

    def solve_with_osqp():
        solver = osqp.OSQP()
        solver.setup(P, qp.g.copy(), A, lower, upper, eps_abs=1e-8, eps_rel=1e-8, verbose=False)
        solver.solve(raise_error=True)

    return solve_with_qpkit, solve_with_osqp


def prepare_cvxpy(scale):
    x = cp.Variable(50)
    M, y = sample_normal(200 * scale, 50), sample_normal(200 * scale)
    lasso = cp.Problem(cp.Minimize(cp.sum_squares(M @ x - y) + cp.norm1(x)))
    peer_problem = cp.Problem(lasso.objective)
    solver = qpkit.interop.CvxpySolver()
    return (
        lambda: lasso.solve(solver, warm_start=False),
        lambda: peer_problem.solve(cp.CLARABEL, warm_start=False),
    )


def prepare_read_qps(scale):
    qpkit.write_qps(build_sparse_qp(scale), "problem.mps")
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    return lambda: qpkit.read_qps("problem.mps"), lambda: highs.readModel("problem.mps")


def prepare_read_mat(scale):
    qp = build_sparse_qp(scale)
    scipy.io.savemat("problem.mat", {"P": qp.G, "q": qp.g, "r": 0, "A": qp.A, "l": qp.b, "u": qp.b + 1})
    return lambda: qpkit.read_mat("problem.mat"), None


def run_command(main, command_line):
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(command_line.split()) == 0


def make_command_case(command_line, build=build_sparse_qp):
    def case(scale):
        qpkit.write_qps(build(scale), "problem.qps")
        return lambda: run_command(qpkit_main, command_line), None

    return case


def solve_through_dual(qp, _):
    dual = qpkit.dual(qp)
    assert dual.recover(qpkit.solve(dual.problem)).status == "optimal"


def build_polygon_qp(scale):
    return qpkit.QP(np.eye(2), [3, 3], sample_normal(20 * scale, 2), -1)


def build_infeasible_qp(scale):
    return build_sparse_qp(scale, planted.generate_infeasible)


CASES = {
    "QP, sparse": make_function_case(lambda qp, _: qpkit.QP(qp.G, qp.g, qp.A, qp.b, qp.C, qp.d)),
    "QP.replace": make_function_case(lambda qp, _: qp.replace(b=qp.b + 1)),
    "solve, transport LP": make_solve_case(lambda scale: build_transport_lp(1000 * scale)),
    "solve, infeasible transport LP": make_solve_case(
        lambda scale: build_transport_lp(1000 * scale, demand=1.01), "infeasible"
    ),
    "solve, dense LP, 10x each side": make_solve_case(lambda scale: build_dense_lp(90 * scale, 30 * scale)),
    "solve, tall dense LP": make_solve_case(lambda scale: build_dense_lp(2000 * scale, 10)),
    "solve, banded stored dense, 10x each side": make_solve_case(
        lambda scale: build_dense_banded_qp(80 * scale)
    ),
    "solve, singular portfolio, 10x each side": make_solve_case(
        lambda scale: build_singular_portfolio(80 * scale)
    ),
    "solve, isotonic": make_solve_case(lambda scale: build_isotonic_qp(2000 * scale)),
    "solve, infeasible chain": make_solve_case(
        lambda scale: build_infeasible_chain(500 * scale), "infeasible"
    ),
    "solve, infeasible sparse": make_solve_case(build_infeasible_qp, "infeasible"),
    "solve, unbounded sparse": make_solve_case(
        lambda scale: build_sparse_qp(scale, planted.generate_unbounded), "unbounded"
    ),
    "solve, infeasible dense, 10x each side": make_solve_case(
        lambda scale: planted.generate_infeasible(1, n=50 * scale).qp, "infeasible"
    ),
    "solve, unbounded dense, 10x each side": make_solve_case(
        lambda scale: planted.generate_unbounded(1, n=50 * scale).qp, "unbounded"
    ),
    "solve, LowRank": prepare_low_rank,
    "Solver, sparse MPC": prepare_mpc,
    "solve_batch": prepare_batch,
    "kkt_residuals": make_function_case(
        lambda qp, s: qpkit.kkt_residuals(qp, s.x, s.lam, s.mu, s.lam_lb, s.lam_ub)
    ),
    "dual, solve and recover": make_function_case(solve_through_dual),
    "cross_check": make_function_case(lambda qp, _: qpkit.cross_check(qp), build_small_qp),
    "conflict": make_function_case(qpkit.conflict, build_infeasible_qp),
    "conflict, chain": make_function_case(qpkit.conflict, lambda scale: build_infeasible_chain(500 * scale)),
    "least_violation": make_function_case(lambda qp, _: qpkit.least_violation(qp), build_infeasible_qp),
    "derivatives": make_function_case(lambda qp, solution: qpkit.derivatives(qp, solution, qp.g).A),
    "least_squares, tall": lambda scale: prepare_nnls(1000 * scale, 50),
    "least_squares, wide": lambda scale: prepare_nnls(50, 200 * scale),
    "interop.solve_qp": prepare_solve_qp,
    "interop.from_osqp, osqp_multipliers": prepare_from_osqp,
    "interop.CvxpySolver": prepare_cvxpy,
    "write_qps": make_function_case(lambda qp, _: qpkit.write_qps(qp, "written.qps")),
    "read_qps": prepare_read_qps,
    "read_mat": prepare_read_mat,
    "plot.problem": make_function_case(
        lambda qp, _: qpkit.plot.problem(qp, ax=Figure().subplots()), build_polygon_qp
    ),
    "qpkit solve": make_command_case("solve problem.qps --json"),
    "qpkit check": make_command_case("check problem.qps", build_small_qp),
    "qpkit dual": make_command_case("dual problem.qps dual.qps"),
}
