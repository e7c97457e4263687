"""The `device` parameter, and what happens where the device is unavailable."""

import pickle
import sys

import numpy as np
import pytest

import svm
from svm.errors import DeviceError, ParameterError
from tests.svm.devices.fits import FIT_CASES

_, X, y = FIT_CASES["classification"]


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cpu\n", 0, None])
def test_invalid_names_are_rejected(device):
    with pytest.raises(ParameterError, match="'device' parameter"):
        svm.SVC(device=device).fit(X, y)


@pytest.mark.parametrize(("device", "package"), [("cuda", "torch"), ("dask", "distributed")])
def test_without_the_extra_a_fit_fails_and_a_stored_model_predicts(device, package, monkeypatch):
    model = svm.SVC().fit(X, y)
    expected = model.decision_function(X)
    stored = pickle.dumps(model.set_params(device=device))
    monkeypatch.setitem(sys.modules, package, None)
    np.testing.assert_array_equal(pickle.loads(stored).decision_function(X), expected)
    with pytest.raises(DeviceError, match=rf"needs the package {package}.*qpkit-svm\[{device}\]"):
        svm.SVC(device=device).fit(X, y)


def test_a_missing_client_is_reported():
    pytest.importorskip("distributed")
    with pytest.raises(DeviceError, match=r"needs a running dask\.distributed\.Client"):
        svm.SVC(device="dask").fit(X, y)


@pytest.mark.parametrize("device", ["cuda", "dask"])
def test_a_precomputed_kernel_is_refused(device):
    with pytest.raises(DeviceError, match="nothing to compute"):
        svm.SVC(kernel="precomputed", device=device).fit(X @ X.T, y)


def test_a_pickle_without_the_parameter_uses_the_cpu():
    model = svm.SVC()
    del model.device
    assert pickle.loads(pickle.dumps(model)).device == "cpu"
