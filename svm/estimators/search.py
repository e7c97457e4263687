"""`SVCCV` and `SVRCV`: SVMs that select C and gamma by a cross-validated grid search."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from qpkit.linalg.types import Floats
from qpkit.runtime import parallel, threads
from svm.docstrings import expand_docstring
from svm.estimators.base import BackendLike, ClassWeight, RandomStateLike
from svm.estimators.classifiers import SVC
from svm.estimators.kernel_estimator import KernelEstimator
from svm.estimators.regularisation_path import Dataset, PathScorer
from svm.estimators.single import SVR
from svm.validation import inputs
from svm.validation.inputs import MatrixLike
from svm.validation.kernel_parameters import KernelLike, is_kernel_function, resolve_gamma
from svm.validation.parameters import CONSTRAINTS, NONE, POSITIVE_INTEGER, Constraint, allow_instance

# Smaller fits spend most of their time in Python, so threads would only contend for the GIL.
_MIN_PARALLEL_SAMPLES = 2500
# The documented ranges of the default grid. That of gamma is relative to gamma="scale".
_C_RANGE = (0.1, 1000)
_GAMMA_RANGE = (1 / 64, 4)
_SEARCH_PARAMETERS = ("Cs", "gammas", "cv", "scoring")


def _allow_grid(name: str) -> Constraint:
    """Allow a number of grid values, or a non-empty list of valid values of the parameter `name`."""
    constraint = CONSTRAINTS[name]
    return POSITIVE_INTEGER | Constraint(
        lambda values: np.ndim(values) == 1 and len(values) and all(map(constraint.is_satisfied_by, values)),
        f"a list of values, each {constraint.description}",
    )


def _build_log_grid(low: float, high: float, count: int) -> list[float]:
    """Return `count` values in geometric progression. A single value is the geometric mean."""
    return np.geomspace(low, high, count).tolist() if count > 1 else [(low * high) ** 0.5]


class _GridSearchEstimator(KernelEstimator):
    _estimator_class: ClassVar[type[SVC | SVR]]
    _constraints: ClassVar = {
        **CONSTRAINTS,
        "Cs": _allow_grid("C"),
        "gammas": _allow_grid("gamma"),
        "scoring": NONE | allow_instance(str, "a metric name") | Constraint(callable, "a scorer"),
    }

    Cs: int | Sequence[float] | Floats
    gammas: int | Sequence[float | str] | Floats
    cv: Any
    scoring: str | Callable[..., float] | None

    C_: float
    gamma_: float | str
    best_params_: dict[str, Any]
    best_score_: float
    best_index_: int
    cv_results_: dict[str, Any]
    n_splits_: int

    # The final fit is that of SVC or SVR, which reads these two.
    C: Any = property(lambda self: self.C_, doc="The selected C.")
    gamma: Any = property(lambda self: self.gamma_, doc="The selected gamma.")

    @expand_docstring
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Score the grid on each fold, and then fit all the data with the best parameters.

        Parameters
        ----------
        {X:fit, y, sample_weight}
        groups : array-like of shape (n_samples,), default=None
            Group labels, which are passed to the splitter `cv`.

        Returns
        -------
        {self}
        """
        with self._rollback_on_error():
            self._build_solver_options()  # validates the parameters before the search
            with threads.limit_threads(self.n_jobs):
                self._search_grid(self._validate_dataset(X, y, sample_weight), groups)
            return super().fit(X, y, sample_weight)

    def _validate_dataset(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        X = X if is_kernel_function(self.kernel) else inputs.validate_features(X, self, reset=True)
        sample_count = inputs.get_shape(X)[0]
        if is_classifier(self):
            y = np.take(*inputs.encode_labels(y, sample_count))
        else:
            y = inputs.validate_targets(y, sample_count)
        weights = (
            None if sample_weight is None else inputs.validate_sample_weight(sample_weight, sample_count)
        )
        return Dataset(X, y, weights)

    def _build_grid(self, dataset: Dataset) -> tuple[list[float], list[Any]]:
        Cs: Any = self.Cs
        gammas: Any = self.gammas
        if isinstance(Cs, numbers.Integral):
            Cs = _build_log_grid(*_C_RANGE, int(Cs))
        if not isinstance(gammas, numbers.Integral):
            return list(Cs), list(gammas)
        if self.kernel not in ("rbf", "laplacian", "poly", "sigmoid"):
            return list(Cs), ["scale"]
        weights = np.ones(len(dataset.y)) if dataset.weights is None else dataset.weights
        scale = resolve_gamma("scale", dataset.X, weights)
        return list(Cs), _build_log_grid(scale * _GAMMA_RANGE[0], scale * _GAMMA_RANGE[1], int(gammas))

    def _search_grid(self, dataset: Dataset, groups: Any) -> None:
        X, y, _ = dataset
        Cs, gammas = self._build_grid(dataset)
        folds = list(check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y, groups))
        if not folds:
            raise ValueError("cv produced no folds")
        parameters = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name not in _SEARCH_PARAMETERS
        }
        parameters |= {"warm_start": True, "verbose": False}
        scorer = None if self.scoring is None else check_scoring(self, self.scoring)
        score_path = PathScorer(self._estimator_class, parameters, Cs, scorer, dataset)
        tasks = [(gamma, fold) for gamma in gammas for fold in folds]
        samples_per_fit = len(y) * (len(np.unique(y)) - 1 if is_classifier(self) else 1)
        is_parallel = samples_per_fit >= _MIN_PARALLEL_SAMPLES or parallel.count_joblib_workers()
        with threads.limit_threads(None if is_parallel else 1):
            path_scores = parallel.run_tasks(score_path, tasks, "folds and gammas" if self.verbose else None)
        scores = np.reshape(path_scores, (len(gammas), len(folds), len(Cs))).transpose(2, 0, 1)
        grid = [{"C": C, "gamma": gamma} for C in Cs for gamma in gammas]
        self._store_search_results(grid, scores.reshape(-1, len(folds)))

    def _store_search_results(self, grid: list[dict[str, Any]], scores: Floats) -> None:
        """`scores` has a row for each point of `grid` and a column for each fold."""
        means = scores.mean(axis=1)
        ranks = rankdata(-np.nan_to_num(means, nan=-np.inf), method="min").astype(np.int32)
        self.cv_results_ = {
            **{f"param_{name}": np.array([point[name] for point in grid]) for name in ("C", "gamma")},
            "params": grid,
            **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": ranks,
        }
        self.n_splits_ = scores.shape[1]
        self.best_index_ = int(ranks.argmin())
        self.best_params_ = grid[self.best_index_]
        self.best_score_ = float(means[self.best_index_])
        self.C_ = self.best_params_["C"]
        self.gamma_ = self.best_params_["gamma"]


@expand_docstring
class SVCCV(_GridSearchEstimator, SVC):
    """An `SVC` that selects C and gamma by cross-validation.

    It gives the scores of `GridSearchCV` in less time: on each fold, all values of C share one kernel matrix,
    and each fit is warm-started. `time_limit` applies to each single fit. The model's attributes are those of
    the final fit on all the data.

    Parameters
    ----------
    {Cs, gammas, cv, scoring, kernel, degree, coef0, shrinking, probability, tol, cache_size, class_weight}
    {verbose, max_iter, decision_function_shape, break_ties, random_state, loss, fit_intercept, warm_start}
    {time_limit, backend, n_jobs, device}

    Attributes
    ----------
    {C_, gamma_, best_params_, best_score_, best_index_, cv_results_, n_splits_}
    {classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, coef_, intercept_, kernel_}
    {probA_, probB_, objective_:array, duality_gap_:array, margin_, n_iter_:array, fit_status_}
    {shape_fit_, n_features_in_, feature_names_in_}

    References
    ----------
    DeCoste and Wagstaff (2000), "Alpha seeding for support vector machines".

    Examples
    --------
    >>> import svm
    >>> from sklearn.datasets import load_iris
    >>> svm.SVCCV(Cs=[0.01, 10], gammas=[0.1]).fit(*load_iris(return_X_y=True)).best_params_
    {'C': 10, 'gamma': 0.1}
    """

    _estimator_class = SVC

    def __init__(
        self,
        *,
        Cs: int | Sequence[float] | Floats = 5,
        gammas: int | Sequence[float | str] | Floats = 5,
        cv: Any = None,
        scoring: str | Callable[..., float] | None = None,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: RandomStateLike = None,
        loss: str = "hinge",
        fit_intercept: bool = True,
        warm_start: bool = False,
        time_limit: float | None = None,
        backend: BackendLike = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.warm_start = warm_start
        self.time_limit = time_limit
        self.backend = backend
        self.n_jobs = n_jobs
        self.device = device


@expand_docstring
class SVRCV(_GridSearchEstimator, SVR):
    """An `SVR` that selects C and gamma by cross-validation, in the same way as `SVCCV`.

    Parameters
    ----------
    {Cs, gammas, cv, scoring, kernel, degree, coef0, tol, epsilon, shrinking, cache_size, verbose, max_iter}
    {fit_intercept, warm_start, time_limit, backend, n_jobs, device}

    Attributes
    ----------
    {C_, gamma_, best_params_, best_score_, best_index_, cv_results_, n_splits_}
    {support_, support_vectors_, n_support_, dual_coef_, coef_, intercept_, kernel_}
    {objective_, duality_gap_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_}

    References
    ----------
    DeCoste and Wagstaff (2000), "Alpha seeding for support vector machines".

    Examples
    --------
    >>> import svm
    >>> from sklearn.datasets import load_diabetes
    >>> svm.SVRCV(Cs=[0.1, 100], gammas=["scale"]).fit(*load_diabetes(return_X_y=True)).C_
    100
    """

    _estimator_class = SVR

    def __init__(
        self,
        *,
        Cs: int | Sequence[float] | Floats = 5,
        gammas: int | Sequence[float | str] | Floats = 5,
        cv: Any = None,
        scoring: str | Callable[..., float] | None = None,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        fit_intercept: bool = True,
        warm_start: bool = False,
        time_limit: float | None = None,
        backend: BackendLike = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.tol = tol
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.warm_start = warm_start
        self.time_limit = time_limit
        self.backend = backend
        self.n_jobs = n_jobs
        self.device = device
