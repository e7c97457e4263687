"""Estimates of Gx with error bounds, and their use in verification."""

import numpy as np
import pytest

import qpkit
from qpkit.hessians.running import RunningProduct
from qpkit.optimality.tolerance import Tolerance
from qpkit.optimality.verification import verify_candidate


class Perturbed(qpkit.Hessian):
    """A matrix whose approximation adds `offset` to every entry. It records the rows of exact products."""

    allows_estimates = True

    def __init__(self, matrix, offset):
        self.size = len(matrix)
        self.matrix = matrix
        self.offset = offset
        self.exact_rows = set()

    def diagonal(self):
        return self.matrix.diagonal().copy()

    def block(self, rows, columns):
        self.exact_rows.update(rows.tolist())
        return self.matrix[np.ix_(rows, columns)]

    def rough(self):
        return Perturbed(self.matrix + self.offset, self.offset)

    def estimate_product(self, x, columns=None, rows=None):
        product = self.product(x, columns, rows)
        return product, np.full(len(product), self.offset * np.abs(x).sum())


def test_every_entry_is_within_its_requested_error():
    rng = np.random.default_rng(0)
    F = rng.standard_normal((20, 20))
    view = Perturbed(F @ F.T, 1e-3).view(rng.integers(20, size=40), signs=rng.standard_normal(40), shift=0.5)
    G = view.toarray()
    running = RunningProduct(view)
    x = np.zeros(40)
    estimated_count = 0
    for changed_count in rng.choice([1, 3, 200], size=50):
        x[rng.integers(40, size=changed_count)] = rng.random(changed_count)
        max_error = rng.choice([0, 0.01, 0.03, np.inf], size=40)
        product = running.estimate(x, max_error)
        assert (np.abs(product - G @ x) <= running.error + 1e-11).all()
        assert (running.error <= max_error).all()
        estimated_count += np.count_nonzero(running.error)
        np.testing.assert_allclose(running.evaluate(x, np.arange(5)), (G @ x)[:5], atol=1e-11)
    assert estimated_count > 100


@pytest.mark.parametrize(("cost", "status"), [(0.05, "optimal"), (-0.05, "inaccurate")])
def test_verification_computes_the_rows_that_an_estimate_cannot_decide(cost, status):
    hessian = Perturbed(np.eye(3), 0.1)
    qp = qpkit.QP(hessian, [-1, cost, 5], lb=0)
    x = np.array([1.0, 0, 0])
    running = RunningProduct(qp.hessian)
    estimated_gradient = running.estimate(x, np.full(3, np.inf)) + qp.g
    assert (estimated_gradient[1:] > 0).all()
    candidate = qpkit.Candidate("optimal", x, lam_lb=np.array([0, 0.05, 5.1]), product=running)
    solution = verify_candidate(qp, candidate, Tolerance(0, 1e-8, 1e-4))
    assert solution.status == status
    assert solution.objective == -0.5
    if status == "optimal":
        assert hessian.exact_rows == {0, 1}
