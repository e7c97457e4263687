"""`SVC` and `NuSVC`: support vector classifiers with kernels."""

import functools
import math
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from qpkit.linalg.types import Floats
from svm.calibration.cross_validation import CrossValidatedCalibration
from svm.docstrings import expand_docstring
from svm.errors import NotSeparableError
from svm.estimators.base import BackendLike, ClassWeight, RandomStateLike
from svm.estimators.one_vs_one_classifier import ClassTargets, OneVsOneClassifier
from svm.problems import duals
from svm.problems.gram import Gram
from svm.training.dual_fit import Trainer, fit_dual, fit_hard_margin
from svm.training.one_vs_one import Calibrator
from svm.training.solve import SolverOptions
from svm.validation.inputs import MatrixLike
from svm.validation.kernel_parameters import KernelLike


class _SupportVectorClassifier(OneVsOneClassifier):
    probability: bool
    random_state: RandomStateLike

    def _is_probability_enabled(self) -> bool:
        return self.probability not in (False, "deprecated")  # "deprecated" is scikit-learn's default

    def _require_probability_enabled(self) -> bool:
        if not self._is_probability_enabled():
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    def _build_calibrator(self, targets: ClassTargets) -> Calibrator | None:
        if not self._is_probability_enabled():
            return None
        calibration = CrossValidatedCalibration(targets.class_rows, targets.sample_weights, self.random_state)
        return calibration.fit_sigmoids

    @available_if(_require_probability_enabled)
    @expand_docstring
    def predict_proba(self, X: MatrixLike) -> Floats:
        """Compute the probability of each class. The most probable class may differ from that of `predict`.

        The model must be fitted with ``probability=True``.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        {probabilities}
        """
        self._require_fitted()
        if not len(self.probA_):
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._compute_decision_values(X, self._compute_probabilities)

    @available_if(_require_probability_enabled)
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
        return np.log(self.predict_proba(X))


@expand_docstring
class SVC(_SupportVectorClassifier):
    """C-support vector classification.

    It minimises ``||w||^2 / 2 + C * sum(loss(y f(x)))`` for each pair of classes, and can replace
    `sklearn.svm.SVC`.

    Parameters
    ----------
    {C:hard, kernel, degree, gamma, coef0, shrinking, probability, tol, cache_size, class_weight, verbose}
    {max_iter, decision_function_shape, break_ties, random_state, loss, fit_intercept, warm_start}
    {time_limit, backend, n_jobs, device}

    Attributes
    ----------
    {classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, coef_, intercept_, kernel_}
    {probA_, probB_, objective_:array, duality_gap_:array, margin_, n_iter_:array, fit_status_}
    {shape_fit_, n_features_in_, feature_names_in_}

    References
    ----------
    Cortes and Vapnik (1995), "Support-vector networks".

    Chang and Lin (2011), "LIBSVM: a library for support vector machines".

    Examples
    --------
    >>> import svm
    >>> model = svm.SVC(C=10).fit([[-3], [-1], [1], [5]], [0, 0, 1, 1])
    >>> model.predict([[-2], [3]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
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
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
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

    def _fit_models(self, gram: Gram, targets: ClassTargets, options: SolverOptions) -> None:
        try:
            return super()._fit_models(gram, targets, options)
        except NotSeparableError:
            if not (gram.is_linear and gram.allows_stacking):
                raise
        gram.allows_stacking = False  # an unstacked model can be lifted, which resolves a narrower margin
        return super()._fit_models(gram, targets, options)

    def _build_trainer(self) -> Trainer:
        if math.inf == self.C:
            return functools.partial(fit_hard_margin, self.fit_intercept)
        build_dual = functools.partial(
            duals.SoftMarginDual,
            C=float(self.C),
            fit_intercept=self.fit_intercept,
            squared=self.loss == "squared_hinge",
        )
        return functools.partial(fit_dual, build_dual)


@expand_docstring
class NuSVC(_SupportVectorClassifier):
    """Nu-support vector classification.

    `nu` bounds the fractions of margin errors and of support vectors, in place of C. It can replace
    `sklearn.svm.NuSVC`. Its `objective_` is that of the `SVC` with the same solution.

    Parameters
    ----------
    {nu, kernel, degree, gamma, coef0, shrinking, probability, tol, cache_size, class_weight, verbose}
    {max_iter, decision_function_shape, break_ties, random_state, fit_intercept, warm_start}
    {time_limit, backend, n_jobs, device}

    Attributes
    ----------
    {classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, coef_, intercept_, kernel_}
    {probA_, probB_, objective_:array, duality_gap_:array, margin_, n_iter_:array, fit_status_}
    {shape_fit_, n_features_in_, feature_names_in_}

    References
    ----------
    Schölkopf, Smola, Williamson and Bartlett (2000), "New support vector algorithms".

    Examples
    --------
    >>> import svm
    >>> model = svm.NuSVC(nu=0.5).fit([[-3], [-1], [1], [5]], [0, 0, 1, 1])
    >>> model.predict([[-2], [3]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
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
        fit_intercept: bool = True,
        warm_start: bool = False,
        time_limit: float | None = None,
        backend: BackendLike = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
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
        self.fit_intercept = fit_intercept
        self.warm_start = warm_start
        self.time_limit = time_limit
        self.backend = backend
        self.n_jobs = n_jobs
        self.device = device

    def _prepare_targets(self, y: Any, weights: Floats) -> ClassTargets:
        targets = super()._prepare_targets(y, weights)
        max_for_all_pairs, max_for_any_pair = duals.compute_max_nu(targets.class_indices, targets.weights)
        if self.fit_intercept and duals.exceeds_max_nu(self.nu, max_for_all_pairs):
            _, max_without_class_weights = duals.compute_max_nu(targets.class_indices, weights)
            duals.require_feasible_nu(self.nu, max(max_for_any_pair, max_without_class_weights))
            warnings.warn(
                f"nu={self.nu} is infeasible for some pair of classes, whose weights allow at most "
                f"{max_for_all_pairs:.6g}. Such pairs use their largest feasible nu.",
                UserWarning,
                stacklevel=4,
            )
        return targets

    def _build_trainer(self) -> Trainer:
        build_dual = functools.partial(
            duals.NuMarginDual, nu=float(self.nu), fit_intercept=self.fit_intercept
        )
        return functools.partial(fit_dual, build_dual)
