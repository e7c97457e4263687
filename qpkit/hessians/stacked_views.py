"""The Hessian of independent problems whose blocks are views of one operator."""

import numpy as np

from qpkit.hessians.base import Hessian, scatter_vector
from qpkit.hessians.block_diagonal import bound_block_magnitudes
from qpkit.hessians.view import View
from qpkit.linalg.types import Floats, Indices


class StackedViews(Hessian):
    """The diagonal blocks of `base.view(indices, signs, shift)`: a `BlockDiagonal` that stores no matrix.

    Block k has the variables starts[k]:starts[k + 1], where `starts` increases strictly from 0 to the size.
    """

    def __init__(
        self, base: Hessian, indices: Indices, starts: Indices, signs: Floats, shift: Floats
    ) -> None:
        self.size = len(indices)
        self.base = base
        self.indices = indices
        self.starts = starts
        self.signs = signs
        self.shift = shift
        self._view = View(base).view(indices, signs, shift)

    def diagonal(self) -> Floats:
        return self._view.diagonal()

    def block(self, rows: Indices, columns: Indices) -> Floats:
        row_blocks, column_blocks = (self.starts.searchsorted(part, "right") for part in (rows, columns))
        return self._view.block(rows, columns) * (row_blocks[:, None] == column_blocks)

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        x = scatter_vector(x, columns, self.size)
        scaled_x = self.signs * x
        out = np.zeros(self.size)
        for block in np.logical_or.reduceat(x != 0, self.starts[:-1]).nonzero()[0].tolist():
            variables = slice(self.starts[block], self.starts[block + 1])
            out[variables] = self.base.product(scaled_x[variables], *(self.indices[variables],) * 2)
        out = self.signs * out + self.shift * x
        return out if rows is None else out[rows]

    def magnitude(self, x: Floats) -> Floats:
        out = np.empty(self.size)
        bound_block_magnitudes(self.starts, self.diagonal(), x, out)
        return out

    def multiply_abs(self, x: Floats) -> Floats:
        return self.magnitude(x)
