"""Numba's compiler, with the checks put in."""

import operator
from typing import Any

import numpy as np
from numba.core import compiler, compiler_machinery, ir, lowering, typed_passes, types, untyped_passes

from covey.rl.env_checks import arithmetic, arrays, draws
from covey.rl.env_checks.line import Line, Operand
from covey.rl.env_checks.unbound import GuardUnbound


class _Lower(lowering.Lower):  # type: ignore[misc]
    def init(self) -> None:
        super().init()
        self._substitutes: dict[str, Any] = {}

    def lower(self) -> None:
        """Numba names the line only where the code says `raise`. Here a bad index or a division by zero does too."""
        convention = type(self.context.call_conv)
        outer = convention.set_static_user_exc

        def located(
            own: Any, builder: Any, exc: Any, exc_args: Any = None, loc: Any = None, func_name: Any = None
        ) -> None:
            if builder is self.builder and loc is None:
                loc, func_name = self.loc, self.func_ir.func_id.func_name
            outer(own, builder, exc, exc_args, loc, func_name)

        convention.set_static_user_exc = located  # Numba's own lock keeps other compilations out meanwhile
        try:
            super().lower()
        finally:
            convention.set_static_user_exc = outer

    def lower_inst(self, inst: Any) -> None:
        if not isinstance(inst, ir.SetAttr | ir.SetItem | ir.StaticSetItem):
            super().lower_inst(inst)
            return
        line = Line(self)
        target, value = line.operand(inst.target), line.operand(inst.value)
        if isinstance(target.kind, types.Record) and not isinstance(inst, ir.SetItem):
            name = inst.attr if isinstance(inst, ir.SetAttr) else inst.index
            if isinstance(target.kind.typeof(name), types.Array):
                arrays.assign_field(line, target, name, value)
                return
            arithmetic.check_stored(line, value, target.kind.typeof(name))
        elif not isinstance(inst, ir.SetAttr):
            index = inst.index if isinstance(inst, ir.SetItem) else inst.index_var
            arrays.check_index(line, target, line.operand(index))
            if target.is_array:
                arithmetic.check_stored(line, value, target.kind.dtype)
        super().lower_inst(inst)

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        line = Line(self)
        arrays.check_index(line, line.operand(value), line.operand(index))
        return super().lower_getitem(resty, expr, value, index, signature)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        line = Line(self)
        if expr.op in ("binop", "inplace_binop"):
            return self._lower_operator(line, resty, expr)
        if expr.op == "call":
            return self._lower_call(line, resty, expr)
        if expr.op == "unary" and expr.fn is operator.neg:
            arithmetic.check_negation(line, line.operand(expr.value))
        elif expr.op == "arrayexpr":
            _check_fused(line, expr.expr)
        return super().lower_expr(resty, expr)

    def _lower_operator(self, line: Line, resty: Any, expr: Any) -> Any:
        operation = expr.fn if expr.op == "binop" else expr.immutable_fn
        left, right = line.operand(expr.lhs), line.operand(expr.rhs)
        arithmetic.check_operator(line, operation, left, right)
        if expr.op == "inplace_binop" and left.is_array and right.is_array:
            arrays.check_broadcast(line, left, right)
            if right.kind.mutable and right.kind.ndim and expr.lhs.name != expr.rhs.name:
                return self._lower_with(resty, expr, arrays.without_overlap(line, left, right))
        result = super().lower_expr(resty, expr)
        if operation is operator.pow:
            arithmetic.check_float_power(line, left, right, Operand(resty, result))
        return result

    def _lower_with(self, resty: Any, expr: Any, right: Any) -> Any:
        """Lower an operator with another value for its right side, and release that value."""
        self._substitutes = {expr.rhs.name: right}
        result = super().lower_expr(resty, expr)
        self._substitutes = {}
        self.decref(self.typeof(expr.rhs.name), right)
        return result

    def loadvar(self, name: str) -> Any:
        if name in self._substitutes:
            return self._substitutes[name]
        return super().loadvar(name)

    def _lower_call(self, line: Line, resty: Any, expr: Any) -> Any:
        callee = self.typeof(expr.func.name)
        arguments = [line.operand(argument) for argument in expr.args]
        if expr.vararg is not None:
            arguments += line.items(line.operand(expr.vararg))
        function = callee.typing_key if isinstance(callee, types.Function) else None
        is_conversion = function in arithmetic.TO_INTEGER or isinstance(callee, types.NumberClass)
        is_power = function is pow and len(arguments) == 2
        if is_conversion and arguments and isinstance(resty, types.Integer):
            arithmetic.check_conversion(line, arguments[0], resty)
        elif is_power:
            arithmetic.check_operator(line, operator.pow, *arguments)
        elif function is np.power:
            arithmetic.check_exponent(line, *arguments[:2])
        elif function is abs:
            arithmetic.check_negation(line, arguments[0])
        elif isinstance(callee, types.BoundFunction) and isinstance(callee.this, types.NumPyRandomGeneratorType):
            keywords = {name: line.operand(argument) for name, argument in expr.kws}
            draws.check_draw(line, callee.typing_key[1], arguments, keywords)
        if isinstance(function, np.ufunc) and len(arguments) > function.nin:  # the last one takes the result
            for argument in arguments[: function.nin]:
                if argument.is_array:
                    arrays.check_broadcast(line, arguments[-1], argument)
        result = super().lower_expr(resty, expr)
        if is_power:
            arithmetic.check_float_power(line, arguments[0], arguments[1], Operand(resty, result))
        elif function is not None and getattr(function, "__module__", None) == "math":
            arithmetic.check_math(line, function.__name__, arguments, Operand(resty, result))
        return result


def _check_fused(line: Line, tree: Any) -> None:
    """Numba fuses operators on arrays into one loop, from a tree of (operator, operands)."""
    if not isinstance(tree, tuple):
        return
    operation, operands = tree
    for operand in operands:
        _check_fused(line, operand)
    if operation in (operator.pow, np.power) and all(isinstance(one, ir.Var | ir.Const) for one in operands):
        arithmetic.check_exponent(line, *map(line.operand, operands))


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "covey_lowering", _Lower


class CheckingCompiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes = []
        for step, purpose in manager.passes:
            if step is untyped_passes.ReconstructSSA:
                passes.append((GuardUnbound, "guard variables that may be unbound"))
            passes.append((_Lowering if step is typed_passes.NativeLowering else step, purpose))
        manager.passes = passes
        manager.finalize()
        return [manager]
