"""The shortcuts of the compiler keep the semantics of NumPy and of the interpreter."""

import itertools
import sys

import numpy as np
import pytest

from qpkit.jit.decorators import compiled, subroutine

BOUNDS = [-9, -4, -1, 0, 2, 4, 9]


@compiled()
def take_views(array, index, start, stop):
    row = array[index, index]
    return (
        array[index],
        array[start:stop],
        array[index, start:stop],
        row[start:],
        row[:stop],
        row[start:stop].size,
    )


def test_views_match_numpy():
    array = np.arange(60.0).reshape(3, 4, 5)
    for arguments in itertools.product([array], [-3, -1, 0, 2], BOUNDS, BOUNDS):
        for actual, expected in zip(take_views(*arguments), take_views.py_func(*arguments), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


@compiled(boundscheck=True)
def copy_element(source, target, row, column):
    target[row, column] = source[row][column] + source[row, np.uint8(1)] * source[0, -1] ** 2


def test_elements_wrap_around_and_are_converted():
    source = np.arange(12, dtype=np.int32).reshape(3, 4)
    actual, expected = np.zeros((2, 3, 4), np.float32)
    for row, column in [(0, 0), (-1, 2), (1, -4), (2, 3)]:
        copy_element(source, actual, row, column)
        copy_element.py_func(source, expected, row, column)
    np.testing.assert_array_equal(actual, expected)
    for row, column in [(3, 0), (0, 4), (-4, 0), (0, -5)]:
        with pytest.raises(IndexError):
            copy_element(source, actual, row, column)


@subroutine(allocates=True)
def select_array(first, second, count):
    if count > 2:
        step = 2
    total = 0
    while total < count:
        total += step if count > 2 else 1
        second = second[1:]
    return first if total == 0 else second


@compiled()
def select_twice(first, second, count):
    return select_array(first, second.copy(), count), select_array(first[1:], second, count), first


@pytest.mark.parametrize("count", [0, 1, 5])
def test_borrowed_arguments_keep_their_reference_counts(count):
    first, second = np.arange(6.0), np.arange(10.0, 16.0)
    reference_counts = sys.getrefcount(first), sys.getrefcount(second)
    actual = select_twice(first, second, count)
    np.testing.assert_array_equal(actual[0], select_array.py_func(first, second, count))
    np.testing.assert_array_equal(actual[1], select_array.py_func(first[1:], second, count))
    del actual
    assert (sys.getrefcount(first), sys.getrefcount(second)) == reference_counts
