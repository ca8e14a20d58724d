"""What is said when a run ends, as (heading, text) lines."""

import collections
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from covey.common.nested import Metrics
from covey.common.wording import counted, listed
from covey.experiment.result_keys import not_reported
from covey.experiment.run import ERROR_FILE, ExperimentRun
from covey.experiment.standings import last_value, standings
from covey.report.text import parameters_text, value_text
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


def quoted(path: Path) -> str:
    """For a command line. A remote experiment goes by its address."""
    return subprocess.list2cmdline([shown(path)]) if sys.platform == "win32" else shlex.quote(shown(path))


def tally(trials: Sequence[TrialRecord], total: int | None) -> str:
    counts = collections.Counter(trial.status for trial in trials)
    counts[Status.PENDING] += max(0, (total or 0) - len(trials))
    return ", ".join(f"{counts[status]:,} {word}" for status, word in _WORDS.items() if counts[status]) or "no trials"


def best_lines(
    trials: Sequence[TrialRecord],
    ranking: tuple[str, str] | None,
    closing_lines: Callable[[Metrics, Path | None], Mapping[str, str]],
) -> Lines:
    if not ranking:
        return [("Best", "not picked: give metric and mode to rank the trials")] if len(trials) > 1 else []
    metric, mode = ranking
    if not (order := standings(trials, last_value(metric), mode)):
        return [("Best", f"none: {why_unranked(trials, metric)}")] if any(trial.iteration for trial in trials) else []
    best, seeds = order[0].trials[0], len(order[0].trials)
    lines = [("Best", f"{best.name}, whose last {metric} is {value_text(best.latest[metric])}")]
    if order[0].parameters:
        lines.append(("", parameters_text(order[0].written_parameters)))
    if seeds > 1:
        lines.append(("", f"that config has the best mean over its {seeds} seeds: {value_text(order[0].score)}"))
    if len(order) > 1:
        runs = f"{seeds} seeds" if seeds > 1 else "one run"
        lines.append(("", f"the next best has {value_text(order[1].score)}; {runs} each, so luck plays a part"))
    checkpoint = best.checkpoints[-1].path if best.checkpoints else None
    lines += [("Saved", str(checkpoint))] if checkpoint else []
    return lines + list(closing_lines(best.latest, checkpoint).items())


def confirm_lines(run: ExperimentRun) -> Lines:
    flags = run.spec.kind.resume_flags(run.spec.space)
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
        return f"{metric} is NaN, or not a number, in every trial.{hint}"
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


def resume_lines(run: ExperimentRun) -> Lines:
    """The command needs no script, so it is offered where all of the code can be named on the command line."""
    in_script = "run the script again with resume='AUTO', or use "
    in_script += f"Tuner.restore({shown(run.store.folder)!r}, {run.spec.kind.name}).fit()"
    flags = run.spec.kind.resume_flags(run.spec.space)
    if flags is None or run.spec.stop.stoppers:
        return [("Resume", in_script)]
    return [("Resume", f"covey resume {quoted(run.store.folder)}{flags}")]
