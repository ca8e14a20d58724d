"""The methods that RLlib calls on a model and covey does not. None of them is passed over in silence."""

import inspect
from collections.abc import Mapping
from typing import Any

from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.rl.policy.custom_model import is_adapter

_LOSSES = "custom_loss", "compute_self_supervised_loss"
_OF_VALUES = "The values are the second item that forward returns."
_OF_ACTORS = "The policy's outputs come from forward."
_OF_CRITICS = "SAC takes a critic in q_model_config."
# With what stands in their place. A user may have these for other ends, so they are not refused.
_NEVER_CALLED = {
    "metrics": "Report figures of your own from a callback.",
    **dict.fromkeys(("get_q_values", "get_twin_q_values", "build_q_model"), _OF_CRITICS),
    **dict.fromkeys(("get_policy_output", "get_action_model_outputs", "build_policy_model"), _OF_ACTORS),
    **dict.fromkeys(
        ("variables", "trainable_variables", "policy_variables", "q_variables"),
        "Every parameter that has requires_grad is trained.",
    ),
}
_NEVER_CALLED_ON_PLAIN_MODULES = {
    "get_initial_state": "A state begins at zero, and has the widths that state_sizes() gives.",
    **dict.fromkeys(("value_function", "compute_values", "get_state_value"), _OF_VALUES),
    **dict.fromkeys(("get_q_value_distributions", "forward_rnn"), _OF_ACTORS),
    **{f"{prefix}forward_{use}": _OF_ACTORS for prefix in ("", "_") for use in ("inference", "exploration", "train")},
}


def check_hooks(module_class: Any, config: Mapping[str, Any]) -> None:
    """Of a class that is to be trained. For an adapter, they are those of the class that it wraps."""
    never_called = _NEVER_CALLED
    called_by_adapter: tuple[str, ...] = ()
    if is_adapter(module_class):
        called_by_adapter = ("custom_loss", "metrics") if config.get("runs_losses") else ()
        module_class = config.get("model_class") or object
    else:
        never_called = _NEVER_CALLED | _NEVER_CALLED_ON_PLAIN_MODULES
    methods = {name: own for name, own in _users_methods(module_class).items() if name not in called_by_adapter}
    for name in _LOSSES:
        if name in methods:
            raise ConfigError(
                f"{module_class.__name__} defines {name}, which covey would never call. It runs only the custom_loss "
                "of a TorchModelV2, in an algorithm without a replay buffer. See docs/own-mathematics.md for others."
            )
    called = {name for method in methods.values() for name in method.__code__.co_names}
    for name, instead in never_called.items():
        if name in methods and name not in called:
            notify(f"{module_class.__name__}.{name} is never called. {instead}")


def _users_methods(module_class: type) -> dict[str, Any]:
    methods = {}
    for base in reversed(module_class.__mro__):
        if not base.__module__.startswith(("covey.", "torch.")):
            for name in vars(base):
                member = getattr(base, name, None)
                if inspect.isfunction(member) or inspect.ismethod(member):
                    methods[name] = inspect.unwrap(member)
    return methods
