"""The fast path of a `Solver`: re-solves of a dense problem that keep the working set and its factors."""

import math
from typing import Any

import numpy as np

from qpkit.backends.active_set import estimate_active_signs
from qpkit.backends.active_set.block_pivoting import OUTCOME_RADIX
from qpkit.backends.active_set.limits import load_block_pivoting, run_within_limits
from qpkit.backends.active_set.pivoting import COLD, GUESSED, OPTIMAL, UNFINISHED, UPDATED, WARM
from qpkit.backends.active_set.proximal import MAX_CHEAP_DUAL_VARIABLES
from qpkit.backends.active_set.working_set import compute_workspace_size
from qpkit.driver.thresholds import FAST_PATH_MAX_STEPS
from qpkit.linalg.types import Floats
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.tolerance import Tolerance
from qpkit.problem import QP
from qpkit.runtime import clock
from qpkit.solution import EXCESS_INDEX, HEADER_LENGTH, OBJECTIVE_INDEX, Solution, Status

# Module globals, since attribute lookups are measurable here.
_OPTIMAL = Status.optimal
_INFINITY = math.inf


class DenseResolver:
    """Solves problems that have the matrices of `qp`. It pivots on `dense_qp`, which is normally `qp`."""

    def __init__(self, qp: QP, tolerance: Tolerance, dense_qp: QP) -> None:
        self.qp = qp
        self.dense_qp = dense_qp
        self.hessian_and_factor: Any = dense_qp.curvature  # with `rows`, newer than `qp` after an update
        self.rows: Any = dense_qp.rows
        self.start_mode = COLD
        self.has_result = False  # whether the working set belongs to the point in `values`
        self._tolerances = tolerance[:2]  # a plain tuple, which unpacks faster
        self.workspace = np.empty(compute_workspace_size(dense_qp.n, dense_qp.rows.shape[0]))
        self.values = np.zeros(HEADER_LENGTH + len(qp.vectors))  # never shared with a `Solution`
        self.dense_values = self.values
        self.upper_count = qp.inequalities * qp.is_two_sided
        self._run_compiled = load_block_pivoting()

    def replace_matrices(self, hessian_and_factor: Floats, rows: Floats) -> None:
        """Continue with other matrices of the same shapes."""
        self.hessian_and_factor, self.rows = hessian_and_factor, rows
        if self.start_mode == WARM:
            is_small = self.dense_qp.n <= MAX_CHEAP_DUAL_VARIABLES
            self.start_mode = UPDATED if is_small else GUESSED  # which starts with block pivots

    def set_start(self, qp: QP, start: Candidate) -> None:
        """Start the next solve, of `qp`, from the working set that `start` suggests."""
        signs = estimate_active_signs(qp.linear, start)
        self.workspace[: len(signs)] = signs
        self.start_mode, self.has_result = GUESSED, False

    def get_last_solution(self) -> Solution | None:
        """Return the result of the last solve, if the next would start from it. It must be copied."""
        if self.start_mode == COLD or not self.has_result:
            return None
        qp = self.qp
        return Solution(Status.inaccurate, "", 0, self.values, qp.n, qp.inequalities, None, self.upper_count)

    def run_pivoting(self, vectors: Floats, max_steps: int, deadline: float) -> int:
        """Fill `values` for the problem with these `vectors`. Returns as `run_block_pivoting` does."""
        hessian, rows, m = self.hessian_and_factor, self.rows, self.dense_qp.inequalities
        absolute, relative = self._tolerances
        start, self.start_mode = self.start_mode, COLD
        workspace, values = self.workspace, self.dense_values
        if deadline < _INFINITY:
            arguments = hessian, rows, vectors, m, absolute, relative
            return run_within_limits(arguments, start, max_steps, workspace, values, deadline)
        return self._run_compiled(
            hessian, rows, vectors, m, absolute, relative, start, max_steps, workspace, values
        )

    def solve(self, vectors: Floats, max_iter: int | None, deadline: float) -> Solution | None:
        """Return the optimal solution or the point at a limit, or None if the general path must decide."""
        max_steps = FAST_PATH_MAX_STEPS if max_iter is None or max_iter > FAST_PATH_MAX_STEPS else max_iter
        result = self.run_pivoting(vectors, max_steps, deadline)
        iterations = result // OUTCOME_RADIX
        outcome = result % OUTCOME_RADIX
        if outcome == OPTIMAL or (outcome == UNFINISHED and self.values[EXCESS_INDEX] <= 1):
            status = _OPTIMAL
        elif outcome == UNFINISHED and iterations == max_iter:
            status = Status.max_iter
        elif clock.get_time() >= deadline and outcome == UNFINISHED:
            status = Status.time_limit
        else:
            return None
        self.start_mode, self.has_result = WARM, True
        qp = self.qp
        values = self.values.copy()
        if qp.constant:
            values[OBJECTIVE_INDEX] += qp.constant
        return Solution(
            status, "active_set", iterations, values, qp.n, qp.inequalities, None, self.upper_count
        )
