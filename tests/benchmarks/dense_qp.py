"""`qpkit.solve(qpkit.QP(...))` against the fastest dense peer that solves each problem to 1e-6."""

import math
import statistics
import sys

import numpy as np

import qpkit
from tests.benchmarks.report import (
    format_duration,
    measure_time,
    print_heading,
    print_row,
    print_summary,
    select_names,
    wait_for_idle_threads,
)
from tests.support.dense_problems import PEERS, TOLERANCE, generate_general, is_optimal, list_workloads

ROW_RANGE = 4  # wider than any slack of `generate_general`, so the problem stays feasible
MAX_PEER_SLOWDOWN = 4  # a peer this much slower than the fastest at n >= 500 is skipped at the next size


def time_call(call, n):
    if n > 100:
        wait_for_idle_threads()
    return measure_time(call, 0.3 if n > 100 else 0.03)


def time_peers(arguments, names):
    times = {}
    for name in names:
        call, unpack = PEERS[name](arguments)
        try:
            result, seconds = time_call(call, len(arguments["g"]))
        except ValueError:  # quadprog rejects a singular G
            continue
        if is_optimal(arguments, *unpack(result)):
            times[name] = seconds
    return times


def time_qpkit(arguments, backend):
    G, g, A, b, C, d, lb, ub = map(arguments.get, ("G", "g", "A", "b", "C", "d", "lb", "ub"))

    def call():
        return qpkit.solve(qpkit.QP(G, g, A, b, C, d, lb=lb, ub=ub), backend, tol=TOLERANCE, rtol=0)

    call()
    solution, seconds = time_call(call, len(g))
    return (
        seconds
        if solution.status == "optimal"
        and is_optimal(arguments, solution.x, solution.lam, solution.mu, solution.lam_lb - solution.lam_ub)
        else math.inf
    )


def print_two_sided_rows(filters):
    print_heading("Two-sided rows", "problem", "each row doubled", "with b_upper", "ratio")
    ratios = {}
    for name in select_names([f"two-sided-{n}" for n in (10, 20, 50, 100, 200, 500)], filters):
        n = int(name.rpartition("-")[2])
        arguments = generate_general(n)
        A, b = arguments["A"], arguments["b"]
        doubled = arguments | {"A": np.vstack((A, -A)), "b": np.append(b, -b - ROW_RANGE)}
        times = []
        for form in (doubled, arguments | {"b_upper": b + ROW_RANGE}):
            qpkit.solve(qpkit.QP(**form))  # loads the compiled code
            solution, seconds = time_call(lambda form=form: qpkit.solve(qpkit.QP(**form)), n)
            times.append(seconds if solution.status == "optimal" else math.inf)
        ratios[name] = times[0] / times[1]
        print_row(name, *map(format_duration, times), f"{ratios[name]:.2f}")
    print_summary("doubled rows over b_upper", ratios)


def main(filters=()):
    problems = list_workloads()
    small_ratios, large_ratios, selection_ratios = {}, {}, {}
    groups = {}
    remaining_peers = list(PEERS)
    print_heading("Dense QPs", "problem", "fastest peer", "its time", "qpkit", "ratio")
    for name in select_names(problems, filters):
        arguments = problems[name]()
        n = len(arguments["g"])
        peers = time_peers(arguments, remaining_peers if n > 500 else PEERS)
        fastest = min(peers, key=peers.get)
        our_seconds = time_qpkit(arguments, "auto")
        remaining_peers = [
            peer for peer in peers if n < 500 or peers[peer] < MAX_PEER_SLOWDOWN * peers[fastest]
        ]
        ratio = (small_ratios if n < 50 else large_ratios)[name] = max(peers[fastest] / our_seconds, 1e-3)
        selection_ratios[name] = (
            min(time_qpkit(arguments, backend) for backend in ("active_set", "interior_point")) / our_seconds
        )
        if "-" in name:
            print_row(
                name, fastest, format_duration(peers[fastest]), format_duration(our_seconds), f"{ratio:.2f}"
            )
        else:
            groups.setdefault(name.rstrip("0123456789"), []).append(
                (fastest, peers[fastest], our_seconds, ratio)
            )
    for name, results in groups.items():
        peers, *figures = zip(*results)
        peer, our_seconds, ratio = map(statistics.geometric_mean, figures)
        print_row(
            f"{name} ({len(results)})",
            statistics.mode(peers),
            format_duration(peer),
            format_duration(our_seconds),
            f"{ratio:.2f}",
        )
    print_summary("n of 50 or more", large_ratios)
    print_summary("n under 50", small_ratios)
    print_summary("our best backend's time over auto's", selection_ratios)
    print_two_sided_rows(filters)


if __name__ == "__main__":
    main(sys.argv[1:])
