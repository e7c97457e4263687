"""Parser for the sections of the MPS format and its quadratic extension, QPS. Validates each record."""

import math
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpkit.io.files import FormatError, quote_text
from qpkit.io.qps_records import RANGE_CONTEXT, RecordReader

_IS_MAXIMISATION = {
    "MIN": False,
    "MINIMIZE": False,
    "MINIMISE": False,
    "MAX": True,
    "MAXIMIZE": True,
    "MAXIMISE": True,
}
_SECTION_ALIASES = {"OBJSENS": "OBJSENSE", "QUADS": "QUADOBJ", "HESSIAN": "QUADOBJ", "QUADRATIC": "QUADOBJ"}
_UNSUPPORTED_SECTIONS = {
    "SOS": "special ordered sets",
    "SETS": "special ordered sets",
    "INDICATORS": "indicator constraints",
    "CSECTION": "cone constraints",
    "GENCONS": "general constraints",
    "PWLOBJ": "piecewise linear objectives",
}
_DISCRETE_BOUND_TYPES = {
    "BV": "binary",
    "LI": "integer",
    "UI": "integer",
    "SC": "semi-continuous",
    "SI": "integer",
}
_INFINITE_BOUND_TYPES = {"FR": (-math.inf, math.inf), "MI": (-math.inf, None), "PL": (None, math.inf)}
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD]")

# A matrix is a buffer of these records in file order. Appending one is faster than appending to four arrays.
_ENTRY_DTYPE = np.dtype([("value", "f8"), ("row", "u4"), ("column", "u4"), ("line_number", "u4")])
_pack_entry = struct.Struct("=dIII").pack

type MatrixEntries = NDArray[Any]
"""A structured array with the fields value, row, column and line_number."""


def unpack_entries(buffer: bytearray) -> MatrixEntries:
    """Return a view of a parser's `linear_entries` or `quadratic_entries`."""
    return np.frombuffer(buffer, _ENTRY_DTYPE)


class QpsParser:
    """Parses `records` and stores their contents. Rows, including N rows, are indexed in file order."""

    def __init__(self, records: RecordReader, infinity: float) -> None:
        self.records = records
        self.infinity = infinity
        self.problem_name = ""
        self.maximise = False
        self.objective_name: str | None = None
        self.objective_row: int | None = None
        self.row_indices: dict[str, int] = {}
        self.column_indices: dict[str, int] = {}
        self.row_types: list[str] = []
        self.linear_entries = bytearray()
        self.quadratic_entries = bytearray()
        self.has_both_triangles = False
        self.rhs: dict[int, float] = {}
        self.ranges: dict[int, float] = {}
        self.long_ranges: dict[int, str] = {}  # the text of ranges that a float64 would round
        self.lower_bounds: dict[int, float] = {}
        self.upper_bounds: dict[int, float] = {}
        # Each maps a column to the line of a record that deserves a warning.
        self.replaced_bound_lines: dict[int, int] = {}
        self.negative_upper_lines: dict[int, int] = {}
        self.undeclared_column_lines: dict[int, int] = {}
        self._set_names: dict[str, str] = {}
        self._parsed_sections: set[str] = set()

    def parse_sections(self) -> None:
        """Parse the whole file, and raise FormatError at the first error."""
        section_parsers: dict[str, Callable[[list[str]], None]] = {
            "NAME": self._parse_name_records,
            "OBJSENSE": self._parse_objsense,
            "OBJNAME": self._parse_objname,
            "ROWS": self._parse_rows,
            "COLUMNS": self._parse_columns,
            "RHS": self._parse_rhs,
            "RANGES": self._parse_ranges,
            "BOUNDS": self._parse_bounds,
            "QUADOBJ": self._parse_quadobj,
            "QMATRIX": self._parse_qmatrix,
            "QSECTION": self._parse_qsection,
            "QCMATRIX": self._reject_qcmatrix,
        }
        self._parse_name_records([])
        while (keyword := self._read_section_keyword()) != "ENDATA":
            if keyword not in section_parsers:
                header = quote_text(self.records.header[0])
                raise self.records.build_error(f"{header} is neither a section name nor a complete record")
            section_parsers[keyword](self.records.header[1:])
        if not self.column_indices:
            raise self.records.build_error("the file has no variables: COLUMNS is missing or empty")
        self._reject_sections_after_endata(set(section_parsers))

    def _read_section_keyword(self) -> str:
        if not self.records.header:
            raise self.records.build_error("the file ends without ENDATA, so it may be truncated")
        keyword = self.records.header[0].upper()
        keyword = _SECTION_ALIASES.get(keyword, keyword)
        self._reject_unsupported_section(keyword)
        if keyword in self._parsed_sections and keyword != "QSECTION":
            raise self.records.build_error(f"a second {keyword} section")
        self._parsed_sections.add(keyword)
        return keyword

    def _reject_unsupported_section(self, keyword: str) -> None:
        if keyword in _UNSUPPORTED_SECTIONS:
            raise self.records.build_error(f"{_UNSUPPORTED_SECTIONS[keyword]} ({keyword}) are not supported")

    def _reject_sections_after_endata(self, sections: set[str]) -> None:
        """Allow free text after ENDATA, but no section, because its data would be ignored."""
        while self.records.header:
            for _ in self.records:
                pass
            if self.records.header and self.records.header[0].upper() in sections | {"ENDATA"}:
                raise self.records.build_error(f"{self.records.header[0]} comes after ENDATA")

    def _parse_name_records(self, _: list[str]) -> None:
        """Advance to the next header. Only a NAME record may occur before it."""
        for keyword, *name_parts in self.records:
            if keyword.upper() != "NAME":
                raise self.records.build_error(
                    f"expected a section such as NAME or ROWS, found {quote_text(keyword)}"
                )
            self.problem_name = " ".join(name_parts)

    def _read_header_argument(self, section: str, arguments: list[str]) -> str:
        """Return the section's single argument, from the header line or from the next line."""
        if not arguments and next(iter(self.records), None) is None:
            arguments = self.records.header
        if len(arguments) != 1:
            raise self.records.build_error(f"{section} takes exactly one argument")
        return arguments[0]

    def _parse_objsense(self, arguments: list[str]) -> None:
        sense = self._read_header_argument("OBJSENSE", arguments)
        if sense.upper() not in _IS_MAXIMISATION:
            raise self.records.build_error(f"OBJSENSE must be MIN or MAX, not {quote_text(sense)}")
        self.maximise = _IS_MAXIMISATION[sense.upper()]
        self._parse_name_records([])

    def _parse_objname(self, arguments: list[str]) -> None:
        if "ROWS" in self._parsed_sections:
            raise self.records.build_error("OBJNAME must come before ROWS")
        self.objective_name = self._read_header_argument("OBJNAME", arguments)
        self._parse_name_records([])

    def _parse_rows(self, _: list[str]) -> None:
        for fields in self.records:
            if len(fields) != 2:
                raise self._build_field_count_error("ROWS", "a type and a name", fields)
            row_type = fields[0].upper()
            name = fields[1]
            if row_type not in ("N", "G", "L", "E"):
                raise self.records.build_error(f"row type {quote_text(fields[0])} must be N, G, L or E")
            if name in self.row_indices:
                raise self.records.build_error(f"row {quote_text(name)} is defined twice")
            if row_type == "N" and self.objective_row is None and self.objective_name in (None, name):
                self.objective_row = len(self.row_indices)
            self.row_indices[name] = len(self.row_indices)
            self.row_types.append(row_type)
        if self.objective_row is None and self.objective_name is not None:
            raise self.records.build_error(
                f"ROWS has no N row {quote_text(self.objective_name)}, which OBJNAME names"
            )

    def _parse_columns(self, _: list[str]) -> None:
        name = ""
        column = 0
        in_integer_block = False
        for fields in self.records:
            if (field_count := len(fields)) != 3 and field_count != 5:
                raise self._build_field_count_error(
                    "COLUMNS", "a column and one or two pairs of row and value", fields
                )
            if fields[1] not in self.row_indices and fields[1].strip("'\"").upper() == "MARKER":
                name = ""
                in_integer_block = self._is_integer_start_marker(fields[2])
                continue
            if fields[0] != name:
                if in_integer_block:
                    raise self._build_discrete_error(fields[0], "integer")
                name = fields[0]
                column = self.column_indices.setdefault(name, len(self.column_indices))
            self._append_entry(self.linear_entries, self.row_indices, fields[1], column, fields[2])
            if field_count == 5:
                self._append_entry(self.linear_entries, self.row_indices, fields[3], column, fields[4])

    def _is_integer_start_marker(self, marker: str) -> bool:
        keyword = marker.strip("'\"").upper()
        if keyword not in ("INTORG", "INTEND"):
            raise self.records.build_error(f"marker {quote_text(keyword)} is not supported")
        return keyword == "INTORG"

    def _append_entry(
        self, entries: bytearray, indices: dict[str, int], name: str, column: int, value: str
    ) -> None:
        """Append one matrix entry. This is the hot loop, so the valid case calls no helper."""
        try:
            row = indices[name]
            number = float(value)
        except KeyError, ValueError:
            row = self._declare_column(name) if indices is self.column_indices else self._get_row_index(name)
            number = self._parse_number(value)
        entries += _pack_entry(number, row, column, self.records.line_number)

    def _parse_rhs(self, _: list[str]) -> None:
        self._parse_row_values("RHS", self.rhs)

    def _parse_ranges(self, _: list[str]) -> None:
        self._parse_row_values("RANGES", self.ranges)

    def _parse_row_values(self, section: str, values: dict[int, float]) -> None:
        for fields in self.records:
            if len(fields) > 5:
                raise self._build_field_count_error(
                    section, "a set and one or two pairs of row and value", fields
                )
            has_set_name = len(fields) % 2
            for position in range(has_set_name, len(fields), 2):
                name, text = fields[position], fields[position + 1]
                row = self._get_row_index(name)
                if row in values:
                    self._require_single_set(section, fields[0] if has_set_name else "")
                    raise self.records.build_error(f"{section} has a second value for row {quote_text(name)}")
                values[row] = (
                    self._parse_number(text) if row == self.objective_row else self._parse_bound(text)
                )
                if values is self.ranges and len(text) > RANGE_CONTEXT.prec and math.isfinite(values[row]):
                    self.long_ranges[row] = _FORTRAN_EXPONENT.sub("e", text)
                self._validate_rhs(row, name)
            self._require_single_set(section, fields[0] if has_set_name else "")

    def _validate_rhs(self, row: int, name: str) -> None:
        rhs = self.rhs.get(row, 0.0)
        row_type = self.row_types[row]
        if math.isfinite(rhs) or (row_type == "N" and row != self.objective_row):
            return
        if row in self.ranges or (row_type, rhs) not in (("G", -math.inf), ("L", math.inf)):
            ranged = "ranged " if row in self.ranges else ""
            raise self.records.build_error(
                f"{ranged}{row_type} row {quote_text(name)} cannot have {rhs} as its right-hand side"
            )

    def _parse_bounds(self, _: list[str]) -> None:
        for fields in self.records:
            bound_type = fields[0].upper()
            if bound_type in _DISCRETE_BOUND_TYPES:
                name = next((field for field in fields[2:0:-1] if field in self.column_indices), fields[-1])
                raise self._build_discrete_error(name, _DISCRETE_BOUND_TYPES[bound_type])
            if bound_type in _INFINITE_BOUND_TYPES and len(fields) <= 4:
                names = fields[1:3]
                lower, upper = _INFINITE_BOUND_TYPES[bound_type]
                if len(fields) == 4:  # some writers emit a value, which is validated and ignored
                    self._parse_number(fields[3])
            elif bound_type in ("LO", "UP", "FX") and len(fields) in (3, 4):
                names = fields[1:-1]
                value = self._parse_bound(fields[-1])
                lower = None if bound_type == "UP" else value
                upper = None if bound_type == "LO" else value
            elif bound_type in ("LO", "UP", "FX", *_INFINITE_BOUND_TYPES):
                raise self._build_field_count_error("BOUNDS", "a type, a set, a column and a value", fields)
            else:
                self._reject_unsupported_section(bound_type)
                raise self.records.build_error(
                    f"bound type {quote_text(fields[0])} must be LO, UP, FX, FR, MI or PL"
                )
            if lower is not None:
                self._set_bound(self.lower_bounds, "lower", names[-1], lower, math.inf)
            if upper is not None:
                self._set_bound(self.upper_bounds, "upper", names[-1], upper, -math.inf)
            self._require_single_set("BOUNDS", names[0] if len(names) == 2 else "")

    def _set_bound(
        self, bounds: dict[int, float], bound_name: str, name: str, value: float, invalid_value: float
    ) -> None:
        column = self._declare_column(name)
        if value == invalid_value:
            raise self.records.build_error(
                f"column {quote_text(name)} cannot have {value} as its {bound_name} bound"
            )
        if (previous := bounds.get(column, value)) != value:
            if math.isfinite(previous):
                raise self.records.build_error(
                    f"column {quote_text(name)} already has the {bound_name} bound {previous}"
                )
            self.replaced_bound_lines[column] = self.records.line_number
        if bounds is self.upper_bounds and value < 0:
            self.negative_upper_lines[column] = self.records.line_number
        bounds[column] = value

    def _declare_column(self, name: str) -> int:
        """Return a column's index. HiGHS omits a column from COLUMNS if it has no linear entry."""
        if (column := self.column_indices.get(name)) is None:
            self._reject_unsupported_section(name.upper())
            column = self.column_indices[name] = len(self.column_indices)
            self.undeclared_column_lines[column] = self.records.line_number
        return column

    def _require_single_set(self, section: str, name: str) -> None:
        """Reject a second set name: some solvers use only the first set, and others merge the sets."""
        if (first_name := self._set_names.setdefault(section, name)) != name:
            raise self.records.build_error(
                f"a second {section} set, {quote_text(name)} after {quote_text(first_name)}"
            )

    def _parse_quadobj(self, _: list[str]) -> None:
        if self.quadratic_entries:
            raise self.records.build_error("a second section for the quadratic objective")
        entries, indices = self.quadratic_entries, self.column_indices
        for fields in self.records:
            if (field_count := len(fields)) != 3 and field_count != 5:
                raise self._build_field_count_error("quadratic", "two columns and a value", fields)
            column = self._declare_column(fields[0])
            self._append_entry(entries, indices, fields[1], column, fields[2])
            if field_count == 5:
                self._append_entry(entries, indices, fields[3], column, fields[4])

    def _parse_qmatrix(self, _: list[str]) -> None:
        self._parse_quadobj([])
        self.has_both_triangles = True

    def _parse_qsection(self, arguments: list[str]) -> None:
        if arguments and self._get_row_index(arguments[0]) != self.objective_row:
            self._reject_qcmatrix(arguments)
        self._parse_quadobj([])

    def _reject_qcmatrix(self, arguments: list[str]) -> None:
        row = f"row {quote_text(arguments[0])}" if arguments else "a row"
        raise self.records.build_error(f"{row} is quadratic, and quadratic constraints are not supported")

    def _get_row_index(self, name: str) -> int:
        indices = self.row_indices
        if name in indices:
            return indices[name]
        self._reject_unsupported_section(name.upper())
        case_variant = next(
            (candidate for candidate in indices if candidate.casefold() == name.casefold()), None
        )
        hint = f"; {quote_text(case_variant)} is, and names are case-sensitive" if case_variant else ""
        raise self.records.build_error(f"row {quote_text(name)} is not in ROWS{hint}")

    def _parse_number(self, text: str) -> float:
        try:
            return float(text)
        except ValueError:
            try:
                return float(_FORTRAN_EXPONENT.sub("e", text))
            except ValueError:
                raise self.records.build_error(f"expected a number, found {quote_text(text)}") from None

    def _parse_bound(self, text: str) -> float:
        if abs(value := self._parse_number(text)) < self.infinity:
            return value
        if math.isnan(value):
            raise self.records.build_error(f"expected a number, found {quote_text(text)}")
        return math.copysign(math.inf, value)

    def _build_discrete_error(self, name: str, variable_type: str) -> FormatError:
        return self.records.build_error(
            f"variable {quote_text(name)} is {variable_type}; only continuous variables are supported"
        )

    def _build_field_count_error(self, section: str, expected: str, fields: list[str]) -> FormatError:
        self._reject_unsupported_section(fields[0].upper())
        return self.records.build_error(
            f"a {section} record needs {expected}, not {quote_text(' '.join(fields))}"
        )
