"""The arguments of `solve_stacked`: their shapes, and their division into chunks for threads."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from qpkit.driver.batch_loop import RawArrays, compute_chunk_size, to_read_only
from qpkit.driver.thresholds import FAST_PATH_MAX_ROWS, FAST_PATH_MAX_VARIABLES
from qpkit.jit.buffers import view_buffer
from qpkit.jit.decorators import compiled
from qpkit.linalg.types import Floats
from qpkit.problem import QP
from qpkit.runtime import threads
from qpkit.validation.arrays import to_float_array

MATRIX_NAMES = ("G", "A", "C")
_SHARED_CHUNK_FACTOR = 4  # with shared matrices, only the first problem of a chunk starts cold
# Each chunk holds the GIL for about 0.15 ms, so chunks grow while enough remain to balance the threads.
_MIN_CHUNK_COUNT = 16
_MAX_CHUNK_GROWTH = 4
_DEFAULT_VALUES = {"lb": -math.inf, "ub": math.inf, "b_upper": math.inf}


def to_batch_array(name: str, value: Any) -> Any:
    """Convert `value` to an array. One of floats is not copied, since chunks are converted in the cache."""
    return value if type(value) is np.ndarray and value.dtype.kind == "f" else to_float_array(name, value)


def infer_problem_shapes(shapes: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """Return the shape that each argument has in one problem, given the shapes of those that are present."""
    if not shapes.get("g") or not (n := shapes["g"][-1]):
        raise ValueError("g must have shape (n,) or (batch, n), with at least one variable")
    row_counts = {}
    for matrix, rhs in (("A", "b"), ("C", "d")):
        shape = shapes.get(matrix, (0, n))
        row_counts[matrix] = shape[-2] if len(shape) > 1 else 1
        if row_counts[matrix] and rhs not in shapes:
            raise ValueError(f"{matrix} is given without {rhs}")
        if matrix not in shapes and 0 not in shapes.get(rhs, (0,)):
            raise ValueError(f"{rhs} is given without {matrix}")
    m, p = row_counts.values()
    return dict(zip(RawArrays._fields, ((n, n), (n,), (m, n), (m,), (p, n), (p,), (n,), (n,), (m,))))


def add_batch_axis(name: str, array: Any, shape: tuple[int, ...]) -> Any:
    """Return `array` with the dimensions (batch, *shape), where batch is 1 if it is shared by all problems.

    `array` is NumPy's or JAX's, and None gives the default value as a NumPy array.
    """
    if array is None:
        return np.full((1, *shape), _DEFAULT_VALUES.get(name, 0.0))
    if array.ndim == 0 and len(shape) == 1:
        return array.__array_namespace__().broadcast_to(array, (1, *shape))
    if array.shape == shape or (name in ("A", "C") and (1, *array.shape) == shape):
        return array.reshape(1, *shape)
    if array.shape[1:] != shape:
        batch_shape = ", ".join(map(str, ("batch", *shape)))
        raise ValueError(f"{name} must have shape {shape} or ({batch_shape}), not {array.shape}")
    return array


def find_batch_size(arrays: dict[str, Any]) -> int:
    """Return the common length of the leading axes. As in broadcasting, a length of 1 matches any other."""
    sizes = {name: len(array) for name, array in arrays.items() if len(array) != 1}
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"{size} for {name}" for name, size in sizes.items())
        raise ValueError(f"the batch axes must have the same length, but have {listed}")
    return next(iter(sizes.values()), 1)


@compiled(allocates=False, only=(types.Array(types.float64, 3, "C", readonly=True),))
def compute_checksum(matrices: Floats) -> int:
    """Return a checksum that depends on the bits and the index of every entry."""
    words = view_buffer(matrices, 0, (matrices.size,), np.uint64)
    total = np.uint64(0)
    for j in range(len(words)):
        total += np.uint64(np.uint32(words[j] ^ (words[j] >> np.uint64(32)))) * np.uint64(
            np.uint32(2 * j + 1)
        )
    return total  # type: ignore[return-value]


class ProblemStack:
    """The arguments of many problems, in `arrays` with a leading axis of length `size`, or 1 if shared.

    Only their shapes have been validated. Arrays that are not shared are the caller's own.
    """

    def __init__(self, **arguments: Any) -> None:
        given = {name: to_batch_array(name, value) for name, value in arguments.items() if value is not None}
        shapes = {name: array.shape for name, array in given.items()}
        problem_shapes = infer_problem_shapes(shapes)
        self.shapes = problem_shapes | shapes
        self.has_batch_axis = any(len(shape) > len(problem_shapes[name]) for name, shape in shapes.items())
        self.arrays = {
            name: add_batch_axis(name, given.get(name), shape) for name, shape in problem_shapes.items()
        }
        self.size = find_batch_size(self.arrays)
        self.batched_names = {name for name, array in self.arrays.items() if len(array) != 1}
        for name, array in self.arrays.items():
            if len(array) == 1 or (len(array) and array.strides[0] == 0):
                self.arrays[name] = to_read_only(array[:1].copy())
        self.inequalities, self.n = problem_shapes["A"]
        self.row_count = self.inequalities + problem_shapes["d"][0]
        self.upper_count = 0 if (self.arrays["b_upper"] == math.inf).all() else self.inequalities
        self.is_small = self.n <= FAST_PATH_MAX_VARIABLES and self.row_count <= FAST_PATH_MAX_ROWS

    def is_shared(self, *names: str) -> bool:
        """Return whether all problems have the same value for each of these arguments."""
        return all(len(self.arrays[name]) == 1 for name in names)

    def read_chunk(self, name: str, chunk: slice) -> Floats:
        """Return an argument of the problems in `chunk`, as compiled code reads it."""
        array = self.arrays[name]
        return to_read_only(array if len(array) == 1 else array[chunk])

    @functools.cached_property
    def template(self) -> QP:
        """A problem with the shared matrices, which are thus validated and factorised once."""
        G = self.arrays["G"][0] if self.is_shared("G") else None
        if not self.is_shared("A", "C"):
            return QP(G, np.zeros(self.n))
        return QP(G, np.zeros(self.n), self.arrays["A"][0], 0.0, self.arrays["C"][0], 0.0)

    def build_problem(self, index: int) -> QP:
        """Return one problem, or raise the error of `QP` with `index` in its message."""
        parts = {name: array[min(index, len(array) - 1)] for name, array in self.arrays.items()}
        try:
            if not self.is_shared("G"):
                return QP(**parts)
            shared_names = MATRIX_NAMES if self.is_shared("A", "C") else ("G",)
            return self.template.replace(**{name: parts[name] for name in parts.keys() - shared_names})
        except ValueError as error:
            raise type(error)(f"problem {index}: {error}") from None

    def map_chunks[Result](self, task: Callable[[slice], Result], n_jobs: int | None) -> list[Result]:
        """Return the result of `task` for each chunk of problems, computed on up to `n_jobs` threads."""
        step = compute_chunk_size(self.n, self.row_count) if self.is_small else 1
        if self.is_small and self.is_shared(*MATRIX_NAMES):
            step *= _SHARED_CHUNK_FACTOR
        if self.is_small:
            step *= min(max(self.size // (_MIN_CHUNK_COUNT * step), 1), _MAX_CHUNK_GROWTH)
        chunks = [slice(start, min(start + step, self.size)) for start in range(0, self.size, step)]
        with threads.limit_threads(n_jobs):
            if len(chunks) == 1:
                return [task(chunks[0])]
            with threads.limit_blas_to_one_thread():
                return threads.run_tasks(task, chunks)
