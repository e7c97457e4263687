"""Training of one binary model with the L1 penalty: by primal Newton steps, or by the dual on a working set.

Few features have a non-zero weight, so the dual is solved for a subset of them. The subset grows until no
other feature violates its constraint |x'beta| <= 1.
"""

import numpy as np

import qpkit
from qpkit.linalg.types import Floats
from qpkit.runtime import threads
from svm.problems.l1 import L1Design, L1Dual
from svm.problems.linear import LossTerms
from svm.training.l1_newton import build_certified_model, compute_dual_point, run_primal_newton
from svm.training.linear_fit import LinearFitResult, build_zero_result, solve_linear_dual
from svm.training.solve import SolverOptions

# With fewer rows per feature the data is often nearly separable, and Newton steps then converge slowly.
_MIN_ROWS_PER_FEATURE = 25
# The time of that dense QP is cubic in the features, and it is not interrupted.
_MAX_NEWTON_FEATURES = 500
# Each round adds at least this many features, the nearly violated ones included, which saves rounds.
_MIN_ADDED_FEATURES = 1000
# The first subset of a cold start seldom has all features of the solution, so it is solved only to this tol.
_PRELIMINARY_TOL = 0.1


def fit_l1_model(
    design: L1Design, terms: LossTerms, options: SolverOptions, previous_w: Floats | None
) -> LinearFitResult:
    """Fit one binary model. The `solution` of the result is w, which is a warm start for any rows."""
    if previous_w is None or len(previous_w) != design.column_count:
        if options.is_past_deadline():
            return build_zero_result(terms, design.column_count)
        previous_w = np.zeros(design.column_count)
    max_features = min(_MAX_NEWTON_FEATURES, design.row_count / _MIN_ROWS_PER_FEATURE)
    uses_newton = options.backend == "auto" and design.feature_count <= max_features
    with threads.limit_blas_to_one_thread():  # so that the result does not depend on the thread count
        if uses_newton and (result := run_primal_newton(design, terms, options, previous_w)):
            return result
        return _solve_on_working_set(design, terms, options, previous_w)


def _solve_on_working_set(
    design: L1Design, terms: LossTerms, options: SolverOptions, w: Floats
) -> LinearFitResult:
    """`options.max_iter` limits each round, and the result has the iterations of the longest."""
    beta = compute_dual_point(terms, design.multiply_vector(w))
    correlations = design.multiply_transposed(beta)
    is_selected = w != 0.0
    is_selected[design.feature_count :] = True
    iterations = 0
    is_preliminary = False
    while True:
        omitted = np.flatnonzero(design.is_used & ~is_selected)
        scores = np.abs(correlations[omitted])
        added_count = _MIN_ADDED_FEATURES + min(np.count_nonzero(scores > 1.0), np.count_nonzero(w))
        if 2 * added_count < len(omitted):  # otherwise a further round would cost more than the rest saves
            omitted = omitted[np.argpartition(-scores, added_count)[:added_count]]
        is_selected[omitted] = True
        dual = L1Dual(design.select_columns(is_selected), terms)
        multipliers = np.maximum(np.concatenate((w[is_selected], -w[is_selected])), 0.0)
        start = qpkit.Candidate(qpkit.Status.inaccurate, beta / dual.scale, multipliers) if w.any() else None
        is_preliminary = (
            not (is_preliminary or iterations or is_selected[design.is_used].all() or w.any())
            and options.tol < _PRELIMINARY_TOL
        )
        result = solve_linear_dual(
            dual, options._replace(tol=_PRELIMINARY_TOL) if is_preliminary else options, start
        )
        iterations = max(iterations, result.iterations)
        w = np.zeros(design.column_count)
        w[is_selected] = result.model.w
        beta = dual.scale * result.solution.x
        correlations = design.multiply_transposed(beta)
        has_reached_limit = result.solution.status in ("max_iter", "time_limit")
        is_feasible = np.abs(correlations[design.is_used & ~is_selected]).max(initial=0.0) <= 1.0
        if has_reached_limit or (is_feasible and not is_preliminary):
            model = build_certified_model(terms, w, design.multiply_vector(w), beta, correlations)
            return LinearFitResult(model, iterations, result.warning, w)
