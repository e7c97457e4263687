"""Views of a Hessian and the running product, compared with dense NumPy arithmetic."""

import numpy as np
import pytest
from scipy import sparse

import qpkit
from qpkit.hessians.running import RunningProduct
from qpkit.optimality.tolerance import Tolerance
from qpkit.optimality.verification import verify_candidate
from tests.support.planted import Implicit

F = np.random.default_rng(0).standard_normal((9, 4))
G = F @ F.T + np.eye(9)
HESSIAN_FACTORIES = {
    "dense": lambda: qpkit.QP(G, np.zeros(9)).hessian,
    "sparse": lambda: qpkit.QP(sparse.csr_array(G), np.zeros(9)).hessian,
    "low rank": lambda: qpkit.LowRank(F, 1.0),
    "implicit": lambda: Implicit(G),
}


class CountingHessian(Implicit):
    entry_count = 0

    def block(self, rows, columns):
        self.entry_count += len(rows) * len(columns)
        return super().block(rows, columns)


@pytest.mark.parametrize("kind", HESSIAN_FACTORIES)
@pytest.mark.parametrize("seed", range(8))
def test_nested_views_match_the_dense_matrix(kind, seed):
    hessian = HESSIAN_FACTORIES[kind]()
    matrix = G
    rng = np.random.default_rng(seed)
    for _ in range(3):
        n = len(matrix)
        indices = [None, rng.permutation(n)[:-1], rng.integers(n, size=n + 2)][rng.integers(3)]
        matrix = matrix if indices is None else matrix[np.ix_(indices, indices)]
        n = len(matrix)
        signs, shift = (
            value if rng.random() < 0.7 else None for value in (rng.normal(size=n), rng.random(n))
        )
        matrix = matrix if signs is None else matrix * np.outer(signs, signs)
        matrix = matrix if shift is None else matrix + np.diag(shift)
        hessian = hessian.view(indices, signs, shift)

        rows, columns = rng.integers(n, size=7), rng.integers(n, size=5)
        x = rng.normal(size=5)
        np.testing.assert_allclose(hessian.toarray(), matrix, atol=1e-12)
        np.testing.assert_allclose(hessian.diagonal(), matrix.diagonal())
        np.testing.assert_allclose(hessian.block(rows, columns), matrix[np.ix_(rows, columns)], atol=1e-12)
        np.testing.assert_allclose(
            hessian.product(x, columns, rows), matrix[np.ix_(rows, columns)] @ x, atol=1e-12
        )
        np.testing.assert_allclose(hessian @ np.ones(n), matrix.sum(axis=1), atol=1e-12)


def test_repeated_indices_evaluate_each_entry_once():
    base = CountingHessian(G)
    base.view(np.tile(np.arange(9), 2), np.repeat([1, -1], 9)).product(np.arange(18.0))
    assert base.entry_count == 81


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([9],), "indices"),
        (([-1],), "indices"),
        (([0.5],), "integers"),
        ((None, [1, 2]), "signs"),
        ((None, np.nan), "NaN"),
        ((None, None, -1), "convex"),
    ],
)
def test_invalid_view_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        Implicit(G).view(*arguments)


def test_running_product_updates_changed_columns_and_recomputes_after_large_steps():
    base = CountingHessian(G)
    x = np.arange(1.0, 10)
    running = RunningProduct(base)
    running.evaluate(x)[:] = 0
    x[2] = -1
    np.testing.assert_allclose(running.evaluate(x, np.array([4, 1])), (G @ x)[[4, 1]])
    np.testing.assert_allclose(running.evaluate(x), G @ x)
    assert base.entry_count == 81 + 2 + 9
    running.evaluate(x + 1e18 * (np.arange(9) == 0))
    np.testing.assert_allclose(running.evaluate(x), G @ x, rtol=1e-13)


def test_verification_ignores_a_stale_or_unrelated_running_product():
    qp = qpkit.QP(Implicit(G), -np.ones(9))
    x = np.linalg.solve(G, np.ones(9))

    def get_status(point, running):
        candidate = qpkit.Candidate("optimal", point, product=running)
        return verify_candidate(qp, candidate, Tolerance(0, 1e-8, 1e-4)).status

    product_at_optimum = RunningProduct(qp.hessian)
    product_at_optimum.evaluate(x)
    assert get_status(x, product_at_optimum) == "optimal"
    assert get_status(x + 0.01, product_at_optimum) == "inaccurate"
    assert get_status(np.ones(9), RunningProduct(Implicit(np.eye(9)))) == "inaccurate"
