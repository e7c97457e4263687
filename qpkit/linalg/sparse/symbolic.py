"""Symbolic factorisation: the pattern of L and the scatter indices of each update, computed once per pattern.

Column counts come from the row subtrees of the elimination tree (Liu, 1990, "The role of elimination trees
in sparse factorization"). Columns with nearly equal patterns are amalgamated into relaxed supernodes
(Ashcraft and Grimes, 1989, "The influence of relaxed supernode partitions on the multifrontal method").
A supernode is stored as one column-major panel: its square diagonal block, then its subdiagonal rows.
"""

from typing import Any, NamedTuple

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.types import Csr, Unsigned

NO_INDEX = 0xFFFFFFFF
signed: Any = np.int64  # a cast that keeps a difference of unsigned integers from wrapping

# Bounds the workspace of a panel and the storage of the unused upper triangle of its diagonal block.
MAX_SUPERNODE_WIDTH = 192
# Columns with fewer rows stay supernodes of width 1, since a BLAS call would cost more than their update.
_MIN_PANEL_ROWS = 12
# Dense rows give a column many children with its own pattern. From this number on, they are grouped into
# panels. Their diagonal blocks are zero, so the width is only the minimum or a fraction of the rows.
_MIN_SIBLING_COUNT = 16
_MIN_SIBLING_WIDTH = 16
_SIBLING_WIDTH_FRACTION = 0.3
_MIN_SIBLING_ROWS = 8

# The cost model of amalgamation, in cycles. An explicit zero costs time in every triangular solve and,
# in proportion to the panel's row count, in every update. A separate supernode costs a scatter of its update.
_SOLVE_CYCLES_PER_ZERO = 3
_UPDATE_CYCLES_PER_ZERO_AND_ROW = 1 / 16
_SCATTER_CYCLES_PER_ENTRY = 0.6
_SUPERNODE_OVERHEAD_CYCLES = 100


class EliminationTree(NamedTuple):
    """The elimination tree for the ordering `order`. The counts exclude the diagonal of L."""

    order: Unsigned
    parent: Unsigned
    column_counts: Unsigned
    nonzero_count: float
    flops: float


class SymbolicFactor(NamedTuple):
    """The storage layout of L.

    Supernode s has the columns `first_column[s]:first_column[s + 1]` and the subdiagonal rows
    `rows[row_start[s]:row_start[s + 1]]`. Column j begins at `values[column_start[j]]`.

    For two positions a < b of one supernode in `rows`, the entry (rows[b], rows[a]) of L is at offset
    `scatter_indices[scatter_start[a] + b]` within its column; the inner sum wraps at 32 bits.

    Entry `data[source[k]]` of the matrix is copied to `values[destination[k]]`.
    """

    order: Unsigned
    first_column: Unsigned
    row_start: Unsigned
    rows: Unsigned
    column_start: Unsigned
    scatter_start: Unsigned
    scatter_indices: Unsigned
    source: Unsigned
    destination: Unsigned
    leading_columns: Unsigned  # NO_INDEX, then the column of each entry of `rows` in the leading supernodes
    leading_count: int  # the number of supernodes before the first panel; all have width 1
    max_panel_rows: int  # over all supernodes, including the diagonal block


@subroutine(allocates=True)
def _allocate_filled(size: int, value: int) -> Unsigned:
    out = np.empty(size, np.uint32)
    for k in range(size):
        out[k] = value
    return out


@subroutine(allocates=True)
def _permute_lower_triangle(matrix: Csr, order: Unsigned) -> tuple[Unsigned, Unsigned, Unsigned]:
    """Return the permuted strict lower triangle as CSR: indptr, columns and positions in `matrix.data`."""
    n = len(order)
    inverse_order = np.empty(n, np.uint32)
    for k in range(n):
        inverse_order[order[k]] = k
    capacity = matrix.indptr[n] // 2 + 1
    indptr = np.empty(n + 1, np.uint32)
    columns = np.empty(capacity, np.uint32)
    source = np.empty(capacity, np.uint32)
    end = np.uint64(0)
    for k in range(n):
        indptr[k] = end
        for p in range(matrix.indptr[order[k]], matrix.indptr[order[k] + 1]):
            j = inverse_order[np.uint32(matrix.indices[np.uint64(p)])]
            columns[end] = j
            source[end] = p
            end += np.uint64(j < k)
    indptr[n] = end
    return indptr, columns, source[:end]


@compiled()
def build_elimination_tree(matrix: Csr, order: Unsigned, max_nonzeros: float) -> EliminationTree:
    """Build the tree of a structurally symmetric `matrix`.

    If L exceeds `max_nonzeros`, the tree is incomplete and its `nonzero_count` and `flops` are infinite.
    """
    n = len(order)
    indptr, columns, _ = _permute_lower_triangle(matrix, order)
    parent = _allocate_filled(n, NO_INDEX)
    column_counts = _allocate_filled(n, 0)
    visited_by = _allocate_filled(n, NO_INDEX)
    nonzero_count = 0
    for i in range(n):
        visited_by[i] = i
        for p in range(indptr[i], indptr[i + 1]):
            j = columns[p]
            while visited_by[j] != i:
                visited_by[j] = i
                column_counts[j] += 1
                nonzero_count += 1
                if parent[j] == NO_INDEX:
                    parent[j] = i
                j = parent[j]
        if nonzero_count > max_nonzeros:
            return EliminationTree(order, parent, column_counts, np.inf, np.inf)
    flops = 0.0
    for j in range(n):
        flops += float(column_counts[j]) ** 2
    return EliminationTree(order, parent, column_counts, float(nonzero_count), flops)


@subroutine(forceinline=True)
def _has_parent_pattern(tree: EliminationTree, j: int) -> bool:
    """Return whether column `j` is long enough for a panel, and has every row that its parent has."""
    count = tree.column_counts[j]
    return bool(count >= _MIN_SIBLING_ROWS and count > tree.column_counts[tree.parent[j]])


@subroutine(allocates=True)
def _amalgamate_columns(tree: EliminationTree) -> tuple[Unsigned, Unsigned]:
    """Return the last column of each column's supernode, and the supernode widths indexed by last column."""
    n = len(tree.order)
    last_column = np.empty(n, np.uint32)
    width = _allocate_filled(n, 1)
    zero_count = _allocate_filled(n, 0)
    sibling_count = _allocate_filled(n, 0)
    last_sibling = _allocate_filled(n, NO_INDEX)
    for j in range(n):
        if _has_parent_pattern(tree, j):
            sibling_count[tree.parent[j]] += 1
    for j in range(n):
        last_column[j] = j
        parent = tree.parent[j]
        subdiagonal_rows = float(tree.column_counts[j])
        if _has_parent_pattern(tree, j) and sibling_count[parent] >= _MIN_SIBLING_COUNT:
            sibling, last_sibling[parent] = last_sibling[parent], j
            max_width = min(
                max(_SIBLING_WIDTH_FRACTION * subdiagonal_rows, _MIN_SIBLING_WIDTH), MAX_SUPERNODE_WIDTH
            )
            if sibling != NO_INDEX and width[j] + width[sibling] <= max_width:
                last_column[sibling] = j
                width[j] += width[sibling]
            continue
        if parent == NO_INDEX or width[j] + subdiagonal_rows < _MIN_PANEL_ROWS:
            continue
        if width[j] + width[parent] > MAX_SUPERNODE_WIDTH:
            continue
        parent_rows = float(width[parent] + tree.column_counts[parent])
        added_zeros = width[j] * (parent_rows - subdiagonal_rows)
        cycles_per_zero = _SOLVE_CYCLES_PER_ZERO + parent_rows * _UPDATE_CYCLES_PER_ZERO_AND_ROW
        merged_cost = (zero_count[j] + added_zeros) * cycles_per_zero
        scatter_cost = _SCATTER_CYCLES_PER_ENTRY * subdiagonal_rows * subdiagonal_rows
        if added_zeros == 0 or merged_cost < scatter_cost + _SUPERNODE_OVERHEAD_CYCLES:
            last_column[j] = parent
            width[parent] += width[j]
            zero_count[parent] += zero_count[j] + np.uint32(added_zeros)
    for j in range(n - 1, -1, -1):
        last_column[j] = last_column[last_column[j]]
    return last_column, width


@subroutine(allocates=True)
def _order_supernodes(parent: Unsigned, last_column: Unsigned, width: Unsigned) -> tuple[Unsigned, int]:
    """Return the supernodes' last columns in factorisation order, and the number of leading supernodes.

    The leading supernodes are the single columns that have no panel in their subtree. They keep their
    order, in which consecutive columns are independent and of similar length. The rest are postordered,
    so that the target of an update is likely to be in cache.
    """
    n = len(last_column)
    sequence = np.empty(n, np.uint32)
    subtree_size = _allocate_filled(n + 1, 0)  # index n is a virtual root
    leading_count = 0
    supernode_count = 0
    for j in range(n):
        if last_column[j] != j:
            continue
        supernode_count += 1
        if width[j] == 1 and subtree_size[j] == 0:
            sequence[leading_count] = j
            leading_count += 1
        else:
            subtree_size[j] += 1
            subtree_size[n if parent[j] == NO_INDEX else last_column[parent[j]]] += subtree_size[j]
    unassigned_end = np.empty(n + 1, np.uint32)  # of each subtree's range in `sequence`
    unassigned_end[n] = supernode_count
    for j in range(n - 1, -1, -1):
        if subtree_size[j]:
            parent_supernode = n if parent[j] == NO_INDEX else last_column[parent[j]]
            unassigned_end[j] = unassigned_end[parent_supernode] - 1
            unassigned_end[parent_supernode] -= subtree_size[j]
            sequence[unassigned_end[j]] = j
    return sequence[:supernode_count], leading_count


@subroutine(allocates=True)
def _partition_supernodes(tree: EliminationTree) -> tuple[Unsigned, Unsigned, Unsigned, Unsigned, int]:
    """Return an equivalent ordering with contiguous supernodes, and the offset arrays of `SymbolicFactor`."""
    n = len(tree.order)
    last_column, width = _amalgamate_columns(tree)
    sequence, leading_count = _order_supernodes(tree.parent, last_column, width)
    cursor = np.empty(n, np.uint32)
    first_column = _allocate_filled(len(sequence) + 1, 0)
    row_start = _allocate_filled(len(sequence) + 1, 0)
    column_start = _allocate_filled(n + 1, 0)
    for s in range(len(sequence)):
        j = sequence[s]
        cursor[j] = first_column[s]
        first_column[s + 1] = first_column[s] + width[j]
        row_start[s + 1] = row_start[s] + tree.column_counts[j]
        for k in range(first_column[s], first_column[s + 1]):
            column_start[k + 1] = column_start[k] + width[j] + tree.column_counts[j]
    order = np.empty(n, np.uint32)
    for j in range(n):
        order[cursor[last_column[j]]] = tree.order[j]
        cursor[last_column[j]] += 1
    return order, first_column, row_start, column_start, leading_count


@subroutine(allocates=True)
def _fill_row_indices(
    symbolic: SymbolicFactor, supernode_of: Unsigned, indptr: Unsigned, columns: Unsigned
) -> None:
    """Fill `rows` and `destination`. Row i belongs to each supernode in the row subtree of i."""
    first_column = symbolic.first_column
    supernode_count = len(first_column) - 1
    parent = _allocate_filled(supernode_count, NO_INDEX)
    visited_by = _allocate_filled(supernode_count, NO_INDEX)
    row_count = _allocate_filled(supernode_count, 0)
    for i in range(len(supernode_of)):
        visited_by[supernode_of[i]] = i
        for p in range(indptr[i], indptr[i + 1]):
            s = owner = supernode_of[columns[p]]
            while visited_by[s] != i:
                visited_by[s] = i
                symbolic.rows[symbolic.row_start[s] + row_count[s]] = i
                row_count[s] += 1
                if parent[s] == NO_INDEX:
                    parent[s] = supernode_of[i]
                s = parent[s]
            index = i if owner == supernode_of[i] else signed(first_column[owner + 1] + row_count[owner]) - 1
            symbolic.destination[p] = symbolic.column_start[columns[p]] + index - first_column[owner]


@subroutine()
def _fill_scatter_start(symbolic: SymbolicFactor, supernode_of: Unsigned) -> int:
    """Reserve a range of `scatter_indices` per (source, target) supernode pair. Return the total length."""
    total_length = offset = 0
    for s in range(len(symbolic.first_column) - 1):
        target = NO_INDEX
        end = signed(symbolic.row_start[s + 1])
        for a in range(symbolic.row_start[s], end):
            if supernode_of[symbolic.rows[a]] != target:
                target = supernode_of[symbolic.rows[a]]
                offset = total_length - (a + 1)
                total_length += end - (a + 1)
            symbolic.scatter_start[a] = offset
    return total_length


@subroutine(allocates=True)
def _fill_scatter_indices(symbolic: SymbolicFactor, supernode_of: Unsigned, out: Unsigned) -> None:
    """Write the scatter indices to `out`, one target supernode at a time.

    Each source supernode is in the linked list of the next target that it updates.
    """
    rows, row_start = symbolic.rows, symbolic.row_start
    supernode_count = len(row_start) - 1
    list_head = _allocate_filled(supernode_count, NO_INDEX)
    list_next = np.empty(supernode_count, np.uint32)
    cursor = np.empty(supernode_count, np.uint32)
    offset_in_target = np.empty(len(supernode_of), np.uint32)
    for s in range(supernode_count):
        cursor[s] = row_start[s]
        if row_start[s] + 1 < row_start[s + 1]:
            first_target = supernode_of[rows[cursor[s]]]
            list_next[s] = list_head[first_target]
            list_head[first_target] = s
    for target in range(supernode_count):
        s = list_head[target]
        if s == NO_INDEX:
            continue
        start_column, end_column = symbolic.first_column[target], symbolic.first_column[target + 1]
        for j in range(start_column, end_column):
            offset_in_target[j] = j - start_column
        for a in range(row_start[target], row_start[target + 1]):
            offset_in_target[rows[a]] = end_column - start_column + a - row_start[target]
        while s != NO_INDEX:
            next_source = list_next[s]
            a, end = signed(cursor[s]), signed(row_start[s + 1])
            offset = symbolic.scatter_start[a]
            for b in range(a + 1, end):
                out[np.uint32(offset + b)] = offset_in_target[rows[b]]
                a += rows[b] < end_column
            if a + 2 < end:
                cursor[s] = a + 1
                next_target = supernode_of[rows[a + 1]]
                list_next[s] = list_head[next_target]
                list_head[next_target] = s
            s = next_source


@subroutine(allocates=True)
def _build_leading_columns(row_start: Unsigned, leading_count: int) -> Unsigned:
    columns = _allocate_filled(signed(row_start[leading_count]) + 1, NO_INDEX)
    for j in range(leading_count):
        for a in range(row_start[j], row_start[j + 1]):
            columns[a + 1] = j
    return columns


@compiled()
def factorise_symbolic(matrix: Csr, tree: EliminationTree) -> SymbolicFactor:
    """Compute the storage layout of the factor of `matrix` for the ordering of `tree`."""
    order, first_column, row_start, column_start, leading_count = _partition_supernodes(tree)
    indptr, columns, source = _permute_lower_triangle(matrix, order)
    supernode_of = np.empty(len(order), np.uint32)
    max_panel_rows = 0
    for s in range(len(first_column) - 1):
        panel_rows = signed(column_start[first_column[s] + 1] - column_start[first_column[s]])
        max_panel_rows = max(max_panel_rows, panel_rows)
        for j in range(first_column[s], first_column[s + 1]):
            supernode_of[j] = s
    rows = np.empty(row_start[-1], np.uint32)
    scatter_start = np.empty(row_start[-1], np.uint32)
    destination = np.empty(len(source), np.uint32)
    leading_columns = _build_leading_columns(row_start, leading_count)
    # The length of `scatter_indices` depends on the other fields, so they are filled with it left empty.
    fields_before = order, first_column, row_start, rows, column_start, scatter_start
    fields_after = source, destination, leading_columns, leading_count, max_panel_rows
    incomplete = SymbolicFactor(*(fields_before + (scatter_start[:0],) + fields_after))
    _fill_row_indices(incomplete, supernode_of, indptr, columns)
    scatter_indices = np.empty(_fill_scatter_start(incomplete, supernode_of), np.uint32)
    _fill_scatter_indices(incomplete, supernode_of, scatter_indices)
    return SymbolicFactor(*(fields_before + (scatter_indices,) + fields_after))
