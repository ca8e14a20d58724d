"""Finding a user's module class, and checking what can be checked without making one."""

import inspect
import sys
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.envs.source import import_for, split_path
from covey.store.values import Code, among_loaded

CONTRACT = (
    "Give model={'custom_model': Net}, where Net is a torch.nn.Module with __init__(observation_space, num_outputs, "
    "**custom_model_config) and a forward(observation) that returns (policy outputs, values). See docs/networks.md."
)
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
            raise ConfigError(f"custom_model {given!r} is not the path of a class, as in 'my_models.Net'. {CONTRACT}")
    bases = [base.__name__ for base in getattr(found, "__mro__", ())]
    if rllibs := next((name for name in _RLLIBS if name in bases), None):
        raise ConfigError(f"{found.__name__} is one of RLlib's {rllibs} classes, which covey does not run. {CONTRACT}")
    if not is_module_class(found) or found.__module__.startswith("torch."):
        raise ConfigError(f"custom_model is {brief(given)}, which is not a torch module class of your own. {CONTRACT}")
    try:
        inspect.signature(found.__init__).bind(None, None, None, **config)
    except TypeError as error:
        raise ConfigError(f"{found.__name__} cannot be made: {error}. {CONTRACT}") from None
    return found


def state_sizes(module_class: Any, arguments: tuple[Any, ...], config: Mapping[str, Any]) -> list[int]:
    from covey.rl.with_torch.devices import Device

    with Device().seeded(0):
        sizes = module_class(*arguments, **config).state_sizes()
    if not (isinstance(sizes, list | tuple) and all(isinstance(size, Integral) and int(size) > 0 for size in sizes)):
        raise ConfigError(
            f"{module_class.__name__}.state_sizes() must return a list such as [64, 64]; got {brief(sizes)}."
        )
    return [int(size) for size in sizes]


def require_loaded(code: Code) -> Any:
    module_name, _, qualified_name = code.name.partition(":")
    if not is_module_class(found := among_loaded(module_name, qualified_name)):
        raise ConfigError(
            f"The checkpoint's model needs {code}. That is code, which is never loaded on a stored file's word. Import "
            f"it first (on the command line, --import {'FILE.py' if module_name == '__main__' else module_name}), or "
            "give load_policy a custom_model and custom_model_config."
        )
    return found
