"""Verdicts on the config of an algorithm that a script builds itself."""

import ast
from collections.abc import Iterator

from covey.compat.ray.rllib import built_config
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.scan.findings import Finding, differs, missing, unseen
from covey.compat.ray.scan.objects import Objects
from covey.search import spaces

_NO_SEARCH = "It is a search space, which only a Tuner or tune.run can use. Give one value."


def search_spaces(objects: Objects, call: ast.Call) -> Iterator[Finding]:
    """Those that are written into a dict that goes straight to an algorithm's class."""
    origins = objects.origins
    classes = [one for one in objects.of(call.func) if isinstance(one, type) and issubclass(one, Algorithm)]
    if not classes:
        return
    table = classes[0]._table()
    for config in call.args[:1] or [keyword.value for keyword in call.keywords if keyword.arg == "config"]:
        entries = list(origins.items(config))
        for name, value in entries:
            # An option that is set in several places may have one value by the time of this call.
            is_only_value = all(_is_search(objects, other) for key, other in entries if key == name)
            if not (table.supports(name) and _is_search(objects, value)):
                continue
            if not is_only_value or name in origins.stores:
                yield unseen(call, name, "If it is still a search space here, this algorithm cannot be used.")
            elif not built_config.is_switch(table, name):
                yield missing(value, name, _NO_SEARCH)
            elif _is_dropped(objects, call):
                yield differs(value, name, built_config.undecided([name]))
            else:
                yield missing(value, name, built_config.undecided([name]))


def _is_search(objects: Objects, value: ast.expr) -> bool:
    called = objects.of(value.func) if isinstance(value, ast.Call) else []
    return any(getattr(one, "__module__", "") == spaces.__name__ for one in called)


def _is_dropped(objects: Objects, call: ast.Call) -> bool:
    """Whether nothing uses what it returns."""
    match objects.origins.project.parents[call]:
        case ast.Expr():
            return True
        case ast.Assign([ast.Name(name)]):
            uses = [node for node in objects.origins.nodes if isinstance(node, ast.Name) and node.id == name]
            return not any(isinstance(use.ctx, ast.Load) and call in objects.origins.of(use) for use in uses)
    return False


def late_change(objects: Objects, target: ast.expr) -> Iterator[Finding]:
    match target:
        case ast.Subscript(ast.Attribute(holder, "config"), ast.Constant(str(name))):
            if ast.unparse(holder) == "self":  # a subclass may do this before the algorithm is built
                return
            for cls in objects.instances(holder, Algorithm)[:1]:
                table = cls._table()
                if table.knows(name) and built_config.is_read_once(table, name):
                    yield differs(target, name, built_config.late_change(name, is_harmless=True))
                elif table.knows(name):
                    yield missing(target, name, built_config.late_change(name, is_harmless=False))
