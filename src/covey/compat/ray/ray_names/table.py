"""Looking a name up in `names.toml`. Nothing that it names is imported here."""

import functools
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.common.wording import suggestion
from covey.compat.ray.public_paths import PACKAGES as PACKAGES


@dataclass(frozen=True)
class Entry:
    """What covey has for a name: an attribute of `home`, or else a constant's `value`."""

    home: str = ""
    attribute: str = ""
    value: Any = None
    needs: str = ""  # a package that `home` imports
    differs: str = ""


@functools.cache
def _file() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("names.toml").read_text(encoding="utf-8"))


@functools.cache
def rows() -> list[tuple[str, dict[str, Entry]]]:
    """Each pattern of paths, with its entries by name."""
    return [(row["paths"], dict(_entries(row))) for row in _file()["row"]]


def _entries(row: dict[str, Any]) -> Iterator[tuple[str, Entry]]:
    for item in row.get("names", "").split():
        name, _, attribute = item.partition("=")
        yield name, Entry(row["home"], attribute or name, None, row.get("needs", ""), row.get("differs", ""))
    constants = {name: name.lower() for name in row.get("lower_case", "").split()} | row.get("constants", {})
    yield from ((name, Entry(value=value)) for name, value in constants.items())


def entries_of(path: str) -> dict[str, Entry]:
    """`path` is a module's, without "ray."."""
    if is_tensorflow(path) or any(part[:1].isupper() for part in path.split(".")):
        return {}
    return {name: entry for paths, own in reversed(rows()) if re.match(paths, path) for name, entry in own.items()}


def find(path: str, name: str) -> Entry | None:
    entries = entries_of(path)
    return entries.get(name) or entries.get("*")


def submodules() -> list[str]:
    """Those that scripts reach as attributes, with no import."""
    return str(_file()["submodules"]).split()


def is_tensorflow(path: str) -> bool:
    return bool(re.search(_file()["tensorflow"], path))


def is_borrowed(path: str) -> bool:
    """Whether it is plain code on top of Ray's public names, which runs on covey if Ray is there to supply it."""
    return bool(re.match(_file()["borrowed"], path))


def is_former_core(path: str) -> bool:
    return bool(re.match(_file()["former_core"], path))


def builds_class(path: str) -> bool:
    return bool(re.match(_file()["class_builders"], path))


def advice(path: str) -> str:
    """For a name that covey lacks, given with its module's path."""
    if is_tensorflow(path):
        return "covey runs no TensorFlow. Write the model for torch, or use the built-in networks."
    for row in _file()["lacking"]:
        if re.search(row["paths"], path):
            return str(row["instead"])
    module, _, name = path.rpartition(".")
    return suggestion(name, entries_of(module)).strip() or "docs/from-ray.md lists what covey has."
