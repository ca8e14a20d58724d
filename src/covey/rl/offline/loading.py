"""One pass over a data set, which checks it and leaves each policy's steps ready to be drawn."""

import dataclasses
import math
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from covey.array.cpu.kernel_cache import cache_folder
from covey.common.arrays import Array, Doubles, Ints
from covey.common.errors import ConfigError
from covey.common.wording import listed
from covey.envs.agents.adapter import ONLY_AGENT
from covey.envs.agents.episode import AgentsEpisode
from covey.envs.spaces import space_text, without_bounds
from covey.rl.agents.lineup import ROLES, Seating
from covey.rl.data.steps import NONE, Outcomes, Steps
from covey.rl.kernels.layout import PREVIOUS_ROW
from covey.rl.offline import files, values
from covey.rl.offline.data_set import DataSet
from covey.rl.offline.episodes import Episodes, Links
from covey.rl.offline.table import Rows
from covey.rl.policy.description import PolicyDescription


def new_steps(description: PolicyDescription) -> Steps:
    """Beside the kernels, since the temporary folder may be held in memory."""
    folder: Path = cache_folder()
    sizes = description.new_encoder().width, description.vector_size, description.actions.width
    return Steps(*sizes, folder, description.tables)


def _endings(rows: Rows) -> tuple[Array, Array | None]:
    """Which rows terminate their episodes, and which end them in any way, if the data says."""
    terminated, truncated, done = map(rows.flags, ("terminateds", "truncateds", "dones"))
    given = [flags for flags in (terminated, truncated, done) if flags is not None]
    if terminated is None:
        terminated = np.zeros(len(rows), bool) if done is None else done if truncated is None else done & ~truncated
    return terminated, np.any(given, axis=0) if given else None


def _durations(rows: Rows) -> Doubles | float:
    heading = rows.heading("durations")
    if not heading:
        return 1.0
    durations = rows.filled(heading)
    for row in np.flatnonzero(durations < 0)[:1]:
        raise rows.error(row, heading, f"{durations[row]:g} is below 0, so it cannot be how long a step took")
    return durations


def _probabilities(rows: Rows) -> Doubles | float:
    heading = rows.heading("action_prob")
    return rows.filled(heading) if heading else math.nan


def _by_policy(rows: Rows, seating: Seating | None, names: list[str]) -> Iterator[tuple[str, Rows]]:
    policies, agents = rows.labels("module_id"), rows.labels("agent_id")
    if not seating or (policies is None and len(seating.roles) == 1):
        if policies is not None and len(found := sorted(set(policies))) > 1:
            raise ConfigError(
                f"{rows.file} has steps of {listed(map(repr, found))}. Name them in multi_agent(policies=), or "
                "set offline_data(input_read_schema={'module_id': None}) to learn one policy from all."
            )
        yield names[0], rows
        return
    if policies is None:
        if agents is None and seating.agents != [ONLY_AGENT]:
            raise ConfigError(f"There are several policies, so {rows.file} needs a column 'agent_id' or 'policy_id'.")
        known, episodes = {str(agent): agent for agent in seating.agents}, rows.labels("eps_id")
        keys = list(
            zip(*(np.full(len(rows), ONLY_AGENT) if own is None else own for own in (agents, episodes)), strict=True)
        )
        mapped = {
            (agent, episode): seating.policy_of(
                known.get(agent, agent), AgentsEpisode(zlib.crc32(episode.encode()), 0, {})
            )
            for agent, episode in dict.fromkeys(keys)
        }
        policies = np.array([mapped[key] for key in keys])
    for name in dict.fromkeys(policies.tolist()):
        if name in names:
            yield name, rows.taken(np.flatnonzero(policies == name))
        elif name not in seating.roles and name.casefold() in map(str.casefold, names):
            problem = f"{name!r} differs in letter case from the policy's name. Spell it one way"
            raise rows.error(int(np.argmax(policies == name)), rows.heading("module_id") or "", problem)


def _require_same_spaces(data: DataSet, description: PolicyDescription) -> None:
    """Columns have no names for a Box's values, so a table for other spaces of the same size would pass."""
    for cast in data.declarations():
        if len(cast.spaces) > 1 or description.mask_in_info:
            continue
        for role, theirs, ours in zip(ROLES, *cast.spaces.values(), description.spaces, strict=False):
            if theirs and without_bounds(theirs) != without_bounds(ours):
                raise ConfigError(
                    f"The {role} of {cast.env_name} is {space_text(theirs)}, but here it is {space_text(ours)}."
                )


class _Loader:
    """Gathers one policy's steps."""

    def __init__(
        self,
        description: PolicyDescription,
        reads_rewards: bool,
        are_actions_normalised: bool | None,
        expects_agents: bool,
    ) -> None:
        self._description = description
        self._reads_rewards = reads_rewards
        self._are_actions_normalised = are_actions_normalised
        self._mask = description.new_encoder().mask
        self._needs_episodes = reads_rewards or description.body.frames > 1
        self._episodes = Episodes(expects_agents)
        self.steps = new_steps(description)

    def add(self, rows: Rows) -> None:
        description = self._description
        rows = rows.observing(values.stored_space(rows, description))
        frames = values.observations(rows, description)
        actions = values.actions(rows, description, frames[:, self._mask], self._are_actions_normalised)
        previous, outcomes = np.full(len(rows), NONE), None
        if self._needs_episodes:
            terminated, ends = _endings(rows)
            self._episodes.add(rows, ends)
            previous = self.steps.count - 1 + np.arange(len(rows))
        if self._reads_rewards:
            heading = rows.heading("rewards")
            if not heading:
                raise ConfigError(f"{rows.file} has no column 'reward'. Add it, or copy its actions with BC.")
            following = values.next_observations(rows, description, frames)
            outcomes = Outcomes(rows.filled(heading), terminated, *following, _durations(rows), _probabilities(rows))
        self.steps.add(frames, actions, previous, outcomes)

    def sealed(self) -> Steps:
        """The steps, each of which comes after the one before it in its episode."""
        steps = self.steps.seal()
        if not self._needs_episodes:
            return steps
        links = self._episodes.links()
        steps.facts[links.first_rows, PREVIOUS_ROW] = links.previous_rows
        if self._reads_rewards:
            self._cut_at_jumps(steps, links.first_rows[links.is_unconfirmed])
        if links.are_in_order:
            return steps
        return self._sorted(steps, links)

    def _chunks(self, rows: Ints) -> Iterator[Ints]:
        size = max(1, files.CHUNK_BYTES // (8 * self._description.new_encoder().width))
        for start in range(0, len(rows), size):
            yield rows[start : start + size]

    def _cut_at_jumps(self, steps: Steps, unconfirmed: Ints) -> None:
        """RLlib's recorder drops some steps and writes others twice. A step must start where the last one led."""
        for rows in self._chunks(unconfirmed):
            previous = steps.facts[rows, PREVIOUS_ROW].astype(np.int64)
            # Images are bytes that are packed into floats, so only their bits compare.
            led_to = steps.frames_after(previous, 1)[:, 0].view(np.uint32)
            is_known = (led_to != steps.frames(previous, 1)[:, 0].view(np.uint32)).any(axis=1)
            differs = (led_to != steps.frames(rows, 1)[:, 0].view(np.uint32)).any(axis=1)
            steps.facts[rows[is_known & differs], PREVIOUS_ROW] = NONE

    def _sorted(self, steps: Steps, links: Links) -> Steps:
        lengths = links.last_rows - links.first_rows + 1
        order = np.repeat(links.first_rows - (np.cumsum(lengths) - lengths), lengths) + np.arange(steps.count)
        result = new_steps(self._description)
        for rows in self._chunks(order):
            previous = np.where(steps.facts[rows, PREVIOUS_ROW] == NONE, NONE, result.count - 1 + np.arange(len(rows)))
            outcomes = steps.outcomes(rows) if self._reads_rewards else None
            result.add(steps.frames(rows, 1)[:, 0], steps.actions(rows), previous, outcomes)
        return result.seal()


def load(
    data: DataSet,
    descriptions: Mapping[str, PolicyDescription],
    seating: Seating | None,
    with_rewards: Collection[str],
    is_learned_from: bool = False,
) -> dict[str, Steps]:
    """Rewards are read only for the policies in `with_rewards`. `is_learned_from` is true on a resume."""
    expects_agents = seating is not None and seating.agents != [ONLY_AGENT]
    loaders = {}
    for name, description in descriptions.items():
        _require_same_spaces(data, description)
        are_normalised = data.settings.actions_in_input_normalized
        loaders[name] = _Loader(description, name in with_rewards, are_normalised, expects_agents)
    for mixed in data.rows():
        for name, rows in _by_policy(mixed, seating, list(descriptions)):
            loaders[name].add(dataclasses.replace(rows, is_learned_from=is_learned_from))
    for name, loader in loaders.items():
        if not loader.steps.count:
            whose = f" of the policy {name!r}. Leave it out of policies_to_train" if len(loaders) > 1 else ""
            raise ConfigError(f"{data} holds no steps{whose}.")
    return {name: loader.sealed() for name, loader in loaders.items()}
