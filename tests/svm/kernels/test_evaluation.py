"""Kernel matrices, Hessians and expansions, compared with scikit-learn's pairwise functions and NumPy."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise

import qpkit
from svm.kernels import RBF, Function, Laplacian, Linear, Precomputed, Sigmoid
from tests.support.kernel_cases import (
    FLOAT32_RTOL,
    FLOAT64_RTOL,
    KERNEL_CASES,
    assert_close,
    generate_data,
    parametrize_kernel_and_storage,
)


@parametrize_kernel_and_storage
def test_matrix_matches_reference(name, storage):
    kernel, reference = KERNEL_CASES[name]
    X, X_stored = generate_data(storage, 131, 0)
    Z, Z_stored = generate_data(storage, 67, 1)
    for left, right in ((X_stored, Z_stored), (X, Z_stored), (X_stored, Z)):
        assert_close(kernel(left, right), reference(X, Z))
    assert_close(kernel.diagonal(X_stored), reference(X, X).diagonal())


@parametrize_kernel_and_storage
@pytest.mark.parametrize("cache_size", [0, 200])
def test_hessian_matches_reference(name, storage, cache_size):
    kernel, reference = KERNEL_CASES[name]
    X, X_stored = generate_data(storage, 150, 0)
    hessian = pickle.loads(pickle.dumps(kernel.hessian(X_stored, cache_size)))
    K = reference(X, X)
    rng = np.random.default_rng(1)
    rows, columns = rng.integers(150, size=99), rng.integers(150, size=70)
    x = rng.standard_normal(70)
    for operator, rtol in ((hessian, FLOAT64_RTOL), (hessian.rough() or hessian, FLOAT32_RTOL)):
        assert_close(operator.block(rows, columns), K[np.ix_(rows, columns)], rtol)
        assert_close(operator.product(x, columns, rows), K[np.ix_(rows, columns)] @ x, rtol)
        assert_close(operator.product(x, columns), K[:, columns] @ x, rtol)


@parametrize_kernel_and_storage
def test_expansion_matches_reference(name, storage):
    kernel, reference = KERNEL_CASES[name]
    vectors, vectors_stored = generate_data(storage, 140, 0)
    X, X_stored = generate_data(storage, 45, 1)
    coef = np.random.default_rng(2).standard_normal((3, 140))
    K = reference(X, vectors)
    expansion = pickle.loads(pickle.dumps(kernel.expansion(vectors_stored, coef)))
    assert_close(expansion(X_stored), K @ coef.T)
    assert_close(expansion(X[:1]), K[:1] @ coef.T)
    assert_close(expansion(X_stored[:3]), K[:3] @ coef.T)

    classes = slice(0, 70), slice(70, 70), slice(70, 75), slice(75, 140)
    one_vs_one = [
        K[:, classes[i]] @ coef[j - 1, classes[i]] + K[:, classes[j]] @ coef[i, classes[j]]
        for i, j in itertools.combinations(range(4), 2)
    ]
    assert_close(
        kernel.expansion(vectors_stored, coef, [70, 0, 5, 65])(X_stored), np.column_stack(one_vs_one)
    )


@pytest.mark.parametrize("name", KERNEL_CASES)
def test_expansion_without_vectors_is_zero(name):
    kernel, _ = KERNEL_CASES[name]
    assert kernel.expansion(np.empty((0, 3)), np.empty((1, 0)))(np.ones((2, 3))).tolist() == [[0], [0]]


def test_large_expansion_is_independent_of_batch_size():
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((9000, 40))
    X = rng.standard_normal((200, 40))
    coef = rng.standard_normal((2, 9000))
    assert_close(RBF(0.02).expansion(vectors, coef)(X), pairwise.rbf_kernel(X, vectors, 0.02) @ coef.T)
    expansion = RBF(0.02).expansion(vectors, coef, [4000, 3000, 2000])
    assert_close(expansion(X[7:8]), expansion(X)[7:8])  # the order of summation depends on the SIMD width


@pytest.mark.parametrize("storage", ["dense", "dense_with_zeros", "sparse"])
@pytest.mark.parametrize(("kernel", "metric"), [(RBF(0.3), "sqeuclidean"), (Laplacian(0.3), "cityblock")])
def test_distance_kernels_are_accurate_far_from_the_origin(kernel, metric, storage):
    X = generate_data(storage, 100, 0)[0] + 1e9
    X_stored = sparse.csr_array(X) if storage == "sparse" else X
    K = np.exp(-0.3 * cdist(X, X, metric))
    indices = np.arange(100)
    assert_close(kernel(X_stored), K)
    assert_close(kernel.hessian(X_stored).rough().block(indices, indices), K, FLOAT32_RTOL)
    for rows in (slice(2), slice(100)):
        assert_close(kernel.expansion(X_stored, np.ones(100))(X_stored[rows])[:, 0], K[rows].sum(axis=1))


def test_exponential_is_accurate_over_its_full_range():
    distances = np.concatenate(([0], np.geomspace(1e-12, 700, 999)))
    values = Laplacian(1.0)([[0.0]], distances[:, None])[0]
    assert values[0] == 1
    # The polynomial (with or without FMA) and np.exp each add rounding error, which exp amplifies by x.
    max_error = 4 * np.finfo(np.float64).eps * (1 + distances)
    assert (np.abs(values / np.exp(-distances) - 1) < max_error).all()
    assert RBF(1.0)([[0.0]], [[1e3], [1e200]]).tolist() == [[0, 0]]
    assert Sigmoid(1.0)([[1.0]], [[1e9], [-1e9]]).tolist() == [[1, -1]]


def test_linear_hessian_is_low_rank():
    assert isinstance(Linear().hessian(np.eye(3)), qpkit.LowRank)


def test_precomputed_kernel_is_symmetrised_and_indexed():
    X, _ = generate_data("dense", 20, 0)
    K = X @ X.T
    coef = np.array([[1.0, -2.0, 3.0]])
    assert_close(Precomputed().hessian(K).toarray(), K)
    assert_close(Precomputed().hessian(np.triu(K)).toarray(), (K + np.diag(K.diagonal())) / 2)
    assert_close(Precomputed().expansion([4, 9, 2], coef)(K[:5]), K[:5, [4, 9, 2]] @ coef.T)


def test_function_kernel_accepts_strings():
    kernel = Function(lambda A, B: [[len(set(a) & set(b)) for b in B] for a in A])
    assert kernel.hessian(["ab", "bc", "d"]).toarray().tolist() == [[2, 1, 0], [1, 2, 0], [0, 0, 1]]
    assert kernel.expansion(["ab", "d"], [1, 10])(["bd"]).tolist() == [[11]]
