"""Selection of the GPU, and transfers between host and device memory."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
import triton
from numpy.typing import NDArray

from svm.errors import DeviceError

# Transfers through page-locked memory are faster, but PyTorch caches it and never returns it to the system.
_MAX_PINNED_BYTES = 2**27

# Triton's interpreter is not thread-safe, and the GPU executes the calls of all threads in sequence anyway.
_device_lock = threading.RLock()


def resolve_device(name: str) -> torch.device:
    """Return the GPU "cuda" or "cuda:N". Triton's interpreter runs on CPU tensors instead."""
    if triton.knobs.runtime.interpret:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise DeviceError(f"device={name!r} needs a CUDA GPU, but PyTorch {torch.__version__} finds none")
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    if index >= (gpu_count := torch.cuda.device_count()):
        raise DeviceError(f"device={name!r} does not exist: the GPU indices are 0 to {gpu_count - 1}")
    return torch.device("cuda", index)


@contextlib.contextmanager
def use_device(device: torch.device) -> Iterator[None]:
    """Make `device` current for this thread only, and raise DeviceError if an allocation on it fails."""
    with _device_lock, torch.cuda.device(device if device.type == "cuda" else -1):
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise DeviceError(
                f"{device} has too little free memory for X in float64 and float32; "
                f"use device='cpu' or device='dask'. {error}"
            ) from None


def _allocate_host_tensor(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    is_pinned = device.type == "cuda" and torch.Size(shape).numel() * dtype.itemsize <= _MAX_PINNED_BYTES
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=is_pinned)


def upload_array(array: NDArray[Any], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Return a contiguous copy of `array` on `device`."""
    buffer = _allocate_host_tensor(array.shape, dtype, device)
    buffer.numpy()[...] = array
    return buffer.to(device, non_blocking=True)


def upload_padded_rows(
    rows: NDArray[Any], row_length: int, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """Return a copy of the matrix `rows` on `device`, with zero columns appended up to `row_length`."""
    padded = torch.zeros((len(rows), row_length), dtype=dtype, device=device)
    batch_size = max(_MAX_PINNED_BYTES // 16 // (row_length * dtype.itemsize), 1)
    for start in range(0, len(rows), batch_size):
        batch = slice(start, start + batch_size)
        padded[batch, : rows.shape[1]] = upload_array(rows[batch], dtype, device)
    return padded


def download_tensor(tensor: torch.Tensor) -> NDArray[Any]:
    """Return a copy of `tensor` in host memory."""
    return _allocate_host_tensor(tensor.shape, tensor.dtype, tensor.device).copy_(tensor).numpy()
