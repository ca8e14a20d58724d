"""Between two rounds: which checkpoint all trials go on from, with which values, and for how long."""

import json
import math
import statistics
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from covey.autotune import budget, space
from covey.common.nested import Config, Metrics, as_number, flatten
from covey.experiment.episode_values import episode_count, episode_values, spread_of
from covey.search.constraints import EVALUATION
from covey.search.crashes import CUT, count_in
from covey.search.ranking import require_mode
from covey.search.schedulers.base import Action, Verdict
from covey.search.statistics import unseen_share
from covey.store import files
from covey.store.experiment import StoredExperiment
from covey.store.records import SavedCheckpoint, Status, TrialRecord
from covey.store.secrets_file import keep_secrets

FILE = "auto.json"
SECONDS, STEPS = "min_time_s_per_iteration", "min_sample_timesteps_per_iteration"
EPISODES, EPISODE_STEPS = "evaluation_duration", "evaluation_max_episode_steps"
CLEARLY = 2.0  # standard errors
SHARE_APART = 0.22  # of the budget. After a single round, the quicker starter would always win
Ranking = tuple[str, str]  # a result key and a mode


@dataclass
class Course:
    """What one `auto` was asked for, and how far it has come. It is stored beside the experiment."""

    budget: float
    interval: int  # iterations in a round
    episodes: int  # for the verdict, at most
    episode_seconds: float  # of the policy's, as they are now
    baseline: Any
    eval_env_config: Any
    spent: float = 0.0
    fades: dict[str, float] = field(default_factory=dict)  # by the iteration that a round began after
    tried: dict[str, int] = field(default_factory=dict)  # by trial: the variation that it has now
    turn: int = 0  # how many variations have been tried
    is_apart: bool = False  # whether the rival with tanh still trains on its own
    step_seconds: float = 0.0  # of a step in the verdict
    baseline_seconds: float = 0.0  # of one of the baseline's episodes
    longest_episode: int | None = None  # the steps after which the verdict cuts one, unless the env has a time limit
    goal: dict[str, Any] = field(default_factory=dict)  # as it was asked for, with the keys that info is known to have
    mean_duration: float = 1.0  # of a step, in the env's unit of time

    def save(self, folder: Path) -> None:
        text = json.dumps({"format_version": files.FORMAT_VERSION, "course": asdict(self)}, indent=1)
        keep_secrets(folder, text)
        with files.replacing(folder / FILE) as file:
            file.write(text)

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


def _gaps(first: Metrics, second: Metrics, metric: str) -> list[float]:
    """The first evaluation's values less the second's, in the episodes that both have played."""
    flats = [flatten(result, skip="config") for result in (first, second)]
    ours, theirs = (episode_values(flat, EVALUATION, metric) for flat in flats)
    if [len(ours), len(theirs)] != [episode_count(flat, EVALUATION) for flat in flats]:
        return []  # some lack a value, so the two do not line up
    return [one - other for one, other in zip(ours, theirs, strict=False)]


def noise_between(first: Metrics, second: Metrics, metric: str) -> float:
    """The standard error of the difference between two evaluations on the same episodes."""
    gaps = _gaps(first, second, metric)
    if len(gaps) > 1:
        return float(np.std(gaps, ddof=1)) / math.sqrt(len(gaps))
    if not metric.startswith(EVALUATION):
        return 50.0  # of a rating, in Elo points
    flats = [flatten(result, skip="config") for result in (first, second)]
    spreads = [spread for flat in flats if (spread := spread_of(flat, metric))]
    deviation = max((most - least for _, least, most in spreads), default=0.0) / 4
    return deviation * math.sqrt(2 / max(1, min(episode_count(flat, EVALUATION) for flat in flats)))


def _unseen_loss(result: Metrics, episodes: int) -> float:
    """How much of an evaluation's mean may be the luck of not meeting the worst episode of its round's training."""
    flat = flatten(result, skip="config")
    depth = as_number(flat.get(f"{EVALUATION}episode_reward_min")) - as_number(flat.get("episode_reward_min"))
    if not depth > 0:
        return 0.0
    return depth * unseen_share(episodes)


def _was_cut_sooner(first: Metrics, second: Metrics) -> bool:
    """Whether the first evaluation cut episodes sooner than the second would, which hides part of their cost."""
    limit, other_limit = (result.get("config", {}).get(EPISODE_STEPS, math.inf) for result in (first, second))
    return bool(first.get("evaluation", {}).get(CUT) and limit < other_limit)


def _unless_beaten(favoured: Candidate | None, other: Candidate | None, ranking: Ranking) -> Candidate | None:
    if not (favoured and other) or favoured == other:
        return favoured or other
    (metric, mode), results = ranking, (other.result(), favoured.result())
    if _was_cut_sooner(*results):
        return favoured
    lead = other.saved.merit[1] - favoured.saved.merit[1]
    gaps = _gaps(*results, metric)
    if gaps:  # one may have played more episodes than the other
        lead = require_mode(mode) * statistics.fmean(gaps)
    if gaps and ranking == (f"{EVALUATION}episode_reward_mean", "max"):
        lead -= _unseen_loss(results[0], len(gaps))
    return other if lead > CLEARLY * noise_between(*results, metric) else favoured


def leader_of(trials: list[TrialRecord], iteration: int, ranking: Ranking) -> Candidate | None:
    """The round's best, unless an earlier one is better beyond doubt. Going back on noise would stall learning."""
    return _unless_beaten(best_checkpoint(trials, iteration), best_checkpoint(trials), ranking)


def winner_of(trials: list[TrialRecord], ranking: Ranking) -> Candidate | None:
    """The last round's leader, since the highest of many noisy scores is mostly luck. But constraints come first."""
    last = max((saved.iteration for trial in trials for saved in trial.checkpoints if saved.merit), default=0)
    leader, best = leader_of(trials, last, ranking), best_checkpoint(trials)
    if not (leader and best):
        return best
    if leader.saved.merit[0] >= best.saved.merit[0] or _was_cut_sooner(best.result(), leader.result()):
        return leader
    return best


class Steering:
    """It also keeps the clock, on which `course.spent` has already gone by."""

    def __init__(self, course: Course, ranking: Ranking) -> None:
        self.course, self._ranking = course, ranking
        self._began = time.monotonic() - course.spent
        self._span = max(0.0, course.budget - course.spent)  # of this sitting
        self._verdicts: dict[int, Verdict] = {}
        self._round, self._reviewed, self._round_began = -1, -1, math.nan
        self._overhead = 0.0  # what the next round is expected to take beside its training
        self._selection: Config = {}  # changes to the episodes that follow each round

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    @property
    def verdict_seconds(self) -> float:
        return budget.verdict_seconds(self._span, self.course.episode_seconds + self.course.baseline_seconds)

    @property
    def seconds_left(self) -> float:
        """For training."""
        kept = budget.CLOSING_SECONDS + self.verdict_seconds + budget.SPARE_SHARE * self._span
        return self.course.budget - kept - self.spent

    @property
    def is_used_up(self) -> bool:
        """Whether there is no time for another round."""
        return budget.is_used_up(self.seconds_left, self._overhead)

    @property
    def is_overdue(self) -> bool:
        """Whether a round that has not ended must be given up."""
        return self.course.budget - self.spent < (budget.CLOSING_SECONDS + self.verdict_seconds) / 2

    def review(self, trials: Iterable[TrialRecord], record: TrialRecord) -> None:
        """Take in what the round that has just ended cost. Episodes often lengthen as the policy improves."""
        if record.iteration == self._reviewed:
            return
        course, now = self.course, time.monotonic()
        results = [trial.latest for trial in trials if trial.iteration == record.iteration]
        evaluating = max(flat["timers/training_iteration_time_ms"] * flat["time_share/evaluation"] for flat in results)
        evaluating /= 1000
        if math.isnan(self._round_began):  # the first round may also have fitted a warm start's critic
            self._overhead = evaluating + budget.ROUND_SECONDS
        else:
            self._overhead = max(0.0, now - self._round_began - course.interval * record.config[SECONDS])
        self._reviewed, self._round_began = record.iteration, now
        lengths = [as_number(flat.get(f"{EVALUATION}episode_len_mean")) for flat in results]
        steps = max((length for length in lengths if length > 0), default=0.0)
        if steps and course.step_seconds:
            were_cut = any(count_in(flat, EVALUATION + CUT) for flat in results)
            self._follow_episodes(record.config, steps, were_cut, evaluating)

    def _follow_episodes(self, config: Config, steps: float, were_cut: bool, evaluating: float) -> None:
        """Their number only ever falls, so that no checkpoint is kept for its luck on a few early episodes."""
        course, count = self.course, config[EPISODES]
        # Starting an evaluation has a cost of its own, which fewer episodes would not lower.
        step_seconds = min(evaluating / count / steps, course.step_seconds)
        affordable = budget.selection_count(course.budget, budget.episode_seconds(steps, step_seconds))
        if affordable < count / 2:
            count = affordable
        self._selection = {EPISODES: count}
        selecting_steps = judging_steps = steps
        if course.longest_episode:
            longest = budget.longest_episode(budget.MOST_SELECTION_SHARE * course.budget, count, step_seconds, 0)
            self._selection[EPISODE_STEPS] = min(max(longest, config[EPISODE_STEPS]), course.longest_episode)
            if were_cut:  # they may go on for as long as they are let
                selecting_steps, judging_steps = self._selection[EPISODE_STEPS], course.longest_episode
        change = (count * selecting_steps - config[EPISODES] * steps) * step_seconds
        self._overhead = max(0.0, self._overhead + change)
        course.episode_seconds = budget.episode_seconds(judging_steps, course.step_seconds)

    def note_time(self, folder: Path) -> None:
        self.course.spent = self.spent
        self.course.save(folder)

    def __call__(self, store: StoredExperiment, record: TrialRecord) -> Verdict:
        if record.iteration != self._round:
            self._round, self._verdicts = record.iteration, self._decide(store, record)
            self.note_time(store.folder)
        return self._verdicts.get(record.number, Verdict(Action.EXPLOIT))

    def _decide(self, store: StoredExperiment, record: TrialRecord) -> dict[int, Verdict]:
        self.review(store.trials.values(), record)
        course, spent, left, iteration = self.course, self.spent, self.seconds_left, record.iteration
        total = max(spent + left, 1e-3)
        seconds = budget.iteration_seconds(left, total, self._overhead, course.interval)
        course.fades[str(iteration)] = budget.fade((spent + course.interval * seconds / 2) / total)
        timing = {SECONDS: round(seconds, 2), STEPS: 1} | self._selection

        everyone = list(store.trials.values())
        apart = [trial for trial in everyone if course.is_apart and trial.number == space.TANH_TRIAL]
        groups = [[trial for trial in everyone if trial not in apart], apart]
        leaders = [leader_of(group, iteration, self._ranking) for group in groups]
        if spent > SHARE_APART * total:
            course.is_apart, groups = False, [everyone]
            leaders = [_unless_beaten(leaders[0], leaders[1], self._ranking)]
        tried, course.tried, verdicts = course.tried, {}, dict[int, Verdict]()
        for group, leader in zip(groups, leaders, strict=True):
            if trials := [trial for trial in group if trial.status is not Status.ERROR]:
                verdicts |= self._follow(leader, trials, iteration, tried, timing)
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
        while winning is None or (own := space.varied(values, winning, self.course.mean_duration)) == values:
            winning, self.course.turn = self.course.turn % len(space.VARIATIONS), self.course.turn + 1
        return winning, own
