from pathlib import Path

import pytest

from tests.support import libsvm_peer as libsvm


@pytest.mark.parametrize("options", ["", "-t 0 -w7 2", "-s 1"])
def test_leave_one_out_rates_match_libsvm(run_command, options):
    X, y = libsvm.generate_dataset("binary", row_count=14)
    Path("data").write_text(libsvm.format_data_file(X, y))
    exit_code, stdout, _ = run_command(f"grid -log2c -1,5,3 -log2g 1,-3,-4 -v 14 -e 1e-7 {options} data")
    points = [(2.0, -3.0), (-1.0, -3.0), (2.0, 1.0), (-1.0, 1.0), (5.0, -3.0), (5.0, 1.0)]  # grid.py's order
    train = libsvm.import_svmutil().svm_train
    rates = [float(f"{train(y, X, f'{options} -c {2**c} -g {2**g} -v 14 -e 1e-7 -q'):g}") for c, g in points]
    expected_lines = [f"log2c={c} log2g={g} rate={rate}" for (c, g), rate in zip(points, rates)]
    assert exit_code == 0 and Path("data.out").read_text().splitlines() == expected_lines
    assert stdout.startswith(f"[local] 2.0 -3.0 {rates[0]} (best c=4.0, g=0.125, rate={rates[0]})\n")
    assert stdout.endswith(f" {max(rates)}\n")


def test_resume_keeps_old_results_and_ties_select_the_smaller_c(run_command):
    Path("data").write_text("1 1:1\n1 1:2\n-1 1:-1\n-1 1:-2\n")
    Path("data.out").write_text("log2c=3 rate=12.5\n")
    assert run_command("grid -log2c 1,3,1 -log2g null -t 0 -gnuplot null -resume data")[1].splitlines() == [
        "[resumed] 3.0 12.5 (best c=8.0, rate=12.5)",
        "[local] 2.0 100.0 (best c=4.0, rate=100.0)",
        "[local] 1.0 100.0 (best c=2.0, rate=100.0)",
        "2.0 100.0",
    ]
    assert Path("data.out").read_text() == "log2c=3 rate=12.5\nlog2c=2.0 rate=100.0\nlog2c=1.0 rate=100.0\n"
