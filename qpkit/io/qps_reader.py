"""Reader for the MPS format and its quadratic extension, QPS (Maros and Mészáros, 1999)."""

import math
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from qpkit.io.files import FormatError, PathLike, decode_text, quote_text, read_text_bytes
from qpkit.io.qps_parser import MatrixEntries, QpsParser, unpack_entries
from qpkit.io.qps_records import (
    ALL_FINITE_COMMENT,
    INFINITY,
    RANGE_CONTEXT,
    FixedFormatError,
    RecordReader,
    select_free_format_splitter,
    split_fixed_format,
)
from qpkit.io.qps_warnings import warn_about_ambiguities
from qpkit.io.ranged_rows import RangedRows, expand_upper_triangle
from qpkit.linalg.types import Floats
from qpkit.problem import QP, Names

_SYMMETRY_TOLERANCE = 1e-9  # a 12-character fixed-format field has about ten significant digits


class ProblemWithSense(NamedTuple):
    """A problem and its file's objective sense. If `maximise` is set, `qp` has the negated objective."""

    qp: QP
    maximise: bool


def read_qps(path: PathLike, *, two_sided: bool = False) -> QP:
    """Read a problem from a QPS or MPS file.

    Parameters
    ----------
    path : str or os.PathLike
        A file in fixed or free format, optionally compressed with gzip, bzip2 or xz.
    two_sided : bool, default False
        Whether each inequality row of the file becomes one row ``b <= Ax <= b_upper``, with its own sign.

    Returns
    -------
    QP
        The problem, with the file's names in `names`. A maximised objective is negated. Unless `two_sided`
        is set, L rows are negated and a ranged row becomes two inequalities.

    Raises
    ------
    FormatError
        If the file is malformed, or has integer variables or quadratic constraints.
    NotConvexError
        If the minimised objective is not convex.

    Warns
    -----
    UserWarning
        If a bound is one that readers interpret differently, or a column's name appears to be misspelt.

    References
    ----------
    I. Maros and C. Mészáros (1999). A repository of convex quadratic programming problems.

    Examples
    --------
    >>> import pathlib, tempfile, qpkit
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "problem.qps")
    ...     qpkit.write_qps(qpkit.QP([[2.0]], [-4.0]), path)
    ...     qpkit.read_qps(path).g
    array([-4.])
    """
    return read_qps_with_sense(path, two_sided).qp


def read_qps_with_sense(path: PathLike, two_sided: bool = False) -> ProblemWithSense:
    """Return the result of `read_qps` and the file's objective sense."""
    parser = _parse_file(path)
    warn_about_ambiguities(parser)
    sign = -1.0 if parser.maximise else 1.0
    row_names = list(parser.row_indices)
    matrix = _build_matrix(parser, unpack_entries(parser.linear_entries), row_names)
    g = np.zeros(len(parser.column_indices))
    constant = 0.0
    if parser.objective_row is not None:
        g = matrix[[parser.objective_row]].toarray()[0]
        constant = -parser.rhs.get(parser.objective_row, 0.0)
    constraint_rows = np.flatnonzero(np.array(parser.row_types, dtype=str) != "N")
    lower, upper = _build_row_bounds(parser)
    rows = RangedRows(lower[constraint_rows], upper[constraint_rows], two_sided)
    constraint_names = rows.build_names([row_names[row] for row in constraint_rows.tolist()])
    lb, ub = _build_variable_bounds(parser)
    qp = QP(
        sign * _build_hessian(parser),
        sign * g,
        *rows.build_constraints(matrix[constraint_rows]),
        lb=lb,
        ub=ub,
        b_upper=rows.b_upper,
        constant=sign * constant + 0.0,
        names=Names(parser.problem_name, tuple(parser.column_indices), *constraint_names),
    )
    return ProblemWithSense(qp, parser.maximise)


def _parse_file(path: PathLike) -> QpsParser:
    """Parse as free format, which covers fixed format unless names contain spaces, and then as fixed."""
    data = read_text_bytes(path)
    if not (first_line := next((line for line in decode_text(data) if not line.isspace()), "")):
        raise FormatError(path, None, "the file is empty")
    infinity = math.inf if first_line.split() == ALL_FINITE_COMMENT.split() else INFINITY
    errors = []
    for split_line in (select_free_format_splitter(data), split_fixed_format):
        parser = QpsParser(RecordReader(path, decode_text(data), split_line), infinity)
        try:
            parser.parse_sections()
            return parser
        except FormatError as error:
            errors.append(error)
        except FixedFormatError:
            cause = "names contain spaces, but this line is not in fixed format"
            errors.append(parser.records.build_error(cause))
    raise max(errors, key=lambda error: error.line or 0)  # the format that parsed more lines is the likelier


def _build_matrix(
    parser: QpsParser, entries: MatrixEntries, row_names: list[str], *, triangular: bool = False
) -> csr_array:
    """Assemble `entries`, in the upper triangle if `triangular`. Reject non-finite and duplicate ones."""
    rows, columns, values = entries["row"], entries["column"], entries["value"]
    column_names = list(parser.column_indices)
    if triangular:
        rows, columns = np.minimum(rows, columns), np.maximum(rows, columns)

    def build_error(index: int, cause: str) -> FormatError:
        return _build_entry_error(parser, entries, index, row_names, cause)

    if not (is_finite := np.isfinite(values)).all():
        raise build_error(int(is_finite.argmin()), "is not a finite number")
    matrix = csr_array((values, (rows, columns)), shape=(len(row_names), len(column_names)))
    if matrix.nnz < len(values):
        is_duplicate = np.ones(len(values), dtype=bool)
        is_duplicate[np.unique(rows * np.int64(len(column_names)) + columns, return_index=True)[1]] = False
        hint = "; only QMATRIX lists both triangles" if triangular else ""
        raise build_error(int(is_duplicate.argmax()), "is given twice" + hint)
    matrix.eliminate_zeros()
    return matrix


def _build_entry_error(
    parser: QpsParser, entries: MatrixEntries, index: int, row_names: list[str], cause: str
) -> FormatError:
    column_name = quote_text(list(parser.column_indices)[entries["column"][index]])
    row_name = quote_text(row_names[entries["row"][index]])
    message = f"the entry for {column_name} and {row_name} {cause}"
    return parser.records.build_error(message, int(entries["line_number"][index]))


def _build_hessian(parser: QpsParser) -> csr_array:
    entries = unpack_entries(parser.quadratic_entries)
    column_names = list(parser.column_indices)
    G = _build_matrix(parser, entries, column_names, triangular=not parser.has_both_triangles)
    if not parser.has_both_triangles:
        return expand_upper_triangle(G)
    asymmetric = coo_array(abs(G - G.T) > _SYMMETRY_TOLERANCE * abs(G))
    if asymmetric.nnz:
        coordinates = set(zip(asymmetric.row.tolist(), asymmetric.col.tolist()))
        pairs = entries[["row", "column"]].tolist()
        index = next(k for k, pair in enumerate(pairs) if pair in coordinates)
        cause = "differs from its transposed entry; QMATRIX lists both triangles, QUADOBJ one"
        raise _build_entry_error(parser, entries, index, column_names, cause)
    return G + (G.T - G) / 2


def _build_vector(length: int, default: float, values: dict[int, float]) -> Floats:
    vector = np.full(length, default)
    vector[list(values)] = list(values.values())
    return vector


def _build_row_bounds(parser: QpsParser) -> tuple[Floats, Floats]:
    row_types = np.array(parser.row_types, dtype=str)
    rhs = _build_vector(len(row_types), 0.0, parser.rhs)
    lower = np.where(row_types == "L", -np.inf, rhs)
    upper = np.where(row_types == "G", np.inf, rhs)
    for row, range_value in parser.ranges.items():
        row_type = parser.row_types[row]
        direction = 1 if row_type == "G" or (row_type == "E" and range_value > 0) else -1
        bound = parser.rhs.get(row, 0.0) + direction * abs(range_value)
        if text := parser.long_ranges.get(row):
            width = RANGE_CONTEXT.create_decimal(text).copy_abs()
            bound = float(RANGE_CONTEXT.fma(direction, width, Decimal(rhs[row])))
        (upper if direction > 0 else lower)[row] = bound
    return lower, upper


def _build_variable_bounds(parser: QpsParser) -> tuple[Floats, Floats]:
    ub = _build_vector(len(parser.column_indices), np.inf, parser.upper_bounds)
    # A negative upper bound removes the default lower bound of zero, but never an explicit one.
    lb = np.where(ub < 0, -np.inf, 0.0)
    lb[list(parser.lower_bounds)] = list(parser.lower_bounds.values())
    return lb, ub
