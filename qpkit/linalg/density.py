"""A cheap estimate of a matrix's density, for the choice between dense and sparse methods."""

import numpy as np

from qpkit.linalg.types import Csr, Rows

# Sampling about this many rows keeps the estimate far cheaper than a pass over the matrix.
_SAMPLE_ROW_COUNT = 32


def estimate_nonzero_count(rows: Rows) -> int:
    """Return the number of nonzeros: exact if `rows` is sparse, and from a sample of the rows if dense."""
    if isinstance(rows, Csr):
        return len(rows.data)
    sample = rows[:: len(rows) // _SAMPLE_ROW_COUNT | 1]
    return int(np.count_nonzero(sample)) * len(rows) // max(len(sample), 1)
