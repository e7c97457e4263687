"""The standard kernels: linear, RBF, Laplacian, polynomial and sigmoid."""

import numbers
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from qpkit import Hessian, LowRank
from qpkit.linalg.types import Floats, Rows, as_array, as_matrix
from svm.kernels import tiles
from svm.kernels.base import Kernel
from svm.kernels.evaluator import Evaluator, select_distance_method
from svm.kernels.expansion import Coefficients
from svm.kernels.gram import build_gram_hessian
from svm.kernels.layout import Layout
from svm.kernels.linear_expansion import build_linear_expansion
from svm.kernels.rows import RowFunction, make_batched
from svm.kernels.rowwise import (
    MAX_PANEL_OUTPUTS,
    MAX_ROWWISE_TARGETS,
    build_row_weights,
    compute_rowwise_sums,
)
from svm.kernels.validation import require_number

_ASSUMED_PREDICTION_ROWS = 1000  # an expansion selects its layout before it receives any rows
_ELEMENTS_PER_CYCLE = 32  # estimates the size of a converted row from the cost of one kernel entry


@dataclass
class Linear(Kernel):
    """The linear kernel, k(x, z) = x'z. Its Hessian is a `qpkit.LowRank`.

    Examples
    --------
    >>> from svm.kernels import Linear
    >>> Linear()([[1, 2]], [[3, 4]]).tolist()
    [[11.0]]
    """

    @property
    def definite(self) -> bool:
        return True

    def matrix(self, X: Rows, Z: Rows) -> Floats:
        return np.ascontiguousarray(as_array(as_matrix(X) @ as_matrix(Z).T))

    def _build_hessian(self, X: Rows, cache_bytes: float) -> Hessian:
        return LowRank(as_matrix(X))

    def _build_expansion(self, vectors: Rows, coefficients: Coefficients) -> RowFunction:
        return build_linear_expansion(vectors, coefficients)


class _CompiledKernel(Kernel):
    """A kernel that is evaluated by the compiled code that `tiles` describes."""

    gamma: float

    @abstractmethod
    def _build_formula(self) -> tiles.Formula: ...

    def _validate_parameters(self) -> None:
        require_number("gamma", self.gamma, minimum=0)

    @property
    def definite(self) -> bool:
        return True

    def matrix(self, X: Rows, Z: Rows) -> Floats:
        formula = self._build_formula()
        layout = Layout(Z, formula.kind, X.shape[0])
        targets = layout.convert_rows(Z)
        sources = targets if X is Z else layout.convert_rows(X)
        evaluator = Evaluator(select_distance_method(formula, layout, targets), layout, sources, targets)
        return evaluator.compute_block(np.arange(X.shape[0]), np.arange(Z.shape[0]))

    def _build_hessian(self, X: Rows, cache_bytes: float) -> Hessian:
        return build_gram_hessian(self._build_formula(), X, cache_bytes)

    def _build_expansion(self, vectors: Rows, coefficients: Coefficients) -> RowFunction:
        formula = self._build_formula()
        layout = Layout(vectors, formula.kind, _ASSUMED_PREDICTION_ROWS)
        sources = layout.convert_rows(vectors)
        formula = select_distance_method(formula, layout, sources)
        source_indices = np.arange(vectors.shape[0])
        weights = tiles.Weights(coefficients.values, coefficients.segment_starts, coefficients.output_indices)
        row_weights = build_row_weights(coefficients)
        output_count = coefficients.output_count

        def evaluate_rows(X: Rows) -> Floats:
            targets = layout.convert_rows(X)
            if X.shape[0] <= MAX_ROWWISE_TARGETS or output_count > MAX_PANEL_OUTPUTS:
                return compute_rowwise_sums(formula, layout, sources, targets, row_weights)
            evaluator = Evaluator(formula, layout, sources, targets)
            return evaluator.compute_sums(weights, output_count, source_indices, np.arange(X.shape[0]))

        return make_batched(evaluate_rows, output_count + int(_ELEMENTS_PER_CYCLE * layout.cycles_per_entry))


@dataclass
class RBF(_CompiledKernel):
    """The radial basis function kernel, k(x, z) = exp(-gamma ||x - z||^2).

    Parameters
    ----------
    gamma : float, default=1.0
        The non-negative coefficient of the squared distance.

    Raises
    ------
    ValueError
        If `gamma` is negative or not a finite number.

    Examples
    --------
    >>> from svm.kernels import RBF
    >>> RBF(gamma=0.5)([[0.0]], [[0.0], [2.0]]).round(4).tolist()
    [[1.0, 0.1353]]
    """

    gamma: float = 1.0

    def _build_formula(self) -> tiles.Formula:
        return tiles.Formula(tiles.RBF, float(self.gamma))


@dataclass
class Laplacian(_CompiledKernel):
    """The Laplacian kernel, k(x, z) = exp(-gamma ||x - z||_1), with the 1-norm as in scikit-learn.

    Parameters
    ----------
    gamma : float, default=1.0
        The non-negative coefficient of the distance.

    Raises
    ------
    ValueError
        If `gamma` is negative or not a finite number.

    Examples
    --------
    >>> from svm.kernels import Laplacian
    >>> Laplacian(gamma=0.5)([[0, 0]], [[1, 1]]).round(4).tolist()
    [[0.3679]]
    """

    gamma: float = 1.0

    def _build_formula(self) -> tiles.Formula:
        return tiles.Formula(tiles.LAPLACIAN, float(self.gamma))


@dataclass
class Polynomial(_CompiledKernel):
    """The polynomial kernel, k(x, z) = (gamma x'z + coef0) ** degree.

    Parameters
    ----------
    degree : int, default=3
        The non-negative exponent.
    gamma : float, default=1.0
        The non-negative coefficient of the inner product.
    coef0 : float, default=0.0
        The constant term. The kernel is positive semidefinite if it is non-negative.

    Raises
    ------
    ValueError
        If a parameter is not a finite number in its range.

    Examples
    --------
    >>> from svm.kernels import Polynomial
    >>> Polynomial(degree=2, coef0=1)([[1, 2]], [[3, 4]]).tolist()
    [[144.0]]
    """

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        require_number("coef0", self.coef0)
        if not (isinstance(self.degree, numbers.Integral) and 0 <= self.degree < 2**31):
            raise ValueError(f"degree must be a non-negative 32-bit integer, not {self.degree!r}")

    @property
    def definite(self) -> bool:
        return bool(self.coef0 >= 0)

    def _build_formula(self) -> tiles.Formula:
        return tiles.Formula(tiles.POLYNOMIAL, float(self.gamma), float(self.coef0), int(self.degree))


@dataclass
class Sigmoid(_CompiledKernel):
    """The sigmoid kernel, k(x, z) = tanh(gamma x'z + coef0). It is not positive semidefinite in general.

    Parameters
    ----------
    gamma : float, default=1.0
        The non-negative coefficient of the inner product.
    coef0 : float, default=0.0
        The constant term.

    Raises
    ------
    ValueError
        If a parameter is not a finite number, or if `gamma` is negative.

    Examples
    --------
    >>> from svm.kernels import Sigmoid
    >>> Sigmoid(gamma=0.5)([[1.0]], [[2.0]]).round(4).tolist()
    [[0.7616]]
    """

    gamma: float = 1.0
    coef0: float = 0.0

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        require_number("coef0", self.coef0)

    @property
    def definite(self) -> bool:
        return False

    def _build_formula(self) -> tiles.Formula:
        return tiles.Formula(tiles.SIGMOID, float(self.gamma), float(self.coef0))
