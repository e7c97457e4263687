"""Tokeniser for free and fixed MPS format: splits lines into section headers and data records."""

import decimal
import re
from collections.abc import Callable, Iterable, Iterator

from qpkit.io.files import FormatError, PathLike

INFINITY = 1e20
"""By the format's convention, a bound or right-hand side of this magnitude is infinite."""

ALL_FINITE_COMMENT = "* Large numbers in this file are finite; infinity is written inf."
"""As the first line of a file, disables that convention. Stored files contain this exact text."""

RANGE_CONTEXT = decimal.Context(prec=25, traps=[])
"""The arithmetic of a range with more digits than a float64. It restores any pair of row bounds exactly."""

type Splitter = Callable[[str], list[str]]

_HEADERS_WITH_ARGUMENT = {"OBJSENSE", "OBJSENS", "OBJNAME", "QSECTION", "QCMATRIX"}
_FIXED_FIELDS = re.compile(r" (..) (.{8})  (.{8})  (.{12})   (.{8})  (.{12}) {11}")
_FIXED_WIDTH = 72  # later columns contain the card's sequence number
_FIXED_COMMENT = re.compile(r"(.{14}|.{39})\$")  # a $ at the start of field 3 or field 5


class FixedFormatError(Exception):
    """A line does not match the columns of fixed format."""


def select_free_format_splitter(data: bytes) -> Splitter:
    """Return a function that splits the lines of `data` at whitespace. A separate $ starts a comment."""
    return (lambda line: line.partition(" $ ")[0].split()) if b"$" in data else str.split


def split_fixed_format(line: str) -> list[str]:
    """Return the non-empty fields of a fixed-format line, in which names may contain spaces."""
    if not line.startswith(" ") or len(line.split()) <= 1:
        return line.split()
    if comment := _FIXED_COMMENT.match(line):
        line = comment[1]
    if not (match := _FIXED_FIELDS.match(line.rstrip().ljust(_FIXED_WIDTH))):
        raise FixedFormatError
    return [field for field in map(str.strip, match.groups()) if field]


class RecordReader:
    """A cursor over a file. Iteration yields the current section's records and stops at the next `header`."""

    def __init__(self, path: PathLike, lines: Iterable[str], split_line: Splitter) -> None:
        self.path = path
        self.line_number = 0
        self.header: list[str] = []
        self._numbered_lines = enumerate(lines, 1)
        self._split_line = split_line

    def __iter__(self) -> Iterator[list[str]]:
        split_line = self._split_line
        self.header = []
        for line_number, line in self._numbered_lines:
            self.line_number = line_number
            if line[0] == "*":
                continue
            fields = split_line(line)
            if not fields or fields[0] == "*":
                continue
            if len(fields) < 3 and (len(fields) == 1 or fields[0].upper() in _HEADERS_WITH_ARGUMENT):
                self.header = fields
                return
            yield fields

    def build_error(self, cause: str, line_number: int | None = None) -> FormatError:
        """Return the error for `line_number`, by default the current line."""
        return FormatError(self.path, line_number or self.line_number, cause)
