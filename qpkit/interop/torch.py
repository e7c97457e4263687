"""The solution of a batch of QPs as a differentiable PyTorch function."""

import functools
from typing import Any

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("qpkit.interop.torch needs PyTorch: pip install torch", name="torch") from error

from qpkit.driver.batch_loop import RawArrays
from qpkit.interop.layers import require_defined, require_optimal
from qpkit.stacked.problem_stack import ProblemStack
from qpkit.stacked.solving import solve_stack

__all__ = ["solve"]


def _to_numpy(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(
        force=True
    )  # NumPy lacks bfloat16


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, options: dict[str, Any], *arguments: Any) -> torch.Tensor:
        stack = ProblemStack(**dict(zip(RawArrays._fields, map(_to_numpy, arguments), strict=True)))
        context.result = result = solve_stack(stack, **options)
        require_optimal(result)
        tensors = [value if isinstance(value, torch.Tensor) else None for value in arguments]
        context.save_for_backward(*tensors)
        floats = [tensor for tensor in tensors if tensor is not None and tensor.is_floating_point()]
        dtypes = [tensor.dtype for tensor in floats] or [torch.get_default_dtype()]
        return torch.tensor(
            result.x if stack.has_batch_axis else result.x[0],
            dtype=functools.reduce(torch.promote_types, dtypes),
            device=max(floats, key=torch.Tensor.dim).device if floats else None,
        )

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, dx: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        tensors, cotangent = context.saved_tensors, _to_numpy(dx)
        gradients = context.result.compute_gradients(cotangent)
        require_defined(gradients.is_defined, cotangent)
        return None, *(
            torch.as_tensor(getattr(gradients, name)).to(tensor) if is_needed else None
            for name, tensor, is_needed in zip(RawArrays._fields, tensors, context.needs_input_grad[1:])
        )


def solve(
    G: Any,
    g: Any,
    A: Any = None,
    b: Any = None,
    C: Any = None,
    d: Any = None,
    *,
    lb: Any = None,
    ub: Any = None,
    b_upper: Any = None,
    **options: Any,
) -> torch.Tensor:
    """Solve QPs by `qpkit.solve_stacked`, and return x with gradients for every tensor argument.

    Parameters
    ----------
    G, g, A, b, C, d, lb, ub, b_upper : torch.Tensor or array_like
        As in `qpkit.solve_stacked`. Only the symmetric part of a tensor `G` is used. The solve runs on the
        CPU in float64, whatever their device and dtype.
    **options
        The other arguments of `qpkit.solve_stacked`.

    Returns
    -------
    torch.Tensor of shape (batch, n), or (n,) if no argument has a batch axis
        The minimisers, with the device and the promoted dtype of the arguments.

    Raises
    ------
    ValueError
        If the data are invalid or a problem is not optimal. The backward pass raises it if the loss depends
        on a part of x that is not unique.
    """
    if isinstance(G, torch.Tensor) and G.is_floating_point() and G.dim() > 1 and G.shape[-1] == G.shape[-2]:
        G = (G + G.mT).mul_(0.5)
    options = {name: _to_numpy(value) for name, value in options.items()}
    return _Solve.apply(options, G, g, A, b, C, d, lb, ub, b_upper)
