"""The single episodes behind a mean in an algorithm's result. `stage` is "evaluation/", or empty for training."""

import math
import re

from covey.common.measures import Measure, Trace, doubt_about, last_may_not_be_total, parse_measure
from covey.common.nested import Metrics, as_number

_HISTOGRAMS = {
    "episode_reward_mean": "episode_reward",
    "episode_return_mean": "episode_reward",
    "episode_len_mean": "episode_lengths",
}


def _histogram(flat: Metrics, stage: str, name: str) -> list[float]:
    values = flat.get(f"{stage}hist_stats/{name}")
    if not isinstance(values, list):
        return []
    return [as_number(value) for value in values]


def episode_count(flat: Metrics, stage: str) -> int:
    return len(_histogram(flat, stage, "episode_reward"))


def episode_values(flat: Metrics, stage: str, key: str) -> list[float]:
    """The values that `key` is the mean of. Empty if the result does not hold them."""
    name = re.sub("^(env_runners|sampler_results)/", "", key.removeprefix(stage))
    candidates = [_HISTOGRAMS.get(name, "")]
    name = re.sub("^custom_metrics/(.*)_mean$", r"\1", name)
    if parse_measure(name):
        candidates = [name]
    elif key.endswith("_mean"):
        candidates += [str(Measure(reduction, name)) for reduction in ("last", "sum", "mean", "max", "min")]
    for candidate in candidates:
        values = _histogram(flat, stage, candidate)
        if values and math.isclose(sum(values) / len(values), as_number(flat.get(key)), abs_tol=1e-12):
            return values
    return []


def spread_of(flat: Metrics, key: str) -> tuple[float, float, float] | None:
    """The mean that `key` names, with the least and the largest value, if the result has all three."""
    stem = key.removesuffix("_mean")
    if key.startswith(("policy_reward_mean/", "evaluation/policy_reward_mean/")):
        keys = [key.replace("_mean/", f"_{part}/", 1) for part in ("mean", "min", "max")]
    else:
        keys = [f"{stem}_{part}" for part in ("mean", "min", "max")]
    if key != keys[0] or not all(one in flat for one in keys):
        return None
    mean, least, most = (as_number(flat[one]) for one in keys)
    return mean, least, most


def traces_in(flat: Metrics, stage: str, name: str) -> list[Trace]:
    """How a bare name in `info` ran through each episode. Empty unless the trial was set to report that."""
    columns = [_histogram(flat, stage, str(Measure(reduction, name))) for reduction in ("last", "sum", "min", "max")]
    if len(set(map(len, columns))) > 1:  # some episodes lack it, so the columns do not line up
        return []
    return [Trace(last, total, least, most) for last, total, least, most in zip(*columns, strict=True)]


def doubt_in(flat: Metrics, stage: str, name: str) -> str:
    """Why this result shows a bare name to be ambiguous, or nothing."""
    traces = traces_in(flat, stage, name)
    if last_may_not_be_total(traces):
        return doubt_about(name, traces)
    return ""
