"""Stage 3 of a solve: the only code that turns a backend's candidate into a status."""

import numpy as np
from numpy.typing import ArrayLike

from qpkit.hessians.explicit import Explicit
from qpkit.hessians.running import RunningProduct
from qpkit.linalg.types import Floats
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.certificates import verify_farkas, verify_ray
from qpkit.optimality.residuals import (
    HessianTerms,
    Measurement,
    Point,
    drop_negligible_entries,
    measure_optimality,
)
from qpkit.optimality.tolerance import DEFAULT_TOLERANCE, Tolerance
from qpkit.problem import QP
from qpkit.solution import HEADER_LENGTH, OBJECTIVE_INDEX, Farkas, Residuals, Solution, Status
from qpkit.validation.arrays import to_vector


def verify_candidate(
    qp: QP, candidate: Candidate, tolerance: Tolerance = DEFAULT_TOLERANCE, backend: str = ""
) -> Solution:
    """The solution for `candidate`, with the status that its residuals or certificate on `qp` justify."""
    reported = Status(candidate.status)
    iterations = int(candidate.iterations)
    status = Status.inaccurate if reported.settled else reported
    with np.errstate(all="ignore"):  # a diverged candidate fails verification without a warning
        if (certificate := _verify_certificate(qp, candidate, tolerance)) is not None:
            solution = Solution(reported, backend, iterations, certificate=certificate)
            solution._feasible_point = candidate.x if reported == Status.unbounded else None
            return solution
        if candidate.x is None:
            return Solution(status, backend, iterations)
        values, point = _pack_candidate(qp, candidate)
        running = candidate.product
        is_reusable = (
            tolerance.stationarity and type(running) is RunningProduct and running.hessian is qp.hessian
        )
        if running and is_reusable:
            product = running.estimate(point.x, compute_max_product_error(qp, point))
        else:
            product = qp.hessian.product(point.x)
        measurement = measure_point(qp, point, tolerance, product)
        gradient = product + qp.linear.g
    values[:HEADER_LENGTH] = measurement
    values[OBJECTIVE_INDEX] += qp.constant
    if upper_count := len(qp.linear.rhs_upper):
        values[-upper_count:] = np.maximum(-point.z[:upper_count], 0.0)
        point.z[:upper_count] += values[-upper_count:]
    status = Status.optimal if measurement.excess <= 1 else status
    solution = Solution(status, backend, iterations, values, qp.n, qp.inequalities, upper_count=upper_count)
    solution.gradient = gradient
    if running and is_reusable and qp.hessian.allows_estimates:
        solution._gradient_error = running.error.copy()
    return solution


def compute_max_product_error(qp: QP, point: Point) -> Floats | float:
    """The error in each entry of Gx that can change neither the status nor the objective and the gap.

    For a variable at a bound of zero it is the multiplier, which can absorb that error and keep its sign.
    """
    if not qp.hessian.allows_estimates:
        return 0.0
    linear = qp.linear
    multipliers = np.where(linear.lb == 0, point.lam_lb, 0.0) + np.where(linear.ub == 0, point.lam_ub, 0.0)
    return np.where((point.x == 0) & (multipliers > 0), multipliers, 0.0)


def measure_point(qp: QP, point: Point, tolerance: Tolerance, product: Floats | None = None) -> Measurement:
    """Apply the optimality rule to `point`. `product` is Gx, if the caller has it.

    If `point` is optimal only without its negligible entries, they are set to zero in it and in `product`.
    """
    product = qp.hessian.product(point.x) if product is None else product
    measurement = _measure_with_product(qp, point, tolerance, product)
    if not 1 < measurement.excess < np.inf or not tolerance.relative:
        return measurement
    cleaned = Point(*(part.copy() for part in point))
    if not drop_negligible_entries(cleaned):
        return measurement
    cleaned_product = product
    if (dropped := np.flatnonzero(cleaned.x != point.x)).size:
        # Subtracting the dropped columns would leave rounding errors where the product should vanish.
        is_incremental = bool(tolerance.stationarity)
        cleaned_product = (
            product - qp.hessian.product(point.x[dropped], dropped)
            if is_incremental
            else qp.hessian.product(cleaned.x)
        )
    cleaned_measurement = _measure_with_product(qp, cleaned, tolerance, cleaned_product)
    if not cleaned_measurement.excess <= 1:
        return measurement
    for part, cleaned_part in zip((*point, product), (*cleaned, cleaned_product)):
        part[:] = cleaned_part
    return cleaned_measurement


def _measure_with_product(qp: QP, point: Point, tolerance: Tolerance, product: Floats) -> Measurement:
    hessian = qp.hessian
    linear = qp.linear
    # An operator's `magnitude` is a cheap bound over all variables: it can reject a point but not accept one.
    terms = HessianTerms(product, hessian.magnitude(point.x), hessian.diagonal(), True)
    measurement = measure_optimality(linear, point, terms, tolerance)
    if not tolerance.relative:
        from qpkit.optimality.gap import correct_gap

        return correct_gap(qp, point, measurement, tolerance)
    if measurement.excess > 1:
        terms = terms._replace(caps_rounding=False)
        uncapped = measure_optimality(linear, point, terms, tolerance)
        if not uncapped.excess <= 1 or _has_diverged(qp, point, product + linear.g, tolerance):
            return measurement
        measurement = uncapped
    if isinstance(hessian, Explicit):
        return measurement
    measurement = measure_optimality(linear, point, terms._replace(magnitude=np.abs(product)), tolerance)
    if measurement.excess <= 1:
        return measurement
    return measure_optimality(
        linear, point, terms._replace(magnitude=hessian.multiply_abs(point.x)), tolerance
    )


def _has_diverged(qp: QP, point: Point, gradient: Floats, tolerance: Tolerance) -> bool:
    from qpkit.optimality.divergence import has_diverged  # SciPy's sparse module is slow to import

    return has_diverged(qp, point, gradient, tolerance.relative)


def is_feasible(qp: QP, x: Floats, tolerance: Tolerance) -> bool:
    """Whether `x` satisfies the constraints, by the rule for optimal points."""
    feasibility_problem = qp.replace(G=None, g=np.zeros(qp.n))
    point = _pack_candidate(qp, Candidate(Status.optimal, x))[1]
    return measure_point(feasibility_problem, point, tolerance).excess <= 1


def kkt_residuals(
    qp: QP,
    x: ArrayLike,
    lam: ArrayLike | None = None,
    mu: ArrayLike | None = None,
    lam_lb: ArrayLike | None = None,
    lam_ub: ArrayLike | None = None,
    lam_upper: ArrayLike | None = None,
) -> Residuals:
    """Compute the residuals of any point and multipliers, such as another solver's.

    Parameters
    ----------
    qp : QP
        The problem.
    x : array_like
        The point.
    lam, mu, lam_lb, lam_ub, lam_upper : array_like, optional
        The multipliers, signed as in `Solution`. Absent ones are zero. A negative multiplier of an inequality
        counts in the dual residual.

    Returns
    -------
    Residuals
    """
    candidate = Candidate(Status.optimal, to_vector("x", x, qp.n), lam, mu, lam_lb, lam_ub)  # type: ignore[arg-type]
    point = _pack_candidate(qp, candidate)[1]
    if lam_upper is not None:
        point.z[: qp.inequalities] -= to_vector("lam_upper", lam_upper, qp.inequalities)
    with np.errstate(all="ignore"):
        terms = HessianTerms(qp.hessian.product(point.x), np.zeros(qp.n), qp.hessian.diagonal(), True)
        return Residuals(*measure_optimality(qp.linear, point, terms, DEFAULT_TOLERANCE)[:OBJECTIVE_INDEX])


def _pack_candidate(qp: QP, candidate: Candidate) -> tuple[Floats, Point]:
    """The packed values of a `Solution`, with a blank header, and the point as views of them."""
    n = qp.n
    values = np.zeros(HEADER_LENGTH + len(qp.vectors))
    start = HEADER_LENGTH
    for name, length in (
        ("x", n),
        ("lam_lb", n),
        ("lam_ub", n),
        ("lam", qp.inequalities),
        ("mu", qp.equalities),
    ):
        if (part := getattr(candidate, name)) is not None:
            is_canonical = type(part) is np.ndarray and part.shape == (length,) and part.dtype == np.float64
            values[start : start + length] = part if is_canonical else to_vector(name, part, length)
        start += length
    body = values[HEADER_LENGTH:start]
    return values, Point(body[:n], body[3 * n :], body[n : 2 * n], body[2 * n : 3 * n])


def _verify_certificate(qp: QP, candidate: Candidate, tolerance: Tolerance) -> Farkas | Floats | None:
    estimate = candidate.certificate
    if isinstance(estimate, Farkas):
        return verify_farkas(qp, estimate) if candidate.status == Status.infeasible else None
    if candidate.status == Status.unbounded and candidate.x is not None and estimate is not None:
        return verify_ray(qp, estimate) if is_feasible(qp, candidate.x, tolerance) else None
    return None
