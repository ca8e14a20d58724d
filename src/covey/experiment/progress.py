"""The counters that every result carries, under Ray Tune's names."""

import os
import socket
import time
from dataclasses import dataclass, field
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Metrics, flatten
from covey.common.wording import brief
from covey.store.values import plain, plain_metrics

# A result that has the first key but not the second gets the running sum of the first as the second.
_SUMMED = {"timesteps_this_iter": "timesteps_total", "episodes_this_iter": "episodes_total"}
_HOSTNAME = socket.gethostname()


@dataclass
class Progress:
    trial_id: str = "default"
    iteration: int = 0
    seconds: float = 0.0
    totals: dict[str, float] = field(default_factory=dict)
    last_result: Metrics = field(default_factory=dict)
    _restored_at: tuple[int, float] = (0, 0.0)

    def stamp(self, metrics: Any, seconds: float) -> Metrics:
        """Count one iteration, and return its full result."""
        if not isinstance(metrics, dict):
            raise ConfigError(
                f"An iteration must give a dict of metrics, such as {{'loss': 0.5}}; got {brief(metrics)}."
            )
        self.iteration += 1
        self.seconds += seconds
        result = dict(metrics)
        for this_iteration, total in _SUMMED.items():
            if this_iteration in metrics and total not in metrics:
                result[total] = self.totals[total] = self.totals.get(total, 0) + plain(metrics[this_iteration])
        self.last_result = result | {
            "done": bool(metrics.get("done")),
            "training_iteration": self.iteration,
            "trial_id": self.trial_id,
            "date": time.strftime("%Y-%m-%d_%H-%M-%S"),
            "timestamp": round(time.time(), 3),
            "time_this_iter_s": seconds,
            "time_total_s": self.seconds,
            "time_since_restore": self.seconds - self._restored_at[1],
            "iterations_since_restore": self.iteration - self._restored_at[0],
            "pid": os.getpid(),
            "hostname": _HOSTNAME,
        }
        return self.last_result

    def facts(self) -> dict[str, Any]:
        """For a checkpoint's manifest, so that the checkpoint carries its own scores."""
        flat = flatten(plain_metrics(self.last_result))
        scores = {key: value for key, value in flat.items() if isinstance(value, int | float)}
        return {"iteration": self.iteration, "seconds": self.seconds, "totals": self.totals, "metrics": scores}

    def restore(self, manifest: dict[str, Any]) -> None:
        self.iteration, self.seconds = self._restored_at = manifest["iteration"], manifest["seconds"]
        self.totals, self.last_result = dict(manifest.get("totals", {})), manifest.get("metrics", {})


ADDED_KEYS = frozenset(Progress().stamp({}, 0))
