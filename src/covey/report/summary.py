"""What is said when a run ends, as (heading, text) lines."""

import collections
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from covey.common.nested import Metrics, as_number
from covey.common.wording import counted, listed
from covey.experiment.result_keys import not_reported
from covey.experiment.run import ERROR_FILE, ExperimentRun
from covey.report.text import value_text
from covey.search.ranking import ranked
from covey.store.records import Status, TrialRecord

Lines = list[tuple[str, str]]
_WORDS = {
    Status.TERMINATED: "finished",
    Status.RUNNING: "running",
    Status.ERROR: "failed",
    Status.INTERRUPTED: "interrupted",
    Status.PENDING: "waiting",
}


def quoted(path: Path) -> str:
    return subprocess.list2cmdline([os.fspath(path)]) if sys.platform == "win32" else shlex.quote(os.fspath(path))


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
        return [("Best", "not picked: give metric and mode to rank the trials")] * (len(trials) > 1)
    metric, mode = ranking
    order = ranked(rankable(trials), lambda trial: as_number(trial.latest.get(metric)), mode)
    if not order:
        return [("Best", f"none: {why_unranked(trials, metric)}")] * any(trial.iteration for trial in trials)
    best = order[0]
    lines = [("Best", f"{best.name}, whose last {metric} is {value_text(best.latest[metric])}")]
    if best.parameters:
        lines.append(("", ", ".join(f"{name}={value_text(value)}" for name, value in best.parameters.items())))
    if len(order) > 1:
        lines.append(
            ("", f"the next best has {value_text(order[1].latest[metric])}; one run each, so luck plays a part")
        )
    checkpoint = best.checkpoints[-1].path if best.checkpoints else None
    lines += [("Saved", str(checkpoint))] * bool(checkpoint)
    return lines + list(closing_lines(best.latest, checkpoint).items())


def rankable(trials: Sequence[TrialRecord]) -> Sequence[TrialRecord]:
    """A trial that failed is no winner, unless all did."""
    return [trial for trial in trials if trial.status is not Status.ERROR] or trials


def why_unranked(trials: Sequence[TrialRecord], metric: str) -> str:
    if not any(trial.iteration for trial in trials):
        return "no trial has reported a result."
    if any(metric in trial.latest for trial in trials):
        hint = " That is so until an episode ends: train for longer, or set a horizon." * ("episode" in metric)
        return f"{metric} is NaN, or not a number, in every trial.{hint}"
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
    return lines + [("", f"and {counted(len(groups) - most, 'other error')}")] * (len(groups) > most)


def resume_lines(run: ExperimentRun) -> Lines:
    """The command needs no script, so it is offered where all of the code can be named on the command line."""
    in_script = "run the script again with resume='AUTO', or use "
    in_script += f"Tuner.restore({str(run.store.folder)!r}, {run.spec.kind.name}).fit()"
    flags = run.spec.kind.resume_flags(run.spec.space)
    if flags is None or run.spec.stop.stoppers:
        return [("Resume", in_script)]
    return [("Resume", f"covey resume {quoted(run.store.folder)}{flags}")]
