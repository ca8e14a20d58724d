"""Whether a trial will ever report a key that a stop rule or a ranking names."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from covey.common.measures import parse_measure
from covey.common.nested import Metrics, as_number
from covey.common.wording import listed, nearest, suggestion
from covey.experiment.progress import ADDED_KEYS


@dataclass(frozen=True)
class ResultKeys:
    known: frozenset[str] = ADDED_KEYS
    step_counters: frozenset[str] = frozenset()  # those that grow by `steps_per_iteration`
    open_prefixes: tuple[str, ...] = ("",)  # under these, user code may report any key ...
    gates: Mapping[str, str] = field(default_factory=dict)  # ... by prefix, once this other key is above 0
    absent: Mapping[str, str] = field(default_factory=dict)  # by prefix: why this config reports nothing there
    summed_up: tuple[str, ...] = ()  # under these prefixes, every key is a mean, a min or a max

    def objection(self, key: str) -> str:
        """Before the run: why `key` will never be reported, or nothing."""
        key = _as_custom_metric(key)
        if why := next((why for prefix, why in self.absent.items() if key.startswith(prefix)), None):
            return f"{key!r} will never be reported: {why}."
        if key.startswith(self.summed_up) and not key.endswith(("_mean", "_min", "_max")):
            stem, _, last = key.rpartition("_")
            meant = f"{stem}_{word}" if (word := nearest(last, ("mean", "min", "max"))) else f"{key}_mean"
            return f"{key!r} is unknown: no result has it. You probably mean {meant!r}."
        if key in self.known or key.startswith(self.open_prefixes):
            return ""
        return f"{key!r} is unknown: no result has it.{suggestion(key, self.known)}"

    def could_hold(self, key: str, flat: Metrics) -> bool:
        key = _as_custom_metric(key)
        return all(as_number(flat.get(gate)) > 0 for prefix, gate in self.gates.items() if key.startswith(prefix))


def _as_custom_metric(key: str) -> str:
    """A measure such as `sum(cost)` is reported under its own name whenever that custom metric is."""
    name = key.removeprefix("evaluation/")
    if parse_measure(name):
        return f"{key.removesuffix(name)}custom_metrics/{name}_mean"
    return key


def not_reported(key: str, flat: Metrics) -> str:
    own = [name for name in flat if name not in ADDED_KEYS]
    return f"{key!r} is not in the result.{suggestion(key, flat) or f' It has {listed(map(repr, own))}.'}"
