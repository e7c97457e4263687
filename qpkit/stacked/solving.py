"""`solve_stacked`: a compiled loop over the problems, and the general path for those that it leaves."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qpkit.backends.protocol import Backend
from qpkit.driver.batch_loop import NO_RAW_ARRAYS, NO_SIGNS, RawArrays, Signs, ValidArrays, solve_dense_chunk
from qpkit.driver.fast_path import get_fast_path_tolerance
from qpkit.driver.options import build_settings, resolve_backend
from qpkit.driver.pipeline import solve
from qpkit.linalg.types import Floats
from qpkit.solution import HEADER_LENGTH, Solution, Status
from qpkit.stacked.problem_stack import (
    MATRIX_NAMES,
    ProblemStack,
    add_batch_axis,
    compute_checksum,
    to_batch_array,
)
from qpkit.stacked.solution import StackedSolution

_MAX_GUESSED_SLACK = 1e-6  # relative to the absolute sum of a constraint's terms; it allows for float32


class _StackSolver:
    """One call of `solve_stacked`. Threads call `solve_chunk`, which writes to disjoint rows of `result`."""

    def __init__(
        self,
        stack: ProblemStack,
        backend: str | Backend,
        warm_start: Any,
        n_jobs: int | None,
        options: dict[str, Any],
        allows_invalid: bool,
    ) -> None:
        if backend != "auto":
            resolve_backend(backend)
        settings = build_settings(**options)
        is_eligible = stack.is_small and not settings.verbose
        self._tolerance = get_fast_path_tolerance(backend, settings) if is_eligible else None
        self._stack, self._backend, self._options = stack, backend, options
        self._allows_invalid = allows_invalid
        try:
            self._template = stack.template
        except ValueError:
            if not allows_invalid:
                raise
            self._tolerance = None
        self._initial_x, self._initial_signs = _validate_warm_start(stack, warm_start)
        self.result = StackedSolution(stack, n_jobs)

    def _run_compiled_loop(self, raw: RawArrays, chunk: slice) -> None:
        assert self._tolerance is not None
        stack, values = self._stack, self.result._values[chunk]
        signs = NO_SIGNS
        if self._initial_signs is not None:
            signs = self._initial_signs[chunk].copy()
        elif self._initial_x is not None:
            signs = _guess_active_signs(raw, self._initial_x[chunk])
        hessians, rows = np.empty((1, 2, stack.n, stack.n)), np.empty((1, stack.row_count, stack.n))
        if stack.is_shared("G"):
            hessians, raw = np.asarray(self._template.curvature)[None], raw._replace(G=NO_RAW_ARRAYS.G)
        if stack.is_shared("A", "C"):
            rows, raw = np.asarray(self._template.rows)[None], raw._replace(A=NO_RAW_ARRAYS.A)
        if not stack.upper_count:
            raw = raw._replace(b_upper=raw.b_upper[:, :0])
        valid = ValidArrays(hessians, rows, np.empty((1, values.shape[1] - HEADER_LENGTH)))
        iterations = solve_dense_chunk(valid, stack.inequalities, self._tolerance, values, raw, signs)
        self.result.iterations[chunk] = iterations

    def _run_general_path(self, index: int) -> None:
        try:
            qp = self._stack.build_problem(index)
        except ValueError:
            if not self._allows_invalid:
                raise
            self.result._store_general_result(index, None, Solution(Status.inaccurate, "", 0))
            return
        start = None if self._initial_x is None else self._initial_x[index]
        start = start if start is not None and np.isfinite(start).all() else None
        self.result._store_general_result(
            index, qp, solve(qp, self._backend, warm_start=start, **self._options)
        )

    def solve_chunk(self, chunk: slice) -> None:
        raw = RawArrays(*(self._stack.read_chunk(name, chunk) for name in RawArrays._fields))
        self.result._checksums[chunk.start] = [compute_checksum(getattr(raw, name)) for name in MATRIX_NAMES]
        indices = list(range(chunk.start, chunk.stop))
        if self._tolerance is not None:
            self._run_compiled_loop(raw, chunk)
            indices = (chunk.start + (self.result.iterations[chunk] < 0).nonzero()[0]).tolist()
        for index in indices:
            self._run_general_path(index)


def _validate_warm_start(stack: ProblemStack, warm_start: Any) -> tuple[Floats | None, Signs | None]:
    """Return an initial x for each problem, and the working sets if `warm_start` has them."""
    if warm_start is None:
        return None, None
    x = warm_start.x if isinstance(warm_start, StackedSolution | Solution) else warm_start
    if x is None:
        return None, None
    x = add_batch_axis("warm_start", to_batch_array("warm_start", x), (stack.n,))
    if len(x) not in (1, stack.size):
        raise ValueError(f"warm_start must have {stack.size} problems, not {len(x)}")
    signs = None
    if isinstance(warm_start, StackedSolution):
        row_counts = warm_start.lam.shape[1], warm_start.lam.shape[1] + warm_start.mu.shape[1]
        if row_counts == (stack.inequalities, stack.row_count):
            signs = np.broadcast_to(warm_start._find_active_signs(), (stack.size, stack.row_count + stack.n))
    return np.broadcast_to(x, (stack.size, stack.n)), signs


def _guess_active_signs(raw: RawArrays, x: Floats) -> Signs:
    """Return working sets of the constraints that hold with equality at the rows of `x`."""

    def compare_with_sides(values: Floats, absolute_sums: Floats, lower: Floats, upper: Floats) -> Signs:
        is_lower, is_upper = (
            np.abs(values - side) <= _MAX_GUESSED_SLACK * absolute_sums for side in (lower, upper)
        )
        return is_lower.view(np.int8) - (is_upper & ~is_lower).view(np.int8)

    with np.errstate(all="ignore"):  # the data have not been validated
        row_signs = compare_with_sides(
            np.matvec(raw.A, x), np.matvec(np.abs(raw.A), np.abs(x)), raw.b, raw.b_upper
        )
        bound_signs = compare_with_sides(x, np.abs(x), raw.lb, raw.ub)
    return np.concatenate((row_signs, np.ones((len(x), raw.d.shape[1]), np.int8), bound_signs), axis=1)


def solve_stack(
    stack: ProblemStack,
    *,
    backend: str | Backend = "auto",
    warm_start: Any = None,
    n_jobs: int | None = None,
    allows_invalid: bool = False,
    **options: Any,
) -> StackedSolution:
    """`solve_stacked` for a `ProblemStack`. If `allows_invalid`, invalid data give a result with no point."""
    solver = _StackSolver(stack, backend, warm_start, n_jobs, options, allows_invalid)
    stack.map_chunks(solver.solve_chunk, n_jobs)
    return solver.result


def solve_stacked(
    G: ArrayLike | None,
    g: ArrayLike,
    A: ArrayLike | None = None,
    b: ArrayLike | None = None,
    C: ArrayLike | None = None,
    d: ArrayLike | None = None,
    *,
    lb: ArrayLike | None = None,
    ub: ArrayLike | None = None,
    b_upper: ArrayLike | None = None,
    warm_start: StackedSolution | ArrayLike | None = None,
    backend: str | Backend = "auto",
    n_jobs: int | None = None,
    **options: Any,
) -> StackedSolution:
    """Solve many dense problems of one shape, given as arrays with a leading batch axis.

    An argument without that axis is shared by all problems. A shared G is factorised once.

    Parameters
    ----------
    G : array_like of shape (batch, n, n) or (n, n), or None
        The Hessians, as in `QP`.
    g : array_like of shape (batch, n) or (n,)
        The linear costs.
    A, C : array_like of shape (batch, rows, n) or (rows, n), optional
        The rows of ``b <= Ax <= b_upper`` and of ``Cx = d``.
    b, d, b_upper : float or array_like of shape (batch, rows) or (rows,), optional
        Their right-hand sides.
    lb, ub : float or array_like of shape (batch, n) or (n,), optional
        The bounds on the variables.
    warm_start : StackedSolution or array_like of shape (batch, n) or (n,), optional
        An earlier result, or estimates of x.
    backend : str or Backend, default "auto"
        As for `solve`. Only "auto" and "active_set" use the compiled loop.
    n_jobs : int, optional
        The maximum number of threads. By default all cores are used.
    **options
        The tolerances and limits of `solve`. Each applies to every problem separately.

    Returns
    -------
    StackedSolution
        A verified status, a point and multipliers for each problem.

    Raises
    ------
    ValueError
        If shapes do not match, or a problem's data are invalid. The message names the problem.
    NotConvexError
        If a G has a negative eigenvalue that rounding cannot explain.

    Examples
    --------
    >>> import qpkit
    >>> result = qpkit.solve_stacked([[2.0]], [[-2.0], [-8.0]], ub=3)
    >>> result.x.round(6).tolist(), result.status.tolist()
    ([[1.0], [3.0]], ['optimal', 'optimal'])
    >>> result.compute_gradients([1.0]).g.round(6).tolist()
    [[-0.5], [0.0]]
    """
    stack = ProblemStack(G=G, g=g, A=A, b=b, C=C, d=d, lb=lb, ub=ub, b_upper=b_upper)
    return solve_stack(
        stack, backend=backend, warm_start=warm_start, n_jobs=n_jobs, allows_invalid=False, **options
    )
