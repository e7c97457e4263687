"""Plots of fitted models."""

import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import image
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import svm
from tests.support.paths import ROOT
from tests.support.plots import find_artist, get_contour_points

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def ax():
    return Figure().subplots()


def test_boundary_margins_and_support_vectors_match_the_model(ax):
    X, y = np.array([[-3, 0], [-1, 1], [1, 1], [4, 2]]), ["no", "no", "yes", "yes"]
    assert svm.plot.boundary(svm.SVC(kernel="linear", C=100, tol=1e-8).fit(X, y), X, y, ax=ax) is ax
    for level in (-1, 0, 1):
        assert get_contour_points(ax, level)[:, 0] == pytest.approx(level, abs=1e-5)
    assert find_artist(ax, "support").get_offsets().tolist() == [[-1, 1], [1, 1]]
    assert find_artist(ax, "yes").get_offsets().tolist() == [[1, 1], [4, 2]]


def test_multiclass_pipeline_on_a_data_frame(ax):
    X, y = pd.DataFrame({"length": [0, 10, 20], "width": [0, 1, 0]}), [0, 1, 2]
    svm.plot.boundary(make_pipeline(StandardScaler(), svm.SVC()).fit(X, y), X, y, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("length", "width")
    assert find_artist(ax, "support").get_offsets().tolist() == X.to_numpy().tolist()


def test_one_class_model_has_no_margins(ax):
    X = np.random.default_rng(0).normal(size=(40, 2))
    svm.plot.boundary(model := svm.OneClassSVM(nu=0.2).fit(X), X, ax=ax)
    assert model.decision_function(get_contour_points(ax, 0)) == pytest.approx(0, abs=1e-2)
    assert "margins" not in ax.get_legend_handles_labels()[1]


@pytest.mark.parametrize(("name", "options"), [("SVR", {"epsilon": 1}), ("NuSVR", {"nu": 0.01})])
def test_tube_has_the_width_of_the_model(ax, name, options):
    X, y = [[0], [0], [1], [2], [2]], [-1, 1, 1, 1, 3]
    model = getattr(svm, name)(kernel="linear", C=1000, tol=1e-8, **options).fit(X, y)
    assert svm.plot.tube(model, X, y, ax=ax) is ax
    edge = find_artist(ax, "tube").get_paths()[0].vertices
    assert np.abs(edge[:, 1] - edge[:, 0]) == pytest.approx(1, abs=1e-5)


def test_invalid_arguments_raise_value_error(ax):
    X, y = np.eye(3), [0, 1, 1]
    model = svm.SVC().fit(X[:, :2], y)
    for draw_plot, message in [
        (lambda: svm.plot.boundary(svm.SVC().fit(X, y), X, y, ax=ax), "2 column"),
        (lambda: svm.plot.boundary(model, X[:2, :2], y[:2], ax=ax), "training data"),
        (lambda: svm.plot.boundary(model, X[:, :2], y[:2], ax=ax), "y must have"),
        (lambda: svm.plot.tube(model, X[:, :1], y, ax=ax), "regressors"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw_plot()


def test_example_script_draws_the_readme_figure(tmp_path, monkeypatch):
    docs = ROOT / "docs"
    monkeypatch.setattr(sys, "argv", ["pictures.py", str(tmp_path / "svm.png")])
    runpy.run_path(str(docs / "examples" / "pictures.py"))
    assert image.imread(tmp_path / "svm.png").shape[:2] == image.imread(docs / "images" / "svm.png").shape[:2]
