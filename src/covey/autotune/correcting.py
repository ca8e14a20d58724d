"""The rival to a copy of the baseline: a policy that keeps the rule, and learns a correction to its action."""

import dataclasses
from typing import Any

from covey.algorithms.on_policy import OnPolicyAlgorithm
from covey.autotune.survey import Survey
from covey.autotune.terms import Start, policy_spaces
from covey.common.errors import ConfigError
from covey.envs.correction import require_box
from covey.envs.source import EnvSource
from covey.rl.settings import Settings
from covey.trials.correcting import MEASURED_STEPS, measured_scale


def with_correction(start: Start, env: Survey, source: EnvSource, rule: Any, affordable_steps: int) -> Start:
    """Unchanged where a correction cannot work. Otherwise it takes the place of the last rival, if there is one."""
    is_plain = len(env.cast.spaces) == 1 and not (env.findings.only_one or env.findings.is_compiled)
    if not (is_plain and issubclass(start.algorithm_class, OnPolicyAlgorithm)):
        return start
    try:
        require_box(policy_spaces(env)[0].actions)
        scale = measured_scale(source, rule, min(MEASURED_STEPS, affordable_steps))
    except ConfigError:
        return start
    favourite, *rivals = start.contenders
    no_copy = {"warm_start": None, "warm_start_steps": Settings.warm_start_steps}
    config = favourite.config | no_copy | {"correct": rule, "correct_scale": scale}
    corrected = favourite._replace(name=f"{favourite.name}, as a correction to the rule", config=config)
    return dataclasses.replace(start, contenders=[favourite, corrected, *rivals[:-1]])
