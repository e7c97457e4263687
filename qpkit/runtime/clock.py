"""The clock of all time limits. It stops while any thread compiles, or loads compiled code."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

_lock = threading.RLock()
_pause_depth = 0
# The seconds of all finished pauses, and the clock's value if it is paused. One tuple, for atomic reads.
_state: tuple[float, float | None] = (0.0, None)
# The start and end of each finished pause, as values of `time.time`.
_pauses: list[tuple[float, float]] = []
_pause_start = 0.0


def get_time() -> float:
    """Return `time.monotonic()`, less the time that this process has spent in `pause_clock`."""
    paused_seconds, paused_value = _state
    return time.monotonic() - paused_seconds if paused_value is None else paused_value


@contextlib.contextmanager
def pause_clock() -> Iterator[None]:
    """Stop the clock for all threads, because they may be waiting for this one. Pauses can overlap."""
    global _pause_depth, _pause_start, _state
    with _lock:
        if not _pause_depth:
            _pause_start = time.time()
            _state = (_state[0], get_time())
        _pause_depth += 1
    try:
        yield
    finally:
        with _lock:
            _pause_depth -= 1
            if not _pause_depth:
                _state = (time.monotonic() - get_time(), None)
                _pauses.append((_pause_start, time.time()))


class SharedDeadline(NamedTuple):
    """A time limit that worker processes can share. Each leaves out its own pauses, and its sender's."""

    start_time: float
    """A value of `time.time`."""
    time_limit: float
    inherited_pauses: tuple[tuple[float, float], ...] = ()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return SharedDeadline, (self.start_time, self.time_limit, tuple(self._list_pauses()))

    def get_remaining_seconds(self) -> float:
        """Return the seconds that are left, which are negative after the deadline."""
        now = time.time()
        elapsed_seconds, resume_time = 0.0, self.start_time
        for start, end in [*self._list_pauses(), (now, now)]:
            elapsed_seconds += max(start - resume_time, 0.0)
            resume_time = max(resume_time, end)
        return self.time_limit - elapsed_seconds

    def _list_pauses(self) -> list[tuple[float, float]]:
        with _lock:
            pauses = [*_pauses, (_pause_start, time.time())] if _pause_depth else list(_pauses)
        return sorted(pause for pause in (*pauses, *self.inherited_pauses) if pause[1] > self.start_time)


def start_shared_deadline(time_limit: float) -> SharedDeadline:
    """Return the deadline that is `time_limit` seconds from now."""
    return SharedDeadline(time.time(), time_limit)
