"""The operands of the compiled evaluation of the standard kernels.

The evaluation has the structure of a blocked matrix product (Goto and van de Geijn, 2008, "Anatomy of
High-Performance Matrix Multiplication"). It computes k(source, target) for two sets of points:

1. `packing` transposes one SIMD vector of targets into a *panel*, with one vector per feature.
2. `microkernels` fills a *tile* with inner products or distances: one lane per target, and one row for
   each of up to `TILE_ROWS` sources.
3. `elementwise` maps the tile to kernel values.
4. `macrokernel` stores or accumulates the tile while it is in the L1 cache, and loops over the tiles.

The value of an entry does not depend on the thread or the lane that computes it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpkit.jit.decorators import subroutine
from qpkit.linalg.types import Floats, Indices, Unsigned

type Reals = NDArray[np.floating[Any]]
"""An array in the working precision, which is float32 or float64."""

POLYNOMIAL, SIGMOID, RBF, LAPLACIAN = range(4)
"""The values of `Formula.kind`. Pickles store them."""

FACTORED_RBF = 4
"""The kind with which `factoring` evaluates the RBF kernel on binary features."""

TILE_ROWS = 32
"""Sources per tile. A tile then takes at most 8 KiB of the L1 cache."""


class Formula(NamedTuple):
    """The type and parameters of a standard kernel. Pickles store this class's path and field order.

    With `use_differences`, dense squared distances are sums of (x - z)^2. That is slower than
    |x|^2 + |z|^2 - 2 x'z, but free of cancellation.
    """

    kind: int
    gamma: float
    coef0: float = 0.0
    degree: int = 1
    use_differences: bool = False


class SparseRows(NamedTuple):
    """CSR rows with unsorted indices. The padding is a final zero, in no row and after the last feature."""

    indptr: Indices
    indices: Unsigned
    data: Reals


class Points(NamedTuple):
    """`rows` is a dense matrix or `SparseRows`. `norms` are squared 2-norms (1-norms for the Laplacian)."""

    rows: Any
    norms: Reals


class Workspace(NamedTuple):
    """One thread's buffers. For sparse points, `panel_offsets` maps a feature to its offset in `panel`.

    `target_norms` has the norms of the panel's targets, times `get_norm_factor`.
    """

    tile: Reals
    target_norms: Reals
    panel: Reals
    panel_offsets: Unsigned


class OutputBlock(NamedTuple):
    """Source i fills the row `source_indices[i]` of `values`, which has one column per target.

    If there are `target_indices`, the block is transposed: that entry of target j is in the row
    `target_indices[j]` and the column `source_indices[i]`.
    """

    values: Reals
    source_indices: Indices
    target_indices: Indices


class SourceSums(NamedTuple):
    """`values[p, i]` receives the sum of k(source i, target) * weight over the targets of panel p.

    `target_weights` is padded with zeros to a whole number of panels.
    """

    target_weights: Reals
    values: Floats


class Weights(NamedTuple):
    """The weights of the sums over sources.

    Segment s consists of the sources from `segment_starts[s]` to `segment_starts[s + 1]`. On that
    segment, row r of `values` contributes to the output `output_indices[s, r]`.
    """

    values: Reals
    segment_starts: Indices
    output_indices: Indices


@subroutine(forceinline=True)
def uses_norm_expansion(formula: Formula) -> bool:
    """Return whether squared distances are computed as |x|^2 + |z|^2 - 2 x'z."""
    return formula.kind == RBF and not formula.use_differences


@subroutine(forceinline=True)
def get_norm_factor(formula: Formula) -> np.float32:
    """Return the factor of the norms in a micro-kernel's initial value. Its type widens no float32 norm."""
    if formula.kind <= SIGMOID:
        return np.float32(0.0)
    return np.float32(-0.5 if uses_norm_expansion(formula) else 1.0)
