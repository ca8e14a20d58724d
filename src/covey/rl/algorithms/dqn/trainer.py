"""DQN's policy, its exploration and its learners."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from covey.common.notices import notify
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.algorithms.dqn.native_learner import NativeDQN
from covey.rl.algorithms.dqn.return_range import ReturnRange
from covey.rl.algorithms.dqn.settings import STATISTICS, ApexSettings, DQNSettings
from covey.rl.data.fragment import Fragment
from covey.rl.learner_choice import torch_device
from covey.rl.off_policy.trainer import COUNTS, OffPolicyTrainer, ReplayLearner, copied, is_one_choice, unsuitable
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Exploration, Head
from covey.rl.sampling.recipe import Snapshot
from covey.rl.sampling.sampler import Resources
from covey.rl.settings import scheduled
from covey.store.state import State

if TYPE_CHECKING:
    from covey.rl.algorithms.dqn.torch_learner import TorchDQN

HEADROOM = 1.5  # the atoms' range widens to this many times a return, so that it has to do so seldom


def describe_policy(settings: DQNSettings, spaces: PolicySpaces) -> PolicyDescription:
    if not is_one_choice(spaces[1]):
        raise unsuitable("DQN", spaces[1], "one Discrete action")
    body, atoms = Body.of(settings, settings.model, spaces[0]), settings.num_atoms
    head = Head(
        "q_values",
        hidden=() if body.is_custom else settings.hiddens,
        is_dueling=settings.dueling and not (body.is_custom and atoms > 1),
        atoms=atoms,
        value_range=(settings.v_min, settings.v_max) if atoms > 1 else None,
        is_noisy=settings.noisy,
    )
    return PolicyDescription.of(settings, spaces, body, head)


class DQNTrainer(OffPolicyTrainer[DQNSettings]):
    def __init__(self, settings: DQNSettings, description: PolicyDescription, resources: Resources) -> None:
        super().__init__(settings, description, resources)
        self._returns = ReturnRange(settings.gamma)

    def _new_learner(self) -> ReplayLearner:
        settings, description, rng = self.settings, self.description, self._initial_parameters_rng()
        if device := torch_device(settings, description, self.resources.cpus, self.resources.gpus):
            from covey.rl.algorithms.dqn.torch_learner import TorchDQN

            return TorchDQN(description, settings, device, rng)
        return NativeDQN(description, settings, rng, self.threads)

    def exploration(self, env_steps: int) -> Exploration:
        if (own := self.settings.exploration_config).type == "SoftQ":
            return Exploration(0.0, own.temperature)
        is_settled = self.is_warm and not self._chooses_exploration  # random play would waste a warm start
        return Exploration(own.final_epsilon if is_settled else self.settings.epsilon_at(env_steps), 0.0)

    @functools.cached_property
    def _chooses_exploration(self) -> bool:
        return self.settings.is_changed("epsilon") or self.settings.is_changed("exploration_config")

    def learn(self, fragments: Sequence[Fragment], env_steps: int, new_steps: int) -> None:
        if self.settings.num_atoms > 1:
            self._cover_returns(fragments)
        if env_steps >= self.held_until:
            return super().learn(fragments, env_steps, new_steps)
        # The Q values are the policy, so of all its weights only the stream for the state's value may move.
        before, rows = self.learner.get_weights(), self.steps_trained
        super().learn(fragments, env_steps, new_steps)
        if self.steps_trained > rows:
            values = {name: weight for name, weight in self.learner.get_weights().items() if name.startswith("value.")}
            self.learner.set_weights(before | values)
        return None

    def _cover_returns(self, fragments: Sequence[Fragment]) -> None:
        """Widen the atoms' range where the settings leave it open, since a return beyond it would be clipped."""
        settings, returns, learner = self.settings, self._returns, cast("TorchDQN", self.learner)
        for fragment in fragments:
            returns.add(settings.clipped(fragment.rewards), fragment.endings, fragment.spans)
        low, high = before = learner.support_range
        if returns.lowest < low and settings.v_min is None:
            low = HEADROOM * returns.lowest
        if returns.highest > high and settings.v_max is None:
            high = HEADROOM * returns.highest
        if (low, high) != before:
            learner.set_support_range(low, high)
        if returns.lowest < min(low, 0) or returns.highest > max(high, 0):
            notify(
                f"Discounted returns reach from {returns.lowest:.3g} to {returns.highest:.3g}, but are clipped to "
                f"{low:g} and {high:g}, which can make a worse action look better. Leave v_min and v_max out, and "
                "the range follows the returns.",
                topic="clipped returns",
            )

    @property
    def has_rounds(self) -> bool:
        return super().has_rounds and self.env_steps >= self.held_until

    def save(self, folder: Path) -> State:
        state = super().save(folder)
        if self.settings.num_atoms > 1:
            state["return_range"] = self._returns.save()
        return state

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._returns = ReturnRange(self.settings.gamma)
        if "return_range" in state:
            self._returns.load(state["return_range"])

    def statistics(self) -> dict[str, float]:
        rate, share = (
            scheduled(self.settings.learning_rates[0], self.env_steps),
            self.exploration(self.env_steps).random_share,
        )
        return super().statistics() | {"cur_lr": rate, "cur_epsilon": share}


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


DQN = AlgorithmSpec(
    "DQN",
    DQNSettings,
    describe_policy,
    DQNTrainer,
    kernels=("covey.rl.kernels.replay", "covey.rl.algorithms.dqn.kernels"),
    statistics=(*STATISTICS, "cur_lr", "cur_epsilon"),
    copied=copied,
    counts=COUNTS,
    learning_advice="fewer updates (updates_per_step) or a smaller network would help",
    networks_like="DQN",
)
APEX = dataclasses.replace(DQN, name="APEX", settings_type=ApexSettings, new_trainer=ApexTrainer)
