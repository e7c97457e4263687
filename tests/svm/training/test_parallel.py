"""Thread limits, Dask clusters, progress bars and interruption."""

import io
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_info, threadpool_limits

import qpkit
import svm
from qpkit.backends import get_backend
from qpkit.runtime import threads
from tests.support.svm_samples import make_classes, make_curve


class RecordingBackend:
    """The smo backend, which records each solve's process, thread and thread limit in a file name."""

    name = "recording"

    def __init__(self, output_directory):
        self.output_directory = output_directory
        output_directory.mkdir(exist_ok=True)

    def refusal(self, qp):
        return None

    def solve(self, qp, parameters):
        (
            self.output_directory / f"{os.getpid()} {threading.get_ident()} {threads.get_thread_count()}"
        ).touch()
        return get_backend("smo").solve(qp, parameters)

    def read_records(self):
        """Return the sets of process ids, thread ids and thread limits of the solves."""
        return [
            set(map(int, part))
            for part in zip(*(path.name.split() for path in self.output_directory.iterdir()))
        ]


def test_pairs_folds_and_grid_points_run_on_a_dask_cluster(tmp_path):
    jobs = {
        "pairs": (lambda **parameters: svm.SVC(**parameters).fit(*make_classes(200, 5)), "dual_coef_"),
        "folds": (
            lambda **parameters: svm.SVC(probability=True, **parameters).fit(*make_classes(200)),
            "probA_",
        ),
        "grid": (
            lambda **parameters: svm.SVRCV(Cs=2, gammas=2, cv=3, **parameters).fit(*make_curve()),
            "best_score_",
        ),
    }
    local_backend = RecordingBackend(tmp_path / "local")
    expected = {name: getattr(fit(backend=local_backend), result) for name, (fit, result) in jobs.items()}
    addresses = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    addresses["scheduler_kwargs"]["dashboard_address"] = "127.0.0.1:0"  # its health page is always served
    with LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster, Client(cluster) as client:
        workers = set(client.run(os.getpid).values())
        used_processes = set()
        for name, (fit, result) in jobs.items():
            backend = RecordingBackend(tmp_path / name)
            with joblib.parallel_config(backend="dask"):
                assert_array_equal(getattr(fit(backend=backend), result), expected[name])
            assert backend.read_records()[0] & workers
            used_processes |= backend.read_records()[0]
        stacked = svm.SVC(probability=True).fit(*make_classes(1200, 8))
        with joblib.parallel_config(backend="dask"):
            assert_array_equal(clone(stacked).fit(*make_classes(1200, 8)).dual_coef_, stacked.dual_coef_)
        with joblib.parallel_config(backend="dask"), get_task_stream() as stream:
            cross_val_score(svm.SVC(backend="active_set"), *make_classes(100, 5), cv=2, n_jobs=-1)
        task_names = [str(task["key"]) for task in stream.data]
        assert any("_fit_and_score" in name for name in task_names)
        assert not any("_run_chunk" in name for name in task_names)
    assert used_processes - {os.getpid()} == workers


def test_multiprocessing_backend_runs_pairs_and_batches(tmp_path):
    data = make_classes(200, 4)
    problems = [qpkit.QP(np.eye(size), -np.ones(size)) for size in (2, 3, 4)]
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        model = svm.SVC(backend=RecordingBackend(tmp_path)).fit(*data)
        solutions = qpkit.solve_batch(problems)
    assert os.getpid() not in model.backend.read_records()[0]
    assert_array_equal(model.dual_coef_, clone(model).fit(*data).dual_coef_)
    assert [solution.x.sum() for solution in solutions] == pytest.approx([2, 3, 4])


@pytest.mark.parametrize(("configured_n_jobs", "n_jobs"), [(1, None), (None, 1), (2, 1)])
def test_one_job_under_loky_is_one_worker(configured_n_jobs, n_jobs, tmp_path):
    with joblib.parallel_config(backend="loky", n_jobs=configured_n_jobs):
        model = svm.SVC(n_jobs=n_jobs, backend=RecordingBackend(tmp_path)).fit(*make_classes(200, 4))
    assert model.backend.read_records() == [{os.getpid()}, {threading.get_ident()}, {1}]


def test_cross_validation_on_threads_restores_the_blas_thread_counts():
    initial_info = threadpool_info()
    with joblib.parallel_config(backend="threading"):
        cross_val_score(svm.SVC(), *make_classes(1500, 3), cv=6, n_jobs=2)
    assert threadpool_info()[: len(initial_info)] == initial_info


@pytest.mark.parametrize("class_count", [2, 5])
def test_thread_limits_are_applied_and_restored(class_count, tmp_path):
    data = make_classes(600, class_count)
    initial_info = threadpool_info()
    svm.SVC(n_jobs=1, backend=RecordingBackend(tmp_path)).fit(*data)
    with threadpool_limits(1):
        svm.SVC(backend=RecordingBackend(tmp_path)).fit(*data)
    assert RecordingBackend(tmp_path).read_records() == [{os.getpid()}, {threading.get_ident()}, {1}]
    assert threadpool_info()[: len(initial_info)] == initial_info


@pytest.mark.parametrize("class_count", [2, 6])
def test_results_are_identical_for_any_thread_count(class_count):
    X, y = make_classes(2500, class_count)

    def fit_probabilities(n_jobs):
        return svm.SVC(probability=True, n_jobs=n_jobs).fit(X, y).predict_proba(X)

    with ThreadPoolExecutor(2) as pool:
        for result in [fit_probabilities(None), *pool.map(fit_probabilities, [None, 2])]:
            assert_array_equal(result, fit_probabilities(1))


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("estimator_class", "label"), [(svm.SVC, "class pairs"), (svm.SVCCV, "folds and gammas")]
)
def test_progress_is_shown_only_if_verbose(estimator_class, label, monkeypatch):
    parameters = {"Cs": [1], "gammas": 1} if estimator_class is svm.SVCCV else {}
    monkeypatch.setattr(sys, "stderr", FakeTerminal())
    estimator_class(**parameters).fit(*make_classes(600, 3))
    assert not sys.stderr.getvalue()
    estimator_class(verbose=True, **parameters).fit(*make_classes(600, 3))
    assert label in sys.stderr.getvalue()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("class_count", [2, 3])
def test_ctrl_c_stops_a_long_fit_and_its_threads(class_count):
    model = svm.SVC(C=1000)
    data = make_classes(150_000, class_count, feature_count=10, spread=5)
    model.fit(*make_classes(3000, class_count, feature_count=10))  # compiles the solver
    expected = model.support_
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data)
    time.sleep(0.3)
    # CPU time, unlike wall time, does not depend on the load of the machine.
    assert time.process_time() - start < 1.3 * threads.get_thread_count()
    assert np.array_equal(model.support_, expected)
