"""`qpkit.interop.jax`. test_layers.py runs this file in a new process."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import qpkit
from qpkit.interop.jax import solve
from tests.support.stacked_problems import (
    NAMES,
    assert_matches_finite_differences,
    generate_arguments,
    generate_float32_hessians,
    run_manual_example,
)


@pytest.mark.parametrize(
    ("mode", "shared_names"),
    [("eager", ("G", "lb")), ("jit", ()), ("jit", NAMES), ("vmap", ()), ("vmap", ("G", "A", "C", "d"))],
)
def test_gradients_match_finite_differences(mode, shared_names):
    arguments = generate_arguments(shared_names)

    def solve_arguments(data):
        return solve(**data)

    axes = {name: None if name in shared_names else 0 for name in NAMES}
    layer = jax.vmap(solve_arguments, (axes,)) if mode == "vmap" else solve_arguments
    compute_gradients = jax.grad(lambda data: jnp.sin(layer(data)).sum())
    with jax.enable_x64():
        gradients = (compute_gradients if mode == "eager" else jax.jit(compute_gradients))(arguments)
        gradients = jax.tree.map(np.asarray, gradients)
    assert_matches_finite_differences(
        lambda data: np.sin(qpkit.solve_stacked(**data).x).sum(), arguments, gradients
    )


def test_nested_vmap_and_jacobian():
    g, ub = -jnp.arange(1.0, 13).reshape(2, 3, 2), jnp.array([2.5, 7.5, 20.0, 0.0])
    over_costs = jax.vmap(lambda costs, bound: solve(jnp.eye(2), costs, ub=bound), (0, None))
    x = jax.jit(jax.vmap(over_costs, (None, 0)))(g, ub)
    assert_allclose(x, np.minimum(-g, ub[:, None, None, None]))
    jacobian = jax.jit(jax.jacrev(lambda cost: solve(jnp.array([[2.0, 1], [1, 3]]), cost)))(jnp.ones(2))
    assert_allclose(jacobian, -np.linalg.inv([[2, 1], [1, 3]]), rtol=1e-6)


def test_float32_hessian_that_is_semidefinite_only_to_rounding():
    G, rounded, g = generate_float32_hessians()
    expected = qpkit.solve_stacked(G, g, lb=-1, ub=1)
    total, gradient = jax.jit(jax.value_and_grad(lambda cost: solve(rounded, cost, lb=-1, ub=1).sum()))(g)
    assert total.dtype == gradient.dtype == np.float32
    assert_allclose(total, expected.x.sum(), atol=1e-3)
    assert_allclose(gradient, expected.compute_gradients(np.ones(10)).g, rtol=1e-3, atol=1e-4)


def test_failures_raise_eagerly_and_give_nan_when_traced():
    G = jnp.array([np.eye(2), np.eye(2), -np.eye(2), np.full((2, 2), np.nan), np.diag([1.0, 0])])
    lb = jnp.array([[-9.0, -9], [6, 6], [0, 0], [0, 0], [-9, -9]])
    g = jnp.tile(jnp.array([1.0, 0]), (5, 1))
    x, backward = jax.vjp(jax.jit(lambda cost: solve(G, cost, lb=lb, ub=5)), g)
    assert np.isnan(x).all(axis=1).tolist() == [False, True, True, True, False]
    assert_allclose(backward(jnp.ones_like(x))[0], [[-1, -1]] + [[np.nan] * 2] * 4)
    for index, message in ((1, "infeasible"), (2, "not convex"), (3, "NaN"), (4, "non-unique")):
        with pytest.raises(ValueError, match=message):
            jax.grad(lambda cost, k=index: solve(G[k], cost, lb=lb[k], ub=5).sum())(g[0])


def test_wrong_shape_raises_while_tracing():
    with pytest.raises(ValueError, match="G must have shape"):
        jax.jit(solve)(jnp.eye(3), jnp.ones(2))


def test_manual_example():
    run_manual_example("jax")
