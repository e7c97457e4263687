"""A fill-reducing ordering: AMD with an approximate minimum fill score.

The quotient graph and the degree bounds follow Amestoy, Davis and Duff (1996), "An approximate minimum
degree ordering algorithm". The score follows Rothberg and Eisenstat (1998), "Node selection strategies for
bottom-up sparse matrix ordering".

An eliminated node becomes an *element*: the clique of its neighbours, stored as one list. The adjacency list
of a *variable* holds its elements, then its adjacent variables. Indistinguishable variables are merged into
a *supervariable* and eliminated together.

Scanning a long list for each small adjacent pivot would take quadratic time, so such updates are deferred.
The stale list still determines the variable's neighbours, because an absorbed element records its absorber.
"""

import math

import numpy as np

from qpkit.jit.decorators import compiled, subroutine
from qpkit.linalg.sparse.quotient_graph import (
    NODE_DTYPE,
    QuotientGraph,
    build_adjacency_lists,
    compact_pool,
    dequeue_variable,
    enqueue_variable,
    initialise_queue,
    merge_variable,
    preorder_rows,
)
from qpkit.linalg.sparse.symbolic import NO_INDEX, signed
from qpkit.linalg.types import Csr, Unsigned

# The update of a list is deferred if it is longer than the minimum plus this multiple of the pivot element,
# until the deferred updates number this fraction of its length. The scans then cost linear time in total.
_MIN_DEFERRED_LENGTH = 64
_DEFERRED_LENGTH_RATIO = 4
_MAX_DEFERRED_FRACTION = 0.25

# Once an element holds this fraction of the remaining variables, the rest of the factor is nearly dense in
# any order. They are then ordered by their scores, without the updates that take most of the time.
_DENSE_CLIQUE_FRACTION = 0.8


@subroutine(forceinline=True)
def _form_element(graph: QuotientGraph, pivot: int, pool_end: int) -> int:
    """Append the pivot element to the pool and absorb the pivot's elements. Return the new `pool_end`."""
    nodes, pool = graph.nodes, graph.pool
    pivot_node = nodes[pivot]
    pivot_node.size = -pivot_node.size
    element_start = pool_end
    for k in range(pivot_node.element_count + 1):  # the last pass reads the pivot's adjacent variables
        start, end = pivot_node.start + pivot_node.element_count, pivot_node.start + pivot_node.length
        if k < pivot_node.element_count:
            element = nodes[pool[pivot_node.start + k]]
            start, end = element.start, element.start + element.length
            element.external = element.length = 0
            element.absorber = pivot
        for p in range(start, end):
            i = pool[p]
            if nodes[i].size > 0:
                nodes[i].size = -nodes[i].size
                dequeue_variable(graph, i)
                pool[np.uint64(pool_end)] = i
                pool_end += 1
    pivot_node.start = element_start
    pivot_node.length = pool_end - element_start
    return pool_end


@subroutine()
def _refresh_list(graph: QuotientGraph, i: int, mark: int) -> None:
    """Rewrite the stale list of variable `i` as live elements and variables, without the pivot."""
    nodes, pool = graph.nodes, graph.pool
    node = nodes[i]
    element_end = end = np.uint64(node.start)
    for p in range(node.start, node.start + node.length):
        j = pool[p]
        while nodes[j].absorber != NO_INDEX:
            j = nodes[j].absorber
        if nodes[j].mark != mark and (nodes[j].external or nodes[j].size > 0):
            nodes[j].mark = mark
            pool[end] = j
            if nodes[j].external:
                pool[end], pool[element_end] = pool[element_end], j
                element_end += np.uint64(1)
            end += np.uint64(1)
    node.element_count = element_end - node.start
    node.length = end - node.start
    node.deferred_count = 0


@subroutine(forceinline=True)
def _compute_external_sizes(graph: QuotientGraph, pivot: int, stamp: int, mark: int) -> int:
    """Set `external` for each element that intersects the pivot element. Return the last mark.

    Values below `stamp` are stale. Variables whose update is deferred count as external.
    """
    nodes, pool = graph.nodes, graph.pool
    max_length = _MIN_DEFERRED_LENGTH + _DEFERRED_LENGTH_RATIO * nodes[pivot].length
    for p in range(nodes[pivot].start, nodes[pivot].start + nodes[pivot].length):
        node = nodes[pool[p]]
        if node.length > max_length and node.deferred_count < _MAX_DEFERRED_FRACTION * node.length:
            node.deferred_count += 1
            continue
        if node.deferred_count:
            mark += 1
            _refresh_list(graph, pool[p], mark)
        for q in range(node.start, node.start + node.element_count):
            element = nodes[pool[q]]
            external = stamp + element.degree if element.external < stamp else element.external
            element.external = external + node.size if element.external else 0
    return mark


@subroutine(forceinline=True)
def _update_variable(graph: QuotientGraph, i: int, pivot: int, stamp: int) -> None:
    """Prune the list of variable `i`, bound its degree outside the pivot element, and hash the list."""
    nodes, pool = graph.nodes, graph.pool
    node = nodes[i]
    end = np.uint64(node.start)
    degree = 0
    list_hash = np.uint64(0)
    for p in range(node.start, node.start + node.element_count):
        e = pool[p]
        if nodes[e].external > stamp:
            degree += nodes[e].external - stamp
            pool[end] = e
            end += np.uint64(1)
            list_hash += e
        else:  # aggressive absorption: e is a subset of the pivot element
            nodes[e].external = nodes[e].length = 0
            nodes[e].absorber = pivot if nodes[e].absorber == NO_INDEX else nodes[e].absorber
    variables_start = end
    for p in range(node.start + node.element_count, node.start + node.length):
        j = pool[p]
        is_kept = np.uint64(nodes[j].size > 0)
        degree += max(nodes[j].size, 0)
        pool[end] = j
        end += is_kept
        list_hash += is_kept * j
    if degree == 0:  # mass elimination
        merge_variable(nodes, i, pivot)
        return
    # The list has capacity for the pivot, since it lost either the pivot or an element that held the pivot.
    pool[end] = pool[variables_start]
    pool[variables_start] = pool[node.start]
    pool[node.start] = pivot
    node.element_count = variables_start - node.start + 1
    node.length = end - node.start + 1
    node.degree = min(node.degree, degree)
    node.bucket = np.uint32(list_hash) % np.uint32(len(nodes))
    node.next = graph.hash_heads[node.bucket]
    graph.hash_heads[node.bucket] = i


@subroutine(forceinline=True)
def _detect_supervariables(graph: QuotientGraph, i: int, mark: int) -> int:
    """Merge the variables with equal lists in the hash chain that starts at `i`. Return the last mark."""
    nodes, pool = graph.nodes, graph.pool
    while i != NO_INDEX and nodes[i].next != NO_INDEX:
        node = nodes[i]
        j = node.next
        mark += 1
        for p in range(node.start, node.start + node.length):
            nodes[pool[p]].mark = mark
        while j != NO_INDEX and node.size:
            other = nodes[j]
            if other.length == node.length:
                common_count = 0
                for p in range(other.start, other.start + other.length):
                    common_count += nodes[pool[p]].mark == mark
                if common_count == node.length:
                    merge_variable(nodes, j, i)
            j = other.next
        i = node.next
    return mark


@subroutine(forceinline=True)
def _requeue_variables(graph: QuotientGraph, pivot: int, remaining_count: int) -> int:
    """Enqueue the pivot element's variables by approximate mean fill. Return their minimum score."""
    nodes, pool = graph.nodes, graph.pool
    element = nodes[pivot]
    clique_size = 0
    end = np.uint64(element.start)
    for p in range(element.start, element.start + element.length):
        pool[end] = pool[p]
        clique_size -= nodes[pool[p]].size
        end += np.uint64(nodes[pool[p]].size != 0)
    element.size = 0
    element.degree = clique_size
    element.length = end - element.start
    element.external = 1
    min_score = len(nodes)
    for p in range(element.start, end):
        node = nodes[pool[p]]
        node.size = -node.size
        score = node.bucket
        if node.deferred_count:
            node.degree = remaining_count  # an upper bound, as the next update requires
        else:
            node.degree = min(node.degree + clique_size, remaining_count) - node.size
            # Pairs within the clique are adjacent already. The square root keeps the score below n.
            fill = float(node.degree) ** 2 - float(clique_size - node.size) ** 2
            score = np.uint32(math.sqrt(fill / node.size))
        enqueue_variable(graph, pool[p], score)  # type: ignore[arg-type]
        min_score = min(min_score, signed(score))
    return min_score


@subroutine(forceinline=True)
def _append_members(graph: QuotientGraph, i: int, order: Unsigned, position: int) -> int:
    """Write the members of supervariable `i` to `order` from `position`. Return the next position."""
    end = position + abs(signed(graph.nodes[i].size))
    for k in range(position, end):
        order[k] = i
        i = graph.nodes[i].next_member
    return int(end)


@subroutine()
def _eliminate_variables(graph: QuotientGraph, matrix: Csr, workspace: Unsigned, order: Unsigned) -> None:
    nodes = graph.nodes
    n = len(nodes)
    position, order_end = preorder_rows(nodes, matrix, order)
    pool_end = build_adjacency_lists(graph, matrix)
    mark = initialise_queue(graph)
    min_score = 0
    stamp = 2  # above the values of `external` for absorbed (0) and new (1) elements
    while position < order_end:
        while graph.score_heads[min_score] == NO_INDEX:
            min_score += 1
        pivot = graph.score_heads[min_score]
        dequeue_variable(graph, pivot)
        if pool_end + n > len(graph.pool):
            pool_end = compact_pool(graph, workspace)
        if nodes[pivot].deferred_count:
            mark += 1
            _refresh_list(graph, pivot, mark)
        pool_end = _form_element(graph, pivot, pool_end)
        mark = _compute_external_sizes(graph, pivot, stamp, mark)
        for p in range(nodes[pivot].start, pool_end):
            if not nodes[graph.pool[p]].deferred_count:
                _update_variable(graph, graph.pool[p], pivot, stamp)
        for p in range(nodes[pivot].start, pool_end):
            node = nodes[graph.pool[p]]
            if node.size:
                mark = _detect_supervariables(graph, graph.hash_heads[node.bucket], mark)
                graph.hash_heads[node.bucket] = NO_INDEX
        position = _append_members(graph, pivot, order, position)
        min_score = min(min_score, _requeue_variables(graph, pivot, order_end - position))
        stamp += n + 1
        if nodes[pivot].degree > _DENSE_CLIQUE_FRACTION * (order_end - position):
            break
    while position < order_end:
        pivot = graph.score_heads[min_score]
        if pivot == NO_INDEX:
            min_score += 1
        else:
            dequeue_variable(graph, pivot)
            position = _append_members(graph, pivot, order, position)


@compiled()
def order_minimum_degree(matrix: Csr) -> Unsigned:
    """Return the row indices of the symmetric `matrix` in elimination order. Both triangles are stored."""
    n = matrix.shape[0]
    capacity = 3 * matrix.indptr[n] + 4 * n  # variables and elements each need at most the matrix's size
    graph = QuotientGraph(
        np.empty(n, NODE_DTYPE),
        np.empty(capacity, np.uint32),
        np.empty(n, np.uint32),
        np.empty(n, np.uint32),
    )
    order = np.empty(n, np.uint32)
    _eliminate_variables(graph, matrix, np.empty(capacity, np.uint32), order)
    return order
