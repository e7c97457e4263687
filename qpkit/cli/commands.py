"""The handlers of `qpkit solve`, `qpkit check` and `qpkit dual`. Each returns its exit code."""

import argparse
import contextlib
import sys
from typing import Any

import qpkit
from qpkit.cli.report import Report
from qpkit.cli.runner import check_output_path
from qpkit.io import open_output
from qpkit.io.qps_reader import ProblemWithSense, read_qps_with_sense

_EXIT_CODE_BY_STATUS = {"optimal": 0, "infeasible": 3, "unbounded": 4}
_EXIT_INCONCLUSIVE = 5
_EXIT_DISAGREEMENT = 6
_MAXIMISATION_NOTE = "The file maximises, so these values refer to the negative of its objective."


def _read_problem(path: str) -> ProblemWithSense:
    try:
        return (
            ProblemWithSense(qpkit.read_mat(path), False)
            if path.lower().endswith(".mat")
            else read_qps_with_sense(path)
        )
    except qpkit.NotConvexError as error:
        raise ValueError(f"{path}: {error}") from None


def _get_termination_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("tol", "rtol", "max_iter", "time_limit")}


def run_solve(options: argparse.Namespace) -> int:
    """Print the report, and write the solution to `options.output` if that is set."""
    qp, maximise = _read_problem(options.file)
    termination_options = _get_termination_options(options)
    with contextlib.ExitStack() as stack:
        if options.output:  # opened first, so that an invalid path fails before the solve
            check_output_path(options.output, options.file)
            stream = stack.enter_context(open_output(options.output))
        with contextlib.redirect_stdout(sys.stderr):
            solution = qpkit.solve(qp, options.backend, verbose=options.verbose, **termination_options)
        report = Report(qp, maximise, solution, options.time_limit)
        if options.output:
            is_json = options.output.lower().endswith((".json", ".json.gz"))
            print(report.format_json() if is_json else report.format_solution_file(), file=stream)
    print(report.format_json() if options.json else report.format_text())
    return _EXIT_CODE_BY_STATUS.get(solution.status, _EXIT_INCONCLUSIVE)


def run_check(options: argparse.Namespace) -> int:
    """Print a table of the backends' results."""
    qp, maximise = _read_problem(options.file)
    result = qpkit.cross_check(qp, options.backend, **_get_termination_options(options))
    print(f"{result}\n{_MAXIMISATION_NOTE}" if maximise else result)
    if result.agree:
        return 0
    return _EXIT_INCONCLUSIVE if result.best is None else _EXIT_DISAGREEMENT


def run_dual(options: argparse.Namespace) -> int:
    """Write the dual as a minimisation problem."""
    check_output_path(options.output, options.file)
    qp, maximise = _read_problem(options.file)
    qpkit.write_qps(qpkit.dual(qp).problem, options.output)
    sign = "" if maximise else "minus "
    print(f"Wrote {options.output}, whose minimum is {sign}the optimum of {options.file}.")
    return 0
