"""Lifting of a low-rank Hessian, compared with the explicit matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import qpkit
from qpkit.transforms.lifting import lift_low_rank


@pytest.mark.parametrize("convert_factor", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("convert_constraints", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("row_count", [0, 2])
def test_lifting_preserves_the_objective_and_constraints(convert_factor, convert_constraints, row_count):
    rng = np.random.default_rng(0)
    F = rng.normal(size=(6, 3))
    shift = rng.random(6)
    A = rng.normal(size=(row_count, 6))
    x = rng.normal(size=6)
    diagonal, matrix = lift_low_rank(qpkit.LowRank(convert_factor(F), shift), convert_constraints(A), 4.0)
    lifted_x = np.r_[x, F.T @ x / 4]
    assert diagonal @ lifted_x**2 == pytest.approx(x @ (F @ F.T + np.diag(shift)) @ x)
    assert_allclose(matrix @ lifted_x, np.r_[A @ x, np.zeros(3)], atol=1e-12)
    assert sparse.issparse(matrix) == (sparse.csr_array in (convert_factor, convert_constraints))
