"""The end of `covey check`: how to start training on the env."""

import io
import json
from typing import Any

import numpy as np

from covey.autotune import space
from covey.autotune.survey import Survey
from covey.autotune.terms import Terms
from covey.report.summary import import_flags, quoted
from covey.rl.data.discounts import horizon, horizon_problem
from covey.rl.settings import Settings
from covey.trials.stored_code import needed_imports

SECONDS = 60  # of training, which the settings are for
MEMORY = 64


def _first_experiment(name: str, env_config: dict[str, Any], seen: Survey, cpus: int) -> dict[str, Any]:
    """With the algorithm, the workers and the agents that `covey auto` would choose."""
    start = space.start_for(seen, Terms(SECONDS, cpus))
    experiment: dict[str, Any] = {"algorithm": start.algorithm, "env": name, "steps": int(float(f"{start.steps:.1g}"))}
    if env_config:
        experiment["env_config"] = env_config
    if not seen.has_limit:
        experiment["horizon"] = 1000
    workers = start.config["num_workers"]
    if workers > 1:
        experiment["workers"] = workers
    if "self_play" in start.config:
        experiment["agents"] = {"self_play": True}
    elif "policy_mapping_fn" in start.config:
        experiment["agents"] = {"policies": "separate"}
    settings = {"envs": workers * start.config.get("num_envs_per_worker", 1)}
    if seen.mean_duration != 1:
        settings["gamma"] = start.config["gamma"]
    return experiment | {"settings": settings}


def _about_time(mean_duration: float) -> list[tuple[str, str]]:
    durations = np.array([mean_duration])
    if problem := horizon_problem(Settings.gamma, durations):
        return [("Warning", problem)]
    ahead = f"so {Settings.gamma} looks about {horizon(Settings.gamma, durations):,.0f} decisions ahead"
    return [("Time", f"a step takes {mean_duration:.3g} units on average. gamma is the discount for one unit, {ahead}")]


def advice(
    name: str, env_config: dict[str, Any], seen: Survey, cpus: int, settings: dict[str, Any], needs_memory: bool
) -> list[tuple[str, str]]:
    """`settings` are those that the env's observations need. `covey auto` finds the network by itself."""
    from ruamel.yaml import YAML

    lines = []
    if seen.mean_duration != 1:
        lines += _about_time(seen.mean_duration)
    writer, page = YAML(), io.StringIO()
    writer.default_flow_style, writer.width = False, 100
    experiment = _first_experiment(name, env_config, seen, cpus)
    experiment["settings"] |= settings
    if needs_memory:
        experiment["settings"]["memory"] = MEMORY
    writer.dump(experiment, page)
    flags = "".join(f" --env-config {quoted(f'{key}={value}')}" for key, value in env_config.items())
    flags += import_flags(needed_imports({}) or []) or ""
    if "drop_fields" in settings:
        flags += " --set " + quoted(f"drop_fields={json.dumps(settings['drop_fields'], ensure_ascii=False)}")
    return [
        *lines,
        ("Try", f"covey auto {quoted(name)}{flags} --budget 2m"),
        ("Start", "or save these lines as start.yaml, for covey tune:"),
        *(("", line) for line in page.getvalue().splitlines()),
    ]
