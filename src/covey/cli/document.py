"""Reading a YAML or JSON file into plain data, within limits, with the line of every key. Nothing in it is run."""

import codecs
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from covey.common.errors import ConfigError
from covey.common.wording import brief

# Only aliases can take a file of this size past the count of values, so that limit never waits for a long parse.
MOST_BYTES, MOST_DEPTH, MOST_VALUES = 256 * 1024, 40, 200_000

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULLS = ("", "~", "null", "none")
_INTEGER = re.compile(r"[-+]?\d+(_\d+)*", re.ASCII)
_FLOAT = re.compile(r"[-+]?((\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d+)?|\.inf)|\.nan", re.ASCII | re.IGNORECASE)
_WITH_COMMA = re.compile(r"[-+]?\d[\d.]*(,\d+)+(\.\d+)?(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_STANDARD_TAG = "tag:yaml.org,2002:"

KeyPath = tuple[Any, ...]


class Quoted(str):
    """Text that was written in quotes. Whoever knows that a number belongs there may still read it as one."""


@dataclass
class Document:
    path: Path
    content: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def error(self, message: str, line: int | None) -> ConfigError:
        return ConfigError(f"{self.path}{f', line {line}' if line else ''}: {message}")

    def line_of(self, path: KeyPath) -> int | None:
        return next((self.lines[path[:n]] for n in range(len(path), 0, -1) if path[:n] in self.lines), None)


def scalar(text: str) -> Any:
    """What unquoted text stands for. Raises ValueError for a number with a comma, which could mean two things."""
    lower = text.lower()
    if lower in _WORDS or (lower in _NULLS and text != "none"):
        return _WORDS.get(lower)
    if len(text) > 400:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(lower.replace(".inf", "inf").replace(".nan", "nan"))
    if _WITH_COMMA.fullmatch(text):
        raise ValueError(_comma_advice(text))
    return text


def _comma_advice(text: str) -> str:
    return f"{text} has a comma in it. Write decimals with a point (0.001) and thousands without one (10000)."


def read_document(path: Path) -> Document:
    document = Document(path)
    text = _text(document)
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and cannot hold them elsewhere
    try:
        with contextlib.closing(YAML(typ="safe", pure=True).parse(text)) as stream:
            _Builder(document, stream).build()
    except MarkedYAMLError as error:
        raise _syntax_error(document, error, text) from None
    except YAMLError as error:
        raise document.error(f"this is not a YAML or JSON file ({str(error).splitlines()[0]}).", None) from None
    return document


def _text(document: Document) -> str:
    try:
        with document.path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise document.error(f"{error.strerror}. Give the path of a YAML or JSON experiment file.", None) from None
    if len(data) > MOST_BYTES:
        raise document.error(
            f"the file is over the limit of {MOST_BYTES // 1024} KiB. Keep data in files of its own.", None
        )
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    if encoding == "utf-8-sig" and 0 in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise document.error("this is not UTF-8 or UTF-16 text. Save the file as UTF-8.", line) from None


def _syntax_error(document: Document, error: Any, text: str) -> ConfigError:
    mark = error.problem_mark or error.context_mark
    lines = text.split("\n")
    for line in sorted({mark.line, getattr(error.context_mark, "line", mark.line)}):
        if line < len(lines) and re.match(r"[ -]*\t|[^#]*:\t", lines[line]):
            return document.error("YAML allows no tab here. Indent with spaces.", line + 1)
    for number, text_line in enumerate(lines[: mark.line + 1], 1):
        if re.match(r"[^#'\"]*\xa0", text_line):
            return document.error("there is a no-break space here, as from a web page. Type a plain space.", number)
    if "escape" in str(error.problem):
        return document.error(
            f"{error.problem}. Put a Windows path in single quotes, or use forward slashes.", mark.line + 1
        )
    return document.error(f"{error.problem}. Check the indentation, quotes and brackets up to here.", mark.line + 1)


class _Builder:
    """Works on the parser's events, so that a limit is noticed before the rest of the file is read."""

    def __init__(self, document: Document, stream: Iterator[Any]) -> None:
        self._document, self._stream = document, stream
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the value, how many values it holds, and its depth
        self._count = self._deepest = 0

    def build(self) -> None:
        for event in self._stream:
            if isinstance(event, events.DocumentStartEvent):
                first = next(self._stream)
                content = self._value(first, ())
                if content is not None and self._document.content is not None:
                    raise self._error("a second document begins here. Put all experiments in one mapping.", first)
                self._document.content = self._document.content if content is None else content

    def _error(self, message: str, event: Any) -> ConfigError:
        return self._document.error(message, event.start_mark.line + 1)

    def _value(self, event: Any, path: KeyPath) -> Any:
        count, outer_deepest, self._deepest = self._count, self._deepest, len(path)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(f"*{event.anchor} refers to nothing that is complete before it.", event)
            value, size, depth = self._anchors[event.anchor]
            self._count, self._deepest = count + size, len(path) + depth
            self._require_within_limits(event)
        else:
            self._count += 1
            self._require_within_limits(event)
            value = self._new_value(event, path)
            if event.anchor:
                self._anchors[event.anchor] = value, self._count - count, self._deepest - len(path)
        self._deepest = max(self._deepest, outer_deepest)
        return value

    def _require_within_limits(self, event: Any) -> None:
        if self._deepest > MOST_DEPTH:
            raise self._error(f"the nesting is over the limit of {MOST_DEPTH} levels.", event)
        if self._count > MOST_VALUES:
            raise self._error(f"with aliases expanded, the file is over the limit of {MOST_VALUES:,} values.", event)

    def _new_value(self, event: Any, path: KeyPath) -> Any:
        tag = event.tag and str(event.tag).removeprefix(_STANDARD_TAG)
        if tag not in (None, "str", "int", "float", "bool", "null", "seq", "map"):
            raise self._error(f"the tag {tag} is not allowed: a file holds data, never code.", event)
        if isinstance(event, events.SequenceStartEvent):
            return self._sequence(path)
        if isinstance(event, events.MappingStartEvent):
            return self._mapping(path)
        if tag == "str" or (event.style and not tag):
            # JSON writes characters beyond 16 bits as pairs of escapes.
            return Quoted(event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
        try:
            return scalar(event.value)
        except ValueError as error:
            raise self._error(f"{error} If it is text, put it in quotes.", event) from None

    def _sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        starts = []
        while not isinstance(event := next(self._stream), events.SequenceEndEvent):
            self._document.lines[*path, len(items)] = event.start_mark.line + 1
            items.append(self._value(event, (*path, len(items))))
            starts.append(event)
        # In brackets, a decimal comma would silently split a number in two.
        split = [at for at in range(len(starts) - 1) if _are_glued_digits(starts[at], starts[at + 1])]
        is_in_pairs = len(starts) >= 4 and split == list(range(0, len(starts), 2)) and len(starts) % 2 == 0
        for at in split:
            if is_in_pairs or re.match(r"0\d", starts[at + 1].value):
                raise self._error(_comma_advice(f"{starts[at].value},{starts[at + 1].value}"), starts[at])
        return items

    def _mapping(self, path: KeyPath) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        previous: Any = None
        while not isinstance(event := next(self._stream), events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise self._error("a key must be plain text or a number.", event)
            if _are_glued_digits(previous, event):
                raise self._error(_comma_advice(f"{previous.value},{event.value}"), event)
            key = int(event.value) if not event.style and _INTEGER.fullmatch(event.value[:400]) else event.value
            if key in own:
                first = self._document.lines[*path, key]
                raise self._error(f"{brief(key)} is set twice, here and on line {first}. Keep one.", event)
            self._document.lines[*path, key] = event.start_mark.line + 1
            value = self._value(previous := next(self._stream), (*path, key))
            if key == "<<" and not event.style:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise self._error("<< merges mappings, and nothing else.", event)
                    merged = source | merged
            else:
                own[key] = value
        return merged | own


def _are_glued_digits(first: Any, second: Any) -> bool:
    """Whether two plain values were written as digits, a comma and more digits, with no space."""
    if not all(isinstance(event, events.ScalarEvent) and not event.style for event in (first, second)):
        return False
    is_glued = second.start_mark.index - first.end_mark.index == 1
    return bool(is_glued and _INTEGER.fullmatch(first.value) and re.fullmatch(r"\d+(e-?\d+)?", second.value))
