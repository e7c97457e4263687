import os
import stat
import subprocess
import sys
import threading

import pytest

from qpkit.io import open_output
from tests.support.paths import ROOT
from tests.support.scripts import linux_only, run_script


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and named pipes")
def test_open_output_preserves_symlinks_permissions_and_pipes(tmp_path):
    target, link, pipe = tmp_path / "target", tmp_path / "link", tmp_path / "pipe"
    received = []
    target.touch(0o600)
    link.symlink_to(target)
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    for path in (link, pipe):
        with open_output(path) as stream:
            stream.write("new")
    reader.join(10)
    assert link.is_symlink() and target.read_text() == "new" and stat.S_IMODE(target.stat().st_mode) == 0o600
    assert pipe.is_fifo() and received == ["new"]


@linux_only
@pytest.mark.parametrize("mode", ["a", "r+"])
def test_redirected_streams_keep_their_contents_and_order(tmp_path, mode):
    log_path = tmp_path / "log"
    log_path.write_text("old\n")
    with log_path.open(mode) as log:
        log.seek(0, os.SEEK_END)
        paths = ["/dev/stdout", "/dev/stderr", f"/dev/fd/{log.fileno()}", "/proc/self/fd/1", str(log_path)]
        code = f"""from qpkit.io import open_output
for path in {paths}:
    print("before")
    with open_output(path) as stream:
        print(path, file=stream)
print("after")"""
        command = [sys.executable, "-c", code]
        subprocess.run(command, stdout=log, stderr=log, pass_fds=[log.fileno()], cwd=ROOT, check=True)
    assert log_path.read_text() == "old\n" + "".join(f"before\n{path}\n" for path in paths) + "after\n"


@linux_only
@pytest.mark.parametrize("size", [1, 1 << 20])
def test_full_device_error_names_the_output(size):
    with pytest.raises(OSError, match=r"No space left.*/dev/full"), open_output("/dev/full") as stream:
        stream.write("x" * size)


@linux_only
def test_failed_write_names_the_output_and_keeps_the_old_file(tmp_path):
    paths = [tmp_path / "out.gz", tmp_path / "out.txt"]
    for path in paths:
        path.write_text("old")
    code = f"""
        import os, resource
        from qpkit.io import open_output
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        for path in {list(map(str, paths))}:
            try:
                with open_output(path) as stream:
                    stream.write(os.urandom(1000).hex())
            except OSError as error:
                print(error.filename)
    """
    assert run_script(code) == list(map(str, paths))
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(paths, "old")
