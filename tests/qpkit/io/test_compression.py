import bz2
import gzip
import lzma
import struct
import zlib

import numpy as np
import pytest

import qpkit
import svm.io
from qpkit.io import compression, read_text
from tests.support.scripts import linux_only, run_script

COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress]


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_highly_compressible_file_is_read_whole(tmp_path, compress):
    text = np.random.default_rng(0).bytes(80_000).hex() + "0123456789\n" * 300_000
    (tmp_path / "file").write_bytes(compress(text.encode()))
    assert read_text(tmp_path / "file") == text


@pytest.mark.parametrize("compress", COMPRESSORS)
@pytest.mark.parametrize("read_file", [qpkit.read_qps, svm.io.read_data, svm.io.read_model])
def test_every_text_reader_enforces_the_limit(tmp_path, monkeypatch, compress, read_file):
    monkeypatch.setattr(compression, "_MAX_BYTES", 100_000)
    (tmp_path / "file").write_bytes(compress(b" " * 100_001))
    with pytest.raises(qpkit.FormatError, match="file: the decompressed size exceeds the limit"):
        read_file(tmp_path / "file")


@linux_only
def test_ten_gigabytes_are_refused_under_memory_and_time_caps(tmp_path):
    block = bytes(10_000_000)
    (tmp_path / "p.gz").write_bytes(gzip.compress(block) * 1000)
    element = zlib.compress(block)
    header = b"MATLAB 5.0".ljust(124) + b"\0\1IM"
    (tmp_path / "p.mat").write_bytes(header + (struct.pack("<II", 15, len(element)) + element) * 1000)
    code = f"""
        import resource, time
        import scipy.io
        from qpkit.io import FormatError, read_mat, read_qps
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 300_000_000,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 20,) * 2)
        for read_file, name in (read_qps, "p.gz"), (read_mat, "p.mat"):
            try:
                read_file({str(tmp_path)!r} + "/" + name)
            except FormatError as error:
                print("limit of 1 GiB" in error.cause)
    """
    assert run_script(code) == ["True", "True"]
