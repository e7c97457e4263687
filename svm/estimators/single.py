"""`SVR`, `NuSVR` and `OneClassSVM`: the kernel SVMs that have a single decision function."""

import functools
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin, RegressorMixin

from qpkit.linalg.types import Floats, Indices
from svm.docstrings import expand_docstring
from svm.estimators.base import BackendLike
from svm.estimators.kernel_estimator import KernelEstimator
from svm.problems.duals import OneClassDual, RegressionDual
from svm.problems.gram import Gram
from svm.problems.samples import build_single_model_samples
from svm.problems.targets import clip_targets
from svm.training.convergence import issue_warnings
from svm.training.dual_fit import DualBuilder, fit_dual
from svm.training.solve import SolverOptions
from svm.validation.inputs import MatrixLike, validate_targets
from svm.validation.kernel_parameters import KernelLike


class _SingleModelEstimator(KernelEstimator):
    objective_: float
    duality_gap_: float
    n_iter_: int

    def _get_dual_builder(self, y: Any) -> DualBuilder:
        raise NotImplementedError

    def _fit_models(self, gram: Gram, targets: tuple[Any, Floats], options: SolverOptions) -> None:
        y, weights = targets
        samples = build_single_model_samples(weights, weights.nonzero()[0])
        warm_start = self._get_warm_start()
        initial_coef = None if warm_start is None else warm_start[0, samples.rows]
        models, iterations, warning = fit_dual(
            self._get_dual_builder(y), gram, samples, options, initial_coef
        )
        coef = models.coef.reshape(-1, len(samples.rows)).sum(axis=0)  # regression has two variables per row
        nonzero = coef.nonzero()[0]
        self.n_support_ = np.array([len(nonzero)], np.int32)
        lifted_weights = {} if models.w is None else {0: models.w}
        self._store_expansion(gram, samples.rows[nonzero], coef[None, nonzero], models.b, lifted_weights)
        self.objective_ = float(models.objective[0])
        self.duality_gap_ = float(models.duality_gap[0])
        self.n_iter_ = iterations
        self.fit_status_ = int(issue_warnings([warning]))


class _Regressor(RegressorMixin, _SingleModelEstimator):
    C: float

    def _prepare_targets(self, y: Any, weights: Floats) -> tuple[Floats, Floats]:
        return validate_targets(y, len(weights)), weights

    def _fit_models(self, gram: Gram, targets: tuple[Floats, Floats], options: SolverOptions) -> None:
        y, weights = targets
        clipped_loss = 0.0
        if gram.kernel.definite and math.isfinite(self.C):
            y, clipped_loss = clip_targets(
                y,
                self.C * weights,
                float(gram.hessian.diagonal().max()),
                getattr(self, "epsilon", 0.0),
                self.fit_intercept,
                getattr(self, "nu", 1.0),
            )
        super()._fit_models(gram, (y, weights), options)
        self.objective_ += clipped_loss

    @expand_docstring
    def predict(self, X: MatrixLike) -> Floats:
        """Predict the target of each sample.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        {predictions}
        """
        return self._compute_decision_values(X)[:, 0]


@expand_docstring
class SVR(_Regressor):
    """Epsilon-support vector regression.

    It minimises ``||w||^2 / 2 + C * sum(max(0, |y - f(x)| - epsilon))``, and can replace `sklearn.svm.SVR`.

    Parameters
    ----------
    {kernel, degree, gamma, coef0, tol, C:hard, epsilon, shrinking, cache_size, verbose, max_iter}
    {fit_intercept, warm_start, time_limit, backend, n_jobs, device}

    Attributes
    ----------
    {support_, support_vectors_, n_support_, dual_coef_, coef_, intercept_, kernel_}
    {objective_, duality_gap_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_}

    References
    ----------
    Smola and Schölkopf (2004), "A tutorial on support vector regression".

    Examples
    --------
    >>> import svm
    >>> model = svm.SVR(kernel="linear", C=10).fit([[0], [1], [2], [3]], [0, 2, 4, 6])
    >>> model.predict([[1.5]]).round(1).tolist()
    [3.0]
    """

    def __init__(
        self,
        *,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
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
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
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

    def _get_dual_builder(self, y: Floats) -> DualBuilder:
        return functools.partial(
            RegressionDual,
            y=y,
            C=float(self.C),
            fit_intercept=self.fit_intercept,
            epsilon=float(self.epsilon),
        )


@expand_docstring
class NuSVR(_Regressor):
    """Nu-support vector regression.

    The fit chooses the tube width so that at most a fraction `nu` of the samples is outside the tube. It can
    replace `sklearn.svm.NuSVR`.

    Parameters
    ----------
    {nu, C, kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter}
    {fit_intercept, warm_start, time_limit, backend, n_jobs, device}

    Attributes
    ----------
    {support_, support_vectors_, n_support_, dual_coef_, coef_, intercept_, kernel_}
    {objective_, duality_gap_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_}

    References
    ----------
    Schölkopf, Smola, Williamson and Bartlett (2000), "New support vector algorithms".

    Examples
    --------
    >>> import svm
    >>> model = svm.NuSVR(kernel="linear", C=10).fit([[0], [1], [2], [3]], [0, 2, 4, 6])
    >>> model.predict([[1.5]]).round(1).tolist()
    [3.0]
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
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
        self.nu = nu
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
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

    def _get_dual_builder(self, y: Floats) -> DualBuilder:
        return functools.partial(
            RegressionDual, y=y, C=float(self.C), fit_intercept=self.fit_intercept, nu=float(self.nu)
        )


@expand_docstring
class OneClassSVM(OutlierMixin, _SingleModelEstimator):
    """Novelty detection with a one-class SVM.

    It finds a region that excludes at most a fraction `nu` of the training samples, and can replace
    `sklearn.svm.OneClassSVM`.

    Parameters
    ----------
    {kernel, degree, gamma, coef0, tol, nu, shrinking, cache_size, verbose, max_iter}
    {warm_start, time_limit, backend, n_jobs, device}

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        The negative of `intercept_`, so that ``decision_function = score_samples - offset_``.
    {support_, support_vectors_, n_support_, dual_coef_, coef_, intercept_, kernel_}
    {objective_, duality_gap_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_}

    References
    ----------
    Schölkopf, Platt, Shawe-Taylor, Smola and Williamson (2001), "Estimating the support of a
    high-dimensional distribution".

    Examples
    --------
    >>> import svm
    >>> model = svm.OneClassSVM(nu=0.2, gamma=0.1).fit([[0], [1], [2], [3]])
    >>> model.predict([[1.5], [10]]).tolist()
    [1, -1]
    """

    offset_: Floats

    def __init__(
        self,
        *,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        warm_start: bool = False,
        time_limit: float | None = None,
        backend: BackendLike = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.time_limit = time_limit
        self.backend = backend
        self.n_jobs = n_jobs
        self.device = device

    @expand_docstring
    def fit(self, X: MatrixLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the region that contains the training samples.

        Parameters
        ----------
        {X:fit}
        y : None
            Ignored.
        {sample_weight}

        Returns
        -------
        {self}
        """
        super().fit(X, None, sample_weight)
        self.offset_ = -self.intercept_
        return self

    def _prepare_targets(self, y: None, weights: Floats) -> tuple[None, Floats]:
        return None, weights

    def _has_free_intercept(self) -> bool:
        return False

    def _get_dual_builder(self, y: None) -> DualBuilder:
        return functools.partial(OneClassDual, nu=float(self.nu))

    @expand_docstring
    def decision_function(self, X: MatrixLike) -> Floats:
        """Compute the decision values of the samples.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Negative for outliers.
        """
        return self._compute_decision_values(X)[:, 0]

    @expand_docstring
    def score_samples(self, X: MatrixLike) -> Floats:
        """Compute the decision values without the intercept.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            ``decision_function(X) + offset_``.
        """
        return self.decision_function(X) + self.offset_

    @expand_docstring
    def predict(self, X: MatrixLike) -> Indices:
        """Classify each sample as an inlier or an outlier.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            1 inside the region or on its boundary, and -1 outside.
        """
        return np.where(self.decision_function(X) >= 0, 1, -1)
