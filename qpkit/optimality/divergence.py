"""Whether large entries of a point come from the problem's data, or from an iterate that has diverged.

A diverged iterate has rounding errors large enough to hide any residual. The compiled rule therefore allows
rounding only up to the data in each variable's own equations. Here its whole connected component counts,
and so does the part of x that G and the active constraints determine.
"""

import numpy as np
from scipy import sparse

from qpkit.errors import TooLargeError
from qpkit.hessians.explicit import Explicit
from qpkit.hessians.low_rank import LowRank
from qpkit.linalg.definiteness import is_definite
from qpkit.linalg.saddle_system import factorise_saddle_system
from qpkit.linalg.types import Floats, Indices, as_matrix
from qpkit.optimality.residuals import (
    MAX_DISTANCE,
    MAX_EXTENT_RATIO,
    MAX_MULTIPLIER_RATIO,
    ROUNDING,
    Point,
    compute_data_extents,
)
from qpkit.problem import QP
from qpkit.validation.arrays import copy_matrix

_MAX_TERM_RATIO = 1e3  # of a variable's multiplier terms in the Lagrangian to the terms of the objective
# At unit diagonal. A smaller eigenvalue puts x so far away that its rounding error could hide a ray's slope.
_MIN_EIGENVALUE = 1e-8


def label_components(qp: QP) -> tuple[Indices, Indices]:
    """The connected component of each variable and of each row. An implicit G connects all variables."""
    hessian = qp.hessian
    if isinstance(hessian, Explicit):
        links = abs(sparse.csr_array(as_matrix(hessian.rows))) + sparse.eye_array(qp.n)
    else:
        links = sparse.csr_array(
            as_matrix(hessian.factor).T if isinstance(hessian, LowRank) else np.ones((1, qp.n))
        )
    incidence = sparse.vstack([sparse.csr_array(as_matrix(qp.rows)), links], format="csr") != 0
    labels = sparse.csgraph.connected_components(
        sparse.block_array([[None, incidence.T], [incidence, None]]), directed=False
    )[1]
    return labels[: qp.n], labels[qp.n : qp.n + qp.rows.shape[0]]


def _spread_maximum(values: Floats, labels: Indices) -> Floats:
    maxima = np.zeros(labels.max() + 1)
    np.maximum.at(maxima, labels, values)
    return maxima[labels]


def _project_out_free_directions(qp: QP, x: Floats, labels: Indices, relative_tolerance: float) -> Floats:
    """The shortest point with the same Gx and the same active constraints as `x`, after scaling.

    An iterate can diverge only along the directions that are removed. A G whose entries are not stored is
    left out, which can only remove more.
    """
    hessian, linear = qp.hessian, qp.linear
    rows = sparse.csr_array(as_matrix(qp.rows))
    activities = rows @ x
    slacks = activities - linear.rhs
    slacks[qp.inequalities :] = 0.0
    upper = slice(len(linear.rhs_upper))
    slacks[upper] = np.minimum(slacks[upper], linear.rhs_upper - activities[upper])
    rows = rows[slacks <= relative_tolerance * (abs(rows) @ np.abs(x))]
    G = sparse.csr_array(as_matrix(hessian.rows) if isinstance(hessian, Explicit) else (qp.n, qp.n))
    # G gets a unit diagonal, and each variable without curvature the largest size in its component.
    roots = np.sqrt(np.maximum(hessian.diagonal(), 0.0))
    sizes = np.maximum(_spread_maximum(roots * np.abs(x), labels), 1.0)
    weights = np.where(roots > 0, roots, sizes / np.maximum(np.abs(x), 1.0))
    scaling = sparse.diags_array(1 / weights)
    is_at_bound = np.minimum(x - linear.lb, linear.ub - x) <= relative_tolerance * np.abs(x)
    B = rows @ scaling
    row_norms = np.sqrt(B.power(2).sum(axis=1))
    B = sparse.diags_array(1 / np.where(row_norms > 0, row_norms, 1.0)) @ B
    if isinstance(hessian, LowRank):  # eliminating these rows adds FF' to H
        G = sparse.diags_array(hessian.shift)
        B = sparse.vstack([B, sparse.csr_array(as_matrix(hessian.factor).T) @ scaling], format="csr")
    H = scaling @ G @ scaling + sparse.diags_array(is_at_bound.astype(float))
    solve = factorise_saddle_system(H, B, _MIN_EIGENVALUE, 1.0)
    return x - solve(np.append(_MIN_EIGENVALUE * weights * x, np.zeros(B.shape[0])))[: qp.n] / weights


def has_diverged(qp: QP, point: Point, gradient: Floats, relative_tolerance: float) -> bool:
    """Whether x or the multipliers are larger than their component's data can explain."""
    labels = label_components(qp)[0]
    multiplier_sums = abs(as_matrix(qp.rows)).T @ np.abs(point.z) + point.lam_lb + point.lam_ub
    max_terms = MAX_MULTIPLIER_RATIO * relative_tolerance * _spread_maximum(np.abs(gradient), labels)
    # Gradients in other units, such as those of residual variables, compare only through the objective.
    objective_terms = np.bincount(labels, np.abs(gradient * point.x))[labels]
    max_terms += ROUNDING * _MAX_TERM_RATIO * objective_terms / np.maximum(np.abs(point.x), 1.0)
    if (relative_tolerance * np.minimum(multiplier_sums, 1.0) + ROUNDING * multiplier_sums > max_terms).any():
        return True

    def find_distant_variables(extents: Floats) -> Indices:
        max_distances = np.maximum(MAX_DISTANCE, MAX_EXTENT_RATIO * _spread_maximum(extents, labels))
        return np.flatnonzero(np.isin(labels, labels[~(np.abs(point.x) <= max_distances)]))

    extents = np.empty(qp.n)
    magnitude = qp.hessian.multiply_abs(point.x)
    compute_data_extents(qp.linear, point.x, magnitude, extents)
    # Divergence leaves Gx unchanged, so the fraction of its terms that does not cancel is determined too.
    uncancelled = np.abs(gradient - qp.linear.g) / np.where(magnitude > 0, magnitude, 1.0)
    extents = np.maximum(extents, np.abs(point.x) * uncancelled)
    if not len(distant := find_distant_variables(extents)):
        return False
    hessian = qp.hessian
    if isinstance(hessian, Explicit) and is_definite(
        copy_matrix("G", as_matrix(hessian.rows)[distant][:, distant])
    ):
        return False  # there is no ray
    try:
        determined = _project_out_free_directions(qp, point.x, labels, relative_tolerance)
    except TooLargeError:
        return True
    return bool(len(find_distant_variables(np.maximum(extents, np.abs(determined)))))
