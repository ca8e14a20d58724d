"""Everything that `stop=` may be, as one object that says which rule ends a trial."""

import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Metrics, as_number, flatten
from covey.common.wording import brief, figure
from covey.search.stoppers import CombinedStopper, FunctionStopper, MaximumIterationStopper, Stopper


@dataclass(frozen=True)
class StopRules:
    """A trial ends when any result key reaches its threshold, or any stopper says so."""

    thresholds: dict[str, float] = field(default_factory=dict)
    stoppers: tuple[Stopper, ...] = ()

    def reason(self, trial_id: str, result: Metrics, flat: Metrics) -> str | None:
        objections = [str(stopper) for stopper in self.stoppers if stopper(trial_id, result)]
        return self.threshold_reached(flat) or (objections[0] if objections else None)

    def threshold_reached(self, flat: Metrics) -> str | None:
        for key, threshold in self.thresholds.items():
            if as_number(flat.get(key)) >= threshold:
                return threshold_text(key, threshold)
        return None

    def reason_to_stop_all(self) -> str | None:
        return next((str(stopper) for stopper in self.stoppers if stopper.stop_all()), None)


def threshold_text(key: str, threshold: float) -> str:
    return f"{key} >= {figure(threshold)}"


def stop_rules(stop: Any) -> StopRules:
    if not isinstance(stop, Mapping):
        stoppers = list(_stoppers(stop))
        # As a threshold, an iteration limit can be planned for and stored.
        limits = [stopper.max_iter for stopper in stoppers if type(stopper) is MaximumIterationStopper]
        others = tuple(stopper for stopper in stoppers if type(stopper) is not MaximumIterationStopper)
        return StopRules({"training_iteration": min(limits)} if limits else {}, others)
    thresholds = flatten(stop)
    for key, value in thresholds.items():
        if math.isnan(as_number(value)):
            raise ConfigError(f"The stop value of {key!r} must be a number; got {brief(value)}.")
    return StopRules({key: as_number(value) for key, value in thresholds.items()})


def _stoppers(stop: Any) -> Iterator[Stopper]:
    if isinstance(stop, list | tuple | CombinedStopper):
        for part in stop.stoppers if isinstance(stop, CombinedStopper) else stop:
            yield from _stoppers(part)
    elif isinstance(stop, Stopper):
        yield stop
    elif callable(stop) and not isinstance(stop, type) and _takes_two(stop):
        yield FunctionStopper(stop)
    elif stop is not None:
        raise ConfigError(
            "stop must be a dict such as {'timesteps_total': 100_000}, a function of (trial_id, result), a Stopper "
            f"instance or a list of them; got {brief(stop)}."
        )


def _takes_two(function: Any) -> bool:
    try:
        inspect.signature(function).bind("trial_id", {})
    except TypeError:
        return False
    return True
