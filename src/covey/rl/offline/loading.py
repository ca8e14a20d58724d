"""One pass over a data set, which checks it and leaves each policy's steps ready to be drawn."""

import contextlib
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
from covey.rl.data.log import CHUNK_ROWS
from covey.rl.data.steps import NONE, Outcomes, Steps
from covey.rl.kernels.layout import PREVIOUS_ROW, TERMINATES
from covey.rl.offline import files, values
from covey.rl.offline.data_set import DataSet, recorded_format
from covey.rl.offline.episodes import Episodes, Links
from covey.rl.offline.probabilities import probabilities
from covey.rl.offline.roles import INDEPENDENT, ONE_RUN, Schema, named, setting
from covey.rl.offline.table import Rows, Writer
from covey.rl.offline.translation import Translation
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.log_format import LogFormat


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


def _by_episode(rows: Rows) -> Rows:
    """With each episode's rows together, so that a log of interleaved episodes makes few runs."""
    labels = rows.labels("eps_id")
    if labels is None:
        return rows
    _, first_rows, episodes = np.unique(labels, return_index=True, return_inverse=True)
    return rows.taken(np.argsort(first_rows[episodes], kind="stable"))


def _by_policy(rows: Rows, seating: Seating | None, names: list[str]) -> Iterator[tuple[str, Rows]]:
    policies, agents = rows.labels("module_id"), rows.labels("agent_id")
    if not seating or (policies is None and len(seating.roles) == 1):
        if policies is not None and len(found := sorted(set(policies))) > 1:
            raise ConfigError(
                f"{rows.file} has steps of {listed(map(repr, found))}. Name them in multi_agent(policies=), or "
                f"set {setting(policy=None)} to learn one policy from all."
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


def _require_same_format(data: DataSet, description: PolicyDescription) -> None:
    """A served policy's log has each category's position, which must mean the same here."""

    def layout(own: LogFormat) -> list[object]:
        return [(column.heading, column.labels) for column in (*own.observed_in_order, *own.acted)]

    ours = description.log_format
    if not ours:
        _require_possible_kinds(data.schema, description)
        return
    for path in data.paths:
        theirs = recorded_format(path)
        if theirs and layout(theirs) != layout(ours):
            raise ConfigError(f"{path} was logged by a policy with other columns or categories than this one has.")


def _require_possible_kinds(schema: Schema, description: PolicyDescription) -> None:
    actions = description.actions
    for role, is_possible in (("category", False), ("choice", actions.choices), ("amount", actions.continuous)):
        if named(schema, role) and not is_possible:
            raise ConfigError(f"input_read_schema has {role!r}, but the given spaces say what each column holds.")


class _Loader:
    """Gathers one policy's steps."""

    def __init__(
        self,
        description: PolicyDescription,
        reads_rewards: bool,
        reads_probabilities: bool,
        are_actions_normalised: bool | None,
        expects_agents: bool,
    ) -> None:
        self._description = description
        self._reads_rewards, self._reads_probabilities = reads_rewards, reads_probabilities
        self._relations: set[object] = set()  # what the schema of any of its rows says of how those are related
        self._are_actions_normalised = are_actions_normalised
        self._mask = description.new_encoder().mask
        self._needs_episodes = reads_rewards or description.body.frames > 1
        self._has_densities = bool(description.actions.continuous)
        self._episodes = Episodes(expects_agents)
        self.steps = new_steps(description)

    def add(self, rows: Rows) -> None:
        description = self._description
        self._relations.add(rows.reading.schema.get("rows"))
        is_independent = rows.reading.schema.get("rows") == INDEPENDENT
        if description.log_format and self._needs_episodes and not is_independent:
            rows = _by_episode(rows)
        rows = rows.observing(values.stored_space(rows, description))
        frames = values.observations(rows, description)
        actions = values.actions(rows, description, frames[:, self._mask], self._are_actions_normalised)
        previous, terminated, outcomes = np.full(len(rows), NONE), np.ones(len(rows), bool), None
        if self._needs_episodes and not is_independent:
            terminated, ends = _endings(rows)
            self._episodes.add(rows, ends)
            previous = self.steps.count - 1 + np.arange(len(rows))
        if self._reads_rewards:
            heading = rows.heading("rewards")
            if not heading:
                raise ConfigError(DataSet.lacking_reward(rows.file))
            following = values.next_observations(rows, description, frames)
            chances = math.nan if not self._reads_probabilities else probabilities(rows, self._has_densities)
            outcomes = Outcomes(rows.filled(heading), terminated, *following, _durations(rows), chances)
        self.steps.add(frames, actions, previous, outcomes)

    def sealed(self) -> Steps:
        """The steps, each of which comes after the one before it in its episode."""
        steps = self.steps.seal()
        if not self._needs_episodes or INDEPENDENT in self._relations:
            return steps
        links = self._episodes.links()
        steps.facts[links.first_rows, PREVIOUS_ROW] = links.previous_rows
        if self._reads_rewards:
            self._cut_at_jumps(steps, links.first_rows[links.is_unconfirmed])
        if self._reads_rewards and ONE_RUN in self._relations:
            for start in range(0, steps.count, CHUNK_ROWS):
                has_previous = steps.facts[start : start + CHUNK_ROWS, PREVIOUS_ROW] != NONE
                self._cut_at_jumps(steps, start + np.flatnonzero(has_previous))
        steps.facts[links.final_rows, TERMINATES] = 1
        if links.are_in_order:
            return steps
        return self._sorted(steps, links)

    def close(self) -> None:
        self._episodes.close()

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
    with_probabilities: bool = False,
) -> dict[str, Steps]:
    """Rewards are read only for the policies in `with_rewards`. `is_learned_from` is true on a resume."""
    expects_agents = seating is not None and seating.agents != [ONLY_AGENT]
    with_probabilities = with_probabilities or any(data.settings.held_out_shares)
    are_normalised = data.settings.actions_in_input_normalized
    loaders = {}
    with contextlib.ExitStack() as stack:
        for name, description in descriptions.items():
            _require_same_spaces(data, description)
            _require_same_format(data, description)
            loader = _Loader(description, name in with_rewards, with_probabilities, are_normalised, expects_agents)
            loaders[name] = stack.enter_context(contextlib.closing(loader))
        for mixed in _translated(data, next(iter(descriptions.values())).log_format if descriptions else None):
            for name, rows in _by_policy(mixed, seating, list(descriptions)):
                loaders[name].add(dataclasses.replace(rows, is_learned_from=is_learned_from))
        for name, loader in loaders.items():
            if not loader.steps.count:
                whose = f" of the policy {name!r}. Leave it out of policies_to_train" if len(loaders) > 1 else ""
                raise ConfigError(f"{data} holds no steps{whose}.")
        return {name: loader.sealed() for name, loader in loaders.items()}


def _translated(data: DataSet, log_format: LogFormat | None) -> Iterator[Rows]:
    """A recording has its values as the spaces do."""
    if not log_format:
        yield from data.rows()
        return
    translation, kinds = Translation(log_format, data.schema), set()
    for rows in data.rows(translation.schema):
        kinds.add(rows.writer is Writer.RECORDER)
        if len(kinds) > 1 and translation.schema.get("rows") == INDEPENDENT:
            raise ConfigError(f"{data} has both a recording's episodes and independent rows. Give one kind.")
        yield rows if rows.writer is Writer.RECORDER else translation.of(rows)
