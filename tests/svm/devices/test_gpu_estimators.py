"""Estimators with device="cuda", and the compilation of the Triton programs."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import svm
from svm.errors import DeviceError
from svm.kernels import RBF, Function
from tests.support.paths import ROOT
from tests.svm.devices.fits import FIT_CASES, assert_fit_matches_cpu

pytestmark = pytest.mark.usefixtures("gpu")

X, y = np.eye(4), [0, 0, 1, 1]


@pytest.mark.parametrize("name", FIT_CASES)
def test_fit_and_prediction_match_the_cpu(name, gpu, monkeypatch):
    from svm.devices.gpu import evaluator

    if gpu.type == "cpu":  # the interpreter's time is proportional to the number of tiles
        select_variant = evaluator.select_variant
        monkeypatch.setattr(
            evaluator,
            "select_variant",
            lambda *arguments: select_variant(*arguments)._replace(tile_targets=1024, tile_sources=256),
        )
    shapes = []
    download_tensor = evaluator.download_tensor
    monkeypatch.setattr(
        evaluator, "download_tensor", lambda tensor: shapes.append(tensor.shape) or download_tensor(tensor)
    )
    assert_fit_matches_cpu(name, "cuda")
    assert any(row_count > 70 and column_count == 1 for row_count, column_count in shapes)  # a gradient
    assert shapes[-1][0] == 70  # the prediction


def test_python_kernels_are_refused():
    with pytest.raises(DeviceError, match="cannot run the Python code"):
        svm.SVC(kernel=RBF() + Function(np.inner), device="cuda").fit(X, y)


def test_a_missing_gpu_is_reported(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(DeviceError, match="needs a CUDA GPU"):
        svm.SVC(device="cuda").fit(X, y)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    with pytest.raises(DeviceError, match="'cuda:1' does not exist"):
        svm.SVC(device="cuda:1").fit(X, y)


def test_exhausted_device_memory_is_reported(monkeypatch):
    import torch

    def fail_allocation(*arguments, **options):
        raise torch.OutOfMemoryError("Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(torch, "zeros", fail_allocation)
    with pytest.raises(DeviceError, match=r"too little free memory.*2\.00 GiB"):
        svm.SVC(device="cuda").fit(X, y)


def test_programs_compile_for_ampere_and_hopper():
    command = [sys.executable, "-m", "tests.svm.devices.compile_programs", "80", "90"]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    output = subprocess.run(command, env=environment, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    results = json.loads(output)
    for architecture in ("80", "90"):
        assert all(f".target sm_{architecture}" in ptx for ptx in results[architecture].values())
        assert ".tf32" in results[architecture]["rbf_product"]
        assert ".f32" not in results[architecture]["polynomial_block"]
