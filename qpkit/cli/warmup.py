"""`qpkit warmup`: short solves that together call all compiled code with all its argument types."""

import argparse
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

import qpkit
from qpkit.backends import BACKENDS
from qpkit.cli.runner import run_warmup_steps
from qpkit.linalg.types import Floats, Indices
from qpkit.optimality.residuals import compute_data_extents

# Some code paths are selected only above a size threshold, so each kind of problem comes in two sizes.
_SMALL_SIZE = 8
_LARGE_SIZE = 240

# These shapes exceed the thresholds at which the low-rank backend switches methods.
_LONG_DIMENSION = 4100
_SHORT_DIMENSION = 40
_SQUARE_DIMENSION = 700


class _ImplicitHessian(qpkit.Hessian):
    """The positive definite Toeplitz matrix 0.5 ** |i - j|."""

    def __init__(self, size: int) -> None:
        self.size = size

    def diagonal(self) -> Floats:
        return np.ones(self.size)

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return 0.5 ** np.abs(rows[:, None] - columns)


def _generate_matrices(row_count: int, column_count: int) -> tuple[Floats, sparse.coo_array]:
    """Return a dense and a sparse random matrix."""
    rng = np.random.default_rng(0)
    shape = (row_count, column_count)
    return rng.normal(size=shape), sparse.random_array(shape, density=min(0.5, 3 / min(shape)), rng=rng)


def _generate_hessians(n: int) -> Iterator[Any]:
    yield from (None, _ImplicitHessian(n), sparse.eye_array(n), qpkit.LowRank(np.empty((n, 0)), 1.0))
    yield qpkit.BlockDiagonal(np.eye(n) + 1, np.arange(n), [0, n // 2, n])
    for factor in _generate_matrices(n, n // 4):
        yield from (factor @ factor.T, factor @ factor.T + sparse.eye_array(n))
        yield from (qpkit.LowRank(factor), qpkit.LowRank(factor, 1.0))


def _generate_problems(n: int) -> Iterator[qpkit.QP]:
    """Yield each type of G with dense and sparse constraints, without and with general inequalities."""
    g = 3 * np.random.default_rng(0).normal(size=n)
    disjoint_sums = np.kron(np.eye(2), np.ones(n // 2))
    constraints = zip(_generate_matrices(n, n), (disjoint_sums, sparse.csr_array(disjoint_sums)))
    for G, (A, C) in itertools.product(_generate_hessians(n), constraints):
        yield qpkit.QP(G, g, C=C, d=np.ones(2), lb=0, ub=1)
        yield qpkit.QP(G, g, A, -1.0, C, 1.0, lb=-1, ub=1)


def _compile_backend(backend: str) -> None:
    for qp in _generate_problems(_SMALL_SIZE):
        with contextlib.suppress(qpkit.UnsupportedProblemError):
            qpkit.solve(qp, backend, warm_start=qpkit.solve(qp, backend, max_iter=50), max_iter=50)
    epigraph = qpkit.QP(None, np.ones(_LARGE_SIZE), sparse.eye_array(_LARGE_SIZE), 0.0)
    for qp in (*_generate_problems(_LARGE_SIZE), epigraph):
        with contextlib.suppress(qpkit.UnsupportedProblemError):
            solver = qpkit.Solver(qp, backend, max_iter=2)
            solver.solve()
            solver.solve()


def _compile_extreme_shapes() -> None:
    wide_factors = _generate_matrices(_LARGE_SIZE, _LONG_DIMENSION)
    for factor in (*wide_factors, *_generate_matrices(_SQUARE_DIMENSION, _SQUARE_DIMENSION)):
        qp = qpkit.QP(qpkit.LowRank(factor), np.arange(factor.shape[0]) - 9.0, lb=0, ub=1)
        for problem in (qp, qp.replace(A=np.ones(qp.n), b=1)):
            qpkit.solve(problem, "low_rank", max_iter=2)
    identity = qpkit.LowRank(np.empty((_SHORT_DIMENSION, 0)), 1.0)
    for A in _generate_matrices(_LONG_DIMENSION, _SHORT_DIMENSION):
        qpkit.solve(qpkit.QP(identity, np.ones(_SHORT_DIMENSION), A, -1), "low_rank", max_iter=2)


def _compile_other_entry_points() -> None:
    problems = list(_generate_problems(_SMALL_SIZE))
    qpkit.solve_batch(problems)
    qpkit.solve_stacked(np.eye(2), np.eye(2)).compute_gradients(np.ones(2))
    for qp in problems:
        solver = qpkit.Solver(qp)
        qpkit.derivatives(qp, solver.solve(), qp.g)
        solver.update(g=-qp.g)
        solver.solve()
        for _ in range(2):  # the second update finds the rows two-sided
            solver.update(b_upper=qp.b + 1)
        qpkit.dual(qp)
        compute_data_extents(qp.linear, np.ones(qp.n), np.ones(qp.n), np.empty(qp.n))
        qpkit.conflict(qp.replace(d=100.0))
    _, C = _generate_matrices(_SHORT_DIMENSION, _LARGE_SIZE)
    qp = qpkit.QP(sparse.eye_array(_LARGE_SIZE), np.ones(_LARGE_SIZE), C=C, d=0.0)
    qpkit.derivatives(qp, qpkit.solve(qp), qp.g)
    qpkit.least_squares(np.eye(2), np.ones(2), lb=0)


def list_warmup_steps() -> dict[str, Callable[[], object]]:
    """Return the steps by name. They are independent, because the wheel's build runs them in parallel."""
    steps = {name: functools.partial(_compile_backend, name) for name in BACKENDS if name != "cvxpy"}
    return {
        **steps,
        "very wide and very tall problems": _compile_extreme_shapes,
        "batches, updates and diagnosis": _compile_other_entry_points,
    }


def run_warmup(_: argparse.Namespace) -> int:
    """Compile all code that is not yet cached, and return the exit code."""
    return run_warmup_steps(list_warmup_steps())
