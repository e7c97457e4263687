"""Selection of qpkit by name in cvxpy and qpsolvers.

Neither library has a hook for new names, so this adds to the tables in which each looks names up.
"""

import importlib
import importlib.util
from typing import Any


def _get_tables(module_name: str, **table_types: type) -> list[Any]:
    """Return the named tables of a library, or raise RuntimeError if the installed version lacks one."""
    library = importlib.import_module(module_name.partition(".")[0])
    module = importlib.import_module(module_name) if importlib.util.find_spec(module_name) else None
    for name, table_type in table_types.items():
        if not isinstance(getattr(module, name, None), table_type):
            raise RuntimeError(
                f"cannot register with {library.__name__} {library.__version__}: "
                f"{module_name}.{name} is not a {table_type.__name__}"
            )
    return [getattr(module, name) for name in table_types]


def _register(name: str, solver: Any, solvers_by_name: dict[str, Any], *name_lists: list[str]) -> None:
    solvers_by_name[name] = solver
    for names in name_lists:
        if name not in names:
            names.append(name)


def _register_with_cvxpy() -> None:
    from qpkit.interop.cvxpy_solver import CvxpySolver

    module_name = "cvxpy.reductions.solvers.defines"
    tables = _get_tables(module_name, SOLVER_MAP_QP=dict, QP_SOLVERS=list, INSTALLED_SOLVERS=list)
    solver = CvxpySolver()
    _register(solver.name(), solver, *tables)


def _register_with_qpsolvers() -> None:
    from qpkit.interop.qpsolvers_solver import solve_problem

    tables = _get_tables(
        "qpsolvers.solvers",
        solve_function=dict,
        available_solvers=list,
        dense_solvers=list,
        sparse_solvers=list,
    )
    _register("qpkit", solve_problem, *tables)


def register_solvers() -> list[str]:
    """Make ``solver="QPKIT"`` valid in cvxpy and ``solver="qpkit"`` in qpsolvers, for this process.

    Neither library's default solver changes. Calling it again has no further effect.

    Returns
    -------
    list of str
        The libraries that are installed, and therefore registered with.

    Raises
    ------
    ModuleNotFoundError
        If neither library is installed.
    RuntimeError
        If the installed version of a library keeps its solvers in tables that this function does not know.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import qpkit
    >>> "cvxpy" in qpkit.interop.register_solvers()
    True
    >>> x = cp.Variable()
    >>> print(round(cp.Problem(cp.Minimize(cp.square(x - 3)), [x <= 2]).solve(solver="QPKIT"), 6))
    1.0
    """
    registrars = {"cvxpy": _register_with_cvxpy, "qpsolvers": _register_with_qpsolvers}
    libraries = [name for name in registrars if importlib.util.find_spec(name)]
    if not libraries:
        raise ModuleNotFoundError("register_solvers needs cvxpy or qpsolvers: pip install cvxpy qpsolvers")
    for name in libraries:
        registrars[name]()
    return libraries
