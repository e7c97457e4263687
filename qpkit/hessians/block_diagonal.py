"""The Hessian of many small independent problems whose blocks are submatrices of one matrix."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qpkit.hessians.base import Hessian, scatter_vector
from qpkit.hessians.view import find_equal_pairs
from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.types import Floats, Indices
from qpkit.validation.arrays import to_float_array, to_vector


class Blocks(NamedTuple):
    """The arrays of a `BlockDiagonal`, for compiled code."""

    matrix: Floats
    indices: Indices
    starts: Indices
    signs: Floats
    shift: Floats


@compiled(allocates=False)
def _validate_blocks(blocks: Blocks, diagonal: Floats) -> bool:
    """Fill `diagonal` and return True, or return False if `blocks` is invalid."""
    matrix, indices, starts, signs, shift = blocks
    has_valid_starts = len(starts) > 1 and starts[0] == 0 and starts[-1] == len(indices)
    for block in range(len(starts) - 1):
        has_valid_starts &= starts[block] < starts[block + 1]
    for j in range(len(indices)):
        if not (0 <= indices[j] < len(matrix) and 0.0 <= shift[j] < np.inf and abs(signs[j]) < np.inf):
            return False
        diagonal[j] = signs[j] * signs[j] * matrix[indices[j], indices[j]] + shift[j]
    return has_valid_starts


@subroutine()
def count_consecutive_indices(indices: Indices, start: int, end: int) -> int:
    """Return the length of the run of consecutive integers at the start of indices[start:end].

    Such a run is contiguous in a row of the matrix, so a loop over it vectorises.
    """
    length = 1
    while start + length < end and indices[start + length] == indices[start] + length:
        length += 1
    return length


@compiled(allocates=False)
def _multiply_blocks(blocks: Blocks, x: Floats, out: Floats) -> None:
    """Write Gx to `out`, which must be zero on entry."""
    matrix, indices, starts, signs, shift = blocks
    for block in range(len(starts) - 1):
        run_start, end = starts[block], starts[block + 1]
        while run_start < end:
            run_length = count_consecutive_indices(indices, run_start, end)
            target = out[run_start:]
            for i in range(starts[block], end):
                if x[i] != 0.0:
                    source = matrix[indices[i], indices[run_start] :]
                    weight = signs[i] * x[i]
                    for k in range(run_length):
                        target[k] += weight * source[k]
            run_start += run_length
    for j in range(len(x)):
        out[j] = signs[j] * out[j] + shift[j] * x[j]


@compiled(allocates=False)
def bound_block_magnitudes(starts: Indices, diagonal: Floats, x: Floats, out: Floats) -> None:
    """Apply the default bound of `Hessian.magnitude` to each block."""
    for block in range(len(starts) - 1):
        total = 0.0
        for j in range(starts[block], starts[block + 1]):
            out[j] = np.sqrt(abs(diagonal[j]))
            total += out[j] * abs(x[j])
        for j in range(starts[block], starts[block + 1]):
            out[j] *= total


class BlockDiagonal(Hessian):
    """The diagonal blocks of ``diag(signs) @ matrix[indices][:, indices] @ diag(signs) + diag(shift)``.

    It combines many small problems that share one stored matrix. If no equality constraint couples two
    blocks, the ``smo`` backend solves all of them in one compiled loop.

    Parameters
    ----------
    matrix : array_like of shape (m, m)
        A symmetric positive semidefinite matrix. Neither property is checked.
    indices : array_like of int, shape (n,)
        The row of `matrix` for each variable. Indices may repeat.
    starts : array_like of int
        Strictly increasing offsets from 0 to n. Block k has the variables ``starts[k]:starts[k + 1]``.
    signs : float or array_like of shape (n,), default 1.0
        Any finite scale factor for each variable.
    shift : float or array_like of shape (n,), default 0.0
        Finite, non-negative values to add to the diagonal.

    Raises
    ------
    ValueError
        If an argument has the wrong shape or is outside the range above.

    Notes
    -----
    C-contiguous float64 and int64 arrays are not copied, and must not change while the Hessian is in use.

    Examples
    --------
    >>> import qpkit
    >>> qpkit.BlockDiagonal([[2, 1], [1, 3]], indices=[0, 1, 1], starts=[0, 2, 3]).toarray()
    array([[2., 1., 0.],
           [1., 3., 0.],
           [0., 0., 3.]])
    """

    def __init__(
        self,
        matrix: ArrayLike,
        indices: ArrayLike,
        starts: ArrayLike,
        signs: ArrayLike = 1.0,
        shift: ArrayLike = 0.0,
    ) -> None:
        matrix = to_float_array("matrix", matrix)
        indices = np.ascontiguousarray(indices, np.int64)
        starts = np.ascontiguousarray(starts, np.int64)
        self.size = len(indices)
        signs = to_vector("signs", signs, self.size, broadcast=True)
        shift = to_vector("shift", shift, self.size, broadcast=True)
        self.blocks = Blocks(matrix, indices, starts, signs, shift)
        self._diagonal = np.empty(self.size)
        has_valid_shapes = matrix.shape == (len(matrix),) * 2 and indices.ndim == starts.ndim == 1
        if not (has_valid_shapes and _validate_blocks(self.blocks, self._diagonal)):
            raise ValueError(
                "matrix must be square, indices in range, starts strictly increasing from 0 to len(indices), "
                "signs finite, and shift finite and non-negative"
            )

    def diagonal(self) -> Floats:
        return self._diagonal

    def block(self, rows: Indices, columns: Indices) -> Floats:
        matrix, indices, starts, signs, shift = self.blocks
        in_same_block = starts.searchsorted(rows, "right")[:, None] == starts.searchsorted(columns, "right")
        entries = matrix[np.ix_(indices[rows], indices[columns])]
        out = entries * in_same_block * np.outer(signs[rows], signs[columns])
        i, j = find_equal_pairs(rows, columns)
        out[i, j] += shift[rows[i]]
        return out

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        out = np.zeros(self.size)
        _multiply_blocks(self.blocks, scatter_vector(x, columns, self.size), out)
        return out if rows is None else out[rows]

    def multiply_abs(self, x: Floats) -> Floats:
        return self.magnitude(x)

    def magnitude(self, x: Floats) -> Floats:
        out = np.empty(self.size)
        bound_block_magnitudes(self.blocks.starts, self._diagonal, x, out)
        return out
