"""A small modelling layer that assembles the arguments of `QP` from blocks of variables and rows."""

import numpy as np
from scipy import sparse


def _to_block(value, size):
    """Return a scalar or a vector as a diagonal matrix, and a matrix as it is."""
    if sparse.issparse(value) or np.ndim(value) == 2:
        return sparse.csr_array(value)
    return sparse.diags_array(np.broadcast_to(np.asarray(value, float), size), format="csr")


class Model:
    """The `terms` of a constraint map each block of variables to its matrix, or to a diagonal."""

    def __init__(self):
        self._variables = []
        self._inequalities = []
        self._equalities = []

    def add_variables(self, count, *, cost=0.0, curvature=0.0, lb=-np.inf, ub=np.inf):
        """Return the index of a new block. `curvature` is its block of G, or the diagonal of that."""
        vectors = (np.broadcast_to(np.asarray(vector, float), count) for vector in (cost, lb, ub))
        self._variables.append((_to_block(curvature, count), *vectors))
        return len(self._variables) - 1

    def add_inequalities(self, terms, lower=-np.inf, upper=np.inf):
        self._inequalities.append((terms, lower, upper))

    def add_equalities(self, terms, rhs=0.0):
        self._equalities.append((terms, rhs, rhs))

    def add_absolute_value(self, terms, count, cost, offset=0.0):
        """Add `cost` times |terms - offset| to the objective, in epigraph form."""
        bound = self.add_variables(count, cost=cost)
        self.add_inequalities(terms | {bound: 1.0}, lower=offset)
        self.add_inequalities(terms | {bound: -1.0}, upper=offset)

    def add_squares(self, terms, count, weight=1.0, offset=0.0):
        """Add `weight` times |terms - offset|^2 / 2 to the objective, with the residuals as variables."""
        self.add_equalities(terms | {self.add_variables(count, curvature=weight): -1.0}, offset)

    def _stack_rows(self, constraints):
        sizes = [len(variables[1]) for variables in self._variables]
        matrices, lower, upper = [sparse.csr_array((0, sum(sizes)))], [np.empty(0)], [np.empty(0)]
        for terms, block_lower, block_upper in constraints:
            blocks = {index: _to_block(value, sizes[index]) for index, value in terms.items()}
            count = next(iter(blocks.values())).shape[0]
            row = [blocks.get(index, sparse.csr_array((count, size))) for index, size in enumerate(sizes)]
            matrices.append(sparse.hstack(row))
            lower.append(np.broadcast_to(block_lower, count))
            upper.append(np.broadcast_to(block_upper, count))
        return _to_csc(sparse.vstack(matrices)), np.concatenate(lower), np.concatenate(upper)

    def build(self, dense=False):
        """Return the arguments of `QP`, with CSC or dense matrices. Every row of A has a lower side."""
        curvatures, *vectors = zip(*self._variables)
        g, lb, ub = map(np.concatenate, vectors)
        A, lower, upper = self._stack_rows(self._inequalities)
        is_negated = np.isinf(lower)
        A = _to_csc(sparse.diags_array(np.where(is_negated, -1.0, 1.0)) @ A)
        b, b_upper = np.where(is_negated, -upper, lower), np.where(is_negated, np.inf, upper)
        C, d, _ = self._stack_rows(self._equalities)
        G = _to_csc(sparse.block_diag(curvatures))
        if dense:
            G, A, C = (matrix.toarray(order="C") for matrix in (G, A, C))
        problem = {"G": G, "g": g, "A": A, "b": b, "C": C, "d": d, "lb": lb, "ub": ub}
        return problem | {"b_upper": b_upper} if np.isfinite(b_upper).any() else problem


def _to_csc(matrix):
    matrix = sparse.csc_array(matrix, dtype=float)
    matrix.eliminate_zeros()
    matrix.sum_duplicates()
    indices, indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return sparse.csc_matrix((matrix.data, indices, indptr), matrix.shape)


def stack_one_sided_rows(problem):
    """Return A and b of Ax >= b for the inequalities and bounds of `problem`."""
    A, identity = sparse.csr_array(problem["A"]), sparse.eye_array(len(problem["g"]))
    b_upper = problem.get("b_upper", np.full(A.shape[0], np.inf))
    rhs = np.concatenate((problem["b"], -b_upper, problem["lb"], -problem["ub"]))
    finite = np.isfinite(rhs)
    return _to_csc(sparse.vstack((A, -A, identity, -identity), format="csr")[finite]), rhs[finite]


def convert_to_cvxpy_form(problem):
    """Return `problem` with every bound and each side of a range as a row, as cvxpy passes it to a solver."""
    A, b = stack_one_sided_rows(problem)
    infinity = np.full(len(problem["g"]), np.inf)
    parts = {key: problem[key] for key in ("g", "d")} | {key: _to_csc(problem[key]) for key in "GC"}
    return parts | {"A": A, "b": b, "lb": -infinity, "ub": infinity}


def compute_objective(problem, x):
    return 0.5 * x @ (problem["G"] @ x) + problem["g"] @ x


def compute_violation(problem, x):
    """Return the largest violation of a constraint, relative to its absolute sum if that exceeds 1."""
    A, b = stack_one_sided_rows(problem)
    C, d = problem["C"], problem["d"]
    violations = np.append(b - A @ x, abs(C @ x - d))
    return (violations / np.maximum(np.append(abs(A) @ abs(x), abs(C) @ abs(x)), 1.0)).max(initial=0.0)


def build_difference_matrix(size, order=1):
    matrix = sparse.eye_array(size, format="csr")
    for _ in range(order):
        matrix = matrix[1:] - matrix[:-1]
    return matrix


def build_grid_gradient(side):
    """Return the differences between horizontal and vertical neighbours of a square grid."""
    difference, identity = build_difference_matrix(side), sparse.eye_array(side)
    return sparse.vstack((sparse.kron(difference, identity), sparse.kron(identity, difference)), format="csr")


def build_incidence_matrix(tails, heads, node_count):
    """Return the node-arc matrix, with 1 at the tail of each arc and -1 at its head."""
    arcs = np.arange(len(tails))
    values = np.repeat([1.0, -1.0], len(arcs))
    return sparse.csr_array((values, (np.append(tails, heads), np.tile(arcs, 2))), (node_count, len(arcs)))


def build_sum_row(count):
    return np.ones((1, count))
