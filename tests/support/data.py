"""Where the public data sets are. They are not part of the project, and tests that need them skip."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.support.paths import ROOT

DATA = Path(os.environ.get("QPKIT_DATA", ROOT.parent / "shared" / "data"))

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are absent: set QPKIT_DATA")


def load_dense_problem(name):
    """The arguments of `QP` for a problem of the dense set."""
    with np.load(DATA / "dense" / f"{name}.npz") as file:
        return {key: np.ascontiguousarray(file[key], dtype=float) for key in file.files}
