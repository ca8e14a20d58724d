"""What the plan checks and says about the searcher, the scheduler and seeds."""

import math
from collections.abc import Iterator, Sequence

from covey.common import limits
from covey.common.errors import ConfigError
from covey.common.wording import counted, figure
from covey.experiment.protocol import Description
from covey.experiment.spec import ExperimentSpec
from covey.search import mutation
from covey.search.schedulers.pbt import PopulationBasedTraining
from covey.search.schedulers.replay import Replay


def iterations_needed(spec: ExperimentSpec, description: Description) -> int | None:
    """The iteration at which a rule on a counter ends the trial."""
    per_iteration = _counters(description)
    counts = [limit / per_iteration[key] for key, limit in spec.rules.thresholds.items() if key in per_iteration]
    return max(1, math.ceil(min(counts))) if counts and min(counts) < math.inf else None


def _counters(description: Description) -> dict[str, int]:
    steps = description.steps_per_iteration
    return {"training_iteration": 1} | (dict.fromkeys(description.result_keys.step_counters, steps) if steps else {})


def horizon(spec: ExperimentSpec, described: Sequence[Description]) -> float | None:
    """The scheduler's `time_attr` at which the longest trial ends, if that is known."""
    if not spec.scheduler:
        return None
    key = spec.scheduler.time_attr
    ends = [(iterations_needed(spec, d) or math.inf) * _counters(d).get(key, math.inf) for d in described]
    end = min(max(ends), spec.rules.thresholds.get(key, math.inf))
    return None if math.isinf(end) else end


def require_workable(spec: ExperimentSpec) -> None:
    limits.require_within("The number of trials, with num_seeds,", spec.total or 0, limits.TRIALS)
    if spec.searcher:
        spec.goal_of(spec.searcher)
        if spec.variants.grid_size > 1:
            raise ConfigError(f"{spec.searcher} cannot be combined with grid_search. Use tune.choice instead.")
        spec.searcher._check(spec.kind.spellings.applied_to(spec.space))
    if spec.num_seeds > 1 and "seed" in spec.variants.parameter_names:
        raise ConfigError("num_seeds sets each trial's seed, but the config searches over seed too. Use one of them.")
    if spec.scheduler:
        spec.goal_of(spec.scheduler)
    if not isinstance(pbt := spec.scheduler, PopulationBasedTraining):
        return
    if not (spec.kind.saves_on_request or spec.kind.ends_by_itself):
        raise ConfigError(f"PBT copies trials' checkpoints, so {spec.kind.name} needs save_ and load_checkpoint.")
    if spec.searcher or spec.num_seeds > 1:
        other = "a searcher" if spec.searcher else "num_seeds"
        raise ConfigError(f"PBT changes configs as they train, so it cannot be combined with {other}. Leave one out.")
    if (spec.total or 0) < 2:
        raise ConfigError("PBT needs a population: set num_samples to its size, such as 8.")
    for name in mutation.domains(pbt.hyperparam_mutations or {}):
        if spec.kind.spelling(name).partition("/")[0] in spec.kind.immutable:
            raise ConfigError(f"PBT cannot mutate {name}: trained weights would not fit. Search over it in the config.")


def search_lines(spec: ExperimentSpec, end: float | None) -> Iterator[str]:
    if spec.searcher:
        metric, mode = spec.goal_of(spec.searcher)
        batches = ", in batches" if spec.opens_in_batches else ""
        limit = f"; {spec.most_open} open at most{batches}" if spec.most_open else ""
        yield f"{spec.searcher} suggests each config as its turn comes, to {mode}imise {metric}{limit}"
        if spec.searcher._earlier:
            yield f"it starts from {counted(len(spec.searcher._earlier), 'earlier result')}"
    if not (scheduler := spec.scheduler):
        return
    yield scheduler.explain(spec.first_horizon or end) + (
        "" if isinstance(scheduler, Replay) else f", by {spec.goal_of(scheduler)[0]}"
    )
    yield "each seed is judged on its own" if spec.num_seeds > 1 else ""
    limit_text = f"max_t={figure(spec.max_t)}" if spec.max_t else ""
    if spec.max_t and end is not None and end < spec.max_t:
        yield f"the stop rule ends trials before the scheduler's {limit_text} does"
    elif spec.max_t:
        is_default = getattr(scheduler, "max_t", None) is None
        other = ", unless a stop rule does so sooner" if spec.stop.thresholds or spec.stop.stoppers else ""
        if spec.stop.thresholds.get(scheduler.time_attr, 0) > spec.max_t:
            other = f", before the stop rule's {figure(spec.stop.thresholds[scheduler.time_attr])}"
        yield f"the scheduler's {'default ' if is_default else ''}{limit_text} ends trials{other}"
    elif scheduler.default_max_t and getattr(scheduler, "max_t", None) is None:
        yield "max_t follows the stop rule"
    if spec.kind.ends_by_itself and scheduler.needs_checkpoints:
        yield "it acts only on results that the function reports with a checkpoint"
