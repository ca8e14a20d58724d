"""What an experiment will do, worked out and checked before anything starts."""

import collections
import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from covey.common import windows
from covey.common.errors import ConfigError, CoveyError
from covey.common.notices import Notice
from covey.common.wording import brief, counted, figure, listed
from covey.experiment.protocol import Description
from covey.experiment.search_plan import horizon, iterations_needed, require_workable, search_lines
from covey.experiment.site import Site
from covey.experiment.spec import CheckpointRules, ExperimentSpec
from covey.placement.demand import Demand, Grant
from covey.placement.feasibility import require_feasible
from covey.placement.machine import Capacity
from covey.placement.planner import admit, concurrency, waiting_for
from covey.search.stopping import threshold_text

MOST_CHECKED = 1000  # trials from the start of a larger search, and as many again spread over the rest
MOST_GROUPS = 4


@dataclass
class Plan:
    """`str(plan)` is the text that a run begins with."""

    title: str
    capacity: Capacity
    demands: list[Demand]  # of the trials that were checked
    folder: Path
    trials: int | None  # None if there is no end to them
    at_once: int
    total_steps: int | None
    horizon: float | None  # where trials end on the scheduler's clock
    lines: list[tuple[str, str]] = field(default_factory=list)  # (heading, text); an empty heading continues the last
    notices: list[Notice] = field(default_factory=list)

    def add(self, heading: str, *texts: str) -> None:
        self.lines += [("" if position else heading, text) for position, text in enumerate(filter(None, texts))]

    @property
    def rows(self) -> list[tuple[str, str]]:
        return self.lines + [("Note", notice.text) for notice in self.notices]

    def __str__(self) -> str:
        return "\n".join([self.title, *(f"  {heading:<9}{text}" for heading, text in self.rows)])

    __repr__ = __str__


def make_plan(spec: ExperimentSpec, site: Site, folder: Path, is_serial: bool = False) -> Plan:
    """Raises for whatever would keep a trial from running or from stopping."""
    reworded = spec.kind.reworded
    try:
        plan = _plan(spec, site, folder, is_serial)
    except CoveyError as error:
        error.args = (reworded(str(error)),)
        raise
    plan.lines = [(heading, reworded(text)) for heading, text in plan.lines]
    plan.notices = [dataclasses.replace(notice, text=reworded(notice.text)) for notice in plan.notices]
    return plan


def _plan(spec: ExperimentSpec, site: Site, folder: Path, is_serial: bool) -> Plan:
    require_workable(spec)
    capacity = site.capacity()
    trials, described = spec.total, _describe_trials(spec, capacity)
    if trials != 1 and (why := next((one.why_alone for one in described if one.why_alone), "")):
        raise ConfigError(why)
    _require_short_paths(folder, spec, described)
    most_at_once = 1 if is_serial else spec.most_at_once
    demands = [description.demand for description in described]
    grants, at_once = admit(capacity, [], demands, most_at_once), concurrency(capacity, demands, trials, most_at_once)
    subjects = sorted({description.subject for description in described} - {""})
    title = f"Plan for {spec.kind.name}" + (f" on {listed(subjects, most=3)}" if subjects else "")
    plan = Plan(
        title, capacity, demands, folder, trials, at_once, _total_steps(spec, described), horizon(spec, described)
    )

    for heading, texts in site.facts().items():
        if heading == "Note":
            plan.notices += map(Notice, texts)
        else:
            plan.add(heading, *texts)
    plan.notices += map(Notice, capacity.left_out)
    plan.add("Trials", _trials_text(spec), _at_once_text(plan, grants, most_at_once, is_serial))
    plan.add("Search", *search_lines(spec, plan.horizon))
    plan.add(
        "Asks",
        *_grouped(f"per trial: {description.demand.asked}" for description in described if description.demand.asked),
    )
    gets = (f"per trial: {grant}. {described[at].explain_grant(grant)}".strip(". ") for at, grant in grants.items())
    plan.add("Gets", *_grouped(gets))
    facts = [description.facts(description.demand) for description in described]
    for heading in dict.fromkeys(heading for own in facts for heading in own):
        plan.add(heading, *_grouped(own[heading] for own in facts if heading in own))
    usable = _check_keys(spec, described, plan)
    plan.add("Stops", *_stop_texts(spec, described, usable, plan.total_steps))
    plan.add(
        "Saves", _checkpoint_text(spec) + "; the best evaluated one stays" * any(d.scored_every for d in described)
    )
    if spec.ranking and spec.judges_checkpoints:
        end = "highest" if spec.ranking[1] == "max" else "lowest"
        best = f"the checkpoint whose {spec.ranking[0]} is {end}, among those that meet {listed(spec.conditions)}"
        plan.add("Best", "" if spec.leaders else best)
    elif spec.ranking:
        who = f"config whose mean over {spec.num_seeds} seeds of the" if spec.num_seeds > 1 else "trial whose"
        among = f", among those that end with {listed(spec.conditions)}" if spec.conditions else ""
        end = "highest" if spec.ranking[1] == "max" else "lowest"
        plan.add("Best", f"the {who} last {spec.ranking[0]} is {end}{among}" if not spec.leaders else "")
    elif spec.metric:
        plan.add("Best", f"none is picked, since no mode says whether a higher or a lower {spec.metric} is better")
    plan.add("Results", str(folder))

    found = [notice for description in described for notice in description.notices]
    found += [Notice(described[0].suspicion)] if all(description.suspicion for description in described) else []
    found += map(Notice, [*_never_reached(spec, described), *_never_learning(spec, described)])
    found += map(Notice, [*_idle_settings(spec, usable), *spec.notices])
    plan.notices = list({notice.key: notice for notice in plan.notices + found}.values())
    return plan


def _require_short_paths(folder: Path, spec: ExperimentSpec, described: list[Description]) -> None:
    """Else the first checkpoint would fail, with a word that a file is missing."""
    trial = max((min(40, len(f"{spec.kind.name}_{own.subject}")) for own in described), default=0) + len("_00000_00000")
    inside = max((own.longest_file for own in described), default=0) + len("/.checkpoint_000000.replaced/")
    if (most := windows.longest_path()) and (excess := len(str(folder)) + 1 + trial + inside - most) > 0:
        raise ConfigError(
            f"Checkpoints in {folder} would have paths that are {counted(excess, 'character')} longer than Windows "
            "allows. Choose a shorter storage path or name, or switch on LongPathsEnabled in the registry."
        )


def _describe_trials(spec: ExperimentSpec, capacity: Capacity) -> list[Description]:
    total = spec.total or max(spec.variants.grid_size, MOST_CHECKED // 4)
    numbers = list(range(min(total, MOST_CHECKED)))
    if rest := total - len(numbers):
        # A stride near the golden section does not fall in step with any axis of a grid.
        stride = next(n for n in range(int(rest * 0.618) + 1, 2 * rest + 2) if math.gcd(n, rest) == 1)
        numbers += sorted(MOST_CHECKED + index * stride % rest for index in range(min(rest, MOST_CHECKED)))
    described = []
    for number in numbers:
        variant = spec.variant(number)
        try:
            described.append(spec.describe(variant.config))
            require_feasible(capacity, described[-1].demand)
        except CoveyError as error:
            if variant.parameters and number:
                values = ", ".join(
                    f"{spec.kind.spellings.as_written(name)}={brief(value)}"
                    for name, value in variant.parameters.items()
                )
                error.args = (f"Trial {number} ({values}): {error}",)
            raise
    return described


def _grouped(texts: Iterable[str]) -> list[str]:
    counts = collections.Counter(texts)
    if len(counts) == 1:
        return list(counts)
    shown = [f"{text} ({counted(count, 'trial')})" for text, count in counts.most_common(MOST_GROUPS)]
    return shown + ([f"and {len(counts) - MOST_GROUPS:,} other cases"] if len(counts) > MOST_GROUPS else [])


def _trials_text(spec: ExperimentSpec) -> str:
    variants = spec.variants
    text = "without end" if spec.total is None else figure(spec.total)
    if spec.leaders:
        return f"{text}: {counted(len(spec.leaders), 'leader')}, each on the same seeds, which the search never saw"
    if spec.num_seeds > 1:
        text += f" ({counted(variants.total, 'config') if variants.total else 'each config'} x {spec.num_seeds} seeds)"
    if variants.grid_size > 1 and variants.num_samples != 1:
        text += f" (a grid of {variants.grid_size:,}, over and over)"
    if variants.parameter_names:
        text += f", varying {listed(map(spec.kind.spellings.as_written, variants.parameter_names))}"
    if (spec.total or 0) > 2 * MOST_CHECKED:
        text += f"; {2 * MOST_CHECKED:,} were checked for this plan, and the others will be as they start"
    return text


def _at_once_text(plan: Plan, grants: dict[int, Grant], most: int | None, is_serial: bool) -> str:
    if is_serial:
        return "one at a time in this process (local mode)"
    waiting = next((demand for position, demand in enumerate(plan.demands) if position not in grants), None)
    if waiting is None:
        return (
            ("all run at once" if plan.at_once > 1 else "")
            if plan.at_once == plan.trials
            else f"{plan.at_once:,} at once"
        )
    lack = waiting_for(plan.capacity, grants.values(), waiting, most)
    return f"{plan.at_once:,} at once; each of the others waits for {lack}" if grants else f"each waits for {lack}"


def _check_keys(spec: ExperimentSpec, described: list[Description], plan: Plan) -> dict[str, float]:
    """Returns the thresholds that can end a trial."""
    usable: dict[str, float] = {}
    for keys in {id(description.result_keys): description.result_keys for description in described}.values():
        for key, role in {key: role for role, key in spec.watched_keys}.items():
            if objection := keys.objection(key):
                raise ConfigError(f"The {role} {objection}")
        for constraint in spec.conditions:
            if all(map(keys.objection, constraint.keys)):
                raise ConfigError(f"The constraint {constraint} cannot be met: {keys.objection(constraint.keys[1])}")
        objections = {key: objection for key in spec.rules.thresholds if (objection := keys.objection(key))}
        if objections and not can_stop_without(spec, objections):
            raise ConfigError(f"The stop key {next(iter(objections.values()))} No other rule would stop the trial.")
        plan.notices += [Notice(f"The stop key {text} The other rules still apply.") for text in objections.values()]
        usable |= {key: limit for key, limit in spec.rules.thresholds.items() if key not in objections}
    return usable


def can_stop_without(spec: ExperimentSpec, keys: Iterable[str]) -> bool:
    others = spec.rules.thresholds.keys() - set(keys)
    return bool(others or spec.rules.stoppers or spec.time_budget_seconds or spec.kind.ends_by_itself)


def _total_steps(spec: ExperimentSpec, described: list[Description]) -> int | None:
    steps = [(iterations_needed(spec, d) or 0) * (d.steps_per_iteration or 0) for d in described]
    if (
        (spec.searcher and len(set(steps)) > 1)
        or not all(steps)
        or spec.total is None
        or (len(steps) < spec.total and len(set(steps)) > 1)
    ):
        return None
    return sum(steps) * spec.total // len(steps)


def _stop_texts(
    spec: ExperimentSpec, described: list[Description], usable: dict[str, float], total_steps: int | None
) -> list[str]:
    rules = [threshold_text(*rule) for rule in usable.items()] + [str(stopper) for stopper in spec.rules.stoppers]
    rules += ["the function's return"] if spec.kind.ends_by_itself else []
    budget = spec.time_budget_seconds and f"the whole experiment after {figure(spec.time_budget_seconds)} s"
    if not rules:
        saves = ", which saves it" if spec.kind.saves_on_request else ""
        advice = f"never: there is no stop rule. It trains until Ctrl-C{saves}. To set a rule, pass "
        example = "timesteps_total': 100_000" if described[0].steps_per_iteration else "training_iteration': 100"
        return [budget or f"{advice}stop={{'{example}}}"]

    def length(description: Description) -> str:
        iterations, steps = iterations_needed(spec, description), description.steps_per_iteration
        if not (iterations and steps):
            return ""
        if not description.steps_are_exact:
            return f"up to {counted(iterations, 'iteration')} of at least {steps:,} steps per trial"
        return f"{counted(iterations, 'iteration')} of {steps:,} steps = {iterations * steps:,} steps per trial"

    texts = [f"each trial on its own, at {listed(rules, 'or')}", *_grouped(filter(None, map(length, described)))]
    if total_steps and len(described) > 1 and all(description.steps_are_exact for description in described):
        counters = {"training_iteration", *described[0].result_keys.step_counters}
        may_end_sooner = usable.keys() - counters or spec.rules.stoppers or budget or spec.scheduler
        texts.append(f"{'at most ' if may_end_sooner else ''}{total_steps:,} steps in all")
    return [*texts, budget or ""]


def _checkpoint_text(spec: ExperimentSpec) -> str:
    rules = spec.checkpoints
    if spec.kind.saves_on_request:
        times = ([f"every {counted(rules.frequency, 'iteration')}"] if rules.frequency else []) + [
            "at the end",
            "on Ctrl-C",
        ]
        text = listed(times) + (
            f"; a recovery point every {rules.recovery_seconds:g} s" if rules.recovery_seconds else ""
        )
    elif spec.kind.ends_by_itself:
        text = "the checkpoints that the function reports"
    else:
        return f"nothing: {spec.kind.name} has no save_checkpoint"
    if rules.keep:
        text += f"; keeps {_kept_text(rules)}"
    return text + (f"; every trial starts from {spec.start_from}" if spec.start_from else "")


def _kept_text(rules: CheckpointRules) -> str:
    if not rules.score_key:
        return f"the {rules.keep} newest"
    order = {"max": "highest", "min": "lowest"}[rules.score_mode]
    if rules.by_age:
        return f"the {rules.keep} newest, and the best by {rules.score_key} ({order})"
    return f"the {rules.keep} best by {rules.score_key} ({order}), and the newest"


def _never_reached(spec: ExperimentSpec, described: list[Description]) -> Iterable[str]:
    missed: dict[tuple[str, int], list[int]] = collections.defaultdict(list)
    for description in described:
        last = iterations_needed(spec, description)
        for what, interval in description.periodic.items():
            if last and last < interval:
                missed[what, interval].append(last)
    for (what, interval), lasts in missed.items():
        who = "every trial stops" if len(lasts) == len(described) else f"{len(lasts):,} of the trials will stop"
        yield (
            f"{what.capitalize()} at iteration {interval} will never be reached: {who} by iteration {max(lasts)}. "
            f"Lower {what}_interval, or train for longer."
        )


def _never_learning(spec: ExperimentSpec, described: list[Description]) -> Iterable[str]:
    idle = [
        (steps, one.steps_before_learning)
        for one in described
        if one.steps_are_exact and not spec.start_from
        if 0
        < (steps := (iterations_needed(spec, one) or 0) * (one.steps_per_iteration or 0))
        <= one.steps_before_learning
    ]
    if idle:
        who = "Every trial stops" if len(idle) == len(described) else f"{len(idle):,} of the trials will stop"
        yield (
            f"{who} before any update: after {idle[0][0]:,} steps, where learning starts after {idle[0][1]:,}. Train "
            "for longer, or lower num_steps_sampled_before_learning_starts."
        )


def _idle_settings(spec: ExperimentSpec, usable: dict[str, float]) -> Iterable[str]:
    if spec.mode == "min" and spec.metric in usable:
        yield (
            f'Stop values mean "at least" whatever the mode: a trial stops once {spec.metric} is '
            f"{figure(usable[spec.metric])} or higher. To stop below a value, pass a function as stop."
        )
    if "env_runners/num_env_steps_sampled" in usable:
        yield "env_runners/num_env_steps_sampled counts one iteration's steps. For the total, add _lifetime to it."
    if spec.checkpoints.frequency and not spec.kind.saves_on_request:
        fix = "pass checkpoint= to tune.report" if spec.kind.ends_by_itself else "define save_checkpoint"
        yield f"The checkpoint frequency has no effect on {spec.kind.name}. To save, {fix}."
    if spec.conditions and (spec.scheduler or spec.searcher) and not (spec.steer or spec.judges_checkpoints):
        yield "Constraints decide only which trial wins. The scheduler and the searcher go by the metric alone."
    if spec.checkpoints.score_key and not spec.checkpoints.keep:
        yield "The checkpoint score attribute has no effect without a number to keep: all checkpoints are kept."
