"""Reading a YAML or JSON file into plain data, within limits, with the line of every key. Nothing in it is run."""

import itertools
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from covey.cli.typed_values import comma_advice, has_leading_zero, is_integer, is_null
from covey.common import secrets
from covey.common.errors import ConfigError
from covey.common.text_files import encoding_of
from covey.common.wording import brief

# Only aliases can take a file of this size past the count of values, so that limit never waits for a long parse.
MOST_BYTES, MOST_DEPTH, MOST_VALUES, MOST_CHARACTERS = 256 * 1024, 40, 200_000, 16_000_000

_TAG = "tag:yaml.org,2002:"
_PLAIN, _KEY = "!covey/plain", "!covey/key"  # the tags of unquoted values, and of keys

KeyPath = tuple[Any, ...]


class Unquoted(str):
    """A value that was written without quotes. What it means depends on the key that it stands under."""


@dataclass
class Document:
    path: Path | None  # None for a flag's value
    content: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def error(self, message: str, line: int | None) -> ConfigError:
        message = secrets.masked(message)
        if self.path is None:
            return ConfigError(message)
        return ConfigError(f"{self.path}{f', line {line}' if line else ''}: {message}")

    def line_of(self, path: KeyPath) -> int | None:
        return next((self.lines[path[:n]] for n in range(len(path), 0, -1) if path[:n] in self.lines), None)


def read_document(path: Path) -> Document:
    return parse_document(_text(path), path)


def parse_document(text: str, path: Path | None = None) -> Document:
    document = Document(path)
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and cannot hold them elsewhere
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer, yaml.Resolver, yaml.Constructor = _Composer, _Resolver, _Constructor
    try:
        with warnings.catch_warnings(action="ignore"):  # an anchor may be used twice
            for root in yaml.compose_all(text):
                _measure(root, document)
                if (content := yaml.constructor.construct_document(root)) is not None:
                    if document.content is not None:
                        raise _Refused("a second document begins here. Put all experiments in one mapping.", root)
                    document.content = content
    except _Refused as error:
        raise document.error(*error.args) from None
    except MarkedYAMLError as error:
        raise _syntax_error(document, error, text) from None
    except (
        YAMLError,
        AssertionError,
        ValueError,
        OverflowError,
    ) as error:  # the last three for odd directives and escapes
        raise document.error(f"this is not YAML or JSON ({str(error).splitlines()[0]}).", None) from None
    return document


def _text(path: Path) -> str:
    document = Document(path)
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise document.error(f"{error.strerror}. Give the path of a YAML or JSON experiment file.", None) from None
    if len(data) > MOST_BYTES:
        raise document.error(
            f"the file is over the limit of {MOST_BYTES // 1024} KiB. Keep data in files of its own.", None
        )
    encoding = encoding_of(data)
    if encoding is None:
        raise document.error("this is not a text file. Give the path of a YAML or JSON experiment file.", None)
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise document.error(f"this is not {encoding} like the rest. Save the file as UTF-8.", line) from None


def _syntax_error(document: Document, error: Any, text: str) -> ConfigError:
    mark = error.problem_mark or error.context_mark
    lines = text.split("\n")
    for line in sorted({mark.line, getattr(error.context_mark, "line", mark.line)}):
        if line < len(lines) and re.match(r"[ -]*\t|[^#]*:\t", lines[line]):
            return document.error("YAML allows no tab here. Indent with spaces.", line + 1)
    for number, text_line in enumerate(lines[: mark.line + 1], 1):
        if re.match(r"[^#'\"]*\xa0", text_line):
            return document.error("there is a no-break space here, as from a web page. Type a plain space.", number)
    if "undefined alias" in str(error.problem):
        return document.error(f"{error.problem}, which refers to nothing before it.", mark.line + 1)
    if "escape" in str(error.problem):
        return document.error(
            f"{error.problem}. Put a Windows path in single quotes, or use forward slashes.", mark.line + 1
        )
    return document.error(f"{error.problem}. Check the indentation, quotes and brackets up to here.", mark.line + 1)


class _Refused(Exception):
    def __init__(self, message: str, node: Any) -> None:
        super().__init__(message, node.start_mark.line + 1)


class _Resolver(VersionedResolver):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        return Tag(suffix=_PLAIN) if kind is ScalarNode and implicit[0] else super().resolve(kind, value, implicit)


class _Composer(Composer):
    """It also refuses what ruamel would take, but a reader could mistake."""

    _levels = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self._levels > MOST_DEPTH:
            raise _Refused(f"the nesting is over the limit of {MOST_DEPTH} levels.", self.parser.peek_event())
        self._levels += 1
        node = super().compose_node(parent, index)
        self._levels -= 1
        return node

    def compose_sequence_node(self, anchor: Any) -> Any:
        """In brackets, a decimal comma would silently split a number in two."""
        node = super().compose_sequence_node(anchor)
        items = node.value
        split = [at for at in range(len(items) - 1) if _are_glued_digits(items[at], items[at + 1])]
        is_in_pairs = len(items) >= 4 and split == list(range(0, len(items), 2)) and len(items) % 2 == 0
        is_spaced_elsewhere = any(_are_spaced(first, second) for first, second in itertools.pairwise(items))
        for at in split:
            following = items[at + 1].value
            if is_in_pairs or is_spaced_elsewhere or re.match(r"0\d|\d+\s*;", following):
                raise _Refused(comma_advice(f"{items[at].value},{following}"), items[at])
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node = super().compose_mapping_node(anchor)
        own: dict[Any, tuple[Any, Any]] = {}
        merged: list[Any] = []
        previous: Any = None
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise _Refused("a key must be plain text or a number.", key)
            if _are_glued_digits(previous, key):
                raise _Refused(comma_advice(f"{previous.value},{key.value}"), key)
            if node.flow_style and _lacks_value(key, value):
                raise _Refused(f"{key.value} has no value. Write key: value, with a space after the colon.", key)
            if (name := _key(key)) in own:
                first = own[name][0].start_mark.line + 1
                raise _Refused(f"{brief(name)} is set twice, here and on line {first}. Keep one.", key)
            if name == "<<" and not key.style:
                merged += value.value if isinstance(value, SequenceNode) else [value]
            else:
                own[name] = ScalarNode(_KEY, key.value, key.start_mark, key.end_mark, key.style), value
            previous = value
        node.value = list(own.values())
        if merged:  # as one merge, since ruamel takes no second
            marks = node.start_mark, node.end_mark
            node.value.append((ScalarNode(f"{_TAG}merge", "<<", *marks), SequenceNode(f"{_TAG}seq", merged, *marks)))
        return node


class _Constructor(SafeConstructor):
    def _scalar(self, node: Any) -> Unquoted | None:
        text = self.construct_scalar(node)
        if is_null(text):
            return None
        return Unquoted(text)

    def _quoted(self, node: Any) -> str:
        """JSON writes characters beyond 16 bits as pairs of escapes."""
        return str(self.construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16", "replace"))

    def _other(self, node: Any) -> NoReturn:
        raise _Refused(f"the tag {node.tag.removeprefix(_TAG)} is not allowed: a file holds data, never code.", node)

    yaml_constructors: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        **dict.fromkeys([_PLAIN, *(_TAG + name for name in ("int", "float", "bool", "null"))], _scalar),
        _KEY: lambda self, node: _key(node),
        f"{_TAG}str": _quoted,
        f"{_TAG}seq": SafeConstructor.construct_yaml_seq,
        f"{_TAG}map": SafeConstructor.construct_yaml_map,
        None: _other,
    }


def _key(node: Any) -> Any:
    """Keys such as `on`, `null` and `007` are text."""
    if not node.style and is_integer(node.value) and not has_leading_zero(node.value):
        return int(node.value)
    return node.value


def _lacks_value(key: Any, value: Any) -> bool:
    """Whether an entry was typed as `{size:5}` or `{size=5}`, which YAML takes for a key alone."""
    return not key.style and value.value == "" and not value.style and bool(re.search("[:=]", key.value))


def _measure(root: Any, document: Document) -> None:
    """Note each key's line, and hold the document to its limits as it will be with its aliases expanded."""
    pending: list[tuple[Any, KeyPath]] = [(root, ())]
    values = characters = 0
    while pending:
        node, path = pending.pop()
        if isinstance(node, ScalarNode):
            characters += len(node.value)
        else:
            is_mapping = isinstance(node, MappingNode)
            inner = (
                [(_key(k), k, v) for k, v in node.value]
                if is_mapping
                else [(at, v, v) for at, v in enumerate(node.value)]
            )
            values, characters = values + len(inner), characters + sum(len(str(name)) for name, _, _ in inner)
            document.lines |= {(*path, name): start.start_mark.line + 1 for name, start, _ in inner}
            pending += [(value, (*path, name)) for name, _, value in reversed(inner)]
        if len(path) > MOST_DEPTH:
            raise _Refused(f"with aliases expanded, the nesting is over the limit of {MOST_DEPTH} levels.", node)
        for count, most, unit in ((values, MOST_VALUES, "values"), (characters, MOST_CHARACTERS, "characters")):
            if count > most:
                raise _Refused(f"with aliases expanded, the file is over the limit of {most:,} {unit}.", node)


def _are_glued_digits(first: Any, second: Any) -> bool:
    """Whether two plain values were written as digits, a comma and more digits, with no space."""
    if not all(isinstance(node, ScalarNode) and not node.style for node in (first, second)):
        return False
    is_glued = second.start_mark.index - first.end_mark.index == 1
    are_digits = re.fullmatch(r"\d+(e-?\d+|\s*;.*)?|\d{3}\.\d+", second.value)
    return bool(is_glued and is_integer(first.value) and are_digits)


def _are_spaced(first: Any, second: Any) -> bool:
    """Whether two items of a list stand on one line, with more than a comma between them."""
    return bool(first.end_mark.line == second.start_mark.line and second.start_mark.index - first.end_mark.index > 1)
