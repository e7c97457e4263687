"""Auxiliary QPs that find a feasible point or an unbounded ray. Each is bounded below."""

import numpy as np
from scipy import sparse

from qpkit.linalg.norms import compute_inverse_norms
from qpkit.linalg.semidefinite import SemidefiniteFactor
from qpkit.linalg.types import Floats, as_matrix, slice_rows
from qpkit.problem import QP
from qpkit.transforms.slacks import SlackForm
from qpkit.transforms.stacked_constraints import StackedConstraints
from qpkit.validation.arrays import stack_rows


def build_elastic_problem(qp: QP, row_units: Floats) -> QP:
    """Over x and then s: minimise |s|^2 / 2, where row i of `qp` may be violated by row_units[i] * s[i].

    The bounds stay hard. If the minimum is positive, the multipliers are a Farkas certificate for `qp`.
    """
    constraints = qp.replace(G=None, g=np.zeros(qp.n), lb=np.minimum(qp.lb, qp.ub), constant=0.0, names=None)
    return SlackForm(constraints, np.ones(len(row_units)), squared=True, row_units=row_units).problem


def build_min_curvature_problem(qp: QP, descent_rate: float) -> QP:
    """Minimise r'Gr / 2 over the recession cone of the constraints, subject to g'r = -descent_rate.

    If the minimum is zero, r is a ray of `qp`.
    """
    g, rows, rhs, m, lb, ub, _ = qp.linear
    return qp.replace(
        g=np.zeros(qp.n),
        b=np.where(np.isfinite(rhs[:m]), 0.0, -np.inf),
        b_upper=np.where(np.isfinite(qp.b_upper), 0.0, np.inf),
        C=as_matrix(stack_rows(slice_rows(rows, m, len(rhs)), g[None])),
        d=np.append(np.zeros(qp.equalities), -descent_rate),
        lb=np.where(np.isfinite(lb), 0.0, -np.inf),
        ub=np.where(np.isfinite(ub), 0.0, np.inf),
        constant=0.0,
    )


def build_null_space_descent_problem(qp: QP, factor: SemidefiniteFactor, relaxation: float) -> QP:
    """In coordinates of the null space of G: project -g on to the recession cone of the constraints.

    The problem is strictly convex, and its solution is zero or a ray of `qp`. If `relaxation` is not zero,
    further variables let each constraint be violated by about that fraction of its norm.
    """
    constraints = StackedConstraints(qp)
    rates = factor.multiply_null_basis(constraints.M).toarray()
    slopes = factor.multiply_null_basis(sparse.csr_array(qp.g[None])).toarray()[0]
    if relaxation:
        rates = np.hstack([rates, np.diag(relaxation / compute_inverse_norms(constraints.M, axis=1))])
        slopes = np.append(slopes, np.zeros(len(rates)))
    return QP(
        np.eye(len(slopes)),
        slopes,
        rates[constraints.is_inequality],
        0.0,
        rates[~constraints.is_inequality],
        0.0,
    )
