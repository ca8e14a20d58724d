"""The records that RLlib writes into JSON and Parquet files: batches, single steps and serialised episodes."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.common.wording import brief, counted
from covey.rl.offline.columns import Column, columns_of_steps, is_packed, needed, unpacked
from covey.rl.offline.csv_files import open_text
from covey.rl.offline.roles import ROLES, plain_name
from covey.rl.offline.table import Reading, Rows, Writer

Record = Mapping[str, Any]
PlacedRecords = Iterator[tuple[str, Record]]  # each with its part of the file, as in "line 3"

MOST_STEPS_IN_CHUNK = 1024
_USUAL_NAMES = frozenset(name for names in ROLES.values() for name in names)
_ONE_VALUE_A_STEP = _USUAL_NAMES - {*ROLES["obs"], *ROLES["new_obs"], *ROLES["actions"]}
_SAMPLER_KEY = "action_dist_inputs"  # only a policy's own outputs come with it


def writer_of_steps(headings: Iterable[str]) -> Writer:
    """Who wrote a table with a row for each step, by its headings."""
    found = {heading.partition(".")[0] for heading in headings}
    if not {"eps_id", "obs", "actions", "terminateds"} <= found or not found & {"new_obs", "module_id"}:
        return Writer.UNKNOWN
    return Writer.RLLIB_SAMPLER if _SAMPLER_KEY in found else Writer.RLLIB


def is_read(heading: str, reading: Reading) -> bool:
    """Whether a column may have a role. Others are never unpacked."""
    return plain_name(heading) in _USUAL_NAMES | reading.named_columns


def json_rows(reading: Reading) -> Iterator[Rows]:
    batches = BatchReader(reading, lambda: _json_records(reading))
    steps: list[tuple[int, Record]] = []
    for number, record in _numbered_json(reading):
        if _is_batch(record, reading):
            yield from batches.rows(f"line {number:,}", record)
            continue
        steps.append((number, record))
        if len(steps) == MOST_STEPS_IN_CHUNK:
            yield _rows_of_steps(reading, steps)
            steps = []
    if steps:
        yield _rows_of_steps(reading, steps)


def _json_records(reading: Reading) -> PlacedRecords:
    for number, record in _numbered_json(reading):
        yield f"line {number:,}", record


def _numbered_json(reading: Reading) -> Iterator[tuple[int, Record]]:
    """A record on each line, or else one JSON document that is a record or a list of them."""
    count = 0
    with open_text(reading.path) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            first_line = number
            if not count and line.strip() in ("[", "{", "[{"):
                line += file.read()
            try:
                found = json.loads(line)
            except json.JSONDecodeError as error:
                place = first_line + min(error.lineno, line.rstrip().count("\n") + 1) - 1
                raise ConfigError(
                    f"{reading.path}, line {place:,} is not JSON: {error.msg}. If its writer was stopped there, "
                    "delete that line."
                ) from None
            count += 1
            if isinstance(found, list):
                for place, record in enumerate(found, 1):
                    yield place, unwrapped(record, f"{reading.path}, item {place:,}", reading)
            else:
                yield number, unwrapped(found, f"{reading.path}, line {number:,}", reading)


def unwrapped(record: Any, where: str, reading: Reading) -> Record:
    """Ray Data puts a record that it cannot make a row of under a single key."""
    if isinstance(record, Mapping) and list(record) in (["value"], ["item"]):
        (inner,) = record.values()
        record = unpacked(inner, f"{where}'s value", reading.allows_pickle)
        if isinstance(record, str) and record.startswith("{"):
            try:
                record = json.loads(record)
            except json.JSONDecodeError as error:
                raise ConfigError(f"{where} is not JSON: {error.msg}.") from None
    if not isinstance(record, Mapping):
        raise ConfigError(f"{where} is neither a step nor one of RLlib's batches; got {brief(record)}.")
    return record


def _is_batch(record: Record, reading: Reading) -> bool:
    if record.get("type") in ("SampleBatch", "MultiAgentBatch") or "policy_batches" in record:
        return True
    single = [value for key, value in record.items() if plain_name(key) in _ONE_VALUE_A_STEP]
    if single:
        return all(isinstance(value, list) or is_packed(value) for value in single)
    read = [value for key, value in record.items() if is_read(key, reading)]
    return bool(read) and all(isinstance(value, list | Mapping) or is_packed(value) for value in read)


def _rows_of_steps(reading: Reading, steps: list[tuple[int, Record]]) -> Rows:
    columns: dict[str, Column] = {}
    headings = dict.fromkeys(heading for _, record in steps for heading in record)
    for heading in headings:
        values = [record.get(heading) for _, record in steps]
        columns |= step_columns(heading, values, reading)
    places = np.array([number for number, _ in steps])
    return Rows(needed("pyarrow").table(columns), reading, places, writer_of_steps(headings))


def step_columns(heading: str, values: list[Any], reading: Reading) -> dict[str, Column]:
    """From a value for each step, each of which may be packed."""
    if is_read(heading, reading):
        values = [unpacked(value, f"{reading.path}'s {heading!r}", reading.allows_pickle) for value in values]
    return columns_of_steps(heading, values)


class BatchReader:
    """Reads one file's batches. `records` goes through that file again from its start.

    A column of a Tuple holds either a list for each step or a list for each part. Where a batch has as many steps as
    the Tuple has parts, both fit, and the file's other batches decide.
    """

    def __init__(self, reading: Reading, records: Callable[[], PlacedRecords]) -> None:
        self._reading = reading
        self._records = records

    def rows(self, part: str, record: Record) -> Iterator[Rows]:
        for policy, batch in self._batches(part, record):
            yield self._rows(part, policy, batch)

    def _batches(self, part: str, record: Record) -> Iterator[tuple[str | None, dict[str, Any]]]:
        """Each policy's columns that are read, unpacked."""
        reading = self._reading
        by_policy: Any = {None: record}
        if record.get("policy_batches") is not None:
            by_policy = unpacked(record["policy_batches"], f"{reading.path}'s 'policy_batches'", reading.allows_pickle)
        if not isinstance(by_policy, Mapping) or not all(isinstance(own, Mapping | None) for own in by_policy.values()):
            raise ConfigError(f"{reading.path}, {part}: policy_batches must hold a batch for each policy.")
        for policy, batch in by_policy.items():
            if not batch:
                continue
            columns = {
                heading: unpacked(column, f"{reading.path}'s {heading!r}", reading.allows_pickle)
                for heading, column in batch.items()
                if column is not None and is_read(heading, reading)
            }
            if "agent_index" in batch and "agent_id" not in columns and policy is not None:
                columns["agent_id"] = batch["agent_index"]
            if _SAMPLER_KEY in batch:
                columns[_SAMPLER_KEY] = None
            yield policy, columns

    def _rows(self, part: str, policy: str | None, batch: dict[str, Any]) -> Rows:
        writer = Writer.RLLIB_SAMPLER if _SAMPLER_KEY in batch else Writer.RLLIB
        batch.pop(_SAMPLER_KEY, None)
        steps = _step_count(batch)
        columns: dict[str, Column] = {}
        squares: set[str] = set()
        pending = list(batch.items())
        while pending and steps:
            heading, column = pending.pop(0)
            fits_parts = _fits_parts(column, steps)
            if fits_parts and _fits_either(column, steps):
                layout = self._layouts.get((policy, heading))
                fits_parts = layout == "parts"
                if layout is None:
                    squares.add(heading)
            if fits_parts:
                pending += [(f"{heading}.{key}", inner) for key, inner in _parts(column)]
            elif _length(column) == steps:
                columns |= step_columns(heading, column, self._reading)
            else:
                raise self._misfit(part, batch, heading, steps)
        if policy is not None:
            columns["module_id"] = [policy] * steps
        table = needed("pyarrow").table(columns)
        return Rows(table, self._reading, np.arange(1, steps + 1), writer, part, square_columns=frozenset(squares))

    def _misfit(self, part: str, batch: Record, heading: str, steps: int) -> ConfigError:
        episodes = batch.get("eps_id")
        episode = ""
        if isinstance(episodes, list) and episodes:
            episode = f", which begins in episode {brief(episodes[0])},"
        return ConfigError(
            f"{self._reading.path}, {part}: the batch{episode} has {counted(steps, 'step')}, but its column "
            f"{heading!r} does not hold a value for each."
        )

    @functools.cached_property
    def _layouts(self) -> dict[tuple[str | None, str], str]:
        """By policy and heading: "parts" or "steps", for each list that some batch of the file leaves no doubt of."""
        layouts = {}
        for part, record in self._records():
            for policy, batch in self._batches(part, record):
                steps = _step_count(batch)
                pending = list(batch.items())
                while pending and steps:
                    heading, column = pending.pop()
                    fits_parts = _fits_parts(column, steps)
                    if isinstance(column, list) and not (fits_parts and _fits_either(column, steps)):
                        layouts[policy, heading] = "parts" if fits_parts else "steps"
                    if fits_parts:
                        pending += [(f"{heading}.{key}", inner) for key, inner in _parts(column)]
        return layouts


def _length(column: Any) -> int | None:
    if isinstance(column, list | tuple) or (isinstance(column, np.ndarray) and column.ndim):
        return len(column)
    return None


def _parts(column: Any) -> list[tuple[Any, Any]]:
    if isinstance(column, Mapping):
        return list(column.items())
    if isinstance(column, list | tuple):
        return list(enumerate(column))
    return []


def _fits_parts(column: Any, steps: int) -> bool:
    """Whether it can be a Dict's or a Tuple's parts, each with a value for every step."""
    parts = _parts(column)
    return bool(parts) and all(_length(part) == steps or _fits_parts(part, steps) for _, part in parts)


def _fits_either(column: Any, steps: int) -> bool:
    """Whether a column that can be parts can also be a list of like values, one for each step."""
    return isinstance(column, list) and len(column) == steps and _outline(column[0]) == _outline(column[-1])


def _outline(value: Any) -> list[Any]:
    return [(key, _outline(part)) for key, part in _parts(value)]


def _step_count(batch: Record) -> int:
    """By a column that has one number for each step, if there is one."""
    columns = sorted(batch.items(), key=lambda item: plain_name(item[0]) not in _ONE_VALUE_A_STEP)
    lists = []
    for _, column in columns:
        while isinstance(column, Mapping | tuple) and column:
            column = _parts(column)[0][1]
        if _length(column) is not None:
            lists.append(column)
    for column in lists:
        if not len(column) or _length(column[0]) is None:
            return len(column)
    return max(map(len, lists), default=1)


def episode_rows(reading: Reading, place: int, packed: bytes) -> Rows:
    """From the state of one of RLlib's `SingleAgentEpisode`s, in msgpack."""
    msgpack = needed("msgpack")
    part = f"row {place:,}"
    try:
        state = msgpack.unpackb(packed, object_hook=_numpy_value, strict_map_key=False)
        part += f", episode {brief(state['id_'])}"
        observations, actions, rewards = (_buffered(state[key]) for key in ("observations", "actions", "rewards"))
        is_last = np.arange(len(rewards)) == len(rewards) - 1
        by_heading = {
            "obs": observations[:-1],
            "new_obs": observations[1:],
            "actions": actions,
            "rewards": rewards,
            "terminateds": is_last & bool(state["is_terminated"]),
            "truncateds": is_last & bool(state["is_truncated"]),
            "episode": [str(state["id_"])] * len(rewards),
            "t": state["t_started"] + np.arange(len(rewards)),
        }
    except (ValueError, TypeError, LookupError) as error:
        raise ConfigError(f"{reading.path}, {part} is not the state of one agent's episode ({error!r}).") from None
    if not len(observations) - 1 == len(actions) == len(rewards):
        raise ConfigError(f"{reading.path}, {part}: {unequal_lengths(len(observations), len(actions), len(rewards))}")
    columns: dict[str, Column] = {}
    for heading, values in by_heading.items():
        columns |= columns_of_steps(heading, values)
    writer = Writer.RLLIB_SAMPLER if _SAMPLER_KEY in (state.get("extra_model_outputs") or ()) else Writer.RLLIB
    return Rows(needed("pyarrow").table(columns), reading, np.arange(1, len(rewards) + 1), writer, part)


def unequal_lengths(observations: int, actions: int, rewards: int) -> str:
    return (
        f"it has {counted(observations, 'observation')}, {counted(actions, 'action')} and "
        f"{counted(rewards, 'reward')}. An episode has a reward for each action, and one observation more."
    )


def _numpy_value(found: dict[Any, Any]) -> Any:
    """Decodes what msgpack-numpy encodes, except for arrays of objects, which are pickles and hold only infos."""
    if b"nd" not in found:
        return found
    if found.get(b"kind"):
        return None
    values = np.frombuffer(found[b"data"], np.dtype(found[b"type"]))
    if found[b"nd"]:
        return values.reshape(found[b"shape"])
    return values[0]


def _buffered(buffer: Record) -> list[Any]:
    """A value for each step, without those that are kept from before the episode's chunk."""
    data = buffer["data"]
    if buffer["finalized"]:
        data = _by_step(data)
    return list(data[buffer["lookback"] :])


def _by_step(data: Any) -> list[Any]:
    if isinstance(data, Mapping):
        return [dict(zip(data, step, strict=True)) for step in zip(*map(_by_step, data.values()), strict=True)]
    if isinstance(data, list):
        return list(zip(*map(_by_step, data), strict=True))
    return list(data)
