"""Where the value of an expression may come from. The order of statements is not looked at."""

import ast
import collections
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

from covey.compat.ray.scan.command_line import CommandLine
from covey.compat.ray.scan.data_files import DataFiles, format_loaded_by
from covey.compat.ray.scan.memo import Memo
from covey.compat.ray.scan.parameters import argument_for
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
_MOST_ORIGINS = 60  # with more, as in a helper that everything calls, a value counts as not known
_MERGERS = "merge_dicts", "deep_update", "with_common_config", "merge_trainer_configs", "merge_algorithm_configs"
_COPIERS = "deepcopy", "copy", "dict", "to_container", "to_object"


class _Each(ast.expr):
    """Any one of the things that a loop over `value` gives."""

    _fields = ("value",)

    def __init__(self, value: ast.expr) -> None:
        self.value = value


@dataclass(frozen=True)
class _FromModule:
    source: Source
    name: str


Origin = ast.AST | Source | str  # text is a dotted name that begins with "ray"


class Origins:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._bound: dict[tuple[ast.AST, str], list[Origin | _FromModule]] = collections.defaultdict(list)
        self.nodes = list(project.parents)  # those of the source. Data files and made-up nodes come later
        self.command_line, self.files = CommandLine(), DataFiles(project, self.of)
        self._calls: dict[str, list[ast.Call]] = collections.defaultdict(list)  # by the last name of what is called
        self._methods: dict[str, list[ast.FunctionDef]] = collections.defaultdict(list)
        self.stores: dict[Any, list[tuple[ast.expr, ast.expr]]] = collections.defaultdict(list)  # holder[key] = value
        self.foreign_imports: list[tuple[ast.stmt, str]] = []  # of modules that are neither Ray's nor among the files
        self.picked: set[ast.AST] = set()  # items that are taken from a dict or a list by a key that is known
        self.perhaps_picked: set[ast.AST] = set()  # and by one that is not
        self._memo = Memo()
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
                elif isinstance(node, ast.FunctionDef):
                    self._methods[name].append(node)
            case ast.For(target, items) | ast.comprehension(target, items):
                self._assign(target, self._made(_Each(items), items))
            case ast.withitem(value, ast.Name() as target):
                self._assign(target, value)
            case ast.Call(ast.Attribute(attr="add_argument")):
                self.command_line.add(node)
            case ast.Call(ast.Attribute(attr="pop"), [ast.Constant(str(key)), *_]):
                self.popped_keys.add(key)
            case ast.Subscript(_, ast.Constant(str(key)), ast.Del()):
                self.popped_keys.add(key)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
                self._calls[name].append(node)

    def _made(self, node: ast.expr, place: ast.AST) -> ast.expr:
        """A node that is not in the source, but counts as being at this place in it."""
        self.project.parents.setdefault(node, place)
        node.lineno = getattr(place, "lineno", 1)
        return node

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
            self._lent[start] = holder.path
            found.append(holder if alias.name == "*" else _FromModule(holder, alias.name))
        elif not level and imported.partition(".")[0] == "ray":
            found.append(imported.removesuffix(".*"))
            self.imports[alias] = full_name.removesuffix(".*")
        else:
            found += [alias] if alias.name != "*" else []
            is_folder = level and source.path.parents[level - 1].joinpath(*start.split(".")).is_dir()
            self.foreign_imports += [] if is_folder and not start else [(node, "." * level + (start or alias.name))]

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self._bound[next(self._holders(target)), target.id].append(value)
        elif isinstance(target, ast.Tuple | ast.List):
            for index, part in enumerate(target.elts):
                self._assign(part, self._made(ast.Subscript(value, ast.Constant(index), ast.Load()), part))
        elif isinstance(target, ast.Subscript) and isinstance(key := getattr(target.slice, "value", None), str):
            self.stores[key].append((target.value, value))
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
        return self._memo.get(node, lambda: self._follow(node))

    def _follow(self, node: ast.AST) -> list[Origin]:
        found: list[Origin] = []
        for step in self._steps(node):
            found += self.of(step) if self._goes_on(step, node) else [step]
        found = list(dict.fromkeys(found))
        return found if len(found) <= _MOST_ORIGINS else [node]

    @staticmethod
    def _goes_on(step: Origin, node: ast.AST) -> TypeGuard[ast.expr]:
        return isinstance(step, ast.expr) and step is not node

    def _steps(self, node: ast.AST) -> list[Origin]:
        match node:
            case ast.Name("__file__"):
                return [node]
            case ast.Name():
                named = self._named(node)
                return named + [value for one in named if isinstance(one, ast.arg) for value in self.arguments_for(one)]
            case ast.IfExp(_, first, second):
                return [first, second]
            case ast.BoolOp(ast.Or(), values):
                return [*values]
            case ast.BinOp(first, ast.BitOr(), second):
                return [self._made(ast.Dict([None, None], [first, second]), node)]
            case _Each():
                return self._elements(node.value, node)
            case ast.Subscript(holder, key):
                return self._picked(node, holder, key) or [node]
            case ast.Attribute() if (owner := self._owner(node)) and owner in self._bound:
                return self._local(*owner)
            case ast.Attribute() if defaults := self._argument_defaults(node):
                return [*defaults]
            case ast.Attribute(_, name) if self.is_required(node) and self.command_line.required[name]:
                self.perhaps_picked.update(self.command_line.required[name])
                return [*self.command_line.required[name]]
            case ast.Attribute(value, name):
                return [found for one in self.of(value) for found in self._attribute(one, name)] or [node]
            case ast.Call():
                return self._result_of(node) or [node]
        return [node]

    def _attribute(self, holder: Origin, name: str) -> list[Origin]:
        match holder:
            case str():
                return [f"{holder}.{name}"]
            case Source():
                return self._global(holder.tree, name)
            case ast.ClassDef():
                return self._local(holder, name)
            case ast.Call(function):
                classes = [one for one in self.of(function) if isinstance(one, ast.ClassDef)]
                return [found for cls in classes for found in self._local(cls, name)]
            case ast.Dict():  # as OmegaConf reads a file's keys
                return [value for key, value in self.items(holder) if key == name]
        return []

    def _result_of(self, call: ast.Call) -> list[Origin]:
        if functions := self._functions_called(call):
            return self._of_own_file(call, [one for function in functions for one in self._returned(function, call)])
        match call:
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [value], keywords) if name in _COPIERS:
                return [] if keywords and name == "dict" else [value]
            case ast.Call(ast.Attribute(value, "copy"), []):
                return [value]
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), parts) if name in _MERGERS:
                return [self._made(ast.Dict([None] * len(parts[:2]), parts[:2]), call)]
            case ast.Call(ast.Name("next"), [items, *_]):
                return self._elements(items, call)
            case ast.Call(ast.Attribute(holder, "get" | "pop"), [key, *default]):
                is_seen = all(isinstance(one, ast.Dict) for one in self.values(holder))
                return self._picked(call, holder, key) or ([*default] if is_seen else [])
            case ast.Call(function, [_, *_]) if kind := format_loaded_by(self._library_name(function)):
                return [*self.files.loaded_by(call, kind)]
        return []

    def _library_name(self, function: ast.expr) -> str:
        """Such as "yaml.safe_load", however it was imported."""
        if isinstance(function, ast.Attribute):
            return f"{self._library_name(function.value)}.{function.attr}"
        match self.of(function):
            case [ast.alias(name) as alias, *_]:
                return f"{getattr(self.project.parents[alias], 'module', '')}.{name}"
            case [ast.Call(ast.Name(name) | ast.Attribute(attr=name)), *_]:
                return name
        return ""

    def _functions_called(self, call: ast.Call) -> list[ast.FunctionDef]:
        """The project's own. A method goes by its name, if the object is of one of the project's classes."""
        functions = [one for one in self.of(call.func) if isinstance(one, ast.FunctionDef)]
        if isinstance(call.func, ast.Attribute) and call.func.attr in self._methods:
            makers = [one.func if isinstance(one, ast.Call) else one for one in self.of(call.func.value)]
            classes = {cls for one in makers if isinstance(one, ast.AST) for cls in self.of(one)}
            classes.update(self._owner(call.func) or ())
            functions += [one for one in self._methods[call.func.attr] if self.project.parents[one] in classes]
        return functions

    def _returned(self, function: ast.FunctionDef, call: ast.Call) -> Iterator[ast.expr]:
        """A parameter that is handed back is this call's argument, and not that of any call."""
        for node in ast.walk(function):
            if isinstance(node, ast.Return) and node.value and self._scope(node) is function:
                match self._named(node.value) if isinstance(node.value, ast.Name) else []:
                    case [ast.arg() as parameter] if argument := self._argument(parameter, function, call):
                        yield argument
                    case _:
                        yield node.value

    def _of_own_file(self, call: ast.Call, returned: list[ast.expr]) -> list[Origin]:
        """One function may load several files. A call that names one of them gets that one."""
        found = [one for value in returned for one in self.of(value)]
        files: dict[Origin, Path] = {one: self.project.file_around(one) for one in found if one in self.project.parents}
        data = {path for path in files.values() if path not in self.project.sources}
        if not data:
            return [*returned]
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        names = {Path(text).name for argument in arguments for text in self.files.paths(argument) if text}
        own = {path for path in data if names & {path.name, path.stem}}
        if own:
            return [one for one, path in files.items() if path in own]
        if any(name.endswith((".yaml", ".yml", ".json")) for name in names):
            return [one for one in found if one not in files or files[one] not in data]
        return found

    def _argument(self, parameter: ast.arg, function: ast.FunctionDef, call: ast.Call) -> ast.expr | None:
        is_static = any(ast.unparse(one) == "staticmethod" for one in function.decorator_list)
        is_method = isinstance(self.project.parents[function], ast.ClassDef) and not is_static
        argument = argument_for(parameter, function, call, is_method)
        return argument if argument is None or argument in self.project.parents else self._made(argument, call)

    def arguments_for(self, parameter: ast.arg) -> list[ast.expr]:
        """What the calls in the source pass for it. A function that Tune trains is passed the config of that run."""
        return self._memo.get(("arguments", parameter), lambda: self._passed_for(parameter))

    def _passed_for(self, parameter: ast.arg) -> list[ast.expr]:
        function = self.project.parents[self.project.parents[parameter]]
        if not isinstance(function, ast.FunctionDef):
            return []
        holder = self.project.parents[function]
        calls = self._memo.get(("calls", function), lambda: self._calls_of(function))
        found = [self._argument(parameter, function, call) for call in calls]
        trainable = holder if function.name in ("setup", "_setup") else function
        is_first = [parameter] == [one for one in function.args.args if one.arg != "self"][:1]
        if is_first and getattr(trainable, "name", "") in self._passed_on:
            found += self._configs_for(trainable)
        return list(filter(None, found))

    def _calls_of(self, function: ast.FunctionDef) -> list[ast.Call]:
        holder = self.project.parents[function]
        if function.name == "__init__" and isinstance(holder, ast.ClassDef):
            return [call for call in self._calls[holder.name] if holder in self.of(call.func)]
        return [call for call in self._calls[function.name] if function in self._functions_called(call)]

    @functools.cached_property
    def _passed_on(self) -> set[str]:
        """The names that are read other than to be called, as that of a function which is given to Tune."""
        named = [node for node in self.nodes if isinstance(node, ast.Name | ast.Attribute)]
        passed = [node for node in named if getattr(self.project.parents[node], "func", None) is not node]
        return {node.id if isinstance(node, ast.Name) else node.attr for node in passed}

    def _configs_for(self, trainable: ast.AST) -> Iterator[ast.expr]:
        for call in (*self._calls["run"], *self._calls["Tuner"]):
            if self.imported_name(call.func):
                keywords = dict(self.keywords(call))
                given = [*call.args[:1], *filter(None, map(keywords.get, ("trainable", "run_or_experiment")))]
                if any(self._wraps(one, trainable) for one in given):
                    yield from filter(None, map(keywords.get, ("config", "param_space")))

    def _wraps(self, node: ast.expr, trainable: ast.AST, depth: int = 4) -> bool:
        """As `with_resources` and `partial` do."""
        calls = [one for one in self.of(node) if isinstance(one, ast.Call) and one.args and depth]
        return trainable in self.of(node) or any(self._wraps(call.args[0], trainable, depth - 1) for call in calls)

    def values(self, node: ast.AST) -> list[Origin]:
        """Its origins, without the parameters whose arguments are among them."""
        return [one for one in self.of(node) if not (isinstance(one, ast.arg) and self.arguments_for(one))]

    def _picked(self, node: ast.expr, holder: ast.expr, key: ast.expr) -> list[Origin]:
        """What `holder[key]` may be. `node` stands for whatever comes from a holder that is not written out."""
        is_known = self.is_written_out(key)
        keys = [one.value for one in self.of(key) if isinstance(one, ast.Constant)]
        found: list[Origin] = []
        for origin in self.values(holder):
            match origin:
                case ast.Dict() | ast.Call(ast.Name("dict")):
                    found += [value for name, value in self.items(origin) if name in keys or not is_known]
                case ast.List(items) | ast.Tuple(items) if not isinstance(key, ast.Slice):
                    found += [item for index, item in enumerate(items) if index in keys or not is_known]
                case ast.Call(ast.Name("list")):
                    found += self._elements(origin, node)
                case _:
                    found.append(node)
        taken = [one for one in found if isinstance(one, ast.AST) and one is not node]
        (self.picked if is_known or len(taken) < 2 else self.perhaps_picked).update(taken)
        for name in keys:
            found += [value for other, value in self.stores.get(name, ()) if {*self.of(other)} & {*self.of(holder)}]
        return found

    def _elements(self, node: ast.expr, unknown: ast.expr, depth: int = 3) -> list[Origin]:
        """What a loop over it gives. `unknown` stands for what is not written out."""
        found: list[Origin] = []
        for origin in self.values(node):
            match origin:
                case ast.List(items) | ast.Tuple(items):
                    found += items
                case ast.Dict(keys):
                    found += [key or unknown for key in keys]
                case ast.Call(ast.Name("list" | "iter" | "sorted" | "tuple"), [inner]) if depth:
                    found += self._elements(inner, unknown, depth - 1)
                case ast.Call(ast.Attribute(holder, "keys"), []) if depth:
                    found += self._elements(holder, unknown, depth - 1)
                case ast.Call(ast.Attribute(holder, "values" | "items" as method), []):
                    for name, value in self.items(holder):
                        key = self._made(ast.Constant(name), value)
                        found.append(value if method == "values" else self._made(ast.Tuple([key, value]), value))
                    found += [unknown for one in self.values(holder) if not isinstance(one, ast.Dict)]
                case _:
                    found.append(unknown)
        return found

    def is_written_out(self, key: ast.expr) -> bool:
        """Whether each value that it may have is a constant. An argument that defaults to None is not."""
        values = self.values(key)
        return bool(values) and all(isinstance(one, ast.Constant) and one.value is not None for one in values)

    def _is_of_command_line(self, node: ast.AST) -> TypeGuard[ast.Attribute]:
        match node:
            case ast.Attribute(ast.Name("args" | "flags" | "FLAGS" | "opt")):
                return True
            case ast.Attribute(value, name) if name in self.command_line.defaults or name in self.command_line.required:
                calls = [one.func for one in self.of(value) if isinstance(one, ast.Call)]
                return any(getattr(one, "attr", "") == "parse_args" for one in calls)
        return False

    def _argument_defaults(self, node: ast.AST) -> list[ast.expr]:
        return self.command_line.defaults.get(node.attr, []) if self._is_of_command_line(node) else []

    def is_required(self, node: ast.AST) -> bool:
        """Whether it is a command-line argument that has no default."""
        return self._is_of_command_line(node) and node.attr in self.command_line.required

    def by_default(self, test: ast.expr) -> bool | None:
        """The outcome of a test on constants, and on command-line arguments that are left at their defaults."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return None if (outcome := self.by_default(operand)) is None else not outcome
            case ast.BoolOp(kind, operands):
                outcomes, deciding = set(map(self.by_default, operands)), isinstance(kind, ast.Or)
                return deciding if deciding in outcomes else None if None in outcomes else not deciding
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
                is_argument = isinstance(left, ast.Attribute)
                values = self._default_of(left), self.literal(right) if is_argument else self._constant(right)
                with contextlib.suppress(TypeError):
                    return None if UNKNOWN in values else bool(_COMPARISONS[type(comparison)](*values))
        return None if (value := self._default_of(test)) is UNKNOWN else bool(value)

    def _default_of(self, node: ast.expr) -> Any:
        if not isinstance(node, ast.Attribute):
            return self._constant(node)
        is_kept = node.attr not in self.assigned_attributes
        return self.literal(node) if is_kept and self._argument_defaults(node) else UNKNOWN

    def _constant(self, node: ast.expr) -> Any:
        """The value of a literal, or of a name that the project sets just once, to a number, a text or the like."""
        if isinstance(node, ast.Name):
            is_kept = self._times_set[node.id] == 1 and node.id not in self.assigned_attributes
            match self._named(node):
                case [ast.Constant(value)] if is_kept:
                    return value
            return UNKNOWN
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            return UNKNOWN

    @functools.cached_property
    def uses(self) -> dict[str, list[ast.AST]]:
        """By name, in any scope, the places that may read a variable or a definition."""
        uses: dict[str, list[ast.AST]] = collections.defaultdict(list)
        for node in self.nodes:
            match node:
                case ast.Name(name, ast.Load()) | ast.Attribute(attr=name, ctx=ast.Load()) | ast.Constant(str(name)):
                    uses[name].append(node)
                case ast.alias(name, str()):
                    uses[name].append(node)
        return uses

    @functools.cached_property
    def _times_set(self) -> collections.Counter[str]:
        """By name, in any scope, so that `global` and `+=` count."""
        names = (node for node in self.nodes if isinstance(node, ast.Name))
        return collections.Counter(name.id for name in names if isinstance(name.ctx, ast.Store))

    def literal(self, node: ast.AST) -> Any:
        """Its value if there is just one, and that is written out, or else UNKNOWN."""
        try:
            (origin,) = self.values(node)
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
                        yield from ((name, value) for name in self.texts(key)) if key else self._merged(value, depth)
                case ast.Call(ast.Name("dict"), others):
                    yield from (entry for other in others for entry in self.items(other, depth - 1))
                    yield from self.keywords(origin, depth - 1)

    def _merged(self, node: ast.expr, depth: int) -> Iterator[tuple[str, ast.expr]]:
        """YAML merges a list of dicts too."""
        for part in node.elts if isinstance(node, ast.List) else [node]:
            yield from self.items(part, depth - 1)

    def keywords(self, call: ast.Call, depth: int = 5) -> Iterator[tuple[str, ast.expr]]:
        for keyword in call.keywords:
            yield from [(keyword.arg, keyword.value)] if keyword.arg else self.items(keyword.value, depth)
