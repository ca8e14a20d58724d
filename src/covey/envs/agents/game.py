"""One env of several agents with its episode in progress: who acts next, what each is owed, and who is done."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from covey.common.notices import notify
from covey.envs.agents.adapter import AgentsEnv, in_order, order_of
from covey.envs.agents.episode import AgentsEpisode, Seat
from covey.envs.agents.pettingzoo import ALL, ByAgent
from covey.envs.batch.episodes import EpisodeObserver
from covey.envs.batch.protocol import CONTINUES, TERMINATED, TRUNCATED, EpisodeSummary
from covey.envs.batch.slot import BaseSlot
from covey.envs.durations import shared_duration
from covey.envs.observations import BadValueError
from covey.envs.random_play import as_reward

MOST_IDLE_STEPS = 100_000
_ORDER = operator.attrgetter("order")
_NUMBER = operator.attrgetter("number")


class Game(BaseSlot[AgentsEnv]):
    """Its caller sets the `action` of each seat in `due`, and then calls `step`.

    `on_join` is called with each new seat, and sets its policy. Agents may come and go without end, so a step touches
    only the seats that the env names in it.
    """

    def __init__(
        self,
        index: int,
        on_join: Callable[["Game", Seat], None],
        observers: Sequence[EpisodeObserver] = (),
        identity: Callable[[], object] = tuple,
    ) -> None:
        super().__init__(index, observers, identity)
        self._on_join = on_join
        self.seats: dict[Any, Seat] = {}
        self.due: list[Seat] = []
        self._due_as_shown: list[Seat] = []  # an env may rely on getting its actions in the order of its observations
        self.is_over, self._idle_steps = False, 0
        self.reward_so_far = 0.0  # of all agents. `total_reward` is the same without rounding, and takes longer
        self.clock = 0.0  # the sum of the episode's durations, if the env gives any
        self.paid_late: list[Seat] = []  # those that the last step has rewarded although they were done before it
        self.episode: AgentsEpisode

    def _reset(self, seed: int | None) -> None:
        self.seats, self.due, self.is_over, self._idle_steps = {}, [], False, 0
        self.reward_so_far = self.clock = 0.0
        self.episode = AgentsEpisode(self._episode_id(), self.index, self.seats, self._has_callbacks)
        observations, infos = self.env.reset(seed)
        self._show(observations, {}, {}, infos)
        if self.observers:
            self.episode.note_start(observations, infos)
            for observer in self.observers:
                observer.on_start(self.episode)

    def step(self) -> list[Seat]:
        """Returns the agents that this step has ended."""
        actions = {}
        for seat in self._due_as_shown:
            actions[seat.agent], seat.reward = seat.action, 0.0
            seat.steps += 1
            seat.acted_at = self.clock
        observations, rewards, terminated, truncated, infos = self.env.step(dict(actions))
        self.episode.length = self.length = self.length + 1
        if self.env.duration_key is not None:
            self.clock += shared_duration([*infos.values(), infos], self.env.duration_key)
        ending = TERMINATED if terminated.get(ALL) else TRUNCATED if truncated.get(ALL) else CONTINUES
        if ending and self.env.never_terminates:
            ending = TRUNCATED
        if not ending and self.length == self.limit:
            ending, (seen, owed, told) = TRUNCATED, self.env.waiting_agents()
            observations, rewards, infos = {**seen, **observations}, {**owed, **rewards}, {**told, **infos}
            self.point_out_cut()
        self.is_over = bool(ending)
        self._show(observations, terminated, truncated, infos)
        self._pay(rewards)
        has_endings = ending or any(terminated.values()) or any(truncated.values())
        ended = self._end_agents(terminated, truncated, ending) if has_endings else []
        if self.observers:
            self._tell_observers(actions, observations, rewards, infos, ended)
        self.episode.is_terminated, self.episode.is_truncated = ending == TERMINATED, ending == TRUNCATED
        return ended

    def _join(self, agent: Any, observation: Any = None) -> Seat:
        if agent == ALL:
            raise BadValueError(f"{ALL!r} is no agent, and belongs only in terminateds and truncateds")
        seat = Seat(agent, "", order_of(agent))
        seat.observation, seat.number = observation, len(self.seats)
        self._on_join(self, seat)
        self.seats[agent] = seat
        return seat

    def _show(self, observations: ByAgent, terminated: ByAgent, truncated: ByAgent, infos: ByAgent) -> None:
        seats, due = self.seats, []
        if not observations.keys() <= seats.keys():
            for agent in in_order(agent for agent in observations if agent not in seats):
                self._join(agent, observations[agent])
        for agent, observation in observations.items():
            seat = seats[agent]
            seat.observation, seat.info, seat.observed_at = observation, infos.get(agent, {}), self.length
            if not (self.is_over or terminated.get(agent) or truncated.get(agent)):
                seat.ending = CONTINUES  # one that was done has come back
                due.append(seat)
        self._due_as_shown, self.due = due, sorted(due, key=_ORDER)
        self._idle_steps = 0 if due else self._idle_steps + 1
        if self._idle_steps > MOST_IDLE_STEPS:
            raise BadValueError(f"no agent has had an observation for {MOST_IDLE_STEPS:,} steps, and {ALL!r} is false")

    def _pay(self, rewards: ByAgent) -> None:
        seats, self.paid_late = self.seats, []
        if not rewards.keys() <= seats.keys():
            for agent in in_order(agent for agent in rewards if agent not in seats):
                if _checked(agent, rewards[agent]):
                    self._join(agent)
        for agent, reward in rewards.items():
            if type(reward) is not float or reward - reward:  # which NaN and infinity make true
                reward = _checked(agent, reward)
            if reward:
                seat = seats[agent]
                seat.reward += reward
                seat.total_reward += reward
                self.reward_so_far += reward
                if seat.ending:
                    self.paid_late.append(seat)

    def _end_agents(self, terminated: ByAgent, truncated: ByAgent, ending: int) -> list[Seat]:
        """An agent's own flags come before the episode's."""
        ended = []
        for seat in self.seats.values() if ending else self._flagged_seats(terminated, truncated):
            agent = seat.agent
            own = TERMINATED if terminated.get(agent) else TRUNCATED if truncated.get(agent) else ending
            if own and self.env.never_terminates:
                own = TRUNCATED
            if own and not seat.ending:
                seat.ending, seat.ended_at = own, self.length
                ended.append(seat)
                if own == TRUNCATED and seat.steps and not self.has_observed(seat):
                    instead = "leave out no_done_at_end" if self.env.never_terminates else "mark it terminated"
                    notify(
                        f"{self.env.name} truncated agent {agent!r} at step {self.length} without a final observation. "
                        f"Its future is valued from the one that it last acted on. Return one, or {instead}.",
                        topic="no final observation",
                    )
        return ended

    def _flagged_seats(self, terminated: ByAgent, truncated: ByAgent) -> list[Seat]:
        """Those of the agents that the env marks as done, in the order in which they joined."""
        agents = {agent for flags in (terminated, truncated) for agent, is_done in flags.items() if is_done}
        return sorted((self.seats[agent] for agent in agents if agent in self.seats), key=_NUMBER)

    def time_since_action(self, seat: Seat) -> float | None:
        """None if the env gives no durations."""
        return None if self.env.duration_key is None else self.clock - seat.acted_at

    def is_due(self, seat: Seat) -> bool:
        return seat.observed_at == self.length and not seat.ending

    def has_observed(self, seat: Seat) -> bool:
        """In the last step."""
        return seat.observed_at == self.length and seat.observation is not None

    def _tell_observers(
        self, actions: ByAgent, observations: ByAgent, rewards: ByAgent, infos: ByAgent, ended: list[Seat]
    ) -> None:
        for agent in infos.keys() & self.seats.keys():
            self.seats[agent].info = infos[agent]
        self.episode.total_reward = self.total_reward if self.is_over else self.reward_so_far
        self.episode.note_step(actions, observations, rewards, infos)
        self.episode.note_turns([*self.due, *ended])
        for observer in self.observers:
            observer.on_step(self.episode)

    @property
    def total_reward(self) -> float:
        return math.fsum(seat.total_reward for seat in self.seats.values())

    def summary(self, shown_as: Callable[[str], str] = str) -> EpisodeSummary:
        """Call this once, when it is over."""
        for observer in self.observers:
            observer.on_end(self.episode)
        extras = self.episode.extras() if self.observers else None
        return EpisodeSummary(self.total_reward, self.length, extras, self._returns(shown_as))

    def crash_summary(self, shown_as: Callable[[str], str] = str) -> EpisodeSummary:
        """Call this instead of `summary` if the env has raised."""
        return EpisodeSummary(self.total_reward, self.length, None, self._returns(shown_as), crashed=True)

    def _returns(self, shown_as: Callable[[str], str]) -> list[tuple[str, str, float]]:
        seats = sorted(self.seats.values(), key=_ORDER)
        return [(seat.order[1], shown_as(seat.policy), seat.total_reward) for seat in seats]


def _checked(agent: Any, reward: Any) -> float:
    try:
        return as_reward(reward)
    except BadValueError as error:
        raise of_agent(agent, error) from None


def of_agent(agent: Any, error: BadValueError) -> BadValueError:
    return BadValueError(f"for agent {agent!r}, {error}")
