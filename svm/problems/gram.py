"""The kernel matrix of a training set, which all the QPs of one fit share."""

import contextlib
import functools
from typing import Any

import numpy as np

import qpkit
from qpkit.hessians.stacked_views import StackedViews
from qpkit.linalg.types import Floats, Indices
from qpkit.runtime import threads
from svm import kernels
from svm.devices.dispatch import allow_estimates, build_hessian, release_hessian
from svm.kernels.gram import has_inexpensive_entries
from svm.kernels.used_features import UsedFeatures
from svm.problems.cached_product import CachedProduct, CachedProductHessian, compute_matrix_digest
from svm.problems.centering import find_origin, subtract_origin
from svm.problems.samples import Samples
from svm.validation.inputs import OVERFLOW_MESSAGE, Features

MAX_STACKED_SIZE = 512
"""The most variables of a model that is solved on a dense matrix, possibly stacked with others in one QP."""

MAX_STACKED_VIEW_SIZE = 2048
"""The most variables of a larger model that shares a QP. The solver's buffer for its rows takes 16 MB."""

# Limit on the dense matrix that the stacked models share, however large cache_size is.
_MAX_STORED_MEGABYTES = 100
# Under the linear kernel, SMO's steps grow with C times the squared row norm, and its rows cost the rank.
# Beyond these limits, `low_rank` is faster on a model that is too large for a stored block.
_MAX_STACKED_CURVATURE = 500
_MAX_STACKED_RANK = 100

type ExportedProducts = tuple[str, int, dict[tuple[int, int], tuple[Any, ...]]]
"""The digest and size of a matrix, and the fields of each model's `CachedProduct`. Pickles store it."""


def build_linear_hessian(X: Features) -> qpkit.LowRank:
    """Return XX' as an operator. X is already validated, so the only possible error is overflow."""
    try:
        return qpkit.LowRank(X)
    except ValueError:
        raise ValueError(OVERFLOW_MESSAGE) from None


def _get_model_key(samples: Samples) -> tuple[int, int]:
    """Identify a model by the first row of each sign, which appended rows do not change."""
    return int(samples.rows[0]), int(samples.rows[(samples.signs != samples.signs[0]).argmax()])


class Gram:
    """The matrix of `kernel` on the rows of X, as a Hessian that is built on first use.

    With `allow_centering` and the linear kernel, `X` is `original_X` minus `origin`; see `centering`.
    """

    allows_stacking = False
    """Whether small models are solved on a dense matrix, several in one block-diagonal QP."""

    expects_refits = False
    """Whether models will be refitted from their previous solutions, so that `cache_product` is useful."""

    exports_products = False
    """Whether `export_products` will be called after the fit."""

    needs_exact_values = False
    """Whether fits must give every decision value in float64, for calibration."""

    C = 1.0
    """The cost of the current fit, which predicts the number of SMO steps under the linear kernel."""

    device = "cpu"
    """Where the entries are computed; see `svm.devices`."""

    _stored_block: tuple[Floats, Indices] | None = None

    def __init__(
        self,
        kernel: kernels.Kernel,
        X: Features,
        cache_size: float = 200,
        allow_centering: bool = False,
        device: str = "cpu",
    ) -> None:
        self.kernel = kernel
        self.cache_size = cache_size
        self.device = device
        self.is_linear = isinstance(kernel, kernels.Linear)
        self.origin = find_origin(X) if allow_centering and self.is_linear else None
        self.original_X = X
        self.X = subtract_origin(X, self.origin)
        self._cached_products: dict[tuple[int, int], CachedProduct] = {}

    @functools.cached_property
    def used_features(self) -> UsedFeatures:
        """The columns of X that the linear kernel's `hessian` has in its factor."""
        return UsedFeatures(self.X)

    @functools.cached_property
    def hessian(self) -> qpkit.Hessian:
        """The whole matrix, as an operator."""
        if self.is_linear:
            return build_linear_hessian(self.used_features.select_columns(self.X))
        return build_hessian(self.device, self.kernel, self.X, self.cache_size)

    def copy_for_calibration(self) -> Gram:
        """Return a Gram on the same matrix and caches that `needs_exact_values`."""
        duplicate = object.__new__(Gram)
        vars(duplicate).update(vars(self), hessian=self.hessian, needs_exact_values=True)
        return duplicate

    def close(self) -> None:
        """Free the memory that the matrix holds on its device."""
        if "hessian" in vars(self):
            release_hessian(self.hessian)

    def _compute_block(self, rows: Indices) -> tuple[Floats, Indices]:
        """Return the dense matrix on the distinct `rows`, in their order, and a map from row to its index."""
        block_indices = np.empty(self.X.shape[0], np.int64)
        positions = np.arange(len(rows))
        block_indices[rows] = positions
        distinct_rows = rows[block_indices[rows] == positions]
        block_indices[distinct_rows] = positions[: len(distinct_rows)]
        # After the product, idle BLAS threads would busy-wait and compete with the solver's threads.
        uses_blas = self.is_linear and isinstance(self.X, np.ndarray)
        with threads.limit_blas_to_one_thread() if uses_blas else contextlib.nullcontext():
            return self.hessian.block(distinct_rows, distinct_rows), block_indices

    @property
    def has_stored_block(self) -> bool:
        """Whether `store_block` has stored a matrix."""
        return self._stored_block is not None

    @property
    def allows_stacked_views(self) -> bool:
        """Whether models above `MAX_STACKED_SIZE` share QPs, which pays if Python would dominate each."""
        if not self.allows_stacking or self.expects_refits:
            return False
        if not isinstance(hessian := self.hessian, qpkit.LowRank):
            return has_inexpensive_entries(hessian)
        is_narrow = isinstance(hessian.factor, np.ndarray) and hessian.rank <= _MAX_STACKED_RANK
        return is_narrow and self.C * float(hessian.diagonal().mean()) <= _MAX_STACKED_CURVATURE

    def store_block(self, rows: Indices) -> None:
        """Store the dense matrix on `rows`, if it fits. Later stacked models must use only these rows."""
        max_bytes = min(self.cache_size, _MAX_STORED_MEGABYTES) * 2**20
        if self._stored_block is None and 8 * len(rows) ** 2 <= max_bytes:
            self._stored_block = self._compute_block(rows)

    def build_dual_hessian(self, samples: Samples, shift: Floats | None = None) -> qpkit.Hessian:
        """Return diag(signs) K diag(signs) + diag(shift), with zeros between different models."""
        if samples.model_count == 1 and not (self.allows_stacking and len(samples.rows) <= MAX_STACKED_SIZE):
            # Estimates save float64 products, but refits and calibration need every decision value.
            is_final = self.allows_stacking and not (self.expects_refits or self.needs_exact_values)
            hessian = allow_estimates(self.hessian) if is_final else self.hessian
            if (product := self._cached_products.get(_get_model_key(samples))) is not None:
                hessian = CachedProductHessian(hessian, product)
            return hessian.view(samples.rows, samples.signs, shift)
        model_starts = samples.model_indices.searchsorted(np.arange(samples.model_count + 1))
        shift = np.zeros(len(samples.rows)) if shift is None else shift
        if np.diff(model_starts).max() > MAX_STACKED_SIZE and self.allows_stacked_views:
            return StackedViews(self.hessian, samples.rows, model_starts, samples.signs, shift)
        matrix, block_indices = self._stored_block or self._compute_block(samples.rows)
        return qpkit.BlockDiagonal(matrix, block_indices[samples.rows], model_starts, samples.signs, shift)

    @property
    def caches_products(self) -> bool:
        """Whether a later fit can use the result of `cache_product`."""
        return (
            self.expects_refits or self.needs_exact_values or self.exports_products
        ) and not self.is_linear

    def cache_product(self, samples: Samples, coef: Floats, values: Floats, errors: Floats) -> None:
        """Record that K @ coef is `values` on one model's rows, to within `errors`, for later fits."""
        if samples.model_count == 1 and samples.weights.all():  # a calibration fold has zeros
            self._cached_products[_get_model_key(samples)] = CachedProduct(samples.rows, coef, values, errors)

    def export_products(self) -> ExportedProducts | None:
        """Return the cached products as plain data, or None if no digest identifies this matrix."""
        row_count = self.X.shape[0]
        digest = compute_matrix_digest(self.kernel, self.X, row_count) if self._cached_products else None
        products = {key: tuple(product) for key, product in self._cached_products.items()}
        return (digest, row_count, products) if digest else None

    def import_products(self, exported: ExportedProducts) -> None:
        """Use the products of an earlier fit, if its matrix is a leading block of this one."""
        digest, row_count, products = exported
        if digest == compute_matrix_digest(self.kernel, self.X, row_count):
            self._cached_products = {key: CachedProduct(*product) for key, product in products.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("hessian", "_stored_block")}
