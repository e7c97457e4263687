"""Reading and writing QPS files, against HiGHS."""

import sys
import tempfile
from pathlib import Path

import highspy
import numpy as np
import scipy.sparse as sp

import qpkit
from tests.benchmarks.report import (
    format_duration,
    measure_time,
    print_heading,
    print_row,
    print_summary,
    select_names,
)

ENTRIES_PER_COLUMN = {"10 entries a column": 10, "2 entries a column": 2}


def generate_problem(entry_count, entries_per_column):
    """Return a QP with n / 2 random inequalities and equalities, bounds, and a tridiagonal G."""
    rng = np.random.default_rng(0)
    n = entry_count // (entries_per_column + 3)
    rows, columns = (
        rng.integers(n // 2, size=n * entries_per_column),
        np.repeat(np.arange(n), entries_per_column),
    )
    M = sp.csr_array((rng.normal(size=len(rows)).round(6), (rows, columns)), shape=(n // 2, n))
    G = sp.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    g = rng.normal(size=n).round(6)
    h = rng.normal(size=n // 2).round(6)
    inequality_count = n // 3
    return qpkit.QP(
        G,
        g,
        M[:inequality_count],
        h[:inequality_count],
        M[inequality_count:],
        h[inequality_count:],
        lb=0,
        ub=10,
    )


def read_with_highs(path):
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    assert highs.readModel(str(path)) != highspy.HighsStatus.kError
    return highs


def time_file_io(entry_count, entries_per_column, path):
    """Return HiGHS's read time, our read time and our write time."""
    qp = generate_problem(entry_count, entries_per_column)
    _, write_seconds = measure_time(lambda: qpkit.write_qps(qp, path))
    highs, highs_seconds = measure_time(lambda: read_with_highs(path), budget=1)
    restored, read_seconds = measure_time(lambda: qpkit.read_qps(path), budget=1)
    assert highs.getNumNz() == restored.A.nnz + restored.C.nnz == qp.A.nnz + qp.C.nnz
    return highs_seconds, read_seconds, write_seconds


def main(filters=()):
    print_heading("QPS files", "File", "entries", "HiGHS reads", "we read", "ratio", "growth", "we write")
    ratios = {}
    with tempfile.TemporaryDirectory() as directory:
        time_file_io(1000, 2, Path(directory, "p.mps"))
        for name in select_names(ENTRIES_PER_COLUMN, filters):
            previous_seconds = None
            for entry_count in (100_000, 1_000_000):
                highs_seconds, read_seconds, write_seconds = time_file_io(
                    entry_count, ENTRIES_PER_COLUMN[name], Path(directory, "p.mps")
                )
                ratios[f"{name}, {entry_count:,}"] = highs_seconds / read_seconds
                growth = f"{read_seconds / previous_seconds:.1f}x" if previous_seconds else ""
                previous_seconds = read_seconds
                times = (
                    format_duration(highs_seconds),
                    format_duration(read_seconds),
                    f"{highs_seconds / read_seconds:.2f}x",
                    growth,
                    format_duration(write_seconds),
                )
                print_row(name, f"{entry_count:,}", *times)
    print_summary("Reading against HiGHS", ratios)


if __name__ == "__main__":
    main(sys.argv[1:])
