"""Which fields of the observation move a policy's decisions: each is given its values from other steps in turn."""

import math
import random
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from covey.common.arrays import Array, Floats
from covey.common.errors import EnvError
from covey.envs.actions import box_scaling, discrete_options
from covey.envs.agents.episode import Seat
from covey.envs.fields import field_text
from covey.envs.lists import item_space
from covey.envs.observations import ObservationEncoder, Table
from covey.envs.spaces import FieldPath, SpaceData, leaf_shape, leaves
from covey.report.behaviour import FieldInfluence, Influences
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.policy import Policy

SAMPLED_STEPS, SAMPLED_STEPS_WITH_MEMORY = 500, 1500
LONGEST_REPLAY = 200  # steps of one episode
AGENTS_REPLAYED = 4  # of one episode
MOST_FLOATS = 4_000_000  # in a sample or a batch, which images would otherwise make huge
MOST_PARTS = 64  # of one array
MOST_SHOWN, FEWEST_DECISIONS = 12, 20


def copied(observation: Any, largest: float = math.inf) -> Any:
    """An env may change its arrays in place. Those with more than `largest` values become None."""
    if isinstance(observation, np.ndarray):
        return observation.copy() if observation.size <= largest else None
    if isinstance(observation, Mapping):
        return {key: copied(part, largest) for key, part in observation.items()}
    if isinstance(observation, tuple | list):
        return tuple(copied(part, largest) for part in observation)
    return observation


class Step(NamedTuple):
    observation: Any  # with any action mask from info
    reward: float  # that came with it


class StepSample:
    """Some of the steps that one policy has played, as sequences that can each be played again alone.

    Without memory, each is a single step, drawn evenly from all episodes. With memory, each is an episode's beginning.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy, self._has_memory = policy, policy.has_memory
        self.sequences: list[list[Step]] = []
        self.is_cut = False  # whether an episode went on beyond its sequence
        most = SAMPLED_STEPS_WITH_MEMORY if self._has_memory else SAMPLED_STEPS
        self._room = min(most, max(2 * FEWEST_DECISIONS, MOST_FLOATS // policy._description.layout.frame_width))
        self._steps, self._random = 0, random.Random(0)
        self._open: dict[Seat, list[Step]] = {}

    def begin_episode(self) -> None:
        self._open.clear()

    def note(self, seat: Seat) -> None:
        if self._has_memory:
            self._extend_sequence(seat)
            return
        self._steps += 1
        place = self._steps - 1 if self._steps <= self._room else self._random.randrange(self._steps)
        if place < self._room:
            self.sequences[place : place + 1] = [[self._step(seat)]]

    def _extend_sequence(self, seat: Seat) -> None:
        if self._steps >= self._room:
            return
        if not seat.steps and len(self._open) < AGENTS_REPLAYED:
            self._open[seat] = []
            self.sequences.append(self._open[seat])
        if seat in self._open and seat.steps >= LONGEST_REPLAY:
            self.is_cut = True
        elif seat in self._open:
            self._open[seat].append(self._step(seat))
            self._steps += 1

    def _step(self, seat: Seat) -> Step:
        return Step(copied(seat.player._joined(seat.observation, seat.info)), seat.reward)


class Field(NamedTuple):
    name: str
    columns: slice  # of an encoded observation, or of a row of `table`
    table: Table | None = None  # the list in whose rows it lies
    place: tuple[FieldPath, int] | None = None  # of a single number: its array, and its flat position there


def _parts(leaf: SpaceData, columns: slice, is_image: bool) -> Iterator[tuple[str, slice, int | None]]:
    """What follows the array's name for each of its parts, with the part's columns, and its position if it has one."""
    shape = leaf_shape(leaf)
    count = math.prod(shape)
    if is_image or (count > MOST_PARTS and len(shape) > 1):
        yield "", columns, None
        return
    widths = np.ravel(leaf["n"]) if "n" in leaf else np.ones(count, int)  # a discrete value is one-hot
    edges = (columns.start + np.concatenate([[0], np.cumsum(widths)])).tolist()
    size = max(1, math.ceil(count / MOST_PARTS))
    for first in range(0, count, size):
        end = min(first + size, count)
        if end - first > 1:
            yield f"[{first}:{end}]", slice(edges[first], edges[end]), None
        else:
            position = str([int(at) for at in np.unravel_index(first, shape)]) if shape else ""
            yield position, slice(edges[first], edges[end]), first


def fields_of(description: PolicyDescription) -> list[Field]:
    """All that the policy sees but the action mask, named as the env's own observation would be indexed."""
    fields, by_path = [], dict(leaves(description.observation_space))
    images = [image.path for image in description.body.images]
    added_levels = int(description.mask_in_info)  # covey has put the observation into a Dict, beside its mask
    for path, columns in description.columns.items():
        if path[:1] == (description.action_mask_key,):
            continue
        own_path = path[added_levels:]
        for suffix, part, position in _parts(by_path[path], columns, path in images):
            place = None if position is None else (own_path, position)
            fields.append(Field(field_text(own_path) + suffix, part, place=place))
    for row_list, table in zip(description.lists, description.tables, strict=True):
        item, name = item_space(description.observation_space, row_list), field_text(row_list.path[added_levels:])
        for path, columns in ObservationEncoder(item).columns.items():
            for suffix, part, _ in _parts(dict(leaves(item))[path], columns, False):
                fields.append(Field(f"{field_text(path, '')}{suffix} of each row of {name}".lstrip(), part, table))
    return fields


def _values(field: Field, frames: Floats) -> Floats:
    """The field's columns in each frame, or in each row that is there of its list."""
    if field.table is None:
        return frames[:, field.columns]
    values: Floats = field.table.of(frames)[frames[:, field.table.presence] != 0][:, field.columns]
    return values


def _replace(field: Field, frames: Floats, others: Floats, rng: np.random.Generator) -> None:
    if field.table is None:
        frames[:, field.columns] = others[rng.integers(len(others), size=len(frames))]
        return
    steps, rows = np.nonzero(frames[:, field.table.presence])
    field.table.of(frames)[steps, rows, field.columns] = others[rng.integers(len(others), size=len(steps))]


class _Replay:
    """The policy decides again on a sample: as it was, and with each field that has varied replaced."""

    def __init__(self, sample: StepSample) -> None:
        self._policy, self._rng = sample.policy, np.random.default_rng(0)
        steps = [step for sequence in sample.sequences for step in sequence]
        self._frames = self._policy._encode(step.observation for step in steps)  # which makes room for the lists
        self._rewards = np.array([step.reward for step in steps])
        self._lengths = np.array([len(sequence) for sequence in sample.sequences])
        self._starts = np.cumsum(self._lengths) - self._lengths
        self.fields: list[Field] = []
        self.constant: list[str] = []
        self._values: list[Floats] = []
        for field in fields_of(self._policy._description):
            values = np.ascontiguousarray(_values(field, self._frames))
            bits = values.view(np.uint32)  # the bytes of an image may read as NaN
            if (bits != bits[:1]).any():
                self.fields.append(field)
                self._values.append(values)
            else:
                self.constant.append(field.name)
        self.is_cut = False

    def decisions(self, deadline: float) -> Floats:
        """Action rows, by version and step. Version 0 has the true observations, and each other one field replaced."""
        found: list[Floats] = []
        waiting, size = self._rng.permutation(len(self._lengths)), 4
        most = max(1, MOST_FLOATS // (self._policy._description.layout.width * (1 + len(self.fields))))
        while len(waiting) and size:
            size, began = min(size, most), time.process_time()
            found += self._played(waiting[:size], deadline)
            now, waiting = time.process_time(), waiting[size:]
            size = max(0, int(size * min(4, (deadline - now) / max(now - began, 1e-6))))
        return np.concatenate(found, axis=1)

    def _played(self, sequences: Array, deadline: float) -> Iterator[Floats]:
        policy, versions = self._policy, 1 + len(self.fields)
        starts, lengths = self._starts[sequences], self._lengths[sequences]
        memory = policy._new_memory(versions * len(sequences))
        for step in range(int(lengths.max())):
            if step and time.process_time() > deadline:
                self.is_cut = True
                return
            places = starts + np.minimum(step, lengths - 1)
            batch = np.repeat(self._frames[places][None], versions, axis=0)
            for frames, field, values in zip(batch[1:], self.fields, self._values, strict=True):
                _replace(field, frames, values, self._rng)
            raw = batch.reshape(-1, batch.shape[2])
            if step and policy._description.body.sees_reward:
                memory.note_rewards(slice(None), np.tile(self._rewards[places], versions))
            rows = memory.next_rows(slice(None), policy._filtered(raw))
            outputs, _, states = policy._inference(rows)
            chosen = policy._choose(outputs, raw[:, policy._encoder.mask], False).reshape(versions, len(sequences), -1)
            # Every version remembers the true action, since that is what the next observation followed.
            memory.remember(slice(None), rows, np.tile(chosen[0], (versions, 1)), states)
            yield chosen[:, step < lengths]


def _amounts(description: PolicyDescription, actions: Floats) -> Array:
    """The continuous values of action rows, clipped as the env gets them, but still on the policy's scale."""
    boxes = [leaf for _, leaf in leaves(description.action_space) if discrete_options(leaf) is None]
    scalings = [box_scaling(box, description.normalize_actions, description.clip_actions) for box in boxes]
    scale, centre, low, high = np.hstack([np.array(scaling, np.float64) for scaling in scalings])
    amounts: Array = (actions[..., len(description.actions.choices) :] * scale + centre).clip(low, high)
    return amounts / np.where(scale, scale, 1)


def _influences(description: PolicyDescription, fields: list[Field], actions: Floats) -> list[FieldInfluence]:
    found = [FieldInfluence(name=field.name, choice=None, amount=None) for field in fields]
    choices = actions[..., : len(description.actions.choices)]
    if choices.size:
        for one, share in zip(found, (choices[1:] != choices[0]).any(axis=2).mean(axis=1).tolist(), strict=True):
            one["choice"] = share
    if description.actions.continuous:
        amounts = _amounts(description, actions)
        in_order, count = np.sort(amounts[0], axis=0), len(amounts[0])
        usual = float((2 * (2 * np.arange(count) - count + 1) @ (in_order - in_order[0])).sum() / count**2)  # Gini's
        for one, moved in zip(found, np.abs(amounts[1:] - amounts[0]).sum(axis=2).mean(axis=1).tolist(), strict=True):
            one["amount"] = moved / usual if usual > 0 else float(moved > 0)
    return found


def strength(influence: FieldInfluence) -> float:
    return max(influence["choice"] or 0, influence["amount"] or 0)


def _notes(sample: StepSample, replay: _Replay) -> list[str]:
    description, notes = sample.policy._description, []
    if sample.policy.has_memory:
        notes.append("This policy remembers earlier steps, so the field was replaced in those too.")
        if sample.is_cut or replay.is_cut:
            notes.append(f"Only the beginnings of episodes were tried, of at most {LONGEST_REPLAY} steps.")
    if description.mask_width:
        notes.append("Each step kept the actions that it allowed.")
    if description.lists:
        notes.append("Each list kept its length.")
    return notes


def influences_on(name: str, sample: StepSample, seconds: float) -> tuple[Influences, list[Field]]:
    """From as many decisions as about `seconds` of CPU time allow. The fields that it lists come too."""
    found = Influences(policy=name, decisions=0, fields=[], weaker=0, constant=[], notes=[])
    if sample.policy._description.correction:
        found["notes"] = ["This is left out, since most of each action comes from the rule that the policy corrects."]
        return found, []
    if sum(map(len, sample.sequences)) < FEWEST_DECISIONS:
        found["notes"] = [f"It made fewer than {FEWEST_DECISIONS} decisions, which is too few to tell."]
        return found, []
    deadline = time.process_time() + seconds
    try:
        replay = _Replay(sample)
    except EnvError:  # it has acted on each, so they fail only as one batch
        found["notes"] = ["This is left out, since its agents' observations differ in shape."]
        return found, []
    if not replay.fields:
        found["notes"] = ["No field of the observation ever varied, so none could be tried."]
        return found, []
    actions = replay.decisions(deadline)
    if actions.shape[1] < FEWEST_DECISIONS:
        found["notes"] = ["This is left out, since its network takes too long to try on every field."]
        return found, []
    influences = _influences(sample.policy._description, replay.fields, actions)
    ranked = sorted(zip(influences, replay.fields, strict=True), key=lambda pair: -strength(pair[0]))[:MOST_SHOWN]
    found["decisions"], found["fields"] = actions.shape[1], [influence for influence, _ in ranked]
    found["weaker"], found["constant"] = len(influences) - len(ranked), replay.constant
    found["notes"] = _notes(sample, replay)
    return found, [field for influence, field in ranked if strength(influence)]
