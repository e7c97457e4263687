"""The base class of all estimators: parameter validation, solver options and pickling."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import qpkit
from qpkit.linalg.types import Floats, Indices
from qpkit.runtime import clock
from qpkit.runtime.pickling import add_format_version, pop_format_version
from svm.training.solve import SolverOptions
from svm.validation import inputs
from svm.validation.parameters import CONSTRAINTS, Constraint, validate_parameters

type BackendLike = str | qpkit.Backend
type ClassWeight = Mapping[Any, float] | Literal["balanced"] | None
type RandomStateLike = int | np.random.RandomState | None


class Estimator(BaseEstimator):
    """An estimator that is fitted by solving QPs. It is fitted if it has an `intercept_`."""

    # Not `_parameter_constraints`, which scikit-learn reserves for its own, slower, validation.
    _constraints: ClassVar[Mapping[str, Constraint]] = CONSTRAINTS
    _transient_attributes: ClassVar[tuple[str, ...]] = ()
    """Caches that are omitted from pickles."""

    backend: BackendLike
    tol: float
    max_iter: int
    time_limit: float | None
    verbose: int
    n_jobs: int | None

    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "intercept_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = add_format_version(super().__getstate__())
        for name in self._transient_attributes:
            state.pop(name, None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._migrate_state(state, pop_format_version(state))
        super().__setstate__(state)

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        """Update a pickled `state` of format `version` to the current format, in place."""

    def _discard_attribute(self, name: str) -> None:
        self.__dict__.pop(name, None)

    @contextlib.contextmanager
    def _rollback_on_error(self) -> Iterator[None]:
        """Restore the estimator's attributes if the block raises an exception, KeyboardInterrupt included."""
        saved_state = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = saved_state
            raise

    def _build_solver_options(self) -> SolverOptions:
        """Validate the parameters, and return the options of a fit whose time limit starts now."""
        defaults = type(self).__init__.__kwdefaults__ or {}
        changed = {name: value for name, value in vars(self).items() if value is not defaults.get(name, ...)}
        validate_parameters(type(self).__name__, changed, self._constraints)
        return SolverOptions(
            backend=self.backend,
            tol=float(self.tol),
            max_iter=None if self.max_iter < 0 else int(self.max_iter),
            deadline=None if self.time_limit is None else clock.start_shared_deadline(self.time_limit),
            verbose=bool(self.verbose),
        )

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # faster than check_is_fitted, which is needed only to raise
            check_is_fitted(self)


class ClassWeightMixin:
    """The label encoding of a classifier with a `class_weight` parameter."""

    class_weight: ClassWeight

    classes_: NDArray[Any]
    class_weight_: Floats

    def _encode_classes(self, y: Any, weights: Floats) -> tuple[Indices, Floats]:
        """Set `classes_` and `class_weight_`. Return the class indices and the class-weighted `weights`."""
        classes, class_indices = inputs.encode_labels(y, len(weights))
        self.class_weight_ = inputs.compute_class_weights(self.class_weight, classes, class_indices, weights)
        self.classes_ = classes
        return class_indices, weights * self.class_weight_[class_indices]
