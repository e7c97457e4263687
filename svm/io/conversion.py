"""Conversion between estimators and LIBSVM models."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix
from sklearn.utils.validation import check_is_fitted

import svm
from qpkit.io import open_output
from qpkit.io.files import PathLike
from qpkit.linalg.types import Indices, as_array
from svm.io.data_file import INT32_LIMIT, pad_columns
from svm.io.model import KERNEL_TYPES, SVM_TYPES, LibsvmModel
from svm.io.model_file import format_model, parse_model_file

type LibsvmEstimator = svm.SVC | svm.NuSVC | svm.OneClassSVM | svm.SVR | svm.NuSVR
"""An estimator that a LIBSVM model file can represent."""

# Names instead of classes, so that reading a data file does not import the estimators.
_CLASS_NAMES = dict(zip(SVM_TYPES, ("SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR")))


def write_model(estimator: LibsvmEstimator, path: PathLike, *, zero_based: bool = False) -> None:
    """Write a fitted estimator as a LIBSVM model file. Numbers are exact, and the write is atomic.

    Parameters
    ----------
    estimator : SVC, NuSVC, OneClassSVM, SVR or NuSVR
        The fitted model. Its kernel is linear, polynomial, RBF, sigmoid or precomputed, and its class labels
        are 32-bit integers.
    path : str or path-like
        The output file. It is gzipped if its name ends in ``.gz``.
    zero_based : bool, default=False
        Whether the first feature has index 0 instead of 1.

    Raises
    ------
    ValueError
        If the estimator is not fitted, or the format cannot represent it. The message gives the reason.

    Examples
    --------
    >>> import pathlib, tempfile, svm
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "model.txt")
    ...     svm.io.write_model(svm.SVC().fit([[1.0], [3.0]], [-1, 1]), path)
    ...     path.read_text().splitlines()[:2]
    ['svm_type c_svc', 'kernel_type rbf']
    """
    model = to_libsvm_model(estimator)
    with open_output(path) as stream:
        stream.writelines(format_model(model, zero_based))


def read_model(path: PathLike, n_features: int | None = None, *, zero_based: bool = False) -> LibsvmEstimator:
    """Read a LIBSVM model file as a fitted estimator.

    Parameters
    ----------
    path : str or path-like
        The file, which may be compressed with gzip, bzip2 or xz.
    n_features : int, optional
        The number of features, which the format omits. Pass it if the last features may be zero in every
        support vector. With a precomputed kernel, it is the number of training samples.
    zero_based : bool, default=False
        Whether the first feature has index 0 instead of 1.

    Returns
    -------
    SVC, NuSVC, OneClassSVM, SVR or NuSVR
        The fitted estimator. Training parameters, which the format omits, have their default values.

    Raises
    ------
    FormatError
        If the file is malformed. The error gives the line and the cause.
    ValueError
        If the support vectors have more than `n_features` features.

    Examples
    --------
    >>> import pathlib, tempfile, svm
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "model.txt")
    ...     svm.io.write_model(svm.SVC().fit([[1.0], [3.0]], [-1, 1]), path)
    ...     svm.io.read_model(path).predict([[0.5], [2.5]]).tolist()
    [-1, 1]
    """
    model = parse_model_file(path, zero_based)
    if model.is_classifier:
        model = model.reorder_classes(np.argsort(model.label))
    estimator = build_estimator(
        model.svm_type, model.kernel_type, fit_intercept=bool(model.rho.any()), **model.kernel_parameters
    )
    estimator.kernel_ = model.build_kernel()
    vector_count = model.vectors.shape[0]
    if model.kernel_type == "precomputed":
        estimator.support_ = model.serial_numbers.astype(np.int32) - 1
        estimator.support_vectors_ = np.empty((0, 0))
        estimator.n_features_in_ = n_features or int(model.serial_numbers.max(initial=1))
    else:
        estimator.support_ = np.arange(vector_count, dtype=np.int32)
        estimator.support_vectors_ = csr_matrix(pad_columns(model.vectors, n_features))
        estimator.n_features_in_ = estimator.support_vectors_.shape[1]
    estimator.dual_coef_ = model.estimator_sign * model.coefficients
    estimator.intercept_ = -model.estimator_sign * model.rho
    estimator.n_support_ = np.array(model.nr_sv if model.is_classifier else [vector_count], dtype=np.int32)
    if model.is_classifier:
        estimator.classes_ = model.label
        estimator.probability = len(model.probA) > 0
        estimator.probA_, estimator.probB_ = model.probA.copy(), model.probB.copy()
    elif model.svm_type == "one_class":
        estimator.offset_ = model.rho
    return estimator


def build_estimator(svm_type: str, kernel_type: str, **parameters: Any) -> Any:
    """Return the unfitted estimator for `svm_type` and `kernel_type`, ignoring `parameters` that it lacks."""
    estimator = getattr(svm, _CLASS_NAMES[svm_type])(kernel=kernel_type.replace("polynomial", "poly"))
    return estimator.set_params(**{key: value for key, value in parameters.items() if key in vars(estimator)})


def to_libsvm_model(estimator: Any) -> LibsvmModel:
    """Convert a fitted estimator. Raise ValueError if the format cannot represent it."""
    matches = (key for key, name in _CLASS_NAMES.items() if isinstance(estimator, getattr(svm, name)))
    svm_type = next(matches, None)
    if svm_type is None:
        supported = ", ".join(_CLASS_NAMES.values())
        actual = f"{type(estimator).__module__.partition('.')[0]}.{type(estimator).__name__}"
        raise _build_unsupported_error(f"the estimator must be one of svm's {supported}, not {actual}")
    check_is_fitted(estimator)
    kernel = estimator.kernel_
    kernel_type = next((name for name, cls in KERNEL_TYPES.items() if type(kernel) is cls), None)
    if kernel_type is None:
        raise _build_unsupported_error(f"the kernel must be one of {', '.join(KERNEL_TYPES)}, not {kernel!r}")
    vectors = estimator.support_[:, None] + 1 if kernel_type == "precomputed" else estimator.support_vectors_
    vectors = csr_array(vectors, dtype=np.float64, copy=True)
    vectors.sum_duplicates()
    coefficients = as_array(estimator.dual_coef_)
    model = LibsvmModel(
        svm_type, kernel_type, kernel.get_params(), -estimator.intercept_, coefficients, vectors
    )
    if model.is_classifier:
        model = model._replace(
            label=_validate_labels(estimator.classes_),
            nr_sv=estimator.n_support_.astype(np.int64),
            probA=estimator.probA_,
            probB=estimator.probB_,
        )
    sign = model.estimator_sign
    return model._replace(rho=sign * model.rho, coefficients=sign * coefficients)


def _validate_labels(classes: NDArray[Any]) -> Indices:
    for label in classes.tolist():
        if not (
            isinstance(label, int | float) and label == int(label) and -INT32_LIMIT <= label < INT32_LIMIT
        ):
            raise _build_unsupported_error(
                f"labels must be 32-bit integers, not {label!r}; encode them first"
            )
    return classes.astype(np.int64)


def _build_unsupported_error(reason: str) -> ValueError:
    return ValueError(f"LIBSVM's format cannot represent this model: {reason}")
