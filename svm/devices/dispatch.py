"""Selection of the code that evaluates a kernel, by the estimators' `device` parameter."""

import functools
import importlib
import re
from collections.abc import Callable
from typing import Any

from qpkit import Hessian
from qpkit.linalg.types import Floats
from svm.devices.cluster.hessian import ClusterGram, evaluate_expansion
from svm.errors import DeviceError
from svm.kernels import Kernel, Linear, Precomputed, gram
from svm.kernels.expansion import Expansion

_DEVICE_PATTERN = re.compile(r"cpu|dask|cuda(:[0-9]+)?")
_EXTRA_MODULES = {"cuda": ("torch", "triton"), "dask": ("distributed",)}

# The CPU evaluates an expansion at fewer rows in less time than it takes to copy the vectors to a device.
_MIN_PREDICTION_ROWS = 64


def is_device_name(value: object) -> bool:
    """Whether `value` is a valid value of the `device` parameter."""
    return isinstance(value, str) and _DEVICE_PATTERN.fullmatch(value) is not None


def _require_extra(device: str) -> None:
    extra = device.partition(":")[0]
    for module_name in _EXTRA_MODULES[extra]:
        try:
            importlib.import_module(module_name)
        except ImportError as error:
            raise DeviceError(
                f"device={device!r} needs the package {module_name}: pip install 'qpkit-svm[{extra}]'"
            ) from error


def _get_client() -> Any:
    """Return the current Dask client, or None in a Dask task, which could deadlock waiting for workers."""
    _require_extra("dask")
    import distributed

    try:
        distributed.get_worker()
    except ValueError:
        pass
    else:
        return None
    try:
        return distributed.Client.current()
    except ValueError:
        raise DeviceError(
            "device='dask' needs a running dask.distributed.Client, but there is none"
        ) from None


def _bind_to_gpu(device: str, kernel: Kernel) -> Kernel:
    _require_extra(device)
    from svm.devices.gpu.kernel import bind_kernel
    from svm.devices.gpu.memory import resolve_device

    if (gpu_kernel := bind_kernel(kernel, resolve_device(device))) is None:
        raise DeviceError(
            f"device={device!r} cannot run the Python code of the kernel {kernel!r}; "
            "use the standard kernels and their composites, or device='dask'"
        )
    return gpu_kernel


def build_hessian(device: str, kernel: Kernel, X: Any, cache_size: float) -> Hessian:
    """Return the matrix of `kernel` on X, whose entries `device` computes."""
    if device != "cpu" and isinstance(kernel, Precomputed):
        raise DeviceError(
            f"device={device!r} has nothing to compute: with kernel='precomputed' or a kernel function, the "
            "whole matrix is in host memory; use device='cpu'"
        )
    if device.startswith("cuda"):
        kernel = _bind_to_gpu(device, kernel)
    elif device == "dask" and (client := _get_client()):
        return ClusterGram.build(client, kernel, X, cache_size)
    return kernel.hessian(X, cache_size=cache_size)


def allow_estimates(hessian: Hessian) -> Hessian:
    """Apply `gram.allow_estimates` to a result of `build_hessian`."""
    if isinstance(hessian, ClusterGram):
        return hessian.replace_local(gram.allow_estimates(hessian.local))
    return gram.allow_estimates(hessian)


def release_hessian(hessian: Hessian) -> None:
    """Free the workers' state of a result of `build_hessian`. Reference counting frees GPU memory."""
    if isinstance(hessian, ClusterGram):
        hessian.close()


def bind_expansion(device: str, expansion: Callable[[Any], Floats]) -> Callable[[Any], Floats]:
    """Return `expansion` as a function that runs on `device`, or on the CPU if `device` is unavailable."""
    if device == "cpu" or not isinstance(expansion, Expansion):
        return expansion
    kernel, *arguments = expansion._arguments
    if isinstance(kernel, Linear | Precomputed):
        return expansion

    @functools.cache
    def build_device_function() -> Callable[[Any], Floats]:
        try:
            if device != "dask":
                return _bind_to_gpu(device, kernel).expansion(*arguments)
            client = _get_client()
        except DeviceError:
            return expansion
        return (
            functools.partial(evaluate_expansion, client, expansion, arguments[0].shape[0])
            if client
            else expansion
        )

    return lambda X: (expansion if X.shape[0] < _MIN_PREDICTION_ROWS else build_device_function())(X)
