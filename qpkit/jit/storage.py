"""The files of the cache of compiled code: their directories, their format and their removal."""

import contextlib
import functools
import hashlib
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from numba import config
from numba.misc.appdirs import user_cache_dir

from qpkit.jit.target import SHIPPED_DIRECTORY, TARGET

KEY_LENGTH = 24  # hexadecimal digits: 96 bits exclude collisions, and paths stay short enough for Windows

# Entries and their temporary files. NUMBA_CACHE_DIR can hold the files of other programs too.
_ENTRY_PATTERN = f"*-{'[0-9a-f]' * KEY_LENGTH}.*nbc"
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_SECONDS_PER_DAY = 86400
_MAX_UNUSED_DAYS = 30
_MAX_DIRECTORY_BYTES = 100 * 2**20  # several complete sets of entries


@functools.cache
def _list_cache_directories(configured_directory: str, source_directory: Path) -> list[Path]:
    """Return the directories to search, in order of preference, ending at the first writable one."""
    candidates = [source_directory / "__pycache__", Path(user_cache_dir("numba", appauthor=False), "qpkit")]
    if configured_directory:
        candidates.insert(0, Path(configured_directory))
    for index, directory in enumerate(candidates):
        with contextlib.suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return candidates[: index + 1]
    return candidates


def _iterate_directories(source_directory: Path) -> Iterator[Path]:
    yield SHIPPED_DIRECTORY / TARGET.name  # first, so that a complete installation writes nothing
    yield from _list_cache_directories(config.CACHE_DIR, source_directory)


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    """The checksum covers the name, so that a copy of a different entry fails it."""
    return hashlib.sha256(path.name.encode() + payload).digest()


def read_entry(path: Path) -> bytes | None:
    """Return the payload at `path`, or None if the file is missing or fails its checksum."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    payload = content[_CHECKSUM_SIZE:]
    return payload if _compute_checksum(path, payload) == content[:_CHECKSUM_SIZE] else None


def write_entry(path: Path, payload: bytes) -> None:
    """Write atomically, so that a concurrent reader never sees a partial entry."""
    temporary_path = path.with_suffix(f".{uuid.uuid4().hex[:8]}.nbc")
    try:
        temporary_path.write_bytes(_compute_checksum(path, payload) + payload)
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def find_entry(name: str, source_directory: Path) -> bytes | None:
    """Return the payload of the first intact entry called `name`, or None."""
    for directory in _iterate_directories(source_directory):
        path = directory / name
        if (payload := read_entry(path)) is not None:
            with contextlib.suppress(OSError):
                is_shipped = directory.parent == SHIPPED_DIRECTORY
                if not is_shipped and time.time() - path.stat().st_mtime > _SECONDS_PER_DAY:
                    os.utime(path)  # the modification time records the last use
            return payload
    return None


def store_entry(name: str, source_directory: Path, payload: bytes) -> None:
    """Write an entry to the writable cache directory, if there is one."""
    directory = _list_cache_directories(config.CACHE_DIR, source_directory)[-1]
    with contextlib.suppress(OSError):  # a failed write only costs a later compilation
        write_entry(directory / name, payload)
        _remove_stale_entries(directory)


@functools.cache  # once per process
def _remove_stale_entries(directory: Path) -> None:
    """Remove entries that are long unused, and the least recently used ones beyond the size limit.

    NUMBA_CACHE_DIR has no size limit, because any number of installations may share it.
    """
    has_size_limit = not config.CACHE_DIR or directory != Path(config.CACHE_DIR)
    statuses = {path: path.stat() for path in directory.glob(_ENTRY_PATTERN)}
    total_bytes = 0
    for path, status in sorted(statuses.items(), key=lambda item: -item[1].st_mtime):
        total_bytes += status.st_size
        is_expired = time.time() - status.st_mtime > _MAX_UNUSED_DAYS * _SECONDS_PER_DAY
        if is_expired or (has_size_limit and total_bytes > _MAX_DIRECTORY_BYTES):
            path.unlink(missing_ok=True)
