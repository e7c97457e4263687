"""The values of LIBSVM's options: their types, defaults, and the models that use each."""

import argparse
import math
from collections.abc import Callable
from typing import Any, NamedTuple

_MAX_GRID_STEPS = 1000  # far more than can be cross-validated; it rejects a mistyped step at once
_MAX_EXPONENT = 1000  # powers of 2 up to this exponent are finite and non-zero


def _make_parser[T](
    convert: Callable[[str], T], expected: str, is_valid: Callable[[T], bool]
) -> Callable[[str], T]:
    """Return an argparse type function, whose error message says that the value must be `expected`."""

    def parse_value(text: str) -> T:
        try:
            if is_valid(value := convert(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be {expected}, not {text!r}")

    return parse_value


def _convert_integer(text: str) -> int:
    """Convert an integer, which scripts often format as a float: 3.0."""
    if not (value := float(text)).is_integer():
        raise ValueError(text)
    return int(value)


def expand_range(begin: float, end: float, step: float) -> list[float]:
    """Return the values from `begin` to `end` inclusive. They accumulate `step`, so they equal grid.py's."""
    values: list[float] = []
    while (end - begin) * step >= 0:
        if len(values) == _MAX_GRID_STEPS:
            raise ValueError("too many steps")
        values.append(begin)
        begin += step
    return values


def _convert_exponents(text: str) -> list[Any]:
    if text == "null":
        return [None]
    begin, end, step = map(float, text.split(","))
    return expand_range(begin, end, step) if max(abs(begin), abs(end)) <= _MAX_EXPONENT else []


parse_finite = _make_parser(float, "a finite number", math.isfinite)
parse_boolean = _make_parser(_convert_integer, "0 or 1", lambda value: value in (0, 1))
parse_fold_count = _make_parser(_convert_integer, "an integer of at least 2", lambda value: value >= 2)
parse_exponents = _make_parser(
    _convert_exponents, f"null, or begin,end,step for 1 to {_MAX_GRID_STEPS} exponents of 2", bool
)
parse_interval = _make_parser(
    lambda text: tuple(map(float, text.split())),
    "a lower and a larger upper limit",
    lambda limits: len(limits) == 2 and -math.inf < limits[0] < limits[1] < math.inf,
)
_parse_positive = _make_parser(float, "a positive number", lambda value: 0 < value < math.inf)
_parse_non_negative = _make_parser(float, "a non-negative number", lambda value: 0 <= value < math.inf)
_parse_cost = _make_parser(float, "a positive number or inf", lambda value: value > 0)
_parse_fraction = _make_parser(float, "in the interval (0, 1]", lambda value: 0 < value <= 1)
_parse_degree = _make_parser(_convert_integer, "a non-negative integer", lambda value: value >= 0)
_parse_type = _make_parser(_convert_integer, "one of 0 to 4", lambda value: 0 <= value <= 4)
_parse_label = _make_parser(
    _convert_integer, "followed directly by an integer label, as in -w1 5", lambda _: True
)


class TrainOption(NamedTuple):
    """An option of svm-train. Its value is ignored unless -s is in `svm_types` and -t in `kernel_types`."""

    flag: str
    name: str
    parse_value: Callable[[str], Any]
    default: float
    summary: str
    svm_types: tuple[int, ...] = ()  # empty means all
    kernel_types: tuple[int, ...] = ()


TRAIN_OPTIONS = (
    TrainOption("-s", "svm_type", _parse_type, 0, "0 C-SVC, 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR"),
    TrainOption(
        "-t", "kernel_type", _parse_type, 2, "0 linear, 1 polynomial, 2 RBF, 3 sigmoid, 4 precomputed"
    ),
    TrainOption("-d", "degree", _parse_degree, 3, "degree of the polynomial kernel", kernel_types=(1,)),
    TrainOption(
        "-g",
        "gamma",
        _parse_non_negative,
        0.0,
        "gamma of the kernel; 0 means 1 / number of features",
        kernel_types=(1, 2, 3),
    ),
    TrainOption(
        "-r", "coef0", parse_finite, 0.0, "coef0 of the polynomial and sigmoid kernels", kernel_types=(1, 3)
    ),
    TrainOption(
        "-c", "C", _parse_cost, 1.0, "C of C-SVC, epsilon-SVR and nu-SVR; inf is the hard margin", (0, 3, 4)
    ),
    TrainOption("-n", "nu", _parse_fraction, 0.5, "nu of nu-SVC, one-class and nu-SVR", (1, 2, 4)),
    TrainOption(
        "-p", "epsilon", _parse_non_negative, 0.1, "epsilon in the loss function of epsilon-SVR", (3,)
    ),
    TrainOption("-m", "cache_size", _parse_positive, 100.0, "size of the kernel cache in megabytes"),
    TrainOption("-e", "tol", _parse_positive, 0.001, "stopping tolerance"),
    TrainOption("-h", "shrinking", parse_boolean, 1, "0 or 1; it does not change the model"),
    TrainOption("-b", "probability", parse_boolean, 0, "1 also fits probability estimates"),
)


def _parse_class_weight(text: str) -> tuple[int, float]:
    label, _, weight = text.partition(" ")
    return _parse_label(label), _parse_non_negative(weight)


def _convert_option(flag: str, parse_value: Callable[[str], Any], text: str) -> Any:
    try:
        return parse_value(text)
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"argument {flag}: {error}") from None


def convert_train_options(options: argparse.Namespace) -> None:
    """Replace the text of each training option by its value, or by its default if the model ignores it."""
    for flag, name, parse_value, default, _, svm_types, kernel_types in TRAIN_OPTIONS:
        text = getattr(options, name)
        is_ignored = (svm_types and options.svm_type not in svm_types) or (
            kernel_types and options.kernel_type not in kernel_types
        )
        setattr(
            options, name, default if text is None or is_ignored else _convert_option(flag, parse_value, text)
        )
    if options.svm_type == 0:
        options.class_weights = [
            _convert_option("-w", _parse_class_weight, text) for text in options.class_weights
        ]
