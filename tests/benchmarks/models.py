"""Stacked problems, QP layers, cvxpy re-solves and ranges: python -m tests.benchmarks.models [name...]"""

import sys
import time

import numpy as np

import qpkit
from qpkit.transforms.two_sided import OneSidedForm
from tests.benchmarks.report import (
    format_duration,
    measure_time,
    print_heading,
    print_row,
    print_summary,
    select_names,
    wait_for_idle_threads,
)
from tests.support.dense_problems import generate_box, generate_general, generate_portfolio

FAMILIES = {"general": generate_general, "box": generate_box, "portfolio": generate_portfolio}
STACKED_SIZE = 10_000
MAX_PEER_LOOP_SIZE = 2000  # a loop's time is proportional to its length, so a longer one is extrapolated
MAX_QPAX_ENTRIES = 1024 * 50**2  # of G; a larger batch is extrapolated, which omits its cache misses


def generate_batch(family, n, size, is_shared=False):
    """Return stacked arguments. With shared matrices, only g differs between the problems."""
    if is_shared:
        arguments = FAMILIES[family](n)
        noise = np.random.default_rng(0).standard_normal((size, n))
        return arguments | {"g": arguments["g"] + arguments["g"].std() * noise}
    problems = [FAMILIES[family](n, seed) for seed in range(size)]
    return {name: np.stack([problem[name] for problem in problems]) for name in problems[0]}


def select_problem(arguments, index):
    return {
        name: value[index] if value.ndim > 1 + (name in ("G", "A", "C")) else value
        for name, value in arguments.items()
    }


def convert_to_daqp(problem):
    """Return the arguments of daqp.solve, in which bounds come first and sense 5 marks an equality."""
    n, empty = len(problem["g"]), np.empty(0)
    b, d = problem.get("b", empty), problem.get("d", empty)
    rows = np.vstack([problem.get(name, np.empty((0, n))) for name in "AC"])
    lower = np.concatenate((problem.get("lb", empty), b, d))
    upper = np.concatenate((problem.get("ub", empty), np.full(len(b), 1e30), d))
    sense = np.repeat(np.array([0, 5], np.intc), [len(lower) - len(d), len(d)])
    return problem["G"], problem["g"], rows, upper, lower, sense


def time_daqp(arguments, is_shared):
    """Return DAQP's solutions and its time for all problems: the faster of `solve` and a reused `Model`."""
    import daqp

    problems = [convert_to_daqp(select_problem(arguments, k)) for k in range(MAX_PEER_LOOP_SIZE)]
    x, seconds = measure_time(lambda: [daqp.solve(*problem)[0] for problem in problems], 0.5)
    times = [seconds]
    if is_shared:
        model = daqp.Model()
        model.setup(*problems[0])

        def update_and_solve(g):
            model.update(f=g)
            return model.solve()[0]

        times.append(measure_time(lambda: [update_and_solve(problem[1]) for problem in problems], 0.5)[1])
    return np.array(x), [seconds * STACKED_SIZE / MAX_PEER_LOOP_SIZE for seconds in times]


def compute_all_gradients(result, dx):
    gradients = result.compute_gradients(dx)
    return gradients.G, gradients.A, gradients.C


def measure_stacked(family, n, is_shared):
    arguments = generate_batch(family, n, STACKED_SIZE, is_shared)
    expected_x, peer_times = time_daqp(arguments, is_shared)
    wait_for_idle_threads()
    result, forward = measure_time(lambda: qpkit.solve_stacked(**arguments), 0.5)
    assert (result.status == "optimal").all()
    assert np.median(np.abs(result.x[: len(expected_x)] - expected_x).max(axis=1)) < 1e-6
    serial = measure_time(lambda: qpkit.solve_stacked(**arguments, n_jobs=1), 0.3)[1]
    dx = np.cos(result.x)
    return forward, serial, measure_time(lambda: compute_all_gradients(result, dx), 0.5)[1], peer_times


def run_stacked():
    compute_all_gradients(qpkit.solve_stacked(np.eye(2), np.eye(2)), np.ones(2))
    for is_shared in (False, True):
        title = f"{STACKED_SIZE} problems with {'shared' if is_shared else 'their own'} matrices"
        peers = ["daqp.solve", "daqp.Model"][: 1 + is_shared]
        print_heading(title, "problem", "solve_stacked", "one thread", "all gradients", *peers)
        peer_ratios, backward_ratios = {peer: {} for peer in peers}, {}
        for family in FAMILIES:
            for n in (10, 25, 50):
                name = f"{family}-{n}"
                forward, serial, backward, peer_times = measure_stacked(family, n, is_shared)
                print_row(name, *map(format_duration, (forward, serial, backward, *peer_times)))
                backward_ratios[name] = forward / backward
                for peer, seconds in zip(peers, peer_times):
                    peer_ratios[peer][name] = seconds / forward
        for peer, ratios in peer_ratios.items():
            print_summary(f"Against a loop over {peer}", ratios)
        print_summary("Forward pass over backward pass", backward_ratios)


def measure_jax(n, size):
    """Return our time, qpax's time, and the relative error of our gradient in a random direction."""
    import jax
    import qpax

    def compute_our_loss(data):
        return jax.numpy.sin(qpkit.interop.jax.solve(**data)).sum()

    def compute_qpax_loss(data):
        x = jax.vmap(qpax.solve_qp_primal)(data["G"], data["g"], data["C"], data["d"], -data["A"], -data["b"])
        return jax.numpy.sin(x).sum()

    def time_gradient(compute_loss, count):
        data = {name: jax.numpy.asarray(value[:count]) for name, value in arguments.items()}
        function = jax.jit(jax.value_and_grad(compute_loss)).lower(data).compile()
        jax.block_until_ready(function(data))
        (_, gradients), seconds = measure_time(lambda: jax.block_until_ready(function(data)), 1.5)
        return gradients, seconds * size / count

    arguments = generate_batch("general", n, size)
    gradients, our_seconds = time_gradient(compute_our_loss, size)
    step = 1e-7 * np.random.default_rng(0).standard_normal((size, n))
    above, below = (qpkit.solve_stacked(**arguments | {"g": arguments["g"] + s}).x for s in (step, -step))
    difference = (np.sin(above) - np.sin(below)).sum() / 2
    error = abs((np.asarray(gradients["g"]) * step).sum() / difference - 1)
    return our_seconds, time_gradient(compute_qpax_loss, min(size, MAX_QPAX_ENTRIES // n**2))[1], error


def run_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    print_heading(
        "Forward and backward under jit, in float64", "n", "batch", "qpkit", "qpax", "finite-difference error"
    )
    ratios = {}
    for n in (10, 50):
        for size in (128, 4096):
            our_seconds, peer_seconds, error = measure_jax(n, size)
            print_row(n, size, format_duration(our_seconds), format_duration(peer_seconds), f"{error:.0e}")
            ratios[f"n = {n}, batch {size}"] = peer_seconds / our_seconds
    print_summary("Against qpax", ratios)


def run_cvxpy():
    import cvxpy as cp

    arguments = generate_portfolio(400)
    costs = arguments["g"] + 0.002 * np.random.default_rng(0).standard_normal((60, 400)).cumsum(axis=0)
    weights, cost = cp.Variable(400), cp.Parameter(400)
    objective = cp.Minimize(cp.quad_form(weights, cp.psd_wrap(arguments["G"])) / 2 + cost @ weights)
    problem = cp.Problem(objective, [cp.sum(weights) == 1, weights >= 0, weights <= arguments["ub"]])
    solver = qpkit.Solver(qpkit.QP(**arguments))
    times = []
    for cost.value in costs:
        start = time.perf_counter()
        problem.solve(solver=qpkit.interop.CvxpySolver())
        middle = time.perf_counter()
        solver.update(g=cost.value)
        x = solver.solve().x
        times.append((middle - start, problem.solver_stats.solve_time, time.perf_counter() - middle))
        assert np.allclose(weights.value, x, atol=1e-7)
    total, share, direct = np.median(times[1:], axis=0)
    print_heading(
        "A re-solve of 400 assets with new returns", "through cvxpy", "CvxpySolver's share", "Solver"
    )
    print_row(*map(format_duration, (total, share, direct)))
    print(f"\nCvxpySolver's share is {share / direct:.2f} times the time of Solver")


def run_two_sided():
    print_heading("Two-sided rows against the same rows doubled", "problem", "two-sided", "doubled")
    ratios = {}
    for backend in ("active_set", "interior_point"):
        for n in (10, 50, 200):
            arguments = generate_general(n)
            two_sided = arguments | {"b_upper": arguments["b"] + 3}
            problem = OneSidedForm(qpkit.QP(**two_sided)).problem
            doubled = arguments | {"A": np.array(problem.A), "b": np.array(problem.b)}
            times = []
            for data in (two_sided, doubled):
                assert qpkit.solve(qpkit.QP(**data), backend).status == "optimal"
                times.append(
                    measure_time(lambda data=data, name=backend: qpkit.solve(qpkit.QP(**data), name))[1]
                )
            print_row(f"{backend}, n = {n}", *map(format_duration, times))
            ratios[f"{backend}, n = {n}"] = times[1] / times[0]
    print_summary("Against doubled rows", ratios)


if __name__ == "__main__":
    BENCHMARKS = {"stacked": run_stacked, "cvxpy": run_cvxpy, "two-sided": run_two_sided, "jax": run_jax}
    for name in select_names(BENCHMARKS, sys.argv[1:]):
        BENCHMARKS[name]()
