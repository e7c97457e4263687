"""Application families at three sizes: `auto` against the fastest of PIQP, Clarabel, DAQP and OSQP.

    python -m tests.benchmarks.applications [filter...]

Both sides use their defaults, except that OSQP runs at equal accuracy. Times include set-up. A peer counts
if it reports a solution that is feasible and reaches the best objective to 1e-5. The held-out families were
written after the solver had been tuned on the others.
"""

import sys

import numpy as np

import qpkit
from tests.benchmarks import report
from tests.benchmarks.peers import PEERS
from tests.support.applications import FAMILIES, HELD_OUT_FAMILIES, get_family_name
from tests.support.applications.model import compute_objective, compute_violation

_OBJECTIVE_TOLERANCE = 1e-5
_MIN_OBJECTIVE = 1e-3  # the tolerance is absolute for a smaller objective
_MAX_VIOLATION = 1e-6
_REPEAT_SECONDS = 0.05
_MAX_PEER_SECONDS = 5.0


def is_as_good(objective, best_objective):
    return objective - best_objective <= _OBJECTIVE_TOLERANCE * max(abs(best_objective), _MIN_OBJECTIVE)


def measure_peers(problem, our_objective):
    """Return the time of each peer that reaches `our_objective`, and the lowest objective of any peer."""
    seconds = {}
    min_objective = np.inf
    for name, prepare in PEERS.items():
        # A peer that is slower than the fastest so far cannot change the ratio.
        solve = prepare(problem, min([_MAX_PEER_SECONDS, *(2 * value for value in seconds.values())]))
        if solve is None:
            continue
        (status, x), elapsed = report.measure_time(solve, _REPEAT_SECONDS)
        if status == "optimal" and compute_violation(problem, x := np.array(x)) <= _MAX_VIOLATION:
            objective = compute_objective(problem, x)
            min_objective = min(min_objective, objective)
            if is_as_good(objective, our_objective):
                seconds[name] = elapsed
    return seconds, min_objective


def print_group(title, families, filters):
    names = {get_family_name(builder): builder for builder in families}
    report.print_heading(title, "family", "size", "variables", "status", "ours", "fastest peer", "ratio")
    ratios, failures, lower_objectives = {}, [], []
    for name in report.select_names(names, filters):
        for size in families[names[name]]:
            problem = names[name](size)
            label = f"{name} {size}"

            def solve(problem=problem):
                return qpkit.solve(qpkit.QP(**problem))

            solve()  # loads compiled code
            solution, seconds = report.measure_time(solve, _REPEAT_SECONDS)
            is_optimal = solution.status == "optimal"
            peer_seconds, min_objective = measure_peers(problem, solution.objective if is_optimal else np.inf)
            if not is_optimal:
                failures.append(label)
            elif min_objective < np.inf and not is_as_good(solution.objective, min_objective):
                lower_objectives.append(label)
            cells = "none solved it", "-"
            if peer_seconds and is_optimal:
                peer = min(peer_seconds, key=peer_seconds.get)
                ratios[label] = peer_seconds[peer] / seconds
                cells = f"{peer} {report.format_duration(peer_seconds[peer])}", f"{ratios[label]:.2f}x"
            report.print_row(
                name, size, len(problem["g"]), solution.status, report.format_duration(seconds), *cells
            )
    report.print_summary(title, ratios)
    print("\nNot optimal:", ", ".join(failures) or "none")
    print(
        f"\nA peer has a lower objective, with violations up to {_MAX_VIOLATION:g}:",
        ", ".join(lower_objectives) or "none",
    )


def main(filters=None):
    filters = sys.argv[1:] if filters is None else filters
    print_group("Applications", FAMILIES, filters)
    print_group("Held-out applications", HELD_OUT_FAMILIES, filters)


if __name__ == "__main__":
    main()
