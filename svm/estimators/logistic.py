"""`KernelLogistic`: kernel logistic regression."""

import functools
from typing import ClassVar

import numpy as np

from qpkit.linalg.types import Floats
from svm.docstrings import expand_docstring
from svm.estimators.base import BackendLike, ClassWeight
from svm.estimators.one_vs_one_classifier import ClassTargets, OneVsOneClassifier
from svm.problems.gram import Gram
from svm.training.dual_fit import Trainer
from svm.training.newton import LOSSES, fit_smooth_loss
from svm.training.one_vs_one import EMPTY_CLASS_LOG_ODDS, list_class_pairs
from svm.training.solve import SolverOptions
from svm.validation.inputs import MatrixLike
from svm.validation.kernel_parameters import KernelLike
from svm.validation.parameters import CONSTRAINTS, POSITIVE, allow_strings


@expand_docstring
class KernelLogistic(OneVsOneClassifier):
    """Kernel logistic regression.

    It minimises ``||w||^2 / 2 + C * sum(loss(y f(x)))`` for each pair of classes, by Newton's method. The
    decision values are log odds (half the log odds under the exponential loss), so the probabilities need no
    calibration. Every training sample is a support vector. `n_iter_` counts Newton steps.

    Parameters
    ----------
    {C}
    loss : {"logistic", "exponential"}, default="logistic"
        ``log(1 + exp(-m))`` or ``exp(-m)``, for the margin ``m = y f(x)``.
    {kernel, degree, gamma, coef0, tol:smooth, cache_size, class_weight, verbose}
    max_iter : int, default=-1
        Limit on the Newton steps for each pair of classes. -1 selects 200.
    {decision_function_shape, fit_intercept, warm_start, time_limit, backend, n_jobs, device}

    Attributes
    ----------
    {classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, coef_, intercept_, kernel_}
    {probA_, probB_, objective_:array, duality_gap_:array, margin_, n_iter_:array, fit_status_}
    {shape_fit_, n_features_in_, feature_names_in_}

    References
    ----------
    Zhu and Hastie (2005), "Kernel logistic regression and the import vector machine".

    Examples
    --------
    >>> import svm
    >>> model = svm.KernelLogistic(C=10).fit([[-3], [-1], [1], [5]], [0, 0, 1, 1])
    >>> model.predict([[-2], [3]]).tolist()
    [0, 1]
    """

    _constraints: ClassVar = {**CONSTRAINTS, "C": POSITIVE, "loss": allow_strings(*LOSSES)}

    def __init__(
        self,
        *,
        C: float = 1.0,
        loss: str = "logistic",
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-4,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        fit_intercept: bool = True,
        warm_start: bool = False,
        time_limit: float | None = None,
        backend: BackendLike = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.C = C
        self.loss = loss
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.fit_intercept = fit_intercept
        self.warm_start = warm_start
        self.time_limit = time_limit
        self.backend = backend
        self.n_jobs = n_jobs
        self.device = device

    def _build_trainer(self) -> Trainer:
        return functools.partial(fit_smooth_loss, self.loss, float(self.C), bool(self.fit_intercept))

    def _fit_models(self, gram: Gram, targets: ClassTargets, options: SolverOptions) -> None:
        gram.expects_refits = True  # each Newton step needs exact decision values
        super()._fit_models(gram, targets, options)
        self.probA_ = np.full(len(self.intercept_), -LOSSES[self.loss].log_odds_scale)
        is_empty = np.array([not len(rows) for rows in targets.class_rows])
        self.probA_[is_empty[list_class_pairs(len(is_empty))].any(axis=1)] *= EMPTY_CLASS_LOG_ODDS
        self.probB_ = np.zeros(len(self.intercept_))

    @expand_docstring
    def predict_proba(self, X: MatrixLike) -> Floats:
        """Compute the probability of each class, by pairwise coupling if there are more than two.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        {probabilities}
        """
        return self._compute_decision_values(X, self._compute_probabilities)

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
