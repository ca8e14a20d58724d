"""A check of local variables that are read before they are set, which Numba takes to be 0."""

import dis
from typing import Any

from numba.core import analysis, cgutils, compiler_machinery, ir, ir_utils, types
from numba.extending import intrinsic


def _new_check(name: str) -> Any:
    """A function for compiled code, which raises unless it is given True."""
    message = f"cannot access local variable {name!r} where it is not associated with a value"

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with cgutils.if_unlikely(builder, builder.not_(arguments[0])):
            context.call_conv.return_user_exc(builder, UnboundLocalError, (message,))
        return context.get_dummy_value()

    def require_bound(typing_context: Any, is_bound: Any) -> Any:
        return types.none(types.boolean), generate

    return intrinsic(require_bound)


def _maybe_unbound(function: Any) -> list[str]:
    """The variables that some path from the function's start reads before it sets them."""
    blocks = function.blocks
    uses = analysis.compute_use_defs(blocks)
    live = {label: set(names) for label, names in uses.usemap.items()}
    has_grown = True
    while has_grown:  # Numba's own map of live variables leaves out those that are not set yet
        has_grown = False
        for label, block in blocks.items():
            for successor in block.terminator.get_targets():
                needed = live[successor] - uses.defmap[label] - live[label]
                live[label] |= needed
                has_grown = has_grown or bool(needed)
    # From Python 3.12 on, a comprehension puts aside any variable that has the name of its own, bound or not.
    instructions = dis.get_instructions(function.func_id.code)
    put_aside = {one.argval for one in instructions if one.opname == "LOAD_FAST_AND_CLEAR"}
    return sorted(name for name in live[min(blocks)] if name[0] != "$" and name.partition(".")[0] not in put_aside)


def _reads(statement: Any, name: str) -> bool:
    if not isinstance(statement, ir.Assign):
        variables = statement.list_vars()
    elif isinstance(statement.value, ir.Expr):
        variables = statement.value.list_vars()
    else:
        variables = [statement.value]
    return any(isinstance(variable, ir.Var) and variable.name == name for variable in variables)


def _guard(blocks: dict[int, Any], name: str) -> None:
    """Keep a flag beside the variable, and check it before each read."""
    entry = blocks[min(blocks)]
    scope = entry.scope
    flag = scope.redefine("is_bound", entry.loc)
    check = _new_check(name.partition(".")[0])
    for block in blocks.values():
        body = []
        for statement in block.body:
            place = statement.loc
            if _reads(statement, name):
                function, result = scope.make_temp(place), scope.make_temp(place)
                body.append(ir.Assign(ir.Global("require_bound", check, place), function, place))
                body.append(ir.Assign(ir.Expr.call(function, [flag], (), place), result, place))
            body.append(statement)
            if isinstance(statement, ir.Assign) and statement.target.name == name:
                body.append(ir.Assign(ir.Const(True, place, use_literal_type=False), flag, place))
        block.body = body
    entry.prepend(ir.Assign(ir.Const(False, entry.loc, use_literal_type=False), flag, entry.loc))


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class GuardUnbound(compiler_machinery.FunctionPass):  # type: ignore[misc]
    _name = "covey_guard_unbound"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        names = _maybe_unbound(function)
        for name in names:
            _guard(function.blocks, name)
        state.typingctx.refresh()  # so that it knows the new checks
        function._definitions = ir_utils.build_definitions(function.blocks)
        return bool(names)
