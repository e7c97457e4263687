"""The svm cases of `corners`, against scikit-learn. The scale multiplies the row count by default."""

import pickle

import numpy as np
import pandas as pd
import scipy.sparse as sp
from matplotlib.figure import Figure
from sklearn import datasets
from sklearn import svm as sklearn_svm
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV

import qpkit
import svm
from svm.cli import main as svm_main
from svm.kernels import RBF, Laplacian, Linear
from tests.benchmarks.corner_qps import run_command, sample_normal


def generate_classes(scale, class_count=2, features=20, rows=300):
    """Return overlapping Gaussian clusters, one for each class."""
    y = np.arange(rows * scale) % class_count
    return sample_normal(len(y), features) + 2 * sample_normal(class_count, features)[y] / features**0.5, y


def generate_five_classes(scale):
    return generate_classes(scale, 5)


def generate_regression(scale, features=10):
    X = sample_normal(300 * scale, features)
    return X, np.sin(X[:, 0]) + X[:, -1] + 0.2 * sample_normal(len(X))


def generate_unscaled(scale, rows=300):
    X, y = generate_classes(scale, rows=rows)
    return (X + 3) * np.geomspace(0.01, 100, 20), y


def generate_data_frame(scale):
    X, y = generate_classes(scale, 3)
    return pd.DataFrame(X).add_prefix("feature "), pd.Series(y).map("class {}".format)


def generate_documents(scale):
    rng = np.random.default_rng(0)
    X = sp.csr_matrix(sp.random_array((200 * scale, 50_000), density=0.001, rng=rng))
    return X, X @ sample_normal(50_000) > 0


def generate_gram_matrix(scale):
    X, y = generate_classes(scale)
    return rbf_kernel(X), y


def build_estimators(name, **options):
    """Return our estimator, and scikit-learn's if it exists."""
    return [getattr(library, name)(**options) for library in (svm, sklearn_svm) if hasattr(library, name)]


def bind_calls(function, estimators):
    our_model, peer_model = [*estimators, None][:2]
    return lambda: function(our_model), None if peer_model is None else lambda: function(peer_model)


def make_fit_case(name, generate=generate_classes, **options):
    def case(scale):
        X, y = generate(scale)
        return bind_calls(lambda model: model.fit(X, y), build_estimators(name, **options))

    return case


def make_method_case(name, method, generate=generate_five_classes, **options):
    """Return a case that calls `method` on a model fitted at scale 1."""

    def case(scale):
        X = generate(scale)[0]
        fitted = [model.fit(*generate(1)) for model in build_estimators(name, **options)]
        return bind_calls(lambda model: getattr(model, method)(X), fitted)

    return case


def make_model_case(function, name="SVC", generate=generate_five_classes, peer=None):
    def case(scale):
        X, y = generate(scale)
        our_model = getattr(svm, name)().fit(X, y)
        peer_model = peer and getattr(sklearn_svm, name)().fit(X, y)
        return lambda: function(our_model, X, y), peer and (lambda: peer(peer_model, X, y))

    return case


def make_search_case(name, generate):
    def case(scale):
        X, y = generate(scale)
        Cs, gammas = [0.1, 1, 10], [0.01, 0.1]
        X, y = X[::3], y[::3]
        grid = GridSearchCV(getattr(sklearn_svm, name)(), {"C": Cs, "gamma": gammas}, cv=3)
        return bind_calls(
            lambda search: search.fit(X, y), [getattr(svm, f"{name}CV")(Cs=Cs, gammas=gammas, cv=3), grid]
        )

    return case


def make_data_case(our_call, peer_call=None, generate=generate_classes):
    def case(scale):
        X, y = generate(scale)
        return lambda: our_call(X, y), peer_call and (lambda: peer_call(X, y))

    return case


def make_file_case(our_call, peer_call=None):
    def case(scale):
        X, y = generate_classes(scale, 3)
        datasets.dump_svmlight_file(X, y, "data.txt", zero_based=False)
        svm.io.write_model(svm.SVC().fit(X, y), "model.txt")
        return our_call, peer_call

    return case


def make_formulation_case(name, generate=generate_classes, **options):
    def solve(X, y):
        formulation = getattr(svm.problems, name)(X, y, **options)
        return formulation.recover(qpkit.solve(formulation.qp))

    return make_data_case(solve, generate=generate)


def predict_after_pickling(model, X, y):
    return pickle.loads(pickle.dumps(model)).predict(X[:1])


def bind_plot(name):
    return lambda model, X, y: getattr(svm.plot, name)(model, X, y, ax=Figure().subplots())


CASES = {
    "SVC.fit, unscaled": make_fit_case("SVC", generate_unscaled, C=100),
    "SVC.fit, unscaled, linear": make_fit_case(
        "SVC", lambda scale: generate_unscaled(scale, 15), kernel="linear"
    ),
    "SVC.fit, unscaled, poly": make_fit_case("SVC", generate_unscaled, kernel="poly"),
    "SVC.fit, sigmoid": make_fit_case("SVC", kernel="sigmoid"),
    "SVC.fit, 10x the classes too": make_fit_case("SVC", lambda scale: generate_classes(scale, 15 * scale)),
    "SVC.fit, linear, 10x the classes too": make_fit_case(
        "SVC", lambda scale: generate_classes(scale, 10 * scale), kernel="linear"
    ),
    "SVC.fit, 10x the features": make_fit_case(
        "SVC", lambda scale: generate_classes(1, features=2000 * scale, rows=100)
    ),
    "SVC.fit, DataFrame": make_fit_case("SVC", generate_data_frame),
    "SVC.fit, documents": make_fit_case("SVC", generate_documents),
    "SVC.fit, precomputed": make_fit_case("SVC", generate_gram_matrix, kernel="precomputed"),
    "SVC.fit, callable": make_fit_case("SVC", kernel=rbf_kernel),
    "SVC.fit, probability": make_fit_case("SVC", generate_five_classes, probability=True),
    "NuSVC.fit": make_fit_case("NuSVC", generate_five_classes),
    "NuSVC.fit, linear": make_fit_case("NuSVC", kernel="linear"),
    "SVR.fit": make_fit_case("SVR", generate_regression),
    "SVR.fit, one feature": make_fit_case("SVR", lambda scale: generate_regression(scale, 1), C=100),
    "NuSVR.fit": make_fit_case("NuSVR", generate_regression),
    "NuSVR.fit, linear": make_fit_case("NuSVR", generate_regression, kernel="linear"),
    "OneClassSVM.fit": make_fit_case("OneClassSVM", nu=0.05),
    "LinearSVC.fit": make_fit_case("LinearSVC"),
    "LinearSVC.fit, 10x the classes too": make_fit_case(
        "LinearSVC", lambda scale: generate_classes(scale, 10 * scale)
    ),
    "LinearSVC.fit, 10x the features": make_fit_case(
        "LinearSVC", lambda scale: generate_classes(1, features=2000 * scale, rows=100)
    ),
    "LinearSVC.fit, documents": make_fit_case("LinearSVC", generate_documents),
    "LinearSVC.fit, l1": make_fit_case("LinearSVC", penalty="l1"),
    "LinearSVC.fit, l1, wide, C=100": make_fit_case(
        "LinearSVC", lambda scale: generate_classes(1, features=300 * scale, rows=100), penalty="l1", C=100
    ),
    "LinearSVR.fit": make_fit_case("LinearSVR", generate_regression),
    "KernelLogistic.fit": make_fit_case("KernelLogistic"),
    "KernelDiscriminant.fit": make_fit_case("KernelDiscriminant", generate_five_classes),
    "KernelDiscriminant.fit, 25 classes, C=100": make_fit_case(
        "KernelDiscriminant", lambda scale: generate_classes(scale, 25), C=100
    ),
    "SVCCV.fit": make_search_case("SVC", generate_classes),
    "SVRCV.fit": make_search_case("SVR", generate_regression),
    "SVC.predict": make_method_case("SVC", "predict"),
    "SVC.predict, DataFrame": make_method_case("SVC", "predict", generate_data_frame),
    "SVC.predict, documents": make_method_case("SVC", "predict", generate_documents),
    "SVC.predict, 60 classes": make_method_case("SVC", "predict", lambda scale: generate_classes(scale, 60)),
    "SVC.decision_function": make_method_case("SVC", "decision_function"),
    "SVC.predict_proba": make_method_case("SVC", "predict_proba", probability=True),
    "SVR.predict": make_method_case("SVR", "predict", generate_regression),
    "OneClassSVM.score_samples": make_method_case("OneClassSVM", "score_samples"),
    "LinearSVC.predict": make_method_case("LinearSVC", "predict"),
    "LinearSVR.predict": make_method_case("LinearSVR", "predict", generate_regression),
    "KernelLogistic.predict_log_proba": make_method_case("KernelLogistic", "predict_log_proba"),
    "KernelDiscriminant.transform": make_method_case("KernelDiscriminant", "transform"),
    "SVC, pickled and used once": make_model_case(predict_after_pickling, peer=predict_after_pickling),
    "l1_min_c": make_data_case(svm.l1_min_c, sklearn_svm.l1_min_c),
    "kernels.RBF": make_data_case(lambda X, _: RBF(0.05)(X), lambda X, _: rbf_kernel(X)),
    "kernels.Laplacian": make_data_case(lambda X, _: Laplacian(0.05)(X), lambda X, _: laplacian_kernel(X)),
    "kernels, mercer of a sum": make_data_case(lambda X, _: (RBF() + 2 * Linear()).mercer(X)),
    "problems.soft_margin, primal": make_formulation_case("soft_margin", C=1, form="primal"),
    "problems.hard_margin, RBF": make_formulation_case("hard_margin", kernel=RBF(0.05)),
    "problems.regression, RBF": make_formulation_case(
        "regression", generate_regression, C=1, epsilon=0.1, kernel=RBF(0.1)
    ),
    "io.read_data": make_file_case(
        lambda: svm.io.read_data("data.txt"), lambda: datasets.load_svmlight_file("data.txt")
    ),
    "io.read_model": make_file_case(lambda: svm.io.read_model("model.txt")),
    "io.write_model": make_model_case(lambda model, X, y: svm.io.write_model(model, "written.txt")),
    "plot.boundary": make_model_case(
        bind_plot("boundary"), generate=lambda scale: generate_classes(scale, features=2)
    ),
    "plot.tube": make_model_case(bind_plot("tube"), "SVR", lambda scale: generate_regression(scale, 1)),
    "svm train": make_file_case(lambda: run_command(svm_main, "train data.txt written.txt")),
    "svm train -v": make_file_case(lambda: run_command(svm_main, "train -v 5 data.txt")),
    "svm predict": make_file_case(lambda: run_command(svm_main, "predict data.txt model.txt written.txt")),
}
