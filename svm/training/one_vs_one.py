"""One-vs-one training: a binary model for each pair of classes, in LIBSVM's order and layout.

A pair's decision value is positive for its first class. Row j of `dual_coef` holds each sample's coefficient
in the pair of its own class with the j-th of the other classes. See Hsu and Lin (2002), "A comparison of
methods for multiclass support vector machines".
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpkit.linalg.types import Floats, Indices
from qpkit.runtime import parallel
from svm.problems.dual import BinaryModels
from svm.problems.gram import MAX_STACKED_SIZE, MAX_STACKED_VIEW_SIZE, Gram
from svm.problems.samples import Samples
from svm.training.convergence import TIME_LIMIT_WARNING
from svm.training.dual_fit import Trainer
from svm.training.solve import SolverOptions

EMPTY_CLASS_LOG_ODDS = 30.0
"""The log odds against a class of zero weight: a probability of 1e-13, whose logarithm is still finite."""

# Small classes form groups of about this many rows, so that the kernel block of two groups stays in cache.
_GROUP_ROW_COUNT = 512
# Larger pairs share a QP of about this many variables, which amortises its set-up and stays in cache.
_VARIABLES_PER_BATCH = 16_000


class Sigmoids(NamedTuple):
    """For each model, LIBSVM's probA and probB."""

    slope: Floats
    offset: Floats


type Calibrator = Callable[[Trainer, Gram, Samples, SolverOptions, BinaryModels], tuple[Sigmoids, str | None]]
"""Returns the sigmoids of models that were fitted to the samples, and any convergence warning."""


class PairStatistics(NamedTuple):
    """The scalar results of training, each with one entry per pair."""

    b: Floats
    squared_norm: Floats
    objective: Floats
    duality_gap: Floats
    iterations: Floats
    sigmoid_slope: Floats
    sigmoid_offset: Floats


class OneVsOneResult(NamedTuple):
    """`support` lists the support vectors class by class. `lifted_weights` maps lifted pairs to their w."""

    support: Indices
    dual_coef: Floats
    statistics: PairStatistics
    lifted_weights: dict[int, Floats]
    warnings: list[str | None]


class WarmStart(NamedTuple):
    """A previous model: its `dual_coef` with a column for every row, and the intercept of each pair."""

    coef: Floats
    b: Floats


class _BatchResult(NamedTuple):
    """The results of one batch of pairs. `coef` has the non-zero entries of `dual_coef`."""

    coef_rows: NDArray[np.signedinteger]
    sample_rows: NDArray[np.signedinteger]
    coef: Floats
    statistics: PairStatistics
    warning: str | None
    w: Floats | None


@functools.lru_cache(maxsize=8)
def list_class_pairs(class_count: int) -> Indices:
    """Return (0, 1), (0, 2), ..., (1, 2), ... as the rows of an array."""
    return np.column_stack(np.triu_indices(class_count, 1))


def group_rows_by_class(class_indices: Indices, weights: Floats, class_count: int) -> list[Indices]:
    """Return the rows of each class that have a non-zero weight."""
    rows = weights.nonzero()[0]
    class_indices = class_indices[rows]
    rows = rows[class_indices.argsort(kind="stable")]
    ends = np.bincount(class_indices, minlength=class_count).cumsum().tolist()
    return [rows[start:end] for start, end in zip([0, *ends], ends)]


class OneVsOneTraining:
    """The training of all pairs."""

    def __init__(
        self,
        gram: Gram,
        class_rows: list[Indices],
        weights: Floats,
        trainer: Trainer,
        options: SolverOptions,
        warm_start: WarmStart | None = None,
        calibrator: Calibrator | None = None,
    ) -> None:
        self.gram = gram
        self.class_rows = class_rows
        self.weights = weights
        self.trainer = trainer
        self.options = options
        self.warm_start = warm_start
        self.calibrator = calibrator
        self.class_sizes = np.array([len(rows) for rows in class_rows])
        self.pairs = list_class_pairs(len(class_rows))

    def fit_pairs(self) -> OneVsOneResult:
        """Fit all pairs, with the batches in parallel."""
        batches = self._build_batches()
        rows = np.concatenate(self.class_rows)
        has_small_stack = any(
            len(batch) > 1 and self.class_sizes[self.pairs[batch[0]]].sum() <= MAX_STACKED_SIZE
            for batch in batches
        )
        if self.gram.allows_stacking and (len(rows) <= MAX_STACKED_SIZE or has_small_stack):
            self.gram.store_block(rows)
        progress_label = "class pairs" if self.options.verbose and len(batches) > 1 else None
        if progress_label:
            self.options = self.options._replace(verbose=False)
        outcomes = parallel.run_tasks(self._fit_batch, batches, progress_label)
        results = [result for result in outcomes if result is not None]
        if skipped_batches := [batch for batch, result in zip(batches, outcomes) if result is None]:
            batches = [batch for batch, result in zip(batches, outcomes) if result is not None]
            batches.append(np.concatenate(skipped_batches))
            results.append(self._build_initial_result(batches[-1]))

        statistics = self._build_default_statistics()
        is_support = np.zeros(len(self.weights), bool)
        for batch, result in zip(batches, results):
            statistics[:, batch] = result.statistics
            is_support[result.sample_rows] = True
        support = rows[is_support[rows]]
        support_indices = np.empty(len(self.weights), np.int64)
        support_indices[support] = np.arange(len(support))
        dual_coef = np.zeros((len(self.class_rows) - 1, len(support)))
        for result in results:
            dual_coef[result.coef_rows, support_indices[result.sample_rows]] = result.coef
        lifted_weights = {
            int(batch[0]): result.w for batch, result in zip(batches, results) if result.w is not None
        }
        warnings = [result.warning for result in results]
        return OneVsOneResult(support, dual_coef, PairStatistics(*statistics), lifted_weights, warnings)

    def _build_batches(self) -> list[Indices]:
        """Group the indices of the pairs without an empty class into batches, each of which is one QP.

        Small pairs between the same two groups of classes share a batch, as they use the same kernel block.
        """
        if len(self.pairs) == 1:
            return [np.zeros(1, np.int64)]
        pair_sizes = self.class_sizes[self.pairs]
        batch_keys = -1 - np.arange(len(self.pairs))  # distinct keys give each pair its own batch
        if self.gram.allows_stacking:
            # A refit on a stored block is a step of a grid search, which is already parallel: use one group.
            is_refit = self.warm_start is not None and self.gram.has_stored_block
            group_row_count = len(self.weights) + 1 if is_refit else _GROUP_ROW_COUNT
            small_sizes = np.where(self.class_sizes < MAX_STACKED_SIZE, self.class_sizes, 0)
            groups = small_sizes.cumsum() // group_row_count
            group_pair_keys = groups[self.pairs] @ (groups[-1] + 1, 1)
            sizes = pair_sizes.sum(axis=1)
            batch_keys = np.where(sizes <= MAX_STACKED_SIZE, group_pair_keys, batch_keys)
            is_medium = (sizes > MAX_STACKED_SIZE) & (sizes <= MAX_STACKED_VIEW_SIZE)
            if is_medium.any() and self.gram.allows_stacked_views:
                batch_keys[is_medium] = (
                    batch_keys.max() + 1 + sizes[is_medium].cumsum() // _VARIABLES_PER_BATCH
                )
        pair_indices = pair_sizes.min(axis=1).nonzero()[0]
        pair_indices = pair_indices[batch_keys[pair_indices].argsort(kind="stable")]
        sorted_keys = batch_keys[pair_indices]
        ends = [*((sorted_keys[1:] != sorted_keys[:-1]).nonzero()[0] + 1).tolist(), len(pair_indices)]
        return [pair_indices[start:end] for start, end in zip([0, *ends], ends)]

    def _build_default_statistics(self) -> Floats:
        """Return `PairStatistics` as an array, in which a class of zero weight loses all its pairs."""
        table = np.zeros((len(PairStatistics._fields), len(self.pairs)))
        if not self.class_sizes.all():
            statistics = PairStatistics(*table)
            statistics.b[:] = np.sign(self.class_sizes[self.pairs]) @ [1, -1]
            statistics.sigmoid_slope[:] = -EMPTY_CLASS_LOG_ODDS
        return table

    def _build_samples(self, pairs: Indices) -> tuple[Samples, Indices]:
        """Return the samples of `pairs`, and each sample's row in `dual_coef`."""
        classes = pairs.ravel()
        rows = np.concatenate([self.class_rows[class_index] for class_index in classes.tolist()])
        positions = np.arange(len(classes)).repeat(self.class_sizes[classes])  # 2 * pair + (0 or 1)
        samples = Samples(rows, 1.0 - 2.0 * (positions & 1), self.weights[rows], positions >> 1, len(pairs))
        return samples, (pairs[:, ::-1] - (1, 0)).ravel()[positions]

    def _build_initial_result(self, pair_indices: Indices) -> _BatchResult:
        """Return the models of pairs that were never solved: those of the warm start, or else zero."""
        statistics = PairStatistics(*np.zeros((len(PairStatistics._fields), len(pair_indices))))
        statistics.objective[:] = np.nan
        statistics.duality_gap[:] = np.inf
        if self.warm_start is None:
            no_indices = np.empty(0, np.int64)
            return _BatchResult(no_indices, no_indices, np.empty(0), statistics, TIME_LIMIT_WARNING, None)
        statistics.b[:] = self.warm_start.b[pair_indices]
        first, second = self.pairs[pair_indices].T
        is_skipped = np.zeros((len(self.class_rows) - 1, len(self.class_rows)), bool)  # by row of dual_coef
        is_skipped[second - 1, first] = is_skipped[first, second] = True
        rows = np.concatenate(self.class_rows)
        coef = self.warm_start.coef[:, rows] * is_skipped.repeat(self.class_sizes, axis=1)
        coef_rows, columns = coef.nonzero()
        return _BatchResult(
            coef_rows, rows[columns], coef[coef_rows, columns], statistics, TIME_LIMIT_WARNING, None
        )

    def _calibrate(
        self, calibrator: Calibrator, samples: Samples, models: BinaryModels
    ) -> tuple[Sigmoids, str | None]:
        """Calibrate after the fit, so that the model is the same as without probabilities."""
        gram = self.gram.copy_for_calibration()
        if samples.model_count == 1 and len(samples.rows) > MAX_STACKED_SIZE and not gram.is_linear:
            models = self.trainer(gram, samples, self.options, models.coef)[0]  # the fit has only estimates
        return calibrator(self.trainer, gram, samples, self.options, models)

    def _fit_batch(self, batch: Indices) -> _BatchResult | None:
        """Return None after the deadline, since even building and verifying many QPs takes seconds."""
        if len(self.pairs) > 1 and self.options.is_past_deadline():
            return None
        samples, coef_rows = self._build_samples(self.pairs[batch])
        initial_coef = None if self.warm_start is None else self.warm_start.coef[coef_rows, samples.rows]
        models, iterations, warning = self.trainer(self.gram, samples, self.options, initial_coef)
        if self.calibrator is None:
            zeros = np.zeros(len(batch))
            sigmoids = Sigmoids(zeros, zeros)
        else:
            sigmoids, fold_warning = self._calibrate(self.calibrator, samples, models)
            warning = warning or fold_warning
        statistics = PairStatistics(
            b=models.b,
            squared_norm=models.squared_norm,
            objective=models.objective,
            duality_gap=models.duality_gap,
            iterations=np.full(len(batch), float(-(-iterations // len(batch)))),
            sigmoid_slope=sigmoids.slope,
            sigmoid_offset=sigmoids.offset,
        )
        nonzero = models.coef.nonzero()[0]
        # With many classes, the indices of all batches are a large part of a fit's memory.
        indices = coef_rows[nonzero].astype(np.int32), samples.rows[nonzero].astype(np.int32)
        return _BatchResult(*indices, models.coef[nonzero], statistics, warning, models.w)
