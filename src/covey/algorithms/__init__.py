"""The algorithms that `covey.fit` trains, and what you need to add to them or to write your own."""

from covey.algorithms.base import Algorithm, Schedule
from covey.algorithms.custom import CustomAlgorithm
from covey.algorithms.from_data import BC, CQL, IQL, MARWIL
from covey.algorithms.off_policy import DDPG, DQN, SAC, TD3
from covey.algorithms.on_policy import A2C, APPO, IMPALA, PPO
from covey.rl.custom.learner import Learner
from covey.rl.custom.model import Model
from covey.rl.custom.rollout import Rollout
from covey.rl.data.step import Step
from covey.rl.extra_loss import Batch, Loss

__all__ = [
    "A2C",
    "APPO",
    "BC",
    "CQL",
    "DDPG",
    "DQN",
    "IMPALA",
    "IQL",
    "MARWIL",
    "PPO",
    "SAC",
    "TD3",
    "Algorithm",
    "Batch",
    "CustomAlgorithm",
    "Learner",
    "Loss",
    "Model",
    "Rollout",
    "Schedule",
    "Step",
]
