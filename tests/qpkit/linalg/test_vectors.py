"""Vector operations against NumPy. Integer data makes every result exact."""

import numpy as np
import pytest

from qpkit.jit.decorators import compiled
from qpkit.linalg.vectors import add_multiple, copy_vector, dot, fill_vector, max_abs


@compiled()
def compute_dot_and_norm(u, v):
    return dot(u, v), max_abs(u)


@compiled()
def compute_combination(u, v, out):
    fill_vector(out, -1.0)
    copy_vector(u, out)
    add_multiple(3.0, v, out)


@pytest.mark.parametrize("size", [0, 1, 7, 8, 9, 16, 17, 50])
def test_operations_stop_at_the_length_of_the_input(size):
    u, v = np.random.default_rng(size).integers(-99, 100, size=(2, size)).astype(np.float64)
    assert compute_dot_and_norm(u, np.append(v, np.nan)) == (u @ v, abs(u).max(initial=0))
    out = np.empty(size + 2)
    compute_combination(u, v, out)
    np.testing.assert_array_equal(out, [*(u + 3 * v), -1, -1])


@pytest.mark.parametrize("index", [0, 9, 18])
@pytest.mark.parametrize("value", [np.nan, -np.nan, -np.inf])
def test_max_abs_propagates_non_finite_values(index, value):
    v = np.full(19, 1e308)
    v[index] = value
    np.testing.assert_equal(compute_dot_and_norm(v, v)[1], abs(value))
