"""The kernel estimators compared with scikit-learn's, and under its estimator checks."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm as libsvm
from sklearn.base import clone
from sklearn.datasets import load_svmlight_file
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import svm
from svm.kernels import RBF
from tests.support.data import DATA, needs_data
from tests.support.svm_samples import compute_outputs, make_classes, make_data_for, sparsify, to_dense

ESTIMATOR_NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
TIGHT_TOL = 1e-9


def build_model_and_reference(name, **parameters):
    return getattr(svm, name)(tol=TIGHT_TOL, **parameters), getattr(libsvm, name)(tol=TIGHT_TOL, **parameters)


@parametrize_with_checks(
    [getattr(svm, name)(tol=1e-12) for name in [*ESTIMATOR_NAMES, "KernelLogistic", "KernelDiscriminant"]]
    + [search(Cs=[1, 10], gammas=1, cv=2, tol=1e-12) for search in (svm.SVCCV, svm.SVRCV)]
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_parameters_and_defaults(name):
    defaults = {
        key: value.default for key, value in inspect.signature(getattr(libsvm, name)).parameters.items()
    }
    defaults |= {"probability": False} if "probability" in defaults else {}
    assert defaults.items() <= getattr(svm, name)().get_params().items()


@pytest.mark.filterwarnings("ignore::svm.IndefiniteKernelWarning")
@pytest.mark.parametrize("convert", [np.asarray, sparsify], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "kernel",
    [
        {"kernel": "rbf"},
        {"kernel": "linear"},
        {"kernel": "poly", "coef0": 1, "gamma": "auto"},
        {"kernel": "sigmoid", "gamma": 0.02},
    ],
    ids=lambda kernel: kernel["kernel"],
)
@pytest.mark.parametrize(
    ("name", "class_count"), [(name, 2) for name in ESTIMATOR_NAMES] + [("SVC", 4), ("NuSVC", 4)]
)
def test_values_and_attributes(name, class_count, kernel, convert):
    model, reference = build_model_and_reference(name, **kernel, **({"nu": 0.71} if name == "NuSVC" else {}))
    X, y = make_data_for(model, class_count, row_count=91)
    X = convert(X + 2 * (name == "OneClassSVM"))  # on centered data, a linear one-class SVM has w = 0
    model.fit(X, y)
    reference.fit(X, y)
    assert_allclose(compute_outputs(model, X), compute_outputs(reference, X), atol=1e-3)
    attributes = ["support_", "support_vectors_", "n_support_", "dual_coef_", "intercept_", "shape_fit_"]
    attributes += ["coef_", "offset_", "classes_", "class_weight_", "n_features_in_", "fit_status_"]
    for attribute in attributes:
        actual = getattr(model, attribute, None)
        expected = getattr(reference, attribute, None)
        assert type(actual) is type(expected), attribute
        if expected is not None:
            assert (to_dense(actual).shape, to_dense(actual).dtype) == (
                to_dense(expected).shape,
                to_dense(expected).dtype,
            )
            assert_allclose(to_dense(actual), to_dense(expected), atol=1e-2, rtol=1e-2, err_msg=attribute)
    assert np.shape(model.n_iter_) == np.shape(reference.n_iter_)


@pytest.mark.parametrize("row_count", [60, 600], ids=["stacked pairs", "separate pairs"])
def test_pairs_and_weights(row_count):
    X, y = make_classes(row_count, 4)
    weights = np.random.default_rng(0).uniform(0.1, 3, row_count)
    models = build_model_and_reference(
        "SVC", gamma=0.3, class_weight={0: 2, 3: 0.5}, decision_function_shape="ovo"
    )
    assert_allclose(*(model.fit(X, y, weights).decision_function(X) for model in models), atol=1e-3)


@needs_data
@pytest.mark.parametrize(
    "file",
    ["australian", "breast-cancer", "german.numer", "heart_scale", "housing_scale", "mushrooms", "svmguide1"],
)
def test_libsvm_collection(file):
    X, y = load_svmlight_file(DATA / "svm" / "libsvm-text" / file)
    step = -(-len(y) // 1100)  # LIBSVM is slow at this tolerance
    X = sparse.csr_matrix(MaxAbsScaler().fit_transform(X).toarray()[::step])
    y = y[::step]
    for name in ["SVR", "NuSVR"] if file == "housing_scale" else ["SVC"]:
        assert_allclose(
            *(compute_outputs(model.fit(X, y), X[::7]) for model in build_model_and_reference(name)),
            atol=1e-3,
        )


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_precomputed_and_callable_kernels(name):
    model, reference = build_model_and_reference(name, kernel="precomputed")
    X, y = make_data_for(model, 3)
    Z = make_data_for(model, row_count=9, seed=1)[0]
    expected = compute_outputs(reference.fit(laplacian_kernel(X), y), laplacian_kernel(Z, X))
    assert_allclose(
        compute_outputs(model.fit(laplacian_kernel(X), y), laplacian_kernel(Z, X)), expected, atol=1e-3
    )
    assert model.support_vectors_.shape == reference.support_vectors_.shape
    for kernel in (laplacian_kernel, "laplacian"):
        assert_allclose(
            compute_outputs(model.set_params(kernel=kernel, gamma="auto").fit(X, y), Z), expected, atol=1e-3
        )


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_scikit_learn_parameters_are_accepted(name):
    model = getattr(svm, name)(**getattr(libsvm, name)().get_params())
    assert not hasattr(model.fit(*make_classes()), "predict_proba")


@pytest.mark.parametrize(
    "parameters", [{}, {"loss": "log", "fit_intercept": False}, {"intercept_scaling": 50}]
)
@pytest.mark.parametrize("class_count", [2, 3])
def test_l1_min_c(class_count, parameters):
    X, y = make_classes(91, class_count)
    assert svm.l1_min_c(sparsify(X), y, **parameters) == pytest.approx(
        libsvm.l1_min_c(sparsify(X), y, **parameters)
    )


def test_kernel_function_on_strings():
    def count_shared_letters(first, second):
        return np.array([[len(set(a) & set(b)) for b in second] for a in first])

    model = svm.SVC(kernel=count_shared_letters, C=10).fit(
        ["abc", "abd", "xyz", "wxy"], ["early"] * 2 + ["late"] * 2
    )
    assert model.predict(["bad", "zyw"]).tolist() == ["early", "late"]


def make_non_canonical_csr(X):
    halves = sparse.csr_array(X[:, ::-1] / 2)
    indices = (X.shape[1] - 1 - halves.indices).repeat(2)
    return sparse.csr_array((halves.data.repeat(2), indices, 2 * halves.indptr), X.shape)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.float32,
        np.asfortranarray,
        pd.DataFrame,
        sparse.coo_array,
        sparse.csc_matrix,
        make_non_canonical_csr,
    ],
)
def test_input_formats(convert):
    X, y = make_classes(class_count=3)
    X = X.round(2)
    expected = svm.SVC(tol=TIGHT_TOL).fit(X, y)
    converted = convert(X)
    original_bytes = pickle.dumps(converted)
    model = svm.SVC(tol=TIGHT_TOL).fit(converted, y)
    for fitted, samples in ((model, converted), (model, X), (expected, converted)):
        assert_allclose(fitted.decision_function(samples), expected.decision_function(X), atol=1e-5)
    assert pickle.dumps(converted) == original_bytes


@pytest.mark.parametrize("labels", [["b", "a"], [True, False], [7.0, -2.0], pd.Categorical(["y", "x"])])
def test_label_types(labels):
    X, y = make_classes()
    typed_labels = pd.Series(labels).iloc[y]
    assert_array_equal(
        svm.SVC().fit(X, typed_labels).predict(X), libsvm.SVC().fit(X, typed_labels).predict(X), strict=True
    )


def test_grid_search_over_kernel_object_parameters():
    X, y = make_classes()
    pipeline = make_pipeline(StandardScaler(), svm.SVC(kernel=2 * RBF(), C=0.5, tol=TIGHT_TOL))
    search = GridSearchCV(pipeline, {"svc__kernel__kernel__gamma": [5, 0.1]}, cv=3).fit(X, y)
    reference = make_pipeline(StandardScaler(), libsvm.SVC(tol=TIGHT_TOL))
    expected = GridSearchCV(reference, {"svc__gamma": [5, 0.1]}, cv=3).fit(X, y)
    assert_allclose(search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    assert search.best_estimator_[-1].kernel_.kernel.gamma == 0.1
    assert pipeline[-1].kernel.kernel.gamma == 1


def test_cross_validation_slices_a_precomputed_kernel():
    X, y = make_classes()
    scores = cross_val_score(svm.SVC(kernel="precomputed", tol=TIGHT_TOL), rbf_kernel(X), y)
    assert_allclose(scores, cross_val_score(libsvm.SVC(gamma="auto", tol=TIGHT_TOL), X, y))


@pytest.mark.parametrize("name", [*ESTIMATOR_NAMES, "KernelLogistic", "KernelDiscriminant"])
def test_fitted_state_is_public_and_independent_of_the_inputs(name):
    model = getattr(svm, name)(kernel=RBF(gamma=0.2))
    X, y = make_data_for(model, 3)
    expected = compute_outputs(model.fit(X, y), X)
    assert not [key for key in model.__getstate__() if key.startswith("_")]
    stored = pickle.dumps(model)
    Z = X.copy()
    model.set_params(kernel__gamma=5)
    X[:] = 0
    assert_array_equal(compute_outputs(model, Z), expected)
    assert_array_equal(compute_outputs(pickle.loads(stored), Z), expected)
    assert not hasattr(clone(model), "intercept_")


def test_failed_fit_keeps_the_previous_model():
    X, y = make_classes()
    model = svm.SVC(kernel="linear").fit(X, y)
    expected = model.predict(X)
    with pytest.raises(svm.NotSeparableError):
        model.set_params(C=np.inf).fit([[0], [1], [2]], ["a", "b", "a"])
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({key: value}, f"'{key}' parameter")
        for key, value in [("C", 0), ("C", "1"), ("gamma", -1), ("tol", np.nan)]
    ]
    + [
        ({key: value}, f"'{key}' parameter")
        for key, value in [("kernel", "RBF"), ("degree", 2.5), ("n_jobs", 0)]
    ]
    + [({"backend": "simplex"}, "simplex"), ({"kernel": "precomputed"}, "square")]
    + [({"class_weight": {5: 1}}, "class_weight"), ({"class_weight": {0: -1}}, "class_weight")]
    + [({"kernel": lambda X, Z: np.eye(3)}, "shape")],
)
def test_error_names_the_invalid_parameter(parameters, message):
    with pytest.raises(ValueError, match=message):
        svm.SVC(**parameters).fit(*make_classes())


@pytest.mark.parametrize("convert", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_out_of_range_sparse_indices_are_rejected(convert, index):
    X, y = make_classes()
    model = svm.SVC().fit(X, y)
    invalid = convert(X)
    invalid.indices[3] = index
    for call in (lambda: model.fit(invalid, y), lambda: model.predict(invalid)):
        with pytest.raises(ValueError, match="indices"):
            call()
