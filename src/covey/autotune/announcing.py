"""The lines in which `covey.auto` says what it will do, and why."""

from covey.autotune.survey import Survey
from covey.autotune.terms import Start
from covey.common.wording import counted, listed
from covey.diagnosis.causes import IDLE_ACTIONS
from covey.evaluation.players import Player, name_of
from covey.report.symptoms import symptom_lines
from covey.rl.limits.limit import Limit
from covey.trials.catalogue import spec_named
from covey.trials.dialect import Dialect


def about_training(start: Start, player: Player | None, is_warm: bool, is_too_slow: bool) -> list[tuple[str, str]]:
    favourite, *rivals = start.contenders
    text = favourite.name
    if player and is_warm:
        text += f", from a copy of {name_of(player)}"
    if player and is_too_slow:
        text += f", from nothing, since {name_of(player)} is too slow to copy in this budget"
    if start.trials > 1:
        text += f", beside {counted(start.trials - 1, 'rival')} with other settings"
    lines = [("Trains", text), ("Because", "; ".join(start.reasons))]
    if rivals:
        lines.append(("Races", f"it against {listed(one.name for one in rivals)}, for about a quarter of the budget"))
    return lines


def about_limits(start: Start, limits: list[str]) -> list[tuple[str, str]]:
    settings, _ = Dialect(spec_named(start.algorithm)).settings(start.config | {"constraints": limits})
    lines: list[tuple[str, str]] = []
    for limit in map(Limit.of, limits):
        why_not = settings.why_not_steering(limit)
        text = f"{limit} only selects the checkpoint, since {why_not}" if why_not else f"{limit} steers training"
        lines.append(("" if lines else "Limits", text))
    return lines


def about_env(seen: Survey, start: Start) -> list[tuple[str, str]]:
    findings, copies = seen.findings, start.config["num_workers"] * start.config["num_envs_per_worker"]
    # No budget would mend this one, so the user should not have to wait to hear of it.
    lines = symptom_lines([symptom for symptom in seen.traits.symptoms if symptom.name == IDLE_ACTIONS])
    if findings.only_one:
        lines.append(("Copies", f"one, since {findings.only_one}. Training and evaluation take turns"))
    if findings.waits:
        lines.append(("Waits", f"a step {findings.pace}" + f", so {copies} copies wait side by side" * (copies > 1)))
    return lines
