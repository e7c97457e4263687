"""The clock of time limits leaves out pauses."""

import pickle
import threading
from types import SimpleNamespace

import pytest

from qpkit.runtime import clock


@pytest.fixture
def advance_time(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: now[0], time=lambda: now[0] + 1e6))
    monkeypatch.setattr(clock, "_state", (0.0, None))
    monkeypatch.setattr(clock, "_pauses", [])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def test_overlapping_pauses_are_left_out_once_on_every_thread(advance_time):
    first, second = clock.pause_clock(), clock.pause_clock()
    advance_time(1)
    first.__enter__()
    advance_time(10)
    thread = threading.Thread(target=second.__enter__)
    thread.start()
    thread.join()
    first.__exit__(None, None, None)
    advance_time(10)
    assert clock.get_time() == 101
    second.__exit__(None, None, None)
    advance_time(2)
    assert clock.get_time() == 103


def test_an_exception_ends_the_pause(advance_time):
    with pytest.raises(KeyboardInterrupt), clock.pause_clock():
        raise KeyboardInterrupt
    advance_time(2)
    assert clock.get_time() == 102


def test_a_shared_deadline_leaves_out_the_pauses_after_its_start(advance_time):
    with clock.pause_clock():
        advance_time(50)
    serialised = pickle.dumps(clock.start_shared_deadline(5))
    advance_time(1)
    with clock.pause_clock():
        advance_time(30)
        assert pickle.loads(serialised).get_remaining_seconds() == 4
    advance_time(6)
    assert pickle.loads(serialised).get_remaining_seconds() == -2


def test_a_worker_leaves_out_the_pauses_of_the_process_that_sent_the_deadline(advance_time):
    deadline = clock.start_shared_deadline(5)
    with clock.pause_clock():
        advance_time(30)
    advance_time(1)
    received = pickle.loads(pickle.dumps(deadline))
    assert received.get_remaining_seconds() == 4  # in the same process, the pause is left out only once
    clock._pauses.clear()
    assert received.get_remaining_seconds() == 4
