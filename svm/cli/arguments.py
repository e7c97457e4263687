"""The argument parser of the `svm` command, whose options are those of LIBSVM."""

import argparse
import collections
import re
import sys
from collections.abc import Sequence
from typing import Any

from qpkit.cli import CommandParser, run_command
from svm.cli.options import (
    TRAIN_OPTIONS,
    convert_train_options,
    expand_range,
    parse_boolean,
    parse_exponents,
    parse_finite,
    parse_fold_count,
    parse_interval,
)

_EXIT_CODES_HELP = """\
exit codes:
  0    success
  1    error: a file could not be read or written, or the data is invalid for the options
  2    invalid usage
  3    the model was written, but training did not reach the tolerance
  130  interrupted"""


class _ValidatingParser(CommandParser):
    """A parser that passes the options to its default `validate`, for rules that involve several options."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        options, unknown_arguments = super().parse_known_args(args, namespace)
        if validate := self.get_default("validate"):
            try:
                validate(options)
            except argparse.ArgumentTypeError as error:
                self.error(str(error))
        return options, unknown_arguments


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments` (default: `sys.argv[1:]`), and return its exit code."""
    return run_command(_build_parser(), _join_option_values(sys.argv[1:] if arguments is None else arguments))


def _build_parser() -> CommandParser:
    description = "Train and apply support vector machines, with LIBSVM's files and options."
    parser = _ValidatingParser(prog="svm", description=description, epilog=_EXIT_CODES_HELP)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_command(name: str, summary: str, add_help: bool = True) -> CommandParser:
        subparser = subparsers.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_CODES_HELP, add_help=add_help
        )
        subparser.set_defaults(handler=f"svm.cli.{name}:run_{name}")
        return subparser

    _add_train_options(add_command("train", "Train a model, as svm-train does.", add_help=False))
    _add_predict_options(add_command("predict", "Predict with a model, as svm-predict does."))
    _add_scale_options(add_command("scale", "Scale data to standard output, as svm-scale does."))
    _add_grid_options(
        add_command("grid", "Search for the best C and gamma, as grid.py does.", add_help=False)
    )
    add_command("warmup", "Compile all training and prediction code ahead of time.")
    return parser


def _join_option_values(arguments: Sequence[str]) -> list[str]:
    """Rewrite "-x value" as "-x=value", so that argparse accepts `-r -1e-3` and `-w-1 5` as LIBSVM does."""
    joined = []
    tokens = collections.deque(arguments)
    while tokens:
        token = tokens.popleft()
        if token == "-resume":  # its value is optional, and the last argument is the data
            token += f"={tokens.popleft()}" if len(tokens) > 1 and not tokens[0].startswith("-") else "="
        elif token == "-y" and len(tokens) > 1:
            token += f"={tokens.popleft()} {tokens.popleft()}"
        elif re.fullmatch(r"-[stdgrcnpmehbvlu]|-log2[cg]", token) and tokens:
            token += f"={tokens.popleft()}"
        elif re.fullmatch(r"-w.+", token) and tokens:
            token = f"-w={token[2:]} {tokens.popleft()}"
        joined.append("--help" if token == "-h" else token)  # with a value, -h is LIBSVM's shrinking option
    return joined


def _add_model_options(parser: CommandParser, excluded_flags: Sequence[str] = ()) -> None:
    parser.add_argument("data", metavar="DATA", help="training data in LIBSVM's format, compressed or not")
    for option in TRAIN_OPTIONS:
        help_text = f"{option.summary} (default {option.default:g})"
        parser.add_argument(
            option.flag,
            dest=option.name,
            help=argparse.SUPPRESS if option.flag in excluded_flags else help_text,
        )
    parser.add_argument(
        "-w",
        dest="class_weights",
        metavar="WEIGHT",
        action="append",
        default=[],
        help="written as -w1 5 or -w-1 5: multiplies C for the class with that label",
    )
    parser.add_argument("-q", dest="quiet", action="store_true", help="print no summary and no progress bar")
    parser.add_argument("--help", action="help", help="show this help")


def _add_train_options(parser: CommandParser) -> None:
    parser.usage = "%(prog)s [options] DATA [MODEL]"
    parser.set_defaults(validate=convert_train_options)
    _add_model_options(parser)
    parser.add_argument(
        "model", metavar="MODEL", nargs="?", help="output file (default: DATA's name + .model)"
    )
    parser.add_argument("-v", dest="fold_count", type=parse_fold_count, help="cross-validate; write no model")


def _validate_grid_options(options: argparse.Namespace) -> None:
    if options.C is not None or options.gamma is not None:
        raise argparse.ArgumentTypeError("use -log2c and -log2g instead of -c and -g")
    if options.log2c == options.log2g == [None]:
        raise argparse.ArgumentTypeError("-log2c and -log2g cannot both be null")
    convert_train_options(options)
    if options.svm_type > 2:
        raise argparse.ArgumentTypeError("the search maximises accuracy, so -s must be 0, 1 or 2")


def _add_grid_options(parser: CommandParser) -> None:
    parser.usage = "%(prog)s [options] DATA"
    parser.set_defaults(validate=_validate_grid_options)
    for flag, name, default in (("-log2c", "C", (-5, 15, 2)), ("-log2g", "gamma", (3, -15, -2))):
        parser.add_argument(
            flag,
            metavar="BEGIN,END,STEP",
            type=parse_exponents,
            default=expand_range(*default),
            help=f"exponents of 2 for {name}, or null to fix it (default {','.join(map(str, default))})",
        )
    parser.add_argument("-v", dest="fold_count", type=parse_fold_count, default=5, help="folds (default 5)")
    parser.add_argument(
        "-out", dest="output", metavar="OUT", help="result file, or null (default: DATA's name + .out)"
    )
    parser.add_argument(
        "-resume", metavar="[FILE]", help="reuse the results in FILE (default: DATA's name + .out)"
    )
    for flag in ("-svmtrain", "-gnuplot", "-png"):
        parser.add_argument(flag, metavar="PATH", help="ignored; accepted for compatibility with grid.py")
    _add_model_options(parser, excluded_flags=("-c", "-g"))


def _validate_scale_options(options: argparse.Namespace) -> None:
    if options.lower >= options.upper:
        raise argparse.ArgumentTypeError(
            f"-l must be below -u, but they are {options.lower:g} and {options.upper:g}"
        )


def _add_scale_options(parser: CommandParser) -> None:
    parser.set_defaults(validate=_validate_scale_options)
    parser.add_argument("data", metavar="DATA", help="data in LIBSVM's format, compressed or not")
    parser.add_argument("-l", dest="lower", type=parse_finite, default=-1.0, help="lower limit (default -1)")
    parser.add_argument("-u", dest="upper", type=parse_finite, default=1.0, help="upper limit (default 1)")
    parser.add_argument(
        "-y", dest="y_limits", metavar="LOWER UPPER", type=parse_interval, help="also scale the targets"
    )
    range_file = parser.add_mutually_exclusive_group()
    range_file.add_argument("-s", dest="save", metavar="FILE", help="save the ranges and limits to FILE")
    range_file.add_argument("-r", dest="restore", metavar="FILE", help="use the ranges and limits in FILE")


def _add_predict_options(parser: CommandParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="test data in LIBSVM's format; its labels give the score"
    )
    parser.add_argument("model", metavar="MODEL", help="a model file from svm train or from LIBSVM")
    parser.add_argument("output", metavar="OUT", help="output file, with one prediction per row")
    parser.add_argument("-b", dest="probability", type=parse_boolean, default=0, help="1 adds probabilities")
    parser.add_argument("-q", dest="quiet", action="store_true", help="do not print the score")
