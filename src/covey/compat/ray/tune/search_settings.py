"""`search_alg`, `scheduler` and their kin, as fields of an ExperimentSpec."""

import math
from typing import Any

import numpy as np

from covey.common.arguments import whole_number
from covey.common.errors import ConfigError
from covey.common.limits import SEEDS
from covey.common.wording import brief
from covey.compat.ray.tune.own_scheduler import is_users_own
from covey.compat.ray.tune.search import create_searcher
from covey.compat.ray.tune.tune_config import TuneConfig
from covey.search.catalogue import create_scheduler
from covey.search.schedulers.base import FIFOScheduler, TrialScheduler
from covey.search.searchers.base import BasicVariantGenerator, ConcurrencyLimiter, Repeater, Searcher, points


def search_settings(tune: TuneConfig) -> dict[str, Any]:
    settings: dict[str, Any] = {"num_seeds": whole_number("num_seeds", tune.num_seeds, 1, SEEDS)}
    limits = [whole_number("max_concurrent_trials", tune.max_concurrent_trials or 0, 0)]
    searcher = create_searcher(tune.search_alg) if isinstance(tune.search_alg, str) else tune.search_alg
    while isinstance(limiter := searcher, ConcurrencyLimiter | Repeater):
        searcher = limiter.searcher
        if isinstance(limiter, Repeater):
            if tune.num_seeds != 1:
                raise ConfigError("A Repeater and num_seeds do the same. Use one of them.")
            settings["num_seeds"] = whole_number("repeat", limiter.repeat, 1, SEEDS)
            settings["repeat_key"] = "__trial_index__" if limiter.set_index else None
            continue
        if isinstance(searcher, Searcher | ConcurrencyLimiter | Repeater):
            most_open = min(int(limiter.max_concurrent), settings.get("most_open", math.inf))
            settings |= {"most_open": most_open, "opens_in_batches": bool(limiter.batch)}
        elif limiter.batch:
            raise ConfigError("batch=True is for searchers that learn from results. Leave it out for random search.")
        else:
            limits.append(int(limiter.max_concurrent))
    if isinstance(basic := searcher, BasicVariantGenerator):
        settings |= {"points": points(basic.points_to_evaluate), "constant_grid": bool(basic.constant_grid_search)}
        settings |= {} if basic.random_state is None else {"search_seed": _seed(basic.random_state)}
        searcher, limits = None, [*limits, int(basic.max_concurrent)]
    elif searcher is not None and not isinstance(searcher, Searcher):
        raise ConfigError(
            "search_alg must be an OptunaSearch, a BasicVariantGenerator, your own tune.search.Searcher, "
            f"or a ConcurrencyLimiter around one; got {brief(searcher)}."
        )
    most_at_once = min(filter(None, limits), default=None)
    return settings | {"searcher": searcher, "scheduler": _scheduler(tune.scheduler), "most_at_once": most_at_once}


def _scheduler(given: Any) -> TrialScheduler | None:
    scheduler = create_scheduler(given) if isinstance(given, str) else given
    if scheduler is None or type(scheduler) is FIFOScheduler or is_users_own(scheduler):
        return None
    if not isinstance(scheduler, TrialScheduler):
        raise ConfigError(f"scheduler must be an instance of one of tune.schedulers; got {brief(scheduler)}.")
    if type(scheduler).judge is TrialScheduler.judge:
        raise ConfigError(f"{type(scheduler).__name__} must define on_trial_result, which returns CONTINUE or STOP.")
    return scheduler


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(4)) >> 1
    return whole_number("random_state", random_state, 0)
