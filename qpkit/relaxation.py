"""`relax`: rows of a QP as penalties in its objective."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qpkit.duality import require_solution_of
from qpkit.linalg.types import Floats
from qpkit.optimality.certificates import build_farkas
from qpkit.problem import QP
from qpkit.solution import Farkas, MaybeNone, Solution, Status
from qpkit.transforms.slacks import SlackForm
from qpkit.validation.arrays import require_finite, to_vector


class Violations(NamedTuple):
    """The violation of each row of a problem, which is zero where the row holds.

    Attributes
    ----------
    inequalities, equalities, upper_sides : numpy.ndarray
        ``b - Ax``, ``d - Cx`` and ``Ax - b_upper``. Only those of equalities can be negative.
    """

    inequalities: Floats
    equalities: Floats
    upper_sides: Floats


@dataclass(frozen=True, eq=False)
class RelaxedSolution:
    """A solution of a relaxation, in the original variables and rows. Arrays are None if there is no point.

    Attributes
    ----------
    status : Status
        The status of the relaxed problem.
    objective : float
        The objective value, including `penalty`.
    x, lam, mu, lam_lb, lam_ub, lam_upper : numpy.ndarray
        As in `Solution`. The multiplier of a violated row is the slope of its penalty.
    violations : Violations
        The violations at `x`, as the slack variables measure them.
    penalty : float
        The sum of the penalties of `violations`.
    certificate : Farkas or numpy.ndarray or None
        A certificate that the hard constraints are infeasible, or the part in x of a ray of descent.
    """

    status: Status
    objective: float
    x: Floats | MaybeNone = None
    lam: Floats | MaybeNone = None
    mu: Floats | MaybeNone = None
    lam_lb: Floats | MaybeNone = None
    lam_ub: Floats | MaybeNone = None
    lam_upper: Floats | MaybeNone = None
    violations: Violations | MaybeNone = None
    penalty: float = math.nan
    certificate: Farkas | Floats | MaybeNone = None


class Relaxation:
    """A problem with soft constraints as another QP, as returned by `relax`.

    Attributes
    ----------
    original : QP
        The problem that was relaxed.
    problem : QP
        The relaxed problem. Its variables are x and then the slacks, and its rows keep their indices.
    """

    original: QP
    problem: QP

    def __init__(self, original: QP, weights: Floats, *, squared: bool) -> None:
        self.original = original
        self._form = SlackForm(original, weights, squared=squared)
        self.problem = self._form.problem
        self._weights = np.where(weights < np.inf, weights, 0.0)
        self._squared = squared

    def recover(self, solution: Solution) -> RelaxedSolution:
        """Convert a solution of `problem` to the original variables and rows.

        Parameters
        ----------
        solution : Solution
            A solution of `problem`, whose vectors may have been changed by `QP.replace` or `Solver.update`.

        Returns
        -------
        RelaxedSolution
            The point, its multipliers and its violations, or a certificate.

        Raises
        ------
        TypeError
            If `solution` is not a `Solution`.
        ValueError
            If the dimensions of `solution` do not match `problem`.
        """
        require_solution_of(self.problem, solution, "relaxed problem")
        n, certificate = self.original.n, solution.certificate
        if isinstance(certificate, Farkas):
            lam, mu, lam_lb, lam_ub, lam_upper = self._form.restore_multipliers(certificate)
            certificate = build_farkas(self.original, lam, lam_upper, mu, lam_lb, lam_ub)
        elif certificate is not None:
            certificate = certificate[:n].copy()
        if solution.x is None:
            return RelaxedSolution(solution.status, solution.objective, certificate=certificate)
        lam, mu, lam_lb, lam_ub, lam_upper = self._form.restore_multipliers(solution)
        violations = Violations(*self._form.compute_violations(solution.x))
        magnitudes = np.abs(np.concatenate(violations))
        weights = np.append(self._weights, self._weights[: self.original.inequalities])
        penalty = float(weights @ (magnitudes**2 / 2 if self._squared else magnitudes))
        x = solution.x[:n].copy()
        return RelaxedSolution(
            solution.status, solution.objective, x, lam, mu, lam_lb, lam_ub, lam_upper, violations, penalty
        )

    def __repr__(self) -> str:
        return f"<Relaxation of {self.original}\n  problem {self.problem}>"


def _validate_weights(name: str, value: ArrayLike, row_count: int) -> Floats:
    weights = to_vector(name, value, row_count, broadcast=True)
    require_finite(name, weights, allowed=math.inf)
    if (weights < 0).any():
        raise ValueError(f"{name}[{weights.argmin()}] is negative, but a weight must be zero or more")
    return weights


def relax(
    qp: QP, inequalities: ArrayLike = math.inf, equalities: ArrayLike = math.inf, squared: bool = False
) -> Relaxation:
    """Replace rows of a problem by penalties on their violations.

    Parameters
    ----------
    qp : QP
        The problem. Its variable bounds stay hard.
    inequalities, equalities : float or array_like, default inf
        The nonnegative weight of each row of A and of C. A scalar is broadcast, and inf keeps a row hard. The
        weight of a two-sided row applies to both sides.
    squared : bool, default False
        Whether the penalty is ``weight * violation**2 / 2`` instead of ``weight * abs(violation)``.

    Returns
    -------
    Relaxation
        Solve its `problem`, and pass the solution to its `recover` method.

    Raises
    ------
    TypeError
        If `qp` is not a `QP`.
    ValueError
        If a weight is negative or NaN, or the number of weights is not the number of rows.

    Examples
    --------
    >>> import qpkit
    >>> relaxed = qpkit.relax(qpkit.QP([[1.0]], [0.0], A=[[1.0]], b=[3.0]), inequalities=2.0)
    >>> result = relaxed.recover(qpkit.solve(relaxed.problem))
    >>> result.x.round(6), result.violations.inequalities.round(6)
    (array([2.]), array([1.]))
    """
    if not isinstance(qp, QP):
        raise TypeError(f"relax takes a qpkit.QP, not {type(qp).__name__}")
    weights = np.append(
        _validate_weights("inequalities", inequalities, qp.inequalities),
        _validate_weights("equalities", equalities, qp.equalities),
    )
    return Relaxation(qp, weights, squared=bool(squared))
