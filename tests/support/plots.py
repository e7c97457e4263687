"""Inspection of matplotlib Axes."""

import numpy as np
from matplotlib.contour import ContourSet


def find_artist(ax, label_prefix):
    return next(artist for artist in ax.get_children() if str(artist.get_label()).startswith(label_prefix))


def get_contour_points(ax, level):
    """Return the vertices of all contour lines at `level`."""
    return np.vstack(
        [
            path.vertices
            for collection in ax.collections
            if isinstance(collection, ContourSet) and not collection.filled
            for path_level, path in zip(collection.levels, collection.get_paths())
            if path_level == level
        ]
    )
