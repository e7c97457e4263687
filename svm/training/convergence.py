"""The convergence warnings of a fit.

Training functions return warning messages rather than issue them, because a warning in a worker thread or
process does not reach the caller.
"""

import warnings
from collections.abc import Iterable
from typing import Any

from sklearn.exceptions import ConvergenceWarning

import qpkit
from svm.training.solve import UNIT_ROUNDOFF, SolverOptions, compute_product_magnitude

TIME_LIMIT_WARNING = "Solver terminated early, at its time_limit."

# An error in the decision values below this is not reported, even if tol is smaller.
_MIN_REPORTED_ERROR = 1e-6
_SCALING_ADVICE = "Consider scaling your data, with StandardScaler or MinMaxScaler, or lowering C."


def format_max_iter_warning(max_iter: int | None) -> str:
    """Return the warning message of a fit that reached its iteration limit."""
    return (
        f"Solver terminated early{'' if max_iter is None else f' (max_iter={max_iter})'}. {_SCALING_ADVICE}"
    )


def check_convergence(solution: Any, options: SolverOptions, qp: qpkit.QP | None = None) -> str | None:
    """Return a warning message if `solution` does not meet `options.tol`, and otherwise None.

    If `qp` is given, the rounding error of its gradient must also be within the tolerance.
    """
    if solution.status == "max_iter":
        return format_max_iter_warning(options.max_iter)
    if solution.status == "time_limit":
        return TIME_LIMIT_WARNING
    if solution.status == "optimal":
        rounding_error = 0.0 if qp is None else UNIT_ROUNDOFF * compute_product_magnitude(qp, solution)
        if max(solution.kkt.dual, rounding_error) <= max(options.tol, _MIN_REPORTED_ERROR):
            return None
    return f"Rounding errors prevented the solver from reaching tol. {_SCALING_ADVICE}"


def issue_warnings(messages: Iterable[str | None]) -> bool:
    """Issue one ConvergenceWarning for each distinct message, and return whether there was any."""
    distinct_messages = [message for message in dict.fromkeys(messages) if message]
    for message in distinct_messages:
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return bool(distinct_messages)
