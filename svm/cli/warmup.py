"""`svm warmup`: `qpkit warmup`, followed by small fits that together call all of svm's compiled code."""

import argparse
import functools
from collections.abc import Callable

import numpy as np
from scipy import sparse

import qpkit
import qpkit.cli
import svm
from qpkit.linalg.types import Floats
from svm.kernels import RBF, Linear, Precomputed


def _compile_estimators(X: Floats | sparse.csr_array) -> None:
    y = np.arange(X.shape[0]) % 3
    for kernel in ("linear", "rbf", "laplacian", RBF() + Linear()):
        for estimator in (svm.SVC(probability=True), svm.SVR(), svm.SVR(tol=1e-9)):
            estimator.set_params(kernel=kernel).fit(X, y).predict(X)
            estimator.predict(X[:1])
    svm.SVC(probability=True).fit(X[:30], y[:30]).predict_proba(X)
    for model in (svm.LinearSVC(), svm.LinearSVR(), svm.KernelDiscriminant(), svm.KernelLogistic()):
        model.fit(X, y).predict(X)
    # The large constant feature slows coordinate descent, so that Newton's method runs too.
    svm.LinearSVC(multi_class="crammer_singer", intercept_scaling=100).fit(X, y)


def _compile_hessian_methods(hessian: qpkit.Hessian) -> None:
    for rows in (np.arange(hessian.size), np.arange(2)):
        hessian.product(np.ones(hessian.size), rows=rows)
        hessian.block(rows, rows)


def _compile_kernel_caches() -> None:
    """Call the cached and stored Hessians directly, because a fit uses them only on some iterates."""
    X = np.random.default_rng(0).normal(size=(700, 300))  # enough features for a row cache
    y = np.arange(len(X)) % 3
    kernel = RBF(0.003)
    hessian = kernel.hessian(X, cache_size=3)  # too small a cache for the full matrix
    _compile_hessian_methods(hessian.rough() or hessian)
    svm.SVC(gamma=0.1).fit(np.tile(X[:, :4], (2, 1)), np.tile(y, 2))  # pairs too large for a stored block
    for is_writeable in (True, False):  # joblib passes read-only arrays to its workers
        K = kernel(X)
        K.flags.writeable = is_writeable
        _compile_hessian_methods(Precomputed().hessian(K))
        svm.SVC(kernel="precomputed", probability=True).fit(K, y).predict_proba(K)


def list_warmup_steps() -> dict[str, Callable[[], object]]:
    """Return the steps by name. They are independent, because the wheel's build runs them in parallel."""
    rng = np.random.default_rng(0)
    X_sparse = sparse.random_array((300, 100), density=0.05, format="csr", rng=rng)
    datasets = {"dense": rng.normal(size=(300, 4)), "sparse": X_sparse, "mostly zero": X_sparse.toarray()}
    steps = {
        f"models of {name} data": functools.partial(_compile_estimators, X) for name, X in datasets.items()
    }
    return {**steps, "kernel caches": _compile_kernel_caches}


def run_warmup(_: argparse.Namespace) -> int:
    """Compile all code that is not yet cached, and return the exit code."""
    return qpkit.cli.main(["warmup"]) or qpkit.cli.run_warmup_steps(list_warmup_steps())
