"""The YAML and JSON files that a script loads, as syntax trees, so that they are judged like dicts in its source."""

import ast
import json
import os
import warnings
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from covey.compat.ray.scan.sources import Project

LARGEST_FILE = 1_000_000  # bytes. A larger one holds data, and not options
_MOST_PATHS = 20
_YAML_TAG = "tag:yaml.org,2002:"
_LOADERS = "load", "loads", "safe_load", "full_load", "unsafe_load"
# Calls that give the path or the text of the file that their first argument, or their object, names.
_OF_ARGUMENT = "open", "str", "abspath", "realpath", "normpath", "expanduser", "fspath"
_OF_OBJECT = "open", "read", "read_text", "read_bytes", "resolve", "absolute", "expanduser", "as_posix"


class Opaque(ast.expr):
    """A value that only a run can know, such as one with a YAML tag."""


def format_loaded_by(function: str) -> str | None:
    """`function` is a dotted name, such as "yaml.safe_load"."""
    library, _, name = function.lower().rpartition(".")
    if name not in _LOADERS:
        return None
    if "yaml" in library or "omegaconf" in library:
        return "YAML"
    return "JSON" if "json" in library else None


class DataFiles:
    """`origins_of` follows an expression to where its value comes from."""

    def __init__(self, project: Project, origins_of: Callable[[ast.AST], Sequence[object]]) -> None:
        self._project, self._origins_of = project, origins_of
        self.unread: dict[ast.AST, str] = {}  # by the call that loads a file: why it was not read
        self._trees: dict[tuple[ast.Call, Path], ast.expr] = {}

    def loaded_by(self, call: ast.Call, kind: str) -> list[ast.expr]:
        """The contents of each file that the call may load, and the call itself if one is not known."""
        found: list[ast.expr] = []
        names = self.paths(call.args[0])
        self.unread.pop(call, None)
        for name in names:
            if name is None:
                self.unread[call] = f"They are in a {kind} file that is chosen at run time."
            elif not (path := self._find(name, call)):
                self.unread[call] = f"They are in the {kind} file {name}, which is not there."
            else:
                try:
                    found.append(self._read(path, kind, call))
                except (OSError, ValueError, SyntaxError, YAMLError, RecursionError) as error:
                    self.unread[call] = f"{name} cannot be read as {kind}: {' '.join(str(error).split())[:200]}"
        return [*found, call] if call in self.unread or not found else found

    def _find(self, name: str, call: ast.Call) -> Path | None:
        """The working directory of a run is not known, so the folders where one is likely to start are tried."""
        folders = [Path.cwd(), *self._project.roots, self._project.file_around(call).parent]
        paths = (folder / os.path.expanduser(name) for folder in folders)  # noqa: PTH111
        return next((path.resolve() for path in paths if os.path.isfile(path)), None)  # noqa: PTH113

    def _read(self, path: Path, kind: str, call: ast.Call) -> ast.expr:
        if (call, path) in self._trees:
            return self._trees[call, path]
        if path.stat().st_size > LARGEST_FILE:
            raise ValueError(f"it has more than {LARGEST_FILE:,} bytes")
        with warnings.catch_warnings(action="ignore"):
            tree = _from_json(path.read_bytes()) if kind == "JSON" else _from_yaml(path.read_bytes())
        self._project.add_data(path, tree, call)
        self._trees[call, path] = tree
        return tree

    def paths(self, node: ast.AST, depth: int = 12) -> list[str | None]:
        """The texts that an expression for a file may give. None stands for one that is not known."""
        origins = self._origins_of(node) if depth else ()
        found = [path for origin in origins for path in self._paths(origin, depth - 1)]
        return list(dict.fromkeys(found))[:_MOST_PATHS] or [None]

    def _paths(self, origin: object, depth: int) -> list[str | None]:
        match origin:
            case ast.Constant(str(text)):
                return [text]
            case ast.Name("__file__"):
                return [str(self._project.file_around(origin))]
            case ast.FormattedValue(value):
                return self.paths(value, depth)
            case ast.JoinedStr(parts):
                return self._combined(lambda *texts: "".join(texts), parts, depth)
            case ast.BinOp(left, ast.Add(), right):
                return self._combined(str.__add__, [left, right], depth)
            case ast.BinOp(left, ast.Div(), right):
                return self._combined(os.path.join, [left, right], depth)
            case ast.BinOp(ast.Constant(str(text)), ast.Mod(), right) if text.count("%") == text.count("%s") == 1:
                return self._combined(text.__mod__, [right], depth)
            case ast.Call(ast.Attribute(ast.Constant(str(text)), "format"), [part]) if text.count("{") == 1:
                return self._combined(lambda own: text.replace("{}", own), [part], depth)
            case ast.Attribute(value, "parent") | ast.Call(
                ast.Name("dirname") | ast.Attribute(attr="dirname"), [value]
            ):
                return self._combined(os.path.dirname, [value], depth)
            case ast.Subscript(ast.Attribute(value, "parents"), ast.Constant(int(count))):
                return self._combined(lambda own: str(Path(own, *[".."] * (count + 1)).resolve()), [value], depth)
            case ast.Call(ast.Attribute(attr="getcwd" | "cwd")):
                return ["."]
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [_, *_] as parts) if name in ("join", "Path"):
                return self._combined(os.path.join, parts, depth)
            case ast.Call(ast.Attribute(value, name)) if name in _OF_OBJECT and self.paths(value, depth) != [None]:
                return self.paths(value, depth)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [value, *_]) if name in _OF_ARGUMENT:
                return self.paths(value, depth)
        return [None]

    def _combined(self, combine: Callable[..., str], parts: Sequence[ast.expr], depth: int) -> list[str | None]:
        choices = product(*(self.paths(part, depth) for part in parts))
        return [None if None in texts else combine(*texts) for texts in choices]


def _from_json(data: bytes) -> ast.expr:
    """JSON is also a Python expression, once its words such as `true` have values. That keeps the line numbers."""

    class Words(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return ast.copy_location(ast.Constant(json.loads(node.id)), node)

    json.loads(data)
    tree: ast.expr = Words().visit(ast.parse(f"({data.decode(json.detect_encoding(data))}\n)", mode="eval").body)
    return tree


def _from_yaml(data: bytes) -> ast.expr:
    reader = YAML(typ="safe", pure=True)
    reader.version = (1, 1)  # PyYAML's, in which `no` is false
    made: dict[int, ast.expr] = {}  # an anchor's node stands in several places

    def converted(node: Any) -> ast.expr:
        if id(node) not in made:
            made[id(node)] = expression(node)
            made[id(node)].lineno = node.start_mark.line + 1
        return made[id(node)]

    def expression(node: Any) -> ast.expr:
        tag = str(node.tag).removeprefix(_YAML_TAG)
        if isinstance(node, MappingNode) and tag == "map":
            keys = [None if str(key.tag).endswith(":merge") else converted(key) for key, _ in node.value]
            return ast.Dict(keys, [converted(value) for _, value in node.value])
        if isinstance(node, SequenceNode) and tag in ("seq", "python/tuple"):
            return ast.List([converted(item) for item in node.value], ast.Load())
        if tag in ("str", "int", "float", "bool", "null"):
            return ast.Constant(reader.constructor.construct_object(node))
        return Opaque()

    if (root := reader.compose(data)) is None:
        raise ValueError("it is empty")
    return converted(root)
