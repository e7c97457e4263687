"""`SVC.fit` on a Dask cluster and on a GPU.

    python -m tests.benchmarks.devices [dask | cuda] [--rows N]

The cluster is two one-thread workers on loopback. Its traffic is read from the loopback interface's counters,
so nothing else should use that interface. The GPU part is skipped if there is no GPU.
"""

import argparse
import statistics
import time
from unittest import mock

import numpy as np
from sklearn.base import clone

import svm
from svm.devices.cluster.distributed_rows import DistributedRows
from svm.devices.cluster.hessian import ClusterGram
from tests.benchmarks import report
from tests.benchmarks.kernel_scale import generate_data
from tests.benchmarks.svm_data import load_dataset

WARM_UP_ROWS = 20_000  # enough for products on the workers, in both precisions
PROJECTED_ROW_COUNTS = (10**6, 10**7)
PROJECTED_BYTES_PER_SECOND = 1.25e9  # the client's link, at 10 Gbit/s


def time_fit(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def read_loopback_bytes():
    import psutil

    counters = psutil.net_io_counters(pernic=True)
    return counters["lo" if "lo" in counters else "lo0"].bytes_sent


def record_cluster_fit(model, X, y):
    """Return the fit's time, and (rows, columns, bytes, round trips, seconds) of each float32 product."""
    records = []
    multiply = ClusterGram._multiply_on_workers
    call_actors = DistributedRows._call_actors
    round_trips = []

    def count_round_trip(self, method_name, calls):
        round_trips.append(method_name)
        return call_actors(self, method_name, calls)

    def record_product(self, x, columns, rows):
        round_trips.clear()
        initial_bytes, start = read_loopback_bytes(), time.perf_counter()
        product = multiply(self, x, columns, rows)
        seconds, byte_count = time.perf_counter() - start, read_loopback_bytes() - initial_bytes
        if set(round_trips) == {"multiply_float32"}:
            records.append((len(rows), len(columns), byte_count, len(round_trips), seconds))
        return product

    with (
        mock.patch.object(ClusterGram, "_multiply_on_workers", record_product),
        mock.patch.object(DistributedRows, "_call_actors", count_round_trip),
    ):
        return time_fit(model, X, y), np.array(records)


def measure_call_latency(client):
    """Return the median time of a call on one worker that computes almost nothing."""
    X = np.zeros((1, 1))
    distributed_rows = DistributedRows(client, X)
    arguments = "evaluate_expansion", np.arange(1), np.negative
    seconds = statistics.median(
        report.measure_time(lambda: distributed_rows.call_partitions(*arguments), max_repeats=1)[1]
        for _ in range(200)
    )
    distributed_rows.close()
    return seconds


def report_projection(records, row_count, feature_count, latency):
    """Print the worker count at which the client's transfers take as long as the workers' arithmetic."""
    rows, columns, _, _, seconds = records.T
    seconds_per_entry = 2 * seconds.sum() / (rows * columns).sum()
    report.print_heading(
        "Cluster: projection for a mean iteration, with one-thread workers and a 10 Gbit/s client",
        *("Rows", "arithmetic on one thread", "replies", "sent to each worker", "workers at break-even"),
    )
    for projected_count in PROJECTED_ROW_COUNTS:
        scale = projected_count / row_count
        arithmetic = scale * (rows * columns).mean() * seconds_per_entry
        shared_bytes = scale * rows.mean() * 8
        request_bytes = columns.mean() * 8 * (feature_count + 1)
        shared_seconds = (shared_bytes + projected_count / 8) / PROJECTED_BYTES_PER_SECOND
        worker_seconds = request_bytes / PROJECTED_BYTES_PER_SECOND + latency
        worker_count = np.roots([worker_seconds, shared_seconds, -arithmetic]).max()
        sizes = f"{shared_bytes / 1e6:.1f} MB", f"{request_bytes / 1e3:.0f} kB"
        report.print_row(projected_count, report.format_duration(arithmetic), *sizes, f"{worker_count:.0f}")


def run_cluster_benchmark(row_count):
    import dask
    from distributed import Client, LocalCluster

    X, y = generate_data(row_count, 0)
    local, remote = svm.SVC(n_jobs=1), svm.SVC(n_jobs=1, device="dask")
    local.fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])
    local_seconds = time_fit(local, X, y)
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),  # it samples every 10 ms
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, direct_to_workers=True) as client,
    ):
        remote.fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])
        remote_seconds, records = record_cluster_fit(remote, X, y)
        latency = measure_call_latency(client)
    report.print_heading(
        f"Cluster: {row_count} generated rows", "Device", "fit", "support vectors", "objective"
    )
    for label, model, seconds in (
        ("one thread", local, local_seconds),
        ("two workers", remote, remote_seconds),
    ):
        report.print_row(
            label, report.format_duration(seconds), len(model.support_), f"{model.objective_[0]:.4f}"
        )
    print(f"\nTwo one-thread workers against one thread: {local_seconds / remote_seconds:.2f}x")
    report.print_heading(
        "Cluster: mean of the iterations on the workers",
        *("Iterations", "active rows", "changed rows", "traffic", "round trips", "time", "empty call"),
    )
    rows, columns, byte_count, round_trips, seconds = records.mean(axis=0)
    counts = len(records), f"{rows:.0f}", f"{columns:.0f}", f"{byte_count / 1e3:.0f} kB", f"{round_trips:.2f}"
    report.print_row(*counts, report.format_duration(seconds), report.format_duration(latency))
    report_projection(records, row_count, X.shape[1], latency)


def run_gpu_benchmark(row_count):
    import torch

    if not torch.cuda.is_available():
        print("\nNo GPU was found.")
        return
    report.print_heading(
        f"GPU: {torch.cuda.get_device_name()}",
        *("Data", "shape", "support vectors", "data", "peak GPU memory", "fit", "predict all rows"),
    )
    workloads = (
        (
            "mnist",
            svm.SVC(C=10, gamma=0.02, device="cuda"),
            *load_dataset("mnist", row_count, test_rows=0)[:2],
        ),
        ("generated", svm.SVC(device="cuda"), *generate_data(row_count or 10**6, 0)),
    )
    for name, model, X, y in workloads:
        clone(model).fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS]).predict(X[:1000])  # compiles the programs
        torch.cuda.reset_peak_memory_stats()
        fit_seconds = time_fit(model, X, y)
        sizes = f"{X.nbytes / 1e6:.0f} MB", f"{torch.cuda.max_memory_allocated() / 1e6:.0f} MB"
        times = map(report.format_duration, (fit_seconds, report.measure_time(lambda: model.predict(X))[1]))  # noqa: B023
        report.print_row(name, f"{len(y)} x {X.shape[1]}", len(model.support_), *sizes, *times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    names = report.select_names(["dask", "cuda"], options.names)
    if "dask" in names:
        run_cluster_benchmark(options.rows or 200_000)
    if "cuda" in names:
        run_gpu_benchmark(options.rows)


if __name__ == "__main__":
    main()
