"""LIBSVM data files and model files, compared with LIBSVM."""

import bz2
import gzip
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError

import svm
from svm.io import FormatError, read_data, read_model, write_model
from tests.support import libsvm_peer as libsvm
from tests.support.data import DATA, needs_data
from tests.support.mutations import TEXT_ENCODERS, fuzz_reader

DATA_TEXT = "+1 1:0.5 3:-2\n-1\n2.000000  2:1e-3 # café\n"

# Three one-dimensional classes, at 1, 2 and 4, with unsorted labels.
MULTICLASS_MODEL = """\
svm_type c_svc
kernel_type polynomial
degree 1
gamma 1
coef0 0
nr_class 3
total_sv 3
rho 3 -3 -1.6666666666666667
label 20 10 40
probA -1 -2 -3
probB 0.1 0.2 0.3
nr_sv 1 1 1
SV
2 0.5 1:2
-2 0.2222222222222222 1:1
-0.5 -0.2222222222222222 1:4
"""
ONE_CLASS_MODEL = (
    "svm_type one_class\nkernel_type rbf\ngamma 2\nnr_class 2\ntotal_sv 2\nrho 0.5\nSV\n1 1:1 3:2\n0.5\n"
)
PRECOMPUTED_MODEL = (
    "svm_type nu_svr\nkernel_type precomputed\nnr_class 2\ntotal_sv 2\nrho 1\nSV\n1 0:3\n-1 0:1\n"
)


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, name="input"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_text


@pytest.mark.parametrize(
    "encode",
    [
        *TEXT_ENCODERS.values(),
        lambda text: gzip.compress(text.encode()),
        lambda text: bz2.compress(text.encode()),
    ],
)
def test_encoding_and_compression_do_not_change_the_result(write_file, encode):
    X, y = read_data(write_file(encode(DATA_TEXT)))
    assert (X.toarray().tolist(), y.tolist()) == ([[0.5, 0, -2], [0, 0, 0], [0, 0.001, 0]], [1, -1, 2])
    if encode is TEXT_ENCODERS["no final newline"]:  # such a model may be truncated
        return
    assert read_model(write_file(encode(MULTICLASS_MODEL))).predict(
        [[1.4], [1.6], [2.9], [3.1]]
    ).tolist() == [10, 20, 20, 40]


def test_n_features_and_zero_based_set_the_columns(write_file):
    assert read_data(write_file(DATA_TEXT), 5)[0].shape == (3, 5)
    assert read_data(write_file("1 0:4 2:1"), zero_based=True)[0].toarray().tolist() == [[4, 0, 1]]
    with pytest.raises(ValueError, match="n_features is 2, but the file has 3"):
        read_data(write_file(DATA_TEXT), 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cat 1:1", "numeric label at the start of the row, found 'cat'"),
        ("1:1 2:1", "numeric label"),
        ("1,0.5,0.2", "numeric label"),
        ("nan 1:1", "numeric label"),
        ("1 0.5 0.2", "expected index:value"),
        ("1 1:0,5", "found '1:0,5'"),
        ("1 1:inf", "finite value"),
        ("1 -1:2", "expected index:value"),
        ("1 0:2", "zero_based=True"),
        ("1 3:1 2:1", "2 follows 3"),
        ("1 3:1 3:1", "3 follows 3"),
        ("1 99999999999:1", "too large"),
    ],
)
def test_malformed_data_is_reported_with_its_line(write_file, line, cause):
    with pytest.raises(FormatError, match=f"line 8: .*{cause}"):
        read_data(write_file(f"{DATA_TEXT}\n{DATA_TEXT}{line}\n{DATA_TEXT}also bad\n"))


@needs_data
def test_public_data_files_match_the_libsvm_reader():
    for path in (DATA / "svm" / "libsvm-text").iterdir():
        X, y = read_data(path)
        labels, rows = libsvm.import_svmutil().svm_read_problem(str(path), return_scipy=True)
        assert y.tolist() == labels.tolist() and not (sp.csr_array(rows) != X).nnz


MODEL_CASES = [
    ("-s 0 -c 3", "SVC", "signed"),
    ("-s 0 -b 1", "SVC", "binary"),
    ("-s 0 -b 1", "SVC", "multiclass"),
    ("-s 1 -n 0.6", "NuSVC", "multiclass"),
    ("-s 2 -n 0.3", "OneClassSVM", "binary"),
    ("-s 3 -b 1", "SVR", "regression"),
    ("-s 4", "NuSVR", "regression"),
]
KERNELS = ["linear", "poly", "rbf", "sigmoid", "precomputed"]


def prepare_datasets(write_file, task, kernel):
    """Return the training data, its targets, the test data, and the paths of both data sets."""
    (X, y), (Z, z) = libsvm.generate_dataset(task), libsvm.generate_dataset(task, seed=1)
    if kernel != "precomputed":
        return (
            X,
            y,
            Z,
            write_file(libsvm.format_data_file(X, y), "train"),
            write_file(libsvm.format_data_file(Z, z), "test"),
        )
    K, K_test = (X @ X.T + 1) ** 2 / 10, (Z @ X.T + 1) ** 2 / 10
    serials = range(1, len(y) + 1)
    train_path = write_file(libsvm.format_kernel_file(K, y, serials), "train")
    test_path = write_file(libsvm.format_kernel_file(K_test, z, serials), "test")
    return K, y, K_test, train_path, test_path


def assert_matches_libsvm(estimator, Z, test_path, path):
    labels, values = libsvm.predict_file(test_path, path)
    if not hasattr(estimator, "decision_function"):
        np.testing.assert_allclose(estimator.predict(Z), labels, atol=1e-9)
        return
    is_untied = np.ones(len(Z), dtype=bool)
    if len(getattr(estimator, "classes_", ())) > 2:  # the libraries break ties differently
        votes = np.sort(estimator.decision_function(Z).round())
        is_untied = votes[:, -1] > votes[:, -2]
        estimator.decision_function_shape = "ovo"
    assert is_untied.mean() > 0.5 and (estimator.predict(Z) == labels)[is_untied].all()
    actual = estimator.decision_function(Z).reshape(len(Z), -1)
    np.testing.assert_allclose(np.sort(np.abs(actual)), np.sort(np.abs(values)), rtol=1e-9, atol=1e-9)
    if getattr(estimator, "probability", False):
        _, probabilities = libsvm.predict_file(test_path, path, probability=True)
        probabilities = probabilities[
            :, np.argsort(libsvm.import_svmutil().svm_load_model(str(path)).get_labels())
        ]
        np.testing.assert_allclose(estimator.predict_proba(Z), probabilities, atol=5e-3)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("options", "name", "task"), MODEL_CASES)
def test_models_written_by_libsvm_predict_the_same(write_file, options, name, task, kernel):
    X, _, Z, train_path, test_path = prepare_datasets(write_file, task, kernel)
    libsvm.train_model(
        f"{options} -t {KERNELS.index(kernel)} -g 0.2 -d 2 -r 0.5", train_path, path := write_file("")
    )
    estimator = pickle.loads(pickle.dumps(read_model(path, X.shape[1])))
    assert type(estimator).__name__ == name
    assert_matches_libsvm(estimator, Z, test_path, path)


@pytest.mark.filterwarnings("ignore:The kernel is not positive")
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("options", "name", "task"), MODEL_CASES)
def test_written_models_predict_the_same_in_libsvm(write_file, options, name, task, kernel):
    X, y, Z, _, test_path = prepare_datasets(write_file, task, kernel)
    estimator = getattr(svm, name)(kernel=kernel, degree=2, coef0=0.5)
    if "-b 1" in options and name == "SVC":
        estimator.set_params(probability=True, random_state=0)
    if name == "NuSVC":
        estimator.set_params(nu=0.8)  # with a smaller nu, some pairs have no margin
    estimator.fit(sp.csr_array(X) if task == "multiclass" and kernel != "precomputed" else X, y)
    write_model(estimator, path := write_file(""))
    np.testing.assert_allclose(read_model(path, X.shape[1]).predict(Z), estimator.predict(Z), atol=1e-9)
    assert_matches_libsvm(estimator, Z, test_path, path)


def test_models_without_support_vectors_or_intercept_round_trip(write_file):
    X = [[1000.0, 1], [1000.0, 2], [1000.0, 3]]
    path = write_file("")
    write_model(svm.SVR(epsilon=1).fit(X, [5, 5.2, 5.1]), path)
    assert read_model(path, 2).predict([[0, 0]]) == pytest.approx([5.1])
    write_model(fitted := svm.SVR(kernel="linear", fit_intercept=False).fit(X, [5, 6, 7]), path)
    assert read_model(path).predict(X) == pytest.approx(fitted.predict(X))


@pytest.mark.parametrize(
    ("build_estimator", "y", "reason"),
    [
        (lambda: svm.SVC(), ["a", "b"], "not 'a'"),
        (lambda: svm.SVC(), [0, 2**31], "32-bit integers"),
        (lambda: svm.SVC(kernel="laplacian"), [0, 1], "Laplacian"),
        (lambda: svm.SVR(kernel=svm.kernels.RBF() + svm.kernels.Linear()), [0, 1], "Sum"),
        (lambda: svm.SVC(kernel=lambda X, Z: np.inner(X, Z)), [0, 1], "function"),
        (lambda: svm.KernelLogistic(), [0, 1], "not svm.KernelLogistic"),
    ],
)
def test_unsupported_models_are_rejected(write_file, build_estimator, y, reason):
    with pytest.raises(ValueError, match=f"cannot represent this model: .*{reason}"):
        write_model(build_estimator().fit([[0.0], [1.0]], y), path := write_file("old"))
    with pytest.raises(NotFittedError):
        write_model(svm.SVC(), path)
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("text", "old", "new", "line", "cause"),
    [
        (MULTICLASS_MODEL, MULTICLASS_MODEL, DATA_TEXT, 1, "expected a header line"),
        (MULTICLASS_MODEL, MULTICLASS_MODEL, "", 1, "ends before the line SV"),
        (MULTICLASS_MODEL, "c_svc", "svc", 1, "must be one of c_svc"),
        (MULTICLASS_MODEL, "degree 1", "degree 1.5", 3, "integers"),
        (MULTICLASS_MODEL, "gamma 1", "gamma -1", 4, "must not be negative"),
        (MULTICLASS_MODEL, "coef0 0", "gamma 1", 5, "given twice"),
        (MULTICLASS_MODEL, "coef0 0", "", 13, "no line coef0"),
        (MULTICLASS_MODEL, "nr_class 3", "nr_class 1", 6, "at least 2"),
        (MULTICLASS_MODEL, "-0.5 -0.2222222222222222 1:4\n", "", 7, "is 3, but 2 support vectors follow"),
        (MULTICLASS_MODEL, "rho 3", "rho", 8, "requires 3 values, not 2"),
        (MULTICLASS_MODEL, "rho 3", "rho nan", 8, "finite number"),
        (MULTICLASS_MODEL, "20 10", "20 20", 9, "a class twice"),
        (MULTICLASS_MODEL, "probB 0.1 0.2 0.3", "", 13, "no line probB"),
        (MULTICLASS_MODEL, "nr_sv 1", "nr_sv 2", 12, "sums to 4"),
        (MULTICLASS_MODEL, "2 0.5 1:2", "2 1:2", 14, "found '1:2'"),
        (MULTICLASS_MODEL, " 1:1", " 1:", 15, "expected index:value"),
        (ONE_CLASS_MODEL, "SV", "label 1 2\nSV", 7, "is not allowed"),
        (PRECOMPUTED_MODEL, "0:1", "0:0", 8, "training row number"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed_model_is_reported_with_its_line(write_file, text, old, new, line, cause):
    with pytest.raises(FormatError, match=f"line {line}: .*{cause}"):
        read_model(write_file(text.replace(old, new)))


def test_mutated_files_are_read_or_raise_format_error(tmp_path):
    models = [text.encode() for text in (MULTICLASS_MODEL, ONE_CLASS_MODEL, PRECOMPUTED_MODEL)]
    for read, samples in ((read_model, models), (read_data, [DATA_TEXT.encode()])):
        outcomes = fuzz_reader(read, samples, FormatError, tmp_path / "file", rounds=700)
        assert outcomes["read"] > 20 and outcomes["FormatError"] > 300


def test_model_truncated_at_any_byte_is_rejected(write_file):
    for length in range(len(MULTICLASS_MODEL)):
        with pytest.raises(FormatError):
            read_model(write_file(MULTICLASS_MODEL[:length]))
