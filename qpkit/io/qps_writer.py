"""Writer for free-format QPS files."""

import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

import numpy as np
from scipy.sparse import coo_array, csc_array, csr_array, diags_array, issparse, tril, vstack

from qpkit.errors import TooLargeError
from qpkit.hessians.base import Hessian
from qpkit.hessians.low_rank import LowRank
from qpkit.io.files import PathLike, open_output
from qpkit.io.qps_records import ALL_FINITE_COMMENT, INFINITY, RANGE_CONTEXT
from qpkit.linalg.types import Csr, Floats, as_matrix
from qpkit.problem import QP, Names
from qpkit.runtime.memory import check_memory

# In a name field, readers interpret these as a section header, a marker or a comment.
_RESERVED_NAMES = {
    "NAME",
    "OBJSENSE",
    "OBJSENS",
    "OBJNAME",
    "QSECTION",
    "QCMATRIX",
    "CSECTION",
    "'MARKER'",
    "*",
    "$",
}
_ENTRIES_PER_WRITE = 1 << 16  # limits the memory of the formatted text to a few megabytes
_WRITTEN_INFINITY = 1e30  # beyond the infinity threshold of this reader and of other solvers


def write_qps(qp: QP, path: PathLike) -> None:
    """Write a problem as a free-format QPS file, from which `read_qps` restores every number exactly.

    Parameters
    ----------
    qp : QP
        The problem. In its names, whitespace becomes an underscore and a duplicate gets a suffix. A
        two-sided row is written as one row with a range.
    path : str or os.PathLike
        The destination. It is replaced atomically, and compressed with gzip if its suffix is ``.gz``.

    Raises
    ------
    ValueError
        If `qp` is not a `QP`.
    TooLargeError
        If G is an operator whose entries do not fit in memory.

    See Also
    --------
    read_qps : The inverse, with an example.
    """
    if not isinstance(qp, QP):
        raise ValueError(f"write_qps takes a QP and then a path, not a {type(qp).__name__} first")
    with open_output(path) as stream:
        stream.writelines(_generate_lines(_split_crossed_rows(qp)))


def _split_crossed_rows(qp: QP) -> QP:
    """Give the upper side its own row where b > b_upper, which a range cannot express."""
    is_crossed = qp.b > qp.b_upper
    if not is_crossed.any():
        return qp
    crossed_rows = np.flatnonzero(is_crossed)
    names = qp.names or Names()
    row_names = list(_fill_default_names(names.inequalities, "A", qp.inequalities))
    return qp.replace(
        A=csr_array(qp.A)[np.r_[: qp.inequalities, crossed_rows]],
        b=np.r_[qp.b, np.full(len(crossed_rows), -np.inf)],
        b_upper=np.r_[np.where(is_crossed, np.inf, qp.b_upper), qp.b_upper[crossed_rows]],
        names=names._replace(inequalities=row_names + [f"{row_names[i]}[upper]" for i in crossed_rows]),
    )


def _build_row_record(lower: float, upper: float) -> tuple[str, float, str]:
    """Return an inequality's row type, its right-hand side, and its range or an empty string."""
    if upper == math.inf:
        return "G", lower, ""
    if lower == -math.inf:
        return "L", upper, ""
    # Anchoring at the bound of smaller magnitude avoids cancellation when the other one is restored.
    row_type, rhs = ("G", lower) if abs(lower) <= abs(upper) else ("L", upper)
    width = upper - lower
    if (lower + width == upper) if row_type == "G" else (upper - width == lower):
        return row_type, rhs, repr(width)
    return (
        row_type,
        rhs,
        f"{RANGE_CONTEXT.subtract(Decimal(upper), Decimal(lower)):.{RANGE_CONTEXT.prec - 1}e}",
    )


def _generate_lines(qp: QP) -> Iterator[str]:
    problem_name, variables, rows, objective = _build_names(qp)
    records = [_build_row_record(*sides) for sides in zip(qp.b.tolist(), qp.b_upper.tolist())]
    records += [("E", rhs, "") for rhs in qp.d.tolist()]
    ranges = {name: text for name, (_, _, text) in zip(rows, records) if text}
    bounds = np.concatenate([qp.b, qp.b_upper, qp.d, qp.lb, qp.ub, [*map(float, ranges.values())]])
    all_finite = bool((np.isfinite(bounds) & (np.abs(bounds) >= INFINITY)).any())
    if all_finite:
        yield ALL_FINITE_COMMENT + "\n"
    yield f"NAME          {problem_name}\nROWS\n N  {objective}\n"
    yield from (f" {row_type}  {name}\n" for name, (row_type, _, _) in zip(rows, records))
    yield "COLUMNS\n"
    yield from _format_entries(_build_column_matrix(qp), variables, [objective, *rows])
    yield "RHS\n"
    rhs_set = _make_unique_name("RHS", {objective, *rows})
    bound_set = _make_unique_name("BOUND", set(variables))
    for name, value in zip([objective, *rows], [-float(qp.constant), *(rhs for _, rhs, _ in records)]):
        if value:
            value = -_WRITTEN_INFINITY if value == -math.inf and not all_finite else value
            yield f"    {rhs_set:8}  {name:8}  {value!r}\n"
    if ranges:
        yield "RANGES\n"
        yield from (f"    {rhs_set:8}  {name:8}  {text}\n" for name, text in ranges.items())
    yield "BOUNDS\n"
    for name, lower, upper in zip(variables, qp.lb.tolist(), qp.ub.tolist()):
        for bound_type, text in _build_bound_records(lower, upper):
            yield f" {bound_type} {bound_set:8}  {name:8}  {text}".rstrip() + "\n"
    triangle = tril(csc_array(_materialise_hessian(qp.G)), format="csc")
    if triangle.count_nonzero():
        yield "QUADOBJ\n"
        yield from _format_entries(triangle, variables, variables)
    yield "ENDATA\n"


def _materialise_hessian(G: Floats | csr_array | Hessian) -> Floats | csr_array:
    """Return G as an array. A sparse low-rank factor, as in the dual of a sparse QP, gives a sparse one."""
    if not (isinstance(G, LowRank) and isinstance(G.factor, Csr)):
        return G if issparse(G) else np.asarray(G)
    max_entry_count = min(G.size**2, int(np.square(np.bincount(G.factor.indices), dtype=np.float64).sum()))
    if reason := check_memory(4 * max_entry_count):
        raise TooLargeError(f"G is too large to write, with up to {max_entry_count} entries: {reason}")
    F = as_matrix(G.factor)
    return F @ F.T + diags_array(G.shift)


def _build_column_matrix(qp: QP) -> csc_array:
    """Return [g'; A; C]. COLUMNS declares the variables, so an empty column gets an explicit zero cost."""
    constraints = csc_array(vstack([csr_array(qp.A), csr_array(qp.C)]))
    objective_columns = np.flatnonzero((qp.g != 0) | (np.diff(constraints.indptr) == 0))
    objective = coo_array(
        (qp.g[objective_columns], (np.zeros_like(objective_columns), objective_columns)), shape=(1, qp.n)
    )
    return csc_array(vstack([objective, constraints]))


def _format_entries(matrix: csc_array, column_names: list[str], row_names: list[str]) -> Iterator[str]:
    column_fields = [f"    {name:8}  " for name in column_names]
    row_fields = [f"{name:8}  " for name in row_names]
    entries = matrix.tocoo()
    for start in range(0, entries.nnz, _ENTRIES_PER_WRITE):
        chunk = (
            part[start : start + _ENTRIES_PER_WRITE].tolist()
            for part in (entries.row, entries.col, entries.data)
        )
        yield "".join([f"{column_fields[j]}{row_fields[i]}{value!r}\n" for i, j, value in zip(*chunk)])


def _build_bound_records(lower: float, upper: float) -> list[tuple[str, str]]:
    if lower == upper:
        return [("FX", repr(lower))]
    upper_records = [("UP", repr(upper))] if upper < math.inf else []
    if lower == -math.inf:
        return [("MI", ""), *upper_records] if upper_records else [("FR", "")]
    return upper_records if lower == 0 and upper > 0 else [("LO", repr(lower)), *upper_records]


def _build_names(qp: QP) -> tuple[str, list[str], list[str], str]:
    """Return valid free-format names for the problem, the variables, the rows and the objective."""
    problem_name, variables, inequalities, equalities = qp.names or ("", None, None, None)
    rows = _sanitise_names(
        [*_fill_default_names(inequalities, "A", len(qp.b)), *_fill_default_names(equalities, "C", len(qp.d))]
    )
    problem_name = " ".join((problem_name or "").split()) or "QP"
    return (
        problem_name,
        _sanitise_names(_fill_default_names(variables, "x", qp.n)),
        rows,
        _make_unique_name("OBJ", set(rows)),
    )


def _fill_default_names(names: Sequence[str] | None, prefix: str, count: int) -> Iterable[str]:
    return names or (f"{prefix}{i}" for i in range(count))


def _sanitise_names(names: Iterable[str]) -> list[str]:
    tokens = ["_".join(str(name).replace("\0", " ").split()) for name in names]
    tokens = [f"_{token}" if not token or token.upper() in _RESERVED_NAMES else token for token in tokens]
    used_names = set(tokens)
    seen = set()
    for i, token in enumerate(tokens):
        if token in seen:
            tokens[i] = _make_unique_name(f"{token}_{i}", used_names)
            used_names.add(tokens[i])
        seen.add(token)
    return tokens


def _make_unique_name(name: str, used_names: set[str]) -> str:
    while name in used_names:
        name += "_"
    return name
