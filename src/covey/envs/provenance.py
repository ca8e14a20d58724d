"""What a policy was trained on, so that a resume or an evaluation can say what has changed since."""

import contextlib
import functools
import hashlib
import inspect
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from covey.common.wording import listed

MOST_NAMES, MOST_HASHED_BYTES = 100, 2**26  # of a longer file, only so much at each end is hashed
Provenance = dict[str, dict[str, str]]


def named_paths(value: Any) -> list[str]:
    """Whatever in an env_config looks like the name of a file."""

    def inside(value: Any, depth: int) -> Iterator[str]:
        if isinstance(value, Mapping | list | tuple) and depth and len(value) <= 10 * MOST_NAMES:
            for item in value.values() if isinstance(value, Mapping) else value:
                yield from inside(item, depth - 1)
        elif isinstance(value, os.PathLike):
            yield os.fsdecode(value)
        elif isinstance(value, str) and len(value) < 1000 and value.isprintable() and "://" not in value:
            yield from [value] if Path(value).suffix[1:2].isalpha() or "/" in value or "\\" in value else ()

    return list(dict.fromkeys(inside(value, 8)))[:MOST_NAMES]


@functools.lru_cache(1000)
def _digest(path: Path, size: int, changed_at: int) -> str:
    with path.open("rb") as file:
        digest = hashlib.sha256(file.read(MOST_HASHED_BYTES))
        file.seek(max(file.tell(), size - MOST_HASHED_BYTES))
        digest.update(file.read() + str(size).encode())
    return digest.hexdigest()


def file_digests(*env_configs: Mapping[str, Any]) -> dict[str, str]:
    found = {}
    for name in named_paths(env_configs):
        with contextlib.suppress(OSError, RuntimeError):
            if (path := Path(name).expanduser()).is_file():
                found[name] = _digest(path.absolute(), path.stat().st_size, path.stat().st_mtime_ns)
    return found


@functools.lru_cache(100)
def _source_digest(cls: type) -> str:
    """Of its module's text. In a script, whose other lines are not the env's, only its own methods count."""
    members = [member for _, member in sorted(vars(cls).items())]  # as cloudpickle gives them to a worker
    parts: list[Any] = [member.__code__ for member in members if inspect.isfunction(member)]
    if cls.__module__ != "__main__":
        parts = [sys.modules.get(cls.__module__)]
    try:
        return hashlib.sha256("".join(map(inspect.getsource, parts)).encode()).hexdigest() if parts else ""
    except (OSError, TypeError):  # compiled, typed at a prompt, or sent here by value
        return ""


def of_env(env: Any) -> Provenance:
    """`env` is the user's own object, without wrappers."""
    cls: Any = type(env)
    modules = "covey", "gymnasium", "numpy", cls.__module__.partition(".")[0]
    found = ((name, getattr(sys.modules.get(name), "__version__", None)) for name in modules)
    versions = {name: version for name, version in found if isinstance(version, str)}
    source = {cls.__name__: digest} if (digest := _source_digest(cls)) else {}
    return {"versions": {"Python": platform.python_version(), **versions}, "source": source}


def changes(old: Provenance, new: Provenance) -> str:
    """A sentence, or nothing."""
    found = []
    for group, text in (
        ("source", "the source of {name} has changed"),
        ("files", "{name} has changed"),
        ("versions", "{name} has gone from {old} to {new}"),
    ):
        before, now = old.get(group, {}), new.get(group, {})
        found += [text.format(name=n, old=before[n], new=now[n]) for n in before if now.get(n, before[n]) != before[n]]
    return f"Since the checkpoint was saved, {listed(found)}." if found else ""
