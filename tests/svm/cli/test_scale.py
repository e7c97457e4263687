import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import ROOT
from tests.support.scripts import linux_only

DATA = "1 1:2 2:7 3:-4\n2 1:4 2:7\n5 1:10 2:7 2000000000:3\n"
RANGES = "y\n0 2\n1 5\nx\n-1 1\n1 2 10\n3 -4 0\n2000000000 0 3\n"


def test_scaling_and_range_file(run_command):
    Path("data").write_text(DATA)
    expected = "0 1:-1 3:-1 2000000000:-1 \n0.5 1:-0.5 3:1 2000000000:-1 \n2 1:1 3:1 2000000000:1 \n"
    exit_code, stdout, stderr = run_command("scale -y 0 2 -s ranges data")
    assert (exit_code, stdout, Path("ranges").read_text()) == (0, expected, RANGES)
    assert "nonzeros from 8 to 9" in stderr
    assert run_command("scale -l -5e0 -r ranges data")[1] == expected
    assert run_command("scale -l 0 -u 4 data") == (0, "1 \n2 1:1 3:4 \n5 1:4 3:4 2000000000:4 \n", "")


def test_restored_ranges_extrapolate_and_drop_unknown_features(run_command):
    Path("data").write_text("9 1:14 4:1\n1 3:-2\n")
    Path("ranges").write_text(RANGES)
    _, stdout, stderr = run_command("scale -r ranges data")
    assert stdout == "4 1:2 3:1 2000000000:-1 \n0 1:-1.5 2000000000:-1 \n" and "index 4" in stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y\n0 1\n", "ends before the minimum and maximum of y"),
        ("x\n0 1\n1 2\n", "line 3: expected an index, a minimum and a maximum"),
        ("x\n0 1\n1 0 2,5\n", "line 3: expected a finite number"),
        ("x\n0 1\n1 3 2\n", "line 3: the lower value 3 exceeds"),
        ("x\n0 1\n1 0 1\n1 0 2\n", "line 4: index 1 is invalid or given twice"),
    ],
)
def test_malformed_range_file(run_command, text, cause):
    Path("data").write_text(DATA)
    Path("ranges").write_text(text)
    exit_code, stdout, stderr = run_command("scale -r ranges data")
    assert (exit_code, stdout) == (1, "") and cause in stderr


@linux_only
def test_full_standard_output_is_named():
    with open("/dev/full", "w") as full_device:
        command = [sys.executable, "-m", "svm", "scale", "-l", "0", "/dev/stdin"]
        result = subprocess.run(
            command, input=DATA, stdout=full_device, stderr=subprocess.PIPE, text=True, cwd=ROOT
        )
    assert (result.returncode, result.stderr) == (1, "svm: error: standard output: No space left on device\n")
