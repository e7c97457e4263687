"""`Solver`: a sequence of related problems."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qpkit.backends.protocol import Backend
from qpkit.driver.condensed import build_resolver
from qpkit.driver.fast_path import solve_fast_path
from qpkit.driver.options import build_settings, build_warm_start, require_problem, resolve_backend
from qpkit.driver.pipeline import solve_with_settings
from qpkit.driver.resolve import DenseResolver
from qpkit.driver.thresholds import FAST_PATH_MAX_STEPS
from qpkit.linalg.types import Floats
from qpkit.optimality.candidate import Candidate
from qpkit.problem import QP
from qpkit.runtime import clock
from qpkit.runtime.pickling import add_format_version, pop_format_version
from qpkit.solution import Solution
from qpkit.validation.convexity import require_convex_dense
from qpkit.validation.dense import NOT_DEFINITE, validate_dense, validate_two_sided_vectors, validate_vectors

_UNCHANGED: Any = object()
_NDARRAY = np.ndarray
_MATRIX_NAMES = frozenset("GAC")
_MAX_CHEAP_FACTORISATION = 100  # variables; factorising an unchanged G again costs less than `QP.replace`


def _split_vectors(qp: QP) -> tuple[Floats, ...]:
    """A copy of the packed vectors, followed by views: g, b, d, lb, ub and b_upper."""
    vectors = qp.vectors.copy()
    g, _, rhs, m, lb, ub, b_upper = qp.with_vectors(vectors).linear
    return vectors, g, rhs[:m], rhs[m:], lb, ub, b_upper


def _adapt_start(start: Candidate, qp: QP) -> Candidate:
    """`start` with multipliers for the rows of `qp`, assuming that only its last rows came or went."""
    if start.lam is None or start.mu is None:
        return start
    lam, mu = np.zeros(qp.inequalities), np.zeros(qp.equalities)
    lam[: len(start.lam)] = start.lam[: len(lam)]
    mu[: len(start.mu)] = start.mu[: len(mu)]
    return dataclasses.replace(start, lam=lam if qp.is_two_sided else lam.clip(0), mu=mu)


class Solver:
    """Solves a problem again after updates, reusing the last solution and the factors that are still valid.

    Use a `Solver` from one thread at a time.

    Parameters
    ----------
    qp : QP
        The initial problem.
    backend : str or Backend, default "auto"
        As for `solve`.
    warm_start : Solution or array_like, optional
        The starting point of the first solve.
    **options
        `tol`, `rtol`, `dual_tol`, `max_iter`, `time_limit` and `verbose`, as for `solve`. They apply to
        every call, unless `solve` is given its own limits.

    Examples
    --------
    >>> import qpkit
    >>> solver = qpkit.Solver(qpkit.QP([[1.0]], [-1.0], ub=5))
    >>> solver.update(g=[-7.0])
    >>> solver.solve().x
    array([5.])
    """

    _vectors: tuple[Floats, ...]  # as `_split_vectors` returns them
    _has_newer_vectors: bool  # whether `_vectors` has been updated since `_qp` was built
    _has_newer_matrices = False  # the same for the matrices of `_resolver`

    def __init__(
        self,
        qp: QP,
        backend: str | Backend = "auto",
        *,
        warm_start: Solution | ArrayLike | None = None,
        **options: Any,
    ) -> None:
        require_problem(qp)
        if backend != "auto":
            resolve_backend(backend)
        settings = build_settings(**options)
        self._backend = backend
        self._options = options
        self._settings = settings
        self._max_iter = settings.max_iter
        self._time_limit = options.get("time_limit")
        self._start = build_warm_start(qp, warm_start)  # unless `_resolver` has a later one
        self._resolver: DenseResolver | None = None
        self._may_condense = True
        self._qp = qp
        self._set_problem(qp, has_new_matrices=True)

    @property
    def qp(self) -> QP:
        """The problem with all updates applied."""
        if self._has_newer_matrices:
            assert self._resolver
            G, rows, old = self._resolver.hessian_and_factor[0], self._resolver.rows, self._qp
            _, g, b, d, lb, ub, _ = self._vectors
            A, C = rows[: len(b)], rows[len(b) :]
            self._qp = QP(G, g, A, b, C, d, lb=lb, ub=ub, constant=old.constant, names=old.names)
            self._has_newer_matrices = False
        if self._has_newer_vectors:
            self._qp = self._qp.with_vectors(self._vectors[0].copy())
            self._has_newer_vectors = False
        return self._qp

    def __getstate__(self) -> dict[str, Any]:
        # The constructor's arguments, because the views of the packed vectors would not survive a copy.
        start = (candidate := self._get_start()) and candidate.x
        return add_format_version(
            {"qp": self.qp, "backend": self._backend, "warm_start": start, **self._options}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        pop_format_version(state)
        Solver.__init__(self, **state)

    def _get_start(self) -> Candidate | None:
        last = self._resolver and self._resolver.get_last_solution()
        return build_warm_start(self._qp, last) if last else self._start

    def _set_problem(self, qp: QP, has_new_matrices: bool) -> None:
        if (
            has_new_matrices
            or qp.bounds_cross
            or len(qp.vectors) != len(self._vectors[0])
            or not self._resolver
        ):
            start = self._get_start()
            self._start = start and _adapt_start(start, qp)
            self._resolver = None
            if self._backend in ("auto", "active_set"):
                # Condensing again would cost more than a new solve, and the matrices may keep changing.
                self._may_condense &= not has_new_matrices or qp is self._qp
                self._resolver = build_resolver(qp, self._settings.tolerance, self._may_condense)
                self._may_condense &= self._resolver is not None or qp.bounds_cross
        else:
            self._resolver.qp = qp
        self._qp = qp
        # An update is validated while it is copied into the spare array, so an invalid one changes nothing.
        self._vectors, self._spare_vectors = _split_vectors(qp), _split_vectors(qp)
        self._has_newer_vectors = False

    def _replace_dense_matrices(self, matrices: dict[str, Any], vectors: tuple[Any, ...]) -> bool:
        """Apply an update of float64 arrays of unchanged shapes in one compiled call. False for any other."""
        resolver, n, m = self._resolver, self._qp.n, self._qp.inequalities
        if type(resolver) is not DenseResolver or not matrices.keys() <= _MATRIX_NAMES:
            return False
        if "G" not in matrices and n > _MAX_CHEAP_FACTORISATION:
            return False
        rows = resolver.rows
        G = matrices["G"] if "G" in matrices else resolver.hessian_and_factor[0]
        A = matrices["A"] if "A" in matrices else rows[:m]
        C = matrices["C"] if "C" in matrices else rows[m:]
        g, b, d, lb, ub, b_upper = vectors
        if not (type(G) is type(A) is type(C) is _NDARRAY and len(g) == len(lb) == len(ub) == n):
            return False
        if len(b) != m or m + len(d) != len(rows):
            return False
        out = self._spare_vectors[0]
        if (resolver.upper_count or b_upper is not self._vectors[6]) and not (
            resolver.upper_count and validate_two_sided_vectors(g, b, d, lb, ub, b_upper, n, m, out)
        ):
            return False
        hessian_and_factor, rows = np.empty((2, n, n)), np.empty(rows.shape)
        code = validate_dense(G, g, A, b, C, d, lb, ub, hessian_and_factor, rows, out)
        if code > NOT_DEFINITE:
            return False
        if code == NOT_DEFINITE:
            require_convex_dense(hessian_and_factor[0])
        resolver.replace_matrices(hessian_and_factor, rows)
        self._has_newer_matrices = True
        return True

    def update(
        self,
        *,
        g: ArrayLike = _UNCHANGED,
        b: ArrayLike | None = _UNCHANGED,
        d: ArrayLike | None = _UNCHANGED,
        lb: ArrayLike | None = _UNCHANGED,
        ub: ArrayLike | None = _UNCHANGED,
        b_upper: ArrayLike | None = _UNCHANGED,
        **others: Any,
    ) -> None:
        """Change any arguments of `QP`: vectors, whole matrices, their pattern, or the number of rows.

        Raises
        ------
        ValueError
            If the new data is invalid. The solver is then unchanged.
        """
        qp, current, spare = self._qp, self._vectors, self._spare_vectors
        new_g = current[1] if g is _UNCHANGED else g
        new_b = current[2] if b is _UNCHANGED else b
        new_d = current[3] if d is _UNCHANGED else d
        new_lb = current[4] if lb is _UNCHANGED else lb
        new_ub = current[5] if ub is _UNCHANGED else ub
        new_upper = current[6] if b_upper is _UNCHANGED else b_upper
        if not qp.bounds_cross and (
            type(new_g)
            is type(new_b)
            is type(new_d)
            is type(new_lb)
            is type(new_ub)
            is type(new_upper)
            is _NDARRAY
        ):
            try:
                if others:
                    is_valid = self._replace_dense_matrices(
                        others, (new_g, new_b, new_d, new_lb, new_ub, new_upper)
                    )
                elif b_upper is _UNCHANGED and not len(new_upper):
                    is_valid = validate_vectors(
                        new_g, new_b, new_d, new_lb, new_ub, qp.n, qp.inequalities, spare[0]
                    )
                else:
                    is_valid = (
                        validate_two_sided_vectors(
                            new_g, new_b, new_d, new_lb, new_ub, new_upper, qp.n, qp.inequalities, spare[0]
                        )
                        and len(spare[6]) > 0
                    )
            except TypeError:  # not C-ordered float64 vectors
                is_valid = False
            if is_valid:
                self._vectors, self._spare_vectors = spare, current
                self._has_newer_vectors = True
                return
        vectors = {"g": g, "b": b, "d": d, "lb": lb, "ub": ub, "b_upper": b_upper}
        changes = {name: value for name, value in vectors.items() if value is not _UNCHANGED} | others
        self._set_problem(self.qp.replace(**changes), has_new_matrices=bool(others.keys() & _MATRIX_NAMES))

    def solve(
        self,
        *,
        warm_start: Solution | ArrayLike | None = None,
        time_limit: float | None = None,
        max_iter: int | None = None,
    ) -> Solution:
        """Solve the current problem.

        Parameters
        ----------
        warm_start : Solution or array_like, optional
            The starting point. By default it is the last solution, or the point at which a limit stopped.
        time_limit : float, optional
            Limit in seconds for this call, in place of the solver's.
        max_iter : int, optional
            Limit on the iterations of this call, in place of the solver's.

        Returns
        -------
        Solution
        """
        if time_limit is None:
            time_limit = self._time_limit
        elif not (type(time_limit) is float and time_limit >= 0):
            build_settings(time_limit=time_limit)  # raises the ValueError
        if max_iter is None:
            max_iter = self._max_iter
        elif not (type(max_iter) is int and 0 <= max_iter <= FAST_PATH_MAX_STEPS):
            max_iter = build_settings(max_iter=max_iter).max_iter
        deadline = math.inf if time_limit is None else clock.get_time() + time_limit
        resolver = self._resolver
        if warm_start is not None:
            self._start = build_warm_start(self._qp, warm_start)
            self._settings.memory.pop("active_set", None)
        if resolver:
            if self._start:
                resolver.set_start(self.qp, self._start)
            if solution := resolver.solve(self._vectors[0], max_iter, deadline):
                self._start = None
                if self._settings.verbose:
                    print(f"active_set: step {solution.iterations}, {solution.kkt}")
                return solution
        return self._solve_general(max_iter, deadline)

    def _solve_general(self, max_iter: int | None, deadline: float) -> Solution:
        qp = self.qp
        settings = dataclasses.replace(
            self._settings, max_iter=max_iter, deadline=deadline, start=self._start
        )
        solution = None
        if not self._resolver and self._backend == "auto":
            solution = solve_fast_path(qp, settings.tolerance, settings.verbose, settings)
        solution = solution or solve_with_settings(qp, self._backend, settings)
        self._start = build_warm_start(qp, solution) or self._start
        return solution
