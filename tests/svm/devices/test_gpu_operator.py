"""Blocks, products and expansions on the GPU, against scikit-learn's kernels and the CPU operator."""

import numpy as np
import pytest

from svm.devices import dispatch
from svm.kernels import RBF, Laplacian, Polynomial
from tests.support.kernel_cases import FLOAT32_RTOL, KERNEL_CASES, assert_close, generate_data

pytestmark = pytest.mark.usefixtures("gpu")

parametrize_kernel = pytest.mark.parametrize("name", [name for name in KERNEL_CASES if name != "function"])
# The second is padded to several tiles of features, and the third stays sparse.
parametrize_storage = pytest.mark.parametrize("storage", ["dense", "sparse", "wide_sparse"])


def build_hessian(kernel, X):
    return dispatch.build_hessian("cuda", kernel, X, 200)


@parametrize_kernel
@parametrize_storage
def test_blocks_and_products_on_ragged_sizes(name, storage):
    kernel, reference = KERNEL_CASES[name]
    dense, X = generate_data(storage, 83, 0)
    expected = reference(dense, dense)
    rng = np.random.default_rng(1)
    # The interpreter is slow on sparse rows, so these sizes just exceed one tile.
    rows, columns = rng.integers(83, size=(2, 17 if storage == "wide_sparse" else 67))
    x = rng.standard_normal(len(columns))
    hessian = build_hessian(kernel, X)
    assert_close(hessian.diagonal(), expected.diagonal())
    assert_close(hessian.block(rows, columns[:3]), expected[np.ix_(rows, columns[:3])])
    assert_close(hessian.product(x, columns, rows[:9]), kernel.hessian(X).product(x, columns, rows[:9]))
    if name != "linear":
        rough = hessian.rough()
        assert_close(rough.block(rows[:1], columns), expected[np.ix_(rows[:1], columns)], FLOAT32_RTOL)
        expected_product = expected[np.ix_(rows, columns[:5])] @ x[:5]
        assert_close(rough.product(x[:5], columns[:5], rows), expected_product, FLOAT32_RTOL)


@parametrize_kernel
@parametrize_storage
def test_expansions(name, storage):
    kernel, reference = KERNEL_CASES[name]
    dense_vectors, vectors = generate_data(storage, 5, 0)
    dense, X = generate_data(storage, 65, 1)
    coef = np.random.default_rng(2).standard_normal((2, 5))
    actual = dispatch.bind_expansion("cuda", kernel.expansion(vectors, coef))(X)
    assert_close(actual, reference(dense, dense_vectors) @ coef.T)


def test_one_vs_one_expansion_with_an_empty_class_and_two_groups_of_outputs():
    rng = np.random.default_rng(0)
    class_sizes = np.arange(18) % 3
    expansion = RBF(0.3).expansion(rng.random((18, 3)), rng.standard_normal((17, 18)), class_sizes)
    X = rng.random((64, 3))
    assert_close(dispatch.bind_expansion("cuda", expansion)(X), expansion(X))


@parametrize_storage
def test_several_launches_and_several_tiles_per_program(storage, monkeypatch):
    from svm.devices.gpu import evaluator

    monkeypatch.setattr(evaluator, "_MAX_SOURCES_PER_LAUNCH", 128)
    monkeypatch.setattr(evaluator, "_MIN_PROGRAM_COUNT", 1)
    X = generate_data(storage, 150, 0)[1]
    hessian, expected = build_hessian(RBF(0.1), X), RBF(0.1)(X)[:9]
    x = np.random.default_rng(0).standard_normal(150)
    assert_close(hessian.block(np.arange(9), np.arange(150)), expected)
    assert_close(hessian.product(x, rows=np.arange(9)), expected @ x)


def test_empty_selections():
    hessian = build_hessian(RBF(), np.eye(3))
    assert hessian.product(np.zeros(3)).tolist() == [0, 0, 0]
    assert hessian.product(np.ones(3), rows=np.arange(0)).shape == (0,)
    assert hessian.block(np.arange(2), np.arange(0)).shape == (2, 0)
    with pytest.raises(IndexError):
        hessian.block(np.array([3]), np.array([0]))


@pytest.mark.parametrize(("kernel", "power"), [(RBF(0.5), 2), (Laplacian(0.5), 1)])
def test_distances_do_not_cancel_far_from_the_origin(kernel, power):
    X = np.random.default_rng(0).standard_normal((40, 3)) + 1e7
    expected = np.exp(-0.5 * (np.abs(X[:, None] - X) ** power).sum(axis=2))
    hessian = build_hessian(kernel, X)
    assert_close(hessian.toarray(), expected)
    assert_close(hessian.rough().toarray(), expected, FLOAT32_RTOL)


def test_float32_is_not_used_outside_its_range():
    assert build_hessian(Polynomial(), np.full((3, 2), 1e8)).rough() is None
