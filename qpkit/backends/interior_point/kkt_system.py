"""The interface to the three solvers of the KKT system [G M'; M 0] + diag(diagonal).

`factorise_kkt(system, problem, diagonal)` requires `diagonal` to be positive for variables and negative for
rows, which makes the matrix quasi-definite. `solve_factorised(system, problem, rhs, out)` then solves with
the factor, without refinement. Another thread can set `system.halt[0]` to abort a long factorisation, which
leaves the factor invalid.
"""

from qpkit.backends.interior_point import dense_kkt, sparse_kkt
from qpkit.backends.interior_point.dense_kkt import DenseSystem, LowRankSystem
from qpkit.backends.interior_point.sparse_kkt import SparseSystem
from qpkit.linalg.rows import dispatch_by_type

type KKTSystem = DenseSystem | LowRankSystem | SparseSystem

factorise_kkt = dispatch_by_type(
    {
        DenseSystem: dense_kkt.factorise_dense,
        LowRankSystem: dense_kkt.factorise_low_rank,
        SparseSystem: sparse_kkt.factorise_sparse,
    }
)
solve_factorised = dispatch_by_type(
    {
        DenseSystem: dense_kkt.solve_dense,
        LowRankSystem: dense_kkt.solve_low_rank,
        SparseSystem: sparse_kkt.solve_sparse,
    }
)
