"""Backend selection: `auto` against the fastest backend on the Maros-Meszaros set. See also dense_qp."""

import sys

import qpkit
from tests.benchmarks.report import (
    format_duration,
    measure_time,
    print_heading,
    print_row,
    print_summary,
    select_names,
)
from tests.support.maros_meszaros import DIRECTORY, load_problem

MAX_ACTIVE_SET_VARIABLES = 400  # active_set is much slower on every larger problem of the set


def time_backend(arguments, backend):
    solution, seconds = measure_time(lambda: qpkit.solve(qpkit.QP(**arguments), backend), budget=0.05)
    return seconds if solution.status == "optimal" else float("inf")


def main(filters=()):
    ratios = {}
    print_heading("Where auto takes over 1.5 times as long", "problem", "best backend", "its time", "auto")
    for name in select_names(sorted(file.stem for file in DIRECTORY.glob("*.mat")), filters):
        arguments = load_problem(name)
        backends = ["interior_point", "active_set"][: 1 + (len(arguments["g"]) <= MAX_ACTIVE_SET_VARIABLES)]
        if not ratios:
            qpkit.solve(qpkit.QP(**arguments))  # loads the compiled code
        times = {backend: time_backend(arguments, backend) for backend in backends}
        best_backend = min(times, key=times.get)
        auto_seconds = time_backend(arguments, "auto")
        ratios[name] = times[best_backend] / auto_seconds
        if auto_seconds > 1.5 * times[best_backend]:
            print_row(name, best_backend, format_duration(times[best_backend]), format_duration(auto_seconds))
    print_summary("our best backend's time over auto's", ratios)


if __name__ == "__main__":
    main(sys.argv[1:])
