"""`interior_point` at scale: a long control problem, a factor portfolio, and a flow LP with heavy fill.

python -m tests.benchmarks.large_qp [control] [portfolio] [flow]
"""

import multiprocessing
import resource
import sys

import numpy as np
from scipy import optimize, sparse

import qpkit
from tests.benchmarks import report
from tests.benchmarks.maros_meszaros import measure_solver, prepare_piqp
from tests.support.applications.engineering import build_network_flow
from tests.support.control_problem import build_control_problem


def generate_portfolio(n, factor_count, seed=0):
    """Return the factor loadings, specific variances and expected returns."""
    rng = np.random.default_rng(seed)
    return (
        rng.standard_normal((n, factor_count)) / factor_count**0.5,
        rng.uniform(0.1, 1, n),
        0.1 * rng.standard_normal(n),
    )


def _measure_control_solve(n):
    """Time one solve. Each runs in a new process, so that every size includes its page faults."""
    qpkit.solve(qpkit.QP(**build_control_problem(1000)), "interior_point")
    problem = build_control_problem(n)
    solution, seconds = report.measure_time(
        lambda: qpkit.solve(qpkit.QP(**problem), "interior_point"), budget=0
    )
    return solution.status, solution.iterations, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def print_control():
    report.print_heading(
        "Banded control", "variables", "status", "iterations", "time", "peak memory", "growth"
    )
    times = []
    for n in (100_000, 1_000_000):
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            runs = [pool.apply(_measure_control_solve, (n,)) for _ in range(3)]
        status, iterations, seconds, kilobytes = min(runs, key=lambda run: run[2])
        times.append(seconds)
        memory = f"{kilobytes * 1024e-9:.2f} GB"
        growth = f"{seconds / times[0]:.1f}x"
        report.print_row(n, status, iterations, report.format_duration(seconds), memory, growth)


def print_portfolio(n=20_000, factor_count=50, tol=1e-6):
    F, variances, returns = generate_portfolio(n, factor_count)
    lifted = {  # with the factor exposures as variables
        "G": sparse.diags_array(np.append(variances, np.ones(factor_count))),
        "g": np.append(-returns, np.zeros(factor_count)),
        "A": sparse.csr_array((0, n + factor_count)),
        "b": np.empty(0),
        "C": sparse.block_array([[np.ones((1, n)), None], [F.T, -sparse.eye_array(factor_count)]]),
        "d": np.append(1.0, np.zeros(factor_count)),
        "lb": np.append(np.zeros(n), np.full(factor_count, -np.inf)),
        "ub": np.full(n + factor_count, np.inf),
    }
    peer = measure_solver(lifted, prepare_piqp(lifted, tol), tol)
    report.print_heading(
        f"{n} assets on {factor_count} factors at {tol:g}", "solver", "solved", "time", "speed"
    )
    report.print_row("PIQP", peer.solved, report.format_duration(peer.seconds), "1x")
    for backend in ("interior_point", "auto"):

        def solve(backend=backend):
            qp = qpkit.QP(qpkit.LowRank(F, variances), -returns, C=np.ones((1, n)), d=1.0, lb=0.0)
            return qpkit.solve(qp, backend, tol=tol)

        solve()
        solution, seconds = report.measure_time(solve, budget=0.5)
        speedup = f"{peer.seconds / seconds:.1f}x"
        report.print_row(backend, solution.status == "optimal", report.format_duration(seconds), speedup)


def print_flow(node_count=10_000):
    problem = build_network_flow(node_count)
    bounds = np.column_stack((problem["lb"], problem["ub"]))
    report.print_heading(
        f"Minimum-cost flow, {len(problem['g'])} arcs", "solver", "status", "objective", "time"
    )
    result, seconds = report.measure_time(
        lambda: optimize.linprog(problem["g"], A_eq=problem["C"], b_eq=problem["d"], bounds=bounds), budget=0
    )
    status = "optimal" if result.success else result.message
    report.print_row("HiGHS", status, f"{result.fun:.4f}", report.format_duration(seconds))
    solution, seconds = report.measure_time(lambda: qpkit.solve(qpkit.QP(**problem)), budget=0)
    report.print_row("auto", solution.status, f"{solution.objective:.4f}", report.format_duration(seconds))


def main(filters=None):
    sections = {"control": print_control, "portfolio": print_portfolio, "flow": print_flow}
    for name in report.select_names(sections, sys.argv[1:] if filters is None else filters):
        sections[name]()


if __name__ == "__main__":
    main()
