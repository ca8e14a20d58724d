"""From a `Search` and a space of settings to the parts of an experiment that choose and stop its trials."""

from typing import Any

from covey.common import limits
from covey.common.arguments import whole_number
from covey.common.durations import as_seconds
from covey.common.errors import OptionError
from covey.common.nested import Config
from covey.common.wording import brief
from covey.experiment.protocol import TrialKind
from covey.fitting.options import Search
from covey.search.catalogue import create_searcher
from covey.search.paths import label
from covey.search.schedulers.asha import AsyncHyperBandScheduler
from covey.search.schedulers.base import TrialScheduler
from covey.search.schedulers.pbt import PopulationBasedTraining
from covey.search.spaces import is_grid
from covey.search.variants import variables

USUAL_TRIALS = 16
STEPS = "timesteps_total"


def search_fields(search: Search, space: Config, kind: TrialKind, steps: int, seed: int) -> dict[str, Any]:
    """Fields of an `ExperimentSpec`."""
    ranges = {label(path): value for path, value in variables(space)}
    is_drawn = not all(map(is_grid, ranges.values()))
    trials = search.trials
    if trials is None:
        trials = USUAL_TRIALS if is_drawn else 1
    elif trials != 1 and not is_drawn:
        raise OptionError(
            f"trials={trials} needs a setting to draw, such as learning_rate=search.log_uniform(1e-4, 1e-2). To train "
            "the same settings several times, use seeds.",
            "trials",
        )
    fields: dict[str, Any] = {
        "num_samples": whole_number("trials", trials, 1),
        "num_seeds": whole_number("seeds", search.seeds, 1, limits.SEEDS),
        "scheduler": _scheduler(search, ranges, kind, steps),
    }
    if search.searcher == "optuna":
        fields["searcher"] = create_searcher("optuna", seed=seed)
    elif search.searcher != "random":
        raise OptionError(f"searcher must be 'random' or 'optuna'; got {brief(search.searcher)}.", "searcher")
    if search.at_once is not None:
        fields["most_at_once"] = whole_number("at_once", search.at_once, 1)
    if search.time_budget is not None:
        fields["time_budget_seconds"] = as_seconds(search.time_budget, "time_budget")
    return fields


def scheduler_interval(search: Search, steps: int) -> int:
    return max(1, steps // 10) if search.interval is None else whole_number("interval", search.interval, 1)


def _scheduler(search: Search, ranges: Config, kind: TrialKind, steps: int) -> TrialScheduler | None:
    if search.scheduler is None:
        if search.interval is not None:
            raise OptionError("interval says when a scheduler compares trials. Set scheduler too.", "interval")
        return None
    interval = scheduler_interval(search, steps)
    if search.scheduler == "asha":
        return AsyncHyperBandScheduler(STEPS, grace_period=interval, reduction_factor=3)
    if search.scheduler != "pbt":
        raise OptionError(f"scheduler must be 'asha', 'pbt' or None; got {brief(search.scheduler)}.", "scheduler")
    mutations = {
        name: value["grid_search"] if is_grid(value) else value
        for name, value in ranges.items()
        if name.partition("/")[0] not in kind.immutable
    }
    if not mutations:
        raise OptionError("PBT needs a range to vary, in a setting that does not shape the network.", "scheduler")
    return PopulationBasedTraining(STEPS, perturbation_interval=interval, hyperparam_mutations=mutations, synch=True)
