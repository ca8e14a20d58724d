"""Giving each model weights of its own, also where its layers were made outside it."""

import copy
import functools
import inspect
import weakref
from typing import Any

from torch import Tensor, nn

from covey.common.errors import ConfigError
from covey.common.notices import notify

DEEPEST = 8  # levels of containers and attributes that are searched for layers
# By id: the layers and the weights of every model that is alive.
_owned: "weakref.WeakValueDictionary[int, nn.Module | Tensor]" = weakref.WeakValueDictionary()


def with_own_layers(value: Any, memo: dict[int, Any]) -> Any:
    """A model's arguments, with a copy of whatever holds layers or tensors. All else stays the same object."""
    if not _holds_weights(value, set()):
        return value
    if type(value) is dict:
        return {key: with_own_layers(item, memo) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(with_own_layers(item, memo) for item in value)
    return _copied(value, memo)


def _holds_weights(value: Any, seen: set[int], depth: int = 0) -> bool:
    if isinstance(value, nn.Module | Tensor):
        return True
    is_code = inspect.isclass(value) or inspect.ismodule(value) or inspect.isfunction(value)
    if is_code or id(value) in seen or depth == DEEPEST:
        return False
    seen.add(id(value))
    if isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, list | tuple):
        parts = list(value)
    elif isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif inspect.ismethod(value):
        parts = [value.__self__]
    else:
        parts = list(getattr(value, "__dict__", {}).values())
    return any(_holds_weights(part, seen, depth + 1) for part in parts)


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return copy.deepcopy(value, memo)
    except (TypeError, RuntimeError) as error:
        if not (isinstance(value, nn.Module) and any(weight.requires_grad for weight in value.parameters())):
            return value  # a frozen layer can be shared, and the layers within another object are seen to later
        raise ConfigError(
            f"Each copy of a model needs its own {type(value).__name__}, but copy.deepcopy fails on it: {error}. "
            "Make or load it in the model's __init__."
        ) from None


def take_ownership(model: nn.Module, is_copy: bool) -> None:
    """Part a new model from the layers that another has too, as when its class uses a global one.

    A copy, such as a target network or one that acts, gets its own. Models that learn go on sharing, as they do in
    RLlib, since that is what such a class asks for.
    """
    if is_copy:
        _replace_owned(model, {})
    for name, weight in model.named_parameters():
        if id(weight) in _owned and weight.requires_grad:
            notify(
                f"Two models hold the same {name}, and both will train it. For each to have "
                "its own, make the layer in __init__, or pass it in custom_model_config.",
                topic="shared layer",
            )
    for tensor in (*model.parameters(), *model.buffers()):
        if id(tensor) not in _owned and not nn.parameter.is_lazy(tensor):
            tensor.data = tensor.data.clone()  # it may be a view of the user's array
        _owned[id(tensor)] = tensor
    for layer in model.modules():
        _owned[id(layer)] = layer


def _replace_owned(module: nn.Module, memo: dict[int, Any]) -> None:
    # These dicts also list a part that has two names under both.
    for name, part in (module._modules | module._parameters | module._buffers).items():
        if id(part) in _owned:
            setattr(module, name, _copied(part, memo))
        elif isinstance(part, nn.Module):
            _replace_owned(part, memo)
