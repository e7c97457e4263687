"""`fit`, batch `predict` and one-row `predict` of the seven estimators that scikit-learn also has.

python -m tests.benchmarks.svm_sweep [--cpu-time] [filter...]

A filter is part of a cell's name, such as "NuSVR", "sparse" or ", 100 rows". Each side of a cell runs in a
forked process, which gives it a timeout and its own peak memory. The benchmark therefore needs Linux.
--cpu-time reports processor time in place of elapsed time, for a machine with other load.
"""

import functools
import itertools
import math
import multiprocessing
import resource
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
import sklearn.svm
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

import svm
from tests.benchmarks import report
from tests.support.linear_objective import compute_primal_objective

CPU_TIME_FLAG = "--cpu-time"
CALLS = ("fit", "predict", "one row")
KERNELS = ("linear", "rbf", "poly", "sigmoid", "precomputed")
MIN_PEER_TIMEOUT = 4.0
PEER_TIMEOUT_RATIO = 1.5  # of our slowest call, so that a timeout shows which side is faster
OUR_TIMEOUT = 60.0
TEST_ROW_COUNT = 200
CACHE_MEGABYTES = 200  # the default cache_size
OBJECTIVE_TOLERANCE = 1e-5
MAX_OBJECTIVE_ROWS = 10_000  # the objective of a kernel model needs the support vectors' whole matrix
GAMMA = 0.5  # for rows of about unit norm


class Cell(NamedTuple):
    estimator: str
    variant: str  # the kernel, or the penalty of a linear estimator
    storage: str
    row_count: int
    class_count: int = 2

    def __str__(self):
        classes = f", {self.class_count} classes" if self.estimator.endswith("SVC") else ""
        return f"{self.estimator} {self.variant}, {self.storage}, {self.row_count} rows{classes}"


class Measurement(NamedTuple):
    seconds: list  # of each of CALLS that finished
    megabytes: float = math.nan
    objective: float = math.nan


def list_cells():
    """Return cells in which every estimator meets every kernel, storage and size, but not all at once."""
    cells = []
    storages = itertools.cycle(("dense", "sparse"))
    for estimator, kernel in itertools.product(("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"), KERNELS):
        storage = next(storages)
        cells += [Cell(estimator, kernel, storage, 100), Cell(estimator, kernel, storage, 2000)]
    for class_count, row_count in ((10, 100), (10, 4000), (100, 2000), (1000, 3000)):
        for estimator, kernel in (("SVC", "linear"), ("SVC", "rbf"), ("NuSVC", "poly")):
            cells.append(Cell(estimator, kernel, next(storages), row_count, class_count))
    cells += [Cell("SVC", "rbf", "dense", 100_000), Cell("SVC", "linear", "sparse", 100_000)]
    cells += [Cell("SVR", "linear", "dense", 100_000), Cell("OneClassSVM", "rbf", "sparse", 20_000)]
    for storage in ("dense", "sparse"):
        for row_count in (100, 5000, 100_000):
            cells.append(Cell("LinearSVR", "l2", storage, row_count))
            cells += [Cell("LinearSVC", penalty, storage, row_count) for penalty in ("l2", "l1")]
        cells += [Cell("LinearSVC", penalty, storage, 5000, 10) for penalty in ("l2", "l1")]
        cells.append(Cell("LinearSVC", "l2", storage, 3000, 1000))
    return [cell._replace(storage="dense") if cell.variant == "precomputed" else cell for cell in cells]


def generate_data(cell):
    """Return X, y and the test rows. Dense rows have 20 features, and sparse ones about 20 of 5000."""
    rng = np.random.default_rng(0)
    count = cell.row_count + TEST_ROW_COUNT
    y = np.arange(count) % cell.class_count
    if cell.storage == "dense":
        X = (0.6 * rng.normal(size=(cell.class_count, 20))[y] + rng.normal(size=(count, 20))) / 5
    else:  # word frequencies follow a power law, and a third of the words depend on the class
        columns = (5000 * rng.random((count, 20)) ** 4).astype(np.int32)
        columns[:, :7] = (columns[:, :7] + rng.integers(5000, size=cell.class_count)[y, None]) % 5000
        arrays = rng.uniform(0.1, 0.3, columns.size), columns.ravel(), np.arange(0, columns.size + 1, 20)
        X = sparse.csr_matrix(arrays, shape=(count, 5000))
        X.sum_duplicates()
    if cell.estimator.endswith("SVR"):
        y = np.tanh(X @ rng.normal(size=X.shape[1])) + 0.1 * rng.normal(size=count)
    if cell.variant == "precomputed":
        X = pairwise_kernels(X, X[: cell.row_count], "rbf", gamma=GAMMA)
    return X[: cell.row_count], y[: cell.row_count], X[cell.row_count :]


def build_estimator(library, cell):
    if cell.variant in KERNELS:
        return getattr(library, cell.estimator)(kernel=cell.variant, gamma=GAMMA)
    return getattr(library, cell.estimator)(**({"penalty": "l1"} if cell.variant == "l1" else {}))


def compute_squared_norms(model, X, coef, class_indices):
    """Return a matrix whose entries (c, d) and (d, c) sum to ||w||^2 of the pair of classes c and d."""
    squared_norms = np.zeros((len(coef) + 1,) * 2)
    support = model.support_
    if model.kernel == "precomputed":
        K = X[np.ix_(support, support)]
    else:
        K = pairwise_kernels(X[support], metric=model.kernel, filter_params=True, gamma=GAMMA, coef0=0)
    for c in np.unique(class_indices):
        is_own = class_indices == c
        values = coef[:, is_own] @ K[is_own]
        squared_norms[c, np.arange(len(coef) + 1) != c] += (values[:, is_own] * coef[:, is_own]).sum(axis=1)
        others = np.flatnonzero(~is_own)
        d = class_indices[others]
        np.add.at(squared_norms[c], d, values[d - (d > c), others] * coef[c - (c > d), others])
    return squared_norms


def compute_objective(cell, model, X, y):
    """Return the minimised objective: the primal of a linear estimator, and the dual of a kernel one."""
    if cell.variant not in KERNELS:
        return compute_primal_objective(model, X, y)
    coef = model.dual_coef_.toarray() if sparse.issparse(model.dual_coef_) else model.dual_coef_
    class_indices = y[model.support_] if cell.estimator.endswith("SVC") else np.zeros(coef.shape[1], int)
    squared_norms = compute_squared_norms(model, X, coef, class_indices)
    if cell.estimator == "NuSVC":  # each pair's coefficients were divided by its margin
        sums = np.array([np.insert(abs(coef[:, class_indices == c]).sum(1), c, 1) for c in model.classes_])
        return (squared_norms / (sums + sums.T) ** 2).sum()
    linear_terms = {
        "SVC": -abs(coef),
        "SVR": model.epsilon * abs(coef[0]) - coef[0] * y[model.support_] if cell.estimator == "SVR" else 0,
        "NuSVR": -coef[0] * y[model.support_],
    }
    return squared_norms.sum() / 2 + np.sum(linear_terms.get(cell.estimator, 0))


def time_call(function):
    """Return the minimum time of `function`. The first call after a fork is slow, so short calls repeat.

    That call also restarts the BLAS threads, which then busy-wait for a while.
    """
    clock = time.process_time if CPU_TIME_FLAG in sys.argv else time.perf_counter
    times = []
    while sum(times) < (0.05 if len(times) >= 5 else 0.4):
        start = clock()
        function()
        times.append(clock() - start)
        if len(times) == 1:
            report.wait_for_idle_threads()
    return min(times)


def run_calls(library, cell, data, connection):
    """Send a `Measurement` after each call, so that a timeout keeps the earlier ones."""
    X, y, X_test = data
    model = build_estimator(library, cell)
    initial_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = []
    for function, *arguments in ((model.fit, X, y), (model.predict, X_test), (model.predict, X_test[:1])):
        seconds.append(time_call(functools.partial(function, *arguments)))
        megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_kilobytes) / 1024
        connection.send(Measurement(seconds, megabytes))
    has_large_matrix = cell.variant in KERNELS and cell.row_count > MAX_OBJECTIVE_ROWS
    objective = math.nan if has_large_matrix else compute_objective(cell, model, X, y)
    connection.send(Measurement(seconds, megabytes, objective))


def measure_side(library, cell, data, timeout):
    """Return the measurement of the calls that each finish within `timeout`."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=run_calls, args=(library, cell, data, sender))
    process.start()
    sender.close()
    measurement = Measurement([])
    try:
        for step_timeout in (timeout,) * len(CALLS) + (OUR_TIMEOUT,):
            if not receiver.poll(step_timeout):
                break
            measurement = receiver.recv()
    finally:
        process.kill()
        process.join()
    return measurement


def load_compiled_code(cell):
    """Fit a smaller cell in this process, so that the forked ones do not time the loading of code."""
    max_rows = 1600 if cell.variant in KERNELS else 5000
    cell = cell._replace(row_count=min(cell.row_count, max_rows), class_count=min(cell.class_count, 4))
    X, y, X_test = generate_data(cell)
    model = build_estimator(svm, cell).set_params(n_jobs=1).fit(X, y)
    model.predict(X_test)
    model.predict(X_test[:1])


def compare_cell(cell, ratios, failures):
    """Print a row. A ratio is a lower bound where the peer timed out, and a dash after that call."""
    load_compiled_code(cell)
    data = generate_data(cell)
    ours = measure_side(svm, cell, data, OUR_TIMEOUT)
    our_seconds = ours.seconds + [OUR_TIMEOUT] * (len(CALLS) - len(ours.seconds))
    peer_timeout = max(MIN_PEER_TIMEOUT, PEER_TIMEOUT_RATIO * max(our_seconds))
    peer = measure_side(sklearn.svm, cell, data, peer_timeout)
    columns = []
    for index, (call, seconds) in enumerate(zip(CALLS, our_seconds)):
        text = "-"
        if index < len(peer.seconds):
            ratios[call][str(cell)] = peer.seconds[index] / seconds
            text = f"{peer.seconds[index] / seconds:.2f}x"
        elif index == len(peer.seconds):
            text = f"over {peer_timeout / seconds:.2f}x"
        columns += [report.format_duration(seconds), text]
    excess = (ours.objective - peer.objective) / abs(peer.objective)
    if excess > OBJECTIVE_TOLERANCE:
        failures["a worse objective"].append(str(cell))
    if ours.megabytes > 2 * peer.megabytes + CACHE_MEGABYTES:
        failures["over twice the peer's memory plus cache_size"].append(str(cell))
    columns += [f"{ours.megabytes:.0f}", f"{peer.megabytes:.0f}", f"{excess:+.0e}"]
    report.print_row(cell, *("-" if "nan" in column else column for column in columns))


def main(filters):
    warnings.simplefilter("ignore")  # scikit-learn's defaults do not always converge
    cells = {str(cell): cell for cell in list_cells()}
    ratios = {call: {} for call in CALLS}
    failures = {"a worse objective": [], "over twice the peer's memory plus cache_size": []}
    time_columns = (column for call in CALLS for column in (call, "ratio"))
    report.print_heading(
        "Sweep against scikit-learn", "cell", *time_columns, "MB", "peer's MB", "excess objective"
    )
    for name in report.select_names(cells, filters):
        compare_cell(cells[name], ratios, failures)
    for call, call_ratios in ratios.items():
        report.print_summary(f"{call}, where the peer finished", call_ratios)
        worst_cells = sorted(call_ratios, key=call_ratios.get)[:5]
        print("Lowest:", "; ".join(f"{call_ratios[name]:.2f}x ({name})" for name in worst_cells))
    for failure, names in failures.items():
        print(f"\nCells with {failure}: {'; '.join(names) or 'none'}")


if __name__ == "__main__":
    main([argument for argument in sys.argv[1:] if argument != CPU_TIME_FLAG])
