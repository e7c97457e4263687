"""Errors for invalid kernel parameters and data."""

import numpy as np
import pytest

from svm.kernels import RBF, Function, Linear, Polynomial, Precomputed
from tests.support.kernel_cases import generate_data


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RBF("scale"), "gamma"),
        (lambda: Polynomial(1.5), "degree"),
        (lambda: -1 * RBF(), "positive"),
        (lambda: RBF() + Precomputed(), "right"),
        (lambda: RBF().set_params(width=1), "width"),
        (lambda: RBF()([[np.nan]]), "NaN"),
        (lambda: RBF()([1.0, 2.0]), "one row per sample"),
        (lambda: RBF()([[1.0]], [[1.0, 2.0]]), "X and Z must have the same number of features"),
        (lambda: RBF().expansion([[1.0]], [1.0])([[1.0, 2.0]]), "X and vectors must have the same number"),
        (lambda: RBF().expansion([[1.0]], [1.0, 2.0])([[1.0]]), "coef"),
        (lambda: RBF().expansion([[1.0]], [1.0], [1, 1])([[1.0]]), "class_sizes"),
        (lambda: RBF().hessian([[1.0]], cache_size=-1), "cache_size"),
        (lambda: Polynomial(9).hessian([[1e40]]), "overflows"),
        (lambda: Function(lambda X, Z: X)([[1.0, 2.0]]), "shape"),
        (lambda: Precomputed().hessian([[1.0, 2.0]]), "square"),
        (lambda: Precomputed().expansion([2], [1.0])([[1.0, 2.0]]), "one column per training sample"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_int64_sparse_indices_are_accepted_and_range_checked():
    _, X = generate_data("sparse", 50, 0)
    X_int64 = X.copy()
    X_int64.indices, X_int64.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    np.testing.assert_array_equal(RBF(0.1)(X_int64), RBF(0.1)(X))
    for invalid_index in (-1, 70, 2**32 + 1):
        X_int64.indices[3] = invalid_index
        for function in (RBF(), RBF().hessian, Linear(), RBF().expansion(X, np.ones(50))):
            with pytest.raises(ValueError, match="out of range"):
                function(X_int64)


def test_block_indices_are_range_checked():
    with pytest.raises(IndexError):
        RBF().hessian(np.eye(3)).block(np.array([3]), np.array([0]))
