"""Fitted attributes that the user assigns or edits."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import svm
from tests.support.svm_samples import make_classes


@pytest.mark.parametrize("name", ["dual_coef_", "support_vectors_"])
@pytest.mark.parametrize("parameters", [{}, {"kernel": "linear"}, {"kernel": "linear", "C": 1e12}], ids=str)
def test_assignment_changes_the_model_and_its_copy(parameters, name):
    X, y = make_classes()
    model = svm.SVC(**parameters).fit(X, y)
    original_values = model.decision_function(X)
    assigned = 2 * getattr(model, name)
    setattr(model, name, assigned)
    assigned[:] = 0  # the model has its own copy
    expected = model.kernel_(X, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    rounding_error = 1e-13 * np.abs(model.dual_coef_).sum() * np.abs(X).max() ** 2
    assert_allclose(model.decision_function(X), expected, atol=rounding_error)
    assert not np.allclose(model.decision_function(X), original_values)
    assert_array_equal(copy.deepcopy(model).decision_function(X), model.decision_function(X))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["dual_coef_", "support_vectors_", "support_", "n_support_"])
def test_editing_in_place_is_an_error_in_the_model_and_its_copies(name, container):
    X, y = make_classes()
    model = svm.SVC().fit(container(X), y)
    for estimator in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        array = getattr(estimator, name)
        with pytest.raises(ValueError, match="read-only"):
            array *= 2


@pytest.mark.parametrize("container", [list, np.array])
def test_linear_models_predict_from_assigned_attributes(container):
    classifier = svm.LinearSVC()
    classifier.coef_ = container([[1, -1]])
    classifier.intercept_ = container([0.5])
    classifier.classes_ = container(["no", "yes"])
    assert classifier.predict(np.array([[0.0, 1], [1, 1]])).tolist() == ["no", "yes"]
    regressor = svm.LinearSVR()
    regressor.coef_, regressor.intercept_ = container([2, 1]), 1.0
    assert regressor.predict([[1, 3]]).tolist() == [6]
    with pytest.raises(ValueError, match="3 features, but coef_ has 2"):
        regressor.predict(np.ones((1, 3)))
