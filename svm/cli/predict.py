"""`svm predict`. It reproduces LIBSVM's predictions, including its tie-breaking, unlike the estimators."""

import argparse
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from qpkit.cli import check_output_path
from qpkit.io import open_output
from qpkit.linalg.types import Floats
from svm.calibration.coupling import couple_probabilities
from svm.cli.metrics import compute_regression_metrics
from svm.cli.probability import compute_inlier_probabilities
from svm.estimators.voting import count_votes
from svm.io.data_file import align_columns, read_data
from svm.io.model import REGRESSOR_TYPES, LibsvmModel
from svm.io.model_file import parse_model_file

_MAX_BATCH_VALUES = 2**22  # limits the decision values of a batch to 32 MiB


def run_predict(options: argparse.Namespace) -> int:
    """Write the predictions, print their score, and return the exit code."""
    check_output_path(options.output, options.data, options.model)
    model = parse_model_file(options.model, zero_based=True)
    X, y = read_data(options.data, zero_based=True)
    if options.probability and not (len(model.probA) or len(model.prob_density_marks)):
        raise ValueError(f"{options.model} has no probability estimates: train it with -b 1")
    is_regressor = model.svm_type in REGRESSOR_TYPES
    with open_output(options.output) as stream:
        predicted = _write_predictions(model, X, stream, bool(options.probability) and not is_regressor)
    if options.quiet:
        return 0
    if is_regressor:
        if options.probability:
            print("Prob. model for test data: target value = predicted value + z,")
            print(f"z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={model.probA[0]:g}")
        for name, value in compute_regression_metrics(predicted, y).items():
            print(f"{name} = {value:g} (regression)")
    else:
        correct_count = int((predicted == y).sum())
        print(f"Accuracy = {100 * correct_count / len(y):g}% ({correct_count}/{len(y)}) (classification)")
    return 0


def _write_predictions(model: LibsvmModel, X: csr_array, stream: TextIO, with_probabilities: bool) -> Floats:
    """Write one line per row of `X`, in batches, and return the predictions."""
    if model.kernel_type == "precomputed":
        vectors = model.serial_numbers
    else:  # a feature that only one of the two matrices has still contributes to distances
        _, (X, vectors) = align_columns(X, model.vectors)
    class_sizes = model.nr_sv if model.is_classifier else None
    expansion = model.build_kernel().expansion(vectors, model.coefficients, class_sizes)
    if with_probabilities:
        print(*(["labels", *model.label] if model.is_classifier else ["label normal outlier"]), file=stream)
    batch_size = max(1, _MAX_BATCH_VALUES // len(model.rho))
    predictions = []
    for start in range(0, X.shape[0], batch_size):
        decision_values = expansion(X[start : start + batch_size]) - model.rho
        if with_probabilities:
            table = _predict_with_probabilities(model, decision_values)
        else:
            table = _predict_targets(model, decision_values)[:, None]
        np.savetxt(stream, table, ["%.17g"] + ["%g"] * (table.shape[1] - 1))
        predictions.append(table[:, 0].copy())
    return np.concatenate(predictions)


def _predict_targets(model: LibsvmModel, decision_values: Floats) -> NDArray[Any]:
    if model.is_classifier:
        # Counting losses instead of wins gives a decision value of zero to the second class, as in LIBSVM.
        loss_counts = count_votes(-model.estimator_sign * decision_values, len(model.label))
        return model.label[loss_counts.argmin(axis=1)]
    values = decision_values[:, 0]
    return np.where(values > 0, 1, -1) if model.svm_type == "one_class" else values


def _predict_with_probabilities(model: LibsvmModel, decision_values: Floats) -> Floats:
    """Return one row per sample: the predicted label, followed by the probability of each class."""
    if model.is_classifier:
        values = model.estimator_sign * decision_values
        probabilities = couple_probabilities(values, model.probA, model.probB, len(model.label))
        return np.column_stack([model.label[probabilities.argmax(axis=1)], probabilities])
    probabilities = compute_inlier_probabilities(decision_values[:, 0], model.prob_density_marks)
    return np.column_stack([_predict_targets(model, decision_values), probabilities, 1 - probabilities])
