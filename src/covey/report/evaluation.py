"""What a policy's episodes say, alone or beside a baseline's on the same seeds."""

import csv
import dataclasses
import json
import os
import re
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError
from covey.common.measures import parse_measure
from covey.common.wording import counted, listed
from covey.diagnosis.play import Play
from covey.diagnosis.symptom import Symptom
from covey.report.behaviour import Behaviour
from covey.report.constraints import Finding
from covey.report.symptoms import symptom_lines
from covey.report.text import block_text, interval_text, table_lines, value_text
from covey.search.constraints import constraints_of
from covey.search.ranking import require_mode
from covey.search.statistics import Estimate, difference_estimate, mean_estimate
from covey.store import files

FILE, RETURN, LENGTH = "evaluation.json", "return", "length"
LABELS = "player", "episode", "seed"
ERROR = "env_error"  # in the row of an episode in which the env raised
MOST_SHOWN = 20  # KPIs. The file of episodes has all
Row = dict[str, Any]


def label_of(key: str) -> str:
    """A result key under the name that it has in an evaluation."""
    name = re.sub(r"^(evaluation/)?(env_runners/|sampler_results/)?", "", key)
    usual = {"episode_reward_mean": RETURN, "episode_return_mean": RETURN, "episode_len_mean": LENGTH}
    return usual.get(name) or re.sub(r"^custom_metrics/(.*)_mean$", r"\1", name)


def _column(rows: list[Row], name: str) -> list[Any]:
    return [row[name] for row in rows if name in row]


def require_table_name(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".json"):
        raise ConfigError(f"Episodes are written to a file that ends in .csv or .json; got {path}.")


@dataclass
class Evaluation:
    """`str()` gives the verdict and the figures. Every interval is of a mean, at 95%."""

    title: str
    checkpoint: str
    env_config: dict[str, Any]
    episodes: list[Row]  # the policy's: for each its return, its length and its KPIs
    baseline: str | None = None
    baseline_episodes: list[Row] = field(default_factory=list)
    metric: str = RETURN
    mode: str = "max"
    constraints: list[str] = field(default_factory=list)
    remarks: list[tuple[str, str]] = field(default_factory=list)
    measures: dict[str, str] = field(default_factory=dict)  # what each KPI shows, such as "sum(cost)"
    doubts: dict[str, str] = field(default_factory=dict)  # by KPI: why its last value may not be its total
    caveats: list[str] = field(default_factory=list)  # about episodes that were not played to their end
    symptoms: list[Symptom] = field(default_factory=list)  # what these episodes show to be wrong, the most basic first
    plays: list[Play] = field(default_factory=list)  # the figures behind those, for each policy
    is_like_training: bool = False  # whether only its greedy actions set these episodes apart from training's
    behaviour: Behaviour | None = field(default=None, compare=False)  # for the report

    def judge_by(self, ranking: Sequence[str] | None, constraints: Sequence[str]) -> None:
        """Take on an experiment's constraints, and its metric if the episodes have that figure."""
        if ranking and label_of(ranking[0]) in self.means:
            self.metric, self.mode = label_of(ranking[0]), ranking[1]
        rules = (dataclasses.replace(one, name=label_of(one.name)) for one in constraints_of(constraints))
        self.constraints = list(map(str, rules))

    @property
    def names(self) -> list[str]:
        """Those of the goal come first."""
        present = dict.fromkeys(name for row in self.episodes + self.baseline_episodes for name in row)
        constrained = [one.name for one in constraints_of(self.constraints) if one.name in present]
        found = dict.fromkeys([self.metric, *constrained, *present])
        return [name for name in found if name not in (*LABELS, ERROR)]

    def _means(self, rows: list[Row]) -> dict[str, Estimate]:
        columns = {name: _column(rows, name) for name in self.names}
        return {name: mean_estimate(values) for name, values in columns.items() if values}

    @property
    def means(self) -> dict[str, Estimate]:
        return self._means(self.episodes)

    @property
    def baseline_means(self) -> dict[str, Estimate]:
        return self._means(self.baseline_episodes)

    def _pairs(self, name: str) -> tuple[list[float], list[float]]:
        """The policy's values and the baseline's, in the episodes where both have one."""
        by_seed = {row["seed"]: row[name] for row in self.baseline_episodes if name in row}
        rows = [row for row in self.episodes if name in row and row["seed"] in by_seed]
        return _column(rows, name), [by_seed[row["seed"]] for row in rows]

    @property
    def differences(self) -> dict[str, Estimate]:
        """The policy's value less the baseline's, episode for episode."""
        pairs = {name: self._pairs(name) for name in self.names}
        return {name: difference_estimate(ours, theirs) for name, (ours, theirs) in pairs.items() if ours}

    def _obstacle(self, name: str, rows: list[Row]) -> str:
        """Why the mean of these rows cannot stand for the figure `name`, or nothing."""
        have, crashed = len(_column(rows, name)), len(_column(rows, ERROR))
        if not have:
            return f"no episode has a value of {name}"
        if have < len(rows):
            return f"only {have:,} of {len(rows):,} episodes have a finite value of {name}"
        if crashed and name != RETURN:
            return f"the env raised in {crashed:,} of {len(rows):,} episodes, whose {name} is not known"
        return self.doubts.get(name, "").rstrip(".")

    @property
    def findings(self) -> list[Finding]:
        """One for each constraint. Its `outcome` is "meets", "misses" or "cannot tell"."""
        found = []
        for constraint in constraints_of(self.constraints):
            name = constraint.name
            mean, measure = mean_estimate(_column(self.episodes, name)), parse_measure(self.measures.get(name, ""))
            obstacle = self._obstacle(name, self.episodes)
            if not obstacle and _column(self.episodes, ERROR):
                obstacle = "the env raised in some episodes, whose return is not known"
            found.append(Finding(constraint, mean, "episode", measure, obstacle))
        return found

    @property
    def has_bad_news(self) -> bool:
        """Whether the policy is clearly worse than its baseline, or clearly misses a constraint."""
        gap = self.differences.get(self.metric)
        is_worse = gap is not None and max(require_mode(self.mode) * end for end in (gap.low, gap.high)) < 0
        return is_worse or any(finding.outcome == "misses" for finding in self.findings)

    def _comparison(self) -> str:
        ours, theirs = self._pairs(self.metric)
        gap, other = difference_estimate(ours, theirs), statistics.fmean(theirs)
        low, high = sorted(require_mode(self.mode) * end for end in (gap.low, gap.high))
        obstacle = self._obstacle(self.metric, self.episodes + self.baseline_episodes)
        outcome = "It cannot be told apart from"
        if low > 0 and not obstacle:
            outcome = "It beats"
        elif high < 0 and not obstacle:
            outcome = "It is worse than"
        share = ""
        if 0 < abs(gap.value) < abs(other) / 1000:
            share = ", or under 0.1%"
        elif abs(gap.value) < abs(other):
            share = f", or {gap.value / abs(other):+.1%}"
        return (
            f"{outcome} {self.baseline}: its mean {self.metric} is {value_text(statistics.fmean(ours))} against "
            f"{value_text(other)}. On the same {counted(gap.count, 'episode')}, the difference is "
            f"{interval_text(gap, is_signed=True)}{share}."
        )

    @property
    def verdict(self) -> str:
        values = _column(self.episodes, self.metric)
        if not values:
            sentences = [f"No episode reported {self.metric}."]
        elif self._pairs(self.metric)[0]:
            sentences = [self._comparison()]
        else:
            score = interval_text(mean_estimate(values))
            sentences = [f"Its mean {self.metric} is {score}, over {counted(len(values), 'episode')}."]
        if self.measures.get(self.metric, self.metric) != self.metric:
            sentences.append(f"Here {self.metric} is {self.measures[self.metric]}.")
        obstacle = self._obstacle(self.metric, self.episodes + self.baseline_episodes)
        if values and obstacle:
            sentences.append(f"That settles nothing: {obstacle}.")
        return " ".join([*sentences, *(finding.sentence() for finding in self.findings), *self.caveats])

    def table(self) -> list[list[str]]:
        """With its headings. Each KPI is named with the reduction that it shows."""
        means, others, gaps = self.means, self.baseline_means, self.differences
        rows = [["", "policy", "baseline", "difference"] if self.baseline else ["", "mean", "least", "most"]]
        for label, name in list(self._shown().items())[: MOST_SHOWN + 2]:
            values = _column(self.episodes, name)
            if self.baseline:
                cells = [value_text(own[name].value) if name in own else "" for own in (means, others)]
                rows.append([label, *cells, interval_text(gaps[name], is_signed=True) if name in gaps else ""])
            elif values:
                rows.append([label, interval_text(means[name]), value_text(min(values)), value_text(max(values))])
        return rows

    def _shown(self) -> dict[str, str]:
        """The names by their labels. A bare name and the measure that it stands for are shown once."""
        return {self.measures.get(name, name): name for name in self.names}

    def _about_kpis(self) -> list[tuple[str, str]]:
        lines = []
        sums = {name: self.measures[name].replace("last(", "sum(", 1) for name in self.doubts}
        if doubtful := [name for name, total in sums.items() if total not in self.measures.values()]:
            example = sums[doubtful[0]]
            text = f"The last value of {listed(doubtful, most=5)} may not be an episode's total."
            lines.append(("KPIs", f"{text} A metric or a constraint can ask for {example}, or mean, max or min."))
        rows = self.episodes + self.baseline_episodes
        counts = {name: len(_column(rows, name)) for name in dict.fromkeys([*self.names, *self.measures])}
        partial = [f"{name} in {count:,}" for name, count in counts.items() if count < len(rows)]
        if partial:
            text = f"Of {counted(len(rows), 'episode')}, there is a finite value of {listed(partial, most=5)}."
            lines.append(("KPIs", f"{text} The figures are of those alone."))
        return lines

    def figure_lines(self) -> list[tuple[str, str]]:
        lines = table_lines(self.table())
        if (hidden := len(self._shown()) - MOST_SHOWN - 2) > 0:
            lines.append(("", f"and {counted(hidden, 'more KPI')}"))
        return lines

    def lines(self) -> list[tuple[str, str]]:
        lines = []
        if self.baseline or self.constraints or self.caveats or self.metric != RETURN:
            lines.append(("Verdict", self.verdict))
        for name, unit in ((RETURN, ""), (LENGTH, " steps")) if not self.baseline else ():
            values = _column(self.episodes, name)
            spread = f"from {value_text(min(values))} to {value_text(max(values))}"
            lines.append((name.capitalize(), f"mean {interval_text(mean_estimate(values))}{unit}, {spread}"))
        if self.baseline or len(self.names) > 2:
            lines += self.figure_lines()
        lines += self._about_kpis()
        settings = listed((f"{key}={value!r}"[:200] for key, value in self.env_config.items()), most=20)
        lines += [("Env", f"env_config has {settings}" if settings else "no env_config")]
        return lines + [(heading, text) for heading, text in self.remarks] + symptom_lines(self.symptoms)

    def __str__(self) -> str:
        return block_text(self.title, self.lines())

    __repr__ = __str__

    def write(self, path: str | os.PathLike[str]) -> None:
        """A row for each episode of each player, as CSV or JSON."""
        require_table_name(path := Path(path))
        rows, headings = self.episodes + self.baseline_episodes, [*LABELS, *self.names]
        if _column(rows, ERROR):
            headings.append(ERROR)
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as file:
            if path.suffix.lower() == ".json":
                json.dump(rows, file, indent=1)
                return
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(f"'{name}" if name[:1] in "=+-@" else name for name in headings)  # not a formula
            writer.writerows([row.get(name, "") for name in headings] for row in rows)


def save_evaluation(evaluation: Evaluation, folder: Path, **facts: Any) -> None:
    evaluation.write(folder / "episodes.csv")
    facts["time"] = time.time()
    figures = dataclasses.asdict(dataclasses.replace(evaluation, behaviour=None))  # which would copy all its numbers
    figures["behaviour"] = evaluation.behaviour
    with files.replacing(folder / FILE) as file:
        json.dump({"format_version": files.FORMAT_VERSION, "evaluation": figures, **facts}, file)


def stored_evaluation(folder: Path) -> tuple[Evaluation | None, dict[str, Any]]:
    """With the facts that were saved beside it."""
    if not (folder / FILE).is_file():
        return None, {}
    facts = files.read_versioned(folder / FILE)
    try:
        evaluation = Evaluation(**facts["evaluation"])
        evaluation.symptoms = [Symptom(**one) for one in facts["evaluation"].get("symptoms", ())]
        evaluation.plays = [Play(**one) for one in facts["evaluation"].get("plays", ())]
        return evaluation, facts
    except (KeyError, TypeError):
        raise files.DamagedError(f"{folder / FILE} is damaged. Delete it, and evaluate again.") from None
