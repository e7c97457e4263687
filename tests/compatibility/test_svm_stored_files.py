"""Pickles and model files of format version 1 load with the results that they had when written."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import svm
from qpkit.runtime.pickling import FORMAT_VERSION

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1" / "svm"

# The stored numbers are exact. Only the order of summation differs between processors.
ROUNDING_TOLERANCE = {"rtol": 1e-9, "atol": 1e-9}


def parametrize_fixtures(pattern):
    paths = sorted(FIXTURE_DIRECTORY.glob(pattern))
    assert paths, f"no fixture matches {pattern}"
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def load_pickle(path):
    return pickle.loads(path.read_bytes())


def load_expected(path):
    return json.loads(path.with_suffix(".json").read_text())


def assert_matches_record(estimator, record):
    for name, expected in record["methods"].items():
        actual = getattr(estimator, name)(np.array(record["X"]))
        if actual.dtype.kind == "f":
            assert_allclose(actual, expected, err_msg=name, **ROUNDING_TOLERANCE)
        else:
            assert_array_equal(actual, expected, err_msg=name)
    for name, expected in record["attributes"].items():
        actual = getattr(estimator, name)
        actual = actual.toarray() if sparse.issparse(actual) else actual
        assert_allclose(actual, expected, err_msg=name, **ROUNDING_TOLERANCE)


@parametrize_fixtures("fitted_*.pickle")
def test_fitted_estimator_loads_and_can_be_pickled_again(path):
    estimator = load_pickle(path)
    assert_matches_record(estimator, load_expected(path))
    assert_matches_record(pickle.loads(pickle.dumps(estimator)), load_expected(path))
    assert clone(estimator).get_params().keys() == estimator.get_params().keys()


def test_every_estimator_class_has_a_fixture():
    stored = {type(load_pickle(path)).__name__ for path in FIXTURE_DIRECTORY.glob("fitted_*.pickle")}
    assert stored == {name for name in svm.__all__ if hasattr(getattr(svm, name), "fit")}


@parametrize_fixtures("libsvm_*.model")
def test_model_file_loads(path):
    record = load_expected(path)
    assert_matches_record(svm.io.read_model(path, len(record["X"][0])), record)


@parametrize_fixtures("kernel_*.pickle")
def test_composite_kernel_loads(path):
    record = load_expected(path)
    assert_allclose(load_pickle(path)(np.array(record["X"])), record["matrix"], **ROUNDING_TOLERANCE)


def test_unfitted_estimator_loads_and_fits():
    path = FIXTURE_DIRECTORY / "unfitted_svc.pickle"
    estimator = load_pickle(path)
    record = load_expected(path)
    assert not hasattr(estimator, "intercept_")
    estimator.fit(record["X"], record["y"])
    assert_allclose(estimator.decision_function(record["X"]), record["decision_function"], atol=1e-5)


@pytest.mark.parametrize("estimator_class", [svm.SVC, svm.SVRCV, svm.LinearSVC])
def test_new_pickle_has_a_format_version(estimator_class):
    state = estimator_class().__getstate__()
    assert state["format_version"] == FORMAT_VERSION
    assert vars(pickle.loads(pickle.dumps(estimator_class()))) == vars(estimator_class())
    with pytest.raises(pickle.UnpicklingError, match="format version"):
        estimator_class().__setstate__(state | {"format_version": FORMAT_VERSION + 1})
