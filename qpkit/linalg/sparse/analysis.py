"""Selects a fill-reducing ordering and computes the symbolic factorisation for it.

The candidates are approximate minimum degree and the multilevel nested dissection of METIS (Karypis and
Kumar, 1998, "A fast and high quality multilevel scheme for partitioning irregular graphs").
"""

import importlib.util

import numpy as np

from qpkit.errors import TooLargeError
from qpkit.jit.direct_call import call_overload
from qpkit.linalg.sparse.minimum_degree import order_minimum_degree
from qpkit.linalg.sparse.symbolic import SymbolicFactor, build_elimination_tree, factorise_symbolic
from qpkit.linalg.types import Csr, Unsigned, as_matrix
from qpkit.runtime import memory

# The run time of METIS per nonzero of the matrix, expressed in factorisation flops.
_DISSECTION_FLOPS_PER_NONZERO = 40_000
# Nested dissection saves only a fraction of the flops, so they must exceed its cost by this factor.
_MIN_FLOPS_TO_DISSECTION_RATIO = 3
# Memory per nonzero of L, including explicit zeros, indices and workspace.
_BYTES_PER_NONZERO = 16
# Offsets into the factor are uint32; half of that range is left for explicit zeros.
_MAX_FACTOR_NONZEROS = 2.0**31
# Up to this order even a dense factor is small, and querying free memory can cost more than the analysis.
_MAX_ORDER_WITHOUT_MEMORY_CHECK = 5000


def order_nested_dissection(matrix: Csr) -> Unsigned:
    """Return the nested dissection ordering of the symmetric `matrix`."""
    import pymetis

    entries = as_matrix(matrix).tocoo()
    off_diagonal = entries.row != entries.col
    row_start = np.searchsorted(entries.row[off_diagonal], np.arange(matrix.shape[0] + 1))
    graph = pymetis.CSRAdjacency(row_start, entries.col[off_diagonal].astype(np.int64))
    return np.array(pymetis.nested_dissection(graph)[0], dtype=np.uint32)


def analyse_pattern(
    matrix: Csr, factorisation_count: int, max_nonzeros: float = _MAX_FACTOR_NONZEROS
) -> tuple[SymbolicFactor, float]:
    """Return the symbolic factor of a structurally symmetric `matrix` and the flops per factorisation.

    Nested dissection is tried only if pymetis is installed and `factorisation_count`
    factorisations can amortise its cost.
    Raises TooLargeError if L has more than `max_nonzeros` nonzeros or does not fit in memory.
    """
    n = matrix.shape[0]
    if n > _MAX_ORDER_WITHOUT_MEMORY_CHECK:
        max_nonzeros = min(max_nonzeros, memory.get_available_bytes() / _BYTES_PER_NONZERO)
    order = call_overload(order_minimum_degree, Csr, matrix)
    tree = call_overload(build_elimination_tree, Csr, matrix, order, float(max_nonzeros))
    dissection_flops = _DISSECTION_FLOPS_PER_NONZERO * len(matrix.data)
    is_expensive = factorisation_count * tree.flops > _MIN_FLOPS_TO_DISSECTION_RATIO * dissection_flops
    if is_expensive and importlib.util.find_spec("pymetis"):  # some platforms have no build of it
        dissection_tree = build_elimination_tree(matrix, order_nested_dissection(matrix), float(max_nonzeros))
        if dissection_tree.flops < tree.flops:
            tree = dissection_tree
    if tree.nonzero_count > max_nonzeros:
        gigabytes = max_nonzeros * _BYTES_PER_NONZERO / 1e9
        raise TooLargeError(f"the sparse factor of order {n} needs more than {gigabytes:.3g} GB of memory")
    return call_overload(factorise_symbolic, Csr, matrix, tree), tree.flops
