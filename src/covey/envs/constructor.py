"""Calling an env's class or creator, which may take one config dict, keywords, or nothing."""

import contextlib
import inspect
import os
import re
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import nearest

_SURELY_CONFIG = re.compile(r"_?(env_?)?(conf|configs?|configuration|cfg)(_?dict)?|env_?(ctx|context)|_", re.IGNORECASE)
_CONFIG_WORD = re.compile(r"\w*(conf|configs?|configuration|cfg|ctx|context|settings|params|options)|args")
# With one of these in it, as in use_context or config_path, a name stands for a number, a switch or a file.
_OTHER_WORD = re.compile(r"n|num|use|has|is|with|max|min|path|file|dir|name|len|length|size|dim|id|window|steps")
_NO_DICT = re.compile(r"((None|bool|int|float|str|(\w+\.)*Path|(typing\.)?(Optional|Union))\b[][ |,]*)+")


def construct(creator: Callable[..., Any], config: dict[str, Any], is_registered: bool) -> Any:
    if not takes_config(creator, config, is_registered):
        return creator(**config)
    # A key that names another parameter of a class sets that too, so that it is not passed over.
    named = {name: config[name] for name in _later_names(creator) if name in config and inspect.isclass(creator)}
    try:
        return creator(config, **named)
    except (KeyError, TypeError) as error:
        with contextlib.suppress(TypeError, ValueError):
            name = f"{getattr(creator, '__name__', 'the env creator')}{inspect.signature(creator)}"
            error.add_note(f"{name} was given env_config as one dict, with the keys {list(config)}.")
        raise


def takes_config(creator: Callable[..., Any], config: Mapping[str, Any], is_registered: bool) -> bool:
    """Whether `creator` takes `config` as one dict, as against keywords. Raises if neither way fits."""
    if (signature := _signature(creator)) is None:
        return True
    first = next(iter(signature.parameters.values()), None)
    takes_keywords = _binds(signature, **{str(key): value for key, value in config.items()})
    if first is not None and _binds(signature, config):
        if is_registered and not inspect.isclass(creator):
            return True
        if first.name not in config and _is_config(first, _later_names(creator), config, takes_keywords):
            return True
    if takes_keywords:
        return False
    raise ConfigError(
        f"env_config does not fit {getattr(creator, '__name__', 'the env creator')}{signature}: its keys are "
        f"{list(config)}. Make the keys match the parameters, or let the env take one argument named `config`."
    )


def needs_keyword(creator: Callable[..., Any], name: str) -> bool:
    parameter = signature.parameters.get(name) if (signature := _signature(creator)) else None
    return parameter is not None and parameter.default is parameter.empty


def _is_config(first: Parameter, later: list[str], config: Mapping[str, Any], takes_keywords: bool) -> bool:
    annotation = first.annotation if isinstance(first.annotation, str) else inspect.formatannotation(first.annotation)
    is_no_dict = _NO_DICT.fullmatch(annotation) or isinstance(first.default, int | float | str | os.PathLike)
    is_one_argument = first.kind is not first.VAR_POSITIONAL
    if _SURELY_CONFIG.fullmatch(first.name) and is_one_argument:
        return not (is_no_dict and takes_keywords)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", first.name).lower().split("_")
    if is_no_dict or any(map(_OTHER_WORD.fullmatch, words)):
        return False
    is_named_so, is_alone = is_one_argument and any(map(_CONFIG_WORD.fullmatch, words)), later in ([], ["render_mode"])
    if takes_keywords:
        return is_named_so and is_alone
    has_a_slip = any(key not in later and nearest(key, [first.name, *later]) for key in config)
    if is_named_so:
        return first.default is first.empty or is_alone or not has_a_slip
    could_be_dict = first.default is first.empty or isinstance(first.default, Mapping | None)
    return could_be_dict and is_alone and not has_a_slip


def _signature(creator: Callable[..., Any]) -> inspect.Signature | None:
    if inspect.isclass(creator) and creator.__init__ is object.__init__:
        return inspect.Signature()
    try:
        return inspect.signature(creator)
    except (TypeError, ValueError):
        return None


def _later_names(creator: Callable[..., Any]) -> list[str]:
    later = list(signature.parameters.values())[1:] if (signature := _signature(creator)) else []
    return [p.name for p in later if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def _binds(signature: inspect.Signature, /, *args: Any, **kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
