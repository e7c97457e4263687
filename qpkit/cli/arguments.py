"""The argument parser of the `qpkit` command."""

import sys
from collections.abc import Sequence

from qpkit.backends import BACKENDS
from qpkit.cli.runner import CommandParser, prepare_process, run_command

_CHECK_TIME_LIMIT = 10.0  # seconds per backend, so that one unsuitable backend does not block the comparison

_EXIT_CODES_HELP = """\
exit codes:
  0    success: the problem has an optimum (solve), the backends agree (check)
  1    error: a file could not be read or written, or the problem was rejected
  2    invalid usage
  3    infeasible (solve)
  4    unbounded (solve)
  5    inconclusive: inaccurate, or stopped by a limit
  6    the backends disagree (check)
  130  interrupted"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments` (default: `sys.argv[1:]`), and return its exit code."""
    if arguments is None:
        prepare_process()
        arguments = sys.argv[1:]
    return run_command(_build_parser(), arguments)


def _build_parser() -> CommandParser:
    parser = CommandParser(
        prog="qpkit", description="Solve convex quadratic programs stored in files.", epilog=_EXIT_CODES_HELP
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_command(name: str, summary: str, module: str = "commands") -> CommandParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary, epilog=_EXIT_CODES_HELP)
        subparser.set_defaults(handler=f"qpkit.cli.{module}:run_{name}")
        return subparser

    solve = add_command("solve", "Solve a problem: print its status, objective and residuals, or a conflict.")
    check = add_command(
        "check", "Solve a problem on every backend that supports it, and compare the results."
    )
    dual = add_command("dual", "Write the dual of a problem as a QPS file.")
    add_command("warmup", "Compile all solver code ahead of time, for images and servers.", module="warmup")

    for subparser in (solve, check, dual):
        subparser.add_argument(
            "file", metavar="FILE", help="a QPS or MPS file, compressed or not, or a .mat file"
        )
    dual.add_argument("output", metavar="OUT", help="the output file; gzipped if its name ends in .gz")
    solve.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="write each variable's name and value to OUT, or the --json report if OUT ends in .json",
    )
    solve.add_argument("--json", action="store_true", help="print a JSON report, with x and the multipliers")
    solve.add_argument("--backend", choices=["auto", *BACKENDS], default="auto", help="default: auto")
    solve.add_argument("-v", "--verbose", action="store_true", help="log the iterations to standard error")
    check.add_argument(
        "--backend", choices=["auto", *BACKENDS], action="append", help="run only this backend; repeatable"
    )
    _add_termination_options(solve, time_limit=None)
    _add_termination_options(check, time_limit=_CHECK_TIME_LIMIT)
    return parser


def _add_termination_options(parser: CommandParser, time_limit: float | None) -> None:
    parser.add_argument("--tol", type=float, help="absolute tolerance on each residual (default: none)")
    parser.add_argument("--rtol", type=float, help="relative tolerance (default: 1e-8, or 0 with --tol)")
    parser.add_argument("--max-iter", type=int, metavar="N", help="iteration limit of each backend")
    help_text = f"time limit of each backend (default: {time_limit:g})" if time_limit else "total time limit"
    parser.add_argument("--time-limit", type=float, metavar="SECONDS", default=time_limit, help=help_text)
