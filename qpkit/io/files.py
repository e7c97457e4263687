"""Text input with decompression and atomic text output, shared by all readers and writers."""

import contextlib
import gzip
import io
import os
import re
import secrets
import shutil
import sys
from collections.abc import Buffer, Iterator
from pathlib import Path
from typing import Any, TextIO

from qpkit.io.compression import decompress_bytes

type PathLike = str | os.PathLike[str]

_STANDARD_DESCRIPTORS = (1, 2)
_DESCRIPTOR_PATH = re.compile(r"/(dev|proc/[^/]+)/fd/\d+")
_GZIP_LEVEL = 6  # the default of the gzip command; Python's 9 is slower for little gain
_MAX_QUOTED_LENGTH = 60  # keeps an error message readable when a field is a whole malformed line


class FormatError(ValueError):
    """A file does not conform to its format.

    Parameters
    ----------
    path : str or os.PathLike
        The file.
    line : int or None
        The line number, counted from 1, or None if the error does not belong to one line.
    cause : str
        A description of the error.

    Attributes
    ----------
    path, line, cause
        The parameters, with `path` as a string.
    """

    def __init__(self, path: PathLike, line: int | None, cause: str) -> None:
        super().__init__(os.fspath(path), line, cause)
        self.path = os.fspath(path)
        self.line = line
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}{'' if self.line is None else f', line {self.line}'}: {self.cause}"


def read_text(path: PathLike) -> str:
    """Read a UTF-8 text file.

    Parameters
    ----------
    path : str or os.PathLike
        The file, optionally compressed with gzip, bzip2 or xz.

    Returns
    -------
    str
        The text without a byte-order mark, with universal newlines. Invalid bytes become backslash escapes.

    Raises
    ------
    FormatError
        If compressed data is corrupt or exceeds the size limit, or the file contains NUL bytes.
    """
    return decode_text(read_text_bytes(path)).read()


def decode_text(data: bytes) -> TextIO:
    """Return a text stream over the UTF-8 bytes `data`."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="backslashreplace")


def read_text_bytes(path: PathLike) -> bytes:
    """Return the bytes of a text file, decompressed if necessary."""
    data = Path(path).read_bytes()
    try:
        data = decompress_bytes(data)
    except ValueError as error:
        raise FormatError(path, None, str(error)) from None
    if b"\0" in data:
        raise FormatError(path, None, "not UTF-8 text: NUL bytes indicate UTF-16 or a binary file")
    return data


def quote_text(text: str) -> str:
    """Quote a field of a file for an error message.

    Parameters
    ----------
    text : str
        The field.

    Returns
    -------
    str
        Its `repr`, after truncation to 60 characters.
    """
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[: _MAX_QUOTED_LENGTH - 3] + "...")


@contextlib.contextmanager
def open_output(path: PathLike) -> Iterator[TextIO]:
    """Open a UTF-8 text stream that replaces a file atomically when the context exits without an exception.

    Parameters
    ----------
    path : str or os.PathLike
        The destination, which is compressed with gzip if its suffix is ``.gz``. Symbolic links are
        followed, permissions are preserved, and a pipe, a device or a redirected stream such as
        ``/dev/stdout`` is appended to.

    Yields
    ------
    TextIO
        The stream.

    Raises
    ------
    OSError
        If the output cannot be written. Its `filename` is `path`.
    """
    with _open_stream(Path(path)) or _open_atomically(Path(path)) as raw:
        binary = (
            gzip.GzipFile("", "wb", _GZIP_LEVEL, raw, mtime=0) if Path(path).suffix.lower() == ".gz" else raw
        )
        with io.TextIOWrapper(binary, encoding="utf-8", newline="\n") as stream:
            yield stream


@contextlib.contextmanager
def _attribute_errors(path: Path) -> Iterator[None]:
    """Set `path` as the file name of an OSError, which otherwise has none or that of a temporary file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


class _OutputFile(io.FileIO):
    """A file or descriptor whose errors name `path`."""

    def __init__(self, file: Path | int, mode: str, path: Path) -> None:
        self._path = path
        with _attribute_errors(path):
            super().__init__(file, mode, closefd=not isinstance(file, int))

    def write(self, data: Buffer, /) -> int:
        with _attribute_errors(self._path):
            return super().write(data)


def _open_stream(path: Path) -> io.BufferedWriter | None:
    """Open `path` for appending if it is a pipe, a device or a redirected stream. Otherwise return None."""
    if not path.exists():
        return None
    is_descriptor = _DESCRIPTOR_PATH.fullmatch(os.path.abspath(path))
    for descriptor in (int(path.name),) if is_descriptor else _STANDARD_DESCRIPTORS:
        try:
            if not os.path.samestat(os.fstat(descriptor), path.stat()):
                continue
        except OSError:  # the descriptor is closed
            continue
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        # Reopening the file would give a second offset, and the two writers would overwrite each other.
        return io.BufferedWriter(_OutputFile(descriptor, "w", path))
    return io.BufferedWriter(_OutputFile(path, "a", path)) if is_descriptor or not path.is_file() else None


@contextlib.contextmanager
def _open_atomically(path: Path) -> Iterator[io.BufferedWriter[Any]]:
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with io.BufferedWriter(_OutputFile(temporary_path, "x", path)) as raw:
            if target.exists():
                with _attribute_errors(path):
                    shutil.copymode(target, temporary_path)
            yield raw
        with _attribute_errors(path):
            with temporary_path.open("r+b") as temporary_file:
                os.fsync(temporary_file.fileno())
            temporary_path.replace(target)
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()
