"""The function that qpsolvers calls for ``solver="qpkit"``."""

import time
from typing import Any

import numpy as np
import qpsolvers
from numpy.typing import ArrayLike

from qpkit.driver.pipeline import solve
from qpkit.interop.conversions import from_qpsolvers
from qpkit.solution import Status


def solve_problem(
    problem: qpsolvers.Problem, initvals: ArrayLike | None = None, verbose: bool = False, **options: Any
) -> qpsolvers.Solution:
    """Solve `problem` with the `options` of `qpkit.solve`. The `qpkit.Solution` is ``extras["solution"]``."""
    start = time.perf_counter()
    try:
        qp = from_qpsolvers(*problem.unpack())
    except ValueError as error:
        raise qpsolvers.ProblemError(str(error)) from error
    build_end = time.perf_counter()
    solution = solve(qp, warm_start=initvals, verbose=verbose, **options)
    result = qpsolvers.Solution(problem, {"status": solution.status, "solution": solution})
    result.build_time, result.solve_time = build_end - start, time.perf_counter() - build_end
    result.found = solution.status is Status.optimal
    if solution.x is not None:
        has_bounds = problem.lb is not None or problem.ub is not None
        result.x, result.obj = solution.x, solution.objective
        result.y, result.z = -solution.mu, solution.lam
        result.z_box = solution.lam_ub - solution.lam_lb if has_bounds else np.empty(0)
    return result
