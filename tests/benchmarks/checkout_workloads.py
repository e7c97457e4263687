"""The workloads of `against_checkout`. They also run on older checkouts, so they use only the public API.

Each `prepare_` function builds the data and returns the call to time.
"""

import functools
import tempfile
from pathlib import Path

import numpy as np

import qpkit
import svm
from tests.benchmarks import files, kernel_varied, repeated, svm_search
from tests.benchmarks.svm_data import REGRESSION_DATASETS, WORKLOADS, load_dataset, load_workload
from tests.support.control_problem import build_control_problem
from tests.support.data import DATA
from tests.support.dense_problems import TOLERANCE, list_workloads


def prepare_solve(arguments, **options):
    return lambda: qpkit.solve(qpkit.QP(**arguments), **options)


def prepare_maros_meszaros(name):
    qp = qpkit.read_mat(DATA / "maros-meszaros" / f"{name}.mat")
    arguments = {key: getattr(qp, key).copy() for key in ("G", "g", "A", "b", "C", "d", "lb", "ub")}
    return prepare_solve(arguments | {"constant": qp.constant}, tol=TOLERANCE)


def prepare_banded_control(n):
    return prepare_solve(build_control_problem(n), backend="interior_point")


def prepare_factor_portfolio(backend, n=20_000, factor_count=50):
    rng = np.random.default_rng(0)
    G = qpkit.LowRank(rng.standard_normal((n, factor_count)) / factor_count**0.5, rng.uniform(0.1, 1, n))
    arguments = {"G": G, "g": -0.1 * rng.standard_normal(n), "C": np.ones((1, n)), "d": 1.0, "lb": 0.0}
    return prepare_solve(arguments, backend=backend, tol=TOLERANCE)


def prepare_dense(name):
    return prepare_solve(list_workloads()[name](), tol=TOLERANCE, rtol=0)


def prepare_sequence(name):
    return repeated.prepare_qpkit(*repeated.SEQUENCES[name]())


def prepare_batch(name, problem_count=2000):
    generate, n = repeated.BATCHES[name]
    problems = [qpkit.QP(**generate(n, seed)) for seed in range(problem_count)]
    return lambda: qpkit.solve_batch(problems, tol=TOLERANCE)


@functools.cache
def get_kernel_model(name):
    """Return one estimator for each workload, so that `predict` reuses the fitted model."""
    return (svm.SVR if name in REGRESSION_DATASETS else svm.SVC)(**WORKLOADS[name][1])


def prepare_kernel_fit(name):
    data, _ = load_workload(name)
    return functools.partial(get_kernel_model(name).fit, data.X, data.y)


def prepare_kernel_predict(name, row_count=None):
    data, _ = load_workload(name)
    model = get_kernel_model(name)
    if not hasattr(model, "support_"):
        model.fit(data.X, data.y)
    return functools.partial(model.predict, data.X_test[:row_count])


def prepare_other_kernel_fit(name):
    case = next(case for case in kernel_varied.CASES if str(case) == name)
    return functools.partial(
        getattr(svm, case.model)(**case.settings).fit, *kernel_varied.load_case_data(case)
    )


def prepare_linear_fit(name, row_count, class_name, **parameters):
    return functools.partial(getattr(svm, class_name)(**parameters).fit, *load_dataset(name, row_count)[:2])


def prepare_search(name):
    X, y, grid, _, search_class = svm_search.build_search(name)
    return functools.partial(search_class(Cs=grid["C"], gammas=grid["gamma"], cv=5).fit, X, y)


def prepare_read_qps(name):
    directory = tempfile.TemporaryDirectory()  # deleted when the returned closure is
    qp = files.generate_problem(100_000, files.ENTRIES_PER_COLUMN[name])
    qpkit.write_qps(qp, Path(directory.name, "problem.qps"))
    return lambda: qpkit.read_qps(Path(directory.name, "problem.qps"))


def bind_names(prepare, names):
    """Return a group: a dict from each of `names` to `prepare` with that name as its argument."""
    return {name: functools.partial(prepare, name) for name in names}


GROUPS = {
    "Maros-Meszaros, under 10 ms": bind_names(
        prepare_maros_meszaros,
        ["HS21", "HS118", "QAFIRO", "DUAL1", "DUALC1", "PRIMALC1", "CVXQP2_S", "QSC205", "QSCSD1", "QBRANDY"],
    ),
    "Maros-Meszaros, over 10 ms": bind_names(
        prepare_maros_meszaros,
        ["AUG2DQP", "CONT-100", "CVXQP1_M", "LISWET1", "Q25FV47", "QSHIP08L", "STADAT1", "STCQP2"],
    ),
    "large sparse": {
        "control, 100 000 variables": lambda: prepare_banded_control(100_000),
        "factor portfolio, interior_point": lambda: prepare_factor_portfolio("interior_point"),
        "factor portfolio, auto": lambda: prepare_factor_portfolio("auto"),
    },
    "dense, small": bind_names(
        prepare_dense, ["general-10", "general-20", "box-20", "portfolio-10", "GNAR0", "LIPMWALK0"]
    ),
    "dense, large": bind_names(
        prepare_dense, ["general-100", "general-500", "box-200", "box-1000", "portfolio-500", "QUADCMPC3"]
    ),
    "control loop": bind_names(prepare_sequence, [name for name in repeated.SEQUENCES if "control" in name]),
    "frontier": bind_names(prepare_sequence, [name for name in repeated.SEQUENCES if "frontier" in name]),
    "batch": bind_names(prepare_batch, repeated.BATCHES),
    "kernel fit": bind_names(prepare_kernel_fit, WORKLOADS),
    "kernel predict": {
        **bind_names(prepare_kernel_predict, ["a9a", "codrna", "letter", "cadata"]),
        "codrna, one row": lambda: prepare_kernel_predict("codrna", 1),
    },
    "other kernel models": bind_names(
        prepare_other_kernel_fit,
        [
            "htru2 100 SVC",
            "pendigits 500 SVC",
            "abalone 2000 SVR",
            "a9a 10000 SVC kernel=poly degree=2",
            "htru2 12000 SVC C=1000",
            "codrna 10000 NuSVC nu=0.2",
            "ijcnn1 10000 OneClassSVM nu=0.1",
            "codrna 10000 SVC probability=True",
        ],
    ),
    "linear SVMs": {
        "a9a, SVC(linear)": lambda: prepare_linear_fit("a9a", 26000, "SVC", kernel="linear"),
        "codrna, hinge": lambda: prepare_linear_fit("codrna", 48000, "LinearSVC", loss="hinge"),
        "w8a, squared_hinge": lambda: prepare_linear_fit("w8a", 40000, "LinearSVC"),
        "news20, squared_hinge": lambda: prepare_linear_fit("news20", 3000, "LinearSVC"),
        "cadata, epsilon_insensitive": lambda: prepare_linear_fit("cadata", 16000, "LinearSVR"),
        "a9a, l1": lambda: prepare_linear_fit("a9a", 10000, "LinearSVC", penalty="l1"),
    },
    "SVCCV and SVRCV": bind_names(prepare_search, ["htru2", "abalone", "a9a"]),
    "QPS reading": bind_names(prepare_read_qps, files.ENTRIES_PER_COLUMN),
}
