"""`svm train`: training and cross-validation with the options and output of LIBSVM's svm-train."""

import argparse
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from qpkit.cli import check_output_path
from qpkit.io import open_output
from qpkit.linalg.types import Floats, Indices
from svm.cli.folds import predict_out_of_fold
from svm.cli.metrics import compute_regression_metrics
from svm.cli.probability import compute_density_marks, estimate_laplace_scale
from svm.cli.summary import format_classifier_summary, format_single_summary
from svm.io.conversion import build_estimator, to_libsvm_model
from svm.io.data_file import INT32_LIMIT, align_columns, read_data
from svm.io.model import KERNEL_TYPES, SVM_TYPES, LibsvmModel
from svm.io.model_file import format_model
from svm.kernels.validation import MatrixLike

_EXIT_NOT_CONVERGED = 3
_RESIDUAL_FOLD_COUNT = 5  # as in LIBSVM's probability model for regression
_FORWARDED_OPTIONS = ("degree", "coef0", "C", "nu", "epsilon", "cache_size", "tol")


def prepare_training(options: argparse.Namespace) -> tuple[Any, MatrixLike, Floats, Indices]:
    """Read the data. Return the unfitted estimator, X, y, and the file's index of each column of X."""
    X, y = read_data(options.data, zero_based=True)  # column j is index j, because LIBSVM accepts index 0
    estimator = _configure_estimator(options, X, y)
    if estimator.kernel == "precomputed":
        file_indices, X = _extract_kernel_matrix(options.data, X)
    else:
        file_indices, (X,) = align_columns(X)
    return estimator, X, y, file_indices


def run_train(options: argparse.Namespace) -> int:
    """Train or cross-validate a model, and return the exit code."""
    estimator, X, y, file_indices = prepare_training(options)
    if options.fold_count:
        _report_cross_validation(estimator, X, y, options.fold_count)
        return 0
    model_path = options.model or f"{Path(options.data).name}.model"
    check_output_path(model_path, options.data)
    with open_output(model_path) as stream:  # opened first, so that an invalid path fails before training
        model = _train_model(estimator, X, y, options.probability)
        stream.writelines(format_model(_restore_file_indices(model, file_indices), zero_based=True))
    if not options.quiet:
        if model.is_classifier:
            sys.stdout.writelines(format_classifier_summary(estimator, model, y, _compute_class_order(y)))
        else:
            sys.stdout.write(format_single_summary(estimator, model, X, y))
        print(f"Total nSV = {model.vectors.shape[0]}")
    return _EXIT_NOT_CONVERGED if estimator.fit_status_ else 0


def _configure_estimator(options: argparse.Namespace, X: csr_array, y: Floats) -> BaseEstimator:
    svm_type = SVM_TYPES[options.svm_type]
    estimator = build_estimator(
        svm_type,
        list(KERNEL_TYPES)[options.kernel_type],
        gamma=options.gamma or 1 / max(X.shape[1] - 1, 1),
        shrinking=bool(options.shrinking),
        probability=bool(options.probability) and not options.fold_count,
        verbose=not options.quiet and sys.stderr.isatty(),
        random_state=0,
        **{name: getattr(options, name) for name in _FORWARDED_OPTIONS},
    )
    if is_classifier(estimator) and (invalid := y[(y != np.round(y)) | (np.abs(y) >= INT32_LIMIT)]).size:
        raise ValueError(
            f"{options.data}: class labels must be 32-bit integers, not {invalid[0]:g}; "
            "for regression use -s 3 or -s 4"
        )
    if options.class_weights and svm_type != "c_svc":
        warnings.warn("-w applies only to C-SVC, and is ignored", stacklevel=1)
    elif options.class_weights:
        estimator.class_weight = _build_class_weights(options.class_weights, y)
    return estimator


def _build_class_weights(factors: list[tuple[int, float]], y: Floats) -> dict[float, float]:
    weights = dict.fromkeys(np.unique(y).tolist(), 1.0)
    for label, factor in factors:
        if label in weights:
            weights[label] *= factor
        else:
            warnings.warn(f"-w{label} is ignored, because no row has that label", stacklevel=1)
    return weights


def _extract_kernel_matrix(path: str, X: csr_array) -> tuple[Indices, Floats]:
    """Return each row's serial number, which is its entry 0, and the kernel matrix between the rows."""
    serials = X[:, :1].toarray()[:, 0]
    if (is_invalid := (serials < 1) | (serials >= X.shape[1]) | (serials != np.round(serials))).any():
        raise ValueError(
            f"{path}: with -t 4, each row must start with 0:<its column in the kernel matrix>, "
            f"but row {is_invalid.argmax() + 1} does not"
        )
    serials = serials.astype(np.int64)
    return serials, X[:, serials].toarray()


def _restore_file_indices(model: LibsvmModel, file_indices: Indices) -> LibsvmModel:
    """Renumber the support vectors' entries, given that training column j is `file_indices[j]`."""
    if model.kernel_type == "precomputed":
        serials = file_indices[model.serial_numbers - 1, None]
        return model._replace(vectors=csr_array(serials.astype(np.float64)))
    vectors = model.vectors
    csr_arrays = (vectors.data, file_indices[vectors.indices], vectors.indptr)
    return model._replace(vectors=csr_array(csr_arrays, (vectors.shape[0], file_indices[-1] + 1)))


def _train_model(estimator: BaseEstimator, X: MatrixLike, y: Floats, probability: bool) -> LibsvmModel:
    model = to_libsvm_model(estimator.fit(X, y))
    if model.is_classifier:
        return model.reorder_classes(_compute_class_order(y))
    if probability and is_regressor(estimator):
        residuals = y - predict_out_of_fold(estimator, X, y, _RESIDUAL_FOLD_COUNT)
        return model._replace(probA=np.array([estimate_laplace_scale(residuals)]))
    if probability:
        return model._replace(prob_density_marks=compute_density_marks(estimator.decision_function(X)))
    return model


def _compute_class_order(y: Floats) -> Indices:
    """Return LIBSVM's class order, which breaks tied votes: by first occurrence, but +1 before -1."""
    classes, first_rows = np.unique(y, return_index=True)
    return np.array([1, 0]) if classes.tolist() == [-1, 1] else np.argsort(first_rows)


def _report_cross_validation(estimator: BaseEstimator, X: MatrixLike, y: Floats, fold_count: int) -> None:
    predicted = predict_out_of_fold(estimator, X, y, fold_count)
    if is_regressor(estimator):
        for name, value in compute_regression_metrics(predicted, y).items():
            print(f"Cross Validation {name} = {value:g}")
    else:
        print(f"Cross Validation Accuracy = {100 * np.mean(predicted == y):g}%")
