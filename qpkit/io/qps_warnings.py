"""Warnings about valid MPS records that other readers interpret differently, or that suggest a typo."""

import warnings
from collections.abc import Iterator
from pathlib import Path

from qpkit.io.files import quote_text
from qpkit.io.qps_parser import QpsParser, unpack_entries

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


def _find_ambiguities(parser: QpsParser) -> Iterator[tuple[dict[int, int], str]]:
    """Yield, for each kind of ambiguity, the line number of each affected column and a description."""
    yield (
        parser.replaced_bound_lines,
        "has a bound that replaces an earlier infinite one, as UP does after FR; some readers ignore it. "
        "Write each bound once, with MI for no lower bound",
    )
    yield (
        {
            column: line
            for column, line in parser.negative_upper_lines.items()
            if column not in parser.lower_bounds
        },
        "has a negative UP and no LO, so its lower bound is -inf; some readers keep 0. Add MI or LO",
    )
    if not parser.undeclared_column_lines:
        return
    entries = unpack_entries(parser.quadratic_entries)
    quadratic_columns = {*entries["row"].tolist(), *entries["column"].tolist()}
    names = list(parser.column_indices)
    declared_names = {
        name.casefold() for j, name in enumerate(names) if j not in parser.undeclared_column_lines
    }
    yield (
        {
            column: line
            for column, line in parser.undeclared_column_lines.items()
            if column not in quadratic_columns or names[column].casefold() in declared_names
        },
        "is not in COLUMNS, so it is a new variable that no row uses. Check its spelling and case",
    )


def warn_about_ambiguities(parser: QpsParser) -> None:
    """Issue one warning for each kind of ambiguity in the parsed file, with its first line and its count."""
    for lines, description in _find_ambiguities(parser):
        if lines:
            column, line = next(iter(lines.items()))
            name = quote_text(list(parser.column_indices)[column])
            others = f" (and {len(lines) - 1} more)" if len(lines) > 1 else ""
            message = f"{parser.records.path}, line {line}: column {name}{others} {description}"
            warnings.warn(message, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
