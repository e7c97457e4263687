"""Checks that the pandas labels of a problem's arguments agree. Data is always matched by position."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_MAX_LISTED_LABELS = 5
_UNLABELLED_TYPES = {np.ndarray, type(None), float, int, list}  # a shortcut for the common arguments

AXES_BY_ARGUMENT = {
    "G": ("variables", "variables"),
    "g": ("variables",),
    "A": ("inequalities", "variables"),
    "b": ("inequalities",),
    "b_upper": ("inequalities",),
    "C": ("equalities", "variables"),
    "d": ("equalities",),
    "lb": ("variables",),
    "ub": ("variables",),
}
"""For each array argument of `QP`, the field of `Names` that labels each of its axes."""


class Axis(NamedTuple):
    """The labels of one axis of an argument, and the description of that axis in error messages."""

    source: str
    labels: tuple[str, ...]

    @property
    def is_positional(self) -> bool:
        """Whether the labels are pandas' default: 0, 1, 2 and so on."""
        return all(label == str(index) for index, label in enumerate(self.labels))


def has_labels(*values: Any) -> bool:
    """Return whether any of `values` is a pandas object or a labelled `LowRank`, without importing pandas."""
    pandas = sys.modules.get("pandas")
    labelled_types = (pandas.Series, pandas.DataFrame) if pandas else ()
    for value in values:
        if type(value) not in _UNLABELLED_TYPES and (
            isinstance(value, labelled_types) or getattr(value, "variable_labels", None)
        ):
            return True
    return False


def _read_axes(name: str, value: Any, dimensions: Sequence[str]) -> Iterator[tuple[str, Axis]]:
    if not hasattr(value, "axes"):
        yield dimensions[0], Axis(name, value.variable_labels)
        return
    sources = [f"{name}.index", f"{name}.columns"]
    axes = [Axis(source, tuple(map(str, index.tolist()))) for source, index in zip(sources, value.axes)]
    if len(axes) > len(dimensions):  # a vector, as one column or one row
        axes = [max(axes, key=lambda axis: len(axis.labels))]
    yield from zip(dimensions[-len(axes) :], axes)  # a Series in place of a matrix is one row


def collect_axes(
    arguments: Mapping[str, Any], dimensions: Mapping[str, Sequence[str]]
) -> dict[str, list[Axis]]:
    """Group the labelled axes of `arguments` by dimension. `dimensions` lists those of each argument."""
    axes: dict[str, list[Axis]] = {}
    for name, value in arguments.items():
        if name in dimensions and has_labels(value):
            for dimension, axis in _read_axes(name, value, dimensions[name]):
                axes.setdefault(dimension, []).append(axis)
    return axes


def _require_aligned(first: Axis, second: Axis) -> None:
    if len(first.labels) != len(second.labels):  # reported as a wrong shape
        return
    is_permutation = sorted(first.labels) == sorted(second.labels)
    if not is_permutation and (
        first.is_positional or second.is_positional or set(first.labels).isdisjoint(second.labels)
    ):
        return
    mismatches = [pair for pair in zip(first.labels, second.labels) if pair[0] != pair[1]]
    first_labels, second_labels = map(list, zip(*mismatches[:_MAX_LISTED_LABELS]))
    cause = "the same labels in a different order" if is_permutation else "different labels"
    raise ValueError(
        f"{first.source} and {second.source} have {cause}: {second.source} has {second_labels} where "
        f"{first.source} has {first_labels}. Align them with reindex, or match by position with to_numpy()"
    )


def merge_labels(axes: Iterable[Axis]) -> tuple[str, ...]:
    """Return the first labels of `axes` that are not positional. Raise ValueError if two axes conflict.

    Axes conflict if they differ but have a label in common. Positional labels conflict only with a
    permutation of themselves.
    """
    distinct_axes: list[Axis] = []
    for axis in axes:
        if all(axis.labels != other.labels for other in distinct_axes):
            for other in distinct_axes:
                _require_aligned(other, axis)
            distinct_axes.append(axis)
    return next((axis.labels for axis in distinct_axes if not axis.is_positional), ())
