"""Pickles of Hessians, including subclasses that users define."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import qpkit
from qpkit.runtime import pickling


class Identity(qpkit.Hessian):
    """A subclass without instance attributes."""

    size = 2

    def diagonal(self):
        return np.ones(self.size)

    def block(self, rows, columns):
        return (rows[:, None] == columns).astype(float)


class SlottedIdentity(Identity):
    __slots__ = ("size",)

    def __init__(self, size):
        self.size = size


@dataclass(frozen=True)
class FrozenIdentity(Identity):
    size: int


@pytest.mark.parametrize(
    "hessian",
    [Identity(), SlottedIdentity(3), FrozenIdentity(4), qpkit.LowRank(np.eye(2))],
    ids=lambda hessian: type(hessian).__name__,
)
def test_round_trip_restores_exactly_the_original_attributes(hessian):
    restored = pickle.loads(pickle.dumps(hessian))
    assert vars(restored).keys() == vars(hessian).keys()
    np.testing.assert_array_equal(restored.toarray(), np.eye(hessian.size))


def test_pickle_from_a_newer_release_is_rejected(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "FORMAT_VERSION", pickling.FORMAT_VERSION + 1)
        data = pickle.dumps(qpkit.LowRank(np.eye(2)))
    with pytest.raises(pickle.UnpicklingError, match="format version"):
        pickle.loads(data)
