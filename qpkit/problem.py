"""The model: minimise x'Gx/2 + g'x + constant subject to Ax >= b, Cx = d, lb <= x <= ub."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qpkit.hessians.base import Hessian
from qpkit.hessians.conversion import to_hessian
from qpkit.hessians.explicit import Dense, Explicit
from qpkit.linalg.types import Csr, Floats, Rows, as_matrix, slice_rows
from qpkit.runtime.pickling import add_format_version, pop_format_version
from qpkit.validation.arrays import (
    require_finite,
    stack_rows,
    to_vector,
    validate_constraint_rows,
)
from qpkit.validation.convexity import require_convex_dense
from qpkit.validation.dense import NOT_DEFINITE, append_upper_sides, validate_dense, validate_vectors
from qpkit.validation.labels import AXES_BY_ARGUMENT, Axis, collect_axes, has_labels, merge_labels

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

type MatrixLike = ArrayLike | sparray | spmatrix

_NO_VECTOR = np.empty(0)
_NO_ROWS = np.empty((0, 0))
_NDARRAY = np.ndarray
_ARGUMENT_NAMES = ("G", "g", "A", "b", "C", "d", "lb", "ub", "b_upper", "constant", "names")


class LinearParts(NamedTuple):
    """A QP without its G. `rows` is [A; C], `rhs` is [b; d], and the first `inequalities` rows are A's."""

    g: Floats
    rows: Any  # Rows; compiled code is specialised for each storage
    rhs: Floats
    inequalities: int
    lb: Floats
    ub: Floats
    rhs_upper: Floats  # b_upper, or empty if no row has an upper side


class Names(NamedTuple):
    """What reports and files call a problem and its parts. An empty sequence leaves that part unnamed."""

    problem: str = ""
    variables: Sequence[str] = ()
    inequalities: Sequence[str] = ()
    equalities: Sequence[str] = ()


def _merge_names(names: Names | None, arguments: dict[str, Any]) -> Names | None:
    """Check the pandas labels of `arguments` against each other and `names`, and fill its unnamed parts."""
    fields = (names or Names())._asdict()
    for part, axes in collect_axes(arguments, AXES_BY_ARGUMENT).items():
        named_axes = [Axis(f"names.{part}", tuple(map(str, fields[part])))] if fields[part] else []
        labels = merge_labels([*named_axes, *axes])
        fields[part] = fields[part] or labels
    return Names(**fields) if any(fields.values()) else names


def _to_read_only(rows: Rows) -> Any:
    if isinstance(rows, Csr):
        return as_matrix(rows).copy()  # SciPy changes its arrays in place, and ignores their flags
    view = rows.view()
    view.flags.writeable = False
    return view


class QP:
    """An immutable convex quadratic program, validated and copied from the caller's data.

    ::

        minimise    x'Gx/2 + g'x + constant
        subject to  b <= Ax <= b_upper,  Cx = d,  lb <= x <= ub

    Parameters
    ----------
    G : array_like, sparse matrix, Hessian or None
        The symmetric positive semidefinite Hessian. None gives a linear program.
    g : array_like
        The linear cost. Its length is the number of variables.
    A, C : array_like or sparse matrix, optional
        The rows of the inequalities and of the equalities. A vector is one row.
    b, d : array_like, optional
        Their right-hand sides. Scalars are broadcast, and -inf in `b` means no constraint.
    lb, ub : array_like, optional
        Bounds on the variables. Scalars are broadcast, and infinite entries mean no bound.
    b_upper : array_like, optional
        Upper sides for the rows of A. A scalar is broadcast, and inf means no upper side.
    constant : float, default 0
        Added to the objective.
    names : Names, optional
        Labels for reports and files. Parts that it leaves unnamed take the labels of pandas arguments.

    Attributes
    ----------
    n : int
        The number of variables.
    inequalities : int
        The number of rows of A.

    Raises
    ------
    NotConvexError
        If G has a negative eigenvalue that rounding cannot explain.
    ValueError
        For other invalid data, including pandas labels that are misaligned between arguments. The
        message names the argument and the cause.

    Examples
    --------
    >>> import qpkit
    >>> qpkit.QP(G=[[2, 1], [1, 3]], g=[-3, -5], A=[[1, 2]], b=[5], lb=0)
    <QP: 2 variables, 1 inequalities, 0 equalities, 2 bounds, Dense G>
    """

    # `vectors` packs g, lb, ub, b, d and b_upper, and `curvature` stacks a dense G on its Cholesky factor,
    # because allocating arrays and passing them to compiled code dominates the time of a tiny problem.
    n: int
    inequalities: int
    vectors: Floats
    rows: Rows
    curvature: Floats | None = None
    constant = 0.0
    names: Names | None = None
    bounds_cross = False
    singular = False  # known only of a dense G
    _hessian: Hessian | None = None
    _linear: LinearParts | None = None  # cached views of `vectors`

    def __init__(
        self,
        G: MatrixLike | Hessian | None,
        g: ArrayLike,
        A: MatrixLike | None = None,
        b: ArrayLike | None = None,
        C: MatrixLike | None = None,
        d: ArrayLike | None = None,
        *,
        lb: ArrayLike | None = None,
        ub: ArrayLike | None = None,
        b_upper: ArrayLike | None = None,
        constant: float = 0.0,
        names: Names | None = None,
    ) -> None:
        is_labelled = False
        if not (type(G) is _NDARRAY and self._set_from_float_arrays(G, g, A, b, C, d, lb, ub)):
            is_labelled = has_labels(G, g, A, b, C, d, lb, ub)
            costs = to_vector("g", g)
            self.n = len(costs)
            if not self.n:
                raise ValueError("g is empty: a problem needs at least one variable")
            self._set_vectors(costs, *self._set_rows(A, b, C, d), lb, ub)
            self._set_hessian(G)
        if b_upper is not None:
            self._set_upper_sides(b_upper)
            is_labelled = is_labelled or (type(b_upper) is not _NDARRAY and has_labels(b_upper))
        if type(constant) is not float or constant or names is not None:
            self._set_constant_and_names(constant, names)
        if is_labelled:
            self.names = _merge_names(
                self.names, dict(zip(_ARGUMENT_NAMES, (G, g, A, b, C, d, lb, ub, b_upper)))
            )

    def _set_from_float_arrays(
        self, G: Any, g: Any, A: Any, b: Any, C: Any, d: Any, lb: Any, ub: Any
    ) -> bool:
        """Validate and copy C-ordered float64 arrays in one compiled call. False if they need more work."""
        if A is None and b is None:
            A, b = _NO_ROWS, _NO_VECTOR
        if C is None and d is None:
            C, d = _NO_ROWS, _NO_VECTOR
        if not (type(g) is type(A) is type(b) is type(C) is type(d) is _NDARRAY):
            return False
        try:
            n, m = len(g), len(b)
            if not n or len(G) != n or len(A) != m:
                return False
            if lb is None:
                lb = _NO_VECTOR
            elif type(lb) is not _NDARRAY or len(lb) != n:
                if hasattr(lb, "axes"):  # pandas labels need the general path
                    return False
                lb = to_vector("lb", lb, n, broadcast=True)
            if ub is None:
                ub = _NO_VECTOR
            elif type(ub) is not _NDARRAY or len(ub) != n:
                if hasattr(ub, "axes"):
                    return False
                ub = to_vector("ub", ub, n, broadcast=True)
            row_count = m + len(d)
            curvature, rows = np.empty((2, n, n)), np.empty((row_count, n))
            vectors = np.empty(3 * n + row_count)
            error_code = validate_dense(G, g, A, b, C, d, lb, ub, curvature, rows, vectors)
        except TypeError:
            return False
        self.n, self.inequalities, self.rows, self.vectors = n, m, rows, vectors
        self.curvature = curvature
        if error_code and error_code <= NOT_DEFINITE:
            if error_code == NOT_DEFINITE:
                require_convex_dense(curvature[0])
            self._hessian, self.singular = Dense(curvature[0]), True
        return error_code <= NOT_DEFINITE

    def _set_hessian(self, G: Any) -> None:
        if hasattr(G, "axes"):  # first, since misaligned rows and columns would be reported as asymmetry
            _merge_names(None, {"G": G})
        self._hessian, self.curvature = to_hessian(G, self.n)
        self.singular = isinstance(self._hessian, Dense) and self._hessian.factor is None

    def _set_rows(self, A: Any, b: Any, C: Any, d: Any) -> tuple[Floats, Floats]:
        A, b = validate_constraint_rows("A", A, "b", b, self.n)
        C, d = validate_constraint_rows("C", C, "d", d, self.n)
        self.rows, self.inequalities = stack_rows(A, C), len(b)
        return b, d

    def _set_vectors(self, g: Floats, b: Floats, d: Floats, lb: Any, ub: Any) -> None:
        lb = to_vector("lb", -math.inf if lb is None else lb, self.n, broadcast=True)
        ub = to_vector("ub", math.inf if ub is None else ub, self.n, broadcast=True)
        self.vectors = np.empty(3 * self.n + len(b) + len(d))
        self.bounds_cross = not validate_vectors(g, b, d, lb, ub, self.n, len(b), self.vectors)
        if self.bounds_cross:  # unless one of these is the cause
            require_finite("g", g)
            require_finite("b", b, allowed=-math.inf)
            require_finite("d", d)
            require_finite("lb", lb, allowed=-math.inf)
            require_finite("ub", ub, allowed=math.inf)

    def _set_upper_sides(self, b_upper: Any) -> None:
        if type(b_upper) is _NDARRAY and b_upper.shape == (self.inequalities,):
            vectors = np.empty(len(self.vectors) + len(b_upper))
            try:
                if append_upper_sides(self.vectors, 3 * self.n, b_upper, vectors):
                    self.vectors = vectors
                    return
            except TypeError:  # not a C-ordered float64 vector
                pass
        b_upper = to_vector("b_upper", b_upper, self.inequalities, broadcast=True)
        require_finite("b_upper", b_upper, allowed=math.inf)
        if (b_upper < math.inf).any():
            self.bounds_cross |= bool((self.linear.rhs[: self.inequalities] > b_upper).any())
            self.vectors = np.concatenate((self.vectors, b_upper))

    def _set_constant_and_names(self, constant: Any, names: Names | None) -> None:
        self.constant = float(to_vector("constant", constant, 1)[0])
        if not math.isfinite(self.constant):
            raise ValueError(f"constant is {'NaN' if math.isnan(self.constant) else 'infinite'}")
        self.names = names and Names(str(names[0]), *map(tuple, names[1:]))
        if self.names:
            sizes = self.n, self.inequalities, self.equalities
            for part, labels, size in zip(Names._fields[1:], self.names[1:], sizes):
                if len(labels) not in (0, size):
                    raise ValueError(f"names has {len(labels)} {part}, but the problem has {size}")

    def replace(self, **parts: Any) -> QP:
        """A problem with the given arguments of `QP` changed. It shares the matrices that stay the same."""
        if unknown := parts.keys() - _ARGUMENT_NAMES:
            raise ValueError(f"QP has no argument named {min(unknown)}")
        new = self.with_vectors(self.vectors)
        g, _, rhs, m, lb, ub, rhs_upper = self.linear
        get = parts.get
        if "A" in parts or "C" in parts:
            A, C = (parts[name] if name in parts else getattr(self, name) for name in "AC")
            b, d = get("b", None if A is None else rhs[:m]), get("d", None if C is None else rhs[m:])
            b, d = new._set_rows(A, b, C, d)
        else:
            b = to_vector("b", get("b", rhs[:m]), m, broadcast=True)
            d = to_vector("d", get("d", rhs[m:]), len(rhs) - m, broadcast=True)
        new._set_vectors(to_vector("g", get("g", g), self.n), b, d, get("lb", lb), get("ub", ub))
        if (b_upper := get("b_upper", rhs_upper if len(rhs_upper) and len(b) else None)) is not None:
            new._set_upper_sides(b_upper)
        if "G" in parts:
            new._set_hessian(parts["G"])
        names = self.names and self.names._replace(
            inequalities=self.names.inequalities if len(b) == m else (),
            equalities=self.names.equalities if len(d) == len(rhs) - m else (),
        )
        is_labelled = has_labels(*parts.values())
        if is_labelled and names:  # rows that are replaced entirely take their new labels
            keeps_upper_sides = self.is_two_sided and "b_upper" not in parts
            if parts.keys() >= {"A", "b"} and has_labels(parts["A"], parts["b"]) and not keeps_upper_sides:
                names = names._replace(inequalities=())
            if parts.keys() >= {"C", "d"} and has_labels(parts["C"], parts["d"]):
                names = names._replace(equalities=())
        new._set_constant_and_names(get("constant", self.constant), get("names", names))
        if is_labelled:
            new.names = _merge_names(new.names, parts)
        return new

    def with_vectors(self, vectors: Floats) -> QP:
        """For qpkit's own use: these matrices, with `vectors` that `validate_vectors` has passed."""
        new = object.__new__(QP)
        vars(new).update(vars(self), _hessian=self.hessian, vectors=vectors)
        return new

    @property
    def hessian(self) -> Hessian:
        """G as an operator, whatever form it was given in."""
        if self._hessian is None:
            assert self.curvature is not None
            self._hessian = Dense(self.curvature[0], self.curvature[1])
        return self._hessian

    @property
    def linear(self) -> LinearParts:
        """Everything but G, as backends and compiled code read it. It is not to be modified."""
        n, vectors, linear = self.n, self.vectors, self._linear
        if linear is None or linear.g.base is not vectors or linear.rows is not self.rows:
            g, lb, ub = vectors[:n], vectors[n : 2 * n], vectors[2 * n : 3 * n]
            rhs_end = 3 * n + self.rows.shape[0]
            rhs, rhs_upper = vectors[3 * n : rhs_end], vectors[rhs_end:]
            linear = self._linear = LinearParts(g, self.rows, rhs, self.inequalities, lb, ub, rhs_upper)
        return linear

    @property
    def equalities(self) -> int:
        """The number of rows of C."""
        return self.rows.shape[0] - self.inequalities

    @property
    def G(self) -> Any:
        """The Hessian: an array or a sparse matrix if it was given as one, and otherwise the operator."""
        return _to_read_only(self.hessian.rows) if isinstance(self.hessian, Explicit) else self.hessian

    @property
    def g(self) -> Floats:
        """The linear cost."""
        return _to_read_only(self.linear.g)

    @property
    def A(self) -> Any:
        """The rows of Ax >= b."""
        return _to_read_only(slice_rows(self.rows, 0, self.inequalities))

    @property
    def b(self) -> Floats:
        """The right-hand side of Ax >= b."""
        return _to_read_only(self.linear.rhs[: self.inequalities])

    @property
    def b_upper(self) -> Floats:
        """The upper sides of the rows of A, inf where there is none."""
        return _to_read_only(
            self.linear.rhs_upper if self.is_two_sided else np.full(self.inequalities, math.inf)
        )

    @property
    def is_two_sided(self) -> bool:
        """Whether any row of A has a finite upper side."""
        return len(self.vectors) > 3 * self.n + self.rows.shape[0]

    @property
    def C(self) -> Any:
        """The rows of Cx = d."""
        return _to_read_only(slice_rows(self.rows, self.inequalities, self.rows.shape[0]))

    @property
    def d(self) -> Floats:
        """The right-hand side of Cx = d."""
        return _to_read_only(self.linear.rhs[self.inequalities :])

    @property
    def lb(self) -> Floats:
        """The lower bounds, -inf where there is none."""
        return _to_read_only(self.linear.lb)

    @property
    def ub(self) -> Floats:
        """The upper bounds, inf where there is none."""
        return _to_read_only(self.linear.ub)

    def objective(self, x: ArrayLike) -> float:
        """x'Gx/2 + g'x + constant."""
        x = to_vector("x", x, self.n).copy()
        return float((x * (0.5 * self.hessian.product(x) + self.linear.g)).sum() + self.constant)

    def __getstate__(self) -> dict[str, Any]:
        # The arguments, and not the layout: that may change, and workers can be sent read-only arrays.
        return add_format_version({name: getattr(self, name) for name in _ARGUMENT_NAMES})

    def __setstate__(self, state: dict[str, Any]) -> None:
        pop_format_version(state)
        QP.__init__(self, **state)

    def __repr__(self) -> str:
        name = f" {self.names.problem}" if self.names and self.names.problem else ""
        bounds = np.isfinite(self.lb).sum() + np.isfinite(self.ub).sum()
        return (
            f"<QP{name}: {self.n} variables, {self.inequalities} inequalities, {self.equalities} equalities, "
            f"{bounds} bounds, {type(self.hessian).__name__} G>"
        )
