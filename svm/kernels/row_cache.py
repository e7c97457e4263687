"""The cache of float32 kernel matrix rows for one solve.

It follows Chang and Lin (2011), "LIBSVM: A Library for Support Vector Machines", with the clock algorithm in
place of exact least-recently-used eviction. A cached row is bitwise equal to a recomputed one, and sums over
rows have a fixed order, so results depend neither on the contents of a cache nor on other threads.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from qpkit.jit.decorators import compiled
from qpkit.jit.simd import allocate_aligned
from qpkit.linalg.gather import add_rows, gather_block
from qpkit.linalg.types import Floats, Indices
from qpkit.runtime import threads
from svm.kernels.evaluator import Evaluator
from svm.kernels.rows import sort_distinct

_BATCH_ROWS = 512  # rows per evaluation, and so the smallest capacity
_MIN_CACHED_ROWS = 1024  # a smaller cache would have too low a hit rate
_FLOAT32_BYTES = 4
_MAX_KEPT_FRACTION = 0.8  # compaction copies every cached row, which pays only if fewer columns remain

_ABSENT = -1
_UNREFERENCED, _REFERENCED, _PINNED = range(3)


class CacheBudget:
    """The memory limit that all row caches of one kernel matrix share, and when caching is worthwhile.

    Rows are cached up to `max_row_length`, once a solve has requested each `min_reuse` times on average.
    """

    def __init__(self, total_bytes: float, max_row_length: float, min_reuse: float) -> None:
        self.min_reuse = min_reuse
        self.max_row_length = max_row_length
        self.total_bytes = total_bytes
        self._free_bytes = total_bytes
        self._lock = threading.RLock()

    def resize_reservation(self, reserved_bytes: float, requested_bytes: float) -> float:
        """Release `reserved_bytes`, reserve up to `requested_bytes`, and return the new reservation."""
        with self._lock:
            granted_bytes = min(requested_bytes, self._free_bytes + reserved_bytes)
            self._free_bytes += reserved_bytes - granted_bytes
        return granted_bytes


class _Directory(NamedTuple):
    """The assignment of matrix rows to slots, which are the rows of the cache."""

    slot_of_row: Indices
    row_of_slot: Indices
    states: Any
    hand: Indices  # one element: the next slot to consider for eviction


@compiled(allocates=False)
def _assign_slots(
    directory: _Directory, capacity: int, rows: Indices, slots: Indices, misses: Indices
) -> int:
    """Fill the `slots` of `rows`. List the positions of those to compute in `misses`, and return how many."""
    slot_of_row, row_of_slot, states, hand = directory
    for row in rows:
        if slot_of_row[row] != _ABSENT:
            states[slot_of_row[row]] = _PINNED
    miss_count = 0
    slot = hand[0]
    for k in range(len(rows)):
        if slot_of_row[rows[k]] == _ABSENT:
            while states[slot] != _UNREFERENCED:
                states[slot] = _PINNED if states[slot] == _PINNED else _UNREFERENCED
                slot = (slot + 1) % capacity
            if row_of_slot[slot] != _ABSENT:
                slot_of_row[row_of_slot[slot]] = _ABSENT
            row_of_slot[slot] = rows[k]
            slot_of_row[rows[k]] = slot
            states[slot] = _PINNED
            misses[miss_count] = k
            miss_count += 1
        slots[k] = slot_of_row[rows[k]]
    hand[0] = slot
    for used_slot in slots:
        states[used_slot] = _REFERENCED
    return miss_count


class RowCache:
    """The recently used rows of the symmetric `size` x `size` matrix of `evaluator`.

    A cached row holds only the active columns: the variables whose gradient the solver still updates.
    Arguments are validated indices.
    """

    _directory: _Directory
    _rows: Any  # a view of the buffer, with one row per slot

    def __init__(self, evaluator: Evaluator, size: int, budget: CacheBudget) -> None:
        self._evaluator = evaluator
        self._budget = budget
        self._reserved_bytes = 0.0
        self._columns = np.empty(0, np.int64)
        self._column_index = np.full(size, _ABSENT)  # of each variable in _columns
        self._buffer = np.empty(0, np.float32)
        self._is_requested = np.zeros(size, bool)
        self._request_count = self._distinct_count = 0
        self._is_reused = False

    def __del__(self) -> None:
        self._budget.resize_reservation(self._reserved_bytes, 0)

    def get_active_mask(self, columns: Indices) -> Any:
        """Return whether each of `columns` is active."""
        return self._column_index[columns] != _ABSENT

    def covers_columns(self, columns: Indices) -> bool:
        """Return whether there are `columns`, and all of them are active."""
        return len(columns) > 0 and self._column_index[columns].min() != _ABSENT

    def record_request(self, rows: Indices) -> bool:
        """Count a request for `rows`, and return whether requests have repeated enough to cache them."""
        if not self._is_reused:
            self._request_count += len(rows)
            self._distinct_count += len(rows) - int(np.count_nonzero(self._is_requested[rows]))
            self._is_requested[rows] = True
            self._is_reused = self._request_count >= self._budget.min_reuse * self._distinct_count
        return self._is_reused

    def activate_columns(self, columns: Indices) -> bool:
        """Make `columns` active, and return True, unless such rows are too long to cache."""
        total_bytes = self._budget.total_bytes
        if (
            not 0
            < len(columns)
            <= min(total_bytes / (_FLOAT32_BYTES * _MIN_CACHED_ROWS), self._budget.max_row_length)
        ):
            return False
        active_count = len(self._columns)
        if not self.covers_columns(columns):
            self._reset_rows(columns)
        elif (
            len(columns) < _MAX_KEPT_FRACTION * active_count
            and _FLOAT32_BYTES * active_count**2 > total_bytes
        ):
            self._compact_rows(sort_distinct(self._column_index[columns]))
        return True

    def _set_columns(self, columns: Indices) -> None:
        self._column_index[self._columns] = _ABSENT
        self._columns = columns
        self._column_index[columns] = np.arange(len(columns))
        capacity = min(len(self._buffer) // len(columns), len(self._directory.states))
        self._rows = self._buffer[: capacity * len(columns)].reshape(capacity, len(columns))

    def _reset_rows(self, columns: Indices) -> None:
        """Discard all rows, and provide storage for rows restricted to `columns`."""
        slot_count = len(columns) + _BATCH_ROWS
        if len(self._buffer) < slot_count * len(columns):
            requested_bytes = _FLOAT32_BYTES * slot_count * len(columns)
            self._reserved_bytes = self._budget.resize_reservation(self._reserved_bytes, requested_bytes)
            entry_count = max(int(self._reserved_bytes) // _FLOAT32_BYTES, _BATCH_ROWS * len(columns))
            if entry_count > len(self._buffer):
                self._rows = self._buffer = np.empty(0, np.float32)  # releases the memory first
                self._buffer = np.empty(entry_count, np.float32)
        self._directory = _Directory(
            np.full(len(self._column_index), _ABSENT),
            np.full(slot_count, _ABSENT),
            np.full(slot_count, _UNREFERENCED, np.uint8),
            np.zeros(1, np.int64),
        )
        self._set_columns(self._evaluator.sort_columns(columns))

    def _compact_rows(self, positions: Indices) -> None:
        """Keep the active columns at the ascending `positions`, in place, which frees space for more rows."""
        old_rows = self._rows
        used_slots = np.arange(np.count_nonzero(self._directory.row_of_slot != _ABSENT))
        self._set_columns(self._columns[positions])
        gather_block(old_rows, used_slots, positions, self._rows)
        self._directory.hand[0] = len(used_slots) % len(self._rows)

    def _load_rows(self, rows: Indices) -> Indices:
        """Cache at most `_BATCH_ROWS` `rows`, and return their slots."""
        slots, misses = np.empty((2, len(rows)), np.int64)
        if miss_count := _assign_slots(self._directory, len(self._rows), rows, slots, misses):
            misses = misses[:miss_count]
            self._evaluator.fill_rows(rows[misses], self._columns, self._rows, slots[misses])
        return slots

    def multiply_rows(self, x: Floats, rows: Indices, columns: Indices) -> Floats:
        """Return x @ matrix[rows][:, columns] in float64, for active `columns`, and cache the `rows`."""
        out = np.zeros(len(self._columns))
        for start in range(0, len(x), _BATCH_ROWS):
            batch = slice(start, start + _BATCH_ROWS)
            self._add_slots(self._load_rows(rows[batch]), x[batch], out)
        return out[self._column_index[columns]]

    def _add_slots(self, slots: Indices, weights: Floats, out: Floats) -> None:
        def add_columns(start: int, stop: int) -> None:
            add_rows(self._rows, slots, weights, start, out[start:stop])

        threads.divide_range(add_columns, len(out), len(slots) * len(out))

    def compute_block(self, rows: Indices, columns: Indices) -> Floats:
        """Return matrix[rows][:, columns] for active `columns`, without caching further rows."""
        out = allocate_aligned(len(rows) * len(columns), np.float32).reshape(len(rows), len(columns))
        slots = self._directory.slot_of_row[rows]
        positions = self._column_index[columns]

        def gather_rows(start: int, stop: int) -> None:
            gather_block(self._rows, slots[start:stop], positions, out[start:stop])

        threads.divide_range(gather_rows, len(rows), out.size)
        if len(misses := (slots == _ABSENT).nonzero()[0]):
            self._evaluator.fill_rows(rows[misses], columns, out, misses)
        return out
