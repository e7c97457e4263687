"""A plot of a QP in two variables. Requires matplotlib."""

from __future__ import annotations  # keeps `inspect.signature` working without importing matplotlib

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from qpkit.driver.pipeline import solve
from qpkit.linalg.types import Floats
from qpkit.problem import QP
from qpkit.solution import Solution
from qpkit.validation.arrays import to_float_array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["get_axes", "problem"]

_GRID_SIZE = 200  # points per axis; enough for smooth contours at usual figure sizes
_CONTOUR_COUNT = 10
_REGION_COLOUR = "#009E73"
_OPTIMUM_COLOUR = "#D55E00"

_CLIPPING_RTOL = 1e-9  # relaxes the constraints, so that rounding cannot remove a feasible segment or point
_COINCIDENCE_RTOL = 1e-6  # closer points count as one when the axis limits are chosen
_MAX_RELATIVE_DISTANCE = 1e3  # a more distant constraint, such as a bound of 1e12, does not set the limits
_SEARCH_RADIUS_FACTOR = 10  # the limits include points up to this multiple of the nearest one's distance
_RADIUS_PER_SPAN = 0.75  # leaves a border of a quarter of the span on each side


def get_axes(ax: Axes | None = None) -> Axes:
    """Return `ax`, or the Axes of a new figure.

    Parameters
    ----------
    ax : matplotlib.axes.Axes, optional
        Existing Axes.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes to draw on.

    Raises
    ------
    ModuleNotFoundError
        If a new figure is required and matplotlib is not installed.
    """
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        message = "plotting requires matplotlib: pip install matplotlib"
        raise ModuleNotFoundError(message, name=error.name) from error
    return pyplot.subplots(layout="constrained")[1]


def problem(
    qp: QP, solution: Solution | None = None, *, limits: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the objective's contours, the feasible region and the optimum of a QP in two variables.

    Parameters
    ----------
    qp : QP
        The problem.
    solution : Solution, optional
        The solution of `qp`. By default, the problem is solved.
    limits : array-like of shape (2, 2), optional
        The axis limits, ``((left, right), (bottom, top))``. By default, they include the optimum, the
        unconstrained minimum and the nearby vertices.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes of the plot.

    Raises
    ------
    ValueError
        If `qp` does not have two variables, or `limits` is invalid.

    Examples
    --------
    >>> import qpkit
    >>> from matplotlib.figure import Figure
    >>> qp = qpkit.QP([[2, 1], [1, 3]], [-3, -5], A=[[1, 2]], b=[5])
    >>> qpkit.plot.problem(qp, ax=Figure().subplots()).get_title()
    'optimal, objective -4'
    """
    if qp.n != 2:
        raise ValueError(f"qp must have two variables to be plotted, but has {qp.n}")
    solution = solve(qp) if solution is None else solution
    G = qp.hessian.toarray()
    normals, offsets = _build_half_planes(qp)
    box = (
        _choose_limits(G, qp.g, normals, offsets, solution.x) if limits is None else _validate_limits(limits)
    )
    ax = get_axes(ax)
    _draw_contours(ax, qp, G, box, solution)
    _draw_constraints(ax, normals, offsets, box)
    title = str(solution.status)
    if solution.x is not None:
        title += f", objective {solution.objective:.6g}"
        label = "optimum" if solution.status == "optimal" else "best point"
        ax.plot(
            *solution.x, "*", color=_OPTIMUM_COLOUR, markersize=16, markeredgecolor="w", label=label, zorder=4
        )
    names = (qp.names and qp.names.variables) or ("$x_0$", "$x_1$")
    ax.set(xlim=box[0], ylim=box[1], xlabel=names[0], ylabel=names[1], title=title)
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax


def _validate_limits(limits: ArrayLike) -> Floats:
    box = to_float_array("limits", limits)
    if box.shape != (2, 2) or not (np.isfinite(box).all() and (box[:, 0] < box[:, 1]).all()):
        raise ValueError(
            f"limits must be ((left, right), (bottom, top)), finite and increasing, not {box.tolist()}"
        )
    return box


def _build_half_planes(qp: QP) -> tuple[Floats, Floats]:
    """Return every finite constraint as normal'x >= offset, where each normal has length one or zero."""
    A, C = to_float_array("A", qp.A), to_float_array("C", qp.C)
    normals = np.vstack([A, -A, C, -C, np.eye(2), -np.eye(2)])
    offsets = np.concatenate([qp.b, -qp.b_upper, qp.d, -qp.d, qp.lb, -qp.ub])
    lengths = np.hypot(*normals.T)
    lengths[lengths == 0] = 1
    is_finite = np.isfinite(offsets)
    return (normals / lengths[:, None])[is_finite], (offsets / lengths)[is_finite]


def _compute_feasible_polygon(normals: Floats, offsets: Floats, limits: Floats) -> Floats:
    """Return the vertices of the feasible region within `limits`, by Sutherland-Hodgman clipping."""
    vertices = np.column_stack([limits[0, [0, 1, 1, 0]], limits[1, [0, 0, 1, 1]]])
    for normal, offset in zip(normals, offsets - _CLIPPING_RTOL * np.ptp(limits, axis=1).max()):
        slack = vertices @ normal - offset
        clipped = []
        for i, vertex in enumerate(vertices):
            if (slack[i - 1] < 0) != (slack[i] < 0):
                clipped.append(vertex + (vertices[i - 1] - vertex) * slack[i] / (slack[i] - slack[i - 1]))
            if slack[i] >= 0:
                clipped.append(vertex)
        vertices = np.reshape(clipped, (-1, 2))
    return vertices


def _choose_limits(G: Floats, g: Floats, normals: Floats, offsets: Floats, x: Floats | None) -> Floats:
    """Return a square around `x`, the unconstrained minimum, and the nearby vertices and constraints."""
    unconstrained_minimum = np.linalg.lstsq(G, -g)[0]
    centre = unconstrained_minimum if x is None else x
    projections = centre + normals * (offsets - normals @ centre)[:, None]
    candidates = np.vstack([unconstrained_minimum, projections])
    distances = np.hypot(*(candidates - centre).T)
    centre_norm = np.abs(centre).max()
    nearest_distance = distances[distances > _COINCIDENCE_RTOL * centre_norm].min(initial=np.inf)
    search_radius = max(centre_norm, 1.0)
    if nearest_distance < _MAX_RELATIVE_DISTANCE * search_radius:
        search_radius = _SEARCH_RADIUS_FACTOR * max(nearest_distance, centre_norm)
    search_limits = centre[:, None] + [-2 * search_radius, 2 * search_radius]
    points = np.vstack([centre, candidates, _compute_feasible_polygon(normals, offsets, search_limits)])
    points = points[np.abs(points - centre).max(axis=1) <= search_radius]
    span = np.ptp(points, axis=0).max()
    radius = _RADIUS_PER_SPAN * span if span > _COINCIDENCE_RTOL * search_radius else search_radius
    return (points.min(axis=0) + points.max(axis=0))[:, None] / 2 + [-radius, radius]


def _draw_contours(ax: Axes, qp: QP, G: Floats, limits: Floats, solution: Solution) -> None:
    x_grid, y_grid = np.meshgrid(*np.linspace(limits[:, 0], limits[:, 1], _GRID_SIZE).T)
    points = np.stack([x_grid, y_grid], axis=-1)
    values = ((points @ G / 2 + qp.g) * points).sum(axis=-1) + qp.constant
    if not np.ptp(values):
        return
    degree = 2 if G.any() else 1
    fractions = np.linspace(0, 1, _CONTOUR_COUNT + 2)[1:-1] ** degree  # spaces the contours evenly in x
    levels = np.unique(values.min() + np.ptp(values) * fractions)
    ax.contour(x_grid, y_grid, values, levels, colors="0.7", linewidths=0.8, linestyles="solid")
    if values.min() < solution.objective < values.max():
        ax.contour(x_grid, y_grid, values, [solution.objective], colors=_OPTIMUM_COLOUR, linestyles="solid")


def _draw_constraints(ax: Axes, normals: Floats, offsets: Floats, limits: Floats) -> None:
    centre = limits.mean(axis=1)
    diagonal = np.hypot(*np.ptp(limits, axis=1))
    for normal, distance in zip(normals, offsets - normals @ centre):
        if normal.any() and abs(distance) < diagonal:
            tangent = diagonal * np.array([-normal[1], normal[0]])
            endpoints = centre + distance * normal + np.outer([-1, 1], tangent)
            ax.plot(*endpoints.T, color="0.25", linewidth=0.8, linestyle="dashed")
    padded_limits = limits + np.array([-diagonal, diagonal])  # hides the edges that clipping adds
    if len(vertices := _compute_feasible_polygon(normals, offsets, padded_limits)):
        ax.fill(
            *vertices.T,
            facecolor=(_REGION_COLOUR, 0.2),
            edgecolor=_REGION_COLOUR,
            linewidth=2.5,
            label="feasible",
            zorder=3,
        )
