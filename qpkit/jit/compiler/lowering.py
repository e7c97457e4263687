"""Lowering of Numba's IR to less LLVM IR, which takes less time to build, print, parse and optimise.

Numba keeps most variables in stack slots, which it copies and clears whole, even for a tuple of many arrays.
LLVM removes all of that again, so the shortcuts here save time without changing the meaning of any code.
"""

import collections
import operator
from typing import Any

from numba import types
from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks, compute_use_defs, must_use_alloca
from numba.core.lowering import Lower
from numba.np.arrayobj import load_item, store_item

from qpkit.jit.compiler.indexing import ArrayAccess, is_basic_access, is_element_index


class CompactLower(Lower):
    """Keeps variables in LLVM values where it can, and reads the fields of arrays from those values."""

    def _find_singly_assigned_variable(self) -> None:
        """Find the variables that need neither a stack slot nor a reference of their own."""
        super()._find_singly_assigned_variable()
        self._values: dict[str, Any] = {}
        self._value_names: set[str] = set()
        if self.generator_info or self._disable_sroa_like_opt:
            return
        blocks = self.func_ir.blocks
        assignments = collections.defaultdict(list)
        for label, block in blocks.items():
            for assignment in block.find_insts(ir.Assign):
                assignments[assignment.target.name].append((label, assignment.value))
        excluded = set(must_use_alloca(blocks))
        dominators = compute_cfg_from_blocks(blocks).dominators()
        for label, names in compute_use_defs(blocks).usemap.items():
            for name in names & assignments.keys():
                # Blocks are lowered in the order of their labels.
                defining_label = assignments[name][0][0]
                if defining_label >= label or defining_label not in dominators.get(label, ()):
                    excluded.add(name)
        for name, [(_, value), *others] in assignments.items():
            if not others and name not in excluded and not self._owns_reference(name, value):
                self._value_names.add(name)

    def _owns_reference(self, name: str, value: Any) -> bool:
        """An argument needs no reference, because the caller holds one until the function returns."""
        variable_type = self.typeof(name)
        if not self.context.enable_nrt:
            return False
        if isinstance(value, ir.Arg) and self.typeof(f"arg.{value.name}") == variable_type:
            return False
        return self.context.data_model_manager[variable_type].contains_nrt_meminfo()

    def lower_inst(self, instruction: Any) -> None:
        if isinstance(instruction, ir.Del) and instruction.value in self._value_names:
            return
        if isinstance(instruction, ir.Assign) and (name := instruction.target.name) in self._value_names:
            value, value_type = instruction.value, self.typeof(name)
            if isinstance(value, ir.Arg) and self.typeof(f"arg.{value.name}") == value_type:
                self._values[name] = self.fnargs[value.index]
            else:
                self._values[name] = self.lower_assign(value_type, instruction)
        else:
            super().lower_inst(instruction)

    def _alloca_var(self, name: str, variable_type: Any) -> None:
        if name not in self._value_names:
            super()._alloca_var(name, variable_type)

    def loadvar(self, name: str) -> Any:
        return self._values[name] if name in self._value_names else super().loadvar(name)

    def _index_array(self, array: Any, index: Any, index_type: Any) -> Any:
        operands = (
            self.typeof(array.name),
            self.loadvar(array.name),
            index_type,
            self._cast_var(index, index_type),
        )
        return ArrayAccess(self.context, self.builder, *operands)

    def lower_getitem(self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        array_type, item_type = self.typeof(array.name), signature.return_type
        if not is_basic_access(array_type, signature.args[1]):
            return super().lower_getitem(result_type, expression, array, index, signature)
        access = self._index_array(array, index, signature.args[1])
        if isinstance(item_type, types.Array):
            item = access.emit_view(item_type)
            self.incref(item_type, item)
        else:
            item = load_item(self.context, self.builder, array_type, access.pointer)
        return self.context.cast(self.builder, item, item_type, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        array_type, (_, index_type, value_type) = self.typeof(array.name), signature.args
        if is_basic_access(array_type, index_type) and is_element_index(array_type, index_type):
            element = self._cast_var(value, value_type)
            element = self.context.cast(self.builder, element, value_type, array_type.dtype)
            pointer = self._index_array(array, index, index_type).pointer
            store_item(self.context, self.builder, array_type, element, pointer)
        else:
            super().lower_setitem(array, index, value, signature)

    def lower_binop(self, result_type: Any, expression: Any, function: Any) -> Any:
        """Use the inferred signature. Numba infers up to four more, in search of a constant exponent."""
        signature = self.fndesc.calltypes[expression]
        is_scalar = all(isinstance(operand, types.Integer | types.Float) for operand in signature.args)
        if function in (operator.pow, operator.ipow) or not is_scalar:
            return super().lower_binop(result_type, expression, function)
        try:
            emit = self.context.get_function(function, signature, _firstcall=False)
        except NotImplementedError:  # an overload, which only inference finds
            return super().lower_binop(result_type, expression, function)
        operands = list(map(self._cast_var, (expression.lhs, expression.rhs), signature.args, strict=True))
        result = emit(self.builder, operands)
        return self.context.cast(self.builder, result, signature.return_type, result_type)
