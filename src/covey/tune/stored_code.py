"""Finding the code that a stored config names, among what the caller has loaded. Nothing is imported here."""

import inspect
import sys
from collections.abc import Mapping
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.store import values
from covey.store.values import Code

# Modules that the caller named, so that anything they define may be used. The script itself is one.
vouched_for: set[str] = {"__main__"}


def _loaded(module_name: str, qualified_name: str) -> Any:
    """The object, if its module is loaded and it is either vouched for or plainly an env or callbacks."""
    from covey.envs.source import is_env_class

    found: Any = sys.modules.get(module_name)
    for part in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if is_env_class(found) or (inspect.isclass(found) and hasattr(found, "on_episode_end")):
        return found
    return found if module_name in vouched_for and getattr(found, "__module__", None) == module_name else None


def _find(code: Code) -> Any:
    module_name, _, qualified_name = code.name.partition(":")
    if (found := _loaded(module_name, qualified_name)) is None:
        raise ConfigError(_how_to_bring(f"The stored config holds {code}", module_name if _is_importable(code) else ""))
    return found


def _is_importable(code: Code) -> bool:
    return not (code.name.startswith("__main__:") or code.name.endswith("()") or "<" in code.name)


def _how_to_bring(what: str, module_name: str) -> str:
    on_command_line = f"pass --import {module_name}" if module_name else "pass --import MODULE or --env"
    return (
        f"{what}. That is code, which is never loaded on a stored file's word. In Python, import or register it "
        f"first, or pass the config again; on the command line, {on_command_line}."
    )


def restored_config(stored: Mapping[str, Any], changes: Config) -> Config:
    """Decode a config or a search space, with `changes` in the place of those of its keys."""
    kept = {key: value for key, value in stored.items() if key not in changes}
    config: Config = values.decode(kept, _find) | changes
    return config


def require_loaded(config: Config, given: Config) -> None:
    """Refuse names in a stored PPO config, other than those in `given`, that would import a module."""
    from covey.envs.source import is_known_name, split_path

    evaluation = config.get("evaluation_config") or {}
    for key, value in (("env", config.get("env")), ("", evaluation.get("env")), ("callbacks", config.get("callbacks"))):
        for name in () if key in given else _names_in(value):
            module_name, attribute = split_path(name)
            is_loaded_id = (
                module_name in sys.modules
                and is_known_name(attribute)
                and attribute not in vars(sys.modules[module_name])
            )
            if not (is_known_name(name) or is_loaded_id or _loaded(module_name, attribute)):
                raise ConfigError(_how_to_bring(f"The stored config names {name!r}", module_name))


def _names_in(value: Any) -> list[str]:
    """The strings in a value, or among the options of a search over it."""
    options = value.get("grid_search") if isinstance(value, dict) else getattr(value, "categories", value)
    if isinstance(options, list | tuple):
        return [name for option in options for name in _names_in(option)]
    return [value] if isinstance(value, str) else []


def import_flags(space: Config) -> str | None:
    """The --import flags under which a command can run `space`, or None if only the script can."""
    from covey.envs import registry
    from covey.envs.source import is_known_name, split_path

    code, modules = values.code_in(values.encode(space)), vouched_for - {"__main__"}
    for name in _names_in([space.get("env"), space.get("callbacks")]):
        spec = sys.modules["gymnasium"].registry.get(name)
        if not is_known_name(name):
            modules.add(split_path(name)[0])
        elif not modules and (
            name in registry.creators or (spec and not str(spec.entry_point).startswith("gymnasium."))
        ):
            return None  # nothing says which module registered it
    if not all(map(_is_importable, code)):
        return None
    return "".join(f" --import {module}" for module in sorted(modules | {c.name.partition(":")[0] for c in code}))
