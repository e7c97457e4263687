"""The formulas of `svm.kernels.elementwise`, compiled by Triton with the GPU's elementary functions."""

import types
from typing import Any

import triton
import triton.language as tl

from svm.kernels import elementwise


@triton.jit
def _compute_exp2(exponent: tl.tensor, is_float32: tl.constexpr) -> tl.tensor:
    return tl.exp2(exponent)


@triton.jit
def _compute_power(base: tl.tensor, degree: tl.constexpr) -> tl.tensor:
    power = tl.full(base.shape, 1.0, base.dtype)
    for bit in tl.static_range(31):
        if (degree >> bit) & 1:
            power *= base
        if degree >> bit > 1:
            base *= base
    return power


@triton.jit
def _broadcast(like: tl.tensor, value: tl.constexpr) -> tl.tensor:
    return tl.full(like.shape, value, like.dtype)


@triton.jit
def _compute_minimum(values: tl.tensor, limit: tl.constexpr) -> tl.tensor:
    return tl.minimum(values, _broadcast(values, limit))


def _compile_with_triton(dispatcher: Any) -> Any:
    """Compile the Python function of a Numba `dispatcher`, with its SIMD helpers replaced."""
    constants = {
        name: tl.constexpr(value) for name, value in vars(elementwise).items() if type(value) is float
    }
    helpers = {
        "_Vector": tl.tensor,  # Triton evaluates the annotations too
        "bool": tl.constexpr,
        "_compute_exp2": _compute_exp2,
        "_compute_power": _compute_power,
        "broadcast": _broadcast,
        "minimum": _compute_minimum,
    }
    return triton.jit(
        types.FunctionType(dispatcher.py_func.__code__, vars(elementwise) | constants | helpers | {"tl": tl})
    )


compute_polynomial = _compile_with_triton(elementwise.compute_polynomial)
compute_sigmoid = _compile_with_triton(elementwise.compute_sigmoid)
compute_exponential = _compile_with_triton(elementwise.compute_exponential)
