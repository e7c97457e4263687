"""The dual of a linear SVM with w among its variables.

With a large C or unscaled data, the sum w = F'x loses the significant digits of w to cancellation, however
accurate x is. In the lifted problem of `qpkit.transforms.lifting`, the equalities F'x - w = 0 need only hold
to their own rounding error, and their multipliers give w at full precision.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import qpkit
from qpkit.linalg.types import Floats, as_matrix
from qpkit.transforms.lifting import lift_low_rank

MAX_VARIABLE_SIZE = 1e5
"""Variables are scaled down to this size, because qpkit treats much larger ones as a sign of divergence."""

# Estimated relative error of the product FF'x, which accumulates over many terms.
_PRODUCT_ROUNDING = 1e-14
# Lifting is used once the estimated error of the gradient exceeds this fraction of tol.
_MAX_ERROR_TO_TOL = 0.1
# An error below this fraction of the mean |g| does not justify the time of a lifted solve.
_MIN_RELATIVE_ERROR = 1e-7
# Each feature adds an equality, and the cost of factorising them is cubic in their number.
_MAX_RANK = 1000


@dataclass(frozen=True)
class LiftedSolution:
    """The fields of a `qpkit.Solution` of the original dual, and `w`, from which `gradient` is computed.

    `lifted_solution` is the solution of the lifted QP, for warm starts.
    """

    w: Floats
    x: Floats
    mu: Floats
    gradient: Floats
    objective: float
    lifted_solution: Any
    status: qpkit.Status
    kkt: Any
    excess: float
    iterations: int


def build_diagonal_hessian(entries: Floats) -> qpkit.LowRank:
    """Return diag(entries) as a Hessian of rank zero."""
    return qpkit.LowRank(np.empty((len(entries), 0)), entries)


def _estimate_variable_sizes(qp: Any) -> Floats:
    """Estimate each variable's magnitude from its bounds or its diagonal shift; zero if it has neither."""
    bound = np.maximum(-qp.lb, qp.ub)
    shift = qp.hessian.shift
    return np.where(bound < math.inf, bound, np.abs(qp.g) / np.where(shift > 0.0, shift, math.inf))


def needs_lifting(qp: qpkit.QP, tol: float) -> bool:
    """Whether `qp` can be lifted, and rounding in F'x may prevent a gradient that is accurate to `tol`."""
    G = qp.hessian
    if not isinstance(G, qpkit.LowRank) or qp.inequalities or not 0 < G.rank <= min(_MAX_RANK, G.size):
        return False
    diagonal = G.diagonal()
    sizes = _estimate_variable_sizes(qp)
    error = _PRODUCT_ROUNDING * math.sqrt(diagonal.max() * np.einsum("i,i,i->", diagonal, sizes, sizes))
    return bool(error > _MAX_ERROR_TO_TOL * tol and error > _MIN_RELATIVE_ERROR * np.abs(qp.g).mean())


class LiftedDual:
    """`qp` is `dual_qp` in the variables (x, w) / `scale`, with its objective divided by `scale`."""

    def __init__(self, dual_qp: Any) -> None:
        self.dual_qp = dual_qp
        # A power of two, so that a variable at its bound is exactly at the bound after unscaling.
        min_scale = max(_estimate_variable_sizes(dual_qp).max() / MAX_VARIABLE_SIZE, 1.0)
        self.scale = scale = 2.0 ** math.ceil(math.log2(min_scale))
        diagonal, equality_matrix = lift_low_rank(dual_qp.hessian, dual_qp.C)
        zeros = np.zeros(dual_qp.hessian.rank)
        self.qp = qpkit.QP(
            build_diagonal_hessian(scale * diagonal),
            np.r_[dual_qp.g, zeros],
            C=equality_matrix,
            d=np.r_[dual_qp.d / scale, zeros],
            lb=np.r_[dual_qp.lb / scale, zeros - math.inf],
            ub=np.r_[dual_qp.ub / scale, zeros + math.inf],
        )

    def recover_solution(self, solution: Any) -> LiftedSolution:
        """Convert a solution of `qp`, which must have a point, to the variables of `dual_qp`."""
        dual_qp = self.dual_qp
        x = self.scale * solution.x[: dual_qp.n]
        w = -solution.mu[dual_qp.equalities :]
        return LiftedSolution(
            w=w,
            x=x,
            mu=solution.mu[: dual_qp.equalities],
            gradient=dual_qp.g + dual_qp.hessian.shift * x + as_matrix(dual_qp.hessian.factor) @ w,
            objective=self.scale * solution.objective,
            lifted_solution=solution,
            status=solution.status,
            kkt=solution.kkt,
            excess=solution.excess,
            iterations=solution.iterations,
        )
