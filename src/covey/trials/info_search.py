"""Random play on a throw-away env, to see before training whether its `info` has the numbers that constraints name."""

import contextlib
from collections.abc import Mapping
from time import perf_counter
from typing import Any, NamedTuple

from covey.common.measures import lacking_key
from covey.common.nested import flatten
from covey.common.wording import counted
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.info_tallies import InfoTallies, WantedInfo
from covey.envs.probe import Probe
from covey.envs.source import EnvSource

MOST_EPISODES, MOST_SECONDS = 200, 3.0


class InfoFindings(NamedTuple):
    lacking: tuple[str, ...]
    episodes: int = 0  # that have ended. Until one has, any key may yet come at the end
    offered: tuple[str, ...] = ()  # the keys that it did have

    def require_all(self, env: str) -> None:
        """Raise if a key is known to be lacking."""
        if self.lacking and self.episodes:
            where = f"{counted(self.episodes, 'episode')} of random play in {env}"
            raise lacking_key(self.lacking[0], where, self.offered)


def search_info(source: EnvSource, mask_key: str | None, keys: tuple[str, ...]) -> InfoFindings:
    """It stops once all `keys` have come. What goes wrong is left for the trial to report."""
    tallies = InfoTallies(WantedInfo(keys))
    offered: dict[str, None] = {}

    def watch(env: Any) -> None:
        unwatched = env.step

        def step(action: Any) -> Any:
            nonlocal unwatched
            outcome = unwatched(action)
            if env.step is not step:  # an adapter replaces its method once it has seen a step
                unwatched, env.step = env.step, step
            infos = [("", outcome[-1] or {})]
            if isinstance(env, AgentsEnv):
                infos += [(f"{agent}/", own) for agent, own in outcome[-1].items() if isinstance(own, Mapping)]
            tallies.add(infos)
            offered.update(dict.fromkeys(key for _, info in reversed(infos) for key in flatten(info)))
            return outcome

        env.step = step

    with contextlib.suppress(Exception), Probe(source, 1, mask_key, None, prepare=watch).player(0) as player:
        deadline = perf_counter() + MOST_SECONDS
        while tallies.lacking() and len(player.episodes) < MOST_EPISODES and perf_counter() < deadline:
            player.step()
        return InfoFindings(tuple(tallies.lacking()), len(player.episodes), tuple(offered))
    return InfoFindings(tuple(tallies.lacking()))
