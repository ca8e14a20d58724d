"""What an `on_postprocess_trajectory` does with its batch, as far as its code shows.

One that only reads the env's columns gets whole episodes, which cannot be changed. Any other gets RLlib's pieces.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from covey.compat.ray.rllib.policy.sample_batch import Columns

BATCH = "postprocessed_batch"
OF_THE_POLICY = (
    *(Columns.VF_PREDS, Columns.VALUES_BOOTSTRAPPED, Columns.ADVANTAGES, Columns.VALUE_TARGETS),
    *(Columns.ACTION_DIST_INPUTS, Columns.ACTION_LOGP, Columns.ACTION_PROB),
)
_IN_PLACE = "fill", "update", "copyto", "put", "putmask", "place"


def only_reads(hook: Callable[..., Any]) -> bool:
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(hook))).body
    except (OSError, TypeError, SyntaxError, ValueError):
        return False
    if not isinstance(definition, ast.FunctionDef):
        return False
    nodes = [node for statement in definition.body for node in ast.walk(statement)]
    if any(_column_name(node) in (*OF_THE_POLICY, BATCH, "policies") for node in nodes):
        return False
    # Whatever else gets the batch itself, a policy or all the arguments may do anything with them.
    looked_into: list[ast.AST] = [node.value for node in nodes if isinstance(node, ast.Subscript | ast.Attribute)]
    looked_into += [part for node in nodes if _calls(node, "len", "print") for part in ast.iter_child_nodes(node)]
    keywords = definition.args.kwarg and definition.args.kwarg.arg
    for node in nodes:
        if isinstance(node, ast.Name) and node.id == "policies":
            return False
        if isinstance(node, ast.Name) and node.id in (BATCH, keywords) and node not in looked_into:
            return False
    return not _changes_any(nodes, _aliases(nodes))


def _column_name(node: ast.AST) -> Any:
    if isinstance(node, ast.Attribute):
        return vars(Columns).get(node.attr)
    return node.value if isinstance(node, ast.Constant) else None


def _calls(node: ast.AST, *names: str) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in names


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _root(node: ast.AST) -> str:
    """The name that a chain such as `a["b"].values()[0]` begins with."""
    while isinstance(node, ast.Subscript | ast.Attribute | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _aliases(nodes: list[ast.AST]) -> set[str]:
    """The names that may stand for a batch, or for one of its columns."""
    found = {BATCH, "original_batches"}
    bindings = [(target, node.value) for node in nodes if isinstance(node, ast.Assign) for target in node.targets]
    bindings += [(node.target, node.iter) for node in nodes if isinstance(node, ast.For)]
    for _ in bindings:  # each pass follows one more link
        for target, value in bindings:
            if _root(value) in found and isinstance(target, ast.Name | ast.Tuple):
                found |= _names(target)
    return found


def _changes_any(nodes: list[ast.AST], aliases: set[str]) -> bool:
    for node in nodes:
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load) and _root(node) in aliases:
            return True
        if isinstance(node, ast.AugAssign) and _root(node.target) in aliases:
            return True
        if isinstance(node, ast.keyword) and node.arg == "out" and _root(node.value) in aliases:
            return True
        if _calls(node, *_IN_PLACE) and _names(node) & aliases:
            return True
    return False


def stored_columns(definition: ast.FunctionDef) -> set[Any]:
    """The columns of its batch that it assigns to by name."""
    found = set()
    for node in ast.walk(definition):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            while isinstance(node.value, ast.Subscript):
                node = node.value
            if ast.unparse(node.value) == BATCH:
                found.add(_column_name(node.slice))
    return found
