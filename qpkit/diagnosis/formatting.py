"""Formatting of constraints as algebraic expressions, for the diagnosis reports."""

from qpkit.linalg.types import Floats, Indices
from qpkit.transforms.stacked_constraints import StackedConstraints, get_variable_name

MAX_REPORT_LINES = 30  # a report fits on one screen
_MAX_TERMS = 6  # a constraint fits on one line


def _format_term(coefficient: float, name: str) -> str:
    magnitude = "" if abs(coefficient) == 1 else f"{abs(coefficient):g} "
    return f"{'-' if coefficient < 0 else '+'} {magnitude}{name}"


def _format_constraint(constraints: StackedConstraints, index: int) -> str:
    """Return a line such as `total: 2 x[0] - x[3] >= 1`."""
    kind, _, name = constraints[index]
    rhs = constraints.h[index]
    if constraints.is_bound[index]:
        return f"{name} >= {rhs:.10g}" if kind == "lower bound" else f"{name} <= {0.0 - rhs:.10g}"
    sign, relation = (-1, "<=") if kind == "upper side" else (1, "=" if kind == "equality" else ">=")
    M = constraints.M
    row = slice(*M.indptr[index : index + 2])
    columns = M.indices[row]
    terms = [
        _format_term(sign * coefficient, get_variable_name(constraints.qp, column))
        for column, coefficient in zip(columns[:_MAX_TERMS], M.data[row])
    ]
    if len(columns) > _MAX_TERMS:
        terms.append(f"+ ... ({len(columns)} terms)")
    lhs = " ".join(terms).removeprefix("+ ") or "0"
    return f"{name}: {lhs} {relation} {sign * rhs + 0.0:.10g}"


def format_constraints(
    constraints: StackedConstraints, indices: Indices, violations: Floats | None = None
) -> list[str]:
    """Return indented lines for the first `MAX_REPORT_LINES` of `indices`, each after its violation."""
    lines = []
    for index in indices[:MAX_REPORT_LINES]:
        prefix = "" if violations is None else f"{violations[index]:<10.4g}  "
        lines.append(f"  {prefix}{_format_constraint(constraints, index)}")
    if len(indices) > MAX_REPORT_LINES:
        lines.append(f"  ... and {len(indices) - MAX_REPORT_LINES} more")
    return lines
