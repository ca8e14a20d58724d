"""A data set in the place of sampling workers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from covey.envs.agents.adapter import ONLY_AGENT, Cast
from covey.rl.agents.lineup import Lineup, Seating
from covey.rl.algorithm import PolicyTrainer
from covey.rl.offline.data_set import DataSet
from covey.rl.offline.loading import load
from covey.rl.settings import Settings


class DataSource:
    def __init__(self, settings: Any) -> None:
        self._settings: Settings = settings
        self._given = settings.observation_space, settings.action_space
        self.data = DataSet.of(settings.data_set, settings, "input_" if settings.learns_from_data else "prefill_from")

    def seating(self, lineup: Lineup) -> Seating:
        """Where there is no env."""
        cast, mapping = self.data.without_env(self._given)
        lineup = (
            dataclasses.replace(lineup, settings=dataclasses.replace(lineup.settings, policy_mapping_fn=mapping))
            if mapping
            else lineup
        )
        return Seating(lineup, cast, self._settings.action_mask_key)

    def has_agents(self, cast: Cast) -> bool:
        return self._settings.multiagent.needs_agents or list(cast.spaces) != [ONLY_AGENT]

    def supply(self, policies: Mapping[str, PolicyTrainer[Any, Any]], seating: Seating | None) -> None:
        descriptions = {name: policy.description for name, policy in policies.items()}
        with_rewards = [name for name, policy in policies.items() if policy.reads_rewards]
        is_learned_from = all(policy.steps_trained for policy in policies.values())
        for name, steps in load(self.data, descriptions, seating, with_rewards, is_learned_from).items():
            policies[name].use_data(steps)
