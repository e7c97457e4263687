"""The `qpkit` command: its output, files and exit codes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import scipy.io

import qpkit
from qpkit.backends import get_backend
from qpkit.cli import main
from tests.support.paths import ROOT
from tests.support.qps_samples import ALL_SECTIONS, FREE_FORMAT

ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
FILES = {
    "plain": FREE_FORMAT,
    "max": ALL_SECTIONS,
    "infeasible": FREE_FORMAT.replace("FR bnd x", "UP bnd x -16")
    .replace("L slope", "G slope")
    .replace("demand", "été"),
    "unbounded": "ROWS\n N c\nCOLUMNS\n constant c 0\n diverging c -1\nQUADOBJ\n constant constant 1\nENDATA",
    "concave": FREE_FORMAT.replace("y y 3", "y y -3"),
    "malformed": FREE_FORMAT.replace("x slope -3", "x slope three"),
}


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line and returns its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text, encoding="utf-8")
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_solve_prints_a_report_and_writes_the_solution(run_command):
    exit_code, stdout, stderr = run_command("solve plain -o plain.sol")
    lines = dict(line.split(None, 1) for line in stdout.splitlines())
    assert (exit_code, stderr, lines["status"]) == (0, "", "optimal")
    assert lines["residuals"].startswith("primal ")
    assert [float(lines[key]) for key in ("objective", "x", "y")] == pytest.approx([3, 1, 2])
    status, *value_lines = Path("plain.sol").read_text().splitlines()
    written = {name: float(value) for name, value in (line.rsplit(" ", 1) for line in value_lines)}
    assert status == "# status optimal" and written == pytest.approx({"# objective": 3, "x": 1, "y": 2})


def test_json_is_the_only_standard_output(run_command):
    exit_code, stdout, _ = run_command("solve plain --json --verbose --backend osqp --tol 1e-9 -o out.json")
    report = json.loads(stdout)
    assert report == json.loads(Path("out.json").read_text())
    assert (exit_code, report["status"], report["backend"]) == (0, "optimal", "osqp")
    assert report["x"] + report["lam"] == pytest.approx([1, 2, 1, 0], abs=1e-7)
    assert max(report["kkt"].values()) <= 1e-9
    assert report["names"]["inequalities"] == ["demand", "slope"]


def test_maximised_objective_has_the_sign_of_the_file(run_command):
    report = json.loads(run_command("solve max --json")[1])
    assert report["x"] == pytest.approx([4 / 3, 5 / 3, 11 / 3])
    assert (report["sense"], report["objective"]) == ("max", pytest.approx(4 + 7 / 3))
    assert "negative of its objective" in run_command("check max --backend active_set")[1]


def test_infeasible_problem_reports_its_conflict(run_command):
    exit_code, stdout, _ = run_command("solve infeasible -o out")
    assert exit_code == 3 and "été" in stdout and "slope" not in stdout
    assert Path("out").read_text() == "# status infeasible\n# objective inf\n"
    report = json.loads(run_command("solve infeasible --json")[1])
    constraints = [(constraint["kind"], constraint["name"]) for constraint in report["conflict"]]
    assert constraints == [("inequality", "été"), ("upper bound", "x"), ("upper bound", "y")]
    assert report["objective"] is report["x"] is None and report["certificate"]["lam"][0] > 0


def test_unbounded_problem_reports_its_direction(run_command):
    exit_code, stdout, _ = run_command("solve unbounded")
    assert exit_code == 4 and "diverging" in stdout and "constant" not in stdout


def test_iteration_limit_exits_with_code_5(run_command):
    exit_code, stdout, _ = run_command("solve plain --backend osqp --max-iter 0")
    assert exit_code == 5 and "max_iter" in stdout
    assert run_command("check plain --backend osqp --max-iter 0")[0] == 5


def test_solve_reads_mat_files(run_command):
    scipy.io.savemat("p.mat", {"P": [[2.0]], "q": [-4.0], "A": [[1.0]], "l": [0.0], "u": [1.0]})
    assert json.loads(run_command("solve p.mat --json")[1])["objective"] == pytest.approx(-3)


def test_check_detects_agreement_and_disagreement(run_command, monkeypatch):
    exit_code, stdout, _ = run_command("check plain")
    assert exit_code == 0 and "They agree" in stdout and "active_set" in stdout and "osqp" in stdout
    wrong_candidate = qpkit.Candidate(qpkit.Status.optimal, [5.0, 5.0])
    monkeypatch.setattr(type(get_backend("osqp")), "solve", lambda *_: wrong_candidate)
    assert run_command("check plain --backend osqp --backend active_set")[0] == 6


def test_dual_has_the_negated_optimum(run_command):
    assert run_command("dual plain dual.qps.gz")[0] == 0
    assert json.loads(run_command("solve dual.qps.gz --json")[1])["objective"] == pytest.approx(-3)


@pytest.mark.parametrize(
    ("line", "expected_code", "cause"),
    [
        ("", 2, "COMMAND"),
        ("solve", 2, "FILE"),
        ("solve plain --backend best", 2, "invalid choice"),
        ("solve plain --tol -1", 1, "tol"),
        ("solve missing", 1, "missing: No such file"),
        ("solve malformed -o max", 1, "malformed, line 8: expected a number, found 'three'"),
        ("check concave", 1, "not convex"),
        ("solve plain --backend smo -o max", 1, "smo cannot take this problem"),
        ("solve plain -o missing/out", 1, "out: No such file"),
        ("solve plain -o plain", 1, "would be overwritten"),
        ("dual plain ./plain", 1, "would be overwritten"),
    ],
)
def test_errors_are_one_line_and_modify_no_file(run_command, line, expected_code, cause):
    exit_code, stdout, stderr = run_command(line)
    assert (exit_code, stdout) == (expected_code, "")
    assert cause in stderr and stderr.count("\n") == 1
    assert {path.name: path.read_text(encoding="utf-8") for path in Path().iterdir()} == FILES


@pytest.mark.parametrize("package", ["qpkit", "svm"])
def test_help_does_not_import_numpy(package):
    argv = [sys.executable, "-X", "importtime", "-m", package, "--help"]
    result = subprocess.run(argv, capture_output=True, text=True, env=ENVIRONMENT, check=True)
    assert "exit codes" in result.stdout and "warmup" in result.stdout and "numpy" not in result.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs named pipes and signals")
def test_sigint_exits_without_a_traceback(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    argv = [sys.executable, "-m", "qpkit", "solve", tmp_path / "pipe"]
    with (
        subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT) as process,
        open(tmp_path / "pipe", "w"),  # returns once the command is reading
    ):
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, "qpkit: error: interrupted\n")
