import os

import pytest

# Triton reads this when it is imported. Set it to 0 to run the tests on a GPU.
os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture
def gpu():
    """The torch device of "cuda", which is the CPU under Triton's interpreter."""
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    from svm.devices.gpu.memory import resolve_device

    return resolve_device("cuda")
