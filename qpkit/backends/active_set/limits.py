"""Runs the compiled solve in chunks of iterations, to check for Ctrl-C and the deadline between them."""

import math

from numba import types

from qpkit.backends.active_set.block_pivoting import OUTCOME_RADIX, run_block_pivoting
from qpkit.backends.active_set.pivoting import RESUMED, UNFINISHED
from qpkit.backends.active_set.working_set import is_in_dual_method
from qpkit.jit.direct_call import bind_signature
from qpkit.linalg.types import Floats
from qpkit.runtime import clock, threads

type DenseArguments = tuple[Floats, Floats, Floats, int, float, float]
"""The arguments of `run_block_pivoting` that precede `start`."""

_FLOAT, _INTEGER = types.float64, types.int64
_VECTOR = _FLOAT[::1]
load_block_pivoting = bind_signature(
    run_block_pivoting,
    *(_FLOAT[:, :, ::1], _FLOAT[:, ::1], _VECTOR, _INTEGER, _FLOAT, _FLOAT, _INTEGER, _INTEGER),
    *(_VECTOR, _VECTOR),
)
"""Returns `run_block_pivoting` without dispatch, for solves that take microseconds."""

_MAX_SECONDS_PER_CHUNK = 0.1
_MAX_CHUNK_GROWTH = 4
# Until an iteration has been timed, it is assumed to be a block pivot that factorises everything.
_OPERATIONS_PER_SECOND = 2e10
_MIN_SECONDS_PER_ITERATION = 1e-6
_DUAL_TRIAL_ITERATIONS = 8  # enough for the proximal subproblems if no constraint has to enter
_MIN_ITERATION_LIMIT = 100  # block pivoting needs fewer at any size


def compute_iteration_limit(n: int, row_count: int, max_operations: float) -> int:
    """Return the number of pivots of the dual method that take `max_operations` multiply-adds."""
    return max(int(max_operations / (n * (3 * n + row_count))), _MIN_ITERATION_LIMIT)


def run_within_limits(
    arguments: DenseArguments,
    start: int,
    max_iterations: int,
    workspace: Floats,
    values: Floats,
    deadline: float = math.inf,
    verbose: bool = False,
    allows_dual_method: bool = True,
) -> int:
    """`run_block_pivoting`, which also ends UNFINISHED at `deadline`, after at least one iteration.

    Unless `allows_dual_method`, it also does so a few iterations after the chunk in which that method starts.
    """
    row_count, n = arguments[1].shape
    seconds_per_iteration = n * n * (n + row_count) / _OPERATIONS_PER_SECOND + _MIN_SECONDS_PER_ITERATION
    iterations = 0
    max_chunk_size = 1 if verbose else max_iterations
    now = clock.get_time()
    while True:
        seconds = min(max(0.5 * (deadline - now), 0.0), _MAX_SECONDS_PER_CHUNK)
        chunk_size = min(
            int(seconds / seconds_per_iteration) + 1, max_chunk_size, max_iterations - iterations
        )
        result = run_block_pivoting(*arguments, start, chunk_size, workspace, values)
        result += OUTCOME_RADIX * iterations
        iterations = result // OUTCOME_RADIX
        if verbose:
            print(f"active_set: iteration {iterations}, primal {values[0]:.1e}, dual {values[1]:.1e}")
        if not allows_dual_method and is_in_dual_method(workspace, n + row_count):
            max_iterations = min(max_iterations, iterations + _DUAL_TRIAL_ITERATIONS)
        if result % OUTCOME_RADIX != UNFINISHED or iterations >= max_iterations:
            return result
        previous, now = now, clock.get_time()
        if now >= deadline:
            return result
        threads.check_interrupt()
        start = RESUMED
        seconds_per_iteration = max((now - previous) / chunk_size, _MIN_SECONDS_PER_ITERATION)
        max_chunk_size = 1 if verbose else _MAX_CHUNK_GROWTH * chunk_size
