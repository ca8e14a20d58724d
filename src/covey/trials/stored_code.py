"""Finding the code that a stored config names, among what the caller has loaded. Nothing is imported here."""

import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Config, flatten
from covey.search.spaces import Choice
from covey.store import values
from covey.store.names import SECRETS
from covey.store.values import Code

# Modules that the caller named, so that anything they define may be used. The script itself is one.
vouched_for: set[str] = {"__main__"}
registered_names: set[str] = set()  # of models, which a stored config may then name
_CODE_KEYS = ("env", "callbacks", "callbacks_class", "custom_model")
_SCRIPT_KEYS = ("policy_mapping_fn", "policy_class", "opponents", "correct")
_USERS_OWN = ("env_config", "custom_model_config")


def _loaded(module_name: str, qualified_name: str) -> Any:
    """The object, if its module is loaded and it is vouched for, a user's function, or a class that covey can use."""
    from covey import nn
    from covey.algorithms import Algorithm
    from covey.envs.source import is_env_class, is_users_code
    from covey.rl.policy.custom_model import is_adapter, is_module_class

    found = values.among_loaded(module_name, qualified_name)
    if (
        is_env_class(found)
        or (inspect.isclass(found) and (hasattr(found, "on_episode_end") or hasattr(found, "compute_actions")))
        or (inspect.isfunction(found) and found.__module__ == module_name and is_users_code(found))
        or is_module_class(found)
        or (inspect.isclass(found) and issubclass(found, nn.Module | Algorithm))
        or (inspect.isclass(found) and any(map(is_adapter, found.__mro__)))
    ):
        return found
    return found if module_name in vouched_for and getattr(found, "__module__", None) == module_name else None


def find_loaded(code: Code) -> Any:
    """Or None."""
    return _loaded(*code.name.split(":", 1)) if ":" in code.name else None


def _find(code: Code) -> Any:
    if isinstance(code, values.Secret):
        raise ConfigError(
            f"The stored config has {code.name!r} in the place of a secret, which is kept only in the {SECRETS} of the "
            "experiment's own folder. Copy that file, or give the option again, as in from_checkpoint(path, "
            "env_config=...), covey eval --env-config or a resume of the script."
        )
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


def with_secrets_from(stored: Any, given: Any) -> Any:
    """An encoded config in which each secret that `given` has in the same place is replaced by that."""
    if not (isinstance(stored, dict) and given is not None):
        return stored
    if "$secret" in stored:
        return values.encode(given)
    if not isinstance(given, Mapping):
        return stored
    return {key: with_secrets_from(item, given.get(key)) for key, item in stored.items()}


def restored_config(stored: Mapping[str, Any], changes: Config) -> Config:
    """Decode a config or a search space, with `changes` in the place of those of its keys."""
    kept = {key: value for key, value in stored.items() if key not in changes}
    for path, code in flatten(values.decode(kept)).items():
        if type(code) is Code and (option := _agents_option(path)) and find_loaded(code) is None:
            module_name = code.name.partition(":")[0]
            raise ConfigError(
                f"The stored config's {path} is {code}. That is code, which is not stored. Pass it again, as in "
                f"from_checkpoint(path, {option}=...) or Tuner.restore(path, param_space=...), or run the script with "
                f"resume='AUTO'{f'; on the command line, pass --import {module_name}' if _is_importable(code) else ''}."
            )
    config: Config = values.decode(kept, _find) | changes
    return config


def _agents_option(path: str) -> str | None:
    """The option for agents that a path in a config lies under."""
    options = ("evaluation_config", "policies", "policy_mapping_fn", "policies_to_train", "self_play")
    found = [part for part in path.split("/") if part in options]
    return found[0] if found and found != ["evaluation_config"] and "custom_model" not in path else None


def require_loaded(config: Config, given: Config) -> None:
    """Refuse names in a stored algorithm's config, other than under the keys of `given`, that would import a module."""
    from covey.envs.agents.pettingzoo import is_env_module
    from covey.envs.source import is_imported_maker, is_known_name, split_path

    if config.get("input_allow_pickle") and "input_allow_pickle" not in given:
        raise ConfigError(
            "The stored config has input_allow_pickle=True, and pickles are never loaded on a stored file's word. "
            "Pass it again, or run the script or the experiment's file with resume."
        )
    for name in _code_names({key: value for key, value in config.items() if key not in given}):
        module_name, attribute = split_path(name)
        module = sys.modules.get(module_name)
        is_loaded_id = module and is_known_name(attribute) and not hasattr(module, attribute)
        if not (
            is_known_name(name)
            or name in registered_names
            or is_loaded_id
            or is_imported_maker(name)
            or _loaded(module_name, attribute)
            or is_env_module(sys.modules.get(name))
        ):
            raise ConfigError(_how_to_bring(f"The stored config names {name!r}", module_name))


def _code_names(value: Any, is_code: bool = False) -> list[str]:
    """The text that stands for an env, callbacks or a model, at any depth and in any search space."""
    from covey.rl.offline.data_set import is_file_name

    if isinstance(value, dict):
        value = {key: item for key, item in value.items() if key != "policy_mapping_fn" or not _is_table(item)}
        scripts = [_paths(item) for key, item in value.items() if key in _SCRIPT_KEYS]
        scripts.append([path for path in _paths(value.get("warm_start")) if not is_file_name(path)])
        parts = [(paths, True) for paths in scripts] + [
            (item, is_code or key in _CODE_KEYS) for key, item in value.items() if is_code or key not in _USERS_OWN
        ]
    elif isinstance(value, list | tuple | Choice):
        parts = [(item, is_code) for item in (value.categories if isinstance(value, Choice) else value)]
    else:
        return [value] if is_code and isinstance(value, str) else []
    return [name for part in parts for name in _code_names(*part)]


def _is_table(mapping: Any) -> bool:
    return isinstance(mapping, dict) and "grid_search" not in mapping


def _paths(value: Any) -> list[str]:
    """Text such as "random" stands for something built in."""
    if isinstance(value, dict | list | tuple | Choice):
        items = value.values() if isinstance(value, dict) else value.categories if isinstance(value, Choice) else value
        return [path for item in items for path in _paths(item)]
    return [value] if isinstance(value, str) and (":" in value or "." in value) else []


def needed_imports(space: Config) -> list[str] | None:
    """What a command must import to run `space`, or None if only the script can. A user's file goes by its path."""
    import gymnasium

    from covey.envs import registry
    from covey.envs.source import is_known_name, split_path

    code, modules = values.code_in(values.encode(space)), vouched_for - {"__main__"}
    for name in _code_names(space):
        spec = gymnasium.registry.get(name)
        if name in registered_names:
            if not modules:
                return None
        elif not is_known_name(name):
            modules.add(split_path(name)[0])
        elif not modules and (
            name in registry.creators or (spec and not str(spec.entry_point).startswith(("gymnasium.", "covey.")))
        ):
            return None  # nothing says which module registered it
    if not all(map(_is_importable, code)):
        return None
    return sorted(map(_file_or_name, modules | {one.name.partition(":")[0] for one in code}))


def _file_or_name(module_name: str) -> str:
    file = Path(getattr(sys.modules.get(module_name), "__file__", None) or "")
    return (
        str(file.absolute()) if file.name == f"{module_name}.py" and "site-packages" not in file.parts else module_name
    )


def without_code(value: Any, is_script: bool = False) -> Any:
    """With a name in the place of each path to a mapping or a script, so that reading the config imports nothing."""
    if isinstance(value, dict):
        keys = (*_SCRIPT_KEYS, "evaluation_mapping")
        return {
            key: item
            if key in _USERS_OWN or (key in keys and key != "opponents" and _is_table(item))
            else without_code(item, is_script or key in keys)
            for key, item in value.items()
        }
    return Code(value) if is_script and isinstance(value, str) and _paths(value) else value
