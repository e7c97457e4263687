"""The fast path for a block-diagonal problem, such as the one-against-one duals of a multiclass SVM.

`block_loop` solves stored blocks without returning to Python, and `row_loop` those whose rows are computed on
demand. `OuterLoop` solves any on which that fails.
"""

import dataclasses

import numpy as np

from qpkit.backends.smo.block_loop import (
    LANE_COUNT,
    WORKSPACE_ROWS,
    Iterate,
    assign_groups_to_blocks,
    solve_blocks,
)
from qpkit.backends.smo.decomposition import fits_float32
from qpkit.backends.smo.outer_loop import DUAL_TOL_FACTOR, OuterLoop
from qpkit.backends.smo.row_loop import RowLoop
from qpkit.backends.smo.standard_form import (
    FEASIBLE,
    StandardForm,
    build_standard_form,
    compute_multipliers,
    restore_feasibility,
    unscale_point,
)
from qpkit.hessians.base import Hessian
from qpkit.hessians.block_diagonal import BlockDiagonal, Blocks
from qpkit.hessians.explicit import Dense
from qpkit.hessians.running import RunningProduct
from qpkit.hessians.stacked_views import StackedViews
from qpkit.jit.simd import MAX_TAG_COUNT, allocate_aligned
from qpkit.linalg.types import Floats, Indices, slice_rows
from qpkit.optimality.candidate import Candidate
from qpkit.optimality.settings import Settings
from qpkit.problem import QP
from qpkit.runtime import clock, threads
from qpkit.solution import Status
from qpkit.validation.arrays import to_dense_rows

_UNLIMITED_STEPS = 2**62  # compiled code needs an int64 in place of max_iter=None
_MAX_FLOAT32_STEPS = 30_000  # a block that needs more is ill-conditioned, and Newton steps are faster


def solve_block_diagonal(qp: QP, form: StandardForm, settings: Settings) -> Candidate | None:
    """Solve `qp` if it separates into small, feasible, bounded problems and `dual_tol` is set; else None."""
    hessian = qp.hessian
    if not (isinstance(hessian, BlockDiagonal | StackedViews) and settings.tolerance.stationarity):
        return None
    starts = hessian.blocks.starts if isinstance(hessian, BlockDiagonal) else hessian.starts
    start = None if settings.start is None else settings.start.x
    x = np.zeros(qp.n) if start is None else start * form.scale
    first_groups = np.empty_like(starts)
    padded_size = (int((starts[1:] - starts[:-1]).max()) // LANE_COUNT + 1) * LANE_COUNT
    if (
        padded_size > MAX_TAG_COUNT
        or not assign_groups_to_blocks(starts, form, first_groups)
        or restore_feasibility(form, x)[0] != FEASIBLE
    ):
        return None
    dual_tolerance = np.full(qp.n, DUAL_TOL_FACTOR * settings.tolerance.stationarity)
    iterate = Iterate(x, qp.linear.g, np.empty(qp.n), dual_tolerance)
    solver = _BlockDiagonalSolver(qp, starts, form, first_groups, iterate)
    if isinstance(hessian, StackedViews):
        return solver.solve_views(hessian, settings)
    return solver.solve_stored(hessian.blocks, padded_size, settings)


@dataclasses.dataclass
class _BlockDiagonalSolver:
    qp: QP
    starts: Indices  # the index of each block's first variable
    form: StandardForm
    first_groups: Indices  # the index of each block's first equality
    iterate: Iterate

    def solve_stored(self, blocks: Blocks, padded_size: int, settings: Settings) -> Candidate | None:
        """Solve every block. Return None if one is unbounded, since the ray needs the whole problem."""
        entry_count = (WORKSPACE_ROWS + padded_size) * padded_size
        buffer = allocate_aligned(entry_count, np.float64).reshape(-1, padded_size)
        max_steps = _UNLIMITED_STEPS if settings.max_iter is None else settings.max_iter
        status = Status.optimal
        block = 0
        step_count = 0
        while block < len(self.first_groups) - 1:
            threads.check_interrupt()
            if clock.get_time() >= settings.deadline:
                self.iterate.gradient[:] = self.qp.hessian.product(self._unscale_point()) + self.iterate.g
                return self._build_candidate(Status.time_limit, step_count)
            block, new_steps, failed = solve_blocks(
                blocks, self.form, self.first_groups, self.iterate, buffer, block, max_steps - step_count
            )
            step_count += new_steps
            if failed:
                remaining_steps = settings.max_iter and max(max_steps - step_count, 0)
                candidate = self._solve_block(block, dataclasses.replace(settings, max_iter=remaining_steps))
                if candidate.certificate is not None:
                    return None
                block += 1
                step_count += candidate.iterations
                status = status if candidate.status == Status.optimal else candidate.status
        return self._build_candidate(status, step_count)

    def solve_views(self, hessian: StackedViews, settings: Settings) -> Candidate | None:
        """Solve every block in float32, and continue those that fail the test in float64, as above."""
        product = RunningProduct(hessian)
        loop = RowLoop(hessian, self.form, self.first_groups, self.iterate)
        max_steps = _UNLIMITED_STEPS if settings.max_iter is None else settings.max_iter
        blocks = range(len(self.starts) - 1)
        status = Status.optimal
        step_count = 0

        def update_gradient() -> None:
            self.iterate.gradient[:] = product.evaluate(self._unscale_point()) + self.iterate.g

        update_gradient()
        for block in blocks if fits_float32(np.abs(hessian.diagonal()).max()) else ():
            threads.check_interrupt()
            if clock.get_time() < settings.deadline:
                step_count += loop.run_block(block, min(_MAX_FLOAT32_STEPS, max_steps - step_count))[0]
        update_gradient()
        for block in [block for block in blocks if not loop.run_block(block, 0)[1]]:
            if clock.get_time() >= settings.deadline:
                status = Status.time_limit
                break
            remaining_steps = settings.max_iter and max(max_steps - step_count, 0)
            candidate = self._solve_block(block, dataclasses.replace(settings, max_iter=remaining_steps))
            if candidate.certificate is not None:
                return None
            step_count += candidate.iterations
            status = status if candidate.status == Status.optimal else candidate.status
        return dataclasses.replace(self._build_candidate(status, step_count), product=product)

    def _build_block_hessian(self, variables: Indices) -> Hessian:
        hessian = self.qp.hessian
        if isinstance(hessian, StackedViews):
            return hessian.base.view(
                hessian.indices[variables], hessian.signs[variables], hessian.shift[variables]
            )
        return Dense(hessian.block(variables, variables))

    def _solve_block(self, block: int, settings: Settings) -> Candidate:
        """Continue one block as a separate QP, for which Newton steps are available."""
        g, rows, rhs, _, lb, ub, _ = self.qp.linear
        start_row, stop_row = self.first_groups[block : block + 2]
        variables = np.arange(*self.starts[block : block + 2])
        scale = self.form.scale[variables]
        G = self._build_block_hessian(variables)
        C = to_dense_rows(slice_rows(rows, start_row, stop_row))[:, variables]
        block_qp = QP(G, g[variables], C=C, d=rhs[start_row:stop_row], lb=lb[variables], ub=ub[variables])
        form = build_standard_form(block_qp.linear)
        assert form is not None
        settings.start = Candidate(Status.inaccurate, self.iterate.x[variables] / scale)
        candidate = OuterLoop(block_qp, form, settings).solve()
        if candidate.x is not None:
            self.iterate.x[variables] = candidate.x * scale
            product = candidate.product or RunningProduct(G)
            self.iterate.gradient[variables] = product.evaluate(candidate.x) + g[variables]
        return candidate

    def _unscale_point(self) -> Floats:
        original_x = np.empty(self.qp.n)
        unscale_point(self.form, self.qp.linear, self.iterate.x, original_x)
        return original_x

    def _build_candidate(self, status: Status, step_count: int) -> Candidate:
        x, _, gradient, dual_tolerance = self.iterate
        mu, lam_lb, lam_ub = compute_multipliers(self.form, x, gradient, dual_tolerance)
        return Candidate(status, self._unscale_point(), None, mu, lam_lb, lam_ub, step_count)
