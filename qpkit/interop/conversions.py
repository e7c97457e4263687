"""Conversions from the argument names and sign conventions of qpsolvers and OSQP."""

import re
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix

from qpkit.backends import BACKENDS
from qpkit.driver.pipeline import solve
from qpkit.io.ranged_rows import RangedRows, expand_upper_triangle, validate_row_bounds
from qpkit.linalg.types import Floats, as_matrix
from qpkit.problem import QP
from qpkit.solution import Solution, Status
from qpkit.validation.arrays import copy_matrix, is_sparse, require_finite, to_float_array, to_vector

type MatrixLike = ArrayLike | sparray | spmatrix

_OSQP_INFINITY = 1e30  # OSQP_INFTY
# From the argument names of `QP` to those of the other library.
_OSQP_ARGUMENT_NAMES = {"G": "P", "g": "q"}
_QPSOLVERS_ARGUMENT_NAMES = {**_OSQP_ARGUMENT_NAMES, "A": "G", "b": "h", "C": "A", "d": "b"}


def from_qpsolvers(P: Any, q: Any, G: Any, h: Any, A: Any, b: Any, lb: Any, ub: Any) -> QP:
    """Convert the arguments of `solve_qp` to a `QP`."""
    if G is not None:
        G = -1.0 * cast("sparray", G) if is_sparse(G) else -to_float_array("G", G)
    if h is not None:
        h = to_float_array("h", h)
        require_finite("h", np.atleast_1d(h), allowed=np.inf)
        h = -h
    return _build_problem(_QPSOLVERS_ARGUMENT_NAMES, P, q, G, h, A, b, lb=lb, ub=ub)


def solve_qp(
    P: MatrixLike | None,
    q: ArrayLike,
    G: MatrixLike | None = None,
    h: ArrayLike | None = None,
    A: MatrixLike | None = None,
    b: ArrayLike | None = None,
    lb: ArrayLike | None = None,
    ub: ArrayLike | None = None,
    solver: str | None = None,
    initvals: ArrayLike | None = None,
    verbose: bool = False,
    **options: Any,
) -> Floats | None:
    """Minimise ``x'Px/2 + q'x`` subject to ``Gx <= h``, ``Ax = b`` and ``lb <= x <= ub``, as in qpsolvers.

    Parameters
    ----------
    P, q : array_like
        The positive semidefinite Hessian, which may be sparse, and the linear cost.
    G, h : array_like, optional
        The inequality constraints. `G` may be sparse.
    A, b : array_like, optional
        The equality constraints. `A` may be sparse.
    lb, ub : array_like, optional
        The variable bounds.
    solver : str, optional
        The name of a qpkit backend. Any other name selects ``"auto"``.
    initvals : array_like, optional
        An initial x for a warm start.
    verbose : bool, default False
        Whether to print progress.
    **options
        Further arguments of `qpkit.solve`.

    Returns
    -------
    numpy.ndarray or None
        The minimiser, or None if the status is not ``optimal``.

    Raises
    ------
    ValueError
        If an argument is invalid. The message uses the argument names of this function.

    Examples
    --------
    >>> from qpkit.interop import solve_qp
    >>> solve_qp([[2.0]], [-6.0], G=[[1.0]], h=[2.0]).round(6)
    array([2.])
    """
    qp = from_qpsolvers(P, q, G, h, A, b, lb, ub)
    options.setdefault("backend", solver if solver in BACKENDS else "auto")
    solution = solve(qp, warm_start=initvals, verbose=verbose, **options)
    return solution.x if solution.status is Status.optimal else None


def from_osqp(
    P: MatrixLike | None,
    q: ArrayLike,
    A: MatrixLike | None = None,
    l: ArrayLike | None = None,
    u: ArrayLike | None = None,
) -> QP:
    """Convert OSQP's problem, to minimise ``x'Px/2 + q'x`` subject to ``l <= Ax <= u``, to a `QP`.

    Parameters
    ----------
    P : array_like, sparse matrix or None
        The Hessian, symmetric or upper triangular.
    q : array_like
        The linear cost.
    A : array_like or sparse matrix, optional
        The constraint matrix.
    l, u : array_like, optional
        The row bounds. A magnitude of 1e30 is infinite.

    Returns
    -------
    QP
        A row with ``l == u`` becomes an equality, and any other row an inequality for each finite bound.

    Raises
    ------
    ValueError
        If an argument is invalid, or `l` or `u` is given without `A`.

    Examples
    --------
    >>> import qpkit
    >>> from qpkit.interop import from_osqp, osqp_multipliers
    >>> solution = qpkit.solve(from_osqp([[1.0]], [-3.0], [[1.0]], [0.0], [2.0]))
    >>> solution.x.round(6), osqp_multipliers(solution, [0.0], [2.0]).round(6)
    (array([2.]), array([1.]))
    """
    hessian = None if P is None else expand_upper_triangle(as_matrix(copy_matrix("P", P)))
    if A is None:
        if l is not None or u is not None:
            raise ValueError("l or u is given without A")
        return _build_problem(_OSQP_ARGUMENT_NAMES, hessian, q)
    matrix = as_matrix(copy_matrix("A", A))
    rows = RangedRows(*validate_row_bounds(l, u, matrix.shape[0], _OSQP_INFINITY))
    return _build_problem(_OSQP_ARGUMENT_NAMES, hessian, q, *rows.build_constraints(matrix))


def osqp_multipliers(solution: Solution, l: ArrayLike | None, u: ArrayLike | None) -> Floats:
    """Convert the multipliers of a solution to OSQP's y, for which ``Px + q + A'y = 0``.

    Parameters
    ----------
    solution : Solution
        A solution of ``from_osqp(P, q, A, l, u)``.
    l, u : array_like or None
        The row bounds that were passed to `from_osqp`, as vectors.

    Returns
    -------
    numpy.ndarray
        One multiplier for each row of A: negative where `l` is active, and positive where `u` is.

    Raises
    ------
    ValueError
        If `solution` has no multipliers, or `l` and `u` do not match its problem.

    See Also
    --------
    from_osqp : Builds the problem, and has an example.
    """
    if solution.lam is None or solution.mu is None:
        raise ValueError(f"solution has no multipliers, because its status is {solution.status}")
    row_count = max(len(to_vector(name, bound)) for name, bound in (("l", l), ("u", u)) if bound is not None)
    rows = RangedRows(*validate_row_bounds(l, u, row_count, _OSQP_INFINITY))
    if (len(rows.b), len(rows.d)) != (len(solution.lam), len(solution.mu)):
        raise ValueError("l and u must be the row bound vectors of the problem that was solved")
    return 0.0 - rows.merge_multipliers(solution.lam, solution.mu)


def _build_problem(argument_names: dict[str, str], *arguments: Any, **bounds: Any) -> QP:
    """Call `QP`, and translate the argument names in its error messages through `argument_names`."""
    try:
        return QP(*arguments, **bounds)
    except ValueError as error:
        message = re.sub(r"\w+", lambda match: argument_names.get(match[0], match[0]), str(error))
        raise type(error)(message) from None
