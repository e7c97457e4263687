"""The parameters, pickling and definiteness of kernels."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.base import clone

from qpkit.runtime.pickling import FORMAT_VERSION
from svm.kernels import RBF, Kernel, Linear, Polynomial, Sigmoid
from tests.support.kernel_cases import generate_data


@dataclass(slots=True)
class SlottedKernel(Kernel):
    offset: float = 1.0

    def matrix(self, X, Z):
        return X @ Z.T + self.offset


def test_nested_parameters_are_set_atomically_on_copies():
    shared = RBF(0.5)
    kernel = 2 * shared + shared * Polynomial(2)
    assert kernel.get_params()["right__right__degree"] == 2
    changed = clone(kernel).set_params(left__factor=3, right__left__gamma=0.1)
    assert changed == 3 * RBF(0.5) + RBF(0.1) * Polynomial(2) != kernel
    kernel.set_params(left__kernel__gamma=4)
    assert shared == RBF(0.5) == kernel.right.left
    with pytest.raises(ValueError, match="gamma"):
        kernel.set_params(left__factor=9, right__left__gamma=-1)
    assert kernel == np.float64(2) * RBF(4) + RBF(0.5) * Polynomial(2)


def test_builtin_sum_adds_kernels():
    assert sum([RBF(), Linear()]) == RBF() + Linear()


@pytest.mark.parametrize("kernel", [Linear(), 2 * RBF(0.5) + Linear() * Polynomial(2), SlottedKernel(3.0)])
def test_pickle_carries_a_format_version(kernel):
    assert kernel.__getstate__()["format_version"] == FORMAT_VERSION
    restored = pickle.loads(pickle.dumps(kernel))
    assert restored == kernel
    assert vars(restored) == vars(kernel)


@pytest.mark.parametrize(
    ("state", "expected"), [({"gamma": 0.5}, RBF(0.5)), ((None, {"offset": 3.0}), SlottedKernel(3.0))]
)
def test_state_without_a_format_version_loads(state, expected):
    kernel = object.__new__(type(expected))
    kernel.__setstate__(state)
    assert kernel == expected


def test_newer_format_version_is_rejected():
    with pytest.raises(pickle.UnpicklingError, match="format version"):
        RBF().__setstate__({"gamma": 0.5, "format_version": FORMAT_VERSION + 1})


def test_mercer_reports_the_smallest_eigenvalue():
    X = np.array([[1.0], [3.0]])
    result = Sigmoid(1.0).mercer(X)
    assert not result.holds
    assert result.least_eigenvalue == pytest.approx(np.linalg.eigvalsh(np.tanh(X @ X.T))[0])
    assert (RBF() + Linear()).mercer(generate_data("dense", 60, 0)[0]).holds


def test_definite_follows_from_the_operands():
    assert (RBF() * Linear()).definite
    assert not (RBF() + Sigmoid()).definite
    assert not Polynomial(coef0=-1).definite
