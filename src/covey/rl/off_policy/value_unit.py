"""The unit that critics count in under `normalize_values`, which lets one set of options serve rewards of any size.

It is about the root mean square of the rewards in the replay buffer. When it changes, the critics' last layers change
with it, so that their estimates stay as they were (van Hasselt et al. 2016).
"""

import math

import numpy as np

from covey.common.arrays import Doubles
from covey.rl.learner import COST, Learner
from covey.rl.policy.architectures import VALUE_UNIT

FIRST_INTERVAL = 64  # steps between two looks at the buffer
TOLERATED_FACTOR = 4.0


def next_look(env_steps: int) -> int:
    """The first count above `env_steps` at which the rewards are looked at. Looks get rarer, since each reads all."""
    interval = max(FIRST_INTERVAL, 1 << max(0, env_steps.bit_length() - 3))
    return (env_steps // interval + 1) * interval


def follow_rewards(learner: Learner, rewards: Doubles, has_learned: bool) -> None:
    """Until `has_learned`, the critics hold nothing but their first weights, which suit any unit."""
    last_layers = [name for name in learner.variables if _is_of_last_layer(name)]
    _follow(learner, VALUE_UNIT, last_layers, rewards, has_learned)


def follow_costs(learner: Learner, number: int, costs: Doubles, has_learned: bool) -> None:
    """The same for the critic of a cost."""
    prefix = f"{COST}{number}."
    _follow(learner, prefix + VALUE_UNIT, [f"{prefix}head.weight", f"{prefix}head.bias"], costs, has_learned)


def _follow(learner: Learner, unit_name: str, last_layers: list[str], amounts: Doubles, has_learned: bool) -> None:
    wanted = math.sqrt(np.square(amounts).mean()) if len(amounts) else 0.0
    unit = float(learner.get_variable(unit_name)[0])
    if not wanted or (has_learned and unit / TOLERATED_FACTOR < wanted < unit * TOLERATED_FACTOR):
        return
    if unit and has_learned:
        learner.scale_variables(last_layers, unit / wanted)
    learner.set_variable(unit_name, np.array([wanted], np.float32))


def _is_of_last_layer(name: str) -> bool:
    owner, _, rest = name.partition(".")
    return owner != "policy" and rest.startswith("head")
