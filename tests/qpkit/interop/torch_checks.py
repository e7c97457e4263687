"""`qpkit.interop.torch`. test_layers.py runs this file in a new process."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import qpkit
from qpkit.interop.torch import solve
from tests.support.stacked_problems import (
    NAMES,
    assert_matches_finite_differences,
    generate_arguments,
    generate_float32_hessians,
    run_manual_example,
)


@pytest.mark.parametrize("shared_names", [(), ("G", "A", "lb"), NAMES])
def test_gradients_match_finite_differences(shared_names):
    arguments = generate_arguments(shared_names)
    tensors = {name: torch.tensor(value, requires_grad=True) for name, value in arguments.items()}
    x = solve(**tensors)
    assert x.shape == ((12,) if shared_names == NAMES else (4, 12)) and x.dtype == torch.float64
    x.sin().sum().backward()
    gradients = {name: tensor.grad.numpy() for name, tensor in tensors.items()}
    assert_matches_finite_differences(
        lambda data: np.sin(qpkit.solve_stacked(**data).x).sum(), arguments, gradients
    )


def test_gradcheck_with_asymmetric_perturbations_scalars_and_expanded_tensors():
    values = [[2.0, 1.0], [1.0, 3.0]], [[-9.0, -5.0], [1.0, -1.0]], 1.5
    inputs = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values]
    assert torch.autograd.gradcheck(lambda G, g, ub: solve(G, g, ub=ub), inputs)
    assert torch.autograd.gradcheck(lambda G, g, ub: solve(G, g[0].expand(3, 2), ub=ub.expand(3, 2)), inputs)


def test_float32_hessian_that_is_semidefinite_only_to_rounding():
    G, rounded, g = generate_float32_hessians()
    expected = qpkit.solve_stacked(G, g, lb=-1, ub=1)
    tensors = [torch.tensor(value, requires_grad=True) for value in (rounded, g)]
    x = solve(*tensors, lb=-1, ub=1)
    x.sum().backward()
    assert x.dtype == tensors[0].grad.dtype == torch.float32
    assert_allclose(x.detach(), expected.x, atol=1e-4)
    assert_allclose(tensors[1].grad, expected.compute_gradients(np.ones(10)).g, rtol=1e-3, atol=1e-4)
    assert solve(torch.eye(2, dtype=torch.bfloat16), [1, 2]).dtype == torch.bfloat16


def test_problems_without_a_derivative_raise():
    with pytest.raises(ValueError, match="problem 1 is infeasible"):
        solve(torch.eye(1), torch.zeros(1), lb=torch.tensor([[0.0], [2.0]]), ub=1)
    x = solve(torch.diag(torch.tensor([1.0, 0.0])), torch.tensor([1.0, 0.0], requires_grad=True))
    with pytest.raises(ValueError, match="non-unique"):
        x.sum().backward()


def test_second_derivatives_raise():
    g = torch.ones(2, requires_grad=True)
    (gradient,) = torch.autograd.grad(solve(torch.eye(2), g).square().sum(), g, create_graph=True)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        gradient.sum().backward()


def test_manual_example():
    run_manual_example("torch")
