import numpy as np
import pytest
from scipy import sparse

import qpkit
from tests.support.applications import control, finance, statistics


@pytest.mark.parametrize("convert", [sparse.csc_array, lambda matrix: matrix.toarray(order="C")])
@pytest.mark.parametrize(
    ("build", "size", "expected_backend"),
    [
        (finance.build_index_tracking, 15, "active_set"),
        (control.build_lane_keeping, 10, "active_set"),
        (statistics.build_isotonic_regression, 20, "active_set"),
        (statistics.build_isotonic_regression, 200, "interior_point"),
    ],
)
def test_selection_is_independent_of_the_storage_format(build, size, expected_backend, convert):
    arguments = build(size)
    solution = qpkit.solve(qpkit.QP(**arguments | {name: convert(arguments[name]) for name in "GAC"}))
    assert solution.attempts == ((expected_backend, "optimal", solution.iterations),)


def test_a_singular_problem_with_one_equality_goes_to_active_set():
    solution = qpkit.solve(qpkit.QP(**finance.build_minimum_variance(260)))
    assert (solution.backend, solution.status) == ("active_set", "optimal")
    assert np.isclose(solution.x.sum(), 1) and solution.objective < 1e-15
