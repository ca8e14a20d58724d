"""Ways to give each agent a policy."""

import fnmatch
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import listed


def by_own_name(agent: Any, episode: Any, worker: Any) -> str:
    return str(agent)


@dataclass(frozen=True)
class ByPattern:
    """An agent's own name comes first, and then the first pattern that fits. Of several policies, one is drawn."""

    policies: Mapping[str, Sequence[str]]

    def __call__(self, agent: Any, episode: Any, worker: Any) -> str:
        name = str(agent)
        fitting = (own for pattern, own in self.policies.items() if fnmatch.fnmatchcase(name, pattern))
        if not (policies := self.policies.get(name) or next(fitting, None)):
            raise ConfigError(
                f"policy_mapping_fn has nothing for agent {agent!r}, only for {listed(map(repr, self.policies))}. "
                "Add it, or '*' for all the others."
            )
        return random.Random(f"{episode.episode_id} {name}").choice(policies) if len(policies) > 1 else policies[0]


@dataclass(frozen=True)
class Match:
    """`policy` plays some seats, and `opponent` all the others."""

    policy: str
    seats: tuple[Any, ...]
    opponent: str

    def __call__(self, agent: Any, episode: Any, worker: Any) -> str:
        return self.policy if agent in self.seats else self.opponent


@dataclass(frozen=True)
class AgainstPool:
    """Seats and opponents follow from the episode's id, which is a hash, so all its agents agree on them."""

    policy: str
    pool: tuple[str, ...]
    latest_share: float

    def __call__(self, agent: Any, episode: Any, worker: Any) -> str:
        rest, seat = divmod(episode.episode_id, len(worker.agents))
        rest, chance = divmod(rest, 2**20)
        if agent == worker.agents[seat] or chance < self.latest_share * 2**20:
            return self.policy
        return self.pool[int(rest) % len(self.pool)]
