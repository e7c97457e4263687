"""Linear models with many classes or many features, whose memory must follow the data and not the weights."""

import tracemalloc

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from scipy import sparse

import svm
from tests.support.svm_samples import make_classes


def measure_peak_bytes(function):
    function()  # loads the compiled code
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_many_classes_predict_without_the_weights_of_all_pairs(convert):
    X = convert(np.random.default_rng(0).normal(size=(120, 2000)))
    y = np.arange(120) % 60
    parameters = {"kernel": "linear", "tol": 1e-7, "decision_function_shape": "ovo"}
    model, reference = (package.SVC(**parameters).fit(X, y) for package in (svm, sklearn.svm))
    assert_allclose(model.decision_function(X[:9]), reference.decision_function(X[:9]), atol=1e-5)
    weight_bytes = 8 * len(model.intercept_) * X.shape[1]
    assert measure_peak_bytes(lambda: model.fit(X, y).predict(X[:1])) < weight_bytes


@pytest.mark.parametrize("parameters", [{}, {"C": 1e12}, {"backend": "low_rank"}], ids=str)
def test_empty_sparse_columns_take_no_memory(parameters):
    dense = np.random.default_rng(0).normal(size=(8, 3))
    y = dense[:, 0] > 0
    columns = np.array([5, 70_000, 29_999_999])
    X = sparse.csr_array((dense.ravel(), np.tile(columns, 8), np.arange(0, 25, 3)), shape=(8, 30_000_000))
    model, reference = (svm.SVC(kernel="linear", tol=1e-7, **parameters) for _ in range(2))
    assert measure_peak_bytes(lambda: (model.fit(X, y).predict(X), model.coef_)) < X.shape[1] / 10
    assert sorted(model.coef_.indices) == columns.tolist()
    assert_allclose(model.coef_.sorted_indices().data, reference.fit(dense, y).coef_[0], atol=1e-5)
    with_unseen_column = X + sparse.csr_array((np.ones(8), np.full(8, 9), np.arange(9)), shape=X.shape)
    assert_allclose(
        model.decision_function(with_unseen_column), reference.decision_function(dense), atol=1e-5
    )


@pytest.mark.parametrize("convert", [np.asarray, np.ascontiguousarray])
def test_a_sparse_row_is_predicted_without_a_copy_of_the_weights(convert):
    X = sparse.random_array((30, 100_000), density=1e-3, format="csr", rng=np.random.default_rng(0))
    model = svm.LinearSVC().fit(X, np.arange(30) % 3)
    model.coef_ = convert(model.coef_)
    assert_allclose(model.decision_function(X[:2]), X[:2].toarray() @ model.coef_.T + model.intercept_)
    assert_allclose(model.decision_function(sparse.csr_array((1, X.shape[1]))), [model.intercept_])
    assert measure_peak_bytes(lambda: model.predict(X[:1])) < model.coef_.nbytes / 10


def test_l1_on_many_rows_does_not_copy_the_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 60))
    y = X[:, 0] + rng.normal(size=len(X)) > 0
    assert measure_peak_bytes(lambda: svm.LinearSVC("l1").fit(X, y)) < X.nbytes / 2


@pytest.mark.parametrize("C", [1, 200])
def test_medium_class_pairs_match_libsvm(C):
    """The pairs share a QP at the smaller C, and are solved separately at the larger."""
    X, y = make_classes(900, 3, 4)
    parameters = {"kernel": "linear", "C": C, "tol": 1e-6}
    model, reference = (package.SVC(**parameters).fit(X, y) for package in (svm, sklearn.svm))
    assert_allclose(model.coef_, reference.coef_, atol=2e-2)
