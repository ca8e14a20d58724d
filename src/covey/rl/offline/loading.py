"""One pass over a data set, which checks it and leaves each policy's steps ready to be drawn."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.arrays import Array, Ints
from covey.common.errors import ConfigError
from covey.common.wording import listed
from covey.envs.agents.adapter import ONLY_AGENT
from covey.envs.agents.episode import AgentsEpisode
from covey.envs.spaces import space_text, without_bounds
from covey.rl.agents.lineup import ROLES, Seating
from covey.rl.data.steps import NONE, Steps
from covey.rl.kernel_cache import cache_folder
from covey.rl.offline import values
from covey.rl.offline.data_set import DataSet
from covey.rl.offline.table import Rows
from covey.rl.policy.description import PolicyDescription


def new_steps(description: PolicyDescription) -> Steps:
    """Beside the kernels, since the temporary folder may be held in memory."""
    folder: Path = cache_folder()
    return Steps(description.new_encoder().width, description.vector_size, description.actions.width, folder)


class _Episodes:
    """Finds the row before each. Episodes may be interleaved, as long as each is in order."""

    def __init__(self) -> None:
        self._open: dict[tuple[Any, ...], tuple[int, float]] = {}  # each one's last row, and that row's step
        self._file = ""

    def link(self, rows: Rows, first_row: int, ends: Array | None) -> Ints:
        labels = [own for role in ("eps_id", "agent_id") if (own := rows.labels(role)) is not None]
        has_ids, step = bool(rows.heading("eps_id")), rows.heading("t")
        if ends is None and not (has_ids or step):
            raise ConfigError(f"{rows.file} does not say where episodes end. Add a column 'episode' or 'terminated'.")
        if rows.file != self._file and not rows.episodes_span_files:
            self._open, self._file = {}, rows.file
        steps = rows.filled(step) if step else np.arange(first_row, first_row + len(rows))
        ends = np.zeros(len(rows), bool) if ends is None else ends
        goes_on = np.all([~ends[:-1], steps[1:] > steps[:-1], *(own[1:] == own[:-1] for own in labels)], axis=0)
        starts, previous = np.flatnonzero(np.append(True, ~goes_on)), first_row - 1 + np.arange(len(rows))
        for start, last in zip(starts.tolist(), (np.append(starts[1:], len(rows)) - 1).tolist(), strict=True):
            key = tuple(own[start] for own in labels)
            previous[start], before = self._open.pop(key, (NONE, -np.inf))
            if steps[start] <= before:
                if has_ids:
                    problem = f"step {steps[start]:g} comes after step {before:g} of its episode. Sort the rows"
                    raise rows.error(start, step or "", problem)
                previous[start] = NONE
            if not ends[last]:
                self._open[key] = first_row + last, steps[last]
        return previous


def _endings(rows: Rows) -> tuple[Array, Array | None]:
    """Which rows terminate their episodes, and which end them in any way, if the data says."""
    terminated, truncated, done = map(rows.flags, ("terminateds", "truncateds", "dones"))
    given = [flags for flags in (terminated, truncated, done) if flags is not None]
    if terminated is None:
        terminated = np.zeros(len(rows), bool) if done is None else done if truncated is None else done & ~truncated
    return terminated, np.any(given, axis=0) if given else None


def _by_policy(rows: Rows, seating: Seating | None, names: list[str]) -> Iterator[tuple[str, Rows]]:
    policies, agents = rows.labels("module_id"), rows.labels("agent_id")
    if not seating or (policies is None and len(seating.roles) == 1):
        if policies is not None and len(found := sorted(set(policies))) > 1:
            raise ConfigError(
                f"{rows.file} has steps of {listed(map(repr, found))}. Name them in multi_agent(policies=)."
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


def _require_same_spaces(data: DataSet, description: PolicyDescription) -> None:
    """Columns have no names for a Box's values, so a table for other spaces of the same size would pass."""
    if data.declared and len(data.declared.spaces) == 1 and not description.mask_in_info:
        for role, theirs, ours in zip(ROLES, *data.declared.spaces.values(), description.spaces, strict=False):
            if theirs and without_bounds(theirs) != without_bounds(ours):
                raise ConfigError(f"The {role} of {data} is {space_text(theirs)}, but here it is {space_text(ours)}.")


def load(
    data: DataSet,
    descriptions: Mapping[str, PolicyDescription],
    seating: Seating | None,
    clipped_rewards: Mapping[str, Callable[[Array], Array]],
) -> dict[str, Steps]:
    """Rewards are read only for the policies in `clipped_rewards`."""
    steps, episodes = {}, {name: _Episodes() for name in descriptions}
    for name, description in descriptions.items():
        _require_same_spaces(data, description)
        steps[name] = new_steps(description)
    for name, rows in (pair for mixed in data.rows() for pair in _by_policy(mixed, seating, list(descriptions))):
        description, outcomes, previous = descriptions[name], None, np.full(len(rows), NONE)
        frames = values.observations(rows, description)
        masks = frames[:, description.new_encoder().mask]
        actions = values.actions(rows, description, masks, data.settings.actions_in_input_normalized)
        if name in clipped_rewards or description.body.frames > 1:
            terminated, ends = _endings(rows)
            previous = episodes[name].link(rows, steps[name].count, ends)
        if name in clipped_rewards:
            if not (heading := rows.heading("rewards")):
                raise ConfigError(f"MARWIL needs a column 'reward', and {rows.file} has none. Add it, or use BC.")
            following = values.next_observations(rows, description, frames)
            outcomes = clipped_rewards[name](rows.filled(heading)), terminated, following
        steps[name].add(frames, actions, previous, outcomes)
    for name in (name for name, own in steps.items() if not own.count):
        whose = f" of the policy {name!r}. Leave it out of policies_to_train" if len(steps) > 1 else ""
        raise ConfigError(f"{data} holds no steps{whose}.")
    return {name: own.seal() for name, own in steps.items()}
