"""`StackedSolution.compute_gradients`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import qpkit
from qpkit.stacked import gradients as gradients_module
from tests.support import planted
from tests.support.stacked_problems import (
    NAMES,
    assert_matches_finite_differences,
    generate_arguments,
    stack_problems,
)


@pytest.fixture
def no_general_path(monkeypatch):
    monkeypatch.setattr(gradients_module, "solve_general_adjoint", None)


@pytest.mark.usefixtures("no_general_path")
@pytest.mark.parametrize("backend", ["auto", "interior_point"])
@pytest.mark.parametrize("shared_names", [(), ("G", "A", "C"), NAMES[1:]])
def test_gradients_match_finite_differences(shared_names, backend):
    arguments = generate_arguments(shared_names)
    result = qpkit.solve_stacked(**arguments, backend=backend)
    rng = np.random.default_rng(0)
    cotangents = {
        name: rng.standard_normal(getattr(result, name).shape) for name in ("x", "lam", "mu", "lam_upper")
    }

    def compute_loss(perturbed):
        result = qpkit.solve_stacked(**perturbed)
        return sum((getattr(result, name) * cotangent).sum() for name, cotangent in cotangents.items())

    gradients = result.compute_gradients(*cotangents.values())
    assert gradients.is_defined.all()
    assert_matches_finite_differences(
        compute_loss, arguments, {name: getattr(gradients, name) for name in NAMES}
    )


@pytest.mark.usefixtures("no_general_path")
@pytest.mark.parametrize(
    "recipe",
    [{"rank": 0}, {"rank": 5}, {"dependent": True}, {"row_units": 1e4, "variable_units": 1e3}],
    ids=str,
)
def test_compiled_gradients_match_the_sparse_method(recipe):
    for seed in range(6):
        expected = planted.generate_optimal(seed, **recipe)
        qp, dx = expected.qp, np.cos(np.arange(12)) / expected.units["x"]
        result = qpkit.solve_stacked(**stack_problems([qp]))
        gradients = result.compute_gradients(dx)
        reference = qpkit.derivatives(qp.replace(G=sparse.csr_array(qp.G)), result[0], dx)
        # How dependent constraints share their gradient is not unique.
        for name in ("g",) if "dependent" in recipe else ("g", "b", "d", "lb", "ub"):
            assert_allclose(getattr(gradients, name)[0], getattr(reference, name), rtol=1e-6, atol=1e-7)


@pytest.mark.usefixtures("no_general_path")
def test_degenerate_vertex_and_duplicate_rows():
    vertex = qpkit.solve_stacked(np.eye(2), [[-9, 9]], C=[1, 1], d=1, lb=[0, 0], ub=[1, 1]).compute_gradients(
        [1, 2]
    )
    assert_allclose(vertex.g, [[0, 0]], atol=1e-12)
    assert_allclose(vertex.d + vertex.lb + vertex.ub, [1, 2])
    duplicated = qpkit.solve_stacked(np.eye(2), [0, 0], C=np.ones((2, 2)), d=[1, 1]).compute_gradients([1, 0])
    assert_allclose(duplicated.d, [0.25, 0.25], rtol=1e-6)


def test_problems_without_a_derivative_are_flagged():
    G = [np.eye(2), np.eye(2), np.diag([1.0, 0]), np.diag([1.0, 0])]
    result = qpkit.solve_stacked(G, [[-1, 0]] * 4, lb=[[-5, -5], [6, 6], [-5, -5], [-5, -5]], ub=5)
    gradients = result.compute_gradients([[1, 1], [1, 1], [1, 1], [1, 0]])
    assert gradients.is_defined.tolist() == [True, False, False, True]
    assert_allclose(gradients.g, [[-1, -1], [np.nan] * 2, [np.nan] * 2, [-1, 0]], atol=1e-9)
    assert np.isnan(gradients.ub) and np.isnan(gradients.G[1:3]).all() and np.isfinite(gradients.G[0]).all()
    masked = result.compute_gradients([[1, 1], [0, 0], [0, 0], [1, 0]])
    assert masked.is_defined.all() and masked.ub == 0 and not masked.G[1:3].any()


def test_matrices_modified_after_the_solve_are_detected():
    arguments = generate_arguments()
    result = qpkit.solve_stacked(**arguments)
    arguments["A"] *= -1
    with pytest.raises(ValueError, match="modified in place"):
        result.compute_gradients(np.ones(12))


def test_cotangent_of_the_wrong_shape_raises():
    with pytest.raises(ValueError, match=r"dx must have shape \(4, 12\), not \(3, 12\)"):
        qpkit.solve_stacked(**generate_arguments()).compute_gradients(np.ones((3, 12)))
