"""A checkpoint's policies under today's settings and envs, which must fit them."""

from collections.abc import Mapping
from typing import Any

from covey.common.errors import ConfigError
from covey.common.notices import notify
from covey.common.wording import listed
from covey.envs.spaces import space_text
from covey.rl.algorithm import AlgorithmSpec, PolicyTrainer
from covey.rl.checkpoint import Stored
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.policy.description import PolicyDescription
from covey.rl.sampling.resources import Resources
from covey.rl.settings import Settings


def restored_policies(
    spec: AlgorithmSpec,
    settings: Settings,
    resources: Resources,
    stored: Stored,
    seen: Mapping[str, PolicyDescription],
) -> dict[str, PolicyTrainer[Any, Any]]:
    """A trainer for each stored policy, with its state loaded. `seen` describes those whose envs have been made."""
    _require_some_policies(settings, list(stored.state["policies"]))
    policies = {}
    for name, state in stored.state["policies"].items():
        saved = stored.description(name)
        spaces = seen[name].spaces if name in seen else saved.spaces
        if saved.log_format and spaces.log_format:  # the log may have grown, and must still be read as it was
            spaces = saved.spaces
        description = spec.describe_policy(settings.of_policy(name), spaces)
        saved.require_same_policy(description)
        if bool(saved.state_size) != settings.multiagent.centralized_critic:
            raise ConfigError(f"The checkpoint has centralized_critic={bool(saved.state_size)}. Set the same here.")
        point_out_new_spaces(saved, description)
        policies[name] = spec.new_trainer(settings.of_policy(name), description, resources)
        policies[name].load(state, stored.folder)
    return policies


def _require_some_policies(settings: Settings, stored: list[str]) -> None:
    """Raise if the checkpoint has none of the config's networks, or has a network where the config has a script."""
    roles = settings.multiagent.roles
    networks = [name for name, role in roles.items() if not role.script]
    if not networks and not settings.multiagent.policy_mapping_fn:
        networks = [DEFAULT_POLICY]
    lacking = [name for name in networks if name not in stored]
    has_network_for_script = any(role.script and name in stored for name, role in roles.items())
    if (networks and lacking == networks) or has_network_for_script:
        raise ConfigError(
            f"The checkpoint has networks for {listed(map(repr, stored))}, but this config for "
            f"{listed(map(repr, networks))}. Use its names, or copy one with set_weights(load_policy(...).weights)."
        )
    if lacking:
        notify(f"The checkpoint has no policy {listed(map(repr, lacking), 'or')}. That starts afresh.")


def point_out_new_spaces(saved: PolicyDescription, seen: PolicyDescription) -> bool:
    """Give a notice for each space of the env that is not the checkpoint's. Returns whether there was one."""
    differs = False
    for role in ("observation_space", "action_space"):
        old, new = getattr(saved, role), getattr(seen, role)
        if old != new:
            differs = True
            old_text, new_text = space_text(old)[:200], space_text(new)[:200]
            notify(f"The checkpoint's {role} was {old_text}. From here on it is the env's {new_text}.")
    return differs
