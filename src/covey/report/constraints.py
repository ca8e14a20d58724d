"""Whether the evidence shows a constraint to be met. A mean on the right side of the limit is not enough for that."""

import enum
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from covey.common.measures import Measure, parse_measure
from covey.common.nested import Metrics, as_number
from covey.common.wording import counted
from covey.experiment.episode_values import doubt_in, episode_count, episode_values, spread_of
from covey.report.text import interval_text, value_text
from covey.search.constraints import Constraint, stage_of
from covey.search.crashes import CRASHED, count_in
from covey.search.statistics import (
    BINOMIAL,
    LEAST_EQUAL_VALUES,
    MOSTLY_EQUAL,
    Estimate,
    mean_estimate,
    range_estimate,
    unseen_share,
)
from covey.store.records import TrialRecord


class Outcome(enum.StrEnum):
    MEETS = "meets"
    MISSES = "misses"
    CANNOT_TELL = "cannot tell"


@dataclass(frozen=True)
class Finding:
    constraint: Constraint
    estimate: Estimate
    unit: str = "episode"  # of the estimate's count. Empty for one plain value, which is taken as it is
    measure: Measure | None = None  # what a bare name stands for
    obstacle: str = ""  # why the estimate cannot settle it, however narrow it is

    @property
    def outcome(self) -> Outcome:
        found, constraint = self.estimate, self.constraint
        if self.obstacle or math.isnan(found.value):
            return Outcome.CANNOT_TELL
        # A few zeros may be of a cost as well as of a flag. Only a limit between 0 and 1 shows that it is a rate.
        is_uniform = found.method == BINOMIAL and found.value in (0, 1)
        if is_uniform and found.count < LEAST_EQUAL_VALUES and not 0 < constraint.limit < 1:
            return Outcome.CANNOT_TELL
        if self.unit and found.method == MOSTLY_EQUAL and math.isinf(found.high):
            # Equal values cannot show how bad the others may be, but a limit that all are far beyond is missed.
            reach = abs(found.value) * unseen_share(found.count, 0.025)
            is_far = all(constraint.shortfall(found.value + offset) for offset in (-reach, reach))
            return Outcome.MISSES if is_far else Outcome.CANNOT_TELL
        ends = (found.low, found.high) if self.unit else (found.value,)
        missed = [constraint.shortfall(end) > 0 for end in ends]
        if all(missed):
            return Outcome.MISSES
        return Outcome.CANNOT_TELL if any(missed) else Outcome.MEETS

    def sentence(self, subject: str = "it") -> str:
        found, outcome = self.estimate, self.outcome
        if not self.unit:
            figure = value_text(found.value)
        else:
            figure = f"{interval_text(found)} over {counted(found.count, self.unit)}"
        if self.measure and str(self.measure) != self.constraint.name:
            figure += f", as {self.measure}"
        if outcome is Outcome.CANNOT_TELL:
            why = self.obstacle or f"it has {figure}"
            return f"covey cannot tell whether {self.constraint} holds for {subject}: {why}."
        text = f"{subject[0].upper()}{subject[1:]} {outcome.value} {self.constraint} with {figure}."
        is_few = self.unit == "episode" and found.count < LEAST_EQUAL_VALUES and found.method != BINOMIAL
        if outcome is Outcome.MEETS and is_few:
            text += f" Up to {unseen_share(found.count):.0%} of episodes may be worse than any of these."
        return text


def constraint_sentences(trials: Sequence[TrialRecord], constraints: Sequence[Constraint], subject: str = "it") -> str:
    """What the judged results of one config's trials, which differ in their seeds, say about each constraint."""
    return " ".join(finding_for(trials, constraint).sentence(subject) for constraint in constraints)


def finding_for(trials: Sequence[TrialRecord], constraint: Constraint) -> Finding:
    results = [trial.judged for trial in trials]
    means = [constraint.value_in(flat) for flat in results]
    key = constraint.key_in(results[0])
    if key is None or any(map(math.isnan, means)):
        return Finding(constraint, mean_estimate([]), obstacle="it has no such value")
    stage = stage_of(key)
    over_episodes = _over_episodes(results, stage, key)
    if over_episodes is None:
        return Finding(constraint, mean_estimate(means), "seed" if len(means) > 1 else "")

    name = constraint.name.removeprefix(stage)
    measure = _measure_of(results[0], stage, name)
    obstacle = _obstacle(results, stage, key, name)
    if min(means) == max(means):
        return Finding(constraint, over_episodes, "episode", measure, obstacle)
    over_seeds = mean_estimate(means)
    low, high = min(over_seeds.low, over_episodes.low), max(over_seeds.high, over_episodes.high)
    return Finding(constraint, Estimate(over_seeds.value, low, high, len(means)), "seed", measure, obstacle)


def _over_episodes(results: list[Metrics], stage: str, key: str) -> Estimate | None:
    """Of all these results' episodes together. None if `key` is no mean over episodes."""
    samples = [episode_values(flat, stage, key) for flat in results]
    if all(samples):
        return mean_estimate([value for sample in samples for value in sample])
    spreads = [spread for flat in results if (spread := spread_of(flat, key))]
    count = sum(episode_count(flat, stage) for flat in results)
    if len(spreads) < len(results) or not count:
        return None
    means, lows, highs = zip(*spreads, strict=True)
    return range_estimate(statistics.fmean(means), min(lows), max(highs), count)


def _measure_of(flat: Metrics, stage: str, name: str) -> Measure | None:
    """The reduction that a bare name was reported by."""
    for reduction in ("last", "sum", "mean", "max", "min"):
        measure = Measure(reduction, name)
        if as_number(flat.get(f"{stage}{measure}")) == as_number(flat.get(f"{stage}custom_metrics/{name}_mean")):
            return measure
    return None


def _obstacle(results: list[Metrics], stage: str, key: str, name: str) -> str:
    measure = parse_measure(name)
    if measure and measure.reduction == "sum":
        last = Measure("last", measure.key)  # a sum is 0 even without the key
        if not any(f"{stage}{last}" in flat for flat in results):
            return f"no episode's info had {measure.key!r}"
    crashed = sum(count_in(flat, stage + CRASHED) for flat in results)
    if crashed:
        return f"the env raised in {counted(crashed, 'episode')}"
    for flat in results:
        values, count = episode_values(flat, stage, key), episode_count(flat, stage)
        if 0 < len(values) < count:
            return f"only {len(values):,} of {count:,} episodes have a value"
        if doubt := doubt_in(flat, stage, name):
            return doubt.rstrip(".")
    return ""
