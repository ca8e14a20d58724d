"""What is said when a run ends, as (heading, text) lines."""

import collections
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from covey.common.wording import counted, listed
from covey.experiment.reopening import BUDGET_REASON
from covey.experiment.result_keys import not_reported
from covey.experiment.run import ERROR_FILE, ExperimentRun
from covey.experiment.standings import Standing, checkpoint_to_show, last_value, standings
from covey.report.constraints import constraint_sentences
from covey.report.episodes import crash_hint, episode_remarks
from covey.report.text import parameters_text, value_text
from covey.search.constraints import Constraint
from covey.store.experiment import StoredExperiment
from covey.store.records import Status, TrialRecord
from covey.store.remote import shown

Lines = list[tuple[str, str]]
_WORDS = {
    Status.TERMINATED: "finished",
    Status.RUNNING: "running",
    Status.PAUSED: "paused",
    Status.ERROR: "failed",
    Status.INTERRUPTED: "interrupted",
    Status.PENDING: "waiting",
}


def quoted(path: Path | str) -> str:
    """For a command line. A remote experiment goes by its address."""
    text = path if isinstance(path, str) else shown(path)
    if sys.platform == "win32":  # no path there holds a double quote, and both of its shells take them
        return text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"'
    return shlex.quote(text)


def import_flags(imports: Sequence[str] | None) -> str | None:
    names = (
        Path(name).stem if name.endswith(".py") and Path(name).parent == Path.cwd() else name for name in imports or ()
    )
    return None if imports is None else "".join(f" --import {quoted(name)}" for name in names)


def tally(trials: Sequence[TrialRecord], total: int | None) -> str:
    counts = collections.Counter(trial.status for trial in trials)
    counts[Status.PENDING] += max(0, (total or 0) - len(trials))
    return ", ".join(f"{counts[status]:,} {word}" for status, word in _WORDS.items() if counts[status]) or "no trials"


def best_lines(
    trials: Sequence[TrialRecord],
    ranking: tuple[str, str] | None,
    constraints: Sequence[Constraint],
    closing_lines: Callable[[TrialRecord, Path | None], Mapping[str, str]],
) -> Lines:
    if not ranking:
        return [("Best", "not picked: give metric and mode to rank the trials")] if len(trials) > 1 else []
    metric, mode = ranking
    order = standings(trials, last_value(metric), mode, constraints=constraints, metric=metric)
    if not order:
        return [("Best", f"none: {why_unranked(trials, metric)}")] if any(trial.iteration for trial in trials) else []
    if order[0].unmet:
        return [("Best", f"none: {why_none_meets(order[0])}")]
    missing, order = sum(bool(one.unmet) for one in order), [one for one in order if not one.unmet]
    best, seeds = order[0].trials[0], len(order[0].trials)
    score = value_text(best.judged[metric])
    lines = [("Best", f"{best.name}, whose last {metric} is {score}")]
    if best.stands_by_best:
        lines = [("Best", f"{best.name}, whose best checkpoint within the constraints has an {metric} of {score}")]
    if order[0].parameters:
        lines.append(("", parameters_text(order[0].written_parameters)))
    if seeds > 1:
        lines.append(("", f"that config has the best mean over its {seeds} seeds: {value_text(order[0].score)}"))
    if len(order) > 1 and order[1].is_crash_prone == order[0].is_crash_prone:
        runs = f"{seeds} seeds" if seeds > 1 else "one run"
        lines.append(("", f"the next best has {value_text(order[1].score)}; {runs} each, so luck plays a part"))
    if constraints:
        sentences = constraint_sentences(order[0].trials, constraints)
        if order[0].missing:
            sentences += f" On {order[0].missing} of its {seeds} seeds, no checkpoint met the constraints."
        if missing:
            sentences += f" By their means, {counted(missing, 'config')} did not."
        lines.append(("", sentences))
    remarks = [stopped_early(best, trials), *episode_remarks(order, metric, mode, constraints)]
    lines += [("Note", remark) for remark in remarks if remark]
    if chosen := checkpoint_to_show(best, metric, mode, constraints):
        lines.append(("Saved", str(chosen.saved.path)))
        if chosen.score is None:
            lines.append(("", "these weights were not scored: the score above is an earlier iteration's"))
        elif chosen.saved.iteration != best.iteration:
            lines.append(("", f"from iteration {chosen.saved.iteration:,}, where it scored {value_text(chosen.score)}"))
    return lines + list(closing_lines(best, chosen.saved.path if chosen else None).items())


def unmet_lines(
    trials: Sequence[TrialRecord], ranking: tuple[str, str] | None, constraints: Sequence[Constraint]
) -> Lines:
    """What even a silent run says, if nothing meets its constraints."""
    if not ranking:
        return []
    order = standings(trials, last_value(ranking[0]), ranking[1], constraints=constraints, metric=ranking[0])
    return [("Best", f"none: {why_none_meets(order[0])}")] if order and order[0].unmet else []


def why_none_meets(nearest: Standing) -> str:
    trial, unmet = nearest.trials[0], [constraint for constraint, _ in nearest.unmet]
    if trial.stands_by_best and trial.best_evaluated:
        return (
            f"no checkpoint meets {listed(unmet)}. The nearest is {trial.best_evaluated.path}. "
            f"{constraint_sentences([trial], unmet)} Train for longer, or loosen the limit."
        )
    sentences = constraint_sentences(nearest.trials, unmet)
    return f"by their means, no trial meets the constraints. The nearest is {nearest.trials[0].name}. {sentences}"


def stopped_early(best: TrialRecord, trials: Sequence[TrialRecord]) -> str:
    """A remark, if its score is from an earlier point than those that it is ranked against."""
    longest = max((trial.iteration for trial in trials if not trial.was_stopped_by_scheduler), default=0)
    is_cut = best.was_stopped_by_scheduler or best.stop_reason.startswith(BUDGET_REASON)
    if not (is_cut and best.iteration < longest):
        return ""
    return (
        f"{best.name} leads, but was stopped at iteration {best.iteration:,} ({best.stop_reason}), while others ran to "
        f"{longest:,}. Its score may not hold for that long."
    )


def confirm_lines(run: ExperimentRun) -> Lines:
    trials, flags = list(run.store.trials.values()), import_flags(run.store.settings["imports"])
    if not run.spec.ranking or all(trial.failure for trial in trials):
        return []
    order = standings(trials, last_value(run.spec.ranking[0]), run.spec.ranking[1], constraints=run.spec.conditions)
    if not order or order[0].unmet:
        return []
    how = (
        "results.confirm()"
        if flags is None or run.spec.stop.stoppers
        else f"covey confirm {quoted(run.store.folder)}{flags}"
    )
    return [("Try", f"{how}  # trains the leaders on new seeds")]


def why_unranked(trials: Sequence[TrialRecord], metric: str) -> str:
    if not any(trial.iteration for trial in trials):
        return "no trial has reported a result."
    if any(metric in trial.latest for trial in trials):
        hint = " That is so until an episode ends: train for longer, or set a horizon." if "episode" in metric else ""
        return f"{metric} is NaN, or not a number, in every trial.{crash_hint(trials, metric) or hint}"
    if metric.startswith("estimate/"):
        return "no trial has an estimate of its return from the log. Set estimate_interval, or evaluate in an env."
    group = "evaluation/"
    if metric.startswith(group) and not any(key.startswith(group) for trial in trials for key in trial.latest):
        return f"no trial has been evaluated yet, so none has {metric!r}."
    return not_reported(metric, next(trial.latest for trial in trials if trial.iteration))


def error_lines(trials: Sequence[TrialRecord], most: int) -> Lines:
    """Trials that failed alike are told of once."""
    groups: dict[str, list[TrialRecord]] = collections.defaultdict(list)
    for trial in trials:
        if trial.failure:
            groups[str(trial.failure)].append(trial)
    lines: Lines = []
    for text, failed in list(groups.items())[:most]:
        lines.append(("Failed", f"{listed((t.name for t in failed), most=3)} (see {failed[0].folder / ERROR_FILE})"))
        lines += [("", line) for line in text.splitlines()[-40:]]
    return lines + ([("", f"and {counted(len(groups) - most, 'other error')}")] if len(groups) > most else [])


def resume_lines(stored: StoredExperiment) -> Lines:
    """The command needs no script, so it is offered where all of the code can be named on the command line."""
    settings = stored.settings
    flags = import_flags(settings.get("imports", [] if stored.algorithm else None))
    if flags is None or settings["stoppers"]:
        if settings.get("algorithm_class"):
            return [("Resume", "run the script again with resume=True")]
        restore = f"Tuner.restore({shown(stored.folder)!r}, {settings['trainable']}).fit()"
        return [("Resume", f"run the script again with resume='AUTO', or use {restore}")]
    aside = "" if "imports" in settings else "  # with --import for any code of yours"
    return [("Resume", f"covey resume {quoted(stored.folder)}{flags}{aside}")]
