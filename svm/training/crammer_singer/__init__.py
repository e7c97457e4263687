"""Training of the Crammer-Singer SVM, with a qpkit backend for its product of simplices.

qpkit's general backends treat each sample's equality as a row of a linear system. This backend eliminates
them by projection. `descent` runs first, and `newton` finishes if descent converges slowly.
"""

from typing import Any

import numpy as np

import qpkit
from qpkit.runtime import threads
from svm.problems.crammer_singer import CrammerSingerDual, MulticlassHessian
from svm.training.crammer_singer.descent import run_block_descent
from svm.training.crammer_singer.iterate import Iterate
from svm.training.crammer_singer.newton import estimate_newton_cost, run_proximal_newton
from svm.training.linear_fit import LinearFitResult, solve_linear_dual
from svm.training.solve import SolverOptions

# Descent may cost this fraction of a typical Newton solve, for which it is then a warm start.
_DESCENT_BUDGET_FRACTION = 0.3


class CrammerSingerBackend:
    """A `qpkit.Backend` for the QP of `CrammerSingerDual`."""

    name = "crammer_singer"

    def refusal(self, qp: qpkit.QP) -> str | None:
        return None if isinstance(qp.hessian, MulticlassHessian) else "it is not a Crammer-Singer dual"

    def solve(self, qp: qpkit.QP, settings: qpkit.Settings) -> qpkit.Candidate:
        with threads.limit_blas_to_one_thread(), np.errstate(all="ignore"):
            iterate = Iterate(qp, settings)
            run_block_descent(iterate, _DESCENT_BUDGET_FRACTION * estimate_newton_cost(iterate))
            run_proximal_newton(iterate)
            return iterate.build_candidate()


def fit_crammer_singer(
    dual: CrammerSingerDual, options: SolverOptions, previous_solution: Any
) -> LinearFitResult:
    """Solve `dual` until the margins and the relative duality gap meet `options.tol`."""
    if options.backend == "auto":
        options = options._replace(backend=CrammerSingerBackend())
    return solve_linear_dual(dual, options, previous_solution)
