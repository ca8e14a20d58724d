"""What a policy's episodes say, alone or beside a baseline's on the same seeds."""

import csv
import dataclasses
import json
import math
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import counted, listed
from covey.report.text import interval_text, value_text
from covey.search.constraints import constraints_of
from covey.search.ranking import require_mode
from covey.search.statistics import Estimate, mean_estimate
from covey.store import files

FILE, RETURN, LENGTH = "evaluation.json", "return", "length"
LABELS = "player", "episode", "seed"
MOST_SHOWN = 20  # KPIs. The file of episodes has all
Row = dict[str, Any]


def label_of(key: str) -> str:
    """A result key under the name that it has in an evaluation."""
    name = re.sub(r"^(evaluation/)?(env_runners/|sampler_results/)?", "", key)
    usual = {"episode_reward_mean": RETURN, "episode_return_mean": RETURN, "episode_len_mean": LENGTH}
    return usual.get(name) or re.sub(r"^custom_metrics/(.*)_mean$", r"\1", name)


def require_table_name(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".json"):
        raise ConfigError(f"Episodes are written to a file that ends in .csv or .json; got {path}.")


@dataclass
class Evaluation:
    """`str()` gives the verdict and the figures. Every interval is Student's, of a mean, at 95%."""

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

    def judge_by(self, ranking: Sequence[str] | None, constraints: Sequence[str]) -> None:
        """Take on an experiment's goal, as far as its episodes have the figures."""
        if ranking and label_of(ranking[0]) in self.means:
            self.metric, self.mode = label_of(ranking[0]), ranking[1]
        rules = (dataclasses.replace(one, name=label_of(one.name)) for one in constraints_of(constraints))
        self.constraints = [str(one) for one in rules if one.name in self.means]

    @property
    def names(self) -> list[str]:
        found = dict.fromkeys([self.metric, *(name for row in self.episodes + self.baseline_episodes for name in row)])
        return [name for name in found if name not in LABELS]

    def _means(self, rows: list[Row]) -> dict[str, Estimate]:
        return {name: mean_estimate(own) for name in self.names if (own := [r[name] for r in rows if name in r])}

    @property
    def means(self) -> dict[str, Estimate]:
        return self._means(self.episodes)

    @property
    def baseline_means(self) -> dict[str, Estimate]:
        return self._means(self.baseline_episodes)

    @property
    def differences(self) -> dict[str, Estimate]:
        """The policy's value less the baseline's, episode for episode."""
        pairs = zip(self.episodes, self.baseline_episodes, strict=False)
        return self._means(
            [{n: own[n] - other[n] for n in self.names if n in own and n in other} for own, other in pairs]
        )

    @property
    def verdict(self) -> str:
        if not (score := self.means.get(self.metric)):
            return f"No episode reported {self.metric}."
        text = f"Its mean {self.metric} is {interval_text(score)}, over {counted(score.count, 'episode')}."
        if gap := self.differences.get(self.metric):
            sign, other = require_mode(self.mode), self.baseline_means[self.metric].value
            low, high = sorted((sign * gap.low, sign * gap.high))
            outcome = "It beats" if low > 0 else "It is worse than" if high < 0 else "It cannot be told apart from"
            share = f", or {gap.value / abs(other):+.1%}" if abs(gap.value) < abs(other) else ""
            share = ", or under 0.1%" if 0 < abs(gap.value) < abs(other) / 1000 else share
            text = (
                f"{outcome} {self.baseline}: its mean {self.metric} is {value_text(score.value)} against "
                f"{value_text(other)}. On the same {counted(gap.count, 'episode')}, the difference is "
                f"{interval_text(gap, is_signed=True)}{share}."
            )
        for constraint in constraints_of(self.constraints):
            own = self.means.get(constraint.name) or Estimate(math.nan, math.nan, math.nan, 0)
            misses = [bool(constraint.shortfall(end)) for end in (own.value, own.low, own.high)]
            outcome = ("misses" if misses[0] else "meets") + ("" if len(set(misses)) == 1 else ", if within its noise,")
            text += f" It {outcome} {constraint}, with {interval_text(own)}."
        return text

    def table(self) -> list[list[str]]:
        """With its headings."""
        means, others, gaps = self.means, self.baseline_means, self.differences
        rows = [["", "policy", "baseline", "difference"] if self.baseline else ["", "mean", "least", "most"]]
        for name in self.names[: MOST_SHOWN + 2]:
            if self.baseline:
                cells = [value_text(own[name].value) if name in own else "" for own in (means, others)]
                rows.append([name, *cells, interval_text(gaps[name], is_signed=True) if name in gaps else ""])
            elif values := [row[name] for row in self.episodes if name in row]:
                rows.append([name, interval_text(means[name]), value_text(min(values)), value_text(max(values))])
        return rows

    def figure_lines(self) -> list[tuple[str, str]]:
        table = self.table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        texts = ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in table]
        lines = [("" if at else "Figures", text) for at, text in enumerate(texts)]
        if (hidden := len(self.names) - MOST_SHOWN - 2) > 0:
            lines.append(("", f"and {counted(hidden, 'more KPI')}"))
        return lines

    def lines(self) -> list[tuple[str, str]]:
        lines = [("Verdict", self.verdict)]
        for name, unit in ((RETURN, ""), (LENGTH, " steps")) if not self.baseline else ():
            values, mean = [row[name] for row in self.episodes], self.means[name]
            text = f"mean {interval_text(mean)}{unit}, from {value_text(min(values))} to {value_text(max(values))}"
            lines = [*lines[name == RETURN :], (name.capitalize(), text)]
        if self.baseline or len(self.names) > 2:
            lines += self.figure_lines()
        settings = listed((f"{key}={value!r}"[:200] for key, value in self.env_config.items()), most=20)
        lines += [("Env", f"env_config has {settings}" if settings else "no env_config")]
        return lines + [(heading, text) for heading, text in self.remarks]

    def __str__(self) -> str:
        return "\n".join([self.title, *(f"  {heading:<9}{text}" for heading, text in self.lines())])

    __repr__ = __str__

    def write(self, path: str | os.PathLike[str]) -> None:
        """A row for each episode of each player, as CSV or JSON."""
        require_table_name(path := Path(path))
        rows, headings = self.episodes + self.baseline_episodes, [*LABELS, *self.names]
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
    with files.replacing(folder / FILE) as file:
        json.dump({"format_version": files.FORMAT_VERSION, "evaluation": dataclasses.asdict(evaluation), **facts}, file)


def stored_evaluation(folder: Path) -> tuple[Evaluation | None, dict[str, Any]]:
    """With the facts that were saved beside it."""
    if not (folder / FILE).is_file():
        return None, {}
    facts = files.read_versioned(folder / FILE)
    try:
        return Evaluation(**facts["evaluation"]), facts
    except (KeyError, TypeError):
        raise files.DamagedError(f"{folder / FILE} is damaged. Delete it, and evaluate again.") from None
