"""The `svm` command, compared with LIBSVM."""

import functools
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from svm.io.conversion import build_estimator
from tests.support import libsvm_peer as libsvm

TRAIN = Path("train")
TEST = Path("test")
MODEL = Path("model")
REFERENCE_MODEL = Path("reference")
OUTPUT = Path("out")


def write_data(task, test_feature_count=4):
    TRAIN.write_text(libsvm.format_data_file(*libsvm.generate_dataset(task)))
    TEST.write_text(libsvm.format_data_file(*libsvm.generate_dataset(task, 200, test_feature_count, seed=1)))


def read_header(path):
    lines = path.read_text().partition("\nSV")[0].splitlines()
    return {key: values for key, *values in map(str.split, lines)}


CASES = [
    ("", "signed"),
    ("-c 10 -g 0.7 -w-1 4 -w1 0.5 -h 0 -m 10", "signed"),
    ("-t 0 -w7 3", "binary"),
    ("-t 1 -d 2 -r 1e-1", "multiclass"),
    ("-t 3 -g 0.01 -r -1e-1 -c 20", "binary"),
    ("-c 100", "multiclass"),
    ("-s 1", "multiclass"),
    ("-s 1 -n 0.7", "binary"),
    ("-s 2 -n 0.2", "signed"),
    ("-s 3", "regression"),
    ("-s 3 -p 0.3 -c 5 -t 1", "regression"),
    ("-s 4 -n 0.3", "regression"),
]


@pytest.mark.parametrize(("options", "task"), CASES)
def test_options_and_defaults_reproduce_the_libsvm_model(run_command, options, task):
    write_data(task)
    libsvm.train_model(f"{options} -e 1e-7", TRAIN, REFERENCE_MODEL)
    assert run_command(f"train {options} -e 1e-7 -q train model")[:2] == (0, "")
    assert read_header(MODEL).keys() == read_header(REFERENCE_MODEL).keys()
    assert read_header(MODEL).get("label") == read_header(REFERENCE_MODEL).get("label")
    np.testing.assert_allclose(
        libsvm.predict_file(TEST, MODEL)[1], libsvm.predict_file(TEST, REFERENCE_MODEL)[1], atol=1e-3
    )


@pytest.mark.parametrize("test_feature_count", [2, 4, 7])
@pytest.mark.parametrize(("options", "task"), CASES)
def test_predictions_match_libsvm_for_any_feature_count(run_command, options, task, test_feature_count):
    write_data(task, test_feature_count)
    libsvm.train_model(options, TRAIN, REFERENCE_MODEL)
    exit_code, stdout, stderr = run_command("predict test reference out")
    expected, _ = libsvm.predict_file(TEST, REFERENCE_MODEL)
    _, y = libsvm.generate_dataset(task, 200, test_feature_count, seed=1)
    np.testing.assert_allclose(np.loadtxt(OUTPUT), expected, atol=1e-9)
    accuracy, error, correlation = libsvm.import_svmutil().evaluations(y, expected)
    score = f"Accuracy = {accuracy:g}% ({(expected == y).sum()}/200) (classification)\n"
    if task == "regression":
        score = f"Mean squared error = {error:g} (regression)\n"
        score += f"Squared correlation coefficient = {correlation:g} (regression)\n"
    assert (exit_code, stdout, stderr) == (0, score, "")


@pytest.mark.parametrize(
    ("options", "task", "first_line"),
    [
        ("", "binary", "labels 7 2"),
        ("-s 1", "multiclass", "labels 3 -2 10 0 5"),
        ("-s 2", "signed", "label normal outlier"),
    ],
)
def test_probabilities_match_libsvm(run_command, options, task, first_line):
    write_data(task)
    libsvm.train_model(f"{options} -b 1 -e 1e-7", TRAIN, REFERENCE_MODEL)
    assert run_command(f"train {options} -b 1 -e 1e-7 train model")[0] == 0
    for model in (MODEL, REFERENCE_MODEL):
        assert run_command(f"predict -b 1 -q test {model} out") == (0, "", "")
        assert OUTPUT.read_text().startswith(first_line + "\n")
        expected = np.column_stack(libsvm.predict_file(TEST, model, probability=True))
        np.testing.assert_allclose(np.loadtxt(OUTPUT, skiprows=1), expected, atol=1e-5)
    actual, expected = (
        libsvm.predict_file(TEST, model, probability=True)[1] for model in (MODEL, REFERENCE_MODEL)
    )
    assert np.abs(actual - expected).mean() < (0.02 if "-s 2" in options else 0.08)


def test_laplace_scale_is_close_to_libsvm(run_command):
    write_data("regression")
    libsvm.train_model("-s 3 -b 1", TRAIN, REFERENCE_MODEL)
    assert run_command("train -s 3 -b 1 train model")[0] == 0
    sigma = float(re.search(r"sigma=(\S+)", run_command("predict -b 1 test model out")[1])[1])
    assert sigma == pytest.approx(float(read_header(REFERENCE_MODEL)["probA"][0]), rel=0.25)


def test_precomputed_kernel_trains_on_a_subset_of_rows(run_command):
    X, y = libsvm.generate_dataset("multiclass")
    K = X @ X.T
    subset = np.arange(79, 20, -1)
    TRAIN.write_text(libsvm.format_kernel_file(K[subset], y[subset], subset + 1))
    TEST.write_text(libsvm.format_kernel_file(K, y, [0] * 80))
    libsvm.train_model("-t 4 -e 1e-7", TRAIN, REFERENCE_MODEL)
    assert run_command("train -t 4 -e 1e-7 train model")[0] == run_command("predict test model out")[0] == 0
    labels, values = libsvm.predict_file(TEST, MODEL)
    np.testing.assert_allclose(values, libsvm.predict_file(TEST, REFERENCE_MODEL)[1], atol=1e-3)
    assert np.loadtxt(OUTPUT).tolist() == labels.tolist()


@pytest.mark.parametrize(("options", "task"), [("-c 30", "binary"), ("-s 3", "regression")])
def test_leave_one_out_score_matches_libsvm(run_command, options, task):
    X, y = libsvm.generate_dataset(task, row_count=24)
    TRAIN.write_text(libsvm.format_data_file(X, y))
    exit_code, stdout, _ = run_command(f"train {options} -e 1e-7 -v 24 train")
    expected = libsvm.import_svmutil().svm_train(y, X, f"{options} -e 1e-7 -v 24 -q")
    score = re.match(r"Cross Validation (Accuracy|Mean squared error) = ([\d.]+)", stdout)[2]
    assert exit_code == 0 and float(score) == pytest.approx(expected, rel=1e-4) and os.listdir() == ["train"]


@pytest.mark.parametrize("kernel", [0, 2])
def test_zero_and_very_large_feature_indices(run_command, kernel):
    TRAIN.write_text("1 0:1 2000000000:1\n-1 2:1 1999999999:3\n1 0:2\n")
    TEST.write_text("1 2000000000:1\n-1 7:1 1999999999:3\n")
    assert run_command(f"train -t {kernel} -g 0.1 -c 10 train model")[0] == 0
    assert "(2/2)" in run_command("predict test model out")[1] and " 2:1 1999999999:3" in MODEL.read_text()


def test_default_model_name_and_warning_for_an_unknown_label(run_command):
    write_data("binary")
    exit_code, stdout, stderr = run_command("train -w5 2 train")
    assert (exit_code, stderr) == (0, "svm: warning: -w5 is ignored, because no row has that label\n")
    assert stdout.endswith(f"\nTotal nSV = {read_header(Path('train.model'))['total_sv'][0]}\n")


@pytest.mark.parametrize(
    ("line", "expected_code", "cause"),
    [
        ("", 2, "COMMAND"),
        ("train -c 0 train model", 2, "-c: must be a positive number"),
        ("train -s 5 train model", 2, "one of 0 to 4"),
        ("train -wa 1 train model", 2, "as in -w1 5"),
        ("train -t 1 -d 2.5 train model", 2, "-d: must be a non-negative integer"),
        ("scale -l 1 train", 2, "-l must be below -u"),
        ("scale -y 1 -1 train", 2, "-y: must be a lower and a larger upper"),
        ("scale -s model -r model train", 2, "not allowed with"),
        ("scale -s train train", 1, "would be overwritten"),
        ("scale -r model train", 1, "model, line 1: expected the line x"),
        ("grid -c 1 train", 2, "use -log2c"),
        ("grid -log2c 1,2,0 train", 2, "begin,end,step"),
        ("grid -log2c 2,1,1 train", 2, "begin,end,step"),
        ("grid -log2c null -log2g null train", 2, "both be null"),
        ("grid -s 3 test", 2, "maximises accuracy"),
        ("grid -out train train", 1, "would be overwritten"),
        ("grid -resume train", 1, "train.out: No such file"),
        ("train -v 1 train", 2, "at least 2"),
        ("train missing model", 1, "missing: No such file"),
        ("train train missing/model", 1, "model: No such file"),
        ("train train train", 1, "would be overwritten"),
        ("train reference model", 1, "reference, line 1: "),
        ("train test model", 1, "for regression use -s 3"),
        ("train -t 4 train model", 1, "must start with 0:<its column"),
        ("train -t 0 -c inf train model", 1, "not separable"),
        ("predict test train out", 1, "train, line 1: "),
        ("predict test reference test", 1, "would be overwritten"),
        ("predict -b 1 test reference out", 1, "train it with -b 1"),
    ],
)
def test_errors_are_one_line_and_modify_no_file(run_command, line, expected_code, cause):
    write_data("binary")
    run_command("train train reference")
    TEST.write_text("0.5 1:1\n1.5 1:2\n")
    MODEL.write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    exit_code, stdout, stderr = run_command(line)
    assert (exit_code, stdout) == (expected_code, "")
    assert cause in stderr and stderr.count("\n") == 1
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_progress_bar_appears_only_on_a_terminal(run_command, monkeypatch):
    TRAIN.write_text(libsvm.format_data_file(*libsvm.generate_dataset("multiclass", row_count=1000)))
    assert run_command("train train model")[2] == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "%|" in run_command("train train model")[2]
    assert run_command("train -q train model") == (0, "", "")


def test_unconverged_training_exits_with_code_3(run_command, monkeypatch):
    write_data("binary")
    monkeypatch.setattr("svm.cli.train.build_estimator", functools.partial(build_estimator, max_iter=1))
    exit_code, _, stderr = run_command("train train model")
    assert exit_code == 3 and stderr.startswith("svm: warning: Solver terminated early") and MODEL.exists()


def test_help_lists_every_option(run_command):
    exit_code, stdout, _ = run_command("train -h")
    assert exit_code == 0 and "exit codes" in stdout
    assert all(f"  -{flag} " in stdout for flag in "stdgrcnpmehbwvq")


@pytest.mark.parametrize(
    ("options", "task"), [*CASES, ("-c 3 -w10 2", "multiclass"), ("-s 3 -p 9", "regression")]
)
def test_training_summary_matches_libsvm(run_command, options, task):
    write_data(task)
    svmutil = libsvm.import_svmutil()
    messages = []
    parameters = svmutil.svm_parameter(f"{options} -e 1e-7")
    parameters.print_func = pytest.importorskip("libsvm.svm").PRINT_STRING_FUN(
        lambda text: messages.append(text.decode())
    )
    X, y = libsvm.generate_dataset(task)
    svmutil.svm_train(svmutil.svm_problem(y, X), parameters)
    actual, expected = (
        "\n".join(re.findall(r"(?m)^(?:nu|C|epsilon|obj|nSV) = .*", text))
        for text in (run_command(f"train {options} -e 1e-7 train model")[1], "".join(messages))
    )
    decimal = re.compile(r"-?\d+\.\d{6}\b")
    assert "obj" in expected and decimal.sub("#", actual) == decimal.sub("#", expected)
    np.testing.assert_allclose(
        *(np.array(decimal.findall(text), float) for text in (actual, expected)), 1e-4, 1e-4
    )


@pytest.mark.parametrize(
    ("options", "equivalent_options"),
    [
        ("-s 0.0 -t 1.0 -d 2.0 -w7.0 3 -h 1.0", "-t 1 -d 2 -w7 3"),
        ("-t 0 -d -1 -g -2 -r nan -n 0 -p -1", "-t 0"),
        ("-s 1 -c 0 -d none -w7 -1", "-s 1"),
    ],
)
def test_integers_as_floats_and_unused_values_are_accepted(run_command, options, equivalent_options):
    write_data("binary")
    assert run_command(f"train {options} train model")[0] == 0
    assert run_command(f"train {equivalent_options} train reference")[0] == 0
    assert MODEL.read_text() == REFERENCE_MODEL.read_text()


@pytest.mark.parametrize("labels", [[1] * 11 + [2], [1, 2] * 5 + [1, 3]])
def test_cross_validation_with_a_class_of_one_row(run_command, labels):
    X, y = np.array(labels, float)[:, None] + np.arange(12)[:, None] / 100, np.array(labels)
    TRAIN.write_text(libsvm.format_data_file(X, y))
    assert run_command("train -c 8 -w1 2 -v 3 train") == (0, "Cross Validation Accuracy = 91.6667%\n", "")
    assert run_command("grid -log2c 3,3,1 -log2g null -w1 2 -v 3 train")[1].endswith("\n8.0 91.6667\n")
