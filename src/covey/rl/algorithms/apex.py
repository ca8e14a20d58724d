"""Ape-X (Horgan et al. 2018): DQN with many workers, which explore differently and sample while it learns."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from covey.rl.algorithms.dqn import DQN, DQNSettings, DQNTrainer, QExploration
from covey.rl.off_policy.settings import ReplaySettings
from covey.rl.policy.heads import Exploration
from covey.rl.sampling.recipe import Snapshot
from covey.rl.setting_types import Amount, Count, Whole


@dataclass(frozen=True)
class ApexSettings(DQNSettings):
    num_workers: Whole = 32
    rollout_fragment_length: Count | Literal["auto"] = 50
    train_batch_size: Count = 512
    min_sample_timesteps_per_iteration: Whole = 25_000
    replay_buffer_config: ReplaySettings = field(default_factory=lambda: ReplaySettings(2_000_000))
    num_steps_sampled_before_learning_starts: Whole = 50_000
    n_step: Count | tuple[Count, Count] = 3
    target_network_update_freq: Whole | Amount = 500_000
    target_network_update_unit: Literal["rows_trained", "steps_sampled"] = "rows_trained"
    exploration_config: QExploration = field(
        default_factory=lambda: QExploration("PerWorkerEpsilonGreedy", final_epsilon=0.05, epsilon_timesteps=100_000)
    )

    @property
    def samples_while_learning(self) -> bool:
        return True

    @property
    def always_overlaps(self) -> bool:
        return True

    @property
    def update_rate(self) -> float:
        """Here `training_intensity` is exactly the rows replayed for each step sampled, and 1 by default."""
        return self.updates_per_step or (self.training_intensity or 1) / self.train_batch_size

    @property
    def worker_epsilons(self) -> dict[int, float]:
        """From 0.4 down to 0.4 ** 8 (Horgan et al. 2018). Empty if all explore alike."""
        if self.epsilon is not None or self.exploration_config.type != "PerWorkerEpsilonGreedy":
            return {}
        last = max(1, self.num_workers - 1)
        return {index: 0.4 ** (1 + 7 * place / last) for place, index in enumerate(self.worker_indices)}

    def epsilon_at(self, env_steps: int) -> float:
        """Evaluation and a saved policy explore no more than the last worker would."""
        return 0.4**8 if self.worker_epsilons else super().epsilon_at(env_steps)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        if self.learns_from_data:
            yield "input", "Ape-X is DQN with many workers that sample. To learn from a log alone, use DQN or CQL."

    def facts(self, vector_size: int | None, image_words: int, action_width: int) -> dict[str, str]:
        facts, epsilons = super().facts(vector_size, image_words, action_width), self.worker_epsilons.values()
        facts["Updates"] += ", while workers sample on, exactly one version behind"
        if epsilons:
            facts["Explores"] = f"with an epsilon for each worker, from {max(epsilons):.2g} to {min(epsilons):.2g}"
        return facts


class ApexTrainer(DQNTrainer):
    settings: ApexSettings

    @functools.cached_property
    def _by_worker(self) -> dict[int, Exploration]:
        return {index: Exploration(epsilon, 0.0) for index, epsilon in self.settings.worker_epsilons.items()}

    def snapshot(self, env_steps: int) -> Snapshot:
        return super().snapshot(env_steps)._replace(by_worker=self._by_worker)

    @property
    def has_rounds(self) -> bool:
        return False

    def _blends_due(self, now: int, updates: int) -> int:
        if self.settings.target_network_update_unit == "rows_trained":
            return 0  # they may fall between the updates of a round
        return super()._blends_due(now, updates)

    def _after_update(self) -> None:
        settings, rows = self.settings, self.steps_trained
        if settings.target_network_update_unit != "rows_trained":
            return
        interval = max(1, settings.target_network_update_freq)
        if rows // interval != (rows - settings.train_batch_size) // interval:
            self.learner.update_target(settings.tau)
            self._target_updates, self._last_target_update = self._target_updates + 1, rows


APEX = dataclasses.replace(DQN, name="APEX", settings_type=ApexSettings, new_trainer=ApexTrainer)
