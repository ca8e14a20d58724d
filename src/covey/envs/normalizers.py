"""Finding wrappers that scale observations or rewards by running statistics.

Each copy of such a wrapper has statistics of its own, which no checkpoint holds. A saved policy would get other inputs
than it was trained on, and a return would be in a unit that drifts and differs between trials.
"""

import collections
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from covey.common.errors import EnvError
from covey.common.notices import notify
from covey.common.wording import listed

OBSERVATIONS, REWARDS = "observations", "rewards"
MOST_LAYERS = 1000

# Where Gymnasium, Gym, Stable-Baselines and Tianshou keep the statistics, and the switches that freeze them.
_STATISTICS = {OBSERVATIONS: ("obs_rms", "ob_rms"), REWARDS: ("return_rms", "ret_rms")}
_UPDATE_SWITCHES = ("_update_running_mean", "update_obs_rms", "training")
_USE_SWITCHES = {OBSERVATIONS: "norm_obs", REWARDS: "norm_reward"}

# A wrapper from anywhere else is known by its name, and by keeping a count, a mean and a spread.
_SCALING_NAME = re.compile(r"norm|standardi[sz]|whiten|scal[ei]|z_?(score|filter)|running", re.IGNORECASE)
_MOMENT_NAMES = (
    re.compile(r"(\w*_)?(n|count|counter|num_steps|num_pushes|samples)", re.IGNORECASE),
    re.compile(r"(\w*_)?(m|mu|mean|avg|sum)", re.IGNORECASE),
    re.compile(r"(\w*_)?(s|m2|var|variance|std|sumsq|sum_sq)", re.IGNORECASE),
)

_HARM = {
    OBSERVATIONS: "a saved policy would get other inputs than it was trained on",
    REWARDS: "returns would be reported in a unit that drifts, and differs between trials",
}


class Normalizer(NamedTuple):
    wrapper: str
    scales: str  # OBSERVATIONS or REWARDS


def check_normalizers(env: Any, name: str, are_allowed: bool) -> None:
    """Raise if `env` is or holds a wrapper with running statistics. If those are allowed, give a notice instead."""
    found = find_normalizers(env)
    if not found:
        return
    wrappers = listed(list(dict.fromkeys(normalizer.wrapper for normalizer in found)))
    scaled = sorted({normalizer.scales for normalizer in found})
    problem = (
        f"{name} scales its {' and '.join(scaled)} by running statistics, in {wrappers}. No checkpoint holds those, so "
        f"{', and '.join(_HARM[what] for what in scaled)}."
    )
    if are_allowed:
        notify(problem, topic="normalizing wrapper")
        return
    advice = f"Remove {wrappers}, with any clipping of the scaled values."
    if OBSERVATIONS in scaled:
        advice += " Set observation_filter='MeanStdFilter' instead: covey's filter is saved with the policy."
    if REWARDS in scaled:
        advice += " If rewards need scaling, multiply them by a fixed number."
    raise EnvError(f"{problem} {advice} To go on regardless, set allow_normalizing_wrappers=True.")


def find_normalizers(env: Any) -> list[Normalizer]:
    found = []
    for layer in _layers(env):
        for scales in _scaled_by(layer):
            found.append(Normalizer(type(layer).__name__, scales))
        found += _in_subprocesses(layer)
    return found


def _attributes(value: Any) -> dict[str, Any]:
    """Its own, since many wrappers pass a missing name on to the env inside."""
    return getattr(value, "__dict__", {})


def _is_env(value: Any) -> bool:
    return hasattr(type(value), "reset") and hasattr(type(value), "step")


def _inner_envs(env: Any) -> list[Any]:
    """Of a list or a dict of envs, the first stands for all."""
    inner = []
    for value in _attributes(env).values():
        if type(value) is dict:
            value = next(iter(value.values()), None)
        elif type(value) in (list, tuple):
            value = next(iter(value), None)
        if _is_env(value):
            inner.append(value)
    return inner


def _layers(env: Any) -> Iterator[Any]:
    """The env and all the envs inside it, from the outside in."""
    waiting = collections.deque([env])
    seen: set[int] = set()
    while waiting and len(seen) < MOST_LAYERS:
        layer = waiting.popleft()
        if id(layer) not in seen:
            seen.add(id(layer))
            yield layer
            waiting.extend(_inner_envs(layer))


def _scaled_by(layer: Any) -> list[str]:
    attributes = _attributes(layer)
    is_frozen = any(attributes.get(switch) is False for switch in _UPDATE_SWITCHES)
    if is_frozen:
        return []
    kept = [what for what, names in _STATISTICS.items() if any(attributes.get(name) is not None for name in names)]
    if kept:
        return [what for what in kept if attributes.get(_USE_SWITCHES[what], True)]
    class_names = " ".join(base.__name__ for base in type(layer).__mro__)
    is_scaling_wrapper = _SCALING_NAME.search(class_names) and _inner_envs(layer)
    if not (is_scaling_wrapper and any(map(_holds_moments, [layer, *attributes.values()]))):
        return []
    if "reward" in class_names.lower():
        return [REWARDS]
    return [OBSERVATIONS]


def _holds_moments(value: Any) -> bool:
    names = [name for name in _attributes(value) if isinstance(name, str)]
    return all(any(map(pattern.fullmatch, names)) for pattern in _MOMENT_NAMES)


def _in_subprocesses(layer: Any) -> list[Normalizer]:
    """The envs of these vectors cannot be looked into, but can be asked whether they have Gymnasium's wrappers."""
    class_names = [base.__name__ for base in type(layer).__mro__]
    if "AsyncVectorEnv" in class_names and hasattr(layer, "autoreset_mode"):
        ask = layer.call
    elif "SubprocVecEnv" in class_names:
        ask = layer.env_method
    else:
        return []
    found = []
    for attribute, normalizer in (
        ("obs_rms", Normalizer("NormalizeObservation", OBSERVATIONS)),
        ("return_rms", Normalizer("NormalizeReward", REWARDS)),
    ):
        if any(ask("has_wrapper_attr", attribute)):
            found.append(normalizer)
    if found and all(ask("has_wrapper_attr", "update_running_mean")):
        is_frozen = not any(ask("get_wrapper_attr", "update_running_mean"))
        if is_frozen:
            return []
    return found
