"""What a run that corrects a rule needs first: a rule that can be found again, and the corrections' scale."""

import contextlib
from typing import Any

import numpy as np

from covey.backends.aside import Aside, NoAnswerError
from covey.common.arrays import Doubles
from covey.common.errors import OptionError
from covey.common.global_random import GlobalRandom
from covey.envs.actions import UNBOUNDED
from covey.envs.correction import Corrector, Rule, correctable, find_rule
from covey.envs.source import EnvContext, EnvSource
from covey.experiment.site import new_backend
from covey.store import values

MEASURED_STEPS = 500
SHARE = 0.3  # of the standard deviation of the rule's actions
LEAST_SHARE = 0.3  # of the mean spread, for a number that the rule hardly varies
START_SECONDS, STEP_SECONDS = 120.0, 60.0  # of patience


def loadable_rule(given: Any) -> Rule:
    """The rule, if a loaded policy could find it by its name."""
    rule = find_rule(given)
    found: object = values.among_loaded(rule.__module__, rule.__qualname__)
    if found is not rule:
        raise OptionError(
            f"correct is {rule.__qualname__}, which a loaded policy could not find again by its name. Define it with "
            "def, at the top level of a module, script or notebook.",
            "correct",
        )
    return rule


def measured_scale(source: EnvSource, given: Any, steps: int = MEASURED_STEPS) -> list[float]:
    """The option `correct_scale`, from `steps` that the rule plays in another process.

    An action's bounds are no guide, since they may be a hundred times wider than any sensible action.
    """
    rule = loadable_rule(given)
    try:
        with Aside(new_backend(), _Measurer) as measurer:
            scale: list[float] = measurer.ask(START_SECONDS + steps * STEP_SECONDS, "scale", source, rule, steps)
    except NoAnswerError as error:
        raise OptionError(f"{rule.__name__} cannot be corrected. {error}", "correct") from None
    return scale


class _Measurer:
    def scale(self, source: EnvSource, rule: Rule, steps: int) -> list[float]:
        with GlobalRandom(np.random.SeedSequence(0)):
            env = correctable(source.make(EnvContext(source.config, 1, 0, 1)))
            with contextlib.closing(env):
                corrector, rows, length = Corrector(rule, env.action_space), [], 0
                observation, _ = env.reset(0)
                for _ in range(steps):
                    rows.append(corrector.rules_row(observation))
                    observation, _, terminated, truncated, _ = env.step(corrector.as_action(rows[-1]))
                    length += 1
                    if terminated or truncated or length == env.time_limit:
                        (observation, _), length = env.reset(), 0
        spread = _spread(np.array(rows), corrector.high - corrector.low)
        return [float(f"{SHARE * one:.2g}") for one in spread]

    def close(self) -> None:
        pass


def _spread(rows: Doubles, ranges: Doubles) -> Doubles:
    """Of each column. They are compared as shares of their ranges, since their units may differ."""
    sizes = np.where((ranges > 0) & (ranges < UNBOUNDED), ranges, 1.0)
    shares = (rows - rows[0]).std(axis=0) / sizes
    if not shares.any():  # a constant rule
        shares = np.minimum(np.abs(rows[0]) / sizes, 0.3)
    if not shares.any():
        shares = np.full(len(sizes), 0.3)
    spread: Doubles = np.maximum(shares, LEAST_SHARE * shares.mean()) * sizes
    return spread
