"""RLlib's options under "multiagent", as the core's."""

from collections.abc import Mapping
from typing import Any

from covey.common.errors import OptionError
from covey.common.nested import Config
from covey.common.wording import brief, suggestion
from covey.compat.ray.rllib.class_paths import mapping_function
from covey.compat.ray.rllib.option_table import OptionTable, drop_unsupported
from covey.compat.ray.rllib.options import OF_AGENTS
from covey.compat.ray.rllib.policy_forms import plain_space, plain_spec
from covey.rl.agents.lineup import ROLES
from covey.rl.agents.settings import MultiAgentSettings
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.trials import agents
from covey.trials.catalogue import ALGORITHMS

_OVERRIDES = "algorithm_config_overrides_per_module"
_ALIKE = {"DDPG", "TD3"}, {"DQN", "APEX"}, {"A2C", "A3C"}  # RLlib gives each pair one policy class


def multi_agent_settings(
    table: OptionTable, group: Config, spaces: tuple[Any, Any], overriding: agents.Overriding
) -> tuple[MultiAgentSettings, list[str]]:
    """The settings, and notices. `spaces` are those that the config gives beside the env."""
    group = dict(group)
    notices = drop_unsupported(group, table.all_inert, table.all_refused)
    for name in group.keys() - OF_AGENTS.keys():
        raise OptionError(f"multiagent has no option {name!r}.{suggestion(name, OF_AGENTS)}", str(name))
    group["policy_mapping_fn"] = mapping_function(group.get("policy_mapping_fn"))
    specs = _with_overrides(agents.policy_specs(group), group.pop(_OVERRIDES, None) or {})
    group["policies"] = {name: _without_built_in_class(table, name, spec) for name, spec in specs.items()}
    self_play = group.get("self_play")
    if isinstance(self_play, Mapping) and isinstance(self_play.get("opponents"), Mapping):
        opponents = {name: plain_spec(str(name), spec) for name, spec in self_play["opponents"].items()}
        group["self_play"] = {**self_play, "opponents": opponents}
    plain_spaces = tuple(plain_space(space, f"config's {role}") for space, role in zip(spaces, ROLES, strict=True))
    settings, remarks = agents.multi_agent_settings(group, plain_spaces, overriding)
    return settings, notices + remarks


def _with_overrides(specs: Config, overrides: Any) -> Config:
    if not (
        isinstance(overrides, Mapping)
        and all(isinstance(options, Mapping) or hasattr(options, "algo_class") for options in overrides.values())
    ):
        raise OptionError(f"{_OVERRIDES} must be a dict of options by policy; got {brief(overrides)}.", _OVERRIDES)
    for policy, options in overrides.items():
        name, specs = str(policy), specs or {DEFAULT_POLICY: {}}
        agents.require_known(_OVERRIDES, [name], specs)
        config = specs[name].get("config", {}) | plain_spec(name, {"config": options}).get("config", {})
        specs = specs | {name: specs[name] | {"config": config}}
    return specs


def _without_built_in_class(table: OptionTable, name: str, spec: Any) -> Any:
    """The policy class of the algorithm that trains says nothing new, and that of another is refused."""
    given = spec.get("policy_class") if isinstance(spec, dict) else None
    if not (isinstance(given, str) and given.upper() in ALGORITHMS):
        return spec
    trained_by = table.spec.name
    if given.upper() != trained_by and {given.upper(), trained_by} not in _ALIKE:
        raise OptionError(
            f"The policy {name!r} is {given}'s, but {trained_by} trains all of them. For a fixed opponent, "
            "give covey.load_policy(checkpoint) as its policy_class.",
            "policies",
        )
    return {key: value for key, value in spec.items() if key != "policy_class"}
