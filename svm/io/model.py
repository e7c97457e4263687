"""The contents of a LIBSVM model file."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from qpkit.linalg.types import Floats, Indices
from svm import kernels

CLASSIFIER_TYPES = ("c_svc", "nu_svc")
REGRESSOR_TYPES = ("epsilon_svr", "nu_svr")
SVM_TYPES = (*CLASSIFIER_TYPES, "one_class", *REGRESSOR_TYPES)
"""The values of `svm_type`, in the order of LIBSVM's -s option."""

KERNEL_TYPES: dict[str, type[kernels.Kernel]] = {
    "linear": kernels.Linear,
    "polynomial": kernels.Polynomial,
    "rbf": kernels.RBF,
    "sigmoid": kernels.Sigmoid,
    "precomputed": kernels.Precomputed,
}
"""The kernel class for each `kernel_type`, in the order of LIBSVM's -t option."""

_EMPTY: Any = np.empty(0)


class LibsvmModel(NamedTuple):
    """A model with LIBSVM's conventions and header names. A decision value is sum(coef * kernel) - rho.

    A classifier has one binary model for each pair (i, j) of classes with i < j, which is positive for i.
    The support `vectors` are grouped by class. A vector's column of `coefficients` has one entry for each
    other class. With a precomputed kernel, a vector is its serial number: its training row, counted from 1.
    """

    svm_type: str
    kernel_type: str
    kernel_parameters: dict[str, float]
    rho: Floats
    coefficients: Floats
    vectors: csr_array
    label: Indices = _EMPTY
    nr_sv: Indices = _EMPTY
    probA: Floats = _EMPTY
    probB: Floats = _EMPTY
    prob_density_marks: Floats = _EMPTY

    @property
    def is_classifier(self) -> bool:
        """Whether the model is a C-SVC or a nu-SVC."""
        return self.svm_type in CLASSIFIER_TYPES

    @property
    def estimator_sign(self) -> float:
        """The factor that converts decision values to an estimator's: with two classes, the signs differ."""
        return -1.0 if len(self.label) == 2 else 1.0

    @property
    def serial_numbers(self) -> Indices:
        """The serial numbers of the support vectors, for a precomputed kernel."""
        return self.vectors.toarray()[:, 0].astype(np.int64)

    def build_kernel(self) -> kernels.Kernel:
        """Return the kernel that `kernel_type` and `kernel_parameters` describe."""
        return KERNEL_TYPES[self.kernel_type](**self.kernel_parameters)

    def reorder_classes(self, order: Indices) -> LibsvmModel:
        """Return an equivalent classifier whose classes are `label[order]`."""
        class_count = len(order)
        first, second = np.triu_indices(class_count, 1)
        pair_indices = np.zeros((class_count, class_count), dtype=np.int64)
        pair_indices[first, second] = pair_indices[second, first] = np.arange(len(first))
        old_pairs = pair_indices[order[first], order[second]]
        signs = np.where(order[first] < order[second], 1.0, -1.0)

        class_starts = np.concatenate([[0], np.cumsum(self.nr_sv)])
        class_vectors = [np.arange(class_starts[old], class_starts[old + 1]) for old in order]
        blocks = []
        for new_index, old_index in enumerate(order):
            other_classes = np.delete(order, new_index)
            keeps_sign = (other_classes > old_index) == (np.arange(class_count - 1) >= new_index)
            old_rows = other_classes - (other_classes > old_index)
            block = self.coefficients[np.ix_(old_rows, class_vectors[new_index])]
            blocks.append(np.where(keeps_sign[:, None], block, 0.0 - block))  # avoids -0.0

        is_calibrated = len(self.probB) > 0
        return self._replace(
            label=self.label[order],
            nr_sv=self.nr_sv[order],
            rho=signs * self.rho[old_pairs],
            coefficients=np.hstack(blocks),
            vectors=self.vectors[np.concatenate(class_vectors)],
            probA=self.probA[old_pairs] if is_calibrated else self.probA,
            probB=signs * self.probB[old_pairs] if is_calibrated else self.probB,
        )
