"""Python values as JSON. Code is stored by name only, and reading never imports or runs it."""

import dataclasses
import enum
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from covey.common import identity, secrets
from covey.common.nested import as_number, is_dict, too_deep
from covey.search.paths import value_at
from covey.search.spaces import Choice, Computed, Normal, Range

LARGEST_ARRAY = 100_000  # a larger array in a config counts as code: the caller brings it again
_DOMAINS: dict[str, Any] = {"$range": Range, "$normal": Normal, "$choice": Choice, "$computed": Computed}
_SCALARS = frozenset({str, int, float, bool, type(None)})
_ALWAYS_PLAIN = _SCALARS - {int}


@dataclass(frozen=True)
class Code:
    """Stands where a stored config held a class, a function or some other object."""

    name: str  # "module:QualifiedName", with "()" after it for an instance

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Secret(Code):
    """Stands where a stored config held a secret that this process has not been given. Its name is the masked text."""

    id: str


secrets_by_id: dict[str, str | int] = {}  # those that `decode` can put back


def among_loaded(module_name: str, qualified_name: str) -> Any:
    """What a stored name stands for, if its module is loaded. Nothing is imported, and no `__getattr__` runs."""
    found: Any = sys.modules.get(module_name)
    for part in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _code(value: Any) -> Code:
    if isinstance(value, Code):
        return value
    named = value if hasattr(value, "__qualname__") else type(value)
    return Code(f"{getattr(named, '__module__', '')}:{named.__qualname__}{'' if named is value else '()'}")


def plain(value: Any) -> Any:
    """The nearest JSON value, with its secrets masked, for files that people and other tools read."""
    try:
        found = _plain(value)
    except RecursionError:
        raise too_deep(value) from None
    return _without_secrets(found, lambda secret, shown: shown) if secrets.are_noted() else found


def _without_secrets(value: Any, stand_in: Callable[[str | int, str], Any], key: Any = None) -> Any:
    """JSON in which `stand_in` has replaced each value that is or holds a secret. It also gets the masked text."""
    if isinstance(value, dict):
        tag = next(iter(value), "")
        if tag in ("$secret", "$code"):
            return value
        if tag == "$tuple":
            return {tag: _without_secrets(value[tag], stand_in, key)}
        return {name: _without_secrets(item, stand_in, name) for name, item in value.items()}
    if isinstance(value, list):
        return [item if type(item) is float else _without_secrets(item, stand_in, key) for item in value]
    if type(value) not in (str, int):
        return value
    if key is None:  # a value by itself, as in a table's cell
        shown = secrets.masked(value) if isinstance(value, str) else None
    else:
        shown = secrets.shown_under(key, value)
    return value if shown is None or shown == value else stand_in(value, shown)


def _plain(value: Any) -> Any:
    if type(value) in _ALWAYS_PLAIN:
        return value
    if type(value) is int:
        return value if value.bit_length() < 1024 else as_number(value)  # which is infinite
    if isinstance(value, Mapping):
        return {str(key): item if type(item) in _ALWAYS_PLAIN else _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [item if type(item) in _ALWAYS_PLAIN else _plain(item) for item in value]
    if isinstance(value, np.floating | Fraction | Decimal):
        return float(value) if isinstance(value, Decimal) else as_number(value)
    if isinstance(value, np.complexfloating):
        return str(value)
    if hasattr(value, "tolist") and not isinstance(value, type):  # NumPy's and torch's
        is_large = np.prod(getattr(value, "shape", ())) > LARGEST_ARRAY
        return f"<array of shape {tuple(value.shape)}>" if is_large else _plain(value.tolist())
    if isinstance(value, enum.Enum):
        return str(value)
    for base in (str, int, float):
        if isinstance(value, base):
            return _plain(base(value))
    text = str(value)
    return str(_code(value)) if callable(value) or " at 0x" in text else text[:1000]


def plain_metrics(result: Mapping[str, Any]) -> Any:
    """A result without its config, which is stored once for the trial."""
    return plain({key: value for key, value in result.items() if key != "config"})


def encode(value: Any) -> Any:
    """JSON from which `decode` gives an equal value. What is not data becomes Code, and a secret becomes its id."""
    try:
        encoded = _encode(value)
    except RecursionError:
        raise too_deep(value) from None
    return _without_secrets(encoded, _secret_by_id) if secrets.are_noted() else encoded


def _secret_by_id(secret: str | int, shown: str) -> Any:
    name = identity.signature(ascii(secret).encode())[:24]
    secrets_by_id[name] = secret
    return {"$secret": [name, shown]}


def _encode(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if is_dict(value) or (isinstance(value, dict) and type(value).__module__ == "collections"):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: _encode(item) for key, item in value.items()}
        return {"$dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if type(value) is list:
        return [_encode(item) for item in value]
    if type(value) is tuple:
        return {"$tuple": [_encode(item) for item in value]}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU" and value.size <= LARGEST_ARRAY:
        value = value.astype(np.float64) if value.dtype.char == "g" else value  # JSON has no longdouble
        return {"$numpy": [value.tolist(), str(value.dtype), list(value.shape)]}
    if isinstance(value, PurePath):
        return {"$path": value.as_posix()}
    for tag, domain in _DOMAINS.items():
        if type(value) is domain:
            return {tag: {field.name: _encode(getattr(value, field.name)) for field in dataclasses.fields(value)}}
    if isinstance(value, Secret):
        return {"$secret": [value.id, value.name]}
    return {"$code": _code(value).name}


def decode(stored: Any, find_code: Callable[[Code], Any] = lambda code: code) -> Any:
    if isinstance(stored, list):
        return [decode(item, find_code) for item in stored]
    if not isinstance(stored, dict):
        return stored
    tag = next(iter(stored), "")
    if not tag.startswith("$"):
        return {key: decode(item, find_code) for key, item in stored.items()}
    content = decode(stored[tag], find_code)
    match tag:
        case "$dict":
            return dict(content)
        case "$tuple":
            return tuple(content)
        case "$numpy":
            return np.array(content[0], content[1]).reshape(content[2])[()]
        case "$path":
            return Path(content)
        case "$code":
            return find_code(Code(str(content)))
        case "$secret":
            name, shown = content
            return secrets_by_id[name] if name in secrets_by_id else find_code(Secret(str(shown), str(name)))
    return _DOMAINS[tag](**content)


def with_secrets_masked(stored: Any) -> Any:
    """Encoded JSON with the masked text in the place of each secret's id. Two configs are compared in this form."""
    if isinstance(stored, list):
        return [with_secrets_masked(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if "$secret" in stored:
        return stored["$secret"][1]
    return {key: with_secrets_masked(item) for key, item in stored.items()}


def code_in(stored: Any) -> list[Code]:
    found: list[Code] = []
    decode(stored, found.append)
    return found


def with_code_from(decoded: Any, live: Any) -> Any:
    """Put what `live` has in the same place wherever `decoded` has only a name, or a secret that may be renewed."""
    if isinstance(decoded, Secret) or (isinstance(decoded, str) and secrets.masked(decoded) != decoded):
        return live if isinstance(live, str | int) and (type(live) is int or plain(live) == plain(decoded)) else decoded
    if isinstance(decoded, Code):
        return live if _code(live) == decoded else decoded
    if isinstance(decoded, dict):
        return {key: with_code_from(item, value_at(live, (key,))) for key, item in decoded.items()}
    if isinstance(decoded, list | tuple):
        return type(decoded)(with_code_from(item, value_at(live, (at,))) for at, item in enumerate(decoded))
    return decoded
