"""Finding the code that a stored config names, among what the caller has loaded. Nothing is imported here."""

import inspect
import sys
from collections.abc import Mapping
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.search.spaces import Choice
from covey.store import values
from covey.store.values import Code

# Modules that the caller named, so that anything they define may be used. The script itself is one.
vouched_for: set[str] = {"__main__"}
_CODE_KEYS = ("env", "callbacks", "callbacks_class", "custom_model")
_USERS_OWN = ("env_config", "custom_model_config")


def _loaded(module_name: str, qualified_name: str) -> Any:
    """The object, if its module is loaded and it is either vouched for or plainly an env, callbacks or a model."""
    from covey.envs.source import is_env_class
    from covey.rl.policy.custom_model import is_module_class

    found = values.among_loaded(module_name, qualified_name)
    if is_env_class(found) or (inspect.isclass(found) and hasattr(found, "on_episode_end")) or is_module_class(found):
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
    """Refuse names in a stored algorithm's config, other than under the keys of `given`, that would import a module."""
    from covey.envs.source import is_known_name, split_path

    for name in _code_names({key: value for key, value in config.items() if key not in given}):
        module_name, attribute = split_path(name)
        module = sys.modules.get(module_name)
        is_loaded_id = module and is_known_name(attribute) and not hasattr(module, attribute)
        if not (is_known_name(name) or is_loaded_id or _loaded(module_name, attribute)):
            raise ConfigError(_how_to_bring(f"The stored config names {name!r}", module_name))


def _code_names(value: Any, is_code: bool = False) -> list[str]:
    """The text that stands for an env, callbacks or a model, at any depth and in any search space."""
    if isinstance(value, dict):
        parts = [
            (item, is_code or key in _CODE_KEYS) for key, item in value.items() if is_code or key not in _USERS_OWN
        ]
    elif isinstance(value, list | tuple | Choice):
        parts = [(item, is_code) for item in (value.categories if isinstance(value, Choice) else value)]
    else:
        return [value] if is_code and isinstance(value, str) else []
    return [name for part in parts for name in _code_names(*part)]


def import_flags(space: Config) -> str | None:
    """The --import flags under which a command can run `space`, or None if only the script can."""
    import gymnasium

    from covey.envs import registry
    from covey.envs.source import is_known_name, split_path

    code, modules = values.code_in(values.encode(space)), vouched_for - {"__main__"}
    for name in _code_names(space):
        spec = gymnasium.registry.get(name)
        if not is_known_name(name):
            modules.add(split_path(name)[0])
        elif not modules and (
            name in registry.creators or (spec and not str(spec.entry_point).startswith("gymnasium."))
        ):
            return None  # nothing says which module registered it
    if not all(map(_is_importable, code)):
        return None
    return "".join(f" --import {module}" for module in sorted(modules | {c.name.partition(":")[0] for c in code}))
