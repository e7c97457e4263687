"""A fit with many binary models starts none after its time limit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import qpkit
import svm
from tests.support.svm_samples import make_classes


@pytest.mark.parametrize(
    "estimator",
    [svm.SVC(), svm.SVC(probability=True), svm.KernelLogistic(), svm.KernelDiscriminant(), svm.LinearSVC()],
    ids=repr,
)
def test_no_problem_is_solved_after_the_deadline(estimator, monkeypatch):
    monkeypatch.setattr(qpkit, "solve", lambda *_, **__: pytest.fail("solved a QP after the deadline"))
    X, y = make_classes(300, 9)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        estimator.set_params(time_limit=1e-9).fit(X, y)
    assert np.isfinite(estimator.decision_function(X)).all()


@pytest.mark.parametrize(("kernel", "offset"), [("rbf", 0), ("linear", 1000)])
def test_skipped_pairs_keep_their_warm_start(kernel, offset):
    X, y = make_classes(200, 5)
    X += offset
    model = svm.SVC(kernel=kernel, warm_start=True, decision_function_shape="ovo").fit(X, y)
    expected = model.decision_function(X)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model.set_params(time_limit=1e-9).fit(X, y)
    assert_allclose(model.decision_function(X), expected, atol=1e-8)
    assert np.isinf(model.duality_gap_).all()
