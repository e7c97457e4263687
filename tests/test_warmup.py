"""Coverage of the warmup commands. The test runs this file as a script, in a process with no loaded code."""

import contextlib
import gc
import importlib
import itertools
import os
import pkgutil
import subprocess
import sys
import warnings

import numpy as np
from numba.core.dispatcher import Dispatcher
from scipy import sparse

import qpkit
import qpkit.cli
import svm
import svm.cli
from tests.support import planted
from tests.support.paths import ROOT


def import_modules(package):
    """Import every module, except those that need an optional dependency that is not installed."""
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if module.name in ("qpkit.interop.jax", "qpkit.interop.torch"):
            continue  # they have no compiled code, and their libraries make the tests that fork unsafe
        try:
            importlib.import_module(module.name)
        except ImportError as error:
            if (error.name or "").startswith(("qpkit", "svm")):
                raise


def get_compiled_signatures(package):
    """Return (name, signature) for each loaded signature of each compiled entry point of `package`."""
    import_modules(package)
    return {
        (f"{function.__module__}.{function.__name__}", str(signature))
        for function in gc.get_objects()  # also finds those in closures, tables and classes
        if issubclass(type(function), Dispatcher) and not function.targetoptions.get("no_cpython_wrapper")
        if function.__module__.startswith(package.__name__)
        for signature in function.signatures or ["never called"]
    }


def run_varied_solves():
    hessian_types = ["dense", "sparse", "diagonal", "low_rank", "implicit"]
    generators = [
        planted.generate_optimal,
        planted.generate_box,
        planted.generate_infeasible,
        planted.generate_unbounded,
    ]
    for seed, (generate, hessian, is_sparse) in enumerate(
        itertools.product(generators, hessian_types, [False, True])
    ):
        qp = generate(seed, n=[6, 30, 130][seed % 3], hessian=hessian, sparse=is_sparse).qp
        for backend in ("auto", "active_set", "interior_point", "smo", "low_rank", "osqp"):
            with contextlib.suppress(qpkit.UnsupportedProblemError):
                solution = qpkit.solve(qp, backend, time_limit=0.1)
        if solution.x is not None:
            qpkit.kkt_residuals(qp, solution.x.astype(np.float32))
        if qp.n < 10:
            qpkit.least_violation(qp)
            qpkit.solve(qpkit.dual(qp).problem)
    G = np.asfortranarray(np.eye(3, dtype=np.float32))
    g = np.broadcast_to(1, 3)
    qpkit.solve_batch([qpkit.QP(G, g, sparse.coo_matrix(G), g), qpkit.QP(G, g, lb=0)] * 40)
    qpkit.least_squares(G, g, lb=2)


def run_varied_fits():
    rng = np.random.default_rng(1)
    X_float32 = rng.normal(size=(500, 7)).astype(np.float32)
    X_read_only = rng.normal(size=(40, 3))
    X_read_only.flags.writeable = False
    for X in (
        X_float32,
        X_read_only,
        sparse.csc_matrix(X_read_only),
        sparse.random_array((260, 900), density=0.02, rng=rng),
    ):
        y = rng.integers(2 if X is X_float32 else 4, size=X.shape[0])
        models = [svm.NuSVC(nu=0.7, kernel="poly"), svm.SVC(C=30, probability=True), svm.OneClassSVM()]
        models += [
            svm.NuSVR(kernel="sigmoid"),
            svm.LinearSVC(loss="hinge"),
            svm.LinearSVC("l1"),
            svm.LinearSVR(),
        ]
        if X is X_read_only:
            models += [svm.KernelLogistic(), svm.KernelDiscriminant(), svm.SVCCV(cv=2), svm.SVRCV(cv=2)]
        for model in models:
            model.fit(X, y).predict(X)
    svm.SVR(cache_size=5).fit(rng.normal(size=(900, 400)), rng.normal(size=900))
    K = X_float32.astype(np.float64) @ X_float32.T
    K.flags.writeable = False
    svm.SVC(kernel="precomputed").fit(K, X_float32[:, 0] > 0).predict(K)
    svm.SVR(kernel=svm.kernels.RBF() * svm.kernels.Laplacian(), cache_size=1).fit(X_float32, X_float32[:, 0])


def test_warmup_compiles_every_signature():
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run([sys.executable, "-P", __file__], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for package, run_workload, packages in (
        (qpkit, run_varied_solves, [qpkit]),
        (svm, run_varied_fits, [qpkit, svm]),
    ):
        assert package.cli.main(["warmup"]) == 0
        before = set().union(*map(get_compiled_signatures, packages))
        run_workload()
        assert not (new_signatures := set().union(*map(get_compiled_signatures, packages)) - before), (
            new_signatures
        )
    assert not (never_called := [name for name, signature in before if signature == "never called"]), (
        never_called
    )
