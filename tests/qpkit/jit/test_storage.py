"""Shipped entries, and the removal of stale ones."""

import os
import time

import pytest
from numba import config

from qpkit.jit import storage
from qpkit.jit.target import TARGET


def format_name(index):
    return f"function-{index:024x}.nbc"


def write_old_file(path, age_days):
    path.parent.mkdir(parents=True, exist_ok=True)
    storage.write_entry(path, bytes(1000))
    os.utime(path, (time.time() - 86400 * age_days,) * 2)


@pytest.fixture(autouse=True)
def _isolate_directories(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setattr(storage, "SHIPPED_DIRECTORY", tmp_path / "shipped")


def test_a_damaged_shipped_entry_is_replaced_in_the_cache(tmp_path):
    name = format_name(0)
    write_old_file(shipped := tmp_path / "shipped" / TARGET.name / name, 100)
    assert storage.find_entry(name, tmp_path) == bytes(1000)
    assert not (tmp_path / "__pycache__").exists()
    shipped.write_bytes(shipped.read_bytes()[:500])
    assert storage.find_entry(name, tmp_path) is None
    storage.store_entry(name, tmp_path, b"new")
    assert storage.find_entry(name, tmp_path) == b"new"


@pytest.mark.parametrize(("is_configured", "expected"), [(False, [0, 1, 2]), (True, [0, 1, 2, 3])])
def test_stale_entries_are_removed(tmp_path, monkeypatch, is_configured, expected):
    directory = tmp_path / "__pycache__"
    monkeypatch.setattr(config, "CACHE_DIR", str(directory) if is_configured else "")
    monkeypatch.setattr(storage, "_MAX_DIRECTORY_BYTES", 2500)
    for index, age_days in {1: 40, 2: 2, 3: 3, 4: 31}.items():
        write_old_file(directory / format_name(index), age_days)
    write_old_file(foreign := directory / "module.function-12.py314.1.nbc", 100)
    assert storage.find_entry(format_name(1), tmp_path)  # use makes an entry recent
    storage.store_entry(format_name(0), tmp_path, b"new")
    assert set(directory.iterdir()) == {foreign, *(directory / format_name(index) for index in expected)}


def test_an_entry_under_another_name_is_rejected(tmp_path):
    storage.write_entry(path := tmp_path / format_name(0), b"code")
    assert storage.read_entry(path) == b"code"
    assert storage.read_entry(path.rename(tmp_path / format_name(1))) is None
