"""Compile the Triton programs to machine code, which needs no GPU, and print their PTX as JSON.

    python -m tests.svm.devices.compile_programs 80 90

The evaluator makes its usual calls on CPU tensors, and each launch is replaced by a compilation.
"""

import collections
import json
import sys
from unittest import mock

import numpy as np
import torch
import triton
from scipy import sparse
from triton.backends.compiler import GPUTarget

from svm.devices.gpu.hessian import build_evaluator, select_layout
from svm.kernels.tiles import LAPLACIAN, POLYNOMIAL, RBF, SIGMOID, Formula
from svm.kernels.validation import validate_rows

DENSE = np.random.default_rng(0).random((5, 20))
SPARSE = sparse.eye_array(5, 300, format="csr")

# Together these reach every branch of the programs: formula, X, is_float32, and outputs (0 for a block).
CASES = {
    "rbf_product": (Formula(RBF, 1.0), DENSE, True, 1),
    "sigmoid_expansion": (Formula(SIGMOID, 1.0), DENSE[:, :3], False, 2),
    "polynomial_block": (Formula(POLYNOMIAL, 1.0, degree=3), SPARSE, False, 0),
    "differences_block": (Formula(RBF, 1e4), DENSE, True, 0),
    "laplacian_product": (Formula(LAPLACIAN, 1.0), SPARSE, True, 1),
}


def call_evaluator(formula, X, is_float32, output_count):
    rows = validate_rows("X", X)
    layout = select_layout(rows, formula)
    points = layout.convert_rows(rows)
    points = layout.convert_to_float32(points) if is_float32 else points
    evaluator = build_evaluator(formula, layout, points, torch.device("cpu"))
    indices = np.arange(5)
    if output_count:
        evaluator.compute_sums(evaluator.sources, indices, indices, np.ones((5, output_count)))
    else:
        evaluator.compute_block(evaluator.sources, indices, indices)


def compile_cases(architecture):
    """Return the PTX of the programs that each case launches."""
    driver = mock.Mock()
    driver.get_current_device.return_value = architecture  # Triton has one cache per device
    driver.get_current_target.return_value = GPUTarget("cuda", architecture, 32)
    triton.runtime.driver.set_active(driver)
    ptx = collections.defaultdict(str)

    def replace_launch(program, grid):
        def compile_program(*arguments, **options):
            ptx[name] += program.run(*arguments, grid=grid, warmup=True, **options).asm["ptx"]

        return compile_program

    with mock.patch.object(triton.JITFunction, "__getitem__", replace_launch):
        for name in CASES:
            call_evaluator(*CASES[name])
    return ptx


if __name__ == "__main__":
    print(json.dumps({architecture: compile_cases(int(architecture)) for architecture in sys.argv[1:]}))
