"""How long each round is, and when the last one has ended: by the clock, by a count of steps, or by both."""

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from covey.autotune import budget, step_budget
from covey.autotune.course import EPISODE_STEPS, EPISODES, SECONDS, STEPS, Course
from covey.common.nested import Config, Metrics, as_number, flatten
from covey.common.wording import duration
from covey.evaluation.playing import TimeLimit
from covey.experiment.episode_values import episode_count
from covey.search.constraints import EVALUATION
from covey.search.crashes import CUT, count_in
from covey.store.records import TrialRecord


class Round(NamedTuple):
    changes: Config  # that give each trial's next round its size
    midway: float  # the share of the budget that will have been used when it is half done


def selecting_steps(result: Metrics) -> int:
    """The env steps of the episodes that followed an iteration."""
    flat, self_play = flatten(result, skip="config"), result["config"].get("self_play")
    if self_play and result["training_iteration"] % self_play["rating_interval"] == 0:
        # Results do not say how long these games were, so training's stand for them.
        steps = self_play["games"] * (1 + len(self_play.get("opponents", ()))) * as_number(flat["episode_len_mean"])
    else:
        steps = episode_count(flat, EVALUATION) * as_number(flat.get(f"{EVALUATION}episode_len_mean"))
    return round(steps) if steps > 0 else 0


def steps_taken(trials: Iterable[TrialRecord]) -> tuple[int, int]:
    """By all of them together: in training, and in the episodes after each round."""
    training = selecting = 0
    for trial in trials:
        training += trial.latest.get("timesteps_total", 0)
        selecting += sum(map(selecting_steps, trial.history()))
    return training, selecting


def _episode_length(results: list[Metrics]) -> float:
    """The mean of the trial whose evaluation had the longest episodes, or 0 if there was none."""
    lengths = [as_number(flat.get(f"{EVALUATION}episode_len_mean")) for flat in results]
    return max((length for length in lengths if length > 0), default=0.0)


def _evaluating_seconds(flat: Metrics) -> float:
    return float(flat["timers/training_iteration_time_ms"] * flat["time_share/evaluation"] / 1000)


class _ByTime:
    """It keeps the clock, on which `course.spent` has already gone by."""

    def __init__(self, course: Course, seconds: float, began: float) -> None:
        self._course, self._seconds, self._began = course, seconds, began
        self._span = max(0.0, seconds - course.spent)  # of this sitting
        self._round_began = math.nan
        self._overhead = 0.0  # what the next round is expected to take beside its training
        self.selection: Config = {}  # changes to the episodes that follow each round

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    @property
    def verdict_seconds(self) -> float:
        return budget.verdict_seconds(self._span, self._course.episode_seconds + self._course.baseline_seconds)

    @property
    def seconds_left(self) -> float:
        """For training."""
        kept = budget.CLOSING_SECONDS + self.verdict_seconds + budget.SPARE_SHARE * self._span
        return self._seconds - kept - self.spent

    @property
    def progress(self) -> float:
        return self.spent / max(self.spent + self.seconds_left, 1e-3)

    @property
    def is_used_up(self) -> bool:
        return budget.is_used_up(self.seconds_left, self._overhead)

    @property
    def is_overdue(self) -> bool:
        return self._seconds - self.spent < (budget.CLOSING_SECONDS + self.verdict_seconds) / 2

    def review(self, results: list[Metrics], config: Config) -> None:
        """Episodes often lengthen as the policy improves."""
        course, now = self._course, time.monotonic()
        evaluating = max(map(_evaluating_seconds, results))
        if math.isnan(self._round_began) or not config[SECONDS]:  # then its training took an unknown time
            self._overhead = course.turns * evaluating + budget.ROUND_SECONDS
        else:
            self._overhead = max(0.0, now - self._round_began - course.turns * course.interval * config[SECONDS])
        self._round_began, steps = now, _episode_length(results)
        if steps and course.step_seconds:
            were_cut = any(count_in(flat, EVALUATION + CUT) for flat in results)
            self._follow_episodes(config, steps, were_cut, evaluating)

    def _follow_episodes(self, config: Config, steps: float, were_cut: bool, evaluating: float) -> None:
        """Their number only ever falls, so that no checkpoint is kept for its luck on a few early episodes."""
        course, count = self._course, config[EPISODES]
        # Starting an evaluation has a cost of its own, which fewer episodes would not lower.
        step_seconds = min(evaluating / count / steps, course.step_seconds)
        affordable = budget.selection_count(self._seconds, budget.episode_seconds(steps, step_seconds))
        if affordable < count / 2:
            count = affordable
        self.selection = {EPISODES: count}
        expected_steps = judging_steps = steps
        if course.longest_episode:
            longest = budget.longest_episode(budget.MOST_SELECTION_SHARE * self._seconds, count, step_seconds, 0)
            self.selection[EPISODE_STEPS] = min(max(longest, config[EPISODE_STEPS]), course.longest_episode)
            if were_cut:  # they may go on for as long as they are let
                expected_steps, judging_steps = self.selection[EPISODE_STEPS], course.longest_episode
        change = (count * expected_steps - config[EPISODES] * steps) * step_seconds
        self._overhead = max(0.0, self._overhead + change)
        course.episode_seconds = budget.episode_seconds(judging_steps, course.step_seconds)

    def next_round(self) -> Round:
        spent, left, iterations = self.spent, self.seconds_left, self._course.interval * self._course.turns
        total = max(spent + left, 1e-3)
        seconds = budget.iteration_seconds(left, total, self._overhead, iterations)
        changes = {SECONDS: round(seconds, 2), STEPS: 1} | self.selection
        return Round(changes, (spent + iterations * seconds / 2) / total)

    def verdict_limit(self) -> float:
        """The rest of the budget, but never so little that there is no verdict."""
        return max(self._seconds - self.spent - budget.CLOSING_SECONDS, self.verdict_seconds / 2)


class _BySteps:
    """Everything here follows from the stored results, and nothing from a clock."""

    def __init__(self, allowance: step_budget.StepAllowance, interval: int) -> None:
        self._allowance, self._interval = allowance, interval
        self.left = allowance.total - allowance.before_training

    def count(self, trials: Iterable[TrialRecord]) -> None:
        self.left = self._allowance.total - self._allowance.before_training - sum(steps_taken(trials))

    @property
    def progress(self) -> float:
        return 1 - self.left / self._allowance.total

    def review(self, results: list[Metrics]) -> None:
        self._allowance.follow(_episode_length(results) or self._allowance.episode_steps)

    def is_used_up(self, trials: int) -> bool:
        return not step_budget.next_round(self._allowance, self.left, trials, self._interval).iteration_steps

    def next_round(self, trials: int) -> Round:
        steps, episodes = step_budget.next_round(self._allowance, self.left, trials, self._interval)
        midway = self.progress + trials * self._interval * steps / 2 / self._allowance.total
        changes = {SECONDS: 0, STEPS: max(1, steps), EPISODES: episodes}
        if self._allowance.may_lengthen:
            changes[EPISODE_STEPS] = self._allowance.longest_episode
        return Round(changes, midway)


class Pacing:
    """With both budgets, rounds are counted in steps, and shortened to fit the time."""

    def __init__(self, course: Course, trials: Iterable[TrialRecord] = ()) -> None:
        self._course, self._began = course, time.monotonic() - course.spent
        self._time = None if course.budget is None else _ByTime(course, course.budget, self._began)
        self._steps = None if course.steps is None else _BySteps(course.steps, course.interval)
        self._reviewed, self._steps_a_second = -1, math.inf
        if self._steps:
            self._steps.count(trials)

    @property
    def spent(self) -> float:
        """In seconds."""
        return time.monotonic() - self._began

    @property
    def seconds_left(self) -> float:
        return self._time.seconds_left if self._time else math.inf

    @property
    def steps_left(self) -> int | None:
        return max(0, self._steps.left) if self._steps else None

    @property
    def progress(self) -> float:
        """The share of the budget that is used."""
        return max(part.progress for part in (self._time, self._steps) if part)

    @property
    def left_text(self) -> str:
        parts = [duration(max(0, self._time.seconds_left))] if self._time else []
        if self._steps:
            parts.append(f"{self.steps_left:,} steps")
        return " or ".join(parts)

    def is_used_up(self, trials: int) -> bool:
        """Whether there is no room for another round of so many trials."""
        return bool(self._time and self._time.is_used_up) or bool(self._steps and self._steps.is_used_up(trials))

    @property
    def is_overdue(self) -> bool:
        """Whether a round that has not ended must be given up."""
        return bool(self._time and self._time.is_overdue)

    def review(self, trials: list[TrialRecord], record: TrialRecord) -> None:
        """Take in what the round cost that `record` has just ended."""
        if record.iteration == self._reviewed:
            return
        self._reviewed = record.iteration
        results = [trial.latest for trial in trials if trial.iteration == record.iteration]
        if self._time:
            self._time.review(results, record.config)
        if self._steps:
            self._steps.count(trials)
            self._steps.review(results)
            self._steps_a_second = min(map(_steps_a_second, results))

    def next_round(self, trials: int) -> Round:
        if not self._steps:
            assert self._time
            return self._time.next_round()
        by_steps = self._steps.next_round(trials)
        if not self._time:
            return by_steps
        by_time = self._time.next_round()
        changes = by_time.changes | by_steps.changes
        changes[STEPS] = max(1, min(changes[STEPS], int(by_time.changes[SECONDS] * self._steps_a_second)))
        changes[EPISODES] = min(changes[EPISODES], by_time.changes.get(EPISODES, budget.MOST_EPISODES))
        if EPISODE_STEPS in by_time.changes:
            reckoned = self._course.steps.longest_episode if self._course.steps else math.inf
            changes[EPISODE_STEPS] = min(by_time.changes[EPISODE_STEPS], reckoned)
        return Round(changes, max(by_steps.midway, by_time.midway))

    def verdict_limit(self, is_hurried: bool) -> TimeLimit:
        seconds = self._time.verdict_limit() if self._time else math.inf
        if is_hurried:
            seconds = min(seconds, budget.HURRIED_SECONDS)
        one_more = 1.5 * max(self._course.episode_seconds, self._course.baseline_seconds)
        return TimeLimit(seconds, seconds + max(one_more, budget.CLOSING_SECONDS))


def _steps_a_second(flat: Metrics) -> float:
    seconds = flat["timers/training_iteration_time_ms"] / 1000 - _evaluating_seconds(flat)
    return float(flat["num_env_steps_sampled_this_iter"] / max(seconds, 1e-6))
