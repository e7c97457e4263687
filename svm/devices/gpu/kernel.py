"""Kernels whose Hessians and expansions are evaluated on a GPU."""

import dataclasses
from typing import Any

import numpy as np
import torch

from qpkit import Hessian
from qpkit.linalg.types import Floats, Rows
from svm.devices.gpu.evaluator import OUTPUT_GROUP_SIZE, upload_points
from svm.devices.gpu.hessian import build_evaluator, build_gpu_hessian, select_layout
from svm.kernels import Conformal, Kernel, Linear, Product, Scaled, Sum
from svm.kernels.expansion import Coefficients
from svm.kernels.rows import RowFunction, make_batched
from svm.kernels.standard import _CompiledKernel


def bind_kernel(kernel: Kernel, device: torch.device) -> Kernel | None:
    """Return `kernel` with its standard operands on `device`, or None if an operand is Python code."""
    if isinstance(kernel, _CompiledKernel):
        return GpuKernel(kernel, device)
    if isinstance(kernel, Linear):
        return kernel  # its products take only two passes over X
    if not isinstance(kernel, Sum | Product | Scaled | Conformal):
        return None
    parameters = kernel.get_params(deep=False)
    operands: dict[str, Any] = {
        name: bind_kernel(value, device) for name, value in parameters.items() if isinstance(value, Kernel)
    }
    return None if None in operands.values() else type(kernel)(**parameters | operands)


@dataclasses.dataclass
class GpuKernel(Kernel):
    """The standard `kernel`, evaluated on `device`."""

    kernel: _CompiledKernel
    device: torch.device

    def _validate_parameters(self) -> None:
        self.kernel._validate_parameters()

    def matrix(self, X: Rows, Z: Rows) -> Floats:
        formula = self.kernel._build_formula()
        layout = select_layout(Z, formula)
        evaluator = build_evaluator(formula, layout, layout.convert_rows(Z), self.device)
        targets = upload_points(layout.convert_rows(X), layout, self.device)
        return evaluator.compute_block(targets, np.arange(X.shape[0]), np.arange(Z.shape[0]))

    def _build_hessian(self, X: Rows, cache_bytes: float) -> Hessian:
        return build_gpu_hessian(self.kernel._build_formula(), X, self.device)

    def _build_expansion(self, vectors: Rows, coefficients: Coefficients) -> RowFunction:
        formula = self.kernel._build_formula()
        layout = select_layout(vectors, formula)
        evaluator = build_evaluator(formula, layout, layout.convert_rows(vectors), self.device)
        starts = coefficients.segment_starts

        def evaluate_rows(X: Rows) -> Floats:
            targets = upload_points(layout.convert_rows(X), layout, self.device)
            rows = np.arange(X.shape[0])
            out = np.zeros((len(rows), coefficients.output_count))
            for start, stop, outputs in zip(starts, starts[1:], coefficients.output_indices):
                for first_output in range(0, len(outputs), OUTPUT_GROUP_SIZE):
                    group = slice(first_output, first_output + OUTPUT_GROUP_SIZE)
                    weights = coefficients.values[group, start:stop].T
                    out[:, outputs[group]] += evaluator.compute_sums(
                        targets, rows, np.arange(start, stop), weights
                    )
            return out

        return make_batched(
            evaluate_rows, coefficients.output_count + (0 if layout.is_sparse else layout.feature_count)
        )
