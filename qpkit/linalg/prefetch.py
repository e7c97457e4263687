"""Software prefetching of matrix rows, for loops that read rows in random order."""

from qpkit.jit.decorators import subroutine
from qpkit.jit.dispatch import dispatch_by_storage
from qpkit.jit.prefetch import prefetch as prefetch
from qpkit.linalg.types import Csr, Floats

_MAX_PREFETCHED_ENTRIES = 256  # the hardware prefetcher loads the rest of a longer row
_VALUES_PER_CACHE_LINE = 8
_INDICES_PER_CACHE_LINE = 16


@subroutine(forceinline=True)
def _prefetch_dense_row(rows: Floats, i: int) -> None:
    for j in range(0, min(rows.shape[1], _MAX_PREFETCHED_ENTRIES), _VALUES_PER_CACHE_LINE):
        prefetch(rows, i * rows.shape[1] + j)


@subroutine(forceinline=True)
def _prefetch_sparse_row(rows: Csr, i: int) -> None:
    start = rows.indptr[i]
    stop = min(rows.indptr[i + 1], start + _MAX_PREFETCHED_ENTRIES)
    for position in range(start, stop, _INDICES_PER_CACHE_LINE):
        prefetch(rows.indices, position)
        prefetch(rows.data, position)
        prefetch(rows.data, position + _VALUES_PER_CACHE_LINE)


prefetch_row = dispatch_by_storage(_prefetch_dense_row, _prefetch_sparse_row)
"""prefetch_row(rows, i) starts loading row i into the processor's cache."""
