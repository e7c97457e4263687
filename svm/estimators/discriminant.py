"""`KernelDiscriminant`: the kernel Fisher discriminant, computed by optimal scoring.

See Hastie, Buja and Tibshirani (1995), "Penalized discriminant analysis".
"""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.spatial.distance import pdist
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from qpkit.linalg.types import Floats, Indices
from svm.docstrings import expand_docstring
from svm.estimators.base import BackendLike, ClassWeight, ClassWeightMixin
from svm.estimators.kernel_estimator import KernelEstimator
from svm.problems.gram import Gram
from svm.problems.samples import build_single_model_samples
from svm.training.convergence import issue_warnings
from svm.training.kernel_ridge import fit_multi_target_kernel_ridge
from svm.training.solve import SolverOptions
from svm.validation.inputs import MatrixLike, require_memory_for_classes
from svm.validation.kernel_parameters import KernelLike
from svm.validation.parameters import CONSTRAINTS, NONE, POSITIVE, POSITIVE_INTEGER

# The rounding error of a between-class variance, which is at most 1.
_VARIANCE_TOLERANCE = 1e-14
# Avoids division by zero where a direction has no within-class variance.
_MIN_VARIANCE = 1e-300
# A fit holds about this many arrays of shape (n_classes, n_samples).
_WORK_ARRAY_COUNT = 10


def _build_contrasts(priors: Floats) -> Floats:
    """Return columns of class scores that have zero mean and identity covariance under `priors`."""
    is_present = priors > 0
    root_priors = np.sqrt(priors[is_present])
    contrasts = np.zeros((len(priors), len(root_priors) - 1))
    contrasts[is_present] = linalg.null_space(root_priors[None]) / root_priors[:, None]
    return contrasts


@expand_docstring
class KernelDiscriminant(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, ClassWeightMixin, KernelEstimator
):
    """Fisher's discriminant in the kernel's feature space, with I/C added to the within-class scatter.

    `transform` projects onto the k - 1 directions that best separate k classes, scaled to unit within-class
    variance. `predict` is linear discriminant analysis on all k - 1 directions. The fit regresses k - 1 class
    scores on the data, each by a QP, and rotates the results. `objective_`, `duality_gap_` and `n_iter_` are
    totals over those regressions.

    Parameters
    ----------
    {C}
    n_components : int or None, default=None
        Number of directions that `transform` returns, less than the number of classes. None returns all.
    {kernel, degree, gamma, coef0, tol:smooth, cache_size}
    class_weight : dict, "balanced" or None, default=None
        Factor on the prior of each class. "balanced" gives all classes the same prior.
    {verbose, max_iter, time_limit, backend, n_jobs, device}

    Attributes
    ----------
    priors_ : ndarray of shape (n_classes,)
        The prior probability of each class.
    centroids_ : ndarray of shape (n_classes, n_classes - 1)
        The transformed class means.
    explained_variance_ratio_ : ndarray of shape (n_classes - 1,)
        Each direction's fraction of the between-class variance.
    margin_ : float
        The smallest distance between two centroids.
    {classes_, class_weight_}
    {support_, support_vectors_, n_support_, dual_coef_, coef_, intercept_, kernel_}
    {objective_, duality_gap_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_}

    References
    ----------
    Mika, Rätsch, Weston, Schölkopf and Müller (1999), "Fisher discriminant analysis with kernels".

    Hastie, Buja and Tibshirani (1995), "Penalized discriminant analysis".

    Examples
    --------
    >>> import svm
    >>> model = svm.KernelDiscriminant().fit([[-3], [-1], [1], [5]], [0, 0, 1, 1])
    >>> model.predict([[-2], [3]]).tolist()
    [0, 1]
    """

    _constraints: ClassVar = {**CONSTRAINTS, "C": POSITIVE, "n_components": NONE | POSITIVE_INTEGER}

    priors_: Floats
    centroids_: Floats
    explained_variance_ratio_: Floats
    margin_: float
    objective_: float
    duality_gap_: float
    n_iter_: int

    def __init__(
        self,
        *,
        C: float = 1.0,
        n_components: int | None = None,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-4,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: int = False,
        max_iter: int = -1,
        time_limit: float | None = None,
        backend: BackendLike = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.C = C
        self.n_components = n_components
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.time_limit = time_limit
        self.backend = backend
        self.n_jobs = n_jobs
        self.device = device

    def _has_free_intercept(self) -> bool:
        return True

    def _prepare_targets(self, y: Any, weights: Floats) -> tuple[Indices, Floats]:
        class_indices, _ = self._encode_classes(y, weights)
        require_memory_for_classes(len(self.classes_), _WORK_ARRAY_COUNT * len(self.classes_) * len(weights))
        if (self.n_components or 0) >= len(self.classes_):
            raise ValueError(f"n_components must be less than the number of classes, {len(self.classes_)}")
        return class_indices, weights

    def _fit_models(self, gram: Gram, targets: tuple[Indices, Floats], options: SolverOptions) -> None:
        class_indices, weights = targets
        rows = weights.nonzero()[0]
        class_indices = class_indices[rows]
        costs = self.C * weights[rows]
        frequencies = np.bincount(class_indices, costs, len(self.classes_)) / costs.sum()
        self.priors_ = frequencies * self.class_weight_ / (frequencies @ self.class_weight_)
        contrasts = _build_contrasts(frequencies)
        responses = np.ascontiguousarray(contrasts[class_indices].T)
        samples = build_single_model_samples(self.C * weights, rows)
        results = fit_multi_target_kernel_ridge(gram, samples, responses, options)
        coef, values, b = map(np.array, zip(*(result.model for result in results)))

        penalty = coef @ values.T
        fitted = values + b
        residuals = responses - fitted
        between_scatter = ((fitted * costs) @ fitted.T + penalty) / costs.sum()
        within_scatter = ((residuals * costs) @ residuals.T + penalty) / costs.sum()
        rotation = self._fit_directions(contrasts, between_scatter, within_scatter, options.tol)
        self.n_support_ = np.bincount(class_indices, minlength=len(self.classes_)).astype(np.int32)
        self._store_expansion(gram, rows, rotation.T @ coef, rotation.T @ b[:, 0], {})
        self.objective_ = float(np.trace(within_scatter) * costs.sum() / 2)
        self.duality_gap_ = float((costs * (residuals - coef / costs) ** 2).sum() / 2)
        self.n_iter_ = sum(result.iterations for result in results)
        self.fit_status_ = int(issue_warnings(result.warning for result in results))

    def _fit_directions(
        self, contrasts: Floats, between_scatter: Floats, within_scatter: Floats, tol: float
    ) -> Floats:
        """Return the matrix that maps the regressions to the discriminant directions.

        Also sets `centroids_`, `explained_variance_ratio_` and `margin_`.
        """
        explained, axes = (array[..., ::-1] for array in linalg.eigh(between_scatter))
        unexplained = np.maximum((axes * (within_scatter @ axes)).sum(axis=0), _MIN_VARIANCE)
        explained = np.where(explained > tol**2 + _VARIANCE_TOLERANCE, explained, 0.0)  # drops solver error
        variance_ratios = explained / unexplained
        centroids = contrasts @ axes * np.sqrt(variance_ratios)
        signs = np.where(centroids[np.flatnonzero(self.priors_)[-1]] < 0, -1.0, 1.0)
        self.centroids_ = centroids * signs
        self.explained_variance_ratio_ = variance_ratios / (variance_ratios.sum() or 1.0)
        self.margin_ = float(pdist(self.centroids_[self.priors_ > 0]).min())
        return axes * signs / np.sqrt(np.where(explained > 0, explained * unexplained, np.inf))

    @property
    def _n_features_out(self) -> int:
        return len(self.intercept_[: self.n_components])

    def _compute_class_scores(self, X: MatrixLike) -> Floats:
        values = self._compute_decision_values(X)
        log_priors = np.log(self.priors_, out=np.full(len(self.priors_), -np.inf), where=self.priors_ > 0)
        return values @ self.centroids_.T - (self.centroids_**2).sum(axis=1) / 2 + log_priors

    @expand_docstring
    def transform(self, X: MatrixLike) -> Floats:
        """Project the samples onto the discriminant directions.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        X_new : ndarray of shape (n_samples, n_components)
            The coordinates, in decreasing order of between-class variance.
        """
        return self._compute_decision_values(X)[:, : self.n_components]

    @expand_docstring
    def decision_function(self, X: MatrixLike) -> Floats:
        """Compute the decision values of the samples.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log odds of the second. With more, each class's log probability up to a
            constant.
        """
        scores = self._compute_class_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    @expand_docstring
    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Predict the most probable class of each sample.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        {labels}
        """
        class_indices = self._compute_class_scores(X).argmax(axis=1)
        return self.classes_.take(class_indices)

    @expand_docstring
    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """Compute the log probability of each class.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        {log_probabilities}
        """
        return log_softmax(self._compute_class_scores(X), axis=1)

    @expand_docstring
    def predict_proba(self, X: MatrixLike) -> Floats:
        """Compute the probability of each class, assuming Gaussian classes along the directions.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        {probabilities}
        """
        return np.exp(self.predict_log_proba(X))
