"""SIMD operations against NumPy."""

import ctypes
import mmap
import os

import numpy as np
import pytest

from qpkit.jit import simd
from qpkit.jit.decorators import compiled

DTYPES = [np.float32, np.float64]


@compiled()
def copy_masked(source, count, out):
    simd.store_masked(out, 1, count, simd.load_masked(source, 0, count))
    return simd.reduce_sum(simd.load_masked(source, 0, count))


@compiled()
def evaluate_expression(x, y, out):
    a, b = simd.load(x, 0), simd.load(y, 0)
    clipped = simd.minimum(simd.maximum(abs(a - b) * 3 / b + a, -2), 4)
    simd.store(out, 0, simd.subtract_product(simd.add_product(clipped, a, b), 2, b))


@compiled()
def find_argmax(x):
    best = simd.broadcast(x, -np.inf)
    for offset in range(0, len(x), simd.get_lane_count(x)):
        best = simd.maximum(simd.tag_lanes(simd.load(x, offset), offset), best)
    return simd.get_tag(simd.reduce_max(best))


@compiled()
def sum_four_rows(A):
    return simd.reduce_four_sums(
        simd.load(A[0], 0), simd.load(A[1], 0), simd.load(A[2], 0), simd.load(A[3], 0)
    )


def get_lane_count(dtype):
    return simd.VECTOR_BYTES // np.dtype(dtype).itemsize


@pytest.mark.parametrize("count", [-1, 0, 1, 5, simd.MASKED_LANE_COUNT, simd.MASKED_LANE_COUNT + 3])
def test_masked_access_is_limited_to_count_lanes(count):
    source = np.arange(1.0, 41.0)
    out = np.full(40, -1.0)
    expected = out.copy()
    lane_count = np.clip(count, 0, simd.MASKED_LANE_COUNT)
    expected[1 : 1 + lane_count] = source[:lane_count]
    assert copy_masked(source, count, out) == source[:lane_count].sum()
    np.testing.assert_array_equal(out, expected)


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@pytest.mark.parametrize("count", [0, 1, simd.MASKED_LANE_COUNT - 1])
def test_a_masked_load_does_not_touch_the_next_page(count):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE)).reshape(2, -1)
    pages[0] = 1.0
    no_access = 0
    address = ctypes.c_void_p(pages[1].ctypes.data)
    assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), no_access) == 0
    assert copy_masked(pages.reshape(-1)[pages.shape[1] - count :], count, np.empty(40)) == count


@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic_is_lane_wise(dtype):
    x, y, out = np.random.default_rng(0).normal(size=(3, get_lane_count(dtype))).astype(dtype)
    evaluate_expression(x, y, out)
    expected = np.clip(abs(x - y) * 3 / y + x, -2, 4) + x * y - 2 * y
    np.testing.assert_allclose(out, expected, rtol=0, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
def test_tags_give_the_index_of_the_maximum(dtype):
    x = np.random.default_rng(1).uniform(size=simd.MAX_TAG_COUNT).astype(dtype)
    x[3] = -np.inf
    for value, index in enumerate((0, 77, simd.MAX_TAG_COUNT - 1), start=2):
        x[index] = value
        assert find_argmax(x) == index


@pytest.mark.parametrize("dtype", DTYPES)
def test_four_sums_match_row_sums(dtype):
    A = np.random.default_rng(2).integers(100, size=(4, get_lane_count(dtype))).astype(dtype)
    np.testing.assert_array_equal(sum_four_rows(A), A.sum(axis=1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_aligned_allocation_starts_on_a_cache_line(dtype):
    for size in range(1, 20):
        array = simd.allocate_aligned(size, dtype, np.zeros)
        assert (array.ctypes.data % 64, array.dtype, array.tolist()) == (0, dtype, [0] * size)
