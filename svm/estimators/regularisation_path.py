"""Cross-validation scores along a path of increasing C, for one gamma and one fold.

The fits share one kernel matrix, and each is warm-started from the previous one, as in DeCoste and Wagstaff
(2000), "Alpha seeding for support vector machines".
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import r2_score
from sklearn.utils import _safe_indexing, get_tags

from qpkit.linalg.types import Floats, Indices
from svm.estimators.classifiers import SVC
from svm.estimators.single import SVR
from svm.kernels import Precomputed
from svm.problems.gram import Gram


class Dataset(NamedTuple):
    """Validated samples, targets and optional sample weights."""

    X: Any
    y: NDArray[Any]
    weights: Floats | None

    def select_rows(self, rows: Indices, columns: Indices | None) -> Dataset:
        """Return the subset `rows`. `columns` also selects the columns of a precomputed kernel."""
        X = _safe_indexing(self.X, rows) if columns is None else self.X[np.ix_(rows, columns)]
        return Dataset(X, self.y[rows], None if self.weights is None else self.weights[rows])


def _compute_default_score(predicted: Any, test: Dataset, is_classification: bool) -> float:
    """Return the accuracy or R^2. scikit-learn's metrics validate y, which takes longer than a small fit."""
    _, y, weights = test
    if is_classification:
        return float(np.average(predicted == y, weights=weights))
    if not (variance := np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)):
        return r2_score(y, predicted, sample_weight=weights)
    return float(1 - np.average((y - predicted) ** 2, weights=weights) / variance)


def _predict_along_path(path: Iterable[SVC | SVR], gram: Gram, X: Any) -> Any:
    """Return the predictions of each fit on `path`.

    Fits with a single decision function share most support vectors, so one kernel evaluation serves them all.
    """
    predictions = []
    dual_coefs = []
    intercepts = []
    for estimator in path:
        if len(estimator.intercept_) > 1 or gram.is_linear or isinstance(gram.kernel, Precomputed):
            predictions.append(estimator.predict(X))
        else:
            dual_coefs.append(estimator._expand_dual_coef()[0])
            intercepts.append(estimator.intercept_[0])
    if predictions:
        return predictions
    support = np.flatnonzero(np.any(dual_coefs, axis=0))
    values = (gram.kernel.expansion(gram.X[support], np.array(dual_coefs)[:, support])(X) + intercepts).T
    return estimator.classes_.take(values > 0) if isinstance(estimator, SVC) else values


@dataclass(frozen=True, eq=False)
class PathScorer:
    """A picklable task that maps (gamma, (train_rows, test_rows)) to the test score of each of `Cs`."""

    estimator_class: type[SVC | SVR]
    parameters: dict[str, Any]
    Cs: list[float]
    scorer: Callable[..., float] | None
    dataset: Dataset

    def __call__(self, task: tuple[Any, tuple[Indices, Indices]]) -> Floats:
        gamma, (train_rows, test_rows) = task
        estimator = self.estimator_class(**self.parameters, gamma=gamma)
        columns = train_rows if get_tags(estimator).input_tags.pairwise else None
        gram, targets = estimator._prepare_data(*self.dataset.select_rows(train_rows, columns))
        gram.expects_refits = True
        test = self.dataset.select_rows(test_rows, columns)
        path = self._fit_path(estimator, gram, targets)
        if self.scorer is None:
            predictions = _predict_along_path(path, gram, test.X)
            path_scores = [
                _compute_default_score(predicted, test, isinstance(estimator, SVC))
                for predicted in predictions
            ]
        else:
            weight_argument = {} if test.weights is None else {"sample_weight": test.weights}
            path_scores = [self.scorer(fitted, test.X, test.y, **weight_argument) for fitted in path]
        scores = np.empty(len(self.Cs))
        scores[np.argsort(self.Cs)] = path_scores
        return scores

    def _fit_path(self, estimator: SVC | SVR, gram: Gram, targets: Any) -> Iterator[SVC | SVR]:
        """Yield `estimator`, refitted at each C in increasing order."""
        with contextlib.closing(gram):
            for C in sorted(self.Cs):
                estimator.C = C
                estimator._fit_prepared_data(gram, targets, estimator._build_solver_options())
                yield estimator
