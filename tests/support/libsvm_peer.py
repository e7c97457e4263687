"""Wrappers around LIBSVM as a reference implementation, and small data files for it."""

import numpy as np
import pytest


def import_svmutil():
    return pytest.importorskip("libsvm.svmutil", reason="needs the libsvm extra")


def generate_dataset(task, row_count=80, feature_count=4, seed=0):
    """Return overlapping classes with unsorted labels, or a noisy regression problem. X has zero entries."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, feature_count)).round(3) * (rng.random((row_count, feature_count)) < 0.8)
    if task == "regression":
        return X, (np.sin(X[:, 0]) + X[:, 1] / 2 + 0.1 * rng.normal(size=row_count)).round(3)
    labels = {"signed": [-1, 1], "binary": [7, 2], "multiclass": [3, -2, 10, 0, 5]}[task]
    class_indices = np.arange(row_count) % len(labels)
    X[:, :2] += np.column_stack([np.cos(2.5 * class_indices), np.sin(2.5 * class_indices)]).round(3)
    return X.round(3), np.array(labels)[class_indices]


def format_data_file(X, y):
    rows = (" ".join(f"{j + 1}:{value}" for j, value in enumerate(row) if value) for row in X.tolist())
    return "".join(f"{label} {row}\n" for label, row in zip(y.tolist(), rows))


def format_kernel_file(K, y, serials):
    rows = (" ".join(f"{j + 1}:{value}" for j, value in enumerate(row)) for row in K.tolist())
    return "".join(f"{label} 0:{serial} {row}\n" for label, serial, row in zip(y.tolist(), serials, rows))


def _read_problem(path):
    rows = [line.split() for line in path.read_text().splitlines()]
    features = [{int(j): float(value) for j, value in (pair.split(":") for pair in row[1:])} for row in rows]
    return [float(row[0]) for row in rows], features


def train_model(options, data_path, model_path):
    import_svmutil().svm_save_model(
        str(model_path), import_svmutil().svm_train(*_read_problem(data_path), f"{options} -q")
    )


def predict_file(data_path, model_path, probability=False):
    """Return LIBSVM's predictions, and its decision values or probabilities."""
    model = import_svmutil().svm_load_model(str(model_path))
    bindings = pytest.importorskip("libsvm.svm")
    # svmutil.svm_predict overruns its buffer on a multiclass nu-SVC, so call the C library directly.
    class_count = model.get_nr_class()
    _, rows = _read_problem(data_path)
    function = bindings.libsvm.svm_predict_probability if probability else bindings.libsvm.svm_predict_values
    values = np.zeros((len(rows), class_count if probability else class_count * (class_count - 1) // 2))
    nodes = [bindings.gen_svm_nodearray(row, isKernel=model.param.kernel_type == 4)[0] for row in rows]
    labels = [function(model, x, np.ctypeslib.as_ctypes(out)) for x, out in zip(nodes, values)]
    return np.array(labels), values
