"""d3rlpy's IQL on a log of arrays, with its default networks. It runs in an environment of its own.

Rewards are scaled, and the actor's learning rate decays, as in the IQL paper's runs on the locomotion tasks.
"""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch
from d3rlpy import optimizers, preprocessing

log, updates, seed, out = np.load(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
torch.set_num_threads(1)
d3rlpy.seed(seed)
data = d3rlpy.dataset.MDPDataset(*(log[name] for name in ("obs", "action", "reward", "terminated", "truncated")))
learner = d3rlpy.algos.IQLConfig(
    observation_scaler=preprocessing.StandardObservationScaler(log["obs"].mean(0), log["obs"].std(0)),
    reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
    actor_optim_factory=optimizers.AdamFactory(lr_scheduler_factory=optimizers.CosineAnnealingLRFactory(updates)),
).create()
clock = []
learner.fit(
    data,
    updates,
    updates,
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    show_progress=False,
    callback=lambda *_: clock.append(time.process_time()),
)
learner.save_policy(out)
print(json.dumps({"rate": (len(clock) - 1) / (clock[-1] - clock[0])}))
