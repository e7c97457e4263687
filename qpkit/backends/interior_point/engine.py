"""The Python interface to the compiled iterations: it owns their arrays and keeps them interruptible."""

import bisect
import math
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from qpkit.backends.interior_point.initial_point import initialise_from_warm_start
from qpkit.backends.interior_point.iteration import IterationOptions, run_iterations
from qpkit.backends.interior_point.kkt_setup import CostEstimate
from qpkit.backends.interior_point.kkt_system import KKTSystem
from qpkit.backends.interior_point.sparse_kkt import SparseSystem
from qpkit.backends.interior_point.transform import Transform
from qpkit.backends.interior_point.workspace import (
    EVALUATED,
    ITERATE_ROW,
    UNEVALUATED,
    Parameters,
    allocate_workspace,
    reset_info,
)
from qpkit.jit.direct_call import call_overload
from qpkit.linalg.types import Floats
from qpkit.optimality.settings import Settings
from qpkit.runtime import clock, threads

_POLL_SECONDS = 0.05  # between checks for Ctrl-C and the deadline
_MAX_BLOCKING_POLLS = 4  # an iteration that lasts longer than this many intervals runs in a worker thread

# The least regularisation that gives a usable factor. Forming a Schur complement loses accuracy, so the dense
# systems need more.
_SPARSE_REGULARISATION = 1e-10
_DENSE_REGULARISATION = 1e-9
_INITIAL_MU_FACTOR = 0.03  # a start near the boundary saves iterations on well-scaled problems
_RECENTRING_FACTOR = 1e7  # large, because a jam means that the solution is far larger than the start

# One Gondzio corrector is allowed for each of these that a factorisation exceeds, measured in solves.
_CORRECTOR_COST_RATIOS = (2.5, 6.0, 15.0)
_MIN_POLISH_ROUNDS = 3


class Engine:
    """The KKT system and the workspace of one run. `info` is the record that the compiled code updates."""

    def __init__(
        self, transform: Transform, system: KKTSystem, cost: CostEstimate, settings: Settings
    ) -> None:
        self.problem = transform.problem
        self.system = system
        self.cost = cost
        self._deadline = settings.deadline
        regularisation = _SPARSE_REGULARISATION if type(system) is SparseSystem else _DENSE_REGULARISATION
        cost_ratio = cost.factorisation_seconds / cost.solve_seconds
        self._max_correctors = bisect.bisect(_CORRECTOR_COST_RATIOS, cost_ratio)
        # A round of pivots corrects most of the remaining errors, so the rounds grow logarithmically.
        self._max_polish_rounds = max(
            _MIN_POLISH_ROUNDS, int(math.log10(len(self.problem.bounds.rhs) + 1)) - 1
        )
        absolute_tolerance = settings.tolerance.absolute * transform.scaling.objective_scale
        relative_tolerance = settings.tolerance.relative
        self._parameters = Parameters(
            regularisation, _INITIAL_MU_FACTOR, _RECENTRING_FACTOR, relative_tolerance, absolute_tolerance
        )
        self._workspace = allocate_workspace(self.problem, self._parameters)
        self.info = self._workspace.info[0]

    def get_point(self, row: int) -> Floats:
        """Return a view of the scaled point that starts at `row` of the workspace."""
        return self._workspace.component_vectors[row : row + 2]

    def set_iterate(self, point: Floats | float, mu: float) -> None:
        """Start from the scaled `point`, with slacks and multipliers whose products are `mu`."""
        self.discard_iterate()
        self.get_point(ITERATE_ROW)[:] = point
        initialise_from_warm_start(self.problem, self._workspace, mu)

    def discard_iterate(self) -> None:
        """Make the next call to `iterate` start from the least-squares point."""
        reset_info(self._workspace, self._parameters)

    def iterate(
        self,
        max_iterations: int,
        thresholds: tuple[float, float, float],
        full_accuracy: bool,
        single_step: bool,
    ) -> None:
        """Iterate for about one polling interval, or with `single_step` until there is one new iterate.

        `thresholds` are the two merits and the divergence ratio of `IterationOptions`.
        """
        seconds = min(_POLL_SECONDS, self._deadline - clock.get_time())
        step_count = int(seconds / self.cost.iteration_seconds)
        if single_step or step_count < 1:
            step_count = int(self.info["stage"] == EVALUATED)
        last_iteration = min(int(self.info["iterations"]) + step_count, max_iterations)
        rounds = self._max_polish_rounds
        self._run(IterationOptions(last_iteration, self._max_correctors, *thresholds, rounds, full_accuracy))

    def polish(self, extra_rounds: int = 0) -> None:
        """Polish the current iterate to full accuracy, without taking a step."""
        self.info["stage"] = UNEVALUATED
        self._run(
            IterationOptions(0, 0, math.inf, math.inf, math.inf, self._max_polish_rounds + extra_rounds, True)
        )

    def project(self) -> None:
        """Project the current iterate on to a certificate, without taking a step."""
        self.info["stage"] = UNEVALUATED
        self._run(IterationOptions(0, 0, -1.0, -1.0, -math.inf, 0, True))

    def _run(self, options: IterationOptions) -> None:
        arguments: Any = self.problem, self.system, self._workspace, options
        if self.cost.iteration_seconds < _MAX_BLOCKING_POLLS * _POLL_SECONDS:
            call_overload(run_iterations, type(self.system), *arguments)
        else:
            self.system.halt[0] = False  # a `Solver` reuses the system
            with ThreadPoolExecutor(1) as pool:
                future = pool.submit(run_iterations, *arguments)
                try:
                    while not wait([future], _POLL_SECONDS).done and clock.get_time() < self._deadline:
                        threads.check_interrupt()
                finally:
                    self.system.halt[0] = not future.done()
            future.result()
        threads.check_interrupt()
