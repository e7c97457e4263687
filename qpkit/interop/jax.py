"""The solution of a batch of QPs as a differentiable JAX function, for `jit`, `vmap` and `grad`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

try:
    import jax
    import jax.numpy as jnp
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("qpkit.interop.jax needs JAX: pip install jax", name="jax") from error

from qpkit.diagnosis.adjoint import list_hessian_terms, list_row_terms, split_adjoint
from qpkit.driver.batch_loop import RawArrays
from qpkit.interop.layers import require_defined, require_optimal
from qpkit.stacked.gradients import solve_adjoints
from qpkit.stacked.problem_stack import ProblemStack, add_batch_axis, find_batch_size, infer_problem_shapes
from qpkit.stacked.solving import solve_stack

__all__ = ["solve"]

type Options = dict[str, Any]


def _call_on_host(function: Callable[..., Any], outputs: list[Any], arrays: list[Any]) -> list[jax.Array]:
    """Return ``function(is_traced, *arrays)``, computed in NumPy with the types and shapes of `outputs`.

    Every array has a batch axis, and `vmap` adds further leading axes. `function` sees them as one.
    """
    ranks = [array.ndim - 1 for array in arrays]

    def run(is_traced: bool, *arguments: Any) -> list[Any]:
        arguments = tuple(map(np.asarray, arguments))
        axis_count = arguments[0].ndim - ranks[0]
        batch_shape = np.broadcast_shapes(*(array.shape[:axis_count] for array in arguments))
        merged = []
        for array in arguments:
            shape = array.shape[axis_count:]
            if math.prod(array.shape[:axis_count]) != 1:
                array = np.broadcast_to(array, batch_shape + shape)
            merged.append(array.reshape(math.prod(array.shape[:axis_count]), *shape))
        return [
            result.astype(output.dtype).reshape(batch_shape + output.shape[1:])
            for result, output in zip(function(is_traced, *merged), outputs, strict=True)
        ]

    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return [jnp.asarray(result) for result in run(False, *arrays)]
    return jax.pure_callback(functools.partial(run, True), outputs, *arrays, vmap_method="expand_dims")


def _build_stack(arrays: tuple[Any, ...], size: int | None = None) -> ProblemStack:
    arguments = dict(zip(RawArrays._fields, arrays, strict=True))
    if size is not None:  # `vmap` of the backward pass alone, as in `jacrev`, batches only the cotangent
        arguments["g"] = np.broadcast_to(arguments["g"], (size, arguments["g"].shape[1]))
    return ProblemStack(**arguments)


def _solve_on_host(options: Options, is_traced: bool, *arrays: Any) -> list[Any]:
    result = solve_stack(_build_stack(arrays), allows_invalid=is_traced, **options)
    if not is_traced:
        require_optimal(result)
    is_optimal = result._find_optimal()[:, None]
    x, z = np.where(is_optimal, result.x, np.nan), np.where(is_optimal, result._join_row_multipliers(), 0.0)
    return [x, z, result._find_active_signs()]


def _solve_adjoints_on_host(
    options: Options, is_traced: bool, dx: Any, x: Any, signs: Any, *arrays: Any
) -> Any:
    (size,) = np.broadcast_shapes(len(dx), len(x))
    stack = _build_stack(arrays, size)
    cotangents = np.zeros((size, signs.shape[1]))
    cotangents[:, : stack.n] = dx
    is_optimal = np.broadcast_to(~np.isnan(x[:, 0]), size)
    signs = np.broadcast_to(signs, cotangents.shape).copy()
    adjoints = solve_adjoints(stack, signs, is_optimal, cotangents, options.get("n_jobs"))
    if not is_traced:
        require_defined(~np.isnan(adjoints[:, 0]), dx)
    return [adjoints]


def _run_forward(options: Options, arrays: RawArrays) -> tuple[jax.Array, Any]:
    size, n, row_count = (
        find_batch_size(arrays._asdict()),
        arrays.g.shape[1],
        arrays.b.shape[1] + arrays.d.shape[1],
    )
    outputs = [
        jax.ShapeDtypeStruct((size, length), dtype)
        for length, dtype in ((n, arrays.g.dtype), (row_count, arrays.g.dtype), (row_count + n, jnp.int8))
    ]
    x, z, signs = _call_on_host(functools.partial(_solve_on_host, options), outputs, list(arrays))
    return x, (arrays, x, z, signs)


def _run_backward(options: Options, residuals: Any, dx: jax.Array) -> tuple[RawArrays]:
    arrays, x, z, signs = residuals
    m, n = arrays.A.shape[1:]
    output = jax.ShapeDtypeStruct((len(x), n + signs.shape[1]), x.dtype)
    function = functools.partial(_solve_adjoints_on_host, options)
    (adjoints,) = _call_on_host(function, [output], [dx, x, signs, *arrays])
    gradients = split_adjoint(adjoints, signs, n, m)
    x, g = jnp.nan_to_num(x), gradients["g"]
    terms = {
        "G": list_hessian_terms(x, g),
        "A": list_row_terms(x, g, z[:, :m], gradients["b"] + gradients["b_upper"]),
        "C": list_row_terms(x, g, z[:, m:], gradients["d"]),
    }
    for name, array in arrays._asdict().items():
        if name in terms and len(array) == 1:
            gradients[name] = sum(
                jnp.matmul(left.T, right, precision="highest") for left, right in terms[name]
            )[None]  # type: ignore[index]
        elif name in terms:
            gradients[name] = sum(left[:, :, None] * right[:, None, :] for left, right in terms[name])
        elif len(array) == 1:
            gradients[name] = gradients[name].sum(axis=0, keepdims=True)
    return (RawArrays(**gradients),)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _solve_batch(options: Options, arrays: RawArrays) -> jax.Array:
    return _run_forward(options, arrays)[0]


_solve_batch.defvjp(_run_forward, _run_backward)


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
) -> jax.Array:
    """Solve QPs by `qpkit.solve_stacked`, and return x with reverse-mode gradients for every argument.

    Parameters
    ----------
    G, g, A, b, C, d, lb, ub, b_upper : array_like
        As in `qpkit.solve_stacked`. Only the symmetric part of `G` is used. The solve runs on the CPU in
        float64, whatever their device and dtype.
    **options
        The other arguments of `qpkit.solve_stacked`, which must not be traced.

    Returns
    -------
    jax.Array of shape (batch, n), or (n,) if no argument has a batch axis
        The minimisers. Under `jit` or `vmap`, x and the gradients are NaN for a problem that would raise.

    Raises
    ------
    ValueError
        If the data are invalid, a problem is not optimal, or a gradient depends on a part of x that is not
        unique.
    """
    arguments = dict(zip(RawArrays._fields, (G, g, A, b, C, d, lb, ub, b_upper)))
    given = {name: jnp.asarray(value) for name, value in arguments.items() if value is not None}
    dtype = jnp.result_type(float, *given.values())
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"the arguments must be arrays of real numbers, not of dtype {dtype}")
    shapes = infer_problem_shapes({name: array.shape for name, array in given.items()})
    arrays: dict[str, Any] = {
        name: jnp.asarray(add_batch_axis(name, given.get(name), shape), jnp.promote_types(dtype, jnp.float32))
        for name, shape in shapes.items()
    }
    arrays["G"] = (arrays["G"] + arrays["G"].mT) / 2
    x = _solve_batch(options, RawArrays(**arrays)).astype(dtype)
    return x if any(array.ndim > len(shapes[name]) for name, array in given.items()) else x[0]
