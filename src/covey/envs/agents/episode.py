"""An episode of several agents, as callbacks and mapping functions see it."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from covey.envs.agents.adapter import COMMON
from covey.envs.agents.pettingzoo import ByAgent
from covey.envs.batch.episodes import Episode
from covey.envs.batch.protocol import CONTINUES, TERMINATED, TRUNCATED

STEP_BYTES = 10_000  # a guess at what all agents observe in one step


class Seat:
    """One agent in one episode."""

    def __init__(self, agent: Any, policy: str, order: tuple[int, str]) -> None:
        self.agent, self.policy, self.order = agent, policy, order
        self.number = 0  # how many agents joined the episode before it
        self.observation: Any = None
        self.info: Any = {}
        self.action: Any = None
        self.reward = self.total_reward = 0.0  # the first is what has come since its last action
        self.steps, self.observed_at, self.ended_at = 0, -1, -1  # the last two count the env's steps
        self.acted_at = 0.0  # by the game's clock
        self.ending = CONTINUES  # TERMINATED or TRUNCATED, once it is done
        self.player: Any = None  # whatever plays it keeps its own state here


class _Id(str):
    """Scripts pick seats by `hash(episode.id_)`, and Python hashes text differently in each process."""

    __slots__ = ()

    def __hash__(self) -> int:
        return zlib.crc32(self.encode())


class AgentsEpisode(Episode):
    """With an index, the `get_` methods give that env step's dict. Without one, each agent's own list."""

    def __init__(self, episode_id: int, env_id: int, seats: Mapping[Any, Seat], keeps_steps: bool = False) -> None:
        super().__init__(episode_id, env_id, {}, {}, STEP_BYTES if keeps_steps else None)
        self.id_, self._seats, self._keeps_steps = _Id(episode_id), seats, keeps_steps
        self.agent_episodes: dict[Any, Episode] = {}

    def note_start(self, observations: ByAgent, infos: ByAgent) -> None:
        self._observations.items[0], self._infos.items[0] = self._keep(observations), self._keep(infos)
        self.note_turns(self._seats.values())

    def note_turns(self, seats: Iterable[Seat]) -> None:
        """Of agents that have just observed, or are done."""
        for seat in seats if self._keeps_steps else ():
            if (own := self.agent_episodes.get(seat.agent)) is None:
                own = Episode(self.episode_id, self.env_id, seat.observation, seat.info, STEP_BYTES)
                self.agent_episodes[seat.agent] = own
            elif own.length < seat.steps:
                own.add_step(seat.action, seat.observation, seat.reward, seat.info)
            own.total_reward = seat.total_reward
            own.is_terminated, own.is_truncated = seat.ending == TERMINATED, seat.ending == TRUNCATED

    def note_step(self, actions: ByAgent, observations: ByAgent, rewards: ByAgent, infos: ByAgent) -> None:
        for history, items in ((self._observations, observations), (self._infos, infos), (self._rewards, rewards)):
            history.add(self._keep(dict(items)))
        self._actions.add(actions)

    def _by_agent(self, getter: str, indices: Any, agent_ids: Any) -> ByAgent:
        wanted = self._seats if agent_ids is None else agent_ids if isinstance(agent_ids, list | set) else [agent_ids]
        if isinstance(indices, int):
            step = getattr(super(), getter)(indices)
            return {agent: item for agent, item in step.items() if agent_ids is None or agent in wanted}
        return {agent: getattr(own, getter)(indices) for agent, own in self.agent_episodes.items() if agent in wanted}

    def get_observations(self, indices: Any = None, agent_ids: Any = None) -> ByAgent:
        return self._by_agent("get_observations", indices, agent_ids)

    def get_infos(self, indices: Any = None, agent_ids: Any = None) -> ByAgent:
        return self._by_agent("get_infos", indices, agent_ids)

    def get_actions(self, indices: Any = None, agent_ids: Any = None) -> ByAgent:
        return self._by_agent("get_actions", indices, agent_ids)

    def get_rewards(self, indices: Any = None, agent_ids: Any = None) -> ByAgent:
        return self._by_agent("get_rewards", indices, agent_ids)

    def get_agents(self) -> list[Any]:
        return list(self._seats)

    @property
    def agent_ids(self) -> set[Any]:
        return set(self._seats)

    @property
    def env_t(self) -> int:
        return self.length

    def env_steps(self) -> int:
        return self.length

    def agent_steps(self) -> int:
        return sum(seat.steps for seat in self._seats.values())

    @property
    def agent_rewards(self) -> dict[tuple[Any, str], float]:
        return {(agent, seat.policy): seat.total_reward for agent, seat in self._seats.items()}

    def policy_for(self, agent_id: Any) -> str | None:
        """None for an agent that has not appeared."""
        return seat.policy if (seat := self._seats.get(agent_id)) else None

    module_for = policy_for

    def _last(self, field: str, agent: Any, default: Any = None) -> Any:
        if agent is None:
            by_agent = {name: getattr(seat, field) for name, seat in self._seats.items()}
            return next(iter(by_agent.values())) if len(by_agent) == 1 else by_agent
        return getattr(self._seats[agent], field) if agent in self._seats else default

    def last_observation_for(self, agent_id: Any = None) -> Any:
        return self._last("observation", agent_id)

    last_raw_obs_for = last_observation_for

    def last_info_for(self, agent_id: Any = None) -> Any:
        return self._infos.items[-1].get(COMMON) if agent_id == COMMON else self._last("info", agent_id)

    def last_action_for(self, agent_id: Any = None) -> Any:
        return self._last("action", agent_id)

    def last_reward_for(self, agent_id: Any = None) -> Any:
        return self._last("reward", agent_id, 0.0)

    def _before_last(self, getter: str, agent: Any, default: Any) -> Any:
        own = self.agent_episodes.get(agent)
        return getattr(own, getter)(-2) if own and len(own) > 1 else default

    def prev_action_for(self, agent_id: Any) -> Any:
        return self._before_last("get_actions", agent_id, None)

    def prev_reward_for(self, agent_id: Any) -> Any:
        return self._before_last("get_rewards", agent_id, 0.0)

    def _latest_infos(self) -> list[tuple[str, Any]]:
        infos = self._infos.items[-1]
        owned = [("" if a == COMMON else f"{a}/", info) for a, info in infos.items() if isinstance(info, Mapping)]
        return [*owned, ("", {key: value for key, value in infos.items() if not isinstance(value, Mapping)})]
