"""What a confirmation's stored trials say about the leaders of a search."""

import itertools
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.common.nested import Config, as_number
from covey.common.wording import counted, listed
from covey.experiment.standings import checkpoint_to_show, unmet_by
from covey.report.constraints import Finding, finding_for
from covey.report.evaluation import Evaluation, save_evaluation, stored_evaluation
from covey.report.symptoms import NEXT_STEP, SYMPTOM
from covey.report.text import interval_text, key_label, parameters_text, value_text
from covey.search.constraints import constraints_of
from covey.search.crashes import Crashes, crash_prone, crashes_in
from covey.search.ranking import require_mode
from covey.search.statistics import LEAST_FOR_BOOTSTRAP, Estimate, estimate, lead_estimate, mean_estimate, unseen_share
from covey.store import values
from covey.store.experiment import StoredExperiment, earlier_runs
from covey.store.records import Status

FOLDER, POLICY = "confirmation", "best_policy"
OUTDATED = "The trials have trained on since they were confirmed, so that verdict no longer holds."


@dataclass(frozen=True)
class Leader:
    """One of the search's best configs, trained again. `score` is its estimate over the new seeds."""

    trial_id: str  # in the search
    group: int  # its place there, from 0
    parameters: dict[str, Any]
    tuning_score: float
    scores: dict[int, float]  # by seed
    score: Estimate
    failures: int  # seeds on which it raised or had no finite score
    config: Config | None  # of its best seed
    checkpoint: Path | None
    unmet: tuple[str, ...] = ()  # the constraints that its mean on the new seeds misses
    findings: tuple[Finding, ...] = ()  # for each constraint, whether the new seeds show it to be met
    crashes: Crashes = Crashes(0, 0)  # among the episodes behind its scores  # noqa: RUF009

    @property
    def name(self) -> str:
        return f"trial {self.trial_id}"


class Confirmation:
    """`leaders` are in their order on the new seeds. `str()` gives the verdict and the figures."""

    def __init__(self, stored: StoredExperiment) -> None:
        self.path, self.is_finished = str(stored.folder), stored.is_finished
        self.metric, self.mode = stored.settings["ranking"]
        self._settings, self.metric_label = stored.settings, key_label(self.metric, stored.settings)
        self._sign, self.time = require_mode(self.mode), max(stored.trained_at, stored.header["created"])
        self._constraints = constraints_of(stored.settings.get("constraints"), self.metric)
        self.evaluation = _current_evaluation(stored.folder, stored)[0]  # of the best checkpoint, beside a baseline
        found = [self._leader(stored, group, about) for group, about in enumerate(stored.settings["leaders"])]
        self._first_in_tuning = found[0]
        is_prone = crash_prone([one.crashes for one in found])

        def place(one: Leader) -> tuple[int, bool, bool, float]:
            score = self._sign * one.score.value if one.scores else -math.inf
            return one.failures, bool(one.unmet), is_prone[one.group], -score

        self.leaders = sorted(found, key=place)
        self.best = self.leaders[0]
        # The best was picked by these same scores, so the level is shared among all pairs that might have come first.
        level = 1 - 0.05 / max(1, len(list(itertools.combinations(found, 2))))
        self.differences = {other.trial_id: self._lead_over(other, level) for other in self.leaders[1:]}

    def _leader(self, stored: StoredExperiment, group: int, about: Mapping[str, Any]) -> Leader:
        own = [trial for trial in stored.trials.values() if trial.group == group]
        whole = [t for t in own if t.status is Status.TERMINATED and t.stop_reason not in stored.halt_reasons]
        scored = {t: score for t in whole if math.isfinite(score := as_number(t.judged.get(self.metric)))}
        # The seed that stands for the leader is its best among those that meet the constraints.
        best = max(scored, key=lambda t: (not unmet_by([t], self._constraints), self._sign * scored[t]), default=None)
        chosen = checkpoint_to_show(best, self.metric) if best else None  # no mode: it is the last score that counts
        return Leader(
            trial_id=about["trial_id"],
            group=group,
            parameters=stored.spellings.applied_to(values.decode(about["parameters"])),
            tuning_score=about["score"],
            scores={trial.parameters["seed"]: score for trial, score in scored.items()},
            score=estimate(list(scored.values())),
            failures=len(whole) - len(scored) + sum(trial.status is Status.ERROR for trial in own),
            config=best.config if best else None,
            checkpoint=chosen.saved.path if chosen else None,
            unmet=tuple(str(one) for one, _ in unmet_by(list(scored), self._constraints)) if scored else (),
            findings=tuple(finding_for(list(scored), one) for one in self._constraints if scored),
            crashes=crashes_in((trial.judged for trial in whole), self.metric),
        )

    def _lead_over(self, other: Leader, level: float) -> Estimate:
        shared = [seed for seed in self.best.scores if seed in other.scores]
        ours, theirs = ([leader.scores[seed] for seed in shared] for leader in (self.best, other))
        if self._sign < 0:
            return lead_estimate(theirs, ours, level)
        return lead_estimate(ours, theirs, level)

    @property
    def ties(self) -> list[Leader]:
        """The other leaders that cannot be told apart from the best."""
        rivals = [other for other in self.leaders[1:] if other.scores and bool(other.unmet) <= bool(self.best.unmet)]
        return [other for other in rivals if not self.differences[other.trial_id].low > 0]

    @property
    def verdict(self) -> str:
        best, others = self.best, self.leaders[1:]
        if not best.scores:
            return "No leader has a score on a new seed, so nothing is confirmed."
        text = f"On {counted(best.score.count, 'new seed')}, {best.name} scores {interval_text(best.score)}"
        text += f", against {value_text(best.tuning_score)} in tuning."
        if best is not self._first_in_tuning:
            text += f" In tuning, {self._first_in_tuning.name} had led."
        if ties := self.ties:
            text += f" It cannot be told apart from {listed(other.name for other in ties)}"
            is_identical = all(other.scores == best.scores for other in ties)
            text += ": they score the same on every seed." if is_identical else ": its lead may be luck."
        beaten = [other for other in others if self.differences[other.trial_id].low > 0]
        if beaten:
            text += f" It is better than {listed(other.name for other in beaten)}."
        for one in self.leaders:
            crashed, episodes = one.crashes
            if crashed:
                text += f" Under {one.name}, the env crashed in {crashed:,} of the last {episodes:,} episodes."
            for finding in one.findings:
                if one is best or str(finding.constraint) in one.unmet:
                    key = finding.constraint.name
                    text += f" {finding.sentence(one.name).replace(key, key_label(key, self._settings))}"
        if best.score.count < LEAST_FOR_BOOTSTRAP:
            share = unseen_share(best.score.count)
            text += f" So few seeds cannot rule out that up to {share:.0%} of runs do worse than any of these."
        return text + (" The confirmation is not finished." if not self.is_finished else "")

    def lines(self) -> list[tuple[str, str]]:
        lines = [("Verdict", self.verdict)]
        for place, leader in enumerate(self.leaders, 1):
            text = f"{leader.name}: {interval_text(leader.score)}; {value_text(leader.tuning_score)} in tuning"
            lines.append(
                (f"{place}.", text + (f"; failed on {counted(leader.failures, 'seed')}" if leader.failures else ""))
            )
            lines += [("", parameters_text(leader.parameters))] if leader.parameters else []
            if (lead := self.differences.get(leader.trial_id)) and lead.count:
                lines.append(("", f"behind the first by {interval_text(lead)}, seed for seed"))
        method = f"the last {self.metric_label} of each run; {self.best.score.method} at 95%"
        lines += [("Method", method)] + ([("Saved", str(self.best.checkpoint))] if self.best.checkpoint else [])
        if self.evaluation:
            lines += [("Baseline", self.evaluation.verdict), *self.evaluation.figure_lines()]
        return lines

    def __str__(self) -> str:
        return "\n".join(["Confirmation", *(f"  {heading:<9}{text}" for heading, text in self.lines())])

    __repr__ = __str__


class CheckpointConfirmation(Confirmation):
    """Of `covey.auto`. Its one leader is a checkpoint, and `scores` are by the seeds of new episodes."""

    def __init__(self, folder: Path) -> None:
        evaluation, facts = stored_evaluation(folder)
        assert evaluation is not None
        about, name = facts["winner"], evaluation.metric
        self.path, self.is_finished, self.metric, self.mode = str(folder), True, about["metric"], evaluation.mode
        self.evaluation, self.time, self.outlook = evaluation, facts["time"], about["outlook"]
        scores = {row["seed"]: row[name] for row in evaluation.episodes if name in row}
        score, config, policy = (
            mean_estimate(list(scores.values())),
            values.decode(about["config"]),
            folder.parent / POLICY,
        )
        self.best = Leader(about["trial_id"], 0, {}, as_number(about["score"]), scores, score, 0, config, policy)
        self.leaders, self.differences = [self.best], {}

    @property
    def verdict(self) -> str:
        assert self.evaluation is not None
        return self.evaluation.verdict

    def lines(self) -> list[tuple[str, str]]:
        assert self.evaluation is not None
        caveat = "The intervals are of this one policy. Training again, on another seed, may end elsewhere."
        left_out = "Return", "Length", SYMPTOM, NEXT_STEP  # the summary has the symptoms of the whole run
        lines = [line for line in self.evaluation.lines() if line[0] not in left_out]
        lines = lines if lines[0][0] == "Verdict" else [("Verdict", self.verdict), *lines]
        return [*lines, ("Outlook", self.outlook), ("", caveat), ("Saved", str(self.best.checkpoint))]


def _current_evaluation(folder: Path, stored: StoredExperiment) -> tuple[Evaluation | None, dict[str, Any]]:
    evaluation, facts = stored_evaluation(folder)
    return (evaluation, facts) if evaluation and facts["time"] >= stored.trained_at else (None, {})


def stored_confirmations(experiment: Path) -> list[StoredExperiment]:
    """Newest first."""
    found = map(StoredExperiment, earlier_runs(experiment, FOLDER, is_dated=False))
    return [stored for stored in found if stored.settings.get("leaders")]


def latest_confirmation(stored: StoredExperiment) -> Confirmation | None:
    """None if the trials have trained on since."""
    if stored.settings.get("leaders"):
        return Confirmation(stored)
    found = list(map(Confirmation, stored_confirmations(stored.folder)[:1]))
    if "winner" in stored_evaluation(stored.folder / FOLDER)[1]:
        found.append(CheckpointConfirmation(stored.folder / FOLDER))
    return max((one for one in found if one.time >= stored.trained_at), key=lambda one: one.time, default=None)


def latest_evaluation(stored: StoredExperiment, confirmation: Confirmation | None) -> Evaluation | None:
    """Of today's winner, by `covey eval` or else by its confirmation."""
    evaluation, facts = _current_evaluation(stored.folder, stored)
    if confirmation and (not evaluation or facts["time"] < confirmation.time):
        return confirmation.evaluation
    return evaluation


def keep_for_report(evaluation: Evaluation, stored: StoredExperiment) -> None:
    """Save it where the report finds it, unless it has no baseline and would displace a comparison with one."""
    shown = None if evaluation.baseline else latest_evaluation(stored, latest_confirmation(stored))
    if not (shown and shown.baseline) and os.access(stored.folder, os.W_OK):
        save_evaluation(evaluation, stored.folder)
