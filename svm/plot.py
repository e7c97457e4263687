"""Plots of fitted models. Requires matplotlib."""

from __future__ import annotations  # keeps `inspect.signature` working without importing matplotlib

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from qpkit.linalg.types import Floats, as_array
from qpkit.plot import get_axes
from svm.kernels.validation import MatrixLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["boundary", "tube"]

_GRID_SIZE = 200  # points per axis; enough for smooth contours at usual figure sizes
_BORDER_FRACTION = 0.08  # of the data's range; keeps the markers inside the Axes
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#999999")


def boundary(
    model: BaseEstimator, X: MatrixLike, y: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the decision regions and support vectors of a classifier or one-class model of two features.

    The plot of a binary classifier also shows the margins.

    Parameters
    ----------
    model : estimator or Pipeline
        The fitted model.
    X : {array-like, sparse matrix} of shape (n_samples, 2)
        The training data. The column names of a DataFrame label the axes.
    y : array-like of shape (n_samples,), optional
        The labels that colour the points. The default is ``model.predict(X)``.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes of the plot.

    Raises
    ------
    ValueError
        If `model` is a regressor or is not fitted, or if `X` or `y` has the wrong shape.

    Examples
    --------
    >>> import svm
    >>> from matplotlib.figure import Figure
    >>> X, y = [[0, 0], [0, 1], [2, 0], [2, 1]], [0, 0, 1, 1]
    >>> ax = svm.plot.boundary(svm.SVC().fit(X, y), X, y, ax=Figure().subplots())
    """
    if is_regressor(model):
        raise ValueError("boundary plots classifiers and one-class models; use tube for regressors")
    points = _validate_training_data(model, X, feature_count=2)
    labels = model.predict(X) if y is None else _validate_targets(y, len(points))
    classes = np.asarray(getattr(model, "classes_", [-1, 1]))
    x_grid, y_grid = np.meshgrid(_build_axis_grid(points[:, 0]), _build_axis_grid(points[:, 1]))
    grid_points = _copy_column_names(X, np.column_stack([x_grid.ravel(), y_grid.ravel()]))
    colours = [_COLOURS[k % len(_COLOURS)] for k in range(len(classes))]
    ax = get_axes(ax)
    if len(classes) == 2:
        scores = model.decision_function(grid_points).reshape(x_grid.shape)
        _draw_binary_regions(ax, x_grid, y_grid, scores, colours, has_margins=hasattr(model, "classes_"))
    else:
        predicted = model.predict(grid_points).reshape(x_grid.shape)
        for label, colour in zip(classes, colours):
            ax.contourf(x_grid, y_grid, predicted == label, [0.5, 1.5], colors=[colour], alpha=0.15)
            ax.contour(x_grid, y_grid, predicted == label, [0.5], colors="black", linewidths=1)
    for label, colour in zip(classes, colours):
        class_points = points[labels == label]
        ax.scatter(class_points[:, 0], class_points[:, 1], s=18, color=colour, label=str(label), zorder=3)
    _draw_support_vectors(ax, model, points)
    _add_labels(ax, getattr(X, "columns", ()))
    return ax


def tube(model: BaseEstimator, X: MatrixLike, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the prediction, the epsilon-insensitive tube and the support vectors of a one-feature regressor.

    Parameters
    ----------
    model : estimator or Pipeline
        The fitted model.
    X : {array-like, sparse matrix} of shape (n_samples, 1)
        The training data. The column name of a DataFrame labels the horizontal axis.
    y : array-like of shape (n_samples,)
        The training targets. The name of a Series labels the vertical axis.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes of the plot.

    Raises
    ------
    ValueError
        If `model` is not a fitted regressor, or if `X` or `y` has the wrong shape.

    Examples
    --------
    >>> import svm
    >>> from matplotlib.figure import Figure
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 4, 9]
    >>> ax = svm.plot.tube(svm.SVR(epsilon=0.5).fit(X, y), X, y, ax=Figure().subplots())
    """
    if not is_regressor(model):
        raise ValueError("tube plots regressors; use boundary for classifiers and one-class models")
    points = _validate_training_data(model, X, feature_count=1)
    targets = _validate_targets(y, len(points))
    x_grid = _build_axis_grid(points[:, 0])
    predicted = model.predict(_copy_column_names(X, x_grid[:, None]))
    estimator = _get_final_estimator(model)
    epsilon = getattr(estimator, "epsilon", None)
    if hasattr(estimator, "nu"):  # nu-SVR fits epsilon: it is the smallest residual of a support vector
        epsilon = min(np.abs(model.predict(X) - targets)[estimator.support_], default=None)
    ax = get_axes(ax)
    ax.scatter(points[:, 0], targets, s=18, color=_COLOURS[0], zorder=3)
    ax.plot(x_grid, predicted, color="black", label="prediction")
    if epsilon is not None:
        lower, upper = predicted - epsilon, predicted + epsilon
        ax.fill_between(x_grid, lower, upper, color=_COLOURS[1], alpha=0.3, label=f"tube, ±{epsilon:.3g}")
    _draw_support_vectors(ax, model, np.column_stack([points, targets]))
    _add_labels(ax, [*getattr(X, "columns", [None]), getattr(y, "name", None)])
    return ax


def _draw_binary_regions(
    ax: Axes, x_grid: Floats, y_grid: Floats, scores: Floats, colours: Sequence[str], has_margins: bool
) -> None:
    score_bound = np.abs(scores).max() + 1
    ax.contourf(x_grid, y_grid, scores, [-score_bound, 0, score_bound], colors=colours, alpha=0.15)
    contours = [("boundary", [0], "solid", 1.5)]
    if has_margins:
        contours.append(("margins", [-1, 1], "dashed", 1.0))
    for label, levels, style, width in contours:
        ax.contour(x_grid, y_grid, scores, levels, colors="black", linewidths=width, linestyles=style)
        ax.plot([], [], color="black", label=label, linewidth=width, linestyle=style)  # the legend entry


def _draw_support_vectors(ax: Axes, model: BaseEstimator, points: Floats) -> None:
    if (support := getattr(_get_final_estimator(model), "support_", None)) is not None:
        x, y = points[support].T
        ax.scatter(
            x,
            y,
            s=70,
            facecolors="none",
            edgecolors="black",
            linewidths=0.8,
            label="support vectors",
            zorder=4,
        )


def _add_labels(ax: Axes, axis_names: Iterable[Any]) -> None:
    ax.set(**dict(zip(("xlabel", "ylabel"), axis_names)))
    ax.legend(fontsize="small")


def _get_final_estimator(model: BaseEstimator) -> BaseEstimator:
    return model[-1] if isinstance(model, Pipeline) else model


def _validate_training_data(model: BaseEstimator, X: MatrixLike, feature_count: int) -> Floats:
    check_is_fitted(model)
    points = check_array(X, accept_sparse=True, dtype=np.float64)
    if points.shape[1] != feature_count:
        raise ValueError(f"this plot requires X with {feature_count} column(s), not {points.shape[1]}")
    row_count = getattr(_get_final_estimator(model), "shape_fit_", points.shape)[0]
    if points.shape[0] != row_count:
        raise ValueError(f"X must be the training data, which had {row_count} rows, not {points.shape[0]}")
    return as_array(points)


def _validate_targets(y: ArrayLike, row_count: int) -> NDArray[Any]:
    if len(targets := column_or_1d(y)) != row_count:
        raise ValueError(f"y must have one entry for each of the {row_count} rows of X, not {len(targets)}")
    return targets


def _build_axis_grid(values: Floats) -> Floats:
    border = _BORDER_FRACTION * np.ptp(values) or 1.0
    return np.linspace(values.min() - border, values.max() + border, _GRID_SIZE)


def _copy_column_names(X: Any, points: Floats) -> MatrixLike:
    """Return `points` as a DataFrame if `X` is one, because the fitted model expects its column names."""
    return type(X)(dict(zip(X.columns, points.T))) if hasattr(X, "columns") else points
