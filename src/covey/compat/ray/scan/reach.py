"""Which parts of a project a run cannot reach. It goes by names alone, so it errs towards reaching too much."""

import ast
import re
from collections.abc import Iterator

from covey.compat.ray.scan.origins import Definition, Origins
from covey.compat.ray.scan.sources import Project, Source


def branches_not_taken(origins: Origins) -> set[ast.AST]:
    """While the command-line arguments have their defaults."""
    skipped: set[ast.AST] = set()
    for node in origins.project.parents:
        if isinstance(node, ast.If | ast.IfExp) and (outcome := origins.by_default(node.test)) is not None:
            branch = node.orelse if outcome else node.body
            skipped.update(branch if isinstance(branch, list) else [branch])
    return skipped


def unreached(project: Project, skipped: set[ast.AST]) -> set[ast.AST]:
    """`skipped`, and top-level statements. In a folder, any function may be what a user calls."""
    waiting: dict[str, list[ast.stmt]] = {}
    reached: list[ast.stmt] = []
    idle = set(skipped)
    for source in project.sources.values():
        for statement in source.tree.body:
            if _never_runs(statement, source):
                idle.add(statement)
            elif isinstance(statement, Definition) and not _may_be_called_unnamed(statement, project):
                waiting.setdefault(statement.name, []).append(statement)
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


def _never_runs(statement: ast.stmt, source: Source) -> bool:
    test = ast.unparse(statement.test) if isinstance(statement, ast.If) and not statement.orelse else ""
    return test.endswith("TYPE_CHECKING") or (test == "__name__ == '__main__'" and not source.is_entry)


def _may_be_called_unnamed(definition: Definition, project: Project) -> bool:
    return bool(definition.decorator_list) or (project.is_folder and not isinstance(definition, ast.ClassDef))


def _mentions(statement: ast.stmt, skipped: set[ast.AST]) -> Iterator[str]:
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
