"""Torch tensors and Dask arrays as the inputs of estimators."""

import numpy as np
import pytest
from scipy import sparse

import svm

X = np.random.default_rng(0).integers(-2, 3, (40, 3)) / 2  # exact in bfloat16
y = (X[:, 0] > 0).astype(int)
weights = 1.0 + np.arange(40) % 2


def assert_same_fit(converted_X, convert_vector):
    model = svm.SVC().fit(converted_X, convert_vector(y), convert_vector(weights))
    expected = svm.SVC().fit(X, y, weights).decision_function(X)
    np.testing.assert_allclose(model.decision_function(converted_X), expected, atol=1e-9)
    return model


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("method", ["clone", "bfloat16", "requires_grad_", "to_sparse_coo", "to_sparse_csr"])
def test_tensors(method):
    torch = pytest.importorskip("torch")
    model = assert_same_fit(getattr(torch.tensor(X), method)(), torch.tensor)
    assert sparse.issparse(model.support_vectors_) == ("sparse" in method)


def test_dask_arrays_with_unknown_chunk_sizes():
    dask_array = pytest.importorskip("dask.array")
    chunked = dask_array.from_array(X, chunks=(7, 2))
    assert_same_fit(chunked[chunked[:, 0] < 9], dask_array.from_array)
