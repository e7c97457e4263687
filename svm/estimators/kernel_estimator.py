"""The base class of the kernel estimators, whose decision functions are kernel expansions."""

import contextlib
import copy
import functools
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn import get_config

from qpkit.linalg.types import Floats, Indices, as_array
from qpkit.runtime import threads
from svm import kernels
from svm.devices.dispatch import bind_expansion
from svm.docstrings import expand_docstring
from svm.errors import IndefiniteKernelWarning
from svm.estimators.base import Estimator
from svm.kernels.used_features import UsedFeatures
from svm.problems.centering import find_origin, subtract_origin
from svm.problems.gram import ExportedProducts, Gram
from svm.training.solve import SolverOptions
from svm.validation import inputs
from svm.validation.inputs import Features, MatrixLike
from svm.validation.kernel_matrices import evaluate_kernel_function, is_indefinite, require_square_matrix
from svm.validation.kernel_parameters import KernelLike, is_kernel_function, resolve_kernel

# Above this kernel value, the rounding error of a sum over many rows approaches the default tol.
_LARGE_KERNEL_VALUE = 1e9
# Prediction computes at most this many decision values at a time (32 MB).
_MAX_BATCH_VALUES = 1 << 22
# The attributes from which the cached decision function is built.
_EXPANSION_ATTRIBUTES = frozenset({"kernel_", "support_", "support_vectors_", "n_support_", "dual_coef_"})


def _make_read_only[Value](value: Value) -> Value:
    array = getattr(value, "data", None) if sparse.issparse(value) else value
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return value


def _convert_to_sklearn_csr(matrix: Any) -> sparse.csr_array | sparse.csr_matrix:
    """Convert to the CSR class that scikit-learn is configured to return."""
    uses_arrays = get_config().get("sparse_interface") == "sparray"
    return sparse.csr_array(matrix) if uses_arrays else sparse.csr_matrix(matrix)


class KernelEstimator(Estimator):
    """A model with the decision values ``dual_coef_ @ kernel_(support_vectors_, X) + intercept_``.

    Subclasses implement `_prepare_targets` and `_fit_models`. A search over C prepares its data once.
    """

    _transient_attributes: ClassVar = ("_expansion",)

    kernel: KernelLike
    degree: int
    gamma: float | str
    coef0: float
    cache_size: float
    device: str
    fit_intercept: bool
    warm_start: bool = False  # not a parameter of every subclass

    kernel_: Any  # a kernels.Kernel, or the user's function
    X_fit_: Any  # the training data, only for a kernel function
    shape_fit_: tuple[int, ...]
    support_: NDArray[np.int32]
    support_vectors_: Floats | sparse.csr_array | sparse.csr_matrix
    n_support_: NDArray[np.int32]
    dual_coef_: Floats | sparse.csr_array | sparse.csr_matrix
    intercept_: Floats
    fit_status_: int

    _products: ExportedProducts | None = None
    """With `warm_start`, the decision values on the training rows, from which the next fit continues."""

    _lifted_coef: Any = None
    """`coef_` after a lifted solve, where the sum over support vectors would lose it to cancellation."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_precomputed = self.kernel == "precomputed" or isinstance(self.kernel, kernels.Precomputed)
        tags.input_tags.pairwise = is_precomputed
        tags.input_tags.sparse = not is_precomputed
        return tags

    def __setattr__(self, name: str, value: Any) -> None:
        """Keep the cached decision function current: its arrays are read-only, and assignment discards it."""
        if name in _EXPANSION_ATTRIBUTES:
            self._discard_attribute("_expansion")
            if name != "kernel_":
                self._discard_attribute("_lifted_coef")
                value = _make_read_only(copy.deepcopy(value))
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for name in _EXPANSION_ATTRIBUTES & state.keys():
            _make_read_only(state[name])

    def _migrate_state(self, state: dict[str, Any], version: int) -> None:
        state.setdefault("device", "cpu")
        if version == 1 and "coef_" in state:
            state["_lifted_coef"] = state.pop("coef_")

    @expand_docstring
    def fit(self, X: MatrixLike, y: ArrayLike | None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. If the fit fails or is interrupted, the estimator is unchanged.

        Parameters
        ----------
        {X:fit, y, sample_weight}

        Returns
        -------
        {self}
        """
        with self._rollback_on_error():
            options = self._build_solver_options()
            with threads.limit_threads(self.n_jobs):
                gram, targets = self._prepare_data(X, y, sample_weight)
                gram.exports_products = bool(self.warm_start)
                if (products := self.__dict__.pop("_products", None)) and self.warm_start:
                    gram.import_products(products)
                with contextlib.closing(gram):
                    self._fit_prepared_data(gram, targets, options)
                if self.warm_start:
                    self._products = gram.export_products()
        return self

    def _prepare_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Gram, Any]:
        """Return the kernel matrix and the validated targets. Discard a fit that cannot be a warm start."""
        self._discard_attribute("X_fit_")
        if is_function := is_kernel_function(self.kernel):
            self.X_fit_ = X
            shape = inputs.get_shape(X)
            X = evaluate_kernel_function(self.kernel, X, X)
        else:
            # The symmetry test of a precomputed matrix also finds non-finite entries, in the same pass.
            X = inputs.validate_features(X, self, reset=True, check_finite=self.kernel != "precomputed")
            shape = X.shape
        previous_shape = getattr(self, "shape_fit_", shape)
        has_same_features = previous_shape[1:] == shape[1:] or self.__sklearn_tags__().input_tags.pairwise
        if previous_shape[0] > shape[0] or not has_same_features:  # appended rows keep the warm start
            self._discard_attribute("dual_coef_")
        self.shape_fit_ = shape
        weights = inputs.validate_sample_weight(sample_weight, X.shape[0])
        targets = self._prepare_targets(y, weights)
        if is_function:
            kernel: kernels.Kernel = kernels.Precomputed()
        elif isinstance(self.kernel, kernels.Kernel):
            kernel = copy.deepcopy(self.kernel)  # so that set_params does not change the fitted model
        else:
            kernel = resolve_kernel(self.kernel, X, weights, self.gamma, self.degree, self.coef0)
        self.kernel_ = self.kernel if is_function else kernel
        if isinstance(kernel, kernels.Precomputed):
            require_square_matrix(X)
        return Gram(kernel, X, self.cache_size, self._has_free_intercept(), self.device), targets

    def _fit_prepared_data(self, gram: Gram, targets: Any, options: SolverOptions) -> None:
        if is_nonconvex := not gram.kernel.definite and is_indefinite(gram.hessian):
            warnings.warn(
                "The kernel is not positive semidefinite on this data, so the problem is not convex and the "
                "model may be only a local optimum.",
                IndefiniteKernelWarning,
                stacklevel=3,
            )
        max_diagonal = float(gram.hessian.diagonal().max())
        is_badly_scaled = max_diagonal > _LARGE_KERNEL_VALUE and not gram.is_linear
        if options.backend == "auto" and (is_nonconvex or is_badly_scaled):
            options = options._replace(backend="smo")  # where SMO fails, the other backends fail more slowly
        # Stacked models would share max_iter, and their dense kernel matrix cannot be lifted.
        gram.C = getattr(self, "C", 1.0)
        may_lift = gram.is_linear and _LARGE_KERNEL_VALUE < gram.C * max_diagonal < np.inf
        gram.allows_stacking = (
            options.backend in ("auto", "smo") and options.max_iter is None and not may_lift
        )
        self._fit_models(gram, targets, options)

    def _prepare_targets(self, y: Any, weights: Floats) -> Any:
        """Validate y, and return what `_fit_models` needs of y and the sample weights."""
        raise NotImplementedError

    def _fit_models(self, gram: Gram, targets: Any, options: SolverOptions) -> None:
        """Solve the QPs and set the fitted attributes."""
        raise NotImplementedError

    def _has_free_intercept(self) -> bool:
        """Whether the coefficients of each binary model sum to zero."""
        return bool(self.fit_intercept)

    def _get_class_sizes(self) -> Indices | None:
        """Return each class's number of support vectors if `dual_coef_` has the one-vs-one layout."""
        return None

    def _build_model_coefficients(self) -> Any:
        """Return the coefficients of the support vectors, with one row per binary model."""
        return as_array(self.dual_coef_)

    def _expand_dual_coef(self) -> Floats:
        """Return `dual_coef_` with a column for every training row."""
        dual_coef = np.zeros((self.dual_coef_.shape[0], self.shape_fit_[0]))
        dual_coef[:, self.support_] = as_array(self.dual_coef_)
        return dual_coef

    def _get_warm_start(self) -> Floats | None:
        return self._expand_dual_coef() if self.warm_start and hasattr(self, "dual_coef_") else None

    def _store_expansion(
        self, gram: Gram, support: Indices, dual_coef: Floats, b: Floats, lifted_weights: dict[int, Floats]
    ) -> None:
        """Set the attributes that define the decision function. `n_support_` must already be set.

        `lifted_weights` maps the index of each binary model that was lifted to its w.
        """
        convert = _convert_to_sklearn_csr if sparse.issparse(gram.X) else np.asarray
        is_precomputed = isinstance(gram.kernel, kernels.Precomputed)
        self._discard_attribute("_expansion")
        self._discard_attribute("_lifted_coef")
        support_vectors = convert(np.empty((0, 0)) if is_precomputed else gram.original_X[support])
        self.__dict__.update(  # these arrays are new, so the copy that assignment makes is unnecessary
            dual_coef_=_make_read_only(convert(dual_coef)),
            support_=_make_read_only(support.astype(np.int32)),
            support_vectors_=_make_read_only(support_vectors),
        )
        self.intercept_ = b
        if lifted_weights:
            coef = as_array(gram.used_features.select_columns(self.coef_)).copy()
            coef[list(lifted_weights)] = list(lifted_weights.values())
            self._lifted_coef = convert(gram.used_features.restore_columns(coef))
        expansion = self._expansion  # built here, so that prediction does not modify the estimator
        if gram.origin is not None:
            self.intercept_ = b - expansion(gram.origin[None])[0]

    def _center_support_vectors(self) -> Features:
        """Return the support vectors, centered if that changes only the rounding error of w."""
        if isinstance(self.kernel_, kernels.Linear) and self._has_free_intercept():
            return subtract_origin(self.support_vectors_, find_origin(self.support_vectors_))
        return self.support_vectors_

    @functools.cached_property
    def _expansion(self) -> Callable[[Features], Floats]:
        """The decision functions without their intercepts."""
        if self._lifted_coef is not None:
            return self.kernel_.expansion(self.coef_, np.eye(len(self.intercept_)))
        dual_coef = as_array(self.dual_coef_)
        class_sizes = self._get_class_sizes()
        if is_kernel_function(self.kernel_) or isinstance(self.kernel_, kernels.Precomputed):
            return kernels.Precomputed().expansion(self.support_.astype(np.int64), dual_coef, class_sizes)
        return self.kernel_.expansion(self._center_support_vectors(), dual_coef, class_sizes)

    def _compute_decision_values(self, X: Any, postprocess: Callable[[Floats], Any] = np.asarray) -> Any:
        """Return `postprocess` of all models' decision values, in batches of rows to limit memory."""
        self._require_fitted()
        if is_kernel_function(self.kernel_):
            X = evaluate_kernel_function(self.kernel_, X, self.X_fit_)
        else:
            X = inputs.validate_features(X, self)
        batch_size = max(1, _MAX_BATCH_VALUES // len(self.intercept_))
        expansion = bind_expansion(self.device, self._expansion)

        def evaluate_batch(batch: Features) -> Any:
            values = expansion(batch)
            values += self.intercept_
            return postprocess(values)

        with threads.limit_threads(self.n_jobs):
            if X.shape[0] <= batch_size:
                return evaluate_batch(X)
            starts = range(0, X.shape[0], batch_size)
            return np.concatenate([evaluate_batch(X[start : start + batch_size]) for start in starts])

    @property
    def coef_(self) -> Floats | sparse.csr_array | sparse.csr_matrix:
        """The weights w of each binary model, for the linear kernel. Read-only, and sparse if X was."""
        if not isinstance(getattr(self, "kernel_", None), kernels.Linear):
            raise AttributeError("coef_ is only available after a fit with a linear kernel")
        if (coef := self._lifted_coef) is None:
            vectors = self._center_support_vectors()
            coefficients = self._build_model_coefficients()
            if sparse.issparse(vectors):
                features = UsedFeatures(vectors := sparse.csr_array(vectors))
                coef = sparse.csr_array(coefficients) @ features.select_columns(vectors)
                coef = _convert_to_sklearn_csr(features.restore_columns(coef))
            else:
                coef = coefficients @ vectors
        return _make_read_only(coef)
