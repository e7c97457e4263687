"""The client's side of the partitions: their creation, calls on them, and recovery from a lost worker."""

import contextlib
import threading
from typing import Any, NamedTuple

import numpy as np

from qpkit.linalg.types import Floats, Indices, Rows
from qpkit.runtime import threads
from svm.devices.cluster.partition import Partition, RowMask
from svm.errors import DeviceError
from svm.kernels.layout import Layout
from svm.kernels.rows import take_rows

# Workers take runs of this many rows in turn, so that sorted classes and shrinking leave them balanced.
_RUN_LENGTH = 61
_POLL_SECONDS = 0.5  # between checks that the workers of a pending call are alive
_MAX_ATTEMPTS = 3  # for one call; more failures suggest that the call itself kills workers


class _WorkerLostError(Exception):
    """A worker that holds a partition has left the cluster, or cannot be reached."""


class _Selection(NamedTuple):
    """`rows` as one mask per partition. Row i has the position `positions[i]` in the concatenated replies."""

    rows: Indices
    masks: list[RowMask]
    counts: list[int]  # of the rows in each mask
    positions: Indices


class DistributedRows:
    """The rows of X, partitioned among the workers of `client` at the first call. Thread-safe."""

    def __init__(self, client: Any, X: Rows, layout: Layout | None = None) -> None:
        self.X = X
        self._layout = layout
        self._client = client
        self._lock = threading.Lock()  # each call occupies all workers
        self._actor_futures: dict[str, Any] = {}  # by worker address
        self._actors: list[Any] = []
        self._partition_rows: list[Indices] = []
        self._selection: _Selection | None = None

    def call_partitions(self, method_name: str, rows: Indices, *arguments: Any) -> Floats:
        """Call a method of `Partition` on the workers that hold `rows`. Return its result for each row."""
        replies, positions = self._call_with_recovery(method_name, rows, None, arguments)
        return np.concatenate(replies)[positions]

    def multiply_both_sides(
        self, rows: Indices, row_weights: Floats, *arguments: Any
    ) -> tuple[Floats, Floats]:
        """Return the result of `Partition.multiply_both_sides` for all `rows`."""
        replies, positions = self._call_with_recovery("multiply_both_sides", rows, row_weights, arguments)
        row_products, vector_products = zip(*replies)
        return np.concatenate(row_products)[positions], np.sum(vector_products, axis=0)

    def _call_with_recovery(
        self, method_name: str, rows: Indices, row_weights: Floats | None, arguments: tuple[Any, ...]
    ) -> tuple[list[Any], Indices]:
        """Return the replies and `_Selection.positions`. After the loss of a worker, partition X again."""
        with self._lock:
            for _attempt in range(_MAX_ATTEMPTS):
                threads.check_interrupt()
                try:
                    if not self._actors:
                        self._create_partitions()
                    _, masks, counts, positions = self._select_rows(rows)
                    row_arguments: list[tuple[Any, ...]] = [(mask,) for mask in masks]
                    if row_weights is not None:
                        weights = np.split(np.bincount(positions, row_weights), np.cumsum(counts))
                        row_arguments = list(zip(masks, weights))
                    calls = [
                        (actor, own_arguments + arguments)
                        for actor, own_arguments, count in zip(self._actors, row_arguments, counts)
                        if count
                    ]
                    return self._call_actors(method_name, calls), positions
                except _WorkerLostError as error:
                    cause = error
                    self.close()
        raise DeviceError(
            f"device='dask' lost a worker in {_MAX_ATTEMPTS} consecutive attempts; "
            f"check the workers' logs and memory limits. {cause}"
        ) from cause

    def close(self) -> None:
        """Free the partitions on the workers."""
        futures = list(self._actor_futures.values())
        self._actor_futures, self._actors, self._selection = {}, [], None
        if futures and self._client.status == "running":
            with contextlib.suppress(OSError):  # the scheduler is gone, and its workers with it
                self._client.cancel(futures)

    def _fetch_thread_counts(self) -> dict[str, int]:
        """Return the number of threads of each worker, by address."""
        if self._client.status != "running":
            raise DeviceError(
                f"device='dask' needs a running client, but its status is {self._client.status!r}"
            )
        try:
            return self._client.nthreads()
        except OSError as error:
            raise DeviceError(f"device='dask' lost the connection to the scheduler: {error}") from error

    def _create_partitions(self) -> None:
        row_count = self.X.shape[0]
        thread_counts = dict(list(self._fetch_thread_counts().items())[: -(-row_count // _RUN_LENGTH)])
        if not thread_counts:
            raise DeviceError("device='dask' needs at least one worker, but the cluster has none")
        for address, thread_count in thread_counts.items():
            self._actor_futures[address] = self._client.submit(
                Partition, thread_count, actor=True, workers=[address], pure=False
            )
        actors = self._wait_for_results(list(self._actor_futures.values()))
        # A worker's share is proportional to its number of threads.
        thread_owners = np.repeat(np.arange(len(actors)), list(thread_counts.values()))
        owners = thread_owners[np.arange(row_count) // _RUN_LENGTH % len(thread_owners)]
        self._partition_rows = [np.flatnonzero(owners == index) for index in range(len(actors))]
        for actor, rows in zip(actors, self._partition_rows):  # in sequence, to copy one partition at a time
            self._call_actors("store_rows", [(actor, (take_rows(self.X, rows), self._layout))])
        self._actors = actors

    def _select_rows(self, rows: Indices) -> _Selection:
        """Locate `rows` in the partitions. Consecutive iterations mostly have the same rows."""
        if self._selection is None or not np.array_equal(self._selection.rows, rows):
            is_selected = np.zeros(self.X.shape[0], bool)
            is_selected[rows] = True
            masks = [is_selected[partition_rows] for partition_rows in self._partition_rows]
            reply_rows = np.concatenate(
                [partition_rows[mask] for partition_rows, mask in zip(self._partition_rows, masks)]
            )
            positions = np.empty(len(is_selected), np.int64)
            positions[reply_rows] = np.arange(len(reply_rows))
            counts = [int(np.count_nonzero(mask)) for mask in masks]
            self._selection = _Selection(
                rows.copy(), [np.packbits(mask) for mask in masks], counts, positions[rows]
            )
        return self._selection

    def _call_actors(self, method_name: str, calls: list[tuple[Any, tuple[Any, ...]]]) -> list[Any]:
        """Run one round trip: call the method on each actor with its arguments, concurrently."""
        try:
            futures = [getattr(actor, method_name)(*arguments) for actor, arguments in calls]
        except RuntimeError as error:  # how Dask reports a lost actor
            raise _WorkerLostError(str(error)) from error
        return self._wait_for_results(futures)

    def _wait_for_results(self, futures: list[Any]) -> list[Any]:
        """Return the results. Dask never completes some futures of a lost worker, so poll for that loss."""
        results: list[Any] = []
        while len(results) < len(futures):
            try:
                results.append(futures[len(results)].result(timeout=_POLL_SECONDS))
            except TimeoutError:
                threads.check_interrupt()
                self._require_workers()
            except OSError as error:
                raise _WorkerLostError(str(error)) from error
            except Exception:
                self._require_workers()  # otherwise it is the kernel's own exception
                raise
        return results

    def _require_workers(self) -> None:
        addresses = self._fetch_thread_counts()
        for address, future in self._actor_futures.items():
            if address not in addresses or future.status in ("lost", "cancelled"):
                raise _WorkerLostError(f"The worker {address} has left the cluster.")
