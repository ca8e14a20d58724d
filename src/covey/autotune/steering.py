"""Between two rounds: which checkpoint all trials go on from, with which values, and for how long."""

import json
import math
import statistics
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from covey.autotune import budget, space
from covey.common.nested import Config, Metrics, flatten
from covey.search.schedulers.base import Action, Verdict
from covey.store import files
from covey.store.experiment import StoredExperiment
from covey.store.records import SavedCheckpoint, Status, TrialRecord

FILE = "auto.json"
SECONDS, STEPS = "min_time_s_per_iteration", "min_sample_timesteps_per_iteration"
CLEARLY = 2.0  # standard errors
SHARE_APART = 0.22  # of the budget. After a single round, the quicker starter would always win


@dataclass
class Course:
    """What one `auto` was asked for, and how far it has come. It is stored beside the experiment."""

    budget: float
    interval: int  # iterations in a round
    episodes: int  # for the verdict
    episode_seconds: float
    baseline: Any
    eval_env_config: Any
    spent: float = 0.0
    fades: dict[str, float] = field(default_factory=dict)  # by the iteration that a round began after
    tried: dict[str, int] = field(default_factory=dict)  # by trial: the variation that it has now
    turn: int = 0  # how many variations have been tried
    is_apart: bool = False  # whether the rival with tanh still trains on its own

    def save(self, folder: Path) -> None:
        with files.replacing(folder / FILE) as file:
            json.dump({"format_version": files.FORMAT_VERSION, "course": asdict(self)}, file, indent=1)

    @classmethod
    def stored(cls, folder: Path) -> "Course | None":
        try:
            return cls(**files.read_versioned(folder / FILE)["course"]) if (folder / FILE).is_file() else None
        except (KeyError, TypeError):
            raise files.DamagedError(
                f"{folder / FILE} is damaged. Without it, the trials can still be resumed."
            ) from None


class Candidate(NamedTuple):
    trial: TrialRecord
    saved: SavedCheckpoint

    def result(self) -> Metrics:
        return next(row for row in self.trial.history() if row["training_iteration"] == self.saved.iteration)


def best_checkpoint(trials: Iterable[TrialRecord], iteration: int | None = None) -> Candidate | None:
    """Of all that were evaluated, or of one round's. Among equals the newest, and then the better in training."""

    def order(one: Candidate) -> tuple[Any, ...]:
        training = one.trial.latest.get("episode_reward_mean")
        return one.saved.merit, one.saved.iteration, training if training == training else -math.inf

    found = (Candidate(trial, saved) for trial in trials for saved in trial.checkpoints if saved.merit)
    return max((one for one in found if iteration in (None, one.saved.iteration)), key=order, default=None)


def noise_between(first: Metrics, second: Metrics, metric: str) -> float:
    """The standard error of the difference between two evaluations on the same episodes."""
    flat = [flatten(result, skip="config") for result in (first, second)]
    returns = [own.get("evaluation/hist_stats/episode_reward", []) for own in flat]
    if metric.endswith("episode_reward_mean") and len(returns[0]) == len(returns[1]) > 1:
        return float(statistics.stdev(a - b for a, b in zip(*returns, strict=True))) / math.sqrt(len(returns[0]))
    if (stem := metric.removesuffix("_mean")) != metric:  # only a KPI's range is known
        spread = max(own.get(f"{stem}_max", 0) - own.get(f"{stem}_min", 0) for own in flat) / 4
        return float(spread * math.sqrt(2 / max(1, len(returns[0]))))
    return 50.0  # of a rating, in Elo points


def _unless_beaten(favoured: Candidate | None, other: Candidate | None, metric: str) -> Candidate | None:
    if not (favoured and other) or favoured == other:
        return favoured or other
    lead = other.saved.merit[1] - favoured.saved.merit[1]
    return other if lead > CLEARLY * noise_between(other.result(), favoured.result(), metric) else favoured


def leader_of(trials: list[TrialRecord], iteration: int, metric: str) -> Candidate | None:
    """The round's best, unless an earlier one is better beyond doubt. Going back on noise would stall learning."""
    return _unless_beaten(best_checkpoint(trials, iteration), best_checkpoint(trials), metric)


def winner_of(trials: list[TrialRecord], metric: str) -> Candidate | None:
    """The last round's leader, since the highest of many noisy scores is mostly luck. But constraints come first."""
    last = max((saved.iteration for trial in trials for saved in trial.checkpoints if saved.merit), default=0)
    leader, best = leader_of(trials, last, metric), best_checkpoint(trials)
    return leader if leader and best and leader.saved.merit[0] >= best.saved.merit[0] else best


class Steering:
    def __init__(self, course: Course, metric: str, ends: float) -> None:
        self.course, self._metric, self.ends = course, metric, ends
        self._began = time.monotonic() - course.spent
        self._verdicts: dict[int, Verdict] = {}
        self._round, self._round_began, self.overhead = -1, math.nan, 0.0

    def note_time(self, folder: Path) -> None:
        self.course.spent = time.monotonic() - self._began
        self.course.save(folder)

    def __call__(self, store: StoredExperiment, record: TrialRecord) -> Verdict:
        if record.iteration != self._round:
            self._round, self._verdicts = record.iteration, self._decide(store, record)
            self.note_time(store.folder)
        return self._verdicts.get(record.number, Verdict(Action.EXPLOIT))

    def _decide(self, store: StoredExperiment, record: TrialRecord) -> dict[int, Verdict]:
        course, now, iteration = self.course, time.monotonic(), record.iteration
        if math.isnan(self._round_began):  # the first round may also have fitted a warm start's critic
            evaluating = record.latest["time_this_iter_s"] * record.latest["time_share/evaluation"]
            self.overhead = evaluating + budget.ROUND_SECONDS
        else:
            self.overhead = max(0.0, now - self._round_began - course.interval * record.config[SECONDS])
        total, self._round_began = self.ends - self._began, now
        seconds = budget.iteration_seconds(self.ends - now, total, self.overhead, course.interval)
        course.fades[str(iteration)] = budget.fade((now + course.interval * seconds / 2 - self._began) / total)

        everyone = list(store.trials.values())
        apart = [trial for trial in everyone if course.is_apart and trial.number == space.TANH_TRIAL]
        groups = [[trial for trial in everyone if trial not in apart], apart]
        leaders = [leader_of(group, iteration, self._metric) for group in groups]
        if now - self._began > SHARE_APART * total:
            course.is_apart, groups, leaders = False, [everyone], [_unless_beaten(leaders[0], leaders[1], self._metric)]
        tried, course.tried, verdicts = course.tried, {}, dict[int, Verdict]()
        for group, leader in zip(groups, leaders, strict=True):
            if trials := [trial for trial in group if trial.status is not Status.ERROR]:
                verdicts |= self._follow(leader, trials, iteration, tried, {SECONDS: round(seconds, 2), STEPS: 1})
        return verdicts

    def _follow(
        self, leader: Candidate | None, trials: list[TrialRecord], iteration: int, tried: dict[str, int], timing: Config
    ) -> dict[int, Verdict]:
        """One of them goes on with the leader's values, and each of the others with a variation."""
        course, keeper = self.course, leader.trial if leader and leader.trial in trials else trials[0]
        config, since = (leader.result()["config"], leader.saved.iteration) if leader else (keeper.config, iteration)
        faded, fade = course.fades.get(str(since - course.interval), 1), course.fades[str(iteration)]
        values = {
            key: config[key] / faded if key in space.FADING else config[key] for key in space.STEERED if key in config
        }
        fixed = timing | {key: value for key, value in config.items() if key == "model"}
        winning, verdicts = tried.get(str(keeper.number)) if since == iteration else None, dict[int, Verdict]()
        for trial in trials:
            own = values
            if trial is not keeper:
                course.tried[str(trial.number)], own = self._varied(values, winning)
                winning = None
            own = {key: float(f"{value * fade:.3g}") if key in space.FADING else value for key, value in own.items()}
            if leader and (leader.trial, since) != (trial, iteration):
                verdicts[trial.number] = Verdict(Action.EXPLOIT, "", leader.trial.number, own | fixed, since)
            else:
                verdicts[trial.number] = Verdict(Action.EXPLOIT, changes=own | fixed)
        return verdicts

    def _varied(self, values: Config, winning: int | None) -> tuple[int, Config]:
        """A variation that has just won is tried again. One that is at its limit is passed over."""
        while winning is None or (own := values | space.VARIATIONS[winning](values)) == values:
            winning, self.course.turn = self.course.turn % len(space.VARIATIONS), self.course.turn + 1
        return winning, own
