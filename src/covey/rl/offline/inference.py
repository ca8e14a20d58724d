"""A table's spaces and the roles of its columns, from one pass over it. What is in doubt is refused."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from covey.common.arrays import Doubles, Ints
from covey.common.errors import ConfigError
from covey.common.wording import figure
from covey.rl.offline import leaks, times
from covey.rl.offline.episodes import unknown_episodes
from covey.rl.offline.probabilities import probabilities
from covey.rl.offline.role_finding import EPOCH_SECONDS, FoundRoles
from covey.rl.offline.roles import FINAL, INDEPENDENT, ONE_RUN, named, plain_name, setting
from covey.rl.offline.survey import MOST_LABELS, Survey
from covey.rl.offline.table import Rows, Writer
from covey.rl.offline.translation import Translation, codes_of
from covey.rl.policy.log_format import LogColumn, LogFormat

MOST_PLAIN_CHOICES = 10  # consecutive whole numbers that are taken for choices unasked
FEW_VALUES = 20  # fractions that may well be choices
MOST_CATEGORIES = 200  # a column with more texts is observed only if the user says so
MOST_COMPARED_LABELS = 30
SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class Inferred:
    log_format: LogFormat
    rows: int
    unused: Mapping[str, str]  # by heading, why
    episodes_doubt: str  # the message, if nothing says how the rows are related


def infer(chunks: Iterator[Rows], mask_key: str | None, name: str) -> Inferred:
    """`name` is the data set's."""
    first = next(chunks, None)
    if first is None:
        raise ConfigError(f"{name} holds no steps.")
    return _Inference(first, chunks, mask_key).result()


class _Inference:
    def __init__(self, first: Rows, further: Iterator[Rows], mask_key: str | None) -> None:
        self._first, self._given, self._mask_key = first, first.reading.schema, mask_key
        self._found = found = FoundRoles(first, mask_key)
        self._roles, self._unused = found.roles, found.unused
        counter = [] if isinstance(self._roles["t"], list) else named(self._roles, "t")
        self._surveys = {heading: Survey(heading) for heading in (*found.observed, *found.actions, *counter)}
        self._files, self._rows, self._recurring_id = {first.reading.path}, 0, ""
        self._survey(further)

    def _survey(self, further: Iterator[Rows]) -> None:
        later = {own: self._found.next_observation([own]) for own in self._found.observed if not self._is_next_named}
        if self._is_next_named:
            paired = zip(self._found.observed, self._found.next_observation(self._found.observed) or (), strict=False)
            later = {own: [heading] for own, heading in paired}
        for rows in itertools.chain([self._first], further):
            for heading, survey in self._surveys.items():
                survey.add(rows, rows.named_heading("actions" if heading in self._found.actions else "obs", heading))
                if survey.holds_text or heading in self._categories:  # an episode may end in a state that none began in
                    for name in set(later.get(heading) or ()).intersection(rows.table.column_names):
                        survey.add(rows, name, may_be_empty=True)
            if rows.reading.path not in self._files and self._roles["eps_id"] and not self._recurring_id:
                recurring = self._ids(rows) & self._ids(self._first)
                self._recurring_id = min(recurring, default="")
            self._files.add(rows.reading.path)
            self._rows += len(rows)

    @property
    def _is_next_named(self) -> bool:
        return self._first.is_named("new_obs")

    @functools.cached_property
    def _categories(self) -> list[str]:
        return self._found.named("category")

    def _ids(self, rows: Rows) -> set[str]:
        return set(rows.texts(rows.named_heading("eps_id", str(self._roles["eps_id"]))).unique().to_pylist())

    def result(self) -> Inferred:
        found = self._found
        acted = tuple(map(self._action_column, found.actions))
        observed = tuple(filter(None, map(self._observed_column, found.observed)))
        if not observed:
            raise ConfigError(
                f"{self._first.file} has no column that says what was known at each decision. Add one, or name it, as "
                f"in {setting(observation=list(self._unused)[:2] or ['level'])}."
            )
        mask = next((column for column in observed if column.heading == self._mask_key), None)
        if mask and len(acted) == 1 and set(acted[0].labels or [None]) <= set(range(mask.size)):
            acted = (LogColumn(acted[0].heading, tuple(range(mask.size))),)  # some may never have been taken
        if all(self._surveys[column.heading].is_constant for column in acted):
            raise found.doubt(acted[0].heading, "every row has the same action, so there is no decision to learn")
        following = found.next_observation([column.heading for column in observed])
        if following and self._roles.get("rows") != INDEPENDENT:
            self._roles["new_obs"] = following
            for heading in following:
                self._unused.pop(heading, None)
        if not found.is_declared:
            self._require_no_leak(observed, acted)
        doubt = self._settle_episodes(observed)
        log_format = LogFormat(observed, acted, self._roles, mask is not None)
        if self._roles.get("action_prob") or self._roles.get("action_logp"):
            rows = self._first.with_schema(Translation(log_format, self._given).schema)
            probabilities(rows, are_densities=not all(column.labels for column in acted))
        return Inferred(log_format, self._rows, self._unused, doubt)

    def _action_column(self, heading: str) -> LogColumn:
        survey = self._surveys[heading]
        is_said_choice = heading in self._found.named("choice")
        if heading in self._found.named("amount") or not (is_said_choice or self._is_choice(survey)):
            if self._first.writer is Writer.RLLIB_SAMPLER:
                raise ConfigError(
                    f"{self._first.file} does not say what its spaces are, and RLlib's sampler scales amounts by "
                    "those. Give the env, or environment(observation_space=..., action_space=...)."
                )
            return survey.as_numbers()
        if len(survey.lows) > 1:
            raise self._found.doubt(heading, "a cell holds several choices. Give each a column of its own")
        if survey.distinct > MOST_LABELS:
            raise self._found.doubt(heading, f"it has over {MOST_LABELS:,} values, which is the limit for choices")
        if not is_said_choice:
            survey.require_no_slips(f"Correct it or, if it is an action of its own, set {setting(choice=heading)}.")
        return survey.as_labels()

    def _is_choice(self, survey: Survey) -> bool:
        heading, count = survey.heading, survey.distinct
        if survey.holds_text:
            self._require_no_units(survey, "choice")
        if survey.holds_text or survey.holds_switches:
            return True
        survey.require_numbers()
        if not survey.is_whole and (count > FEW_VALUES or count > survey.rows / 2):
            return False
        low, high = survey.lows.min(), survey.highs.max()
        is_plain = survey.is_whole and count <= MOST_PLAIN_CHOICES and high - low + 1 == count and abs(low) <= 1
        if count <= 2 or is_plain or plain_name(heading).endswith("_id"):
            return True
        others = [own for own in self._found.actions if own != heading]
        kept = {"action": self._found.actions} if others and not self._first.is_named("actions") else {}
        raise self._found.doubt(
            heading,
            f"its {'whole ' * survey.is_whole}numbers from {figure(low)} to {figure(high)} may be choices or amounts. "
            f"For the policy to pick among the logged values, set {setting(**kept, choice=heading)}. If any value "
            f"between them will do, set {setting(**kept, amount=heading)}",
        )

    def _require_no_units(self, survey: Survey, role: str) -> None:
        if survey.has_units and (survey.distinct > MOST_PLAIN_CHOICES):
            raise ConfigError(
                f"{survey.first_place()}: it seems to hold numbers with a unit. Move the unit to the heading or, if "
                f"each text stands for itself, set {setting(**{role: survey.heading})}."
            )

    def _observed_column(self, heading: str) -> LogColumn | None:
        survey, is_said_category = self._surveys[heading], heading in self._categories
        is_wanted = self._found.is_declared or is_said_category or heading == self._mask_key
        reason = "" if is_wanted else self._reason_in_values(survey)
        if reason:
            self._unused[heading] = reason
            return None
        if not is_wanted:
            ignored = setting(ignore=[*self._found.named("ignore"), heading])
            survey.require_usable(f"Correct it, or leave the column out with {ignored}.")
        if not (survey.holds_text or is_said_category):
            column = survey.as_numbers()
            if not self._first.is_named("obs"):
                survey.require_no_gap_marks(f"Correct it or, if it is real, set {self._listing(self._found.observed)}.")
            return column
        if survey.distinct > MOST_LABELS:
            raise self._found.doubt(heading, f"it has over {MOST_LABELS:,} values, which is the limit for categories")
        if not is_said_category:
            self._require_no_units(survey, "category")
            survey.require_no_slips(f"Correct it or, if it is a value of its own, set {setting(category=heading)}.")
        return survey.as_labels()

    def _listing(self, headings: list[str]) -> str:
        return setting(observation=[heading for heading in headings if heading not in self._unused])

    def _reason_in_values(self, survey: Survey) -> str:
        is_long = self._rows >= leaks.LEAST_ROWS
        if not survey.filled_cells and not survey.texts:
            return "empty"
        if survey.holds_text and (survey.distinct > MOST_CATEGORIES or survey.distinct > max(10, self._rows / 2)):
            self._require_no_units(survey, "category")
            return "too many texts"
        if survey.is_constant and is_long:
            return "constant"
        if survey.holds_text or survey.has_odd_numbers or not is_long:
            return ""
        if survey.counts_rows:
            return "row numbers"
        is_ordered = not (survey.falls and survey.rises)
        return "times" if is_ordered and survey.lows.min() > EPOCH_SECONDS else ""

    def _values(self, rows: Rows, heading: str, column: LogColumn) -> Doubles:
        """With a value for each label, if there are few."""
        if not column.labels:
            return rows.numbers(heading)
        codes = codes_of(rows, heading, column, may_be_empty=True)[:, None] - column.start
        if len(column.labels) > MOST_COMPARED_LABELS:
            return codes
        return np.asarray(codes == np.arange(len(column.labels)), np.float64)

    @functools.cached_property
    def _order(self) -> tuple[Ints, Ints | None]:
        """Some of the first rows by their episodes and steps, and the episode of each."""
        episodes, count = self._found.episode_numbers(), len(self._first)
        keys = [np.zeros(count) if episodes is None else episodes]
        if self._roles["t"] and (self._roles["eps_id"] or self._roles.get("rows")):
            steps = times.steps_in(self._first, named(self._roles, "t"))
            keys = [steps, *keys] if self._roles["eps_id"] else [steps]
        order = np.lexsort(keys)[:SAMPLE_ROWS]
        return order, None if episodes is None else episodes[order]

    def _sample(self, observed: tuple[LogColumn, ...], acted: tuple[LogColumn, ...]) -> leaks.Sample:
        rows, (order, episodes), reward = self._first, self._order, self._roles["rewards"]
        return leaks.Sample(
            {column.heading: self._values(rows, column.heading, column)[order] for column in observed},
            np.hstack([self._values(rows, column.heading, column) for column in acted])[order],
            rows.filled(str(reward))[order] if reward else None,
            np.arange(len(order) - 1) if episodes is None else np.flatnonzero(np.diff(episodes) == 0),
            episodes,
        )

    def _require_no_leak(self, observed: tuple[LogColumn, ...], acted: tuple[LogColumn, ...]) -> None:
        found, headings = self._found, [column.heading for column in observed]
        open_headings = [own for own in headings if own not in (*self._categories, self._mask_key)]
        seen = f"If all of these were known before the action, set {self._listing(headings)}"
        for heading in open_headings:
            survey = self._surveys[heading]
            if leaks.may_mark_ends(heading) and survey.numbers == {0, 1}:
                raise found.doubt(heading, f"if it marks an episode's end, set {setting(done=heading)}. {seen}")
        doubts = leaks.doubts(self._sample(observed, acted))
        after = [own for own in open_headings if found.is_after_action(own) and not leaks.is_about_the_past(own)]
        if after and not all(map(found.is_after_action, headings)):
            doubts = itertools.chain(doubts, [(after, "it stands after the action, as an outcome would")])
        for doubtful, why in doubts:
            if not set(doubtful).intersection(open_headings):
                continue
            ignored = [*found.named("ignore"), *doubtful]
            advice = f"To leave {'it' if len(doubtful) == 1 else 'such columns'} out, set {setting(ignore=ignored)}"
            if not self._roles["rewards"]:
                advice = f"If it is the reward, set {setting(reward=doubtful[0])}. {advice}"
            raise found.doubt(doubtful[0], f"{why}, so a policy may not have it when it decides. {advice}. {seen}")

    def _settle_episodes(self, observed: tuple[LogColumn, ...]) -> str:
        """Complete the roles that say which row follows which. Returns the message if nothing does."""
        roles = self._roles
        if roles.get("rows") or self._found.has_flags:
            return ""
        counter = self._surveys.get(str(roles["t"]))
        has_counter = bool(counter and counter.rises)
        restarts = bool(counter and counter.rises and counter.falls)
        is_said = self._first.is_named("t") and bool(roles["t"]) and self._time_restarts()
        if roles["eps_id"] or restarts or is_said:
            if self._recurring_id and not (has_counter or roles.get("ends")):
                raise self._found.doubt(
                    str(roles["eps_id"]),
                    f"{self._recurring_id!r} is in other files too. If such an episode goes on there, join the files. "
                    f"If each file has its own episodes, set {setting(ends=FINAL)}",
                )
            roles.setdefault("ends", FINAL)
            return ""
        if self._rows_lead_on(observed):
            roles["rows"] = ONE_RUN
            return ""
        self._unused |= dict.fromkeys(named(roles, "t"), "times")
        roles["t"] = None
        return unknown_episodes(self._first.file, self._found.likeliest_episode())

    def _time_restarts(self) -> bool:
        changes = np.diff(times.steps_in(self._first, named(self._roles, "t")))
        return bool((changes < 0).any() and (changes > 0).any())

    def _rows_lead_on(self, observed: tuple[LogColumn, ...]) -> bool:
        """Whether most rows begin with the next observation of the row above."""
        rows, following = self._first, named(self._roles, "new_obs")
        if not following or len(rows) < 2:
            return False
        now = np.hstack([self._values(rows, column.heading, column) for column in observed])
        then = np.hstack([self._values(rows, *pair) for pair in zip(following, observed, strict=True)])
        return now.shape == then.shape and bool((then[:-1] == now[1:]).all(axis=1).mean() > 0.8)
