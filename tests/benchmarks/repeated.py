"""`Solver` against the peers' update interfaces, and `solve_batch` against a loop over DAQP."""

import sys

import numpy as np
from scipy import sparse

import qpkit
from tests.benchmarks.report import format_duration, measure_time, print_heading, print_row, select_names
from tests.support.dense_problems import (
    TOLERANCE,
    build_daqp_arguments,
    build_piqp_factory,
    fill_defaults,
    generate_box,
    generate_general,
    generate_portfolio,
)


def build_control_loop(horizon, states=8, inputs=3, steps=200):
    """Return a condensed MPC problem with input and state bounds, and its updates in closed loop."""
    rng = np.random.default_rng(0)
    dynamics = 0.98 * np.linalg.qr(np.eye(states) + 0.1 * rng.standard_normal((states, states)))[0]
    input_matrix = 0.3 * rng.standard_normal((states, inputs))
    n = horizon * inputs
    free_response, forced_response = [dynamics], [np.pad(input_matrix, ((0, 0), (0, n - inputs)))]
    for _ in range(horizon - 1):
        free_response.append(dynamics @ free_response[-1])
        forced_response.append(
            np.hstack((dynamics @ forced_response[-1][:, :inputs], forced_response[-1][:, :-inputs]))
        )
    free_response, forced_response = np.vstack(free_response), np.vstack(forced_response)
    arguments = {
        "G": forced_response.T @ forced_response + 0.1 * np.eye(n),
        "A": np.vstack((forced_response[::states], -forced_response[::states])),
    }
    arguments |= {"lb": -np.ones(n), "ub": np.ones(n)}
    state = np.zeros(states)
    updates = []
    for step in range(steps):
        state += (2.0 if step % 25 == 0 else 0.1) * rng.standard_normal(states) * (np.arange(states) > 0)
        free_trajectory = free_response @ state
        updates.append(
            {
                "g": forced_response.T @ free_trajectory,
                "b": np.concatenate((-4 - free_trajectory[::states], -4 + free_trajectory[::states])),
            }
        )
        state = dynamics @ state + input_matrix @ qpkit.solve(qpkit.QP(**arguments, **updates[-1])).x[:inputs]
    return arguments | updates[0], updates


def build_frontier(n):
    arguments = generate_portfolio(n)
    return arguments, [
        {"g": risk_tolerance * arguments["g"]} for risk_tolerance in np.geomspace(0.01, 10, 100)
    ]


# Each `prepare_` function returns a call that sets up a solver, applies the updates and returns every x.


def prepare_qpkit(arguments, updates):
    def solve_sequence():
        solver = qpkit.Solver(qpkit.QP(**arguments), tol=TOLERANCE)
        solutions = []
        for update in updates:
            solver.update(**update)
            solutions.append(solver.solve().x)
        return solutions

    return solve_sequence


def prepare_daqp(arguments, updates):
    import daqp

    daqp_arguments = build_daqp_arguments(arguments)
    peer_updates = [
        {"f": u["g"]} | ({"blower": build_daqp_arguments(arguments | u)[4]} if "b" in u else {})
        for u in updates
    ]

    def solve_sequence():
        model = daqp.Model()
        solutions = []
        model.setup(*daqp_arguments)
        for peer_update in peer_updates:
            model.update(**peer_update)
            solutions.append(model.solve()[0])
        return solutions

    return solve_sequence


def prepare_osqp(arguments, updates):
    import osqp

    G, g, A, b, C, d, lb, ub = fill_defaults(arguments)
    P, M = sparse.csc_matrix(np.triu(G)), sparse.csc_matrix(np.vstack((A, C, np.eye(len(g)))))
    lower, upper = np.concatenate((b, d, lb)), np.concatenate((np.full(len(b), np.inf), d, ub))
    peer_updates = [
        {"q": u["g"]} | ({"l": np.concatenate((u["b"], d, lb))} if "b" in u else {}) for u in updates
    ]

    def solve_sequence():
        solver = osqp.OSQP()
        solutions = []
        solver.setup(P, g, M, lower, upper, eps_abs=TOLERANCE, eps_rel=0, verbose=False)
        for peer_update in peer_updates:
            solver.update(**peer_update)
            solutions.append(solver.solve(raise_error=False).x)
        return solutions

    return solve_sequence


def prepare_piqp(arguments, updates):
    create_solver = build_piqp_factory(arguments)
    peer_updates = [{"c": u["g"]} | ({"h_l": u["b"]} if "b" in u else {}) for u in updates]

    def solve_sequence():
        solver = create_solver()
        solutions = []
        for peer_update in peer_updates:
            solver.update(**peer_update)
            solver.solve()
            solutions.append(solver.result.x.copy())
        return solutions

    return solve_sequence


SEQUENCES = {
    "control, 30 variables, 200 steps": lambda: build_control_loop(10),
    "control, 90 variables, 200 steps": lambda: build_control_loop(30),
    "frontier, 50 assets": lambda: build_frontier(50),
    "frontier, 200 assets": lambda: build_frontier(200),
    "frontier, 500 assets": lambda: build_frontier(500),
}
BATCHES = {
    "batch, general, n=10": (generate_general, 10),
    "batch, general, n=20": (generate_general, 20),
    "batch, box, n=20": (generate_box, 20),
}


def print_sequences(filters):
    print_heading("Repeated solves, set-up included", "sequence", "DAQP", "OSQP", "PIQP", "qpkit", "ratio")
    for name in select_names(SEQUENCES, filters):
        arguments, updates = SEQUENCES[name]()
        solutions, seconds = measure_time(prepare_qpkit(arguments, updates), 0.3)
        peers = [
            measure_time(peer(arguments, updates), 0.3) for peer in (prepare_daqp, prepare_osqp, prepare_piqp)
        ]
        assert np.allclose(solutions, peers[0][0], atol=1e-4), "DAQP disagrees"
        times = [peer_seconds for _, peer_seconds in peers]
        print_row(name, *map(format_duration, [*times, seconds]), f"{min(times) / seconds:.2f}")


def time_batch(family, n):
    import daqp

    arguments = [family(n, seed) for seed in range(10_000)]
    daqp_argument_list = list(map(build_daqp_arguments, arguments))
    problems = [qpkit.QP(**item) for item in arguments]
    qpkit.solve_batch(problems[:10])
    peer_results, peer = measure_time(
        lambda: [daqp.solve(*daqp_arguments) for daqp_arguments in daqp_argument_list], 1
    )
    solutions, seconds = measure_time(lambda: qpkit.solve_batch(problems, tol=TOLERANCE), 1)
    _, total_seconds = measure_time(
        lambda: qpkit.solve_batch([qpkit.QP(**item) for item in arguments], tol=TOLERANCE), 1
    )
    assert all(
        s.status == "optimal" and np.allclose(s.x, t[0], atol=1e-4) for s, t in zip(solutions, peer_results)
    )
    return (
        format_duration(peer),
        format_duration(seconds),
        f"{peer / seconds:.2f}",
        format_duration(total_seconds),
        f"{peer / total_seconds:.2f}",
    )


def main(filters=()):
    print_sequences(filters)
    print_heading(
        "10 000 problems", "family", "loop over DAQP", "solve_batch", "ratio", "with each QP(...)", "ratio"
    )
    for name in select_names(BATCHES, filters):
        print_row(name, *time_batch(*BATCHES[name]))


if __name__ == "__main__":
    main(sys.argv[1:])
