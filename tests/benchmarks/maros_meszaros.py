"""The Maros-Meszaros problems, compared with PIQP and Clarabel.

    python -m tests.benchmarks.maros_meszaros [--backend NAME] [--cap SECONDS] [filter...]

A problem is solved when the residuals and the gap, recomputed here, are within the absolute tolerance. Times
include set-up and solve at 1e-6. Peers run in a child process, which is terminated after `--cap` seconds. A
peer that times out counts as having solved the problem at both tolerances, in that time.
"""

import argparse
import multiprocessing
from typing import NamedTuple

import numpy as np
from scipy import sparse

import qpkit
from tests.benchmarks import report
from tests.support.maros_meszaros import (
    DIRECTORY,
    compute_kkt_error,
    load_problem,
    load_published_objectives,
    make_infeasible,
    make_unbounded,
    matches_objective,
)

TOLERANCES = 1e-6, 1e-9
TIMED_TOLERANCE = TOLERANCES[0]
SLOW_SECONDS = 0.01


class Result(NamedTuple):
    solved: bool
    seconds: float
    solved_with_precise_gap: bool


def prepare_qpkit(problem, backend, tol):
    """Return a function to time, and one that extracts x and the multipliers from its result."""
    return (
        lambda: qpkit.solve(qpkit.QP(**problem), backend, tol=tol),
        lambda solution: (solution.x, solution.lam, solution.mu, solution.lam_lb, solution.lam_ub),
    )


def prepare_piqp(problem, tol):
    import piqp

    A, b = sparse.csr_array(problem["A"]), problem["b"]
    # A range is two adjacent rows of A, and one row for PIQP.
    upper_rows = np.flatnonzero(abs(A[1:] + A[:-1]).sum(axis=1) == 0) + 1 if len(b) > 1 else np.empty(0, int)
    upper_rows = upper_rows[np.diff(upper_rows, prepend=-1) > 1]
    kept = np.setdiff1d(np.arange(len(b)), upper_rows)
    b_upper = np.full(len(b), np.inf)
    b_upper[upper_rows - 1] = -b[upper_rows]
    G, C, rows = (sparse.csc_matrix(matrix) for matrix in (problem["G"], problem["C"], A[kept]))
    data = G, problem["g"], C, problem["d"], rows, b[kept], b_upper[kept], problem["lb"], problem["ub"]

    def solve():
        solver = piqp.SparseSolver()
        solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = tol
        solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 0
        solver.setup(*data)
        solver.solve()
        return solver

    def extract_point(solver):
        result = solver.result
        lam, lam_upper = np.zeros((2, len(b)))
        lam[kept], lam_upper[kept] = result.z_l, result.z_u
        lam[upper_rows] = lam_upper[upper_rows - 1]
        return result.x, lam, -result.y, result.z_bl, result.z_bu

    return solve, extract_point


def prepare_clarabel(problem, tol):
    import clarabel

    n, inequality_count, equality_count = (len(problem[key]) for key in ("g", "b", "d"))
    rhs = np.concatenate((problem["d"], problem["b"], problem["lb"], -problem["ub"]))
    finite = np.isfinite(rhs)
    identity = sparse.eye_array(n)
    rows = sparse.vstack((problem["C"], problem["A"], identity, -identity), format="csr")[finite]
    cones = [clarabel.ZeroConeT(equality_count), clarabel.NonnegativeConeT(rows.shape[0] - equality_count)]
    G = sparse.csc_matrix(sparse.triu(problem["G"]))
    data = G, problem["g"], sparse.csc_matrix(-rows), -rhs[finite], cones
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_feas = tol
    settings.tol_gap_rel = 0

    def extract_point(result):
        multipliers = np.zeros(len(rhs))
        multipliers[finite] = result.z
        mu, lam, lam_lb, lam_ub = np.split(multipliers, np.cumsum([equality_count, inequality_count, n]))
        return np.array(result.x), lam, mu, lam_lb, lam_ub

    return lambda: clarabel.DefaultSolver(*data, settings).solve(), extract_point


PEERS = {"PIQP": prepare_piqp, "Clarabel": prepare_clarabel}


def measure_solver(problem, solver, tol):
    """Time `solver`, the result of a `prepare_` function, and check its point against `tol`."""
    solve, extract_point = solver
    result, seconds = report.measure_time(solve, budget=0.05 if tol == TIMED_TOLERANCE else 0)
    point = extract_point(result)
    solved, solved_with_precise_gap = (
        point[0] is not None and bool(compute_kkt_error(problem, *point, gap_dtype) <= tol)
        for gap_dtype in (np.float64, np.longdouble)
    )
    return Result(solved, seconds, solved_with_precise_gap)


def _measure_peer(peer, problem, tol):
    return measure_solver(problem, PEERS[peer](problem, tol), tol)


class PeerRunner:
    """Runs peers in one child process, which is replaced after a timeout."""

    def __init__(self, timeout):
        self.timeout = timeout
        self.timed_out = []
        self._pool = None

    def measure_peer(self, peer, name, problem):
        """Return the `Result` for each tolerance."""
        results = dict.fromkeys(TOLERANCES, Result(True, self.timeout, True))
        for tol in TOLERANCES:
            if self._pool is None:
                self._pool = multiprocessing.get_context("spawn").Pool(1)
                self._pool.apply(_measure_peer, (peer, load_problem("HS21"), 1.0))  # imports are not timed
            try:
                results[tol] = self._pool.apply_async(_measure_peer, (peer, problem, tol)).get(self.timeout)
            except multiprocessing.TimeoutError:
                self.close()
                self.timed_out.append(f"{peer} on {name} at {tol:g}")
                break
        return results

    def close(self):
        if self._pool is not None:
            self._pool.terminate()
        self._pool = None


def print_totals(results, matched_count):
    """Summarise `results[solver][name][tol]`."""
    report.print_heading(f"All {len(results['ours'])}", "", *results)
    report.print_row("optimal by default, with the published objective", "", "", matched_count)
    for tol in TOLERANCES:
        columns = [[by_tolerance[tol] for by_tolerance in by_name.values()] for by_name in results.values()]
        report.print_row(
            f"solved at {tol:g}", *(sum(result.solved for result in column) for column in columns)
        )
        precise_counts = (sum(result.solved_with_precise_gap for result in column) for column in columns)
        report.print_row("... with the gap summed in extended precision", *precise_counts)

    timed = {
        solver: {name: by_tolerance[TIMED_TOLERANCE] for name, by_tolerance in by_name.items()}
        for solver, by_name in results.items()
    }
    totals = {solver: sum(result.seconds for result in by_name.values()) for solver, by_name in timed.items()}
    report.print_row("total time", *map(report.format_duration, totals.values()))
    slow_speedups, fast_speedups = {}, {}
    for name, ours in timed["ours"].items():
        peer_seconds = [timed[peer][name].seconds for peer in PEERS if timed[peer][name].solved]
        if ours.solved and peer_seconds:
            speedups = slow_speedups if min(peer_seconds) >= SLOW_SECONDS else fast_speedups
            speedups[name] = min(peer_seconds) / ours.seconds
    report.print_summary("Faster peer takes 10 ms or more", slow_speedups)
    report.print_summary("The rest", fast_speedups)
    peer_total = sum(min(timed[peer][name].seconds for peer in PEERS) for name in timed["ours"])
    fraction = totals["ours"] / peer_total
    print(
        f"\nOur total time is {fraction:.0%} of "
        f"{report.format_duration(peer_total)}, the faster peer's on each."
    )
    for tol in TOLERANCES:
        unsolved = [name for name, by_tolerance in results["ours"].items() if not by_tolerance[tol].solved]
        print(f"\nUnsolved at {tol:g}:", ", ".join(unsolved) or "none")


def print_variants(names, backend):
    report.print_heading("Infeasible and unbounded variants", "expected", "certified", "undecided", "wrong")
    for expected, make_variant in (("infeasible", make_infeasible), ("unbounded", make_unbounded)):
        statuses = {
            name: qpkit.solve(qpkit.QP(**make_variant(load_problem(name))), backend, time_limit=10).status
            for name in names
        }
        undecided = [name for name, status in statuses.items() if not status.settled]
        wrong = [name for name, status in statuses.items() if status.settled and status != expected]
        certified_count = len(names) - len(undecided) - len(wrong)
        report.print_row(expected, certified_count, ", ".join(undecided) or 0, ", ".join(wrong) or 0)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("filters", nargs="*")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--cap", type=float, default=12.0, help="timeout in seconds for one solve by a peer")
    options = parser.parse_args(arguments)
    objectives = load_published_objectives()
    names = report.select_names(sorted(objectives), options.filters)
    names = [name for name in names if (DIRECTORY / f"{name}.mat").exists()]
    runner = PeerRunner(options.cap)
    results = {solver: {} for solver in (*PEERS, "ours")}
    matched_count = 0
    report.print_heading("Maros-Meszaros at 1e-6; * is unsolved", "problem", *results, "by default")
    for name in names:
        problem = load_problem(name)
        solution = qpkit.solve(qpkit.QP(**problem), options.backend)  # also compiles, before any timing
        is_match = matches_objective(solution, objectives[name])
        matched_count += is_match
        for peer in PEERS:
            results[peer][name] = runner.measure_peer(peer, name, problem)
        results["ours"][name] = {
            tol: measure_solver(problem, prepare_qpkit(problem, options.backend, tol), tol)
            for tol in TOLERANCES
        }
        timed = (by_name[name][TIMED_TOLERANCE] for by_name in results.values())
        cells = (report.format_duration(result.seconds) + ("" if result.solved else "*") for result in timed)
        report.print_row(name, *cells, "optimal" if is_match else f"{solution.status}: {solution.objective}")
    runner.close()
    print_totals(results, matched_count)
    print(f"\nTimed out at {options.cap:g} s:", "; ".join(runner.timed_out) or "none")
    print_variants(names, options.backend)


if __name__ == "__main__":
    main()
