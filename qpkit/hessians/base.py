"""The abstract Hessian operator."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from qpkit.errors import TooLargeError
from qpkit.linalg.types import Floats, Indices
from qpkit.runtime.memory import check_memory
from qpkit.runtime.pickling import add_format_version, pop_format_version

# The default `product` requests blocks of at most this many entries (8 MB), which bounds its memory.
_MAX_BLOCK_ENTRIES = 1 << 20


class Hessian(ABC):
    """A symmetric positive semidefinite matrix G, accessed through its diagonal, blocks and products.

    Subclass it to pass `QP` a matrix that is never stored: set `size`, and implement `diagonal` and
    `block`. The symmetry and convexity of a subclass are not checked.

    Attributes
    ----------
    size : int
        The number of rows and of columns.
    allows_estimates : bool, default False
        Whether a solve with `dual_tol` may use `estimate_product` for the variables that it proves to be at a
        bound of zero. Their multipliers and their entries of `Solution.gradient` are then estimates.
    caches_columns : bool, default False
        Whether a product with `rough` is much faster on columns that it has multiplied before, as long as
        the rows are the same or fewer. It affects only the speed of `smo`.

    See Also
    --------
    LowRank, BlockDiagonal

    Examples
    --------
    >>> import numpy as np
    >>> import qpkit
    >>> class Exponential(qpkit.Hessian):
    ...     size = 3
    ...
    ...     def diagonal(self):
    ...         return np.ones(self.size)
    ...
    ...     def block(self, rows, columns):
    ...         return 0.5 ** np.abs(rows[:, None] - columns)
    >>> Exponential() @ [4, 0, 0]
    array([4., 2., 1.])
    """

    size: int
    allows_estimates: bool = False
    caches_columns: bool = False

    @abstractmethod
    def diagonal(self) -> Floats:
        """Return the diagonal of G.

        Returns
        -------
        ndarray of shape (size,)
            It may be the Hessian's own array, so callers must not modify it.
        """

    @abstractmethod
    def block(self, rows: Indices, columns: Indices) -> Floats:
        """Return the submatrix ``G[rows][:, columns]``.

        Parameters
        ----------
        rows, columns : ndarray of int64
            Indices in any order, possibly repeated.

        Returns
        -------
        ndarray of shape (len(rows), len(columns))
            A new C-contiguous array, which the caller may modify.
        """

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        """Compute ``G[rows][:, columns] @ x`` in float64.

        The default implementation calls `block` for the columns at which `x` is nonzero.

        Parameters
        ----------
        x : ndarray of float64
            One entry per selected column.
        columns, rows : ndarray of int64, optional
            Indices in any order, possibly repeated. None selects all.

        Returns
        -------
        ndarray
            A new array with one entry per selected row.
        """
        support = np.flatnonzero(x)
        columns = support if columns is None else columns[support]
        rows = np.arange(self.size) if rows is None else rows
        x = x[support]
        out = np.zeros(len(rows))
        if len(x):
            rows_per_block = max(1, _MAX_BLOCK_ENTRIES // len(x))
            for start in range(0, len(rows), rows_per_block):
                stop = start + rows_per_block
                out[start:stop] = self.block(rows[start:stop], columns) @ x
        return out

    def magnitude(self, x: Floats) -> Floats:
        """Compute an upper bound on ``abs(G) @ abs(x)``, the scale of the rounding error in ``G @ x``.

        The default implementation uses ``abs(G[i, j]) <= sqrt(G[i, i] * G[j, j])``.

        Parameters
        ----------
        x : ndarray of shape (size,)

        Returns
        -------
        ndarray of shape (size,)
        """
        sqrt_diagonal = np.sqrt(np.abs(self.diagonal()))
        return sqrt_diagonal * (sqrt_diagonal * np.abs(x)).sum()

    def multiply_abs(self, x: Floats) -> Floats:
        """Compute ``abs(G) @ abs(x)``, or a bound in which entry i depends only on what ``(G @ x)[i]`` sums.

        Verification calls it when `magnitude` is too coarse to decide. The default reads the blocks.

        Parameters
        ----------
        x : ndarray of shape (size,)

        Returns
        -------
        ndarray of shape (size,)
        """
        columns = np.flatnonzero(x)
        chunks = np.array_split(np.arange(self.size), 1 + self.size * len(columns) // _MAX_BLOCK_ENTRIES)
        return np.concatenate([np.abs(self.block(rows, columns)) @ np.abs(x[columns]) for rows in chunks])

    def view(
        self, indices: ArrayLike | None = None, signs: ArrayLike | None = None, shift: ArrayLike | None = None
    ) -> Hessian:
        """Return ``diag(signs) @ G[indices][:, indices] @ diag(signs) + diag(shift)`` as an operator.

        Parameters
        ----------
        indices : array_like of int, optional
            The variables of the view, possibly repeated. The default is all.
        signs : float or array_like, optional
            Any finite scale factor for each variable of the view. The default is 1.
        shift : float or array_like, optional
            Finite, non-negative values to add to the diagonal. The default is 0.

        Returns
        -------
        Hessian
            It shares this Hessian's data and cache.

        Raises
        ------
        ValueError
            If an index is out of range, a length is wrong, a value is not finite or `shift` is negative.

        Examples
        --------
        >>> import qpkit
        >>> hessian = qpkit.QP([[2, 1], [1, 3]], [0, 0]).hessian
        >>> hessian.view([1, 0], signs=[1, -1], shift=0.5).toarray()
        array([[ 3.5, -1. ],
               [-1. ,  2.5]])
        """
        from qpkit.hessians.view import View

        return View(self).view(indices, signs, shift)

    def rough(self) -> Hessian | None:
        """Return a faster approximation of G with about float32 accuracy, if there is one.

        A backend calls this once per solve, iterates with the approximation, and checks its result with
        the exact Hessian.

        Returns
        -------
        Hessian or None
            Its blocks may be float32. The default implementation returns None.
        """
        return None

    def estimate_product(
        self, x: Floats, columns: Indices | None = None, rows: Indices | None = None
    ) -> tuple[Floats, Floats]:
        """Compute `product` with a bound on its error. Backends call this on the result of `rough`.

        The call is a single evaluation rather than a step of an iteration, so it need not cache entries.

        Parameters
        ----------
        x : ndarray of float64
            One entry per selected column.
        columns, rows : ndarray of int64, optional
            As in `product`.

        Returns
        -------
        product : ndarray
            A new array with one entry per selected row.
        error : ndarray
            A rigorous bound on each entry's difference from the exact Hessian's. The default is infinite.
        """
        product = self.product(x, columns, rows)
        return product, np.full(len(product), np.inf)

    def toarray(self) -> Floats:
        """Return G as a dense matrix.

        Returns
        -------
        ndarray of shape (size, size)
            A new array.

        Raises
        ------
        TooLargeError
            If the array does not fit in memory.
        """
        if reason := check_memory(self.size**2):
            raise TooLargeError(f"G is too large to store dense at {self.size} x {self.size}: {reason}")
        return self._build_dense()

    def _build_dense(self) -> Floats:
        indices = np.arange(self.size)
        return self.block(indices, indices)

    @property
    def shape(self) -> tuple[int, int]:
        """The tuple ``(size, size)``."""
        return self.size, self.size

    def __matmul__(self, x: ArrayLike) -> Floats:
        x = np.asarray(x, dtype=np.float64)
        if x.shape[:1] != (self.size,):
            raise ValueError(f"cannot multiply a Hessian of shape {self.shape} by shape {x.shape}")
        return np.apply_along_axis(lambda column: self.product(np.ascontiguousarray(column)), 0, x)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.toarray().astype(dtype or np.float64, copy=False)

    def __getstate__(self) -> object:
        attributes, slots = _split_state(super().__getstate__())
        attributes = add_format_version(attributes)
        return (attributes, slots) if slots else attributes

    def __setstate__(self, state: object) -> None:
        attributes, slots = _split_state(state)
        pop_format_version(attributes)  # versions 1 and 2 have the same attributes
        vars(self).update(attributes)
        for name, value in slots.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} Hessian, {self.size} x {self.size}>"


def _split_state(state: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a default pickle state into `__dict__` and `__slots__`, which a user's subclass may have."""
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    return attributes or {}, slots or {}


def scatter_vector(x: Floats, columns: Indices | None, size: int) -> Floats:
    """Scatter-add `x` to the indices `columns` of a zero vector of length `size`. None returns `x` itself."""
    return x if columns is None else np.bincount(columns, x, size).astype(np.float64, copy=False)
