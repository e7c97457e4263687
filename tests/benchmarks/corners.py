"""Every public function, method and command, on a typical input and on one ten times as large."""

import contextlib
import sys
import tempfile
import warnings

from tests.benchmarks import corner_qps, corner_svms
from tests.benchmarks.report import (
    format_duration,
    measure_time,
    print_heading,
    print_row,
    print_summary,
    select_names,
)

CASES = {**corner_qps.CASES, **corner_svms.CASES}


def time_case(case, scale):
    """Return our time and the peer's, which is None if the case has no peer."""
    our_call, peer_call = case(scale)
    our_call()  # loads the compiled code
    return [call and measure_time(call, budget=0.05)[1] for call in (our_call, peer_call)]


def main(filters=()):
    print_heading(
        "Corners", "Call", "typical", "ten times", "growth", "peer's time / ours, typical", "ten times"
    )
    ratios = {}
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in select_names(CASES, filters):
            (base_seconds, base_peer_seconds), (large_seconds, large_peer_seconds) = (
                time_case(CASES[name], scale) for scale in (1, 10)
            )
            case_ratios = {}
            if base_peer_seconds:
                case_ratios = {
                    name: base_peer_seconds / base_seconds,
                    f"{name}, ten times": large_peer_seconds / large_seconds,
                }
            ratios |= case_ratios
            cells = [f"{ratio:.2f}x" for ratio in case_ratios.values()] or ["", ""]
            print_row(
                name,
                format_duration(base_seconds),
                format_duration(large_seconds),
                f"{large_seconds / base_seconds:.1f}x",
                *cells,
            )
    print_summary("Against PIQP, OSQP, Clarabel, HiGHS, SciPy and scikit-learn", ratios)


if __name__ == "__main__":
    main(sys.argv[1:])
