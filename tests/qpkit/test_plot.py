"""Plots of QPs in two variables."""

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import qpkit
from tests.support.plots import find_artist, get_contour_points

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def ax():
    return Figure().subplots()


def test_plot_shows_feasible_region_optimum_and_optimal_contour(ax):
    qp = qpkit.QP(np.eye(2), [-2, -2], [[-1, -1]], [-2], lb=0, ub=1e12)
    assert qpkit.plot.problem(qp, ax=ax) is ax
    assert find_artist(ax, "optimum").get_xydata()[0] == pytest.approx([1, 1])
    assert set(map(tuple, find_artist(ax, "feasible").get_xy().round(6))) == {(0, 0), (2, 0), (0, 2)}
    assert np.hypot(*(get_contour_points(ax, qpkit.solve(qp).objective) - 2).T) == pytest.approx(
        2**0.5, abs=1e-3
    )
    assert all(-2 < low < 0 and 2 < high < 4 for low, high in (ax.get_xlim(), ax.get_ylim()))


def test_equality_gives_a_feasible_segment(ax):
    qpkit.plot.problem(qpkit.QP(None, [1, 2], C=[[1, 1]], d=[1], lb=0), limits=[[-1, 2], [-3, 4]], ax=ax)
    assert set(map(tuple, find_artist(ax, "feasible").get_xy().round(6))) == {(1, 0), (0, 1)}
    assert (ax.get_xlim(), ax.get_ylim()) == ((-1, 2), (-3, 4))


def test_infeasible_and_unbounded_problems_plot_on_a_new_figure():
    pyplot.switch_backend("agg")
    infeasible = qpkit.plot.problem(qpkit.QP(None, [0, 0], [[0, 0]], [1]))
    unbounded = qpkit.plot.problem(qpkit.QP(None, [0, -1], lb=0))
    pyplot.close("all")
    assert (infeasible.get_title(), len(infeasible.patches)) == ("infeasible", 0)
    assert (unbounded.get_title(), len(unbounded.patches)) == ("unbounded", 1)


def test_invalid_arguments_raise_value_error(ax):
    with pytest.raises(ValueError, match="two variables"):
        qpkit.plot.problem(qpkit.QP(np.eye(3), [0, 1, 1]), ax=ax)
    with pytest.raises(ValueError, match="limits"):
        qpkit.plot.problem(qpkit.QP(None, [0, 0]), limits=[0, 1], ax=ax)
