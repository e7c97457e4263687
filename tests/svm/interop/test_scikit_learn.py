"""Conversion to and from scikit-learn, whose own prediction code is the reference."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

import svm
from tests.support.svm_samples import make_classes

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::svm.IndefiniteKernelWarning", "ignore:The classes overlap"
)

KERNEL_CLASS_NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
CASES = [
    *((name, {"kernel": kernel}) for name in KERNEL_CLASS_NAMES for kernel in ("rbf", "linear")),
    ("SVC", {"kernel": "poly", "degree": 2, "coef0": 1.0, "decision_function_shape": "ovo"}),
    ("SVC", {"kernel": "sigmoid", "gamma": 0.01}),
    ("SVC", {"probability": True, "class_weight": "balanced"}),
    ("NuSVC", {"probability": True}),
    ("SVR", {"epsilon": 100}),  # no support vectors
    ("LinearSVC", {}),
    ("LinearSVC", {"fit_intercept": False}),
    ("LinearSVR", {"max_iter": 100_000, "epsilon": 0.5}),
]


def assert_same_outputs(actual, expected, X, atol=1e-9):
    for name in ("decision_function", "score_samples"):
        if hasattr(expected, name):
            assert_allclose(getattr(actual, name)(X), getattr(expected, name)(X), atol=atol)
    assert hasattr(actual, "predict_proba") == hasattr(expected, "predict_proba")
    if hasattr(expected, "predict_proba"):
        # scikit-learn couples even two classes iteratively, to a tolerance of 0.005.
        tolerance = 1e-2 if len(expected.classes_) == 2 else atol
        assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=tolerance)
    if not is_classifier(expected):
        assert_allclose(actual.predict(X), expected.predict(X), atol=atol)
    elif getattr(expected, "decision_function_shape", "ovr") == "ovr":
        assert_array_equal(actual.predict(X), expected.predict(X))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(("name", "parameters"), CASES, ids=str)
def test_outputs_are_equal_in_both_directions(name, parameters, class_count, container):
    X, y = make_classes(80, class_count)
    X[X < -0.5] = 0
    X, Z = container(X), container(X + 0.3)
    model = getattr(svm, name)(**parameters).fit(X, y)
    exported = svm.to_sklearn(model)
    assert type(exported) is getattr(sklearn.svm, name)
    assert b"qpkit" not in pickle.dumps(exported) and b"svm.kernels" not in pickle.dumps(exported)
    assert_same_outputs(
        exported, model, Z if exported.get_params().get("epsilon") != 100 else np.ones(X.shape)
    )
    peer = clone(exported).fit(X, y)
    imported = svm.from_sklearn(peer)
    assert type(imported) is getattr(svm, name)
    if parameters.get("epsilon") == 100:  # scikit-learn cannot predict from an empty sparse model
        assert_allclose(imported.predict(Z), peer.intercept_[0])
    else:
        assert_same_outputs(imported, peer, Z)
    clone(imported).fit(X, y)


def test_conversion_calls_no_solver_of_scikit_learn(monkeypatch):
    for name in ("libsvm", "libsvm_sparse", "liblinear"):
        monkeypatch.setattr(sklearn.svm._base, name, None)
    X, y = make_classes(60, 3)
    for model in (svm.SVC(probability=True).fit(X, y), svm.LinearSVC().fit(X, y)):
        assert_same_outputs(svm.from_sklearn(svm.to_sklearn(model)), model, X)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(("offset", "scale", "C"), [(1e7, 1, 1), (0, 1e3, 1e6)])
@pytest.mark.parametrize("estimator_class", [svm.SVC, svm.SVR])
def test_linear_model_survives_cancellation(estimator_class, offset, scale, C, class_count):
    X, y = make_classes(90, class_count, spread=3)
    X = scale * X + offset
    model = estimator_class(kernel="linear", C=C).fit(X, y)
    assert_same_outputs(svm.to_sklearn(model), model, X, atol=1e-6)


@pytest.mark.parametrize("kernel", ["precomputed", np.inner, svm.kernels.RBF(0.3)], ids=str)
def test_precomputed_kernel_function_and_object(kernel):
    X, y = make_classes(60, 3)
    X = X @ X.T if kernel == "precomputed" else X
    model = svm.SVC(kernel=kernel).fit(X, y)
    exported = svm.to_sklearn(model)
    assert_same_outputs(exported, model, X[:20])
    assert_same_outputs(svm.from_sklearn(exported.fit(X, y)), exported, X[:20])


def test_search_exports_its_selection_with_labels_and_feature_names():
    X, y = make_classes(60, 3)
    X = pd.DataFrame(X).rename(columns=str)
    model = svm.SVCCV(Cs=[3], gammas=[0.2], cv=2).fit(X, np.array(["a", "b", "c"])[y])
    exported = svm.to_sklearn(model)
    assert (exported.C, exported.gamma) == (3, 0.2)
    assert_same_outputs(exported, model, X)


def test_model_file_is_exported(tmp_path):
    X, y = make_classes(60, 3)
    model = svm.SVC().fit(X, y)
    svm.io.write_model(model, tmp_path / "model")
    assert_same_outputs(svm.to_sklearn(svm.io.read_model(tmp_path / "model")), model, X)


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (svm.SVC(kernel="laplacian"), "kernel must be one of"),
        (svm.SVR(kernel=svm.kernels.RBF() + svm.kernels.Linear()), "kernel must be one of"),
        (svm.KernelLogistic(), "KernelLogistic"),
        (svm.KernelDiscriminant(), "KernelDiscriminant"),
    ],
)
def test_unsupported_model_is_refused(estimator, reason):
    with pytest.raises(ValueError, match=reason):
        svm.to_sklearn(estimator.fit(*make_classes()))


def test_unfitted_and_foreign_models_are_refused():
    with pytest.raises(NotFittedError):
        svm.to_sklearn(svm.SVC())
    with pytest.raises(ValueError, match="counterpart"):
        svm.from_sklearn(svm.SVC().fit(*make_classes()))
