"""What the summary says about episodes that crashed, were cut, or lack a value."""

from collections.abc import Iterator, Sequence

from covey.common.nested import Metrics
from covey.common.wording import counted, listed
from covey.experiment.standings import Standing
from covey.report.text import value_text
from covey.search import crashes
from covey.search.constraints import Constraint, stage_of
from covey.search.crashes import count_in
from covey.search.ranking import require_mode
from covey.store.records import TrialRecord


def crash_lines(trials: Sequence[TrialRecord]) -> list[tuple[str, str]]:
    """How many episodes have crashed in each trial, as (heading, text) lines."""
    counts = {trial: count_in(trial.latest, crashes.CRASHED_IN_ALL) for trial in trials}
    affected = sorted((trial for trial in trials if counts[trial]), key=lambda trial: -counts[trial])
    texts = []
    if affected and affected[0].latest.get("env_kind") == "clients":
        lost = counted(sum(counts.values()), "episode")
        texts.append(f"clients lost {lost} by falling silent, giving up or sending a bad value. No return counts those")
    elif affected:
        each = listed((f"{counts[trial]:,} in {trial.name}" for trial in affected), most=3)
        texts.append(f"the env crashed in {counted(sum(counts.values()), 'episode')}: {each}")
    guarded = [trial.name for trial in trials if trial.is_guarded]
    if guarded:
        texts.append(
            f"the process of {listed(guarded, most=3)} died once, and the work since its checkpoint was redone"
        )
    return list(zip(("Crashes", ""), texts, strict=False))


def crash_hint(trials: Sequence[TrialRecord], metric: str) -> str:
    """A sentence to add, if `metric` is NaN because all of some trial's episodes crashed."""
    stage = stage_of(metric)
    for trial in trials:
        if 0 < count_in(trial.latest, stage + crashes.SCORED) == count_in(trial.latest, stage + crashes.CRASHED):
            return f" The env crashed in every episode behind it in {trial.name}."
    return ""


def episode_remarks(
    order: Sequence[Standing], metric: str, mode: str, constraints: Sequence[Constraint]
) -> Iterator[str]:
    """What a reader must know about the episodes behind the best score, and about better scores that did not win."""
    best, stage = order[0], stage_of(metric)
    sign = require_mode(mode)
    passed_over = [one for one in order if one.is_crash_prone and sign * one.score > sign * best.score]
    if passed_over and not best.is_crash_prone:
        leader = passed_over[0]
        crashed, episodes = crashes.crashes_in((trial.judged for trial in leader.trials), metric)
        yield (
            f"{leader.trials[0].name} has {value_text(leader.score)}, but ranks behind: its env crashed in "
            f"{crashed:,} of its last {episodes:,} episodes, so that score cannot be trusted."
        )
    latest = best.trials[0].judged
    behind = f"of the {counted(count_in(latest, stage + crashes.SCORED), 'episode')} behind the best score"
    crashed = count_in(latest, stage + crashes.CRASHED)
    if crashed:
        yield f"{crashed:,} {behind} crashed. Each counts with a return of 0, or twice the lowest if that is negative."
    cut = count_in(latest, stage + crashes.CUT)
    if cut:
        yield f"{cut:,} {behind} had not ended at evaluation_max_episode_steps, and count as far as they got."
    used = {metric, *(key for constraint in constraints for key in constraint.keys)}
    for name, missing in _missing_values(latest, stage).items():
        if any(_is_made_of(key, name) for key in used):
            yield f"{missing:,} {behind} have no value for {name}, which is taken over the others alone."


def _missing_values(flat: Metrics, stage: str) -> dict[str, int]:
    """By custom metric, for those that some episodes lack."""
    prefix = f"{stage}{crashes.MISSING}/"
    counts = {key.removeprefix(prefix): count_in(flat, key) for key in flat if key.startswith(prefix)}
    return {name: count for name, count in counts.items() if count}


def _is_made_of(key: str, custom_metric: str) -> bool:
    return f"/{key}".endswith(tuple(f"/{custom_metric}{suffix}" for suffix in ("", "_mean", "_min", "_max")))
