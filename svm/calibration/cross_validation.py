"""Calibration of binary models on decision values from stratified cross-validation, as in Platt (1999)."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qpkit.linalg.types import Floats, Indices
from qpkit.runtime import parallel
from svm.calibration.platt import CalibrationData, fit_sigmoid
from svm.problems.dual import BinaryModels
from svm.problems.gram import MAX_STACKED_SIZE, Gram
from svm.problems.samples import Samples
from svm.training.dual_fit import Trainer
from svm.training.one_vs_one import Sigmoids
from svm.training.solve import SolverOptions

_FOLD_COUNT = 5  # as in LIBSVM
# On separable data the log loss is about 2 * pseudocount / n, all of it from the smoothing. Platt's 1 is the
# uniform prior. This is the neutral prior Beta(1/3, 1/3), whose posterior median is the observed frequency.
_MAX_PSEUDOCOUNT = 1 / 3


def _predict_held_out(
    trainer: Trainer,
    gram: Gram,
    samples: Samples,
    options: SolverOptions,
    initial_coef: Floats,
    test_masks: NDArray[np.bool_],
) -> tuple[Floats, str | None]:
    """Fit one fold for each row of `test_masks`, all in one QP, with the test samples at weight zero.

    Returns the decision value of each test sample, with zero for the others, and any convergence warning.
    """
    fold_count = len(test_masks)
    train_masks = ~test_masks
    model_indices = (samples.model_indices + samples.model_count * np.arange(fold_count)[:, None]).ravel()
    fold_samples = Samples(
        rows=np.concatenate([samples.rows] * fold_count),
        signs=np.concatenate([samples.signs] * fold_count),
        weights=(samples.weights * train_masks).ravel(),
        model_indices=model_indices,
        model_count=fold_count * samples.model_count,
    )
    models, _, warning = trainer(gram, fold_samples, options, (initial_coef * train_masks).ravel())
    values = (models.values + models.b[model_indices]).reshape(test_masks.shape)
    return (values * test_masks).sum(axis=0), warning


class CrossValidatedCalibration:
    """The stratified folds of a training set. Its `fit_sigmoids` is a `Calibrator`.

    `weights` exclude the class weights, which must not bias the probabilities.
    """

    def __init__(self, class_rows: list[Indices], weights: Floats, random_state: Any) -> None:
        is_generator = isinstance(random_state, np.random.RandomState)
        rng = random_state if is_generator else np.random.default_rng(random_state or 0)
        # The only row of a class cannot be held out, and gets fold index -1.
        rows = np.concatenate([rng.permutation(rows) if len(rows) > 1 else rows[:0] for rows in class_rows])
        self.fold_indices = np.full(len(weights), -1)
        self.fold_indices[rows] = np.arange(len(rows)) % _FOLD_COUNT
        # Coupling sums the smoothing over a class's pairs, so they share Platt's pseudocount of 1.
        self.pseudocount = min(1 / (len(class_rows) - 1), _MAX_PSEUDOCOUNT)
        self.weights = weights / min(1.0, weights.sum() / np.count_nonzero(weights))

    def fit_sigmoids(
        self, trainer: Trainer, gram: Gram, samples: Samples, options: SolverOptions, models: BinaryModels
    ) -> tuple[Sigmoids, str | None]:
        """Return the sigmoids of `models`, fitted to all `samples`, and any convergence warning."""
        fold_indices = self.fold_indices[samples.rows]
        test_masks = fold_indices == np.arange(_FOLD_COUNT)[:, None]
        stack_folds = gram.allows_stacking and (
            samples.model_count > 1 or len(fold_indices) <= MAX_STACKED_SIZE
        )
        batches = [test_masks] if stack_folds else list(test_masks[:, None])
        fold_options = options._replace(verbose=False)
        task = functools.partial(_predict_held_out, trainer, gram, samples, fold_options, models.coef)
        held_out_values, warnings = zip(
            *parallel.run_tasks(task, batches, "folds" if options.verbose else None)
        )
        training_values = models.values + models.b[samples.model_indices]
        values = np.where(fold_indices < 0, training_values, sum(held_out_values))
        return self._fit_to_values(samples, values), next(filter(None, warnings), None)

    def _fit_to_values(self, samples: Samples, values: Floats) -> Sigmoids:
        targets = samples.signs.copy()
        weights = self.weights[samples.rows]
        ends = np.bincount(samples.model_indices).cumsum().tolist()
        sigmoids = []
        for start, end in zip([0, *ends], ends):
            data = CalibrationData(values[start:end], targets[start:end], weights[start:end])
            sigmoids.append(fit_sigmoid(data, self.pseudocount))
        return Sigmoids(*np.array(sigmoids).T)
