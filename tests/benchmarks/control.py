"""Control loops through `Solver`, against the update interfaces of DAQP, PIQP, Clarabel and OSQP.

    python -m tests.benchmarks.control [filter...]

A step is one update and one solve, and its time is the minimum over three replays of the loop. The first step
includes the set-up, so both figures leave it out. A peer counts if, at every step, it is feasible and reaches
the best objective to 1e-5. OSQP needs tolerances of 1e-6 for that; all others run with their defaults.
"""

import functools
import math
import sys
import time

import numpy as np
from scipy import sparse

import qpkit
from qpkit.runtime import threads
from tests.benchmarks.report import format_duration, print_heading, print_row, print_summary, select_names
from tests.support.control_loops import build_condensed_mpc, build_inverse_kinematics, build_sparse_mpc

ACCURACY = 1e-5
REPLAY_COUNT = 3
MAX_PEER_SLOWDOWN = 3  # a peer is dropped once it has taken this many times the best total so far

LOOPS = {
    f"{form}, {'soft' if is_soft else 'hard'}, horizon {horizon}": functools.partial(build, horizon, is_soft)
    for form, build in (("condensed", build_condensed_mpc), ("sparse", build_sparse_mpc))
    for is_soft in (False, True)
    for horizon in (5, 10, 20, 50)
} | {
    f"inverse kinematics, {joint_count} joints, damping {damping:g}": functools.partial(
        build_inverse_kinematics, joint_count, task_count, damping
    )
    for joint_count, task_count, damping in ((7, 6, 1e-12), (35, 24, 1e-12), (35, 24, 1e-4), (70, 48, 1e-12))
}

# Each `prepare_` function converts the problems to the solver's layout, outside the timing. It returns a
# function that sets up a solver, and the argument of each step. The set-up returns the step, which returns x.


def prepare_qpkit(arguments, updates, _):
    def set_up():
        solver = qpkit.Solver(qpkit.QP(**arguments))

        def step(update):
            solver.update(**update)
            solution = solver.solve()
            return solution.x if solution.status == "optimal" else None

        return step

    return set_up, updates


def select_changes(layouts):
    """Return each dict of `layouts` without the entries that are the same in all of them."""

    def differs(name):
        first, last = layouts[0][name], layouts[-1][name]
        return (first != last).sum() > 0

    names = list(filter(differs, layouts[0]))
    return [{name: layout[name] for name in names} for layout in layouts]


def to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.array(matrix)


def stack_constraints(qp):
    """Return the lower sides, the rows and the upper sides of [I; A; C]."""
    rows = sparse.vstack((sparse.eye_array(qp.n), sparse.csr_array(qp.A), sparse.csr_array(qp.C)), "csr")
    return np.concatenate((qp.lb, qp.b, qp.d)), rows, np.concatenate((qp.ub, qp.b_upper, qp.d))


def prepare_daqp(_, __, problems):
    import daqp

    def convert(qp):
        lower, rows, upper = stack_constraints(qp)
        start = 0 if np.isfinite((qp.lb, qp.ub)).any() else qp.n
        sides = {"bupper": upper[start:].clip(None, 1e30), "blower": lower[start:].clip(-1e30)}
        return {"H": to_dense(qp.G), "f": qp.g.copy(), "A": rows[qp.n :].toarray(), **sides}

    layouts = list(map(convert, problems))

    def set_up():
        model = daqp.Model()
        model.setup(**layouts[0], sense=5 * (layouts[0]["bupper"] == layouts[0]["blower"]).astype(np.int32))

        def step(update):
            model.update(**update)
            return model.solve()[0]

        return step

    return set_up, select_changes(layouts)


def prepare_piqp(_, __, problems):
    import piqp

    is_sparse = sparse.issparse(problems[0].G)
    to_matrix = sparse.csc_matrix if is_sparse else np.asfortranarray

    def convert(qp):
        matrices = {"P": qp.G, "A": qp.C, "G": qp.A}
        vectors = {"c": qp.g, "b": qp.d, "h_l": qp.b, "h_u": qp.b_upper, "x_l": qp.lb, "x_u": qp.ub}
        return {name: to_matrix(matrix.copy()) for name, matrix in matrices.items()} | vectors

    layouts = list(map(convert, problems))

    def set_up():
        solver = piqp.SparseSolver() if is_sparse else piqp.DenseSolver()
        solver.setup(**layouts[0])

        def step(update):
            solver.update(**update)
            solver.solve()
            return solver.result.x.copy()

        return step

    return set_up, select_changes(layouts)


def prepare_clarabel(_, __, problems):
    import clarabel

    def convert(qp):
        lower, rows, upper = stack_constraints(qp)
        has_lower, has_upper = (np.isfinite(side) & (lower < upper) for side in (lower, upper))
        A = sparse.vstack((rows[lower == upper], -rows[has_lower], rows[has_upper]))
        b = np.concatenate((upper[lower == upper], -lower[has_lower], upper[has_upper]))
        return {
            "P": sparse.csc_matrix(sparse.triu(sparse.csc_array(qp.G))),
            "q": qp.g.copy(),
            "A": sparse.csc_matrix(A),
            "b": b,
        }

    layouts = list(map(convert, problems))
    equality_count = problems[0].equalities
    inequality_count = len(layouts[0]["b"]) - equality_count

    def set_up():
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        cones = [clarabel.ZeroConeT(equality_count), clarabel.NonnegativeConeT(inequality_count)]
        solver = clarabel.DefaultSolver(*layouts[0].values(), cones, settings)

        def step(update):
            solver.update(**update)
            return solver.solve().x

        return step

    return set_up, select_changes(layouts)


def prepare_osqp(_, __, problems):
    import osqp

    def convert(qp):
        lower, rows, upper = stack_constraints(qp)
        kept = np.isfinite(lower) | np.isfinite(upper)
        matrices = sparse.csc_matrix(sparse.triu(sparse.csc_array(qp.G))), sparse.csc_matrix(rows[kept])
        vectors = {"q": qp.g.copy(), "l": lower[kept], "u": upper[kept]}
        return matrices, {"Px": matrices[0].data, "Ax": matrices[1].data, **vectors}

    (P, A), first = convert(problems[0])

    def set_up():
        solver = osqp.OSQP()
        solver.setup(P, first["q"], A, first["l"], first["u"], eps_abs=1e-6, eps_rel=1e-6, verbose=False)

        def step(update):
            solver.update(**update)
            return solver.solve(raise_error=False).x

        return step

    return set_up, select_changes([convert(qp)[1] for qp in problems])


# PIQP comes first because it is never very slow, and so sets the time limit of the others.
PEERS = {"PIQP": prepare_piqp, "DAQP": prepare_daqp, "OSQP": prepare_osqp, "Clarabel": prepare_clarabel}


def compute_feasible_objective(qp, x):
    """Return the objective at x, or inf if x is missing or infeasible."""
    if x is None or not np.isfinite(x).all():
        return math.inf
    lower, rows, upper = stack_constraints(qp)
    return qp.objective(x) if np.maximum(lower - rows @ x, rows @ x - upper).max() <= ACCURACY else math.inf


def time_steps(set_up, updates, max_seconds=math.inf, clock=time.perf_counter):
    """Return the time of each step after the first, and every x. Both are None after `max_seconds`."""
    seconds = np.zeros((REPLAY_COUNT, len(updates)))
    for replay in seconds:
        step = set_up()
        points = []
        for index, update in enumerate(updates):
            start = clock()
            x = step(update)
            replay[index] = clock() - start
            points.append(x)
            if replay[1:].sum() > max_seconds:
                return None, None
    return seconds.min(axis=0)[1:], points


def compare_solvers(arguments, updates):
    """Return the step times of each solver that is accurate at every step."""
    problems = [qpkit.QP(**arguments | update) for update in updates]
    times, objectives = {}, {}
    max_seconds = math.inf
    for name, prepare in {"qpkit": prepare_qpkit, **PEERS}.items():
        seconds, points = time_steps(*prepare(arguments, updates, problems), max_seconds)
        if points:
            objectives[name] = np.array(list(map(compute_feasible_objective, problems, points, strict=True)))
            best = np.min(list(objectives.values()), axis=0)
            times[name] = seconds
            times = {
                key: times[key] for key in times if np.allclose(objectives[key], best, ACCURACY, ACCURACY)
            }
            totals = [times[key].sum() for key in times if key in PEERS]
            max_seconds = MAX_PEER_SLOWDOWN * min(totals, default=math.inf)
    return times


def main(filters=()):
    ratios = {np.mean: {}, np.max: {}}
    columns = "fastest peer", "its mean step", "qpkit", "ratio", "fastest peer", "its worst step", "qpkit"
    print_heading("Control loops", "loop", *columns, "ratio")
    for name in select_names(LOOPS, filters):
        with threads.limit_blas_to_one_thread():
            times = compare_solvers(*LOOPS[name]())
        our_times = times.pop("qpkit", math.inf)
        cells = []
        for statistic, results in ratios.items():
            seconds, peer = min((statistic(steps), peer) for peer, steps in times.items())
            results[name] = max(seconds / statistic(our_times), 1e-3)
            cells += [
                peer,
                format_duration(seconds),
                format_duration(statistic(our_times)),
                f"{results[name]:.2f}",
            ]
        print_row(name, *cells)
    print_summary("mean step", ratios[np.mean])
    print_summary("worst step after the first", ratios[np.max])


if __name__ == "__main__":
    main(sys.argv[1:])
