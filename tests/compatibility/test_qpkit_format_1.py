"""Pickles and QPS files in format version 1 load with the values recorded when they were written."""

import json
import pickle

import numpy as np
import pytest

import qpkit
from tests.compatibility.generate_qpkit_fixtures import FIXTURE_DIRECTORY, extract_values

# Stored values pass through at most one short matrix product.
STORED_TOLERANCE = 1e-13
# A solve guarantees residuals of 1e-8, which the conditioning of these problems can amplify in x.
SOLVE_TOLERANCE = 1e-6

PICKLE_NAMES = [path.stem for path in sorted(FIXTURE_DIRECTORY.glob("*.pickle"))]


def load_pickle(name):
    return pickle.loads((FIXTURE_DIRECTORY / f"{name}.pickle").read_bytes())


def load_expected_values(file_name):
    return json.loads((FIXTURE_DIRECTORY / f"{file_name}.json").read_text())


def assert_values_match(actual, expected, path="", tolerance=STORED_TOLERANCE):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), path
        for key in expected:
            key_tolerance = SOLVE_TOLERANCE if key == "result" else tolerance
            assert_values_match(actual[key], expected[key], f"{path}.{key}", key_tolerance)
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, expected_item in enumerate(expected):
            assert_values_match(actual[index], expected_item, f"{path}[{index}]", tolerance)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance), path
    else:
        assert actual == expected, path


@pytest.mark.parametrize("name", PICKLE_NAMES)
def test_pickle_has_the_recorded_values_before_and_after_a_round_trip(name):
    expected = load_expected_values(f"{name}.pickle")
    instance = load_pickle(name)
    round_tripped = pickle.loads(pickle.dumps(instance))
    assert_values_match(extract_values(instance), expected)
    assert_values_match(extract_values(round_tripped), expected)


@pytest.mark.parametrize("file_name", ["named.qps", "linear.qps", "low_rank_sparse.qps", "sparse.qps.gz"])
def test_qps_file_has_the_recorded_values(file_name):
    qp = qpkit.read_qps(FIXTURE_DIRECTORY / file_name)
    assert_values_match(extract_values(qp), load_expected_values(file_name))


@pytest.mark.parametrize(
    "kind", ["low_rank_dense", "low_rank_sparse", "block_diagonal", "dense_view", "sparse_view"]
)
def test_unpickled_hessian_supports_products_and_views(kind):
    hessian = load_pickle(f"qp_{kind}").G
    expected = np.array(load_expected_values(f"qp_{kind}.pickle")["G"])
    x = np.arange(5.0)
    indices = [3, 1, 1]
    np.testing.assert_allclose(hessian.diagonal(), expected.diagonal())
    np.testing.assert_allclose(hessian @ x, expected @ x, atol=STORED_TOLERANCE)
    np.testing.assert_allclose(hessian.view(indices).toarray(), expected[np.ix_(indices, indices)])


def test_unpickled_solver_keeps_its_backend_and_warm_start():
    solver = load_pickle("solver_warm")
    solution = solver.solve()
    assert solution.backend == "interior_point"
    assert solution.iterations < qpkit.solve(solver.qp, "interior_point", tol=1e-9).iterations
