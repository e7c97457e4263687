"""The examples in the docstrings of the public Hessian classes."""

import doctest

import pytest

from qpkit.hessians import base, block_diagonal, low_rank


@pytest.mark.parametrize("module", [base, block_diagonal, low_rank])
def test_examples_print_the_documented_output(module):
    results = doctest.testmod(module)
    assert results.attempted > 0
    assert results.failed == 0
