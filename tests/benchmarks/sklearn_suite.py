"""Run scikit-learn's own `sklearn.svm` tests from the installed package, with svm's classes substituted.

Each failure must be a private attribute, a message's wording, or a difference in docs/from-scikit-learn.md.
"""

import collections
import contextlib
import io
import os
import sys

import pytest
import sklearn.svm
import sklearn.svm._bounds

import svm
from tests.benchmarks.report import print_heading, print_row
from tests.support.paths import ROOT

SUBSTITUTED_NAMES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR", "l1_min_c")
# For each test function with a listed difference: part of its failure message, and part of the manual's row.
LISTED_DIFFERENCES = {
    "test_svc": ("Not equal to tolerance", "the same data, dense and sparse"),
    "test_svc_iris": ("Not equal to tolerance", "the same data, dense and sparse"),
    "test_linearsvm_liblinear_sample_weight": ("Not equal to tolerance", "several optimal weight vectors"),
    "test_libsvm_parameters": ("e-17", "exactly representable"),
    "test_precomputed": ("e-17", "exactly representable"),
    "test_tweak_params": ("Arrays are not equal", "exactly representable"),
    "test_svr_errors": ("must return a matrix", "a kernel function that returns the wrong shape"),
    "test_bad_input": ("DID NOT RAISE", "sparse input to a model fitted on dense data"),
    "test_linearsvc_parameters": ("DID NOT RAISE", "`dual`"),
    "test_linear_svm_convergence_warnings": ("DID NOT WARN", "`max_iter`, `n_iter_`"),
    "test_svc_invalid_break_ties_param": ("break_ties must be False", "`break_ties` | has no effect"),
    "test_svc_ovr_tie_breaking": ("assert not", "classes tied on votes"),
    "test_probability_raises_futurewarning": ("DID NOT WARN", "deprecated in 1.9"),
    "test_svc_nusvc_probA_probB_deprecated": ("DID NOT WARN", "deprecated in 1.9"),
}
UNEXPLAINED = "unexplained"


class OutcomeRecorder:
    """A pytest plugin that records the passed tests, and the message of each failure."""

    def __init__(self):
        self.passed = []
        self.failed = {}

    def pytest_runtest_logreport(self, report):
        name = report.nodeid.partition("::")[2]
        if report.failed:
            self.failed[name] = report.longrepr.reprcrash.message
        elif report.passed and report.when == "call":
            self.passed.append(name)


def run_suite(filters):
    for name in SUBSTITUTED_NAMES:
        setattr(sklearn.svm, name, getattr(svm, name))
    sklearn.svm._bounds.l1_min_c = svm.l1_min_c
    recorder = OutcomeRecorder()
    arguments = ["--pyargs", "sklearn.svm.tests", "-c", os.devnull, "-p", "no:cacheprovider", "--tb=line"]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exit_code = pytest.main([*arguments, "-k", " or ".join(filters)], plugins=[recorder])
    if exit_code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        sys.exit(output.getvalue())
    return recorder


def classify_failure(function_name, message, manual):
    if function_name in LISTED_DIFFERENCES:
        symptom, manual_text = LISTED_DIFFERENCES[function_name]
        if symptom in message and manual_text in manual:
            return f"listed difference: {manual_text.partition(' |')[0]}"
    if "has no attribute '_" in message:
        return "private attribute"
    # pytest reports this only if the exception or warning has the expected class.
    return "wording of a message" if "Regex pattern did not match" in message else UNEXPLAINED


def main(filters=()):
    recorder = run_suite(filters)
    manual = (ROOT / "docs" / "from-scikit-learn.md").read_text(encoding="utf-8")
    counts = collections.Counter()
    for name, message in recorder.failed.items():
        function_name = name.partition("[")[0]
        counts[classify_failure(function_name, message, manual), function_name] += 1
    print_heading("Failures of scikit-learn's tests", "cause", "test", "cases")
    for (cause, function_name), count in sorted(counts.items()):
        print_row(cause, f"`{function_name}`", count)
    unexplained_count = sum(count for (cause, _), count in counts.items() if cause == UNEXPLAINED)
    total = len(recorder.passed) + len(recorder.failed)
    print(f"\nPassed: {len(recorder.passed)} of {total}; unexplained failures: {unexplained_count}")


if __name__ == "__main__":
    main(sys.argv[1:])
