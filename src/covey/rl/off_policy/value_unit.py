"""The unit that critics count in under `normalize_values`, which lets one set of options serve rewards of any size.

It is about the root mean square of the rewards in the replay buffer. When it changes, the critics' last layers change
with it, so that their estimates stay as they were (van Hasselt et al. 2016).
"""

import math

import numpy as np

from covey.common.arrays import Doubles
from covey.rl.learner import Learner
from covey.rl.policy.architectures import VALUE_UNIT

FIRST_INTERVAL = 64  # steps between two looks at the buffer
TOLERATED_FACTOR = 4.0


def next_look(env_steps: int) -> int:
    """The first count above `env_steps` at which the rewards are looked at. Looks get rarer, since each reads all."""
    interval = max(FIRST_INTERVAL, 1 << max(0, env_steps.bit_length() - 3))
    return (env_steps // interval + 1) * interval


def follow_rewards(learner: Learner, rewards: Doubles, has_learned: bool) -> None:
    """Until `has_learned`, the critics hold nothing but their first weights, which suit any unit."""
    wanted = math.sqrt(np.square(rewards).mean()) if len(rewards) else 0.0
    unit = float(learner.backend.read(learner.variables[VALUE_UNIT])[0])
    if not wanted or (has_learned and unit / TOLERATED_FACTOR < wanted < unit * TOLERATED_FACTOR):
        return
    if unit and has_learned:
        learner.scale_variables([name for name in learner.variables if _is_of_last_layer(name)], unit / wanted)
    learner.set_variable(VALUE_UNIT, np.array([wanted], np.float32))


def _is_of_last_layer(name: str) -> bool:
    owner, _, rest = name.partition(".")
    return owner != "policy" and rest.startswith("head.")
