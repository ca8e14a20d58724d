"""What an algorithm supplies. The trainer and the sampler do the rest."""

import abc
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from covey.array.cpu.threads import Threads
from covey.common.arrays import Doubles, Floats
from covey.common.notices import notify
from covey.envs.batch.protocol import EpisodeSummary
from covey.rl.data import moments
from covey.rl.data.discounts import HorizonWatch
from covey.rl.data.fragment import Fragment
from covey.rl.data.log import FEWEST_TO_DIVIDE, Division, Log
from covey.rl.data.steps import Steps
from covey.rl.learner import Learner
from covey.rl.limits.steering import Steering
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Exploration
from covey.rl.sampling.recipe import Snapshot
from covey.rl.sampling.resources import Resources
from covey.rl.settings import Settings
from covey.store.state import State


class Rounds(NamedTuple):
    """Those that a policy has both sampled and learned from."""

    batches: int
    steps: int
    episodes: list[EpisodeSummary]
    restarts: int
    sampling_seconds: float
    inference_seconds: float  # a part of those


OwnLearner = TypeVar("OwnLearner", bound=Learner)
OwnSettings = TypeVar("OwnSettings", bound=Settings)


class PolicyTrainer(abc.ABC, Generic[OwnSettings, OwnLearner]):
    """One policy while it learns."""

    def __init__(self, settings: OwnSettings, description: PolicyDescription, resources: Resources) -> None:
        self.settings, self.description, self.resources = settings, description, resources
        self.filter_moments = description.with_plain_mask(moments.empty(description.vector_size))
        is_large = description.body.images or any(model.has_unknown_work for model in settings.models)
        self.threads = Threads(resources.helpers, math.inf if is_large else settings.update_flop)
        self.steering = Steering(settings) if settings.steering_limits else None
        self.horizon_watch = HorizonWatch(settings.gamma)
        self.learner = self._new_learner()
        self.steps_trained = 0
        self.agent_steps_before = 0  # of all agents, before the batch that `learn` is given
        self.held_until = 0  # after a warm start, only the critic learns until so many steps
        self.is_warm = False
        self.data: Steps | None = None  # of one that learns from a data set
        self.log: Log | None = None  # the same steps, if their rewards were read
        self.division: Division | None = None
        self._read: list[int] | None = None  # the count and the checksum of the steps that it has learned from

    @abc.abstractmethod
    def _new_learner(self) -> OwnLearner:
        """With fresh weights."""

    @abc.abstractmethod
    def learn(self, fragments: Sequence[Fragment], env_steps: int, new_steps: int) -> None:
        """From whole rounds, in worker order. They took `new_steps`, and `env_steps` came before them.

        Steps are in the unit of count_steps_by, so with several agents they are not this policy's rows.
        """

    @abc.abstractmethod
    def statistics(self) -> dict[str, float]:
        """Of the last update, under the names that the algorithm's spec lists."""

    @property
    def learns_briefly(self) -> bool:
        """Whether `learn` takes milliseconds at most, and runs no code of the user's."""
        return False

    @property
    def has_rounds(self) -> bool:
        return False

    def learn_in_rounds(self, worker: Any, env_steps: int, wanted_steps: int) -> Rounds | None:
        """With the only worker, whose loop is compiled. None leaves the next round to the trainer."""
        return None

    def counts(self) -> dict[str, int]:
        """Further counters for the results."""
        return {}

    def exploration(self, env_steps: int) -> Exploration:
        return _PLAIN

    def snapshot(self, env_steps: int) -> Snapshot:
        return Snapshot(self.learner.acting_parameters(), self.filter_moments, self.exploration(env_steps))

    @property
    def needs_data(self) -> bool:
        """Whether it has yet to be given its data set's steps."""
        return self.settings.learns_from_data and not self.data

    @property
    def reads_rewards(self) -> bool:
        """Of a data set."""
        return bool(any(self.settings.held_out_shares) or self.settings.estimates_every)

    @property
    def epoch_steps(self) -> int:
        """The steps of one pass over its data set, if each iteration is to take one. Else 0."""
        return 0

    def use_data(self, steps: Steps) -> None:
        """A trainer that learns from them must keep to `log.rows_to_learn(division)`, if it has a `log`."""
        if self._read and self._read != [steps.count, steps.checksum]:
            notify(f"The data set has changed since the checkpoint, from {self._read[0]:,} to {steps.count:,} steps.")
        elif not (self._read or self.steps_trained) and self.description.filters_observations:
            self.filter_moments = self.description.with_plain_mask(moments.without_rounding(steps.moments))
        self.data, self._read = steps, [steps.count, steps.checksum]
        if self.reads_rewards:
            self.log = Log(steps, self.division.stretch if self.division else None)
            self.division = self.log.divided(*self._shares_to_hold_out(self.log))

    def _shares_to_hold_out(self, log: Log) -> tuple[float, float]:
        """Episodes that it has learned from before can never be held out again."""
        for_verdict, for_ranking = self.settings.held_out_shares
        if self.division and self.steps_trained:
            return min(for_verdict, self.division.for_verdict), min(for_ranking, self.division.for_ranking)
        if log.episodes < FEWEST_TO_DIVIDE and (for_verdict or for_ranking):
            notify(f"The log has only {log.episodes} episodes, so none is held out, and no return can be estimated.")
            return 0.0, 0.0
        return for_verdict, for_ranking

    def start_from(self, weights: Mapping[str, Floats], filter_moments: Doubles) -> None:
        """Those of a warm start."""
        self.learner.set_weights(weights)
        self.filter_moments, self.is_warm, self.held_until = filter_moments, True, self.settings.warm_start_critic_steps

    def follow(self, description: PolicyDescription) -> None:
        """Go on in spaces that differ only in their bounds."""
        state, self.description = self.learner.save(), description
        self.learner = self._new_learner()
        self.learner.load(state)

    def save(self, folder: Path) -> State:
        """It may also write files into the checkpoint's `folder`."""
        state = {"learner": self.learner.save(), "filter": self.filter_moments, "steps_trained": self.steps_trained}
        if self.steering:
            state["steering"] = self.steering.save()
        if self._read:
            state["data"] = self._read
        if self.division:
            state["division"] = self.division.save()
        return state | ({"held_until": self.held_until} if self.is_warm else {})

    def note_saved(self, folder: Path) -> None:
        """The checkpoint that `save` filled is now whole, at `folder`."""

    def load(self, state: State, folder: Path) -> None:
        """Today's settings hold, so a changed learning rate or batch size takes effect."""
        self.learner.load(state["learner"])
        self.filter_moments, self.steps_trained = state["filter"], state["steps_trained"]
        self.is_warm, self.held_until = "held_until" in state, state.get("held_until", 0)
        self._read = state.get("data")
        self.division = Division(**state["division"]) if "division" in state else None
        if self.steering and "steering" in state:
            self.steering.load(state["steering"])


_PLAIN = Exploration()


@dataclass(frozen=True)
class AlgorithmSpec:
    """Reading one loads neither Numba nor torch."""

    name: str
    settings_type: type[Settings]
    describe_policy: Callable[[Any, PolicySpaces], PolicyDescription]  # raises if the spaces don't suit
    new_trainer: Callable[[Any, PolicyDescription, Resources], PolicyTrainer[Any, Any]]
    kernels: tuple[str, ...]  # the modules to compile, besides those that act and the interpreter
    statistics: tuple[str, ...]
    # A policy's state for a PBT copy, from the donor's, its own, and whether their envs are alike.
    copied: Callable[[State, State, bool], State]
    counts: tuple[str, ...] = ()
    learning_advice: str = "a smaller network would help"  # where learning takes most of the time
    networks_like: str = "PPO"  # the algorithm whose options shape its networks

    @functools.cached_property
    def defaults(self) -> Settings:
        return self.settings_type()
