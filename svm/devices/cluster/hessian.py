"""A kernel matrix whose large products run on a Dask cluster. The client computes blocks and the diagonal."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from qpkit import Hessian
from qpkit.linalg.types import Csr, Floats, Indices, Rows
from svm.devices.cluster.distributed_rows import DistributedRows
from svm.kernels import Kernel
from svm.kernels.float32 import Float32Gram
from svm.kernels.gram import Gram, multiply_using_symmetry
from svm.kernels.hessians import validate_terms
from svm.kernels.rows import take_rows
from svm.kernels.validation import validate_rows

# Work is measured in multiply-adds. One core does this many in about the time of two round trips.
_MIN_REMOTE_WORK = 1e8
_ELEMENTWISE_WORK = 16  # of the kernel function, per entry
_MAX_VECTORS_PER_CALL = 8192  # bounds a message, and the time until an interrupted worker is idle
_VECTORS_PER_STRIP = 2048  # of a symmetric product; amortises a round trip, and wastes little on the diagonal


def _is_worth_distributing(X: Rows, entry_count: int) -> bool:
    row_length = len(X.data) / X.shape[0] if isinstance(X, Csr) else X.shape[1]
    return entry_count > 0 and entry_count * (row_length + _ELEMENTWISE_WORK) >= _MIN_REMOTE_WORK


def evaluate_expansion(client: Any, expansion: Callable[[Any], Floats], vector_count: int, X: Any) -> Floats:
    """Return `expansion(X)`, with the rows of X divided among the workers."""
    rows = validate_rows("X", X)
    if not _is_worth_distributing(rows, rows.shape[0] * vector_count):
        return expansion(rows)
    with contextlib.closing(DistributedRows(client, rows)) as distributed_rows:
        return distributed_rows.call_partitions("evaluate_expansion", np.arange(rows.shape[0]), expansion)


class ClusterGram(Hessian):
    """The matrix of `kernel` on `distributed_rows`. `local` is the same matrix on the client.

    If `local` is a `Float32Gram`, the workers compute the same float32 entries, so its error bound holds.
    """

    def __init__(self, kernel: Kernel, local: Hessian, distributed_rows: DistributedRows) -> None:
        self.size = local.size
        self.allows_estimates = local.allows_estimates
        self.local = local
        self._kernel = kernel
        self._distributed_rows = distributed_rows

    @classmethod
    def build(cls, client: Any, kernel: Kernel, X: Any, cache_size: float) -> ClusterGram:
        """Return the float64 matrix of `kernel` on X. The first large product sends X to the workers."""
        rows: Any = validate_rows("X", X)
        local = kernel.hessian(rows, cache_size)
        layout = local._layout if isinstance(local, Gram) else None
        return cls(kernel, local, DistributedRows(client, rows, layout))

    def replace_local(self, local: Hessian) -> ClusterGram:
        """Return the matrix for a variant of `self.local`. It shares the workers' state."""
        return ClusterGram(self._kernel, local, self._distributed_rows)

    def close(self) -> None:
        """Free the workers' state."""
        self._distributed_rows.close()

    def diagonal(self) -> Floats:
        return self.local.diagonal()

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return self.local.block(rows, columns)

    def rough(self) -> Hessian | None:
        local = self.local.rough()
        return local and self.replace_local(local)

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        terms = validate_terms(self.size, x, columns, rows)
        if isinstance(self.local, Gram):
            return multiply_using_symmetry(self.size, *terms, self._multiply, self._multiply_symmetric)
        return self._multiply(*terms)

    def _multiply_symmetric(self, x: Floats, indices: Indices) -> Floats:
        """Return the product with the block on `indices`, from strips of its lower triangle."""
        X = self._distributed_rows.X
        if not (isinstance(self.local, Gram) and _is_worth_distributing(X, len(x) ** 2 // 2)):
            return self.local.product(x, indices, indices)
        formula = self.local._evaluator.formula
        out = np.zeros(len(x))
        row_weights = np.zeros(len(x))  # zero on the strip's diagonal block
        for start in range(0, len(x), _VECTORS_PER_STRIP):
            strip = slice(start, stop := start + _VECTORS_PER_STRIP)
            row_product, strip_product = self._distributed_rows.multiply_both_sides(
                indices[:stop], row_weights[:stop], formula, take_rows(X, indices[strip]), x[strip]
            )
            out[:stop] += row_product
            out[strip] += strip_product
            row_weights[strip] = x[strip]
        return out

    def _multiply(self, x: Floats, columns: Indices, rows: Indices) -> Floats:
        if not _is_worth_distributing(self._distributed_rows.X, len(rows) * len(columns)):
            return self.local.product(x, columns, rows)
        batches = (
            slice(start, start + _MAX_VECTORS_PER_CALL) for start in range(0, len(x), _MAX_VECTORS_PER_CALL)
        )
        return functools.reduce(
            np.add, (self._multiply_on_workers(x[batch], columns[batch], rows) for batch in batches)
        )

    def estimate_product(
        self, x: Floats, columns: Indices | None = None, rows: Indices | None = None
    ) -> tuple[Floats, Floats]:
        if not isinstance(self.local, Float32Gram):
            return super().estimate_product(x, columns, rows)
        terms = validate_terms(self.size, x, columns, rows)
        if not _is_worth_distributing(self._distributed_rows.X, len(terms[1]) * len(terms[2])):
            return self.local.estimate_product(*terms)
        return self.product(*terms), self.local._entries.bound_product_error(*terms)

    def _multiply_on_workers(self, x: Floats, columns: Indices, rows: Indices) -> Floats:
        vectors: Any = take_rows(self._distributed_rows.X, columns)
        call_partitions = self._distributed_rows.call_partitions
        if isinstance(self.local, Float32Gram):
            return call_partitions(
                "multiply_float32", rows, self.local._entries.evaluator.formula, vectors, x
            )
        return call_partitions("evaluate_expansion", rows, self._kernel.expansion(vectors, x))[:, 0]
