"""The class that users derive an env from when their simulator owns the loop."""

import contextlib
import copy
import math
import numbers
import random
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import gymnasium
import numpy as np

from covey.common.errors import EnvError
from covey.common.notices import notify
from covey.common.wording import brief
from covey.envs.adapter import AdaptedEnv
from covey.envs.agents.adapter import ONLY_AGENT, with_agents
from covey.envs.durations import DURATION_KEY, STEP_DURATION
from covey.envs.observations import BadValueError
from covey.envs.own_loop import OwnLoop
from covey.envs.random_play import as_reward
from covey.envs.scripted import CheckedPlayer, Script, Surroundings
from covey.envs.snapshot import Snapshots

MOST_EMPTY_EPISODES = 100  # in a row


class _Report(NamedTuple):
    """What a simulation tells its agent."""

    observation: Any
    reward: Any
    time: Any
    info: Mapping[str, Any] | None
    terminated: bool = False
    truncated: bool = False


class SimulationAgent:
    """What a `Simulation` asks for its actions. An episode ends with one call of `terminate` or `truncate`.

    In each method, `reward` is what has been earned since the call before, and `info` holds numbers to report.
    `time` is the simulation's clock. Give it in every call to have steps discounted by the time they took, or in none.
    """

    def __init__(self, simulation: "Simulation") -> None:
        self._loop = OwnLoop(lambda: simulation.simulate(self), type(simulation).__name__)

    def act(
        self, observation: Any, reward: float = 0.0, *, time: float | None = None, info: Mapping[str, Any] | None = None
    ) -> Any:
        """Return the action for this decision."""
        return self._loop.pause(_Report(observation, reward, time, info))

    def terminate(self, reward: float, *, time: float | None = None, info: Mapping[str, Any] | None = None) -> None:
        """End the episode for good: nothing more could be gained or lost, as when the last job is done."""
        self._loop.pause(_Report(None, reward, time, info, terminated=True))

    def truncate(
        self, observation: Any, reward: float, *, time: float | None = None, info: Mapping[str, Any] | None = None
    ) -> None:
        """Cut short an episode that could have gone on. What would have followed is valued from `observation`."""
        self._loop.pause(_Report(copy.deepcopy(observation), reward, time, info, truncated=True))


class Simulation(gymnasium.Env[Any, Any]):
    """An env for a simulator that owns its loop. Set the two spaces, and define `simulate`.

    It is an ordinary Gymnasium env: `reset` runs `simulate` up to its first decision, and `step` up to the next.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": [], DURATION_KEY: STEP_DURATION}  # type: ignore[misc]
    __episode: "_Episode | None" = None  # mangled, since all other names are the subclass's to use

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.metadata = {DURATION_KEY: STEP_DURATION, **cls.metadata}

    def simulate(self, agent: SimulationAgent) -> None:
        """Run one episode from its start. Call `agent.act` at each decision, and draw from `self.np_random`."""
        raise EnvError(f"{type(self).__name__} must define simulate(self, agent).")

    def play(self, policy: Any, seed: int | None = None) -> float:
        """Run one episode with `policy` as the agent, and return the sum of its rewards.

        Args:
            policy: A trained `Policy`, a function from an observation to an action, or "random".
            seed: For `np_random`. With the same seed, all policies meet the same draws as far as the model allows.
        """
        env = AdaptedEnv(self, type(self).__name__, None)
        around = Surroundings(env.observation_space, env.action_space, "action_mask", np.random.default_rng(seed))
        player = CheckedPlayer(Script.of(policy, "policy"), around, "policy")
        try:
            observation, info = self.reset(seed=seed)
            player.begin(with_agents(env), ONLY_AGENT)
            total, reward, terminated, truncated = 0.0, 0.0, False, False
            while not (terminated or truncated):
                action = player.action(player.row(observation, reward, info))
                observation, reward, terminated, truncated, info = self.step(action)
                total += reward
        finally:
            Simulation.close(self)
        return total

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        name = type(self).__name__
        if options:
            raise EnvError(f"A Simulation's reset() takes no options; got {brief(options)}. Set attributes instead.")
        if DURATION_KEY not in self.metadata:
            raise EnvError(f"{name} has replaced its metadata, and lost {DURATION_KEY!r}. Set metadata in the class.")
        if self.__episode and self.__episode.loop.is_paused:
            with _generators_kept(self):
                self.__episode.loop.abandon()
        super().reset(seed=seed)
        for _ in range(MOST_EMPTY_EPISODES):
            self.__episode = _Episode(SimulationAgent(self)._loop)
            if first := self.__episode.begin():
                return first
            notify(f"{name} has run an episode without a decision. Such episodes are left out, with their rewards.")
        raise EnvError(f"{name}.simulate() has run {MOST_EMPTY_EPISODES} times in a row without calling agent.act().")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not (self.__episode and self.__episode.loop.is_paused):
            raise EnvError(f"{type(self).__name__} has no episode in progress. Call reset() first.")
        return self.__episode.step(action)

    def close(self) -> None:
        """Abandon the episode in progress. A subclass that overrides this must call it."""
        episode, self.__episode = self.__episode, None
        if episode:
            episode.loop.abandon()


@contextlib.contextmanager
def _generators_kept(env: Simulation) -> Iterator[None]:
    """A model may draw while it unwinds. The next episode must not depend on that, or no resume could replay it."""
    snapshots = Snapshots(env)
    own, pythons, numpys = snapshots.take(), random.getstate(), np.random.get_state(legacy=False)
    yield
    snapshots.restore(own)
    random.setstate(pythons)
    np.random.set_state(numpys)


class _Episode:
    """It turns a simulation's reports into steps. They are checked here, where it cannot catch the error."""

    def __init__(self, loop: OwnLoop) -> None:
        self.loop = loop

    def begin(self) -> tuple[Any, dict[str, Any]] | None:
        """The first observation and info, or None if the episode has ended without a decision."""
        first: _Report | None = self.loop.resume()
        if first is None:
            return None
        if first.terminated or first.truncated:
            self._run_to_end()
            return None
        self._last, self._early_reward = first, as_reward(first.reward)
        self._duration_until(first.time)
        return first.observation, _info_of(first)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        report: _Report | None = self.loop.resume(action)
        if report is None:
            raise BadValueError(
                "simulate() returned without ending its episode, so the last reward is unknown. Call "
                "agent.terminate(reward) at a true end, or agent.truncate(observation, reward) where time has run out"
            )
        # What came before the first decision goes to the first step, so that the return is the simulation's own total.
        reward, self._early_reward = self._early_reward + as_reward(report.reward), 0.0
        info = _info_of(report)
        info[STEP_DURATION] = self._duration_until(report.time)
        observation = self._last.observation if report.terminated else report.observation
        self._last = report
        if report.terminated or report.truncated:
            self._run_to_end()
        return observation, reward, report.terminated, report.truncated, info

    def _duration_until(self, time: Any) -> float:
        before = self._last.time
        if time is None and before is None:
            return 1.0
        if time is None or before is None:
            raise BadValueError("only some calls of the agent give `time`. Give it in all of them, the last one too")
        if not ((type(time) is float or isinstance(time, numbers.Real)) and math.isfinite(time)):
            raise BadValueError(f"time is {brief(time)}, not a finite number")
        if time < before:
            raise BadValueError(f"time has gone back from {before} to {time}. Give the clock, not the time since")
        return float(time - before)

    def _run_to_end(self) -> None:
        if self.loop.resume() is not None:
            raise BadValueError(
                "simulate() called the agent again after terminate() or truncate(). Stop the simulation there"
            )


def _info_of(report: _Report) -> dict[str, Any]:
    if report.info is None:
        return {}
    if not isinstance(report.info, Mapping) or STEP_DURATION in report.info:
        raise BadValueError(f"info is {brief(report.info)}, not a dict without {STEP_DURATION!r}, which `time` sets")
    return dict(report.info)
