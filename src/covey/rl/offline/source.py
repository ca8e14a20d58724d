"""A data set in the place of sampling workers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from covey.common.errors import ConfigError
from covey.envs.agents.adapter import ONLY_AGENT, Cast
from covey.rl.agents.lineup import Lineup, Seating
from covey.rl.algorithm import PolicyTrainer
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.data.log import Log
from covey.rl.offline.data_set import DataSet
from covey.rl.offline.loading import load
from covey.rl.offline.summary import facts_of
from covey.rl.policy.description import PolicySpaces
from covey.rl.policy.log_format import LogFormat
from covey.rl.settings import Settings


class DataSource:
    """`known_format` is that of a policy which has learned from the data already, and holds over what it shows now."""

    def __init__(self, settings: Any, known_format: LogFormat | None = None) -> None:
        self._settings: Settings = settings
        self._known_format = known_format
        self._given = settings.observation_space, settings.action_space
        self.data = DataSet.of(settings.data_set, settings, "input_" if settings.learns_from_data else "prefill_from")
        self.for_estimates: DataSet | None = None
        if settings.estimates_every and settings.estimate_data is not None:
            self.for_estimates = DataSet.of(settings.estimate_data, settings, "the input for estimates")

    @property
    def _lacks_spaces(self) -> bool:
        return self._settings.env is None and not (any(self._given) or self._settings.multiagent.needs_agents)

    @property
    def _log_format(self) -> LogFormat | None:
        if not self._lacks_spaces:
            return None
        if self._known_format or self.data.declared:
            return self._known_format or self.data.declared_format
        if self._settings.needs_outcomes:
            self.data.require_outcomes()
        return self.data.inferred().log_format

    def facts(self) -> dict[str, str]:
        """For the plan: what is inferred from the data, if anything is."""
        return facts_of(self.data.inferred()) if self._lacks_spaces and not self.data.declared else {}

    def networks(self, lineup: Lineup) -> dict[str, PolicySpaces]:
        """The spaces of each policy, where there is no env."""
        found = self.seating(lineup).networks()
        return {name: spaces._replace(log_format=self._log_format) for name, spaces in found.items()}

    def seating(self, lineup: Lineup) -> Seating:
        """Where there is no env."""
        own = self._log_format
        cast, mapping = self.data.without_env((own.observation_space, own.action_space) if own else self._given)
        lineup = (
            dataclasses.replace(lineup, settings=dataclasses.replace(lineup.settings, policy_mapping_fn=mapping))
            if mapping
            else lineup
        )
        return Seating(lineup, cast, self._settings.action_mask_key)

    def has_agents(self, cast: Cast) -> bool:
        return self._settings.multiagent.needs_agents or list(cast.spaces) != [ONLY_AGENT]

    def episodes_for_estimates(self, policy: PolicyTrainer[Any, Any]) -> tuple[Log, float, float]:
        """A log, and the range of its keys whose episodes may judge a policy while it learns."""
        division = policy.division
        assert policy.log and division
        if not self.for_estimates:
            return policy.log, division.for_verdict, division.first_trained_key
        descriptions = {DEFAULT_POLICY: policy.description}
        (steps,) = load(self.for_estimates, descriptions, None, [DEFAULT_POLICY], with_probabilities=True).values()
        log = Log(steps, division.stretch)
        if log.shares_episodes_with(division):
            raise ConfigError(
                f"{self.for_estimates} has episodes that the policy learns from, which would flatter it. Give other "
                "episodes, or leave it out, and some of the training data is set aside for estimates."
            )
        return log, 0.0, 1.0

    def supply(self, policies: Mapping[str, PolicyTrainer[Any, Any]], seating: Seating | None) -> None:
        descriptions = {name: policy.description for name, policy in policies.items()}
        with_rewards = [name for name, policy in policies.items() if policy.reads_rewards]
        is_learned_from = all(policy.steps_trained for policy in policies.values())
        for name, steps in load(self.data, descriptions, seating, with_rewards, is_learned_from).items():
            policies[name].use_data(steps)
