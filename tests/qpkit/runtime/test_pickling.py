"""The format version in pickled state."""

import pickle

import pytest

from qpkit.runtime.pickling import FORMAT_VERSION, add_format_version, pop_format_version


def test_version_is_added_to_a_copy_and_removed_in_place():
    state = {"n": 3}
    versioned = add_format_version(state)
    assert state == {"n": 3}
    assert versioned == {"n": 3, "format_version": FORMAT_VERSION}
    assert pop_format_version(versioned) == FORMAT_VERSION
    assert versioned == state


def test_state_without_a_version_has_version_1():
    assert pop_format_version({"n": 3}) == 1


def test_newer_version_is_rejected():
    with pytest.raises(pickle.UnpicklingError, match=f"format version {FORMAT_VERSION + 1}"):
        pop_format_version({"format_version": FORMAT_VERSION + 1})
