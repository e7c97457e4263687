"""The output formats of `qpkit solve`."""

import json
import math
import warnings
from typing import Any

import numpy as np

from qpkit.diagnosis.conflicts import Conflict, conflict
from qpkit.linalg.types import Floats, Indices
from qpkit.problem import QP, Names
from qpkit.solution import Farkas, Solution, Status

_MAX_LISTED_VARIABLES = 10  # keeps the text report on one screen


def _to_json_value(value: Any) -> Any:
    """Convert arrays and named tuples to JSON types. Non-finite numbers become None."""
    if isinstance(value, np.ndarray):
        return np.where(np.isfinite(value), value, None).tolist()  # type: ignore[call-overload]
    if hasattr(value, "_asdict"):
        return {name: _to_json_value(field) for name, field in value._asdict().items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Report:
    """A solution with the names and the objective sense of its file, and a conflict if it is infeasible."""

    def __init__(self, qp: QP, maximise: bool, solution: Solution, time_limit: float | None) -> None:
        self._qp = qp
        self._maximise = maximise
        self._solution = solution
        self._objective = 0.0 - solution.objective if maximise else solution.objective  # avoids -0.0
        self._names = qp.names or Names()
        self._variable_names = self._names.variables or [f"x[{j}]" for j in range(qp.n)]
        self._conflict: Conflict | None = None
        if solution.status == Status.infeasible:
            try:
                self._conflict = conflict(qp, solution, time_limit=time_limit)
            except ArithmeticError as error:
                warnings.warn(f"the conflict search failed: {error}", stacklevel=1)

    def format_text(self) -> str:
        """Return a human-readable summary, which lists only the first entries of x."""
        qp = self._qp
        solution = self._solution
        name = f"{self._names.problem}: " if self._names.problem else ""
        lines = [
            f"problem    {name}{qp.n} variables, {qp.inequalities} inequalities, {qp.equalities} equalities",
            f"status     {solution.status}",
            f"backend    {solution.backend}, {solution.iterations} iterations",
        ]
        if solution.x is not None:
            lines.append(f"objective  {self._objective:.12g}{' (maximised)' if self._maximise else ''}")
            lines.append(f"residuals  {solution.kkt}")
            lines += self._format_entries(solution.x, np.arange(qp.n))
        elif solution.status == Status.unbounded:
            direction = np.asarray(solution.certificate)
            lines.append("The objective is unbounded along this direction:")
            lines += self._format_entries(direction, np.flatnonzero(direction))
        elif self._conflict:
            lines.append(str(self._conflict))
        return "\n".join(lines)

    def _format_entries(self, values: Floats, indices: Indices) -> list[str]:
        names = {j: self._variable_names[j] for j in indices[:_MAX_LISTED_VARIABLES]}
        name_width = max(map(len, names.values()))
        lines = [f"  {name:<{name_width}}  {values[j] + 0.0: .10g}" for j, name in names.items()]
        if omitted_count := len(indices) - len(names):
            lines.append(f"  and {omitted_count} more: see --output or --json")
        return lines

    def format_json(self) -> str:
        """Return the complete report as JSON, whose keys are the attribute names of `Solution`."""
        fields = ("status", "backend", "iterations", "kkt", "x", *Farkas._fields, "certificate")
        report = {"objective": _to_json_value(self._objective), "sense": "max" if self._maximise else "min"}
        report |= {name: _to_json_value(getattr(self._solution, name)) for name in fields}
        report["conflict"] = None if self._conflict is None else list(map(_to_json_value, self._conflict))
        report["names"] = _to_json_value(self._names)
        return json.dumps(report, allow_nan=False)

    def format_solution_file(self) -> str:
        """Return two comment lines, followed by each variable's name and exact value."""
        x = [] if self._solution.x is None else self._solution.x.tolist()
        lines = [f"# status {self._solution.status}", f"# objective {self._objective!r}"]
        return "\n".join(lines + [f"{name} {value!r}" for name, value in zip(self._variable_names, x)])
