"""Which step of a data set follows which.

Rows are gathered into runs: neighbouring rows of one episode, each later than the last. Only the runs are kept
and sorted, so a data set that is in order takes memory for its episodes, and not for its steps.
"""

import re
import tempfile
from dataclasses import dataclass

import numpy as np

from covey.array.cpu.kernel_cache import cache_folder
from covey.common.arrays import Array, Doubles, Ints
from covey.common.errors import ConfigError
from covey.rl.offline import times
from covey.rl.offline.roles import FINAL, INDEPENDENT, ONE_RUN, setting
from covey.rl.offline.table import Rows, Writer

RUN = np.dtype(
    [
        ("first_row", np.int64),
        ("last_row", np.int64),
        ("first_step", np.float64),  # the values of the column `t`, or else the rows
        ("last_step", np.float64),
        ("is_ended", np.bool_),  # by a flag on its last row
        ("has_gaps", np.bool_),  # between its steps, into which those of another run may fall
        ("episode", np.int32),
        ("agent", np.int32),
        ("file", np.int32),
        ("chunk", np.int32),
        ("place", np.int64),
    ]
)
ROW = np.dtype([("step", np.float64), ("place", np.int64)])
NO_LABEL = ""


def unknown_episodes(file: str, candidate: str = "") -> str:
    """The message for a table that does not say how its rows are related. `candidate` is a column that might."""
    return (
        f"{file} does not say where episodes end. If each row is a decision by itself, set "
        f"{setting(rows=INDEPENDENT)}. If each leads to the next in one long run, set {setting(rows=ONE_RUN)}. If a "
        f"column says which rows belong together, name it, as in {setting(episode=candidate or 'customer')}."
    )


@dataclass(frozen=True)
class _Chunk:
    """What is still needed of some rows once their values have been read."""

    where: str
    place_word: str
    has_ids: bool
    has_unique_ids: bool
    step_heading: str | None
    is_dated: bool
    has_final_ends: bool
    are_steps_certain: bool  # or else the column was taken for `t` by a heading that has other meanings too
    doubtful_agent_heading: str | None


@dataclass(frozen=True)
class Links:
    """Each run's first row follows its previous row. Every other row follows the one before it."""

    first_rows: Ints
    last_rows: Ints
    previous_rows: Ints  # -1 at an episode's start
    is_unconfirmed: Array  # only the order of RLlib's files says that it follows
    final_rows: Ints  # those that terminate an episode without a flag

    @property
    def are_in_order(self) -> bool:
        """Whether every step comes later in the data than the step before it."""
        return bool((self.previous_rows < self.first_rows).all())


def _natural_ranks(codes: dict[str, int]) -> Ints:
    """By code: its label's place in an order where 'day2' comes before 'day10'."""

    def key(label: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(24), label)

    ranks = np.zeros(len(codes), np.int64)
    ranks[[codes[label] for label in sorted(codes, key=key)]] = np.arange(len(codes))
    return ranks


def _starts(*keys: Array) -> Array:
    """Where any of the keys differs from the item before, and at the first item."""
    return np.append(True, np.any([key[1:] != key[:-1] for key in keys], axis=0))


def _anywhere_in_group(groups: Ints, is_true: Array) -> Array:
    """For each item, whether `is_true` holds for any item of its group."""
    found: Array = np.bincount(groups, is_true)[groups] > 0
    return found


class Episodes:
    """Call `add` with one policy's rows in the order of the data set, and then `links`."""

    def __init__(self, expects_agents: bool) -> None:
        self._expects_agents = expects_agents
        self._runs: list[Array] = []
        self._chunks: list[_Chunk] = []
        self._codes: dict[str, dict[str, int]] = {"episode": {}, "agent": {}, "file": {}}
        self._row_count = 0
        self._rows = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115 (for runs that must be taken apart)

    def add(self, rows: Rows, ends: Array | None) -> None:
        """`ends` says which rows end their episodes, if the data has such flags."""
        is_one_run = rows.reading.schema.get("rows") == ONE_RUN
        episodes = np.full(len(rows), NO_LABEL) if is_one_run else rows.labels("eps_id")
        agents, step_heading = rows.labels("agent_id"), rows.heading("t")
        if ends is None and episodes is None and not step_heading:
            raise ConfigError(unknown_episodes(rows.file))
        if ends is None:
            ends = np.zeros(len(rows), bool)
        numbers = np.arange(self._row_count, self._row_count + len(rows))
        is_dated = bool(step_heading and times.holds_times(rows.column(step_heading)))
        steps: Doubles = numbers.astype(np.float64)
        if step_heading:
            steps = times.steps_in(rows, times.step_headings(rows))
        is_typed = rows.writer is Writer.UNKNOWN
        are_steps_certain = not is_typed or is_dated or rows.is_named("t") or len(step_heading or "") > 1
        goes_on = ~ends[:-1]
        for labels in (episodes, agents):
            if labels is not None:
                goes_on &= labels[1:] == labels[:-1]
        file = str(rows.reading.path)
        if rows.writer is Writer.UNKNOWN and not (step_heading or rows.is_named("t") or file in self._codes["file"]):
            times.require_oldest_first(rows, goes_on)
        changes = np.diff(steps)
        goes_on &= changes > 0 if are_steps_certain else changes == 1
        firsts = np.flatnonzero(np.append(True, ~goes_on))
        lasts = np.append(firsts[1:], len(rows)) - 1

        runs = np.zeros(len(firsts), RUN)
        runs["first_row"], runs["last_row"] = numbers[firsts], numbers[lasts]
        runs["first_step"], runs["last_step"] = steps[firsts], steps[lasts]
        runs["is_ended"], runs["place"], runs["chunk"] = ends[lasts], rows.places[firsts], len(self._chunks)
        runs["has_gaps"] = np.logical_or.reduceat(np.append(goes_on & (changes != 1), False), firsts)
        runs["file"] = self._code("file", file)
        for kind, labels in (("episode", episodes), ("agent", agents)):
            if labels is None:
                runs[kind] = self._code(kind, NO_LABEL)
            else:
                runs[kind] = [self._code(kind, label) for label in labels[firsts]]
        self._runs.append(runs)
        self._row_count += len(rows)
        self._rows.write(np.rec.fromarrays([steps, rows.places], ROW).tobytes())

        doubts_agents = is_typed and agents is not None and not (self._expects_agents or rows.is_named("agent_id"))
        self._chunks.append(
            _Chunk(
                where=rows.file,
                place_word=rows.place_word,
                has_ids=episodes is not None,
                has_unique_ids=rows.writer.has_unique_episode_ids,
                step_heading=step_heading,
                is_dated=is_dated,
                has_final_ends=rows.reading.schema.get("ends") == FINAL,
                are_steps_certain=are_steps_certain,
                doubtful_agent_heading=rows.heading("agent_id") if doubts_agents else None,
            )
        )

    def _code(self, kind: str, label: str) -> int:
        return self._codes[kind].setdefault(label, len(self._codes[kind]))

    def links(self) -> Links:
        """With the runs in the order of their episodes and steps. Raises where that order is in doubt."""
        with self._rows:
            runs = self._without_overlaps(np.concatenate(self._runs))
        for kind, codes in self._codes.items():
            runs[kind] = _natural_ranks(codes)[runs[kind]]
        links = _Linker(runs, self._chunks).links()
        doubtful = next((chunk for chunk in self._chunks if chunk.doubtful_agent_heading), None)
        if doubtful and len(self._codes["agent"]) > 1:
            self._require_real_agents(runs, links, doubtful)
        return links

    def close(self) -> None:
        self._rows.close()

    def _without_overlaps(self, runs: Array) -> Array:
        """A run with gaps becomes a run for each row, if another of its episode begins within it."""
        order = np.lexsort((runs["first_step"], runs["agent"], runs["episode"]))
        is_start = _starts(runs["episode"][order], runs["agent"][order])
        overlaps = ~is_start & (runs["first_step"][order] <= np.roll(runs["last_step"][order], 1))
        has_ids = np.array([chunk.has_ids for chunk in self._chunks])[runs["chunk"]]
        is_split = runs["has_gaps"] & has_ids
        is_split[order] &= _anywhere_in_group(np.cumsum(is_start) - 1, overlaps)
        if not is_split.any():
            return runs
        self._rows.flush()
        whole = runs[is_split]
        lengths = whole["last_row"] - whole["first_row"] + 1
        single = np.repeat(whole, lengths)
        rows = single["first_row"] + np.arange(len(single)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        stored = np.memmap(self._rows, ROW, "r")[rows]
        single["is_ended"] &= single["last_row"] == rows
        single["first_row"] = single["last_row"] = rows
        single["first_step"] = single["last_step"] = stored["step"]
        single["place"] = stored["place"]
        return np.concatenate([runs[~is_split], single])

    def _require_real_agents(self, runs: Array, by_agent: Links, chunk: _Chunk) -> None:
        """A column `agent` may also name who was on duty, and then must not split an episode."""
        as_one = runs.copy()
        as_one["agent"] = 0
        try:
            together = _Linker(as_one, self._chunks).links()
        except ConfigError:
            return  # they act in the same steps, so each has its own
        previous = [links.previous_rows[np.argsort(links.first_rows)] for links in (by_agent, together)]
        is_followed = np.isin(runs["last_row"], by_agent.previous_rows)
        if np.array_equal(previous[0], previous[1]) or (runs["is_ended"] | is_followed).all():
            return
        heading = chunk.doubtful_agent_heading
        raise ConfigError(
            f"{chunk.where}: its column {heading!r} changes within episodes. If each of those agents has its own "
            f"rewards, set {setting(agent=heading)}. If they only take turns at one job, set {setting(agent=None)}."
        )


class _Linker:
    def __init__(self, runs: Array, chunks: list[_Chunk]) -> None:
        self._chunks = chunks
        self._chunk_has = {
            name: np.array([bool(getattr(chunk, name)) for chunk in chunks])
            for name in ("has_ids", "has_unique_ids", "step_heading", "are_steps_certain", "has_final_ends")
        }
        self._runs = runs[np.lexsort((runs["first_row"], runs["file"], runs["agent"], runs["episode"]))]

    def _each(self, name: str) -> Array:
        """For each run, whether its chunk has this attribute."""
        found: Array = self._chunk_has[name][self._runs["chunk"]]
        return found

    def _error(self, at: int, problem: str) -> ConfigError:
        run = self._runs[at]
        chunk = self._chunks[run["chunk"]]
        column = f", column {chunk.step_heading!r}" if chunk.step_heading else ""
        if not chunk.are_steps_certain and chunk.step_heading:
            problem += f". If that column does not count steps, set {setting(step=None)}"
        return ConfigError(f"{chunk.where}, {chunk.place_word} {run['place']:,}{column}: {problem}.")

    def _sequence(self, at: int) -> str:
        """Of a run's first step and the step before it, for a message."""
        steps = self._runs["first_step"][at], self._runs["last_step"][at - 1]
        if self._chunks[self._runs["chunk"][at]].is_dated:
            return " comes after ".join(map(times.time_text, steps))
        return " comes after ".join(f"step {step:.15g}" for step in steps)

    def links(self) -> Links:
        self._require_no_reversed_flags()
        self._sort_by_step(("episode", "agent", "file"), must_be_unbroken=False)
        self._sort_by_step(("episode", "agent"), must_be_unbroken=True)
        runs = self._runs
        before = np.roll(runs, 1)
        has_steps, has_ids = self._each("step_heading"), self._each("has_ids")
        is_same_file = ~_starts(runs["file"])
        may_follow = ~_starts(runs["episode"], runs["agent"]) & ~before["is_ended"]
        goes_back = has_steps & (runs["first_step"] <= before["last_step"])
        for at in np.flatnonzero(may_follow & is_same_file & goes_back & has_ids)[:1]:
            raise self._step_twice(at)
        self._require_clear_restarts(may_follow & is_same_file & goes_back, ~has_ids & has_steps)

        counts_on = has_ids & has_steps & (runs["first_step"] == before["last_step"] + 1)
        has_unique_ids = self._each("has_unique_ids")
        crosses_files = counts_on | has_unique_ids | (has_ids & ~has_steps & self._is_split_by_file(before))
        follows = may_follow & ~goes_back & (is_same_file | crosses_files)
        previous_rows = np.where(follows, before["last_row"], -1)
        is_unconfirmed = follows & has_unique_ids & ~has_steps
        final_rows = runs["last_row"][~np.roll(follows, -1) & ~runs["is_ended"] & self._each("has_final_ends")]
        return Links(runs["first_row"], runs["last_row"], previous_rows, is_unconfirmed, final_rows)

    def _step_twice(self, at: int) -> ConfigError:
        """For the episode of a run that goes back. Its runs are sorted, to find the row that repeats a step."""
        runs = self._runs
        own = runs[np.all([runs[key] == runs[key][at] for key in ("episode", "agent", "file")], axis=0)]
        self._runs = own = own[np.argsort(own["first_step"], kind="stable")]
        at = 1 + int(np.argmax(own["first_step"][1:] <= own["last_step"][:-1]))
        return self._error(
            at,
            f"{self._sequence(at)} of its episode, which has some step twice. Give each episode its own id, and each "
            f"step one row. If the rows are oldest first as they stand, set {setting(time=None)}",
        )

    def _sort_by_step(self, keys: tuple[str, ...], must_be_unbroken: bool) -> None:
        """Sort the runs of each episode that has an id, unless it has a step twice, as when an id is used again."""
        runs = self._runs
        is_start = _starts(*(runs[key] for key in keys))
        groups = np.cumsum(is_start) - 1
        order = np.lexsort((runs["first_step"], groups))
        gaps = runs["first_step"][order] - np.roll(runs["last_step"][order], 1)
        is_broken = _anywhere_in_group(groups, ~is_start & (gaps != 1))
        stays = ~(self._each("has_ids") & self._each("step_heading")) | (~is_start & (gaps <= 0))
        stays = _anywhere_in_group(groups, stays) | (is_broken & must_be_unbroken)
        moves = ~stays & (order != np.arange(len(runs)))
        starts_at = runs["first_step"][order][is_start][groups]
        is_doubtful = ~self._each("are_steps_certain") & is_broken & ~np.isin(starts_at, (0, 1))
        for at in np.flatnonzero(moves & is_doubtful)[:1]:
            heading = self._chunks[runs["chunk"][at]].step_heading
            raise self._error(
                at,
                "it is out of order, and does not look like a count of steps. To sort each episode by it, set "
                f"{setting(step=heading)}",
            )
        self._runs = runs[np.where(moves, order, np.arange(len(runs)))]

    def _require_clear_restarts(self, restarts: Array, lacks_ids: Array) -> None:
        """Without ids, a step that goes back begins an episode. That holds only if all episodes begin at one step."""
        runs = self._runs
        is_start = _starts(runs["episode"], runs["agent"], runs["file"])
        groups = np.cumsum(is_start) - 1
        lowest = np.minimum.reduceat(runs["first_step"], np.flatnonzero(is_start))[groups]
        is_count = self._each("are_steps_certain") | np.isin(lowest, (0, 1))
        begins = restarts | (~is_start & np.roll(runs["is_ended"], 1) & _anywhere_in_group(groups, restarts))
        is_wrong = lacks_ids & begins & ((runs["first_step"] != lowest) | ~is_count)
        for at in np.flatnonzero(is_wrong)[:1]:
            raise self._error(
                at,
                f"{self._sequence(at)}, and it is unclear where episodes begin. Sort the rows oldest first, or add a "
                "column 'episode'",
            )

    def _is_split_by_file(self, before: Array) -> Array:
        """Whether a file begins with the id that the file before it ends with, though that one began with another.

        Ids then do not start again in each file.
        """
        runs = self._runs
        by_row = np.argsort(runs["first_row"])
        is_first = _starts(runs["file"][by_row])
        firsts, lasts = (np.zeros(runs["file"].max() + 1, np.int64) for _ in range(2))
        firsts[runs["file"][by_row[is_first]]] = runs["episode"][by_row[is_first]]
        lasts[runs["file"][by_row[np.roll(is_first, -1)]]] = runs["episode"][by_row[np.roll(is_first, -1)]]
        episode, earlier = runs["episode"], before["file"]
        is_at_seam = (runs["file"] == earlier + 1) & (firsts[runs["file"]] == episode) & (lasts[earlier] == episode)
        first_file_of_id = runs["file"][_starts(episode)][np.cumsum(_starts(episode)) - 1]
        found: Array = is_at_seam & (firsts[first_file_of_id] != episode)
        return found

    def _require_no_reversed_flags(self) -> None:
        """Without a column of steps, a file with its newest row first begins with an end, and ends with none."""
        by_row = np.argsort(self._runs["first_row"])
        by_row = by_row[~(self._each("step_heading") | self._each("has_unique_ids"))[by_row]]
        if not len(by_row):
            return
        for places in np.split(by_row, np.flatnonzero(_starts(self._runs["file"][by_row]))[1:]):
            runs = self._runs[places]
            is_lone_end = runs["is_ended"] & (runs["first_row"] == runs["last_row"])
            if len(runs) < 2 or not is_lone_end[0] or runs["is_ended"][-1]:
                continue
            if self._chunks[runs["chunk"][0]].has_ids:
                is_reversed = runs["episode"][1] == runs["episode"][0] and runs["agent"][1] == runs["agent"][0]
            else:
                is_reversed = not is_lone_end[1:].any() and runs["last_row"][-1] > runs["first_row"][-1]
            if is_reversed:
                raise self._error(
                    places[0],
                    "the first row ends an episode and the last row ends none, as if the newest came first. Sort the "
                    "rows oldest first, or add a column 't' with each step's number",
                )
