"""Calling an env's class or creator, which may take one config dict, keywords, or nothing."""

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

from covey.common.errors import ConfigError
from covey.common.wording import nearest

_CONFIG_NAME = re.compile(r"conf|cfg|ctx|context|settings|params|options|^_?args$|^_$", re.IGNORECASE)


def construct(creator: Callable[..., Any], config: dict[str, Any], is_registered: bool) -> Any:
    if require_fit(creator, config, is_registered) == "keywords":
        return creator(**config)
    try:
        return creator(config)
    except (KeyError, TypeError) as error:
        with contextlib.suppress(TypeError, ValueError):
            name = f"{getattr(creator, '__name__', 'the env creator')}{inspect.signature(creator)}"
            error.add_note(f"{name} was given env_config as one dict, with the keys {list(config)}.")
        raise


def require_fit(
    creator: Callable[..., Any], config: Mapping[str, Any], is_registered: bool
) -> Literal["config", "keywords"]:
    """How `creator` takes `config`. Raises if neither way fits."""
    try:
        signature = inspect.signature(creator)
    except (TypeError, ValueError):
        return "config"
    if inspect.isclass(creator) and creator.__init__ is object.__init__:
        signature = inspect.Signature()
    first = next(iter(signature.parameters.values()), None)
    takes_one, takes_keywords = _binds(signature, config), _binds(signature, **{str(k): v for k, v in config.items()})
    if first is not None and takes_one:
        is_named_so = bool(_CONFIG_NAME.search(first.name)) and first.kind is not first.VAR_POSITIONAL
        if (is_named_so and first.name not in config) or (is_registered and not inspect.isclass(creator)):
            return "config"
        could_be_dict = first.default is first.empty or first.default is None or isinstance(first.default, Mapping)
        names_a_parameter = any(nearest(key, signature.parameters) for key in config)
        others = [p.name for p in signature.parameters.values() if p is not first and p.kind is not p.VAR_KEYWORD]
        is_alone = others in ([], ["render_mode"]) and first.annotation not in (int, float, str, "int", "float", "str")
        if not takes_keywords and could_be_dict and is_alone and not names_a_parameter:
            return "config"
    if takes_keywords:
        return "keywords"
    raise ConfigError(
        f"env_config does not fit {getattr(creator, '__name__', 'the env creator')}{signature}: its keys are "
        f"{list(config)}. Make the keys match the parameters, or let the env take one argument named `config`."
    )


def _binds(signature: inspect.Signature, /, *args: Any, **kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
