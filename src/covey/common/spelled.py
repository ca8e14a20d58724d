"""Configs whose keys answer to more than one name."""

import sys
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Spellings:
    keys: Mapping[str, str] = field(default_factory=dict)  # by each other name: the key, or its slash path
    written: Mapping[str, str] = field(default_factory=dict)  # by key: the name that the user gave it
    implied: Mapping[str, Any] = field(default_factory=dict)  # the values of keys that a config need not hold

    def key_of(self, name: Any) -> str:
        """One name for all the spellings of a key or a slash path."""
        head, slash, rest = str(name).partition("/")
        return self.keys.get(head, head) + slash + rest

    def as_written(self, path: str) -> str:
        head, slash, rest = path.partition("/")
        return self.written.get(path) or self.written.get(head, head) + slash + rest

    def applied_to(self, config: dict[str, Any]) -> dict[str, Any]:
        return SpelledDict(config, self) if self.keys or self.implied else config


def spellings_of(config: object) -> Spellings:
    return config.spellings if isinstance(config, SpelledDict) else Spellings()


class OwnDict(dict[str, Any]):
    """A dict of covey's that answers to more keys, or with better errors. Pickle and YAML write a plain dict."""

    def __init__(self, items: Any = ()) -> None:
        super().__init__(items)
        _teach_yaml_writers(type(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class SpelledDict(OwnDict):
    """It holds each value once, and reads or sets it under any of its names."""

    def __init__(self, items: Any = (), spellings: Spellings | None = None) -> None:
        super().__init__(items)
        self.spellings = spellings or Spellings()

    def _place(self, name: Any) -> tuple[dict[str, Any], Any]:
        if dict.__contains__(self, name) or not isinstance(name, str):
            return self, name
        key_of = self.spellings.key_of
        wanted = key_of(name)
        if found := [key for key in self if key_of(key) == wanted]:
            return self, found[-1]
        parent, slash, leaf = self.spellings.keys.get(name, "").partition("/")
        return (inner, leaf) if slash and isinstance(inner := self.get(parent), dict) else (self, name)

    def __contains__(self, name: object) -> bool:
        holder, key = self._place(name)
        return dict.__contains__(holder, key) or key in spellings_of(holder).implied

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self.get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        dict.__setitem__(*self._place(name), value)

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def get(self, name: str, default: Any = None) -> Any:
        holder, key = self._place(name)
        implied = spellings_of(holder).implied
        if isinstance(implied.get(key), dict | list):  # the caller may write into it
            return dict.setdefault(holder, key, deepcopy(implied[key]))
        return dict.get(holder, key, implied.get(key, default))

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            default = (self.get(name),)  # which may be only implied
        return dict.pop(*self._place(name), *default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        return dict.setdefault(*self._place(name), default)

    def update(self, *others: Any, **more: Any) -> None:
        for name, value in dict(*others, **more).items():
            self[name] = value

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def __or__(self, other: Any) -> Any:
        return self.copy().__ior__(other)

    def copy(self) -> "SpelledDict":
        """Setting a key of the copy leaves this one alone, also if the key stands for one further in."""
        copied = SpelledDict(self, self.spellings)
        for parent in {path.partition("/")[0] for path in self.spellings.keys.values() if "/" in path}:
            if isinstance(inner := dict.get(self, parent), dict):
                copied[parent] = inner.copy()
        return copied

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "SpelledDict":
        return SpelledDict(deepcopy(dict(self), memo), self.spellings)


def _teach_yaml_writers(cls: type) -> None:
    """They refuse a subclass of dict, and users save their best config with them."""
    for library in ("yaml", "ruamel.yaml"):
        for name in ("SafeRepresenter", "Representer", "RoundTripRepresenter"):
            writer = getattr(sys.modules.get(f"{library}.representer"), name, None)
            if writer and cls not in writer.yaml_representers:
                writer.add_representer(cls, writer.represent_dict)
