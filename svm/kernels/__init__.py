"""Kernel functions as composable values: ``2 * RBF(0.5) + Linear() * Polynomial(2)`` is also a kernel."""

from svm.kernels.algebra import Conformal, Product, Scaled, Sum
from svm.kernels.base import Kernel, Mercer
from svm.kernels.expansion import Expansion
from svm.kernels.standard import RBF, Laplacian, Linear, Polynomial, Sigmoid
from svm.kernels.supplied import Function, Precomputed

__all__ = [
    "RBF",
    "Conformal",
    "Expansion",
    "Function",
    "Kernel",
    "Laplacian",
    "Linear",
    "Mercer",
    "Polynomial",
    "Precomputed",
    "Product",
    "Scaled",
    "Sigmoid",
    "Sum",
]
