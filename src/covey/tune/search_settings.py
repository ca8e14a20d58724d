"""`search_alg`, `scheduler` and their kin, as fields of an ExperimentSpec."""

from typing import Any

import numpy as np

from covey.common.arguments import whole_number
from covey.common.errors import ConfigError
from covey.common.limits import SEEDS
from covey.common.wording import brief
from covey.search.catalogue import create_scheduler, create_searcher
from covey.search.schedulers.base import FIFOScheduler, TrialScheduler
from covey.search.searchers.base import BasicVariantGenerator, ConcurrencyLimiter, Searcher, points
from covey.tune.tune_config import TuneConfig


def search_settings(tune: TuneConfig) -> dict[str, Any]:
    settings: dict[str, Any] = {"num_seeds": whole_number("num_seeds", tune.num_seeds, 1, SEEDS)}
    limits = [whole_number("max_concurrent_trials", tune.max_concurrent_trials or 0, 0)]
    searcher = create_searcher(tune.search_alg) if isinstance(tune.search_alg, str) else tune.search_alg
    if isinstance(limiter := searcher, ConcurrencyLimiter):
        searcher = limiter.searcher
        if isinstance(searcher, Searcher):
            settings |= {"most_open": int(limiter.max_concurrent), "opens_in_batches": bool(limiter.batch)}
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
    if scheduler is None or type(scheduler) is FIFOScheduler:
        return None
    if not isinstance(scheduler, TrialScheduler):
        raise ConfigError(f"scheduler must be an instance of one of tune.schedulers; got {brief(scheduler)}.")
    if hasattr(scheduler, "on_trial_result") or type(scheduler).judge is TrialScheduler.judge:
        raise ConfigError(
            f"{type(scheduler).__name__} is your own scheduler, which is not supported: Ray's hooks reach into its "
            "controller. To end trials by your own rule, pass a tune.Stopper as stop."
        )
    return scheduler


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(4)) >> 1
    return whole_number("random_state", random_state, 0)
