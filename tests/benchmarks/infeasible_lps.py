"""Netlib's infeasible LPs: `auto` against the faster of PIQP and Clarabel that reports infeasibility.

    python -m tests.benchmarks.infeasible_lps [filter...]

Our certificates are checked again here, outside the timing. Those of the peers are not checked.
"""

import sys

from scipy import sparse

import qpkit
from tests.benchmarks import report
from tests.benchmarks.peers import prepare_clarabel, prepare_piqp
from tests.support.certificates import assert_farkas_certificate
from tests.support.data import DATA

_PEERS = {"PIQP": prepare_piqp, "Clarabel": prepare_clarabel}
_MAX_PEER_SECONDS = 5.0


def load_problem(path):
    """Return the arguments of `QP`."""
    qp = qpkit.read_qps(path)
    matrices = {key: sparse.csc_matrix(getattr(qp, key)) for key in "GAC"}
    vectors = {key: getattr(qp, key).copy() for key in ("g", "b", "d", "lb", "ub")}
    return matrices | vectors | ({"b_upper": qp.b_upper.copy()} if qp.is_two_sided else {})


def main(filters=None):
    paths = {path.name.partition(".")[0]: path for path in sorted((DATA / "lp" / "infeasible").iterdir())}
    report.print_heading(
        "Infeasible LPs; * did not report infeasibility", "problem", *_PEERS, "ours", "ratio"
    )
    ratios, failures = {}, []
    for name in report.select_names(paths, sys.argv[1:] if filters is None else filters):
        problem = load_problem(paths[name])
        qp = qpkit.QP(**problem)
        solution = qpkit.solve(qp)  # also loads compiled code
        seconds = report.measure_time(lambda problem=problem: qpkit.solve(qpkit.QP(**problem)))[1]
        results = [report.measure_time(prepare(problem, _MAX_PEER_SECONDS)) for prepare in _PEERS.values()]
        times = [(status == "infeasible", elapsed) for (status, _), elapsed in results]
        if solution.status == "infeasible":
            assert_farkas_certificate(qp, solution.certificate)
            if peer_seconds := [elapsed for is_infeasible, elapsed in times if is_infeasible]:
                ratios[name] = min(peer_seconds) / seconds
        else:
            failures.append(name)
        times.append((solution.status == "infeasible", seconds))
        cells = (
            report.format_duration(elapsed) + ("" if is_infeasible else "*")
            for is_infeasible, elapsed in times
        )
        report.print_row(name, *cells, f"{ratios[name]:.2f}x" if name in ratios else "-")
    report.print_summary("Infeasible LPs", ratios)
    print("\nWithout a certificate:", ", ".join(failures) or "none")


if __name__ == "__main__":
    main()
