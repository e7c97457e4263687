"""Validation of X, y and weights. The caller's arrays are never modified.

scikit-learn's validation takes longer than a small fit, so finite numeric arrays take a fast path. All other
input goes through scikit-learn, and so gets its conversions and error messages.
"""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import check_array, column_or_1d, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

import qpkit
from qpkit.linalg.types import Floats, Indices
from qpkit.runtime.memory import check_memory
from qpkit.validation.arrays import is_canonical_csr
from svm.devices.arrays import convert_to_host

type MatrixLike = ArrayLike | sparse.sparray | sparse.spmatrix
"""Samples as the caller passes them."""

type Features = Any
"""Validated samples, one per row: a C-ordered float64 array, or float64 CSR in canonical format."""

OVERFLOW_MESSAGE = "X has values too large to square in float64; scale the features"

MAX_CLASS_COUNT = 50_000
"""More distinct labels than this are identifiers or regression targets, and a fit would take hours."""

_CHECK_ARRAY_OPTIONS = {"dtype": np.float64, "order": "C", "accept_sparse": "csr"}
_CSR_TYPES = (sparse.csr_array, sparse.csr_matrix)


def _validate_sparse_indices(X: Any) -> Any:
    """Return a checked matrix that shares X's arrays. SciPy's conversions crash on out-of-range indices."""
    if X.format == "coo":
        return type(X)((X.data, X.coords), shape=X.shape)
    if X.format in ("csr", "csc", "bsr"):
        X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
        X.check_format(full_check=True)
    return X


def _is_numeric_array(values: Any, ndim: int) -> bool:
    """Whether `values` is a non-empty, numeric ndarray with `ndim` dimensions."""
    if type(values) is not np.ndarray or values.ndim != ndim or not values.size:
        return False
    return values.dtype.kind in "iubf" and values.itemsize <= 8


def _is_finite_array(values: Any, ndim: int) -> bool:
    return _is_numeric_array(values, ndim) and (values.dtype.kind != "f" or bool(np.isfinite(values).all()))


def _accepts_unnamed_features(estimator: Any, feature_count: int, reset: bool) -> bool:
    if estimator is None:
        return True
    if hasattr(estimator, "feature_names_in_"):
        return False
    return reset or feature_count == getattr(estimator, "n_features_in_", feature_count)


def validate_features(
    X: Any, estimator: Any = None, *, reset: bool = False, check_finite: bool = True
) -> Features:
    """Convert X to `Features`.

    The number and names of the features are recorded on `estimator` if `reset` is true, and otherwise
    compared with those recorded. Without `check_finite`, a dense X may have non-finite entries.
    """
    X = convert_to_host(X)
    is_canonical = False
    if is_sparse := sparse.issparse(X):
        if not (is_canonical := is_canonical_csr(X)):  # SciPy's checks take as long as a small prediction
            X = _validate_sparse_indices(X)
        is_valid = isinstance(X, _CSR_TYPES) and X.ndim == 2 and _is_finite_array(X.data, 1)
    else:
        is_valid = (_is_finite_array if check_finite else _is_numeric_array)(X, 2)
    if is_valid and _accepts_unnamed_features(estimator, X.shape[1], reset):
        X = X.astype(np.float64, copy=False) if is_sparse else np.ascontiguousarray(X, dtype=np.float64)
        if reset:
            estimator.n_features_in_ = X.shape[1]
    elif estimator is None:
        X = check_array(X, input_name="X", **_CHECK_ARRAY_OPTIONS)
    else:
        X = validate_data(estimator, X, reset=reset, **_CHECK_ARRAY_OPTIONS)
    if sparse.issparse(X) and not (is_canonical or X.has_canonical_format):
        X = X.copy()
        X.sum_duplicates()
    return X


def get_shape(X: Any) -> tuple[int, ...]:
    """Return the shape of X, which for a kernel function may be any sequence, such as a list of strings."""
    return X.shape if hasattr(X, "shape") else (len(X),)


def _require_length(name: str, values: NDArray[Any], sample_count: int) -> None:
    if len(values) != sample_count:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {sample_count} "
            f"and {name} has {len(values)}"
        )


def _convert_to_vector(y: Any, dtype: Any) -> NDArray[Any]:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None")
    return check_array(
        column_or_1d(convert_to_host(y), warn=True), ensure_2d=False, dtype=dtype, input_name="y"
    )


def validate_targets(y: Any, sample_count: int) -> Floats:
    """Convert y to a vector of regression targets."""
    y = y if _is_finite_array(y, 1) else _convert_to_vector(y, np.float64)
    _require_length("y", y, sample_count)
    return np.ascontiguousarray(y, dtype=np.float64)


def encode_labels(y: Any, sample_count: int) -> tuple[NDArray[Any], Indices]:
    """Return the sorted classes, of which there must be at least two, and each sample's class index."""
    if not (_is_finite_array(y, 1) and (y.dtype.kind != "f" or (y == np.rint(y)).all())):
        y = _convert_to_vector(y, None)
        check_classification_targets(y)
    _require_length("y", y, sample_count)
    classes = np.unique(y)
    if len(classes) < 2:
        raise ValueError("The number of classes has to be greater than one; got 1 class")
    if len(classes) > MAX_CLASS_COUNT:
        raise ValueError(
            f"y has {len(classes)} classes, above the limit of {MAX_CLASS_COUNT} classes. "
            "For a numeric target, use a regressor."
        )
    if 2 * len(classes) > sample_count and y.dtype.kind in "iuf":
        check_classification_targets(y)  # warns that y looks like a regression target
    return classes, classes.searchsorted(y)


def require_memory_for_classes(class_count: int, float_count: int) -> None:
    """Raise TooLargeError unless there is memory for the `float_count` values that the classes need."""
    if reason := check_memory(float_count):
        raise qpkit.TooLargeError(f"y has too many classes ({class_count}) for this estimator: {reason}")


def validate_sample_weight(sample_weight: Any, sample_count: int) -> Floats:
    """Return the sample weights as a new array, with negative weights replaced by zero."""
    if sample_weight is None:
        return np.ones(sample_count)
    if np.isscalar(sample_weight):
        sample_weight = np.full(sample_count, sample_weight)
    if not _is_finite_array(sample_weight, 1):
        sample_weight = check_array(
            convert_to_host(sample_weight), ensure_2d=False, ensure_min_samples=0, input_name="sample_weight"
        )
    if sample_weight.ndim != 1:
        raise ValueError(f"sample_weight must be one-dimensional, not of shape {sample_weight.shape}")
    _require_length("sample_weight", sample_weight, sample_count)
    if sample_weight.max() <= 0:
        raise ValueError("All sample weights are zero or negative; sample_weight needs a positive entry")
    if sample_weight.min() < 0:
        warnings.warn("Samples with a negative sample_weight are ignored", UserWarning, stacklevel=3)
    return np.maximum(sample_weight, 0, dtype=np.float64)


def compute_class_weights(
    class_weight: Any, classes: NDArray[Any], class_indices: Indices, weights: Floats
) -> Floats:
    """Return the factor on each class's weights. Raises unless two classes keep a positive weight."""
    totals = np.bincount(class_indices, weights, len(classes))
    if class_weight is None:
        factors = np.ones(len(classes))
    elif class_weight == "balanced":
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    else:
        factors = compute_class_weight(dict(class_weight), classes=classes, y=classes)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError(f"class_weight must contain finite non-negative numbers, not {class_weight!r}")
    if np.count_nonzero(factors * totals) < 2:
        raise ValueError("All samples with positive weights belong to the same class; two classes are needed")
    return factors
