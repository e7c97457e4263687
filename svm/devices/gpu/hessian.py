"""The Gram matrix of a standard kernel, as a Hessian whose blocks and products a GPU computes."""

import threading
from collections.abc import Callable

import numpy as np
import torch

from qpkit import Hessian
from qpkit.linalg.types import Floats, Indices, Rows
from qpkit.validation.arrays import validate_indices
from svm.devices.gpu.evaluator import GpuEvaluator, upload_points
from svm.kernels.evaluator import select_distance_method
from svm.kernels.gram import compute_diagonal, is_float32_accurate
from svm.kernels.hessians import validate_terms
from svm.kernels.layout import Layout
from svm.kernels.tiles import Formula, Points


def select_layout(rows: Rows, formula: Formula) -> Layout:
    """Return a dense layout, which uses the GPU's matrix units, unless `rows` is sparse and wide."""
    return Layout(rows, formula.kind, 0)


def build_evaluator(formula: Formula, layout: Layout, points: Points, device: torch.device) -> GpuEvaluator:
    """Return an evaluator whose sources are a copy of `points` on `device`."""
    return GpuEvaluator(
        select_distance_method(formula, layout, points), layout, upload_points(points, layout, device)
    )


def build_gpu_hessian(formula: Formula, X: Rows, device: torch.device) -> Hessian:
    """Return the Gram matrix of `formula` on X."""
    layout = select_layout(X, formula)
    with np.errstate(over="ignore", invalid="ignore"):
        points = layout.convert_rows(X)
        diagonal = compute_diagonal(select_distance_method(formula, layout, points), points)
        evaluator = build_evaluator(formula, layout, points, device)

    def build_float32_copy() -> Hessian | None:
        with np.errstate(over="ignore", invalid="ignore"):
            float32_points = layout.convert_to_float32(points)
            if not is_float32_accurate(formula, layout, float32_points, diagonal):
                return None
            return GpuGram(build_evaluator(formula, layout, float32_points, device), diagonal, lambda: None)

    return GpuGram(evaluator, diagonal, build_float32_copy)


class GpuGram(Hessian):
    """The kernel matrix of the sources of `evaluator`. The first call of `rough` calls `build_rough`."""

    # Passes over chunks spare the host a selection among all variables in every iteration. The matrix units'
    # rounding is not specified, so estimates keep the default infinite bound and every row ends in float64.
    allows_estimates = True

    def __init__(
        self, evaluator: GpuEvaluator, diagonal: Floats, build_rough: Callable[[], Hessian | None]
    ) -> None:
        self.size = len(diagonal)
        self._evaluator = evaluator
        self._diagonal = diagonal
        self._build_rough: Callable[[], Hessian | None] | None = build_rough
        self._rough: Hessian | None = None
        self._rough_lock = threading.Lock()  # the pairs of a multiclass fit share one copy

    def diagonal(self) -> Floats:
        return self._diagonal

    def block(self, rows: Indices, columns: Indices) -> Floats:
        targets = validate_indices(rows, self.size)
        sources = targets if columns is rows else validate_indices(columns, self.size)
        return self._evaluator.compute_block(self._evaluator.sources, targets, sources)

    def product(self, x: Floats, columns: Indices | None = None, rows: Indices | None = None) -> Floats:
        x, columns, rows = validate_terms(self.size, x, columns, rows)
        return self._evaluator.compute_sums(self._evaluator.sources, rows, columns, x[:, None])[:, 0]

    def rough(self) -> Hessian | None:
        with self._rough_lock:
            if self._build_rough:
                self._rough = self._build_rough()
                self._build_rough = None
        return self._rough
