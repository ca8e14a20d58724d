"""A custom algorithm as one that the trainer can run like any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from covey import nn
from covey.common.arguments import amount
from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.rl import learner as core
from covey.rl.algorithm import AlgorithmSpec, PolicyTrainer
from covey.rl.custom.learner import Learner
from covey.rl.custom.rollout import rollout_of
from covey.rl.data.fragment import Fragment
from covey.rl.off_policy.trainer import is_one_choice, unsuitable
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Exploration, Head
from covey.rl.policy_gradient.advantages import Experience
from covey.rl.policy_gradient.settings import GradientSettings
from covey.rl.sampling.resources import Resources
from covey.rl.setting_types import Whole
from covey.rl.streams import Purpose, stream
from covey.store.state import State


@dataclass(frozen=True)
class CustomSettings(GradientSettings):
    algorithm: Any = None  # a CustomAlgorithm
    warm_start_critic_steps: Whole = 0

    @property
    def records_final_masks(self) -> bool:
        return True


def describe_policy(settings: CustomSettings, spaces: PolicySpaces) -> PolicyDescription:
    if settings.multiagent.centralized_critic:
        raise ConfigError("A custom algorithm has no central critic. Leave that out, or use PPO.")
    head = Head("stochastic", free_log_std=True)
    if settings.algorithm.acts_by == "q_values":
        if not is_one_choice(spaces.actions):
            raise unsuitable(type(settings.algorithm).__name__, spaces.actions, "one Discrete action")
        head = Head("q_values")
    return PolicyDescription.of(settings, spaces, Body.of(settings, settings.model, spaces.observations), head)


class _Weights(core.Learner):
    def _new_extra_module(self, settings: CustomSettings) -> nn.Module | None:  # type: ignore[override]
        module = settings.algorithm.extra_module(self.network.trunk.features, self.description.actions.width)
        if not isinstance(module, nn.Module | None):
            raise ConfigError(f"extra_module must return an nn.Module or None; got {brief(module)}.")
        return module


class CustomTrainer(PolicyTrainer[CustomSettings, core.Learner]):
    def __init__(self, settings: CustomSettings, description: PolicyDescription, resources: Resources) -> None:
        super().__init__(settings, description, resources)
        self._tools = Learner(self.learner, np.random.default_rng(stream(settings.seed, Purpose.MINIBATCHES)))

    def _new_learner(self) -> core.Learner:
        parts = core.Parts(with_targets=core.EVERYTHING if self.settings.algorithm.has_target else ())
        return _Weights(self.settings, self.description, self.resources, self.threads, parts)

    def follow(self, description: PolicyDescription) -> None:
        super().follow(description)
        self._tools._use(self.learner)

    def exploration(self, env_steps: int) -> Exploration:
        algorithm = self.settings.algorithm
        if algorithm.acts_by == "policy":
            return Exploration()
        return Exploration(amount("The result of epsilon", algorithm.epsilon(env_steps), most=1), temperature=0.0)

    def learn(self, fragments: Sequence[Fragment], env_steps: int, new_steps: int) -> None:
        if not any(len(fragment.rewards) for fragment in fragments):  # none of its agents has acted
            return
        experience = Experience.of(fragments, self.description, has_logs=False)
        experience = experience._replace(rewards=self.settings.clipped(experience.rewards))
        algorithm, rollout = self.settings.algorithm, rollout_of(experience, self.settings.info_keys)
        if not algorithm.uses_durations and (rollout.durations != 1).any():
            raise ConfigError(
                f"The env's steps take uneven times, and {type(algorithm).__name__} would discount them all alike. In "
                "learn, discount each by self.gamma ** rollout.durations, and set uses_durations = True in the class."
            )
        self._tools.steps = env_steps
        algorithm.learn(self._tools, rollout)
        self.steps_trained += len(experience.rewards)

    def statistics(self) -> dict[str, float]:
        statistics = self._tools._take_statistics()
        _require_storable(self._tools.state, "learner.state")  # now, and not when the first checkpoint is due
        return statistics

    def save(self, folder: Path) -> State:
        return super().save(folder) | {"rng": self._tools.rng.bit_generator.state, "users_state": self._tools.state}

    def load(self, state: State, folder: Path) -> None:
        super().load(state, folder)
        self._tools.rng.bit_generator.state, self._tools.state = state["rng"], state["users_state"]


def _require_storable(value: object, place: str) -> None:
    if type(value) is dict:
        for key, item in value.items():
            _require_storable(key, place)
            _require_storable(item, f"{place}[{key!r}]")
    elif type(value) is list or type(value) is tuple:
        for index, item in enumerate(value):
            _require_storable(item, f"{place}[{index}]")
    elif not (type(value) in (str, int, float, bool, type(None)) or _is_array_of_numbers(value)):
        raise ConfigError(
            f"{place} holds a {type(value).__name__}, which a checkpoint cannot give back as it is. Keep only Python's "
            "numbers, text, NumPy arrays of numbers, and lists and dicts of them there."
        )


def _is_array_of_numbers(value: object) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"


def _copied(donor: State, own: State, is_alike: bool) -> State:
    return donor | {"rng": own["rng"]}


def custom_spec(name: str) -> AlgorithmSpec:
    return AlgorithmSpec(
        name, CustomSettings, describe_policy, CustomTrainer, ("covey.rl.kernels.updates",), (), _copied
    )
