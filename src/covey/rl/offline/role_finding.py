"""The role of each column of a table whose spaces are not known, by its heading and its first rows."""

import re

import numpy as np

from covey.common.arrays import Array, Doubles, Ints
from covey.common.errors import ConfigError
from covey.common.wording import listed
from covey.rl.offline import leaks, times
from covey.rl.offline.columns import needed
from covey.rl.offline.probabilities import probability_heading
from covey.rl.offline.roles import INDEPENDENT, ONE_RUN, ROLES, named, plain_name, setting
from covey.rl.offline.table import Rows

_ANY_VALUES = {"kind": "Box"}
_FLAGS = "terminateds", "truncateds", "dones"
_PROBABILITY_NAMES = ("prob", "probability", "prob_action", "p_action", "logging_prob", "behavior_prob")
_PERCENT_ENDING = re.compile("_(percent|pct)$")
FEW_EPISODES = 5  # so many may match a column's values by chance
EPOCH_SECONDS = 1e9  # a clock's number above this counts from 1970


class FoundRoles:
    """Raises where a column's role is in doubt.

    Attributes:
        roles: The headings of the columns that are neither observed nor actions, as `input_read_schema` has them.
        observed: The columns that may be the observation.
        is_declared: Whether the user, or headings such as obs_0, say that those are it.
        unused: By heading, why a column has no role.
    """

    def __init__(self, rows: Rows, mask_key: str | None) -> None:
        self._rows, self._given, self._mask_key = rows, rows.reading.schema, mask_key
        self.roles: dict[str, str | list[str] | None] = {"module_id": None}
        self.roles |= {role: self._given[role] for role in ("rows", "ends") if self._given.get(role)}
        self.unused = dict.fromkeys(self.named("ignore"), "ignored")
        self.actions = self._find_actions()
        for role in ("rewards", "durations", "eps_id", *_FLAGS):
            is_moot = role == "eps_id" if self.roles.get("rows") == ONE_RUN else role not in ("rewards", "durations")
            self.roles[role] = None if self.roles.get("rows") and is_moot else rows.heading(role)
        self._find_probability()
        self.observed = self._declared_observation()
        self.is_declared = bool(self.observed)
        self._find_order()
        self._sort_the_rest()
        self._look_for_episode_names()

    def named(self, role: str) -> list[str]:
        """The table's own spelling of the headings that the user gives a role."""
        return [self._rows.named_heading(role, name) for name in named(self._given, role)]

    @property
    def has_flags(self) -> bool:
        return any(self.roles[role] for role in _FLAGS)

    def _free(self) -> list[str]:
        taken = {*self.unused, *self.actions, *(heading for role in self.roles for heading in named(self.roles, role))}
        return [heading for heading in self._rows.table.column_names if heading not in taken]

    def _open(self) -> list[str]:
        """The free columns that the user has said nothing of."""
        return [heading for heading in self._free() if plain_name(heading) not in self._rows.reading.named_columns]

    def doubt(self, heading: str, problem: str) -> ConfigError:
        return ConfigError(f"{self._rows.file}, column {heading!r}: {problem}.")

    def _find_actions(self) -> list[str]:
        rows = self._rows
        found = rows.headings("actions", _ANY_VALUES)
        if found:
            return found
        others = {name for role, names in ROLES.items() if role != "actions" for name in names}
        names = {heading: plain_name(heading) for heading in rows.table.column_names if heading not in self.unused}
        found = [own for own, name in names.items() if re.match("actions?_(?!mask)", name) and name not in others]
        if len(found) == 1 or (found and all(re.match(r"actions?\.", heading) for heading in found)):
            return found
        raise ConfigError(
            f"{rows.file} has no column 'action'. Name the one that holds the decisions, or list several, as in "
            f"{setting(action=found[0] if found else 'valve')}. It has {listed(map(repr, names), most=20)}."
        )

    def is_after_action(self, heading: str) -> bool:
        headings: list[str] = self._rows.table.column_names
        return headings.index(heading) > max(map(headings.index, self.actions))

    def _find_probability(self) -> None:
        heading, is_log = probability_heading(self._rows)
        if heading:
            self.roles["action_logp" if is_log else "action_prob"] = heading
            return
        if self._rows.is_named("action_prob") or self._rows.is_named("action_logp"):
            self.roles |= {"action_prob": None, "action_logp": None}
            return
        for heading in self._open():
            name = _PERCENT_ENDING.sub("", plain_name(heading))
            if name in ROLES["action_prob"] or (name in _PROBABILITY_NAMES and self.is_after_action(heading)):
                self.roles["action_prob"] = heading
                return
            if name in _PROBABILITY_NAMES and not self._rows.is_named("obs"):
                raise self.doubt(
                    heading,
                    f"if it is the chance with which the action was chosen, set {setting(probability=heading)}. If it "
                    f"is part of the observation, set {setting(probability=None)}",
                )

    def _declared_observation(self) -> list[str]:
        rows = self._rows
        if rows.is_named("obs"):
            found = rows.headings("obs", _ANY_VALUES)
            return list(dict.fromkeys(found + self.named("category")))
        names = {heading: plain_name(heading) for heading in self._free()}
        found = [own for own, name in names.items() if re.fullmatch(r"obs(ervations?)?(_.*)?|states?(_\d+)+", name)]
        found += [own for own in names if re.match(r"states?\.\D", own, re.IGNORECASE)]
        found = [own for own in found if leaks.reason_in_heading(own, found) in ("", leaks.OF_ACTION)]
        found = [own for own in found if not times.is_clock(rows, own)]
        if not found or (len(found) == 1 and re.match(r"observations?_\D", names[found[0]])):  # 'observation_count'
            return []
        masks = [heading for heading in names if heading == self._mask_key]
        found.sort(key=lambda own: re.sub(r"\d+", lambda digits: digits[0].zfill(12), names[own]))
        return list(dict.fromkeys(found + masks + self.named("category")))

    def episode_numbers(self) -> Ints | None:
        """Of the first rows, where ids or flags tell."""
        if self.roles["eps_id"]:
            labels = self._rows.texts(str(self.roles["eps_id"])).to_numpy(False)
            numbers: Ints = np.unique(labels, return_inverse=True)[1]
        elif self.has_flags:
            numbers = np.cumsum(self._ends()) - self._ends()
        else:
            return None
        return numbers

    def _ends(self) -> Array:
        flags = [self._rows.flags(role) for role in _FLAGS if self.roles[role]]
        ends: Array = np.any(np.array(flags), axis=0)
        return ends

    def _changes(self, values: Doubles) -> Doubles:
        """From each of the first rows to the next one of its episode."""
        episodes = self.episode_numbers()
        if episodes is None:
            return np.diff(values)
        order = np.argsort(episodes, kind="stable")
        changes: Doubles = np.diff(values[order])[np.diff(episodes[order]) == 0]
        return changes

    def _find_order(self) -> None:
        """The column that orders the steps. Every other clock is left out, since the future's times are all new."""
        rows = self._rows
        clocks = [own for own in self._open() if own not in self.observed and times.is_clock(rows, own)]
        if self.roles.get("rows") == INDEPENDENT:
            self.roles["t"] = None
            self.unused |= dict.fromkeys(times.step_headings(rows), "times")
        elif rows.is_named("t"):
            self.roles["t"] = self.named("t") or None
        else:
            self.roles["t"] = self._step_counter(clocks) or self._clock(clocks)
        self.unused |= {own: "times" for own in clocks if own not in named(self.roles, "t")}

    def _step_counter(self, clocks: list[str]) -> str | None:
        heading = self._rows.heading("t")
        if not heading or heading in clocks:
            return heading
        steps = self._rows.filled(heading)
        is_count = (steps == np.floor(steps)).all() and steps.min() in (0, 1)
        if len(heading) == 1 and not is_count and not (self._changes(steps) > 0).all():
            raise self.doubt(
                heading,
                f"it does not look like a count of steps. If it is one, or a time, set {setting(step=heading)}. If it "
                f"is part of the observation, set {setting(step=None)}",
            )
        return heading

    def _clock(self, clocks: list[str]) -> list[str] | None:
        rows = self._rows
        if self.episode_numbers() is None and not self.roles.get("rows"):
            return None  # nothing says yet that the rows follow each other
        hours = [heading for heading in clocks if times.lacks_date(rows.column(heading))]
        dates = sorted(set(clocks) - set(hours), key=lambda own: (not times.has_clock_name(own), clocks.index(own)))
        if not dates:
            return None
        chosen = dates[:1]
        is_dated = times.holds_times(rows.column(dates[0]))
        if hours and is_dated and ":" not in str(rows.column(dates[0])[0]):
            chosen.append(hours[0])
        steps = times.steps_in(rows, chosen)
        changes = self._changes(steps)
        is_certain = times.has_clock_name(dates[0]) and (is_dated or steps.min() > EPOCH_SECONDS)
        if (changes >= 0).all() and not (is_certain and (changes > 0).all()):
            return None  # the file's order agrees with it
        if is_certain:
            if not self.roles["eps_id"]:
                self.roles["rows"] = ONE_RUN
            return chosen
        raise self.doubt(
            dates[0],
            f"by it, the rows are not oldest first. To sort them by it, set {setting(time=dates[0])}. If it does not "
            f"say when the decision was made, set {setting(time=None)}",
        )

    def _sort_the_rest(self) -> None:
        rows, kept = self._rows, [*self.named("category"), self._mask_key]
        rest = [heading for heading in self._free() if heading not in self.observed]
        later = rows.headings("new_obs", _ANY_VALUES) if rows.is_named("new_obs") else []
        for heading in rest:
            reason = leaks.reason_in_heading(heading, self.observed or rest)
            if plain_name(heading) in ROLES["agent_id"] or heading in self.named("agent_id") + self.named("module_id"):
                reason = leaks.IDS
            elif heading in later or plain_name(heading) in ROLES["new_obs"]:
                reason = leaks.LATER
            if self.is_declared or (reason and heading not in kept):
                self.unused[heading] = reason or "beside the observation"
        self.observed = self.observed or self._free()
        for heading in self.observed:
            if rows.table.column_names.count(heading) > 1:
                raise self.doubt(heading, "two columns have this heading. Rename one")

    def next_observation(self, observed: list[str]) -> list[str] | None:
        """The column that holds each observed one's value after the step, if all have one."""
        rows = self._rows
        if rows.is_named("new_obs"):
            found = rows.headings("new_obs", _ANY_VALUES)
            if found and len(found) != len(observed):
                raise ConfigError(
                    f"input_read_schema's next_observation needs a column for each of {listed(map(repr, observed))}."
                )
            return found or None
        later = {plain_name(heading): heading for heading, why in self.unused.items() if why == leaks.LATER}
        found = []
        for heading in observed:
            rest = re.sub(r"^(obs(ervations?)?|states?)(?=_|$)", "", plain_name(heading))
            names = leaks.later_headings(heading) + [name + rest for name in ROLES["new_obs"]]
            found += [later[name] for name in names if name in later][:1]
        return found if len(found) == len(observed) else None

    def _repeated_values(self) -> dict[str, Ints]:
        """By heading, a number for each row's value, where a column without a role might name episodes."""
        names, found = self._rows.table.column_names, {}
        for heading in [own for own, why in self.unused.items() if why == leaks.IDS] + self._undeclared:
            if names.count(heading) == 1 and not needed("pyarrow").types.is_nested(self._rows.table[heading].type):
                encoded = self._rows.texts(heading).dictionary_encode()
                if 1 < len(encoded.dictionary) <= len(self._rows) / 2:
                    found[heading] = encoded.indices.to_numpy()
        return found

    @property
    def _undeclared(self) -> list[str]:
        return [] if self.is_declared else [own for own in self.observed if own not in self.named("category")]

    def likeliest_episode(self) -> str:
        """The heading of a column of ids, or of one whose values each fill a stretch of rows. Or nothing."""
        for heading, values in self._repeated_values().items():
            if self.unused.get(heading) == leaks.IDS or (np.diff(values) >= 0).all():
                return heading
        return ""

    def _look_for_episode_names(self) -> None:
        """They are no part of an observation. And flags alone would join the mixed rows of several customers."""
        episodes = self.episode_numbers()
        if episodes is None:
            return
        for heading, values in self._repeated_values().items():
            count = values.max() + 1
            pairs = len(np.unique(episodes * count + values))
            if heading in self.observed and FEW_EPISODES < pairs == count == episodes.max() + 1:
                if self._holds_names(heading):
                    self.observed.remove(heading)
                    self.unused[heading] = leaks.IDS
            elif not (self.roles["eps_id"] or self._given.get("rows") or self._rows.is_named("eps_id")):
                self._require_unmixed(heading, values)

    def _holds_names(self, heading: str) -> bool:
        """Texts or consecutive numbers, and not a measure that happens to differ between episodes."""
        try:
            return bool((np.diff(np.unique(self._rows.filled(heading))) == 1).all())
        except ConfigError:
            return True

    def _require_unmixed(self, heading: str, values: Ints) -> None:
        ends = self._ends()
        last_rows = len(values) - 1 - np.unique(values[::-1], return_index=True)[1]
        changes_within = (np.diff(values) != 0) & ~ends[:-1]
        least_ends = 1 if heading in self.unused else max(FEW_EPISODES, len(last_rows) / 2)
        if changes_within.any() and least_ends <= ends[last_rows].sum() == ends.sum():
            raise self.doubt(
                heading,
                f"it seems to name episodes whose rows are mixed. If so, set {setting(episode=heading)}. If each row "
                f"follows from the one above it, set {setting(rows=ONE_RUN)}",
            )
