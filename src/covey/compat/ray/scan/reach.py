"""Which parts of a project a run cannot reach. It goes by names alone, so it errs towards reaching too much."""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from covey.compat.ray.ray_names import built_classes, table
from covey.compat.ray.ray_names.placeholder import Placeholder
from covey.compat.ray.scan.objects import ray_value
from covey.compat.ray.scan.origins import Definition, Origins
from covey.compat.ray.scan.sources import Project, Source


@dataclass
class Skipped:
    """The branches that a run does not take, and the values that are listed and that it does not use."""

    always: set[ast.AST] = field(default_factory=set)
    by_default: set[ast.AST] = field(default_factory=set)  # while the command-line arguments have their defaults
    perhaps: set[ast.AST] = field(default_factory=set)  # by a choice that is made at run time


def skipped_parts(origins: Origins) -> Skipped:
    """Call it once the findings are known, since that shows which items are picked from dicts."""
    skipped, uses = Skipped(), origins.uses
    for node in origins.nodes:
        match node:
            case ast.If() | ast.IfExp():
                _note_branches(origins, node, skipped)
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), value=ast.expr() as value):
                if not isinstance(origins.project.parents[node], ast.ClassDef):  # covey reads some of a class's
                    _note_listed(origins, value, uses[name], skipped)
            case ast.Call(ast.Attribute(attr="register_custom_model"), [ast.Constant(str(name)), model]):
                if _is_inert(origins, model) and name not in _custom_models(origins, name):
                    skipped.by_default.add(model)
            case ast.Call(
                ast.Name("register_trainable") | ast.Attribute(attr="register_trainable"),
                [ast.Constant(str(name)), trainable],
            ):
                if _is_inert(origins, trainable) and len(uses[name]) == 1:
                    skipped.perhaps.add(trainable)  # the name may be given at run time
    skipped.perhaps |= {item for item in origins.perhaps_picked - origins.picked if _is_inert(origins, item)}
    return skipped


def _note_branches(origins: Origins, node: ast.If | ast.IfExp, skipped: Skipped) -> None:
    body, orelse = ([part] if isinstance(part, ast.expr) else part for part in (node.body, node.orelse))
    if (outcome := origins.by_default(node.test)) is not None:
        has_arguments = any(isinstance(part, ast.Attribute) for part in ast.walk(node.test))
        (skipped.by_default if has_arguments else skipped.always).update(orelse if outcome else body)
    elif any(map(origins.is_required, ast.walk(node.test))):
        skipped.perhaps.update(body, orelse)


def _note_listed(origins: Origins, value: ast.expr, uses: list[ast.AST], skipped: Skipped) -> None:
    """`value` is that of a variable, and `uses` are the places that may read it."""
    if not uses and isinstance(value, ast.Name | ast.Attribute) and _is_inert(origins, value):
        skipped.always.add(value)
    items: list[tuple[object, ast.expr]] = []
    if isinstance(value, ast.Dict) and all(isinstance(key, ast.Constant) for key in value.keys):
        items = [(getattr(key, "value", None), item) for key, item in zip(value.keys, value.values, strict=True)]
    elif isinstance(value, ast.List | ast.Tuple):
        items = list(enumerate(value.elts))
    keys: list[ast.expr] = []
    for use in uses if items else ():
        parent = origins.project.parents[use]
        match parent, origins.project.parents.get(parent):
            case (ast.Subscript(holder, key), _) | (ast.Attribute(holder, "get"), ast.Call(args=[key, *_])) if (
                holder is use
            ):
                keys.append(key)
            case (ast.Compare(ops=[ast.In() | ast.NotIn()]), _) | (ast.Call(ast.Name("len" | "print")), _):
                pass
            case (ast.Attribute(attr="keys"), _) | (ast.keyword("choices"), _):
                pass
            case (ast.Call(ast.Name("list" | "sorted" | "tuple")), _) if isinstance(value, ast.Dict):
                pass
            case _:
                return  # it is passed on whole
    constants = [one for key in keys for one in origins.values(key) if isinstance(one, ast.Constant)]
    taken = [one.value for one in constants if one not in origins.perhaps_picked]
    if not all(map(origins.is_written_out, keys)) or len(taken) < len(constants):
        others = skipped.perhaps
    elif any(map(origins.command_line.is_default, constants)):
        others = skipped.by_default
    else:
        others = skipped.always
    others.update(item for key, item in items if key not in taken and _is_inert(origins, item))


def _is_inert(origins: Origins, value: ast.AST) -> bool:
    """Whether it can be evaluated, whatever covey lacks. A placeholder can, and a member that a class lacks cannot."""
    match value:
        case ast.Constant() | ast.Lambda() | ast.Name():
            return True
        case ast.Attribute():
            dotted = origins.imported_name(value)
            if not dotted:
                return all(isinstance(one, Definition) for one in origins.of(value))
            _, found, rest = ray_value(dotted)
            return isinstance(found, Placeholder) or not rest
        case ast.List(items) | ast.Tuple(items) | ast.Dict(values=items):
            return all(_is_inert(origins, item) for item in items)
    return False


def _custom_models(origins: Origins, unknown: str) -> Iterator[str]:
    """The names that any config gives as its custom_model. `unknown` stands for one that is not written out."""
    values = [value for _, value in origins.stores.get("custom_model", ())]
    for node in list(origins.project.parents):
        if isinstance(node, ast.Dict):
            values += [item for key, item in zip(node.keys, node.values, strict=True) if _names_model(key)]
        elif isinstance(node, ast.keyword) and node.arg == "custom_model":
            values.append(node.value)
    for value in values:
        for origin in origins.values(value):
            yield str(origin.value) if isinstance(origin, ast.Constant) else unknown


def _names_model(key: ast.expr | None) -> bool:
    return isinstance(key, ast.Constant) and key.value == "custom_model"


def unreached(origins: Origins, skipped: set[ast.AST], called: Collection[ast.AST] = ()) -> set[ast.AST]:
    """`skipped`, and top-level statements. In a folder, any function may be what a user calls. So may `called`."""
    project = origins.project
    waiting: dict[str, list[ast.AST]] = {}
    reached: list[ast.AST] = []
    idle = set(skipped)
    for source in project.sources.values():
        for statement in source.tree.body:
            if _never_runs(statement, source):
                idle.add(statement)
            elif (
                isinstance(statement, Definition)
                and statement not in called
                and not _may_be_called_unnamed(statement, project)
            ):
                waiting.setdefault(statement.name, []).append(statement)
            elif built := _built_class(origins, statement):
                name, call = built
                waiting.setdefault(name, []).append(call.func)
                for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
                    (waiting[name] if _is_inert(origins, argument) else reached).append(argument)
            else:
                reached.append(statement)
    renamed: dict[str, set[str]] = {}
    for alias in project.parents:
        if isinstance(alias, ast.alias) and alias.asname:
            renamed.setdefault(alias.asname, set()).add(alias.name)
    while reached:
        for name in set(_mentions(reached.pop(), skipped)):
            for original in (name, *renamed.get(name, ())):
                reached += waiting.pop(original, [])
    return idle.union(*waiting.values())


def _built_class(origins: Origins, statement: ast.stmt) -> tuple[str, ast.Call] | None:
    """The name and the call in `Name = build_trainer(...)` and its like. That defines a class, as `class` does."""
    match statement:
        case ast.Assign([ast.Name(name)], ast.Call(function) as call):
            path = (origins.imported_name(function) or "").removeprefix("ray.")
            if table.builds_class(path) or getattr(function, "attr", "") == built_classes.UPDATER:
                return name, call
    return None


def _never_runs(statement: ast.stmt, source: Source) -> bool:
    test = ast.unparse(statement.test) if isinstance(statement, ast.If) and not statement.orelse else ""
    return test.endswith("TYPE_CHECKING") or (test == "__name__ == '__main__'" and not source.is_entry)


def _may_be_called_unnamed(definition: Definition, project: Project) -> bool:
    return bool(definition.decorator_list) or (project.is_folder and not isinstance(definition, ast.ClassDef))


def _mentions(statement: ast.AST, skipped: set[ast.AST]) -> Iterator[str]:
    """Text counts if it is a name or a dotted path, as `getattr` and configs have them."""
    is_export = isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "__all__"
    nodes: list[ast.AST] = [] if is_export else [statement]
    while nodes:
        if (node := nodes.pop()) in skipped:
            continue
        nodes += ast.iter_child_nodes(node)
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and " " not in node.value:
            yield re.split("[.:]", node.value)[-1]
