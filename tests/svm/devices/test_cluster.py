"""device="dask", on worker processes on loopback."""

import os
import signal
import time

import numpy as np
import pytest

import svm
from svm.devices import dispatch
from svm.devices.cluster.distributed_rows import DistributedRows
from svm.errors import DeviceError
from svm.kernels import RBF, Function
from tests.support.kernel_cases import FLOAT32_RTOL, KERNEL_CASES, assert_close, generate_data
from tests.svm.devices.fits import FIT_CASES, ROW_COUNT, assert_fit_matches_cpu

distributed = pytest.importorskip("distributed")

TIMEOUT_SECONDS = 120
_, X, y = FIT_CASES["classification"]


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def client(cluster, monkeypatch):
    monkeypatch.setattr("svm.devices.cluster.hessian._MIN_REMOTE_WORK", 0)
    monkeypatch.setattr("svm.devices.cluster.hessian._MAX_VECTORS_PER_CALL", 64)
    with distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def intercept_calls(monkeypatch):
    """Return a function that installs `callback(method_name, calls)` before each round trip."""
    call_actors = DistributedRows._call_actors

    def install_callback(callback):
        def call_after_callback(self, method_name, calls):
            callback(method_name, calls)
            return call_actors(self, method_name, calls)

        monkeypatch.setattr(DistributedRows, "_call_actors", call_after_callback)

    return install_callback


def count_actors(client):
    return sum(client.run(lambda dask_worker: len(dask_worker.state.actors)).values())


def wait_until_actors_are_freed(client):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while count_actors(client):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("name", KERNEL_CASES)
@pytest.mark.parametrize("storage", ["dense", "sparse", "wide_sparse"])
def test_products(name, storage):
    kernel, reference = KERNEL_CASES[name]
    dense, data = generate_data(storage, 150, 0)
    rng = np.random.default_rng(1)
    rows, columns = rng.integers(150, size=(2, 67))
    x = rng.standard_normal(67)
    expected = reference(dense[rows], dense[columns]) @ x
    hessian = dispatch.build_hessian("dask", kernel, data, 0)
    assert_close(hessian.product(x, columns, rows), expected)
    assert_close(hessian.product(x, columns, rows[:1]), expected[:1], 1e-11)  # on one worker only
    if rough := hessian.rough():
        assert_close(rough.product(x, columns, rows), expected, FLOAT32_RTOL)
        estimate, error = rough.estimate_product(x, columns, rows)
        assert (np.abs(estimate - expected) <= error).all()
        assert np.isfinite(error).all() == (name not in ("composite", "conformal"))
    dispatch.release_hessian(hessian)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_symmetric_products_with_repeated_indices(storage, intercept_calls, monkeypatch):
    monkeypatch.setattr("svm.devices.cluster.hessian._VECTORS_PER_STRIP", 300)
    method_names = []
    intercept_calls(lambda method_name, calls: method_names.append(method_name))
    kernel, reference = KERNEL_CASES["rbf"]
    dense, data = generate_data(storage, 700, 0)
    rng = np.random.default_rng(1)
    columns, x = rng.integers(700, size=701), rng.standard_normal(701)
    hessian = dispatch.build_hessian("dask", kernel, data, 0)
    assert_close(hessian.product(x, columns), reference(dense, dense[columns]) @ x)
    assert method_names.count("multiply_both_sides") == 3
    dispatch.release_hessian(hessian)


@pytest.mark.parametrize("name", FIT_CASES)
def test_fit_and_prediction_match_the_cpu(name, client, intercept_calls):
    method_names = set()
    intercept_calls(lambda method_name, calls: method_names.add(method_name))
    assert_fit_matches_cpu(name, "dask")
    assert method_names >= {"store_rows", "multiply_float32", "evaluate_expansion"}
    wait_until_actors_are_freed(client)


def test_each_row_is_sent_to_one_worker(intercept_calls):
    partitions = []
    intercept_calls(
        lambda method_name, calls: method_name == "store_rows" and partitions.append(calls[0][1][0])
    )
    svm.SVC(device="dask").fit(X, y)
    assert len(partitions) == 2
    assert min(map(len, partitions)) > 0.4 * ROW_COUNT
    assert sorted(np.concatenate(partitions)[:, 0]) == sorted(X[:, 0])


def test_an_interrupt_frees_the_partitions(client, intercept_calls):
    def interrupt_fit(method_name, calls):
        if method_name == "multiply_float32":
            assert count_actors(client) == 2
            raise KeyboardInterrupt

    intercept_calls(interrupt_fit)
    for estimator in (
        svm.SVC(device="dask"),
        svm.SVCCV(device="dask", cv=[(np.arange(ROW_COUNT), np.arange(9))], gammas=1),
    ):
        with pytest.raises(KeyboardInterrupt) as interrupt:  # its traceback keeps the Hessian alive
            estimator.fit(X, y)
        wait_until_actors_are_freed(client)
        assert interrupt.traceback


def test_an_exception_of_the_kernel_reaches_the_caller():
    client_pid = os.getpid()
    kernel = Function(lambda X, Z: X @ Z.T if os.getpid() == client_pid else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        svm.SVC(kernel=kernel, device="dask").fit(X, y)


def test_a_fit_inside_a_task_runs_on_its_worker(client):
    model = client.submit(svm.SVC(device="dask").fit, X, y).result(TIMEOUT_SECONDS)
    assert model.objective_ == pytest.approx(svm.SVC().fit(X, y).objective_)


def test_a_closed_client_is_reported(client, intercept_calls):
    intercept_calls(lambda method_name, calls: method_name == "multiply_float32" and client.close())
    with pytest.raises(DeviceError, match="needs a running client"):
        svm.SVC(device="dask").fit(X, y)


@pytest.mark.parametrize("direct_to_workers", [False, True])
def test_a_killed_worker_gives_the_same_model(client, intercept_calls, direct_to_workers):
    client.direct_to_workers = direct_to_workers
    client.wait_for_workers(2, TIMEOUT_SECONDS)
    pids = list(client.run(os.getpid).values())[:1]
    intercept_calls(
        lambda method_name, calls: (
            method_name == "multiply_float32" and pids and os.kill(pids.pop(), signal.SIGKILL)
        )
    )
    assert_fit_matches_cpu("classification", "dask")
    assert not pids


def test_a_call_that_kills_its_workers_is_reported(client):
    client.wait_for_workers(2, TIMEOUT_SECONDS)
    client_pid = os.getpid()
    kernel = Function(lambda X, Z: RBF()(X, Z) if os.getpid() == client_pid else os._exit(1))
    with pytest.raises(DeviceError, match=r"lost a worker|has none"):
        svm.SVC(kernel=kernel, device="dask").fit(X, y)
