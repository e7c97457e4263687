"""Imports run one way, as docs/architecture.md draws them."""

import ast
import graphlib

import pytest

import qpkit
from qpkit.backends import BACKENDS
from tests.support.paths import ROOT

# From the bottom up. A module may import from its own layer and those below.
LAYERS = {
    "qpkit": [
        "errors jit runtime",
        "linalg",
        "validation hessians",
        "problem solution",
        "optimality",
        "transforms",
        "refinement",
        "backends",
        "driver",
        "solver duality relaxation stacked regression diagnosis io interop plot migration",
        "cli __main__",
        "packaging",
    ],
    "svm": [
        "errors docstrings kernels",
        "devices",
        "validation",
        "problems",
        "training",
        "calibration",
        "estimators",
        "io interop plot",
        "cli __main__",
    ],
}
# What svm may import beside the names in qpkit.__all__.
SHARED_WITH_SVM = [
    f"qpkit.{name}"
    for name in ("jit", "runtime", "linalg", "validation.arrays", "transforms.lifting", "io", "cli", "plot")
] + ["qpkit.hessians.stacked_views"]

FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for package in ("qpkit", "svm", "tests")
    for file in (ROOT / package).rglob("*.py")
}


def list_imports(module, walk=ast.walk):
    names = set()
    for node in walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import, which these tests do not follow"
            members = {f"{node.module}.{alias.name}" for alias in node.names}
            names |= {name if name in FILES or node.module == "qpkit" else node.module for name in members}
    return names


IMPORTS = [(module, name) for module in FILES for name in list_imports(module)]


def is_within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def find_imports(importer, *imported):
    return [
        (module, name)
        for module, name in IMPORTS
        if is_within(module, importer) and is_within(name, *imported)
    ]


def get_layer(module):
    package, part = module.split(".")[:2]
    return next(index for index, parts in enumerate(LAYERS[package]) if part in parts.split())


def test_there_are_no_cycles_at_import_time():
    graph = {module: list_imports(module, ast.iter_child_nodes) & FILES.keys() for module in FILES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


@pytest.mark.parametrize("package", LAYERS)
def test_imports_run_downwards(package):
    pairs = [pair for pair in find_imports(package, package) if package not in pair and pair[1] in FILES]
    assert pairs
    assert [(module, name) for module, name in pairs if get_layer(name) > get_layer(module)] == []


@pytest.mark.parametrize("backend", BACKENDS)
def test_backends_do_not_import_each_other(backend):
    others = [f"qpkit.backends.{name}" for name in BACKENDS if name != backend]
    assert find_imports(f"qpkit.backends.{backend}", *others) == []


def test_qpkit_does_not_import_svm_or_scikit_learn():
    assert find_imports("qpkit", "svm", "sklearn") == []


def test_svm_imports_only_what_qpkit_shares():
    public = {"qpkit", *(f"qpkit.{name}" for name in qpkit.__all__)}
    imported = {name for _, name in find_imports("svm", "qpkit")}
    assert imported
    assert [name for name in imported - public if not is_within(name, *SHARED_WITH_SVM)] == []


def test_svm_imports_no_other_optimiser():
    # Conversion only creates instances of scikit-learn's classes. Its tests check that it fits none.
    assert find_imports("svm", "sklearn.svm", "scipy.optimize") == [
        ("svm.interop.scikit_learn", "sklearn.svm")
    ]


def test_no_test_imports_the_benchmarks():
    assert [
        pair
        for pair in find_imports("tests", "tests.benchmarks")
        if not is_within(pair[0], "tests.benchmarks")
    ] == []
