"""Decompression with a limit on the decompressed size, shared by all readers.

The functions raise ValueError; the reader adds the path.
"""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator

# Data may expand to the larger of these two limits. Real problems and data sets expand 3 to 30 times.
_MAX_BYTES = 1 << 30
_MAX_RATIO = 100
# Data that expands further is measured before it is stored, so that a refusal needs little memory.
_MAX_SINGLE_PASS_RATIO = 15
_CHUNK_BYTES = 1 << 20

_FORMATS: dict[bytes, tuple[str, Callable[[io.BytesIO], io.BufferedIOBase]]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    b"BZh": ("bzip2", bz2.open),
    b"\xfd7zXZ\0": ("xz", lzma.open),
}


def enforce_size_limit(chunks: Iterable[bytes], compressed_size: int) -> Iterator[bytes]:
    """Yield the decompressed `chunks`, and raise ValueError as soon as their total size exceeds the limit."""
    max_size = max(_MAX_BYTES, _MAX_RATIO * compressed_size)
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > max_size:
            raise ValueError(
                f"the decompressed size exceeds the limit of {max_size / 2**30:.3g} GiB, which is the larger "
                f"of {_MAX_BYTES / 2**30:g} GiB and {_MAX_RATIO} times the file's size; "
                "an uncompressed file has no limit"
            )
        yield chunk


def inflate_chunks(data: bytes) -> Iterator[bytes]:
    """Yield the decompressed chunks of the zlib stream `data`."""
    decompressor = zlib.decompressobj()
    for start in range(0, len(data), _CHUNK_BYTES):
        pending = data[start : start + _CHUNK_BYTES]
        while not decompressor.eof and (chunk := decompressor.decompress(pending, _CHUNK_BYTES)):
            yield chunk
            pending = decompressor.unconsumed_tail


def decompress_bytes(data: bytes) -> bytes:
    """Return `data`, decompressed if it starts with the signature of gzip, bzip2 or xz."""
    signature = next(filter(data.startswith, _FORMATS), None)
    if signature is None:
        return data
    format_name, open_stream = _FORMATS[signature]
    try:
        with open_stream(io.BytesIO(data)) as stream:
            chunks = []
            for chunk in enforce_size_limit(iter(lambda: stream.read(_CHUNK_BYTES), b""), len(data)):
                if stream.tell() <= _MAX_SINGLE_PASS_RATIO * len(data):
                    chunks.append(chunk)
            stream.seek(sum(map(len, chunks)))
            return b"".join([*chunks, stream.read()])
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"the {format_name} data is corrupt: {error}") from None
