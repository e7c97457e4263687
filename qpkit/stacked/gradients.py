"""Vector-Jacobian products for a stack of solutions."""

import functools

import numpy as np
from numpy.typing import NDArray

from qpkit.diagnosis.adjoint import list_hessian_terms, list_row_terms, solve_general_adjoint, split_adjoint
from qpkit.diagnosis.dense_adjoint import solve_dense_adjoints
from qpkit.driver.batch_loop import Signs
from qpkit.errors import TooLargeError
from qpkit.linalg.types import Floats
from qpkit.runtime.memory import check_memory
from qpkit.stacked.problem_stack import MATRIX_NAMES, ProblemStack, compute_checksum


def solve_adjoints(
    stack: ProblemStack,
    signs: Signs,
    is_optimal: NDArray[np.bool_],
    cotangents: Floats,
    n_jobs: int | None = None,
    checksums: dict[int, list[int]] | None = None,
) -> Floats:
    """Return `solve_adjoint` for each problem, with NaN where there is no derivative.

    A zero cotangent gives zero for any problem. `checksums` has those of the matrices of each chunk, by the
    index of its first problem.
    """
    adjoints = np.zeros((stack.size, stack.n + signs.shape[1]))
    magnitudes = np.abs(cotangents).sum(axis=1)
    is_computable = is_optimal & np.isfinite(magnitudes)

    def solve_chunk(chunk: slice) -> None:
        G, A, C = matrices = [stack.read_chunk(name, chunk) for name in MATRIX_NAMES]
        if checksums is not None and checksums[chunk.start] != list(map(compute_checksum, matrices)):
            raise ValueError("G, A or C was modified in place between solve_stacked and compute_gradients")
        is_pending = is_computable[chunk] & (magnitudes[chunk] != 0)
        if stack.is_small:
            is_pending &= ~solve_dense_adjoints(G, A, C, signs[chunk], cotangents[chunk], adjoints[chunk])
        for index in (chunk.start + is_pending.nonzero()[0]).tolist():
            adjoint = solve_general_adjoint(stack.build_problem(index), signs[index], cotangents[index])
            adjoints[index] = np.nan if adjoint is None else adjoint

    stack.map_chunks(solve_chunk, n_jobs)
    adjoints[~is_computable] = np.nan
    adjoints[magnitudes == 0] = 0.0
    return adjoints


class StackedGradients:
    """The gradients of a scalar function of a stack of solutions, from `StackedSolution.compute_gradients`.

    Each gradient has the shape of its argument of `solve_stacked`, so that of a shared argument is a sum over
    the problems. A matrix gradient is computed on first access.

    Attributes
    ----------
    g, b, d, lb, ub, b_upper : numpy.ndarray
        The gradients with respect to the vectors.
    is_defined : numpy.ndarray of bool, shape (batch,)
        False for a problem that has no derivative. Its gradients are NaN, as is every sum over the problems.
    """

    g: Floats
    b: Floats
    d: Floats
    lb: Floats
    ub: Floats
    b_upper: Floats
    is_defined: NDArray[np.bool_]

    def __init__(self, stack: ProblemStack, signs: Signs, x: Floats, z: Floats, adjoints: Floats) -> None:
        self._shapes, self._batched_names = stack.shapes, stack.batched_names
        self._x, self._z = x, z
        self._g, self._rhs = adjoints[:, : stack.n], adjoints[:, stack.n : stack.n + stack.row_count]
        self._inequalities = stack.inequalities
        self.is_defined = ~np.isnan(adjoints[:, 0])
        for name, gradient in split_adjoint(adjoints, signs, stack.n, stack.inequalities).items():
            shape = stack.shapes[name]
            if name in stack.batched_names:
                setattr(self, name, gradient.copy())
            else:
                setattr(self, name, np.reshape(gradient.sum(axis=0 if shape else None), shape))

    def _sum_outer_products(self, name: str, pairs: list[tuple[Floats, Floats]]) -> Floats:
        left, right = (np.stack(vectors, axis=1) for vectors in zip(*pairs))
        if name not in self._batched_names:
            return np.tensordot(left, right, ((0, 1), (0, 1))).reshape(self._shapes[name])
        if reason := check_memory(len(left) * left.shape[2] * right.shape[2]):
            raise TooLargeError(
                f"the gradient for {name}, of shape {self._shapes[name]}, is too large: {reason}"
            )
        return left.mT @ right

    def _compute_row_gradient(self, name: str, rows: slice) -> Floats:
        return self._sum_outer_products(
            name, list_row_terms(self._x, self._g, self._z[:, rows], self._rhs[:, rows])
        )

    @functools.cached_property
    def G(self) -> Floats:
        """The symmetric gradient with respect to G, which is valid for symmetric perturbations."""
        return self._sum_outer_products("G", list_hessian_terms(self._x, self._g))

    @functools.cached_property
    def A(self) -> Floats:
        """The gradient with respect to A."""
        return self._compute_row_gradient("A", slice(self._inequalities))

    @functools.cached_property
    def C(self) -> Floats:
        """The gradient with respect to C."""
        return self._compute_row_gradient("C", slice(self._inequalities, None))
