"""`LinearSVC` and `LinearSVR`: LIBLINEAR's linear models, whose intercept is penalised like a weight."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin

from qpkit.linalg.types import Floats, Indices, as_array
from qpkit.runtime import threads
from svm.docstrings import expand_docstring
from svm.errors import ParameterError
from svm.estimators.base import BackendLike, ClassWeight, ClassWeightMixin, RandomStateLike
from svm.estimators.linear_estimator import LinearEstimator
from svm.problems.crammer_singer import CrammerSingerDual
from svm.problems.l1 import L1Design
from svm.problems.linear import DesignMatrix, LossTerms, build_epsilon_insensitive_terms, build_hinge_terms
from svm.problems.targets import clip_targets
from svm.training.crammer_singer import fit_crammer_singer
from svm.training.solve import SolverOptions
from svm.validation import inputs
from svm.validation.inputs import MatrixLike
from svm.validation.parameters import BOOLEAN, CONSTRAINTS, POSITIVE, Constraint, allow_strings

# The peak memory of a Crammer-Singer fit for each sample and class, in float64 values.
_FLOATS_PER_VARIABLE = 25

_LINEAR_CONSTRAINTS: Mapping[str, Constraint] = {
    **CONSTRAINTS,
    "C": POSITIVE,
    "dual": BOOLEAN | allow_strings("auto"),
    "multi_class": allow_strings("ovr", "crammer_singer"),
    "penalty": allow_strings("l1", "l2"),
}


def _build_one_vs_rest_terms(
    class_indices: Indices, positive_costs: Floats, negative_costs: Floats, squared: bool, positive_class: int
) -> LossTerms:
    is_positive = class_indices == positive_class
    costs = np.where(is_positive, positive_costs, negative_costs)
    return build_hinge_terms(2.0 * is_positive - 1.0, costs, squared)


@expand_docstring
class LinearSVC(ClassifierMixin, ClassWeightMixin, LinearEstimator):
    """Linear support vector classification.

    It minimises ``penalty(w) + C * sum(loss(y f(x)))`` for each class, and can replace
    `sklearn.svm.LinearSVC`. With two classes there is one binary model.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        ``||w||^2 / 2`` or ``||w||_1``. "l1" requires the squared hinge loss.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        Loss on each margin violation.
    {dual}
    tol : float, default=1e-4
        Tolerance on each margin, and on the duality gap relative to the objective.
    {C}
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        One binary model for each class, or one joint objective. The latter ignores `penalty` and `loss`.
    {fit_intercept, intercept_scaling, class_weight, verbose, random_state:unused, max_iter:linear}
    {backend, warm_start:linear, time_limit, n_jobs}

    Attributes
    ----------
    coef_ : ndarray of shape (n_models, n_features)
        The weights of each binary model.
    intercept_ : ndarray of shape (n_models,) or float
        The intercept of each binary model, or 0.0 if `fit_intercept` is false.
    n_iter_ : int
        The largest number of solver iterations of a binary model.
    {classes_, class_weight_, objective_:array, duality_gap_:array, margin_}
    {n_features_in_, feature_names_in_}

    References
    ----------
    Fan, Chang, Hsieh, Wang and Lin (2008), "LIBLINEAR: a library for large linear classification".

    Examples
    --------
    >>> import svm
    >>> model = svm.LinearSVC().fit([[-3], [-1], [1], [5]], [0, 0, 1, 1])
    >>> model.predict([[-2], [3]]).tolist()
    [0, 1]
    """

    _constraints: ClassVar = _LINEAR_CONSTRAINTS

    objective_: Floats
    duality_gap_: Floats
    margin_: Floats

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: ClassWeight = None,
        verbose: int = 0,
        random_state: RandomStateLike = None,
        max_iter: int = 1000,
        backend: BackendLike = "auto",
        warm_start: bool = False,
        time_limit: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.backend = backend
        self.warm_start = warm_start
        self.time_limit = time_limit
        self.n_jobs = n_jobs

    def _fit_data(self, X: Any, y: Any, sample_weight: Any, options: SolverOptions) -> None:
        if (self.multi_class, self.penalty, self.loss) == ("ovr", "l1", "hinge"):
            raise ParameterError(
                "The combination of penalty='l1' and loss='hinge' is not supported; use loss='squared_hinge'"
            )
        X = inputs.validate_features(X, self, reset=True)
        weights = inputs.validate_sample_weight(sample_weight, X.shape[0])
        class_indices, combined_weights = self._encode_classes(y, weights)
        if self.multi_class == "crammer_singer":
            self._fit_crammer_singer(X, class_indices, combined_weights, options)
        else:
            self._fit_one_vs_rest(X, class_indices, weights, combined_weights, options)
        with np.errstate(divide="ignore"):
            self.margin_ = 2.0 / np.sqrt(np.einsum("ij,ij->i", self.coef_, self.coef_))

    def _fit_one_vs_rest(
        self,
        X: Any,
        class_indices: Indices,
        weights: Floats,
        combined_weights: Floats,
        options: SolverOptions,
    ) -> None:
        is_binary = len(self.classes_) == 2
        positive_classes = range(1, 2) if is_binary else range(len(self.classes_))
        # As in LIBLINEAR, with more than two classes a class weight applies only in that class's own model.
        negative_weights = combined_weights if is_binary else weights
        build_terms = functools.partial(
            _build_one_vs_rest_terms,
            class_indices,
            self.C * combined_weights,
            self.C * negative_weights,
            self.loss != "hinge",
        )
        design = (L1Design if self.penalty == "l1" else DesignMatrix)(X, self._get_bias())
        self.objective_, self.duality_gap_ = self._fit_models(design, build_terms, positive_classes, options)

    def _fit_crammer_singer(
        self, X: Any, class_indices: Indices, weights: Floats, options: SolverOptions
    ) -> None:
        class_count = len(self.classes_)
        inputs.require_memory_for_classes(class_count, _FLOATS_PER_VARIABLE * class_count * X.shape[0])
        dual = CrammerSingerDual(
            DesignMatrix(X, self._get_bias()), class_indices, class_count, self.C * weights
        )
        key = CrammerSingerDual, class_count
        with threads.limit_threads(self.n_jobs):
            result = fit_crammer_singer(dual, options, self._get_previous_solution(key))
        w = result.model.w
        self._store_results(w[1:] - w[:1] if class_count == 2 else w, {key: result})
        self.objective_ = np.array([result.model.objective])
        self.duality_gap_ = np.array([result.model.duality_gap])

    @expand_docstring
    def decision_function(self, X: MatrixLike) -> Floats:
        """Compute the decision values of the samples.

        Parameters
        ----------
        {X:linear}

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, one value that is positive for the second class. With more, one for each class.
        """
        scores = self._compute_decision_values(X)
        return scores[:, 0] if scores.shape[1:] == (1,) else scores

    @expand_docstring
    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Predict the class with the largest decision value.

        Parameters
        ----------
        {X:linear}

        Returns
        -------
        {labels}
        """
        scores = self.decision_function(X)
        class_indices = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_)[class_indices]

    @expand_docstring
    def sparsify(self) -> Self:
        """Convert `coef_` to a sparse matrix, which saves memory after an L1 fit.

        Returns
        -------
        {self}
        """
        self._require_fitted()
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    @expand_docstring
    def densify(self) -> Self:
        """Convert `coef_` to a dense array.

        Returns
        -------
        {self}
        """
        self._require_fitted()
        self.coef_ = as_array(self.coef_)
        return self


@expand_docstring
class LinearSVR(RegressorMixin, LinearEstimator):
    """Linear support vector regression.

    It minimises ``||w||^2 / 2 + C * sum(loss(y - f(x)))``, and can replace `sklearn.svm.LinearSVR`.

    Parameters
    ----------
    epsilon : float, default=0.0
        Half-width of the tube within which a residual has no loss.
    tol : float, default=1e-4
        Tolerance on each residual relative to the median ``|y|``, and on the duality gap relative to the
        objective.
    {C}
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        ``max(0, |residual| - epsilon)``, or its square.
    {fit_intercept, intercept_scaling, dual, verbose, random_state:unused, max_iter:linear}
    {backend, warm_start:linear, time_limit, n_jobs}

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights.
    intercept_ : ndarray of shape (1,) or float
        The intercept, or 0.0 if `fit_intercept` is false.
    {objective_, duality_gap_, n_iter_, n_features_in_, feature_names_in_}

    References
    ----------
    Fan, Chang, Hsieh, Wang and Lin (2008), "LIBLINEAR: a library for large linear classification".

    Examples
    --------
    >>> import svm
    >>> model = svm.LinearSVR(C=10).fit([[0], [1], [2], [3]], [0, 2, 4, 6])
    >>> model.predict([[1.5]]).round(1).tolist()
    [3.0]
    """

    _constraints: ClassVar = {
        **_LINEAR_CONSTRAINTS,
        "loss": allow_strings("epsilon_insensitive", "squared_epsilon_insensitive"),
    }

    objective_: float
    duality_gap_: float

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: RandomStateLike = None,
        max_iter: int = 1000,
        backend: BackendLike = "auto",
        warm_start: bool = False,
        time_limit: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.backend = backend
        self.warm_start = warm_start
        self.time_limit = time_limit
        self.n_jobs = n_jobs

    def _fit_data(self, X: Any, y: Any, sample_weight: Any, options: SolverOptions) -> None:
        X = inputs.validate_features(X, self, reset=True)
        y = inputs.validate_targets(y, X.shape[0])
        costs = self.C * inputs.validate_sample_weight(sample_weight, X.shape[0])
        design = DesignMatrix(X, self._get_bias(), copy_count=2 if self.epsilon else 1)
        clipped_loss = 0.0
        if not (is_squared := self.loss != "epsilon_insensitive"):
            max_diagonal = float(design.hessian.diagonal().max())
            y, clipped_loss = clip_targets(y, costs, max_diagonal, self.epsilon, has_intercept=False)
        terms = build_epsilon_insensitive_terms(y, self.epsilon, costs, is_squared)
        objectives, duality_gaps = self._fit_models(design, lambda _: terms, range(1), options)
        self.coef_ = self.coef_[0]
        self.objective_ = objectives.item() + clipped_loss
        self.duality_gap_ = duality_gaps.item()

    @expand_docstring
    def predict(self, X: MatrixLike) -> Floats:
        """Predict the target of each sample.

        Parameters
        ----------
        {X:linear}

        Returns
        -------
        {predictions}
        """
        return self._compute_decision_values(X)
