"""The quotient graph of the minimum-degree ordering: its storage, its priority queue and its set-up."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpkit.jit.decorators import subroutine
from qpkit.linalg.sparse.symbolic import NO_INDEX, signed
from qpkit.linalg.types import Csr, Unsigned

# The highest score of a node on a path, as in a tridiagonal matrix.
_MAX_PATH_SCORE = 2
# A row with more than max(16, 10 sqrt(n)) entries is dense and is ordered last. These are AMD's defaults.
_MIN_DENSE_LENGTH = 16.0
_DENSE_LENGTH_FACTOR = 10

NODE_DTYPE = np.dtype(
    [
        ("start", np.uint32),  # of the adjacency list in the pool
        ("length", np.uint32),
        ("element_count", np.uint32),  # in a variable's adjacency list
        ("size", np.int32),  # of a supervariable; 0 once removed, negated while in the pivot element
        ("degree", np.int32),  # a variable's approximate degree, or an element's size
        ("bucket", np.uint32),  # a variable's score while it is queued, and otherwise its hash
        ("next", np.uint32),
        ("previous", np.uint32),
        ("next_member", np.uint32),  # a circular list of the members of a supervariable
        ("mark", np.uint32),
        ("deferred_count", np.uint32),  # of updates to a variable's list
        ("absorber", np.uint32),  # the pivot that absorbed an element, or NO_INDEX
        ("external", np.int64),  # an element's size outside the pivot element plus the stamp; 0 if absorbed
    ]
)


class QuotientGraph(NamedTuple):
    """The elements and variables that `minimum_degree.py` describes."""

    nodes: NDArray[Any]
    pool: Unsigned  # the storage of all adjacency lists
    score_heads: Unsigned  # a bucket queue: the first variable with each score
    hash_heads: Unsigned  # the first variable with each hash


@subroutine(forceinline=True)
def enqueue_variable(graph: QuotientGraph, i: int, score: int) -> None:
    """Insert variable `i` in the bucket of `score`."""
    node = graph.nodes[i]
    head = graph.score_heads[score]
    node.bucket = score
    if head != NO_INDEX and score <= _MAX_PATH_SCORE:
        # Inserting after the head eliminates a band from its two ends alternately. Consecutive columns
        # are then independent, which gives the numeric phase instruction-level parallelism.
        node.next, node.previous = graph.nodes[head].next, head
        graph.nodes[head].next = i
    else:
        node.next, node.previous = head, NO_INDEX
        graph.score_heads[score] = i
    if node.next != NO_INDEX:
        graph.nodes[node.next].previous = i


@subroutine(forceinline=True)
def dequeue_variable(graph: QuotientGraph, i: int) -> None:
    """Remove variable `i` from its bucket."""
    node = graph.nodes[i]
    if node.next != NO_INDEX:
        graph.nodes[node.next].previous = node.previous
    if node.previous != NO_INDEX:
        graph.nodes[node.previous].next = node.next
    else:
        graph.score_heads[node.bucket] = node.next


@subroutine(forceinline=True)
def merge_variable(nodes: NDArray[Any], i: int, target: int) -> None:
    """Make variable `i` a member of the supervariable `target`."""
    nodes[target].size += nodes[i].size
    nodes[i].size = nodes[i].length = 0
    nodes[target].next_member, nodes[i].next_member = nodes[i].next_member, nodes[target].next_member


@subroutine()
def preorder_rows(nodes: NDArray[Any], matrix: Csr, order: Unsigned) -> tuple[int, int]:
    """Initialise `nodes` and fill both ends of `order`. Return the start and end of the unfilled range.

    Dense rows go last. Rows whose neighbours all have at least twice their degree go first. They form an
    independent set and become elements together; one at a time, each would rescan its neighbours' lists.
    """
    n = len(nodes)
    for i in range(n):
        node = nodes[i]
        length = matrix.indptr[i + 1] - matrix.indptr[i]
        node.size = length <= max(_MIN_DENSE_LENGTH, _DENSE_LENGTH_FACTOR * math.sqrt(n))
        node.element_count = node.external = node.mark = node.deferred_count = 0
        node.absorber = NO_INDEX
        node.next_member = i
        node.degree = length
        for p in range(matrix.indptr[i], matrix.indptr[i + 1]):
            node.degree -= matrix.indices[np.uint64(p)] == i
    start, end = 0, n
    for i in range(n):
        node = nodes[i]
        min_neighbour_degree = 2 * n
        for p in range(matrix.indptr[i], matrix.indptr[i + 1]):
            j = np.uint32(matrix.indices[np.uint64(p)])
            neighbour_degree = nodes[j].degree if j != i else min_neighbour_degree
            min_neighbour_degree = min(min_neighbour_degree, neighbour_degree)
            if min_neighbour_degree < 2 * node.degree:
                break
        if not node.size:
            end -= 1
            order[end] = i
        elif min_neighbour_degree >= 2 * node.degree:
            node.size = 0
            node.external = 1
            order[start] = i
            start += 1
    return start, end


@subroutine()
def build_adjacency_lists(graph: QuotientGraph, matrix: Csr) -> int:
    """Copy the lists of the variables and the initial elements to the pool. Return the pool's used length."""
    nodes = graph.nodes
    pool_end = np.uint64(0)
    for i in range(len(nodes)):
        graph.score_heads[i] = graph.hash_heads[i] = NO_INDEX
        node = nodes[i]
        node.start = pool_end
        start = matrix.indptr[i]
        end = matrix.indptr[i + 1] if node.size or node.external else 0
        for p in range(start, end):
            j = graph.pool[pool_end] = np.uint32(matrix.indices[np.uint64(p)])
            pool_end += np.uint64((j != i) & (nodes[j].external != 0))
        node.element_count = pool_end - node.start
        for p in range(start, end):
            j = graph.pool[pool_end] = np.uint32(matrix.indices[np.uint64(p)])
            pool_end += np.uint64((j != i) & (nodes[j].size != 0))
        node.length = node.degree = pool_end - node.start
    return signed(pool_end)


@subroutine()
def initialise_queue(graph: QuotientGraph) -> int:
    """Enqueue every variable with its exact degree as its score. Return the last mark used."""
    nodes, pool = graph.nodes, graph.pool
    for i in range(len(nodes)):
        node = nodes[i]
        if not node.size:
            continue
        if node.element_count:
            node.degree -= node.element_count + 1  # the loop below counts i itself once
            for p in range(node.start + node.element_count, node.start + node.length):
                nodes[pool[p]].mark = i + 1
        for p in range(node.start, node.start + node.element_count):
            for q in range(nodes[pool[p]].start, nodes[pool[p]].start + nodes[pool[p]].length):
                node.degree += nodes[pool[q]].mark != i + 1
                nodes[pool[q]].mark = i + 1
        enqueue_variable(graph, i, node.degree)
    return len(nodes)


@subroutine()
def compact_pool(graph: QuotientGraph, workspace: Unsigned) -> int:
    """Garbage-collect the pool. Return its new used length."""
    pool_end = 0
    for node in graph.nodes:
        for k in range(node.length):
            workspace[pool_end + k] = graph.pool[node.start + k]
        node.start = pool_end
        pool_end += node.length
    for k in range(pool_end):
        graph.pool[k] = workspace[k]
    return pool_end
