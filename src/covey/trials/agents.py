"""The options under "multiagent", as settings."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from covey.common.errors import ConfigError, CoveyError, OptionError
from covey.common.nested import Config
from covey.common.wording import brief, listed, suggestion
from covey.envs.scripted import RANDOM, Script, find_callable
from covey.rl.agents.mappings import ByPattern, by_own_name
from covey.rl.agents.settings import AgentMapping, MultiAgentSettings, Role, SelfPlaySettings
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.store.values import Code
from covey.trials.policy_classes import PolicyClassScript
from covey.trials.typed import typed

OWN_NAME = "agent_id"  # as a policy_mapping_fn, it gives each agent a policy of its name
Overriding = Callable[[str, Config], Mapping[str, Any]]  # from a policy and its options to the settings that differ
OPTIONS = "policies", "policy_mapping_fn", "policies_to_train", "count_steps_by", "centralized_critic", "self_play"


@dataclass(frozen=True)
class _UsersMapping:
    """A function of any of RLlib's generations."""

    function: Any
    positional: int
    keywords: tuple[str, ...]

    @classmethod
    def of(cls, function: Any) -> "_UsersMapping":
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # such as str
            return cls(function, 1, ())
        forms = [(2, ("worker",)), (2, ()), (3, ()), (1, ("episode", "worker")), (1, ("episode",)), (1, ())]
        second = [*signature.parameters.values(), None, None][1]
        if second and second.default not in (second.empty, None):  # as in `lambda agent, n=n:`
            forms = forms[3:]
        for positional, keywords in forms:
            try:
                signature.bind(*[None] * positional, **dict.fromkeys(keywords))
            except TypeError:
                continue
            return cls(function, positional, keywords)
        raise OptionError(
            f"policy_mapping_fn{signature} cannot be called. Write it as (agent_id, episode, **kwargs).",
            "policy_mapping_fn",
        )

    def __call__(self, agent: Any, episode: Any, worker: Any) -> str:
        offered = {"episode": episode, "worker": worker}
        try:
            return str(
                self.function(*(agent, episode, worker)[: self.positional], **{k: offered[k] for k in self.keywords})
            )
        except Exception as error:  # as covey's own error, it is not taken for a fault of the env
            raise CoveyError(f"policy_mapping_fn raised {type(error).__name__} for agent {agent!r}: {error}") from error


@dataclass(frozen=True)
class _UsersChoice:
    function: Any

    def __call__(self, name: str) -> bool:
        """RLlib also passes a batch, or None."""
        arguments = (name, None)[: len(inspect.signature(self.function).parameters)]
        try:
            return bool(self.function(*arguments))
        except Exception as error:
            raise ConfigError(
                f"policies_to_train raised {type(error).__name__} for {name!r}: {error}. It is asked once an "
                "iteration, with None for the batch."
            ) from error


def as_mapping(given: Any) -> AgentMapping | Code | None:
    if given is None or isinstance(given, Code):
        return given
    if isinstance(given, Mapping):
        choices = {str(agent): own if isinstance(own, list | tuple) else [own] for agent, own in given.items()}
        if not (choices and all(own and all(isinstance(name, str | int) for name in own) for own in choices.values())):
            raise OptionError(
                f"policy_mapping_fn must give agents policies' ids, as in {{'red_*': 'red'}}; got {brief(given)}.",
                "policy_mapping_fn",
            )
        return ByPattern({agent: list(map(str, own)) for agent, own in choices.items()})
    if isinstance(given, str) and given.lower() == OWN_NAME:
        return by_own_name
    if not (callable(given) or (isinstance(given, str) and (":" in given or "." in given))):
        raise OptionError(
            f"policy_mapping_fn must be a function, 'module:function', a dict by agent or {OWN_NAME!r}; "
            f"got {brief(given)}.",
            "policy_mapping_fn",
        )
    return _UsersMapping.of(find_callable(given, "policy_mapping_fn") if isinstance(given, str) else given)


def as_script(given: Any, role: str, config: Config) -> Script:
    code = find_callable(given, role) if isinstance(given, str) and given.lower() != RANDOM else given
    if isinstance(code, Code):
        return Script(code)
    if inspect.isclass(code) and hasattr(code, "compute_actions"):
        if any(base.__name__.startswith(("TorchPolicy", "TFPolicy", "NetworkPolicy")) for base in code.__mro__):
            raise OptionError(
                f"{role} is {code.__name__}, and covey runs no policy class that is built on RLlib's own. "
                "docs/own-mathematics.md shows how to add a term to a loss, and how to write an algorithm.",
                "policies",
            )
        return PolicyClassScript(code, config)
    if config:
        raise OptionError(f"{role} is a script, which takes no config. Use functools.partial.", "policies")
    return Script.of(code, role)


def _role(name: str, spec: Any, overriding: Overriding | None) -> Role:
    if not isinstance(spec, dict) or not isinstance(config := spec.get("config", {}), dict):
        raise OptionError(
            f"The policy {name!r} must be a PolicySpec whose config is a dict; got {brief(spec)}.", "policies"
        )
    given, spaces = spec.get("policy_class"), (spec.get("observation_space"), spec.get("action_space"))
    if given is not None:
        return Role(as_script(given, f"The policy {name!r}", config), *spaces)
    if config and overriding:
        return Role(None, *spaces, overriding(name, config))
    return Role(None, *spaces)


def _self_play(given: Any) -> SelfPlaySettings | None:
    if given is None or given is False:
        return None
    options = {} if given is True else given
    if not isinstance(options, Mapping):
        raise OptionError(f"self_play must be true, false or a dict of settings; got {brief(given)}.", "self_play")
    known = vars(SelfPlaySettings())
    for name in options.keys() - known:
        raise OptionError(
            f"self_play has no option {name!r}.{suggestion(name, known) or f' It has {listed(known)}.'}", str(name)
        )
    opponents = options.get("opponents") or {RANDOM: RANDOM}
    if not isinstance(opponents, Mapping):
        raise OptionError(f"self_play's opponents must be a dict by name; got {brief(opponents)}.", "opponents")
    scripts = {}
    for name, opponent in opponents.items():
        spec = opponent if isinstance(opponent, Mapping) else {"policy_class": opponent}
        scripts[str(name)] = as_script(spec.get("policy_class", name), f"The opponent {name!r}", spec.get("config", {}))
    return typed(SelfPlaySettings, {**options, "opponents": scripts})


def options_in(config: Mapping[str, Any]) -> Config:
    """The options for agents that a config holds, inside "multiagent" or by themselves."""
    return dict(config.get("multiagent") or {}) | {name: config[name] for name in OPTIONS if name in config}


def _mapped_policies(mapping: Any) -> list[str]:
    if not isinstance(mapping, ByPattern):
        return []
    return [name for names in mapping.policies.values() for name in names]


def policy_specs(group: Config) -> Config:
    """By name: the policies that `group` lists, or else those that its mapping names."""
    specs = group.get("policies") or {}
    if not isinstance(specs, dict):
        raise OptionError("policies is a search space, which only a Tuner or tune.run can use.", "policies")
    return specs or {name: {} for name in _mapped_policies(as_mapping(group.get("policy_mapping_fn")))}


def multi_agent_settings(
    group: Config, spaces: tuple[Any, ...] = (None, None), overriding: Overriding | None = None
) -> tuple[MultiAgentSettings, list[str]]:
    """The settings, and notices. `spaces` are for the agents that the env gives none."""
    given = {name: value for name, value in group.items() if value is not None}
    mapping = as_mapping(given.get("policy_mapping_fn"))
    roles = {name: _role(name, spec, overriding) for name, spec in policy_specs(given).items()}
    require_known("policy_mapping_fn", _mapped_policies(mapping), roles)
    trained, notices = given.get("policies_to_train"), []
    if isinstance(trained, list) and (roles or not mapping):
        notices = list(_about_trained(trained, roles or {DEFAULT_POLICY: Role()}))
    if isinstance(trained, Code):
        trained = None
    elif callable(trained):
        trained = _UsersChoice(trained)
    values = given | {
        "policies": roles or None,
        "policy_mapping_fn": mapping,
        "policies_to_train": trained,
        "self_play": _self_play(given.get("self_play")),
        "spaces": spaces,
    }
    return typed(MultiAgentSettings, values), notices


def require_known(option: str, used: list[str], known: Mapping[str, Any]) -> None:
    for name in used:
        if name not in known:
            hint = suggestion(name, known) or f" There are {listed(map(repr, known))}."
            raise OptionError(f"{option} names the policy {name!r}, which is not in policies.{hint}", option)


def _about_trained(trained: list[str], roles: Mapping[str, Role]) -> Iterator[str]:
    """A name may be that of a policy which a callback will add."""
    if not any(name in roles for name in trained):
        require_known("policies_to_train", trained, roles)
    for name in trained:
        if name not in roles:
            yield f"policies_to_train names {name!r}, which is not in policies.{suggestion(name, roles)}"
        elif roles[name].script:
            yield f"policies_to_train names {name!r}, which is a script, and does not learn."
