"""The caches of kernel matrix rows."""

import pickle

import numpy as np
from sklearn.metrics import pairwise

from svm.kernels import RBF
from svm.kernels.evaluator import Evaluator
from tests.support.kernel_cases import FLOAT32_RTOL, assert_close


def build_cached_hessian(row_count, cache_size):
    """Return a Hessian with enough features to be cached, and its reference matrix."""
    X = np.random.default_rng(0).standard_normal((row_count, 220))
    return RBF(0.003).hessian(X, cache_size), pairwise.rbf_kernel(X, gamma=0.003)


def test_full_matrix_is_computed_once_for_all_views(monkeypatch):
    hessian, K = build_cached_hessian(600, 200)
    x = np.random.default_rng(1).standard_normal(600)
    entry_counts = []
    compute_block = Evaluator.compute_block

    def count_entries(evaluator, sources, targets):
        entry_counts.append(len(sources) * len(targets))
        return compute_block(evaluator, sources, targets)

    monkeypatch.setattr(Evaluator, "compute_block", count_entries)
    for fold in range(3):
        rows = np.flatnonzero(np.arange(600) % 3 != fold)
        assert_close(hessian.view(rows).product(x[rows]), K[np.ix_(rows, rows)] @ x[rows])
    assert_close(pickle.loads(pickle.dumps(hessian)).diagonal(), K.diagonal())
    assert_close(hessian.toarray(), K)
    assert sum(entry_counts) == 600**2


def test_row_cache_is_bounded_and_its_size_changes_no_result():
    hessian, K = build_cached_hessian(1500, 6)
    rng = np.random.default_rng(1)
    large_cache, small_cache = hessian.rough(), hessian.rough()  # the first one used reserves the budget
    for active_count in (1500, 1500, 1400, 1500, 600, 500, 1500):
        active = np.arange(active_count)
        columns = rng.integers(1500, size=700)
        x = rng.standard_normal(700)
        block_rows = columns[::-3] // 2
        product = large_cache.product(x, columns, active)
        block = large_cache.block(block_rows, active)
        assert_close(product, K[np.ix_(active, columns)] @ x, FLOAT32_RTOL)
        assert_close(block, K[np.ix_(block_rows, active)], FLOAT32_RTOL)
        np.testing.assert_array_equal(small_cache.product(x, columns, active), product)
        np.testing.assert_array_equal(small_cache.block(block_rows, active), block)
        assert large_cache._cache._buffer.nbytes <= 6 * 2**20
    assert len(small_cache._cache._rows) < len(large_cache._cache._rows) < 1500
