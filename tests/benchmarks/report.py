"""Timing and Markdown output, shared by the benchmarks."""

import math
import statistics
import time

_SPIN_WAIT_SECONDS = 0.15  # OpenBLAS and OpenMP threads poll for about 0.1 s after a call


def measure_time(function, budget=0.2, max_repeats=1000):
    """Call `function` repeatedly for `budget` seconds. Return its last result and its minimum time."""
    min_seconds = math.inf
    deadline = time.perf_counter() + budget
    for _ in range(max_repeats):
        start = time.perf_counter()
        result = function()
        min_seconds = min(min_seconds, time.perf_counter() - start)
        if time.perf_counter() > deadline:
            break
    return result, min_seconds


def wait_for_idle_threads():
    """Sleep until the thread pools of the previous call have stopped spin-waiting."""
    time.sleep(_SPIN_WAIT_SECONDS)


def format_duration(seconds):
    """Format a time with three significant digits, or as a dash if it is None or infinite."""
    if seconds is None or not math.isfinite(seconds):
        return "-"
    unit, factor = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{seconds:.0f} s" if seconds >= 100 else f"{seconds * factor:.3g} {unit}"


def print_heading(title, *columns):
    """Print the title and header of a Markdown table."""
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_summary(label, ratios):
    """Print the geometric mean and the minimum of `ratios`, a dict of reference time over our time."""
    if ratios:
        worst = min(ratios, key=ratios.get)
        mean = statistics.geometric_mean(ratios.values())
        print(f"\n{label}: {mean:.2f}x geometric mean of {len(ratios)}; worst {ratios[worst]:.2f}x ({worst})")


def select_names(names, filters):
    """Return the names that contain one of `filters`, or all names if `filters` is empty."""
    return [name for name in names if not filters or any(substring in name for substring in filters)]
