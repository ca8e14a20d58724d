"""Reading and replacing values deep in a config."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Config, is_dict
from covey.common.spelled import spellings_of
from covey.search.spaces import is_grid

KeyPath = tuple[Any, ...]
Spelling = Callable[[Any], str]  # gives one name for all the spellings of a top-level key
MISSING: Any = object()


def label(path: KeyPath) -> str:
    return "/".join(map(str, path))


def value_at(value: Any, path: KeyPath) -> Any:
    """MISSING where there is none."""
    for key in path:
        try:
            value = value[key]
        except (LookupError, TypeError):
            return MISSING
    return value


def replaced(container: Any, path: KeyPath, value: Any) -> Any:
    if not path:
        return value
    if container is MISSING or container is None:
        container = {}
    if not isinstance(container, dict | list | tuple) or is_grid(container):
        raise ConfigError(f"{label(path)} cannot be set on its own: what should hold it is not a plain dict.")
    copy: Any = dict(container) if isinstance(container, dict) else list(container)
    copy[path[0]] = replaced(value_at(container, path[:1]), path[1:], value)
    return tuple(copy) if isinstance(container, tuple) else copy


def path_in(config: Any, name: Any, spelling: Spelling | None = None) -> KeyPath:
    """The path that a key or a slash path stands for, spelled as `config` spells it."""
    spelling = spelling or spellings_of(config).key_of
    keys = list(config) if isinstance(config, dict) else range(len(config)) if isinstance(config, list | tuple) else []
    if name in keys:
        return (name,)
    head, slash, rest = str(name).partition("/")
    key = next((key for key in reversed(keys) if spelling(key) == spelling(head)), MISSING)
    if key is MISSING and "/" in spelling(head):  # another name for a key further in
        return path_in(config, spelling(name), spelling)
    key = head if key is MISSING else key
    return (key, *path_in(value_at(config, (key,)), rest)) if slash else (key,)


def leaves(config: Any, changes: Mapping[Any, Any], spelling: Spelling | None = None) -> Iterator[tuple[KeyPath, Any]]:
    """`changes` may be nested or have slash paths. A dict in it merges, unless it stands for a searched value."""
    for name, value in changes.items():
        path = path_in(config, name, spelling)
        old = value_at(config, path)
        if is_dict(value) and value and (old is MISSING or (is_dict(old) and not is_grid(old))):
            yield from (((*path, *inner), leaf) for inner, leaf in leaves(old, value))
        else:
            yield path, value


def overlaid(config: Config, changes: Mapping[Any, Any], spelling: Spelling | None = None) -> Config:
    for path, value in leaves(config, changes, spelling):
        config = replaced(config, path, value)
    return config
