"""The settings of a `covey.algorithms` object as data that an experiment can store and search over, and back."""

import dataclasses
import functools
import typing
from collections.abc import Mapping
from typing import Any, cast

from covey import nn
from covey.algorithms import Algorithm, CustomAlgorithm, Schedule
from covey.common.errors import ConfigError, OptionError
from covey.common.nested import Config
from covey.common.recipes import recipe_of
from covey.common.wording import brief, listed, suggestion
from covey.search.spaces import Choice, is_grid
from covey.trials.typed import typed

_OF_MLP = "layers", "activation", "layer_norm"
_OF_SETS = [field.name for field in dataclasses.fields(nn.Sets) if field.name != "layers"]


def setting_names(algorithm_class: type[Algorithm]) -> list[str]:
    return [field.name for field in dataclasses.fields(algorithm_class)]


def require_sound_class(algorithm_class: type[Algorithm]) -> None:
    """Refuse a subclass of the user's whose settings would not take effect."""
    name, fields = algorithm_class.__name__, setting_names(algorithm_class)
    for base in algorithm_class.__mro__:
        declared = vars(base).keys() & {*fields, *vars(base).get("__annotations__", ())} - {"acts_by", "has_target"}
        if base.__module__.startswith("covey.") or not declared:
            continue
        if "__dataclass_fields__" not in vars(base):
            raise ConfigError(f"{base.__name__} has settings. Put @dataclass(frozen=True, kw_only=True) above it.")
        if untyped := sorted(declared - vars(base).get("__annotations__", {}).keys()):
            raise ConfigError(f"{base.__name__} sets {listed(untyped)} without a type, so it is no setting. Add one.")
    if issubclass(algorithm_class, CustomAlgorithm):
        return
    built_in = next(base for base in algorithm_class.__mro__ if base.__module__.startswith("covey."))
    if not hasattr(built_in, "_spec"):
        raise ConfigError(f"{name} is no algorithm by itself. Use one such as PPO, or subclass CustomAlgorithm.")
    if added := [field for field in fields if field not in setting_names(built_in)]:
        raise ConfigError(f"{name} adds {listed(added)}, which {built_in.__name__} would ignore. Leave that out.")


def as_data(algorithm: Algorithm) -> Config:
    return {name: _plain(getattr(algorithm, name)) for name in setting_names(type(algorithm))}


def _plain(value: Any) -> Any:
    if isinstance(value, nn.MLP):
        layers = list(value.layers)
        if value.activation == "tanh" and value.layer_norm is False:
            return layers
        return {"layers": layers, "activation": value.activation, "layer_norm": value.layer_norm}
    if isinstance(value, nn.Sets):
        return {"layers": list(value.layers), "sets": value.options()}
    if isinstance(value, functools.partial) and not value.args:
        return recipe_of(value, "A partial")
    if isinstance(value, Choice):
        return Choice([_plain(option) for option in value.categories])
    if is_grid(value):
        return {"grid_search": [_plain(option) for option in value["grid_search"]]}
    return value


def from_data(algorithm_class: type[Algorithm], data: Mapping[str, Any]) -> Algorithm:
    """One trial's algorithm, with its numbers checked against their types."""
    settings = dict(data)
    for name, value in data.items():
        if isinstance(value, Mapping) and value.keys() == {"code", "options"}:
            settings[name] = functools.partial(value["code"], **value["options"])
    for name in _network_settings(algorithm_class) & data.keys():
        settings[name] = _network(name, settings[name])
    checked_type = _checked_part(cast(type, algorithm_class))
    names = {field.name for field in dataclasses.fields(checked_type)} & settings.keys()
    checked: object = typed(checked_type, {name: settings[name] for name in names})
    return algorithm_class(**settings | {name: getattr(checked, name) for name in names})


def _network(name: str, given: Any) -> Any:
    if isinstance(given, list | tuple):
        given = {"layers": given}
    if isinstance(given, Mapping) and isinstance(given.get("sets"), Mapping):
        for key in (given.keys() - {"layers", "sets"}) | (given["sets"].keys() - set(_OF_SETS)):
            problem = f"{name} has layers and sets, and its sets has {listed(_OF_SETS, most=9)}, but no {key!r}."
            raise OptionError(problem + suggestion(key, _OF_SETS), name)
        return nn.Sets(*given.get("layers", ()), **given["sets"])
    if isinstance(given, Mapping):
        for key in given.keys() - set(_OF_MLP):
            raise OptionError(f"{name} has {listed(_OF_MLP)}, but no {key!r}.{suggestion(key, _OF_MLP)}", name)
        options = {key: value for key, value in given.items() if key != "layers"}
        return nn.MLP(*given.get("layers", ()), **options)
    if isinstance(given, nn.Module):
        raise OptionError(
            f"{name} takes the class {type(given).__name__}, not an instance, since covey makes it from the number of "
            "its inputs. Give further arguments with functools.partial.",
            name,
        )
    if not callable(given):
        raise OptionError(f"{name} must be an nn.MLP or a subclass of nn.Module; got {brief(given)}.", name)
    return given


def _network_settings(algorithm_class: type[Algorithm]) -> set[str]:
    fields = dataclasses.fields(algorithm_class)
    return {"network"} | {field.name for field in fields if isinstance(field.default, nn.MLP)}


@functools.cache
def _checked_part(algorithm_class: type) -> type:
    """A dataclass of the settings whose type is a number, a switch or text, or may be."""

    def is_simple(hint: Any) -> bool:
        if typing.get_origin(hint) is typing.Annotated:
            hint = typing.get_args(hint)[0]
        return hint in (int, float, bool, str, type(None)) or typing.get_origin(hint) is typing.Literal

    def is_checked(hint: Any) -> bool:
        is_union = typing.get_origin(hint) in (typing.Union, type(int | None))
        return all(is_simple(one) or one == Schedule for one in (typing.get_args(hint) if is_union else [hint]))

    fields = [(field.name, field.type, None) for field in dataclasses.fields(algorithm_class) if is_checked(field.type)]
    return dataclasses.make_dataclass(algorithm_class.__name__, fields)
