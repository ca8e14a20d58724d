"""The end of `covey check`: settings that suit the env, and why they are not the defaults."""

import io
from typing import Any

import numpy as np

from covey.autotune import space
from covey.autotune.survey import Survey
from covey.envs.actions import UNBOUNDED
from covey.envs.spaces import box_bounds, leaves
from covey.report.evaluation import RETURN
from covey.report.summary import import_flags, quoted
from covey.report.text import value_text
from covey.trials.stored_code import needed_imports

SECONDS = 120  # of training, which the settings are for
LARGE = 100.0


def advice(name: str, env_config: dict[str, Any], seen: Survey, cpus: int) -> list[tuple[str, str]]:
    from ruamel.yaml import YAML

    lines, spaces = [], [observed for observed, _ in seen.cast.spaces.values() if observed]
    boxes = [leaf for own in spaces for _, leaf in leaves(own) if leaf["kind"] == "Box" and leaf["dtype"] != "uint8"]
    if (widest := max((np.abs(box_bounds(box)).max(initial=0) for box in boxes), default=0)) > LARGE:
        size = "have no bounds" if widest >= UNBOUNDED else f"reach {value_text(float(widest))}"
        lines.append(("Scale", f"observations {size}. Networks learn best from values near 1: set observation_filter"))
    if abs(total := seen.figures[RETURN]) > LARGE:
        text = f"returns near {value_text(total)} leave PPO's default critic without gradient: set normalize_rewards"
        lines.append(("Scale", text))
    start = space.start_for(seen, SECONDS, cpus, is_warm=False)
    config = ({"env_config": env_config} if env_config else {}) | start.config
    config |= {"self_play": True} if "self_play" in config else {}
    config |= {} if seen.has_limit else {"horizon": 1000}
    stop = {"timesteps_total": int(float(f"{start.steps:.1g}"))}
    writer, page = YAML(), io.StringIO()
    writer.default_flow_style, writer.width = None, 100
    writer.dump({"run": start.algorithm, "env": name, "stop": stop, "config": config}, page)
    flags = "".join(f" --env-config {quoted(f'{key}={value}')}" for key, value in env_config.items())
    flags += import_flags(needed_imports({}) or []) or ""
    return [
        *lines,
        ("Try", f"covey auto {quoted(name)}{flags} --budget 2m"),
        ("Start", "or save these lines as start.yaml, for covey tune:"),
        *(("", line) for line in page.getvalue().splitlines()),
    ]
