"""The sparse LDL' factorisation and its orderings, compared with dense linear algebra."""

import sys

import numpy as np
import pytest
from scipy import sparse

import qpkit
from qpkit.errors import NotConvexError, TooLargeError
from qpkit.linalg.sparse import ldl
from qpkit.linalg.sparse.analysis import analyse_pattern, order_nested_dissection
from qpkit.linalg.sparse.minimum_degree import order_minimum_degree
from qpkit.linalg.sparse.symbolic import MAX_SUPERNODE_WIDTH, build_elimination_tree
from qpkit.validation import convexity
from qpkit.validation.arrays import copy_sparse_matrix


def build_grid_laplacian(side_length):
    shape = (side_length, side_length)
    path_laplacian = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=shape)
    return sparse.kronsum(path_laplacian, path_laplacian, format="csr")


def build_quasi_definite(seed, n, m, density, has_dense_row):
    rng = np.random.default_rng(seed)
    F = sparse.random_array((n, n), density=density, rng=rng).tolil()
    A = sparse.random_array((m, n), density=density, rng=rng).tolil()
    if has_dense_row:
        A[0] = rng.standard_normal(n)
    return sparse.block_array([[F.T @ F + sparse.eye_array(n), A.T], [A, -sparse.eye_array(m)]])


def factorise_matrix(matrix, positive_count):
    rows = copy_sparse_matrix("K", matrix)
    symbolic, _ = analyse_pattern(rows, 1)
    factor = ldl.allocate_factor(symbolic)
    regularised_count = ldl.factorise_ldl(symbolic, factor, rows.data, matrix.diagonal(), positive_count)
    return symbolic, factor, regularised_count


def count_factor_nonzeros(matrix, order):
    rows = copy_sparse_matrix("K", matrix)
    return build_elimination_tree(rows, np.asarray(order, np.uint32), np.inf).nonzero_count


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("n", "m", "density", "has_dense_row"),
    [(1, 1, 1.0, False), (9, 4, 0.0, False), (40, 30, 0.05, False), (300, 150, 0.006, True),
     (90, 70, 0.05, False), (MAX_SUPERNODE_WIDTH + 70, 60, 0.2, False)],
)  # fmt: skip
def test_solve_has_a_small_residual(seed, n, m, density, has_dense_row):
    K = build_quasi_definite(seed, n, m, density, has_dense_row)
    rhs = np.random.default_rng(seed).standard_normal(n + m)
    symbolic, factor, regularised_count = factorise_matrix(K, n)
    x = np.empty(n + m)
    ldl.solve_ldl(symbolic, factor, rhs, x)
    assert regularised_count == 0
    np.testing.assert_allclose(K @ x, rhs, atol=1e-9)


@pytest.mark.parametrize("order", [*range(12, 30), 145, 147, 198])
def test_dense_panels_of_every_remainder_ignore_their_padding(order):
    K = build_quasi_definite(0, order - 5, 5, 1.0, False)
    rows = copy_sparse_matrix("K", K)
    symbolic, _ = analyse_pattern(rows, 1)
    factor = ldl.allocate_factor(symbolic)
    factor.scaled_panel[:] = factor.buffer[:] = np.nan
    ldl.factorise_ldl(symbolic, factor, rows.data, K.diagonal(), order - 5)
    x = np.empty(order)
    ldl.solve_ldl(symbolic, factor, K @ np.ones(order), x)
    np.testing.assert_allclose(x, 1.0, atol=1e-9)


def test_nonzero_count_matches_dense_cholesky():
    matrix = build_grid_laplacian(7)
    order = np.random.default_rng(0).permutation(49)
    dense_factor = np.linalg.cholesky(matrix.toarray()[order][:, order])
    assert count_factor_nonzeros(matrix, order) == np.count_nonzero(dense_factor) - 49


def test_minimum_degree_orders_a_tree_with_almost_no_fill():
    children = np.arange(1, 500)
    parents = np.random.default_rng(0).integers(children)
    edges = sparse.coo_array((np.ones(499), (children, parents)), (500, 500))
    adjacency = edges + edges.T
    assert count_factor_nonzeros(adjacency, order_minimum_degree(copy_sparse_matrix("K", adjacency))) < 510


@pytest.mark.parametrize("compute_order", [order_minimum_degree, order_nested_dissection])
def test_ordering_of_a_grid_has_less_fill_than_the_natural_ordering(compute_order):
    if compute_order is order_nested_dissection:
        pytest.importorskip("pymetis")
    matrix = build_grid_laplacian(60)
    order = compute_order(copy_sparse_matrix("K", matrix))
    assert sorted(order) == list(range(3600))
    assert count_factor_nonzeros(matrix, order) < count_factor_nonzeros(matrix, range(3600)) / 3


def build_regression_kkt(row_count, column_count, density):
    """Return the KKT matrix of |Xw - y|^2, with the residuals as variables."""
    X = sparse.random_array((row_count, column_count), density=density, rng=np.random.default_rng(0))
    rows = sparse.hstack((X, -sparse.eye_array(row_count)))
    blocks = [[sparse.eye_array(rows.shape[1]), rows.T], [rows, -sparse.eye_array(row_count)]]
    return sparse.block_array(blocks, format="csr")


def test_deferred_updates_of_long_lists_keep_the_fill_low():
    K = build_regression_kkt(2000, 30, 0.2)  # columns of about 400 entries, which do not count as dense
    order = order_minimum_degree(copy_sparse_matrix("K", K))
    assert sorted(order) == list(range(K.shape[0]))
    assert count_factor_nonzeros(K, order) <= sparse.tril(K, -1).nnz + 30 * 29 / 2


def test_siblings_with_one_pattern_form_panels():
    K = build_regression_kkt(500, 20, 1.0)
    symbolic, factor, _ = factorise_matrix(K, 520)
    assert len(symbolic.first_column) < 500 + 500 / 8
    x = np.empty(1020)
    ldl.solve_ldl(symbolic, factor, K @ np.arange(1020.0), x)
    np.testing.assert_allclose(x, np.arange(1020), atol=1e-8)


def test_analysis_does_not_need_pymetis(monkeypatch):
    matrix = copy_sparse_matrix("K", build_grid_laplacian(30))
    monkeypatch.setitem(sys.modules, "pymetis", None)  # makes its import fail
    flops = analyse_pattern(matrix, factorisation_count=10**9)[1]
    assert flops == build_elimination_tree(matrix, order_minimum_degree(matrix), np.inf).flops


def test_zero_pivot_is_regularised_and_counted():
    _, factor, regularised_count = factorise_matrix(sparse.csr_array([[1.0, 1.0], [1.0, 1.0]]), 2)
    assert regularised_count == 1
    assert (factor.pivots > 0).all() and np.isfinite(factor.pivots).all()


def test_factor_above_max_nonzeros_is_rejected():
    with pytest.raises(TooLargeError, match="GB of memory"):
        analyse_pattern(copy_sparse_matrix("K", build_grid_laplacian(30)), 1, max_nonzeros=1000)


@pytest.mark.parametrize("max_nonzeros", [1e9, 10], ids=["factorisation", "conjugate gradients"])
def test_sparse_convexity_check_accepts_singular_and_rejects_indefinite(monkeypatch, max_nonzeros):
    monkeypatch.setattr(convexity, "_MAX_FACTOR_NONZEROS", max_nonzeros)
    min_eigenvalue = 4 - 4 * np.cos(np.pi / 13)
    square_root = build_grid_laplacian(12) - min_eigenvalue * sparse.eye_array(144)
    singular = square_root @ square_root
    assert qpkit.QP(singular, np.zeros(144)).n == 144
    with pytest.raises(NotConvexError):
        qpkit.QP(singular - 0.01 * sparse.eye_array(144), np.zeros(144))
