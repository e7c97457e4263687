"""Verification of certificates: Farkas multipliers for infeasibility, and rays for unboundedness.

Each sum that should vanish must do so relative to its own terms, so the certificate is exact for data that
differ from the caller's in the twelfth digit. The inequality that it proves must exceed that error by a wide
margin. Solvers leave rounding errors where a certificate should be zero, so each is also tried with its
smallest entries dropped.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from qpkit.jit.decorators import compiled
from qpkit.linalg.rows import add_transposed_product, multiply_magnitudes
from qpkit.linalg.types import Csr, Floats, as_matrix
from qpkit.optimality.residuals import MAX_FLOOR_NORM, NEGLIGIBLE, ROUNDING
from qpkit.problem import QP
from qpkit.solution import Farkas, TwoSidedFarkas

_MAX_BACKWARD_ERROR = 1e-12
_MIN_ENTRY_WEIGHT = 1e-4  # a nonzero entry counts as at least this fraction of the largest entry
_MARGIN_OVER_ERROR = 1e4
_MIN_MARGIN = 1e-12
_MIN_BACKWARD_ERROR = 1e-17
_MAX_RAY_CURVATURE = 1e-14  # relative to the diagonal of G
_DROP_TOLERANCES = (0.0, 1e-13, 1e-10, 1e-8, 1e-6, 1e-4)


def _drop_small_entries(values: Floats, weights: Floats) -> Iterator[Floats]:
    """`values` at each drop tolerance that gives a new pattern."""
    sizes = np.abs(values) * weights
    previous_count = -1
    for tolerance in _DROP_TOLERANCES:
        kept = values * (sizes >= tolerance * sizes.max(initial=0.0))
        if (count := int(np.count_nonzero(kept))) != previous_count:
            previous_count = count
            yield kept


def _compute_backward_error(residuals: Floats, absolute_sums: Floats) -> float:
    positive = residuals > 0
    return float((residuals[positive] / np.maximum(absolute_sums[positive], 1e-300)).max(initial=0.0))


def _is_clearly_positive(weights: Floats, values: Floats, norms: Floats, backward_error: float) -> bool:
    """Whether weights'values is positive despite `backward_error`. Weight i multiplies a row of norms[i].

    Large weights on values of zero make any error look small, so each weight also counts at a typical value.
    """
    terms = np.abs(weights * values)
    total = weights @ values
    if not (backward_error <= _MAX_BACKWARD_ERROR and total > _MIN_MARGIN * terms.sum()):
        return False
    typical_value = (terms / terms.sum()) @ (np.abs(values) / norms)
    scale = max(terms.sum(), typical_value * (np.abs(weights) @ norms))
    return total > _MARGIN_OVER_ERROR * max(backward_error, _MIN_BACKWARD_ERROR) * scale


def _copy_if_valid(values: Any, length: int) -> Floats | None:
    values = np.zeros(length) if values is None else np.array(values, dtype=np.float64)
    return values if values.shape == (length,) and np.isfinite(values).all() else None


@compiled(allocates=False)
def _count_negligible(values: Floats) -> int:
    count = 0
    for value in values:
        count += 0.0 < abs(value) <= NEGLIGIBLE
    return count


def remove_rounding_conflicts(qp: QP) -> QP:
    """`qp` without contradictions of rounding size: crossed bounds, and rows such as 0 >= 1e-17.

    Verification accepts such violations and no certificate may rest on them, so backends should not see them.
    """
    if qp.bounds_cross:
        qp = qp.replace(lb=np.minimum(qp.lb, qp.ub), b=np.minimum(qp.b, qp.b_upper))
    _, rows, rhs, m, _, _, _ = qp.linear
    if not _count_negligible(rhs):
        return qp
    norms = np.empty(len(rhs))
    multiply_magnitudes(rows, np.ones(qp.n), norms)
    negligible = (np.abs(rhs) <= NEGLIGIBLE) & (norms == 0)
    rhs = np.where(negligible, 0.0, rhs)
    return qp.replace(b=rhs[:m], d=rhs[m:]) if negligible.any() else qp


def build_farkas(qp: QP, lam: Floats, lam_upper: Floats, *others: Floats) -> Farkas:
    """A certificate for `qp`. `others` are mu, lam_lb and lam_ub."""
    if not qp.is_two_sided:
        return Farkas(lam, *others)
    certificate = TwoSidedFarkas(lam, *others)
    certificate.lam_upper = lam_upper
    return certificate


def find_crossed_bounds(qp: QP) -> Farkas | None:
    """The certificate for a variable or row whose lower bound exceeds its upper by more than rounding."""
    if not qp.bounds_cross:
        return None
    lower, upper = np.append(qp.lb, qp.b), np.append(qp.ub, qp.b_upper)
    crossed = lower - upper > ROUNDING * (np.abs(lower) + np.abs(upper)) / 2
    if not crossed.any():
        return None
    on_bounds, on_rows = np.split((np.arange(len(lower)) == crossed.argmax()).astype(np.float64), [qp.n])
    return build_farkas(qp, on_rows, on_rows.copy(), np.zeros(qp.equalities), on_bounds, on_bounds.copy())


def verify_farkas(qp: QP, estimate: Farkas) -> Farkas | None:
    """`estimate`, cleaned and scaled to a largest entry of 1, if it proves `qp` infeasible.

    Only the multipliers of its rows are read: they determine the best multipliers of the bounds. A negative
    entry of `lam` belongs to the row's upper side.
    """
    _, rows, rhs, m, lb, ub, rhs_upper = qp.linear
    lam = _copy_if_valid(estimate.lam, m)
    mu = _copy_if_valid(estimate.mu, qp.equalities)
    if lam is None or mu is None:
        return None
    if certificate := find_crossed_bounds(qp):
        return certificate
    if len(rhs_upper):
        lam -= estimate.lam_upper if isinstance(estimate, TwoSidedFarkas) else 0.0
        rhs = np.append(np.where(lam < 0, rhs_upper, rhs[:m]), rhs[m:])
    else:
        lam = np.maximum(lam, 0.0)
    magnitudes = rows._replace(data=np.abs(rows.data)) if isinstance(rows, Csr) else np.abs(rows)
    row_sums = np.empty(len(rhs))
    multiply_magnitudes(rows, np.ones(qp.n), row_sums)
    usable = np.isfinite(rhs) & ((np.abs(rhs) > NEGLIGIBLE) | (row_sums > 0))
    norms = np.where(row_sums > 0, row_sums, 1.0)
    rhs = np.where(usable, rhs, 0.0)
    # A conflict that the floor of the optimality rule would accept is rounding error in the right-hand sides.
    distances = np.abs(np.concatenate((rhs / norms, lb, ub)))
    floors = NEGLIGIBLE * min(distances[distances < np.inf].max(initial=0.0), MAX_FLOOR_NORM) * row_sums
    for z in _drop_small_entries(np.concatenate((lam, mu)) * usable, norms):
        combination, absolute_sums = np.zeros((2, qp.n))
        add_transposed_product(rows, z, combination)
        padding = _MIN_ENTRY_WEIGHT * (np.abs(z) * norms).max(initial=0.0) / norms * (z != 0)
        add_transposed_product(magnitudes, np.abs(z) + padding, absolute_sums)
        bound = np.where(combination < 0, lb, ub)
        # An entry of rounding size is better left uncancelled than multiplied by a distant bound.
        is_significant = np.abs(combination) > _MAX_BACKWARD_ERROR * absolute_sums
        for cancelled in (np.isfinite(bound), np.isfinite(bound) & is_significant):
            conflict = z @ rhs - combination[cancelled] @ bound[cancelled]
            if conflict > np.abs(z) @ floors and _is_clearly_positive(
                np.concatenate((z, -combination[cancelled])),
                np.concatenate((rhs, bound[cancelled])),
                np.concatenate((norms, np.ones(np.count_nonzero(cancelled)))),
                _compute_backward_error(np.where(cancelled, 0.0, np.abs(combination)), absolute_sums),
            ):
                on_bounds = -combination * cancelled
                parts = z[:m], z[m:], np.maximum(on_bounds, 0.0), np.maximum(-on_bounds, 0.0)
                max_abs = np.abs(np.concatenate(parts)).max()
                lam, *others = (part / max_abs + 0.0 for part in parts)
                return build_farkas(qp, np.maximum(lam, 0.0), np.maximum(-lam, 0.0), *others)
    return None


def verify_ray(qp: QP, estimate: Floats) -> Floats | None:
    """`estimate`, cleaned and scaled to a largest entry of 1, if the objective is unbounded below along it.

    That proves `qp` unbounded once it is known to have a feasible point.
    """
    g, rows, rhs, m, lb, ub, _ = qp.linear
    has_lower = np.isfinite(rhs)
    has_upper = np.append(np.isfinite(qp.b_upper), has_lower[m:])
    direction = _copy_if_valid(estimate, qp.n)
    if direction is None:
        return None
    direction[np.isfinite(np.where(direction < 0, lb, ub))] = 0.0
    if not direction.any():
        return None
    M = as_matrix(rows)
    magnitudes = abs(M)
    hessian = qp.hessian
    for ray in _drop_small_entries(direction / np.abs(direction).max(), np.ones(qp.n)):
        padded = np.abs(ray) + _MIN_ENTRY_WEIGHT * (ray != 0)
        rates = M @ ray
        violations = np.maximum(-rates * has_lower, rates * has_upper)
        product = hessian.product(ray)
        backward_error = max(
            _compute_backward_error(violations, magnitudes @ padded),
            _compute_backward_error(np.abs(product), hessian.magnitude(padded)),
        )
        has_zero_curvature = ray @ product <= _MAX_RAY_CURVATURE * (np.abs(hessian.diagonal()) @ (ray * ray))
        if has_zero_curvature and _is_clearly_positive(ray, -g, np.ones(qp.n), backward_error):
            return ray + 0.0
    return None
