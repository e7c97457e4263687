"""Run a script in a new interpreter, for behaviour that lasts as long as a process."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.support.paths import ROOT

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or resource limits")


def start_script(code, *import_paths, **variables):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*import_paths, ROOT]))} | variables
    command = [sys.executable, "-B", "-P", "-c", textwrap.dedent(code)]
    return subprocess.Popen(
        command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def read_output(process):
    """Wait for `process` to succeed, and return the words that it printed."""
    try:
        stdout, stderr = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == 0, stderr
    return stdout.split()


def run_script(code, *import_paths, **variables):
    return read_output(start_script(code, *import_paths, **variables))
