"""Keeping credentials out of what is shown and stored.

`note` finds the secrets in a config. From then on, this process masks them wherever they appear.
"""

import functools
import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

MASK = "<secret>"
SHORTEST = 4  # a shorter value is too likely to stand for something else, such as a piece in a game
SHORTEST_IN_TEXT = 8  # a shorter secret may also be an ordinary word, so its place counts too

_PASSWORD = r"password|passwd|passphrase|passcode|pwd"
_KIND_OF_KEY = "api|access|secret|private|licen[cs]e|auth|account|subscription|signing|encryption|app|client|service"
_SECRET_WORD = rf"{_PASSWORD}|secret|token|credential|authorization|auth|cookie|(?:{_KIND_OF_KEY})[_-]?key"
_SECRET_NAME = re.compile(rf"(?:^|_)(?:{_SECRET_WORD}|(?:db|user|smtp|ftp|proxy)_?pass(?:word)?)s?(?:_\d+)?$")
_NUMERIC_NAME = re.compile(rf"(?:^|_)(?:{_PASSWORD}|api_?key)$")
_OF_A_TOKENIZER = re.compile(r"(?:^|_)(?:bos|eos|pad|unk|sep|cls|mask|start|end|stop|special)_tokens?$")
# Each has the secret as its only group.
_IN_TEXT = (
    re.compile(r"://[^\s/@:]*:(?!\d+(?:[/?]|$))(\S+)@"),  # the password in a URL
    re.compile(r"://([\w.~%-]{20,})@"),  # a token in the place of its user
    re.compile(r"(?i)[?&](?:[\w-]*(?:key|signature)|sig)=([^\s&'\"]+)"),
    re.compile(rf"(?i)(?:{_SECRET_WORD})['\"]?\s*=\s*(?:['\"{{])?([^\s&;,'\"}})]+)"),  # also in a connection string
    re.compile(rf"(?i)(?:{_SECRET_WORD})['\"]\s*:\s*['\"]([^'\"]+)"),  # JSON
    re.compile(rf"(?i)--[\w-]*(?:{_SECRET_WORD})\s+([^\s-]\S*)"),
    re.compile(r"\bBearer\s+(\S+)"),
    re.compile(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----\s*(.+?)\s*-----END"),
)
_BEFORE_HOST = re.compile(r"(?<=://)(?:[^\s/@:?]+:[^\s@?]*|[^\s/@:?]+)@")
_IN_QUERY = re.compile(r"(?i)(?<=[?&])\w*(?:key|secret|token|sig|password|credential)\w*=[^\s&'\"]*&?")

_shown: dict[str, str] = {}  # by each value that is or holds a secret: how it is shown
_short: set[tuple[str, str | int]] = set()  # numbers and short words, each with the key under which it is a secret
_fragments: set[str] = set()  # the secrets themselves


def without_secrets(text: str) -> str:
    """Each URI in it loses its user and password, and any key or token in its query."""
    return _IN_QUERY.sub("", _BEFORE_HOST.sub("", text))


def note(config: Any) -> None:
    """Find the secrets in a config or a search space, by the names of their keys and by their form."""
    _note(config, "", False)


def _note(value: Any, key: str, is_secret: bool) -> None:
    """`key` is the nearest above `value`, and `is_secret` whether that or one further up names a secret."""
    if type(value) is int:
        if value >= 10 ** (SHORTEST - 1) and _NUMERIC_NAME.search(_in_words(key)):
            _short.add((key, value))
    elif isinstance(value, str):
        _note_text(value, is_secret)
        if is_secret and SHORTEST <= len(value) < SHORTEST_IN_TEXT:
            _short.add((key, value))
    elif isinstance(value, bytes):
        if is_secret:
            _note_text(repr(value)[2:-1], is_secret)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            _note(item, _last_part(name), is_secret or _is_secret_name(name))
    elif isinstance(value, list | tuple):
        after_flag = False  # as in the words of a command
        for item in value:
            if type(item) not in (int, float):
                _note(item, key, is_secret or after_flag)
            after_flag = isinstance(item, str) and item.startswith("--") and _is_secret_name(item)
    elif not callable(value) and _shows_its_fields(value):
        for name, item in vars(value).items():
            if isinstance(item, str | dict | list | tuple):
                _note({name: item}, key, is_secret)


def _shows_its_fields(value: Any) -> bool:
    """Whether it prints its attributes, as a dataclass, a namespace and a pydantic model do."""
    is_record = hasattr(type(value), "__dataclass_fields__") or hasattr(type(value), "model_fields")
    return hasattr(value, "__dict__") and (is_record or type(value).__name__.endswith("Namespace"))


def _last_part(key: Any) -> str:
    return str(key).rpartition("/")[2]


@functools.lru_cache(maxsize=4096)
def _in_words(key: Any) -> str:
    """apiKey, API-KEY and env_config/api_key all end in api_key."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", str(key)).lower()


@functools.lru_cache(maxsize=4096)
def _is_secret_name(key: Any) -> bool:
    words = _in_words(key)
    return bool(_SECRET_NAME.search(words)) and not _OF_A_TOKENIZER.search(words)


def _note_text(text: str, is_secret: bool) -> None:
    if len(text) < SHORTEST or text in _shown or MASK in text:
        return
    spans = []
    if ":" in text or "=" in text or " " in text:
        spans = [match.span(1) for pattern in _IN_TEXT for match in pattern.finditer(text[:100_000])]
    for start, end in spans:
        _fragments.update({text[start:end], urllib.parse.unquote(text[start:end])})
    if is_secret:
        _shown[text] = MASK
        _fragments.add(text)
    elif spans:
        _shown[text] = _with_masks(text, spans)


def _with_masks(text: str, spans: list[tuple[int, int]]) -> str:
    shown, done = "", 0
    for start, end in sorted(spans):
        if start >= done:
            shown += text[done:start] + MASK
        done = max(done, end)
    return shown + text[done:]


def are_noted() -> bool:
    return bool(_shown or _short)


def shown_under(key: Any, value: str | int) -> str | None:
    """What stands for a value in a dict, or None if it holds no secret."""
    if isinstance(value, int) or len(value) < SHORTEST_IN_TEXT:
        return MASK if (_last_part(key), value) in _short else None
    shown = masked(value)
    return None if shown == value else shown


def masked(text: str) -> str:
    """A value, a message or a whole page, with a mask in the place of each secret that has been noted."""
    if text in _shown:
        return _shown[text]
    for whole, shown in list(_shown.items()):
        if shown != MASK:
            text = text.replace(whole, shown)
    for fragment in sorted(_fragments, key=len, reverse=True):
        if len(fragment) >= SHORTEST_IN_TEXT:
            text = text.replace(fragment, MASK).replace(repr(fragment)[1:-1], MASK)
        elif len(fragment) >= SHORTEST:
            text = text.replace(repr(fragment), repr(MASK))
    for key, short in list(_short):
        text = re.sub(rf"({re.escape(key)}'?(?:=|: )){re.escape(str(short))}\b", rf"\1{MASK}", text)
    return text
