"""Which of a call's arguments a function's parameter gets."""

import ast


def argument_for(parameter: ast.arg, function: ast.FunctionDef, call: ast.Call, is_method: bool) -> ast.expr | None:
    """Or else its default. `**kwargs` gets a new dict of the keywords that are left over."""
    signature = function.args
    positional = [*signature.posonlyargs, *signature.args]
    if parameter is signature.kwarg:
        named = {one.arg for one in (*positional, *signature.kwonlyargs)}
        others = [keyword for keyword in call.keywords if keyword.arg not in named]
        keys: list[ast.expr | None] = [ast.Constant(keyword.arg) if keyword.arg else None for keyword in others]
        return ast.copy_location(ast.Dict(keys, [keyword.value for keyword in others]), call)
    for keyword in call.keywords:
        if keyword.arg == parameter.arg:
            return keyword.value
    for place, argument in zip(positional[is_method:], call.args, strict=False):
        if isinstance(argument, ast.Starred):
            return argument
        if place is parameter:
            return argument
    for keyword in call.keywords:
        if keyword.arg is None and not _default(parameter, signature):
            return ast.copy_location(ast.Subscript(keyword.value, ast.Constant(parameter.arg), ast.Load()), call)
    return _default(parameter, signature)


def _default(parameter: ast.arg, signature: ast.arguments) -> ast.expr | None:
    positional = [*signature.posonlyargs, *signature.args]
    defaults: dict[ast.arg, ast.expr | None] = dict(zip(positional[::-1], signature.defaults[::-1], strict=False))
    defaults.update(zip(signature.kwonlyargs, signature.kw_defaults, strict=True))
    return defaults.get(parameter)
