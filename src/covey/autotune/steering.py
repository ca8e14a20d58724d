"""Between two rounds: which trials go on, from which checkpoint, and with which values."""

import functools
from collections.abc import Sequence
from pathlib import Path

from covey.autotune import budget
from covey.autotune.course import SECONDS, STEPS, Course
from covey.autotune.leaders import Candidate, Ranking, is_catching_up, leader_of, origin_of, unless_beaten
from covey.autotune.pacing import Pacing, Round
from covey.autotune.variations import FADING, NOVELTY, STEERED, VARIATIONS, novelty_weight, varied
from covey.common.nested import Config, Metrics, as_number
from covey.search.schedulers.base import Action, Verdict
from covey.store.experiment import StoredExperiment
from covey.store.records import Status, TrialRecord

# Of the budget. After a single round, the quicker starter would always win. An open race goes on for longer.
SHARE_APART, MOST_SHARE_APART = 0.22, 0.5
LOST = "its recipe lost the race"


def in_the_running(store: StoredExperiment) -> list[TrialRecord]:
    return [
        trial
        for trial in store.trials.values()
        if trial.status is not Status.ERROR and not trial.was_stopped_by_scheduler
    ]


def _has_found_reward(result: Metrics) -> bool:
    return as_number(result.get("episode_reward_max")) > as_number(result.get("episode_reward_min"))


class Steering:
    """`points` have what each trial began with, where that differs between them."""

    def __init__(self, course: Course, ranking: Ranking, points: Sequence[Config], pacing: Pacing) -> None:
        self.course, self.pacing, self._ranking, self._points = course, pacing, ranking, points
        self._verdicts: dict[int, Verdict] = {}
        self._round = -1

    def note_time(self, folder: Path) -> None:
        self.course.spent = self.pacing.spent
        self.course.save(folder)

    def __call__(self, store: StoredExperiment, record: TrialRecord) -> Verdict:
        if record.iteration != self._round:
            self._round, self._verdicts = record.iteration, self._decide(store, record)
            self.note_time(store.folder)
        return self._verdicts.get(record.number, Verdict(Action.EXPLOIT))

    def _decide(self, store: StoredExperiment, record: TrialRecord) -> dict[int, Verdict]:
        course, iteration, everyone = self.course, record.iteration, list(store.trials.values())
        self.pacing.review(everyone, record)
        running, groups = in_the_running(store), self._groups(everyone)
        leaders = [leader_of(group, iteration, self._ranking) for group in groups]
        verdicts: dict[int, Verdict] = {}
        if course.is_apart and self._is_race_over(leaders):
            winner = self._ahead(leaders)
            course.is_apart, course.turns, groups, leaders = False, 1, [everyone], [winner]
            running.sort(key=lambda trial: not (winner and trial is winner.trial))
            kept = course.kept_trials or len(running)
            verdicts = {trial.number: Verdict(Action.STOP, LOST) for trial in running[kept:]}
            running = running[:kept]

        coming = self.pacing.next_round(len(running))
        course.fades[str(iteration)] = budget.fade(coming.midway)
        tried, course.tried = course.tried, {}
        for group, leader in zip(groups, leaders, strict=True):
            if trials := [trial for trial in group if trial in running]:
                verdicts |= self._follow(store, leader, trials, iteration, tried, coming)
        return verdicts

    def _groups(self, trials: list[TrialRecord]) -> list[list[TrialRecord]]:
        """In a race, each rival recipe has one trial, and the favourite has all others."""
        if not self.course.is_apart:
            return [trials]
        rivals = [trial for trial in trials if 0 < trial.number < max(2, len(self.course.recipes))]
        return [[trial for trial in trials if trial not in rivals], *([trial] for trial in rivals)]

    def _ahead(self, leaders: list[Candidate | None]) -> Candidate | None:
        return functools.reduce(lambda ahead, other: unless_beaten(ahead, other, self._ranking), leaders)

    def _is_race_over(self, leaders: list[Candidate | None]) -> bool:
        ahead, progress = self._ahead(leaders), self.pacing.progress
        if not (ahead and SHARE_APART < progress <= MOST_SHARE_APART):
            return progress > SHARE_APART
        others = [leader for leader in leaders if leader and leader is not ahead]
        if others and all(other.score == ahead.score for other in others):
            return False
        return not any(is_catching_up(other, ahead, self.course.interval, self._ranking) for other in others)

    def _follow(
        self,
        store: StoredExperiment,
        leader: Candidate | None,
        trials: list[TrialRecord],
        iteration: int,
        tried: dict[str, int],
        coming: Round,
    ) -> dict[int, Verdict]:
        """One of them goes on with the leader's values, and each of the others with a variation."""
        course, keeper = self.course, leader.trial if leader and leader.trial in trials else trials[0]
        result = leader.result() if leader else keeper.last_result | {"config": keeper.config}
        config, since = result["config"], leader.saved.iteration if leader else iteration
        faded, fade = course.fades.get(str(since - course.interval), 1), course.fades[str(iteration)]
        fading = [key for key in FADING if key in config and key not in course.unfaded]
        values = {key: config[key] for key in STEERED if key in config} | {key: config[key] / faded for key in fading}
        shared = coming.changes | (self._recipe_of(store, leader) if leader else {})
        if config.get(NOVELTY) is not None and NOVELTY not in course.unfaded:
            shared[NOVELTY] = novelty_weight(float(config[NOVELTY]), coming.midway, _has_found_reward(result))
        winning, verdicts = tried.get(str(keeper.number)) if since == iteration else None, dict[int, Verdict]()
        for trial in trials:
            own = values
            if trial is not keeper:
                course.tried[str(trial.number)], own = self._varied(values, winning)
                winning = None
            own = own | {key: float(f"{own[key] * fade:.3g}") for key in fading}
            if leader and (leader.trial, since) != (trial, iteration):
                verdicts[trial.number] = Verdict(Action.EXPLOIT, "", leader.trial.number, own | shared, since)
            else:
                verdicts[trial.number] = Verdict(Action.EXPLOIT, changes=own | shared)
        return verdicts

    def _recipe_of(self, store: StoredExperiment, leader: Candidate) -> Config:
        """The settings that go with its weights, such as its network."""
        point = self._points[origin_of(store, leader)]
        return {key: value for key, value in point.items() if key not in (*STEERED, SECONDS, STEPS)}

    def _varied(self, values: Config, winning: int | None) -> tuple[int, Config]:
        """A variation that has just won is tried again. One that is at its limit is passed over."""
        course, own = self.course, values
        if winning is not None:
            own = varied(values, winning, course.mean_duration, course.held)
        for _ in VARIATIONS:
            if own == values:
                winning, course.turn = course.turn % len(VARIATIONS), course.turn + 1
                own = varied(values, winning, course.mean_duration, course.held)
        return winning or 0, own
