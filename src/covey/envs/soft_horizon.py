"""A soft horizon ends an episode without resetting its env, so the next episode goes on from the same state."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from covey.common.global_random import GlobalRandom
from covey.envs.adapter import AdaptedEnv, Step
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.agents.pettingzoo import ALL, AgentsStep, ByAgent
from covey.envs.snapshot import RestoreError, Snapshots
from covey.store import live_state

TOO_LONG = (
    "under soft_horizon the env had gone more than max_replay_steps without a reset, and it has no get_state() and "
    "set_state()"
)
DIFFERS = "under soft_horizon the env gave other observations when its actions since its last reset were replayed"


class Course:
    """An env from one real reset to the next. It keeps what a resume needs to get back to an episode within that."""

    def __init__(self, plain: AdaptedEnv | AgentsEnv, horizon: int, most_actions: int) -> None:
        self._plain, self._horizon, self._most_actions = plain, horizon, most_actions
        self._global_random = GlobalRandom(np.random.SeedSequence(0))
        self._snapshots: Snapshots | None = None
        self._origin: dict[str, Any] = {}
        self._actions: list[Any] = []
        self._steps = 0
        self.opening: tuple[Any, Any] | None = None  # the next episode's first observation and info, if it goes on
        self.prepaid: ByAgent = {}  # what agents between their turns got at the horizon, and the env still owes them

    @property
    def is_at_horizon(self) -> bool:
        return self._steps % self._horizon == 0

    @property
    def is_out_of_time(self) -> bool:
        """The env's own time limit counts from its real reset."""
        return self._steps == self._plain.time_limit

    def begin_episode(self, seed: int | None) -> tuple[Any, Any]:
        """A seed asks for a fresh start, as at the beginning of an evaluation."""
        opening, self.opening = self.opening, None
        if opening is not None and seed is None:
            return opening
        before = self._snapshots and self._snapshots.take()
        self._origin = {"seed": seed, "env": before, "globals": self._global_random.save_live()}
        self._actions, self._steps, self.prepaid = [], 0, {}
        first = self._plain.reset(seed)
        self._snapshots = self._snapshots or Snapshots(self._plain.unwrapped)
        return first

    def step(self, action: Any) -> Any:
        self._steps += 1
        if self._steps <= self._most_actions:
            self._actions.append(copy.deepcopy(action))
        else:
            self._actions.clear()
        return self._plain.step(action)

    def save(self) -> dict[str, Any]:
        return {
            "origin": self._origin,
            "steps": self._steps,
            "actions": list(self._actions),
            "opening": copy.deepcopy(self.opening),
            "prepaid": dict(self.prepaid),
        }

    def load(self, saved: dict[str, Any], has_state: bool, before_step: Callable[[], None]) -> None:
        """Into an env that has been reset once. If it `has_state`, the caller sets that afterwards."""
        if saved["actions"]:
            observation = self._replay(saved["origin"], saved["actions"], before_step)
            if not (has_state or _shows(observation, saved["opening"][0], isinstance(self._plain, AgentsEnv))):
                raise RestoreError(DIFFERS)
        elif not has_state:
            raise RestoreError(TOO_LONG)
        self._origin, self._steps, self._actions = saved["origin"], saved["steps"], list(saved["actions"])
        self.opening, self.prepaid = saved["opening"], dict(saved["prepaid"])

    def _replay(self, origin: dict[str, Any], actions: list[Any], before_step: Callable[[], None]) -> Any:
        """Returns the last observation."""
        if self._snapshots and origin["env"]:
            self._snapshots.restore(origin["env"])
        self._global_random.load(origin["globals"])
        with self._global_random:
            observation, _ = self._plain.reset(origin["seed"])
            for action in actions:
                before_step()
                observation = self._plain.step(copy.deepcopy(action))[0]
        return observation


def _shows(observation: Any, expected: Any, is_by_agent: bool) -> bool:
    if is_by_agent:  # those who were done are not among the expected
        observation = {agent: observation.get(agent) for agent in expected}
    return live_state.is_same(live_state.capture_value(observation), live_state.capture_value(expected))


class CourseSnapshots(Snapshots):
    """One that is taken at a soft horizon also holds the way there."""

    def __init__(self, env: Any, course: Course) -> None:
        super().__init__(env)
        self._course = course

    def take(self) -> dict[str, Any]:
        snapshot = super().take()
        if self._course.opening is not None:
            snapshot["course"] = self._course.save()
        return snapshot

    def restore(self, snapshot: dict[str, Any]) -> None:
        if "course" in snapshot:
            self._course.load(snapshot["course"], self.has_state, self.before_replayed_step)
        super().restore(snapshot)


class SoftEnv(AdaptedEnv):
    """`plain` has only its own time limit."""

    def __init__(self, plain: AdaptedEnv, horizon: int, most_actions: int) -> None:
        self.space_prefix = plain.space_prefix
        super().__init__(plain.env, plain.name, horizon)
        self._plain, self._course = plain, Course(plain, horizon, most_actions)
        self.step = self._step

    @property
    def sub_envs(self) -> list[Any]:
        return self._plain.sub_envs

    def close(self) -> None:
        self._plain.close()

    def new_snapshots(self) -> Snapshots:
        return CourseSnapshots(self.unwrapped, self._course)

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        return self._course.begin_episode(seed)

    def _step(self, action: Any) -> Step:
        course = self._course
        observation, reward, terminated, truncated, info = course.step(action)
        truncated = truncated or course.is_out_of_time
        if course.is_at_horizon and not (terminated or truncated):
            course.opening = observation, info
        return observation, reward, terminated, truncated, info


class SoftAgentsEnv(AgentsEnv):
    """`plain` has only its own time limit."""

    def __init__(self, plain: AgentsEnv, horizon: int, most_actions: int) -> None:
        super().__init__(plain.env, plain.name, horizon, plain.inner)
        self._course = Course(plain, horizon, most_actions)

    def new_snapshots(self) -> Snapshots:
        return CourseSnapshots(self.unwrapped, self._course)

    def reset(self, seed: int | None = None) -> tuple[ByAgent, ByAgent]:
        return self._course.begin_episode(seed)

    def step(self, actions: ByAgent) -> AgentsStep:
        course = self._course
        observations, rewards, terminated, truncated, infos = course.step(actions)
        if course.prepaid:
            rewards = {agent: reward - course.prepaid.pop(agent, 0) for agent, reward in rewards.items()}
        if course.is_out_of_time:
            truncated = {**truncated, ALL: True}
        if course.is_at_horizon and not (terminated.get(ALL) or truncated.get(ALL)):
            due = [agent for agent in observations if not (terminated.get(agent) or truncated.get(agent))]
            course.opening = {agent: observations[agent] for agent in due}, infos
        return observations, rewards, terminated, truncated, infos

    def waiting_agents(self) -> tuple[ByAgent, ByAgent, ByAgent]:
        observations, owed, infos = super().waiting_agents()
        unpaid = {agent: reward - self._course.prepaid.get(agent, 0) for agent, reward in owed.items()}
        self._course.prepaid = dict(owed)
        return observations, unpaid, infos


def with_soft_horizon(plain: AdaptedEnv | AgentsEnv, horizon: int, most_actions: int) -> AdaptedEnv | AgentsEnv:
    """A resume replays up to `most_actions` steps from before the episode in progress."""
    if isinstance(plain, AgentsEnv):
        return SoftAgentsEnv(plain, horizon, most_actions)
    return SoftEnv(plain, horizon, most_actions)
