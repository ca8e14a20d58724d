"""An experiment as an object or a dict, as Ray 0.8 and 1.x launch them."""

from collections.abc import Mapping
from typing import Any

from covey.common.errors import ConfigError
from covey.compat.ray import ray_names
from covey.compat.ray.air.result import Result as Trial

__all__ = ["Experiment", "Trial"]

_OLDER_NAMES = {"repeat": "num_samples", "trial_resources": "resources_per_trial"}


class Experiment:
    """`run` is the trainable. The other arguments are `tune.run`'s."""

    def __init__(self, name: str, run: Any, **arguments: Any) -> None:
        self.name, self.run_identifier = name, run
        given = {_OLDER_NAMES.get(key, key): value for key, value in arguments.items() if value is not None}
        self.arguments = {"name": name, **given}

    @classmethod
    def from_json(cls, name: str, spec: Mapping[str, Any]) -> "Experiment":
        arguments = dict(spec)
        if "run" not in arguments and "run_or_experiment" not in arguments:
            raise ConfigError(f"The experiment {name!r} needs a 'run': an algorithm's name, a function or a class.")
        if "env" in arguments:
            config: Any = arguments.get("config") or {}
            config = config.to_dict() if hasattr(config, "algo_class") else config
            arguments["config"] = {**config, "env": arguments.pop("env")}
        run = arguments.pop("run", None) or arguments.pop("run_or_experiment")
        return cls(arguments.pop("name", name), run, **arguments)


__getattr__ = ray_names.fallback(__name__)
