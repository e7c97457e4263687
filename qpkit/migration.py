"""The module paths under which pickles of format version 1 name classes that have since moved."""

import functools
import importlib
import sys
import types

# old module: (current module, {old class name: current class name})
_MOVED_CLASSES = {
    "qpkit.constraints": (
        "qpkit.transforms.stacked_constraints",
        {"Constraint": "Constraint", "Constraints": "StackedConstraints"},
    ),
    "qpkit.curvature": ("qpkit.linalg.semidefinite", {"Root": "SemidefiniteFactor"}),
    "qpkit.tolerance": ("qpkit.optimality.tolerance", {"Tolerance": "Tolerance"}),
}


def _import_moved_class(old_module: str, old_name: str) -> type:
    module, names = _MOVED_CLASSES[old_module]
    if old_name not in names:
        raise AttributeError(f"module {old_module!r} has no attribute {old_name!r}")
    return getattr(importlib.import_module(module), names[old_name])


def register_format_1_modules() -> None:
    """Let `pickle` find each moved class under its old module and name. Nothing is imported until it does."""
    for name in _MOVED_CLASSES:
        sys.modules[name] = module = types.ModuleType(name)
        vars(module)["__getattr__"] = functools.partial(_import_moved_class, name)
