"""Writes qpkit's pickles and QPS files to format_1/qpkit/, each with its expected values in a JSON file.

Run it against a checkout that writes format version 1, such as commit 8d83ba2:

    PYTHONPATH=<checkout> python tests/compatibility/generate_qpkit_fixtures.py

The tests call `extract_values` on the loaded objects, so this module uses only the documented API.
"""

import json
import pickle
from pathlib import Path

import numpy as np
from scipy import sparse

import qpkit

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1" / "qpkit"
MULTIPLIER_NAMES = ("lam", "mu", "lam_lb", "lam_ub")
CONSTRAINT_KINDS = ("inequalities", "equalities", "lower_bounds", "upper_bounds")
DATA_NAMES = ("G", "g", "A", "b", "C", "d", "lb", "ub")


def build_problems():
    """Return one QP per kind of Hessian. The data is random, so each has a unique solution."""
    rng = np.random.default_rng(0)
    F = rng.integers(-8, 9, (5, 2)) / 4
    F[[0, 3], [1, 0]] = 0
    G = F @ F.T + np.eye(5)
    A = rng.normal(size=(3, 5)).round(2)
    C = rng.normal(size=(1, 5)).round(2)
    names = qpkit.Names("example", list("vwxyz"), ["first", "second", "third"], ["balance"])
    arguments = {
        "g": 4 * rng.normal(size=5),
        "b": [-0.5, -1.0, -np.inf],
        "d": [0.25],
        "lb": [-2, -1, -3, 0, -1],
        "ub": [1, 2, 3, 2, 0.5],
        "constant": 1.5,
    }

    def build_problem(hessian, convert=np.asarray, names=None):
        return qpkit.QP(hessian, A=convert(A), C=convert(C), names=names, **arguments)

    def build_view(matrix):
        hessian = qpkit.QP(matrix, np.zeros(5)).hessian
        return hessian.view([4, 0, 0, 2, 1], signs=[1, -1, 1, 2, 1], shift=0.25)

    return {
        "dense": build_problem(G),
        "named": build_problem(G, names=names),
        "singular": build_problem(F @ F.T),
        "sparse": build_problem(sparse.csr_array(G), sparse.csr_array),
        "linear": build_problem(None),
        "low_rank_dense": build_problem(qpkit.LowRank(F, 0.5)),
        "low_rank_sparse": build_problem(qpkit.LowRank(sparse.csr_array(F), np.arange(5) / 4)),
        "block_diagonal": build_problem(qpkit.BlockDiagonal(G, [0, 1, 1, 3, 4], [0, 2, 5], -1.0, 0.5)),
        "dense_view": build_problem(build_view(G)),
        "sparse_view": build_problem(build_view(sparse.csr_array(G))),
    }


def build_objects(problems):
    """Return the objects to pickle, by file name."""
    qp = problems["named"]
    solution = qpkit.solve(qp)
    infeasible = qp.replace(b=[50.0, -1.0, -np.inf])
    unbounded = qpkit.QP(np.diag([1.0, 0.0]), [1, -1], lb=0)
    updated_solver = qpkit.Solver(qp)
    updated_solver.solve()
    updated_solver.update(g=-qp.g, ub=qp.ub + 1)
    updated_solver.solve()
    warm_solver = qpkit.Solver(qp, "interior_point", tol=1e-9, time_limit=600)
    warm_solver.solve()
    return {f"qp_{kind}": problem for kind, problem in problems.items()} | {
        "solution_optimal": solution,
        "solution_infeasible": qpkit.solve(infeasible),
        "solution_unbounded": qpkit.solve(unbounded),
        "solver_new": qpkit.Solver(qp),
        "solver_updated": updated_solver,
        "solver_warm": warm_solver,
        "solver_max_iter": qpkit.Solver(qp, "interior_point", max_iter=1),
        "dual": qpkit.dual(problems["singular"]),
        "conflict": qpkit.conflict(infeasible),
        "least_violation": qpkit.least_violation(infeasible),
        "gradients": qpkit.derivatives(qp, solution, np.arange(5.0)),
        "cross_check": qpkit.cross_check(qp, ["active_set", "interior_point", "smo"]),
    }


def to_json_value(value):
    if value is None or isinstance(value, str):
        return value
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value).tolist()


def extract_attributes(instance, *names):
    return {name: to_json_value(getattr(instance, name)) for name in names}


def extract_result(solution):
    """Return the values that another solve must reproduce, to within the solver's tolerance."""
    names = ("objective", "x", *MULTIPLIER_NAMES) if solution.status == "optimal" else ()
    return extract_attributes(solution, "status", *names)


def extract_values(instance):
    """Return the observable values of `instance`. Those under the key "result" come from a new solve."""
    match instance:
        case qpkit.QP():
            return extract_attributes(instance, *DATA_NAMES, "constant") | {
                "names": instance.names and [to_json_value(part) for part in instance.names],
                "is_sparse": [sparse.issparse(instance.G), sparse.issparse(instance.A)],
                "is_low_rank": isinstance(instance.G, qpkit.LowRank),
                "result": extract_result(qpkit.solve(instance)),
            }
        case qpkit.Solution():
            names = ("status", "backend", "iterations", "objective", "excess", "kkt", "x", *MULTIPLIER_NAMES)
            if isinstance(instance.certificate, qpkit.Farkas):
                certificate = extract_attributes(instance.certificate, *MULTIPLIER_NAMES)
            else:
                certificate = to_json_value(instance.certificate)
            return extract_attributes(instance, *names) | {"certificate": certificate}
        case qpkit.Solver():
            return extract_values(instance.qp) | {"result": extract_result(instance.solve())}
        case qpkit.Dual():
            result = extract_result(instance.recover(qpkit.solve(instance.problem)))
            return extract_values(instance.primal) | {"result": result}
        case qpkit.Conflict():
            constraints = [f"{member.kind} {member.index} {member.name}" for member in instance]
            return extract_attributes(instance, "irreducible", *CONSTRAINT_KINDS) | {"members": constraints}
        case qpkit.LeastViolation():
            return extract_attributes(instance, "status", "x", "objective", "violation", *CONSTRAINT_KINDS)
        case qpkit.Gradients():
            return extract_attributes(instance, *DATA_NAMES)
        case qpkit.CrossCheck():
            solutions = {name: extract_values(solution) for name, solution in instance.solutions.items()}
            return {"agree": instance.agree, "refusals": instance.refusals, "solutions": solutions}
    raise TypeError(f"no values are defined for {type(instance).__name__}")


def write_expected_values(path, instance):
    path.with_name(f"{path.name}.json").write_text(json.dumps(extract_values(instance)) + "\n")


def main():
    FIXTURE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    problems = build_problems()
    for name, instance in build_objects(problems).items():
        data = pickle.dumps(instance)
        if b"format_version" in data:
            raise SystemExit(f"{qpkit.__file__} does not write format version 1")
        path = FIXTURE_DIRECTORY / f"{name}.pickle"
        path.write_bytes(data)
        write_expected_values(path, instance)
    for name in ("named.qps", "linear.qps", "low_rank_sparse.qps", "sparse.qps.gz"):
        path = FIXTURE_DIRECTORY / name
        qpkit.write_qps(problems[name.partition(".")[0]], path)
        write_expected_values(path, qpkit.read_qps(path))


if __name__ == "__main__":
    main()
