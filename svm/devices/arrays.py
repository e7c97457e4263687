"""Conversion of torch tensors and Dask arrays to arrays in host memory."""

import sys
from typing import Any

from scipy import sparse


def convert_to_host(data: Any) -> Any:
    """Return a tensor or a Dask array as a NumPy or SciPy array, and any other `data` unchanged."""
    # If a library has not been imported, `data` cannot be one of its arrays.
    if (dask_array := sys.modules.get("dask.array")) and isinstance(data, dask_array.Array):
        return data.compute()
    if not ((torch := sys.modules.get("torch")) and isinstance(data, torch.Tensor)):
        return data
    tensor = data.detach().cpu()
    if tensor.is_floating_point() and tensor.itemsize < 4:
        tensor = tensor.float()  # NumPy has no bfloat16, and SciPy no float16
    if tensor.layout == torch.strided:
        return tensor.numpy()
    tensor = tensor.to_sparse_coo().coalesce()
    return sparse.coo_array((tensor.values().numpy(), tuple(tensor.indices().numpy())), shape=tensor.shape)
