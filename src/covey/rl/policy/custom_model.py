"""Finding a user's module class, and checking what can be checked without making one."""

import importlib.util
import inspect
import sys
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.envs.source import import_for, split_path
from covey.envs.spaces import SpaceData, gymnasium_space
from covey.store.values import Code, among_loaded

CONTRACT = (
    "Give model={'custom_model': Net}, where Net is a torch.nn.Module with __init__(observation_space, num_outputs, "
    "**custom_model_config) and a forward(observation) that returns (policy outputs, values). See docs/networks.md."
)
ADAPTERS = "covey.rllib.models."
_RLLIBS = ("TorchModelV2", "TFModelV2", "ModelV2", "RLModule")


def is_module_class(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and inspect.isclass(value) and issubclass(value, torch.nn.Module))


def find(given: Any, config: Mapping[str, Any]) -> Any:
    """`given` is the class, or its dotted path."""
    found = given
    if isinstance(given, str):
        module_name, attribute = split_path(given)
        found = getattr(module_name and import_for(module_name, given, "custom_model"), attribute, None)
        if found is None:
            raise ConfigError(
                f"custom_model {given!r} is neither registered nor the path of a class, as in 'my_models.Net'. "
                f"{CONTRACT}"
            )
    bases = [base.__name__ for base in getattr(found, "__mro__", ())]
    if rllibs := next((name for name in _RLLIBS if name in bases), None):
        raise ConfigError(
            f"{found.__name__} derives from the real RLlib's {rllibs}. Import that from covey.rllib instead, or "
            "start the script with `covey run`."
        )
    if not is_module_class(found) or found.__module__.startswith("torch."):
        raise ConfigError(f"custom_model is {brief(given)}, which is not a torch module class of your own. {CONTRACT}")
    try:
        inspect.signature(found.__init__).bind(None, None, None, **_with_actions(found, config, None))
    except TypeError as error:
        raise ConfigError(f"{found.__name__} cannot be made: {error}. {CONTRACT}") from None
    return found


def is_adapter(module_class: Any) -> bool:
    """Whether it is one of covey's own, which wraps a class that was written for another library.

    An adapter is also told the `action_space`, gets images unscaled, and may get the `previous` action and reward.
    It may have a `distribution(outputs)`, whose result has `sample`, `mode`, `log_prob`, `entropy` and `kl`.
    If it `has_greedy_pass`, it is run within `acting_greedily()` wherever the policy does not explore.
    If it `has_own_loss`, each gradient step lowers its `own_loss`, and `take_statistics` says what that has reported.
    """
    return getattr(module_class, "__module__", "").startswith(ADAPTERS)


def _with_actions(module_class: Any, config: Mapping[str, Any], action_space: Any) -> Mapping[str, Any]:
    return {**config, "action_space": action_space} if is_adapter(module_class) else config


def make(module_class: Any, config: Mapping[str, Any], observed: SpaceData, acted: SpaceData, second: Any) -> Any:
    """A module that has its own copy of any layer in `config`."""
    from covey.rl.with_torch.ownership import with_own_layers

    arguments = _with_actions(module_class, with_own_layers(dict(config), {}), gymnasium_space(acted))
    return module_class(gymnasium_space(observed), second, **arguments)


def state_sizes(module_class: Any, *arguments: Any) -> list[int]:
    """`arguments` are those of `make`."""
    from covey.rl.with_torch.devices import Device

    device = Device()
    with device.in_use(), device.seeded(0):
        sizes = make(module_class, *arguments).state_sizes()
    if not (isinstance(sizes, list | tuple) and all(isinstance(size, Integral) and int(size) > 0 for size in sizes)):
        raise ConfigError(
            f"{module_class.__name__}.state_sizes() must return a list such as [64, 64]; got {brief(sizes)}."
        )
    return [int(size) for size in sizes]


def require_loaded(code: Code) -> Any:
    module_name, _, qualified_name = code.name.partition(":")
    if qualified_name.endswith("()"):
        raise ConfigError(
            f"The model's custom_model_config held a {qualified_name.removesuffix('()')}, and a checkpoint stores no "
            "such object. Give load_policy the custom_model_config again. A layer in it needs only its shape, since "
            "its weights come from the checkpoint."
        )
    if module_name.startswith(ADAPTERS) and importlib.util.find_spec(module_name):
        importlib.import_module(module_name)
    found = among_loaded(module_name, qualified_name)
    if not (is_module_class(found) or (inspect.isclass(found) and any(map(is_adapter, found.__mro__)))):
        raise ConfigError(
            f"The checkpoint's model needs {code}. That is code, which is never loaded on a stored file's word. Import "
            f"it first (on the command line, --import {'FILE.py' if module_name == '__main__' else module_name}), or "
            "give load_policy a custom_model and custom_model_config."
        )
    return found
