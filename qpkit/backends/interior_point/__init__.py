"""A primal-dual interior-point method.

It takes the predictor-corrector steps of Mehrotra (1992) from an infeasible start, and changes to a
homogeneous embedding if they stall. docs/interior-point.md describes it.
M stands for the rows of A and C together. The modules, from the top down:

    run                     termination, verification of points and certificates, and iteration_log
    formulation             the choice of KKT system
    transform               the map to the problem that is iterated on: substitution, presolve, scaled_problem
    engine                  calls to the compiled code, whose state is in workspace
    iteration               the compiled loop: initial_point, residuals, progress, polish, projection
    predictor_corrector     one step, and its extension in embedding
    newton                  one search direction: regularisation, refinement, products
    kkt_system, kkt_setup   factorisation and solves: dense_kkt, sparse_kkt
"""

from typing import Any

from qpkit.backends.interior_point.formulation import select_formulation
from qpkit.backends.interior_point.kkt_setup import CostEstimate, build_kkt_system
from qpkit.backends.interior_point.kkt_system import KKTSystem
from qpkit.backends.interior_point.run import Run
from qpkit.backends.interior_point.transform import Transform
from qpkit.hessians.explicit import Explicit
from qpkit.hessians.low_rank import LowRank
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.settings import Settings
from qpkit.problem import QP
from qpkit.runtime.memory import check_memory

_DENSE_MATRIX_COUNT = 4.0  # n x n arrays: G, its scaled copy, the KKT matrix and its factor


class InteriorPoint:
    """The backend for large, sparse or badly scaled problems. It accepts any QP that fits in memory."""

    name = "interior_point"
    supports_two_sided_rows = True

    def refusal(self, qp: QP) -> str | None:
        """Return the reason why an implicit G cannot be stored, or None if `qp` is accepted."""
        if isinstance(qp.hessian, Explicit | LowRank):
            return None
        if reason := check_memory(_DENSE_MATRIX_COUNT * qp.n**2):
            return f"G would have to be stored and factored at {qp.n} x {qp.n}: {reason}"
        return None

    def solve(self, qp: QP, settings: Settings) -> Candidate:
        """Solve `qp` with the cheapest KKT system."""
        return Run(*_set_up(qp, settings.memory.setdefault(self.name, {})), settings).solve()


def _set_up(qp: QP, cache: dict[str, Any]) -> tuple[Transform, KKTSystem, CostEstimate]:
    """Transform `qp` and allocate its KKT system, reusing whatever is still valid in `cache`."""
    previous: tuple[Transform, KKTSystem, CostEstimate] | None = cache.pop("setup", None)
    if previous and _has_same_matrices(previous[0].qp, qp):
        if previous[0].update_vectors(qp):
            cache["setup"] = previous
            return previous
        formulation = previous[0].formulation
    else:
        formulation = select_formulation(qp)
    del previous  # releases its factor before the next is allocated
    transform = Transform(qp, formulation)
    setup = cache["setup"] = transform, *build_kkt_system(formulation.system_type, transform.problem, cache)
    return setup


def _has_same_matrices(qp: QP, other: QP) -> bool:
    return qp.hessian is other.hessian and qp.rows is other.rows and qp.inequalities == other.inequalities
