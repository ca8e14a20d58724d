"""Where the value of an expression may come from. The order of statements is not looked at."""

import ast
import collections
import contextlib
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

from covey.compat.ray.scan.sources import Project, Source

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
UNKNOWN: Any = object()
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, holder: item in holder,
    ast.NotIn: lambda item, holder: item not in holder,
}
_SCOPES = ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda


@dataclass(frozen=True)
class _FromModule:
    source: Source
    name: str


Origin = ast.AST | Source | str  # text is a dotted name that begins with "ray"


class Origins:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._bound: dict[tuple[ast.AST, str], list[Origin | _FromModule]] = collections.defaultdict(list)
        self._defaults: dict[str, list[ast.expr]] = collections.defaultdict(list)  # of command-line arguments
        self._known: dict[ast.AST, list[Origin]] = {}
        self.assigned_attributes: set[str] = set()  # a script may hang its own on any object
        self.popped_keys: set[str] = set()  # a config may carry one of the script's own for a while
        self._lent: dict[str, Path] = {}  # by the module's full name, as in `import ray.tune.examples.mnist_pytorch`
        self.imports: dict[ast.alias, str] = {}  # of Ray's names
        for source in project.sources.values():
            for node in ast.walk(source.tree):
                self._bind(source, node)

    def _bind(self, source: Source, node: ast.AST) -> None:
        match node:
            case ast.Import() | ast.ImportFrom() if not self._is_fallback(node):
                for alias in node.names:
                    self._bind_import(source, node, alias)
            case ast.Assign(targets, value):
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target, value=ast.expr() as value) | ast.NamedExpr(target, value):
                self._assign(target, value)
            case ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
                if not isinstance(self.project.parents[node], ast.ClassDef):
                    self._bound[self._scope(node), name].append(node)
            case ast.For(ast.Name(name)) | ast.comprehension(ast.Name(name)):
                self._bound[self._scope(node), name].append(node)
            case ast.Call(ast.Attribute(attr="add_argument")):
                name, defaults = _argument(node)
                self._defaults[name] += defaults
            case ast.Call(ast.Attribute(attr="pop"), [ast.Constant(str(key)), *_]):
                self.popped_keys.add(key)

    def _is_fallback(self, node: ast.AST) -> bool:
        """Every import of Ray's succeeds, so the one for another version of Ray is never tried."""
        handler = self.project.parents[node]
        if not (isinstance(handler, ast.ExceptHandler) and isinstance(tried := self.project.parents[handler], ast.Try)):
            return False
        return all(ast.unparse(line).startswith(("from ray", "import ray")) for line in tried.body)

    def _bind_import(self, source: Source, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> None:
        start, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
        full_name = imported = ".".join(filter(None, [start, alias.name]))
        if isinstance(node, ast.Import) and not alias.asname:
            self._lent |= {full_name: file} if (file := self.project.file_of(source, full_name)) else {}
            imported = full_name.partition(".")[0]
        found = self._bound[self._scope(node), alias.asname or alias.name.partition(".")[0]]
        files = (self.project.file_of(source, name, level) for name in (imported, start))
        itself, holder = (file and self.project.sources.get(file) for file in files)
        if itself:
            found.append(itself)
        elif holder and isinstance(node, ast.ImportFrom):
            found.append(holder if alias.name == "*" else _FromModule(holder, alias.name))
        elif not level and imported.partition(".")[0] == "ray":
            found.append(imported.removesuffix(".*"))
            self.imports[alias] = full_name.removesuffix(".*")
        elif alias.name != "*":
            found.append(alias)

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name) and not isinstance(next(self._holders(target), None), ast.ClassDef):
            self._bound[self._scope(target), target.id].append(value)
        elif owner := self._owner(target):
            self._bound[owner].append(value)
        elif isinstance(target, ast.Attribute):
            self.assigned_attributes.add(target.attr)

    def _holders(self, node: ast.AST) -> Iterator[ast.AST]:
        return (above for above in self.project.ancestors(node) if isinstance(above, (*_SCOPES, ast.ClassDef)))

    def _scope(self, node: ast.AST) -> ast.AST:
        return next(above for above in self._holders(node) if isinstance(above, _SCOPES))

    def _owner(self, node: ast.AST) -> tuple[ast.AST, str] | None:
        """For `self.name`, its class and that name."""
        match node:
            case ast.Attribute(ast.Name("self"), name):
                return next(((cls, name) for cls in self._holders(node) if isinstance(cls, ast.ClassDef)), None)
        return None

    def _global(self, tree: ast.AST, name: str, seen: tuple[ast.AST, ...] = ()) -> list[Origin]:
        found = self._local(tree, name, seen)
        for star in () if found or tree in seen else self._bound.get((tree, "*"), ()):
            if isinstance(star, Source):
                found += self._global(star.tree, name, (*seen, tree))
        return found

    def _local(self, scope: ast.AST, name: str, seen: tuple[ast.AST, ...] = ()) -> list[Origin]:
        found: list[Origin] = []
        for one in () if scope in seen else self._bound.get((scope, name), ()):
            found += self._global(one.source.tree, one.name, (*seen, scope)) if isinstance(one, _FromModule) else [one]
        definitions: list[Origin] = [one for one in found if isinstance(one, Definition)]
        return definitions or found  # as `def train` hides `from ray import train`

    def _named(self, node: ast.Name) -> list[Origin]:
        *functions, module = (above for above in self._holders(node) if isinstance(above, _SCOPES))
        return next(filter(None, (self._local(scope, node.id) for scope in functions)), []) or self._global(
            module, node.id
        )

    def imported_name(self, node: ast.AST) -> str | None:
        """Ray's dotted name for an expression that begins with an import."""
        if isinstance(node, ast.Name):
            return next((one for one in self._named(node) if isinstance(one, str)), None)
        if isinstance(node, ast.Attribute) and (start := self.imported_name(node.value)) and start not in self._lent:
            return f"{start}.{node.attr}"
        return None

    def of(self, node: ast.AST) -> list[Origin]:
        """Variables, copies and the project's own functions are followed as far as they go."""
        if node not in self._known:
            self._known[node] = []  # for `x = x.copy()`
            found = [
                end for step in self._steps(node) for end in (self.of(step) if self._goes_on(step, node) else [step])
            ]
            self._known[node] = list(dict.fromkeys(found))
        return self._known[node]

    @staticmethod
    def _goes_on(step: Origin, node: ast.AST) -> TypeGuard[ast.expr]:
        return isinstance(step, ast.expr) and step is not node

    def _steps(self, node: ast.AST) -> list[Origin]:
        match node:
            case ast.Name():
                return self._named(node)
            case ast.IfExp(_, first, second):
                return [first, second]
            case ast.Attribute() if (owner := self._owner(node)) and owner in self._bound:
                return self._local(*owner)
            case ast.Attribute() if defaults := self._argument_defaults(node):
                return [*defaults]
            case ast.Attribute(value, name):
                found: list[Origin] = [f"{one}.{name}" for one in self.of(value) if isinstance(one, str)]
                modules = [one for one in self.of(value) if isinstance(one, Source)]
                return found + [one for module in modules for one in self._global(module.tree, name)] or [node]
            case ast.Call(ast.Name("deepcopy" | "dict") | ast.Attribute(attr="deepcopy"), [value], []):
                return [value]
            case ast.Call(ast.Attribute(value, "copy"), []):
                return [value]
            case ast.Call(function):
                bodies = [one for one in self.of(function) if isinstance(one, ast.FunctionDef)]
                returns = [(one, body) for body in bodies for one in ast.walk(body) if isinstance(one, ast.Return)]
                return [one.value for one, body in returns if one.value and self._scope(one) is body] or [node]
        return [node]

    def _argument_defaults(self, node: ast.AST) -> list[ast.expr]:
        match node:
            case ast.Attribute(ast.Name("args" | "flags" | "FLAGS" | "opt"), name):
                return self._defaults.get(name, [])
        return []

    def by_default(self, test: ast.expr) -> bool | None:
        """The outcome of a test on command-line arguments that are left at their defaults."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return None if (outcome := self.by_default(operand)) is None else not outcome
            case ast.BoolOp(kind, operands):
                outcomes, deciding = set(map(self.by_default, operands)), isinstance(kind, ast.Or)
                return deciding if deciding in outcomes else None if None in outcomes else not deciding
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
                values = self._default_of(left), self.literal(right)
                with contextlib.suppress(TypeError):
                    return None if UNKNOWN in values else bool(_COMPARISONS[type(comparison)](*values))
        return None if (value := self._default_of(test)) is UNKNOWN else bool(value)

    def _default_of(self, node: ast.expr) -> Any:
        is_kept = isinstance(node, ast.Attribute) and node.attr not in self.assigned_attributes
        return self.literal(node) if is_kept and self._argument_defaults(node) else UNKNOWN

    def literal(self, node: ast.AST) -> Any:
        """Its value if there is just one, and that is written out, or else UNKNOWN."""
        try:
            (origin,) = self.of(node)
            return ast.literal_eval(origin) if isinstance(origin, ast.expr) else UNKNOWN
        except (ValueError, TypeError):
            return UNKNOWN

    def texts(self, node: ast.AST) -> list[str]:
        return [one.value for one in self.of(node) if isinstance(one, ast.Constant) and isinstance(one.value, str)]

    def items(self, node: ast.AST, depth: int = 5) -> Iterator[tuple[str, ast.expr]]:
        """The entries of the dicts that it may be, or the keywords of a call."""
        for origin in self.of(node) if depth else ():
            match origin:
                case ast.Dict(keys, values):
                    for key, value in zip(keys, values, strict=True):
                        yield from ((name, value) for name in self.texts(key)) if key else self.items(value, depth - 1)
                case ast.Call(ast.Name("dict")):
                    yield from self.keywords(origin, depth - 1)

    def keywords(self, call: ast.Call, depth: int = 5) -> Iterator[tuple[str, ast.expr]]:
        for keyword in call.keywords:
            yield from [(keyword.arg, keyword.value)] if keyword.arg else self.items(keyword.value, depth)


def _argument(call: ast.Call) -> tuple[str, list[ast.expr]]:
    """The name and the default of what argparse's `add_argument` adds. A switch has one without saying so."""
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    texts = {name: str(value.value) for name, value in given.items() if isinstance(value, ast.Constant)}
    flags = [str(flag.value) for flag in call.args if isinstance(flag, ast.Constant)]
    name = texts.get("dest") or max(flags, key=len, default="").lstrip("-").replace("-", "_")
    if texts.get("action") in ("store_true", "store_false"):
        given.setdefault("default", ast.copy_location(ast.Constant(texts["action"] == "store_false"), call))
    return name, [given["default"]] if "default" in given else []
