import pickle

import numpy as np
import pytest
from scipy import sparse

import qpkit


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
@pytest.mark.parametrize("rank", [0, 2, 5])
def test_matches_the_explicit_matrix_in_any_units(convert, rank):
    rng = np.random.default_rng(rank)
    units = 10.0 ** rng.uniform(-8, 8, 5)
    root = units[:, None] * rng.normal(size=(5, rank))
    B, diagonal = rng.normal(size=(9, 5)) / units, rng.random(9)
    G = pickle.loads(pickle.dumps(qpkit.LowRank(convert(B), diagonal, covariance=root @ root.T)))
    np.testing.assert_allclose(G.toarray(), B @ root @ (B @ root).T + np.diag(diagonal), atol=1e-12)


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        ([[1, 2], [2, 1]], "covariance has a negative eigenvalue of -1"),
        ([[1, 1], [0, 1]], "covariance is not symmetric"),
        ([[1, 0], [0, np.nan]], r"covariance\[1, 1\] is NaN"),
        (np.eye(3), r"covariance must have shape \(2, 2\)"),
    ],
)
def test_invalid_covariance_is_rejected(covariance, message):
    with pytest.raises(ValueError, match=message):
        qpkit.LowRank(np.ones((3, 2)), covariance=covariance)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_gradient_is_with_respect_to_the_given_factor(convert):
    B, covariance = np.array([[1.0, 0], [3, -1], [0, 2]]), np.array([[2.0, 1], [1, 3]])
    qp = qpkit.QP(qpkit.LowRank(convert(B), 1, covariance=covariance), [1, -2, 3])
    gradients = qpkit.derivatives(qp, qpkit.solve(qp), [1, 0, 2])
    np.testing.assert_allclose(gradients.F, 2 * gradients.G @ B @ covariance, atol=1e-10)
