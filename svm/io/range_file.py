"""The range files of LIBSVM's svm-scale, which record how a training set was scaled."""

from collections.abc import Iterator
from typing import NamedTuple

from qpkit.io import FormatError, quote_text, read_text
from qpkit.io.files import PathLike
from svm.io.data_file import INT32_LIMIT
from svm.io.model_file import parse_floats

type Interval = tuple[float, float]


class Scaling(NamedTuple):
    """Affine maps from each feature's range to `limits`, and optionally from `y_range` to `y_limits`."""

    limits: Interval
    feature_ranges: dict[int, Interval]
    y_limits: Interval | None = None
    y_range: Interval | None = None


def format_scaling(scaling: Scaling) -> Iterator[str]:
    """Yield the lines of the range file. Every number round-trips exactly."""
    interval_format = "%.17g %.17g\n"
    if scaling.y_limits and scaling.y_range:
        yield "y\n" + interval_format % scaling.y_limits + interval_format % scaling.y_range
    yield "x\n" + interval_format % scaling.limits
    yield from (f"{j} {interval_format % interval}" for j, interval in scaling.feature_ranges.items())


def parse_range_file(path: PathLike) -> Scaling:
    """Return the scaling in a file. Raise FormatError, with the line and the cause, if it is malformed."""
    lines = [
        (number, line.split()) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()
    ]

    def parse_record(position: int, expected: str, field_count: int = 2) -> list[float]:
        if position >= len(lines):
            raise FormatError(path, None, f"the file ends before {expected}, so it may be truncated")
        line_number, tokens = lines[position]
        if len(tokens) != field_count or (field_count == 1 and tokens != ["x"]):
            raise FormatError(path, line_number, f"expected {expected}, found {quote_text(' '.join(tokens))}")
        if field_count == 1:
            return []
        values = parse_floats(path, line_number, tokens)
        if values[-2] > values[-1]:
            raise FormatError(
                path, line_number, f"the lower value {tokens[-2]} exceeds the upper, {tokens[-1]}"
            )
        return values

    def parse_interval(position: int, expected: str) -> Interval:
        lower, upper = parse_record(position, expected)
        return lower, upper

    y_limits = y_range = None
    if has_y := bool(lines) and lines[0][1] == ["y"]:
        y_limits = parse_interval(1, "the lower and upper limits of y")
        y_range = parse_interval(2, "the minimum and maximum of y")
    start = 3 if has_y else 0
    parse_record(start, "the line x of a range file", 1)
    limits = parse_interval(start + 1, "the lower and upper limits of x")
    feature_ranges = {}
    for position in range(start + 2, len(lines)):
        index, minimum, maximum = parse_record(position, "an index, a minimum and a maximum", 3)
        if not (index.is_integer() and 0 <= index < INT32_LIMIT) or index in feature_ranges:
            raise FormatError(path, lines[position][0], f"index {index:g} is invalid or given twice")
        feature_ranges[int(index)] = minimum, maximum
    return Scaling(limits, dict(sorted(feature_ranges.items())), y_limits, y_range)
