"""Which of a checkpoint's policies plays each agent, and the code of those that are scripts."""

import functools
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.envs.scripted import Script
from covey.rl.agents.settings import AgentMapping
from covey.rl.checkpoint import Stored
from covey.rl.iteration import OTHERS
from covey.store import values
from covey.trials import stored_code
from covey.trials.agents import as_mapping, as_script, options_in

MAPPING = "policy_mapping_fn"


class Casting:
    """It goes by the steps that the checkpoint has counted for each seat, and by its mapping where those leave doubt.

    `known` is the config with its code, if the caller has it. `scripts` are given by hand, by their policies' names.
    """

    def __init__(self, stored: Stored, known: Config | None = None, scripts: Mapping[str, Any] | None = None) -> None:
        self.stored, state = stored, stored.state
        self.networks: list[str] = list(state["policies"])
        self.trained: list[str] = list(state.get("trained") or self.networks)
        self.names: list[str] = [*self.networks, *state.get("scripts", ())]
        self._is_live = bool(known)
        self._config: Config = known or values.decode(state["config"])
        self._steps: dict[str, dict[str, int]] = {}  # by agent, and then by policy
        for name in self.names:
            for agent, steps in stored.seats.get(name, {}).items():
                self._steps.setdefault(agent, {})[name] = steps
        self._scripts: dict[str, Script] = {}
        for name, given in (scripts or {}).items():
            if name not in state.get("scripts", ()):
                raise ConfigError(f"opponent names {name!r}, but no script of that name played in training.")
            self._scripts[name] = as_script(given, f"The opponent {name!r}", {})

    def _at_hand(self, key: str, given: Any) -> Any:
        """The code that a config's value stands for, or None if that is not loaded. Nothing is imported for it."""
        if self._is_live:
            return given
        if isinstance(given, values.Code):
            return stored_code.find_loaded(given)
        try:
            stored_code.require_loaded({key: given}, {})
        except ConfigError:
            return None
        return given

    def _mapping_from(self, given: Any) -> AgentMapping | None:
        mapping = as_mapping(self._at_hand(MAPPING, given))
        return None if isinstance(mapping, values.Code) else mapping

    @functools.cached_property
    def _training_mapping(self) -> AgentMapping | None:
        if "policy_changes" in self.stored.state:  # the config's may have been replaced while it trained
            return None
        return self._mapping_from(options_in(self._config).get(MAPPING))

    @functools.cached_property
    def _evaluation_mapping(self) -> AgentMapping | None:
        given = options_in(self._config.get("evaluation_config") or {}).get(MAPPING)
        if given is None or len(self.names) == 1:
            return None
        if mapping := self._mapping_from(given):
            return mapping
        raise ConfigError(
            f"Training evaluated under the mapping {given}, which is code, and so is not stored. Pass --import with "
            "its module, or say who plays with --policy and --opponent (policy_id= and opponent= in Python)."
        )

    def _is_contested(self, steps: Mapping[str, int]) -> bool:
        """Whether policies that learned have shared this seat with their opponents, or those with each other."""
        return len(steps) > 1 and not all(name in self.trained for name in steps)

    def needs_a_chosen_policy(self) -> bool:
        """Whether giving each seat to its most frequent player could leave the one trained policy without a rival."""
        if len(self.trained) > 1 or self._evaluation_mapping or self._training_mapping:
            return False
        return any(self._is_contested(steps) and self.trained[0] in steps for steps in self._steps.values())

    def has_played(self, name: str, agent: Any) -> bool:
        return name in self._steps.get(str(agent), ())

    def is_listed(self, agent: Any) -> bool:
        return str(agent) in self._steps

    def policy_for(self, agent: Any, episode: Any, agents: Sequence[Any], other_than: str | None = None) -> str:
        """`other_than` is passed over wherever another policy has played this agent too."""
        if len(self.names) == 1:
            return self.names[0]
        steps = self._steps.get(str(agent), {})
        mapping = self._evaluation_mapping if other_than is None else None
        if mapping is None and (not steps or (other_than is None and self._is_contested(steps))):
            mapping = self._training_mapping
        if mapping:
            name = mapping(agent, episode, SimpleNamespace(worker_index=1, agents=list(agents)))
            if name in self.names:
                return name
        if steps:
            return max(steps, key=lambda name: (name != other_than, steps[name]))
        if str(agent) in self.names:
            return str(agent)
        unlisted = self._steps.get(OTHERS, {})
        if len(unlisted) == 1:
            return next(iter(unlisted))
        raise ConfigError(
            f"The checkpoint does not say which policy plays the agent {agent!r}, and its policy_mapping_fn is not at "
            "hand. Pass --import with that function's module, or say who plays with --policy and --opponent "
            "(policy_id= and opponent= in Python)."
        )

    def idle_scripts(self, seated: set[str]) -> list[str]:
        """The scripts that played in training, and that are not among these policies."""
        played = {name for steps in self._steps.values() for name in steps}
        return [name for name in self.names if name in played and name not in self.networks and name not in seated]

    def player(self, name: str) -> Script | Stored:
        if name in self.networks:
            return self.stored
        if name not in self._scripts:
            self._scripts[name] = self._stored_script(name)
        return self._scripts[name]

    def _stored_script(self, name: str) -> Script:
        policies = options_in(self._config).get("policies") or {}
        spec = policies.get(name) or {}
        given = spec.get("policy_class")
        code = self._at_hand("policy_class", given)
        if code is None:
            what = f"the script {name!r}" if given is None else f"the script {name!r} ({given})"
            raise ConfigError(
                f"This policy was trained with {what}, which is code, and so is not stored. Give it again, as "
                f"opponent={{{name!r}: function}} in Python. On the command line, pass --import with its module, or "
                "--opponent module:function. For other play in its place, pass --opponent random."
            )
        return as_script(code, f"The policy {name!r}", spec.get("config", {}))
