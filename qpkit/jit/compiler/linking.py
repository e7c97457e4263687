"""Link-time optimisation: an entry point is optimised once, together with all of its subroutines.

Numba optimises every function three times and generates its machine code, and repeats most of that inside
each caller, so a loop four calls deep is compiled five times. It also exports every function, which makes
LLVM pass every field of every array in a call. Linking first avoids both.
"""

import functools
from typing import Any

import llvmlite.binding as llvm
from numba import config
from numba.core.codegen import JITCodeLibrary
from numba.core.llvm_bindings import create_pass_builder

from qpkit.jit.target import TARGET

# LLVM inlines any function that has one caller, and several of its passes take quadratic time in the result.
# A subroutine with more basic blocks than this has a few loops, next to which a call costs little.
_MAX_INLINED_BLOCKS = 12


@functools.cache
def _create_target_machine(codegen: Any) -> Any:
    """Return a machine with the options of Numba's JIT, but for TARGET instead of the host's model."""
    options = {"opt": config.OPT}
    codegen._customize_tm_options(options)
    options |= {"cpu": TARGET.cpu_name, "features": TARGET.features}
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**options)


class _Library(JITCodeLibrary):
    _final_module: Any

    def _create_pass_builder(self) -> Any:
        machine = _create_target_machine(self._codegen)
        return create_pass_builder(machine, config.OPT, config.LOOP_VECTORIZE, config.SLP_VECTORIZE)

    def _optimize_functions(self, module: Any) -> None:
        """Shrink newly lowered code, which every caller will copy, with the cheapest passes."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_refprune_pass()
        passes.run(module, self._create_pass_builder())


class SubroutineLibrary(_Library):
    """Keeps its IR for callers to link, and passes the JIT only the globals that Numba looks up."""

    def _optimize_final_module(self) -> None:
        module = self._shared_module = self._final_module
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"
                is_forced_inline = any(b"alwaysinline" in group for group in function.attributes)
                if not is_forced_inline and len(list(function.blocks)) > _MAX_INLINED_BLOCKS:
                    function.add_function_attribute("noinline")
        environments = (str(value) for value in module.global_variables if "NumbaEnv" in value.name)
        self._final_module = llvm.parse_assembly("\n".join(environments))


class EntryLibrary(_Library):
    """Optimises the linked module, and generates its machine code for TARGET."""

    def _optimize_final_module(self) -> None:
        # Internal linkage lets LLVM change the calling convention of subroutines.
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr and function.name.startswith("_ZN"):
                function.linkage = "internal"
        builder = self._create_pass_builder()
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)

    def _finalize_specific(self) -> None:
        machine_code = _create_target_machine(self._codegen).emit_object(self._final_module)
        self._compiled_object = machine_code  # the JIT takes this instead of generating code for the host
        super()._finalize_specific()
        self._compiled_object = machine_code
