"""The base class of the linear estimators, whose decision values are ``X @ coef_.T + intercept_``."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from qpkit.linalg.types import Floats, as_array
from qpkit.runtime import parallel, threads
from svm.docstrings import expand_docstring
from svm.estimators.base import Estimator
from svm.problems.l1 import L1Design
from svm.problems.linear import DesignMatrix, LossTerms
from svm.training.convergence import issue_warnings
from svm.training.l1_fit import fit_l1_model
from svm.training.linear_fit import LinearFitResult, fit_linear_model
from svm.training.solve import SolverOptions
from svm.validation import inputs
from svm.validation.inputs import MatrixLike


def _run_fit_task(
    design: DesignMatrix | L1Design,
    build_terms: Callable[[int], LossTerms],
    options: SolverOptions,
    keep_solution: bool,
    task: tuple[int, Any],
) -> LinearFitResult:
    model_index, previous_solution = task
    terms = build_terms(model_index)
    if isinstance(design, L1Design):
        result = fit_l1_model(design, terms, options, previous_solution)
    else:
        result = fit_linear_model(design, terms, options, previous_solution)
    return result if keep_solution else result._replace(solution=None)


class LinearEstimator(Estimator):
    """Subclasses implement `_fit_data`."""

    _transient_attributes: ClassVar = ("_solutions",)

    fit_intercept: bool
    intercept_scaling: float
    warm_start: bool

    coef_: Floats | sparse.csr_matrix
    intercept_: Floats | float
    n_iter_: int

    # For warm starts: each binary model's solution, by the type of its problem and its index.
    _solutions: dict[tuple[type, int], Any]

    @expand_docstring
    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. If the fit fails or is interrupted, the estimator is unchanged.

        Parameters
        ----------
        {X, y, sample_weight}

        Returns
        -------
        {self}
        """
        with self._rollback_on_error():
            self._fit_data(X, y, sample_weight, self._build_solver_options())
        return self

    def _fit_data(self, X: Any, y: Any, sample_weight: Any, options: SolverOptions) -> None:
        raise NotImplementedError

    def _get_bias(self) -> float | None:
        return float(self.intercept_scaling) if self.fit_intercept else None

    def _fit_models(
        self,
        design: DesignMatrix | L1Design,
        build_terms: Callable[[int], LossTerms],
        model_indices: range,
        options: SolverOptions,
    ) -> tuple[Floats, Floats]:
        """Set a row of `coef_` and `intercept_` for each model. Return their objectives and duality gaps."""
        if len(model_indices) > 1:
            options = options._replace(verbose=False)
        run_task = functools.partial(_run_fit_task, design, build_terms, options, self.warm_start)
        tasks = [(index, self._get_previous_solution((type(design), index))) for index in model_indices]
        with threads.limit_threads(self.n_jobs):
            results = parallel.run_tasks(run_task, tasks, "classes" if self.verbose else None)
        w, objectives, duality_gaps, _ = map(np.array, zip(*(result.model for result in results)))
        self._store_results(
            w, {(type(design), index): result for index, result in zip(model_indices, results)}
        )
        return objectives, duality_gaps

    def _get_previous_solution(self, key: tuple[type, int]) -> Any:
        return getattr(self, "_solutions", {}).get(key) if self.warm_start else None

    def _store_results(self, w: Floats, results: Mapping[Any, LinearFitResult]) -> None:
        self.coef_ = np.asfortranarray(w[:, : self.n_features_in_])  # so that X @ coef_.T makes no copy
        self.intercept_ = self.intercept_scaling * w[:, -1] if self.fit_intercept else 0.0
        self.n_iter_ = max(result.iterations for result in results.values())
        self._solutions = {key: result.solution for key, result in results.items() if self.warm_start}
        issue_warnings(result.warning for result in results.values())

    def _compute_decision_values(self, X: MatrixLike) -> Floats:
        self._require_fitted()
        # Assigned attributes may be lists, and come without `n_features_in_`.
        coef = self.coef_ if sparse.issparse(self.coef_) else np.asarray(self.coef_)
        X = inputs.validate_features(X, self)
        if X.shape[1] != coef.shape[-1]:
            raise ValueError(f"X has {X.shape[1]} features, but coef_ has {coef.shape[-1]}")
        is_row_major = isinstance(coef, np.ndarray) and not coef.flags.f_contiguous
        if is_row_major and sparse.issparse(X) and X.nnz < X.shape[1]:
            # SciPy would copy all of an assigned or older `coef_`. Gather the stored entries' weights.
            coef = coef.T[X.indices].T
            X = sparse.csr_array((X.data, np.arange(X.nnz), X.indptr), shape=(X.shape[0], X.nnz))
        return as_array(X @ coef.T) + self.intercept_
