"""Numba's private API is used only in qpkit.jit, and the installed Numba still has all that is used.

This file imports nothing from qpkit.jit, so that it runs even when an upgrade breaks those imports.
"""

import ast
import pkgutil

import numba
import pytest

from tests.support.paths import ROOT

JIT_DIRECTORY = ROOT / "qpkit" / "jit"


def list_numba_imports(path):
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for name in names if name.partition(".")[0] in ("numba", "llvmlite")]


IMPORTED_NAMES = {name for path in JIT_DIRECTORY.rglob("*.py") for name in list_numba_imports(path)}
# Most of these are overridden, so a rename in Numba would disable the override without any error.
MEMBER_NAMES = {
    "numba.core.caching.NullCache.load_overload",
    "numba.core.caching.NullCache.save_overload",
    "numba.core.codegen.JITCodeLibrary._optimize_final_module",
    "numba.core.codegen.JITCodeLibrary.enable_object_caching",
    "numba.core.codegen.JITCodeLibrary.has_dynamic_globals",
    "numba.core.codegen.JITCodeLibrary._finalize_specific",
    "numba.core.codegen.JITCodeLibrary._optimize_functions",
    "numba.core.codegen.JITCPUCodegen._customize_tm_options",
    "numba.core.compiler.Compiler.define_pipelines",
    "numba.core.lowering.Lower._alloca_var",
    "numba.core.lowering.Lower._cast_var",
    "numba.core.lowering.Lower._find_singly_assigned_variable",
    "numba.core.lowering.Lower.loadvar",
    "numba.core.lowering.Lower.lower_binop",
    "numba.core.lowering.Lower.lower_getitem",
    "numba.core.lowering.Lower.lower_inst",
    "numba.core.lowering.Lower.lower_setitem",
    "numba.core.typed_passes.NativeLowering.lowering_class",
    "numba.core.compiler.Compiler.compile_extra",
    "numba.core.compiler.CompileResult._rebuild",
    "numba.core.compiler.CompileResult._reduce",
    "numba.core.cpu.CPUContext.get_python_api",
    "numba.core.cpu.CPUContext.subtarget",
    "numba.core.cpu.CPUTargetOptions._nrt",
    "numba.core.cpu.CPUTargetOptions.no_cfunc_wrapper",
    "numba.core.cpu.CPUTargetOptions.no_cpython_wrapper",
    "numba.core.dispatcher.Dispatcher._compile_for_args",
    "numba.core.pythonapi.EnvironmentManager.add_const",
    "numba.core.pythonapi.EnvironmentManager.read_const",
    "numba.core.pythonapi.PythonAPI.from_native_return",
    "numba.core.pythonapi.PythonAPI.from_native_value",
    "numba.core.pythonapi.PythonAPI.serialize_object",
    "numba.core.pythonapi.PythonAPI.unserialize",
    "numba.core.serialize.dumps",
    "numba.core.sigutils.normalize_signature",
}


def describe_missing_name(name):
    return f"Numba {numba.__version__} has no {name}, which qpkit.jit uses"


@pytest.mark.parametrize("name", sorted(IMPORTED_NAMES | MEMBER_NAMES))
def test_name_exists(name):
    try:
        pkgutil.resolve_name(name)
    except ImportError, AttributeError:
        pytest.fail(describe_missing_name(name))


def test_instance_attributes_exist():
    dispatcher = numba.njit(lambda: 0)
    library = dispatcher.targetctx.codegen().create_library("sample")
    for instance, attributes in [
        (dispatcher, ("_cache", "targetoptions", "locals", "overloads")),
        (library, ("_final_module", "_shared_module")),
    ]:
        for attribute in attributes:
            assert hasattr(instance, attribute), describe_missing_name(
                f"{type(instance).__name__}.{attribute}"
            )


def test_other_modules_import_only_the_public_types_of_numba():
    paths = [path for package in ("qpkit", "svm") for path in (ROOT / package).rglob("*.py")]
    private_imports = [
        (str(path.relative_to(ROOT)), name)
        for path in paths
        if not path.is_relative_to(JIT_DIRECTORY)
        for name in list_numba_imports(path)
        if name != "numba.types"
    ]
    assert paths and private_imports == []
