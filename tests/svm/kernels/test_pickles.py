"""Kernels, Hessians and expansions that version 0.1.0 (commit 8d83ba2) pickled in format 1."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import pairwise

from svm.kernels import RBF, Linear, Mercer, Polynomial
from tests.support.kernel_cases import assert_close

X = np.array([[0.0, 1], [1, 2], [3, -1]])  # the data of the pickled objects
RBF_MATRIX = pairwise.rbf_kernel(X, gamma=0.5)
EXPECTED_MATRICES = {
    "rbf": RBF_MATRIX,
    "cached_rbf": RBF_MATRIX,
    "laplacian": pairwise.laplacian_kernel(X, gamma=0.5),
    "sigmoid": np.tanh(0.5 * X @ X.T - 1),
    "composite": 2 * RBF_MATRIX + (X @ X.T) * (X @ X.T + 1) ** 2,
    "function": X @ X.T,
    "precomputed": X @ X.T,
}


@pytest.fixture(scope="module")
def pickled_objects():
    return pickle.loads(Path(__file__).with_name("format_1.pickle").read_bytes())


def test_kernel_and_mercer_result_load(pickled_objects):
    assert pickled_objects["kernel"] == 2 * RBF(0.5) + Linear() * Polynomial(2, 1.0, 1.0)
    assert pickled_objects["mercer"] == Mercer(True, 1.0, 1.0)


def test_expansion_loads(pickled_objects):
    assert_close(pickled_objects["expansion"](X)[:, 0], RBF_MATRIX @ [1, -2, 3])


@pytest.mark.parametrize("name", EXPECTED_MATRICES)
def test_hessian_loads(pickled_objects, name):
    hessian = pickled_objects["hessians"][name]
    assert_close(hessian.toarray(), EXPECTED_MATRICES[name])
    assert_close(hessian.diagonal(), EXPECTED_MATRICES[name].diagonal())
