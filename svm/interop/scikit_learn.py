"""Conversion between fitted `svm` and `sklearn.svm` estimators. Nothing is refitted.

scikit-learn predicts from private attributes in LIBSVM's sign convention, so this module reads and sets them.
"""

import copy
import math
from typing import Any

import numpy as np
import sklearn.svm
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

import svm
from qpkit.linalg.types import as_array
from svm import kernels
from svm.problems.centering import find_origin
from svm.validation.kernel_parameters import is_kernel_function

_LINEAR_CLASS_NAMES = ("LinearSVC", "LinearSVR")
_CLASS_NAMES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", *_LINEAR_CLASS_NAMES)
_KERNEL_CLASSES = {
    "linear": kernels.Linear,
    "poly": kernels.Polynomial,
    "rbf": kernels.RBF,
    "sigmoid": kernels.Sigmoid,
    "precomputed": kernels.Precomputed,
}
# Both libraries store these under the same names, where an estimator has them.
_SHARED_ATTRIBUTES = (
    "class_weight_",
    "classes_",
    "coef_",
    "dual_coef_",
    "feature_names_in_",
    "fit_status_",
    "intercept_",
    "n_features_in_",
    "n_iter_",
    "offset_",
    "shape_fit_",
    "support_",
    "support_vectors_",
)
_TRAINING_DATA_ATTRIBUTE = "_BaseLibSVM__Xfit"


def to_sklearn(model: BaseEstimator) -> Any:
    """Convert a fitted estimator to the scikit-learn estimator with the same decision function.

    The result is independent of `model`, and needs neither `svm` nor Numba.

    Parameters
    ----------
    model : SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC or LinearSVR
        The fitted model. `SVCCV` and `SVRCV` convert to the `SVC` and `SVR` that they selected.

    Returns
    -------
    estimator : sklearn.base.BaseEstimator
        The fitted `sklearn.svm` estimator of the same name.

    Raises
    ------
    ValueError
        If `model` is not fitted, or scikit-learn cannot represent it. The message gives the reason.

    Examples
    --------
    >>> import svm
    >>> exported = svm.to_sklearn(svm.SVC().fit([[-3], [-1], [1], [5]], [0, 0, 1, 1]))
    >>> type(exported).__module__, exported.predict([[-2], [3]]).tolist()
    ('sklearn.svm._classes', [0, 1])
    """
    estimator = _copy_estimator(model, svm, sklearn.svm)
    if type(estimator).__name__ not in _LINEAR_CLASS_NAMES:
        _export_kernel(model, estimator)
        _export_expansion(model, estimator)
    return estimator


def from_sklearn(model: BaseEstimator) -> Any:
    """Convert a fitted `sklearn.svm` estimator to the `svm` estimator with the same decision function.

    The result is independent of `model`. It has no `objective_`, `duality_gap_` or `margin_` until it is
    fitted again.

    Parameters
    ----------
    model : sklearn.svm.SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC or LinearSVR
        The fitted model.

    Returns
    -------
    estimator : sklearn.base.BaseEstimator
        The fitted `svm` estimator of the same name.

    Raises
    ------
    ValueError
        If `model` is not fitted, is of another class, or is inconsistent.

    Examples
    --------
    >>> import sklearn.svm, svm
    >>> original = sklearn.svm.SVC().fit([[-3], [-1], [1], [5]], [0, 0, 1, 1])
    >>> svm.from_sklearn(original).predict([[-2], [3]]).tolist()
    [0, 1]
    """
    estimator = _copy_estimator(model, sklearn.svm, svm)
    if type(estimator).__name__ not in _LINEAR_CLASS_NAMES:
        _import_expansion(model, estimator)
    return estimator


def _copy_estimator(model: Any, source_module: Any, target_module: Any) -> Any:
    """Return the estimator of `target_module` that has the shared parameters and attributes of `model`."""
    class_name = next(
        (name for name in _CLASS_NAMES if isinstance(model, getattr(source_module, name))), None
    )
    if class_name is None:
        raise ValueError(
            f"Only {source_module.__name__}'s {', '.join(_CLASS_NAMES)} have a counterpart in "
            f"{target_module.__name__}, not {type(model).__module__}.{type(model).__name__}"
        )
    check_is_fitted(model)
    estimator = getattr(target_module, class_name)()
    parameters = {name: getattr(model, name) for name in estimator.get_params() if hasattr(model, name)}
    if parameters.get("probability") in (False, "deprecated"):  # each library's default means False
        del parameters["probability"]
    attributes = {name: value for name, value in vars(model).items() if name in _SHARED_ATTRIBUTES}
    for name, value in (parameters | attributes).items():
        setattr(estimator, name, value if name == "kernel" else copy.deepcopy(value))
    return estimator


def _export_kernel(model: Any, estimator: Any) -> None:
    kernel = model.kernel_
    estimator._gamma = 0.0
    if is_kernel_function(kernel):
        estimator.kernel = kernel
        setattr(estimator, _TRAINING_DATA_ATTRIBUTE, copy.deepcopy(model.X_fit_))
        return
    name = next((name for name, cls in _KERNEL_CLASSES.items() if type(kernel) is cls), None)
    if name is None:
        raise ValueError(
            f"scikit-learn cannot represent this model: its kernel must be one of "
            f"{', '.join(_KERNEL_CLASSES)} or a function, not {kernel!r}"
        )
    estimator.set_params(kernel=name, **kernel.get_params())
    estimator._gamma = float(getattr(kernel, "gamma", 0.0))


def _build_csr(matrix: Any) -> sparse.csr_matrix:
    """Return a copy with the sorted 32-bit indices that LIBSVM reads."""
    matrix = sparse.csr_matrix(matrix, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix, np.int32, "scikit-learn")
    return matrix


def _build_full_csr(matrix: Any) -> sparse.csr_matrix:
    """Return a CSR matrix that also stores the zeros, because LIBSVM reads its `data` as a dense array."""
    result = _build_csr(np.ones(matrix.shape))
    result.data[:] = matrix.ravel()
    return result


def _select_expansion(model: Any) -> tuple[Any, Any, Any]:
    """Return support vectors, their coefficients and their counts, from which LIBSVM can sum the model."""
    dual_coef = as_array(model.dual_coef_)
    vectors = model.support_vectors_
    is_linear = isinstance(model.kernel_, kernels.Linear)
    if not is_linear or (model._lifted_coef is None and find_origin(vectors) is None):
        return vectors, dual_coef, model.n_support_
    # The sum over the samples would lose w to cancellation, so each w is a support vector itself. The pairs
    # are in the order of their first class, which owns the vector.
    w = model.coef_ if sparse.issparse(vectors) else as_array(model.coef_)
    first, second = np.triu_indices(len(dual_coef) + 1, 1)
    counts = np.bincount(first, minlength=len(model.n_support_))
    return w, 1.0 * (np.arange(len(dual_coef))[:, None] == second - 1), counts


def _export_expansion(model: Any, estimator: Any) -> None:
    vectors, dual_coef, counts = _select_expansion(model)
    if vectors is not model.support_vectors_:
        estimator.support_ = np.arange(vectors.shape[0], dtype=np.int32)
    # LIBSVM's sparse prediction fails without support vectors, and it has no sparse precomputed kernel.
    estimator._sparse = sparse.issparse(vectors) and math.prod(vectors.shape) > 0
    build_coefficients = _build_full_csr if estimator._sparse else np.ndarray.copy
    sign = -1.0 if is_classifier(model) and len(model.classes_) == 2 else 1.0
    estimator.support_vectors_ = _build_csr(vectors) if estimator._sparse else as_array(vectors).copy()
    estimator.dual_coef_ = build_coefficients(dual_coef)
    estimator._dual_coef_ = build_coefficients(sign * dual_coef)
    estimator._intercept_ = sign * np.asarray(model.intercept_, np.float64)
    estimator._n_support = np.resize(counts, max(len(counts), 2)).astype(np.int32)
    estimator._probA = np.array(getattr(model, "probA_", ()), np.float64)
    estimator._probB = np.array(getattr(model, "probB_", ()), np.float64)
    estimator._effective_probability = len(estimator._probA) > 0
    if not hasattr(model, "shape_fit_"):  # read from a LIBSVM model file
        estimator.shape_fit_ = (model.n_features_in_, model.n_features_in_)
    if is_classifier(model):  # svm always breaks ties by the decision values; scikit-learn's "ovo" cannot
        estimator.break_ties = model.decision_function_shape == "ovr"


def _import_expansion(model: Any, estimator: Any) -> None:
    if callable(model.kernel):
        estimator.kernel_ = model.kernel
        estimator.X_fit_ = copy.deepcopy(getattr(model, _TRAINING_DATA_ATTRIBUTE))
    else:
        kernel = _KERNEL_CLASSES[model.kernel]()
        values = {"gamma": model._gamma, "degree": model.degree, "coef0": model.coef0}
        estimator.kernel_ = kernel.set_params(**{name: values[name] for name in kernel.get_params()})
    estimator.n_support_ = model.n_support_
    if not len(model.support_):  # scikit-learn's empty arrays have inconsistent shapes
        estimator.dual_coef_ = np.empty((max(len(model.n_support_) - 1, 1), 0))
    if is_classifier(model):
        if len(model.n_support_) != len(model.classes_):
            raise ValueError(
                f"The model has {len(model.classes_)} classes, but {len(model.n_support_)} entries in "
                "n_support_, because a class had zero weight. Refit it without that class."
            )
        estimator.probA_, estimator.probB_ = model._probA.copy(), model._probB.copy()
    estimator._expansion  # noqa: B018  (built here, so that prediction does not modify the estimator)
