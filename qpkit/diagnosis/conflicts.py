"""Irreducible infeasible subsystems (IIS), by reducing the support of a Farkas certificate.

The supports of the vertices of the alternative polyhedron are the IISs (Gleeson and Ryan, 1990, "Identifying
minimally infeasible subsystems of inequalities"). Equivalently, a certificate's support is irreducible when
its rows have a one-dimensional left null space. While there is a second null vector, a step along it to the
first zero multiplier removes a constraint, as in Carathéodory's theorem. Unlike a deletion filter, this needs
no solve for each constraint.
"""

import copy
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qpkit.diagnosis.formatting import MAX_REPORT_LINES, format_constraints
from qpkit.driver.certificate_search import find_point_or_certificate
from qpkit.driver.options import build_settings
from qpkit.driver.pipeline import solve, solve_with_settings
from qpkit.linalg.types import Floats, Indices
from qpkit.optimality.certificates import build_farkas, verify_farkas
from qpkit.optimality.settings import Settings
from qpkit.problem import QP
from qpkit.refinement.certificates import build_null_space_projector, weight_rows
from qpkit.runtime import clock
from qpkit.solution import Farkas, Solution
from qpkit.transforms.ranged_form import scale_matrix
from qpkit.transforms.stacked_constraints import Constraint, StackedConstraints
from qpkit.transforms.two_sided import OneSidedForm

_MIN_SUPPORT_FOR_LP = 30  # above this, one LP is faster than a null-space step for each constraint
_MAX_LP_COUNT = 20  # bounds the time spent on LPs that remove few constraints
_DROP_TOLERANCE = 1e-11  # a relative contribution at the level of the null-space projector's error
_MIN_RETAINED_FRACTION = 1e-7  # a multiplier that the projection shrinks further was only rounding error
_MIN_NULL_VECTOR_NORM = 1e-4  # a smaller component beside the certificate is projection error
_MIN_BASIC_MULTIPLIER = 1e-4  # far above the LP's tolerance, for multipliers whose mean is about 1


def _sort_support_by_weight(constraints: StackedConstraints, z: Floats) -> Indices:
    """Return the support of `z`, by decreasing product of multiplier and row norm."""
    support = np.flatnonzero(z)
    weights = np.abs(z[support]) * abs(constraints.M[support]).sum(axis=1)
    return support[np.argsort(-weights, kind="stable")]


class Conflict:
    """An infeasible subsystem of a problem's constraints, as returned by `conflict`.

    Iteration yields a named tuple with the `kind`, `index` and `name` of each constraint. The conflict of a
    feasible problem is empty, and therefore false.

    Attributes
    ----------
    inequalities, equalities, lower_bounds, upper_bounds : numpy.ndarray of int
        The indices of the constraints of each kind.
    certificate : Farkas or None
        A certificate of infeasibility whose support is these constraints, or None if there are none.
    irreducible : bool
        Whether removing any one constraint is known to make the subsystem feasible. It is false only if
        rounding error or the time limit stopped the reduction.
    """

    inequalities: Indices
    equalities: Indices
    lower_bounds: Indices
    upper_bounds: Indices
    certificate: Farkas | None
    irreducible: bool

    def __init__(self, constraints: StackedConstraints, z: Floats, *, irreducible: bool = True) -> None:
        self.irreducible = irreducible
        self._constraints = constraints
        self._z = z
        self._members = np.flatnonzero(z)
        *multipliers, lam_upper = constraints.split_by_kind(z / (np.abs(z).max(initial=0.0) or 1.0))
        lam, *others = multipliers
        self.certificate = build_farkas(constraints.qp, lam, lam_upper, *others) if z.any() else None
        self.inequalities, self.equalities, self.lower_bounds, self.upper_bounds = map(
            np.flatnonzero, multipliers
        )

    @property
    def upper_sides(self) -> Indices:
        """The indices of the rows of A whose upper side, ``Ax <= b_upper``, is in the subsystem."""
        return np.flatnonzero(self._constraints.split_by_kind(self._z)[-1])

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Constraint]:
        return map(self._constraints.__getitem__, self._members.tolist())

    def __repr__(self) -> str:
        if not self:
            return "No conflict: the constraints are feasible."
        if len(self) == 1:
            heading = "This constraint cannot hold:"
        elif self.irreducible:
            heading = f"These {len(self)} constraints cannot all hold, though they can without any one:"
        else:
            heading = f"These {len(self)} constraints cannot all hold (some may be redundant):"
        is_truncated = len(self) > MAX_REPORT_LINES
        indices = _sort_support_by_weight(self._constraints, self._z) if is_truncated else self._members
        return "\n".join([heading, *format_constraints(self._constraints, indices)])


class _ReductionStep(NamedTuple):
    """Multipliers `z` in the left null space of `constraints.M`, and others of smaller support, if any."""

    constraints: StackedConstraints
    z: Floats
    reduced_z: Floats | None


def _take_null_space_step(constraints: StackedConstraints, z: Floats) -> _ReductionStep:
    """Project `z` on the left null space of its rows, then step along a second null vector if one exists."""
    z = z.copy()
    while True:
        if not len(support := np.flatnonzero(z)):
            return _ReductionStep(constraints, z, None)
        rows = weight_rows(constraints.M[support], z[support])
        rhs_terms = (z * constraints.h)[support]
        project = build_null_space_projector(rows)
        factors = project(np.ones(len(support)))
        contributes = abs(rows).sum(axis=1) > _DROP_TOLERANCE
        contributes |= np.abs(rhs_terms) > _DROP_TOLERANCE * rhs_terms.sum()
        is_retained = contributes & (factors > _MIN_RETAINED_FRACTION)
        z[support] *= np.where(is_retained, factors, 0.0)
        if is_retained.all():
            break
    direction = project(np.random.default_rng(0).standard_normal(len(support))) / factors
    direction -= direction.mean()
    if not np.abs(direction).max() > _MIN_NULL_VECTOR_NORM:
        return _ReductionStep(constraints, z, None)
    if rhs_terms @ (direction * factors) > 0:  # h'z must not decrease
        direction = -direction
    factors = 1 - direction / direction.max()
    reduced_z = z.copy()
    reduced_z[support] *= np.where(factors > _DROP_TOLERANCE, factors, 0.0)
    return _ReductionStep(constraints, z, reduced_z)


def _solve_alternative_lp(
    constraints: StackedConstraints, z: Floats, deadline: float
) -> tuple[Floats, Floats]:
    """Minimise a randomly weighted sum of the multipliers, each relative to its value in `z`.

    The minimiser is a vertex of the alternative polyhedron. Return it twice: restricted to the multipliers
    that are clearly basic, and complete, because a small multiplier may be necessary or rounding error.
    """
    support = np.flatnonzero(z)
    rows = weight_rows(constraints.M[support], z[support])
    rhs_terms = (z * constraints.h)[support]
    weights = np.random.default_rng(0).uniform(1, 2, (len(support), 1))
    A = sparse.hstack([rows, sparse.csr_array(weights)], format="csr")
    b = rhs_terms * (len(support) / rhs_terms.sum())
    g = np.append(np.zeros(rows.shape[1]), len(support))
    solution = solve_with_settings(QP(None, g, A, b), "interior_point", Settings(deadline=deadline))
    if solution.x is None or solution.lam is None:
        return z, z
    complete_z = z.copy()
    complete_z[support] *= np.maximum(solution.lam, 0.0)
    basic_z = complete_z.copy()
    basic_z[support] *= solution.lam > np.minimum(A @ solution.x - b, _MIN_BASIC_MULTIPLIER)
    return basic_z, complete_z


def _is_certificate(constraints: StackedConstraints, z: Floats) -> bool:
    return verify_farkas(constraints.qp, constraints.split(z)) is not None


def _apply_backward_error(constraints: StackedConstraints, z: Floats) -> StackedConstraints:
    """Perturb M by the componentwise backward error of the certificate `z`, so that M'z is exactly zero.

    Multipliers can decay geometrically along a chain of rows, and a certificate truncates that sequence.
    """
    M = constraints.M
    relative_error = np.nan_to_num((M.T @ z) / (abs(M).T @ np.abs(z)))
    perturbed = copy.copy(constraints)
    perturbed.M = M - scale_matrix(abs(M), np.sign(z), relative_error)
    return perturbed


def _generate_candidates(step: _ReductionStep, deadline: float, *, use_lp: bool) -> Iterator[Floats]:
    """Yield possible certificates with a smaller support than `step.z`, the smallest first."""
    constraints, z, reduced_z = step
    if use_lp and np.count_nonzero(z) > _MIN_SUPPORT_FOR_LP:
        support = _sort_support_by_weight(constraints, z)
        for count in (_MIN_SUPPORT_FOR_LP // 2, 2 * _MIN_SUPPORT_FOR_LP):
            yield z * np.isin(np.arange(len(z)), support[:count])
        yield from _solve_alternative_lp(constraints, z, deadline)
    if reduced_z is not None:
        yield reduced_z


def _find_valid_step(
    original: StackedConstraints, current: StackedConstraints, candidates: Iterable[Floats]
) -> _ReductionStep | None:
    """Return the step from the first candidate whose projection is a certificate for `original`."""
    for z in candidates:
        step = _take_null_space_step(current, z)
        if _is_certificate(original, step.z):
            return step
        if _is_certificate(original, z):
            step = _take_null_space_step(_apply_backward_error(original, z), z)
            if _is_certificate(original, step.z):
                return step
    return None


def _reduce_certificate(constraints: StackedConstraints, z: Floats, deadline: float) -> Conflict:
    step = _find_valid_step(constraints, constraints, [z])
    step_count = 0
    while step is not None:
        z = step.z
        step_count += 1
        if step.reduced_z is None:
            return Conflict(constraints, z)
        if clock.get_time() >= deadline:
            break
        candidates = _generate_candidates(step, deadline, use_lp=step_count <= _MAX_LP_COUNT)
        step = _find_valid_step(constraints, step.constraints, candidates)
    return Conflict(constraints, z, irreducible=False)


def _find_point_or_certificate(qp: QP) -> Floats | Farkas | None:
    if not qp.is_two_sided:
        return find_point_or_certificate(qp, solve, build_settings())
    form = OneSidedForm(qp)
    result = find_point_or_certificate(form.problem, solve, build_settings())
    if not isinstance(result, Farkas):
        return result
    return verify_farkas(qp, result._replace(lam=form.merge_multipliers(result.lam)))


def conflict(qp: QP, solution: Solution | None = None, *, time_limit: float | None = None) -> Conflict:
    """Find an irreducible infeasible subsystem (IIS) of a problem's constraints and bounds.

    Parameters
    ----------
    qp : QP
        The problem.
    solution : Solution, optional
        An infeasible solution of `qp`, whose certificate saves a solve.
    time_limit : float, optional
        The seconds after which the current subsystem is returned, with `irreducible` false.

    Returns
    -------
    Conflict
        One IIS, which need not be the smallest or the only one. It is empty if `qp` is feasible.

    Raises
    ------
    TypeError
        If `qp` is not a `QP`.
    ArithmeticError
        If neither a feasible point nor a certificate of infeasibility can be verified.

    References
    ----------
    J. Gleeson and J. Ryan (1990). Identifying minimally infeasible subsystems of inequalities.

    Examples
    --------
    >>> import qpkit
    >>> print(qpkit.conflict(qpkit.QP(None, [1, 1], A=[[1, 2]], b=[10], ub=[2, 3])))
    These 3 constraints cannot all hold, though they can without any one:
      A[0]: x[0] + 2 x[1] >= 10
      x[0] <= 2
      x[1] <= 3
    """
    if not isinstance(qp, QP):
        raise TypeError(f"conflict takes a qpkit.QP, not {type(qp).__name__}")
    deadline = build_settings(time_limit=time_limit).deadline
    result: Farkas | Floats | None = None
    if solution is not None and isinstance(solution.certificate, Farkas):
        result = verify_farkas(qp, solution.certificate)
    result = result or _find_point_or_certificate(qp)
    if result is None:
        raise ArithmeticError(
            "qp is too close to the boundary of feasibility: "
            "neither a feasible point nor a certificate of infeasibility was found"
        )
    constraints = StackedConstraints(qp)
    if not isinstance(result, Farkas):
        return Conflict(constraints, np.zeros(len(constraints.h)))
    with np.errstate(all="ignore"):
        return _reduce_certificate(constraints, constraints.join_multipliers(result), deadline)
