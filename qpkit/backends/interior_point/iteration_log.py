"""The table that `verbose` prints. Its residuals are relative, and refer to the scaled problem."""

from qpkit.backends.interior_point.dense_kkt import DenseSystem, LowRankSystem
from qpkit.backends.interior_point.kkt_system import KKTSystem
from qpkit.backends.interior_point.scaled_problem import ScaledProblem
from qpkit.backends.interior_point.sparse_kkt import SparseSystem
from qpkit.backends.interior_point.workspace import Info

_SYSTEM_NAMES = {DenseSystem: "dense", LowRankSystem: "low-rank", SparseSystem: "sparse"}
_COLUMNS = ("objective", "primal", "dual", "gap", "primal step", "dual step")


def print_header(problem: ScaledProblem, system: KKTSystem, flops: float) -> None:
    m, n = problem.M.shape
    name = _SYSTEM_NAMES[type(system)]
    print(f"interior_point: {n} variables and {m} rows after presolve; {name} system, {flops:.1e} flops")
    print(" iter" + "".join(f"{title:>13}" for title in _COLUMNS))


def print_iteration(objective: float, info: Info) -> None:
    cells = (
        f"{objective:.5e}",
        f"{info['primal_residual'] / info['primal_norm']:.1e}",
        f"{info['dual_residual'] / info['dual_norm']:.1e}",
        f"{info['complementarity'] / info['objective_norm']:.1e}",
        f"{info['primal_step']:.3f}",
        f"{info['dual_step']:.3f}",
    )
    print(f"{info['iterations']:5}" + "".join(f"{cell:>13}" for cell in cells), flush=True)


def print_polish(is_optimal: bool) -> None:
    print(f"      the polished point is {'optimal' if is_optimal else 'not optimal'}")
