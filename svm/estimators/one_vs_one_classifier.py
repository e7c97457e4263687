"""The base class of the kernel classifiers that fit a binary model for each pair of classes."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin

from qpkit.linalg.types import Floats, Indices
from svm.calibration.coupling import couple_probabilities
from svm.docstrings import expand_docstring
from svm.estimators.base import ClassWeightMixin
from svm.estimators.kernel_estimator import KernelEstimator
from svm.estimators.voting import compute_class_scores
from svm.problems.dual import compute_margins
from svm.problems.gram import Gram
from svm.training.convergence import issue_warnings
from svm.training.dual_fit import Trainer
from svm.training.one_vs_one import Calibrator, OneVsOneTraining, WarmStart, group_rows_by_class
from svm.training.solve import SolverOptions
from svm.validation.inputs import MatrixLike, require_memory_for_classes

# A fit's peak memory for each pair of classes, in float64 values: statistics, indices and coefficients.
_FLOATS_PER_PAIR = 30


class ClassTargets(NamedTuple):
    """Encoded labels. `weights` is `sample_weights` times the class weights; `class_rows` omits its zeros."""

    class_indices: Indices
    weights: Floats
    sample_weights: Floats
    class_rows: list[Indices]


class OneVsOneClassifier(ClassifierMixin, ClassWeightMixin, KernelEstimator):
    """As in scikit-learn, a pair's value is positive for its first class, except in a two-class model."""

    decision_function_shape: str

    probA_: Floats
    probB_: Floats
    objective_: Floats
    duality_gap_: Floats
    margin_: Floats
    n_iter_: NDArray[np.int32]

    def _build_trainer(self) -> Trainer:
        raise NotImplementedError

    def _build_calibrator(self, targets: ClassTargets) -> Calibrator | None:
        return None

    def _prepare_targets(self, y: Any, weights: Floats) -> ClassTargets:
        previous_classes = getattr(self, "classes_", None)
        class_indices, combined_weights = self._encode_classes(y, weights)
        require_memory_for_classes(len(self.classes_), _FLOATS_PER_PAIR * math.comb(len(self.classes_), 2))
        if previous_classes is not None and not np.array_equal(previous_classes, self.classes_):
            self._discard_attribute("dual_coef_")
        class_rows = group_rows_by_class(class_indices, combined_weights, len(self.classes_))
        return ClassTargets(class_indices, combined_weights, weights, class_rows)

    def _fit_models(self, gram: Gram, targets: ClassTargets, options: SolverOptions) -> None:
        class_count = len(self.classes_)
        sign = -1.0 if class_count == 2 else 1.0
        warm_start = None
        if (previous_coef := self._get_warm_start()) is not None:
            origin_values: Any = 0.0
            if gram.origin is not None and self.support_vectors_.shape[1] == len(gram.origin):
                origin_values = self._expansion(gram.origin[None])[0]
            warm_start = WarmStart(sign * previous_coef, sign * (self.intercept_ + origin_values))
        calibrator = self._build_calibrator(targets)
        support, dual_coef, statistics, lifted_weights, warnings = OneVsOneTraining(
            gram,
            targets.class_rows,
            targets.weights,
            self._build_trainer(),
            options,
            warm_start,
            calibrator,
        ).fit_pairs()
        self.n_support_ = np.bincount(targets.class_indices[support], minlength=class_count).astype(np.int32)
        lifted_weights = {pair: sign * w for pair, w in lifted_weights.items()}
        dual_coef *= sign
        self._store_expansion(gram, support, dual_coef, sign * statistics.b, lifted_weights)
        self.probA_ = statistics.sigmoid_slope if calibrator else np.empty(0)
        self.probB_ = statistics.sigmoid_offset if calibrator else np.empty(0)
        self.objective_ = statistics.objective
        self.duality_gap_ = statistics.duality_gap
        self.margin_ = compute_margins(statistics.squared_norm)
        self.n_iter_ = statistics.iterations.astype(np.int32)
        self.fit_status_ = int(issue_warnings(warnings))

    def _get_class_sizes(self) -> Indices | None:
        return self.n_support_.astype(np.int64) if len(self.classes_) > 2 else None

    def _build_model_coefficients(self) -> Any:
        dual_coef = super()._build_model_coefficients()
        class_count = len(self.classes_)
        rows, columns = dual_coef.nonzero()
        own_class = np.arange(class_count).repeat(self.n_support_)[columns]
        first, second = np.minimum(own_class, rows), np.maximum(own_class, rows + 1)
        pairs = first * (2 * class_count - first - 3) // 2 + second - 1
        shape = len(self.intercept_), dual_coef.shape[1]
        return sparse.csr_array((dual_coef[rows, columns], (pairs, columns)), shape)

    def _compute_scores(self, values: Floats) -> Floats:
        if len(self.classes_) == 2:
            return values[:, 0]
        if self.decision_function_shape == "ovo":
            return values
        return compute_class_scores(values, len(self.classes_))

    def _select_classes(self, values: Floats) -> Indices:
        if len(self.classes_) == 2:
            return (values[:, 0] > 0).astype(np.int64)
        return compute_class_scores(values, len(self.classes_)).argmax(axis=1)

    def _compute_probabilities(self, values: Floats) -> Floats:
        return couple_probabilities(values, self.probA_, self.probB_, len(self.classes_))

    @expand_docstring
    def decision_function(self, X: MatrixLike) -> Floats:
        """Compute the decision values of the samples.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        scores : ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
            With two classes, one value that is positive for the second class. With more, a score for each
            class; or if ``decision_function_shape="ovo"``, a value for each pair, positive for its first
            class.
        """
        return self._compute_decision_values(X, self._compute_scores)

    @expand_docstring
    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Predict the class with the most votes. The sum of a class's decision values breaks ties.

        Parameters
        ----------
        {X:predict}

        Returns
        -------
        {labels}
        """
        class_indices = self._compute_decision_values(X, self._select_classes)
        return self.classes_.take(class_indices)
