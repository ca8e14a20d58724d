"""Reading a data set as MARWIL does, for the tests of its formats."""

from pathlib import Path

import numpy as np
from gymnasium import spaces

from covey import MARWILConfig
from covey.rl.kernels.layout import RETURN, RETURN_DISCOUNT

OBSERVED, ACTED = spaces.Box(-9999, 9999, (2,)), spaces.Box(0, 10, (1,))


def built(data, observed=OBSERVED, acted=ACTED, **options):
    config = MARWILConfig().environment(observation_space=observed, action_space=acted).offline_data(input_=data)
    return config.training(gamma=0.5, model={"fcnet_hiddens": [4]}, train_batch_size=8, **options).build()


def steps_of(algorithm, name="default_policy"):
    """Each step's observation, its action as a policy gives it, its return, and the discount of what follows."""
    steps = algorithm._trainer.policies[name].data
    rows = np.arange(steps.count)
    return np.hstack([steps.frames(rows, 1)[:, 0], steps.actions(rows), steps.facts[:, [RETURN, RETURN_DISCOUNT]]])


def saved(text, name="log.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name
